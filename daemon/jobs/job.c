#include "daemon/jobs/job.h"

#include <stdio.h>

#include "daemon/base/journal.h"
#include "daemon/jobs/pattern.h"
#include "daemon/jobs/registry.h"
#include "daemon/watch/quick_tick.h"
#include "util/clock.h"
#include "util/json_write.h"

/* The default interval, so that it costs no wake-up of its own. */
#define POLL_NS (10 * NS_PER_S)
/* A brief job is never polled, and this is long enough for its tasks to have been bound. */
#define FIRST_LOOK_NS NS_PER_S

bool job_is_between_cgroups(const struct job *job)
{
    return LIST_EMPTY(&job->cgroups) && job->names_size > 0;
}

const char *job_state(const struct job *job)
{
    if (!LIST_EMPTY(&job->cgroups))
        return job_is_suspended(job) ? "suspended" : "counting";
    return job_is_between_cgroups(job) ? "idle" : "waiting";
}

static const struct cpuset *usable_cpus(const struct job *job)
{
    return job->cpus ?: scheduler_online(job->watch->watches->scheduler);
}

size_t job_count_cpus(const struct job *job)
{
    return job->allocated.cpus ?: cpuset_count(usable_cpus(job));
}

void job_gap(struct job *job, enum flaw flaw)
{
    job->usage_stale = true;
    tenancy_note(job);
    JOB_FOREACH_WATCH(watch, job)
        watch_gap(watch, flaw, 0, json_object());
}

/* On the BPF engine no count depends on a poll, so jobs take turns: each comes at most once a
 * minute, and about a hundred at a time. */
static unsigned poll_spacing(const struct job *job)
{
    return job->watch->engine_ref.counter_sets[0] ? (unsigned)MAX(6, job->jobs->n / 100) : 1;
}

/* The log has the job's totals, but not those by CPU, nor its cgroups' usage. */
static void on_poll(struct tick_timer *tick_timer)
{
    struct job *job = CONTAINER_OF(tick_timer, struct job, poll);
    if ((job->poll_offset + ++job->polls) % poll_spacing(job) != 0)
        return;
    job_poll(job, true);
    /* Threads that hardly run are seldom seen running, and each takes a read to ask. */
    uint64_t before_ns = job->polled_cpu_ns;
    job_cpu_time(job, &job->polled_cpu_ns);
    if (job->polled_cpu_ns > before_ns + poll_spacing(job) * POLL_NS / 100)
        job_read_affinity(job);
    job_send_suspended(job);
    watch_touch(job->watch);
}

static int on_first_look(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    job_read_affinity(data);
    return 0;
}

static int on_idle_limit(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct job *job = data;
    watch_end(job->watch, job->hooked ? "expired" : "removed");
    return 0;
}

void job_check_idle(struct job *job)
{
    struct watch *watch = job->watch;
    bool idle = LIST_EMPTY(&job->cgroups);
    job_recharge(job);
    tenancy_note(job);
    /* Nothing says that a discovered job will come back, so its time stops with its cgroup. */
    bool dormant = idle && !job->hooked;
    if (dormant && !watch_is_dormant(watch))
        watch_flush(watch);
    watch_set_dormant(watch, dormant);
    watch_touch(watch);

    if (idle)
        ticker_remove(&watch->watches->ticker, &job->poll);
    else if (!job->poll.interval_group)
        ticker_add(&watch->watches->ticker, POLL_NS, &job->poll);

    job->timer = sd_event_source_disable_unref(job->timer);
    job->idle_since_ns = idle ? job->idle_since_ns ?: monotonic_ns() : 0;
    const struct job_settings *settings = &job->jobs->config->jobs;
    uint64_t limit = job->hooked ? settings->max_idle_ns : settings->linger_ns;
    sd_event *loop = job->jobs->searches.scopes->loop;
    if (idle)
        sd_event_add_time(loop, &job->timer, CLOCK_MONOTONIC,
                          (job->idle_since_ns + limit) / NS_PER_US, 10000, on_idle_limit, job);
    else if (!job->affinity)
        sd_event_add_time_relative(loop, &job->timer, CLOCK_MONOTONIC, FIRST_LOOK_NS / NS_PER_US, 0,
                                   on_first_look, job);
}

static void add_cpu_total(const struct job *job, int cpu, const struct slot *slot,
                          struct buffer *out)
{
    json_write_open(out, NULL, '{');
    json_write_i64(out, "cpu", cpu);
    json_write_raw(out, "counts", "");
    record_add_counts(out, &job->watch->cached_plan->schema, slot->totals, slot->row.omitted);
    json_write_close(out, '}');
}

