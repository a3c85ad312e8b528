#include "daemon/base/ticker.h"

#include "daemon/base/priority.h"
#include "util/clock.h"

/* The tick timers that share an interval. */
struct interval_group {
    uint64_t interval_ns;
    uint64_t deadline_ns;
    /* Of all ticks so far, for each unit of weight. A tick timer pays when it is next ticked, since
     * another pass over the tick timers would miss the cache at each. */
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
    struct tick_timer *next; /* to be ticked */
    uint64_t cpu_before;
    size_t weight; /* of the tick timers so far; otherwise 0 */
    TAILQ_HEAD(, tick_timer) tick_timers;
    LIST_ENTRY(interval_group) link;
};

uint64_t ticker_align(uint64_t after, uint64_t interval_ns, uint64_t wall_minus_monotonic)
{
    return after + interval_ns - (after + wall_minus_monotonic) % interval_ns;
}

static void schedule(struct interval_group *interval_group, uint64_t not_before)
{
    uint64_t now = monotonic_ns();
    interval_group->deadline_ns =
        ticker_align(MAX(now, not_before), interval_group->interval_ns, wall_ns() - now);
}

/* Also drops the interval groups that have emptied. */
static void arm(struct ticker *ticker)
{
    if (ticker->ticking)
        return;
    uint64_t first = UINT64_MAX;
    struct interval_group *interval_group;
    LIST_FOREACH_SAFE(interval_group, &ticker->interval_groups, link) {
        if (!TAILQ_EMPTY(&interval_group->tick_timers)) {
            first = MIN(first, interval_group->deadline_ns);
            continue;
        }
        LIST_REMOVE(interval_group, link);
        free(interval_group);
    }
    ticker->next_ns = MAX(first, ticker->rest_until_ns);
    if (first != UINT64_MAX)
        sd_event_source_set_time(ticker->timer, ticker->next_ns / NS_PER_US + 1);
    sd_event_source_set_enabled(ticker->timer, first != UINT64_MAX ? SD_EVENT_ON : SD_EVENT_OFF);
}

static uint64_t cpu_per_weight(const struct interval_group *interval_group)
{
    return interval_group->weight > 0
               ? (thread_cpu_ns() - interval_group->cpu_before) / interval_group->weight
               : 0;
}

static uint64_t debt(const struct tick_timer *tick_timer)
{
    return (tick_timer->interval_group->cost_ns - tick_timer->paid_ns) * tick_timer->weight;
}

uint64_t tick_timer_cost(const struct tick_timer *tick_timer)
{
    return tick_timer->cost_ns +
           (tick_timer->interval_group
                ? debt(tick_timer) + cpu_per_weight(tick_timer->interval_group) * tick_timer->weight
                : 0);
}

uint64_t tick_timer_missed(const struct tick_timer *tick_timer)
{
    return tick_timer->missed +
           (tick_timer->interval_group ? tick_timer->interval_group->missed : 0);
}

double tick_timer_load(const struct tick_timer *tick_timer)
{
    const struct interval_group *interval_group = tick_timer->interval_group;
    return interval_group ? interval_group->usual_ns * (double)tick_timer->weight /
                                (double)interval_group->interval_ns
                          : 0;
}

static void charge(struct ticker *ticker, struct interval_group *interval_group, double ns)
{
    uint64_t each = (uint64_t)(ns / (double)interval_group->ran_weight + 0.5);
    interval_group->cost_ns += each;
    ticker->charged_ns += each * interval_group->ran_weight;
}

/* An average over about a second, and at least two ticks. */
static void learn(struct interval_group *interval_group)
{
    uint64_t ticks = MAX(NS_PER_S / interval_group->interval_ns, 2);
    interval_group->n_settled++;
    interval_group->usual_ns +=
        ((double)(interval_group->cost_ns - interval_group->settled_cost_ns) -
         interval_group->usual_ns) /
        (double)MIN(interval_group->n_settled, ticks);
    interval_group->settled_cost_ns = interval_group->cost_ns;
}

