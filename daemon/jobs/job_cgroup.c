/* A job's cgroups while they exist: their cpusets, and what their files say of their use.
 *
 * The files go with the directory, which a scheduler removes moments after the last task exits. So
 * they are read whenever anything changes in the cgroup or the two levels below it, where the steps
 * end first, and at each poll in case nothing does. */
#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/jobs/job.h"
#include "daemon/jobs/registry.h"
#include "daemon/watch/measurements.h"
#include "util/clock.h"
#include "util/text.h"

#define NAMES_MAX 8
#define DIRECTORIES_MAX 64
/* Between polls. The cgroup may be a user's, who could change it without end. */
#define CHANGES_MAX 2000
/* A task that has left its cgroup empty still runs for a moment. */
#define EXIT_TAIL_NS NS_PER_MS

struct job_cgroup {
    struct job *job;
    struct scope *scope;
    struct scope_observer observer;
    struct cgroup_monitor monitor;
    uint64_t round; /* in which it was last read */
    unsigned changes;
    uint64_t cpu_ns;
    bool measured;         /* by the collectors too, at that reading */
    bool emptied;          /* before that reading, so it can only change if a process moves in */
    uint64_t accounted_ns; /* the BPF engine's time for it, when it was last read empty */
    bool used;
    bool passed;    /* to another owner, so the job is ending */
    bool inherited; /* from another owner, whose use its files include */
    struct cpuset *cpus;
    bool own_cpus;
    LIST_ENTRY(job_cgroup) link;
};

uid_t cgroup_owner(const struct scope *scope)
{
    struct stat status = {.st_uid = scope->owner};
    fstat(scope->fd, &status);
    return status.st_uid ?: NO_OWNER;
}

bool owner_has_quota(uid_t owner)
{
    return owner != NO_OWNER && owner != geteuid();
}

/* One that lingers with no cgroup counts too, which limits how fast they can come and go. */
void job_recharge(struct job *job)
{
    quota_remove_job_cgroups(TAKE(job->quota), job->charged);
    if (job->hooked || !owner_has_quota(job->owner))
        return;
    size_t n = 0;
    const struct job_cgroup *cgroup;
    LIST_FOREACH(cgroup, &job->cgroups, link)
        n++;
    job->charged = MAX(n, 1);
    job->quota = quota_table_add_job_cgroups(job->jobs->quota_table, job->owner, job->charged);
}

static void note_cpus(struct job *job)
{
    struct cpuset all = {0};
    bool limited = true;
    job->confined = true;
    const struct job_cgroup *cgroup;
    LIST_FOREACH(cgroup, &job->cgroups, link) {
        limited &= cgroup->cpus != NULL;
        job->confined &= cgroup->cpus && cgroup->own_cpus;
        if (cgroup->cpus)
            cpuset_unite(&all, cgroup->cpus);
    }
    cpuset_assign(&job->cpus, limited ? &all : NULL);
    job->jobs->tenancy_changed = true;
}

static void confine(const struct job_cgroup *cgroup, struct watch *watch, bool changed, bool idle)
{
    if (changed || !watch_is_bound(watch, cgroup->scope))
        watch_confine(watch, cgroup->scope, cgroup->cpus, idle);
}

static uint64_t accounted_ns(const struct job_cgroup *cgroup)
{
    const struct engine_ref *ref = &cgroup->job->watch->engine_ref;
    return engine_ref_is_live(ref) ? ref->engine->ops->time_ns(ref, cgroup->scope->id) : 0;
}

/* What the BPF engine knows of it, or NULL. */
static const struct cgroup_entry *find_cgroup_entry(const struct job *job,
                                                    const struct scope *scope)
{
    struct cgroup_table *table = &job->watch->watches->scheduler->engine.cgroup_table;
    cgroup_table_learn(table);
    return cgroup_table_find(table, scope->id);
}

