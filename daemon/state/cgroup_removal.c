#include "daemon/state/cgroup_removal.h"

#include "daemon/base/journal.h"
#include "util/clock.h"

/* Long enough for many removals to share a save, and for inotify to show what has been made. */
#define SWEEP_DELAY_NS NS_PER_S
#define SLOW_DISK_NS (100 * NS_PER_MS)

static struct scheduler *scheduler_of(const struct cgroup_removal *removal)
{
    return removal->state_writer->jobs->watches->scheduler;
}

static void wake_in(struct cgroup_removal *removal, uint64_t ns)
{
    sd_event_source_set_time(removal->timer, (monotonic_ns() + ns) / NS_PER_US);
    sd_event_source_set_enabled(removal->timer, SD_EVENT_ONESHOT);
}

/* Setting a timer that is due takes it out of the queue, so a busy loop would never get to it. */
static void hasten(struct cgroup_removal *removal)
{
    uint64_t due_us;
    if (sd_event_source_get_time(removal->timer, &due_us) >= 0 &&
        due_us > monotonic_ns() / NS_PER_US)
        wake_in(removal, 0);
}

static void on_saved(struct state_writer_waiter *waiter)
{
    struct cgroup_removal *removal = CONTAINER_OF(waiter, struct cgroup_removal, waiter);
    removal->sweep = SWEEP_UNDER_WAY;
    if (removal->timer)
        wake_in(removal, 0);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct cgroup_removal *removal = data;
    struct cgroup_table *table = &scheduler_of(removal)->engine.cgroup_table;
    if (removal->state_writer->closed)
        return 0;
    if (removal->sweep == SWEEP_DUE) {
        cgroup_removal_catch_up(removal);
        removal->sweep = SWEEP_SAVING;
        cgroup_table_mark(table);
        removal->state_writer->cgroup_table_unsaved = true;
        state_writer_wait(removal->state_writer, &removal->waiter);
    } else if (state_writer_is_behind(removal->state_writer, &removal->waiter)) {
        wake_in(removal, SLOW_DISK_NS);
    } else if (scheduler_of(removal)->engine.ops->sweep(table)) {
        wake_in(removal, NS_PER_MS);
    } else {
        removal->sweep = SWEEP_NONE;
    }
    return 0;
}

static void deliver(struct jobs *jobs, struct cgroup_entry *entry)
{
    struct scopes *scopes = jobs->searches.scopes;
    struct scope *parent = entry->parent ? scope_find_cgroup(scopes, entry->parent->id) : NULL;
    if (parent)
        scope_child_ended(parent);

    bool unseen = !entry->claimed && entry->born_ns && entry->name;
    AUTO_SCOPE struct scope *scope = scope_find_cgroup(scopes, entry->id);
    scope = scope ? scope_ref(scope) : unseen ? scope_unseen(scopes, entry->id, entry->name) : NULL;
    if (!scope)
        return;
    scope->owner = entry->owner;
    scope->died_ns = entry->died_ns;
    if (unseen)
        discovery_recall(jobs, scope);
    /* One on kernel counters is left to inotify, which first tells what happened in it. */
    if (scope->fd < 0 || !LIST_EMPTY(&entry->sources))
        scope_end(scope);
}

void cgroup_removal_catch_up(struct cgroup_removal *removal)
{
    struct scheduler *scheduler = scheduler_of(removal);
    struct cgroup_table *table = &scheduler->engine.cgroup_table;
    struct jobs *jobs = removal->state_writer->jobs;
    if (!table->cgroup_ring || removal->state_writer->closed)
        return;
    if (scheduler->engine.ops->catch_up(&scheduler->engine)) {
        journal_warning("cgroups came and went faster than the BPF engine could note them; jobs "
                        "that may have had one are marked");
        discovery_doubt(jobs);
    }
    table->losing = table->losing && !notifier_is_drained(scheduler->scopes.notifier);
    /* A last task can have left its CPU since the cells were read. */
    scheduler->round += !TAILQ_EMPTY(&table->dying);
    for (struct cgroup_entry *entry; (entry = cgroup_table_next_death(table));)
        deliver(jobs, entry);
    if (removal->sweep == SWEEP_NONE && cgroup_table_needs_sweep(table)) {
        removal->sweep = SWEEP_DUE;
        wake_in(removal, SWEEP_DELAY_NS);
    }
    if (removal->sweep == SWEEP_DUE && cgroup_table_is_pressed(table))
        hasten(removal);
}

int cgroup_removal_init(struct cgroup_removal *removal, struct state_writer *state_writer,
                        sd_event *loop)
{
    removal->state_writer = state_writer;
    removal->waiter.saved = on_saved;
    return sd_event_add_time(loop, &removal->timer, CLOCK_MONOTONIC, UINT64_MAX, 1000, on_timer,
                             removal);
}

void cgroup_removal_destroy(struct cgroup_removal *removal)
{
    removal->timer = sd_event_source_disable_unref(removal->timer);
}
