/* A row for each thread. The tick thread keeps the rings empty, and makes the ticks if they are
 * fast; slower ones are made by the loop. Either way a tick is queued, and sent with the next
 * batch.
 *
 * The sources count whole CPUs, so the accumulator must never collect them. It only holds them, and
 * the totals, which are the sum of the rows. */
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "daemon/base/proc.h"
#include "daemon/fast/fast.h"
#include "daemon/fast/slices.h"
#include "daemon/fast/tick_thread.h"
#include "daemon/watch/paused.h"
#include "daemon/watch/tick_driver.h"
#include "util/json_write.h"

/* A user decides how many rows a tick has, and how many subscribers it is queued for. */
#define SHED_ROWS 1024

/* Its rows follow it. */
struct tick {
    uint64_t time_ns;
    size_t n_rows;
    uint64_t mixed_slices;
    unsigned flaws;
    bool throttled;
};

struct threads {
    struct tick_thread tick_thread;
    int nudge_fd;
    struct buffer ticks; /* the loop's */

    pthread_mutex_t lock;  /* guards the rest */
    struct buffer sources; /* of pointers, each a reference; it only grows */
    struct buffer scratch;
    uint64_t cut_ns;
    bool needs_listing;
    bool listing; /* the rings must wait for that listing */
    struct slices slices;
    struct thread_table table;
};

/* The attachment's state. */
struct by_thread {
    struct threads *running; /* NULL until its thread has started */
    uint64_t mixed_slices;   /* see slices.h */
};

static const struct tally unknown[EVENTS_MAX];

static struct by_thread *state_of(const struct watch *watch)
{
    return attachment_get(watch, &attachment_threads);
}

static struct source *source_at(const struct threads *threads, size_t index)
{
    return index < threads->sources.size / sizeof(struct source *)
               ? ((struct source **)threads->sources.data)[index]
               : NULL;
}

static void note_loss(struct threads *threads)
{
    if (!threads->slices.lost)
        return;
    threads->slices.lost = false;
    threads->table.flaws |= FLAW_LOST;
    threads->needs_listing = true;
    eventfd_write(threads->nudge_fd, 1);
}

/* With the lock held. */
static void make_tick(struct threads *threads, struct buffer *out, bool throttled)
{
    size_t at = out->size;
    buffer_reserve(out, sizeof(struct tick));
    out->size += sizeof(struct tick);
    struct tick tick = {.throttled = throttled};
    tick.time_ns = threads->listing ? monotonic_ns() : slices_cut(&threads->slices, false);
    note_loss(threads);
    tick.n_rows = thread_table_report(&threads->table, out);
    tick.mixed_slices = threads->slices.mixed;
    threads->slices.mixed = 0;
    tick.flaws = threads->table.flaws;
    /* Until there is a new listing, threads may be missing. */
    threads->table.flaws = threads->needs_listing ? FLAW_LOST : 0;
    threads->cut_ns = tick.time_ns;
    memcpy(out->data + at, &tick, sizeof(tick));
}

static void on_tick(struct tick_thread *tick_thread, bool throttled)
{
    struct threads *threads = CONTAINER_OF(tick_thread, struct threads, tick_thread);
    pthread_mutex_lock(&threads->lock);
    /* The rows of a tick are told from the next one's by their time in microseconds. */
    if (threads->cut_ns && monotonic_ns() > threads->cut_ns + NS_PER_US &&
        tick_thread_has_room(tick_thread)) {
        buffer_clear(&threads->scratch);
        make_tick(threads, &threads->scratch, throttled);
        if (!tick_thread_enqueue(tick_thread, threads->scratch.data, threads->scratch.size))
            threads->table.flaws |= FLAW_LOST;
    }
    pthread_mutex_unlock(&threads->lock);
}

/* Leaves in `tids` those that are not the user's to see. */
static void keep_denied(struct buffer *tids, const struct user *user)
{
    pid_t *all = (pid_t *)tids->data;
    size_t kept = 0;
    for (size_t i = 0; i < tids->size / sizeof(pid_t); i++) {
        int access = proc_check(all[i], user);
        if (access != TASK_ALLOWED && access != TASK_GONE)
            all[kept++] = all[i];
    }
    tids->size = kept * sizeof(pid_t);
}

/* Finds who has been born during a loss, and who has gained privileges. A user's records wait
 * meanwhile, lest the list bring back a task whose set-uid exec they have just told of. */
