#include "daemon/watch/audit.h"

#include <fcntl.h>
#include <linux/perf_event.h>

#include "daemon/base/numbers.h"
#include "daemon/base/proc.h"
#include "daemon/watch/lost.h"
#include "daemon/watch/measurements.h"
#include "daemon/watch/tick_driver.h"
#include "util/clock.h"
#include "util/json_write.h"

#define NAMES_MAX 16
/* The last reading is taken on the loop, so it is left out for a larger tree. */
#define LAST_TASKS_MAX 256

/* Readings come after a share of the watch's age, or often while work is being missed; but they
 * never take more than a small part of a CPU. */
#define PERIOD_MIN_NS (10 * NS_PER_MS)
#define PERIOD_MAX_NS (10 * NS_PER_S)
#define AGE_SHARE 4
#define COST_FACTOR 200

#define TASK_FLAWS                                                                      \
    (FLAW_ATTACH_RACE | FLAW_NOT_PERMITTED | FLAW_PRIVILEGED_EXEC | FLAW_LOST_PROGRAM | \
     FLAW_MISSED_WORK)

/* Those that leave no hole in the time that is compared, and so explain none. */
#define OTHER_FLAWS (FLAW_PAUSED | FLAW_NOT_SCHEDULED | FLAW_RESTART)

/* Since the process began, or as a difference since the watch did. */
struct figures {
    uint64_t cpu_ns;
    uint64_t system_ns;
    uint64_t minor_faults;
    uint64_t major_faults;
    uint64_t exits_ns; /* see exits_ns(); the difference is by how much that has fallen */
};

struct tree_reading {
    enum usage_bound bound;
    size_t max_tasks;
    int result;
    struct tree_usage usage;
    uint64_t interrupted_ns; /* read only for a base */
    uint64_t time_ns, cost_ns;
};

/* It outlasts its watch while a worker is reading for it. */
struct audit {
    struct watch *watch; /* NULL once that has gone */
    struct user user;
    pid_t pid;
    uint64_t birth;
    struct lost *lost;
    json_t *names;
    bool started, ready, stopped;

    bool has_base;
    bool own_base; /* and not an earlier daemon's */
    bool awaits_exec;
    struct figures base, most;
    uint64_t base_counted_ns;
    uint64_t base_accounted_ns, base_interrupted_ns; /* not saved */
    uint64_t missed_ns;
    uint64_t earlier_ns; /* the part of that from before this base */
    uint64_t excess_ns;  /* the most that has been missed beyond the slack */
    bool missing;        /* that rose at the last reading */
    uint64_t switches, live_switches;
    uint64_t checked_ns;   /* when the accounting was last read */
    uint64_t unchecked_ns; /* the stretch after that, if no ring covered it either */

    sd_event_source *timer;
    uint64_t start_ns;
    struct task task;
    bool busy;
    struct tree_reading reading; /* the worker's while it is busy */
    struct tree_reading last;
};

static void read_tree(const struct audit *audit, struct tree_reading *reading)
{
    uint64_t before = thread_cpu_ns();
    struct tree_usage again;
    if (reading->bound == USAGE_AT_MOST)
        reading->interrupted_ns = proc_interrupted_ns();
    reading->time_ns = monotonic_ns();
    reading->result = proc_tree_usage(audit->pid, &audit->user, reading->bound, reading->max_tasks,
                                      &reading->usage);
    /* The kernel's list of children can skip one while another exits. */
    if (reading->result == 0 && reading->bound == USAGE_AT_MOST && reading->usage.n_tasks > 1 &&
        proc_tree_usage(audit->pid, &audit->user, USAGE_AT_MOST, TASKS_MAX, &again) == 0 &&
        again.cpu_ns > reading->usage.cpu_ns)
        reading->usage = again;
    if (proc_start_time(audit->pid) != audit->birth)
        reading->result = -ESRCH;
    reading->cost_ns = thread_cpu_ns() - before;
}

static bool is_on_every_cpu(const struct plan *plan, size_t e)
{
    for (size_t p = 0; p < plan->n_parts; p++)
        if (plan->parts[p].counter_of[e] < 0)
            return false;
    return true;
}

