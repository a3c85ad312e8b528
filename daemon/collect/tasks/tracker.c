#include "daemon/collect/tasks/tracker.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "daemon/base/bpf/object.h"
#include "daemon/base/cgroup_files.h"
#include "daemon/base/fdstore.h"
#include "daemon/base/journal.h"
#include "daemon/base/proc.h"
#include "util/clock.h"
#include "util/file.h"

#define THREADS_MIN 32768
#define THREADS_PER_CPU 128
#define EXIT_BYTES_MIN ((uint64_t)4 << 20)

/* In the order of attaching, so that nothing is seen to begin and then ends unseen. */
static const struct {
    const char *program;
    const char *tracepoint;
} hooks[] = {
    {"hpcd_free", "sched_process_free"}, {"hpcd_exit", "sched_process_exit"},
    {"hpcd_move", "cgroup_attach_task"}, {"hpcd_exec", "sched_process_exec"},
    {"hpcd_newtask", "task_newtask"},    {"hpcd_removed", "cgroup_rmdir"},
    {"hpcd_made", "cgroup_mkdir"},
};

/* In the order in which they are stored, after the hooks' own. */
enum {
    FD_WALK = ARRAY_SIZE(hooks),
    FD_CGROUPS,
    FD_PROGRAMS,
    FD_EXPECTED,
    FD_TASKS,
    N_FDS
};

static const struct fdstore_name store_name = {"Ttasktracker"};

static struct {
    bool running;
    struct error error; /* or else why not */
    int fds[N_FDS];
    bool walked;
    struct map targets;    /* of struct members, by id */
    struct buffer threads; /* of struct threads: after the walk, sorted and one for each process */
} tracker;

struct members {
    uint64_t id;
    struct buffer all; /* of struct tracker_member */
};

struct threads {
    uint32_t pid;
    uint64_t faults;
};

static int call_on_element(enum bpf_cmd command, int map, const void *key, void *value)
{
    union bpf_attr attr;
    memset(&attr, 0, sizeof(attr));
    attr.map_fd = (uint32_t)tracker.fds[map];
    attr.key = (uintptr_t)key;
    attr.value = (uintptr_t)value;
    attr.flags = command == BPF_MAP_UPDATE_ELEM && map == FD_CGROUPS ? BPF_NOEXIST : 0;
    return object_call(command, &attr);
}

static bool walk(void (*take)(struct buffer *input, void *context))
{
    return object_iterate(tracker.fds[FD_WALK], take, NULL);
}

/* Starting */

static int load(struct error *error)
{
    if (!proc_in_first_pid_namespace())
        return error_set(error, ERROR_UNAVAILABLE, "hpcd is in a pid namespace");
    int loaded[FD_WALK + 1];
    struct object_program programs[ARRAY_SIZE(loaded)];
    for (size_t i = 0; i < ARRAY_SIZE(loaded); i++) {
        loaded[i] = -1;
        programs[i] =
            (struct object_program){i == FD_WALK ? "hpcd_walk" : hooks[i].program, &loaded[i]};
    }
    const struct tracker_settings settings = {EXIT_BYTES_MIN / (uint64_t)getpagesize()};
    const struct object_map maps[] = {
        {"hpcd_tasks", MAX(THREADS_MIN, THREADS_PER_CPU * get_nprocs()), 0, &tracker.fds[FD_TASKS]},
        {"hpcd_expected", 0, 0, &tracker.fds[FD_EXPECTED]},
        {"hpcd_cgroups", 0, 0, &tracker.fds[FD_CGROUPS]},
        {"hpcd_programs", 0, 0, &tracker.fds[FD_PROGRAMS]},
    };
    int r = object_load(&(struct object){OBJECT_TRACKER, &settings, sizeof(settings), maps,
                                         ARRAY_SIZE(maps), programs, ARRAY_SIZE(programs)},
                        error);
    for (size_t i = 0; i < ARRAY_SIZE(loaded); i++) {
        AUTO_CLOSE int program = loaded[i];
        if (r < 0)
            continue;
        r = tracker.fds[i] = i == FD_WALK ? object_attach_iterator(program)
                                          : object_attach(program, hooks[i].tracepoint);
        if (r < 0)
            error_system(error, r, "cannot attach the BPF program %s", programs[i].name);
    }
    return MIN(r, 0);
}

/* The programs take a cgroup that is older than they are to have done something that they missed.
 * So those that have not yet been used are entered for them, with their ancestors. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by the depth */
