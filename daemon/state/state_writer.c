#include "daemon/state/state_writer.h"

#include <fcntl.h>

#include "daemon/base/journal.h"
#include "daemon/base/priority.h"
#include "daemon/state/checkpoint.h"
#include "record/limits.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#define PATIENCE_NS (200 * NS_PER_MS)
#define OVERDUE_NS NS_PER_S /* for a save that nobody waits for */
#define RETRY_NS NS_PER_S
#define PART_SIZE ((size_t)64 << 10) /* of watches, in one turn of the loop */

struct batch {
    struct task task;
    struct state_writer *writer;
    uint64_t number;
    uint64_t log_mark;
    uint64_t due_ns; /* when it is overdue */
    struct buffer changes;
    struct buffer part;  /* of a snapshot */
    struct buffer spent; /* the scheduler's */
    bool first_part;
    bool last_part;
    bool in_reserve;
    int result;
};

/* For the first waiter, a batch that becomes overdue, or the next try after a failure, which any
 * turn makes. */
static void arm(struct state_writer *writer)
{
    uint64_t now = monotonic_ns(), due_ns = writer->retry_ns > now ? writer->retry_ns : UINT64_MAX;
    const struct state_writer_waiter *first = TAILQ_FIRST(&writer->waiters);
    if (writer->writing && writer->writing->due_ns > now)
        due_ns = MIN(due_ns, writer->writing->due_ns);
    if (first)
        due_ns = MIN(due_ns, first->batch <= writer->batches_done ? 0 : first->due_ns);
    if (due_ns < UINT64_MAX)
        sd_event_source_set_time(writer->timer, due_ns / NS_PER_US + 1);
    sd_event_source_set_enabled(writer->timer,
                                due_ns < UINT64_MAX ? SD_EVENT_ONESHOT : SD_EVENT_OFF);
}

/* Those whose batch is no later than `up_to`, and those who have waited long enough. */
static void release_waiters(struct state_writer *writer, uint64_t up_to)
{
    uint64_t now = monotonic_ns();
    for (struct state_writer_waiter *waiter; (waiter = TAILQ_FIRST(&writer->waiters)) &&
                                             (waiter->batch <= up_to || waiter->due_ns <= now);) {
        TAILQ_REMOVE(&writer->waiters, waiter, link);
        waiter->saved(waiter);
    }
    arm(writer);
}

static int write_batch(struct statefile *file, const struct batch *batch)
{
    int r = batch->changes.size > 0 ? statefile_append(file, &batch->changes) : 0;
    if (r == 0 && batch->first_part)
        r = statefile_begin_snapshot(file, batch->in_reserve);
    if (r == 0 && batch->part.size > 0)
        r = statefile_add_to_snapshot(file, &batch->part);
    if (r == 0 && batch->last_part)
        r = statefile_end_snapshot(file);
    if (r < 0)
        statefile_abandon(file);
    return r;
}

static struct buffer *spent_of(const struct state_writer *writer)
{
    return &writer->jobs->watches->scheduler->spent;
}

static void batch_run(struct task *task)
{
    struct batch *batch = CONTAINER_OF(task, struct batch, task);
    struct state_writer *writer = batch->writer;
    if (writer->jobs->log->writer)
        logwriter_wait(writer->jobs->log->writer, batch->log_mark);
    batch->result = write_batch(&writer->file, batch);
    fdstore_remove_all(&batch->spent);
}

static void note_spill_failure(struct state_writer *writer, int r)
{
    journal_error("cannot keep the state in the descriptor store: %s; a restart would lose jobs",
                  strerror(-r));
    writer->spill_room = 0;
    writer->spill_retry_ns = monotonic_ns() + RETRY_NS;
}

static int start_spill(struct state_writer *writer, const struct buffer *lines)
{
    AUTO_CLOSE int fd = spill_create();
    int r = fd < 0 ? fd : statefile_write_batch(fd, lines) ?: spill_store(&writer->spill, SPILL_STATE, &fd);
    writer->spill_room = lines->size + STATE_SLACK_SIZE;
    if (r < 0)
        note_spill_failure(writer, r);
    return r;
}

