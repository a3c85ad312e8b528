/* Attaching to a process with all its threads and descendants.
 *
 * A counter covers one thread and whatever that thread starts afterwards. A task born while the
 * counters are being opened may have inherited all of them, some or none, and nothing tells which.
 * So an attempt holds only if a second scan finds nobody new; otherwise everything is closed and
 * opened again. Counters are opened only on tasks that the first scan found, which can have
 * inherited nothing: the last resort may miss a task, and says so, but never counts one twice.
 *
 * A fork copies counters early and shows its child in /proc late, so one that is under way can slip
 * past both scans. Tasks that were busy are therefore given time to finish, and checked again. A
 * child that is missed even so shows in the kernel's accounting: see daemon/watch/audit.h. */
#include "daemon/source/execs.h"
#include "daemon/source/perf/perf_source.h"
#include "util/clock.h"

#define ATTEMPTS_MAX 32
#define TIMEOUT_NS NS_PER_S
/* More CPU time than a fork takes, and then more for each KiB of page tables that it copies. */
#define FORK_CPU_NS (5 * NS_PER_MS)
#define FORK_CPU_NS_PER_KB (40 * NS_PER_US)
/* What a task gets to use that time in, as a multiple of it. */
#define FORK_WAIT_FACTOR 40
#define FORK_WAIT_MAX_NS (2 * NS_PER_S)
/* Enough CPU time for the timer tick to tell where it goes. */
#define SAMPLED_NS (40 * NS_PER_MS)

static int scan(const struct source_spec *spec, struct task_list *tasks, struct error *error)
{
    struct tree tree = {(pid_t)spec->scope->id, execs_allow(&spec->cached_plan->plan),
                        spec->scope->children_after};
    int r = proc_scan_tree(&tree, &spec->user, tasks);
    if (r == -E2BIG)
        return error_set(error, ERROR_TOO_LARGE,
                         "the process has more than %d threads and descendants; watch its cgroup",
                         TASKS_MAX);
    return r < 0 ? error_system(error, r, "cannot list the process's threads") : 0;
}

static int open_thread(struct source *source, const struct source_spec *spec, pid_t tid,
                       struct error *error)
{
    /* The kernel may swap a task's counters for its new child's copies, after which it lets no
     * member join their group. It does not while the task has one that children do not inherit. */
    AUTO_CLOSE int anchor = -1;
    group_open(&clock_code, 1, &(struct group_place){.kind = PLACE_SELF, .id = tid, .cpu = NO_CPU},
               &anchor, NULL);
    struct group_place place = {PLACE_TASK, tid, NO_CPU, spec->from_exec, 0, TRIGGER_NONE};
    if (!spec->cpus)
        return perf_source_add_row(source, spec, &place,
                                   (struct source_row){.cpu = place.cpu, .tid = tid}, error);
    int r = 0;
    while (r == 0 && (place.cpu = cpuset_next(spec->cpus, place.cpu)) >= 0)
        r = perf_source_add_row(source, spec, &place,
                                (struct source_row){.cpu = place.cpu, .tid = tid}, error);
    return r;
}

static int open_threads(struct source *source, const struct source_spec *spec,
                        const struct task_list *tasks, struct error *error)
{
    pid_t pid = (pid_t)spec->scope->id;
    int r = perf_source_reserve(source, spec,
                                tasks->n * (spec->cpus ? cpuset_count(spec->cpus) : 1), error);
    if (r < 0)
        return r;
    for (size_t i = 0; i < tasks->n; i++) {
        r = open_thread(source, spec, tasks->tids[i], error);
        if (r == -EACCES && tasks->tids[i] != pid)
            source->flaws |= FLAW_NOT_PERMITTED;
        else if (r < 0 && r != -ESRCH)
            return r;
    }
    return 0;
}

/* Between the scan and the open a task can have gained privileges, or its id passed to another. */
static int check_again(struct source *source, const struct source_spec *spec, struct error *error)
{
    for (size_t i = source->n_rows; i-- > 0;) {
        pid_t tid = source->rows[i].tid;
        int r = proc_check_owner(tid, &spec->user, execs_allow(&spec->cached_plan->plan));
        if (r < 0)
            return error_system(error, r, "cannot examine task %d", tid);
        if (r == TASK_DENIED) {
            perf_source_remove_row(source, i);
            source->flaws |= FLAW_NOT_PERMITTED;
        }
    }
    return 0;
}

struct busy_task {
    pid_t tid;
    pid_t process;
    uint64_t cpu_ns;
    struct sampled_time sampled; /* its process's */
    uint64_t fork_ns;            /* the most that a fork of it would take */
};

