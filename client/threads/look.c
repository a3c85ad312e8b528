#include "client/threads/look.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>

#include "client/render/output.h"
#include "client/report/profile.h"
#include "client/report/unwind.h"
#include "client/threads/groups.h"
#include "client/threads/snapshot.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"
#include "util/units.h"

/* Of a thread that is running. */
#define LOOKS 4
#define LOOK_PAUSE_MS 2
#define PROC_FILE_MAX ((size_t)16 << 20)
#define ANCESTORS_MAX 1024

struct look {
    json_t *groups;
    struct snapshot *snapshot;
    struct log_parser parser;
    struct buffer text;
    struct address_space space;
    /* The process. */
    pid_t pid;
    uid_t uid;
    bool mapped;
};

static void look_free(struct look *look)
{
    if (look->snapshot)
        snapshot_free(look->snapshot);
    log_parser_free(&look->parser);
    buffer_free(&look->text);
    address_space_free(&look->space);
}

/* "" if it cannot be read. */
static char *read_proc(pid_t tid, const char *name, struct buffer *out)
{
    if (file_read(AT_FDCWD, label_printf("/proc/%d/%s", tid, name).text, PROC_FILE_MAX, out) < 0)
        buffer_clear(out);
    return (char *)buffer_text(out);
}

static uint64_t status_number(pid_t pid, const char *key)
{
    AUTO_BUFFER struct buffer text = {0};
    return strtoull(file_field(read_proc(pid, "status", &text), key) ?: "", NULL, 10);
}

/* Names and unwinding work on the records of a log, so those are made up. Takes `members`. */
static const struct log_record *make_record(struct look *look, const char *type, json_t *members)
{
    json_auto_t *record =
        json_pack("{s:s, s:s, s:i, s:o, s:i, s:i}", "type", type, "watch", "now", "seq", 1,
                  "time_us", json_u64(wall_ns() / NS_PER_US), "pid", look->pid, "tid", look->pid);
    json_object_update_new(record, members);
    buffer_clear(&look->text);
    json_add(&look->text, record);
    buffer_add_text(&look->text, "\n");
    return log_parse(&look->parser, buffer_text(&look->text));
}

static void describe(struct look *look, const char *type, json_t *members)
{
    address_space_take(&look->space, make_record(look, type, members));
}

/* Through a thread, because a leader that has exited shows none. */
static void read_mappings(struct look *look, pid_t tid)
{
    describe(look, "header",
             json_pack("{s:i, s:{}, s:o}", "format", 1, "stacks", "uid", json_u64(look->uid)));
    describe(look, "task", json_object());
    AUTO_BUFFER struct buffer text = {0};
    for (char *rest = read_proc(tid, "maps", &text), *line; (line = strsep(&rest, "\n"));) {
        char start[17], end[17], mode[5], offset[17], inode[21];
        int path;
        if (sscanf(line, "%16[^-]-%16s %4s %16s %*s %20s %n", start, end, mode, offset, inode,
                   &path) == 5 &&
            mode[2] == 'x')
            describe(look, "map",
                     json_pack("{s:s, s:s, s:s, s:o, s:o}", "start", start, "end", end, "offset",
                               offset, "inode", json_u64(strtoull(inode, NULL, 10)), "path",
                               json_text(line + path)));
    }
    look->mapped = true;
}

/* Outermost first. Returns whether the chain is whole. */
static bool name_frames(struct look *look, json_t *frames)
{
    AUTO_BUFFER struct buffer unwound = {0}, label = {0};
    unwind_copy(&look->space, make_record(look, "stack", json_pack("{s:[]}", "chain")),
                &look->snapshot->copy, &unwound);
    buffer_add_text(&unwound, "\n");
    struct named_stack stack =
        address_space_resolve(&look->space, log_parse(&look->parser, buffer_text(&unwound)));
    json_array_clear(frames);
    for (size_t i = stack.n; i-- > 0;) {
        if (i > 0 && frames_are_alike(&stack.frames[i], &stack.frames[i - 1]))
            continue;
        buffer_clear(&label);
        frame_add_label(&label, &stack.frames[i]);
        json_array_append_new(frames, json_text(buffer_text(&label)));
    }
    return !stack.broken;
}