static void list_again(struct threads *threads)
{
    struct thread_table *table = &threads->table;
    struct task_table task_table = {0};
    AUTO_BUFFER struct buffer tids = {0};
    struct counted_thread *thread;
    pthread_mutex_lock(&threads->lock);
    const struct source *source = source_at(threads, 0);
    slices_read(&threads->slices);
    note_loss(threads);
    threads->listing = table->guarded;
    TAILQ_FOREACH(thread, &table->threads, link)
        if (table->guarded && !thread->ended)
            buffer_add(&tids, &thread->id.tid, sizeof(pid_t));
    pthread_mutex_unlock(&threads->lock);

    switches_list(source, &task_table);
    keep_denied(&tids, &source->user);

    pthread_mutex_lock(&threads->lock);
    for (size_t i = 0; i < tids.size / sizeof(pid_t); i++) {
        pid_t tid = ((const pid_t *)tids.data)[i];
        table->flaws |= tid == table->target ? FLAW_PRIVILEGED_EXEC : FLAW_NOT_PERMITTED;
        thread_table_end(table, thread_table_find(table, tid));
    }
    thread_table_merge(table, &task_table);
    /* The exec that it waits for may have been lost. */
    TAILQ_FOREACH(thread, &table->threads, link)
        thread->held = false;
    threads->needs_listing = table->suspect = false;
    threads->listing = false;
    pthread_mutex_unlock(&threads->lock);
    buffer_free(&task_table.threads);
}

/* After a loss, neither what each CPU runs nor who has been born is known. */
static void recover(struct threads *threads)
{
    for (size_t i = 0;; i++) {
        pthread_mutex_lock(&threads->lock);
        const struct source *source = source_at(threads, i);
        pthread_mutex_unlock(&threads->lock);
        if (!source)
            break;
        switches_provoke(source);
    }
    list_again(threads);
}

static void on_records(struct tick_thread *tick_thread)
{
    struct threads *threads = CONTAINER_OF(tick_thread, struct threads, tick_thread);
    struct epoll_event events[256];
    epoll_wait(tick_thread->fd, events, ARRAY_SIZE(events), 0);
    pthread_mutex_lock(&threads->lock);
    slices_read(&threads->slices);
    note_loss(threads);
    bool needs_listing = threads->needs_listing;
    pthread_mutex_unlock(&threads->lock);
    if (needs_listing)
        recover(threads);
}

static void on_stopped(struct tick_thread *tick_thread)
{
    struct threads *threads = CONTAINER_OF(tick_thread, struct threads, tick_thread);
    fd_close(&tick_thread->fd);
    fd_close(&threads->nudge_fd);
    slices_destroy(&threads->slices);
    thread_table_destroy(&threads->table);
    for (size_t i = 0; source_at(threads, i); i++)
        source_unref(source_at(threads, i));
    buffer_free(&threads->sources);
    buffer_free(&threads->scratch);
    buffer_free(&threads->ticks);
    free(threads);
}

static int poll_for(const struct threads *threads, int fd)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    return epoll_ctl(threads->tick_thread.fd, EPOLL_CTL_ADD, fd, &event) < 0 ? negative_errno() : 0;
}

static int create(struct watch *watch)
{
    struct threads *threads = calloc(1, sizeof(*threads));
    uint64_t interval = watch->options.interval_ns;
    threads->tick_thread = (struct tick_thread){
        .interval_ns = interval < FAST_BELOW_NS ? interval : 0,
        .tick = on_tick,
        .on_readable = on_records,
        .fd = epoll_create1(EPOLL_CLOEXEC),
        .stopped = on_stopped,
    };
    threads->nudge_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    threads->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    threads->slices.table = &threads->table;
    json_auto_t *target = watch_get_target(watch);
    thread_table_init(&threads->table, watch->accumulator.plan, (pid_t)json_get_u64(target, "pid"));
    threads->table.guarded = !watch->user.admin;
    int r = poll_for(threads, threads->nudge_fd)
                ?: tick_thread_start(&threads->tick_thread, watch->quota);
    if (r < 0)
        on_stopped(&threads->tick_thread);
    else
        state_of(watch)->running = threads;
    return r;
}

static int adopt(struct threads *threads, const struct cursor *cursor)
{
    struct source *source = cursor->source;
    for (size_t i = 0; source_at(threads, i); i++)
        if (source_at(threads, i) == source)
            return 0;
    buffer_add(&threads->sources, &source, sizeof(struct source *));
    source->references++;
    thread_table_merge(&threads->table, &source->switches->task_table);
    slices_add(&threads->slices, cursor);
    int r = 0;
    for (size_t row = 0; r == 0 && row < source->n_rows; row++)
        r = poll_for(threads, switches_fd(source, row));
    return r;
}

