#include "daemon/base/ticker.h"

#include "daemon/base/priority.h"
#include "util/clock.h"

#define HELD_UP_NS (10 * NS_PER_MS)
/* So many timers tick while one level of a later one is on its way from memory. */
#define LEVEL_LEAD 3

/* The timers that share an interval. */
struct interval_group {
    uint64_t interval_ns;
    uint64_t deadline_ns;
    /* Of all ticks so far, for each unit of weight. A timer pays when it is next ticked, since
     * another pass over the timers would miss the cache at each. */
    uint64_t cost_ns;
    uint64_t missed;
    /* For ticker_settle(). */
    uint64_t ran_ns; /* in this turn */
    uint64_t logged; /* likewise */
    size_t ran_weight;
    uint64_t unwritten; /* bytes whose writing has not been charged */
    uint64_t settled_cost_ns;
    uint64_t n_settled;
    double usual_ns; /* a tick's cost for each unit of weight */
    /* During a tick. */
    uint64_t cpu_before;
    size_t weight; /* of the timers so far; otherwise 0 */
    /* In the order of their ticks, with NULL where one has gone. In a list, each would be a cache
     * miss that waits for the one before. */
    struct tick_timer **timers;
    size_t n_places;
    size_t n_timers;
    LIST_ENTRY(interval_group) link;
};

uint64_t ticker_align(uint64_t after, uint64_t interval_ns, uint64_t wall_minus_monotonic)
{
    return after + interval_ns - (after + wall_minus_monotonic) % interval_ns;
}

static void schedule(struct interval_group *group, uint64_t not_before)
{
    uint64_t now = monotonic_ns();
    group->deadline_ns = ticker_align(MAX(now, not_before), group->interval_ns, wall_ns() - now);
}

static void close_up(struct interval_group *group)
{
    size_t n = 0;
    for (size_t i = 0; i < group->n_places; i++) {
        if (!group->timers[i])
            continue;
        group->timers[n] = group->timers[i];
        group->timers[n]->index = n;
        n++;
    }
    group->n_places = n;
}

/* Also drops the groups that have emptied. */
static void arm(struct ticker *ticker)
{
    if (ticker->ticking)
        return;
    uint64_t first = UINT64_MAX;
    struct interval_group *group;
    LIST_FOREACH_SAFE(group, &ticker->groups, link) {
        if (group->n_places > group->n_timers + group->n_timers / 4)
            close_up(group);
        if (group->n_timers > 0) {
            first = MIN(first, group->deadline_ns);
            continue;
        }
        LIST_REMOVE(group, link);
        free(group->timers);
        free(group);
    }
    ticker->next_ns = MAX(first, ticker->rest_until_ns);
    if (first != UINT64_MAX)
        sd_event_source_set_time(ticker->timer, ticker->next_ns / NS_PER_US + 1);
    sd_event_source_set_enabled(ticker->timer, first != UINT64_MAX ? SD_EVENT_ON : SD_EVENT_OFF);
}

static uint64_t cpu_per_weight(const struct interval_group *group)
{
    return group->weight > 0 ? (thread_cpu_ns() - group->cpu_before) / group->weight : 0;
}

static uint64_t debt(const struct tick_timer *timer)
{
    return (timer->interval_group->cost_ns - timer->paid_ns) * timer->weight;
}

uint64_t tick_timer_cost(const struct tick_timer *timer)
{
    return timer->cost_ns +
           (timer->interval_group
                ? debt(timer) + cpu_per_weight(timer->interval_group) * timer->weight
                : 0);
}

uint64_t tick_timer_missed(const struct tick_timer *timer)
{
    return timer->missed + (timer->interval_group ? timer->interval_group->missed : 0);
}

double tick_timer_load(const struct tick_timer *timer)
{
    const struct interval_group *group = timer->interval_group;
    return group ? group->usual_ns * (double)timer->weight / (double)group->interval_ns : 0;
}

static void charge(struct ticker *ticker, struct interval_group *group, double ns)
{
    uint64_t each = (uint64_t)(ns / (double)group->ran_weight + 0.5);
    group->cost_ns += each;
    ticker->charged_ns += each * group->ran_weight;
}

/* An average over about a second, and at least two ticks. */
static void learn(struct interval_group *group)
{
    uint64_t ticks = MAX(NS_PER_S / group->interval_ns, 2);
    group->n_settled++;
    group->usual_ns += ((double)(group->cost_ns - group->settled_cost_ns) - group->usual_ns) /
                       (double)MIN(group->n_settled, ticks);
    group->settled_cost_ns = group->cost_ns;
}

/* The writer works after the turns that feed it, so it is paid for later. */
void ticker_settle(struct ticker *ticker, uint64_t turn_ns, uint64_t writer_ns)
{
    uint64_t ran_ns = 0, unwritten = 0;
    struct interval_group *group;
    LIST_FOREACH(group, &ticker->groups, link) {
        ran_ns += group->ran_ns;
        unwritten += group->unwritten;
    }
    double rest = (double)(turn_ns - MIN(ran_ns, turn_ns));
    LIST_FOREACH(group, &ticker->groups, link) {
        if (group->unwritten > 0 && writer_ns > 0) {
            charge(ticker, group, (double)writer_ns * (double)group->unwritten / (double)unwritten);
            group->unwritten = 0;
        }
        group->unwritten += group->logged;
        if (group->ran_ns > 0) {
            charge(ticker, group, rest * (double)group->ran_ns / (double)ran_ns);
            learn(group);
        }
        group->ran_ns = group->logged = 0;
    }
    ticker->unsettled = false;
}

