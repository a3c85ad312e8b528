#include "daemon/collect/counter_files.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>

#include "util/file.h"

/* Some thousands of NFS mounts. */
#define TEXT_MAX (16 << 20)
#define COUNTER_MAX (UINT64_C(1) << 60)

static const char *root = "";

/* Since systemd 254, PrivateNetwork= also gives the service a /sys that has none of the node's
 * interfaces. Without CAP_SYS_PTRACE, pid 1 cannot be examined. */
static void find_root(void)
{
    struct stat own, first;
    if (stat("/proc/self/ns/net", &own) == 0 && stat("/proc/1/ns/net", &first) == 0 &&
        own.st_ino != first.st_ino)
        root = "/proc/1/root";
}

const char *node_root(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_root);
    return root;
}

/* Not access(), which would leave the capabilities out. */
bool node_has(const char *path)
{
    AUTO_BUFFER struct buffer whole = {0};
    buffer_printf(&whole, "%s%s", node_root(), path);
    return stat(buffer_text(&whole), &(struct stat){0}) == 0;
}

glob_t counter_glob(const char *start, const char *pattern)
{
    AUTO_BUFFER struct buffer whole = {0};
    glob_t found = {0};
    buffer_printf(&whole, "%s%s", start, pattern);
    glob(buffer_text(&whole), 0, NULL, &found);
    return found;
}

int counter_read_text(const char *folder, const char *name, struct buffer *text)
{
    AUTO_BUFFER struct buffer path = {0};
    buffer_printf(&path, "%s/%s", folder, name);
    int r = file_read(AT_FDCWD, buffer_text(&path), TEXT_MAX, text);
    if (r < 0)
        buffer_clear(text);
    return r;
}

bool counter_parse(const char **text, uint64_t *value)
{
    if (!*text)
        return false;
    const char *start = *text + strspn(*text, " \t");
    *text = start + strspn(start, "0123456789");
    *value = strtoull(start, NULL, 10);
    return *text > start && strchr(" \t\n", **text) && *value < COUNTER_MAX;
}

int counter_read(const char *folder, const char *name, uint64_t *value)
{
    AUTO_BUFFER struct buffer text = {0};
    int r = counter_read_text(folder, name, &text);
    return r ?: counter_parse(&(const char *){buffer_text(&text)}, value) ? 0 : -EINVAL;
}
