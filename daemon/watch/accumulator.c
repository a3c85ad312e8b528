#include "daemon/watch/accumulator.h"

#include "daemon/base/dense.h"
#include "daemon/source/scheduler.h"
#include "daemon/watch/quick_tick.h"
#include "daemon/watch/steps.h"
#include "util/clock.h"

#define PREFETCH_ROWS 4

void accumulator_init(struct accumulator *accumulator, const struct plan *plan, bool by_cpu)
{
    *accumulator = (struct accumulator){
        .plan = plan,
        .by_cpu = by_cpu,
        .totals = dense_alloc(plan->list.n * sizeof(struct tally)),
    };
}

static void release_row(struct accumulator *accumulator, struct cursor *cursor, size_t row)
{
    accumulator->shrunk |= cursor->slots[row] >= 0;
    cursor->source->rows[row].users -= cursor->slots[row] >= 0;
    cursor->slots[row] = -1;
}

static void cursor_free(struct accumulator *accumulator, struct cursor *cursor)
{
    source_take(cursor->source, cursor->counters, accumulator->plan->list.n, false);
    for (size_t row = 0; row < cursor->n_rows; row++)
        release_row(accumulator, cursor, row);
    LIST_REMOVE(cursor, link);
    source_unref(cursor->source);
    dense_free(cursor);
}

void accumulator_destroy(struct accumulator *accumulator)
{
    struct cursor *cursor;
    LIST_FOREACH_SAFE(cursor, &accumulator->cursors, link)
        cursor_free(accumulator, cursor);
    accumulator_free_slots(accumulator);
    dense_free(accumulator->totals);
    free(accumulator->prepaid);
}

static int slot_of(struct accumulator *accumulator, const struct source *source, size_t index)
{
    const struct source_row *row = &source->rows[index];
    if (!part_is_uncore(source->part))
        return accumulator_slot(accumulator, row->cpu);
    int box = pmus_index(&accumulator->plan->boxes, source->part->boxes.items[row->box].name);
    return accumulator_slot(accumulator, accumulator_box_key(row->cpu, (size_t)box));
}

/* One block, because a tick's cost beyond its system calls is mostly cache misses. */
static struct cursor *cursor_new(struct source *source, const struct part *part, size_t n_events)
{
    size_t n_rows = source->n_rows;
    struct cursor *cursor = dense_alloc(
        sizeof(*cursor) + n_rows * n_events * sizeof(struct reading) + n_rows * sizeof(void *) +
        (n_events + n_rows) * sizeof(int) + n_events * sizeof(struct bound));
    *cursor = (struct cursor){
        .source = source, .n_rows = n_rows, .part = part, .since_ns = source->origin_ns};
    cursor->memory = (const void **)(cursor + 1);
    cursor->positions = (struct reading *)(cursor->memory + n_rows);
    cursor->counters = (int *)(cursor->positions + n_rows * n_events);
    cursor->slots = cursor->counters + n_events;
    for (size_t e = 0; e < n_events; e++)
        cursor->counters[e] = part->counter_of[e] < 0
                                  ? -1
                                  : part_find(source->part, &part->counters[part->counter_of[e]]);
    for (size_t row = 0; row < n_rows; row++) {
        cursor->slots[row] = -1;
        cursor->memory[row] = source->ops->locate ? source->ops->locate(source, row) : NULL;
    }
    struct bound *bounds = (struct bound *)(cursor->slots + n_rows);
    for (size_t e = 0; e < n_events; e++) {
        if (cursor->counters[e] >= 0)
            bounds[e] = part_bound(source->part, (size_t)cursor->counters[e]);
        if (bounds[e].shift)
            cursor->bounds = bounds;
    }
    return cursor;
}

static int use_rows(struct accumulator *accumulator, struct cursor *cursor, size_t first,
                    const struct cpuset *cpus)
{
    struct source *source = cursor->source;
    for (size_t row = first; row < cursor->n_rows; row++) {
        if (source->rows[row].closed || (cpus && !cpuset_has(cpus, source->rows[row].cpu)) ||
            source_row_repeats(source, row))
            continue;
        int slot = slot_of(accumulator, source, row);
        if (slot < 0)
            return slot;
        cursor->slots[row] = slot;
        source->rows[row].users++;
    }
    return 0;
}

