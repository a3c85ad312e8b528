#include "daemon/watch/shortcut.h"

#include "daemon/source/inlet.h"
#include "daemon/source/view.h"
#include "pmu/scale.h"

#define PREFETCH_ROWS 8

/* A stage holds a sum for each event, and then one of these for each row that has moved. */
struct sum {
    uint64_t count;
    uint64_t enabled;
};

struct move {
    size_t row;
    struct reading cursors[];
};

static size_t move_size(size_t n_events)
{
    return sizeof(struct move) + n_events * sizeof(struct reading);
}

/* `sign` is 1, or -1 in the arithmetic of unsigned numbers. */
static void shift_totals(const struct ledger *ledger, const struct tap *tap, uint64_t sign)
{
    size_t n_events = ledger->plan->list.n;
    for (size_t row = 0; row < tap->n_rows; row++) {
        for (size_t e = 0; tap->slots[row] >= 0 && e < n_events; e++) {
            const struct reading *cursor = &tap->cursors[row * n_events + e];
            struct tally *total = &ledger->slots[tap->slots[row]].totals[e];
            total->count += sign * cursor->value;
            total->enabled += sign * cursor->enabled;
            total->running += sign * cursor->enabled;
        }
    }
}

void shortcut_open(struct ledger *ledger)
{
    const struct plan *plan = ledger->plan;
    struct tap *tap = LIST_FIRST(&ledger->taps);
    if (!tap || tap->short_cut || LIST_NEXT(tap, link) || ledger->inexact || ledger->prepaid ||
        plan->hybrid || plan->has_boxes || tap->source->scope->kind == SCOPE_PROCESS)
        return;
    tap->clock = -1;
    for (size_t e = 0; e < plan->list.n; e++) {
        if ((tap->counters[e] < 0) != !!plan->list.events[e].unavailable)
            return;
        if (tap->clock < 0 && tap->counters[e] >= 0)
            tap->clock = (int)e;
    }
    if (tap->clock < 0)
        return;
    const struct source *source = tap->source;
    for (size_t row = 0; source->bank && row < tap->n_rows; row++)
        tap->cells[row] = meter_cell(source->bank->meter, source->rows[row].cell);
    shift_totals(ledger, tap, UINT64_MAX);
    ledger_rest(ledger);
    tap->short_cut = ledger->short_cut = true;
    tap->short_ticks = 0;
}

void shortcut_close(const struct ledger *ledger)
{
    struct tap *tap = LIST_FIRST(&ledger->taps);
    if (!tap || !tap->short_cut)
        return;
    tap->short_cut = false;
    tap->stage = NULL;
    shift_totals(ledger, tap, 1);

    struct source *source = tap->source;
    size_t n_events = ledger->plan->list.n;
    for (size_t row = 0; row < tap->n_rows; row++) {
        if (tap->slots[row] < 0)
            continue;
        ledger->slots[tap->slots[row]].collected = true;
        for (size_t e = 0; source->bank && e < n_events; e++)
            if (tap->counters[e] >= 0)
                view_note_turn(source, row, part_group_of(source->part, (size_t)tap->counters[e]),
                               &tap->cursors[row * n_events + e]);
    }
    for (struct slot *slot = ledger->slots; slot < ledger->slots + ledger->n_slots; slot++) {
        for (size_t e = 0; (source->bank || slot->collected) && e < n_events; e++)
            slot->totals[e].known += tap->counters[e] >= 0 ? tap->short_ticks : 0;
        slot->collected = false;
    }
}

/* Returns whether all of the row's counts are exact. */
static inline bool stage_row(const struct tap *tap, size_t n_events, size_t row,
                             const struct reading *readings, struct buffer *stage)
{
    struct sum *sums = (struct sum *)stage->data;
    struct move *move = (struct move *)(stage->data + stage->size);
    stage->size += move_size(n_events);
    move->row = row;
    for (size_t e = 0; e < n_events; e++) {
        struct reading cursor = tap->cursors[row * n_events + e];
        if (tap->counters[e] >= 0) {
            const struct reading *now = &readings[tap->counters[e]];
            if (tap->bounds && bound_is_broken(tap->bounds[e], &cursor, now))
                return false;
            struct delta delta = scale_advance(&cursor, now);
            if (delta.state != DELTA_EXACT)
                return false;
            sums[e].count += delta.count;
            sums[e].enabled += delta.enabled;
        }
        move->cursors[e] = cursor;
    }
    return true;
}

