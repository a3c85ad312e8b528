#include "record/seen.h"

int seen_append(struct seen *seen, struct stretch stretch)
{
    struct stretch *items = reallocarray(seen->items, seen->n + 1, sizeof(*items));
    if (!items)
        return -ENOMEM;
    seen->items = items;
    items[seen->n++] = stretch;
    seen->highest = MAX(seen->highest, stretch.last);
    return 0;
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
    int r = seen_append(seen, (struct stretch){seq, seq});
    seen->current = r < 0 ? 0 : seen->n;
    return r;
}

bool seen_meets(const struct seen *seen, struct stretch stretch)
{
    for (uint32_t i = 0; stretch.after < seen->highest && i < seen->n; i++)
        if (MAX(seen->items[i].after, stretch.after) < MIN(seen->items[i].last, stretch.last))
            return true;
    return false;
}

/* A reader that was slow or away gets one gap in place of the records that others got. */
static bool stands_for_many(const struct log_record *record)
{
    struct span reason = record->reason;
    return record->type == LOG_GAP &&
           (span_equal(reason, SPAN("restart")) || span_equal(reason, SPAN("slow-reader")) ||
            span_equal(reason, SPAN("slow-disk")));
}

int seen_take(struct seen *seen, const struct log_record *record, size_t input)
{
    uint64_t seq = record->seq, before = seen->latest;
    if (seen->input != input)
        seen->current = 0;
    seen->input = input;
    if (seq == LOG_ABSENT || record->type == LOG_SUMMARY ||
        (seq == 0 && record->type != LOG_HEADER))
        return 1;
    seen->latest = seq;
    if (record->type == LOG_HEADER) {
        seen->highest = MAX(seen->highest, seq);
        return stand_at(seen, seq) ?: 1;
    }
    bool follows = seen->current > 0 && before < seq;
    if (seen_meets(seen,
                   (struct stretch){follows && stands_for_many(record) ? before : seq - 1, seq}))
        return stand_at(seen, seq);
    if (!follows && stand_at(seen, seq - 1) < 0)
        return -ENOMEM;
    if (seen->current > 0)
        seen->items[seen->current - 1].last = seq;
    seen->highest = MAX(seen->highest, seq);
    return 1;
}

void seen_free(struct seen *seen)
{
    free(seen->items);
    *seen = (struct seen){0};
}
