#include "daemon/base/notifier.h"

#include <limits.h>
#include <poll.h>
#include <stdio.h>

#include "daemon/base/fdstore.h"
#include "daemon/base/hash.h"
#include "daemon/base/priority.h"
#include "util/file.h"
#include "util/json.h"

#define BUCKETS 256
#define NAME_BUCKETS 128

LIST_HEAD(notice_list, notice);

struct notified_directory {
    struct notifier *notifier;
    int wd;
    bool telling;        /* it must outlive the callbacks */
    struct notice *next; /* to be told */
    size_t n_notices;
    struct notice_list notices; /* those that are for any entry */
    struct notice_list *named;  /* the others, in NAME_BUCKETS lists; or NULL */
    LIST_ENTRY(notified_directory) link;
};

struct notifier {
    sd_event *loop;
    int fd; /* opened on first use: a user may have few, and most private daemons need none */
    sd_event_source *source;
    struct fdstore_name fdstore;
    bool suspended;
    LIST_HEAD(, notified_directory) buckets[BUCKETS];
};

static struct notified_directory *find(struct notifier *notifier, int wd)
{
    struct notified_directory *directory;
    LIST_FOREACH(directory, &notifier->buckets[(unsigned)wd % BUCKETS], link)
        if (directory->wd == wd)
            break;
    return directory;
}

static void drop_if_unused(struct notified_directory *directory)
{
    if (directory->telling || directory->n_notices > 0)
        return;
    if (!directory->notifier->suspended)
        inotify_rm_watch(directory->notifier->fd, directory->wd);
    LIST_REMOVE(directory, link);
    free(directory->named);
    free(directory);
}

static void tell_list(struct notified_directory *directory, struct notice_list *list, uint32_t mask,
                      const char *name)
{
    directory->next = LIST_FIRST(list);
    for (struct notice *notice; (notice = directory->next);) {
        directory->next = LIST_NEXT(notice, link);
        if (!name || (notice->mask & mask && (!notice->entry || streq(notice->entry, name))))
            notice->changed(notice, mask, name);
    }
}

/* Returns the directory that follows in the bucket once the callbacks have had their way. */
static struct notified_directory *tell(struct notified_directory *directory, uint32_t mask,
                                       const char *name)
{
    directory->telling = true;
    if (directory->named && name)
        tell_list(directory, &directory->named[name_hash(name) % NAME_BUCKETS], mask, name);
    for (size_t i = 0; directory->named && !name && i < NAME_BUCKETS; i++)
        tell_list(directory, &directory->named[i], mask, name);
    tell_list(directory, &directory->notices, mask, name);
    directory->telling = false;
    struct notified_directory *following = LIST_NEXT(directory, link);
    drop_if_unused(directory);
    return following;
}

struct events {
    char bytes[4096] __attribute__((aligned(__alignof__(struct inotify_event))));
    size_t size;
    size_t at;
};

static bool events_read(struct events *events, int fd)
{
    ssize_t size = read(fd, events->bytes, sizeof(events->bytes));
    events->size = (size_t)MAX(size, 0);
    events->at = 0;
    return size > 0;
}

static const struct inotify_event *events_next(struct events *events)
{
    if (events->at >= events->size)
        return NULL;
    const struct inotify_event *event = (const struct inotify_event *)(events->bytes + events->at);
    events->at += sizeof(*event) + event->len;
    return event;
}

static int on_readable(UNUSED sd_event_source *source, int fd, UNUSED uint32_t mask, void *data)
{
    struct notifier *notifier = data;
    struct events events;
    events_read(&events, fd);
    for (const struct inotify_event *event; (event = events_next(&events));) {
        struct notified_directory *directory = find(notifier, event->wd);
        if (directory)
            tell(directory, event->mask, event->len ? event->name : "");
        for (size_t i = 0; event->mask & IN_Q_OVERFLOW && i < BUCKETS; i++)
            for (directory = LIST_FIRST(&notifier->buckets[i]); directory;)
                directory = tell(directory, 0, NULL);
    }
    return 0;
}

int notifier_new(sd_event *loop, struct notifier **result)
{
    struct notifier *notifier = calloc(1, sizeof(*notifier));
    if (!notifier)
        return -ENOMEM;
    notifier->loop = loop;
    notifier->fd = -1;
    *result = notifier;
    return 0;
}