/* Stands for a stretch that has no rows. */
static void send_empty_gap(struct watch *watch, uint64_t now, enum flaw flaw)
{
    AUTO_BUFFER struct buffer fields = {0};
    json_write_text(&fields, "reason", flaw_name(flaw));
    uint64_t dt = now - MIN(watch->read_ns, now);
    watch->read_ns += dt;
    watch->accumulator.flaws |= flaw;
    stream_prepare(&watch->stream);
    for (size_t e = 0; e < watch->accumulator.plan->list.n; e++)
        watch->accumulator.totals[e].holes++;
    stream_advance(&watch->stream, watches_wall_us(watch->watches, now), dt);
    stream_gap(&watch->stream, dt, NULL, unknown, &fields);
}

/* Drops all that was counted until now. Returns that time. */
static uint64_t start_afresh(struct threads *threads, bool from_exec)
{
    threads->cut_ns = slices_cut(&threads->slices, true);
    note_loss(threads);
    thread_table_report(&threads->table, &threads->scratch);
    buffer_free(&threads->scratch);
    threads->slices.mixed = 0;
    struct counted_thread *thread;
    TAILQ_FOREACH(thread, &threads->table.threads, link)
        thread->held = from_exec;
    return threads->cut_ns;
}

/* Also takes in the sources of CPUs that have come online. */
static void start(struct watch *watch)
{
    if (LIST_EMPTY(&watch->accumulator.cursors) || watch_is_dormant(watch) ||
        (!state_of(watch)->running && create(watch) < 0))
        return;
    struct threads *threads = state_of(watch)->running;
    pthread_mutex_lock(&threads->lock);
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &watch->accumulator.cursors, link)
        if (adopt(threads, cursor) < 0)
            watch->accumulator.flaws |= FLAW_NOT_ATTACHED;
    uint64_t began = threads->cut_ns ? 0 : start_afresh(threads, watch->options.from_exec);
    pthread_mutex_unlock(&threads->lock);
    if (began && watch->stream.begun)
        send_empty_gap(watch, began, watch->interrupted ? FLAW_RESTART : FLAW_NOT_ATTACHED);
    else if (began)
        watch->read_ns = began;
}

static void stop(struct watch *watch)
{
    if (state_of(watch)->running)
        tick_thread_stop(&state_of(watch)->running->tick_thread, watch->watches->scheduler->closer);
}

/* For each row, so it is as hot as the sample encoder. */
static void name_thread(struct buffer *out, const struct listed_thread *id, pid_t target)
{
    buffer_clear(out);
    buffer_add_text(out, ",\"pid\":");
    buffer_add_u64(out, (uint64_t)id->pid);
    if (id->pid != target) {
        buffer_add_text(out, ",\"target_pid\":");
        buffer_add_u64(out, (uint64_t)target);
    }
    buffer_add_text(out, ",\"tid\":");
    buffer_add_u64(out, (uint64_t)id->tid);
    json_write_text(out, "comm", id->comm);
}

static enum flaw why_unknown(const struct watch *watch)
{
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &watch->accumulator.cursors, link)
        for (size_t row = 0; row < cursor->source->n_rows; row++)
            if (cursor->source->rows[row].paused)
                return FLAW_PAUSED;
    return FLAW_NOT_SCHEDULED;
}

/* A row names its thread in the place of the stream's target. */
static void send_rows(struct watch *watch, const struct threads *threads, const struct tick *tick,
                      uint64_t dt, const struct buffer *gap)
{
    struct stream *stream = &watch->stream;
    struct record_stream identity = stream->identity;
    AUTO_BUFFER struct buffer name = {0};
    uint64_t holes = 0;
    for (size_t i = 0; i < tick->n_rows; i++) {
        const struct thread_table_row *row =
            (const struct thread_table_row *)((const char *)(tick + 1) +
                                              i * thread_table_row_size(&threads->table));
        if (watch->quota && i > 0 && i % SHED_ROWS == 0)
            stream_shed(stream);
        name_thread(&name, &row->id, threads->table.target);
        for (size_t e = 0; e < watch->accumulator.plan->list.n; e++) {
            tally_add(&watch->accumulator.totals[e], &row->counts[e]);
            holes += row->counts[e].holes;
        }
        stream->identity.target = name.data;
        stream->identity.target_size = name.size;
        if (gap)
            stream_gap(stream, dt, NULL, row->counts, gap);
        else
            stream_urgent_sample(stream, dt, row->counts);
    }
    stream->identity = identity;
    if (holes > 0 && !(tick->flaws & FLAW_DISTURBED))
        watch->accumulator.flaws |= why_unknown(watch);
}