/* The file has all that came before the batch, unless the batch is a whole snapshot. */
static void spill_batch(struct state_writer *writer, const struct batch *batch)
{
    if (!fdstore_available() || writer->spill.fd >= 0 || writer->needs_snapshot ||
        monotonic_ns() < writer->spill_retry_ns)
        return;
    if (writer->jobs->log->writer)
        logwriter_spill(writer->jobs->log->writer);
    start_spill(writer, batch->first_part && batch->last_part ? &batch->part : &batch->changes);
}

static void batch_done(struct task *task)
{
    struct batch *batch = CONTAINER_OF(task, struct batch, task);
    struct state_writer *writer = batch->writer;
    if (writer->writing == batch)
        writer->writing = NULL;
    if (batch->result < 0)
        spill_batch(writer, batch);
    else if (!writer->writing && writer->deferred.size == 0 &&
             (!writer->needs_snapshot || writer->closed))
        spill_drop(&writer->spill);
    if (batch->result < 0 && batch->result != writer->failure)
        journal_error("cannot write %s: %s; counting goes on, %s", writer->file.path,
                      strerror(-batch->result),
                      fdstore_available() ? "and the descriptor store has the state meanwhile"
                                          : "but a crash would lose jobs");
    if (batch->result == 0 && writer->failure)
        journal_info("%s can be written again", writer->file.path);
    writer->failure = batch->result;
    writer->needs_snapshot |= batch->result < 0;
    writer->retry_ns = batch->result < 0 ? monotonic_ns() + RETRY_NS : 0;
    writer->batches_done = MAX(writer->batches_done, batch->number);
    release_waiters(writer, writer->batches_done);
    buffer_free(&batch->changes);
    buffer_free(&batch->part);
    free(batch);
}

static bool log_is_behind(const struct state_writer *writer)
{
    const struct logwriter *log = writer->jobs->log->writer;
    return log && !logwriter_has_written(log, writer->unlogged_mark);
}

void state_writer_note_logged(struct state_writer *writer, uint64_t since_us)
{
    const struct logfile *log = writer->jobs->log;
    if (!log_is_behind(writer))
        writer->unlogged_since_us = since_us;
    writer->unlogged_since_us = MIN(writer->unlogged_since_us, since_us);
    writer->unlogged_mark = log->writer ? logwriter_mark(log->writer) + log->batch.size : 0;
}

/* The log's spill does not outlast a full stop or a reboot. This line does, and has the next daemon
 * log those summaries from the history. */
static void add_unlogged(struct state_writer *writer, bool everything, struct buffer *out)
{
    bool in_doubt =
        log_is_behind(writer) && (writer->closed || logwriter_failure(writer->jobs->log->writer));
    uint64_t since_us = in_doubt ? writer->unlogged_since_us : 0;
    if (since_us != writer->unlogged_saved_us || (everything && since_us))
        buffer_printf(out, "{\"type\":\"unlogged\",\"since_us\":%ju}\n", (uintmax_t)since_us);
    writer->unlogged_saved_us = since_us;
}

/* Takes the reference. */
static void add_line(struct buffer *out, json_t *line)
{
    json_add(out, line);
    buffer_add_text(out, "\n");
    json_decref(line);
}

/* Finished runs come before the lines that end their watches: one may be cut off between them.
 * Watches stay unsaved once `out` has reached the limit. */
static void add_changes(struct state_writer *writer, bool everything, size_t limit,
                        struct buffer *out)
{
    struct jobs *jobs = writer->jobs;
    struct watches *watches = jobs->watches;
    struct past_run *run = TAILQ_FIRST(&jobs->history.runs), *earlier;
    if (!everything) {
        run = NULL;
        TAILQ_FOREACH_REVERSE(earlier, &jobs->history.runs, past_runs, link)
        {
            if (earlier->saved)
                break;
            run = earlier;
        }
    }
    for (; run; run = TAILQ_NEXT(run, link)) {
        buffer_add(out, run->summary, run->size);
        buffer_add_text(out, "\n");
        if (!run->saved)
            state_writer_note_logged(writer, run->time_us);
        run->saved = true;
    }
    add_unlogged(writer, everything, out);

