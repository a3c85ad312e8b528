#include "daemon/watch/quick_tick.h"

#define PREFETCH_ROWS 8

/* `sign` is 1, or -1 in the arithmetic of unsigned numbers. */
static void shift_totals(const struct accumulator *accumulator, const struct cursor *cursor,
                         uint64_t sign)
{
    size_t n_events = accumulator->plan->list.n;
    for (size_t row = 0; row < cursor->n_rows; row++) {
        for (size_t e = 0; cursor->slots[row] >= 0 && e < n_events; e++) {
            const struct reading *position = &cursor->positions[row * n_events + e];
            struct tally *total = &accumulator->slots[cursor->slots[row]].totals[e];
            total->count += sign * position->value;
            total->enabled += sign * position->enabled;
            total->running += sign * position->enabled;
        }
    }
}

void quick_tick_open(struct accumulator *accumulator)
{
    const struct plan *plan = accumulator->plan;
    struct cursor *cursor = LIST_FIRST(&accumulator->cursors);
    if (!cursor || cursor->quick || LIST_NEXT(cursor, link) || accumulator->inexact ||
        accumulator->prepaid || plan->hybrid || plan->has_boxes ||
        cursor->source->scope->kind == SCOPE_PROCESS)
        return;
    cursor->clock = -1;
    for (size_t e = 0; e < plan->list.n; e++) {
        if ((cursor->counters[e] < 0) != !!plan->list.events[e].unavailable ||
            plan->list.events[e].failed)
            return;
        if (cursor->clock < 0 && cursor->counters[e] >= 0)
            cursor->clock = (int)e;
    }
    if (cursor->clock < 0)
        return;
    shift_totals(accumulator, cursor, UINT64_MAX);
    accumulator_rest(accumulator);
    cursor->quick = accumulator->quick = true;
    cursor->short_ticks = 0;
    if (cursor->source->ops->quick_changed)
        cursor->source->ops->quick_changed(cursor, plan->list.n);
}

void quick_tick_close(const struct accumulator *accumulator)
{
    struct cursor *cursor = LIST_FIRST(&accumulator->cursors);
    if (!cursor || !cursor->quick)
        return;
    cursor->quick = false;
    cursor->stage = NULL;
    shift_totals(accumulator, cursor, 1);

    struct source *source = cursor->source;
    size_t n_events = accumulator->plan->list.n;
    if (source->ops->quick_changed)
        source->ops->quick_changed(cursor, n_events);
    for (size_t row = 0; row < cursor->n_rows; row++)
        if (cursor->slots[row] >= 0)
            accumulator->slots[cursor->slots[row]].collected = true;
    for (struct slot *slot = accumulator->slots; slot < accumulator->slots + accumulator->n_slots;
         slot++) {
        for (size_t e = 0; (source->sparse || slot->collected) && e < n_events; e++)
            slot->totals[e].known += cursor->counters[e] >= 0 ? cursor->short_ticks : 0;
        slot->collected = false;
    }
}

bool quick_tick_collect(struct accumulator *accumulator, uint64_t round, struct buffer *stage,
                        uint64_t *read_ns)
{
    struct cursor *cursor = LIST_FIRST(&accumulator->cursors);
    if (!cursor || !cursor->quick)
        return false;
    size_t n_events = accumulator->plan->list.n;
    buffer_clear(stage);
    buffer_reserve(stage, n_events * sizeof(struct stage_sum) +
                              cursor->n_rows * stage_move_size(n_events));
    stage->size = n_events * sizeof(struct stage_sum);
    memset(stage->data, 0, stage->size);
    bool exact = cursor->source->ops->stage(cursor, n_events, round, stage, read_ns);
    cursor->stage = exact ? stage : NULL;
    return exact;
}

bool quick_tick_settle(struct accumulator *accumulator, struct tally *row)
{
    struct cursor *cursor = LIST_FIRST(&accumulator->cursors);
    const struct buffer *stage = cursor ? TAKE(cursor->stage) : NULL;
    if (!stage)
        return false;
    size_t n_events = accumulator->plan->list.n;
    const struct stage_sum *sums = (const struct stage_sum *)stage->data;
    for (size_t e = 0; e < n_events; e++) {
        struct tally tally = {sums[e].count, sums[e].enabled, sums[e].enabled,
                              cursor->counters[e] >= 0, 0};
        tally_add(&accumulator->totals[e], &tally);
        row[e] = tally;
    }
    for (size_t at = n_events * sizeof(*sums); at < stage->size; at += stage_move_size(n_events)) {
        const struct stage_move *move = (const struct stage_move *)(stage->data + at);
        memcpy(&cursor->positions[move->row * n_events], move->positions,
               n_events * sizeof(struct reading));
    }
    cursor->short_ticks++;
    return true;
}

void quick_tick_prefetch(const struct accumulator *accumulator, int level)
{
    const struct cursor *cursor = LIST_FIRST(&accumulator->cursors);
    size_t n_events = accumulator->plan->list.n, row_size = n_events * sizeof(struct reading);
    if (!cursor)
        return;
    if (level == 0) {
        prefetch(cursor, sizeof(*cursor) + 2 * row_size + 40);
        prefetch(accumulator->totals, n_events * sizeof(struct tally));
    } else if (level == 1) {
        __builtin_prefetch(cursor->source);
        for (size_t row = 0; row < MIN(cursor->n_rows, PREFETCH_ROWS) && cursor->memory[row];
             row++) {
            __builtin_prefetch(cursor->memory[row]);
            __builtin_prefetch((const uint64_t *)cursor->memory[row] + SOURCE_ROW_HEAD_WORDS +
                               n_events);
        }
        if (cursor->n_rows > 0 && !cursor->memory[0])
            prefetch(cursor->source, offsetof(struct source, opening_cost_ns));
    } else if (cursor->n_rows > 0 && !cursor->memory[0]) {
        const struct source *source = cursor->source;
        prefetch(source->rows, source->n_rows * sizeof(*source->rows));
        prefetch(source->fds, source->n_rows * n_events * sizeof(int));
        prefetch(source->readings, source->n_rows * row_size);
    }
}