/* An event's time enabled is its tasks' time on a CPU, whether it had a counter or not. Nothing is
 * collected, since a tick driver may have earlier readings still to come. */
static struct reading read_event(const struct watch *watch, size_t e)
{
    const struct accumulator *accumulator = &watch->accumulator;
    struct reading sum = {.value = accumulator->totals[e].count,
                          .enabled = accumulator->totals[e].enabled};
    for (size_t i = 0; !watch->options.per_thread && i < accumulator->n_slots; i++) {
        sum.value += accumulator->slots[i].pending[e].count;
        sum.enabled += accumulator->slots[i].pending[e].enabled;
    }
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &accumulator->cursors, link) {
        for (size_t row = 0; !watch->options.per_thread && row < cursor->n_rows; row++) {
            if (cursor->slots[row] < 0 || cursor->counters[e] < 0)
                continue;
            const struct reading *position =
                &cursor->positions[row * accumulator->plan->list.n + e];
            const struct reading *now =
                &cursor->source->readings[row * cursor->source->part->n_counters +
                                          (size_t)cursor->counters[e]];
            sum.value += excess(now->value, position->value);
            sum.enabled += excess(now->enabled, position->enabled);
        }
    }
    return sum;
}

/* Returns false if the counters cannot tell, as when they are kept to some of the CPUs. */
static bool read_counters(struct audit *audit, uint64_t *counted_ns)
{
    struct watch *watch = audit->watch;
    struct scheduler *scheduler = watch->watches->scheduler;
    if (watch->options.cpus)
        CPUSET_FOREACH(cpu, scheduler_online(scheduler))
            if (!cpuset_has(watch->options.cpus, cpu))
                return false;
    scheduler->round++;
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &watch->accumulator.cursors, link)
        if (!watch->options.per_thread && source_refresh(cursor->source, scheduler->round) < 0)
            return false;

    const struct plan *plan = watch->accumulator.plan;
    bool known = false;
    *counted_ns = 0;
    for (size_t e = 0; e < plan->list.n; e++) {
        if (!is_on_every_cpu(plan, e))
            continue;
        const struct event_code *code = &plan->list.events[e].code;
        struct reading sum = read_event(watch, e);
        if (code->type == PERF_TYPE_SOFTWARE && code->config == PERF_COUNT_SW_CONTEXT_SWITCHES)
            audit->switches = MAX(audit->switches, sum.value);
        *counted_ns = MAX(*counted_ns, sum.enabled);
        known = true;
    }
    return known;
}

/* How long a running task's time can go unaccounted: a tick, or a second on a CPU that has none. */
static uint64_t accounting_delay_ns(void)
{
    struct cpuset tickless;
    return cpuset_read(AT_FDCWD, "/sys/devices/system/cpu/nohz_full", &tickless) == 0 &&
                   cpuset_count(&tickless) > 0
               ? NS_PER_S
               : 10 * NS_PER_MS;
}

/* A bound on the uncounted time that ending the tasks would take. For those that are older than the
 * watch, neither their faults nor their system time, which comes in whole ticks, allows for it. */
static uint64_t exits_ns(const struct tree_usage *usage)
{
    return usage->n_alive * 500 * NS_PER_US + usage->pages * 2 * NS_PER_US;
}

static void set_base(struct audit *audit, const struct tree_reading *reading, uint64_t counted_ns)
{
    const struct tree_usage *usage = &reading->usage;
    size_t cpus = cpuset_count(scheduler_online(audit->watch->watches->scheduler));
    uint64_t unread_ns = accounting_delay_ns() + (monotonic_ns() - reading->time_ns);
    audit->base = (struct figures){
        .cpu_ns = usage->cpu_ns + MIN(usage->n_active, cpus) * unread_ns +
                  proc_ticks_ns(2 * usage->n_reapers),
        .system_ns = usage->system_ns,
        .minor_faults = usage->minor_faults,
        .major_faults = usage->major_faults,
        .exits_ns = exits_ns(usage),
    };
    /* A watch that begins drops what has been counted before. */
    audit->base_counted_ns = audit->watch->stream.begun ? counted_ns : 0;
    audit->base_accounted_ns = usage->cpu_ns;
    audit->base_interrupted_ns = reading->interrupted_ns ?: audit->base_interrupted_ns;
    audit->earlier_ns = audit->missed_ns;
    audit->excess_ns = 0;
    audit->has_base = audit->own_base = true;
    watch_touch(audit->watch);
}

