#include "daemon/state/cgroup_removal.h"

#include "daemon/base/journal.h"
#include "util/clock.h"

/* Long enough for many removals to share a save, and for inotify to show what has been made. */
#define SWEEP_DELAY_NS NS_PER_S
#define SLOW_DISK_NS (100 * NS_PER_MS)

static struct scheduler *scheduler_of(const struct cgroup_removal *cgroup_removal)
{
    return cgroup_removal->state_writer->jobs->watches->scheduler;
}

static void wake_in(struct cgroup_removal *cgroup_removal, uint64_t ns)
{
    sd_event_source_set_time(cgroup_removal->timer, (monotonic_ns() + ns) / NS_PER_US);
    sd_event_source_set_enabled(cgroup_removal->timer, SD_EVENT_ONESHOT);
}

/* Setting a timer that is due takes it out of the queue, so a busy loop would never get to it. */
static void hasten(struct cgroup_removal *cgroup_removal)
{
    uint64_t due_us;
    if (sd_event_source_get_time(cgroup_removal->timer, &due_us) >= 0 &&
        due_us > monotonic_ns() / NS_PER_US)
        wake_in(cgroup_removal, 0);
}

static void on_saved(struct state_writer_waiter *waiter)
{
    struct cgroup_removal *cgroup_removal = CONTAINER_OF(waiter, struct cgroup_removal, waiter);
    cgroup_removal->sweep = SWEEP_UNDER_WAY;
    if (cgroup_removal->timer)
        wake_in(cgroup_removal, 0);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct cgroup_removal *cgroup_removal = data;
    struct cgroup_table *cgroup_table = &scheduler_of(cgroup_removal)->engine.cgroup_table;
    if (cgroup_removal->state_writer->closed)
        return 0;
    if (cgroup_removal->sweep == SWEEP_DUE) {
        cgroup_removal_catch_up(cgroup_removal);
        cgroup_removal->sweep = SWEEP_SAVING;
        cgroup_table_mark(cgroup_table);
        cgroup_removal->state_writer->cgroup_table_unsaved = true;
        state_writer_wait(cgroup_removal->state_writer, &cgroup_removal->waiter);
    } else if (state_writer_is_behind(cgroup_removal->state_writer, &cgroup_removal->waiter)) {
        wake_in(cgroup_removal, SLOW_DISK_NS);
    } else if (cgroup_table_sweep(cgroup_table)) {
        wake_in(cgroup_removal, NS_PER_MS);
    } else {
        cgroup_removal->sweep = SWEEP_NONE;
    }
    return 0;
}

static void deliver(struct jobs *jobs, struct cgroup_entry *cgroup_entry)
{
    struct scopes *scopes = jobs->searches.scopes;
    struct scope *parent =
        cgroup_entry->parent ? scope_find_cgroup(scopes, cgroup_entry->parent->id) : NULL;
    if (parent)
        scope_child_ended(parent);

    bool unseen = !cgroup_entry->claimed && cgroup_entry->born_ns && cgroup_entry->name;
    AUTO_SCOPE struct scope *scope = scope_find_cgroup(scopes, cgroup_entry->id);
    scope = scope    ? scope_ref(scope)
            : unseen ? scope_unseen(scopes, cgroup_entry->id, cgroup_entry->name)
                     : NULL;
    if (!scope)
        return;
    scope->owner = cgroup_entry->owner;
    scope->died_ns = cgroup_entry->died_ns;
    if (unseen)
        discovery_recall(jobs, scope);
    /* One on kernel counters is left to inotify, which first tells what happened in it. */
    if (scope->fd < 0 || !LIST_EMPTY(&cgroup_entry->bpf_sources))
        scope_end(scope);
}

void cgroup_removal_catch_up(struct cgroup_removal *cgroup_removal)
{
    struct scheduler *scheduler = scheduler_of(cgroup_removal);
    struct cgroup_table *cgroup_table = &scheduler->engine.cgroup_table;
    struct jobs *jobs = cgroup_removal->state_writer->jobs;
    if (!cgroup_table->cgroup_ring || cgroup_removal->state_writer->closed)
        return;
    cgroup_table_learn(cgroup_table);
    struct counter_set *counter_set;
    LIST_FOREACH(counter_set, &scheduler->engine.counter_sets, link)
        if (counter_set->state == COUNTER_SET_READY)
            counter_set_learn(counter_set);
    if (cgroup_table_check_loss(cgroup_table, scheduler->scopes.fs.fd)) {
        journal_warning("cgroups came and went faster than the BPF engine could note them; jobs "
                        "that may have had one are marked");
        discovery_doubt(jobs);
    }
    cgroup_table->losing = cgroup_table->losing && !notifier_is_drained(scheduler->scopes.notifier);
    /* A last task can have left its CPU since the cells were read. */
    scheduler->round += !TAILQ_EMPTY(&cgroup_table->dying);
    for (struct cgroup_entry *cgroup_entry; (cgroup_entry = cgroup_table_next_death(cgroup_table));)
        deliver(jobs, cgroup_entry);
    if (cgroup_removal->sweep == SWEEP_NONE && cgroup_table_needs_sweep(cgroup_table)) {
        cgroup_removal->sweep = SWEEP_DUE;
        wake_in(cgroup_removal, SWEEP_DELAY_NS);
    }
    if (cgroup_removal->sweep == SWEEP_DUE && cgroup_table_is_pressed(cgroup_table))
        hasten(cgroup_removal);
}

int cgroup_removal_init(struct cgroup_removal *cgroup_removal, struct state_writer *state_writer,
                        sd_event *loop)
{
    cgroup_removal->state_writer = state_writer;
    cgroup_removal->waiter.saved = on_saved;
    return sd_event_add_time(loop, &cgroup_removal->timer, CLOCK_MONOTONIC, UINT64_MAX, 1000,
                             on_timer, cgroup_removal);
}

void cgroup_removal_destroy(struct cgroup_removal *cgroup_removal)
{
    cgroup_removal->timer = sd_event_source_disable_unref(cgroup_removal->timer);
}
