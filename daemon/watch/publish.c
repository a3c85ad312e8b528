/* Turns what a watch's accumulator has collected into the records of its stream. */
#include <sched.h>

#include "daemon/watch/paused.h"
#include "daemon/watch/tick_driver.h"
#include "daemon/watch/times.h"
#include "daemon/watch/watch_private.h"
#include "util/clock.h"
#include "util/json_write.h"

#define LAST_READ_TRIES 8

static const struct tally unknown[EVENTS_MAX];

void watch_gap(struct watch *watch, enum flaw flaw, uint64_t dt_ns, json_t *fields)
{
    AUTO_BUFFER struct buffer members = {0};
    json_write_text(&members, "reason", flaw_name(flaw));
    json_add_members(&members, fields);
    json_decref(fields);
    if (flaw & ~watch->accumulator.flaws || flaw != FLAW_PAUSED)
        watch_touch(watch);
    watch->accumulator.flaws |= flaw;
    stream_prepare(&watch->stream);
    /* A tick driver has older records still to send. */
    uint64_t now = watch->tick_driver ? watch->read_ns : monotonic_ns();
    stream_advance(&watch->stream, watches_wall_us(watch->watches, now), 0);
    stream_gap(&watch->stream, dt_ns, NULL, unknown, &members);
}

/* Sends what has been collected: as samples, or as gaps if there is a flaw in it. */
static void publish(struct watch *watch, uint64_t now, enum flaw flaw, const struct buffer *gap)
{
    struct accumulator *accumulator = &watch->accumulator;
    struct stream *stream = &watch->stream;
    uint64_t dt = now - MIN(watch->read_ns, now);
    AUTO_BUFFER struct buffer fields = {0};
    flaw = flaw ?: accumulator->short_by;
    accumulator->short_by = 0;
    if (flaw)
        json_write_text(&fields, "reason", flaw_name(flaw));
    stream_prepare(stream);
    stream_advance(stream, watch->until_us ?: watches_wall_us(watch->watches, now), dt);
    watch->read_ns += dt;
    /* Counts that a flaw has cut short give no rate, now or in the summary. */
    for (size_t e = 0; flaw && e < accumulator->plan->list.n; e++)
        accumulator->totals[e].holes++;

    bool any = false;
    for (size_t first = 0, n; first < accumulator->n_slots; first += n) {
        struct record_row socket;
        bool omitted[EVENTS_MAX];
        const struct record_row *row = watch->options.per_cpu      ? &accumulator->slots[first].row
                                       : watch->options.per_socket ? &socket
                                                                   : NULL;
        n = !row             ? accumulator->n_slots
            : row != &socket ? 1
                             : accumulator_socket_row(accumulator, first, &socket, omitted);
        struct tally counts[EVENTS_MAX];
        if (!accumulator_settle(accumulator, first, n, counts))
            continue;
        any = true;
        if (row && !accumulator_row_has_events(accumulator, row))
            continue;
        /* Where a flaw kept the counters from moving, that is no true 0. */
        for (size_t e = 0; flaw && e < accumulator->plan->list.n; e++) {
            if (counts[e].enabled == 0 && counts[e].count == 0) {
                accumulator->totals[e].known -= counts[e].known;
                counts[e].known = 0;
            }
            for (size_t i = first; !accumulator->totals[e].known && i < first + n; i++)
                accumulator->slots[i].totals[e].known = 0;
            counts[e].holes++;
        }
        if (times_are_given(watch))
            times_settle(watch, stream->place.span_ns, accumulator->totals, counts);
        if (flaw || gap)
            stream_gap(stream, dt, row, counts, flaw ? &fields : gap);
        else
            stream_sample(stream, dt, row, counts);
    }
    if (any && stream->unsent)
        stream_send_measured(stream);
    if (watch->has_tick_hooks && !watch->tick_driver)
        ATTACHMENTS_CALL(watch, tick, dt);
    if (!LIST_EMPTY(&watch->watches->pauses))
        watch_report_pauses(watch, dt);
    if (any)
        return;
    if (!flaw && watch->outlives_scopes)
        json_write_text(&fields, "reason",
                        flaw_name(accumulator->flaws & FLAW_NOT_ATTACHED ?: FLAW_NO_CGROUP));
    else if (!flaw)
        json_write_text(&fields, "reason", "offline");
    stream_gap(stream, dt, NULL, unknown, &fields);
}

void watch_publish(struct watch *watch, uint64_t now, const struct buffer *gap)
{
    publish(watch, now, watch->short_by & FLAW_NOT_ATTACHED, gap);
}

void watch_send_summary(struct watch *watch, const char *reason)
{
    AUTO_BUFFER struct buffer fields = {0};
    accumulator_collect_steps(&watch->accumulator);
    ATTACHMENTS_CALL(watch, refresh, true);
    watch_conclude(watch, &watch->accumulator, reason, &fields);
    stream_summary(&watch->stream, &fields);
    buffer_add(&watch->watches->ended_ids, watch->stream.identity.watch, WATCH_ID_LENGTH);
}

enum flaw watch_collect(struct watch *watch, uint64_t *read_ns)
{
    int r = accumulator_collect(&watch->accumulator, watch->watches->scheduler->round, read_ns);
    for (int tries = 1; r < 0 && tries < LAST_READ_TRIES; tries++) {
        sched_yield(); /* to the child whose exit is in the way */
        r = accumulator_collect(&watch->accumulator, watch->watches->scheduler->round, read_ns);
    }
    unsigned flaws = (watch->accumulator.flaws & FLAW_PRIVILEGED_EXEC) |
                     (r < 0 ? FLAW_UNREADABLE : 0) | watch_uncounted(watch);
    watch->accumulator.flaws |= flaws;
    return flaws & -flaws; /* a gap gives one reason */
}

void watch_flush(struct watch *watch)
{
    if (watch->tick_driver && watch->tick_driver->flush(watch))
        return;
    uint64_t cpu_before = thread_cpu_ns(), now = 0;
    enum flaw flaw = watch->state == WATCH_CLOSING ? 0 : watch_collect(watch, &now);
    publish(watch, watch->until_ns ? MAX(watch->until_ns, watch->read_ns) : now, flaw, NULL);
    if (watch->watches->payer != watch)
        watch->tick_timer.cost_ns += thread_cpu_ns() - cpu_before;
}
