#include "daemon/source/proc.h"

#include <ctype.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "util/file.h"

#define STATUS_SIZE_MAX ((size_t)1 << 20) /* the list of groups can be long */

struct proc_path {
    char text[64];
};

static struct proc_path path_of(pid_t pid, const char *file)
{
    struct proc_path path;
    snprintf(path.text, sizeof(path.text), "/proc/%d/%s", pid, file);
    return path;
}

static bool is_gone(int r)
{
    return r == -ENOENT || r == -ESRCH;
}

static int read_proc(pid_t pid, const char *file, struct buffer *out)
{
    return file_read(AT_FDCWD, path_of(pid, file).text, STATUS_SIZE_MAX, out);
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
    return read_proc(tid, "uid_map", &theirs) < 0 || read_proc(getpid(), "uid_map", &ours) < 0 ||
           streq(buffer_text(&theirs), buffer_text(&ours));
}

int proc_check(pid_t tid, const struct user *user)
{
    if (user->admin)
        return TASK_ALLOWED;
    /* The files of a task that is not dumpable belong to root. So do those of one that is exiting,
     * which is why this comes before the status that tells the two apart. */
    struct stat file;
    AUTO_BUFFER struct buffer contents = {0};
    int r = stat(path_of(tid, "status").text, &file) < 0 ? negative_errno()
                                                         : read_proc(tid, "status", &contents);
    if (r < 0)
        return is_gone(r) ? TASK_GONE : r == -EACCES || r == -EPERM ? TASK_DENIED : r;

    const char *status = buffer_text(&contents);
    if (!ids_are(file_field(status, "Uid:"), user->uid) ||
        !ids_are(file_field(status, "Gid:"), user->gid))
        return TASK_DENIED;
    if (!file_field(status, "VmSize:"))
        return TASK_GONE;
    return file.st_uid == user->uid && !holds_capabilities(tid, status, user->uid) ? TASK_ALLOWED
                                                                                   : TASK_DENIED;
}

/* "PID (NAME) STATE PARENT ...", where the name may hold anything. Fields count from 1. */
static uint64_t stat_field(const char *line, int number)
{
    const char *field = strrchr(line, ')');
    for (int i = 2; field && i < number; i++)
        field = strchr(field + 1, ' ');
    return field ? strtoull(field, NULL, 10) : 0;
}

uint64_t proc_start_time(pid_t pid)
{
    AUTO_BUFFER struct buffer line = {0};
    return read_proc(pid, "stat", &line) < 0 ? 0 : stat_field(buffer_text(&line), 22);
}

uint64_t proc_busy_ns(pid_t tid)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *state =
        read_proc(tid, "status", &text) < 0 ? NULL : file_field(buffer_text(&text), "State:");
    if (!state || (*state != 'R' && *state != 'D'))
        return 0;
    return 1 +
           (read_proc(tid, "schedstat", &text) < 0 ? 0 : strtoull(buffer_text(&text), NULL, 10));
}

int proc_parent(pid_t tid)
{
    AUTO_BUFFER struct buffer line = {0};
    return read_proc(tid, "stat", &line) < 0 ? -ESRCH : (int)stat_field(buffer_text(&line), 4);
}

int proc_leader(pid_t tid)
{
    AUTO_BUFFER struct buffer status = {0};
    int r = read_proc(tid, "status", &status);
    const char *leader = r < 0 ? NULL : file_field(buffer_text(&status), "Tgid:");
    return leader ? (int)strtol(leader, NULL, 10) : -ESRCH;
}

int proc_shares_pids(pid_t pid)
{
    /* NSpid lists a pid for each namespace from ours inwards. A peer outside ours has pid 0. */
    AUTO_BUFFER struct buffer status = {0};
    int r = pid > 0 ? read_proc(pid, "status", &status) : -ESRCH;
    if (r < 0)
        return is_shortage(r) ? r : 0;
    const char *pids = file_field(buffer_text(&status), "NSpid:");
    return !pids || pids[strspn(pids, "0123456789")] == '\n';
}

