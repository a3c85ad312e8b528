#include "daemon/state/state_writer.h"

#include <fcntl.h>

#include "daemon/base/journal.h"
#include "daemon/base/priority.h"
#include "daemon/state/checkpoint.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#define PATIENCE_NS (200 * NS_PER_MS)
#define OVERDUE_NS NS_PER_S /* for a save that nobody waits for */
#define RETRY_NS NS_PER_S
#define PART_SIZE ((size_t)64 << 10) /* of a snapshot, in one turn of the loop */

struct batch {
    struct task task;
    struct state_writer *state_writer;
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
static void arm(struct state_writer *state_writer)
{
    uint64_t now = monotonic_ns(),
             due_ns = state_writer->retry_ns > now ? state_writer->retry_ns : UINT64_MAX;
    const struct state_writer_waiter *first = TAILQ_FIRST(&state_writer->waiters);
    if (state_writer->writing && state_writer->writing->due_ns > now)
        due_ns = MIN(due_ns, state_writer->writing->due_ns);
    if (first)
        due_ns = MIN(due_ns, first->batch <= state_writer->batches_done ? 0 : first->due_ns);
    if (due_ns < UINT64_MAX)
        sd_event_source_set_time(state_writer->timer, due_ns / NS_PER_US + 1);
    sd_event_source_set_enabled(state_writer->timer,
                                due_ns < UINT64_MAX ? SD_EVENT_ONESHOT : SD_EVENT_OFF);
}

/* Those whose batch is no later than `up_to`, and those who have waited long enough. */
static void release_waiters(struct state_writer *state_writer, uint64_t up_to)
{
    uint64_t now = monotonic_ns();
    for (struct state_writer_waiter *waiter; (waiter = TAILQ_FIRST(&state_writer->waiters)) &&
                                             (waiter->batch <= up_to || waiter->due_ns <= now);) {
        TAILQ_REMOVE(&state_writer->waiters, waiter, link);
        waiter->saved(waiter);
    }
    arm(state_writer);
}

static int write_batch(struct statefile *file, const struct batch *batch)
{
    int r = batch->changes.failed     ? -ENOMEM
            : batch->changes.size > 0 ? statefile_append(file, &batch->changes)
                                      : 0;
    if (r == 0 && batch->first_part)
        r = statefile_begin_snapshot(file, batch->in_reserve);
    if (r == 0 && (batch->part.size > 0 || batch->part.failed))
        r = statefile_add_to_snapshot(file, &batch->part);
    if (r == 0 && batch->last_part)
        r = statefile_end_snapshot(file);
    if (r < 0)
        statefile_abandon(file);
    return r;
}

static void remove_entries(struct buffer *names)
{
    for (size_t at = 0; at < names->size; at += sizeof(struct fdstore_name))
        fdstore_remove((const struct fdstore_name *)(names->data + at));
    buffer_free(names);
}

static struct buffer *spent_of(const struct state_writer *state_writer)
{
    return &state_writer->jobs->watches->scheduler->spent;
}

static void batch_run(struct task *task)
{
    struct batch *batch = CONTAINER_OF(task, struct batch, task);
    struct state_writer *state_writer = batch->state_writer;
    if (state_writer->jobs->log->writer)
        logwriter_wait(state_writer->jobs->log->writer, batch->log_mark);
    batch->result = write_batch(&state_writer->file, batch);
    remove_entries(&batch->spent);
}

static void note_spill_failure(struct state_writer *state_writer, int r)
{
    journal_error("cannot keep the state in the descriptor store: %s; a restart would lose jobs",
                  strerror(-r));
    state_writer->spill_room = 0;
    state_writer->spill_retry_ns = monotonic_ns() + RETRY_NS;
}

static int start_spill(struct state_writer *state_writer, const struct buffer *lines)
{
    AUTO_CLOSE int fd = spill_create();
    int r = fd < 0 ? fd : statefile_write_batch(fd, lines) ?: spill_store(&state_writer->spill, SPILL_STATE, &fd);
    state_writer->spill_room = lines->size + STATE_SLACK_SIZE;
    if (r < 0)
        note_spill_failure(state_writer, r);
    return r;
}

/* The file has all that came before the batch, unless the batch is a whole snapshot. */
static void spill_batch(struct state_writer *state_writer, const struct batch *batch)
{
    if (!fdstore_available() || state_writer->spill.fd >= 0 || state_writer->needs_snapshot ||
        monotonic_ns() < state_writer->spill_retry_ns)
        return;
    if (state_writer->jobs->log->writer)
        logwriter_spill(state_writer->jobs->log->writer);
    start_spill(state_writer,
                batch->first_part && batch->last_part ? &batch->part : &batch->changes);
}

static void batch_done(struct task *task)
{
    struct batch *batch = CONTAINER_OF(task, struct batch, task);
    struct state_writer *state_writer = batch->state_writer;
    if (state_writer->writing == batch)
        state_writer->writing = NULL;
    if (batch->result < 0)
        spill_batch(state_writer, batch);
    else if (!state_writer->writing && state_writer->deferred.size == 0 &&
             (!state_writer->needs_snapshot || state_writer->closed))
        spill_drop(&state_writer->spill);
    if (batch->result < 0 && batch->result != state_writer->failure)
        journal_error("cannot write %s: %s; counting goes on, %s", state_writer->file.path,
                      strerror(-batch->result),
                      fdstore_available() ? "and the descriptor store has the state meanwhile"
                                          : "but a crash would lose jobs");
    if (batch->result == 0 && state_writer->failure)
        journal_info("%s can be written again", state_writer->file.path);
    state_writer->failure = batch->result;
    state_writer->needs_snapshot |= batch->result < 0;
    state_writer->retry_ns = batch->result < 0 ? monotonic_ns() + RETRY_NS : 0;
    state_writer->batches_done = MAX(state_writer->batches_done, batch->number);
    release_waiters(state_writer, state_writer->batches_done);
    buffer_free(&batch->changes);
    buffer_free(&batch->part);
    free(batch);
}

static bool log_is_behind(const struct state_writer *state_writer)
{
    const struct logwriter *writer = state_writer->jobs->log->writer;
    return writer && !logwriter_has_written(writer, state_writer->unlogged_mark);
}

void state_writer_note_logged(struct state_writer *state_writer, uint64_t since_us)
{
    const struct logfile *log = state_writer->jobs->log;
    if (!log_is_behind(state_writer))
        state_writer->unlogged_since_us = since_us;
    state_writer->unlogged_since_us = MIN(state_writer->unlogged_since_us, since_us);
    state_writer->unlogged_mark = log->writer ? logwriter_mark(log->writer) + log->batch.size : 0;
}

/* The log's spill does not outlast a full stop or a reboot. This line does, and has the next daemon
 * log those summaries from the history. */
static void add_unlogged(struct state_writer *state_writer, bool everything, struct buffer *out)
{
    bool in_doubt = log_is_behind(state_writer) &&
                    (state_writer->closed || logwriter_failure(state_writer->jobs->log->writer));
    uint64_t since_us = in_doubt ? state_writer->unlogged_since_us : 0;
    if (since_us != state_writer->unlogged_saved_us || (everything && since_us))
        buffer_printf(out, "{\"type\":\"unlogged\",\"since_us\":%ju}\n", (uintmax_t)since_us);
    state_writer->unlogged_saved_us = since_us;
}

/* Takes the reference. */
static void add_line(struct buffer *out, json_t *line)
{
    json_add(out, line);
    buffer_add_text(out, "\n");
    json_decref(line);
}

/* Finished runs come before the lines that end their watches: one may be cut off between them. */
static void add_changes(struct state_writer *state_writer, bool everything, struct buffer *out)
{
    struct jobs *jobs = state_writer->jobs;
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
            state_writer_note_logged(state_writer, run->time_us);
        run->saved = true;
    }
    add_unlogged(state_writer, everything, out);

