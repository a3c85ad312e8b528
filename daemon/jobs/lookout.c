#include "daemon/jobs/lookout.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/jobs/pattern.h"
#include "daemon/journal.h"
#include "daemon/source/usage.h"
#include "util/file.h"

/* One directory. */
struct post {
    struct notice notice;
    struct lookout *lookout;
    const char *below; /* the rest of the pattern */
    uid_t user; /* who owns it, or the outermost directory above it that is not root's; or 0 */
    bool unread;
    bool frozen;
    LIST_ENTRY(post) link;
    char name[]; /* a cgroup's, except that the root's is "" */
};

static void on_change(struct notice *notice, uint32_t mask, const char *entry);
static void take_entry(struct post *post, const char *entry, bool report);

static const char *relative(const char *name)
{
    return *name ? name + 1 : ".";
}

static bool join(char name[static PATH_MAX], const struct post *post, const char *entry)
{
    return snprintf(name, PATH_MAX, "%s/%s", post->name, entry) <= CGROUP_NAME_MAX;
}

static void check_frozen(struct post *post)
{
    post->lookout->n_frozen -= post->frozen;
    post->frozen = usage_frozen(post->lookout->scopes->fs.fd, relative(post->name));
    post->lookout->n_frozen += post->frozen;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the pattern, which is limited
static void read_entries(struct post *post, const char *component, bool report)
{
    AUTO_DIR DIR *dir = directory_open(post->lookout->scopes->fs.fd, relative(post->name));
    if (!dir && is_shortage(-errno) && post->lookout->blinded) {
        if (!post->unread)
            journal_error("cannot look for jobs in %s/: %s; hpcd will try again", post->name,
                          strerror(errno));
        post->unread = true;
        post->lookout->blinded(post->lookout);
    }
    post->unread &= !dir || !streq(component, "*");
    for (struct dirent *entry; dir && (entry = readdir(dir));)
        if (entry->d_type == DT_DIR && !streq(entry->d_name, ".") && !streq(entry->d_name, "..") &&
            pattern_match_first(component, entry->d_name))
            take_entry(post, entry->d_name, report);
}

// NOLINTNEXTLINE(misc-no-recursion)
static int add_post(struct lookout *lookout, const char *name, const char *below, uid_t user,
                    bool report)
{
    size_t held = 0;
    struct post *post;
    LIST_FOREACH(post, &lookout->posts, link) {
        if (streq(post->name, name))
            return 0;
        held += user && post->user == user;
    }
    if (held >= lookout->max_directories - lookout->n_directories)
        return -E2BIG;
    post = calloc(1, sizeof(*post) + strlen(name) + 1);
    if (!post)
        return -ENOMEM;
    memcpy(post->name, name, strlen(name) + 1);
    post->lookout = lookout;
    post->below = below;
    post->user = user;
    post->notice.mask = IN_CREATE | IN_DELETE | (lookout->stirred ? IN_MODIFY | IN_ATTRIB : 0);
    post->notice.changed = on_change;
    int root = lookout->scopes->fs.fd;
    int r = notifier_add(lookout->scopes->notifier, root, relative(name), &post->notice);
    if (r < 0) {
        free(post);
        return r;
    }
    LIST_INSERT_HEAD(&lookout->posts, post, link);
    lookout->n_directories++;

    /* Also because the kernel announces changes only to files that somebody has looked up. */
    if (lookout->stirred)
        check_frozen(post);
    if (*below || report)
        read_entries(post, "*", report);
    return 0;
}

static struct stat status_of(const struct scopes *scopes, const char *name)
{
    struct stat status = {0};
    fstatat(scopes->fs.fd, relative(name), &status, 0);
    return status;
}

uint64_t lookout_directory_id(const struct scopes *scopes, const char *name)
{
    return status_of(scopes, name).st_ino;
}

/* A directory is often handed over a moment after it is made. */
static uid_t user_of(struct post *post, const char *child)
{
    const struct scopes *scopes = post->lookout->scopes;
    post->user = post->user ?: status_of(scopes, post->name).st_uid;
    return post->user ?: status_of(scopes, child).st_uid;
}

// NOLINTNEXTLINE(misc-no-recursion)
static void take_entry(struct post *post, const char *entry, bool report)
{
    struct lookout *lookout = post->lookout;
    char name[PATH_MAX];
    if (!join(name, post, entry))
        return;
    if (!*post->below && report && lookout->appeared)
        lookout->appeared(lookout, name);
    if (!*post->below || !pattern_match_first(post->below, entry))
        return;
    int r = add_post(lookout, name, pattern_rest(post->below),
                     lookout->unsearched ? user_of(post, name) : 0, report);
    if (r < 0 && lookout->unsearched && (report || r != -ENOENT))
        lookout->unsearched(lookout, name);
    if (r == -ENOENT && report && lookout->vanished)
        lookout->vanished(lookout, NULL);
    if (r < 0 && r != -ENOENT && lookout->appeared)
        journal_error("cannot look for jobs in %s: %s", name,
                      r == -ENOSPC ? "raise fs.inotify.max_user_watches"
                      : r == -E2BIG
                          ? "the pattern matches too many directories, in all or of its owner's"
                          : strerror(-r));
}

static void post_free(struct post *post)
{
    notifier_remove(&post->notice);
    LIST_REMOVE(post, link);
    post->lookout->n_directories--;
    post->lookout->n_frozen -= post->frozen;
    free(post);
}

/* Drops the posts at and below an entry, or below `post` if there is none. */
static void drop_below(struct post *post, const char *entry)
{
    char top[PATH_MAX];
    if (!*post->below || !join(top, post, entry ?: ""))
        return;
    struct post *other;
    LIST_FOREACH_SAFE(other, &post->lookout->posts, link) {
        const char *rest = skip_prefix(other->name, top);
        if (rest && (!entry || !*rest || *rest == '/'))
            post_free(other);
    }
}

static void on_change(struct notice *notice, uint32_t mask, const char *entry)
{
    struct post *post = CONTAINER_OF(notice, struct post, notice);
    struct lookout *lookout = post->lookout;
    char name[PATH_MAX];
    if (lookout->vanished &&
        (!entry || (mask & IN_DELETE && !*post->below && join(name, post, entry))))
        lookout->vanished(lookout, entry ? name : NULL);
    if (!entry || mask & IN_DELETE)
        drop_below(post, entry);
    if (!entry)
        read_entries(post, "*", true);
    else if (mask & IN_CREATE && mask & IN_ISDIR)
        take_entry(post, entry, true);
    if (lookout->stirred &&
        (!entry || streq(entry, "cgroup.events") || streq(entry, "cgroup.freeze")))
        check_frozen(post);
    if (lookout->stirred)
        lookout->stirred(lookout, !entry || mask & IN_CREATE || streq(entry, "cgroup.procs"));
}

int lookout_start(struct lookout *lookout, const char *top)
{
    return add_post(lookout, streq(top, "/") ? "" : top,
                    lookout->pattern + strspn(lookout->pattern, "/"), 0, false);
}

void lookout_stop(struct lookout *lookout)
{
    struct post *post;
    LIST_FOREACH_SAFE(post, &lookout->posts, link)
        post_free(post);
}

void lookout_check_frozen(struct lookout *lookout)
{
    struct post *post;
    LIST_FOREACH(post, &lookout->posts, link)
        if (post->frozen)
            check_frozen(post);
}

void lookout_visit(const struct lookout *lookout, lookout_visitor *visit, void *context)
{
    const struct post *post;
    LIST_FOREACH(post, &lookout->posts, link)
        visit(post->name, !*post->below, context);
}

/* Posts are added at the head, so the walk does not meet those that it makes. */
void lookout_reread(struct lookout *lookout)
{
    struct post *post;
    LIST_FOREACH(post, &lookout->posts, link)
        if (post->unread)
            read_entries(post, "*", true);
}

void lookout_report(struct lookout *lookout, const char *component)
{
    struct post *post;
    LIST_FOREACH(post, &lookout->posts, link) {
        char name[PATH_MAX];
        if (*post->below)
            continue;
        if (strpbrk(component, "*?[%"))
            read_entries(post, component, true);
        else if (join(name, post, component) &&
                 faccessat(lookout->scopes->fs.fd, relative(name), F_OK, 0) == 0)
            lookout->appeared(lookout, name);
    }
}