int accumulator_attach(struct accumulator *accumulator, const struct part *part,
                       struct source *source, const struct cpuset *cpus, struct cursor **result)
{
    quick_tick_close(accumulator);
    struct cursor *cursor = cursor_new(source, part, accumulator->plan->list.n);
    LIST_INSERT_HEAD(&accumulator->cursors, cursor, link);
    source_take(source, cursor->counters, accumulator->plan->list.n, true);
    if (source->sparse)
        accumulator_add_slots(accumulator, cpus);
    int r = use_rows(accumulator, cursor, 0, source->sparse ? accumulator->cpus : cpus);
    if (r < 0)
        cursor_free(accumulator, cursor);
    else
        *result = cursor;
    return r;
}

/* Reads the cursor's source, and follows it if it has gained rows. */
static int refresh(struct accumulator *accumulator, struct cursor **cursor, uint64_t round,
                   bool again)
{
    struct cursor *old = *cursor;
    int r = old->source->ops->refresh(old->source, round, again);
    if (old->n_rows == old->source->n_rows)
        return r;
    size_t n_events = accumulator->plan->list.n, known = old->n_rows;
    struct cursor *grown = cursor_new(old->source, old->part, n_events);
    memcpy(grown->positions, old->positions, known * n_events * sizeof(struct reading));
    memcpy(grown->slots, old->slots, known * sizeof(int));
    grown->since_ns = old->since_ns;
    LIST_INSERT_BEFORE(old, grown, link);
    LIST_REMOVE(old, link);
    dense_free(old);
    *cursor = grown;
    if (use_rows(accumulator, grown, known, accumulator->cpus) < 0)
        accumulator->flaws |= FLAW_UNREADABLE;
    return r;
}

int accumulator_skip(struct accumulator *accumulator, struct cursor **place, uint64_t round)
{
    quick_tick_close(accumulator);
    int r = refresh(accumulator, place, round, false);
    struct cursor *cursor = *place;
    const struct source *source = cursor->source;
    size_t n_events = accumulator->plan->list.n, width = source->part->n_counters;
    for (size_t row = 0; row < cursor->n_rows; row++)
        for (size_t e = 0; e < n_events; e++)
            if (cursor->counters[e] >= 0)
                cursor->positions[row * n_events + e] =
                    source->readings[row * width + (size_t)cursor->counters[e]];
    cursor->since_ns = source->read_ns;
    if (accumulator->steps)
        steps_collect(accumulator->steps, accumulator, cursor, true);
    return r;
}

bool accumulator_exceeds(const struct accumulator *accumulator, const struct source_spec *spec,
                         const struct cpuset *cpus)
{
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &accumulator->cursors, link)
        for (size_t row = 0;
             cursor_is_for(cursor, spec) && !cursor->source->sparse && row < cursor->n_rows; row++)
            if (cursor->slots[row] >= 0 && !cpuset_has(cpus, cursor->source->rows[row].cpu))
                return true;
    return false;
}

void accumulator_confine(struct accumulator *accumulator, const struct source_spec *spec,
                         const struct cpuset *cpus)
{
    quick_tick_close(accumulator);
    struct cursor *cursor;
    LIST_FOREACH_SAFE(cursor, &accumulator->cursors, link) {
        if (!cursor_is_for(cursor, spec))
            continue;
        if (accumulator->steps)
            steps_collect(accumulator->steps, accumulator, cursor, false);
        bool used = false;
        for (size_t row = 0; row < cursor->n_rows; row++) {
            if (!cpuset_has(cpus, cursor->source->rows[row].cpu))
                release_row(accumulator, cursor, row);
            used |= cursor->slots[row] >= 0;
        }
        if (used)
            source_trim(cursor->source);
        else
            cursor_free(accumulator, cursor);
    }
}

