#include "daemon/base/proc.h"

#include <ctype.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/nsfs.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "util/clock.h"
#include "util/file.h"
#include "util/map.h"
#include "util/units.h"

#define STATUS_SIZE_MAX ((size_t)1 << 20) /* the list of groups can be long */
#define FIRST_PID_NAMESPACE 0xeffffffcU

static struct label path_of(pid_t pid, const char *file)
{
    return label_printf("/proc/%d/%s", pid, file);
}

static bool is_gone(int r)
{
    return r == -ENOENT || r == -ESRCH;
}

int proc_read(pid_t pid, const char *file, struct buffer *out)
{
    return file_read(AT_FDCWD, path_of(pid, file).text, STATUS_SIZE_MAX, out);
}

int proc_hold_io(pid_t pid)
{
    if (geteuid() == 0 ||
        prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_IS_SET, CAP_DAC_READ_SEARCH, 0, 0) > 0)
        return -1;
    return open(path_of(pid, "io").text, O_RDONLY | O_CLOEXEC);
}

/* The real, effective and saved ids. */
static bool ids_are(const char *field, unsigned long id)
{
    for (int i = 0; field && i < 3; i++) {
        char *end;
        if (strtoul(field, &end, 10) != id || end == field)
            return false;
        field = end;
    }
    return field != NULL;
}

/* Who made the outermost of the user namespaces that lie between ours and `*inner`. That is nobody
 * if it is ours, whose parent the kernel does not show. */
static uid_t outermost_owner(int *inner)
{
    uid_t owner = (uid_t)-1;
    for (int parent; (parent = ioctl(*inner, NS_GET_PARENT)) >= 0; *inner = parent) {
        if (ioctl(*inner, NS_GET_OWNER_UID, &owner) < 0)
            owner = (uid_t)-1;
        close(*inner);
    }
    return errno == EPERM ? owner : (uid_t)-1;
}

/* Capabilities inside a user's own namespace, as in a rootless container, are theirs anyway. */
static bool holds_capabilities(pid_t tid, const char *status, uid_t uid)
{
    const char *permitted = file_field(status, "CapPrm:");
    if (permitted && strtoull(permitted, NULL, 16) == 0)
        return false;
    AUTO_CLOSE int users = open(path_of(tid, "ns/user").text, O_RDONLY | O_CLOEXEC);
    if (users >= 0 || errno != EACCES)
        return users < 0 || outermost_owner(&users) != uid;
    /* Without CAP_SYS_PTRACE, hpcd can tell only whether it is in another one. */
    AUTO_BUFFER struct buffer theirs = {0}, ours = {0};
    return proc_read(tid, "uid_map", &theirs) < 0 || proc_read(getpid(), "uid_map", &ours) < 0 ||
           streq(buffer_text(&theirs), buffer_text(&ours));
}

bool proc_holds_pid(int pidfd)
{
    return syscall(SYS_pidfd_send_signal, pidfd, 0, NULL, 0) == 0 || errno == EPERM;
}

int proc_check(pid_t tid, const struct user *user)
{
    return proc_check_owner(tid, user, false);
}

int proc_check_owner(pid_t tid, const struct user *user, bool undumpable_too)
{
    if (user->admin)
        return TASK_ALLOWED;
    /* The files of a task that is not dumpable belong to root. So do those of one that is exiting,
     * which is why this comes before the status that tells the two apart. */
    struct stat file;
    AUTO_BUFFER struct buffer contents = {0};
    int r = stat(path_of(tid, "status").text, &file) < 0 ? negative_errno()
                                                         : proc_read(tid, "status", &contents);
    if (r < 0)
        return is_gone(r) ? TASK_GONE : r == -EACCES || r == -EPERM ? TASK_DENIED : r;

    const char *status = buffer_text(&contents);
    if (!ids_are(file_field(status, "Uid:"), user->uid) ||
        !ids_are(file_field(status, "Gid:"), user->gid))
        return TASK_DENIED;
    if (!file_field(status, "VmSize:"))
        return TASK_GONE;
    bool passes = undumpable_too || file.st_uid == user->uid;
    return passes && !holds_capabilities(tid, status, user->uid) ? TASK_ALLOWED : TASK_DENIED;
}

/* "PID (NAME) STATE PARENT ...", where the name may hold anything. */
uint64_t proc_stat_field(const char *line, int number)
{
    const char *field = strrchr(line, ')');
    for (int i = 2; field && i < number; i++)
        field = strchr(field + 1, ' ');
    return field ? strtoull(field, NULL, 10) : 0;
}

