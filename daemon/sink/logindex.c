#include "daemon/sink/logindex.h"

#include <fcntl.h>

#include "daemon/base/hash.h"
#include "daemon/sink/logdir.h"
#include "record/scan.h"
#include "util/file.h"

#define INDEX_FORMAT 1
#define INDEX_SIZE_MAX ((size_t)64 << 20)
#define END_SIZE 512

/* An index is this and its entries, in the machine's byte order. */
struct head {
    uint32_t sum; /* of all that follows */
    uint32_t format;
    uint64_t n;
    uint64_t covered; /* how much of the log file it is for */
    uint64_t ends;    /* a hash of both ends of that */
};

struct entry {
    uint64_t offset;
    uint64_t watch; /* a hash. One that collides only makes a search start too soon */
};

static struct head *head_of(const struct buffer *index)
{
    return (struct head *)index->data;
}

static uint32_t sum_of(const struct buffer *index)
{
    return bytes_hash(index->data + sizeof(uint32_t), index->size - sizeof(uint32_t));
}

/* Never 0, unless the file is shorter than that. */
static uint64_t hash_ends(int fd, uint64_t size)
{
    char ends[2 * END_SIZE];
    size_t n = MIN(size, END_SIZE);
    if (pread(fd, ends, n, 0) != (ssize_t)n ||
        pread(fd, ends + n, n, (off_t)(size - n)) != (ssize_t)n)
        return 0;
    return (uint64_t)bytes_hash(ends, 2 * n) + 1;
}

static bool load(int directory, const char *name, int log_fd, struct buffer *index)
{
    if (file_read(directory, name, INDEX_SIZE_MAX, index) < 0 || index->size < sizeof(struct head))
        return false;
    const struct head *head = head_of(index);
    if (head->n > (index->size - sizeof(*head)) / sizeof(struct entry))
        return false;
    index->size = sizeof(*head) + head->n * sizeof(struct entry);
    return head->format == INDEX_FORMAT && head->sum == sum_of(index) && head->ends != 0 &&
           head->ends == hash_ends(log_fd, head->covered);
}

/* The head goes last. Two threads write the same entries to the same places, and whatever else
 * comes of a race or a crash fails the sum. */
static void save(int directory, const char *name, struct buffer *index, size_t saved)
{
    head_of(index)->sum = sum_of(index);
    AUTO_CLOSE int fd =
        openat(directory, name, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0640);
    size_t more = index->size - saved;
    if (fd >= 0 && pwrite(fd, index->data + saved, more, (off_t)saved) == (ssize_t)more &&
        pwrite(fd, index->data, sizeof(struct head), 0) < 0)
        unlinkat(directory, name, 0);
}

/* A line that is still being written is left for the next time. Compressed data that is damaged
 * will stay so. */
static int extend(struct buffer *index, struct lines *lines)
{
    uint64_t size = (uint64_t)MAX(lseek(lines->fd, 0, SEEK_END), 0);
    uint64_t covered = head_of(index)->covered;
    int r = covered < size ? lines_seek(lines, covered) : 1;
    if (r != 0)
        return MIN(r, 0);
    struct line_view line;
    while ((r = lines_next(lines, &line)) > 0 && !line.unended) {
        if (span_equal(scan_text(line.text, SPAN("type")), SPAN("header"))) {
            struct span watch = scan_text(line.text, SPAN("watch"));
            buffer_add(index, &(struct entry){line.offset, bytes_hash(watch.text, watch.size)},
                       sizeof(struct entry));
        }
        covered = lines->offset;
    }
    r = r > 0 ? lines->failure : r;
    if (r < 0 && r != -EBADMSG)
        return r;
    struct head *head = head_of(index);
    head->n = (index->size - sizeof(*head)) / sizeof(struct entry);
    head->covered = lines->unpacker ? size : covered;
    head->ends = hash_ends(lines->fd, head->covered);
    return 0;
}

int logindex_find(int directory, const char *name, struct lines *lines, const char *watch,
                  uint64_t *offset)
{
    AUTO_FREE char *index_name = logdir_index_name(name);
    AUTO_BUFFER struct buffer index = {0};
    if (!load(directory, index_name, lines->fd, &index)) {
        buffer_clear(&index);
        buffer_add(&index, &(struct head){.format = INDEX_FORMAT}, sizeof(struct head));
    }
    lines->bytes += index.size;
    size_t saved = index.size;
    uint64_t covered = head_of(&index)->covered;
    int r = extend(&index, lines);
    if (r < 0)
        return r;
    if (head_of(&index)->covered > covered)
        save(directory, index_name, &index, saved);

    const struct entry *entries = (const struct entry *)(head_of(&index) + 1);
    for (uint64_t i = 0, hash = name_hash(watch); i < head_of(&index)->n; i++) {
        if (entries[i].watch == hash) {
            *offset = entries[i].offset;
            return 1;
        }
    }
    return 0;
}