static void enter_cgroups(int parent_fd, const char *name, uint64_t parent, size_t depth,
                          size_t *room)
{
    AUTO_DIR DIR *directory = depth <= TRACKER_DEPTH_MAX ? directory_open(parent_fd, name) : NULL;
    struct stat status;
    if (!directory || fstat(dirfd(directory), &status) < 0)
        return;
    uint64_t id = status.st_ino, cpu_ns = 1;
    cgroup_read_cpu(dirfd(directory), &cpu_ns);
    struct tracker_cgroup cgroup = {.parent = parent, .lost_ns = cpu_ns > 0 ? monotonic_ns() : 0};
    call_on_element(BPF_MAP_UPDATE_ELEM, FD_CGROUPS, &id, &cgroup);
    --*room;
    for (const struct dirent *entry; *room > 0 && (entry = readdir(directory));)
        if (cgroup_is_child(entry))
            enter_cgroups(dirfd(directory), entry->d_name, id, depth + 1, room);
}

static void set_running(void)
{
    tracker.running = true;
    for (size_t i = FD_CGROUPS; i < N_FDS; i++)
        object_count_map(tracker.fds[i]);
}

static bool adopt(UNUSED const struct fdstore_name *name, const char *note, int *fds, size_t n,
                  void *wanted)
{
    json_auto_t *about = json_loads(note, 0, NULL);
    struct bpf_map_info cgroups, programs;
    if (!*(bool *)wanted || tracker.running || json_get_u64(about, "layout") != TRACKER_LAYOUT ||
        n != N_FDS || object_map_info(fds[FD_CGROUPS], BPF_MAP_TYPE_HASH, &cgroups) < 0 ||
        object_map_info(fds[FD_PROGRAMS], BPF_MAP_TYPE_HASH, &programs) < 0 ||
        cgroups.value_size != sizeof(struct tracker_cgroup) ||
        programs.value_size != sizeof(struct tracker_program))
        return false;
    for (size_t i = 0; i < N_FDS; i++)
        tracker.fds[i] = fd_take(&fds[i]);
    set_running();
    return true;
}

void tracker_start(bool wanted, int cgroup_root)
{
    fdstore_open_marked(*store_name.text, adopt, &wanted);
    if (!wanted || tracker.running)
        return;
    for (size_t i = 0; i < N_FDS; i++)
        tracker.fds[i] = -1;
    if (load(&tracker.error) < 0) {
        journal_warning("the I/O of cgroups will be a lower bound: %s", tracker.error.text);
        for (size_t i = 0; i < N_FDS; i++)
            fd_close(&tracker.fds[i]);
        return;
    }
    set_running();
    enter_cgroups(cgroup_root, ".", TRACKER_NO_PARENT, 0, &(size_t){TRACKER_CGROUPS_MAX / 8});
    /* A task that moves before it is known takes its past along. */
    walk(NULL);

    AUTO_BUFFER struct buffer note = {0}, fds = {0};
    buffer_printf(&note, "{\"layout\":%d}", TRACKER_LAYOUT);
    buffer_add(&fds, tracker.fds, sizeof(tracker.fds));
    int r = fdstore_add(&store_name, &note, &fds);
    if (r < 0)
        journal_warning("a restart will make the I/O of cgroups a lower bound: %s", strerror(-r));
}

const char *tracker_absence(void)
{
    return tracker.running ? NULL : tracker.error.text;
}

/* Walking */

/* Those of one process mostly come in a row. */
static void add_threads(struct buffer *all, const struct threads *threads)
{
    struct threads *last = all->size > 0 ? (struct threads *)(all->data + all->size) - 1 : NULL;
    if (last && last->pid == threads->pid) {
        last->faults += threads->faults;
    } else {
        buffer_add(all, threads, sizeof(*threads));
    }
}

/* Takes the whole records from the start of the input. */
static void take_records(struct buffer *input, UNUSED void *context)
{
    size_t at = 0;
    while (input->size - at >= sizeof(struct tracker_thread)) {
        const struct tracker_thread *thread = (const void *)(input->data + at);
        const struct tracker_member *member = (const void *)(thread + 1);
        size_t size = sizeof(*thread) + (thread->n_cgroups > 0 ? sizeof(*member) : 0) +
                      thread->n_cgroups * sizeof(uint64_t);
        if (input->size - at < size)
            break;
        at += size;
        add_threads(&tracker.threads, &(struct threads){thread->pid, thread->faults});
        for (size_t i = 0; i < thread->n_cgroups; i++) {
            struct members *members =
                map_get(&tracker.targets, (const uint64_t *)(member + 1) + i, sizeof(uint64_t));
            if (members)
                buffer_add(&members->all, member, sizeof(*member));
        }
    }
    buffer_consume(input, at);
}

