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
    ticker->next_ns = MAX(first, ticker->rest_until_ns);
    if (first != UINT64_MAX)
        sd_event_source_set_time(ticker->timer, ticker->next_ns / NS_PER_US + 1);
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

uint64_t ticket_missed(const struct ticket *ticket)
{
    return ticket->missed + (ticket->beat ? ticket->beat->missed : 0);
}

double ticket_load(const struct ticket *ticket)
{
    const struct beat *beat = ticket->beat;
    return beat ? beat->usual_ns * (double)ticket->weight / (double)beat->interval_ns : 0;
}

static void charge(struct ticker *ticker, struct beat *beat, double ns)
{
    uint64_t each = (uint64_t)(ns / (double)beat->ran_weight + 0.5);
    beat->cost_ns += each;
    ticker->charged_ns += each * beat->ran_weight;
}

/* An average over about a second, and at least two ticks. */
static void learn(struct beat *beat)
{
    uint64_t ticks = MAX(NS_PER_S / beat->interval_ns, 2);
    beat->n_settled++;
    beat->usual_ns += ((double)(beat->cost_ns - beat->settled_cost_ns) - beat->usual_ns) /
                      (double)MIN(beat->n_settled, ticks);
    beat->settled_cost_ns = beat->cost_ns;
}

/* The writer works after the turns that feed it, so it is paid for later. */
void ticker_settle(struct ticker *ticker, uint64_t turn_ns, uint64_t writer_ns)
{
    uint64_t ran_ns = 0, unwritten = 0;
    struct beat *beat;
    LIST_FOREACH(beat, &ticker->beats, link) {
        ran_ns += beat->ran_ns;
        unwritten += beat->unwritten;
    }
    double rest = (double)(turn_ns - MIN(ran_ns, turn_ns));
    LIST_FOREACH(beat, &ticker->beats, link) {
        if (beat->unwritten > 0 && writer_ns > 0) {
            charge(ticker, beat, (double)writer_ns * (double)beat->unwritten / (double)unwritten);
            beat->unwritten = 0;
        }
        beat->unwritten += beat->logged;
        if (beat->ran_ns > 0) {
            charge(ticker, beat, rest * (double)beat->ran_ns / (double)ran_ns);
            learn(beat);
        }
        beat->ran_ns = beat->logged = 0;
    }
    ticker->unsettled = false;
}

static void run_beat(struct ticker *ticker, struct beat *beat)
{
    struct ticket *ticket;
    uint64_t logged = ticker->logged ? *ticker->logged : 0;
    beat->cpu_before = thread_cpu_ns();
    for (beat->next = TAILQ_FIRST(&beat->tickets); (ticket = beat->next);) {
        beat->next = TAILQ_NEXT(ticket, link);
        beat->weight += ticket->weight;
        ticket->cost_ns += debt(ticket);
        ticket->paid_ns = beat->cost_ns;
        ticket->tick(ticket);
    }
    if (beat->weight > 0) {
        beat->ran_ns = thread_cpu_ns() - beat->cpu_before + 1;
        beat->ran_weight = beat->weight;
        beat->logged = ticker->logged ? *ticker->logged - logged : 0;
        charge(ticker, beat, (double)beat->ran_ns);
        ticker->unsettled = true;
    }
    beat->weight = 0;

    uint64_t due = beat->deadline_ns, half = beat->interval_ns / 2;
    schedule(beat, due + half);
    ticker->ticks++;
    uint64_t missed = (beat->deadline_ns - due - half) / beat->interval_ns;
    ticker->missed += missed;
    beat->missed += missed;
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

static struct beat *beat_for(struct ticker *ticker, uint64_t interval_ns)
{
    struct beat *beat;
    LIST_FOREACH(beat, &ticker->beats, link)
        if (beat->interval_ns == interval_ns)
            return beat;
    beat = calloc(1, sizeof(*beat));
    if (!beat)
        return NULL;
    beat->interval_ns = interval_ns;
    TAILQ_INIT(&beat->tickets);
    schedule(beat, 0);
    LIST_INSERT_HEAD(&ticker->beats, beat, link);
    return beat;
}

static void detach(struct ticket *ticket)
{
    ticket->cost_ns += debt(ticket);
    struct beat *beat = TAKE(ticket->beat);
    ticket->missed += beat->missed;
    if (beat->next == ticket)
        beat->next = TAILQ_NEXT(ticket, link);
    TAILQ_REMOVE(&beat->tickets, ticket, link);
}

int ticker_add(struct ticker *ticker, uint64_t interval_ns, struct ticket *ticket)
{
    struct beat *beat = beat_for(ticker, interval_ns);
    if (!beat)
        return -ENOMEM;
    if (beat == ticket->beat)
        return 0;
    if (ticket->beat)
        detach(ticket);
    ticket->beat = beat;
    ticket->paid_ns = beat->cost_ns;
    ticket->missed -= beat->missed;
    TAILQ_INSERT_TAIL(&beat->tickets, ticket, link);
    arm(ticker);
    return 0;
}

void ticker_remove(struct ticker *ticker, struct ticket *ticket)
{
    if (!ticket->beat)
        return;
    detach(ticket);
    arm(ticker);
}