/* Binding anew is for polls alone, lest a failure be repeated at every change. */
static void refresh(struct job_cgroup *cgroup, bool bind)
{
    struct job *job = cgroup->job;
    uint64_t round = job->watch->watches->scheduler->round, cpu_before = cgroup->cpu_ns;
    if ((cgroup->round == round && !bind) || job->watch->accumulator.flaws & FLAW_WITHDRAWN)
        return;
    int fd = cgroup->scope->fd;
    bool emptied = !cgroup_is_populated(fd);
    /* News of a new owner may be behind this in the queue, and the files hold that one's work. */
    bool unheard = cgroup_owner(cgroup->scope) != (cgroup->scope->owner ?: NO_OWNER);
    cgroup->emptied &= !unheard;
    uint64_t cpu_ns = cgroup->cpu_ns;
    if (cgroup_read_cpu(fd, &cpu_ns) == 0 && !unheard) {
        cgroup->cpu_ns = cpu_ns;
        cgroup->measured = emptied || !bind;
        JOB_FOREACH_WATCH(watch, job)
            if (cgroup->measured)
                measurements_read_cgroup(watch, cgroup->scope);
        cgroup->emptied = emptied && cgroup->changes < CHANGES_MAX;
        cgroup->accounted_ns = emptied ? accounted_ns(cgroup) : 0;
        cgroup->round = round;
        job->jobs->tenancy_changed |= !cgroup->used && (!emptied || cgroup->cpu_ns > 0);
        cgroup->used |= !emptied || cgroup->cpu_ns > 0;
    }

    struct cpuset cpus;
    bool owned = cgroup->own_cpus;
    int r = cgroup_read_cpuset(fd, &cpus, &cgroup->own_cpus);
    bool changed = r == 0 ? !cgroup->cpus || memcmp(&cpus, cgroup->cpus, sizeof(cpus)) != 0
                          : r == -ENOENT && cgroup->cpus && scope_exists(cgroup->scope);
    if (changed)
        cpuset_assign(&cgroup->cpus, r == 0 ? &cpus : NULL);
    if (changed || owned != cgroup->own_cpus)
        note_cpus(job);
    /* Whoever makes a cgroup for a user hands it over a moment later. */
    if (!job->hooked && job->owner == NO_OWNER && job->n_cgroups == 1 &&
        job_may_keep_cgroup(NO_OWNER, false, 0, cgroup_owner(cgroup->scope), cpu_ns)) {
        job->owner = cgroup_owner(cgroup->scope);
        /* The log must tell whose the samples are, in case a hook names another owner. */
        if (job->owner != NO_OWNER && job->watch->log)
            feed_restate(job->watch->log);
    }
    if (!changed && !bind)
        return;
    bool idle = cpu_ns == cpu_before;
    JOB_FOREACH_WATCH(watch, job)
        confine(cgroup, watch, changed, idle);
}

/* After its cgroups have been read. */
static void note_frozen(struct job *job)
{
    bool frozen = false;
    const struct job_cgroup *cgroup;
    LIST_FOREACH(cgroup, &job->cgroups, link)
        frozen |= cgroup->monitor.n_frozen > 0;
    job_time_set_frozen(job, frozen);
}

static void on_activity(struct cgroup_monitor *monitor, bool entered)
{
    struct job_cgroup *cgroup = CONTAINER_OF(monitor, struct job_cgroup, monitor);
    refresh(cgroup, false);
    note_frozen(cgroup->job);
    /* It has gone before what moved in could be read. */
    if (entered && cgroup->round != cgroup->job->watch->watches->scheduler->round)
        cgroup->emptied = false;
    if (++cgroup->changes < CHANGES_MAX)
        return;
    cgroup_monitor_stop(monitor);
    cgroup->emptied = false;
}

void job_poll(struct job *job, bool bind)
{
    struct job_cgroup *cgroup;
    LIST_FOREACH(cgroup, &job->cgroups, link) {
        if (bind && cgroup->changes >= CHANGES_MAX)
            cgroup_monitor_start(&cgroup->monitor, cgroup->scope->name);
        cgroup->changes = bind ? 0 : cgroup->changes;
        cgroup_monitor_check_frozen(&cgroup->monitor);
        refresh(cgroup, bind);
    }
    note_frozen(job);
}