    for (size_t at = 0; !everything && at < watches->ended_ids.size; at += WATCH_ID_LENGTH)
        buffer_printf(out, "{\"type\":\"ended\",\"watch\":\"%.*s\"}\n", WATCH_ID_LENGTH,
                      watches->ended_ids.data + at);
    buffer_clear(&watches->ended_ids);

    json_auto_t *dismissed = jobs_save_dismissed(jobs, everything);
    if (everything || !dismissed || json_array_size(dismissed) > 0)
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
        (everything || state_writer->cgroup_table_unsaved ||
         engine->cgroup_table.handled != state_writer->cgroup_table_serial))
        add_line(out, engine_save_cgroup_table(engine));
    state_writer->cgroup_table_serial = engine->cgroup_table.handled;
    state_writer->cgroup_table_unsaved = false;

    struct watch *watch;
    for (; (watch = LIST_FIRST(&watches->unsaved)); watch->unsaved = false) {
        LIST_REMOVE(watch, unsaved_link);
        if (!everything)
            checkpoint_write(watch, out);
    }
}

/* What a snapshot has before its watches. */
static void add_snapshot_start(struct state_writer *state_writer, struct buffer *out)
{
    buffer_printf(out, "{\"type\":\"state\",\"format\":%d,\"boot\":\"%s\"}\n", STATE_FORMAT,
                  state_writer->boot);
    add_changes(state_writer, true, out);
}

