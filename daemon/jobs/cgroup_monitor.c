#include "daemon/jobs/cgroup_monitor.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/base/cgroup_files.h"
#include "daemon/base/journal.h"
#include "daemon/jobs/pattern.h"
#include "util/file.h"

/* One directory. */
struct directory {
    struct notice notice;
    struct cgroup_monitor *monitor;
    const char *below; /* the rest of the pattern */
    uid_t user; /* who owns it, or the outermost directory above it that is not root's; or 0 */
    bool unread;
    bool frozen;
    LIST_ENTRY(directory) link;
    char name[]; /* a cgroup's, except that the root's is "" */
};

static void on_change(struct notice *notice, uint32_t mask, const char *entry);
static void take_entry(struct directory *directory, const char *entry, bool report);

static const char *relative(const char *name)
{
    return *name ? name + 1 : ".";
}

static bool join(char name[static PATH_MAX], const struct directory *directory, const char *entry)
{
    return snprintf(name, PATH_MAX, "%s/%s", directory->name, entry) <= CGROUP_NAME_MAX;
}

static void check_frozen(struct directory *directory)
{
    directory->monitor->n_frozen -= directory->frozen;
    directory->frozen =
        cgroup_is_frozen(directory->monitor->scopes->fs.fd, relative(directory->name));
    directory->monitor->n_frozen += directory->frozen;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the pattern, which is limited
static void read_entries(struct directory *directory, const char *component, bool report)
{
    AUTO_DIR DIR *listing =
        directory_open(directory->monitor->scopes->fs.fd, relative(directory->name));
    if (!listing && is_shortage(-errno) && directory->monitor->listener) {
        if (!directory->unread)
            journal_error("cannot look for jobs in %s/: %s; hpcd will try again", directory->name,
                          strerror(errno));
        directory->unread = true;
        directory->monitor->listener->blinded(directory->monitor->listener);
    }
    directory->unread &= !listing || !streq(component, "*");
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        if (entry->d_type == DT_DIR && !streq(entry->d_name, ".") && !streq(entry->d_name, "..") &&
            pattern_match_first(component, entry->d_name))
            take_entry(directory, entry->d_name, report);
}

// NOLINTNEXTLINE(misc-no-recursion)
static int add_dir(struct cgroup_monitor *monitor, const char *name, const char *below, uid_t user,
                   bool report)
{
    size_t held = 0;
    struct directory *directory;
    LIST_FOREACH(directory, &monitor->directories, link) {
        if (streq(directory->name, name))
            return 0;
        held += user && directory->user == user;
    }
    if (held >= monitor->max_directories - monitor->n_directories)
        return -E2BIG;
    directory = calloc(1, sizeof(*directory) + strlen(name) + 1);
    memcpy(directory->name, name, strlen(name) + 1);
    directory->monitor = monitor;
    directory->below = below;
    directory->user = user;
    directory->notice.mask =
        IN_CREATE | IN_DELETE | (monitor->activity ? IN_MODIFY | IN_ATTRIB : 0);
    directory->notice.changed = on_change;
    int root = monitor->scopes->fs.fd;
    int r = notifier_add(monitor->scopes->notifier, root, relative(name), &directory->notice);
    if (r < 0) {
        free(directory);
        return r;
    }
    LIST_INSERT_HEAD(&monitor->directories, directory, link);
    monitor->n_directories++;

    /* Also because the kernel announces changes only to files that somebody has looked up. */
    if (monitor->activity)
        check_frozen(directory);
    if (*below || report)
        read_entries(directory, "*", report);
    return 0;
}

static struct stat status_of(const struct scopes *scopes, const char *name)
{
    struct stat status = {0};
    fstatat(scopes->fs.fd, relative(name), &status, 0);
    return status;
}

uint64_t cgroup_monitor_directory_id(const struct scopes *scopes, const char *name)
{
    return status_of(scopes, name).st_ino;
}

/* A directory is often handed over a moment after it is made. */
static uid_t user_of(struct directory *directory, const char *child)
{
    const struct scopes *scopes = directory->monitor->scopes;
    directory->user = directory->user ?: status_of(scopes, directory->name).st_uid;
    return directory->user ?: status_of(scopes, child).st_uid;
}

// NOLINTNEXTLINE(misc-no-recursion)
static void take_entry(struct directory *directory, const char *entry, bool report)
{
    struct cgroup_monitor *monitor = directory->monitor;
    char name[PATH_MAX];
    if (!join(name, directory, entry))
        return;
    struct cgroup_listener *listener = monitor->listener;
    if (!*directory->below && report && listener)
        listener->appeared(listener, name);
    if (!*directory->below || !pattern_match_first(directory->below, entry))
        return;
    int r = add_dir(monitor, name, pattern_rest(directory->below),
                    listener ? user_of(directory, name) : 0, report);
    if (!listener)
        return;
    if (r == 0 && report && !*pattern_rest(directory->below))
        listener->added(listener);
    if (r < 0 && (report || r != -ENOENT))
        listener->unsearched(listener, name);
    if (r == -ENOENT && report)
        listener->vanished(listener, NULL);
    if (r < 0 && r != -ENOENT)
        journal_error("cannot look for jobs in %s: %s", name,
                      r == -ENOSPC ? "raise fs.inotify.max_user_watches"
                      : r == -E2BIG
                          ? "the pattern matches too many directories, in all or of its owner's"
                          : strerror(-r));
}

static void dir_free(struct directory *directory)
{
    notifier_remove(&directory->notice);
    LIST_REMOVE(directory, link);
    directory->monitor->n_directories--;
    directory->monitor->n_frozen -= directory->frozen;
    free(directory);
}

/* Drops the directories at and below an entry, or all below this one if there is none. */
static void drop_below(struct directory *directory, const char *entry)
{
    char top[PATH_MAX];
    if (!*directory->below || !join(top, directory, entry ?: ""))
        return;
    struct directory *other;
    LIST_FOREACH_SAFE(other, &directory->monitor->directories, link) {
        const char *rest = skip_prefix(other->name, top);
        if (rest && (!entry || !*rest || *rest == '/'))
            dir_free(other);
    }
}

static void on_change(struct notice *notice, uint32_t mask, const char *entry)
{
    struct directory *directory = CONTAINER_OF(notice, struct directory, notice);
    struct cgroup_monitor *monitor = directory->monitor;
    char name[PATH_MAX];
    if (monitor->listener &&
        (!entry || (mask & IN_DELETE && !*directory->below && join(name, directory, entry))))
        monitor->listener->vanished(monitor->listener, entry ? name : NULL);
    if (!entry || mask & IN_DELETE)
        drop_below(directory, entry);
    if (!entry)
        read_entries(directory, "*", true);
    else if (mask & IN_CREATE && mask & IN_ISDIR)
        take_entry(directory, entry, true);
    if (monitor->activity &&
        (!entry || streq(entry, "cgroup.events") || streq(entry, "cgroup.freeze")))
        check_frozen(directory);
    if (monitor->activity)
        monitor->activity(monitor, !entry || mask & IN_CREATE || streq(entry, "cgroup.procs"));
}

int cgroup_monitor_start(struct cgroup_monitor *monitor, const char *top)
{
    return add_dir(monitor, streq(top, "/") ? "" : top,
                   monitor->pattern + strspn(monitor->pattern, "/"), 0, false);
}

void cgroup_monitor_stop(struct cgroup_monitor *monitor)
{
    struct directory *directory;
    LIST_FOREACH_SAFE(directory, &monitor->directories, link)
        dir_free(directory);
}

void cgroup_monitor_check_frozen(struct cgroup_monitor *monitor)
{
    struct directory *directory;
    LIST_FOREACH(directory, &monitor->directories, link)
        if (directory->frozen)
            check_frozen(directory);
}

void cgroup_monitor_visit(const struct cgroup_monitor *monitor, cgroup_monitor_visitor *visit,
                          void *context)
{
    const struct directory *directory;
    LIST_FOREACH(directory, &monitor->directories, link)
        visit(directory->name, !*directory->below, context);
}

/* Directories are added at the head, so the walk does not meet those that it makes. */
void cgroup_monitor_reread(struct cgroup_monitor *monitor)
{
    struct directory *directory;
    LIST_FOREACH(directory, &monitor->directories, link)
        if (directory->unread)
            read_entries(directory, "*", true);
}

void cgroup_monitor_report(struct cgroup_monitor *monitor, const char *component)
{
    struct directory *directory;
    LIST_FOREACH(directory, &monitor->directories, link) {
        char name[PATH_MAX];
        if (*directory->below)
            continue;
        if (strpbrk(component, "*?[%"))
            read_entries(directory, component, true);
        else if (join(name, directory, component) &&
                 faccessat(monitor->scopes->fs.fd, relative(name), F_OK, 0) == 0)
            monitor->listener->appeared(monitor->listener, name);
    }
}
