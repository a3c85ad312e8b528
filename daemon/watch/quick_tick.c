#include "daemon/watch/quick_tick.h"

#include "daemon/source/bpf/bpf_input.h"
#include "daemon/source/bpf/bpf_source.h"
#include "record/scale.h"

#define PREFETCH_ROWS 8

/* A stage holds a sum for each event, and then one of these for each row that has moved. */
struct sum {
    uint64_t count;
    uint64_t enabled;
};

struct move {
    size_t row;
    struct reading positions[];
};

static size_t move_size(size_t n_events)
{
    return sizeof(struct move) + n_events * sizeof(struct reading);
}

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
        if ((cursor->counters[e] < 0) != !!plan->list.events[e].unavailable)
            return;
        if (cursor->clock < 0 && cursor->counters[e] >= 0)
            cursor->clock = (int)e;
    }
    if (cursor->clock < 0)
        return;
    const struct source *source = cursor->source;
    for (size_t row = 0; source->counter_set && row < cursor->n_rows; row++)
        cursor->cells[row] =
            accounting_cell(source->counter_set->accounting, source->rows[row].cell);
    shift_totals(accumulator, cursor, UINT64_MAX);
    accumulator_rest(accumulator);
    cursor->quick = accumulator->quick = true;
    cursor->short_ticks = 0;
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
    for (size_t row = 0; row < cursor->n_rows; row++) {
        if (cursor->slots[row] < 0)
            continue;
        accumulator->slots[cursor->slots[row]].collected = true;
        for (size_t e = 0; source->counter_set && e < n_events; e++)
            if (cursor->counters[e] >= 0)
                bpf_source_note_run(source, row,
                                    part_group_of(source->part, (size_t)cursor->counters[e]),
                                    &cursor->positions[row * n_events + e]);
    }
    for (struct slot *slot = accumulator->slots; slot < accumulator->slots + accumulator->n_slots;
         slot++) {
        for (size_t e = 0; (source->counter_set || slot->collected) && e < n_events; e++)
            slot->totals[e].known += cursor->counters[e] >= 0 ? cursor->short_ticks : 0;
        slot->collected = false;
    }
}

/* Returns whether all of the row's counts are exact. */
static inline bool stage_row(const struct cursor *cursor, size_t n_events, size_t row,
                             const struct reading *readings, struct buffer *stage)
{
    struct sum *sums = (struct sum *)stage->data;
    struct move *move = (struct move *)(stage->data + stage->size);
    stage->size += move_size(n_events);
    move->row = row;
    for (size_t e = 0; e < n_events; e++) {
        struct reading position = cursor->positions[row * n_events + e];
        if (cursor->counters[e] >= 0) {
            const struct reading *now = &readings[cursor->counters[e]];
            if (cursor->bounds && bound_is_broken(cursor->bounds[e], &position, now))
                return false;
            struct delta delta = scale_advance(&position, now);
            if (delta.state != DELTA_EXACT)
                return false;
            sums[e].count += delta.count;
            sums[e].enabled += delta.enabled;
        }
        move->positions[e] = position;
    }
    return true;
}

static bool stage_bpf_source(const struct cursor *cursor, size_t n_events, uint64_t round,
                             struct buffer *stage, uint64_t *read_ns)
{
    struct counter_set *counter_set = cursor->source->counter_set;
    if (counter_set->round != round)
        counter_set_refresh(counter_set, round);
    if (cursor->source->n_rows != cursor->n_rows ||
        (counter_set->loss_ns > 0 && bpf_source_new_loss(cursor->source)))
        return false;
    for (size_t row = 0; row < cursor->n_rows; row++) {
        if (cursor->slots[row] < 0)
            continue;
        const struct accounting_cell *cell = cursor->cells[row];
        counter_set_flush_cell(counter_set, cell);
        if (accounting_cell_time(cell) ==
            cursor->positions[row * n_events + (size_t)cursor->clock].enabled)
            continue;
        struct reading readings[ACCOUNTING_COUNTERS_MAX];
        accounting_read_cell(counter_set->accounting, cell, readings);
        if (cursor->bounds)
            bpf_inputs_check(counter_set, cell);
        if (!stage_row(cursor, n_events, row, readings, stage))
            return false;
    }
    *read_ns = counter_set->read_ns;
    return true;
}

static bool stage_source(const struct cursor *cursor, size_t n_events, uint64_t round,
                         struct buffer *stage, uint64_t *read_ns)
{
    struct source *source = cursor->source;
    if (source_refresh(source, round) < 0 || source->flaws || source->short_by)
        return false;
    for (size_t row = 0; row < cursor->n_rows; row++)
        if (cursor->slots[row] >= 0 &&
            (source->rows[row].ended ||
             !stage_row(cursor, n_events, row, &source->readings[row * source->part->n_counters],
                        stage)))
            return false;
    *read_ns = source->read_ns;
    return true;
}

bool quick_tick_collect(struct accumulator *accumulator, uint64_t round, struct buffer *stage,
                        uint64_t *read_ns)
{
    struct cursor *cursor = LIST_FIRST(&accumulator->cursors);
    if (!cursor || !cursor->quick)
        return false;
    size_t n_events = accumulator->plan->list.n;
    buffer_clear(stage);
    if (!buffer_reserve(stage,
                        n_events * sizeof(struct sum) + cursor->n_rows * move_size(n_events)))
        return false;
    stage->size = n_events * sizeof(struct sum);
    memset(stage->data, 0, stage->size);
    bool exact = cursor->source->counter_set
                     ? stage_bpf_source(cursor, n_events, round, stage, read_ns)
                     : stage_source(cursor, n_events, round, stage, read_ns);
    exact = exact && !(cursor->bounds && source_was_disturbed(cursor->source, cursor->since_ns));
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
    const struct sum *sums = (const struct sum *)stage->data;
    for (size_t e = 0; e < n_events; e++) {
        struct tally tally = {sums[e].count, sums[e].enabled, sums[e].enabled,
                              cursor->counters[e] >= 0, 0};
        tally_add(&accumulator->totals[e], &tally);
        row[e] = tally;
    }
    for (size_t at = n_events * sizeof(*sums); at < stage->size; at += move_size(n_events)) {
        const struct move *move = (const struct move *)(stage->data + at);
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
        prefetch(cursor, sizeof(*cursor) + 2 * row_size + 32);
        prefetch(accumulator->totals, n_events * sizeof(struct tally));
    } else if (level == 1) {
        __builtin_prefetch(&cursor->source->n_rows);
        __builtin_prefetch(&cursor->source->counter_set);
        for (size_t row = 0; row < MIN(cursor->n_rows, PREFETCH_ROWS) && cursor->cells[row];
             row++) {
            __builtin_prefetch(cursor->cells[row]);
            __builtin_prefetch(&cursor->cells[row]->words[n_events]);
        }
        if (cursor->n_rows > 0 && !cursor->cells[0])
            prefetch(cursor->source, offsetof(struct source, opening_cost_ns));
    } else if (level == 2 && !cursor->source->counter_set) {
        const struct source *source = cursor->source;
        prefetch(source->rows, source->n_rows * sizeof(*source->rows));
        prefetch(source->fds, source->n_rows * n_events * sizeof(int));
        prefetch(source->readings, source->n_rows * row_size);
    }
}