static void add_name(struct audit *audit, const char *name)
{
    json_auto_t *text = json_text(name);
    if (json_has_text(audit->names, json_string_value(text)))
        return;
    json_append_once(audit->names, name, NAMES_MAX);
    watch_touch(audit->watch);
}

static bool has_row(const struct watch *watch, pid_t pid)
{
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &watch->accumulator.cursors, link)
        for (size_t row = 0; row < cursor->n_rows; row++)
            if (cursor->source->rows[row].tid == pid)
                return true;
    return false;
}

/* For programs that were lost where no ring saw it. What they start in turn is not named. */
static void name_closed(struct audit *audit, const struct tree_usage *usage)
{
    for (const struct closed_process *one = usage->closed; one < usage->closed + usage->n_closed;
         one++) {
        bool inner = false;
        for (size_t i = 0; i < usage->n_closed; i++)
            inner |= usage->closed[i].pid == one->parent;
        if (!inner && (one->pid == audit->pid || !has_row(audit->watch, one->pid)))
            add_name(audit, one->name);
    }
}

static unsigned flaws_of(const struct watch *watch)
{
    unsigned flaws = watch->accumulator.flaws;
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &watch->accumulator.cursors, link)
        flaws |= cursor->source->flaws;
    return flaws;
}

/* A sample becomes a gap while work is being missed. */
static void before_sample(struct watch *watch)
{
    const struct audit *audit = attachment_get(watch, &attachment_audit);
    unsigned flaws = audit->missing ? flaws_of(watch) & TASK_FLAWS : 0;
    if (!watch->options.per_thread)
        watch->accumulator.short_by |= flaws & -flaws;
}

static void compare(struct audit *audit, const struct tree_usage *usage, uint64_t counted_ns)
{
    struct watch *watch = audit->watch;
    struct figures *most = &audit->most;
    uint64_t cpu_ns = excess(usage->cpu_ns, audit->base.cpu_ns);
    most->cpu_ns = MAX(most->cpu_ns, cpu_ns);
    most->system_ns = MAX(most->system_ns, excess(usage->system_ns, audit->base.system_ns));
    most->minor_faults =
        MAX(most->minor_faults, excess(usage->minor_faults, audit->base.minor_faults));
    most->major_faults =
        MAX(most->major_faults, excess(usage->major_faults, audit->base.major_faults));
    most->exits_ns = MAX(most->exits_ns, excess(audit->base.exits_ns, exits_ns(usage)));

    uint64_t missed_ns = excess(cpu_ns, excess(counted_ns, audit->base_counted_ns));
    uint64_t excess_ns =
        excess(missed_ns, most->exits_ns + uncounted_slack_ns(most->system_ns, audit->switches,
                                                              most->minor_faults));
    audit->missed_ns = MAX(audit->missed_ns, audit->earlier_ns + missed_ns);
    audit->missing = excess_ns > audit->excess_ns;
    audit->excess_ns = MAX(audit->excess_ns, excess_ns);
    if (audit->missing && !(flaws_of(watch) & ~OTHER_FLAWS)) {
        watch->accumulator.flaws |= FLAW_MISSED_WORK;
        watch_touch(watch);
    }
    before_sample(watch);
}

/* The other way round: what the counters have beyond the accounting was done by orphans. */
static bool lacks_orphans(const struct audit *audit, const struct tree_reading *reading,
                          uint64_t counted_ns)
{
    const struct tree_usage *usage = &reading->usage;
    size_t cpus = cpuset_count(scheduler_online(audit->watch->watches->scheduler));
    uint64_t unread_ns = accounting_delay_ns() + (monotonic_ns() - reading->time_ns);
    uint64_t accounted_ns = excess(usage->cpu_ns, audit->base_accounted_ns) +
                            MIN(usage->n_active, cpus) * unread_ns +
                            proc_ticks_ns(2 * usage->n_reapers + 2);
    uint64_t more_ns = excess(excess(counted_ns, audit->base_counted_ns), accounted_ns);
    return more_ns > 0 && more_ns > excess(proc_interrupted_ns(), audit->base_interrupted_ns);
}

