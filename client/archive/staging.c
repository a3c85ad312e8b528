#include "client/archive/staging.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "client/archive/layout.h"
#include "record/reader.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/units.h"

#define TEMPORARY "new"
#define BLOCK_SIZE 4096
#define FILE_FLAGS (O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)

static int descend(int parent, const char *name, bool make)
{
    if (make && mkdirat(parent, name, 0700) < 0 && errno != EEXIST)
        return negative_errno();
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | FILE_FLAGS);
    return fd < 0 ? negative_errno() : fd;
}

int staging_open(const char *state_dir, const char *dir, bool make, struct error *error)
{
    AUTO_CLOSE int state = open(state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int all = state < 0 ? negative_errno() : descend(state, "archive", make);
    int fd = all < 0 ? all : descend(all, dir ? archive_job_name(dir).text : "site", make);
    if (fd == -EACCES)
        return error_set(error, ERROR_DENIED, "only root may use the spool in %s; use sudo",
                         state_dir);
    return fd < 0 ? error_system(error, fd, "cannot open the spool in %s", state_dir) : fd;
}

static struct label waiting_name(const struct staged *part)
{
    return label_printf("%s.%u", part->watch, part->owner);
}

int staging_list(int spool, struct staged_list *list, struct error *error)
{
    AUTO_DIR DIR *directory = directory_open(spool, ".");
    if (!directory)
        return error_errno(error, "cannot list the spool");
    for (const struct dirent *entry; (entry = readdir(directory));) {
        const char *end = strchrnul(entry->d_name, '.');
        struct staged part = {.delivered = !*end};
        if (end != entry->d_name + WATCH_ID_LENGTH ||
            (*end && !archive_names_owner(end + 1, &part.owner)))
            continue;
        memcpy(part.watch, entry->d_name, WATCH_ID_LENGTH);
        buffer_add(&list->items, &part, sizeof(part));
    }
    struct staged *parts = (struct staged *)list->items.data;
    for (size_t i = 0; parts && i < list->items.size / sizeof(*parts); i++)
        map_put(&list->by_watch, TEXT_KEY(parts[i].watch), &parts[i]);
    return 0;
}

void staged_list_free(struct staged_list *list)
{
    buffer_free(&list->items);
    map_free(&list->by_watch, NULL);
}

int staging_measure(int spool, const struct staged *part, uint64_t *size, uint64_t *end_us)
{
    struct stat status;
    if (fstatat(spool, waiting_name(part).text, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return negative_errno();
    *size = ((uint64_t)status.st_size + BLOCK_SIZE - 1) / BLOCK_SIZE * BLOCK_SIZE;
    *end_us = timespec_ns(status.st_mtim) / NS_PER_US;
    return 0;
}

static bool has(int spool, const char *name)
{
    return fstatat(spool, name, &(struct stat){0}, AT_SYMLINK_NOFOLLOW) == 0;
}

static int create(int spool, const char *name, const char *data, size_t size)
{
    AUTO_CLOSE int fd = openat(spool, name, O_WRONLY | O_CREAT | O_TRUNC | FILE_FLAGS, 0600);
    return fd < 0 ? negative_errno() : fd_write(fd, data, size, NULL) ?: fd_take(&fd);
}

int staging_add(int spool, const struct staged *part, const struct buffer *data, uint64_t end_us)
{
    if (strlen(part->watch) != WATCH_ID_LENGTH || strpbrk(part->watch, "./"))
        return -EINVAL;
    AUTO_CLOSE int lock = descend(spool, ".", false);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return negative_errno();
    /* In this order, since another process may be renaming the first to the second. */
    if (has(spool, waiting_name(part).text) || has(spool, part->watch))
        return 0;
    struct timespec end = timespec_from_ns(end_us * NS_PER_US);
    AUTO_CLOSE int fd = create(spool, TEMPORARY, data->data, data->size);
    int r = MIN(fd, 0);
    if (r == 0 &&
        (futimens(fd, (struct timespec[]){end, end}) < 0 || fsync(fd) < 0 ||
         renameat(spool, TEMPORARY, spool, waiting_name(part).text) < 0 || fsync(spool) < 0))
        r = negative_errno();
    if (r < 0)
        unlinkat(spool, TEMPORARY, 0);
    return r;
}

static int read_header(int spool, const char *name, json_t **header, struct error *error)
{
    AUTO_CLOSE int fd = openat(spool, name, O_RDONLY | FILE_FLAGS);
    AUTO_LOG_READER struct log_reader *reader = NULL;
    const struct log_record *record;
    if (log_reader_borrow(fd, name, NULL, &reader, error) < 0 ||
        log_reader_next(reader, &record, error) <= 0 || record->type != LOG_HEADER)
        return error_set(error, ERROR_FAILED, "%s in the spool is damaged; remove it", name);
    *header = log_record_json(record);
    return 0;
}

int staging_load(int spool, const struct staged *part, struct buffer *data, json_t **header,
                 struct error *error)
{
    struct label name = waiting_name(part);
    int r = file_read(spool, name.text, PART_SIZE_MAX, data);
    r = r < 0 ? error_system(error, r, "cannot read %s in the spool", name.text)
              : read_header(spool, name.text, header, error);
    /* If it still has that name, nobody has emptied it meanwhile. */
    return has(spool, name.text) ? r : -ENOENT;
}

/* This takes no room on the disk, which may be full. */
int staging_mark_delivered(int spool, const struct staged *part, struct error *error)
{
    if ((renameat(spool, waiting_name(part).text, spool, part->watch) < 0 && errno != ENOENT) ||
        fsync(spool) < 0)
        return error_errno(error, "cannot write to the spool");
    AUTO_CLOSE int emptied = create(spool, part->watch, "", 0);
    return 0;
}

void staging_forget(int spool, const struct staged *part, uint64_t listed_ns)
{
    struct stat status;
    if (fstatat(spool, part->watch, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        timespec_ns(status.st_ctim) < listed_ns)
        unlinkat(spool, part->watch, 0);
}

void staging_write_note(int spool, const char *name, const char *text)
{
    AUTO_CLOSE int fd = *text ? create(spool, name, text, strlen(text)) : -1;
    if (!*text)
        unlinkat(spool, name, 0);
}

void staging_read_note(int spool, const char *name, char *text, size_t size)
{
    AUTO_CLOSE int fd = openat(spool, name, O_RDONLY | FILE_FLAGS);
    ssize_t n = fd < 0 ? 0 : read(fd, text, size - 1);
    text[MAX(n, 0)] = '\0';
}

uint64_t staging_note_age_ns(int spool, const char *name)
{
    struct stat status;
    if (fstatat(spool, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return UINT64_MAX;
    return wall_ns() - timespec_ns(status.st_mtim); /* one from the future is very old */
}