/* A job of hundreds of ranks takes longer to ask than a tick can wait. */
struct affinity_reading {
    struct task task;
    struct watches *watches;
    char watch[WATCH_ID_LENGTH + 1]; /* the job's */
    struct buffer fds;               /* of its cgroups */
    struct cpuset cpus;
    int result;
};

static void affinity_reading_run(struct task *task)
{
    struct affinity_reading *reading = CONTAINER_OF(task, struct affinity_reading, task);
    for (size_t at = 0; at < reading->fds.size; at += sizeof(int)) {
        AUTO_CLOSE int fd = *(int *)(reading->fds.data + at);
        reading->result = reading->result ?: cgroup_read_affinity(fd, &reading->cpus);
    }
    buffer_free(&reading->fds);
}

static void affinity_reading_done(struct task *task)
{
    AUTO_FREE struct affinity_reading *reading = CONTAINER_OF(task, struct affinity_reading, task);
    const struct watch *watch = watches_find(reading->watches, reading->watch);
    struct job *job = watch ? watch->owner : NULL;
    if (!job || reading->result < 0)
        return;
    struct cpuset known = job->affinity ? *job->affinity : (struct cpuset){0};
    cpuset_unite(&reading->cpus, &known);
    if (memcmp(&reading->cpus, &known, sizeof(known)) == 0)
        return;
    cpuset_assign(&job->affinity, &reading->cpus);
    job->jobs->tenancy_changed |= !job->confined;
}

void job_read_affinity(struct job *job)
{
    struct scheduler *scheduler = job->watch->watches->scheduler;
    struct cpuset cpus = job->affinity ? *job->affinity : (struct cpuset){0};
    struct cpuset unseen = *(job->cpus ?: scheduler_online(scheduler));
    cpuset_subtract(&unseen, &cpus);
    if (cpuset_count(&unseen) == 0)
        return;
    struct affinity_reading *reading = malloc(sizeof(*reading));
    *reading = (struct affinity_reading){
        .task = {.run = affinity_reading_run, .done = affinity_reading_done},
        .watches = job->watch->watches,
        .cpus = cpus,
    };
    memcpy(reading->watch, job->watch->stream.identity.watch, WATCH_ID_LENGTH);
    const struct job_cgroup *cgroup;
    LIST_FOREACH(cgroup, &job->cgroups, link)
        buffer_add(&reading->fds, &(int){fcntl(cgroup->scope->fd, F_DUPFD_CLOEXEC, 0)},
                   sizeof(int));
    worker_submit_for(scheduler->user_worker, &reading->task, job->owner);
}

void job_bind(struct job *job, struct watch *watch)
{
    const struct job_cgroup *cgroup;
    LIST_FOREACH(cgroup, &job->cgroups, link) {
        measurements_add_cgroup(watch, cgroup->scope, false);
        confine(cgroup, watch, true, false);
    }
    job->jobs->tenancy_changed = true;
}

static void cgroup_free(struct job_cgroup *cgroup)
{
    cgroup->job->jobs->tenancy_changed = true;
    LIST_REMOVE(cgroup, link);
    cgroup_monitor_stop(&cgroup->monitor);
    scope_unobserve(&cgroup->observer);
    scope_unref(cgroup->scope);
    free(cgroup->cpus);
    free(cgroup);
}

/* Brings its CPU time up to what the BPF engine read as it went, if that could. Returns whether
 * anything ran in it after its last reading. */
static bool finish_usage(struct job *job, const struct scope *scope, uint64_t *cpu_ns, bool stale)
{
    const struct cgroup_entry *entry = find_cgroup_entry(job, scope);
    if (!entry || !entry->has_usage || entry->usage.cpu_ns < *cpu_ns) {
        job->usage_stale |= stale;
        return stale;
    }
    bool ran = entry->usage.cpu_ns > *cpu_ns + EXIT_TAIL_NS;
    *cpu_ns = entry->usage.cpu_ns;
    return ran;
}

