#include "daemon/collect/tasks/process.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>

#include "daemon/base/cgroup_files.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/units.h"

#define PF_FORKNOEXEC 0x40

/* The fields of `stat`, as its manual numbers them. */
enum {
    STAT_PARENT = 4,
    STAT_FLAGS = 9,
    STAT_MINOR_FAULTS,
    STAT_CHILDREN_MINOR_FAULTS,
    STAT_MAJOR_FAULTS,
    STAT_CHILDREN_MAJOR_FAULTS,
    STAT_USER,
    STAT_SYSTEM,
    STAT_CHILDREN_USER,
    STAT_CHILDREN_SYSTEM,
    STAT_THREADS = 20,
    STAT_START = 22,
    STAT_IGNORED = 33,
    STAT_CPU = 39,
};

static char state_of(struct buffer *stat)
{
    const char *end = strrchr(buffer_text(stat), ')');
    return *(end && end[1] ? end + 2 : "X");
}

DIR *process_open_threads(pid_t pid)
{
    return directory_open(AT_FDCWD, label_printf("/proc/%d/task", pid).text);
}

pid_t process_next_thread(DIR *threads)
{
    pid_t tid = 0;
    for (const struct dirent *entry; !tid && threads && (entry = readdir(threads));)
        tid = (pid_t)strtol(entry->d_name, NULL, 10);
    return tid;
}

static int read_of_thread(pid_t pid, pid_t tid, const char *file, struct buffer *text)
{
    return proc_read(pid, label_printf("task/%d/%s", tid, file).text, text);
}

/* A wait for a FUSE server can be interrupted, so its state is that of any sleep. */
static bool awaits_fuse(pid_t pid, pid_t tid)
{
    AUTO_BUFFER struct buffer place = {0};
    return read_of_thread(pid, tid, "wchan", &place) == 0 &&
           skip_prefix(buffer_text(&place), "request_wait_answer");
}

static int activity(char state)
{
    return state == 'R' ? 3 : state == 'D' ? 2 : state != 'Z' && state != 'X';
}

static void add_thread(struct process *process, pid_t tid, struct buffer *stat, bool public,
                       struct cpuset *cpus)
{
    char state = state_of(stat);
    if (state == 'S' && !public && awaits_fuse(process->memory.pid, tid))
        state = 'D';
    if (activity(state) > activity(process->state)) {
        process->state = state;
        process->cpu = (int)proc_stat_field(buffer_text(stat), STAT_CPU);
    }
    struct cpuset own = {0};
    if (cpus && sched_getaffinity(tid, sizeof(own.words), (cpu_set_t *)own.words) == 0)
        cpuset_unite(cpus, &own);
}

static uint64_t size_in(struct buffer *status, const char *key)
{
    return strtoull(file_field(buffer_text(status), key) ?: "0", NULL, 10) << 10;
}

static int read_sizes(pid_t tid, struct process_memory *memory)
{
    AUTO_BUFFER struct buffer status = {0};
    int r = read_of_thread(memory->pid, tid, "status", &status);
    memory->anon = size_in(&status, "RssAnon:");
    memory->shmem = size_in(&status, "RssShmem:");
    memory->file = size_in(&status, "RssFile:");
    memory->swap = size_in(&status, "VmSwap:");
    memory->peak = size_in(&status, "VmHWM:");
    return is_shortage(r) ? r : 0;
}

/* The ticks include any time for which the node was suspended. */
static uint64_t start_ns_of(uint64_t start_ticks)
{
    uint64_t start_ns = proc_ticks_ns(start_ticks);
    uint64_t awake_ns = monotonic_ns(), suspended_ns = clock_ns(CLOCK_BOOTTIME) - awake_ns;
    return start_ns - MIN(suspended_ns, start_ns);
}