static int compare_threads(const void *a, const void *b)
{
    return (int)((const struct threads *)a)->pid - (int)((const struct threads *)b)->pid;
}

static int compare_members(const void *a, const void *b)
{
    return (int)((const struct tracker_member *)a)->process.pid -
           (int)((const struct tracker_member *)b)->process.pid;
}

void tracker_walk(const struct look *looks, size_t n)
{
    for (size_t i = 0; tracker.running && i < n; i++) {
        if (looks[i].target.gone || map_get(&tracker.targets, OBJECT_KEY(looks[i].target.id)))
            continue;
        struct members *members = calloc(1, sizeof(*members));
        members->id = looks[i].target.id;
        map_put(&tracker.targets, OBJECT_KEY(members->id), members);
    }
    tracker.walked = tracker.targets.n > 0 && walk(take_records) && tracker.threads.size > 0;
    if (!tracker.walked)
        return;

    AUTO_BUFFER struct buffer found = tracker.threads;
    tracker.threads = (struct buffer){0};
    qsort(found.data, found.size / sizeof(struct threads), sizeof(struct threads), compare_threads);
    for (size_t at = 0; at < found.size; at += sizeof(struct threads))
        add_threads(&tracker.threads, (const struct threads *)(found.data + at));
}

static void free_members(void *members)
{
    buffer_free(&((struct members *)members)->all);
    free(members);
}

void tracker_forget_walk(void)
{
    map_free(&tracker.targets, free_members);
    buffer_free(&tracker.threads);
    tracker.walked = false;
}

/* Reading */

static struct process_memory convert(const struct tracker_process *process)
{
    uint64_t page = (uint64_t)getpagesize();
    return (struct process_memory){
        .pid = (pid_t)process->pid,
        .parent = (pid_t)process->parent,
        .start_ns = process->start_ns,
        .end_ns = process->end_ns,
        .forked = process->forked,
        .oom_killed = process->end_ns && process->oom_killed,
        .anon = process->anon * page,
        .shmem = process->shmem * page,
        .file = process->file * page,
        .swap = process->swap * page,
        .peak = process->peak * page,
        .faults = process->faults,
    };
}

/* If a process's first thread has ended, each of the others has stood for it. */
static void read_members(struct task_reading *reading, struct buffer *all)
{
    struct tracker_member *members = (struct tracker_member *)all->data;
    size_t n = all->size / sizeof(*members);
    if (n > 1)
        qsort(members, n, sizeof(*members), compare_members);
    for (size_t i = 0; i < n; i++) {
        if (i > 0 && members[i].process.pid == members[i - 1].process.pid)
            continue;
        const struct threads *threads =
            bsearch(&(struct threads){.pid = members[i].process.pid}, tracker.threads.data,
                    tracker.threads.size / sizeof(*threads), sizeof(*threads), compare_threads);
        struct process_memory process = convert(&members[i].process);
        process.faults += threads->faults;
        reading_add_process(reading, *members[i].name ? members[i].name : NULL, &process);
    }
}

/* Two threads that end together can each take itself for the last of its process. */
static bool is_repeated(const struct tracker_cgroup *cgroup, const struct tracker_process *ended)
{
    for (const struct tracker_process *other = cgroup->exits;
         other < cgroup->exits + TRACKER_EXITS_MAX; other++)
        if (other->pid == ended->pid && other->start_ns == ended->start_ns &&
            (other->peak > ended->peak || (other->peak == ended->peak && other < ended)))
            return true;
    return false;
}

static void read_exits(struct task_reading *reading, const struct tracker_cgroup *cgroup)
{
    uint64_t after_ns = !reading->first                ? reading->before_ns
                        : reading_is_baseline(reading) ? reading->now_ns
                                                       : 0;
    uint64_t until_ns = reading->look->last ? TRACKER_BUSY - 1 : reading->now_ns;
    for (size_t i = 0; i < TRACKER_EXITS_MAX; i++) {
        struct process_memory process = convert(&cgroup->exits[i]);
        if (process.end_ns > after_ns && process.end_ns <= until_ns &&
            !is_repeated(cgroup, &cgroup->exits[i]))
            buffer_add(&reading->processes, &process, sizeof(process));
    }
    reading->exits_seen = MAX(cgroup->lost_ns, cgroup->exits_lost_ns) <= after_ns;
}

