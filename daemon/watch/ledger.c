#include "daemon/watch/ledger.h"

#include "daemon/source/inlet.h"
#include "daemon/source/scheduler.h"
#include "daemon/source/view.h"
#include "daemon/watch/shortcut.h"
#include "daemon/watch/steps.h"
#include "pmu/scale.h"
#include "util/clock.h"

#define PREFETCH_ROWS 4

int ledger_init(struct ledger *ledger, const struct plan *plan, bool by_cpu)
{
    *ledger = (struct ledger){
        .plan = plan,
        .by_cpu = by_cpu,
        .totals = array_new(plan->list.n, sizeof(struct tally)),
    };
    return ledger->totals ? 0 : -ENOMEM;
}

static void release_row(struct ledger *ledger, struct tap *tap, size_t row)
{
    ledger->shrunk |= tap->slots[row] >= 0;
    tap->source->rows[row].users -= tap->slots[row] >= 0;
    tap->slots[row] = -1;
}

static void tap_free(struct ledger *ledger, struct tap *tap)
{
    source_take(tap->source, tap->counters, ledger->plan->list.n, false);
    for (size_t row = 0; row < tap->n_rows; row++)
        release_row(ledger, tap, row);
    LIST_REMOVE(tap, link);
    source_unref(tap->source);
    free(tap);
}

void ledger_destroy(struct ledger *ledger)
{
    struct tap *tap;
    LIST_FOREACH_SAFE(tap, &ledger->taps, link)
        tap_free(ledger, tap);
    ledger_free_slots(ledger);
    free(ledger->totals);
    free(ledger->prepaid);
}

static int slot_of(struct ledger *ledger, const struct source *source, size_t index)
{
    const struct source_row *row = &source->rows[index];
    if (!part_is_uncore(source->part))
        return ledger_slot(ledger, row->cpu);
    int box = pmus_index(&ledger->plan->boxes, source->part->boxes.items[row->box].name);
    return ledger_slot(ledger, ledger_box_key(row->cpu, (size_t)box));
}

/* From when the source's readings count. */
static uint64_t origin_ns(const struct source *source)
{
    return source->bank ? view_of(source)->resident->born_ns : 0;
}

/* One block, because a tick's cost beyond its system calls is mostly cache misses. */
static struct tap *tap_new(struct source *source, const struct part *part, size_t n_events)
{
    size_t n_rows = source->n_rows;
    struct tap *tap =
        calloc(1, sizeof(*tap) + n_rows * n_events * sizeof(struct reading) +
                      n_rows * sizeof(struct meter_cell *) + (n_events + n_rows) * sizeof(int) +
                      n_events * sizeof(struct bound));
    if (!tap)
        return NULL;
    *tap = (struct tap){
        .source = source, .n_rows = n_rows, .part = part, .since_ns = origin_ns(source)};
    tap->cells = (const struct meter_cell **)(tap + 1);
    tap->cursors = (struct reading *)(tap->cells + n_rows);
    tap->counters = (int *)(tap->cursors + n_rows * n_events);
    tap->slots = tap->counters + n_events;
    for (size_t e = 0; e < n_events; e++)
        tap->counters[e] = part->counter_of[e] < 0
                               ? -1
                               : part_find(source->part, &part->counters[part->counter_of[e]]);
    for (size_t row = 0; row < n_rows; row++)
        tap->slots[row] = -1;
    struct bound *bounds = (struct bound *)(tap->slots + n_rows);
    for (size_t e = 0; e < n_events; e++) {
        if (tap->counters[e] >= 0)
            bounds[e] = part_bound(source->part, (size_t)tap->counters[e]);
        if (bounds[e].shift)
            tap->bounds = bounds;
    }
    return tap;
}

