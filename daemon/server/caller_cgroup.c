#include "daemon/server/caller_cgroup.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/stat.h>

#include "daemon/base/proc.h"
#include "util/file.h"

#define MOUNTINFO_SIZE_MAX ((size_t)1 << 20)

/* The kernel writes a space or a backslash as \ooo. */
static char *unescape(char *field)
{
    char *out = field;
    for (const char *c = field; *c; out++) {
        bool escaped = c[0] == '\\' && strspn(c + 1, "01234567") >= 3;
        *out = (char)(escaped ? strtol((char[]){c[1], c[2], c[3], 0}, NULL, 8) : *c);
        c += escaped ? 4 : 1;
    }
    *out = '\0';
    return field;
}

/* Whether the path leads through a cgroup2 mount of the caller's. The last such mount is on top. */
static bool follow_mount(pid_t pid, const char *path, struct buffer *result)
{
    AUTO_BUFFER struct buffer file = {0}, mounts = {0};
    buffer_printf(&file, "/proc/%d/mountinfo", pid);
    if (file_read(AT_FDCWD, buffer_text(&file), MOUNTINFO_SIZE_MAX, &mounts) < 0)
        return false;
    for (char *rest = (char *)buffer_text(&mounts), *line; (line = strsep(&rest, "\n"));) {
        if (!strstr(line, " - cgroup2 "))
            continue;
        char *fields[5];
        for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
            fields[i] = strsep(&line, " ");
        const char *below = line ? skip_prefix(path, unescape(fields[4])) : NULL;
        if (!below || (*below && *below != '/'))
            continue;
        buffer_clear(result);
        buffer_printf(result, "%s%s", unescape(fields[3]), below);
    }
    return result->size > 0;
}

struct visit {
    pid_t pid;
    int namespace;
    struct buffer name;
};

static void *read_from_inside(void *data)
{
    struct visit *visit = data;
    if (setns(visit->namespace, CLONE_NEWCGROUP) == 0)
        proc_cgroup(visit->pid, &visit->name);
    return NULL;
}

/* The caller's cgroup has one name here and a shorter one inside. The difference is the root. */
static bool find_root(pid_t pid, int namespace, struct buffer *root)
{
    struct visit visit = {pid, namespace, {0}};
    pthread_t thread;
    if (pthread_create(&thread, NULL, read_from_inside, &visit) == 0)
        pthread_join(thread, NULL);
    AUTO_BUFFER struct buffer inside = visit.name;
    if (inside.size == 0 || proc_cgroup(pid, root) < 0)
        return false;
    size_t n = streq(buffer_text(&inside), "/") ? 0 : inside.size;
    if (n > root->size || memcmp(root->data + root->size - n, inside.data, n) != 0)
        return false;
    root->size -= n;
    return true;
}

int caller_cgroup(const struct request *request, const char *path, struct buffer *result,
                  struct error *error)
{
    const struct connection *connection = request->connection;
    pid_t pid = connection->peer.first_pid;
    /* A hook that has given up waiting is still served. */
    int r =
        *path && pid > 0 && !connection->subscriber.broken ? peer_pid(&connection->peer, error) : 0;
    if (r < 0)
        return r;
    char file[64];
    snprintf(file, sizeof(file), "/proc/%d/ns/cgroup", pid);
    struct stat ours, theirs;
    if (!*path || stat(file, &theirs) < 0 || stat("/proc/self/ns/cgroup", &ours) < 0 ||
        theirs.st_ino == ours.st_ino) {
        buffer_add_text(result, path);
        return 0;
    }
    if (follow_mount(pid, path, result))
        return 0;
    AUTO_CLOSE int namespace = open(file, O_RDONLY | O_CLOEXEC);
    if (!find_root(pid, namespace, result))
        return error_set(error, ERROR_NO_CGROUP,
                         "you are in a cgroup namespace, and hpcd cannot tell where its root is; "
                         "give the cgroup's directory, as in /sys/fs/cgroup/NAME");
    buffer_printf(result, "/%s", path + strspn(path, "/"));
    return 0;
}
