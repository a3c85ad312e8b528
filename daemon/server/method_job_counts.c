/* job.counts: every job's totals at this moment, for those who poll. It reads the counters that the
 * jobs have anyway, and disturbs no stream. A reply ends when it has held the loop for a moment. */
#include "daemon/base/numbers.h"
#include "daemon/server/methods.h"
#include "util/clock.h"

#define REPLY_NS (2 * NS_PER_MS)
#define REPLY_SIZE ((size_t)64 << 10)

static bool is_clock(const char *name)
{
    const char *rest = skip_prefix(name, "task-clock") ?: skip_prefix(name, "cpu-clock");
    return rest && (!*rest || *rest == ':');
}

/* From a clock among its events; only failing that from its cgroups' files, which cost more. */
static void add_cpu_time(struct job *job, const struct tally *totals, struct buffer *out)
{
    const struct event_list *list = &job->watch->cached_plan->plan.list;
    for (size_t e = 0; e < list->n && !job->watch->options.cpus; e++) {
        if (is_clock(list->events[e].name) && totals[e].known) {
            numbers_add_member(out, "cpu_ns", totals[e].count + job->watch->missed_cpu_ns);
            return;
        }
    }
    if (job->names_size == 0)
        return;
    struct usage usage;
    job_poll(job, false);
    if (job_usage(job, &usage) || usage.cpu_ns > 0 || job_has_cgroup(job, NULL))
        numbers_add_member(out, "cpu_ns", usage.cpu_ns);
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
        buffer_add_text(out, any ? "," : ",\"doubts\":{");
        buffer_add(out, schema->keys[e].text, schema->keys[e].size);
        buffer_printf(out, "{\"off_ns\":%ju,\"holes\":%ju}", (uintmax_t)off_ns,
                      (uintmax_t)total->holes);
        any = true;
    }
    buffer_add_text(out, any ? "}" : "");
}

static void add_identity(const struct job *job, struct buffer *out)
{
    const struct record_stream *identity = &job->watch->stream.identity;
    buffer_printf(out, "{\"watch\":\"%s\"%s,\"state\":\"%s\",\"labels\":%s", identity->watch,
                  identity->target, job_state(job), job->labels ?: "{}");
    if (job->owner != NO_OWNER)
        numbers_add_member(out, "owner", job->owner);
    if (job->allocated.cpus > 0)
        buffer_printf(out, ",\"allocated\":{\"cpus\":%u}", job->allocated.cpus);
    if (job->names_size == 0)
        return;
    job_time_describe(job, out);
    buffer_printf(out, ",\"confined\":%s,\"cpus\":\"", job->confined ? "true" : "false");
    cpuset_format(job->cpus ?: scheduler_online(job->watch->watches->scheduler), out);
    buffer_add_text(out, "\"");
}

static void add_job(struct job *job, struct buffer *out)
{
    struct watch *watch = job->watch;
    uint64_t now = watch->read_ns;
    int r = watch_is_dormant(watch)
                ? 0
                : accumulator_collect(&watch->accumulator, watch->watches->scheduler->round, &now);
    CLEANUP(accumulator_destroy) struct accumulator copy;
    if (accumulator_preview(&watch->accumulator, &copy) < 0) {
        out->failed = true;
        return;
    }

    add_identity(job, out);
    record_add_totals(out, &watch->cached_plan->schema,
                      watch->stream.place.span_ns + now - MIN(watch->read_ns, now), copy.totals,
                      NULL);
    add_doubts(&watch->cached_plan->schema, copy.totals, out);
    unsigned uncounted = watch_uncounted(watch) | (r < 0 ? FLAW_UNREADABLE : 0);
    if (uncounted || copy.flaws) {
        json_auto_t *flaws = flaws_describe(uncounted | copy.flaws);
        buffer_add_text(out, ",\"incomplete\":");
        json_add(out, flaws);
    }
    if (uncounted || watch->accumulator.short_by & FLAW_MAP_FULL)
        buffer_add_text(out, ",\"uncounted\":true");
    if (watch->missed_cpu_ns > 0)
        numbers_add_member(out, "missed_cpu_ns", watch->missed_cpu_ns);
    add_cpu_time(job, copy.totals, out);
    buffer_add_text(out, "}");
}

static int counts(struct request *request, const json_t *params, struct error *error)
{
    struct job *job = TAILQ_FIRST(&request->daemon->jobs.list);
    const char *after = json_get_string(params, "after");
    int r = after ? find_running_job(request, after, &job, error)
                  : policy_check_target(request->daemon->config, &request->user, ALLOW_JOB, error);
    if (r < 0)
        return r;
    uint64_t start_ns = monotonic_ns(), start_cpu_ns = thread_cpu_ns();
    AUTO_BUFFER struct buffer result = {0};
    buffer_add_text(&result, "{\"jobs\":[");
    size_t n = 0;
    for (job = after ? TAILQ_NEXT(job, link) : job; job; job = TAILQ_NEXT(job, link)) {
        if (!policy_owns(&request->user, job->owner))
            continue;
        if (n > 0 && (result.size > REPLY_SIZE || monotonic_ns() - start_ns > REPLY_NS))
            break;
        buffer_add_text(&result, n++ > 0 ? "," : "");
        add_job(job, &result);
    }
    buffer_printf(&result, "],\"more\":%s,\"cost_ns\":%ju}", job ? "true" : "false",
                  (uintmax_t)(thread_cpu_ns() - start_cpu_ns));
    request_reply_encoded(request, &result);
    return 0;
}

const struct method method_job_counts = {
    "job.counts", counts, (const struct param[]){{"after", PARAM_STRING, false}, {0}}, true};
