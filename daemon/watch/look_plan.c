/* When each watch is due for its looks, and how they keep to their share of a CPU. */
#include "daemon/watch/looks_private.h"
#include "util/clock.h"

#define LEAD_MAX_NS (200 * NS_PER_MS)
#define YOUNG_MIN_NS (20 * NS_PER_MS)
/* Of a CPU: for all jobs together, and for all other watches. */
#define JOB_SHARE 0.0025
#define OTHER_SHARE 0.01
/* And for each collector with a pace. */
#define PACED_SHARE 0.01
/* It can save up its share of this time, for the costly first looks at new processes. */
#define PACED_SAVING_NS (2 * NS_PER_S)
/* So many jobs of like age get all the looks of youth. Each doubling halves those, down to a
 * quarter. */
#define CROWD_JOBS 32
#define THINNINGS_MAX 2

/* How many jobs there are of each age, by its doublings from one second. */
struct ages {
    size_t n[64];
};

static uint64_t period_of(const struct subject *subject)
{
    uint64_t most_ns = looks_of(subject)->period_ns;
    uint64_t interval_ns = is_job(subject) ? 0 : subject->watch->options.interval_ns;
    return interval_ns > 0 ? MIN(MAX(interval_ns, NS_PER_S), most_ns) : most_ns;
}

/* The share of a CPU that its looks would take, by the cost of the latest. */
static double share_wanted(const struct subject *subject)
{
    uint64_t cost_ns = 0;
    MASK_FOREACH(c, subject->collectors & ~subject->excused)
        cost_ns += collectors.rows[c]->pace ? 0 : subject->places[c].cost_ns;
    return (double)cost_ns / (double)period_of(subject);
}

/* When they want too much between them, each may have an equal part, so one that is costly to look
 * at slows only its own looks. A job's first looks have few others with them,
 * and tell nothing of a round's cost. */
static uint64_t stretch_of(const struct subject *subject)
{
    const struct look_demand *all = &looks_of(subject)->demands[is_job(subject)];
    double share = is_job(subject) ? JOB_SHARE : OTHER_SHARE;
    if (all->share <= share || (is_job(subject) && subject->rounds < 2))
        return 1;
    return 1 + (uint64_t)(share_wanted(subject) * (double)all->n / share);
}

uint64_t look_plan_period(const struct subject *subject)
{
    return period_of(subject) * stretch_of(subject);
}

static uint64_t age_of(const struct subject *subject, uint64_t now)
{
    return now - MIN(subject->watch->accumulator.since_ns, now);
}

static size_t doublings_of(const struct subject *subject, uint64_t now)
{
    return 63 - (size_t)__builtin_clzll(age_of(subject, now) / NS_PER_S | 1);
}

/* Jobs that are much older do not count, so a lone young one loses nothing on a full node. */
static unsigned thinnings_of(const struct subject *subject, const struct ages *ages, uint64_t now)
{
    size_t n = 0;
    for (size_t i = 0, last = doublings_of(subject, now) + 1; i <= last; i++)
        n += ages->n[i];
    unsigned thinnings = 0;
    while (thinnings < THINNINGS_MAX && n > (size_t)CROWD_JOBS << thinnings)
        thinnings++;
    return thinnings;
}

static void arm(struct looks *looks, uint64_t due_ns)
{
    if (due_ns >= looks->due_ns)
        return;
    looks->due_ns = due_ns;
    sd_event_source_set_time(looks->timer, due_ns / NS_PER_US + 1);
    sd_event_source_set_enabled(looks->timer, SD_EVENT_ONESHOT);
}

void look_plan_paced(struct subject *subject, size_t collector, uint64_t now, double chance)
{
    struct looks *looks = looks_of(subject);
    struct look_queue *queue = &looks->queues[collector];
    struct queue_place *place = &subject->places[collector];
    uint64_t pace_ns =
        collectors.rows[collector]->pace(subject->states[collector], subject_age(subject, now));
    place->pace_ns = MIN(pace_ns << subject->thinnings, looks->period_ns);
    place->due_ns = now + (uint64_t)((0.5 + chance) * (double)place->pace_ns);
    queue->due_ns = MIN(queue->due_ns, place->due_ns);
    arm(looks, MAX(queue->due_ns, queue->rested_ns));
}

void look_plan_rest(struct look_queue *queue, uint64_t cpu_ns)
{
    uint64_t saved_ns =
        MIN(queue->begun_ns - MIN(queue->rested_ns, queue->begun_ns), PACED_SAVING_NS);
    queue->rested_ns = queue->begun_ns - saved_ns + (uint64_t)((double)cpu_ns / PACED_SHARE);
}

/* A watch that is young gets more looks, so that a brief one has some. */
static void plan_look(struct subject *subject, uint64_t now, bool first)
{
    uint64_t stretch = stretch_of(subject), period_ns = period_of(subject) * stretch;
    uint64_t lead_ns = MIN(period_of(subject) / 10, LEAD_MAX_NS), offset_ns = wall_ns() - now;
    uint64_t age_ns = age_of(subject, now);
    subject->due_ns = ticker_align(now + lead_ns * 3 / 2, period_ns, offset_ns) - lead_ns;
    if (is_job(subject) && first)
        subject->due_ns =
            MIN(subject->due_ns, ticker_align(now + NS_PER_S / 2, NS_PER_S, offset_ns));
    else if (is_job(subject) && age_ns < 2 * period_of(subject) && period_ns >= 4 * NS_PER_S)
        subject->due_ns =
            ticker_align(now + lead_ns * 3 / 2, (period_ns << subject->thinnings) / 4, offset_ns) -
            lead_ns;
    else if (!is_job(subject) && age_ns < period_of(subject))
        subject->due_ns = MIN(subject->due_ns, now + MAX(age_ns / 2, YOUNG_MIN_NS) * stretch);
}

