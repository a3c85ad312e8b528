#include "client/archive/delivery.h"

#include <fcntl.h>

#include "client/archive/layout.h"
#include "util/file.h"
#include "util/random.h"

#define RANDOM_LENGTH 16

/* NFS tells of a full disk or a quota only at the fsync() or the close(). */
static int write_file(const struct delivery *delivery, int group, const char *name)
{
    int fd = openat(group, name, O_WRONLY | O_CREAT | O_EXCL | O_NOFOLLOW,
                    destination_mode(delivery->destination));
    if (fd < 0)
        return negative_errno();
    int r = destination_set_group(delivery->destination, fd)
                ?: fd_write(fd, delivery->data->data, delivery->data->size, NULL);
    if (r == 0 && fsync(fd) < 0)
        r = negative_errno();
    return close(fd) < 0 && r == 0 ? negative_errno() : r;
}

/* Some file systems have no need of it, and refuse. */
static int sync_directory(int fd)
{
    return fsync(fd) < 0 && errno != EINVAL ? negative_errno() : 0;
}

static int move_into_job(const struct delivery *delivery, int group, const char *temporary)
{
    AUTO_CLOSE int job = destination_descend(delivery->destination, delivery->owner, group,
                                             archive_job_name(delivery->job).text, true);
    if (job < 0)
        return job;
    if (renameat(group, temporary, job, archive_part_name(delivery->host, delivery->watch).text) <
        0)
        return negative_errno();
    return sync_directory(job) ?: sync_directory(group);
}

static int put(const struct delivery *delivery, int home, struct child_news *news)
{
    AUTO_CLOSE int group = destination_descend(delivery->destination, delivery->owner, home,
                                               archive_group_name(delivery->job).text, true);
    if (group < 0)
        return group;
    char temporary[sizeof(TEMPORARY_PREFIX) + RANDOM_LENGTH] = TEMPORARY_PREFIX;
    random_name(temporary + strlen(temporary), RANDOM_LENGTH);
    child_beat(news);
    int r = write_file(delivery, group, temporary);
    child_beat(news);
    r = r ?: move_into_job(delivery, group, temporary);
    if (r < 0)
        unlinkat(group, temporary, 0);
    return r ?: sync_directory(home);
}

int deliver(const void *context, struct child_news *news)
{
    const struct delivery *delivery = context;
    destination_make(delivery->destination);
    AUTO_CLOSE int home = destination_enter(delivery->destination, delivery->owner, true, news);
    if (home < 0)
        return home;
    int r = put(delivery, home, news);
    if (r == 0)
        return 0;
    bool in_the_way = r == -EPERM || r == -ENOTDIR || r == -ELOOP || r == -EISDIR || r == -EXDEV;
    news->only_this = in_the_way || r == -EACCES || r == -ENOENT;
    return error_set(&news->error, ERROR_FAILED, "cannot write in %s/%u/%s/%s: %s%s",
                     delivery->destination->dir, delivery->owner,
                     archive_group_name(delivery->job).text, archive_job_name(delivery->job).text,
                     in_the_way ? "something else has one of its names" : strerror(-r),
                     in_the_way                     ? "; remove that"
                     : r == -EACCES                 ? "; let the owner write there"
                     : r == -ENOSPC || r == -EDQUOT ? "; make room"
                                                    : "");
}
