#include "daemon/jobs/pause.h"

#include "daemon/base/journal.h"
#include "daemon/jobs/registry.h"
#include "daemon/watch/paused.h"
#include "util/clock.h"
#include "util/units.h"

/* Each pause puts records into other people's watches, so none is free. */
#define CHARGE_MIN_NS NS_PER_S

struct holder {
    struct pause *pause;
    struct scope *scope;
    struct scope_observer observer;
    LIST_ENTRY(holder) link;
};

struct pause {
    struct pauses *pauses;
    struct paused paused;
    char *job; /* or NULL */
    uint64_t run;
    uint64_t since_ns;
    uint64_t deadline_ns; /* 0 for an admin's, and for an automatic one */
    bool needed;          /* an automatic one, in this review */
    sd_event_source *timer;
    size_t n_holders;
    LIST_HEAD(, holder) holders;
    LIST_ENTRY(pause) link;
};

static struct job *job_of(const struct pause *pause)
{
    struct job *job = pause->job ? jobs_find(pause->pauses->jobs, pause->job) : NULL;
    return job && job->run == pause->run ? job : NULL;
}

static void holder_free(struct holder *holder)
{
    holder->pause->n_holders--;
    holder->pause->pauses->unsaved = true;
    scope_unobserve(&holder->observer);
    scope_unref(holder->scope);
    LIST_REMOVE(holder, link);
    free(holder);
}

static void pause_free(struct pause *pause)
{
    struct holder *holder;
    LIST_FOREACH_SAFE(holder, &pause->holders, link)
        holder_free(holder);
    sd_event_source_disable_unref(pause->timer);
    LIST_REMOVE(pause, link);
    free(pause->job);
    free(pause);
}

/* Automatic pauses have no quota that would keep them from filling the journal. */
static void announce(const struct pause *pause, const char *what)
{
    if (pause->paused.automatic)
        return;
    AUTO_BUFFER struct buffer cpus = {0};
    cpuset_format(&pause->paused.cpus, &cpus);
    journal_info("the pause of CPUs %s for uid %u %s", buffer_text(&cpus),
                 (unsigned)pause->paused.uid, what);
}

static void pause_end(struct pause *pause, const char *why)
{
    struct job *job = pause->deadline_ns ? job_of(pause) : NULL;
    if (job) {
        job->paused_ns += MAX(monotonic_ns() - pause->since_ns, CHARGE_MIN_NS);
        watch_touch(job->watch);
    }
    announce(pause, why);
    pause->pauses->unsaved = true;
    watches_unpause(pause->pauses->jobs->watches, &pause->paused);
    pause_free(pause);
}

static void on_holder_gone(struct scope_observer *observer)
{
    struct holder *holder = CONTAINER_OF(observer, struct holder, observer);
    struct pause *pause = holder->pause;
    holder_free(holder);
    if (pause->n_holders == 0)
        pause_end(pause, "is over");
}

static int on_deadline(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *pause)
{
    pause_end(pause, "has reached user_max_pause");
    return 0;
}

static struct holder *find_holder(const struct pause *pause, uint64_t pid)
{
    struct holder *holder;
    LIST_FOREACH(holder, &pause->holders, link)
        if (holder->scope->id == pid)
            break;
    return holder;
}

static int add_holder(struct pause *pause, struct scope *scope, struct error *error)
{
    if (find_holder(pause, scope->id))
        return 0;
    if (pause->n_holders == PAUSE_HOLDERS_MAX)
        return error_set(error, ERROR_QUOTA,
                         "%d processes hold this pause already; run one 'hpcctl pause' round them "
                         "all",
                         PAUSE_HOLDERS_MAX);
    struct holder *holder = malloc(sizeof(*holder));
    *holder = (struct holder){
        .pause = pause, .scope = scope_ref(scope), .observer.ended = on_holder_gone};
    scope_observe(scope, &holder->observer);
    LIST_INSERT_HEAD(&pause->holders, holder, link);
    pause->n_holders++;
    pause->pauses->unsaved = true;
    return 0;
}

/* It has no holder yet, and no effect. */
static struct pause *pause_new(const struct pause *model)
{
    struct pause *pause = malloc(sizeof(*pause));
    *pause = *model;
    pause->job = model->job ? strdup(model->job) : NULL;
    LIST_INSERT_HEAD(&pause->pauses->list, pause, link);
    if (pause->deadline_ns &&
        sd_event_add_time(pause->pauses->jobs->searches.scopes->loop, &pause->timer,
                          CLOCK_MONOTONIC, pause->deadline_ns / NS_PER_US, 1000, on_deadline,
                          pause) < 0)
        pause_free(TAKE(pause));
    return pause;
}

