/* job.counts: every job's totals at this moment, for those who poll. It reads the counters that the
 * jobs have anyway, and disturbs no stream. A reply ends when it has held the loop for a moment. */
#include "daemon/collect/collector.h"
#include "daemon/server/methods.h"
#include "daemon/watch/measurements.h"
#include "record/event_table.h"
#include "util/clock.h"
#include "util/json_write.h"

#define REPLY_NS (2 * NS_PER_MS)
#define REPLY_SIZE ((size_t)64 << 10)

/* From a clock among its events; only failing that from its cgroups' files, which cost more. */
static void add_cpu_time(struct job *job, const struct tally *totals, struct buffer *out)
{
    const struct event_list *list = &job->watch->cached_plan->plan.list;
    for (size_t e = 0; e < list->n && !job->watch->options.cpus; e++) {
        if (event_is_clock(list->events[e].name) && totals[e].known) {
            json_write_u64(out, "cpu_ns", totals[e].count + job->watch->missed_cpu_ns);
            return;
        }
    }
    if (job->names_size == 0)
        return;
    uint64_t cpu_ns;
    job_poll(job, false);
    if (job_cpu_time(job, &cpu_ns) || cpu_ns > 0 || job_has_cgroup(job, NULL))
        json_write_u64(out, "cpu_ns", cpu_ns);
}

/* Coverage is of the whole run. These let a reader judge the stretch between two replies. */
static void add_doubts(const struct record_schema *schema, const struct tally *totals,
                       struct buffer *out)
{
    bool any = false;
    for (size_t e = 0; e < schema->n_events; e++) {
        const struct tally *total = &totals[e];
        uint64_t off_ns = total->enabled - MIN(total->running, total->enabled);
        if (off_ns == 0 && total->holes == 0)
            continue;
        if (!any)
            json_write_open(out, "doubts", '{');
        any = true;
        json_write_raw(out, NULL, "");
        buffer_add(out, schema->keys[e].text, schema->keys[e].size);
        json_write_open(out, NULL, '{');
        json_write_u64(out, "off_ns", off_ns);
        json_write_u64(out, "holes", total->holes);
        json_write_close(out, '}');
    }
    if (any)
        json_write_close(out, '}');
}

/* As of the latest look, which `measured_ns` tells the time of. */
static void add_measured(const struct watch *watch, struct buffer *out)
{
    static const char *const names[] = {"memory.needed_bytes", "io.read_bytes",  "io.write_bytes",
                                        "gpu.busy_ns",         "gpu.given_ns",   "time.stalled_ns",
                                        "time.mpi_ns",         "time.openmp_ns", "io.blocked_ns"};
    uint64_t rows = 0;
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        rows |= measurement_bit(&collectors.table, names[i]);
    struct measured_now now = measurements_now(watch);
    now.measured.known &= rows;
    measured_write(out, &collectors.table, &now.measured, 0);
    measurements_write_names(out, "measured_at_least", &collectors.table, now.at_least & rows);
    measurements_write_names(out, "measured_estimates", &collectors.table, now.estimates & rows);
}

static void add_identity(const struct job *job, struct buffer *out)
{
    const struct record_stream *identity = &job->watch->stream.identity;
    json_write_open(out, NULL, '{');
    json_write_text(out, "watch", identity->watch);
    buffer_add_text(out, identity->target);
    json_write_text(out, "state", job_state(job));
    json_write_raw(out, "labels", job->labels ?: "{}");
    if (job->owner != NO_OWNER)
        json_write_u64(out, "owner", job->owner);
    if (job->allocated.cpus > 0)
        json_write_value(out, "allocated",
                         json_pack("{s:o}", "cpus", json_u64(job->allocated.cpus)));
    if (job->names_size == 0)
        return;
    job_time_describe(job, out);
    json_write_bool(out, "confined", job->confined);
    json_write_cpuset(out, "cpus", job->cpus ?: scheduler_online(job->watch->watches->scheduler));
}

static void add_job(struct job *job, struct buffer *out)
{
    struct watch *watch = job->watch;
    uint64_t now = watch->read_ns;
    int r = watch_is_dormant(watch)
                ? 0
                : accumulator_collect(&watch->accumulator, watch->watches->scheduler->round, &now);
    CLEANUP(accumulator_destroy) struct accumulator copy;
    accumulator_preview(&watch->accumulator, &copy);

    add_identity(job, out);
    record_add_totals(out, &watch->cached_plan->schema,
                      watch->stream.place.span_ns + now - MIN(watch->read_ns, now), copy.totals,
                      NULL);
    add_doubts(&watch->cached_plan->schema, copy.totals, out);
    unsigned uncounted = watch_uncounted(watch) | (r < 0 ? FLAW_UNREADABLE : 0);
    if (uncounted || copy.flaws)
        json_write_value(out, "incomplete", flaws_describe(uncounted | copy.flaws));
    if (uncounted || watch->accumulator.short_by & FLAW_MAP_FULL)
        json_write_bool(out, "uncounted", true);
    if (watch->missed_cpu_ns > 0)
        json_write_u64(out, "missed_cpu_ns", watch->missed_cpu_ns);
    add_cpu_time(job, copy.totals, out);
    add_measured(watch, out);
    json_write_close(out, '}');
}

int method_job_counts(struct request *request, const json_t *params, struct error *error)
{
    struct job *job = TAILQ_FIRST(&request->daemon->jobs.list);
    const char *after = json_get_string(params, "after");
    int r = after ? find_running_job(request, after, &job, error) : 0;
    if (r < 0)
        return r;
    uint64_t start_ns = monotonic_ns(), start_cpu_ns = thread_cpu_ns();
    AUTO_BUFFER struct buffer result = {0};
    json_write_open(&result, NULL, '{');
    json_write_open(&result, "jobs", '[');
    size_t n = 0;
    for (job = after ? TAILQ_NEXT(job, link) : job; job; job = TAILQ_NEXT(job, link)) {
        if (!policy_owns(&request->user, job->owner))
            continue;
        if (n > 0 && (result.size > REPLY_SIZE || monotonic_ns() - start_ns > REPLY_NS))
            break;
        n++;
        add_job(job, &result);
    }
    json_write_close(&result, ']');
    json_write_bool(&result, "more", job);
    json_write_u64(&result, "cost_ns", thread_cpu_ns() - start_cpu_ns);
    json_write_close(&result, '}');
    request_reply_encoded(request, &result);
    return 0;
}
