#include "daemon/watch/ticker.h"

#include "daemon/priority.h"
#include "util/clock.h"

/* The tickets that share an interval. */
struct beat {
    uint64_t interval_ns;
    uint64_t deadline_ns;
    /* Of all ticks so far, for each unit of weight. A ticket pays when it is next ticked, since
     * another pass over the tickets would miss the cache at each. */
    uint64_t cost_ns;
    /* During a tick. */
    struct ticket *next; /* to be ticked */
    uint64_t cpu_before;
    size_t weight; /* of the tickets so far; otherwise 0 */
    TAILQ_HEAD(, ticket) tickets;
    LIST_ENTRY(beat) link;
};

uint64_t ticker_align(uint64_t after, uint64_t interval_ns, uint64_t wall_minus_monotonic)
{
    return after + interval_ns - (after + wall_minus_monotonic) % interval_ns;
}

static void schedule(struct beat *beat, uint64_t not_before)
{
    uint64_t now = monotonic_ns();
    beat->deadline_ns = ticker_align(MAX(now, not_before), beat->interval_ns, wall_ns() - now);
}

/* Also drops the beats that have emptied. */
static void arm(struct ticker *ticker)
{
    if (ticker->ticking)
        return;
    uint64_t first = UINT64_MAX;
    struct beat *beat;
    LIST_FOREACH_SAFE(beat, &ticker->beats, link) {
        if (!TAILQ_EMPTY(&beat->tickets)) {
            first = MIN(first, beat->deadline_ns);
            continue;
        }
        LIST_REMOVE(beat, link);
        free(beat);
    }
    if (first != UINT64_MAX)
        sd_event_source_set_time(ticker->timer, MAX(first, ticker->rest_until_ns) / NS_PER_US + 1);
    sd_event_source_set_enabled(ticker->timer, first != UINT64_MAX ? SD_EVENT_ON : SD_EVENT_OFF);
}

static uint64_t cpu_per_weight(const struct beat *beat)
{
    return beat->weight > 0 ? (thread_cpu_ns() - beat->cpu_before) / beat->weight : 0;
}

static uint64_t debt(const struct ticket *ticket)
{
    return (ticket->beat->cost_ns - ticket->paid_ns) * ticket->weight;
}

uint64_t ticket_cost(const struct ticket *ticket)
{
    return ticket->cost_ns +
           (ticket->beat ? debt(ticket) + cpu_per_weight(ticket->beat) * ticket->weight : 0);
}

static void run_beat(struct ticker *ticker, struct beat *beat)
{
    struct ticket *ticket;
    beat->cpu_before = thread_cpu_ns();
    for (beat->next = TAILQ_FIRST(&beat->tickets); (ticket = beat->next);) {
        beat->next = TAILQ_NEXT(ticket, link);
        beat->weight += ticket->weight;
        ticket->cost_ns += debt(ticket);
        ticket->paid_ns = beat->cost_ns;
        ticket->tick(ticket);
    }
    beat->cost_ns += cpu_per_weight(beat);
    beat->weight = 0;

    uint64_t due = beat->deadline_ns, half = beat->interval_ns / 2;
    schedule(beat, due + half);
    ticker->ticks++;
    ticker->missed += (beat->deadline_ns - due - half) / beat->interval_ns;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t due_us, void *data)
{
    struct ticker *ticker = data;
    ticker->ticking = true;
    struct beat *beat;
    /* Deadlines that should coincide differ by the jitter of reading two clocks. */
    uint64_t now = monotonic_ns() + 2 * NS_PER_US;
    LIST_FOREACH(beat, &ticker->beats, link)
        if (beat->deadline_ns <= now)
            run_beat(ticker, beat);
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

int ticker_add(struct ticker *ticker, uint64_t interval_ns, struct ticket *ticket)
{
    struct beat *beat;
    LIST_FOREACH(beat, &ticker->beats, link)
        if (beat->interval_ns == interval_ns)
            break;
    if (!beat) {
        beat = calloc(1, sizeof(*beat));
        if (!beat)
            return -ENOMEM;
        beat->interval_ns = interval_ns;
        TAILQ_INIT(&beat->tickets);
        schedule(beat, 0);
        LIST_INSERT_HEAD(&ticker->beats, beat, link);
    }
    ticket->beat = beat;
    ticket->paid_ns = beat->cost_ns;
    TAILQ_INSERT_TAIL(&beat->tickets, ticket, link);
    arm(ticker);
    return 0;
}

void ticker_remove(struct ticker *ticker, struct ticket *ticket)
{
    if (!ticket->beat)
        return;
    ticket->cost_ns += debt(ticket);
    struct beat *beat = TAKE(ticket->beat);
    if (beat->next == ticket)
        beat->next = TAILQ_NEXT(ticket, link);
    TAILQ_REMOVE(&beat->tickets, ticket, link);
    arm(ticker);
}
