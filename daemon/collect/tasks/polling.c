#include "daemon/collect/tasks/polling.h"

#include "daemon/base/proc.h"
#include "daemon/collect/tasks/process.h"
#include "util/clock.h"

/* A watch can end with no last look. What was remembered for it goes with time, or to make room. */
#define REMEMBERED_MAX 32768
#define REMEMBERED_NS (3600 * NS_PER_S)

/* The counts, and after them the kernel's part of the CPU time. */
#define SUM_SYSTEM_NS TASK_COUNTS
#define SUMS (TASK_COUNTS + 1)

struct seen {
    pid_t pid;
    pid_t parent;
    uint64_t start_ticks;
    char name[TASK_NAME_SIZE]; /* empty for a command that is still held before its exec */
    uint64_t sums[SUMS];       /* with the children that it has waited for */
    uint64_t own[PROGRAM_COUNTS];
    uint64_t children_faults; /* it changes whenever it has waited for one */
    bool remains;             /* at the next look */
};

/* A target, as of its last look. */
struct past {
    struct past_key {
        uint64_t watch;
        uint64_t target;
    } key;
    uint64_t looked_ns;
    uint64_t cpu_ns;
    int64_t offsets[SUMS];  /* what processes have taken away, less what they brought with them */
    struct seen *processes; /* by pid */
    size_t n;
    TAILQ_ENTRY(past) link;
};

static struct pasts {
    struct map by_key;
    TAILQ_HEAD(, past) by_age;
    size_t size; /* in targets and processes */
} all_pasts[2] = {{.by_age = TAILQ_HEAD_INITIALIZER(all_pasts[0].by_age)},
                  {.by_age = TAILQ_HEAD_INITIALIZER(all_pasts[1].by_age)}};

struct found {
    struct process process;
    uint64_t io[TASK_COUNTS];
    uint64_t own_io[TASK_COUNTS];
    bool allowed;
    bool has_io;
};

static void past_free(struct past *past)
{
    free(past->processes);
    free(past);
}

static struct past *past_take(struct pasts *pasts, struct past_key key)
{
    struct past *past = map_remove(&pasts->by_key, OBJECT_KEY(key));
    if (past) {
        TAILQ_REMOVE(&pasts->by_age, past, link);
        pasts->size -= 1 + past->n;
    }
    return past;
}

static void past_keep(struct pasts *pasts, struct past *past, uint64_t now_ns)
{
    for (const struct past *oldest;
         (oldest = TAILQ_FIRST(&pasts->by_age)) &&
         (pasts->size + past->n > REMEMBERED_MAX || oldest->looked_ns + REMEMBERED_NS < now_ns);)
        past_free(past_take(pasts, oldest->key));
    map_put(&pasts->by_key, OBJECT_KEY(past->key), past);
    TAILQ_INSERT_TAIL(&pasts->by_age, past, link);
    pasts->size += 1 + past->n;
}

static int compare_pids(const void *pid, const void *seen)
{
    return *(const pid_t *)pid - ((const struct seen *)seen)->pid;
}

static struct seen *find_pid(const struct past *past, pid_t pid)
{
    return past->n > 0 ? bsearch(&pid, past->processes, past->n, sizeof(struct seen), compare_pids)
                       : NULL;
}

static struct seen *find_seen(const struct past *past, const struct process *process)
{
    struct seen *seen = find_pid(past, process->memory.pid);
    return seen && seen->start_ticks == process->start_ticks ? seen : NULL;
}

/* Finding the processes */

static int read_found(const struct look *look, const struct past *past, pid_t pid, size_t *budget,
                      struct found *found)
{
    /* A zombie has nothing left to guard but these counts, which its parent is about to get. */
    int access = proc_check(pid, &look->user);
    *found = (struct found){.allowed = access == TASK_ALLOWED || access == TASK_GONE};
    int r = access < 0 ? access : process_read(pid, !found->allowed, budget, NULL, &found->process);
    if (r < 0 || !found->allowed)
        return r;
    bool is_held =
        look->target.is_process && pid == (pid_t)look->target.id && look->target.io_fd >= 0;
    found->has_io = is_held ? process_reread_io(look->target.io_fd, found->io)
                            : process_read_io(pid, found->io);
    const struct seen *seen = find_seen(past, &found->process);
    if (found->has_io && found->process.children_faults != (seen ? seen->children_faults : 0))
        process_read_own_io(pid, found->own_io);
    /* It may have made a set-uid exec meanwhile. */
    access = proc_check(pid, &look->user);
    found->allowed = access == TASK_ALLOWED || access == TASK_GONE;
    found->has_io &= found->allowed;
    return 0;
}

/* `all` gets a struct found for each, by pid. Returns how many went meanwhile. One that is reaped
 * may be in its parent's reading as well as in its own, so those are left out. */
