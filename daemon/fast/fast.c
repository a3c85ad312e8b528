/* Short intervals. The tick thread reads the groups and queues the raw readings as frames; the loop
 * puts each frame through the accumulator as if it had just read it.
 *
 * The tick thread touches nothing of a source but descriptors, and holds its rows open until it has
 * ended. When the watch's rows change, it is replaced. Readings are cumulative, so a frame that is
 * missing loses no count. */
#include "daemon/fast/fast.h"

#include "daemon/base/numbers.h"
#include "daemon/fast/tick_thread.h"
#include "daemon/watch/tick_driver.h"

#define FLUSH_TRIES 8

/* One row of one source. */
struct input {
    struct source *source;
    size_t row;
    struct cursor *cursor; /* during a batch; NULL if the accumulator has let the row go */
};

struct frame {
    uint64_t time_ns;
    uint64_t throttled;
    struct reading readings[]; /* by input, then counter */
};

struct fast {
    struct tick_thread tick_thread;
    size_t frame_size;
    struct frame *frame; /* the thread's */
    uint64_t reading_ns; /* likewise: how long the last one took */
    struct buffer frames;
    size_t n_inputs;
    struct input inputs[];
};

/* The attachment's state: NULL while no thread runs. */
static struct fast **running(const struct watch *watch)
{
    return attachment_get(watch, &attachment_fast);
}

static int read_frame(struct fast *fast)
{
    struct reading *readings = fast->frame->readings;
    for (const struct input *input = fast->inputs; input < fast->inputs + fast->n_inputs; input++) {
        const struct part *part = input->source->part;
        const int *fds = &input->source->fds[input->row * part->n_counters];
        for (const struct part_group *g = part->groups; g < part->groups + part->n_groups; g++) {
            int r = group_read(&fds[g->first], g->n, &readings[g->first]);
            if (r < 0)
                return r;
        }
        readings += part->n_counters;
    }
    fast->frame->time_ns = monotonic_ns();
    return 0;
}

static void on_tick(struct tick_thread *tick_thread, bool throttled)
{
    struct fast *fast = CONTAINER_OF(tick_thread, struct fast, tick_thread);
    uint64_t started = monotonic_ns(), usual = fast->reading_ns;
    if (read_frame(fast) < 0)
        return;
    /* Held up on the way, it may have readings from long before the time that it gives them. */
    fast->reading_ns = fast->frame->time_ns - started;
    if (fast->reading_ns > 2 * usual + tick_thread->interval_ns / 4 && read_frame(fast) < 0)
        return;
    fast->frame->throttled = throttled;
    tick_thread_enqueue(tick_thread, fast->frame, fast->frame_size);
}

static void on_stopped(struct tick_thread *tick_thread)
{
    struct fast *fast = CONTAINER_OF(tick_thread, struct fast, tick_thread);
    for (struct input *input = fast->inputs; input < fast->inputs + fast->n_inputs; input++) {
        input->source->rows[input->row].users--;
        if (input + 1 == fast->inputs + fast->n_inputs || input[1].source != input->source)
            source_unref(input->source);
    }
    buffer_free(&fast->frames);
    free(fast->frame);
    free(fast);
}

static bool is_live(const struct cursor *cursor, size_t row)
{
    return cursor->slots[row] >= 0 && !cursor->source->rows[row].ended;
}

static size_t count_live(const struct accumulator *accumulator)
{
    size_t n = 0;
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &accumulator->cursors, link)
        for (size_t row = 0; row < cursor->source->n_rows; row++)
            n += is_live(cursor, row);
    return n;
}

/* A failure is tried again at the next batch. */
static void start(struct watch *watch)
{
    size_t n = count_live(&watch->accumulator);
    if (n == 0 || *running(watch))
        return;
    struct fast *fast = calloc(1, sizeof(*fast) + n * sizeof(struct input));
    fast->tick_thread = (struct tick_thread){
        .interval_ns = watch_interval(watch), .tick = on_tick, .stopped = on_stopped};
    fast->frame_size = sizeof(struct frame);
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &watch->accumulator.cursors, link) {
        for (size_t row = 0; row < cursor->source->n_rows; row++) {
            if (!is_live(cursor, row))
                continue;
            cursor->source->references +=
                fast->n_inputs == 0 || fast->inputs[fast->n_inputs - 1].source != cursor->source;
            cursor->source->rows[row].users++;
            fast->inputs[fast->n_inputs++] = (struct input){cursor->source, row, NULL};
            fast->frame_size += cursor->source->part->n_counters * sizeof(struct reading);
        }
    }
    fast->frame = calloc(1, fast->frame_size);
    if (tick_thread_start(&fast->tick_thread, watch->quota) == 0)
        *running(watch) = fast;
    else
        on_stopped(&fast->tick_thread);
}

static void stop(struct watch *watch)
{
    if (*running(watch))
        tick_thread_stop(&TAKE(*running(watch))->tick_thread, watch->watches->scheduler->closer);
}

/* Returns whether the inputs are still exactly the accumulator's rows. */
static bool find_cursors(struct fast *fast, const struct accumulator *accumulator)
{
    size_t live = 0;
    for (struct input *input = fast->inputs; input < fast->inputs + fast->n_inputs; input++) {
        LIST_FOREACH(input->cursor, &accumulator->cursors, link)
            if (input->cursor->source == input->source && input->cursor->slots[input->row] >= 0)
                break;
        live += input->cursor && is_live(input->cursor, input->row);
    }
    return live == fast->n_inputs && live == count_live(accumulator);
}