    for (size_t at = 0; !everything && at < watches->ended_ids.size; at += WATCH_ID_LENGTH)
        buffer_printf(out, "{\"type\":\"ended\",\"watch\":\"%.*s\"}\n", WATCH_ID_LENGTH,
                      watches->ended_ids.data + at);
    buffer_clear(&watches->ended_ids);

    json_auto_t *dismissed = jobs_save_dismissed(jobs, everything);
    if (everything || json_array_size(dismissed) > 0)
        add_line(out, json_pack("{s:s, s:O}", "type", "dismissed", "cgroups", dismissed));
    quota_table_save_log_use(jobs->quota_table, everything, out);

    if (everything || jobs->pauses.unsaved) {
        add_line(out,
                 json_pack("{s:s, s:o}", "type", "pauses", "pauses", pauses_save(&jobs->pauses)));
        jobs->pauses.unsaved = false;
    }

    if (everything ? engine_ref_is_live(&jobs->engine_ref) : jobs->discovery_unsaved)
        add_line(out, jobs_save_discovery(jobs));
    if (everything ? jobs->uncounted.parents || jobs->uncounted.lost : jobs->uncounted.unsaved)
        add_line(out, uncounted_save(&jobs->uncounted));
    jobs->discovery_unsaved = jobs->uncounted.unsaved = false;

    const struct engine *engine = &watches->scheduler->engine;
    if (engine->cgroup_table.cgroup_ring &&
        (everything || writer->cgroup_table_unsaved ||
         engine->cgroup_table.handled != writer->cgroup_table_serial))
        add_line(out, engine_save_cgroup_table(engine));
    writer->cgroup_table_serial = engine->cgroup_table.handled;
    writer->cgroup_table_unsaved = false;

    struct watch *watch;
    for (; out->size < limit && (watch = LIST_FIRST(&watches->unsaved)); watch->unsaved = false) {
        LIST_REMOVE(watch, unsaved_link);
        if (!everything)
            checkpoint_write(watch, out);
    }
}

/* What a snapshot has before its watches. */
static void add_snapshot_start(struct state_writer *writer, struct buffer *out)
{
    buffer_printf(out, "{\"type\":\"state\",\"format\":%d,\"boot\":\"%s\"}\n", STATE_FORMAT,
                  writer->boot);
    add_changes(writer, true, SIZE_MAX, out);
}

/* Thousands of watches take longer to encode than a tick can wait. */
static void add_snapshot_part(struct state_writer *writer, struct batch *batch)
{
    struct watches *watches = writer->jobs->watches;
    struct buffer *out = &batch->part;
    if (batch->first_part) {
        add_snapshot_start(writer, out);
        watches->bookmark = TAILQ_FIRST(&watches->list);
        writer->snapshot_size = writer->appended_size = 0;
    }
    for (; watches->bookmark && (writer->needs_snapshot || out->size < PART_SIZE);
         watches->bookmark = TAILQ_NEXT(watches->bookmark, link))
        checkpoint_write(watches->bookmark, out);
    writer->snapshot_size += out->size;
    writer->in_snapshot = watches->bookmark != NULL;
    batch->last_part = !writer->in_snapshot;
}