/* Thousands of watches take longer to encode than a tick can wait. */
static void add_snapshot_part(struct state_writer *state_writer, struct batch *batch)
{
    struct watches *watches = state_writer->jobs->watches;
    struct buffer *out = &batch->part;
    if (batch->first_part) {
        add_snapshot_start(state_writer, out);
        watches->bookmark = TAILQ_FIRST(&watches->list);
        state_writer->snapshot_size = state_writer->appended_size = 0;
    }
    for (; watches->bookmark && (state_writer->needs_snapshot || out->size < PART_SIZE);
         watches->bookmark = TAILQ_NEXT(watches->bookmark, link))
        checkpoint_write(watches->bookmark, out);
    state_writer->snapshot_size += out->size;
    state_writer->in_snapshot = watches->bookmark != NULL;
    batch->last_part = !state_writer->in_snapshot;
}

/* Puts what has changed into the spill, and keeps it for the disk. Returns whether that worked. */
static bool spill_changes(struct state_writer *state_writer)
{
    if (!fdstore_available() || monotonic_ns() < state_writer->spill_retry_ns)
        return false;
    if (state_writer->jobs->log->writer)
        logwriter_spill(state_writer->jobs->log->writer);
    AUTO_BUFFER struct buffer lines = {0};
    add_changes(state_writer, false, &lines);
    bool fits = state_writer->spill.fd >= 0 && lines.size < state_writer->spill_room;
    state_writer->needs_snapshot |= !fits;
    if (state_writer->needs_snapshot)
        buffer_free(&state_writer->deferred);
    else
        buffer_add(&state_writer->deferred, lines.data, lines.size);
    if (fits) {
        state_writer->spill_room -= lines.size;
        int r = statefile_write_batch(state_writer->spill.fd, &lines);
        if (r < 0)
            note_spill_failure(state_writer, r);
        return r == 0;
    }
    buffer_clear(&lines);
    add_snapshot_start(state_writer, &lines);
    const struct watch *watch;
    TAILQ_FOREACH(watch, &state_writer->jobs->watches->list, link)
        checkpoint_write(watch, &lines);
    return start_spill(state_writer, &lines) == 0;
}

static void submit(struct state_writer *state_writer)
{
    struct batch *batch = malloc(sizeof(*batch));
    if (!batch)
        return;
    if (state_writer->spill.fd >= 0)
        spill_changes(state_writer);
    const struct logfile *log = state_writer->jobs->log;
    *batch = (struct batch){
        .task = {.run = batch_run, .done = batch_done},
        .state_writer = state_writer,
        .number = ++state_writer->batches,
        .log_mark = log->writer ? logwriter_mark(log->writer) : 0,
        .changes = state_writer->deferred,
        .spent = *spent_of(state_writer),
        .first_part =
            state_writer->needs_snapshot ||
            (!state_writer->in_snapshot &&
             state_writer->appended_size > state_writer->snapshot_size + STATE_SLACK_SIZE),
        .in_reserve = state_writer->closed && state_writer->failure,
    };
    *spent_of(state_writer) = state_writer->deferred = (struct buffer){0};
    if (state_writer->needs_snapshot)
        buffer_free(&batch->changes);
    else
        add_changes(state_writer, false, &batch->changes);
    state_writer->appended_size += batch->changes.size;
    if (batch->first_part || state_writer->in_snapshot)
        add_snapshot_part(state_writer, batch);
    state_writer->needs_snapshot = false;
    state_writer->writing = batch;
    batch->due_ns = monotonic_ns() + OVERDUE_NS;
    worker_submit(state_writer->worker, &batch->task);
    arm(state_writer);
}

/* Changes that neither the disk nor the spill has been given. */
static bool has_news(const struct state_writer *state_writer)
{
    const struct watches *watches = state_writer->jobs->watches;
    return !LIST_EMPTY(&watches->unsaved) || watches->ended_ids.size > 0 ||
           state_writer->jobs->pauses.unsaved || state_writer->jobs->discovery_unsaved ||
           state_writer->jobs->uncounted.unsaved || state_writer->cgroup_table_unsaved ||
           spent_of(state_writer)->size > 0;
}

bool state_writer_has_changes(const struct state_writer *state_writer)
{
    return state_writer->needs_snapshot || state_writer->in_snapshot ||
           state_writer->deferred.size > 0 || has_news(state_writer);
}

