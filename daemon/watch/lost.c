#include "daemon/watch/lost.h"

#include "daemon/base/priority.h"
#include "daemon/source/execs.h"
#include "util/clock.h"

/* For following the tasks of one tree; and at most this share of what its user has left. */
#define TREE_DESCRIPTORS_MAX 4096
#define QUOTA_SHARE 4
#define TREES_MAX 1024
/* After reading the rings it rests for so long, or so many times what that took. */
#define REST_NS NS_PER_MS
#define REST_FACTOR 50

/* The target, or a program that is counted again, with its descendants. A worker has it while it
 * is `busy`. */
struct followed {
    struct lost *lost;
    struct scope *scope;
    struct claim claim;
    size_t part; /* the next to claim */
    struct task task;
    bool busy;
    size_t max_fds;
    size_t n_tasks;
    struct buffer fds; /* of ints */
    size_t charged;
    LIST_ENTRY(followed) link;
};

/* It outlasts its watch until the workers have given back all its trees. */
struct lost {
    struct watch *watch; /* NULL once that has gone */
    struct scheduler *scheduler;
    struct user user;
    pid_t target;
    void (*ready)(struct watch *watch);
    void (*found)(struct watch *watch, const char *name);
    struct cpuset cpus; /* of the rings */
    struct execs execs;
    sd_event_source *input, *rest;
    bool partial;      /* some task is not followed */
    uint64_t since_ns; /* when following began */
    size_t n_trees;
    LIST_HEAD(, followed) trees;
    struct task closing;
};

static void close_rings(struct task *task)
{
    execs_close(&CONTAINER_OF(task, struct lost, closing)->execs);
}

static void rings_closed(struct task *task)
{
    free(CONTAINER_OF(task, struct lost, closing));
}

static void close_tree(struct task *task)
{
    struct followed *tree = CONTAINER_OF(task, struct followed, task);
    group_close((int *)tree->fds.data, tree->fds.size / sizeof(int));
}

static void tree_closed(struct task *task)
{
    struct followed *tree = CONTAINER_OF(task, struct followed, task);
    scope_unref(tree->scope);
    buffer_free(&tree->fds);
    free(tree);
}

static void charge(struct followed *tree, size_t descriptors)
{
    quota_change_descriptors(tree->lost->watch->quota, tree->charged, descriptors);
    tree->charged = descriptors;
}

/* Unless it is busy. The last tree of a watch that has gone takes the rings with it. */
static void release(struct followed *tree)
{
    struct lost *lost = tree->lost;
    if (tree->busy)
        return;
    if (lost->watch)
        charge(tree, 0);
    claim_cancel(&tree->claim);
    LIST_REMOVE(tree, link);
    tree->task = (struct task){.run = close_tree, .done = tree_closed};
    worker_submit(lost->scheduler->closer, &tree->task);
    if (--lost->n_trees > 0 || lost->watch)
        return;
    lost->closing = (struct task){.run = close_rings, .done = rings_closed};
    worker_submit(lost->scheduler->closer, &lost->closing);
}

static void follow_run(struct task *task)
{
    struct followed *tree = CONTAINER_OF(task, struct followed, task);
    struct lost *lost = tree->lost;
    size_t n_rings = cpuset_count(&lost->cpus);
    if (!tree->scope->after_exec) {
        /* What a first try has opened: see follow_done(). */
        close_tree(task);
        buffer_clear(&tree->fds);
        execs_close(&lost->execs);
        if (tree->max_fds < 2 * n_rings || execs_open(&lost->execs, &lost->cpus) < 0)
            return;
        tree->max_fds -= n_rings;
    }
    CLEANUP(task_list_free) struct task_list tasks = {0};
    struct tree which = {(pid_t)tree->scope->id, true, tree->scope->children_after};
    if (proc_scan_tree(&which, &lost->user, &tasks) == 0)
        execs_follow(&lost->execs, &tasks, tree->max_fds, &tree->fds);
    tree->n_tasks = tasks.n + tasks.denied;
}

static size_t allowance(const struct watch *watch)
{
    return MIN(quota_descriptors_left(watch->quota) / QUOTA_SHARE, TREE_DESCRIPTORS_MAX);
}

static void follow(struct followed *tree, size_t max_fds);
static void listen_to_rings(struct lost *lost);

static void follow_done(struct task *task)
{
    struct followed *tree = CONTAINER_OF(task, struct followed, task);
    struct lost *lost = tree->lost;
    tree->busy = false;
    if (!lost->watch) {
        release(tree);
        return;
    }
    bool first = !tree->scope->after_exec;
    size_t held = tree->fds.size / sizeof(int) + (first ? lost->execs.n_rings : 0);
    size_t allowed = allowance(lost->watch);
    /* The user's other watches have been served meanwhile. It starts over with its share of what
     * they have left, which it is now known to need, and so is charged for at once. */
    if (first && tree->charged == 0 && held > allowed) {
        charge(tree, allowed);
        follow(tree, allowed);
        return;
    }
    charge(tree, held);
    lost->partial |= tree->fds.size / sizeof(int) < tree->n_tasks * lost->execs.n_rings;
    if (!first)
        return;
    lost->since_ns = monotonic_ns();
    if (tree->n_tasks == 1)
        execs_note_childless(&lost->execs, lost->target);
    listen_to_rings(lost);
    lost->ready(lost->watch);
}