static void take_reading(struct audit *audit, const struct tree_reading *reading)
{
    struct watch *watch = audit->watch;
    const struct tree_usage *usage = &reading->usage;
    uint64_t counted_ns;
    watch->tick_timer.cost_ns += reading->cost_ns;
    if (reading->result < 0)
        return;
    bool followed = lost_has_seen_all(audit->lost, audit->checked_ns);
    audit->checked_ns = reading->time_ns;
    audit->switches += audit->has_base ? excess(usage->switches, audit->live_switches) : 0;
    audit->live_switches = usage->switches;
    if (read_counters(audit, &counted_ns)) {
        /* Work before the exec that starts the counters is not the watch's. But a new base would
         * hide any program that was lost unseen since. */
        bool early = audit->awaits_exec && json_array_size(audit->names) == 0 &&
                     (followed || counted_ns == 0);
        audit->awaits_exec &= counted_ns == 0;
        if (reading->bound == USAGE_AT_MOST || early)
            set_base(audit, reading, counted_ns);
        else if (audit->has_base)
            compare(audit, usage, counted_ns);
        if (audit->stopped && audit->own_base && lacks_orphans(audit, reading, counted_ns))
            measurements_lack_processes(watch);
    }
    if (audit->missing || flaws_of(watch) & FLAW_NOT_PERMITTED)
        name_closed(audit, usage);
}

static void reading_run(struct task *task)
{
    struct audit *audit = CONTAINER_OF(task, struct audit, task);
    read_tree(audit, &audit->reading);
}

static void plan_reading(struct audit *audit)
{
    uint64_t now = monotonic_ns();
    uint64_t period = audit->missing ? 0 : MIN((now - audit->start_ns) / AGE_SHARE, PERIOD_MAX_NS);
    period = MAX(period, MAX(PERIOD_MIN_NS, COST_FACTOR * audit->reading.cost_ns));
    sd_event_source_set_time(audit->timer, (now + period) / NS_PER_US);
    sd_event_source_set_enabled(audit->timer, SD_EVENT_ONESHOT);
}

static void reading_done(struct task *task)
{
    struct audit *audit = CONTAINER_OF(task, struct audit, task);
    struct watch *watch = audit->watch;
    audit->busy = false;
    if (!watch) {
        free(audit);
        return;
    }
    if (!audit->stopped)
        take_reading(audit, &audit->reading);
    /* Counts by thread are known only at ticks, so they are checked once, at the end. */
    if (audit->timer && !audit->stopped && !watch->options.per_thread)
        plan_reading(audit);
    if (audit->ready) {
        ticker_note_routine(&watch->watches->ticker);
        return;
    }
    audit->ready = true;
    watch_check_settled(watch);
}

/* Only the first, which a request waits for, may go ahead of users' work. */
static void submit_reading(struct audit *audit)
{
    struct scheduler *scheduler = audit->watch->watches->scheduler;
    audit->reading = (struct tree_reading){
        .bound = audit->has_base ? USAGE_AT_LEAST : USAGE_AT_MOST, .max_tasks = TASKS_MAX};
    audit->task = (struct task){.run = reading_run, .done = reading_done};
    audit->busy = true;
    if (audit->ready)
        worker_submit_for(scheduler->user_worker, &audit->task, audit->user.uid);
    else
        scheduler_submit(scheduler, &audit->user, &audit->task);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    struct audit *audit = context;
    ticker_note_routine(&audit->watch->watches->ticker);
    if (!audit->busy && !audit->stopped)
        submit_reading(audit);
    return 0;
}

static void on_followed(struct watch *watch)
{
    submit_reading(attachment_get(watch, &attachment_audit));
}