/* Saves with no wait for the disk. */
static void save_in_spill(struct state_writer *state_writer)
{
    if (state_writer->writing)
        spill_batch(state_writer, state_writer->writing);
    if (state_writer->closed || !has_news(state_writer))
        return;
    logfile_release(state_writer->jobs->log, 0);
    if (!spill_changes(state_writer))
        return;
    remove_entries(spent_of(state_writer));
    state_writer->batches_done = ++state_writer->batches;
    arm(state_writer);
}

static bool is_overdue(const struct state_writer *state_writer)
{
    return state_writer->writing && monotonic_ns() >= state_writer->writing->due_ns;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct state_writer *state_writer = data;
    const struct state_writer_waiter *first = TAILQ_FIRST(&state_writer->waiters);
    if (is_overdue(state_writer) ||
        (state_writer->writing && first && first->due_ns <= monotonic_ns()))
        save_in_spill(state_writer);
    release_waiters(state_writer, state_writer->batches_done);
    return 0;
}

void state_writer_flush(struct state_writer *state_writer)
{
    if (!state_writer_has_changes(state_writer))
        return;
    if (state_writer->writing) {
        if (state_writer->failure || is_overdue(state_writer))
            save_in_spill(state_writer);
    } else if (!state_writer->worker || state_writer->closed) {
        buffer_clear(&state_writer->jobs->watches->ended_ids);
        remove_entries(spent_of(state_writer));
    } else if (monotonic_ns() >= state_writer->retry_ns) {
        submit(state_writer);
    } else {
        save_in_spill(state_writer);
    }
}

/* After this there are no watches to make a snapshot of, so a spill must be able to follow on from
 * the batch that is being written. */
void state_writer_close(struct state_writer *state_writer)
{
    struct watch *watch;
    TAILQ_FOREACH(watch, &state_writer->jobs->watches->list, link)
        watch_touch(watch);
    state_writer->closed = true;
    if (!state_writer->worker ||
        (!state_writer_has_changes(state_writer) && !log_is_behind(state_writer)))
        return;
    if (state_writer->writing)
        spill_batch(state_writer, state_writer->writing);
    state_writer->needs_snapshot |= state_writer->failure < 0;
    submit(state_writer);
}

void state_writer_wait(struct state_writer *state_writer, struct state_writer_waiter *waiter)
{
    if (!state_writer->worker || state_writer->closed ||
        (state_writer->failure && state_writer->spill.fd < 0)) {
        waiter->saved(waiter);
        return;
    }
    waiter->batch = state_writer->batches + 1;
    waiter->due_ns = monotonic_ns() + PATIENCE_NS;
    TAILQ_INSERT_TAIL(&state_writer->waiters, waiter, link);
    if (waiter == TAILQ_FIRST(&state_writer->waiters))
        arm(state_writer);
}

bool state_writer_is_behind(const struct state_writer *state_writer,
                            const struct state_writer_waiter *waiter)
{
    return !state_writer->failure && state_writer->batches_done < waiter->batch;
}

void state_writer_init(struct state_writer *state_writer, struct jobs *jobs)
{
    *state_writer = (struct state_writer){
        .jobs = jobs, .file = {.dir_fd = -1, .fd = -1, .new_fd = -1}, .spill.fd = -1};
    TAILQ_INIT(&state_writer->waiters);
}

int state_writer_open(struct state_writer *state_writer, sd_event *loop, const char *directory,
                      struct error *error)
{
    int r = statefile_open(&state_writer->file, directory, error);
    if (r < 0)
        return r;
    AUTO_BUFFER struct buffer boot = {0};
    r = file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", sizeof(state_writer->boot) - 1,
                  &boot);
    if (r < 0)
        return error_system(error, r, "cannot read the boot id");
    snprintf(state_writer->boot, sizeof(state_writer->boot), "%s",
             text_trim((char *)buffer_text(&boot)));

    r = sd_event_add_time(loop, &state_writer->timer, CLOCK_MONOTONIC, UINT64_MAX, 1000, on_timer,
                          state_writer);
    if (r >= 0)
        r = worker_new(loop, "hpcd-state", PRIORITY_ADMIN, &state_writer->worker);
    state_writer->needs_snapshot = r >= 0;
    if (r >= 0)
        spill_adopt(&state_writer->spill, SPILL_STATE);
    return r < 0 ? error_system(error, r, "cannot start a thread") : 0;
}

void state_writer_destroy(struct state_writer *state_writer)
{
    if (!state_writer->jobs)
        return;
    release_waiters(state_writer, UINT64_MAX);
    worker_free(state_writer->worker);
    sd_event_source_disable_unref(state_writer->timer);
    statefile_close(&state_writer->file);
    fd_close(&state_writer->spill.fd);
    buffer_free(&state_writer->deferred);
}
