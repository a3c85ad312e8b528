#include "client/report/seen.h"

void seen_break(struct seen *seen)
{
    seen->current = 0;
}

/* Makes the stretch that holds this seq, or ends at it, the current one. */
static int stand_at(struct seen *seen, uint64_t seq)
{
    uint32_t nearest = 0;
    for (uint32_t i = 0; i < seen->n; i++) {
        const struct stretch *stretch = &seen->items[i];
        if (stretch->after <= seq && seq <= stretch->last) {
            seen->current = i + 1;
            return 0;
        }
        if (stretch->last < seq && (!nearest || stretch->last > seen->items[nearest - 1].last))
            nearest = i + 1;
    }
    seen->current = nearest;
    if (seen->n == STRETCHES_MAX)
        return 0;
    struct stretch *items = reallocarray(seen->items, seen->n + 1, sizeof(*items));
    if (!items)
        return -ENOMEM;
    seen->items = items;
    items[seen->n++] = (struct stretch){seq, seq};
    seen->current = seen->n;
    return 0;
}

int seen_restart(struct seen *seen, uint64_t seq)
{
    seen->highest = MAX(seen->highest, seq);
    return stand_at(seen, seq);
}

int seen_add(struct seen *seen, uint64_t seq)
{
    for (uint32_t i = 0; seq <= seen->highest && i < seen->n; i++)
        if (seen->items[i].after < seq && seq <= seen->items[i].last)
            return 0;
    bool follows = seen->current > 0 && seen->items[seen->current - 1].last < seq;
    if (!follows && seq > 0 && stand_at(seen, seq - 1) < 0)
        return -ENOMEM;
    if (seen->current > 0 && seq > 0)
        seen->items[seen->current - 1].last = seq;
    seen->highest = MAX(seen->highest, seq);
    return 1;
}

void seen_free(struct seen *seen)
{
    free(seen->items);
    *seen = (struct seen){0};
}
