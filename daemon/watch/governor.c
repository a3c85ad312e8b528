#include "daemon/watch/governor.h"

#include "daemon/watch/tick_driver.h"

#define PERIOD_NS NS_PER_S
#define SMOOTHING_NS (5 * NS_PER_S)
#define LONGEST_NS (600 * NS_PER_S)
/* Shares of the budget. However much is spent on what it cannot slow, the rest keep the first. */
#define RESERVED 0.25
#define AIM 0.7
#define EXCEEDED 0.95
#define SEARCH_STEPS 24

struct need {
    struct watch *watch;
    double load;
    unsigned most_doublings;
};

/* Rows by thread cost by the context switch, and not by the tick. */
static bool may_lengthen(const struct watch *watch)
{
    const struct watch_options *options = &watch->options;
    return !(options->interval_given && watch->user.admin) && !options->per_thread;
}

/* One that has not ticked since its interval changed is taken to be as it was. */
static double estimate(struct watch *watch)
{
    double load = tick_timer_load(&watch->tick_timer);
    if (load > 0 && watch->tick_driver && watch->tick_driver->load)
        load += watch->tick_driver->load(watch);
    if (load > 0)
        watch->demand = (float)(load * (double)(UINT64_C(1) << watch->doublings));
    return watch->demand;
}

static unsigned doublings_for(const struct need *need, double level)
{
    unsigned doublings = 0;
    while (doublings < need->most_doublings &&
           need->load > level * (double)(UINT64_C(1) << doublings))
        doublings++;
    return doublings;
}

static double load_after(const struct need *need, unsigned doublings)
{
    return need->load / (double)(UINT64_C(1) << doublings);
}

static double total_at(const struct need *needs, size_t n, double level)
{
    double total = 0;
    for (const struct need *need = needs; need < needs + n; need++)
        total += load_after(need, doublings_for(need, level));
    return total;
}

static double find_level(const struct need *needs, size_t n, double allowed)
{
    double low = allowed / (double)n, high = allowed;
    if (total_at(needs, n, high) <= allowed)
        return high;
    for (int step = 0; step < SEARCH_STEPS && high > low * 1.05; step++) {
        double middle = (low + high) / 2;
        *(total_at(needs, n, middle) <= allowed ? &low : &high) = middle;
    }
    return low;
}

/* Returns the load of those that are left out. */
static double list_needs(struct watches *watches, struct need *needs, size_t *n)
{
    double fixed = 0;
    struct watch *watch;
    TAILQ_FOREACH(watch, &watches->list, link) {
        if (watch->options.interval_ns == 0 || watch_is_awaited(watch))
            continue;
        struct need need = {watch, estimate(watch), 0};
        while (may_lengthen(watch) &&
               watch->options.interval_ns << (need.most_doublings + 1) <= LONGEST_NS)
            need.most_doublings++;
        if (need.most_doublings == 0 && watch->doublings == 0)
            fixed += need.load;
        else
            needs[(*n)++] = need;
    }
    return fixed;
}

static void adjust(struct governor *governor)
{
    AUTO_FREE struct need *needs = array_new(governor->watches->n, sizeof(*needs));
    size_t n = 0;
    double fixed = list_needs(governor->watches, needs, &n) + governor->other_load;
    if (n == 0)
        return;
    double allowed = MAX(governor->budget - fixed, governor->budget * RESERVED), load = 0;
    for (size_t i = 0; i < n; i++)
        load += load_after(&needs[i], needs[i].watch->doublings);
    double level = find_level(needs, n, allowed * AIM);
    for (size_t i = 0; i < n; i++) {
        struct watch *watch = needs[i].watch;
        unsigned wanted = governor->budget > 0 ? doublings_for(&needs[i], level) : 0;
        if (governor->budget > 0 && needs[i].load == 0) /* it has not ticked in this daemon */
            continue;
        if (wanted < watch->doublings || (wanted > watch->doublings && load > allowed * EXCEEDED))
            watch_lengthen(watch, wanted);
    }
}

static void on_alarm(UNUSED struct tick_timer *tick_timer)
{
}

void governor_adjust(struct governor *governor)
{
    struct watches *watches = governor->watches;
    if (governor->budget <= 0 && watches->n_lengthened == 0 && !governor->alarm.interval_group)
        return;
    uint64_t now = monotonic_ns(), span = now - governor->checked_ns;
    if (span < PERIOD_NS - PERIOD_NS / 10)
        return;
    uint64_t cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    double load = (double)(cpu_ns - governor->cpu_ns) / (double)span;
    double ticks = (double)(watches->ticker.charged_ns - governor->charged_ns) / (double)span;
    double weight = MIN((double)span / SMOOTHING_NS, 1);
    governor->other_load += (MAX(load - ticks, 0) - governor->other_load) * weight;
    governor->checked_ns = now;
    governor->cpu_ns = cpu_ns;
    governor->charged_ns = watches->ticker.charged_ns;
    if (load > governor->budget * EXCEEDED || watches->n_lengthened > 0)
        adjust(governor);

    governor->alarm.tick = on_alarm;
    if (watches->n_lengthened == 0)
        governor_stop(governor);
    else if (!governor->alarm.interval_group)
        ticker_add(&watches->ticker, PERIOD_NS, &governor->alarm);
}

void governor_stop(struct governor *governor)
{
    if (governor->alarm.interval_group)
        ticker_remove(&governor->watches->ticker, &governor->alarm);
}