uint64_t proc_start_time(pid_t pid)
{
    AUTO_BUFFER struct buffer line = {0};
    return proc_read(pid, "stat", &line) < 0 ? 0 : proc_stat_field(buffer_text(&line), 22);
}

uint64_t proc_busy_ns(pid_t tid)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *state =
        proc_read(tid, "status", &text) < 0 ? NULL : file_field(buffer_text(&text), "State:");
    if (!state || (*state != 'R' && *state != 'D'))
        return 0;
    return 1 +
           (proc_read(tid, "schedstat", &text) < 0 ? 0 : strtoull(buffer_text(&text), NULL, 10));
}

uint64_t proc_status_number(pid_t pid, const char *key)
{
    AUTO_BUFFER struct buffer status = {0};
    proc_read(pid, "status", &status);
    return strtoull(file_field(buffer_text(&status), key) ?: "0", NULL, 10);
}

bool proc_thread_name(pid_t pid, pid_t tid, char name[static PROGRAM_NAME_SIZE])
{
    AUTO_BUFFER struct buffer text = {0};
    if (proc_read(pid, label_printf("task/%d/comm", tid).text, &text) < 0 || text.size == 0)
        return false;
    text.size--; /* the newline */
    snprintf(name, PROGRAM_NAME_SIZE, "%s", buffer_text(&text));
    return true;
}

uint64_t proc_ticks_ns(uint64_t ticks)
{
    return ticks * (NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK));
}

uint64_t proc_interrupted_ns(void)
{
    AUTO_FILE FILE *file = fopen("/proc/stat", "re");
    char line[256] = "", *at = file && fgets(line, sizeof(line), file) ? line + 3 : line;
    uint64_t ticks = 0;
    for (int column = 1; column <= 8; column++) {
        uint64_t value = strtoull(at, &at, 10);
        ticks += column >= 6 ? value : 0;
    }
    return proc_ticks_ns(ticks);
}

struct sampled_time proc_sampled_time(pid_t pid)
{
    /* The two low bits of a CPU clock's id choose user and system time (0), or user time (1). */
    clockid_t clock;
    if (clock_getcpuclockid(pid, &clock) != 0)
        return (struct sampled_time){0};
    uint64_t user_ns = clock_ns((clock & ~3) | 1), both_ns = clock_ns(clock & ~3);
    return (struct sampled_time){user_ns, both_ns - MIN(user_ns, both_ns)};
}

int proc_parent(pid_t tid)
{
    AUTO_BUFFER struct buffer line = {0};
    return proc_read(tid, "stat", &line) < 0 ? -ESRCH : (int)proc_stat_field(buffer_text(&line), 4);
}

int proc_leader(pid_t tid)
{
    return (int)proc_status_number(tid, "Tgid:") ?: -ESRCH;
}

int proc_shares_pids(pid_t pid)
{
    /* NSpid lists a pid for each namespace from ours inwards. A peer outside ours has pid 0. */
    AUTO_BUFFER struct buffer status = {0};
    int r = pid > 0 ? proc_read(pid, "status", &status) : -ESRCH;
    if (r < 0)
        return is_shortage(r) ? r : 0;
    const char *pids = file_field(buffer_text(&status), "NSpid:");
    return !pids || pids[strspn(pids, "0123456789")] == '\n';
}

bool proc_in_first_pid_namespace(void)
{
    struct stat namespace;
    return stat("/proc/self/ns/pid", &namespace) < 0 || namespace.st_ino == FIRST_PID_NAMESPACE;
}

struct tree_walk {
    const struct user *user;
    struct tree tree;
    struct buffer processes; /* of pid_t: the queue of a breadth-first walk */
    struct buffer threads;   /* of pid_t */
    struct buffer parents;   /* of pid_t pairs, where the kernel has no children files */
    bool has_children_files;
    size_t denied;
};

static pid_t entry_pid(const struct dirent *entry)
{
    return isdigit((unsigned char)entry->d_name[0]) ? (pid_t)strtol(entry->d_name, NULL, 10) : 0;
}

static int read_parents(struct tree_walk *scan)
{
    AUTO_DIR DIR *proc = directory_open(AT_FDCWD, "/proc");
    if (!proc)
        return negative_errno();
    AUTO_BUFFER struct buffer line = {0};
    for (struct dirent *entry; (entry = readdir(proc));) {
        pid_t pid = entry_pid(entry);
        int r = pid ? proc_read(pid, "stat", &line) : -ENOENT;
        if (is_shortage(r))
            return r;
        if (r == 0)
            buffer_add(&scan->parents,
                       (pid_t[]){pid, (pid_t)proc_stat_field(buffer_text(&line), 4)},
                       2 * sizeof(pid_t));
    }
    return 0;
}