static void add_cpu_totals(const struct job *job, const struct accumulator *accumulator,
                           const struct cpuset *given, struct buffer *out)
{
    quick_tick_close(accumulator);
    const struct slot *slots = accumulator->slots;
    struct cpuset counted = {0};
    if (accumulator->n_slots > 0 && slots->key == NO_CPU)
        counted = *given;
    if (job->watch->options.cpus)
        cpuset_intersect(&counted, job->watch->options.cpus);
    int next = cpuset_next(&counted, -1);
    json_write_open(out, "cpu_totals", '[');
    for (const struct slot *slot = slots; slot < slots + accumulator->n_slots; slot++) {
        for (; next >= 0 && next <= slot->key; next = cpuset_next(&counted, next))
            if (next < slot->key)
                add_cpu_total(job, next, slots, out);
        bool ran = false;
        for (size_t e = 0; e < accumulator->plan->list.n; e++)
            ran |= slot->totals[e].enabled > 0 || slot->totals[e].count > 0;
        if (!slot->row.box && (ran || cpuset_has(given, slot->row.cpu)))
            add_cpu_total(job, slot->row.cpu, slot, out);
    }
    for (; next >= 0; next = cpuset_next(&counted, next))
        add_cpu_total(job, next, slots, out);
    json_write_close(out, ']');
}

static json_t *unless_zero(uint64_t value)
{
    return value > 0 ? json_u64(value) : NULL;
}

static json_t *describe_allocation(const struct job *job)
{
    const struct allocation *given = &job->allocated;
    if (!given->cpus && !given->nodes && !given->memory_bytes && !given->gpus &&
        !given->time_limit_ns)
        return NULL;
    return json_pack("{s:o*, s:o*, s:o*, s:s*, s:o*}", "cpus", unless_zero(given->cpus), "nodes",
                     unless_zero(given->nodes), "memory_bytes", unless_zero(given->memory_bytes),
                     "gpus", given->gpus, "time_limit_ns", unless_zero(given->time_limit_ns));
}

static void add_allocation(const struct job *job, struct buffer *out)
{
    json_t *allocated = describe_allocation(job);
    if (allocated)
        json_write_value(out, "allocated", allocated);
}

static void annotate(const struct watch *watch, const struct accumulator *accumulator,
                     struct buffer *out)
{
    const struct job *job = watch->owner;
    json_write_u64(out, "run", job->run);
    json_write_value(out, "owner", owner_describe(job->owner));
    if (!accumulator && !job->hooked)
        json_write_bool(out, "discovered", true);
    json_write_raw(out, "labels", job->labels ?: "{}");
    add_allocation(job, out);
    if (accumulator && json_object_size(job->exit) > 0)
        json_add_members(out, job->exit);
    json_write_open(out, "cgroups", '[');
    JOB_FOREACH_NAME(name, job)
        json_write_text(out, NULL, name);
    json_write_close(out, ']');
    if (!accumulator || job->names_size == 0)
        return;

    const struct cpuset *usable = usable_cpus(job);
    json_write_cpuset(out, "cpus", usable);
    json_write_u64(out, "cores",
                   topology_count_cores(&watch->watches->scheduler->topology, usable));
    json_write_bool(out, "confined", job->confined);
    if (job->affinity)
        json_write_cpuset(out, "affinity", job->affinity);
    json_write_value(out, "usage", job_describe_usage(job, accumulator));
    job_time_describe(job, out);
    add_cpu_totals(job, accumulator, usable, out);
}

static void save(const struct watch *watch, json_t *state)
{
    const struct job *job = watch->owner;
    json_t *patterns = json_array(), *names = json_array();
    JOB_FOREACH_NAME(name, job)
        json_array_append_new(names, json_text(name));
    const struct search *search;
    LIST_FOREACH(search, &job->searches, link)
        json_array_append_new(patterns, json_text(search->pattern));
    json_object_set_new(
        state, "job",
        json_pack("{s:o, s:o, s:o, s:b, s:b, s:o, s:o, s:o, s:o*, s:o, s:b, s:o, s:o, s:o}", "run",
                  json_u64(job->run), "owner", owner_describe(job->owner), "labels",
                  json_loads(job->labels ?: "{}", 0, NULL), "hooked", job->hooked, "named",
                  job->named, "patterns", patterns, "cgroup_names", names, "cgroups",
                  job_save_cgroups(job), "cpus", job->cpus ? json_cpuset(job->cpus) : NULL,
                  "past_usage", usage_save(job->past_cpu_ns), "usage_stale", job->usage_stale,
                  "idle_since_ns", json_u64(job->idle_since_ns), "n_cgroups",
                  json_u64(job->n_cgroups), "paused_ns", json_u64(job->paused_ns)));
    json_object_update_new(json_object_get(state, "job"),
                           json_pack("{s:o*, s:b, s:o*, s:o}", "allocated",
                                     describe_allocation(job), "confined", job->confined,
                                     "affinity", job->affinity ? json_cpuset(job->affinity) : NULL,
                                     "time", job_time_save(&job->time)));
}

