#include "daemon/sink/logfile.h"

#include "util/clock.h"

/* Past the first, samples become gaps. Past the second, which only headers and summaries can
 * reach, no new watch is taken. */
#define QUEUE_MAX ((size_t)8 << 20)
#define QUEUE_HARD_MAX ((size_t)32 << 20)
/* What a long iteration of the loop logs is handed over in pieces, which are still in the cache
 * when they are written, and keep the buffers small. */
#define PIECE_SIZE ((size_t)256 << 10)
/* Of shorter ones, no more than this waits for the next. */
#define HELD_MAX ((size_t)704 << 10)

static size_t queued(const struct logfile *log)
{
    return log->batch.size + logwriter_backlog(log->writer);
}

static void submit(struct logfile *log)
{
    logwriter_submit(log->writer, &log->batch);
    log->held = 0;
}

static void submit_piece(struct logfile *log)
{
    if (log->batch.size - log->held < PIECE_SIZE)
        return;
    submit(log);
    log->sink.urgent = true;
}

static void start_file(struct logfile *log)
{
    buffer_add(&log->batch, &(char){LOG_CUT}, 1);
    struct feed *feed;
    TAILQ_FOREACH(feed, &log->sink.feeds, sink_link) {
        uint64_t bytes = feed->bytes; /* these are not of the user's making */
        feed_restate(feed);
        feed->bytes = bytes;
        submit_piece(log);
    }
    log->file_bytes = 0;
    sink_touch(&log->sink);
}

static bool has_room(struct sink *sink)
{
    struct logfile *log = CONTAINER_OF(sink, struct logfile, sink);
    if (logwriter_displaced(log->writer))
        start_file(log);
    submit_piece(log);
    return queued(log) < QUEUE_MAX;
}

static void put(struct sink *sink, const char *record, size_t size)
{
    struct logfile *log = CONTAINER_OF(sink, struct logfile, sink);
    char *end = buffer_reserve(&log->batch, size + 1);
    *(char *)mempcpy(end, record, size) = '\n';
    log->batch.size += size + 1;
    if (log->file_bytes == 0)
        log->file_started_ns = monotonic_ns();
    log->file_bytes += size + 1;
    log->total_bytes += size + 1;
}

static void flush(struct sink *sink)
{
    struct logfile *log = CONTAINER_OF(sink, struct logfile, sink);
    if (logwriter_displaced(log->writer) || log->file_bytes >= log->limits.rotate_size ||
        (log->file_bytes > 0 && monotonic_ns() - log->file_started_ns >= log->limits.rotate_age_ns))
        start_file(log);
    sink_untouch(sink);
}

void logfile_release(struct logfile *log, uint64_t next_ns)
{
    bool urgent = log->sink.urgent || next_ns == 0 || log->limits.delay_ns == 0;
    log->sink.urgent = false;
    if (log->batch.size == 0)
        return;
    /* Less a little, or at an interval that divides the delay, jitter would decide. */
    if (log->held == 0)
        log->batch_due_ns = monotonic_ns() + log->limits.delay_ns * 15 / 16;
    log->held = log->batch.size;
    if (urgent || next_ns > log->batch_due_ns || log->held > HELD_MAX)
        submit(log);
}

static void between(struct sink *sink)
{
    struct logfile *log = CONTAINER_OF(sink, struct logfile, sink);
    if (log->file_bytes >= log->limits.rotate_size)
        start_file(log);
}

void logfile_init(struct logfile *log, struct sink_list *unflushed)
{
    static const struct sink_type type = {has_room, put, flush, "slow-disk", between};
    *log = (struct logfile){0};
    sink_init(&log->sink, &type, unflushed);
}

int logfile_open(struct logfile *log, const char *path, const struct log_limits *limits,
                 struct error *error)
{
    int r = logwriter_new(path, limits, &log->writer, error);
    if (r < 0) {
        log->absence = *error;
        return r;
    }
    log->limits = *limits;
    logwriter_inherit(log->writer, &log->batch);
    start_file(log);
    return 0;
}

void logfile_close(struct logfile *log)
{
    logwriter_free(TAKE(log->writer));
    buffer_free(&log->batch);
}

void logfile_set_limits(struct logfile *log, const struct log_limits *limits)
{
    log->limits = *limits;
    if (log->writer)
        logwriter_set_limits(log->writer, limits);
}

void logfile_add_record(struct logfile *log, const char *record, size_t size)
{
    put(&log->sink, record, size);
    log->sink.urgent = true;
    sink_touch(&log->sink);
}

int logfile_check(const struct logfile *log, struct error *error)
{
    if (!log->writer)
        return error_set(error, ERROR_NO_LOG, "%s", log->absence.text);
    if (queued(log) >= QUEUE_HARD_MAX)
        return error_set(error, ERROR_NO_LOG,
                         "the log's disk is full or hung; see 'hpcctl status', or watch without "
                         "detaching");
    return 0;
}