static void queue_child(struct tree_walk *scan, pid_t parent, pid_t child)
{
    if (parent != scan->tree.pid || !scan->tree.children_after ||
        proc_start_time(child) > scan->tree.children_after)
        buffer_add(&scan->processes, &child, sizeof(child));
}

static int queue_children(struct tree_walk *scan, pid_t pid, pid_t tid)
{
    AUTO_BUFFER struct buffer text = {0};
    int r = proc_read(pid, label_printf("task/%d/children", tid).text, &text);
    if (r < 0)
        return is_gone(r) ? 0 : r;
    char *rest = (char *)buffer_text(&text);
    for (pid_t child; (child = (pid_t)strtol(rest, &rest, 10)) > 0;)
        queue_child(scan, pid, child);
    return 0;
}

static int scan_process(struct tree_walk *scan, pid_t pid, size_t max_tasks)
{
    AUTO_DIR DIR *tasks = directory_open(AT_FDCWD, path_of(pid, "task").text);
    if (!tasks)
        return is_gone(-errno) ? 0 : negative_errno();
    for (struct dirent *entry; (entry = readdir(tasks));) {
        pid_t tid = entry_pid(entry);
        if (!tid)
            continue;
        int r = proc_check_owner(tid, scan->user, scan->tree.undumpable_too);
        if (r == TASK_ALLOWED)
            buffer_add(&scan->threads, &tid, sizeof(tid));
        scan->denied += r == TASK_DENIED;
        if (r >= 0 && scan->has_children_files)
            r = queue_children(scan, pid, tid);
        if (r < 0 || scan->threads.size > max_tasks * sizeof(pid_t))
            return r < 0 ? r : -E2BIG;
    }
    const pid_t *pairs = (const pid_t *)scan->parents.data;
    for (size_t i = 0; i < scan->parents.size / sizeof(pid_t); i += 2)
        if (pairs[i + 1] == pid)
            queue_child(scan, pid, pairs[i]);
    return 0;
}

static void scan_free(struct tree_walk *scan)
{
    buffer_free(&scan->processes);
    buffer_free(&scan->threads);
    buffer_free(&scan->parents);
}

static int compare_pids(const void *a, const void *b)
{
    return *(const pid_t *)a - *(const pid_t *)b;
}

static int walk(struct tree_walk *scan, size_t max_tasks)
{
    scan->has_children_files = access("/proc/thread-self/children", R_OK) == 0;
    int r = scan->has_children_files ? 0 : read_parents(scan);
    buffer_add(&scan->processes, &scan->tree.pid, sizeof(pid_t));
    for (size_t i = 0; r == 0 && i < scan->processes.size / sizeof(pid_t); i++) {
        r = scan_process(scan, ((pid_t *)scan->processes.data)[i], max_tasks);
        if (scan->processes.size > max_tasks * sizeof(pid_t))
            r = -E2BIG;
    }
    return r;
}

struct task_list task_list_take(struct buffer *found)
{
    struct task_list list = {.tids = (pid_t *)TAKE(found->data)};
    size_t n = found->size / sizeof(pid_t);
    if (n > 0)
        qsort(list.tids, n, sizeof(pid_t), compare_pids);
    for (size_t i = 0; i < n; i++)
        if (i == 0 || list.tids[list.n - 1] != list.tids[i])
            list.tids[list.n++] = list.tids[i];
    return list;
}

int proc_scan_tree(const struct tree *tree, const struct user *user, struct task_list *list)
{
    CLEANUP(scan_free) struct tree_walk scan = {.user = user, .tree = *tree};
    int r = walk(&scan, TASKS_MAX);
    if (r < 0)
        return r;

    /* A child whose parent exits during the walk can be met twice. */
    *list = task_list_take(&scan.threads);
    list->denied = scan.denied;
    return 0;
}

int proc_scan(pid_t pid, const struct user *user, struct task_list *list)
{
    return proc_scan_tree(&(struct tree){.pid = pid}, user, list);
}

int proc_descendants(pid_t pid, struct buffer *pids)
{
    CLEANUP(scan_free)
    struct tree_walk scan = {.user = &(struct user){.admin = true}, .tree.pid = pid};
    int r = walk(&scan, TASKS_MAX);
    buffer_add(pids, scan.processes.data, scan.processes.size);
    return r;
}