/* Puts into the times enabled what the kernel's leave out, as the source does in its own readings
 * (see mux_state.h). Those are newer than the frame, so what a group had missed by then is what it
 * has missed by now, less what it missed in between. */
static void correct(const struct input *input, struct reading *readings, uint64_t time_ns)
{
    const struct source *source = input->source;
    const struct part *part = source->part;
    const struct reading *newer = &source->readings[input->row * part->n_counters];
    uint64_t since = part_is_uncore(part) ? excess(source->read_ns, time_ns)
                                          : excess(newer->running, readings->running);
    for (const struct part_group *g = part->groups; g < part->groups + part->n_groups; g++) {
        const struct reading *now = &newer[g->first];
        uint64_t between = excess(since, excess(now->running, readings[g->first].running));
        uint64_t missed = excess(now->enabled - now->running, between);
        for (size_t c = g->first; c < g->first + g->n; c++)
            readings[c].enabled = readings[c].running + missed;
    }
}

static void publish_frame(struct watch *watch, const struct fast *fast, struct frame *frame)
{
    struct reading *readings = frame->readings;
    watch->accumulator.paused = false;
    for (const struct input *input = fast->inputs; input < fast->inputs + fast->n_inputs; input++) {
        if (input->cursor) {
            correct(input, readings, frame->time_ns);
            accumulator_collect_earlier(&watch->accumulator, input->cursor, input->row, readings,
                                        watch->read_ns);
        }
        readings += input->source->part->n_counters;
    }
    AUTO_BUFFER struct buffer gap = {0};
    uint64_t missed = tick_thread_missed(&fast->tick_thread, watch->read_ns, frame->time_ns);
    if (missed > 0)
        tick_driver_add_missed(watch, &gap, missed, frame->throttled);
    watch_publish(watch, frame->time_ns, missed > 0 ? &gap : NULL);
}

/* Returns 1 if the watch's rows have changed. After a failure the frames wait for another try. */
static int publish_frames(struct watch *watch)
{
    struct fast *fast = *running(watch);
    uint64_t thread_ns =
        fast->frames.size == 0 ? tick_thread_collect(&fast->tick_thread, &fast->frames) : 0;
    watch->tick_timer.cost_ns += thread_ns;
    watch->watches->ticker.charged_ns += thread_ns;
    uint64_t round = ++watch->watches->scheduler->round;
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &watch->accumulator.cursors, link) {
        int r = source_refresh(cursor->source, round);
        watch->accumulator.flaws |= cursor->source->flaws;
        if (r < 0)
            return r;
    }
    bool same = find_cursors(fast, &watch->accumulator);
    /* Nothing tells at which frame an exec stopped the counters, so one gap stands for them all. */
    bool more = !watch_has_all_samples(watch) && !(watch->accumulator.flaws & FLAW_PRIVILEGED_EXEC);
    for (size_t at = 0; more && at < fast->frames.size; at += fast->frame_size) {
        struct frame *frame = (struct frame *)(fast->frames.data + at);
        if (frame->time_ns < watch->read_ns + NS_PER_US)
            continue;
        publish_frame(watch, fast, frame);
        more = watch_count_tick(watch);
    }
    buffer_clear(&fast->frames);
    return !same;
}

static int batch(struct watch *watch)
{
    int r = *running(watch) ? publish_frames(watch) : 1;
    bool split = watch->options.per_cpu || watch->options.per_socket;
    tick_driver_set_period(watch, split ? watch->accumulator.n_slots : 1);
    if (r <= 0 || watch_has_all_samples(watch) || watch->accumulator.flaws & FLAW_PRIVILEGED_EXEC)
        return MIN(r, 0);

    /* An ordinary collection lets go of the rows that have ended, and catches up with new ones. */
    stop(watch);
    uint64_t now, interval = watch_interval(watch);
    r = accumulator_collect(&watch->accumulator, ++watch->watches->scheduler->round, &now);
    if (r == 0 && watch->accumulator.n_slots > 0) {
        AUTO_BUFFER struct buffer gap = {0};
        uint64_t missed = excess(now, watch->read_ns) / interval;
        tick_driver_add_missed(watch, &gap, missed, false);
        watch_publish(watch, now, missed > 0 ? &gap : NULL);
        watch_count_tick(watch);
    }
    start(watch);
    return r;
}

static bool flush(struct watch *watch)
{
    /* Twice, in case frames were left waiting by a failure. */
    for (int tries = 0, done = 0; *running(watch) && done < 2 && tries < FLUSH_TRIES; tries++)
        done += publish_frames(watch) >= 0;
    return watch_has_all_samples(watch);
}

static bool halt(struct watch *watch)
{
    if (!*running(watch))
        return false;
    flush(watch);
    stop(watch);
    return true;
}

static double load(const struct watch *watch)
{
    return *running(watch) ? tick_thread_load(&(*running(watch))->tick_thread) : 0;
}

static void attach(struct watch *watch, enum reach reach)
{
    uint64_t interval = watch->options.interval_ns;
    if (interval > 0 && interval < FAST_BELOW_NS && !watch->options.per_thread &&
        (reach == REACH_PROCESS || reach == REACH_SYSTEM))
        attachment_add(watch, &attachment_fast);
}

const struct attachment_type attachment_fast = {
    .size = sizeof(struct fast *),
    .attach = attach,
    .begin = start,
    .free = stop,
    .tick_driver = &(const struct tick_driver){batch, flush, halt, load},
};
