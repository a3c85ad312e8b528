#include "daemon/jobs/keeper.h"

#include <fcntl.h>

#include "daemon/jobs/checkpoint.h"
#include "daemon/journal.h"
#include "daemon/priority.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#define PATIENCE_NS (200 * NS_PER_MS)
#define OVERDUE_NS NS_PER_S /* for a save that nobody waits for */
#define RETRY_NS NS_PER_S
#define PART_SIZE ((size_t)64 << 10) /* of a snapshot, in one turn of the loop */

struct batch {
    struct task task;
    struct keeper *keeper;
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
static void arm(struct keeper *keeper)
{
    uint64_t now = monotonic_ns(), due_ns = keeper->retry_ns > now ? keeper->retry_ns : UINT64_MAX;
    const struct keeper_waiter *first = TAILQ_FIRST(&keeper->waiters);
    if (keeper->writing && keeper->writing->due_ns > now)
        due_ns = MIN(due_ns, keeper->writing->due_ns);
    if (first)
        due_ns = MIN(due_ns, first->batch <= keeper->batches_done ? 0 : first->due_ns);
    if (due_ns < UINT64_MAX)
        sd_event_source_set_time(keeper->timer, due_ns / NS_PER_US + 1);
    sd_event_source_set_enabled(keeper->timer,
                                due_ns < UINT64_MAX ? SD_EVENT_ONESHOT : SD_EVENT_OFF);
}

/* Those whose batch is no later than `up_to`, and those who have waited long enough. */
static void release_waiters(struct keeper *keeper, uint64_t up_to)
{
    uint64_t now = monotonic_ns();
    for (struct keeper_waiter *waiter; (waiter = TAILQ_FIRST(&keeper->waiters)) &&
                                       (waiter->batch <= up_to || waiter->due_ns <= now);) {
        TAILQ_REMOVE(&keeper->waiters, waiter, link);
        waiter->saved(waiter);
    }
    arm(keeper);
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

static void remove_vaults(struct buffer *names)
{
    for (size_t at = 0; at < names->size; at += sizeof(struct vault_name))
        vault_remove((const struct vault_name *)(names->data + at));
    buffer_free(names);
}

static struct buffer *spent_of(const struct keeper *keeper)
{
    return &keeper->jobs->watches->scheduler->spent;
}

static void batch_run(struct task *task)
{
    struct batch *batch = CONTAINER_OF(task, struct batch, task);
    struct keeper *keeper = batch->keeper;
    if (keeper->jobs->log->writer)
        logwriter_wait(keeper->jobs->log->writer, batch->log_mark);
    batch->result = write_batch(&keeper->file, batch);
    remove_vaults(&batch->spent);
}

static void note_spill_failure(struct keeper *keeper, int r)
{
    journal_error("cannot keep the state in the descriptor store: %s; a restart would lose jobs",
                  strerror(-r));
    keeper->spill_room = 0;
    keeper->spill_retry_ns = monotonic_ns() + RETRY_NS;
}

static int start_spill(struct keeper *keeper, const struct buffer *lines)
{
    AUTO_CLOSE int fd = spill_create();
    int r = fd < 0 ? fd : statefile_write_batch(fd, lines) ?: spill_store(&keeper->spill, SPILL_STATE, &fd);
    keeper->spill_room = lines->size + STATE_SLACK_SIZE;
    if (r < 0)
        note_spill_failure(keeper, r);
    return r;
}

/* The file has all that came before the batch, unless the batch is a whole snapshot. */
static void spill_batch(struct keeper *keeper, const struct batch *batch)
{
    if (!vault_available() || keeper->spill.fd >= 0 || keeper->needs_snapshot ||
        monotonic_ns() < keeper->spill_retry_ns)
        return;
    if (keeper->jobs->log->writer)
        logwriter_spill(keeper->jobs->log->writer);
    start_spill(keeper, batch->first_part && batch->last_part ? &batch->part : &batch->changes);
}

static void batch_done(struct task *task)
{
    struct batch *batch = CONTAINER_OF(task, struct batch, task);
    struct keeper *keeper = batch->keeper;
    if (keeper->writing == batch)
        keeper->writing = NULL;
    if (batch->result < 0)
        spill_batch(keeper, batch);
    else if (!keeper->writing && keeper->deferred.size == 0 &&
             (!keeper->needs_snapshot || keeper->closed))
        spill_drop(&keeper->spill);
    if (batch->result < 0 && batch->result != keeper->failure)
        journal_error("cannot write %s: %s; counting goes on, %s", keeper->file.path,
                      strerror(-batch->result),
                      vault_available() ? "and the descriptor store has the state meanwhile"
                                        : "but a crash would lose jobs");
    if (batch->result == 0 && keeper->failure)
        journal_info("%s can be written again", keeper->file.path);
    keeper->failure = batch->result;
    keeper->needs_snapshot |= batch->result < 0;
    keeper->retry_ns = batch->result < 0 ? monotonic_ns() + RETRY_NS : 0;
    keeper->batches_done = MAX(keeper->batches_done, batch->number);
    release_waiters(keeper, keeper->batches_done);
    buffer_free(&batch->changes);
    buffer_free(&batch->part);
    free(batch);
}

static bool log_is_behind(const struct keeper *keeper)
{
    const struct logwriter *writer = keeper->jobs->log->writer;
    return writer && !logwriter_has_written(writer, keeper->unlogged_mark);
}

void keeper_note_logged(struct keeper *keeper, uint64_t since_us)
{
    const struct logfile *log = keeper->jobs->log;
    if (!log_is_behind(keeper))
        keeper->unlogged_since_us = since_us;
    keeper->unlogged_since_us = MIN(keeper->unlogged_since_us, since_us);
    keeper->unlogged_mark = log->writer ? logwriter_mark(log->writer) + log->batch.size : 0;
}

/* The log's spill does not outlast a full stop or a reboot. This line does, and has the next daemon
 * log those summaries from the history. */
static void add_unlogged(struct keeper *keeper, bool everything, struct buffer *out)
{
    bool in_doubt =
        log_is_behind(keeper) && (keeper->closed || logwriter_failure(keeper->jobs->log->writer));
    uint64_t since_us = in_doubt ? keeper->unlogged_since_us : 0;
    if (since_us != keeper->unlogged_saved_us || (everything && since_us))
        buffer_printf(out, "{\"type\":\"unlogged\",\"since_us\":%ju}\n", (uintmax_t)since_us);
    keeper->unlogged_saved_us = since_us;
}

/* Takes the reference. */
static void add_line(struct buffer *out, json_t *line)
{
    json_add(out, line);
    buffer_add_text(out, "\n");
    json_decref(line);
}

/* Finished runs come before the lines that end their watches: one may be cut off between them. */
static void add_changes(struct keeper *keeper, bool everything, struct buffer *out)
{
    struct jobs *jobs = keeper->jobs;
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
            keeper_note_logged(keeper, run->time_us);
        run->saved = true;
    }
    add_unlogged(keeper, everything, out);

    for (size_t at = 0; !everything && at < watches->ended_ids.size; at += WATCH_ID_LENGTH)
        buffer_printf(out, "{\"type\":\"ended\",\"watch\":\"%.*s\"}\n", WATCH_ID_LENGTH,
                      watches->ended_ids.data + at);
    buffer_clear(&watches->ended_ids);

    json_auto_t *dismissed = jobs_save_dismissed(jobs, everything);
    if (everything || !dismissed || json_array_size(dismissed) > 0)
        add_line(out, json_pack("{s:s, s:O}", "type", "dismissed", "cgroups", dismissed));
    accounts_save_log_use(jobs->accounts, everything, out);

    if (everything || jobs->pauses.unsaved) {
        add_line(out,
                 json_pack("{s:s, s:o}", "type", "pauses", "pauses", pauses_save(&jobs->pauses)));
        jobs->pauses.unsaved = false;
    }

    if (everything ? lease_is_live(&jobs->lease) : jobs->discovery_unsaved)
        add_line(out, jobs_save_discovery(jobs));
    if (everything ? jobs->uncounted.parents || jobs->uncounted.lost : jobs->uncounted.unsaved)
        add_line(out, uncounted_save(&jobs->uncounted));
    jobs->discovery_unsaved = jobs->uncounted.unsaved = false;

    const struct engine *engine = &watches->scheduler->engine;
    if (engine->census.births &&
        (everything || keeper->census_unsaved || engine->census.handled != keeper->census_serial))
        add_line(out, engine_save_census(engine));
    keeper->census_serial = engine->census.handled;
    keeper->census_unsaved = false;

    struct watch *watch;
    for (; (watch = LIST_FIRST(&watches->unsaved)); watch->unsaved = false) {
        LIST_REMOVE(watch, unsaved_link);
        if (!everything)
            checkpoint_write(watch, out);
    }
}

/* What a snapshot has before its watches. */
static void add_snapshot_start(struct keeper *keeper, struct buffer *out)
{
    buffer_printf(out, "{\"type\":\"state\",\"format\":%d,\"boot\":\"%s\"}\n", STATE_FORMAT,
                  keeper->boot);
    add_changes(keeper, true, out);
}

/* Thousands of watches take longer to encode than a tick can wait. */
static void add_snapshot_part(struct keeper *keeper, struct batch *batch)
{
    struct watches *watches = keeper->jobs->watches;
    struct buffer *out = &batch->part;
    if (batch->first_part) {
        add_snapshot_start(keeper, out);
        watches->bookmark = TAILQ_FIRST(&watches->list);
        keeper->snapshot_size = keeper->appended_size = 0;
    }
    for (; watches->bookmark && (keeper->needs_snapshot || out->size < PART_SIZE);
         watches->bookmark = TAILQ_NEXT(watches->bookmark, link))
        checkpoint_write(watches->bookmark, out);
    keeper->snapshot_size += out->size;
    keeper->in_snapshot = watches->bookmark != NULL;
    batch->last_part = !keeper->in_snapshot;
}

/* Puts what has changed into the spill, and keeps it for the disk. Returns whether that worked. */
static bool spill_changes(struct keeper *keeper)
{
    if (!vault_available() || monotonic_ns() < keeper->spill_retry_ns)
        return false;
    if (keeper->jobs->log->writer)
        logwriter_spill(keeper->jobs->log->writer);
    AUTO_BUFFER struct buffer lines = {0};
    add_changes(keeper, false, &lines);
    bool fits = keeper->spill.fd >= 0 && lines.size < keeper->spill_room;
    keeper->needs_snapshot |= !fits;
    if (keeper->needs_snapshot)
        buffer_free(&keeper->deferred);
    else
        buffer_add(&keeper->deferred, lines.data, lines.size);
    if (fits) {
        keeper->spill_room -= lines.size;
        int r = statefile_write_batch(keeper->spill.fd, &lines);
        if (r < 0)
            note_spill_failure(keeper, r);
        return r == 0;
    }
    buffer_clear(&lines);
    add_snapshot_start(keeper, &lines);
    const struct watch *watch;
    TAILQ_FOREACH(watch, &keeper->jobs->watches->list, link)
        checkpoint_write(watch, &lines);
    return start_spill(keeper, &lines) == 0;
}

static void submit(struct keeper *keeper)
{
    struct batch *batch = malloc(sizeof(*batch));
    if (!batch)
        return;
    if (keeper->spill.fd >= 0)
        spill_changes(keeper);
    const struct logfile *log = keeper->jobs->log;
    *batch = (struct batch){
        .task = {.run = batch_run, .done = batch_done},
        .keeper = keeper,
        .number = ++keeper->batches,
        .log_mark = log->writer ? logwriter_mark(log->writer) : 0,
        .changes = keeper->deferred,
        .spent = *spent_of(keeper),
        .first_part = keeper->needs_snapshot ||
                      (!keeper->in_snapshot &&
                       keeper->appended_size > keeper->snapshot_size + STATE_SLACK_SIZE),
        .in_reserve = keeper->closed && keeper->failure,
    };
    *spent_of(keeper) = keeper->deferred = (struct buffer){0};
    if (keeper->needs_snapshot)
        buffer_free(&batch->changes);
    else
        add_changes(keeper, false, &batch->changes);
    keeper->appended_size += batch->changes.size;
    if (batch->first_part || keeper->in_snapshot)
        add_snapshot_part(keeper, batch);
    keeper->needs_snapshot = false;
    keeper->writing = batch;
    batch->due_ns = monotonic_ns() + OVERDUE_NS;
    worker_submit(keeper->worker, &batch->task);
    arm(keeper);
}

/* Changes that neither the disk nor the spill has been given. */
static bool has_news(const struct keeper *keeper)
{
    const struct watches *watches = keeper->jobs->watches;
    return !LIST_EMPTY(&watches->unsaved) || watches->ended_ids.size > 0 ||
           keeper->jobs->pauses.unsaved || keeper->jobs->discovery_unsaved ||
           keeper->jobs->uncounted.unsaved || keeper->census_unsaved || spent_of(keeper)->size > 0;
}

bool keeper_has_changes(const struct keeper *keeper)
{
    return keeper->needs_snapshot || keeper->in_snapshot || keeper->deferred.size > 0 ||
           has_news(keeper);
}

/* Saves with no wait for the disk. */
static void save_in_spill(struct keeper *keeper)
{
    if (keeper->writing)
        spill_batch(keeper, keeper->writing);
    if (keeper->closed || !has_news(keeper))
        return;
    logfile_release(keeper->jobs->log, 0);
    if (!spill_changes(keeper))
        return;
    remove_vaults(spent_of(keeper));
    keeper->batches_done = ++keeper->batches;
    arm(keeper);
}

static bool is_overdue(const struct keeper *keeper)
{
    return keeper->writing && monotonic_ns() >= keeper->writing->due_ns;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct keeper *keeper = data;
    const struct keeper_waiter *first = TAILQ_FIRST(&keeper->waiters);
    if (is_overdue(keeper) || (keeper->writing && first && first->due_ns <= monotonic_ns()))
        save_in_spill(keeper);
    release_waiters(keeper, keeper->batches_done);
    return 0;
}

void keeper_flush(struct keeper *keeper)
{
    if (!keeper_has_changes(keeper))
        return;
    if (keeper->writing) {
        if (keeper->failure || is_overdue(keeper))
            save_in_spill(keeper);
    } else if (!keeper->worker || keeper->closed) {
        buffer_clear(&keeper->jobs->watches->ended_ids);
        remove_vaults(spent_of(keeper));
    } else if (monotonic_ns() >= keeper->retry_ns) {
        submit(keeper);
    } else {
        save_in_spill(keeper);
    }
}

/* After this there are no watches to make a snapshot of, so a spill must be able to follow on from
 * the batch that is being written. */
void keeper_close(struct keeper *keeper)
{
    struct watch *watch;
    TAILQ_FOREACH(watch, &keeper->jobs->watches->list, link)
        watch_touch(watch);
    keeper->closed = true;
    if (!keeper->worker || (!keeper_has_changes(keeper) && !log_is_behind(keeper)))
        return;
    if (keeper->writing)
        spill_batch(keeper, keeper->writing);
    keeper->needs_snapshot |= keeper->failure < 0;
    submit(keeper);
}

void keeper_wait(struct keeper *keeper, struct keeper_waiter *waiter)
{
    if (!keeper->worker || keeper->closed || (keeper->failure && keeper->spill.fd < 0)) {
        waiter->saved(waiter);
        return;
    }
    waiter->batch = keeper->batches + 1;
    waiter->due_ns = monotonic_ns() + PATIENCE_NS;
    TAILQ_INSERT_TAIL(&keeper->waiters, waiter, link);
    if (waiter == TAILQ_FIRST(&keeper->waiters))
        arm(keeper);
}

bool keeper_is_behind(const struct keeper *keeper, const struct keeper_waiter *waiter)
{
    return !keeper->failure && keeper->batches_done < waiter->batch;
}

void keeper_init(struct keeper *keeper, struct jobs *jobs)
{
    *keeper = (struct keeper){
        .jobs = jobs, .file = {.dir_fd = -1, .fd = -1, .new_fd = -1}, .spill.fd = -1};
    TAILQ_INIT(&keeper->waiters);
}

int keeper_open(struct keeper *keeper, sd_event *loop, const char *directory, struct error *error)
{
    int r = statefile_open(&keeper->file, directory, error);
    if (r < 0)
        return r;
    AUTO_BUFFER struct buffer boot = {0};
    r = file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", sizeof(keeper->boot) - 1, &boot);
    if (r < 0)
        return error_system(error, r, "cannot read the boot id");
    snprintf(keeper->boot, sizeof(keeper->boot), "%s", text_trim((char *)buffer_text(&boot)));

    r = sd_event_add_time(loop, &keeper->timer, CLOCK_MONOTONIC, UINT64_MAX, 1000, on_timer,
                          keeper);
    if (r >= 0)
        r = worker_new(loop, "hpcd-state", PRIORITY_ADMIN, &keeper->worker);
    keeper->needs_snapshot = r >= 0;
    if (r >= 0)
        spill_adopt(&keeper->spill, SPILL_STATE);
    return r < 0 ? error_system(error, r, "cannot start a thread") : 0;
}

void keeper_destroy(struct keeper *keeper)
{
    if (!keeper->jobs)
        return;
    release_waiters(keeper, UINT64_MAX);
    worker_free(keeper->worker);
    sd_event_source_disable_unref(keeper->timer);
    statefile_close(&keeper->file);
    fd_close(&keeper->spill.fd);
    buffer_free(&keeper->deferred);
}