/* Returns whether the process is undumpable, or root's. */
static bool add_process(pid_t pid, struct tree_usage *usage, struct closed_process *about)
{
    AUTO_BUFFER struct buffer text = {0};
    struct stat file;
    clockid_t clock;
    if (clock_getcpuclockid(pid, &clock) != 0)
        return false;
    /* First, so that any exit whose time this has is also seen in the pages and threads. */
    uint64_t own_ns = clock_ns(clock);
    if (proc_read(pid, "stat", &text) < 0)
        return false;
    const char *line = buffer_text(&text);
    uint64_t threads = proc_stat_field(line, 20);
    usage->cpu_ns += own_ns + proc_ticks_ns(proc_stat_field(line, 16) + proc_stat_field(line, 17));
    usage->system_ns += proc_ticks_ns(proc_stat_field(line, 15) + proc_stat_field(line, 17));
    usage->minor_faults += proc_stat_field(line, 10) + proc_stat_field(line, 11);
    usage->major_faults += proc_stat_field(line, 12) + proc_stat_field(line, 13);
    usage->pages += proc_stat_field(line, 24);
    usage->n_alive += proc_stat_field(line, 23) > 0 ? threads : 0;
    usage->n_reapers += proc_stat_field(line, 11) > 0;

    const char *name = strchr(line, '('), *end = strrchr(line, ')');
    if (!name || !end || end < name)
        return false;
    usage->n_active += threads > 1 || skip_prefix(end, ") R") ? threads : 0;
    *about = (struct closed_process){.pid = pid, .parent = (pid_t)proc_stat_field(line, 4)};
    memcpy(about->name, name + 1, MIN((size_t)(end - name - 1), sizeof(about->name) - 1));
    return stat(path_of(pid, "stat").text, &file) == 0 && file.st_uid == 0;
}

static uint64_t count_switches(pid_t tid)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *last =
        proc_read(tid, "schedstat", &text) < 0 ? NULL : strrchr(buffer_text(&text), ' ');
    return last ? strtoull(last, NULL, 10) : 0;
}

/* For a process whose files in /proc are root's. So are those of one that has exited, and those of
 * root's own, which only an admin can count. */
static bool is_closed(pid_t pid, const struct user *user)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *status = proc_read(pid, "status", &text) < 0 ? "" : buffer_text(&text);
    if (!file_field(status, "VmSize:"))
        return false;
    bool unprivileged = !user->admin || (user->uid != 0 && user->uid == geteuid());
    return unprivileged || strtoul(file_field(status, "Uid:") ?: "0", NULL, 10) != 0;
}

int proc_tree_usage(pid_t pid, const struct user *user, enum usage_bound bound, size_t max_tasks,
                    struct tree_usage *result)
{
    CLEANUP(scan_free)
    struct tree_walk scan = {.user = &(struct user){.admin = true}, .tree.pid = pid};
    int r = walk(&scan, max_tasks);
    if (r < 0)
        return r;
    pid_t *pids = (pid_t *)scan.processes.data, *tids = (pid_t *)scan.threads.data;
    size_t n = scan.processes.size / sizeof(pid_t);
    struct tree_usage usage = {.n_tasks = scan.threads.size / sizeof(pid_t)};
    struct map seen = {0};
    /* A child that is reaped during this moves its time to its parent. So it is left out if parents
     * are read first, and taken twice if children are. */
    for (size_t i = 0; i < n; i++) {
        pid_t *next = &pids[bound == USAGE_AT_LEAST ? i : n - 1 - i];
        if (map_get(&seen, OBJECT_KEY(*next)))
            continue;
        map_put(&seen, OBJECT_KEY(*next), next);
        struct closed_process about;
        if (add_process(*next, &usage, &about) && usage.n_closed < ARRAY_SIZE(usage.closed) &&
            is_closed(*next, user))
            usage.closed[usage.n_closed++] = about;
    }
    map_free(&seen, NULL);
    for (size_t i = 0; i < usage.n_tasks; i++)
        usage.switches += count_switches(tids[i]);
    *result = usage;
    return 0;
}

bool task_list_has(const struct task_list *list, pid_t tid)
{
    return list->n > 0 && bsearch(&tid, list->tids, list->n, sizeof(pid_t), compare_pids);
}

void task_list_free(struct task_list *list)
{
    free(list->tids);
    *list = (struct task_list){0};
}

int proc_cgroup(pid_t pid, struct buffer *name)
{
    AUTO_BUFFER struct buffer file = {0};
    int r = proc_read(pid, "cgroup", &file);
    for (char *rest = (char *)buffer_text(&file), *line; r == 0 && (line = strsep(&rest, "\n"));) {
        if (!skip_prefix(line, "0::"))
            continue;
        buffer_add_text(name, skip_prefix(line, "0::"));
        return 0;
    }
    return r ?: -ENOENT;
}
