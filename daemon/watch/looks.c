/* The looks that events call for: a watch's first and last, and those for a pause or a change of
 * tenancy. */
#include "daemon/watch/looks_private.h"
#include "util/clock.h"

/* An epilog has a second in all. */
#define JOB_PATIENCE_NS (500 * NS_PER_MS)
/* hpcctl waits 5 s for the answer to a stop. */
#define PATIENCE_NS (3 * NS_PER_S)

uint64_t looks_slow_collectors(const struct subject *subject)
{
    uint64_t slow = 0;
    MASK_FOREACH(c, subject->collectors)
        slow |= collectors.rows[c]->prompt ? 0 : ROW_BIT(c);
    return slow;
}

uint64_t looks_paced_collectors(const struct subject *subject)
{
    uint64_t paced = 0;
    MASK_FOREACH(c, subject->collectors)
        paced |= collectors.rows[c]->pace ? ROW_BIT(c) : 0;
    return paced;
}

/* The watch has gone when this returns. */
static void stop_waiting(struct subject *subject, struct watch *watch)
{
    subject->deadline = sd_event_source_disable_unref(subject->deadline);
    TAKE(subject->done)(watch, subject->context);
}

static void close_looks(struct subject *subject)
{
    /* Its counters have run on meanwhile, and are about to be read. */
    if (subject->watch->state != WATCH_CLOSING) {
        subject->asked_ns = monotonic_ns();
        looks_take_prompt(subject, NULL);
    }
    subject_give_up(subject, (subject->waiting | subject->looking) & looks_slow_collectors(subject),
                    HUNG);
    subject->closed = true;
    subject_release(subject, subject->asked_ns);
}

void looks_end_round(struct subject *subject)
{
    MASK_FOREACH(c, subject->waiting | subject->looking)
        if (!look_queue_hangs(&looks_of(subject)->queues[c]))
            return;
    if (subject->done) {
        close_looks(subject);
        stop_waiting(subject, subject->watch);
    } else if (subject->asked_ns && !subject->closed) {
        subject_release(subject, subject->asked_ns);
        subject->asked_ns = 0;
    }
}

static void look_now(struct subject *subject, uint64_t left_out)
{
    looks_take_prompt(subject, NULL);
    look_queues_add(subject, looks_slow_collectors(subject) & ~left_out);
    look_queues_start(looks_of(subject));
}

void looks_take(struct subject *subject)
{
    subject->asked_ns = monotonic_ns();
    look_now(subject, 0);
    if (!subject->done)
        looks_end_round(subject);
}

void measurements_note_tenancy(struct watch *watch)
{
    struct subject *subject = subject_of(watch);
    if (!subject || !subject->due_ns || subject->ending)
        return;
    MASK_FOREACH(c, subject->collectors)
        look_queues_add(subject, collectors.rows[c]->needs_tenancy ? ROW_BIT(c) : 0);
    look_queues_start(looks_of(subject));
}

void looks_note_pause(struct looks *looks)
{
    struct subject *subject;
    LIST_FOREACH(subject, &looks->subjects, link)
        MASK_FOREACH(c, subject->ending ? 0 : subject->collectors)
            look_queues_add(subject, collectors.rows[c]->pauses ? ROW_BIT(c) : 0);
    looks->pause_ns = monotonic_ns();
    look_queues_start(looks);
}

static int on_deadline(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct subject *subject = data;
    close_looks(subject);
    stop_waiting(subject, subject->watch);
    return 0;
}

bool measurements_await(struct watch *watch, void (*done)(struct watch *watch, void *context),
                        void *context)
{
    struct subject *subject = subject_of(watch);
    if (subject && subject->done && (!context || !subject->context)) {
        subject->done = context ? done : subject->done;
        subject->context = context ?: subject->context;
        return true;
    }
    if (!subject || subject->done || !may_look(subject) || !looks_slow_collectors(subject) ||
        LIST_EMPTY(&subject->targets))
        return false;
    subject->ending = true;
    struct scope *scope = watch->outlives_scopes ? NULL : LIST_FIRST(&subject->targets)->scope;
    if (scope && scope->gone)
        measurements_lose_cgroup(watch, scope, false);
    else
        looks_take(subject);
    if (!subject->asked_ns) {
        subject->closed = true;
        return false;
    }
    subject->done = done;
    subject->context = context;
    sd_event_add_time_relative(looks_of(subject)->loop, &subject->deadline, CLOCK_MONOTONIC,
                               (is_job(subject) ? JOB_PATIENCE_NS : PATIENCE_NS) / NS_PER_US, 1000,
                               on_deadline, subject);
    return true;
}

void measurements_stop_waiting(struct watch *watch)
{
    on_deadline(NULL, 0, subject_of(watch));
}

bool measurements_are_awaited(const struct watch *watch)
{
    return subject_of(watch) && subject_of(watch)->done;
}

void looks_begin(struct subject *subject)
{
    look_plan_begin(subject);
    look_now(subject, looks_paced_collectors(subject));
}

void looks_forget(struct subject *subject)
{
    look_plan_forget(subject);
    look_queues_forget(subject);
    if (subject->done)
        stop_waiting(subject, NULL);
}