static void on_removed(struct scope_observer *observer)
{
    struct job_cgroup *cgroup = CONTAINER_OF(observer, struct job_cgroup, observer);
    struct job *job = cgroup->job;
    uint64_t ran_ns = accounted_ns(cgroup), read_ns = cgroup->cpu_ns;
    /* The engine tells of a removal before inotify tells of what moved in before it. And a reading
     * from before anything ran is empty too, and is not the last word. */
    bool stale = !cgroup->emptied || ran_ns > cgroup->accounted_ns + EXIT_TAIL_NS || read_ns == 0;
    bool ran = finish_usage(job, cgroup->scope, &cgroup->cpu_ns, stale);
    if (ran && cgroup->cpu_ns == read_ns)
        cgroup->cpu_ns = MAX(read_ns, ran_ns);
    JOB_FOREACH_WATCH(watch, job)
        measurements_lose_cgroup(watch, cgroup->scope, !ran && cgroup->measured);
    job->past_cpu_ns += cgroup->inherited ? 0 : cgroup->cpu_ns;
    uncounted_deduct(job->jobs, cgroup->scope->name, cgroup->cpu_ns);
    job->watch->until_ns = cgroup->scope->died_ns;
    job_time_lose_cgroup(job, cgroup->scope->died_ns ?: monotonic_ns());
    cgroup_free(cgroup);
    note_frozen(job);
    job_check_idle(job);
    job->watch->until_ns = 0;
}

static bool is_within(const char *inner, const char *outer)
{
    const char *rest = skip_prefix(inner, outer);
    return rest && *rest == '/';
}

uint64_t name_bit(const char *name)
{
    unsigned sum = 0;
    for (const char *c = strrchr(name, '/') ?: name; *c; c++)
        sum = sum * 11 + (unsigned char)*c;
    return UINT64_C(1) << sum % 64;
}

void job_note_name(struct job *job, const char *name)
{
    AUTO_BUFFER struct buffer text = {0};
    text_add_utf8(&text, name);
    job->name_bits |= name_bit(name) | name_bit(buffer_text(&text));
    JOB_FOREACH_NAME(known, job)
        if (streq(known, buffer_text(&text)))
            return;
    if (argz_count(job->names, job->names_size) < NAMES_MAX)
        argz_add(&job->names, &job->names_size, buffer_text(&text));
}

static struct job_cgroup *cgroup_new(struct job *job, struct scope *scope)
{
    struct job_cgroup *cgroup = malloc(sizeof(*cgroup));
    *cgroup = (struct job_cgroup){
        .job = job,
        .scope = scope_ref(scope),
        .observer.ended = on_removed,
        .monitor = {scope->scopes, "*/*", DIRECTORIES_MAX, .activity = on_activity},
    };
    LIST_INSERT_HEAD(&job->cgroups, cgroup, link);
    scope_observe(scope, &cgroup->observer);
    job_note_name(job, scope->name);
    /* It listens before the cpuset is read, so that no change falls between the two. */
    if (scope->fd >= 0)
        cgroup_monitor_start(&cgroup->monitor, scope->name);
    return cgroup;
}

void job_add_cgroup(struct job *job, struct scope *scope)
{
    jobs_claim_cgroup(job->jobs, scope);
    /* A cgroup's counts include those below it, so one above cannot be added without doubling. */
    struct job_cgroup *cgroup;
    LIST_FOREACH(cgroup, &job->cgroups, link) {
        bool above = is_within(cgroup->scope->name, scope->name);
        if (above)
            job_gap(job, FLAW_NOT_ATTACHED);
        if (above || cgroup->scope == scope || is_within(scope->name, cgroup->scope->name))
            return;
    }
    cgroup = cgroup_new(job, scope);
    job->n_cgroups++;
    cgroup->inherited = scope->handed_on && cgroup_read_cpu(scope->fd, &cgroup->cpu_ns) == 0;
    if (cgroup->inherited) {
        watch_expect(job->watch, scope, true, cgroup->cpu_ns);
        job->watch->accumulator.flaws |= FLAW_LATE_ATTACH;
        job->usage_stale = true;
    }
    const struct cgroup_entry *entry = find_cgroup_entry(job, scope);
    job_time_gain_cgroup(job, entry && entry->born_ns ? entry->born_ns : monotonic_ns());
    JOB_FOREACH_WATCH(watch, job)
        measurements_add_cgroup(watch, scope, !cgroup->inherited);
    refresh(cgroup, true);
    note_frozen(job);
    if (scope->fd >= 0)
        note_cpus(job);
    job_check_idle(job);
}