static void take_stat(pid_t pid, struct buffer *stat, struct process *process)
{
    const char *line = buffer_text(stat), *name = strchr(line, '(') + 1;
    uint64_t start_ticks = proc_stat_field(line, STAT_START);
    uint64_t system_ns = proc_ticks_ns(proc_stat_field(line, STAT_CHILDREN_SYSTEM));
    *process = (struct process){
        .memory.pid = pid,
        .memory.parent = (pid_t)proc_stat_field(line, STAT_PARENT),
        .memory.start_ns = start_ns_of(start_ticks),
        .memory.forked = proc_stat_field(line, STAT_FLAGS) & PF_FORKNOEXEC,
        .memory.faults =
            proc_stat_field(line, STAT_MINOR_FAULTS) + proc_stat_field(line, STAT_MAJOR_FAULTS),
        .start_ticks = start_ticks,
        .state = state_of(stat),
        .cpu = (int)proc_stat_field(line, STAT_CPU),
        .n_threads = (uint32_t)proc_stat_field(line, STAT_THREADS),
        .children_cpu_ns = proc_ticks_ns(proc_stat_field(line, STAT_CHILDREN_USER)) + system_ns,
        .children_system_ns = system_ns,
        .children_faults = proc_stat_field(line, STAT_CHILDREN_MINOR_FAULTS) +
                           proc_stat_field(line, STAT_CHILDREN_MAJOR_FAULTS),
        .ignores_children = proc_stat_field(line, STAT_IGNORED) >> (SIGCHLD - 1) & 1,
    };
    memcpy(process->name, name, MIN((size_t)(strrchr(line, ')') - name), TASK_NAME_SIZE - 1));
}

/* The kernel times a process exactly, and divides that by where its ticks fell. */
static void read_times(pid_t pid, struct process *process)
{
    clockid_t clock;
    process->cpu_ns = clock_getcpuclockid(pid, &clock) == 0 ? clock_ns(clock) : 0;
    struct sampled_time ticks = proc_sampled_time(pid);
    if (ticks.system_ns > 0)
        process->system_ns = (uint64_t)((double)process->cpu_ns * (double)ticks.system_ns /
                                        (double)(ticks.user_ns + ticks.system_ns));
}

int process_read(pid_t pid, bool public, size_t *budget, struct cpuset *cpus,
                 struct process *process)
{
    AUTO_BUFFER struct buffer stat = {0};
    int r = proc_read(pid, "stat", &stat);
    if (r < 0 || state_of(&stat) == 'X')
        return is_shortage(r) ? r : -ESRCH;
    take_stat(pid, &stat, process);
    read_times(pid, process);
    add_thread(process, pid, &stat, public, cpus);

    /* The first thread can end before the others, and then shows no memory. */
    pid_t living = process->state == 'Z' ? 0 : pid;
    AUTO_DIR DIR *threads = process->n_threads > 1 ? process_open_threads(pid) : NULL;
    for (pid_t tid; *budget > 0 && (tid = process_next_thread(threads));) {
        if (tid == pid || read_of_thread(pid, tid, "stat", &stat) < 0)
            continue;
        add_thread(process, tid, &stat, public, cpus);
        living = living ?: tid;
        --*budget;
    }
    return living ? read_sizes(living, &process->memory) : 0;
}

bool process_remains(pid_t pid, uint64_t start_ticks)
{
    AUTO_BUFFER struct buffer stat = {0};
    return read_of_thread(pid, pid, "stat", &stat) == 0 && state_of(&stat) != 'X' &&
           proc_stat_field(buffer_text(&stat), STAT_START) == start_ticks;
}

static int list_tree(const struct look_target *target, const struct buffer *earlier,
                     struct buffer *pids)
{
    int r = proc_descendants((pid_t)target->id, pids);
    if (!proc_holds_pid(target->fd))
        buffer_clear(pids);
    struct buffer copy = {0};
    buffer_add(&copy, pids->data, pids->size);
    CLEANUP(task_list_free) struct task_list tree = task_list_take(&copy);
    const struct process_id *ids = (const struct process_id *)earlier->data;
    for (size_t i = 0; r == 0 && i < earlier->size / sizeof(*ids); i++) {
        if (!task_list_has(&tree, ids[i].pid) && process_remains(ids[i].pid, ids[i].start_ticks))
            r = proc_descendants(ids[i].pid, pids);
        r = r ?: pids->size > TASKS_MAX * sizeof(pid_t) ? -E2BIG : 0;
    }
    return r;
}