static void inform(const struct watch *watch, struct look_job *facts)
{
    const struct job *job = watch->owner;
    if (job)
        *facts = (struct look_job){true,
                                   job->confined,
                                   job_is_suspended(job),
                                   job->allocated.memory_bytes,
                                   usable_cpus(job),
                                   job->allocated.gpus ?: ""};
}

static void note(const struct job *job, int priority, const char *what, const char *detail)
{
    char field[JOB_ID_MAX * 4];
    snprintf(field, sizeof(field), "HPCD_JOB=%s", job->id);
    journal_write(priority, field, "job %s, run %ju, %s%s", job->id, (uintmax_t)job->run, what,
                  detail);
}

static void on_failed(struct watch *watch, const struct error *error)
{
    struct job *job = watch->owner;
    if (!job->complained)
        note(job, LOG_ERR, "is not being counted: ", error->text);
    job->complained = true;
}

/* A start that fails leaves no job behind. */
static void on_bound(struct watch *watch, const struct error *error)
{
    struct job *job = watch->owner;
    struct job_waiter *waiter = TAKE(job->waiter);
    struct error own;
    bool stepless = watch->options.steps && !watch->engine_ref.counter_sets[0];
    if (stepless && !error) {
        error_set(&own, ERROR_UNAVAILABLE,
                  "steps need the BPF engine, which could not start a BPF program for these events "
                  "(see hpcd's journal); leave them out");
        error = &own;
    }
    if (error && (stepless || watch->accumulator.n_slots == 0)) {
        job->forgotten = true;
        watch_end(watch, flaw_name(FLAW_NOT_ATTACHED));
        waiter->started(waiter, NULL, error);
    } else {
        waiter->started(waiter, job, NULL);
    }
}

static void on_closing(struct watch *watch)
{
    struct job *job = watch->owner;
    job_poll(job, false);
    job_time_stop(job);
    for (struct watch *follower; (follower = LIST_FIRST(&job->followers));) {
        /* One whose client is awaited outlives the job. */
        LIST_REMOVE(follower, owner_link);
        follower->owner = NULL;
        watch_end(follower, "job-ended");
    }
}

static void job_free(struct job *job, bool dismiss)
{
    jobs_unlist(job->jobs, job);
    struct watch *follower;
    LIST_FOREACH(follower, &job->followers, owner_link)
        follower->owner = NULL;
    job_drop_cgroups(job, dismiss);
    if (job->tenant.present)
        tenancy_note(job);
    quota_remove_job_cgroups(job->quota, job->charged);
    search_list_free(&job->searches);
    sd_event_source_disable_unref(job->timer);
    ticker_remove(&job->jobs->watches->ticker, &job->poll);
    free(job->labels);
    free(job->allocated.gpus);
    json_decref(job->exit);
    free(job->names);
    free(job->cpus);
    free(job->affinity);
    free(job->id);
    free(job);
}

static void on_ended(struct watch *watch, const struct buffer *summary)
{
    struct job *job = watch->owner;
    struct job_waiter *waiter = job->waiter;
    bool kept = summary && !job->forgotten;
    if (kept && history_add(&job->jobs->history, summary->data, summary->size) < 0)
        note(job, LOG_ERR, "could not be added to the history", "");
    if (kept && job->hooked && job->names_size == 0)
        note(job, LOG_WARNING, "never had a cgroup; ", "see 'hpcctl doctor'");
    job_free(job, kept);
    if (waiter)
        waiter->started(waiter, NULL, NULL);
}

struct job *job_new(struct jobs *jobs, const char *id, struct watch *watch)
{
    static const struct watch_hooks hooks = {
        .spares_cpus = true,
        .bound = on_bound,
        .failed = on_failed,
        .annotate = annotate,
        .save = save,
        .inform = inform,
        .closing = on_closing,
        .ended = on_ended,
    };
    struct job *job = malloc(sizeof(*job));
    const struct past_run *previous = history_latest(&jobs->history, id, NO_OWNER);
    *job = (struct job){
        .jobs = jobs,
        .id = strdup(id),
        .run = previous ? previous->run + 1 : 1,
        .owner = NO_OWNER,
        .watch = watch,
        .poll_offset = (unsigned)jobs->n,
        .poll.tick = on_poll,
    };
    jobs_list(jobs, job);
    watch->hooks = &hooks;
    watch->owner = job;
    watch_keep_steps(watch);
    jobs->tenancy_changed = true;
    return job;
}

void job_discard(struct job *job)
{
    watch_free(job->watch);
    job_free(job, false);
}