void job_list_scopes(const struct job *job, struct buffer *scopes)
{
    const struct job_cgroup *cgroup;
    LIST_FOREACH(cgroup, &job->cgroups, link)
        if (!cgroup->passed && !(job->watch->accumulator.flaws & FLAW_WITHDRAWN))
            buffer_add(scopes, &(struct scope *){scope_ref(cgroup->scope)}, sizeof(struct scope *));
}

bool job_cpu_time(const struct job *job, uint64_t *cpu_ns)
{
    *cpu_ns = job->past_cpu_ns;
    bool final = !job->usage_stale;
    const struct job_cgroup *cgroup;
    LIST_FOREACH(cgroup, &job->cgroups, link) {
        *cpu_ns += cgroup->inherited ? 0 : cgroup->cpu_ns;
        final &= cgroup->emptied;
    }
    return final;
}

bool job_has_cgroup(const struct job *job, const char *name)
{
    const struct job_cgroup *cgroup;
    LIST_FOREACH(cgroup, &job->cgroups, link)
        if ((!name || streq(cgroup->scope->name, name)) && scope_exists(cgroup->scope))
            return true;
    return false;
}

bool job_has_run(const struct job *job)
{
    const struct job_cgroup *cgroup;
    LIST_FOREACH(cgroup, &job->cgroups, link)
        if (cgroup->used)
            return true;
    return false;
}

size_t job_encloses(const struct job *job, const char *name)
{
    const struct job_cgroup *cgroup;
    LIST_FOREACH(cgroup, &job->cgroups, link)
        if (streq(cgroup->scope->name, name) || is_within(name, cgroup->scope->name))
            return strlen(cgroup->scope->name);
    return 0;
}

bool job_has_match(const struct job *job, const struct search_list *searches)
{
    const struct job_cgroup *cgroup;
    LIST_FOREACH(cgroup, &job->cgroups, link)
        if (search_list_matches(searches, cgroup->scope->name, NULL))
            return true;
    JOB_FOREACH_NAME(name, job)
        if (LIST_EMPTY(&job->cgroups) && search_list_matches(searches, name, NULL))
            return true;
    return false;
}

json_t *job_save_cgroups(const struct job *job)
{
    json_t *saved = json_array();
    const struct job_cgroup *cgroup;
    LIST_FOREACH(cgroup, &job->cgroups, link)
        json_array_append_new(saved, json_pack("[o, o, {s:o, s:b}]", scope_save(cgroup->scope),
                                               usage_save(cgroup->cpu_ns), "owner",
                                               json_u64(cgroup->scope->owner), "inherited",
                                               cgroup->inherited));
    return saved;
}

bool job_check_cgroup_owner(struct job *job, struct scope *scope, uid_t before)
{
    struct job_cgroup *cgroup;
    LIST_FOREACH(cgroup, &job->cgroups, link) {
        if (cgroup->scope != scope)
            continue;
        uint64_t cpu_ns = cgroup->cpu_ns;
        cgroup_read_cpu(scope->fd, &cpu_ns);
        cgroup->passed =
            !job_may_keep_cgroup(job->owner, job->hooked, before, scope->owner, cpu_ns);
        scope->handed_on |= cgroup->passed;
        watch_touch(job->watch);
        return cgroup->passed;
    }
    return false;
}