static void on_found(struct watch *watch, const char *name)
{
    struct audit *audit = attachment_get(watch, &attachment_audit);
    add_name(audit, name);
    audit->start_ns = monotonic_ns();
    if (audit->timer && audit->ready && !audit->busy && !watch->options.per_thread)
        plan_reading(audit);
}

static void attach(struct watch *watch, enum reach reach)
{
    if (reach != REACH_PROCESS)
        return;
    struct audit *audit = malloc(sizeof(*audit));
    *audit = (struct audit){.watch = watch, .user = watch->user, .names = json_array()};
    attachment_set(watch, &attachment_audit, audit);
}

/* A base is of no use once the counters that went with it have been lost. */
static bool has_sound_base(const struct audit *audit)
{
    return audit->has_base && (audit->own_base || !audit->watch->interrupted);
}

/* The first call starts it. */
static bool is_ready(struct watch *watch)
{
    struct audit *audit = attachment_get(watch, &attachment_audit);
    struct scope *target = LIST_FIRST(&watch->bindings)->spec.scope;
    if (audit->started || target->kind != SCOPE_PROCESS)
        return audit->ready || !audit->started;
    audit->started = true;
    audit->pid = (pid_t)target->id;
    audit->birth = target->birth;
    audit->has_base = has_sound_base(audit);
    audit->awaits_exec |= watch->options.from_exec;
    audit->start_ns = monotonic_ns();
    sd_event_add_time(target->scopes->loop, &audit->timer, CLOCK_MONOTONIC, UINT64_MAX, 1000,
                      on_timer, audit);
    audit->lost = lost_new(watch, target, on_followed, on_found);
    return false;
}

static void release(struct watch *watch)
{
    struct audit *audit = attachment_get(watch, &attachment_audit);
    lost_free(audit->lost);
    sd_event_source_disable_unref(audit->timer);
    json_decref(audit->names);
    audit->watch = NULL;
    if (!audit->busy)
        free(audit);
}

static void renew(struct watch *watch)
{
    struct audit *audit = attachment_get(watch, &attachment_audit);
    json_array_clear(audit->names);
    audit->has_base = audit->missing = false;
    audit->missed_ns = audit->switches = 0;
    audit->most = (struct figures){0};
}

static void stop(struct watch *watch)
{
    struct audit *audit = attachment_get(watch, &attachment_audit);
    if (audit->stopped)
        return;
    audit->stopped = true;
    audit->has_base = has_sound_base(audit);
    lost_finish(audit->lost);
    audit->last = (struct tree_reading){.bound = USAGE_AT_LEAST, .max_tasks = LAST_TASKS_MAX};
    read_tree(audit, &audit->last);
    if (audit->last.result < 0 && audit->checked_ns > 0 &&
        !lost_has_seen_all(audit->lost, audit->checked_ns))
        audit->unchecked_ns = excess(audit->last.time_ns, audit->checked_ns);
    if (!watch->options.per_thread)
        take_reading(audit, &audit->last);
}

static void finish(struct watch *watch)
{
    struct audit *audit = attachment_get(watch, &attachment_audit);
    /* Counts by thread are known only once they are sent, and none is sent past the last sample. */
    if (audit->stopped && watch->options.per_thread && !watch_has_all_samples(watch))
        take_reading(audit, &audit->last);
    stop(watch);
}

/* A lower bound of 0 says nothing, and is left out. */
static json_t *bound(bool measured, uint64_t value)
{
    return measured || value > 0 ? json_u64(value) : NULL;
}

