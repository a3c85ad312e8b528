#include "daemon/jobs/aftermath.h"

#include "daemon/journal.h"
#include "util/clock.h"

/* Long enough for many removals to share a save, and for inotify to show what has been made. */
#define SWEEP_DELAY_NS NS_PER_S
#define SLOW_DISK_NS (100 * NS_PER_MS)

static struct scheduler *scheduler_of(const struct aftermath *aftermath)
{
    return aftermath->keeper->jobs->watches->scheduler;
}

static void wake_in(struct aftermath *aftermath, uint64_t ns)
{
    sd_event_source_set_time(aftermath->timer, (monotonic_ns() + ns) / NS_PER_US);
    sd_event_source_set_enabled(aftermath->timer, SD_EVENT_ONESHOT);
}

/* Setting a timer that is due takes it out of the queue, so a busy loop would never get to it. */
static void hasten(struct aftermath *aftermath)
{
    uint64_t due_us;
    if (sd_event_source_get_time(aftermath->timer, &due_us) >= 0 &&
        due_us > monotonic_ns() / NS_PER_US)
        wake_in(aftermath, 0);
}

static void on_saved(struct keeper_waiter *waiter)
{
    struct aftermath *aftermath = CONTAINER_OF(waiter, struct aftermath, waiter);
    aftermath->sweep = SWEEP_UNDER_WAY;
    if (aftermath->timer)
        wake_in(aftermath, 0);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct aftermath *aftermath = data;
    struct census *census = &scheduler_of(aftermath)->engine.census;
    if (aftermath->keeper->closed)
        return 0;
    if (aftermath->sweep == SWEEP_DUE) {
        aftermath_catch_up(aftermath);
        aftermath->sweep = SWEEP_SAVING;
        census_mark(census);
        aftermath->keeper->census_unsaved = true;
        keeper_wait(aftermath->keeper, &aftermath->waiter);
    } else if (keeper_is_behind(aftermath->keeper, &aftermath->waiter)) {
        wake_in(aftermath, SLOW_DISK_NS);
    } else if (census_sweep(census)) {
        wake_in(aftermath, NS_PER_MS);
    } else {
        aftermath->sweep = SWEEP_NONE;
    }
    return 0;
}

static void deliver(struct jobs *jobs, struct resident *resident)
{
    struct scopes *scopes = jobs->searches.scopes;
    struct scope *parent =
        resident->parent ? scope_find_cgroup(scopes, resident->parent->id) : NULL;
    if (parent)
        scope_child_ended(parent);

    bool unseen = !resident->claimed && resident->born_ns && resident->name;
    AUTO_SCOPE struct scope *scope = scope_find_cgroup(scopes, resident->id);
    scope = scope    ? scope_ref(scope)
            : unseen ? scope_unseen(scopes, resident->id, resident->name)
                     : NULL;
    if (!scope)
        return;
    scope->owner = resident->owner;
    scope->died_ns = resident->died_ns;
    if (unseen)
        discovery_recall(jobs, scope);
    /* One on kernel counters is left to inotify, which first tells what happened in it. */
    if (scope->fd < 0 || !LIST_EMPTY(&resident->views))
        scope_end(scope);
}

void aftermath_catch_up(struct aftermath *aftermath)
{
    struct scheduler *scheduler = scheduler_of(aftermath);
    struct census *census = &scheduler->engine.census;
    struct jobs *jobs = aftermath->keeper->jobs;
    if (!census->births || aftermath->keeper->closed)
        return;
    census_learn(census);
    struct bank *bank;
    LIST_FOREACH(bank, &scheduler->engine.banks, link)
        if (bank->state == BANK_READY)
            bank_learn(bank);
    if (census_check_loss(census, scheduler->scopes.fs.fd)) {
        journal_warning("cgroups came and went faster than the BPF engine could note them; jobs "
                        "that may have had one are marked");
        discovery_doubt(jobs);
    }
    census->losing = census->losing && !notifier_is_drained(scheduler->scopes.notifier);
    /* A last task can have left its CPU since the cells were read. */
    scheduler->round += !TAILQ_EMPTY(&census->dying);
    for (struct resident *resident; (resident = census_next_death(census));)
        deliver(jobs, resident);
    if (aftermath->sweep == SWEEP_NONE && census_needs_sweep(census)) {
        aftermath->sweep = SWEEP_DUE;
        wake_in(aftermath, SWEEP_DELAY_NS);
    }
    if (aftermath->sweep == SWEEP_DUE && census_is_pressed(census))
        hasten(aftermath);
}

int aftermath_init(struct aftermath *aftermath, struct keeper *keeper, sd_event *loop)
{
    aftermath->keeper = keeper;
    aftermath->waiter.saved = on_saved;
    return sd_event_add_time(loop, &aftermath->timer, CLOCK_MONOTONIC, UINT64_MAX, 1000, on_timer,
                             aftermath);
}

void aftermath_destroy(struct aftermath *aftermath)
{
    aftermath->timer = sd_event_source_disable_unref(aftermath->timer);
}
