/* Attaching to a process with all its threads and descendants.
 *
 * A counter covers one thread and whatever that thread starts afterwards. A task born while the
 * counters are being opened may have inherited all of them, some or none, and nothing tells which.
 * So an attempt holds only if a second scan finds nobody new; otherwise everything is closed and
 * opened again. Counters are opened only on tasks that the first scan found, which can have
 * inherited nothing: the last resort may miss a task, and says so, but never counts one twice.
 *
 * A fork copies counters early and shows its child in /proc late, so one that is under way can slip
 * past both scans. Tasks that were busy are therefore given time to finish, and checked again. */
#include "daemon/source/proc.h"
#include "daemon/source/source.h"
#include "util/clock.h"

#define ATTEMPTS_MAX 32
#define PATIENCE_NS NS_PER_S
#define FORK_CPU_NS                                                               \
    (5 * NS_PER_MS) /* more than a fork takes, but for the very largest processes \
                     */
#define FORK_PATIENCE_NS (200 * NS_PER_MS)

static int scan(const struct source_spec *spec, struct task_list *tasks, struct error *error)
{
    int r = proc_scan((pid_t)spec->scope->id, &spec->user, tasks);
    if (r == -E2BIG)
        return error_set(error, ERROR_TOO_LARGE,
                         "the process has more than %d threads and descendants; watch its cgroup",
                         TASKS_MAX);
    return r < 0 ? error_system(error, r, "cannot list the process's threads") : 0;
}

static int open_thread(struct source *source, const struct source_spec *spec, pid_t tid,
                       struct error *error)
{
    struct group_place place = {PLACE_TASK, tid, NO_CPU, spec->from_exec, 0, TRIGGER_NONE};
    if (!spec->cpus)
        return source_add_row(source, spec, &place,
                              (struct source_row){.cpu = place.cpu, .tid = tid}, error);
    int r = 0;
    while (r == 0 && (place.cpu = cpuset_next(spec->cpus, place.cpu)) >= 0)
        r = source_add_row(source, spec, &place, (struct source_row){.cpu = place.cpu, .tid = tid},
                           error);
    return r;
}

static int open_threads(struct source *source, const struct source_spec *spec,
                        const struct task_list *tasks, struct error *error)
{
    pid_t pid = (pid_t)spec->scope->id;
    int r =
        source_reserve(source, spec, tasks->n * (spec->cpus ? cpuset_count(spec->cpus) : 1), error);
    if (r < 0)
        return r;
    /* A leader can have exited before its threads. A refusal is explained below. */
    r = sentinel_open(&source->sentinel, pid);
    if (r == -ENOBUFS)
        return error_set(error, ERROR_RESOURCES,
                         "no locked memory is left to follow the process; stop a watch, or raise "
                         "hpcd's limit (LimitMEMLOCK, ulimit -l)");
    if (r < 0 && r != -ESRCH && r != -EACCES && r != -EPERM)
        return error_system(error, r, "cannot follow process %d", pid);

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
        int r = proc_check(tid, &spec->user);
        if (r < 0)
            return error_system(error, r, "cannot examine task %d", tid);
        if (r == TASK_DENIED) {
            source_remove_row(source, i);
            source->flaws |= FLAW_NOT_PERMITTED;
        }
    }
    return 0;
}

struct busy_task {
    pid_t tid;
    pid_t process;
    uint64_t cpu_ns;
};

static void find_busy(const struct task_list *tasks, struct buffer *busy)
{
    for (size_t i = 0; i < tasks->n; i++) {
        struct busy_task task = {.tid = tasks->tids[i], .cpu_ns = proc_busy_ns(tasks->tids[i])};
        if (task.cpu_ns == 0)
            continue;
        task.process = proc_leader(task.tid);
        buffer_add(busy, &task, sizeof(task));
    }
}

/* Returns 1 if a task that was busy has started one that the first scan did not find. What a
 * sleeping task starts later is sure to inherit its counters. */
static int busy_tasks_forked(const struct source_spec *spec, const struct task_list *before,
                             const struct buffer *list, struct error *error)
{
    const struct busy_task *busy = (const struct busy_task *)list->data;
    size_t n = list->size / sizeof(*busy);
    if (n == 0)
        return 0;
    uint64_t deadline = monotonic_ns() + FORK_PATIENCE_NS;
    for (size_t i = 0; i < n; i++)
        for (uint64_t now; (now = proc_busy_ns(busy[i].tid)) &&
                           now < busy[i].cpu_ns + FORK_CPU_NS && monotonic_ns() < deadline;)
            usleep(250);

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
    if (r > 0 || busy.failed)
        source->flaws |= FLAW_ATTACH_RACE;
    if (before.denied > 0 || after.denied > 0)
        source->flaws |= FLAW_NOT_PERMITTED;
    /* A child that inherited half a group makes it unreadable for as long as the child lives. */
    if (source_refresh(source, UINT64_MAX) < 0)
        source->flaws |= FLAW_ATTACH_RACE;
    source->round = 0;
    return 0;
}

int source_open_tasks(struct source *source, const struct source_spec *spec, struct error *error)
{
    uint64_t deadline = monotonic_ns() + PATIENCE_NS;
    for (int attempts = 1;; attempts++) {
        int r = attempt(source, spec, error);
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