static int find_processes(const struct look *look, const struct past *past, struct buffer *all)
{
    AUTO_BUFFER struct buffer earlier = {0};
    for (const struct seen *seen = past->processes; seen < past->processes + past->n; seen++)
        buffer_add(&earlier, &(struct process_id){seen->pid, seen->start_ticks},
                   sizeof(struct process_id));
    CLEANUP(task_list_free) struct task_list list = {0};
    int r = process_list(&look->target, &earlier, &list);
    struct found *found = (struct found *)buffer_reserve(all, list.n * sizeof(*found));
    size_t n = 0, n_left = 0, budget = TASKS_MAX;
    for (size_t i = 0; r == 0 && i < list.n; i++) {
        r = read_found(look, past, list.tids[i], &budget, &found[n]);
        n += r == 0;
        r = r == -ESRCH ? 0 : r;
    }
    for (size_t i = 0; r == 0 && i < n; i++)
        if (n == 1 || process_remains(found[i].process.memory.pid, found[i].process.start_ticks))
            found[n_left++] = found[i];
    all->size = n_left * sizeof(*found);
    return r < 0 ? r : (int)(list.n - n_left);
}

/* Adding up */

/* `before` is all zeros for a process that is new. */
static struct seen update(const struct seen *before, const struct found *found)
{
    const struct process *process = &found->process;
    struct seen seen = *before;
    seen.pid = process->memory.pid;
    seen.parent = process->memory.parent;
    seen.start_ticks = process->start_ticks;
    seen.remains = false;
    memcpy(seen.name, process->name, sizeof(seen.name));
    seen.sums[COUNT_CPU_NS] = process->cpu_ns + process->children_cpu_ns;
    seen.sums[SUM_SYSTEM_NS] = process->system_ns + process->children_system_ns;
    seen.own[COUNT_CPU_NS] = MAX(seen.own[COUNT_CPU_NS], process->cpu_ns);
    seen.own[COUNT_PROCESSES] = 1;
    seen.own[COUNT_THREADS] = MAX(seen.own[COUNT_THREADS], process->n_threads);
    if (!found->has_io)
        return seen;
    for (size_t i = COUNT_READ_BYTES; i < TASK_COUNTS; i++)
        seen.sums[i] = MAX(seen.sums[i], found->io[i]);
    for (size_t i = COUNT_READ_BYTES; i < PROGRAM_COUNTS; i++)
        seen.own[i] = process->children_faults == before->children_faults
                          ? seen.own[i] + seen.sums[i] - before->sums[i]
                          : MAX(seen.own[i], found->own_io[i]);
    seen.children_faults = process->children_faults;
    return seen;
}

/* After an exec, what it did before stays with its earlier program. */
static void add_to_program(struct task_reading *reading, const struct seen *before,
                           const struct seen *seen, bool from_now)
{
    struct program_reading *program = program_reading(reading->programs, seen->name);
    program_counts_add(program->staying, seen->own);
    if (from_now) {
        program_counts_add(program->earlier, seen->own);
    } else if (*before->name && !streq(before->name, seen->name)) {
        program_counts_add(program_reading(reading->programs, before->name)->leaving, before->own);
        uint64_t earlier[PROGRAM_COUNTS];
        memcpy(earlier, before->own, sizeof(earlier));
        earlier[COUNT_PROCESSES] = earlier[COUNT_THREADS] = 0;
        program_counts_add(program->earlier, earlier);
    }
}

static struct seen add_found(struct task_reading *reading, struct past *past,
                             const struct found *found)
{
    const struct look_target *target = &reading->look->target;
    struct process_memory memory = found->process.memory;
    struct seen *known = find_seen(past, &found->process);
    const struct seen *before = known ?: &(struct seen){0};
    struct seen seen = update(before, found);
    if (known)
        known->remains = true;

    bool moved_in =
        !known && !target->is_process && memory.start_ns + proc_ticks_ns(1) < past->looked_ns;
    for (size_t i = 0; moved_in && i < SUMS; i++)
        past->offsets[i] -= (int64_t)seen.sums[i];
    bool is_root = target->is_process && seen.pid == (pid_t)target->id;
    reading->start_ticks = is_root ? seen.start_ticks : reading->start_ticks;
    if (is_root && target->whole && memory.forked && !*before->name && !reading->look->last)
        *seen.name = '\0';
    else
        add_to_program(reading, before, &seen, moved_in || reading_is_baseline(reading));

    memory.end_ns = found->process.state == 'Z' ? reading->now_ns : 0;
    if (found->allowed && (is_root || !memory.end_ns))
        reading_add_process(reading, *seen.name ? seen.name : NULL, &memory);
    return seen;
}

