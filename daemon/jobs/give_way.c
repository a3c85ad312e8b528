#include "daemon/jobs/give_way.h"

#include "daemon/base/priority.h"
#include "daemon/jobs/registry.h"
#include "daemon/source/foreign.h"
#include "util/clock.h"

struct job_events {
    struct job *job;
    struct buffer events;
};

/* Maps the id of each job's cgroups, which `scopes` holds, to its place in `all`. */
static void index_jobs(struct jobs *jobs, struct job_events *all, struct buffer *scopes,
                       struct map *by_cgroup)
{
    struct job *job;
    TAILQ_FOREACH(job, &jobs->list, link) {
        size_t at = scopes->size;
        job_list_scopes(job, scopes);
        for (all->job = job; at < scopes->size; at += sizeof(struct scope *))
            map_put(by_cgroup, OBJECT_KEY((*(struct scope **)(scopes->data + at))->id), all);
        all++;
    }
}

static void sort_by_job(struct jobs *jobs, const struct buffer *events, struct job_events *all)
{
    AUTO_BUFFER struct buffer scopes = {0};
    struct map by_cgroup = {0};
    index_jobs(jobs, all, &scopes, &by_cgroup);
    for (size_t at = 0; at < events->size; at += sizeof(struct foreign_event)) {
        const struct foreign_event *event = (const struct foreign_event *)(events->data + at);
        struct job_events *own = NULL;
        for (size_t i = 0; i < FOREIGN_DEPTH_MAX && event->cgroups[i]; i++)
            own = map_get(&by_cgroup, OBJECT_KEY(event->cgroups[i])) ?: own;
        if (own)
            buffer_add(&own->events, event, sizeof(*event));
    }
    map_free(&by_cgroup, NULL);
    for (size_t at = 0; at < scopes.size; at += sizeof(struct scope *))
        scope_unref(*(struct scope **)(scopes.data + at));
}

static void pause_where_needed(struct jobs *jobs, const struct buffer *events)
{
    size_t n = jobs->n;
    AUTO_FREE struct job_events *all = array_new(n, sizeof(*all));
    sort_by_job(jobs, events, all);
    /* The kernel can be slow to tell that a process has entered a cgroup. */
    for (size_t i = 0; i < n; i++)
        if (all[i].events.size > 0 && !job_has_run(all[i].job))
            job_poll(all[i].job, false);
    struct multiplexer *mux = &jobs->watches->scheduler->multiplexer;
    multiplexer_settle(mux);
    struct tenancy tenancy;
    tenancy_survey(&tenancy, jobs);
    for (size_t i = 0; i < n; i++) {
        if (all[i].events.size == 0)
            continue;
        struct cpuset own = tenancy_own(&tenancy, all[i].job);
        if (!foreign_events_fit(mux, &jobs->give_way.measured,
                                (const struct foreign_event *)all[i].events.data,
                                all[i].events.size / sizeof(struct foreign_event), &own))
            pauses_give_way(&jobs->pauses, all[i].job, &own);
        buffer_free(&all[i].events);
    }
}

/* Returns when another is due although nothing changes, or 0. */
static uint64_t review(struct give_way *give_way)
{
    struct jobs *jobs = give_way->jobs;
    AUTO_BUFFER struct buffer events = {0};
    if (give_way->wake && give_way->list(give_way->context, &events) < 0)
        return monotonic_ns() + NS_PER_S;
    give_way->any_events = events.size > 0;
    if (give_way->any_events && jobs->n > 0)
        pause_where_needed(jobs, &events);
    return pauses_come_back(&jobs->pauses);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct give_way *give_way = data;
    give_way->stale = true;
    give_way_settle(give_way);
    return 0;
}

static void review_at(struct give_way *give_way, uint64_t ns)
{
    give_way->timer = sd_event_source_disable_unref(give_way->timer);
    if (ns)
        sd_event_add_time(give_way->jobs->searches.scopes->loop, &give_way->timer, CLOCK_MONOTONIC,
                          ns / NS_PER_US + 1, 1000, on_timer, give_way);
}

void give_way_settle(struct give_way *give_way)
{
    const struct multiplexer *mux = &give_way->jobs->watches->scheduler->multiplexer;
    if (!give_way->stale && !(give_way->any_events && give_way->generation != mux->generation))
        return;
    uint64_t now = monotonic_ns(), cpu_before = thread_cpu_ns();
    const uint64_t credit_ns = GIVE_WAY_SHARE * GIVE_WAY_BURST_NS;
    if (give_way->paid_ns <= now + credit_ns) {
        review_at(give_way, review(give_way));
        give_way->paid_ns =
            MAX(give_way->paid_ns, now) + GIVE_WAY_SHARE * (thread_cpu_ns() - cpu_before);
        if (give_way->wake)
            sd_event_source_set_enabled(give_way->wake, SD_EVENT_ONESHOT);
    } else {
        review_at(give_way, give_way->paid_ns - credit_ns);
    }
    give_way->stale = false;
    give_way->generation = mux->generation;
}

/* The program is about to start counting, so this does not wait for the end of the iteration. */
static int on_wake(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                   void *give_way)
{
    return on_timer(NULL, 0, give_way);
}

int give_way_start(struct give_way *give_way, int fd, foreign_lister *list, void *context,
                   struct error *error)
{
    give_way->wake = sd_event_source_disable_unref(give_way->wake);
    int r = sd_event_add_io(give_way->jobs->searches.scopes->loop, &give_way->wake, fd, EPOLLIN,
                            on_wake, give_way);
    if (r < 0)
        return error_system(error, r, "cannot wait for other programs' counters");
    sd_event_source_set_priority(give_way->wake, PRIORITY_KERNEL);
    sd_event_source_set_enabled(give_way->wake, SD_EVENT_ONESHOT);
    give_way->list = list;
    give_way->context = context;
    give_way->stale = true;
    return 0;
}

void give_way_stop(struct give_way *give_way, const struct error *why)
{
    give_way->wake = sd_event_source_disable_unref(give_way->wake);
    give_way->absence = *why;
    give_way->stale = true;
}

void give_way_destroy(struct give_way *give_way)
{
    give_way->wake = sd_event_source_disable_unref(give_way->wake);
    give_way->timer = sd_event_source_disable_unref(give_way->timer);
    map_free(&give_way->measured, free);
    give_way->stale = give_way->any_events = false;
}

json_t *give_way_describe(const struct give_way *give_way)
{
    return json_pack("{s:b, s:o*}", "on", give_way->wake != NULL, "reason",
                     give_way->wake ? NULL : json_text(give_way->absence.text));
}