static int use_rows(struct ledger *ledger, struct tap *tap, size_t first, const struct cpuset *cpus)
{
    struct source *source = tap->source;
    for (size_t row = first; row < tap->n_rows; row++) {
        if (source->rows[row].closed || (cpus && !cpuset_has(cpus, source->rows[row].cpu)) ||
            source_row_repeats(source, row))
            continue;
        int slot = slot_of(ledger, source, row);
        if (slot < 0)
            return slot;
        tap->slots[row] = slot;
        source->rows[row].users++;
    }
    return 0;
}

int ledger_attach(struct ledger *ledger, const struct part *part, struct source *source,
                  const struct cpuset *cpus, struct tap **result)
{
    shortcut_close(ledger);
    struct tap *tap = tap_new(source, part, ledger->plan->list.n);
    if (!tap) {
        source_unref(source);
        return -ENOMEM;
    }
    LIST_INSERT_HEAD(&ledger->taps, tap, link);
    source_take(source, tap->counters, ledger->plan->list.n, true);
    int r = source->bank ? ledger_add_slots(ledger, cpus) ?: use_rows(ledger, tap, 0, ledger->cpus)
                         : use_rows(ledger, tap, 0, cpus);
    if (r < 0)
        tap_free(ledger, tap);
    else
        *result = tap;
    return r;
}

/* Reads the tap's source, and follows it if it has gained rows. */
static int refresh(struct ledger *ledger, struct tap **tap, uint64_t round)
{
    struct tap *old = *tap;
    int r = source_refresh(old->source, round);
    if (old->n_rows == old->source->n_rows)
        return r;
    size_t n_events = ledger->plan->list.n, known = old->n_rows;
    struct tap *grown = tap_new(old->source, old->part, n_events);
    if (!grown)
        return -ENOMEM;
    memcpy(grown->cursors, old->cursors, known * n_events * sizeof(struct reading));
    memcpy(grown->slots, old->slots, known * sizeof(int));
    grown->since_ns = old->since_ns;
    LIST_INSERT_BEFORE(old, grown, link);
    LIST_REMOVE(old, link);
    free(old);
    *tap = grown;
    if (use_rows(ledger, grown, known, ledger->cpus) < 0)
        ledger->flaws |= FLAW_UNREADABLE;
    return r;
}

int ledger_skip(struct ledger *ledger, struct tap **place, uint64_t round)
{
    shortcut_close(ledger);
    int r = refresh(ledger, place, round);
    struct tap *tap = *place;
    const struct source *source = tap->source;
    size_t n_events = ledger->plan->list.n, width = source->part->n_counters;
    for (size_t row = 0; row < tap->n_rows; row++)
        for (size_t e = 0; e < n_events; e++)
            if (tap->counters[e] >= 0)
                tap->cursors[row * n_events + e] =
                    source->readings[row * width + (size_t)tap->counters[e]];
    tap->since_ns = source->read_ns;
    if (source->bank && ledger->steps)
        steps_collect(ledger->steps, ledger, tap, true);
    return r;
}

void ledger_recall(const struct ledger *ledger, const struct tap *tap)
{
    const struct part *part = tap->source->part;
    size_t n_events = ledger->plan->list.n;
    for (size_t row = 0; tap->source->turns && !tap->source->bank && row < tap->n_rows; row++) {
        for (size_t e = 0; e < n_events; e++) {
            if (tap->counters[e] < 0)
                continue;
            size_t leader = part->groups[part_group_of(part, (size_t)tap->counters[e])].first;
            struct reading *known = &tap->source->readings[row * part->n_counters + leader];
            if (tap->cursors[row * n_events + e].enabled > known->enabled)
                *known = tap->cursors[row * n_events + e];
        }
    }
}

bool ledger_exceeds(const struct ledger *ledger, const struct source_spec *spec,
                    const struct cpuset *cpus)
{
    const struct tap *tap;
    LIST_FOREACH(tap, &ledger->taps, link)
        for (size_t row = 0; tap_is_for(tap, spec) && !tap->source->bank && row < tap->n_rows;
             row++)
            if (tap->slots[row] >= 0 && !cpuset_has(cpus, tap->source->rows[row].cpu))
                return true;
    return false;
}