/* Whether its counts may have passed to a process that is still read. */
static bool has_heir(const struct past *past, const struct seen *seen)
{
    for (size_t steps = 0; seen && !seen->remains; steps++) {
        if (steps > past->n)
            return true;
        seen = find_pid(past, seen->parent);
    }
    return seen;
}

/* Returns whether any has gone with no heir, and with whatever it did after its last reading. */
static bool add_departed(struct task_reading *reading, struct past *past)
{
    bool any = false;
    for (const struct seen *seen = past->processes; seen < past->processes + past->n; seen++) {
        if (seen->remains)
            continue;
        if (*seen->name)
            program_counts_add(program_reading(reading->programs, seen->name)->leaving, seen->own);
        if (has_heir(past, seen))
            continue;
        for (size_t i = 0; i < SUMS; i++)
            past->offsets[i] += (int64_t)seen->sums[i];
        any = true;
    }
    return any;
}

/* Returns whether a count of I/O has fallen short of what was given before. If the last look has
 * been `forgotten`, as at a restart, that is taken to have left. */
static bool give_sums(struct task_reading *reading, struct past *past, bool forgotten)
{
    uint64_t sums[SUMS];
    memcpy(sums, reading->counts, sizeof(reading->counts));
    sums[COUNT_CPU_NS] = MAX(sums[COUNT_CPU_NS], past->cpu_ns);
    sums[SUM_SYSTEM_NS] = reading->system_ns;
    bool fell = false;
    for (size_t i = 0; i < SUMS; i++) {
        int64_t sum = past->offsets[i];
        for (size_t p = 0; p < past->n; p++)
            sum += (int64_t)past->processes[p].sums[i];
        int64_t lack = MAX((int64_t)sums[i] - sum, 0);
        fell |= lack > 0 && i >= COUNT_READ_BYTES && i < TASK_COUNTS;
        past->offsets[i] += forgotten ? lack : 0;
        sums[i] = (uint64_t)(sum + lack);
    }
    memcpy(reading->counts, sums, sizeof(reading->counts));
    past->cpu_ns = sums[COUNT_CPU_NS];
    reading->system_ns = sums[SUM_SYSTEM_NS];

    const struct look_target *target = &reading->look->target;
    struct program_reading *all = program_reading(reading->programs, NULL);
    program_counts_add(target->gone ? all->leaving : all->staying, sums);
    if (reading_is_baseline(reading))
        program_counts_add(all->earlier, sums);
    return fell;
}

const char *polling_lacks_io(void)
{
    return access("/proc/self/io", F_OK) < 0 ? "this kernel does not count the I/O of tasks" : NULL;
}

static const char *explain_no_io(const struct look_target *target, size_t n)
{
    if (polling_lacks_io())
        return polling_lacks_io();
    if (n > 0)
        return "/proc does not show it for set-uid or unreadable programs, nor for other users'";
    return target->is_process ? "the process had gone before it was read"
                              : "no look found a process, and only the BPF engine sees brief ones";
}

static void take_found(struct task_reading *reading, struct past *past, const struct buffer *all,
                       bool torn)
{
    const struct look *look = reading->look;
    const struct found *found = (const struct found *)all->data;
    size_t n = all->size / sizeof(*found), n_readable = 0;
    struct seen *processes = array_new(n, sizeof(*processes));
    bool lost = !look->target.is_process;
    for (size_t i = 0; i < n; i++) {
        processes[i] = add_found(reading, past, &found[i]);
        n_readable += found[i].has_io;
        lost |= found[i].process.ignores_children;
    }
    lost |= add_departed(reading, past);
    free(past->processes);
    past->processes = processes;
    past->n = n;
    bool forgotten = past->looked_ns == 0 && !torn, fell = give_sums(reading, past, forgotten);
    past->looked_ns = reading->now_ns;

    /* What is missing at one look has reached a parent by the next. */
    lost |= (fell && (forgotten || look->last)) || (torn && look->last);
    reading->has_cpu = n > 0;
    reading->cpu_at_least = lost;
    reading->io_at_least = lost || (look->last && n_readable < n);
    /* An empty cgroup gives the reading that a watch starts from. */
    if (n_readable == 0 && (n > 0 || look->last || look->target.is_process))
        reading->no_io = explain_no_io(&look->target, n);
}

void polling_read(struct task_reading *reading)
{
    const struct look *look = reading->look;
    struct pasts *pasts = &all_pasts[look->target.is_process];
    struct past_key key = {reading->watch, look->target.id};
    struct past *past = past_take(pasts, key) ?: calloc(1, sizeof(*past));
    past->key = key;

    AUTO_BUFFER struct buffer all = {0};
    int r = find_processes(look, past, &all);
    if (r < 0)
        reading->failure = process_explain(r);
    else
        take_found(reading, past, &all, r > 0);
    reading->programs_sampled = true;
    if (look->last)
        past_free(past);
    else
        past_keep(pasts, past, reading->now_ns);
}