static json_t *describe(const struct pause *pause)
{
    uint64_t now = monotonic_ns();
    json_t *description = paused_describe(&pause->paused);
    json_object_update_new(
        description,
        json_pack("{s:o*, s:o, s:o*}", "job", pause->job ? json_text(pause->job) : NULL,
                  "elapsed_ns", json_u64(now - pause->since_ns), "limit_ns",
                  pause->deadline_ns ? json_u64(pause->deadline_ns - MIN(now, pause->deadline_ns))
                                     : NULL));
    return description;
}

static int choose_cpus(struct pause *model, const struct job *job, bool admin, struct error *error)
{
    struct jobs *jobs = model->pauses->jobs;
    if (!job) {
        /* With those that may come online meanwhile. */
        model->paused.cpus = *scheduler_online(jobs->watches->scheduler);
        struct cpuset present;
        if (sysfs_present(&present) == 0)
            cpuset_unite(&model->paused.cpus, &present);
        return 0;
    }
    struct tenancy tenancy;
    tenancy_survey(&tenancy, jobs);
    model->paused.cpus = admin ? tenancy_given(&tenancy, job) : tenancy_own(&tenancy, job);
    if (!job_has_run(job))
        return error_set(error, ERROR_CONFLICT,
                         "job %s has no CPUs just now; pause from within one of its steps",
                         job->id);
    if (cpuset_count(&model->paused.cpus) == 0)
        return error_set(error, ERROR_DENIED,
                         "job %s has no CPU to itself, and a pause would blind other jobs; ask the "
                         "scheduler for whole cores or a whole node",
                         job->id);
    if (admin)
        return 0;
    uint64_t limit = jobs->config->user_max_pause_ns;
    if (limit == 0)
        return error_set(error, ERROR_DENIED,
                         "only admins may pause here; ask an administrator, who can change "
                         "user_max_pause in hpcd.conf");
    if (job->paused_ns >= limit)
        return error_set(error, ERROR_QUOTA,
                         "job %s has had its %s of pauses; ask for a higher user_max_pause",
                         job->id, label_interval(limit).text);
    model->deadline_ns = model->since_ns + limit - job->paused_ns;
    return 0;
}

int pauses_hold(struct pauses *pauses, struct scope *holder, const struct user *user,
                const struct job *job, json_t **description, struct error *error)
{
    struct pause model = {
        .pauses = pauses,
        .paused.uid = user->uid,
        .job = job ? job->id : NULL,
        .run = job ? job->run : 0,
        .since_ns = monotonic_ns(),
    };
    int r = choose_cpus(&model, job, user->admin, error);
    if (r < 0)
        return r;
    struct pause *pause;
    LIST_FOREACH(pause, &pauses->list, link)
        if (!pause->paused.automatic && pause->paused.uid == user->uid && !pause->job == !job &&
            job_of(pause) == job)
            break;
    bool is_new = !pause;
    pause = pause ?: pause_new(&model);
    r = pause ? add_holder(pause, holder, error)
              : error_set(error, ERROR_FAILED, "cannot set a timer for the pause; try again");
    if (r < 0 && pause && is_new)
        pause_free(pause);
    if (r < 0)
        return r;
    if (is_new) {
        watches_pause(pauses->jobs->watches, &pause->paused);
        announce(pause, "has begun");
    }
    *description = describe(pause);
    return 0;
}

bool pauses_release(struct pauses *pauses, pid_t holder, uid_t uid)
{
    bool any = false;
    struct pause *pause;
    LIST_FOREACH_SAFE(pause, &pauses->list, link) {
        struct holder *found =
            pause->paused.uid == uid ? find_holder(pause, (uint64_t)holder) : NULL;
        any |= found != NULL;
        if (found)
            on_holder_gone(&found->observer);
    }
    return any;
}

void pauses_give_way(struct pauses *pauses, const struct job *job, const struct cpuset *cpus)
{
    struct pause *old;
    LIST_FOREACH(old, &pauses->list, link)
        if (old->paused.automatic && old->run == job->run && job_of(old) == job)
            break;
    if (old && memcmp(&old->paused.cpus, cpus, sizeof(*cpus)) == 0) {
        old->needed = true;
        return;
    }
    struct pause *pause = pause_new(&(struct pause){
        .pauses = pauses,
        .paused = {.cpus = *cpus, .automatic = true},
        .job = job->id,
        .run = job->run,
        .since_ns = old ? old->since_ns : monotonic_ns(),
        .needed = true,
    });
    watches_pause(pauses->jobs->watches, &pause->paused);
    pauses->unsaved = true;
    /* Only now, so that the CPUs that both have stay free. */
    if (old)
        pause_end(old, "is over");
}