static struct program_reading *add_counts(struct task_reading *reading, const char *name,
                                          const void *from)
{
    uint64_t counts[PROGRAM_COUNTS];
    memcpy(counts, from, sizeof(counts));
    /* A task that leaves takes back its count, also from a name that was given a row since. */
    for (size_t i = 0; i < PROGRAM_COUNTS; i++)
        counts[i] = counts[i] > INT64_MAX ? 0 : counts[i];
    struct program_reading *program = program_reading(reading->programs, name);
    program_counts_add(reading->look->target.gone ? program->leaving : program->staying, counts);
    if (reading_is_baseline(reading))
        program_counts_add(program->earlier, counts);
    return program;
}

static void read_programs(struct task_reading *reading, uint64_t id,
                          const struct tracker_cgroup *cgroup)
{
    for (size_t i = 0; i < MIN(cgroup->n_names, TRACKER_NAMES_MAX); i++) {
        struct tracker_program_key key = {id, cgroup->names[i]};
        struct tracker_program found;
        if (call_on_element(BPF_MAP_LOOKUP_ELEM, FD_PROGRAMS, &key, &found) < 0)
            continue;
        struct program_reading *program = add_counts(reading, found.name, found.counts);
        if (reading->look->target.whole)
            program->peak_bytes =
                MAX(program->peak_bytes, found.peak_pages * (uint64_t)getpagesize());
    }
}

void tracker_expect_tree(pid_t pid, uint64_t start_ticks)
{
    uint64_t id = TRACKER_TREE_ID((uint64_t)pid, start_ticks);
    uint32_t slot = (uint32_t)pid % TRACKER_EXPECTED_MAX;
    if (tracker.running)
        call_on_element(BPF_MAP_UPDATE_ELEM, FD_EXPECTED, &slot, &id);
}

bool tracker_read_tree(struct task_reading *reading)
{
    uint64_t id = TRACKER_TREE_ID(reading->look->target.id, reading->start_ticks);
    struct tracker_cgroup tree;
    if (!tracker.running || call_on_element(BPF_MAP_LOOKUP_ELEM, FD_CGROUPS, &id, &tree) < 0 ||
        !walk(NULL) || call_on_element(BPF_MAP_LOOKUP_ELEM, FD_CGROUPS, &id, &tree) < 0)
        return false;
    /* /proc lacks orphans, and the tracker lacks what came before the exec or after a set-uid one.
     */
    reading->programs_sampled = tree.lost_ns || tree.unnamed ||
                                tree.counts[COUNT_WRITE_CALLS] < reading->counts[COUNT_WRITE_CALLS];
    bool orphaned = false;
    for (size_t i = COUNT_READ_BYTES; i < TASK_COUNTS; i++) {
        orphaned |= tree.counts[i] > reading->counts[i] && reading->look->target.gone;
        reading->counts[i] = MAX(reading->counts[i], tree.counts[i]);
    }
    reading->cpu_at_least |= orphaned;
    reading->io_at_least |= orphaned;
    for (size_t i = 0; reading->programs_sampled && i < PROGRAM_COUNTS; i++)
        tree.counts[i] = MAX(reading->counts[i], tree.counts[i]);
    map_free(reading->programs, free);
    add_counts(reading, NULL, tree.counts);
    read_programs(reading, id, &tree);
    return true;
}

bool tracker_read(struct task_reading *reading)
{
    const struct look_target *target = &reading->look->target;
    struct tracker_cgroup cgroup;
    if (!tracker.running || call_on_element(BPF_MAP_LOOKUP_ELEM, FD_CGROUPS, &target->id, &cgroup))
        return false;
    memcpy(reading->counts, cgroup.counts, sizeof(reading->counts));
    add_counts(reading, NULL, cgroup.counts);
    read_programs(reading, target->id, &cgroup);
    read_exits(reading, &cgroup);

    struct members *members = map_get(&tracker.targets, OBJECT_KEY(target->id));
    if (!target->gone && tracker.walked)
        read_members(reading, &members->all);
    else if (!target->gone)
        reading->failure = "hpcd could not walk the tasks";
    reading->io_at_least =
        !reading_is_baseline(reading) && cgroup.lost_ns > (target->whole ? 0 : reading->before_ns);
    reading->programs_sampled = reading->io_at_least || cgroup.unnamed;
    return true;
}
