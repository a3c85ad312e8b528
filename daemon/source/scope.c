#include "daemon/source/scope.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "daemon/base/cgroup_files.h"
#include "daemon/base/priority.h"
#include "daemon/base/proc.h"

int scopes_init(struct scopes *scopes, sd_event *loop)
{
    *scopes = (struct scopes){.loop = loop};
    notifier_new(loop, &scopes->notifier);
    return cgroupfs_open(&scopes->fs);
}

void scopes_destroy(struct scopes *scopes)
{
    if (!scopes->loop)
        return;
    notifier_free(scopes->notifier);
    cgroupfs_close(&scopes->fs);
}

static struct scope *find(struct scopes *scopes, enum scope_kind kind, uint64_t id)
{
    return map_get(&scopes->by_id[kind], OBJECT_KEY(id));
}

/* Takes the descriptor. */
static struct scope *create(struct scopes *scopes, enum scope_kind kind, uint64_t id, int *fd)
{
    struct scope *scope = malloc(sizeof(*scope));
    *scope = (struct scope){.kind = kind, .id = id, .io_fd = -1, .scopes = scopes, .references = 1};
    map_put(&scopes->by_id[kind], OBJECT_KEY(scope->id), scope);
    scope->fd = fd_take(fd);
    return scope;
}

static void unlist(struct scope *scope)
{
    if (!scope->gone && !scope->after_exec)
        map_remove(&scope->scopes->by_id[scope->kind], OBJECT_KEY(scope->id));
    scope->gone = true;
    scope->exit = sd_event_source_disable_unref(scope->exit);
    notifier_remove(&scope->removal);
}

struct scope *scope_ref(struct scope *scope)
{
    scope->references++;
    return scope;
}

void scope_unref(struct scope *scope)
{
    if (!scope || --scope->references > 0)
        return;
    unlist(scope);
    cgroup_close_files(scope->fd);
    fd_close(&scope->fd);
    fd_close(&scope->io_fd);
    free(scope->name);
    free(scope);
}

void scope_end(struct scope *scope)
{
    scope_ref(scope);
    unlist(scope);
    /* It may have been read in this iteration already, and have run on since. */
    if (scope->scopes->round)
        ++*scope->scopes->round;
    for (struct scope_observer *observer; (observer = LIST_FIRST(&scope->observers));) {
        scope_unobserve(observer);
        observer->ended(observer);
    }
    scope_unref(scope);
}

void scope_child_ended(struct scope *scope)
{
    struct scope_observer *observer;
    LIST_FOREACH(observer, &scope->observers, link)
        if (observer->child_ended)
            observer->child_ended(observer);
}

struct scope *scope_find_cgroup(struct scopes *scopes, uint64_t id)
{
    return find(scopes, SCOPE_CGROUP, id);
}

struct scope *scope_unseen(struct scopes *scopes, uint64_t id, const char *name)
{
    struct scope *scope = create(scopes, SCOPE_CGROUP, id, &(int){-1});
    scope->name = strdup(name);
    return scope;
}

void scope_observe(struct scope *scope, struct scope_observer *observer)
{
    LIST_INSERT_HEAD(&scope->observers, observer, link);
    observer->observing = true;
}

void scope_unobserve(struct scope_observer *observer)
{
    if (observer->observing)
        LIST_REMOVE(observer, link);
    observer->observing = false;
}

size_t scope_depth(const struct scope *scope)
{
    size_t depth = 0;
    for (const char *c = scope->name; *c; c++)
        depth += *c == '/';
    return depth;
}

bool scope_exists(const struct scope *scope)
{
    if (scope->kind != SCOPE_SYSTEM && scope->fd < 0)
        return false;
    if (scope->kind == SCOPE_PROCESS)
        return poll(&(struct pollfd){.fd = scope->fd, .events = POLLIN}, 1, 0) <= 0;
    if (scope->kind == SCOPE_CGROUP)
        return faccessat(scope->fd, "cgroup.procs", F_OK, 0) == 0 || errno != ENOENT;
    return true;
}

