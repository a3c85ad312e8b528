#include "daemon/watch/paused.h"

/* A job keeps its slots on the CPUs that it has had, as when a scheduler narrows its cpuset. */
static struct cpuset paused_of(const struct paused *paused, const struct watch *watch,
                               const struct scope *scope)
{
    struct cpuset cpus = paused->cpus;
    if (watch->options.cpus)
        cpuset_intersect(&cpus, watch->options.cpus);
    const struct binding *binding;
    LIST_FOREACH(binding, &watch->bindings, link)
        if (binding->spec.scope == scope && binding->wanted && !part_is_uncore(binding->spec.part))
            cpuset_intersect(&cpus, binding->wanted);
    return cpus;
}

static bool touches(const struct paused *paused, const struct watch *watch)
{
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &watch->accumulator.cursors, link) {
        const struct source *source = cursor->source;
        bool on_cpus = !source->follows_tasks && !part_is_uncore(cursor->part);
        if (!part_has(cursor->part, GROUP_CORE) && !part_is_uncore(cursor->part))
            continue;
        if (paused->automatic && !source_is_wide(source))
            continue;
        struct cpuset both =
            source->sparse ? paused_of(paused, watch, source->scope) : paused->cpus;
        /* A sparse source could gain a row on any CPU, but only the job's own concern it. */
        for (size_t i = 0; source->sparse && i < watch->accumulator.n_slots; i++) {
            const struct record_row *row = &watch->accumulator.slots[i].row;
            if (!row->box &&
                (row->cpu == NO_CPU ? cpuset_count(&both) > 0 : cpuset_has(&both, row->cpu)))
                return true;
        }
        for (size_t row = 0; !source->sparse && row < cursor->n_rows; row++)
            if (cursor->slots[row] >= 0 && source->rows[row].paused &&
                (!on_cpus || cpuset_has(&paused->cpus, source->rows[row].cpu)))
                return true;
    }
    return false;
}

/* They are saved at once, or a crash would merge the two sides of the edge into one estimate. */
static void take_samples(struct watches *watches, const struct paused *paused)
{
    watches->scheduler->round++;
    struct watch *watch;
    TAILQ_FOREACH(watch, &watches->list, link) {
        if (watch->state != WATCH_RUNNING || !touches(paused, watch))
            continue;
        watch_flush(watch);
        watch_touch(watch);
    }
}

static void switch_counters(struct watches *watches, const struct paused *newest)
{
    struct cpuset cpus = {0}, yielded = {0};
    if (newest)
        cpuset_unite(newest->automatic ? &yielded : &cpus, &newest->cpus);
    const struct paused *paused;
    LIST_FOREACH(paused, &watches->pauses, link)
        cpuset_unite(paused->automatic ? &yielded : &cpus, &paused->cpus);
    scheduler_pause(watches->scheduler, &cpus, &yielded);
}

/* The counters go off before the sample at the start and on after the one at the end: a sliver of
 * counting within the pause would be scaled up to the whole of it. */
void watches_pause(struct watches *watches, struct paused *paused)
{
    switch_counters(watches, paused);
    take_samples(watches, paused);
    LIST_INSERT_HEAD(&watches->pauses, paused, link);
    if (!paused->automatic)
        looks_note_pause(&watches->looks);
}

void watches_unpause(struct watches *watches, struct paused *paused)
{
    take_samples(watches, paused);
    LIST_REMOVE(paused, link);
    switch_counters(watches, NULL);
    if (!paused->automatic)
        looks_note_pause(&watches->looks);
}

bool watches_pause_covers(const struct watches *watches, const struct cpuset *own)
{
    const struct cpuset *cpus = own ?: scheduler_online(watches->scheduler);
    const struct paused *paused;
    LIST_FOREACH(paused, &watches->pauses, link) {
        struct cpuset both = paused->cpus;
        cpuset_intersect(&both, cpus);
        if (!paused->automatic &&
            (own ? cpuset_count(&both) > 0 : cpuset_count(&both) == cpuset_count(cpus)))
            return true;
    }
    return false;
}

void watches_narrow_pause(struct watches *watches, struct paused *paused, const struct cpuset *kept)
{
    take_samples(watches, paused);
    paused->cpus = *kept;
    switch_counters(watches, NULL);
}

json_t *paused_describe(const struct paused *paused)
{
    if (paused->automatic)
        return json_pack("{s:o, s:b}", "cpus", json_cpuset(&paused->cpus), "automatic", true);
    return json_pack("{s:o, s:o}", "cpus", json_cpuset(&paused->cpus), "uid",
                     json_u64(paused->uid));
}

void watch_report_pauses(struct watch *watch, uint64_t dt_ns)
{
    const struct paused *paused;
    LIST_FOREACH(paused, &watch->watches->pauses, link)
        if (touches(paused, watch))
            watch_gap(watch, FLAW_PAUSED, dt_ns, paused_describe(paused));
}
