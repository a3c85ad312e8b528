#include "pmu/packing.h"

#define UNPLACED (-1)

struct packer {
    const struct packing *packing;
    size_t n_counters;
    struct event_code codes[COUNTERS_OF_PART_MAX];
    enum group_kind kinds[COUNTERS_OF_PART_MAX];
    int group_of[COUNTERS_OF_PART_MAX];
    bool closed[COUNTERS_OF_PART_MAX]; /* it leads a group that takes no others */
    int counter_of[EVENTS_MAX];
    int n_groups;
};

/* Counters that should run together. */
struct cluster {
    bool has[COUNTERS_OF_PART_MAX];
    unsigned limit;
};

static bool competes(enum group_kind kind)
{
    return kind == GROUP_CORE || kind == GROUP_BOX;
}

static int add_counter(struct packer *packer, const struct event_code *code, enum group_kind kind)
{
    for (size_t i = 0; i < packer->n_counters; i++)
        if (event_code_equal(&packer->codes[i], code))
            return (int)i;
    size_t at = packer->n_counters++;
    packer->codes[at] = *code;
    packer->kinds[at] = kind;
    packer->group_of[at] = kind == GROUP_SOFTWARE ? 0
                           : competes(kind)       ? UNPLACED
                                                  : packer->n_groups++;
    return (int)at;
}

/* Slots is added before it, and so leads the group. */
static void add_topdown(struct packer *packer, const struct event_code *code)
{
    struct event_code slots = core_slots(packer->packing->core, code->mode);
    int leader = add_counter(packer, &slots, GROUP_CORE);
    if (!packer->closed[leader])
        packer->group_of[leader] = packer->n_groups++;
    packer->closed[leader] = true;
    int member = add_counter(packer, code, GROUP_CORE);
    packer->group_of[member] = packer->group_of[leader];
}

static void add_counters(struct packer *packer, bool uncore)
{
    const struct event_list *list = packer->packing->list;
    bool has_clock = uncore;
    packer->n_groups = !uncore;
    for (size_t e = 0; e < list->n; e++) {
        enum event_kind kind = list->events[e].kind;
        enum group_kind group = kind == EVENT_HARDWARE ? GROUP_CORE
                                : kind == EVENT_UNCORE ? GROUP_BOX
                                : kind == EVENT_OTHER  ? GROUP_OTHER
                                                       : GROUP_SOFTWARE;
        const struct event_code *code = packer->packing->codes[e];
        if (code && group == GROUP_CORE && core_needs_slots(packer->packing->core, code))
            add_topdown(packer, code);
        packer->counter_of[e] = code ? add_counter(packer, code, group) : -1;
        has_clock |= code && group == GROUP_SOFTWARE;
    }
    if (!has_clock)
        add_counter(packer, &clock_code, GROUP_SOFTWARE);
}

/* Within a group, the copies of an event share its counter. */
static bool are_copies(const struct event_code *a, const struct event_code *b)
{
    struct event_code like_b = *a;
    like_b.copy = b->copy;
    return event_code_equal(&like_b, b);
}

static size_t add_once(struct event_code *codes, size_t n, const struct event_code *code)
{
    for (size_t i = 0; i < n; i++)
        if (are_copies(&codes[i], code))
            return n;
    codes[n] = *code;
    return n + 1;
}

/* Adds what is unplaced of the cluster to the group, which may be a new one, if all would run. */
static int try_group(struct packer *packer, const struct cluster *cluster, int group)
{
    const struct packing *packing = packer->packing;
    struct event_code codes[COUNTERS_OF_PART_MAX];
    size_t n = 0;
    for (size_t i = 0; i < packer->n_counters; i++) {
        if (packer->group_of[i] == group && (!competes(packer->kinds[i]) || packer->closed[i]))
            return 0;
        if (packer->group_of[i] == group || (cluster->has[i] && packer->group_of[i] == UNPLACED))
            n = add_once(codes, n, &packer->codes[i]);
    }
    if (packing->singly && n > 1)
        return 0;
    bool run = packing->trials_run;
    if (packing->core && n > 1) {
        /* A task's group may find the dedicated counters taken by those on its CPU. */
        struct demand demand = demand_of(packing->core, codes, n);
        if (!demand_fits(packing->core, demand, MIN(cluster->limit, packing->core->general)) ||
            (packing->for_tasks && demand_total(demand) > cluster->limit))
            return 0;
        run &= demand_total(demand) <= packing->trial_limit &&
               demand_fits(packing->core, demand, packing->trial_limit) &&
               (packing->for_tasks || !demand_sole(demand, 0));
    }
    int r = n > 1 ? probe_group(codes, n, &packing->trial_place, run) : 1;
    for (size_t i = 0; r > 0 && i < packer->n_counters; i++)
        if (cluster->has[i] && packer->group_of[i] == UNPLACED)
            packer->group_of[i] = group;
    packer->n_groups += r > 0 && group == packer->n_groups;
    return r;
}