/* Puts what has changed into the spill, and keeps it for the disk. Returns whether that worked. */
static bool spill_changes(struct state_writer *writer)
{
    if (!fdstore_available() || monotonic_ns() < writer->spill_retry_ns)
        return false;
    if (writer->jobs->log->writer)
        logwriter_spill(writer->jobs->log->writer);
    AUTO_BUFFER struct buffer lines = {0};
    add_changes(writer, false, SIZE_MAX, &lines);
    bool fits = writer->spill.fd >= 0 && lines.size < writer->spill_room;
    writer->needs_snapshot |= !fits;
    if (writer->needs_snapshot)
        buffer_free(&writer->deferred);
    else
        buffer_add(&writer->deferred, lines.data, lines.size);
    if (fits) {
        writer->spill_room -= lines.size;
        int r = statefile_write_batch(writer->spill.fd, &lines);
        if (r < 0)
            note_spill_failure(writer, r);
        return r == 0;
    }
    buffer_clear(&lines);
    add_snapshot_start(writer, &lines);
    const struct watch *watch;
    TAILQ_FOREACH(watch, &writer->jobs->watches->list, link)
        checkpoint_write(watch, &lines);
    return start_spill(writer, &lines) == 0;
}

static void submit(struct state_writer *writer)
{
    struct batch *batch = malloc(sizeof(*batch));
    if (writer->spill.fd >= 0)
        spill_changes(writer);
    const struct logfile *log = writer->jobs->log;
    *batch = (struct batch){
        .task = {.run = batch_run, .done = batch_done},
        .writer = writer,
        .number = ++writer->batches,
        .log_mark = log->writer ? logwriter_mark(log->writer) : 0,
        .changes = writer->deferred,
        .spent = *spent_of(writer),
        .first_part = writer->needs_snapshot ||
                      (!writer->in_snapshot &&
                       writer->appended_size > writer->snapshot_size + STATE_SLACK_SIZE),
        .in_reserve = writer->closed && writer->failure,
    };
    *spent_of(writer) = writer->deferred = (struct buffer){0};
    if (writer->needs_snapshot)
        buffer_free(&batch->changes);
    else
        add_changes(writer, false, SIZE_MAX, &batch->changes);
    writer->appended_size += batch->changes.size;
    if (batch->first_part || writer->in_snapshot)
        add_snapshot_part(writer, batch);
    writer->needs_snapshot = false;
    writer->writing = batch;
    batch->due_ns = monotonic_ns() + OVERDUE_NS;
    worker_submit(writer->worker, &batch->task);
    arm(writer);
}

/* Changes that neither the disk nor the spill has been given. */
static bool has_news(const struct state_writer *writer)
{
    const struct watches *watches = writer->jobs->watches;
    return !LIST_EMPTY(&watches->unsaved) || watches->ended_ids.size > 0 ||
           writer->jobs->pauses.unsaved || writer->jobs->discovery_unsaved ||
           writer->jobs->uncounted.unsaved || writer->cgroup_table_unsaved ||
           spent_of(writer)->size > 0;
}

bool state_writer_has_changes(const struct state_writer *writer)
{
    return writer->needs_snapshot || writer->in_snapshot || writer->deferred.size > 0 ||
           has_news(writer);
}

/* Saves with no wait for the disk. */
static void save_in_spill(struct state_writer *writer)
{
    if (writer->writing)
        spill_batch(writer, writer->writing);
    if (writer->closed || !has_news(writer))
        return;
    logfile_release(writer->jobs->log, 0);
    if (!spill_changes(writer))
        return;
    fdstore_remove_all(spent_of(writer));
    writer->batches_done = ++writer->batches;
    arm(writer);
}

static bool is_overdue(const struct state_writer *writer)
{
    return writer->writing && monotonic_ns() >= writer->writing->due_ns;
}

static bool has_impatient_waiter(const struct state_writer *writer)
{
    const struct state_writer_waiter *first = TAILQ_FIRST(&writer->waiters);
    return first && first->due_ns <= monotonic_ns();
}

/* A pause or a hotplug changes every job at once. Their lines are gathered over several turns, and
 * still go in one batch. Returns whether some are left for the next turn. */
static bool gather_changes(struct state_writer *writer)
{
    if (writer->needs_snapshot || writer->spill.fd >= 0 ||
        writer->deferred.size > STATE_SLACK_SIZE || has_impatient_waiter(writer))
        return false;
    add_changes(writer, false, writer->deferred.size + PART_SIZE, &writer->deferred);
    if (LIST_EMPTY(&writer->jobs->watches->unsaved))
        return false;
    sd_event_source_set_time(writer->timer, 0);
    sd_event_source_set_enabled(writer->timer, SD_EVENT_ONESHOT);
    return true;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct state_writer *writer = data;
    bool impatient = has_impatient_waiter(writer);
    if (impatient && !writer->writing)
        state_writer_flush(writer);
    if (is_overdue(writer) || (writer->writing && impatient))
        save_in_spill(writer);
    release_waiters(writer, writer->batches_done);
    return 0;
}