void accumulator_drop_counted(const struct accumulator *accumulator, const struct source_spec *spec,
                              struct cpuset *cpus)
{
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &accumulator->cursors, link) {
        const struct source *source = cursor->source;
        for (size_t row = 0; cursor_is_for(cursor, spec) && row < cursor->n_rows; row++)
            if (cursor->slots[row] >= 0 && !source->rows[row].ended && !source->follows_tasks)
                cpuset_remove(cpus, source->rows[row].cpu);
    }
}

size_t accumulator_descriptors(const struct accumulator *accumulator)
{
    size_t n = 0;
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &accumulator->cursors, link)
        n += source_descriptors(cursor->source);
    return n;
}

void accumulator_prefetch(const struct accumulator *accumulator, int level)
{
    const struct cursor *cursor = LIST_FIRST(&accumulator->cursors);
    size_t n_events = accumulator->plan->list.n, row_size = n_events * sizeof(struct reading);
    if (!cursor || accumulator->n_slots == 0)
        return;
    if (level == 0) {
        prefetch(cursor, sizeof(*cursor) + 2 * row_size);
        prefetch(accumulator->slots, accumulator->n_slots * sizeof(struct slot));
        prefetch(accumulator->totals, n_events * sizeof(struct tally));
    } else if (level == 1) {
        prefetch(cursor->source, offsetof(struct source, opening_cost_ns));
        for (size_t i = 0; i < MIN(accumulator->n_slots, PREFETCH_ROWS); i++) {
            prefetch(accumulator->slots[i].pending, n_events * sizeof(struct pending));
            prefetch(accumulator->slots[i].totals, n_events * sizeof(struct tally));
        }
    } else if (level == 2) {
        const struct source *source = cursor->source;
        prefetch(source->rows, source->n_rows * sizeof(*source->rows));
        prefetch(source->fds, source->n_rows * n_events * sizeof(int));
        prefetch(source->readings, source->n_rows * row_size);
        __builtin_prefetch(&source->scope->gone);
        for (size_t i = 0; i < MIN(cursor->n_rows, PREFETCH_ROWS); i++)
            prefetch(cursor->memory[i], (SOURCE_ROW_HEAD_WORDS + n_events) * sizeof(uint64_t));
    }
}

/* A stretch too short for a group's turn to come round is estimated at its rate so far, as any
 * longer one would be for the moments between its turns; unless that rate has a jump in it. */
static void explain_unknown(struct accumulator *accumulator, const struct cursor *cursor,
                            size_t row, size_t e, struct delta *delta)
{
    const struct source *source = cursor->source;
    size_t counter = (size_t)cursor->counters[e];
    const struct reading *now = &source->readings[row * source->part->n_counters + counter];
    accumulator->paused |= source->ops->is_paused(source, row);
    if (!source_is_due(source, row, counter) ||
        source->ops->was_disturbed(source, row, source->origin_ns) ||
        (cursor->bounds && bound_is_broken(cursor->bounds[e], &(struct reading){0}, now)))
        return;
    delta->state = DELTA_SCALED;
    delta->count = scale_count(now->value, delta->enabled, now->running);
}

static bool is_impossible(const struct accumulator *accumulator, const struct cursor *cursor,
                          size_t row, const struct reading *readings)
{
    size_t n_events = accumulator->plan->list.n;
    for (size_t e = 0; cursor->bounds && e < n_events; e++)
        if (cursor->counters[e] >= 0 &&
            bound_is_broken(cursor->bounds[e], &cursor->positions[row * n_events + e],
                            &readings[cursor->counters[e]]))
            return true;
    return false;
}

/* A source does not see a jump from before it was adopted, nor a stall in part of its stretch. */
static void restart_if_needed(const struct accumulator *accumulator, struct cursor *cursor,
                              size_t row, const struct reading *readings)
{
    if (is_impossible(accumulator, cursor, row, readings) &&
        !cursor->source->ops->was_disturbed(cursor->source, row, cursor->since_ns))
        source_restart(cursor->source, row);
}

/* Whatever wrote to one of the row's registers may have written to them all. */
static bool is_disturbed(const struct accumulator *accumulator, const struct cursor *cursor,
                         size_t row, const struct reading *readings)
{
    return cursor->bounds &&
           (cursor->source->ops->was_disturbed(cursor->source, row, cursor->since_ns) ||
            is_impossible(accumulator, cursor, row, readings));
}

