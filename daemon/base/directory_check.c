#include "daemon/base/directory_check.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <systemd/sd-bus.h>
#include <systemd/sd-daemon.h>

#define SYSTEMD "org.freedesktop.systemd1"
#define UNIT SYSTEMD, "/org/freedesktop/systemd1/unit/hpcd_2eservice"

/* NULL if systemd does not tell. */
static char *unit_setting(sd_bus *bus, const char *name)
{
    char *value = NULL;
    sd_bus_get_property_string(bus, UNIT, SYSTEMD ".Service", name, NULL, &value);
    return value;
}

/* Whether the path is at or below one of the directories that a setting lists. */
static bool unit_lists(sd_bus *bus, const char *setting, const char *parent, const char *path)
{
    AUTO_FREE char **entries = NULL;
    bool listed = false;
    sd_bus_get_property_strv(bus, UNIT, SYSTEMD ".Service", setting, NULL, &entries);
    for (char **entry = entries; entry && *entry; free(*entry++)) {
        char named[PATH_MAX], real[PATH_MAX];
        snprintf(named, sizeof(named), "%s%s", parent, *entry + strspn(*entry, "-+"));
        const char *rest = skip_prefix(path, realpath(named, real) ?: named);
        listed |= rest && (!*rest || *rest == '/' || rest[-1] == '/');
    }
    return listed;
}

static int check_for_unit(sd_bus *bus, const char *path, const struct stat *nearest,
                          struct error *error)
{
    char real[PATH_MAX];
    const char *name = realpath(path, real) ?: path;
    /* systemd makes these, and hands them to the unit's user. */
    if (unit_lists(bus, "LogsDirectory", "/var/log/", name) ||
        unit_lists(bus, "StateDirectory", "/var/lib/", name))
        return 0;
    if (!unit_lists(bus, "ReadWritePaths", "", name))
        return error_set(error, ERROR_UNAVAILABLE,
                         "hpcd.service may not write to %s; make it with 'install -d -o hpcd -g "
                         "hpcd -m 750', and add it to ReadWritePaths= with 'systemctl edit hpcd'",
                         path);
    AUTO_FREE char *user = unit_setting(bus, "User");
    const struct passwd *account = getpwnam(user ?: "");
    /* The group's bit also stands for an access list, and which groups the unit has is not known.
     */
    if (account && account->pw_uid != 0 && account->pw_uid != nearest->st_uid &&
        !(nearest->st_mode & S_IWGRP))
        return error_set(error, ERROR_UNAVAILABLE,
                         "hpcd.service runs as %s, who may not write to %s; run chown on it", user,
                         path);
    return 0;
}

/* What does not exist yet will be made in its nearest ancestor. Returns whether it exists. */
static int find_nearest(const char *path, char nearest[PATH_MAX], struct stat *status)
{
    snprintf(nearest, PATH_MAX, "%s%s/", *path == '/' ? "/." : "./", path);
    bool exists = true;
    for (; stat(nearest, status) < 0; exists = false) {
        char *slash = strrchr(nearest, '/');
        if (!slash || (errno != ENOENT && errno != EACCES))
            return negative_errno();
        *slash = '\0';
    }
    return exists;
}

bool directory_is_in_memory(const char *path)
{
    char nearest[PATH_MAX];
    struct statfs system;
    return find_nearest(path, nearest, &(struct stat){0}) >= 0 && statfs(nearest, &system) == 0 &&
           (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

int directory_check(const char *path, struct error *error)
{
    char nearest[PATH_MAX];
    struct stat status;
    int exists = find_nearest(path, nearest, &status);
    if (exists < 0)
        return error_system(error, exists, "cannot use %s", path);
    if (exists && status.st_mode & S_IWOTH)
        return error_set(error, ERROR_UNAVAILABLE, "anybody may write to %s; run chmod o-w on it",
                         path);

    CLEANUP(sd_bus_flush_close_unrefp) sd_bus *bus = NULL;
    AUTO_FREE char *protection = sd_booted() > 0 && sd_bus_open_system(&bus) >= 0
                                     ? unit_setting(bus, "ProtectSystem")
                                     : NULL;
    bool sandboxed = protection && streq(protection, "strict");
    if (faccessat(AT_FDCWD, nearest, W_OK, AT_EACCESS) < 0 && (errno != EACCES || !sandboxed))
        return error_errno(error, "cannot write to %s", path);
    return sandboxed ? check_for_unit(bus, path, &status, error) : 1;
}