uint64_t pauses_come_back(struct pauses *pauses)
{
    uint64_t now = monotonic_ns(), next = 0;
    struct pause *pause;
    LIST_FOREACH_SAFE(pause, &pauses->list, link) {
        uint64_t earliest = pause->since_ns + CHARGE_MIN_NS;
        bool spare = pause->paused.automatic && !pause->needed;
        pause->needed = false;
        if (spare && now >= earliest)
            pause_end(pause, "is over");
        else if (spare)
            next = MIN(next ?: earliest, earliest);
    }
    return next;
}

void pauses_confine(struct pauses *pauses, const struct tenancy *tenancy)
{
    struct pause *pause;
    LIST_FOREACH_SAFE(pause, &pauses->list, link) {
        const struct job *job = job_of(pause);
        struct cpuset kept = job ? tenancy_own(tenancy, job) : (struct cpuset){0};
        cpuset_intersect(&kept, &pause->paused.cpus);
        bool confined = pause->deadline_ns || pause->paused.automatic;
        if (!confined || cpuset_count(&kept) == cpuset_count(&pause->paused.cpus))
            continue;
        if (cpuset_count(&kept) == 0) {
            pause_end(pause, "is over: the job no longer has them to itself");
            continue;
        }
        watches_narrow_pause(pauses->jobs->watches, &pause->paused, &kept);
        pauses->unsaved = true;
    }
}

json_t *pauses_describe(const struct pauses *pauses)
{
    json_t *list = json_array();
    const struct pause *pause;
    LIST_FOREACH(pause, &pauses->list, link)
        json_array_append_new(list, describe(pause));
    return list;
}

json_t *pauses_save(const struct pauses *pauses)
{
    json_t *list = json_array();
    const struct pause *pause;
    LIST_FOREACH(pause, &pauses->list, link) {
        json_t *holders = json_array();
        const struct holder *holder;
        LIST_FOREACH(holder, &pause->holders, link)
            json_array_append_new(holders, scope_save(holder->scope));
        json_t *saved = describe(pause);
        json_object_update_new(saved,
                               json_pack("{s:o, s:o, s:o, s:o}", "run", json_u64(pause->run),
                                         "since_ns", json_u64(pause->since_ns), "deadline_ns",
                                         json_u64(pause->deadline_ns), "holders", holders));
        json_array_append_new(list, saved);
    }
    return list;
}

void pauses_restore(struct pauses *pauses, const json_t *saved)
{
    size_t i;
    const json_t *item;
    json_array_foreach(saved, i, item) {
        struct pause model = {
            .pauses = pauses,
            .paused.uid = (uid_t)json_get_u64(item, "uid"),
            .paused.automatic = json_get_bool(item, "automatic"),
            .job = (char *)json_get_string(item, "job"),
            .run = json_get_u64(item, "run"),
            .since_ns = MIN(json_get_u64(item, "since_ns"), monotonic_ns()),
            .deadline_ns = json_get_u64(item, "deadline_ns"),
        };
        struct pause *pause = cpuset_parse(json_get_text(item, "cpus"), &model.paused.cpus) == 0
                                  ? pause_new(&model)
                                  : NULL;
        const json_t *holders = json_object_get(item, "holders");
        for (size_t h = 0; pause && h < json_array_size(holders); h++) {
            AUTO_SCOPE struct scope *scope =
                scope_restore(pauses->jobs->searches.scopes, json_array_get(holders, h), true);
            struct error error;
            if (scope && !scope->gone && scope->kind == SCOPE_PROCESS)
                add_holder(pause, scope, &error);
        }
        if (pause)
            watches_pause(pauses->jobs->watches, &pause->paused);
    }
}

void pauses_reap(struct pauses *pauses)
{
    struct pause *pause;
    LIST_FOREACH_SAFE(pause, &pauses->list, link)
        if (pause->n_holders == 0 && !pause->paused.automatic)
            pause_end(pause, "is over");
}

void pauses_destroy(struct pauses *pauses)
{
    struct pause *pause;
    LIST_FOREACH_SAFE(pause, &pauses->list, link) {
        LIST_REMOVE(&pause->paused, link);
        pause_free(pause);
    }
}
