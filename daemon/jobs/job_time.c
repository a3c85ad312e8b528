#include "daemon/jobs/job_time.h"

#include "daemon/jobs/job.h"
#include "util/clock.h"
#include "util/json_write.h"

/* The kernel may take this long to tell of a thaw, and all the job's CPUs run meanwhile. */
#define THAW_NOTICE_NS (20 * NS_PER_MS)

static uint64_t elapsed_at(const struct job *job, uint64_t ns)
{
    const struct watch *watch = job->watch;
    uint64_t sum = watch->stream.place.span_ns + ns;
    return sum - MIN(watch->read_ns, sum);
}

static uint64_t elapsed_now(const struct job *job)
{
    const struct watch *watch = job->watch;
    return elapsed_at(job, watch_is_dormant(watch) || job->time.stopped ? watch->read_ns
                                                                        : monotonic_ns());
}

/* Cgroups that came and went unseen are not met in order. */
void job_time_gain_cgroup(struct job *job, uint64_t ns)
{
    struct job_time *time = &job->time;
    uint64_t elapsed_ns = elapsed_at(job, ns);
    time->first_ns = time->has_begun ? MIN(time->first_ns, elapsed_ns) : elapsed_ns;
    time->has_begun = true;
}

void job_time_lose_cgroup(struct job *job, uint64_t ns)
{
    job->time.last_ns = MAX(job->time.last_ns, elapsed_at(job, ns));
}

void job_time_set_frozen(struct job *job, bool frozen)
{
    struct job_time *time = &job->time;
    bool was_frozen = time->frozen_ns > 0;
    if (!frozen && !was_frozen)
        return;
    uint64_t cpu_ns;
    job_cpu_time(job, &cpu_ns);
    uint64_t now = monotonic_ns();
    uint64_t dt_ns = was_frozen ? now - MIN(time->frozen_ns, now) : 0;
    uint64_t free_ns =
        time->frozen_cpu_ns + (frozen ? 0 : (job_count_cpus(job) - 1) * THAW_NOTICE_NS);
    uint64_t ran_ns = MIN(cpu_ns - MIN(free_ns, cpu_ns), dt_ns);
    time->suspended_ns += dt_ns - ran_ns;
    if (!was_frozen || dt_ns > THAW_NOTICE_NS)
        time->working = ran_ns > dt_ns / 2;
    time->frozen_ns = frozen ? now : 0;
    time->frozen_cpu_ns = cpu_ns;
    if (frozen != was_frozen)
        watch_touch(job->watch);
    if (!frozen)
        job_send_suspended(job);
}

void job_time_stop(struct job *job)
{
    job_time_set_frozen(job, false);
    job->time.stopped = true;
}

void job_send_suspended(struct job *job)
{
    struct job_time *time = &job->time;
    if (time->suspended_ns <= time->sent_ns)
        return;
    AUTO_BUFFER struct buffer fields = {0};
    json_write_u64(&fields, "dt_ns", time->suspended_ns - time->sent_ns);
    time->sent_ns = time->suspended_ns;
    JOB_FOREACH_WATCH(watch, job) {
        stream_prepare(&watch->stream);
        stream_advance(&watch->stream, watches_wall_us(watch->watches, monotonic_ns()), 0);
        stream_note(&watch->stream, "suspended", &fields);
    }
}

bool job_is_suspended(const struct job *job)
{
    return job->time.frozen_ns > 0 && !job->time.working;
}

uint64_t job_waiting_ns(const struct job *job)
{
    const struct job_time *time = &job->time;
    uint64_t elapsed_ns = elapsed_now(job);
    if (time->unknown)
        return 0;
    uint64_t end_ns = LIST_EMPTY(&job->cgroups) ? MIN(time->last_ns, elapsed_ns) : elapsed_ns;
    return elapsed_ns - (end_ns - MIN(time->first_ns, end_ns));
}

uint64_t job_suspended_ns(const struct job *job)
{
    uint64_t now = monotonic_ns();
    uint64_t open_ns = job_is_suspended(job) ? now - MIN(job->time.frozen_ns, now) : 0;
    uint64_t waiting_ns = job_waiting_ns(job);
    return MIN(job->time.suspended_ns + open_ns, elapsed_now(job) - waiting_ns);
}

void job_time_describe(const struct job *job, struct buffer *out)
{
    if (!job->time.has_begun) /* its cgroup was never seen */
        return;
    if (!job->time.unknown)
        json_write_u64(out, "waiting_ns", job_waiting_ns(job));
    if (!job->time.unknown || job->time.suspended_ns > 0)
        json_write_u64(out, "suspended_ns", job_suspended_ns(job));
}

json_t *job_time_save(const struct job_time *time)
{
    return json_pack("{s:b, s:o, s:o, s:o, s:o, s:o, s:o}", "known", !time->unknown, "first_ns",
                     json_u64(time->first_ns), "last_ns", json_u64(time->last_ns), "suspended_ns",
                     json_u64(time->suspended_ns), "told_ns", json_u64(time->sent_ns), "frozen_ns",
                     json_u64(time->frozen_ns), "frozen_cpu_ns", json_u64(time->frozen_cpu_ns));
}

void job_time_restore(struct job *job, const json_t *saved, bool same_boot)
{
    job->time = (struct job_time){
        .has_begun = job->n_cgroups > 0,
        .unknown = job->n_cgroups > 0 && !json_get_bool(saved, "known"),
        .first_ns = json_get_u64(saved, "first_ns"),
        .last_ns = json_get_u64(saved, "last_ns"),
        .suspended_ns = json_get_u64(saved, "suspended_ns"),
        .sent_ns = json_get_u64(saved, "told_ns"),
        .frozen_ns = same_boot ? json_get_u64(saved, "frozen_ns") : 0,
        .frozen_cpu_ns = json_get_u64(saved, "frozen_cpu_ns"),
    };
}
