#include "daemon/base/proc_maps.h"

#include <stdio_ext.h>
#include <sys/sysmacros.h>

#include "daemon/base/proc.h"
#include "util/file.h"
#include "util/units.h"

/* An open file stays with the address space that it was opened on, so the check that follows the
 * opening holds for it. */
FILE *proc_maps_open(pid_t pid, pid_t tid, const struct user *user)
{
    AUTO_FILE FILE *file = fopen(label_printf("/proc/%d/task/%d/maps", pid, tid).text, "re");
    /* A read can wait for good, and exit() would wait for the stream's lock. */
    if (file)
        __fsetlocking(file, FSETLOCKING_BYCALLER);
    return file && proc_check(tid, user) == TASK_ALLOWED ? TAKE(file) : NULL;
}

/* "START-END r-xp OFFSET MAJOR:MINOR INODE   PATH" */
bool proc_maps_parse(char *line, struct proc_map *map)
{
    map->start = strtoull(line, &line, 16);
    map->end = strtoull(line + (*line == '-'), &line, 16);
    if (strnlen(line, 6) < 6 || line[3] != 'x' || map->start > INT64_MAX)
        return false;
    map->offset = strtoull(line + 5, &line, 16);
    unsigned major = (unsigned)strtoul(line, &line, 16);
    map->device = makedev(major, (unsigned)strtoul(line + (*line == ':'), &line, 16));
    map->inode = strtoull(line, &line, 10);
    line += strspn(line, " ");
    line[strcspn(line, "\n")] = '\0';
    map->path = line;
    return true;
}
