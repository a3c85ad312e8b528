#include "daemon/sink/logwriter.h"

#include <fcntl.h>
#include <stdatomic.h>

#include "daemon/base/journal.h"
#include "daemon/base/spill.h"
#include "daemon/base/worker.h"
#include "daemon/sink/logpack.h"
#include "record/scan.h"
#include "util/clock.h"

#define RETRY_NS (250 * NS_PER_MS)
#define STOP_TIMEOUT_NS (5 * NS_PER_S)
#define WAIT_TIMEOUT_NS (2 * NS_PER_S)
#define OVERDUE_MAX 3
#define PEEK_SIZE ((size_t)128 << 10)
#define KEPT_SIZE_MAX ((size_t)1 << 20)

struct logwriter {
    pthread_t thread;
    uint64_t submitted; /* bytes; the loop changes it, under the lock */
    _Atomic uint64_t completed;
    _Atomic uint64_t cpu_ns;
    atomic_int failure;
    atomic_bool displaced;

    /* The thread's own. */
    struct logdir dir;
    size_t written;
    bool headless; /* the file has lost its headers, and no cut has come since */
    bool rotated;  /* since retention was last applied */
    struct logpack pack;
    bool has_rotated;  /* ever. Until then a restart may be reading the files */
    bool compressing;  /* as the limits last said */
    bool outrun;       /* a rotation has come before the last one's file was compressed */
    bool size_pending; /* the limit on size is yet to be applied */
    unsigned overdue;  /* rotations since it was */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    pthread_cond_t progressed;
    struct buffer writing; /* the thread reads it with no lock */
    struct buffer queued;
    struct log_limits limits;
    bool new_limits;
    bool stopping;
    uint64_t stalled_at; /* one more than what was completed when a wait last gave up */
    /* It starts with the offset of the first byte that is not written yet, and then has the data.
     */
    struct spill spill;
    int64_t spill_shift; /* from a number of bytes submitted to an offset in it */
    uint64_t spilled;    /* it has the data up to here */
};

/* These three need the lock. */

static void add_to_spill(struct logwriter *writer, int fd, uint64_t at, const struct buffer *data)
{
    off_t offset = (off_t)at + writer->spill_shift;
    if (at <= writer->spilled && pwrite(fd, data->data, data->size, offset) == (ssize_t)data->size)
        writer->spilled = MAX(writer->spilled, at + data->size);
}

static bool note_progress(const struct logwriter *writer, int fd)
{
    int64_t offset = (int64_t)writer->completed + writer->spill_shift, head = sizeof(offset);
    if (pwrite(fd, &offset, sizeof(offset), 0) != head)
        return false;
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, head, offset - head);
    return true;
}

static void start_spill(struct logwriter *writer)
{
    bool needed = writer->spill.fd < 0 && writer->completed < writer->submitted;
    AUTO_CLOSE int fd = needed ? spill_create() : -1;
    if (fd < 0)
        return;
    uint64_t queued_at = writer->submitted - writer->queued.size;
    writer->spilled = queued_at - writer->writing.size;
    writer->spill_shift = (int64_t)sizeof(int64_t) - (int64_t)writer->spilled;
    add_to_spill(writer, fd, writer->spilled, &writer->writing);
    add_to_spill(writer, fd, queued_at, &writer->queued);
    if (writer->spilled == writer->submitted && note_progress(writer, fd))
        spill_store(&writer->spill, SPILL_LOG, &fd);
}

static void complete(struct logwriter *writer, size_t size)
{
    pthread_mutex_lock(&writer->lock);
    writer->completed += size;
    if (writer->completed >= writer->spilled)
        spill_drop(&writer->spill);
    else if (writer->spill.fd >= 0)
        note_progress(writer, writer->spill.fd);
    pthread_mutex_unlock(&writer->lock);
}

static void swap(struct buffer *a, struct buffer *b)
{
    struct buffer held = *a;
    *a = *b;
    *b = held;
}