void state_writer_flush(struct state_writer *writer)
{
    if (!state_writer_has_changes(writer))
        return;
    if (writer->writing) {
        if (writer->failure || is_overdue(writer))
            save_in_spill(writer);
    } else if (!writer->worker || writer->closed) {
        buffer_clear(&writer->jobs->watches->ended_ids);
        fdstore_remove_all(spent_of(writer));
    } else if (monotonic_ns() >= writer->retry_ns) {
        if (!gather_changes(writer))
            submit(writer);
    } else {
        save_in_spill(writer);
    }
}

/* After this there are no watches to make a snapshot of, so a spill must be able to follow on from
 * the batch that is being written. */
void state_writer_close(struct state_writer *writer)
{
    struct watch *watch;
    TAILQ_FOREACH(watch, &writer->jobs->watches->list, link)
        watch_touch(watch);
    writer->closed = true;
    if (!writer->worker || (!state_writer_has_changes(writer) && !log_is_behind(writer)))
        return;
    if (writer->writing)
        spill_batch(writer, writer->writing);
    writer->needs_snapshot |= writer->failure < 0;
    submit(writer);
}

void state_writer_wait(struct state_writer *writer, struct state_writer_waiter *waiter)
{
    if (!writer->worker || writer->closed || (writer->failure && writer->spill.fd < 0)) {
        waiter->saved(waiter);
        return;
    }
    waiter->batch = writer->batches + 1;
    waiter->due_ns = monotonic_ns() + PATIENCE_NS;
    TAILQ_INSERT_TAIL(&writer->waiters, waiter, link);
    if (waiter == TAILQ_FIRST(&writer->waiters))
        arm(writer);
}

bool state_writer_is_behind(const struct state_writer *writer,
                            const struct state_writer_waiter *waiter)
{
    return !writer->failure && writer->batches_done < waiter->batch;
}

void state_writer_init(struct state_writer *writer, struct jobs *jobs)
{
    *writer = (struct state_writer){
        .jobs = jobs, .file = {.dir_fd = -1, .fd = -1, .new_fd = -1}, .spill.fd = -1};
    TAILQ_INIT(&writer->waiters);
}

int state_writer_open(struct state_writer *writer, sd_event *loop, const char *directory,
                      struct error *error)
{
    int r = statefile_open(&writer->file, directory, error);
    if (r < 0)
        return r;
    AUTO_BUFFER struct buffer boot = {0};
    r = file_read(AT_FDCWD, BOOT_ID_PATH, sizeof(writer->boot) - 1, &boot);
    if (r < 0)
        return error_system(error, r, "cannot read the boot id");
    snprintf(writer->boot, sizeof(writer->boot), "%s", text_trim((char *)buffer_text(&boot)));

    r = sd_event_add_time(loop, &writer->timer, CLOCK_MONOTONIC, UINT64_MAX, 1000, on_timer,
                          writer);
    if (r >= 0)
        r = worker_new(loop, "hpcd-state", PRIORITY_ADMIN, &writer->worker);
    writer->needs_snapshot = r >= 0;
    if (r >= 0)
        spill_adopt(&writer->spill, SPILL_STATE);
    return r < 0 ? error_system(error, r, "cannot start a thread") : 0;
}

void state_writer_destroy(struct state_writer *writer)
{
    if (!writer->jobs)
        return;
    release_waiters(writer, UINT64_MAX);
    worker_free(writer->worker);
    sd_event_source_disable_unref(writer->timer);
    statefile_close(&writer->file);
    fd_close(&writer->spill.fd);
    buffer_free(&writer->deferred);
}