static int no_process(uint64_t pid, struct error *error)
{
    return error_set(error, ERROR_NO_PROCESS,
                     "no process has pid %ju, or it has exited; check the pid with ps",
                     (uintmax_t)pid);
}

int scope_explain_gone(const struct scope *scope, struct error *error)
{
    if (scope->kind == SCOPE_PROCESS)
        return no_process(scope->id, error);
    return error_set(error, ERROR_NO_CGROUP, "cgroup %s was removed before it could be counted",
                     scope->name);
}

struct scope *scope_of_system(struct scopes *scopes)
{
    struct scope *scope = find(scopes, SCOPE_SYSTEM, 0);
    return scope ? scope_ref(scope) : create(scopes, SCOPE_SYSTEM, 0, &(int){-1});
}

static int on_process_exit(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                           void *scope)
{
    scope_end(scope);
    return 0;
}

static int open_pidfd(pid_t pid, struct error *error)
{
    int fd = (int)syscall(SYS_pidfd_open, pid, 0);
    if (fd >= 0)
        return fd;
    if (errno != ESRCH && errno != EINVAL && errno != ENOENT)
        return error_errno(error, "cannot open process %d", pid);
    int leader = proc_leader(pid);
    if (leader < 0 || leader == pid)
        return no_process((uint64_t)pid, error);
    return error_set(error, ERROR_NO_PROCESS, "%d is a thread; watch its process, %d", pid, leader);
}

static int follow_process(struct scope *scope, struct error *error)
{
    scope->birth = proc_start_time((pid_t)scope->id);
    if (!scope_exists(scope))
        return scope_explain_gone(scope, error);
    int r = sd_event_add_io(scope->scopes->loop, &scope->exit, scope->fd, EPOLLIN, on_process_exit,
                            scope);
    if (r < 0)
        return error_system(error, r, "cannot wait for process %ju", (uintmax_t)scope->id);
    sd_event_source_set_priority(scope->exit, PRIORITY_KERNEL);
    return 0;
}

int scope_process(struct scopes *scopes, pid_t pid, struct scope **result, struct error *error)
{
    struct scope *known = find(scopes, SCOPE_PROCESS, (uint64_t)pid);
    if (known && scope_exists(known)) {
        *result = scope_ref(known);
        return 0;
    }
    if (known)
        scope_end(known);

    AUTO_CLOSE int fd = open_pidfd(pid, error);
    if (fd < 0)
        return fd;
    AUTO_SCOPE struct scope *scope = create(scopes, SCOPE_PROCESS, (uint64_t)pid, &fd);
    scope->io_fd = proc_hold_io(pid);
    int r = follow_process(scope, error);
    if (r == 0)
        *result = TAKE(scope);
    return r;
}

int scope_after_exec(struct scopes *scopes, pid_t pid, uint64_t children_after,
                     struct scope **result, struct error *error)
{
    AUTO_SCOPE struct scope *scope = malloc(sizeof(*scope));
    *scope = (struct scope){
        .kind = SCOPE_PROCESS,
        .id = (uint64_t)pid,
        .fd = open_pidfd(pid, error),
        .io_fd = -1,
        .after_exec = true,
        .children_after = children_after,
        .scopes = scopes,
        .references = 1,
    };
    int r = scope->fd < 0 ? scope->fd : follow_process(scope, error);
    if (r == 0)
        *result = TAKE(scope);
    return r;
}

static void check_owner(struct scope *scope)
{
    struct stat status;
    uid_t before = scope->owner;
    if (fstat(scope->fd, &status) < 0 || status.st_uid == before)
        return;
    scope->owner = status.st_uid;
    if (scope->scopes->owner_changed)
        scope->scopes->owner_changed(scope->scopes, scope, before);
}

/* Only its parent hears of a cgroup's removal. */
static void on_cgroup_changed(struct notice *notice, UNUSED uint32_t mask, UNUSED const char *name)
{
    AUTO_SCOPE struct scope *scope = scope_ref(CONTAINER_OF(notice, struct scope, removal));
    check_owner(scope);
    if (!scope_exists(scope))
        scope_end(scope);
}

