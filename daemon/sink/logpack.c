#include "daemon/sink/logpack.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/stat.h>

#include "daemon/base/journal.h"
#include "util/file.h"

#define UNFINISHED ".hpcd-compressing"
#define SLICE ((size_t)128 << 10)
/* Reading can begin at any frame. */
#define FRAME_SLICES 8

static void release(struct logpack *pack)
{
    if (!pack->packer)
        return;
    if (pack->to >= 0)
        unlinkat(pack->directory, UNFINISHED, 0);
    fd_close(&pack->to);
    fd_close(&pack->from);
    fd_close(&pack->directory);
    packer_free(TAKE(pack->packer));
    buffer_free(&pack->plain);
    buffer_free(&pack->packed);
    malloc_trim(0); /* or the compressor's tables would stay resident */
}

static int begin(struct logpack *pack, const struct logdir *dir)
{
    pack->directory = pack->from = pack->to = -1;
    pack->slices = 0;
    int r = packer_new(&pack->packer);
    if (r < 0)
        return r;
    pack->directory = open(dir->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (pack->directory < 0)
        return negative_errno();
    struct stat status;
    pack->from =
        openat(pack->directory, pack->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (pack->from < 0 || fstat(pack->from, &status) < 0)
        return negative_errno();
    if (!S_ISREG(status.st_mode))
        return -EINVAL;
    unlinkat(pack->directory, UNFINISHED, 0);
    pack->to = openat(pack->directory, UNFINISHED, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                      status.st_mode & ACCESSPERMS);
    return pack->to < 0 ? negative_errno() : 0;
}

/* The copy has the original's time, which is what its age is counted from. */
static int replace(struct logpack *pack)
{
    struct stat status;
    if (fstat(pack->from, &status) < 0)
        return negative_errno();
    if (status.st_nlink == 0)
        return 0;
    char name[sizeof(pack->name) + sizeof(ZSTD_SUFFIX)];
    snprintf(name, sizeof(name), "%s" ZSTD_SUFFIX, pack->name);
    if (futimens(pack->to, (struct timespec[]){status.st_atim, status.st_mtim}) < 0 ||
        fsync(pack->to) < 0 || renameat(pack->directory, UNFINISHED, pack->directory, name) < 0 ||
        fsync(pack->directory) < 0 || unlinkat(pack->directory, pack->name, 0) < 0)
        return negative_errno();
    return 0;
}

/* Returns 1 if there is more of the file. */
static int copy_slice(struct logpack *pack)
{
    char *plain = buffer_reserve(&pack->plain, SLICE);
    ssize_t size = read(pack->from, plain, SLICE);
    if (size < 0)
        return negative_errno();
    buffer_clear(&pack->packed);
    bool ends_frame = ++pack->slices % FRAME_SLICES == 0 || size == 0;
    int r = packer_add(pack->packer, plain, (size_t)size, ends_frame, &pack->packed)
                ?: fd_write(pack->to, pack->packed.data, pack->packed.size, NULL);
    return r ?: size > 0 ? 1 : replace(pack);
}

static bool choose(struct logpack *pack, const struct logdir *dir)
{
    AUTO_FREE char *name = logdir_last_plain(dir, pack->again ? NULL : pack->name);
    pack->again = false;
    snprintf(pack->name, sizeof(pack->name), "%s", name ?: "");
    return name;
}

void logpack_wake(struct logpack *pack)
{
    pack->busy = pack->again = zstd_available;
}

void logpack_step(struct logpack *pack, const struct logdir *dir, size_t bytes)
{
    for (size_t done = 0; pack->busy && done <= bytes; done += SLICE) {
        if (!pack->packer && !(pack->busy = choose(pack, dir)))
            return;
        int r = (pack->packer ? 0 : begin(pack, dir)) ?: copy_slice(pack);
        if (r <= 0)
            release(pack);
        if (r < 0 && r != -ENOENT && r != pack->failure)
            journal_error("cannot compress %s/%s: %s; it stays as it is until the next rotation",
                          dir->path, pack->name, strerror(-r));
        pack->failure = r < 0 ? r : pack->failure;
    }
}

void logpack_stop(struct logpack *pack)
{
    release(pack);
    pack->busy = false;
}