void ledger_confine(struct ledger *ledger, const struct source_spec *spec,
                    const struct cpuset *cpus)
{
    shortcut_close(ledger);
    struct tap *tap;
    LIST_FOREACH_SAFE(tap, &ledger->taps, link) {
        if (!tap_is_for(tap, spec))
            continue;
        if (tap->source->bank && ledger->steps)
            steps_collect(ledger->steps, ledger, tap, false);
        bool used = false;
        for (size_t row = 0; row < tap->n_rows; row++) {
            if (!cpuset_has(cpus, tap->source->rows[row].cpu))
                release_row(ledger, tap, row);
            used |= tap->slots[row] >= 0;
        }
        if (used)
            source_trim(tap->source);
        else
            tap_free(ledger, tap);
    }
}

void ledger_drop_counted(const struct ledger *ledger, const struct source_spec *spec,
                         struct cpuset *cpus)
{
    const struct tap *tap;
    LIST_FOREACH(tap, &ledger->taps, link) {
        const struct source *source = tap->source;
        for (size_t row = 0; tap_is_for(tap, spec) && row < tap->n_rows; row++)
            if (tap->slots[row] >= 0 && !source->rows[row].ended && !source->follows_tasks)
                cpuset_remove(cpus, source->rows[row].cpu);
    }
}

size_t ledger_descriptors(const struct ledger *ledger)
{
    size_t n = 0;
    const struct tap *tap;
    LIST_FOREACH(tap, &ledger->taps, link)
        n += source_descriptors(tap->source);
    return n;
}

void ledger_prefetch(const struct ledger *ledger, int level)
{
    if (ledger->short_cut) {
        shortcut_prefetch(ledger, level);
        return;
    }
    const struct tap *tap = LIST_FIRST(&ledger->taps);
    size_t n_events = ledger->plan->list.n, row_size = n_events * sizeof(struct reading);
    if (!tap || ledger->n_slots == 0)
        return;
    if (level == 0) {
        prefetch(tap, sizeof(*tap) + 2 * row_size);
        prefetch(ledger->slots, ledger->n_slots * sizeof(struct slot));
        prefetch(ledger->totals, n_events * sizeof(struct tally));
    } else if (level == 1) {
        prefetch(tap->source, offsetof(struct source, opening_cost_ns));
        for (size_t i = 0; i < MIN(ledger->n_slots, PREFETCH_ROWS); i++) {
            prefetch(ledger->slots[i].pending, n_events * sizeof(struct pending));
            prefetch(ledger->slots[i].totals, n_events * sizeof(struct tally));
        }
    } else if (level == 2) {
        const struct source *source = tap->source;
        prefetch(source->rows, source->n_rows * sizeof(*source->rows));
        prefetch(source->fds, source->n_rows * n_events * sizeof(int));
        prefetch(source->readings, source->n_rows * row_size);
        __builtin_prefetch(&source->scope->gone);
    } else if (tap->source->bank) {
        const struct source *view = tap->source;
        for (size_t i = 0; i < MIN(view->n_rows, PREFETCH_ROWS); i++)
            prefetch(meter_cell(view->bank->meter, view->rows[i].cell),
                     sizeof(struct meter_cell) + n_events * sizeof(uint64_t));
    }
}

/* A stretch too short for a group's turn to come round is estimated at its rate so far, as any
 * longer one would be for the moments between its turns; unless that rate has a jump in it. */
