/* Checks of the archive's directory, and of the parts that wait for it on this node. */
#include <fcntl.h>
#include <grp.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

#include "client/archive/destination.h"
#include "client/archive/layout.h"
#include "client/doctor/topics.h"
#include "util/clock.h"
#include "util/site_config.h"
#include "util/units.h"

#define SET_RIGHTS \
    "on the file server, give it to root and to the admin_group of hpcd.conf, with mode 775"
#define WRITER_SOCKET "/run/hpcd/archive.sock"
/* A part is delivered within seconds. */
#define OVERDUE_NS (60 * NS_PER_S)

/* NO_GROUP if there is none, or if this machine does not know it. */
static gid_t find_admin_group(void)
{
    AUTO_FREE char *name = NULL;
    uint64_t number;
    if (site_setting("admin_group", &name, &(struct error){0}) < 0 || !name)
        return NO_GROUP;
    if (parse_count(name, &number) == 0)
        return (gid_t)number;
    const struct group *group = getgrnam(name);
    return group ? group->gr_gid : NO_GROUP;
}

static enum verdict check_rights(const struct node_facts *node, const struct stat *top, bool nfs,
                                 struct finding *finding)
{
    struct buffer *text = &finding->text;
    mode_t mode = top->st_mode;
    gid_t admins = find_admin_group();
    /* A login node may have been told of no group. */
    bool is_admins = admins == NO_GROUP ? node->login : top->st_gid == admins;
    buffer_printf(text, " (mode %o, group %u)", mode & 07777, top->st_gid);
    if (!(mode & S_IXOTH)) {
        buffer_add_text(text, ", but users cannot enter it");
        return conclude(finding, VERDICT_FAILURE, SET_RIGHTS);
    }
    if (mode & S_IWOTH && !(mode & S_ISVTX)) {
        buffer_add_text(text, ", but any user can rename the others' directories");
        return conclude(finding, VERDICT_WARNING, SET_RIGHTS);
    }
    if (nfs && !(mode & S_IWOTH) && !(is_admins && mode & S_IWGRP)) {
        buffer_add_text(text, ", but under root_squash no node can make a user's directory in it");
        return conclude(finding, VERDICT_WARNING, SET_RIGHTS);
    }
    if (admins != NO_GROUP && !(mode & (is_admins ? S_IRGRP : S_IROTH))) {
        buffer_add_text(text, ", but the admins cannot list it");
        return conclude(finding, VERDICT_WARNING, SET_RIGHTS);
    }
    return VERDICT_OK;
}

static enum verdict check_own_directory(int top, struct finding *finding)
{
    struct stat own;
    struct archive_name name = archive_owner_name(getuid());
    if (fstatat(top, name.text, &own, AT_SYMLINK_NOFOLLOW) < 0 ||
        (S_ISDIR(own.st_mode) && archive_is_owners(getuid(), own.st_uid)))
        return VERDICT_OK;
    buffer_printf(&finding->text, ", but %s in it is not a directory of yours", name.text);
    return conclude(finding, VERDICT_FAILURE,
                    "have an admin remove it; the nodes keep your jobs' parts until then");
}

enum verdict check_archive(const struct node_facts *node, struct finding *finding)
{
    struct buffer *text = &finding->text;
    if (*node->no_archive.text) {
        buffer_add_text(text, node->no_archive.text);
        return conclude(finding, VERDICT_WARNING,
                        "mend that file, and let every user read it; reports need archive_dir");
    }
    if (!node->archive) {
        buffer_add_text(text,
                        "archive_dir is not set, so finished jobs have no reports on login nodes");
        return node->login ? conclude(finding, VERDICT_WARNING,
                                      "set it in " SITE_CONFIG ", to where the nodes' archive is")
                           : VERDICT_OK;
    }
    struct child_news news;
    AUTO_CLOSE int top = destination_open(&(struct destination){.dir = node->archive}, &news);
    struct stat status;
    struct statfs system;
    /* No cache answers the second, so it shows whether the server does. */
    if (top >= 0 && (fstat(top, &status) < 0 || fstatfs(top, &system) < 0)) {
        error_describe(&news.error, -errno, "cannot examine %s", node->archive);
        fd_close(&top);
    }
    if (top < 0) {
        buffer_add(text, news.error.text, strcspn(news.error.text, ";"));
        return conclude(finding, VERDICT_FAILURE,
                        "mount its file system here, make the directory, or correct archive_dir");
    }
    bool nfs = system.f_type == NFS_SUPER_MAGIC;
    buffer_printf(text, "%s has %s free", node->archive,
                  label_size((uint64_t)system.f_bavail * (uint64_t)system.f_frsize).text);
    buffer_printf(text, ", on the file system at %s", *news.mount ? news.mount : "/");
    if (!node->login && system.f_flags & ST_RDONLY) {
        buffer_add_text(text, ", but that is read-only here");
        return conclude(finding, VERDICT_FAILURE, "export and mount it for writing");
    }
    if ((system.f_blocks > 0 && system.f_bavail == 0) ||
        (system.f_files > 0 && system.f_ffree == 0)) {
        buffer_add_text(text, ", and no room for another file");
        return conclude(finding, VERDICT_FAILURE, "make room there, or lower archive_keep_age");
    }
    return check_rights(node, &status, nfs, finding) ?: check_own_directory(top, finding);
}

enum verdict check_backlog(const struct node_facts *node, struct finding *finding)
{
    struct buffer *text = &finding->text;
    const struct archive_backlog *backlog = &node->backlog;
    bool is_service = json_get_bool(json_object_get(node->status, "state"), "descriptor_store") &&
                      exists("/run/systemd/system");
    if (is_service && *backlog->dir && !exists(WRITER_SOCKET)) {
        buffer_add_text(text, "hpcd-archive.socket is not running, so no job reaches the archive");
        return conclude(finding, VERDICT_WARNING, "systemctl start hpcd-archive.socket");
    }
    if (*node->no_backlog.text) {
        buffer_printf(text, "not checked: %s", node->no_backlog.text);
        return conclude(finding, VERDICT_UNKNOWN, USE_SUDO);
    }
    if (backlog->parts == 0) {
        buffer_add_text(text, node->status ? "no finished job waits for the archive" : NOT_CHECKED);
        return VERDICT_OK;
    }
    uint64_t now_ns = wall_ns(), waited_ns = now_ns - MIN(backlog->since_us * NS_PER_US, now_ns);
    buffer_printf(text, "%ju finished job%s for the archive, the oldest for %s",
                  (uintmax_t)backlog->parts, backlog->parts == 1 ? " waits" : "s wait",
                  label_duration(waited_ns).text);
    if (*backlog->why) {
        buffer_printf(text, ": %s", backlog->why);
        return conclude(finding, VERDICT_WARNING,
                        "mend that, and they are delivered; see 'journalctl -u hpcd-archive'");
    }
    if (waited_ns < OVERDUE_NS)
        return VERDICT_OK;
    buffer_add_text(text, ", and nothing has tried to deliver them");
    return conclude(finding, VERDICT_WARNING,
                    "see 'systemctl status hpcd-archive.socket hpcd-archive'; without systemd, "
                    "run 'hpcctl archive'");
}
