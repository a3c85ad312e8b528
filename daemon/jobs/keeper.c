#include "daemon/jobs/keeper.h"

#include <fcntl.h>

#include "daemon/jobs/checkpoint.h"
#include "daemon/journal.h"
#include "daemon/priority.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#define SLACK_SIZE ((uint64_t)4 << 20) /* of outdated lines, before a snapshot is worth it */
#define PATIENCE_NS (200 * NS_PER_MS)
#define RETRY_NS NS_PER_S
#define PART_SIZE ((size_t)64 << 10) /* of a snapshot, in one turn of the loop */

struct batch {
    struct task task;
    struct keeper *keeper;
    uint64_t number;
    uint64_t log_mark;
    struct buffer changes;
    struct buffer part;  /* of a snapshot */
    struct buffer spent; /* the scheduler's */
    bool first_part;
    bool last_part;
    int result;
};

/* For the first waiter, or else for the next try after a failure, which any turn makes. */
static void arm(struct keeper *keeper)
{
    const struct keeper_waiter *first = TAILQ_FIRST(&keeper->waiters);
    uint64_t due_ns = first ? first->due_ns : keeper->retry_ns;
    bool wanted = first || due_ns > monotonic_ns();
    if (wanted)
        sd_event_source_set_time(keeper->timer, due_ns / NS_PER_US + 1);
    sd_event_source_set_enabled(keeper->timer, wanted ? SD_EVENT_ONESHOT : SD_EVENT_OFF);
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

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *keeper)
{
    release_waiters(keeper, 0);
    return 0;
}

static int write_batch(struct statefile *file, const struct batch *batch)
{
    int r = batch->changes.failed     ? -ENOMEM
            : batch->changes.size > 0 ? statefile_append(file, &batch->changes)
                                      : 0;
    if (r == 0 && batch->first_part)
        r = statefile_begin_snapshot(file);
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

static void batch_done(struct task *task)
{
    struct batch *batch = CONTAINER_OF(task, struct batch, task);
    struct keeper *keeper = batch->keeper;
    if (batch->result < 0 && batch->result != keeper->failure)
        journal_error("cannot write %s: %s; counting goes on, but a restart would lose jobs",
                      keeper->file.path, strerror(-batch->result));
    if (batch->result == 0 && keeper->failure)
        journal_info("%s can be written again", keeper->file.path);
    keeper->failure = batch->result;
    keeper->needs_snapshot |= batch->result < 0;
    keeper->retry_ns = batch->result < 0 ? monotonic_ns() + RETRY_NS : 0;
    keeper->batches_done = batch->number;
    release_waiters(keeper, batch->number);
    buffer_free(&batch->changes);
    buffer_free(&batch->part);
    free(batch);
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
        run->saved = true;
    }

    for (size_t at = 0; !everything && at < watches->ended_ids.size; at += WATCH_ID_LENGTH)
        buffer_printf(out, "{\"type\":\"ended\",\"watch\":\"%.*s\"}\n", WATCH_ID_LENGTH,
                      watches->ended_ids.data + at);
    buffer_clear(&watches->ended_ids);

    json_auto_t *dismissed = jobs_save_dismissed(jobs, everything);
    if (everything || !dismissed || json_array_size(dismissed) > 0) {
        json_auto_t *line = json_pack("{s:s, s:O}", "type", "dismissed", "cgroups", dismissed);
        json_add(out, line);
        buffer_add_text(out, "\n");
    }
    accounts_save_log_use(jobs->accounts, everything, out);

    if (everything || jobs->pauses.unsaved) {
        json_auto_t *line =
            json_pack("{s:s, s:o}", "type", "pauses", "pauses", pauses_save(&jobs->pauses));
        json_add(out, line);
        buffer_add_text(out, "\n");
        jobs->pauses.unsaved = false;
    }

    const struct engine *engine = &watches->scheduler->engine;
    if (engine->census.births &&
        (everything || keeper->census_unsaved || engine->census.handled != keeper->census_serial)) {
        json_auto_t *line = engine_save_census(engine);
        json_add(out, line);
        buffer_add_text(out, "\n");
    }
    keeper->census_serial = engine->census.handled;
    keeper->census_unsaved = false;

    struct watch *watch;
    for (; (watch = LIST_FIRST(&watches->unsaved)); watch->unsaved = false) {
        LIST_REMOVE(watch, unsaved_link);
        if (!everything)
            checkpoint_write(watch, out);
    }
}

/* Thousands of watches take longer to encode than a tick can wait. */
static void add_snapshot_part(struct keeper *keeper, struct batch *batch)
{
    struct watches *watches = keeper->jobs->watches;
    struct buffer *out = &batch->part;
    if (batch->first_part) {
        buffer_printf(out, "{\"type\":\"state\",\"format\":%d,\"boot\":\"%s\"}\n", STATE_FORMAT,
                      keeper->boot);
        add_changes(keeper, true, out);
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

static void submit(struct keeper *keeper)
{
    struct batch *batch = malloc(sizeof(*batch));
    if (!batch)
        return;
    const struct logfile *log = keeper->jobs->log;
    *batch = (struct batch){
        .task = {.run = batch_run, .done = batch_done},
        .keeper = keeper,
        .number = ++keeper->batches,
        .log_mark = log->writer ? logwriter_mark(log->writer) : 0,
        .spent = *spent_of(keeper),
        .first_part =
            keeper->needs_snapshot ||
            (!keeper->in_snapshot && keeper->appended_size > keeper->snapshot_size + SLACK_SIZE),
    };
    *spent_of(keeper) = (struct buffer){0};
    if (!keeper->needs_snapshot)
        add_changes(keeper, false, &batch->changes);
    keeper->appended_size += batch->changes.size;
    if (batch->first_part || keeper->in_snapshot)
        add_snapshot_part(keeper, batch);
    keeper->needs_snapshot = false;
    worker_submit(keeper->worker, &batch->task);
}

bool keeper_has_changes(const struct keeper *keeper)
{
    const struct watches *watches = keeper->jobs->watches;
    return keeper->needs_snapshot || keeper->in_snapshot || !LIST_EMPTY(&watches->unsaved) ||
           watches->ended_ids.size > 0 || keeper->jobs->pauses.unsaved || keeper->census_unsaved ||
           spent_of(keeper)->size > 0;
}

void keeper_flush(struct keeper *keeper)
{
    if (!keeper_has_changes(keeper))
        return;
    if (worker_busy(keeper->worker))
        return;
    if (!keeper->worker || keeper->closed) {
        buffer_clear(&keeper->jobs->watches->ended_ids);
        remove_vaults(spent_of(keeper));
    } else if (monotonic_ns() >= keeper->retry_ns) {
        submit(keeper);
    }
}

void keeper_close(struct keeper *keeper)
{
    struct watch *watch;
    TAILQ_FOREACH(watch, &keeper->jobs->watches->list, link)
        watch_touch(watch);
    if (keeper->worker && keeper_has_changes(keeper))
        submit(keeper);
    keeper->closed = true;
}

void keeper_wait(struct keeper *keeper, struct keeper_waiter *waiter)
{
    if (!keeper->worker || keeper->closed || keeper->failure) {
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
    *keeper = (struct keeper){.jobs = jobs, .file = {.dir_fd = -1, .fd = -1, .new_fd = -1}};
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
}
