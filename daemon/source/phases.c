#include "daemon/source/phases.h"

struct phase_lane {
    struct demand demand;
    unsigned level;
    int phase;
};

struct phase_table {
    const struct core *core;
    unsigned budget;
    struct phase_lane *lanes;
    size_t n_lanes;
    struct demand *phases;
    size_t n_phases;
};

static bool fits(const struct phase_table *table, size_t phase, struct demand more)
{
    return demand_fits(table->core, demand_sum(table->phases[phase], more), table->budget);
}

/* Leaves each placement's lane in its `phase`. */
static void make_lanes(struct phase_table *table, struct placement *places, size_t n)
{
    size_t base = 0, index = 0;
    for (size_t i = 0; i < n; i++, index++) {
        if (i > 0 && places[i].level != places[i - 1].level)
            base = table->n_lanes;
        if (i > 0 && places[i].scope != places[i - 1].scope)
            index = 0;
        struct phase_lane *lane = &table->lanes[base + index];
        table->n_lanes = MAX(table->n_lanes, base + index + 1);
        lane->demand = demand_max(lane->demand, places[i].demand);
        lane->level = places[i].level;
        places[i].phase = (int)(base + index);
    }
}

static void pack_lanes(struct phase_table *table)
{
    struct phase_lane *end = table->lanes + table->n_lanes;
    for (struct phase_lane *lane = table->lanes; lane < end; lane++) {
        size_t p = 0;
        while (p < table->n_phases && !fits(table, p, lane->demand))
            p++;
        table->n_phases = MAX(table->n_phases, p + 1);
        table->phases[p] = demand_sum(table->phases[p], lane->demand);
        lane->phase = (int)p;
    }
    /* A lane that fits into every other phase too, as one on dedicated counters may, stays on. */
    for (struct phase_lane *lane = table->lanes; lane < end; lane++) {
        bool everywhere = true;
        for (size_t p = 0; p < table->n_phases; p++)
            everywhere &= (int)p == lane->phase || fits(table, p, lane->demand);
        for (size_t p = 0; everywhere && p < table->n_phases; p++)
            if ((int)p != lane->phase)
                table->phases[p] = demand_sum(table->phases[p], lane->demand);
        lane->phase = everywhere ? PHASE_ALWAYS : lane->phase;
    }
}

/* A modest scope at the lowest level need not take turns for the sake of a greedy one beside it. */
static void spare_modest(struct phase_table *table, struct placement *places, size_t n)
{
    unsigned lowest = places[n - 1].level;
    memset(table->phases, 0, table->n_phases * sizeof(*table->phases));
    for (const struct phase_lane *lane = table->lanes; lane->level < lowest; lane++)
        for (size_t p = 0; p < table->n_phases; p++)
            if (lane->phase == PHASE_ALWAYS || lane->phase == (int)p)
                table->phases[p] = demand_sum(table->phases[p], lane->demand);

    for (size_t first = 0, end = 0; first < n; first = end) {
        struct demand whole = {0};
        for (; end < n && places[end].scope == places[first].scope; end++)
            whole = demand_sum(whole, places[end].demand);
        bool modest = places[first].level == lowest;
        for (size_t p = 0; modest && p < table->n_phases; p++)
            modest = fits(table, p, whole);
        for (size_t i = first; modest && i < end; i++)
            places[i].phase = PHASE_ALWAYS;
    }
}

int phases_assign(struct placement *places, size_t n, const struct core *core, unsigned budget)
{
    AUTO_FREE struct phase_lane *lanes = array_new(n, sizeof(*lanes));
    AUTO_FREE struct demand *phases = array_new(n, sizeof(*phases));
    struct phase_table table = {core, budget, lanes, 0, phases, 0};
    make_lanes(&table, places, n);
    pack_lanes(&table);
    for (size_t i = 0; i < n; i++) {
        places[i].phase = lanes[places[i].phase].phase;
        places[i].n_phases = (unsigned)table.n_phases;
    }
    if (table.n_phases > 1)
        spare_modest(&table, places, n);
    return (int)table.n_phases;
}

struct demand phases_peak(const struct placement *places, size_t n, int phase)
{
    struct demand above = {0}, scope = {0}, peak = {0};
    for (size_t i = 0; i < n; i++) {
        if (i > 0 && places[i].level != places[i - 1].level)
            above = peak;
        if (i > 0 && places[i].scope != places[i - 1].scope)
            scope = above;
        if (places[i].phase == PHASE_ALWAYS || places[i].phase == phase)
            scope = demand_sum(scope, places[i].demand);
        peak = demand_max(peak, scope);
    }
    return peak;
}
