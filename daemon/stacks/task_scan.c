#include "daemon/stacks/task_scan.h"

#include <fcntl.h>

#include "daemon/base/proc_maps.h"
#include "util/file.h"

/* Applying it takes the loop a few milliseconds. Processes beyond it are scanned when needed. */
#define TASK_SCAN_SIZE_MAX ((size_t)2 << 20)
#define CGROUP_DEPTH_MAX 64

/* A text follows each. */
struct entry {
    enum {
        ENTRY_THREAD,
        ENTRY_MAPS,
        ENTRY_MAP
    } kind;
    pid_t pid;
    pid_t tid;
    struct mapped map;
};

static void add_entry(struct buffer *scan, struct entry entry, const char *text)
{
    buffer_add(scan, &entry, sizeof(entry));
    buffer_add(scan, text, strlen(text) + 1);
}

/* A cgroup that is removed meanwhile has no threads. */
/* NOLINTNEXTLINE(misc-no-recursion): the depth is limited */
static int list_cgroup(int parent, const char *name, unsigned depth, const struct user *user,
                       struct buffer *tids)
{
    AUTO_DIR DIR *dir = directory_open(parent, name);
    AUTO_BUFFER struct buffer text = {0};
    int r = dir ? file_read(dirfd(dir), "cgroup.threads", (size_t)TASKS_MAX * 8, &text)
                : negative_errno();
    if (!dir || r < 0)
        return r == -EFBIG ? -E2BIG : is_shortage(r) ? r : 0;
    char *rest = (char *)buffer_text(&text);
    for (const char *line; (line = strsep(&rest, "\n")) && *line;) {
        pid_t tid = (pid_t)strtol(line, NULL, 10);
        if (tid > 0 && proc_check(tid, user) == TASK_ALLOWED)
            buffer_add(tids, &tid, sizeof(tid));
    }
    if (tids->size > TASKS_MAX * sizeof(pid_t))
        return -E2BIG;
    for (struct dirent *entry; r == 0 && depth < CGROUP_DEPTH_MAX && (entry = readdir(dir));)
        if (entry->d_type == DT_DIR && !streq(entry->d_name, ".") && !streq(entry->d_name, ".."))
            r = list_cgroup(dirfd(dir), entry->d_name, depth + 1, user, tids);
    return r;
}

int task_scan_list(struct scope *const *scopes, size_t n, const struct user *user,
                   struct task_list *tasks)
{
    if (n > 0 && scopes[0]->kind == SCOPE_PROCESS)
        return proc_scan((pid_t)scopes[0]->id, user, tasks);
    AUTO_BUFFER struct buffer found = {0};
    int r = 0;
    for (size_t i = 0; r == 0 && i < n; i++)
        r = list_cgroup(scopes[i]->fd, ".", 0, user, &found);
    if (r == 0)
        *tasks = task_list_take(&found);
    return r;
}

static void add_thread(struct buffer *scan, pid_t pid, pid_t tid)
{
    char name[PROGRAM_NAME_SIZE];
    if (proc_thread_name(pid, tid, name))
        add_entry(scan, (struct entry){.kind = ENTRY_THREAD, .pid = pid, .tid = tid}, name);
}

static void add_maps(struct buffer *scan, pid_t pid, pid_t tid, const struct user *user)
{
    AUTO_FILE FILE *file = proc_maps_open(pid, tid, user);
    if (!file)
        return;
    AUTO_FREE char *line = NULL;
    size_t capacity = 0, n = 0;
    for (bool first = true; n <= PROCESS_MAPS_MAX && getline(&line, &capacity, file) > 0;
         first = false) {
        if (first)
            add_entry(scan, (struct entry){.kind = ENTRY_MAPS, .pid = pid}, "");
        struct proc_map map;
        if (proc_maps_parse(line, &map) && strlen(map.path) < PATH_MAX &&
            scan->size < 2 * TASK_SCAN_SIZE_MAX) {
            struct mapped mapped = {map.start, map.end, map.offset, .inode = map.inode};
            add_entry(scan, (struct entry){ENTRY_MAP, pid, .map = mapped},
                      *map.path ? map.path : "//anon");
            n++;
        }
    }
}

void task_scan_process(struct buffer *scan, pid_t pid, const struct user *user)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    AUTO_DIR DIR *dir = directory_open(AT_FDCWD, path);
    pid_t last = 0;
    for (struct dirent *entry; dir && (entry = readdir(dir));) {
        pid_t tid = (pid_t)strtol(entry->d_name, NULL, 10);
        int access = tid > 0 ? proc_check(tid, user) : TASK_DENIED;
        if (access == TASK_ALLOWED || (access == TASK_GONE && tid == pid))
            add_thread(scan, pid, tid);
        if (access == TASK_ALLOWED && (!last || last == pid))
            last = tid;
    }
    size_t before = scan->size;
    if (last)
        add_maps(scan, pid, pid, user);
    if (last && last != pid && scan->size == before)
        add_maps(scan, pid, last, user);
}

void task_scan_tasks(struct buffer *scan, const struct task_list *tasks, const struct user *user)
{
    for (size_t i = 0; i < tasks->n; i++) {
        pid_t tid = tasks->tids[i], pid = proc_leader(tid);
        if (pid == tid && scan->size < TASK_SCAN_SIZE_MAX)
            task_scan_process(scan, pid, user);
        else if (pid > 0)
            add_thread(scan, pid, tid);
    }
}

void task_scan_apply(const struct buffer *scan, struct task_cache *cache)
{
    for (size_t at = 0; at < scan->size;) {
        struct entry entry;
        memcpy(&entry, scan->data + at, sizeof(entry));
        const char *text = scan->data + at + sizeof(entry);
        at += sizeof(entry) + strlen(text) + 1;
        struct cached_task *task =
            task_cache_add(cache, entry.pid, entry.kind == ENTRY_THREAD ? entry.tid : entry.pid);
        if (entry.kind == ENTRY_THREAD)
            cached_task_rename(task, text);
        else if (entry.kind == ENTRY_MAPS)
            task_cache_clear_maps(cache, task);
        else
            task_cache_map(cache, task, &entry.map, text);
    }
}