/* Returns whether it had to leave counts out because the row was disturbed. */
static inline bool collect_event(struct accumulator *accumulator, struct cursor *cursor, size_t row,
                                 size_t e, const struct reading *now, bool disturbed)
{
    struct slot *slot = &accumulator->slots[cursor->slots[row]];
    struct delta delta =
        scale_advance(&cursor->positions[row * accumulator->plan->list.n + e], now);
    disturbed = disturbed && cursor->bounds[e].shift && (delta.running > 0 || delta.count > 0);
    if (disturbed) {
        delta = (struct delta){.state = DELTA_UNKNOWN, .enabled = MAX(delta.enabled, 1)};
        accumulator->shrunk |= !(accumulator->flaws & FLAW_DISTURBED);
        accumulator->flaws |= FLAW_DISTURBED;
        slot->disturbed = true;
    }
    accumulator->inexact |= delta.state != DELTA_EXACT;
    if (delta.state == DELTA_UNKNOWN && !disturbed)
        explain_unknown(accumulator, cursor, row, e, &delta);
    struct pending *pending = &slot->pending[e];
    pending->count += delta.count;
    pending->enabled += delta.enabled;
    pending->running += delta.running;
    pending->starved += delta.state == DELTA_UNKNOWN ? delta.enabled : 0;
    slot->collected = true;
    return disturbed;
}

/* Returns whether the cursor has rows left that can count. */
static bool collect_cursor(struct accumulator *accumulator, struct cursor *cursor)
{
    const struct source *source = cursor->source;
    size_t n_events = accumulator->plan->list.n, width = source->part->n_counters;
    bool live = source->sparse, lost = false;
    for (size_t i = 0; source->sparse && i < accumulator->n_slots; i++)
        accumulator->slots[i].collected |= !accumulator->slots[i].row.box;
    for (size_t row = 0; row < cursor->n_rows; row++) {
        if (cursor->slots[row] < 0)
            continue;
        const struct reading *readings = &source->readings[row * width];
        bool disturbed = is_disturbed(accumulator, cursor, row, readings);
        for (size_t e = 0; e < n_events; e++)
            if (cursor->counters[e] >= 0)
                lost |= collect_event(accumulator, cursor, row, e, &readings[cursor->counters[e]],
                                      disturbed);
        accumulator->slots[cursor->slots[row]].collected = true;
        if (source->rows[row].ended)
            release_row(accumulator, cursor, row);
        else
            live = true;
    }
    if (lost && accumulator->steps)
        steps_distrust(accumulator->steps, accumulator, cursor);
    cursor->since_ns = source->read_ns;
    return live;
}

/* Reads again in case of a restart, so that the next stretch begins with counters that work. */
static int refresh_and_check(struct accumulator *accumulator, struct cursor **place, uint64_t round)
{
    int r = refresh(accumulator, place, round, false);
    struct cursor *cursor = *place;
    struct source *source = cursor->source;
    for (size_t row = 0; cursor->bounds && row < cursor->n_rows; row++) {
        if (cursor->slots[row] < 0)
            continue;
        if (source->ops->inspect)
            source->ops->inspect(source, row);
        restart_if_needed(accumulator, cursor, row,
                          &source->readings[row * source->part->n_counters]);
    }
    if (r < 0 || !cursor->bounds || !source->ops->was_disturbed(source, ANY_ROW, source->read_ns))
        return r;
    return refresh(accumulator, place, round, true);
}

void accumulator_collect_earlier(struct accumulator *accumulator, struct cursor *cursor, size_t row,
                                 const struct reading *readings, uint64_t since_ns)
{
    size_t n_events = accumulator->plan->list.n;
    cursor->since_ns = since_ns;
    restart_if_needed(accumulator, cursor, row, readings);
    bool disturbed = is_disturbed(accumulator, cursor, row, readings);
    for (size_t e = 0; e < n_events; e++) {
        if (cursor->counters[e] < 0)
            continue;
        const struct reading *position = &cursor->positions[row * n_events + e];
        struct reading now = readings[cursor->counters[e]];
        /* A CPU's counters stand still once it is offline, and that is no true 0. */
        if (cursor->source->rows[row].ended && now.running <= position->running)
            continue;
        /* Time that has been missed stays missed. */
        now.enabled = MAX(now.enabled, now.running + (position->enabled - position->running));
        collect_event(accumulator, cursor, row, e, &now, disturbed);
    }
}

