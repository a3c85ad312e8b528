/* What a watch's headers and summaries say beyond their counts. */
#include "daemon/watch/cost.h"
#include "daemon/watch/times.h"
#include "daemon/watch/watch.h"
#include "util/clock.h"
#include "util/json_write.h"

static void annotate(const struct watch *watch, const struct accumulator *accumulator,
                     struct buffer *out)
{
    if (watch->hooks && watch->hooks->annotate)
        watch->hooks->annotate(watch, accumulator, out);
    if (watch->engine_ref.taken)
        json_write_text(out, "engine", watch->engine_ref.counter_sets[0] ? "bpf" : "perf");
    if (accumulator)
        ATTACHMENTS_CALL(watch, break_down, accumulator, out);
    json_write_text(out, "host", watch->watches->host);
    json_write_u64(out, "start_us", watch->start_us);
    buffer_add(out, watch->watches->ceilings.data, watch->watches->ceilings.size);
    cached_plan_describe(watch->cached_plan, times_are_given(watch), out);
}

/* A job may come to have a slot anywhere. */
static void add_possible_slots(const struct watch *watch, struct accumulator *accumulator)
{
    struct scheduler *scheduler = watch->watches->scheduler;
    struct cpuset cpus = *scheduler_online(scheduler);
    if (watch->options.cpus)
        cpuset_intersect(&cpus, watch->options.cpus);
    struct cpuset sockets = topology_sockets(&scheduler->topology, &cpus);
    accumulator_add_slots(accumulator, &cpus);
    CPUSET_FOREACH(socket, &sockets)
        for (size_t box = 0; box < accumulator->plan->boxes.n; box++)
            accumulator_slot(accumulator, accumulator_box_key(socket, box));
}

static void add_rows(const struct watch *watch, struct buffer *out)
{
    const struct topology *topology = &watch->watches->scheduler->topology;
    CLEANUP(accumulator_destroy) struct accumulator all;
    accumulator_copy(&watch->accumulator, &all);
    if (watch->outlives_scopes)
        add_possible_slots(watch, &all);
    json_write_open(out, "rows", '[');
    for (size_t first = 0, n; first < all.n_slots; first += n) {
        struct record_row row = all.slots[first].row;
        bool omitted[EVENTS_MAX];
        n = watch->options.per_socket ? accumulator_socket_row(&all, first, &row, omitted) : 1;
        if (!accumulator_row_has_events(&all, &row))
            continue;
        json_write_open(out, NULL, '{');
        if (row.cpu != NO_CPU)
            json_write_i64(out, "cpu", row.cpu);
        json_write_i64(out, "socket",
                       row.cpu != NO_CPU ? topology->socket_of[row.cpu] : row.socket);
        if (row.box)
            json_write_text(out, "box", row.box);
        json_write_close(out, '}');
    }
    json_write_close(out, ']');
}

/* With few calls to jansson, because a new log file needs every watch's header at once. */
void watch_describe(const struct watch *watch, struct buffer *out)
{
    const struct watch_options *options = &watch->options;
    json_write_u64(out, "format", RECORD_FORMAT);
    json_write_u64(out, "uid", watch->user.uid);
    json_write_u64(out, "interval_ns", options->interval_ns);
    if (watch->doublings > 0)
        json_write_u64(out, "lengthened_ns", watch_interval(watch));
    json_write_bool(out, "per_cpu", options->per_cpu);
    if (options->cpus)
        json_write_cpuset(out, "cpus", options->cpus);
    if (*watch->continues)
        json_write_text(out, "continues", watch->continues);
    if (options->per_socket)
        json_write_bool(out, "per_socket", true);
    if (options->steps)
        json_write_bool(out, "per_step", true);
    if (options->per_thread)
        json_write_bool(out, "per_thread", true);
    if (options->per_cpu || options->per_socket)
        add_rows(watch, out);
    if (watch->outlives_scopes)
        json_write_bool(out, "attached", !LIST_EMPTY(&watch->accumulator.cursors));
    ATTACHMENTS_CALL(watch, describe, out);
    annotate(watch, NULL, out);
}

void watch_add_listed(const struct watch *watch, struct buffer *out)
{
    const struct stream *stream = &watch->stream;
    size_t subscribers = 0;
    const struct feed *feed;
    LIST_FOREACH(feed, &stream->feeds, stream_link)
        subscribers += feed != watch->log;
    uint64_t unreported = watch_is_dormant(watch) ? 0 : monotonic_ns() - watch->read_ns;
    json_write_text(out, "watch", stream->identity.watch);
    buffer_add_text(out, stream->identity.target);
    json_write_u64(out, "seq", stream->place.seq);
    json_write_u64(out, "elapsed_ns", stream->place.span_ns + unreported);
    json_write_u64(out, "subscribers", subscribers);
    watch_describe(watch, out);
}

void watch_conclude(const struct watch *watch, const struct accumulator *accumulator,
                    const char *end, struct buffer *out)
{
    unsigned flaws = accumulator->flaws | watch_uncounted(watch);
    if (watch->outlives_scopes && accumulator->n_slots == 0 &&
        !(flaws & (FLAW_NOT_ATTACHED | FLAW_LATE_ATTACH)))
        flaws |= FLAW_NO_CGROUP;
    struct cost cost = {0};
    cost_add_watch(&cost, watch);
    json_auto_t *fields = json_pack(
        "{s:s*, s:o*, s:b, s:o*, s:o*, s:o}", "end", end, "running", end ? NULL : json_true(),
        "complete", !flaws, "incomplete", flaws ? flaws_describe(flaws) : NULL, "missed_cpu_ns",
        watch->outlives_scopes && accumulator->n_slots > 0 ? json_u64(watch->missed_cpu_ns) : NULL,
        "cost", cost_describe(&cost));
    json_add_members(out, fields);
    if (watch->options.cpus)
        json_write_cpuset(out, "counted_cpus", watch->options.cpus);
    ATTACHMENTS_CALL(watch, conclude, out);
    annotate(watch, accumulator, out);
}

void watch_preview(struct watch *watch, struct buffer *out)
{
    uint64_t now = watch->read_ns;
    if (!watch_is_dormant(watch))
        accumulator_collect(&watch->accumulator, watch->watches->scheduler->round, &now);
    accumulator_collect_steps(&watch->accumulator);
    ATTACHMENTS_CALL(watch, refresh, false);
    CLEANUP(accumulator_destroy) struct accumulator copy;
    accumulator_preview(&watch->accumulator, &copy);

    struct record_place place = watch->stream.place;
    place.time_us = watches_wall_us(watch->watches, now);
    place.span_ns += now - MIN(watch->read_ns, now);
    struct tally row[EVENTS_MAX];
    if (times_are_given(watch))
        times_settle(watch, place.span_ns, copy.totals, row);
    AUTO_BUFFER struct buffer fields = {0};
    watch_conclude(watch, &copy, NULL, &fields);
    record_add_summary(out, &watch->stream.identity, &place, copy.totals, &fields);
}