static void send_tick(struct watch *watch, const struct threads *threads, const struct tick *tick)
{
    watch->accumulator.flaws |= tick->flaws | watch_uncounted(watch);
    state_of(watch)->mixed_slices += tick->mixed_slices;
    if (tick->n_rows == 0 && tick->flaws & (FLAW_LOST | FLAW_PRIVILEGED_EXEC))
        send_empty_gap(watch, tick->time_ns, tick->flaws & FLAW_PRIVILEGED_EXEC ?: FLAW_LOST);
    if (tick->n_rows == 0)
        return;
    AUTO_BUFFER struct buffer gap = {0};
    uint64_t missed = tick_thread_missed(&threads->tick_thread, watch->read_ns, tick->time_ns);
    if (missed > 0)
        tick_driver_add_missed(watch, &gap, missed, tick->throttled);
    uint64_t dt = tick->time_ns - MIN(watch->read_ns, tick->time_ns);
    watch->read_ns += dt;
    stream_prepare(&watch->stream);
    stream_advance(&watch->stream, watches_wall_us(watch->watches, tick->time_ns), dt);
    send_rows(watch, threads, tick, dt, missed > 0 ? &gap : NULL);
    static const enum flaw shortening[] = {FLAW_LOST, FLAW_NOT_PERMITTED, FLAW_PRIVILEGED_EXEC};
    for (size_t i = 0; i < ARRAY_SIZE(shortening); i++)
        if (tick->flaws & shortening[i])
            watch_gap(watch, shortening[i], 0, json_object());
    if (tick->mixed_slices > 0)
        watch_gap(watch, FLAW_MIXED_SLICES, 0, json_object());
    watch_report_pauses(watch, dt);
}

/* Sends the ticks that are waiting, and with `now` one more. */
static void send_all(struct watch *watch, bool now, bool counts)
{
    struct threads *threads = state_of(watch)->running;
    pthread_mutex_lock(&threads->lock);
    slices_restart(&threads->slices);
    watch->tick_timer.cost_ns += tick_thread_collect(&threads->tick_thread, &threads->ticks);
    size_t queued = threads->ticks.size, rows = 0;
    if (now) {
        make_tick(threads, &threads->ticks, false);
        slices_restart(&threads->slices);
    }
    pthread_mutex_unlock(&threads->lock);
    for (size_t at = 0; at < threads->ticks.size && !watch_has_all_samples(watch);) {
        const struct tick *tick = (const struct tick *)(threads->ticks.data + at);
        send_tick(watch, threads, tick);
        rows = tick->n_rows;
        if ((counts || at < queued) && !watch_count_tick(watch))
            break;
        at += sizeof(*tick) + tick->n_rows * thread_table_row_size(&threads->table);
    }
    if (counts && rows > 0)
        tick_driver_set_period(watch, rows);
}

static int batch(struct watch *watch)
{
    uint64_t interval = watch->options.interval_ns;
    if (!state_of(watch)->running)
        start(watch);
    /* As in any watch, the next sample covers a first one that is too short to mean much. */
    bool too_short = watch->ticks == 0 && monotonic_ns() - watch->read_ns < interval / 10;
    if (state_of(watch)->running && !too_short)
        send_all(watch, interval >= FAST_BELOW_NS, true);
    return 0;
}

static bool flush(struct watch *watch)
{
    uint64_t cpu_before = thread_cpu_ns();
    if (state_of(watch)->running)
        send_all(watch, true, false);
    else
        send_empty_gap(watch, monotonic_ns(),
                       watch->interrupted ? FLAW_RESTART : FLAW_NOT_ATTACHED);
    watch->tick_timer.cost_ns += thread_cpu_ns() - cpu_before;
    return true;
}

static void attach(struct watch *watch, UNUSED enum reach reach)
{
    if (watch->options.per_thread)
        attachment_add(watch, &attachment_threads);
}

static void conclude(const struct watch *watch, struct buffer *out)
{
    if (state_of(watch)->mixed_slices > 0)
        json_write_u64(out, "mixed_slices", state_of(watch)->mixed_slices);
}

const struct attachment_type attachment_threads = {
    .size = sizeof(struct by_thread),
    .attach = attach,
    .begin = start,
    .rebound = start,
    .conclude = conclude,
    .free = stop,
    .tick_records = TASKS_MAX,
    .tick_driver = &(const struct tick_driver){.batch = batch, .flush = flush},
};