/* The writer works after the turns that feed it, so it is paid for later. */
void ticker_settle(struct ticker *ticker, uint64_t turn_ns, uint64_t writer_ns)
{
    uint64_t ran_ns = 0, unwritten = 0;
    struct interval_group *interval_group;
    LIST_FOREACH(interval_group, &ticker->interval_groups, link) {
        ran_ns += interval_group->ran_ns;
        unwritten += interval_group->unwritten;
    }
    double rest = (double)(turn_ns - MIN(ran_ns, turn_ns));
    LIST_FOREACH(interval_group, &ticker->interval_groups, link) {
        if (interval_group->unwritten > 0 && writer_ns > 0) {
            charge(ticker, interval_group,
                   (double)writer_ns * (double)interval_group->unwritten / (double)unwritten);
            interval_group->unwritten = 0;
        }
        interval_group->unwritten += interval_group->logged;
        if (interval_group->ran_ns > 0) {
            charge(ticker, interval_group, rest * (double)interval_group->ran_ns / (double)ran_ns);
            learn(interval_group);
        }
        interval_group->ran_ns = interval_group->logged = 0;
    }
    ticker->unsettled = false;
}

static void run_interval_group(struct ticker *ticker, struct interval_group *interval_group)
{
    struct tick_timer *tick_timer;
    uint64_t logged = ticker->logged ? *ticker->logged : 0;
    interval_group->cpu_before = thread_cpu_ns();
    for (interval_group->next = TAILQ_FIRST(&interval_group->tick_timers);
         (tick_timer = interval_group->next);) {
        interval_group->next = TAILQ_NEXT(tick_timer, link);
        interval_group->weight += tick_timer->weight;
        tick_timer->cost_ns += debt(tick_timer);
        tick_timer->paid_ns = interval_group->cost_ns;
        tick_timer->tick(tick_timer);
    }
    if (interval_group->weight > 0) {
        interval_group->ran_ns = thread_cpu_ns() - interval_group->cpu_before + 1;
        interval_group->ran_weight = interval_group->weight;
        interval_group->logged = ticker->logged ? *ticker->logged - logged : 0;
        charge(ticker, interval_group, (double)interval_group->ran_ns);
        ticker->unsettled = true;
    }
    interval_group->weight = 0;

    uint64_t due = interval_group->deadline_ns, half = interval_group->interval_ns / 2;
    schedule(interval_group, due + half);
    ticker->ticks++;
    uint64_t missed = (interval_group->deadline_ns - due - half) / interval_group->interval_ns;
    ticker->missed += missed;
    interval_group->missed += missed;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t due_us, void *data)
{
    struct ticker *ticker = data;
    ticker->ticking = true;
    struct interval_group *interval_group;
    /* Deadlines that should coincide differ by the jitter of reading two clocks. */
    uint64_t now = monotonic_ns() + 2 * NS_PER_US;
    LIST_FOREACH(interval_group, &ticker->interval_groups, link)
        if (interval_group->deadline_ns <= now)
            run_interval_group(ticker, interval_group);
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

static struct interval_group *interval_group_for(struct ticker *ticker, uint64_t interval_ns)
{
    struct interval_group *interval_group;
    LIST_FOREACH(interval_group, &ticker->interval_groups, link)
        if (interval_group->interval_ns == interval_ns)
            return interval_group;
    interval_group = calloc(1, sizeof(*interval_group));
    if (!interval_group)
        return NULL;
    interval_group->interval_ns = interval_ns;
    TAILQ_INIT(&interval_group->tick_timers);
    schedule(interval_group, 0);
    LIST_INSERT_HEAD(&ticker->interval_groups, interval_group, link);
    return interval_group;
}

static void detach(struct tick_timer *tick_timer)
{
    tick_timer->cost_ns += debt(tick_timer);
    struct interval_group *interval_group = TAKE(tick_timer->interval_group);
    tick_timer->missed += interval_group->missed;
    if (interval_group->next == tick_timer)
        interval_group->next = TAILQ_NEXT(tick_timer, link);
    TAILQ_REMOVE(&interval_group->tick_timers, tick_timer, link);
}

int ticker_add(struct ticker *ticker, uint64_t interval_ns, struct tick_timer *tick_timer)
{
    struct interval_group *interval_group = interval_group_for(ticker, interval_ns);
    if (!interval_group)
        return -ENOMEM;
    if (interval_group == tick_timer->interval_group)
        return 0;
    if (tick_timer->interval_group)
        detach(tick_timer);
    tick_timer->interval_group = interval_group;
    tick_timer->paid_ns = interval_group->cost_ns;
    tick_timer->missed -= interval_group->missed;
    TAILQ_INSERT_TAIL(&interval_group->tick_timers, tick_timer, link);
    arm(ticker);
    return 0;
}

void ticker_remove(struct ticker *ticker, struct tick_timer *tick_timer)
{
    if (!tick_timer->interval_group)
        return;
    detach(tick_timer);
    arm(ticker);
}
