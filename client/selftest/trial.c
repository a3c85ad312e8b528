#include "client/selftest/trial.h"

#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#include "client/selftest/runner.h"

/* In each round both runners are woken, so they must take turns on their CPU. */
#define ROUNDS 10

/* The first runner is the one that is counted. A second is its rival, in a cgroup beside it. */
struct stage {
    struct runner runners[2];
    size_t n_runners;
    int parent;       /* this process's cgroup, once signals are blocked; or -1 */
    struct label top; /* below that */
    sigset_t signals; /* that were blocked before */
};

const char *target_kind(enum target target)
{
    return target == TARGET_PID ? "pid" : target_engine(target) ? "cgroup" : "system";
}

const char *target_engine(enum target target)
{
    return target == TARGET_PERF ? "perf" : target == TARGET_BPF ? "bpf" : NULL;
}

static struct label cgroup_of(const struct stage *stage, size_t runner)
{
    return label_printf("%s/%s", stage->top.text, runner == 0 ? "counted" : "rival");
}

static void stage_free(struct stage *stage)
{
    for (size_t i = 0; i < stage->n_runners; i++)
        runner_stop(&stage->runners[i]);
    if (stage->parent < 0)
        return;
    for (size_t i = 0; i < stage->n_runners; i++)
        unlinkat(stage->parent, cgroup_of(stage, i).text, AT_REMOVEDIR);
    unlinkat(stage->parent, stage->top.text, AT_REMOVEDIR);
    fd_close(&stage->parent);
    sigprocmask(SIG_SETMASK, &stage->signals, NULL);
}

static int enter_cgroup(const struct stage *stage, size_t runner)
{
    struct label name = cgroup_of(stage, runner);
    if (mkdirat(stage->parent, name.text, 0755) < 0 && errno != EEXIST)
        return negative_errno();
    AUTO_CLOSE int folder = openat(stage->parent, name.text, O_PATH | O_CLOEXEC);
    AUTO_CLOSE int fd = openat(folder, "cgroup.procs", O_WRONLY | O_CLOEXEC);
    return fd < 0 || dprintf(fd, "%d", (int)stage->runners[runner].pid) < 0 ? negative_errno() : 0;
}

static int make_cgroups(struct stage *stage, const struct node *node, struct error *error)
{
    int parent = cgroupfs_open_name(&node->cgroups, node->cgroup, error);
    if (parent < 0)
        return parent;
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &stage->signals);
    stage->parent = parent;
    stage->top = label_printf("hpcd-selftest-%d", (int)getpid());
    int r = mkdirat(parent, stage->top.text, 0755) < 0 && errno != EEXIST ? negative_errno() : 0;
    for (size_t i = 0; r == 0 && i < stage->n_runners; i++)
        r = enter_cgroup(stage, i);
    if (r == -EACCES || r == -EPERM)
        return error_set(error, ERROR_DENIED, "you may not make cgroups here; use sudo");
    return r < 0 ? error_system(error, r, "cannot make a cgroup") : 0;
}

static int stage_set(struct stage *stage, const struct check *check, const struct node *node,
                     struct error *error)
{
    struct cpuset one = {0};
    cpuset_add(&one, check->cpu);
    size_t memory = kernel_memory(check->kernel, &one);
    stage->n_runners = target_engine(check->target) ? 2 : 1;
    int r = node_check_memory(node, memory, error);
    for (size_t i = 0; r == 0 && i < stage->n_runners; i++)
        r = runner_start(&stage->runners[i], node, check->kernel, check->cpu, memory, error);
    r = r ?: runners_wait(stage->runners, stage->n_runners, error);
    return r == 0 && stage->n_runners > 1 ? make_cgroups(stage, node, error) : r;
}

static json_t *watch_params(const struct trial *trial, const struct check *check,
                            const struct node *node, const struct stage *stage)
{
    json_t *params = json_pack("{s:s, s:s, s:i, s:o*}", "events", check->events, "mode", "user",
                               "interval_ns", 0, "retest", trial->retest ? json_true() : NULL);
    AUTO_BUFFER struct buffer cgroup = {0};
    buffer_printf(&cgroup, "%s/%s", streq(node->cgroup, "/") ? "" : node->cgroup,
                  cgroup_of(stage, 0).text);
    json_object_set_new(params, target_kind(check->target),
                        check->target == TARGET_PID    ? json_integer(stage->runners[0].pid)
                        : target_engine(check->target) ? json_text(buffer_text(&cgroup))
                                                       : json_true());
    if (check->target == TARGET_CPU)
        json_object_set_new(params, "cpus", json_sprintf("%d", check->cpu));
    return params;
}

/* The rival does twice as much, so that counts which are swapped or shared evenly cannot pass. */
static int play(const struct stage *stage, uint64_t turns, struct error *error)
{
    uint64_t rounds = stage->n_runners > 1 ? ROUNDS : 1;
    int r = 0;
    for (uint64_t round = 0; r == 0 && round < rounds; round++) {
        for (size_t i = 0; i < stage->n_runners; i++)
            runners_go(&stage->runners[i], 1, turns / rounds * (i + 1));
        r = runners_wait(stage->runners, stage->n_runners, error);
    }
    return r;
}

static double no_gauge(UNUSED pid_t runner)
{
    return 0;
}

int trial_run(struct trial *trial, const struct check *check, const struct node *node,
              struct client *daemon, struct error *error)
{
    const struct gauge *gauge = check->gauge ?: &(struct gauge){NULL, no_gauge, no_gauge};
    CLEANUP(stage_free) struct stage stage = {.parent = -1};
    int r = stage_set(&stage, check, node, error);
    if (r < 0)
        return r;
    pid_t pid = stage.runners[0].pid;
    json_auto_t *params = watch_params(trial, check, node, &stage);
    json_auto_t *watch = NULL;

    double outer = gauge->outer(pid);
    if (isnan(outer))
        return error_set(error, ERROR_UNAVAILABLE, "%s cannot be read, to compare with",
                         gauge->name);
    if ((r = client_call(daemon, "watch.start", params, &watch, error)) < 0)
        return r;
    double inner = gauge->inner(pid);
    r = play(&stage, trial->turns, error);
    trial->inner = gauge->inner(pid) - inner;
    struct error ignored;
    int stopped =
        client_call(daemon, "watch.stop", watch, &trial->summary, r < 0 ? &ignored : error);
    trial->outer = gauge->outer(pid) - outer;
    return r ?: stopped;
}

void trial_free(struct trial *trial)
{
    json_decref(TAKE(trial->summary));
}