static void explain_unknown(struct ledger *ledger, const struct tap *tap, size_t row, size_t e,
                            struct delta *delta)
{
    const struct source *source = tap->source;
    size_t counter = (size_t)tap->counters[e];
    const struct reading *now = &source->readings[row * source->part->n_counters + counter];
    ledger->paused |= source_is_paused(source, row);
    if (!source_is_due(source, row, counter) ||
        source_row_was_disturbed(source, row, origin_ns(source)) ||
        (tap->bounds && bound_is_broken(tap->bounds[e], &(struct reading){0}, now)))
        return;
    delta->state = DELTA_SCALED;
    delta->count = scale_count(now->value, delta->enabled, now->running);
}

static bool is_impossible(const struct ledger *ledger, const struct tap *tap, size_t row,
                          const struct reading *readings)
{
    size_t n_events = ledger->plan->list.n;
    for (size_t e = 0; tap->bounds && e < n_events; e++)
        if (tap->counters[e] >= 0 &&
            bound_is_broken(tap->bounds[e], &tap->cursors[row * n_events + e],
                            &readings[tap->counters[e]]))
            return true;
    return false;
}

/* A source does not see a jump from before it was adopted, nor a stall in part of its stretch. */
static void restart_if_needed(const struct ledger *ledger, struct tap *tap, size_t row,
                              const struct reading *readings)
{
    if (is_impossible(ledger, tap, row, readings) &&
        !source_row_was_disturbed(tap->source, row, tap->since_ns))
        source_restart(tap->source, row);
}

/* Whatever wrote to one of the row's registers may have written to them all. */
static bool is_disturbed(const struct ledger *ledger, const struct tap *tap, size_t row,
                         const struct reading *readings)
{
    return tap->bounds && (source_row_was_disturbed(tap->source, row, tap->since_ns) ||
                           is_impossible(ledger, tap, row, readings));
}

/* Returns whether it had to leave counts out because the row was disturbed. */
static inline bool collect_event(struct ledger *ledger, struct tap *tap, size_t row, size_t e,
                                 const struct reading *now, bool disturbed)
{
    struct slot *slot = &ledger->slots[tap->slots[row]];
    struct delta delta = scale_advance(&tap->cursors[row * ledger->plan->list.n + e], now);
    disturbed = disturbed && tap->bounds[e].shift && (delta.running > 0 || delta.count > 0);
    if (disturbed) {
        delta = (struct delta){.state = DELTA_UNKNOWN, .enabled = MAX(delta.enabled, 1)};
        ledger->shrunk |= !(ledger->flaws & FLAW_DISTURBED);
        ledger->flaws |= FLAW_DISTURBED;
        slot->disturbed = true;
    }
    ledger->inexact |= delta.state != DELTA_EXACT;
    if (delta.state == DELTA_UNKNOWN && !disturbed)
        explain_unknown(ledger, tap, row, e, &delta);
    struct pending *pending = &slot->pending[e];
    pending->count += delta.count;
    pending->enabled += delta.enabled;
    pending->running += delta.running;
    pending->starved += delta.state == DELTA_UNKNOWN ? delta.enabled : 0;
    slot->collected = true;
    return disturbed;
}

/* Returns whether the tap has rows left that can count. */
static bool collect_tap(struct ledger *ledger, struct tap *tap)
{
    const struct source *source = tap->source;
    size_t n_events = ledger->plan->list.n, width = source->part->n_counters;
    bool live = source->bank, lost = false;
    for (size_t i = 0; source->bank && i < ledger->n_slots; i++)
        ledger->slots[i].collected |= !ledger->slots[i].row.box;
    for (size_t row = 0; row < tap->n_rows; row++) {
        if (tap->slots[row] < 0)
            continue;
        const struct reading *readings = &source->readings[row * width];
        bool disturbed = is_disturbed(ledger, tap, row, readings);
        for (size_t e = 0; e < n_events; e++)
            if (tap->counters[e] >= 0)
                lost |= collect_event(ledger, tap, row, e, &readings[tap->counters[e]], disturbed);
        ledger->slots[tap->slots[row]].collected = true;
        if (source->rows[row].ended)
            release_row(ledger, tap, row);
        else
            live = true;
    }
    if (lost && source->bank && ledger->steps)
        steps_distrust(ledger->steps, ledger, tap);
    tap->since_ns = source->read_ns;
    return live;
}