int accumulator_collect(struct accumulator *accumulator, uint64_t round, uint64_t *read_ns)
{
    quick_tick_close(accumulator);
    accumulator->quick = accumulator->inexact = false;
    accumulator_wake(accumulator);
    for (size_t i = 0;
         LIST_EMPTY(&accumulator->cursors) && accumulator->idles && i < accumulator->n_slots; i++)
        accumulator->slots[i].collected = true;

    int result = 0;
    uint64_t latest = 0;
    /* An earlier collection may have left something for the same sample. */
    accumulator->paused = accumulator->paused && accumulator_is_starved(accumulator);
    struct cursor *cursor;
    LIST_FOREACH_SAFE(cursor, &accumulator->cursors, link) {
        struct source *source = cursor->source;
        int r = refresh_and_check(accumulator, &cursor, round);
        result = result ?: r;
        latest = MAX(latest, source->read_ns);
        accumulator->flaws |= source->flaws | source->short_by;
        accumulator->short_by |= source->short_by;
        source->short_by = 0;
        if ((collect_cursor(accumulator, cursor) && !source->scope->gone) || r < 0)
            continue;
        if (accumulator->steps)
            steps_collect(accumulator->steps, accumulator, cursor, false);
        cursor_free(accumulator, cursor);
    }
    *read_ns = latest ?: monotonic_ns();
    return result;
}

void accumulator_collect_steps(struct accumulator *accumulator)
{
    quick_tick_close(accumulator);
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &accumulator->cursors, link)
        if (accumulator->steps)
            steps_collect(accumulator->steps, accumulator, cursor, false);
}

/* Rows whose counter never ran are estimated at the others' rate, as long as the others account for
 * at least half of the time. Past that the count is unknown, as it is if a row was disturbed. */
static void settle_event(struct accumulator *accumulator, struct slot *slots, size_t n, size_t e,
                         struct tally *row)
{
    struct pending sum = {0};
    bool applies = false, disturbed = false;
    for (const struct slot *slot = slots; slot < slots + n; slot++) {
        sum.count += slot->pending[e].count;
        sum.enabled += slot->pending[e].enabled;
        sum.starved += slot->pending[e].starved;
        disturbed |= slot->disturbed && slot->pending[e].starved > 0;
        applies |= slot->collected && !(slot->row.omitted && slot->row.omitted[e]);
    }
    bool known = !disturbed && sum.starved <= sum.enabled / 2;
    if (!known && !disturbed)
        accumulator->flaws |= accumulator->paused ? FLAW_PAUSED : FLAW_NOT_SCHEDULED;
    if (accumulator->shared && accumulator->plan->list.events[e].kind == EVENT_UNCORE)
        known = false;
    known &= !accumulator->plan->list.events[e].failed;

    for (struct slot *slot = slots; slot < slots + n; slot++) {
        struct pending *pending = &slot->pending[e];
        struct tally share = {.enabled = pending->enabled};
        if (known)
            share = (struct tally){pending->count, pending->enabled, pending->running,
                                   slot->collected, 0};
        if (known && pending->starved > 0)
            share.count += scale_count(sum.count, pending->starved, sum.enabled - sum.starved);
        tally_add(&slot->totals[e], &share);
        tally_add(row, &share);
        *pending = (struct pending){0};
    }
    if (accumulator->prepaid) {
        uint64_t paid = MIN(accumulator->prepaid[e], row->count);
        accumulator->prepaid[e] -= paid;
        row->count -= paid;
    }
    row->known = known && applies;
    row->holes = !known;
    tally_add(&accumulator->totals[e], row);
}