struct scan {
    const struct user *user;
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

static int read_parents(struct scan *scan)
{
    AUTO_DIR DIR *proc = directory_open(AT_FDCWD, "/proc");
    if (!proc)
        return negative_errno();
    AUTO_BUFFER struct buffer line = {0};
    for (struct dirent *entry; (entry = readdir(proc));) {
        pid_t pid = entry_pid(entry);
        int r = pid ? read_proc(pid, "stat", &line) : -ENOENT;
        if (is_shortage(r))
            return r;
        if (r == 0)
            buffer_add(&scan->parents, (pid_t[]){pid, (pid_t)stat_field(buffer_text(&line), 4)},
                       2 * sizeof(pid_t));
    }
    return scan->parents.failed ? -ENOMEM : 0;
}

static int queue_children(struct scan *scan, pid_t pid, pid_t tid)
{
    char file[48];
    snprintf(file, sizeof(file), "task/%d/children", tid);
    AUTO_BUFFER struct buffer text = {0};
    int r = read_proc(pid, file, &text);
    if (r < 0)
        return is_gone(r) ? 0 : r;
    char *rest = (char *)buffer_text(&text);
    for (pid_t child; (child = (pid_t)strtol(rest, &rest, 10)) > 0;)
        buffer_add(&scan->processes, &child, sizeof(child));
    return 0;
}

static int scan_process(struct scan *scan, pid_t pid)
{
    AUTO_DIR DIR *tasks = directory_open(AT_FDCWD, path_of(pid, "task").text);
    if (!tasks)
        return is_gone(-errno) ? 0 : negative_errno();
    for (struct dirent *entry; (entry = readdir(tasks));) {
        pid_t tid = entry_pid(entry);
        if (!tid)
            continue;
        int r = proc_check(tid, scan->user);
        if (r == TASK_ALLOWED)
            buffer_add(&scan->threads, &tid, sizeof(tid));
        scan->denied += r == TASK_DENIED;
        if (r >= 0 && scan->has_children_files)
            r = queue_children(scan, pid, tid);
        if (r < 0)
            return r;
    }
    const pid_t *pairs = (const pid_t *)scan->parents.data;
    for (size_t i = 0; i < scan->parents.size / sizeof(pid_t); i += 2)
        if (pairs[i + 1] == pid)
            buffer_add(&scan->processes, &pairs[i], sizeof(pid_t));
    return 0;
}

static void scan_free(struct scan *scan)
{
    buffer_free(&scan->processes);
    buffer_free(&scan->threads);
    buffer_free(&scan->parents);
}

static int compare_pids(const void *a, const void *b)
{
    return *(const pid_t *)a - *(const pid_t *)b;
}

int proc_scan(pid_t pid, const struct user *user, struct task_list *list)
{
    CLEANUP(scan_free)
    struct scan scan = {
        .user = user,
        .has_children_files = access("/proc/thread-self/children", R_OK) == 0,
    };
    int r = scan.has_children_files ? 0 : read_parents(&scan);
    buffer_add(&scan.processes, &pid, sizeof(pid));
    for (size_t i = 0; r == 0 && i < scan.processes.size / sizeof(pid_t); i++) {
        r = scan_process(&scan, ((pid_t *)scan.processes.data)[i]);
        if (MAX(scan.threads.size, scan.processes.size) > TASKS_MAX * sizeof(pid_t))
            r = -E2BIG;
    }
    if (r < 0 || scan.processes.failed || scan.threads.failed)
        return r < 0 ? r : -ENOMEM;

    /* A child whose parent exits during the walk can be met twice. */
    pid_t *tids = (pid_t *)TAKE(scan.threads.data);
    size_t found = scan.threads.size / sizeof(pid_t), n = 0;
    if (found > 0)
        qsort(tids, found, sizeof(pid_t), compare_pids);
    for (size_t i = 0; i < found; i++)
        if (n == 0 || tids[n - 1] != tids[i])
            tids[n++] = tids[i];
    *list = (struct task_list){tids, n, scan.denied};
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
    int r = read_proc(pid, "cgroup", &file);
    for (char *rest = (char *)buffer_text(&file), *line; r == 0 && (line = strsep(&rest, "\n"));) {
        if (!skip_prefix(line, "0::"))
            continue;
        buffer_add_text(name, skip_prefix(line, "0::"));
        return 0;
    }
    return r ?: -ENOENT;
}