static int take_frames(struct look *look, pid_t tid, bool stops, json_t *frames, bool *whole)
{
    int r = snapshot_take(look->snapshot, tid, stops);
    if (r == 0 && !look->mapped)
        read_mappings(look, tid);
    if (r == 0)
        *whole = name_frames(look, frames);
    return r;
}

static void keep_first(json_t *array, size_t n)
{
    while (json_array_size(array) > n)
        json_array_remove(array, json_array_size(array) - 1);
}

/* A running thread is somewhere else each time, so only the calls that it stays in are kept. */
static int take_lasting_frames(struct look *look, pid_t tid, json_t *frames, bool *whole)
{
    int r = take_frames(look, tid, true, frames, whole);
    json_auto_t *again = json_array();
    for (int i = 1; r == 0 && i < LOOKS; i++) {
        bool whole_again = false;
        poll(NULL, 0, LOOK_PAUSE_MS);
        if (!*whole) {
            take_frames(look, tid, true, frames, whole);
        } else if (take_frames(look, tid, true, again, &whole_again) == 0 && whole_again) {
            size_t n = 0;
            while (json_equal(json_array_get(frames, n), json_array_get(again, n)))
                n++;
            keep_first(frames, MAX(n, 1));
        }
    }
    return r;
}

/* Cuts off what goes on inside a call of MPI, and returns whether there is one. */
static bool cut_at_mpi(json_t *frames)
{
    for (size_t i = 0; i < json_array_size(frames); i++) {
        const char *name = json_string_value(json_array_get(frames, i));
        if (skip_prefix(name, "MPI_") || skip_prefix(name, "PMPI_")) {
            keep_first(frames, i + 1);
            return true;
        }
    }
    return false;
}

static json_t *explain(const struct look *look, pid_t tid, int r)
{
    int64_t scope = 0;
    file_read_number(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", &scope);
    if (r == -ETIMEDOUT)
        return json_string("it waits in the kernel, and could not be read in time");
    if (r == -ENOEXEC)
        return json_string("it is a 32-bit program");
    if (r != -EPERM && r != -EACCES)
        return json_string(strerror(-r));
    if (geteuid() != 0 && look->uid != geteuid())
        return json_string("it belongs to another user");
    if (status_number(tid, "TracerPid:") > 0)
        return json_string("a debugger holds it");
    if (scope >= (geteuid() == 0 ? 3 : 1))
        return json_sprintf("kernel.yama.ptrace_scope is %jd, which keeps %s from reading stacks; "
                            "'hpcctl watch --stacks cpu-clock' still samples running threads",
                            (intmax_t)scope, scope >= 3 ? "everybody" : "all but root");
    return json_string("the kernel lets nobody but root trace it, as after a set-uid program");
}

static json_t *rank_of(pid_t pid)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *environment = read_proc(pid, "environ", &text);
    uint64_t rank;
    for (const char *const *name = rank_variables; *name; name++)
        for (const char *at = environment; at < environment + text.size; at += strlen(at) + 1) {
            const char *value = skip_prefix(skip_prefix(at, *name) ?: "", "=");
            if (value && parse_count(value, &rank) == 0)
                return json_u64(rank);
        }
    return NULL;
}

static void look_at_thread(struct look *look, pid_t tid, const json_t *process)
{
    AUTO_BUFFER struct buffer text = {0};
    char letter = *(file_field(read_proc(tid, "status", &text), "State:") ?: "Z");
    if (letter == 'Z' || letter == 'X')
        return;
    const char *wait = read_proc(tid, "wchan", &text);
    json_auto_t *frames = json_array();
    bool whole = false;
    int r = letter == 'R' ? -EBUSY : take_frames(look, tid, false, frames, &whole);
    if (r == -EBUSY) {
        letter = 'R';
        r = take_lasting_frames(look, tid, frames, &whole);
    } else if (r == 0 && !whole && letter != 'D') {
        take_frames(look, tid, true, frames, &whole);
    }
    if (r == -ESRCH || r == -ENOENT)
        return;
    const char *state = letter == 'R'   ? cut_at_mpi(frames) ? "spinning" : "running"
                        : letter == 'D' ? "blocked"
                        : letter == 'T' || letter == 't' ? "stopped"
                                                         : "sleeping";
    json_auto_t *group =
        json_pack("{s:O, s:s, s:o?, s:O, s:b, s:o?, s:[{s:O, s:i, s:i, s:O?}]}", "program",
                  json_object_get(process, "program"), "state", state, "kernel_wait",
                  letter != 'R' && *wait && *wait != '0' ? json_text(wait) : NULL, "frames", frames,
                  "broken", r == 0 && !whole, "unread", r < 0 ? explain(look, tid, r) : NULL,
                  "threads", "node", json_object_get(process, "node"), "pid", look->pid, "tid", tid,
                  "rank", json_object_get(process, "rank"));
    groups_add(look->groups, group);
}