static void follow(struct followed *tree, size_t max_fds)
{
    tree->max_fds = max_fds;
    tree->task = (struct task){.run = follow_run, .done = follow_done};
    tree->busy = true;
    scheduler_submit(tree->lost->scheduler, &tree->lost->user, &tree->task);
}

/* NULL if its rows are to follow their tasks. */
static const struct cpuset *cpus_of_part(const struct followed *tree, struct cpuset *cpus)
{
    const struct watch *watch = tree->lost->watch;
    if (!watch->accumulator.by_cpu && !watch->options.cpus)
        return NULL;
    *cpus = scheduler_part_cpus(tree->lost->scheduler, &watch->accumulator.plan->parts[tree->part]);
    if (watch->options.cpus)
        cpuset_intersect(cpus, watch->options.cpus);
    return cpus;
}

/* The tasks are followed only once they are counted, so no exec is reported of a task that these
 * claims could still count. */
static void claim_next(struct followed *tree)
{
    struct watch *watch = tree->lost->watch;
    for (; tree->part < watch->accumulator.plan->n_parts; tree->part++) {
        struct cpuset cpus;
        struct source_spec spec = {
            .scope = tree->scope,
            .cached_plan = watch->cached_plan,
            .part = &watch->accumulator.plan->parts[tree->part],
            .cpus = cpus_of_part(tree, &cpus),
            .user = watch->user,
            .max_descriptors = quota_descriptors_left(watch->quota),
            .interval_ns = watch->options.interval_ns,
        };
        if (!spec.cpus || cpuset_count(spec.cpus) > 0) {
            scheduler_claim(tree->lost->scheduler, &spec, &tree->claim);
            return;
        }
    }
    follow(tree, allowance(watch));
}

/* After a failure the audit tells how much was missed. */
static void on_settled(struct claim *claim, struct source *source, UNUSED bool fresh,
                       UNUSED const struct error *error)
{
    struct followed *tree = CONTAINER_OF(claim, struct followed, claim);
    struct watch *watch = tree->lost->watch;
    if (source && (watch_is_dormant(watch) ||
                   source_descriptors(source) > quota_descriptors_left(watch->quota)))
        source_unref(TAKE(source));
    if (!source)
        return;
    source->exclusive = true;
    struct cursor *cursor;
    accumulator_attach(&watch->accumulator, &watch->accumulator.plan->parts[tree->part++], source,
                       NULL, &cursor);
    watch->tick_timer.cost_ns += source->opening_cost_ns;
    watch_recharge(watch);
    watch_touch(watch);
    claim_next(tree);
}

/* Takes the reference. */
static struct followed *add_tree(struct lost *lost, struct scope *scope)
{
    struct followed *tree = malloc(sizeof(*tree));
    *tree = (struct followed){.lost = lost, .scope = scope, .claim.settled = on_settled};
    LIST_INSERT_HEAD(&lost->trees, tree, link);
    lost->n_trees++;
    return tree;
}

static bool may_count_again(const struct watch *watch)
{
    return (watch->user.admin || execs_allow(watch->accumulator.plan)) &&
           !watch->options.per_thread && !watch_is_dormant(watch);
}

/* Collecting lets go of the counters of those that have exited, which a watch with no ticks would
 * keep to its end. */
static void release_exited(struct lost *lost)
{
    struct watch *watch = lost->watch;
    struct followed *tree;
    LIST_FOREACH_SAFE(tree, &lost->trees, link)
        if (tree->scope->after_exec && tree->scope->gone && !tree->claim.pending)
            release(tree);
    uint64_t read_ns;
    if (!watch->tick_driver)
        accumulator_collect(&watch->accumulator, lost->scheduler->round, &read_ns);
    watch_recharge(watch);
}

static void count_again(struct lost *lost, const struct stopped_exec *exec)
{
    struct scope *scope;
    struct error ignored;
    release_exited(lost);
    if (lost->n_trees >= TREES_MAX ||
        scope_after_exec(&lost->scheduler->scopes, exec->pid, exec->childless ? 0 : exec->ticks,
                         &scope, &ignored) < 0)
        return;
    if (scope->birth > exec->ticks) { /* the pid has been used again */
        scope_unref(scope);
        return;
    }
    claim_next(add_tree(lost, scope));
}

/* A CPU that has come online has no ring, so a program may have been loaded there unseen. */
static bool has_every_cpu(struct lost *lost)
{
    CPUSET_FOREACH(cpu, scheduler_online(lost->scheduler))
        if (!cpuset_has(&lost->cpus, cpu))
            return false;
    return true;
}

