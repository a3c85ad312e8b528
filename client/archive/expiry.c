#include "client/archive/expiry.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "client/archive/layout.h"
#include "util/clock.h"
#include "util/file.h"

/* A directory, since nobody can make that a hard link to something else. */
#define MARK ".expiry"
/* A walk of fewer parts costs so little that any node may repeat it. */
#define SMALL_ARCHIVE 1000
/* By then, no writer is still at work on a temporary file or an empty directory. */
#define LEFTOVER_AGE_NS NS_PER_DAY

struct walk {
    const struct destination *destination;
    uint64_t now_ns; /* by the file server's clock, if that is known */
    uid_t owner;
};

/* Takes the descriptor, or the failure to get one. */
static DIR *listing_of(int fd)
{
    return fd < 0 ? NULL : fdopendir(fd);
}

static DIR *list_below(const struct walk *walk, DIR *parent, const char *name)
{
    return listing_of(
        destination_descend(walk->destination, walk->owner, dirfd(parent), name, false));
}

/* NULL at the end. */
static const char *next_name(DIR *directory, struct child_news *news)
{
    child_beat(news);
    for (const struct dirent *entry; directory && (entry = readdir(directory));)
        if (!streq(entry->d_name, ".") && !streq(entry->d_name, ".."))
            return entry->d_name;
    return NULL;
}

static bool is_old(const struct walk *walk, DIR *directory, const char *name, mode_t type,
                   uint64_t age_ns)
{
    struct stat status;
    return fstatat(dirfd(directory), name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           (status.st_mode & S_IFMT) == type &&
           timespec_ns(status.st_mtim) < walk->now_ns - MIN(age_ns, walk->now_ns);
}

static bool remove_if_old(const struct walk *walk, DIR *directory, const char *name,
                          uint64_t age_ns)
{
    return is_old(walk, directory, name, S_IFREG, age_ns) &&
           unlinkat(dirfd(directory), name, 0) == 0;
}

/* One that was found empty may have just been made, for a part that is on its way. */
static bool remove_if_empty(const struct walk *walk, DIR *parent, const char *name, size_t n_found,
                            size_t n_removed)
{
    return n_removed == n_found &&
           (n_found > 0 || is_old(walk, parent, name, S_IFDIR, LEFTOVER_AGE_NS)) &&
           unlinkat(dirfd(parent), name, AT_REMOVEDIR) == 0;
}

/* Returns whether its directory has gone. */
static bool expire_job(const struct walk *walk, DIR *group, const char *name,
                       struct child_news *news)
{
    AUTO_DIR DIR *job = list_below(walk, group, name);
    size_t n_found = 0, n_removed = 0;
    for (const char *part; (part = next_name(job, news)); n_found++)
        n_removed += archive_names_part(part) &&
                     remove_if_old(walk, job, part, walk->destination->keep_age_ns);
    news->n_seen += n_found;
    news->n_removed += n_removed;
    return job && remove_if_empty(walk, group, name, n_found, n_removed);
}

static void expire_group(const struct walk *walk, DIR *home, const char *name,
                         struct child_news *news)
{
    AUTO_DIR DIR *group = archive_names_group(name) ? list_below(walk, home, name) : NULL;
    if (!group)
        return;
    uint64_t before = news->n_removed;
    size_t n_found = 0, n_removed = 0;
    for (const char *job; (job = next_name(group, news)); n_found++)
        n_removed += skip_prefix(job, TEMPORARY_PREFIX)
                         ? remove_if_old(walk, group, job, LEFTOVER_AGE_NS)
                         : *job != '.' && expire_job(walk, group, job, news);
    /* Readers learn from a group's time that its parts have changed. */
    if (news->n_removed > before)
        futimens(dirfd(group), NULL);
    remove_if_empty(walk, home, name, n_found, n_removed);
}

static int expire_owner(const void *context, struct child_news *news)
{
    const struct walk *walk = context;
    AUTO_DIR DIR *home = listing_of(destination_enter(walk->destination, walk->owner, false, news));
    for (const char *group; (group = next_name(home, news));)
        expire_group(walk, home, group, news);
    return 0;
}

/* An owner who has closed their directory, or made it hang, keeps only their own parts. */
static int visit_owner(const struct expiry *expiry, const struct walk *walk,
                       struct child_news *news)
{
    CLEANUP(child_free) struct child child = {0};
    int r = child_start(&child, expire_owner, walk, expiry->patience_ns / 2, &news->error);
    if (r < 0)
        return r;
    struct child_news own;
    child_wait(&child, &own, news);
    news->n_seen += own.n_seen;
    news->n_removed += own.n_removed;
    return 0;
}

static bool find_mark(int top, uint64_t *made_ns)
{
    struct stat status;
    if (fstatat(top, MARK, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISDIR(status.st_mode) ||
        !archive_is_owners(geteuid(), status.st_uid))
        return false;
    *made_ns = timespec_ns(status.st_mtim);
    return true;
}

/* Returns whether to walk. Where no mark can be made, or a user has taken its name, each node does.
 */
static bool take_turn(int top, struct walk *walk)
{
    uint64_t made_ns, now_ns = walk->now_ns;
    if (find_mark(top, &made_ns)) {
        if (MAX(now_ns, made_ns) - MIN(now_ns, made_ns) < expiry_period_ns(walk->destination))
            return false;
        unlinkat(top, MARK, AT_REMOVEDIR);
    }
    if (mkdirat(top, MARK, 0700) < 0)
        return errno != EEXIST || !find_mark(top, &made_ns);
    /* A node whose clock has leapt ahead must not empty the archive. */
    find_mark(top, &walk->now_ns);
    return true;
}

int expire(const void *context, struct child_news *news)
{
    const struct expiry *expiry = context;
    struct walk walk = {expiry->destination, wall_ns(), 0};
    destination_make(walk.destination);
    /* Under root_squash it is the group that may write at the top. */
    if (geteuid() == 0 && walk.destination->admin_group != NO_GROUP &&
        setegid(walk.destination->admin_group) < 0)
        return error_errno(&news->error, "cannot join admin_group");
    AUTO_CLOSE int top = destination_open(walk.destination, news);
    if (top < 0)
        return top;
    AUTO_DIR DIR *owners = directory_open(top, ".");
    if (!owners)
        return error_errno(&news->error, "cannot list %s", walk.destination->dir);
    if (!take_turn(top, &walk))
        return 0;
    int r = 0;
    for (const char *name; r == 0 && (name = next_name(owners, news));) {
        struct stat status;
        if (archive_names_owner(name, &walk.owner) &&
            fstatat(top, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            archive_is_owners(walk.owner, status.st_uid))
            r = visit_owner(expiry, &walk, news);
    }
    if ((r < 0 || news->n_seen < SMALL_ARCHIVE) && find_mark(top, &(uint64_t){0}))
        unlinkat(top, MARK, AT_REMOVEDIR);
    return r;
}