/* Writes, or passes over, the next piece of the data. */
static int write_piece(struct logwriter *writer, const char *data, size_t left, size_t *done)
{
    if (*data == LOG_CUT) {
        int r = logdir_rotate(&writer->dir);
        if (r < 0)
            return r;
        writer->rotated = true;
        writer->displaced = writer->headless = false;
        *done = 1;
        return 0;
    }
    size_t size = strnlen(data, left);
    if (!writer->headless)
        return logdir_write(&writer->dir, data, size, done);
    /* Only a summary stands alone. The next file's headers hold the totals of the rest. */
    size = (size_t)((const char *)memchr(data, '\n', size) + 1 - data);
    if (span_equal(scan_text(data, SPAN("type")), SPAN("summary")))
        return logdir_write(&writer->dir, data, size, done);
    *done = size;
    return 0;
}

static int write_batch(struct logwriter *writer)
{
    struct buffer *batch = &writer->writing;
    enum displacement displacement =
        batch->size > 0 ? logdir_displaced(&writer->dir) : LOG_IN_PLACE;
    if (displacement != LOG_IN_PLACE)
        writer->displaced = true;
    writer->headless |= displacement == LOG_EMPTIED;
    while (writer->written < batch->size) {
        size_t done = 0;
        int r = write_piece(writer, batch->data + writer->written, batch->size - writer->written,
                            &done);
        writer->written += done;
        complete(writer, done);
        if (r < 0)
            return r;
    }
    return 0;
}

static void end_batch(struct logwriter *writer)
{
    if (writer->writing.size > KEPT_SIZE_MAX)
        buffer_free(&writer->writing);
    buffer_clear(&writer->writing);
    writer->written = 0;
}

static void report(struct logwriter *writer, int r)
{
    if (r < 0 && r != writer->failure)
        journal_error("cannot write %s: %s; counting goes on, and the log will catch up",
                      writer->dir.current, strerror(-r));
    if (r == 0 && writer->failure)
        journal_info("%s can be written again", writer->dir.current);
    writer->failure = r;
}

static void wait_until(struct logwriter *writer, uint64_t deadline_ns)
{
    struct timespec deadline = timespec_from_ns(deadline_ns);
    if (deadline_ns)
        pthread_cond_clockwait(&writer->changed, &writer->lock, CLOCK_MONOTONIC, &deadline);
    else
        pthread_cond_wait(&writer->changed, &writer->lock);
}

/* Compresses some more, and applies retention. Returns when the next file expires. */
static uint64_t tidy(struct logwriter *writer, struct log_limits limits, bool due, size_t written,
                     uint64_t expiry)
{
    due |= writer->rotated;
    writer->has_rotated |= writer->rotated;
    writer->overdue += writer->rotated;
    writer->size_pending |= due;
    writer->outrun = writer->pack.busy && (writer->outrun || writer->rotated);
    if (!limits.compress)
        logpack_stop(&writer->pack);
    else if (writer->has_rotated && (writer->rotated || !writer->compressing))
        logpack_wake(&writer->pack);
    writer->compressing = limits.compress;
    writer->rotated = false;
    /* Records wait in memory meanwhile, so it does little until it has been outrun. Then it does
     * twice what was written, so that it gains on a log that never pauses. */
    logpack_step(&writer->pack, &writer->dir, writer->outrun ? 2 * written : 0);

    /* A file that is about to shrink must not push others out; but nor may files pile up. */
    bool shrinking = writer->pack.busy || (limits.compress && !writer->has_rotated);
    if (writer->size_pending && (!shrinking || writer->overdue > OVERDUE_MAX)) {
        writer->size_pending = writer->pack.busy;
        writer->overdue = 0;
        return logdir_prune(&writer->dir, &limits);
    }
    limits.keep_size = UINT64_MAX;
    return due ? logdir_prune(&writer->dir, &limits) : expiry;
}