static void find_busy(const struct task_list *tasks, struct buffer *busy)
{
    for (size_t i = 0; i < tasks->n; i++) {
        struct busy_task task = {.tid = tasks->tids[i], .cpu_ns = proc_busy_ns(tasks->tids[i])};
        if (task.cpu_ns == 0)
            continue;
        task.process = proc_leader(task.tid);
        task.sampled = proc_sampled_time(task.process);
        task.fork_ns = FORK_CPU_NS + proc_status_number(task.tid, "VmPTE:") * FORK_CPU_NS_PER_KB;
        buffer_add(busy, &task, sizeof(task));
    }
}

/* A fork is all system time, so a large process that computes need not be waited for long. */
static bool may_be_forking(const struct busy_task *task)
{
    uint64_t now = proc_busy_ns(task->tid);
    if (now < task->cpu_ns || now >= task->cpu_ns + task->fork_ns)
        return false;
    struct sampled_time sampled = proc_sampled_time(task->process);
    return now < task->cpu_ns + SAMPLED_NS || sampled.user_ns == task->sampled.user_ns ||
           sampled.system_ns > task->sampled.system_ns + (now - task->cpu_ns) / 8;
}

/* Returns false for one that has been at work in the kernel for all of the time that it can get. */
static bool await_fork(const struct busy_task *task, uint64_t start_ns)
{
    while (may_be_forking(task)) {
        if (monotonic_ns() > start_ns + MIN(FORK_WAIT_FACTOR * task->fork_ns, FORK_WAIT_MAX_NS)) {
            struct sampled_time sampled = proc_sampled_time(task->process);
            return sampled.user_ns > task->sampled.user_ns ||
                   sampled.system_ns < task->sampled.system_ns + SAMPLED_NS;
        }
        usleep(250);
    }
    return true;
}

/* Returns 1 if a task that was busy may have started one that the first scan did not find. What a
 * sleeping task starts later is sure to inherit its counters. */
static int busy_tasks_forked(const struct source_spec *spec, const struct task_list *before,
                             const struct buffer *list, struct error *error)
{
    const struct busy_task *busy = (const struct busy_task *)list->data;
    size_t n = list->size / sizeof(*busy);
    if (n == 0)
        return 0;
    uint64_t start = monotonic_ns();
    for (size_t i = 0; i < n; i++)
        if (!await_fork(&busy[i], start))
            return 1;

    CLEANUP(task_list_free) struct task_list last = {0};
    int r = scan(spec, &last, error);
    for (size_t t = 0; r == 0 && t < last.n; t++) {
        if (task_list_has(before, last.tids[t]))
            continue;
        pid_t process = proc_leader(last.tids[t]), parent = proc_parent(last.tids[t]);
        for (size_t i = 0; i < n; i++)
            r |= busy[i].process == process || busy[i].process == parent;
    }
    return r;
}

static int attempt(struct source *source, const struct source_spec *spec, struct error *error)
{
    CLEANUP(task_list_free) struct task_list before = {0}, after = {0};
    AUTO_BUFFER struct buffer busy = {0};
    source->flaws = 0;
    int r = scan(spec, &before, error) ?: open_threads(source, spec, &before, error);
    if (r < 0)
        return r;
    find_busy(&before, &busy);
    r = scan(spec, &after, error) ?: check_again(source, spec, error);
    for (size_t i = 0; r == 0 && i < after.n; i++)
        r = !task_list_has(&before, after.tids[i]);
    r = r ?: busy_tasks_forked(spec, &before, &busy, error);
    if (r < 0)
        return r;
    if (r > 0)
        source->flaws |= FLAW_ATTACH_RACE;
    if (before.denied > 0 || after.denied > 0)
        source->flaws |= FLAW_NOT_PERMITTED;
    /* A child that inherited half a group makes it unreadable for as long as the child lives. */
    if (source_refresh(source, UINT64_MAX) < 0)
        source->flaws |= FLAW_ATTACH_RACE;
    source->round = 0;
    return 0;
}

int perf_source_open_tasks(struct source *source, const struct source_spec *spec,
                           struct error *error)
{
    uint64_t deadline = monotonic_ns() + TIMEOUT_NS;
    for (int attempts = 1;; attempts++) {
        int r = attempt(source, spec, error);
        /* What a brief program did after its exec is worth keeping. */
        if (spec->scope->after_exec && r == 0 && !scope_exists(spec->scope))
            break;
        if (!scope_exists(spec->scope))
            return scope_explain_gone(spec->scope, error);
        if (r < 0)
            return r;
        if (!(source->flaws & FLAW_ATTACH_RACE) || attempts == ATTEMPTS_MAX ||
            (attempts > 2 && monotonic_ns() > deadline))
            break;
        source_close(source);
    }
    if (source->n_rows > 0)
        return 0;
    if (source->flaws & FLAW_NOT_PERMITTED)
        return error_set(error, ERROR_DENIED,
                         "process %ju is not yours to watch; ask an administrator",
                         (uintmax_t)spec->scope->id);
    return scope_explain_gone(spec->scope, error);
}