static bool stage_view(const struct tap *tap, size_t n_events, uint64_t round, struct buffer *stage,
                       uint64_t *read_ns)
{
    struct bank *bank = tap->source->bank;
    if (bank->round != round)
        bank_refresh(bank, round);
    if (tap->source->n_rows != tap->n_rows || (bank->loss_ns > 0 && view_new_loss(tap->source)))
        return false;
    for (size_t row = 0; row < tap->n_rows; row++) {
        if (tap->slots[row] < 0)
            continue;
        const struct meter_cell *cell = tap->cells[row];
        bank_flush_cell(bank, cell);
        if (meter_cell_time(cell) == tap->cursors[row * n_events + (size_t)tap->clock].enabled)
            continue;
        struct reading readings[METER_COUNTERS_MAX];
        meter_read_cell(bank->meter, cell, readings);
        if (tap->bounds)
            inlets_check(bank, cell);
        if (!stage_row(tap, n_events, row, readings, stage))
            return false;
    }
    *read_ns = bank->read_ns;
    return true;
}

static bool stage_source(const struct tap *tap, size_t n_events, uint64_t round,
                         struct buffer *stage, uint64_t *read_ns)
{
    struct source *source = tap->source;
    if (source_refresh(source, round) < 0 || source->flaws || source->short_by)
        return false;
    for (size_t row = 0; row < tap->n_rows; row++)
        if (tap->slots[row] >= 0 &&
            (source->rows[row].ended ||
             !stage_row(tap, n_events, row, &source->readings[row * source->part->n_counters],
                        stage)))
            return false;
    *read_ns = source->read_ns;
    return true;
}

bool shortcut_collect(struct ledger *ledger, uint64_t round, struct buffer *stage,
                      uint64_t *read_ns)
{
    struct tap *tap = LIST_FIRST(&ledger->taps);
    if (!tap || !tap->short_cut)
        return false;
    size_t n_events = ledger->plan->list.n;
    buffer_clear(stage);
    if (!buffer_reserve(stage, n_events * sizeof(struct sum) + tap->n_rows * move_size(n_events)))
        return false;
    stage->size = n_events * sizeof(struct sum);
    memset(stage->data, 0, stage->size);
    bool exact = tap->source->bank ? stage_view(tap, n_events, round, stage, read_ns)
                                   : stage_source(tap, n_events, round, stage, read_ns);
    exact = exact && !(tap->bounds && source_was_disturbed(tap->source, tap->since_ns));
    tap->stage = exact ? stage : NULL;
    return exact;
}

bool shortcut_settle(struct ledger *ledger, struct tally *row)
{
    struct tap *tap = LIST_FIRST(&ledger->taps);
    const struct buffer *stage = tap ? TAKE(tap->stage) : NULL;
    if (!stage)
        return false;
    size_t n_events = ledger->plan->list.n;
    const struct sum *sums = (const struct sum *)stage->data;
    for (size_t e = 0; e < n_events; e++) {
        struct tally tally = {sums[e].count, sums[e].enabled, sums[e].enabled,
                              tap->counters[e] >= 0, 0};
        tally_add(&ledger->totals[e], &tally);
        row[e] = tally;
    }
    for (size_t at = n_events * sizeof(*sums); at < stage->size; at += move_size(n_events)) {
        const struct move *move = (const struct move *)(stage->data + at);
        memcpy(&tap->cursors[move->row * n_events], move->cursors,
               n_events * sizeof(struct reading));
    }
    tap->short_ticks++;
    return true;
}

void shortcut_prefetch(const struct ledger *ledger, int level)
{
    const struct tap *tap = LIST_FIRST(&ledger->taps);
    size_t n_events = ledger->plan->list.n, row_size = n_events * sizeof(struct reading);
    if (!tap)
        return;
    if (level == 0) {
        prefetch(tap, sizeof(*tap) + 2 * row_size + 32);
        prefetch(ledger->totals, n_events * sizeof(struct tally));
    } else if (level == 1) {
        __builtin_prefetch(&tap->source->n_rows);
        __builtin_prefetch(&tap->source->bank);
        for (size_t row = 0; row < MIN(tap->n_rows, PREFETCH_ROWS) && tap->cells[row]; row++) {
            __builtin_prefetch(tap->cells[row]);
            __builtin_prefetch(&tap->cells[row]->words[n_events]);
        }
        if (tap->n_rows > 0 && !tap->cells[0])
            prefetch(tap->source, offsetof(struct source, opening_cost_ns));
    } else if (level == 2 && !tap->source->bank) {
        const struct source *source = tap->source;
        prefetch(source->rows, source->n_rows * sizeof(*source->rows));
        prefetch(source->fds, source->n_rows * n_events * sizeof(int));
        prefetch(source->readings, source->n_rows * row_size);
    }
}