static void *write_log(void *argument)
{
    struct logwriter *writer = argument;
    uint64_t expiry = 0;
    pthread_mutex_lock(&writer->lock);
    for (;;) {
        if (writer->writing.size == 0)
            swap(&writer->writing, &writer->queued);
        struct log_limits limits = writer->limits;
        bool prune = writer->new_limits, last_try = writer->stopping;
        writer->new_limits = false;
        pthread_mutex_unlock(&writer->lock);

        size_t size = writer->writing.size;
        int r = write_batch(writer);
        pthread_mutex_lock(&writer->lock);
        if (r < 0)
            start_spill(writer);
        else
            end_batch(writer);
        pthread_mutex_unlock(&writer->lock);
        report(writer, r);
        pthread_mutex_lock(&writer->lock);
        pthread_cond_broadcast(&writer->progressed);
        pthread_mutex_unlock(&writer->lock);
        expiry = tidy(writer, limits, prune || (expiry && monotonic_ns() >= expiry), size, expiry);
        writer->cpu_ns = thread_cpu_ns();

        pthread_mutex_lock(&writer->lock);
        bool idle = r == 0 && writer->queued.size == 0;
        if ((r < 0 && last_try) || (idle && writer->stopping))
            break;
        if (r < 0 && !writer->stopping)
            wait_until(writer, monotonic_ns() + RETRY_NS);
        else if (idle && !writer->new_limits && !writer->pack.busy)
            wait_until(writer, expiry);
    }
    pthread_mutex_unlock(&writer->lock);
    logpack_stop(&writer->pack);
    return NULL;
}

static void destroy(struct logwriter *writer)
{
    logdir_close(&writer->dir);
    fd_close(&writer->spill.fd);
    buffer_free(&writer->writing);
    buffer_free(&writer->queued);
    free(writer);
}

int logwriter_new(const char *path, const struct log_limits *limits, struct logwriter **result,
                  struct error *error)
{
    struct logwriter *writer = malloc(sizeof(*writer));
    *writer = (struct logwriter){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .progressed = PTHREAD_COND_INITIALIZER,
        .limits = *limits,
        .new_limits = true,
        .spill.fd = -1,
    };
    int r = logdir_open(&writer->dir, path, error);
    if (r == 0 && (r = thread_start(&writer->thread, "hpcd-log", write_log, writer)) < 0)
        error_system(error, r, "cannot start a thread");
    if (r < 0) {
        destroy(writer);
        return r;
    }
    *result = writer;
    return 0;
}

/* A crash can come between a write and the note of it, or in the middle of a line of either file.
 */
static int read_spill(struct logwriter *writer, struct buffer *rest)
{
    int fd = writer->spill.fd;
    int64_t offset, end = lseek(fd, 0, SEEK_END);
    if (pread(fd, &offset, sizeof(offset), 0) != sizeof(offset) || offset < 0 || offset >= end)
        return -ENODATA;
    size_t size = (size_t)(end - offset);
    char *data = buffer_reserve(rest, size);
    if (pread(fd, data, size, offset) != (ssize_t)size)
        return -EIO;
    while (size > 0 && data[size - 1] != '\n' && data[size - 1] != LOG_CUT)
        size--;
    if (ftruncate(fd, offset + (off_t)size) < 0)
        return negative_errno();
    size_t written = logdir_overlap(&writer->dir, data, strnlen(data, size));
    rest->size = size;
    buffer_consume(rest, written);
    writer->spill_shift = offset + (int64_t)written;
    writer->spilled = rest->size;
    return note_progress(writer, fd) && rest->size > 0 ? 0 : -ENODATA;
}

void logwriter_inherit(struct logwriter *writer, struct buffer *batch)
{
    AUTO_BUFFER struct buffer rest = {0};
    pthread_mutex_lock(&writer->lock);
    spill_adopt(&writer->spill, SPILL_LOG);
    if (writer->spill.fd >= 0 && read_spill(writer, &rest) < 0)
        spill_drop(&writer->spill);
    pthread_mutex_unlock(&writer->lock);
    buffer_add(batch, rest.data, rest.size);
}