void notifier_free(struct notifier *notifier)
{
    if (!notifier)
        return;
    if (notifier->fd >= 0 && !notifier->suspended)
        fdstore_remove(&notifier->fdstore);
    sd_event_source_disable_unref(notifier->source);
    fd_close(&notifier->fd);
    free(notifier);
}

void notifier_suspend(struct notifier *notifier)
{
    notifier->suspended = true;
    notifier->source = sd_event_source_disable_unref(notifier->source);
}

/* The inode numbers of the directories, by watch descriptor in hexadecimal, as the kernel lists
 * them.
 */
static json_t *read_directories(int fd)
{
    char path[64], line[512], wd[17], inode[17];
    snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", fd);
    AUTO_FILE FILE *file = fopen(path, "re");
    json_t *inodes = json_object();
    while (file && fgets(line, sizeof(line), file))
        if (sscanf(line, "inotify wd:%16s ino:%16s", wd, inode) == 2)
            json_object_set_new(inodes, wd, json_u64(strtoull(inode, NULL, 16)));
    return inodes;
}

bool notifier_read_left(int fd, notifier_reader *take, void *context)
{
    json_auto_t *inodes = NULL;
    struct events events;
    bool whole = true;
    while (events_read(&events, fd))
        for (const struct inotify_event *event; (event = events_next(&events));) {
            whole &= !(event->mask & IN_Q_OVERFLOW);
            if (!(event->mask & (IN_CREATE | IN_DELETE)))
                continue;
            char wd[16];
            snprintf(wd, sizeof(wd), "%x", (unsigned)event->wd);
            inodes = inodes ?: read_directories(fd);
            take(json_get_u64(inodes, wd), event->name, event->mask & IN_CREATE, context);
        }
    return whole;
}

bool notifier_is_drained(const struct notifier *notifier)
{
    return poll(&(struct pollfd){.fd = notifier->fd, .events = POLLIN}, 1, 0) == 0;
}

static int start(struct notifier *notifier)
{
    AUTO_CLOSE int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (fd < 0)
        return negative_errno();
    int r = sd_event_add_io(notifier->loop, &notifier->source, fd, EPOLLIN, on_readable, notifier);
    if (r < 0)
        return r;
    sd_event_source_set_priority(notifier->source, PRIORITY_KERNEL);
    notifier->fd = fd_take(&fd);

    AUTO_BUFFER struct buffer note = {0}, fds = {0};
    buffer_add_text(&note, NOTIFIER_NOTE);
    buffer_add(&fds, &notifier->fd, sizeof(int));
    notifier->fdstore = fdstore_new_name();
    fdstore_add(&notifier->fdstore, &note, &fds);
    return 0;
}

int notifier_add(struct notifier *notifier, int dirfd, const char *relative, struct notice *notice)
{
    int r = notifier->fd < 0 ? start(notifier) : 0;
    if (r < 0)
        return r;
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "/proc/self/fd/%d/%s", dirfd, relative);
    int wd = inotify_add_watch(notifier->fd, path, notice->mask | IN_MASK_ADD | IN_ONLYDIR);
    if (wd < 0)
        return negative_errno();

    struct notified_directory *directory = find(notifier, wd);
    if (!directory) {
        directory = calloc(1, sizeof(*directory));
        if (!directory) {
            inotify_rm_watch(notifier->fd, wd);
            return -ENOMEM;
        }
        directory->notifier = notifier;
        directory->wd = wd;
        LIST_INSERT_HEAD(&notifier->buckets[(unsigned)wd % BUCKETS], directory, link);
    }
    if (notice->entry && !directory->named)
        directory->named = array_new(NAME_BUCKETS, sizeof(*directory->named));
    struct notice_list *list = notice->entry && directory->named
                                   ? &directory->named[name_hash(notice->entry) % NAME_BUCKETS]
                                   : &directory->notices;
    notice->directory = directory;
    directory->n_notices++;
    LIST_INSERT_HEAD(list, notice, link);
    return 0;
}

void notifier_remove(struct notice *notice)
{
    struct notified_directory *directory = TAKE(notice->directory);
    if (!directory)
        return;
    if (directory->next == notice)
        directory->next = LIST_NEXT(notice, link);
    LIST_REMOVE(notice, link);
    directory->n_notices--;
    drop_if_unused(directory);
}