bool accumulator_is_starved(const struct accumulator *accumulator)
{
    for (size_t i = 0; i < accumulator->n_slots; i++)
        for (size_t e = 0; e < accumulator->plan->list.n; e++)
            if (accumulator->slots[i].pending[e].starved > 0)
                return true;
    return false;
}

bool accumulator_has_news(const struct accumulator *accumulator)
{
    bool news = !LIST_EMPTY(&accumulator->cursors);
    for (size_t i = 0; i < accumulator->n_slots; i++)
        for (size_t e = 0; e < accumulator->plan->list.n; e++)
            news |=
                accumulator->slots[i].pending[e].count || accumulator->slots[i].pending[e].enabled;
    return news;
}

/* What settle_event() comes to in the usual case. Returns false, having done nothing, in others. */
static inline bool settle_plainly(struct accumulator *accumulator, struct slot *slots, size_t n,
                                  size_t e, struct tally *row)
{
    if (accumulator->shared || accumulator->prepaid || accumulator->plan->list.events[e].failed)
        return false;
    for (const struct slot *slot = slots; slot < slots + n; slot++)
        if (slot->pending[e].starved > 0 || slot->row.omitted)
            return false;
    struct tally sum = {.known = 1};
    for (struct slot *slot = slots; slot < slots + n; slot++) {
        struct pending pending = slot->pending[e];
        slot->pending[e] = (struct pending){0};
        tally_add(&slot->totals[e], &(struct tally){pending.count, pending.enabled, pending.running,
                                                    slot->collected, 0});
        tally_add(&sum, &(struct tally){pending.count, pending.enabled, pending.running, 0, 0});
    }
    tally_add(&accumulator->totals[e], &sum);
    *row = sum;
    return true;
}

bool accumulator_settle(struct accumulator *accumulator, size_t first, size_t n, struct tally *row)
{
    if (quick_tick_settle(accumulator, row))
        return true;
    quick_tick_close(accumulator);
    bool collected = false;
    for (size_t i = first; i < first + n; i++)
        collected |= accumulator->slots[i].collected;
    for (size_t e = 0; e < accumulator->plan->list.n; e++) {
        row[e] = (struct tally){0};
        if (collected && !accumulator->plan->list.events[e].unavailable &&
            !settle_plainly(accumulator, &accumulator->slots[first], n, e, &row[e]))
            settle_event(accumulator, &accumulator->slots[first], n, e, &row[e]);
    }
    for (size_t i = first; i < first + n; i++)
        accumulator->slots[i].collected = accumulator->slots[i].disturbed = false;
    return collected;
}

void accumulator_copy(const struct accumulator *accumulator, struct accumulator *copy)
{
    quick_tick_close(accumulator);
    size_t n_events = accumulator->plan->list.n;
    accumulator_init(copy, accumulator->plan, accumulator->by_cpu);
    copy->flaws = accumulator->flaws;
    copy->topology = accumulator->topology;
    copy->shared = accumulator->shared;
    copy->paused = accumulator->paused;
    memcpy(copy->totals, accumulator->totals, n_events * sizeof(struct tally));
    for (const struct slot *slot = accumulator->slots;
         slot < accumulator->slots + accumulator->n_slots; slot++) {
        int at = accumulator_slot(copy, slot->key);
        struct slot *twin = &copy->slots[at];
        twin->collected = slot->collected;
        twin->disturbed = slot->disturbed;
        memcpy(twin->pending, slot->pending, n_events * sizeof(struct pending));
        memcpy(twin->totals, slot->totals, n_events * sizeof(struct tally));
    }
}

void accumulator_preview(const struct accumulator *accumulator, struct accumulator *copy)
{
    struct tally row[EVENTS_MAX];
    accumulator_copy(accumulator, copy);
    accumulator_settle(copy, 0, copy->n_slots, row);
}

void accumulator_reset(struct accumulator *accumulator)
{
    quick_tick_close(accumulator);
    size_t size = accumulator->plan->list.n * sizeof(struct tally);
    memset(accumulator->totals, 0, size);
    for (size_t i = 0; i < accumulator->n_slots; i++)
        memset(accumulator->slots[i].totals, 0, size);
    accumulator->flaws = 0;
}