void logwriter_free(struct logwriter *writer)
{
    if (!writer)
        return;
    pthread_mutex_lock(&writer->lock);
    writer->stopping = true;
    pthread_cond_signal(&writer->changed);
    pthread_mutex_unlock(&writer->lock);

    struct timespec deadline = timespec_from_ns(monotonic_ns() + STOP_TIMEOUT_NS);
    bool joined = pthread_clockjoin_np(writer->thread, NULL, CLOCK_MONOTONIC, &deadline) == 0;
    pthread_mutex_lock(&writer->lock);
    start_spill(writer);
    if (logwriter_backlog(writer) > 0)
        journal_error("stopping with %zu bytes of log unwritten%s", logwriter_backlog(writer),
                      writer->spill.fd >= 0 ? "; after a restart they will be" : "");
    pthread_mutex_unlock(&writer->lock);
    if (joined) /* a thread that hangs on the disk still needs all this */
        destroy(writer);
}

void logwriter_set_limits(struct logwriter *writer, const struct log_limits *limits)
{
    pthread_mutex_lock(&writer->lock);
    writer->limits = *limits;
    writer->new_limits = true;
    pthread_mutex_unlock(&writer->lock);
    pthread_cond_signal(&writer->changed);
}

void logwriter_submit(struct logwriter *writer, struct buffer *batch)
{
    pthread_mutex_lock(&writer->lock);
    size_t size = batch->size;
    if (writer->spill.fd >= 0)
        add_to_spill(writer, writer->spill.fd, writer->submitted, batch);
    if (writer->queued.size == 0)
        swap(&writer->queued, batch);
    else
        buffer_add(&writer->queued, batch->data, size);
    writer->submitted += size;
    pthread_mutex_unlock(&writer->lock);
    buffer_clear(batch);
    if (!writer->failure) /* it retries at its own pace */
        pthread_cond_signal(&writer->changed);
}

size_t logwriter_backlog(const struct logwriter *writer)
{
    return writer->submitted - writer->completed;
}

uint64_t logwriter_mark(const struct logwriter *writer)
{
    return writer->submitted;
}

void logwriter_wait(struct logwriter *writer, uint64_t mark)
{
    struct timespec deadline = timespec_from_ns(monotonic_ns() + WAIT_TIMEOUT_NS);
    pthread_mutex_lock(&writer->lock);
    while (writer->completed < mark && !writer->failure &&
           writer->stalled_at != writer->completed + 1)
        if (pthread_cond_clockwait(&writer->progressed, &writer->lock, CLOCK_MONOTONIC, &deadline))
            writer->stalled_at = writer->completed + 1;
    if (writer->completed < mark)
        start_spill(writer);
    pthread_mutex_unlock(&writer->lock);
}

bool logwriter_has_written(const struct logwriter *writer, uint64_t mark)
{
    return writer->completed >= mark;
}

bool logwriter_peek(struct logwriter *writer, uint64_t *at, struct buffer *out)
{
    pthread_mutex_lock(&writer->lock);
    *at = MAX(*at, writer->completed);
    uint64_t queued_at = writer->submitted - writer->queued.size;
    const struct buffer *data = *at < queued_at ? &writer->writing : &writer->queued;
    size_t size = (*at < queued_at ? queued_at : writer->submitted) - *at;
    if (size > 0) {
        const char *start = data->data + data->size - size;
        const char *end =
            size > PEEK_SIZE ? memchr(start + PEEK_SIZE, '\n', size - PEEK_SIZE) : NULL;
        size = end ? (size_t)(end + 1 - start) : size;
        buffer_add(out, start, size);
    }
    pthread_mutex_unlock(&writer->lock);
    *at += size;
    return size > 0;
}

void logwriter_spill(struct logwriter *writer)
{
    pthread_mutex_lock(&writer->lock);
    start_spill(writer);
    pthread_mutex_unlock(&writer->lock);
}

int logwriter_failure(const struct logwriter *writer)
{
    return writer->failure;
}

bool logwriter_displaced(struct logwriter *writer)
{
    return writer->displaced && atomic_exchange(&writer->displaced, false);
}

uint64_t logwriter_cpu_ns(const struct logwriter *writer)
{
    return writer->cpu_ns;
}
