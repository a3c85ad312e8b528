/* Tracepoints, as SUBSYSTEM:NAME, or a pattern for several. Their numbers are in tracefs. */
#include <ctype.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <linux/mount.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

#include "pmu/family.h"
#include "pmu/kernel.h"
#include "util/file.h"

#define EVENTS "/sys/kernel/tracing/events"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
#define PATTERN_CHARACTERS NAME_CHARACTERS "*?[]!"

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

static int is_subdirectory(const struct dirent *entry)
{
    return entry->d_type == DT_DIR && entry->d_name[0] != '.';
}

typedef void tracepoint_visitor(int events, const char *subsystem, const char *point,
                                void *context);

/* In the order of their names. */
static void walk(const char *subsystems, tracepoint_visitor *visit, void *context)
{
    AUTO_CLOSE int mount = -1;
    AUTO_CLOSE int events = open_events(&mount);
    AUTO_FREE struct dirent **outer = NULL;
    int n = events < 0 ? 0 : scandirat(events, ".", &outer, is_subdirectory, alphasort);
    for (int i = 0; i < n; i++) {
        AUTO_FREE struct dirent *subsystem = outer[i], **inner = NULL;
        int m = fnmatch(subsystems, subsystem->d_name, 0) == 0
                    ? scandirat(events, subsystem->d_name, &inner, is_subdirectory, alphasort)
                    : 0;
        for (int j = 0; j < m; j++) {
            visit(events, subsystem->d_name, inner[j]->d_name, context);
            free(inner[j]);
        }
    }
}

struct matching {
    const char *points;
    struct buffer *lines;
};

/* ftrace's own events have folders too, and most of them no number. */
static void add_match(int events, const char *subsystem, const char *point, void *context)
{
    const struct matching *matching = context;
    char path[2 * NAME_MAX + 8];
    snprintf(path, sizeof(path), "%s/%s/id", subsystem, point);
    if (fnmatch(matching->points, point, 0) == 0 && faccessat(events, path, F_OK, 0) == 0)
        buffer_printf(matching->lines, "%s:%s\n", subsystem, point);
}

void tracepoints_list_matches(const char *pattern, struct buffer *lines)
{
    char copy[EVENT_NAME_MAX + 1];
    snprintf(copy, sizeof(copy), "%s", pattern);
    char *rest = copy, *subsystems = strsep(&rest, ":"), *points = strsep(&rest, ":");
    if (points && strpbrk(pattern, "*?["))
        walk(subsystems, add_match, &(struct matching){points, lines});
}

static int refuse_pattern(const char *pattern, struct error *error)
{
    AUTO_BUFFER struct buffer lines = {0};
    tracepoints_list_matches(pattern, &lines);
    if (lines.size == 0)
        return error_set(error, ERROR_EVENT,
                         "no tracepoint matches '%s'; 'hpcctl events tracepoint' lists them",
                         pattern);
    error_set(error, ERROR_EVENT, "'%s' is a pattern; name one tracepoint here", pattern);
    return -ENOTUNIQ;
}

static int parse_tracepoint(const char *name, struct event *event, struct error *error)
{
    size_t subsystem = strspn(name, PATTERN_CHARACTERS);
    if (subsystem == 0 || name[subsystem] != ':')
        return 0;
    const char *point = name + subsystem + 1;
    if (!*point || point[strspn(point, PATTERN_CHARACTERS)])
        return 0;

    AUTO_CLOSE int mount = -1;
    AUTO_CLOSE int events = open_events(&mount);
    if (events >= 0 && strpbrk(name, "*?["))
        return refuse_pattern(name, error);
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

struct listing {
    catalog_visitor *visit;
    void *context;
};

static void list_one(UNUSED int events, const char *subsystem, const char *point, void *context)
{
    const struct listing *listing = context;
    char name[2 * NAME_MAX + 2];
    snprintf(name, sizeof(name), "%s:%s", subsystem, point);
    listing->visit(&(struct catalog_entry){name, NULL, "", EVENT_TRACEPOINT, false},
                   listing->context);
}

static void list_tracepoints(catalog_visitor *visit, void *context)
{
    walk("*", list_one, &(struct listing){visit, context});
}

const struct event_family tracepoint_family = {parse_tracepoint, list_tracepoints};