static pid_t next_id(DIR *dir)
{
    for (const struct dirent *entry; dir && (entry = readdir(dir));)
        if (*entry->d_name > '0' && *entry->d_name <= '9')
            return (pid_t)strtol(entry->d_name, NULL, 10);
    return 0;
}

static void look_at_process(struct look *look, pid_t pid)
{
    look->pid = pid;
    look->uid = (uid_t)status_number(pid, "Uid:");
    look->mapped = false;
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof(host) - 1);
    AUTO_BUFFER struct buffer name = {0};
    json_auto_t *process =
        json_pack("{s:o, s:o, s:o*}", "node", json_text(host), "program",
                  json_text(text_trim(read_proc(pid, "comm", &name))), "rank", rank_of(pid));
    AUTO_DIR DIR *tasks = directory_open(AT_FDCWD, label_printf("/proc/%d/task", pid).text);
    for (pid_t tid; (tid = next_id(tasks));)
        look_at_thread(look, tid, process);
}

/* They are listed first, since looking starts processes. */
static int look_at_those(bool (*wanted)(pid_t, const void *), const void *context, json_t *groups,
                         struct error *error)
{
    AUTO_BUFFER struct buffer pids = {0};
    AUTO_DIR DIR *all = directory_open(AT_FDCWD, "/proc");
    for (pid_t pid; (pid = next_id(all));)
        if (pid != getpid() && wanted(pid, context))
            buffer_add(&pids, &pid, sizeof(pid));
    if (pids.size == 0)
        return error_set(error, ERROR_FAILED, "found no process of it on this node; see 'ps -e'");
    CLEANUP(look_free) struct look look = {.groups = groups, .snapshot = snapshot_new()};
    if (!look.snapshot)
        return error_errno(error, "cannot make room for a stack");
    for (size_t i = 0; i < pids.size / sizeof(pid_t); i++)
        look_at_process(&look, ((const pid_t *)pids.data)[i]);
    return 0;
}

static bool is_in_tree(pid_t pid, const void *root)
{
    for (int i = 0; pid > 0 && pid != *(const pid_t *)root && i < ANCESTORS_MAX; i++)
        pid = (pid_t)status_number(pid, "PPid:");
    return pid == *(const pid_t *)root;
}

int look_at_tree(pid_t pid, json_t *groups, struct error *error)
{
    return look_at_those(is_in_tree, &pid, groups, error);
}

/* The shell that asks, as in a step that Slurm has started for that, is of no interest. */
static bool is_in_job(pid_t pid, const void *summary)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *lines = read_proc(pid, "cgroup", &text);
    const char *own =
        skip_prefix(lines, "0::") ?: skip_prefix(strstr(lines, "\n0::") ?: "", "\n0::");
    const json_t *cgroups = json_object_get(summary, "cgroups");
    const json_t *owner = json_object_get(summary, "owner");
    for (size_t i = 0; own && pid != getppid() && i < json_array_size(cgroups); i++) {
        const char *rest = skip_prefix(own, json_string_value(json_array_get(cgroups, i)) ?: "?");
        if (rest && (*rest == '/' || *rest == '\n'))
            return !json_is_integer(owner) ||
                   status_number(pid, "Uid:") == json_get_u64(summary, "owner");
    }
    return false;
}

int look_at_job(const json_t *summary, json_t *groups, struct error *error)
{
    return look_at_those(is_in_job, summary, groups, error);
}