/* A target that has gone cannot be asked whose it was. */
static bool is_still_theirs(const struct lost *lost)
{
    return lost->user.admin || (proc_check_owner(lost->target, &lost->user, true) != TASK_DENIED &&
                                proc_start_time(lost->target) > 0);
}

static bool read_rings(struct lost *lost, bool goes_on)
{
    struct watch *watch = lost->watch;
    AUTO_BUFFER struct buffer list = {0};
    bool any = execs_read(&lost->execs, &list);
    const struct stopped_exec *stopped = (const struct stopped_exec *)list.data;
    size_t n = list.size > 0 && has_every_cpu(lost) ? list.size / sizeof(*stopped) : 0;
    for (size_t i = 0; i < n; i++) {
        if (stopped[i].pid == lost->target && !is_still_theirs(lost))
            watch->accumulator.flaws |= FLAW_PRIVILEGED_EXEC;
        else if (!watch->options.per_thread) /* its own records give it a reason */
            watch->accumulator.flaws |= FLAW_LOST_PROGRAM;
        lost->found(watch, stopped[i].name);
        if (goes_on && watch->stream.begun && may_count_again(watch) &&
            !(watch->accumulator.flaws & FLAW_PRIVILEGED_EXEC))
            count_again(lost, &stopped[i]);
    }
    /* Counters with such a hole are of no use to a watch that starts later. */
    struct cursor *cursor;
    LIST_FOREACH(cursor, &watch->accumulator.cursors, link)
        cursor->source->exclusive |= n > 0;
    return any;
}

static void read_and_rest(struct lost *lost)
{
    uint64_t before = thread_cpu_ns();
    bool any = read_rings(lost, true);
    uint64_t cost = thread_cpu_ns() - before;
    lost->watch->tick_timer.cost_ns += cost;
    ticker_note_routine(&lost->watch->watches->ticker);
    sd_event_source_set_enabled(lost->input, any ? SD_EVENT_OFF : SD_EVENT_ON);
    sd_event_source_set_time(lost->rest,
                             (monotonic_ns() + MAX(REST_NS, REST_FACTOR * cost)) / NS_PER_US);
    sd_event_source_set_enabled(lost->rest, any ? SD_EVENT_ONESHOT : SD_EVENT_OFF);
}

static int on_input(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                    void *lost)
{
    read_and_rest(lost);
    return 0;
}

static int on_rested(UNUSED sd_event_source *source, UNUSED uint64_t now, void *lost)
{
    read_and_rest(lost);
    return 0;
}

/* If this fails, the audit is left to find what is lost. */
static void listen_to_rings(struct lost *lost)
{
    sd_event *loop = lost->scheduler->scopes.loop;
    if (lost->execs.fd < 0 ||
        sd_event_add_time(loop, &lost->rest, CLOCK_MONOTONIC, UINT64_MAX, 1, on_rested, lost) < 0 ||
        sd_event_add_io(loop, &lost->input, lost->execs.fd, EPOLLIN, on_input, lost) < 0)
        return;
    sd_event_source_set_priority(lost->input, lost->user.admin ? PRIORITY_ADMIN : PRIORITY_USER);
}

struct lost *lost_new(struct watch *watch, struct scope *target, void (*ready)(struct watch *watch),
                      void (*found)(struct watch *watch, const char *name))
{
    struct lost *lost = malloc(sizeof(*lost));
    *lost = (struct lost){
        .watch = watch,
        .scheduler = watch->watches->scheduler,
        .user = watch->user,
        .target = (pid_t)target->id,
        .ready = ready,
        .found = found,
        .cpus = *scheduler_online(watch->watches->scheduler),
        .execs.fd = -1,
    };
    /* Its counters come first, or another watch's tree could take their room before it begins. */
    size_t counters = accumulator_descriptors(&watch->accumulator);
    if (!watch->stream.begun && counters <= quota_descriptors_left(watch->quota)) {
        quota_change_descriptors(watch->quota, watch->charged, counters);
        watch->charged = counters;
    }
    follow(add_tree(lost, scope_ref(target)), allowance(watch));
    return lost;
}

void lost_free(struct lost *lost)
{
    if (!lost)
        return;
    sd_event_source_disable_unref(lost->input);
    sd_event_source_disable_unref(lost->rest);
    struct followed *tree;
    LIST_FOREACH(tree, &lost->trees, link)
        charge(tree, 0);
    lost->watch = NULL;
    LIST_FOREACH_SAFE(tree, &lost->trees, link)
        release(tree);
}

void lost_finish(struct lost *lost)
{
    if (lost && lost->input)
        read_rings(lost, false);
}

bool lost_has_seen_all(struct lost *lost, uint64_t since_ns)
{
    return lost && lost->input && !lost->partial && has_every_cpu(lost) &&
           MAX(lost->since_ns, lost->execs.lost_ns) <= since_ns;
}