struct scope *job_passed_cgroup(const struct job *job)
{
    const struct job_cgroup *cgroup;
    LIST_FOREACH(cgroup, &job->cgroups, link)
        if (cgroup->passed)
            return scope_ref(cgroup->scope);
    return NULL;
}

static bool has_passed(const struct scope *scope, const json_t *saved_cgroup, uid_t owner,
                       bool hooked)
{
    const json_t *before = json_object_get(json_array_get(saved_cgroup, 2), "owner");
    return scope && !scope->gone && before &&
           !job_may_keep_cgroup(owner, hooked, (uid_t)json_integer_value(before), scope->owner,
                                (uint64_t)json_at(json_array_get(saved_cgroup, 1), 0));
}

bool job_saved_cgroup_passed(struct scopes *scopes, const json_t *saved)
{
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(saved, "cgroups"), i, item) {
        AUTO_SCOPE struct scope *scope = scope_restore(scopes, json_array_get(item, 0), true);
        if (has_passed(scope, item, owner_restore(saved), json_get_bool(saved, "hooked")))
            return true;
    }
    return false;
}

void job_resume_bindings(const struct job *job, struct watch *watch)
{
    const struct job_cgroup *cgroup;
    LIST_FOREACH(cgroup, &job->cgroups, link) {
        if (job->watch->accumulator.flaws & FLAW_WITHDRAWN)
            break;
        measurements_add_cgroup(watch, cgroup->scope, watch == job->watch && !cgroup->inherited);
        watch_expect(watch, cgroup->scope, watch->interrupted, cgroup->cpu_ns);
    }
}

void job_restore_cgroups(struct job *job, const json_t *saved, bool same_boot)
{
    size_t i;
    const json_t *item;
    json_array_foreach(saved, i, item) {
        AUTO_SCOPE struct scope *scope =
            scope_restore(job->jobs->searches.scopes, json_array_get(item, 0), same_boot);
        uint64_t cpu_ns = job_restore_usage(job, scope, json_array_get(item, 1));
        bool inherited = json_get_bool(json_array_get(item, 2), "inherited");
        if (scope)
            jobs_claim_cgroup(job->jobs, scope);
        struct job_cgroup *cgroup =
            scope && scope->kind == SCOPE_CGROUP && !scope->gone ? cgroup_new(job, scope) : NULL;
        if (cgroup) {
            cgroup->cpu_ns = cpu_ns;
            cgroup->inherited = inherited;
            cgroup->passed = has_passed(scope, item, job->owner, job->hooked);
            scope->handed_on |= cgroup->passed;
        } else {
            job->usage_stale |= !scope || !same_boot;
            if (scope && same_boot) {
                finish_usage(job, scope, &cpu_ns, true);
                measurements_add_cgroup(job->watch, scope, !inherited);
                measurements_lose_cgroup(job->watch, scope, false);
                uncounted_deduct(job->jobs, scope->name, cpu_ns);
            }
            job->past_cpu_ns += inherited ? 0 : cpu_ns;
            const struct cgroup_entry *entry = scope ? find_cgroup_entry(job, scope) : NULL;
            job_time_lose_cgroup(job, entry && entry->died_ns ? entry->died_ns : monotonic_ns());
        }
    }
    job_resume_bindings(job, job->watch);
}

void job_dismiss_saved(struct jobs *jobs, const json_t *saved, bool same_boot)
{
    size_t i;
    const json_t *item;
    json_array_foreach(saved, i, item) {
        AUTO_SCOPE struct scope *scope =
            scope_restore(jobs->searches.scopes, json_array_get(item, 0), same_boot);
        if (scope && scope->kind == SCOPE_CGROUP)
            jobs_dismiss(jobs, scope);
    }
}

void job_drop_cgroups(struct job *job, bool dismiss)
{
    struct job_cgroup *cgroup;
    LIST_FOREACH_SAFE(cgroup, &job->cgroups, link) {
        if (dismiss && !cgroup->passed)
            jobs_dismiss(job->jobs, cgroup->scope);
        cgroup_free(cgroup);
    }
}