/* Returns when that collector is next due. */
static uint64_t enqueue_paced(struct looks *looks, size_t collector, uint64_t now)
{
    struct look_queue *queue = &looks->queues[collector];
    if (MAX(queue->due_ns, queue->rested_ns) > now)
        return MAX(queue->due_ns, queue->rested_ns);
    queue->due_ns = UINT64_MAX;
    struct subject *subject;
    LIST_FOREACH(subject, &looks->subjects, link) {
        struct queue_place *place = &subject->places[collector];
        if (place->due_ns > now + place->pace_ns / 2) {
            queue->due_ns = MIN(queue->due_ns, place->due_ns);
        } else if (place->due_ns) {
            place->due_ns = 0;
            look_queues_add(subject, subject->ending ? 0 : ROW_BIT(collector));
        }
    }
    return queue->due_ns;
}

/* Drops the subjects that will have no more rounds, and adds up what the others want. */
static void take_stock(struct looks *looks, struct ages *ages, uint64_t now)
{
    memset(looks->demands, 0, sizeof(looks->demands));
    struct subject *subject;
    LIST_FOREACH_SAFE(subject, &looks->subjects, link) {
        if (LIST_EMPTY(&subject->targets) || !may_look(subject)) {
            LIST_REMOVE(subject, link);
            subject->due_ns = 0;
            continue;
        }
        struct look_demand *all = &looks->demands[is_job(subject)];
        all->share += share_wanted(subject);
        all->n++;
        ages->n[doublings_of(subject, now)] += is_job(subject);
    }
}

static void begin_round(struct subject *subject, const struct ages *ages, uint64_t now)
{
    /* A collector that is always late would otherwise hold back the others for good. */
    if (subject->asked_ns &&
        !((subject->waiting | subject->looking) & ~looks_slow_collectors(subject)))
        subject_release(subject, subject->asked_ns);
    subject->asked_ns = now;
    /* One with a pace is among them if it has planned no look, as after a hang. */
    MASK_FOREACH(c, subject->collectors & ~subject->excused)
        if (!subject->places[c].due_ns)
            look_queues_add(subject, ROW_BIT(c));
    subject->thinnings = is_job(subject) ? thinnings_of(subject, ages, now) : 0;
    plan_look(subject, now, false);
    subject->rounds++;
}

/* Returns when the next is due. */
static uint64_t begin_rounds(struct looks *looks, uint64_t now)
{
    if (looks->round_ns > now + NS_PER_MS)
        return looks->round_ns;
    struct ages ages = {0};
    take_stock(looks, &ages, now);
    looks->round_ns = UINT64_MAX;
    struct subject *subject;
    LIST_FOREACH(subject, &looks->subjects, link) {
        if (subject->done)
            continue;
        if (subject->due_ns <= now + NS_PER_MS)
            begin_round(subject, &ages, now);
        looks->round_ns = MIN(looks->round_ns, subject->due_ns);
    }
    return looks->round_ns;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct looks *looks = data;
    looks->due_ns = UINT64_MAX;
    uint64_t now = monotonic_ns(), next_ns = begin_rounds(looks, now);
    for (size_t c = 0; c < collectors.n; c++) {
        uint64_t due_ns = enqueue_paced(looks, c, now);
        next_ns = MIN(next_ns, due_ns);
    }
    look_queues_start(looks);
    arm(looks, next_ns);
    ticker_note_routine(&CONTAINER_OF(looks, struct watches, looks)->ticker);
    return 0;
}

void look_plan_begin(struct subject *subject)
{
    struct looks *looks = looks_of(subject);
    if (!subject->due_ns)
        LIST_INSERT_HEAD(&looks->subjects, subject, link);
    plan_look(subject, monotonic_ns(), true);
    looks->round_ns = MIN(looks->round_ns, subject->due_ns);
    arm(looks, subject->due_ns);
    MASK_FOREACH(c, looks_paced_collectors(subject))
        look_plan_paced(subject, c, monotonic_ns(), 0);
}

void look_plan_forget(struct subject *subject)
{
    struct looks *looks = looks_of(subject);
    if (subject->due_ns)
        LIST_REMOVE(subject, link);
    if (LIST_EMPTY(&looks->subjects)) {
        sd_event_source_set_enabled(looks->timer, SD_EVENT_OFF);
        looks->due_ns = looks->round_ns = UINT64_MAX;
        memset(looks->demands, 0, sizeof(looks->demands));
    }
}

int look_plan_init(struct looks *looks)
{
    return sd_event_add_time(looks->loop, &looks->timer, CLOCK_MONOTONIC, UINT64_MAX, 1000,
                             on_timer, looks);
}