int scope_cgroup(struct scopes *scopes, const char *path, struct scope **result,
                 struct error *error)
{
    char name[PATH_MAX];
    int r = cgroupfs_name(&scopes->fs, path, name, error);
    AUTO_CLOSE int fd = r < 0 ? r : cgroupfs_open_name(&scopes->fs, name, error);
    if (fd < 0)
        return fd;
    struct stat status;
    if (fstat(fd, &status) < 0)
        return error_errno(error, "cannot examine cgroup %s", name);
    struct scope *known = find(scopes, SCOPE_CGROUP, status.st_ino);
    if (known) {
        *result = scope_ref(known);
        return 0;
    }

    AUTO_SCOPE struct scope *scope = create(scopes, SCOPE_CGROUP, status.st_ino, &fd);
    scope->name = strdup(name);
    scope->removal = (struct notice){.mask = IN_DELETE | IN_ATTRIB,
                                     .entry = strrchr(scope->name, '/') + 1,
                                     .changed = on_cgroup_changed};
    r = name[1] ? notifier_add(scopes->notifier, scope->fd, "..", &scope->removal) : 0;
    fstat(scope->fd, &status); /* again, now that no change can be missed */
    scope->owner = status.st_uid;
    if (!scope_exists(scope))
        return scope_explain_gone(scope, error);
    if (r == -ENOSPC)
        return error_set(error, ERROR_RESOURCES,
                         "cannot follow cgroup %s; raise fs.inotify.max_user_watches", name);
    if (r < 0)
        return error_system(error, r, "cannot follow cgroup %s", name);
    *result = TAKE(scope);
    return 0;
}

/* A name is any bytes, so it is saved as it appears in a URL. */
json_t *scope_save(const struct scope *scope)
{
    AUTO_BUFFER struct buffer name = {0};
    for (const unsigned char *c = (unsigned char *)scope->name; c && *c; c++) {
        if (*c == '%' || *c >= 0x80)
            buffer_printf(&name, "%%%02x", *c);
        else
            buffer_add(&name, c, 1);
    }
    return json_pack("[i, o, o, s]", (int)scope->kind, json_u64(scope->id), json_u64(scope->birth),
                     buffer_text(&name));
}

static char *restore_name(const char *saved)
{
    char *name = strdup(saved ?: ""), *out = name;
    for (const char *c = name; *c; c++, out++) {
        bool escaped = c[0] == '%' && c[1] && c[2];
        *out = (char)(escaped ? strtol((char[]){c[1], c[2], 0}, NULL, 16) : *c);
        c += escaped ? 2 : 0;
    }
    *out = '\0';
    return name;
}

struct scope *scope_restore(struct scopes *scopes, const json_t *saved, bool same_boot)
{
    struct scope was = {
        .kind = (enum scope_kind)MIN((uint64_t)json_at(saved, 0), SCOPE_CGROUP),
        .id = (uint64_t)json_at(saved, 1),
        .birth = (uint64_t)json_at(saved, 2),
        .fd = -1,
        .io_fd = -1,
        .scopes = scopes,
        .references = 1,
        .gone = true,
    };
    AUTO_FREE char *name = restore_name(json_string_value(json_array_get(saved, 3)));
    AUTO_SCOPE struct scope *now = NULL;
    struct error error;
    /* What is missing would read as the system, which its watch may have no right to. */
    if (!json_is_integer(json_array_get(saved, 0)))
        return NULL;
    if (same_boot && was.kind == SCOPE_SYSTEM)
        now = scope_of_system(scopes);
    else if (same_boot && was.kind == SCOPE_PROCESS)
        scope_process(scopes, (pid_t)was.id, &now, &error);
    else if (same_boot)
        scope_cgroup(scopes, name, &now, &error);
    if (now && now->id == was.id && now->birth == was.birth)
        return TAKE(now);

    struct scope *gone = malloc(sizeof(*gone));
    *gone = was;
    gone->name = TAKE(name);
    return gone;
}