static void conclude(const struct watch *watch, struct buffer *out)
{
    const struct audit *audit = attachment_get(watch, &attachment_audit);
    if (!(watch->accumulator.flaws & TASK_FLAWS) && audit->unchecked_ns == 0)
        return;
    const struct figures *most = &audit->most;
    const struct accumulator *accumulator = &watch->accumulator;
    uint64_t counted_ns = 0;
    for (size_t e = 0; e < accumulator->plan->list.n; e++)
        counted_ns = MAX(counted_ns, accumulator->totals[e].enabled);
    bool compared = audit->has_base && audit->last.result == 0;
    json_auto_t *fields = json_pack(
        "{s:O*, s:o*, s:o*}", "lost_programs",
        json_array_size(audit->names) > 0 ? audit->names : NULL, "missed_cpu_ns",
        accumulator->flaws & TASK_FLAWS ? bound(compared, audit->missed_ns) : NULL, "accounting",
        audit->has_base
            ? json_pack("{s:o*, s:o, s:o*, s:o*}", "cpu_ns", bound(compared, most->cpu_ns),
                        "counted_cpu_ns", json_u64(counted_ns), "minor_faults",
                        bound(compared, most->minor_faults), "major_faults",
                        bound(compared, most->major_faults))
            : NULL);
    if (json_object_size(fields) > 0)
        json_add_members(out, fields);
    if (audit->unchecked_ns > 0)
        json_write_u64(out, "unchecked_ns", audit->unchecked_ns);
}

static json_t *save_figures(const struct figures *figures)
{
    return json_pack("{s:o, s:o, s:o, s:o, s:o}", "cpu_ns", json_u64(figures->cpu_ns), "system_ns",
                     json_u64(figures->system_ns), "minor_faults", json_u64(figures->minor_faults),
                     "major_faults", json_u64(figures->major_faults), "exits_ns",
                     json_u64(figures->exits_ns));
}

static uint64_t restore_number(const json_t *saved, const char *key)
{
    return MIN(json_get_u64(saved, key), NUMBER_MAX / 4);
}

static struct figures restore_figures(const json_t *saved)
{
    return (struct figures){restore_number(saved, "cpu_ns"), restore_number(saved, "system_ns"),
                            restore_number(saved, "minor_faults"),
                            restore_number(saved, "major_faults"),
                            restore_number(saved, "exits_ns")};
}

static void save(const struct watch *watch, struct buffer *out)
{
    const struct audit *audit = attachment_get(watch, &attachment_audit);
    json_t *saved = json_pack(
        "{s:o, s:i, s:o, s:O, s:o*, s:o, s:o, s:o, s:o, s:o, s:b}", "checked_ns",
        json_u64(audit->checked_ns), "pid", (int)audit->pid, "birth", json_u64(audit->birth),
        "names", audit->names, "base", has_sound_base(audit) ? save_figures(&audit->base) : NULL,
        "most", save_figures(&audit->most), "missed_ns", json_u64(audit->missed_ns), "earlier_ns",
        json_u64(audit->earlier_ns), "base_counted_ns", json_u64(audit->base_counted_ns),
        "switches", json_u64(audit->switches), "awaits_exec", audit->awaits_exec);
    json_write_value(out, "audit", saved);
}

static int restore(struct watch *watch, const json_t *saved, UNUSED struct error *error)
{
    struct audit *audit = attachment_get(watch, &attachment_audit);
    if (!audit)
        return 0;
    audit->pid = (pid_t)MIN(json_get_u64(saved, "pid"), INT_MAX);
    audit->birth = json_get_u64(saved, "birth");
    audit->checked_ns = json_get_u64(saved, "checked_ns");
    audit->has_base = json_object_get(saved, "base");
    audit->base = restore_figures(json_object_get(saved, "base"));
    audit->most = restore_figures(json_object_get(saved, "most"));
    audit->missed_ns = restore_number(saved, "missed_ns");
    audit->earlier_ns = restore_number(saved, "earlier_ns");
    audit->base_counted_ns = restore_number(saved, "base_counted_ns");
    audit->switches = restore_number(saved, "switches");
    audit->awaits_exec = json_get_bool(saved, "awaits_exec");
    const json_t *names = json_object_get(saved, "names");
    for (size_t i = 0; i < json_array_size(names); i++)
        json_append_once(audit->names, json_string_value(json_array_get(names, i)), NAMES_MAX);
    return 0;
}

const struct attachment_type attachment_audit = {
    .attach = attach,
    .key = "audit",
    .restore = restore,
    .is_ready = is_ready,
    .before_sample = before_sample,
    .renew = renew,
    .conclude = conclude,
    .save = save,
    .stop = stop,
    .finish = finish,
    .free = release,
};
