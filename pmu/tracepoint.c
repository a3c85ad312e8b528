/* Tracepoints, as SUBSYSTEM:NAME. Their numbers are in tracefs. */
#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/mount.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

#include "pmu/family.h"
#include "pmu/kernel.h"
#include "util/file.h"

#define EVENTS "/sys/kernel/tracing/events"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

/* A mount that is attached nowhere: nobody else sees it, and it goes with its descriptor. */
static int mount_detached(void)
{
    AUTO_CLOSE int context = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);
    if (context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
}

/* `mount` receives a descriptor to be kept for as long as the result is used. */
static int open_events(int *mount)
{
    int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s" EVENTS, kernel_root(EVENTS));
    int fd = open(path, flags);
    if (fd < 0 && errno == ENOENT && (*mount = mount_detached()) >= 0)
        fd = openat(*mount, "events", flags);
    return fd < 0 ? negative_errno() : fd;
}

static int parse_tracepoint(const char *name, struct event *event, struct error *error)
{
    size_t subsystem = strspn(name, NAME_CHARACTERS);
    if (subsystem == 0 || name[subsystem] != ':')
        return 0;
    const char *point = name + subsystem + 1;
    if (!*point || point[strspn(point, NAME_CHARACTERS)])
        return 0;

    AUTO_CLOSE int mount = -1;
    AUTO_CLOSE int events = open_events(&mount);
    char path[EVENT_NAME_MAX + 8];
    snprintf(path, sizeof(path), "%.*s/%s/id", (int)subsystem, name, point);
    int64_t id = 0;
    int r = events < 0 ? events : file_read_number(events, path, &id);
    if (events >= 0 && (r == -ENOENT || r == -ENOTDIR))
        return 0;
    if (is_shortage(r))
        return error_system(error, r, "cannot look up '%s'", name);
    /* No subsystem is spelled with a capital, and most of libpfm4's names are. */
    if (r < 0 && isupper((unsigned char)*name))
        return 0;
    if (r < 0)
        return error_set(error, ERROR_EVENT,
                         "cannot look up '%s' as a tracepoint: hpcd may not read "
                         "/sys/kernel/tracing; mount tracefs there and run hpcd with the right to "
                         "read it, or see 'hpcctl events' for other names",
                         name);

    event->kind = EVENT_TRACEPOINT;
    event->code.type = PERF_TYPE_TRACEPOINT;
    event->code.config = (uint64_t)id;
    event->mode_rule = MODE_FORCED;
    return 1;
}

static bool is_subdirectory(const struct dirent *entry)
{
    return entry->d_type == DT_DIR && entry->d_name[0] != '.';
}

static void list_tracepoints(catalog_visitor *visit, void *context)
{
    AUTO_CLOSE int mount = -1;
    AUTO_CLOSE int events = open_events(&mount);
    AUTO_DIR DIR *subsystems = events < 0 ? NULL : directory_open(events, ".");
    for (struct dirent *subsystem; subsystems && (subsystem = readdir(subsystems));) {
        AUTO_DIR DIR *points =
            is_subdirectory(subsystem) ? directory_open(events, subsystem->d_name) : NULL;
        for (struct dirent *point; points && (point = readdir(points));) {
            char name[2 * sizeof(point->d_name)];
            snprintf(name, sizeof(name), "%s:%s", subsystem->d_name, point->d_name);
            if (is_subdirectory(point))
                visit(&(struct catalog_entry){name, NULL, "", EVENT_TRACEPOINT, false}, context);
        }
    }
}

const struct event_family tracepoint_family = {parse_tracepoint, list_tracepoints};