void job_set_labels(struct job *job, const json_t *labels)
{
    if (json_object_size(labels) == 0)
        return;
    free(job->labels);
    job->labels = json_dumps(labels, JSON_COMPACT);
}

void job_allocate(struct job *job, const struct allocation *told)
{
    struct allocation *given = &job->allocated;
    given->cpus = told->cpus ?: given->cpus;
    given->nodes = told->nodes ?: given->nodes;
    given->memory_bytes = told->memory_bytes ?: given->memory_bytes;
    given->time_limit_ns = told->time_limit_ns ?: given->time_limit_ns;
    if (!told->gpus)
        return;
    free(given->gpus);
    given->gpus = strdup(told->gpus);
}

void job_rename(struct job *job, const char *id)
{
    json_auto_t *target = json_pack("{s:s}", "job", id);
    watch_set_target(job->watch, target);
    jobs_unlist(job->jobs, job);
    free(job->id);
    job->id = strdup(id);
    const struct past_run *previous = history_latest(&job->jobs->history, id, NO_OWNER);
    job->run = previous ? previous->run + 1 : 1;
    jobs_list(job->jobs, job);
}

static void restore_cpus(struct cpuset **place, const char *text)
{
    struct cpuset cpus;
    if (text && cpuset_parse(text, &cpus) == 0)
        cpuset_assign(place, &cpus);
}

struct job *job_restore(struct jobs *jobs, struct watch *watch, const json_t *saved, bool same_boot)
{
    json_auto_t *target = watch_get_target(watch);
    const char *id = json_get_text(target, "job");
    if (!target || jobs_find(jobs, id))
        return NULL;
    struct job *job = job_new(jobs, id, watch);
    job->run = json_get_u64(saved, "run");
    job->owner = owner_restore(saved);
    job_set_labels(job, json_object_get(saved, "labels"));
    size_t i;
    const json_t *name;
    json_array_foreach(json_object_get(saved, "cgroup_names"), i, name)
        job_note_name(job, json_string_value(name) ?: "");
    job->n_cgroups = json_get_u64(saved, "n_cgroups");
    job->paused_ns = json_get_u64(saved, "paused_ns");
    if (json_get_bool(saved, "hooked"))
        jobs_set_hooked(jobs, job);
    job->named = json_get_bool(saved, "named");
    job->usage_stale = json_get_bool(saved, "usage_stale");
    job->past_cpu_ns = job_restore_usage(job, NULL, json_object_get(saved, "past_usage"));
    job->idle_since_ns = same_boot ? json_get_u64(saved, "idle_since_ns") : 0;
    restore_cpus(&job->cpus, json_get_string(saved, "cpus"));
    restore_cpus(&job->affinity, json_get_string(saved, "affinity"));
    job->confined = json_get_bool(saved, "confined");
    const json_t *allocated = json_object_get(saved, "allocated");
    job_allocate(job, &(struct allocation){(uint32_t)json_get_u64(allocated, "cpus"),
                                           (uint32_t)json_get_u64(allocated, "nodes"),
                                           json_get_u64(allocated, "memory_bytes"),
                                           (char *)json_get_string(allocated, "gpus"),
                                           json_get_u64(allocated, "time_limit_ns")});
    job_time_restore(job, json_object_get(saved, "time"), same_boot);

    const json_t *pattern;
    struct error error;
    json_array_foreach(json_object_get(saved, "patterns"), i, pattern)
        if (search_add(&jobs->searches, &job->searches, json_string_value(pattern) ?: "", &error) <
            0)
            on_failed(watch, &error);
    search_list_set_owner(&job->searches, job);
    return job;
}

static void annotate_follower(const struct watch *watch,
                              UNUSED const struct accumulator *accumulator, struct buffer *out)
{
    json_write_u64(out, "run", watch->job_run);
    if (watch->owner)
        add_allocation(watch->owner, out);
}

static void on_follower_ended(struct watch *watch, UNUSED const struct buffer *summary)
{
    if (watch->owner)
        LIST_REMOVE(watch, owner_link);
}

static void save_follower(const struct watch *watch, json_t *state)
{
    const struct job *job = watch->owner;
    json_object_set_new(state, "follows",
                        json_pack("[s, o]", job ? job->watch->stream.identity.watch : "",
                                  json_u64(watch->job_run)));
}

void job_add_follower(struct job *job, struct watch *watch)
{
    static const struct watch_hooks hooks = {.annotate = annotate_follower,
                                             .save = save_follower,
                                             .inform = inform,
                                             .ended = on_follower_ended};
    watch->hooks = &hooks;
    watch->owner = job;
    if (!job)
        return;
    watch->job_run = job->run;
    LIST_INSERT_HEAD(&job->followers, watch, owner_link);
}