/* The timer at `front` is fetched, and those behind it get the later levels. */
static void prefetch_timers(const struct interval_group *group, size_t front)
{
    if (front < group->n_places)
        prefetch(group->timers[front], sizeof(struct tick_timer));
#pragma GCC unroll 4
    for (int level = 0; level < TICKER_LEVELS; level++) {
        front -= LEVEL_LEAD;
        const struct tick_timer *timer = front < group->n_places ? group->timers[front] : NULL;
        if (timer && timer->prefetch)
            timer->prefetch(timer, level);
    }
}

static void run_group(struct ticker *ticker, struct interval_group *group)
{
    const size_t lead = (size_t)(TICKER_LEVELS + 1) * LEVEL_LEAD;
    uint64_t logged = ticker->logged ? *ticker->logged : 0;
    group->cpu_before = thread_cpu_ns();
    for (size_t front = 0; front < group->n_places + lead; front++) {
        prefetch_timers(group, front);
        struct tick_timer *timer = front < lead ? NULL : group->timers[front - lead];
        if (!timer)
            continue;
        group->weight += timer->weight;
        timer->cost_ns += debt(timer);
        timer->paid_ns = group->cost_ns;
        timer->tick(timer);
    }
    if (group->weight > 0) {
        group->ran_ns = thread_cpu_ns() - group->cpu_before + 1;
        group->ran_weight = group->weight;
        group->logged = ticker->logged ? *ticker->logged - logged : 0;
        charge(ticker, group, (double)group->ran_ns);
        ticker->unsettled = true;
    }
    group->weight = 0;

    uint64_t due = group->deadline_ns, half = group->interval_ns / 2;
    schedule(group, due + half);
    ticker->ticks++;
    uint64_t missed = (group->deadline_ns - due - half) / group->interval_ns;
    ticker->missed += missed;
    group->missed += missed;
}

static int on_timer(UNUSED sd_event_source *source, uint64_t due_us, void *data)
{
    struct ticker *ticker = data;
    struct interval_group *group;
    /* Deadlines that should coincide differ by the jitter of reading two clocks. */
    uint64_t now = monotonic_ns() + 2 * NS_PER_US;
    /* The loop may have chosen this tick before it was held up. What the kernel has told since goes
     * first, since a cgroup may have changed hands. */
    ticker->put_off = !ticker->put_off && now > due_us * NS_PER_US + HELD_UP_NS;
    if (ticker->put_off) {
        arm(ticker);
        return 0;
    }
    ticker->ticking = true;
    LIST_FOREACH(group, &ticker->groups, link)
        if (group->deadline_ns <= now)
            run_group(ticker, group);
    ticker->ticking = false;
    /* Ticks come before requests, so ticks that never let up would shut those out. */
    uint64_t done = monotonic_ns();
    ticker->rest_until_ns = done + (done - MIN(now, done)) / 4;
    arm(ticker);
    return 0;
}

int ticker_init(struct ticker *ticker, sd_event *loop)
{
    *ticker = (struct ticker){0};
    int r =
        sd_event_add_time(loop, &ticker->timer, CLOCK_MONOTONIC, UINT64_MAX, 1, on_timer, ticker);
    return r < 0 ? r : sd_event_source_set_priority(ticker->timer, PRIORITY_TICK);
}

void ticker_destroy(struct ticker *ticker)
{
    sd_event_source_disable_unref(ticker->timer);
}

static struct interval_group *group_for(struct ticker *ticker, uint64_t interval_ns)
{
    struct interval_group *group;
    LIST_FOREACH(group, &ticker->groups, link)
        if (group->interval_ns == interval_ns)
            return group;
    group = calloc(1, sizeof(*group));
    group->interval_ns = interval_ns;
    schedule(group, 0);
    LIST_INSERT_HEAD(&ticker->groups, group, link);
    return group;
}

static void detach(struct tick_timer *timer)
{
    timer->cost_ns += debt(timer);
    struct interval_group *group = TAKE(timer->interval_group);
    timer->missed += group->missed;
    group->timers[timer->index] = NULL;
    group->n_timers--;
}

void ticker_add(struct ticker *ticker, uint64_t interval_ns, struct tick_timer *timer)
{
    struct interval_group *group = group_for(ticker, interval_ns);
    if (group == timer->interval_group)
        return;
    if (timer->interval_group)
        detach(timer);
    timer->interval_group = group;
    timer->paid_ns = group->cost_ns;
    timer->missed -= group->missed;
    timer->index = group->n_places++;
    group->timers = reallocarray(group->timers, group->n_places, sizeof(struct tick_timer *));
    group->timers[timer->index] = timer;
    group->n_timers++;
    arm(ticker);
}

void ticker_remove(struct ticker *ticker, struct tick_timer *timer)
{
    if (!timer->interval_group)
        return;
    detach(timer);
    arm(ticker);
}