/* Reads again in case of a restart, so that the next stretch begins with counters that work. */
static int refresh_and_check(struct ledger *ledger, struct tap **place, uint64_t round)
{
    int r = refresh(ledger, place, round);
    struct tap *tap = *place;
    const struct source *source = tap->source;
    for (size_t row = 0; tap->bounds && row < tap->n_rows; row++) {
        if (tap->slots[row] < 0)
            continue;
        if (source->bank)
            inlets_check(source->bank, meter_cell(source->bank->meter, source->rows[row].cell));
        restart_if_needed(ledger, tap, row, &source->readings[row * source->part->n_counters]);
    }
    if (r < 0 || !tap->bounds || !source_was_disturbed(source, source->read_ns))
        return r;
    *(source->bank ? &source->bank->round : &tap->source->round) = 0;
    return refresh(ledger, place, round);
}

void ledger_collect_earlier(struct ledger *ledger, struct tap *tap, size_t row,
                            const struct reading *readings, uint64_t since_ns)
{
    size_t n_events = ledger->plan->list.n;
    tap->since_ns = since_ns;
    restart_if_needed(ledger, tap, row, readings);
    bool disturbed = is_disturbed(ledger, tap, row, readings);
    for (size_t e = 0; e < n_events; e++) {
        if (tap->counters[e] < 0)
            continue;
        const struct reading *cursor = &tap->cursors[row * n_events + e];
        struct reading now = readings[tap->counters[e]];
        /* A CPU's counters stand still once it is offline, and that is no true 0. */
        if (tap->source->rows[row].ended && now.running <= cursor->running)
            continue;
        /* Time that has been missed stays missed. */
        now.enabled = MAX(now.enabled, now.running + (cursor->enabled - cursor->running));
        collect_event(ledger, tap, row, e, &now, disturbed);
    }
}

int ledger_collect(struct ledger *ledger, uint64_t round, uint64_t *read_ns)
{
    shortcut_close(ledger);
    ledger->short_cut = ledger->inexact = false;
    if (ledger_wake(ledger) < 0) {
        *read_ns = monotonic_ns();
        return -ENOMEM;
    }
    for (size_t i = 0; LIST_EMPTY(&ledger->taps) && ledger->idles && i < ledger->n_slots; i++)
        ledger->slots[i].collected = true;

    int result = 0;
    uint64_t latest = 0;
    ledger->paused = false;
    struct tap *tap;
    LIST_FOREACH_SAFE(tap, &ledger->taps, link) {
        struct source *source = tap->source;
        int r = refresh_and_check(ledger, &tap, round);
        result = result ?: r;
        latest = MAX(latest, source->read_ns);
        ledger->flaws |= source->flaws | source->short_by;
        ledger->short_by |= source->short_by;
        source->short_by = 0;
        if ((collect_tap(ledger, tap) && !source->scope->gone) || r < 0)
            continue;
        if (source->bank && ledger->steps)
            steps_collect(ledger->steps, ledger, tap, false);
        tap_free(ledger, tap);
    }
    *read_ns = latest ?: monotonic_ns();
    return result;
}

void ledger_collect_steps(struct ledger *ledger)
{
    shortcut_close(ledger);
    const struct tap *tap;
    LIST_FOREACH(tap, &ledger->taps, link)
        if (tap->source->bank && ledger->steps)
            steps_collect(ledger->steps, ledger, tap, false);
}

/* Rows whose counter never ran are estimated at the others' rate, as long as the others account
 * for at least half of the time. Past that the count is unknown, as it is if a row was disturbed.
 */