/* Beside a member that is placed already, or else in the first group with room. */
static int try_whole(struct packer *packer, const struct cluster *cluster, bool alone)
{
    int r = 0, tried = UNPLACED;
    bool wanting = false;
    for (size_t i = 0; i < packer->n_counters; i++)
        wanting |= cluster->has[i] && packer->group_of[i] == UNPLACED;
    for (size_t i = 0; wanting && r == 0 && i < packer->n_counters; i++)
        if (cluster->has[i] && packer->group_of[i] != UNPLACED && packer->group_of[i] != tried)
            r = try_group(packer, cluster, tried = packer->group_of[i]);
    for (int group = alone ? packer->n_groups : 0; wanting && r == 0 && group <= packer->n_groups;
         group++)
        r = try_group(packer, cluster, group);
    return wanting ? r : 1;
}

static int place_singly(struct packer *packer, const struct cluster *cluster)
{
    int r = 0;
    for (size_t i = 0; r >= 0 && i < packer->n_counters; i++) {
        struct cluster one = {.limit = packer->packing->limit};
        one.has[i] = !cluster || cluster->has[i];
        r = try_whole(packer, &one, false);
    }
    return r;
}

static void cluster_add(const struct packer *packer, struct cluster *cluster, size_t event)
{
    int counter = packer->counter_of[event];
    if (counter >= 0 && competes(packer->kinds[counter]))
        cluster->has[counter] = true;
}

static int place_all(struct packer *packer)
{
    const struct event_list *list = packer->packing->list;
    int r = 0;
    for (size_t first = 0; r >= 0 && first < list->n; first++) {
        struct cluster cluster = {.limit = packer->packing->braces_limit};
        for (size_t e = first; list->events[first].bundle && e < list->n; e++)
            if (list->events[e].bundle == list->events[first].bundle)
                cluster_add(packer, &cluster, e);
        r = try_whole(packer, &cluster, true) ?: place_singly(packer, &cluster);
    }
    for (size_t e = 1; r >= 0 && e < list->n; e++) {
        if (!list->events[e].code.copy)
            continue;
        struct cluster cluster = {.limit = packer->packing->limit};
        cluster_add(packer, &cluster, e - 1);
        cluster_add(packer, &cluster, e);
        r = try_whole(packer, &cluster, false);
    }
    for (size_t m = 0; r >= 0 && m < list->n_metrics; m++) {
        struct cluster cluster = {.limit = packer->packing->limit};
        FORMULA_FOREACH_INPUT(step, &list->metrics[m].formula)
            cluster_add(packer, &cluster, step->input);
        r = try_whole(packer, &cluster, false);
    }
    return r < 0 ? r : place_singly(packer, NULL);
}

/* The lowest stays, so that a list with the plain event can still share this part's counters. */
static void merge_copies(struct packer *packer)
{
    for (size_t e = 0; e < packer->packing->list->n; e++) {
        int *own = &packer->counter_of[e];
        for (size_t i = 0; *own >= 0 && i < packer->n_counters; i++)
            if (packer->group_of[i] == packer->group_of[*own] &&
                packer->codes[i].copy < packer->codes[*own].copy &&
                are_copies(&packer->codes[i], &packer->codes[*own]))
                *own = (int)i;
    }
    for (size_t i = 0; i < packer->n_counters; i++) {
        bool used = !packer->codes[i].copy;
        for (size_t e = 0; e < packer->packing->list->n; e++)
            used |= packer->counter_of[e] == (int)i;
        packer->group_of[i] = used ? packer->group_of[i] : UNPLACED;
    }
}

static void write_part(const struct packer *packer, struct part *part)
{
    for (int g = 0; g < packer->n_groups; g++) {
        struct part_group *group = &part->groups[part->n_groups++];
        group->first = part->n_counters;
        for (size_t i = 0; i < packer->n_counters; i++) {
            if (packer->group_of[i] != g)
                continue;
            part->counters[part->n_counters++] = packer->codes[i];
            group->kind = packer->kinds[i];
            group->n++;
        }
    }
    for (size_t e = 0; e < packer->packing->list->n; e++)
        part->counter_of[e] =
            packer->counter_of[e] < 0 ? -1 : part_find(part, &packer->codes[packer->counter_of[e]]);
}

int packing_run(const struct packing *packing, struct part *part)
{
    AUTO_FREE struct packer *packer = calloc(1, sizeof(*packer));
    if (!packer)
        return -ENOMEM;
    packer->packing = packing;
    add_counters(packer, part_is_uncore(part));
    int r = place_all(packer);
    if (r < 0)
        return r;
    merge_copies(packer);
    part->counters = array_new(packer->n_counters, sizeof(*part->counters));
    part->groups = array_new((size_t)packer->n_groups, sizeof(*part->groups));
    part->counter_of = array_new(packing->list->n, sizeof(*part->counter_of));
    if (!part->counters || !part->groups || !part->counter_of)
        return -ENOMEM;
    write_part(packer, part);
    return 0;
}
