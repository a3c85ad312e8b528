#include "daemon/source/foreign.h"

/* To measure a code takes about as long as to open it a few times. Beyond so many new ones in a
 * call, a code is taken to fit any counter. */
#define MEASURINGS_MAX 16
#define MEASURED_MAX 1024

struct measured_code {
    struct {
        uint64_t config;
        uint64_t config1;
        uint32_t type;
        uint32_t pmu_type;
    } key;
    struct demand demand;
};

struct share_key {
    uint64_t context;
    int32_t cpu;
    uint32_t pmu_type;
};

/* The events that have one key. */
struct share {
    struct share_key key;
    uint64_t inherits_from;
    struct demand all;
    struct demand inheritable;
    bool exclusive;
};

static const struct core *find_core(const struct machine *machine, uint32_t pmu_type)
{
    for (size_t i = 0; i < machine->n_cores; i++)
        if (machine->cores[i].pmu.type == pmu_type)
            return &machine->cores[i];
    return NULL;
}

static struct demand demand_of_event(const struct core *core, const struct foreign_event *event,
                                     struct map *measured, unsigned *measurings_left)
{
    struct measured_code model = {
        .key = {event->config, event->config1, event->type, event->pmu_type}};
    const struct measured_code *known = map_get(measured, OBJECT_KEY(model.key));
    if (known)
        return known->demand;
    struct event_code code = core_code(core, (struct event_code){.type = event->type,
                                                                 .config = event->config,
                                                                 .config1 = event->config1,
                                                                 .mode = MODE_USER});
    if (*measurings_left == 0 || core_measure_code(core, &code) < 0)
        return demand_of(core, &code, 1);
    --*measurings_left;
    if (measured->n == MEASURED_MAX)
        map_free(measured, free);
    struct measured_code *kept = malloc(sizeof(*kept));
    *kept = (struct measured_code){model.key, demand_of(core, &code, 1)};
    map_put(measured, OBJECT_KEY(kept->key), kept);
    return kept->demand;
}

static void add_event(struct map *shares, const struct foreign_event *event, struct demand demand)
{
    struct share_key key = {event->context, event->cpu, event->pmu_type};
    struct share *share = map_get(shares, OBJECT_KEY(key));
    if (!share) {
        share = malloc(sizeof(*share));
        *share = (struct share){.key = key};
        map_put(shares, OBJECT_KEY(share->key), share);
    }
    share->all = demand_sum(share->all, demand);
    if (event->inheritable)
        share->inheritable = demand_sum(share->inheritable, demand);
    share->inherits_from = event->inherits_from ?: share->inherits_from;
    share->exclusive |= event->exclusive;
}

/* Adds what the context has on that CPU. */
static void add_context(const struct map *shares, const struct holding *holding, uint64_t context,
                        bool inherited, struct demand *sum)
{
    const int cpus[] = {holding->cpu, -1};
    for (size_t i = 0; i < ARRAY_SIZE(cpus); i++) {
        struct share_key key = {context, cpus[i], holding->core->pmu.type};
        const struct share *share = map_get(shares, OBJECT_KEY(key));
        if (share)
            *sum = demand_sum(*sum, inherited ? share->inheritable : share->all);
    }
}

static bool share_fits(const struct map *shares, const struct share *share,
                       const struct holding *holding)
{
    if ((share->key.cpu >= 0 && share->key.cpu != holding->cpu) ||
        share->key.pmu_type != holding->core->pmu.type)
        return true;
    struct demand sum = holding->demand;
    add_context(shares, holding, 0, false, &sum);
    if (share->key.context)
        add_context(shares, holding, share->key.context, false, &sum);
    if (share->inherits_from)
        add_context(shares, holding, share->inherits_from, true, &sum);
    return !share->exclusive && demand_fits(holding->core, sum, holding->core->general);
}

/* Only then does it matter which counters another's event can use. */
static bool holds_scarce(const struct multiplexer *mux, const struct cpuset *cpus)
{
    static const struct demand none;
    for (size_t at = 0; at < mux->holdings.size; at += sizeof(struct holding)) {
        const struct holding *holding = (const struct holding *)(mux->holdings.data + at);
        if (cpuset_has(cpus, holding->cpu) &&
            memcmp(holding->demand.scarce, none.scarce, sizeof(none.scarce)) != 0)
            return true;
    }
    return false;
}

bool foreign_events_fit(const struct multiplexer *mux, struct map *measured,
                        const struct foreign_event *events, size_t n, const struct cpuset *cpus)
{
    struct map shares = {0};
    unsigned measurings_left = holds_scarce(mux, cpus) ? MEASURINGS_MAX : 0;
    for (const struct foreign_event *event = events; event < events + n; event++) {
        const struct core *core = find_core(mux->machine, event->pmu_type);
        if (core)
            add_event(&shares, event, demand_of_event(core, event, measured, &measurings_left));
    }
    bool fit = true;
    for (size_t at = 0; fit && at < mux->holdings.size; at += sizeof(struct holding)) {
        const struct holding *holding = (const struct holding *)(mux->holdings.data + at);
        const struct share *share;
        if (!cpuset_has(cpus, holding->cpu))
            continue;
        MAP_FOREACH(share, &shares)
            fit = fit && share_fits(&shares, share, holding);
    }
    map_free(&shares, free);
    return fit;
}