static void settle_event(struct ledger *ledger, struct slot *slots, size_t n, size_t e,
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
        ledger->flaws |= ledger->paused ? FLAW_PAUSED : FLAW_NOT_SCHEDULED;
    if (ledger->shared && ledger->plan->list.events[e].kind == EVENT_UNCORE)
        known = false;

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
    if (ledger->prepaid) {
        uint64_t paid = MIN(ledger->prepaid[e], row->count);
        ledger->prepaid[e] -= paid;
        row->count -= paid;
    }
    row->known = known && applies;
    row->holes = !known;
    tally_add(&ledger->totals[e], row);
}

bool ledger_is_starved(const struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->n_slots; i++)
        for (size_t e = 0; e < ledger->plan->list.n; e++)
            if (ledger->slots[i].pending[e].starved > 0)
                return true;
    return false;
}

bool ledger_has_news(const struct ledger *ledger)
{
    bool news = !LIST_EMPTY(&ledger->taps);
    for (size_t i = 0; i < ledger->n_slots; i++)
        for (size_t e = 0; e < ledger->plan->list.n; e++)
            news |= ledger->slots[i].pending[e].count || ledger->slots[i].pending[e].enabled;
    return news;
}

/* What settle_event() comes to in the usual case. Returns false, having done nothing, in others. */
static inline bool settle_plainly(struct ledger *ledger, struct slot *slots, size_t n, size_t e,
                                  struct tally *row)
{
    if (ledger->shared || ledger->prepaid)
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
    tally_add(&ledger->totals[e], &sum);
    *row = sum;
    return true;
}

bool ledger_settle(struct ledger *ledger, size_t first, size_t n, struct tally *row)
{
    if (shortcut_settle(ledger, row))
        return true;
    shortcut_close(ledger);
    bool collected = false;
    for (size_t i = first; i < first + n; i++)
        collected |= ledger->slots[i].collected;
    for (size_t e = 0; e < ledger->plan->list.n; e++) {
        row[e] = (struct tally){0};
        if (collected && !ledger->plan->list.events[e].unavailable &&
            !settle_plainly(ledger, &ledger->slots[first], n, e, &row[e]))
            settle_event(ledger, &ledger->slots[first], n, e, &row[e]);
    }
    for (size_t i = first; i < first + n; i++)
        ledger->slots[i].collected = ledger->slots[i].disturbed = false;
    return collected;
}

int ledger_copy(const struct ledger *ledger, struct ledger *copy)
{
    shortcut_close(ledger);
    size_t n_events = ledger->plan->list.n;
    int r = ledger_init(copy, ledger->plan, ledger->by_cpu);
    if (r < 0)
        return r;
    copy->flaws = ledger->flaws;
    copy->topology = ledger->topology;
    copy->shared = ledger->shared;
    copy->paused = ledger->paused;
    memcpy(copy->totals, ledger->totals, n_events * sizeof(struct tally));
    for (const struct slot *slot = ledger->slots; slot < ledger->slots + ledger->n_slots; slot++) {
        r = ledger_slot(copy, slot->key);
        if (r < 0)
            return r;
        copy->slots[r].collected = slot->collected;
        copy->slots[r].disturbed = slot->disturbed;
        memcpy(copy->slots[r].pending, slot->pending, n_events * sizeof(struct pending));
        memcpy(copy->slots[r].totals, slot->totals, n_events * sizeof(struct tally));
    }
    return 0;
}

int ledger_preview(const struct ledger *ledger, struct ledger *copy)
{
    struct tally row[EVENTS_MAX];
    int r = ledger_copy(ledger, copy);
    if (r == 0)
        ledger_settle(copy, 0, copy->n_slots, row);
    return r;
}

void ledger_reset(struct ledger *ledger)
{
    shortcut_close(ledger);
    size_t size = ledger->plan->list.n * sizeof(struct tally);
    memset(ledger->totals, 0, size);
    for (size_t i = 0; i < ledger->n_slots; i++)
        memset(ledger->slots[i].totals, 0, size);
    ledger->flaws = 0;
}