int process_list(const struct look_target *target, const struct buffer *earlier,
                 struct task_list *list)
{
    struct buffer pids = {0};
    int r = target->is_process ? list_tree(target, earlier, &pids)
            : target->gone     ? 0
                               : cgroup_read_processes(target->fd, TASKS_MAX, &pids);
    *list = task_list_take(&pids);
    return r;
}

const char *process_explain(int r)
{
    return r == -E2BIG ? "it has over 100,000 threads, 10,000 cgroups or 32 levels"
                       : "hpcd could not read /proc";
}

static bool parse_io(const char *text, uint64_t counts[static TASK_COUNTS])
{
    static const char *const keys[TASK_COUNTS] = {
        [COUNT_READ_BYTES] = "rchar:",
        [COUNT_WRITE_BYTES] = "wchar:",
        [COUNT_READ_CALLS] = "syscr:",
        [COUNT_WRITE_CALLS] = "syscw:",
        [COUNT_STORAGE_READ_BYTES] = "read_bytes:",
        [COUNT_STORAGE_WRITE_BYTES] = "write_bytes:",
    };
    if (!file_field(text, keys[TASK_COUNTS - 1]))
        return false;
    for (size_t i = COUNT_READ_BYTES; i < TASK_COUNTS; i++)
        counts[i] = strtoull(file_field(text, keys[i]) ?: "0", NULL, 10);
    return true;
}

bool process_reread_io(int fd, uint64_t counts[static TASK_COUNTS])
{
    char text[512] = "";
    return pread(fd, text, sizeof(text) - 1, 0) > 0 && parse_io(text, counts);
}

bool process_read_io(pid_t pid, uint64_t counts[static TASK_COUNTS])
{
    AUTO_BUFFER struct buffer text = {0};
    return proc_read(pid, "io", &text) == 0 && parse_io(buffer_text(&text), counts);
}

bool process_read_own_io(pid_t pid, uint64_t counts[static TASK_COUNTS])
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_DIR DIR *threads = process_open_threads(pid);
    uint64_t sums[TASK_COUNTS] = {0}, own[TASK_COUNTS];
    bool any = false;
    for (pid_t tid; (tid = process_next_thread(threads));) {
        if (read_of_thread(pid, tid, "io", &text) < 0 || !parse_io(buffer_text(&text), own))
            continue;
        for (size_t i = COUNT_READ_BYTES; i < TASK_COUNTS; i++)
            counts[i] = sums[i] += own[i];
        any = true;
    }
    return any;
}

bool process_read_thread(pid_t pid, pid_t tid, struct thread *thread)
{
    AUTO_BUFFER struct buffer text = {0};
    if (read_of_thread(pid, tid, "stat", &text) < 0 || activity(state_of(&text)) == 0)
        return false;
    const char *line = buffer_text(&text);
    uint64_t start_ticks = proc_stat_field(line, STAT_START);
    *thread = (struct thread){
        .start_ticks = start_ticks,
        .start_ns = start_ns_of(start_ticks),
        .state = state_of(&text),
        .cpu = (int)proc_stat_field(line, STAT_CPU),
        .user_ticks = proc_stat_field(line, STAT_USER),
        .system_ticks = proc_stat_field(line, STAT_SYSTEM),
    };
    if (thread->state == 'S' && awaits_fuse(pid, tid))
        thread->state = 'D';
    if (read_of_thread(pid, tid, "io", &text) == 0)
        parse_io(buffer_text(&text), thread->counts);
    return true;
}
