#include "daemon/base/notifier.h"

#include <limits.h>
#include <poll.h>
#include <stdio.h>

#include "daemon/base/fdstore.h"
#include "daemon/base/priority.h"
#include "util/file.h"
#include "util/json.h"
#include "util/map.h"

LIST_HEAD(notice_list, notice);

struct named_notices {
    struct notice_list notices; /* never empty */
    char entry[];
};

struct notified_directory {
    struct notifier *notifier;
    int wd;
    size_t references;          /* its notices, and a call of them that is under way */
    struct notice_list notices; /* those that are for any entry */
    struct map named;           /* the others: named_notices, by entry */
};

struct notifier {
    sd_event *loop;
    int fd; /* opened on first use: a user may have few, and most private daemons need none */
    sd_event_source *source;
    struct fdstore_name stored;
    bool suspended;
    struct map directories; /* by wd */
    struct notice_list all;
    struct notice *next_in_list; /* to be called, in a walk of a directory's list */
    struct notice *next_of_all;  /* and in one of all */
};

static void directory_unref(struct notified_directory *directory)
{
    if (--directory->references > 0)
        return;
    if (!directory->notifier->suspended)
        inotify_rm_watch(directory->notifier->fd, directory->wd);
    map_remove(&directory->notifier->directories, OBJECT_KEY(directory->wd));
    free(directory);
}

static void notify_list(struct notifier *notifier, struct notice *first, uint32_t mask,
                        const char *name)
{
    for (struct notice *notice = first; notice; notice = notifier->next_in_list) {
        notifier->next_in_list = LIST_NEXT(notice, link);
        if (notice->mask & mask)
            notice->changed(notice, mask, name);
    }
}

static void notify(struct notified_directory *directory, uint32_t mask, const char *name)
{
    directory->references++;
    const struct named_notices *named = map_get(&directory->named, TEXT_KEY(name));
    if (named)
        notify_list(directory->notifier, LIST_FIRST(&named->notices), mask, name);
    notify_list(directory->notifier, LIST_FIRST(&directory->notices), mask, name);
    directory_unref(directory);
}

static void notify_loss(struct notifier *notifier)
{
    for (struct notice *notice = LIST_FIRST(&notifier->all); notice;
         notice = notifier->next_of_all) {
        struct notified_directory *directory = notice->directory;
        notifier->next_of_all = LIST_NEXT(notice, all_link);
        directory->references++;
        notice->changed(notice, 0, NULL);
        directory_unref(directory);
    }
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
        struct notified_directory *directory =
            map_get(&notifier->directories, OBJECT_KEY(event->wd));
        if (directory)
            notify(directory, event->mask, event->len ? event->name : "");
        if (event->mask & IN_Q_OVERFLOW)
            notify_loss(notifier);
    }
    return 0;
}

void notifier_new(sd_event *loop, struct notifier **result)
{
    *result = malloc(sizeof(**result));
    **result = (struct notifier){.loop = loop, .fd = -1};
}

void notifier_free(struct notifier *notifier)
{
    if (!notifier)
        return;
    if (notifier->fd >= 0 && !notifier->suspended)
        fdstore_remove(&notifier->stored);
    sd_event_source_disable_unref(notifier->source);
    fd_close(&notifier->fd);
    free(notifier);
}

void notifier_suspend(struct notifier *notifier)
{
    notifier->suspended = true;
    notifier->source = sd_event_source_disable_unref(notifier->source);
}

/* The directories' inode numbers, by watch descriptor in hexadecimal, as the kernel lists them. */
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
    notifier->stored = fdstore_new_name();
    fdstore_add(&notifier->stored, &note, &fds);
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

    struct notified_directory *directory = map_get(&notifier->directories, OBJECT_KEY(wd));
    if (!directory) {
        directory = malloc(sizeof(*directory));
        *directory = (struct notified_directory){.notifier = notifier, .wd = wd};
        map_put(&notifier->directories, OBJECT_KEY(directory->wd), directory);
    }
    const char *entry = notice->entry;
    struct named_notices *named = entry ? map_get(&directory->named, TEXT_KEY(entry)) : NULL;
    if (entry && !named) {
        named = calloc(1, sizeof(*named) + strlen(entry) + 1);
        memcpy(named->entry, entry, strlen(entry));
        map_put(&directory->named, TEXT_KEY(named->entry), named);
    }
    struct notice_list *list = named ? &named->notices : &directory->notices;
    notice->directory = directory;
    notice->named = named;
    directory->references++;
    LIST_INSERT_HEAD(list, notice, link);
    LIST_INSERT_HEAD(&notifier->all, notice, all_link);
    return 0;
}

void notifier_remove(struct notice *notice)
{
    struct notified_directory *directory = TAKE(notice->directory);
    if (!directory)
        return;
    struct notifier *notifier = directory->notifier;
    if (notifier->next_in_list == notice)
        notifier->next_in_list = LIST_NEXT(notice, link);
    if (notifier->next_of_all == notice)
        notifier->next_of_all = LIST_NEXT(notice, all_link);
    LIST_REMOVE(notice, link);
    LIST_REMOVE(notice, all_link);
    if (notice->named && LIST_EMPTY(&notice->named->notices))
        free(map_remove(&directory->named, TEXT_KEY(notice->named->entry)));
    directory_unref(directory);
}
