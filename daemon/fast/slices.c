#include "daemon/fast/slices.h"

#include "record/scale.h"
#include "util/clock.h"

#define UNKNOWN_TID (-1) /* as the kernel also calls a task that has been reaped */
#define HOLD_UP_NS (25 * NS_PER_US)
#define RECORD_SIZE_MAX 8192 /* a mapping's, with its path */

struct lane_group {
    uint64_t enabled, running;
    bool stale;   /* its next difference spans a switch at which it was not read */
    bool sampled; /* at the switch that is under way */
    bool was_on;
    unsigned switchings; /* of its turn, before the last cut */
};

/* One CPU. */
struct lane {
    struct source *source;
    size_t row;
    struct ring *ring;
    uint64_t next_ns; /* of its oldest record */
    pid_t current;
    bool lost;             /* records have been, since the last reading */
    bool mixed;            /* since then a task has left without one, and no loss explains that */
    uint64_t mixed_ns;     /* by when the last such task had left */
    uint64_t disturbed_ns; /* as a source's row has it, but 0 again once a cut has passed it */
    uint64_t restarted_ns; /* the row's, as last seen */
    bool brimming;
    bool was_read;
    int *counters;            /* by event, or -1 */
    uint64_t *values;         /* by counter: as last accounted for */
    struct reading *readings; /* by counter: at a cut */
    struct lane_group *groups;
};

/* What every record ends with, but a sample, which starts with the same in another order. */
struct trailer {
    pid_t pid, tid;
    uint64_t time_ns, id;
};

struct sample {
    struct perf_event_header header;
    uint64_t id;
    pid_t pid, tid;
    uint64_t time_ns;
    /* A trigger's only. */
    uint64_t n, enabled, running;
    uint64_t values[];
};

struct task_record {
    struct perf_event_header header;
    pid_t pid, parent_pid, tid, parent_tid;
    uint64_t time_ns;
};

/* A name, a mapping or a switch. */
struct thread_record {
    struct perf_event_header header;
    pid_t pid, tid;
    char text[];
};

static void lane_free(struct lane *lane)
{
    free(lane->counters);
    free(lane->values);
    free(lane->readings);
    free(lane->groups);
    free(lane);
}

static void make_stale(struct lane *lane)
{
    for (size_t g = 0; g < lane->source->part->n_groups; g++)
        lane->groups[g].stale = true;
}

static void forget(struct lane *lane)
{
    lane->current = UNKNOWN_TID;
    make_stale(lane);
}

static struct lane *lane_new(const struct cursor *cursor, size_t row, size_t n_events)
{
    const struct part *part = cursor->source->part;
    struct lane *lane = malloc(sizeof(*lane));
    if (!lane)
        return NULL;
    *lane = (struct lane){
        .source = cursor->source,
        .row = row,
        .ring = &cursor->source->switches->rings[row],
        .counters = array_new(n_events, sizeof(int)),
        .values = array_new(part->n_counters, sizeof(uint64_t)),
        .readings = array_new(part->n_counters, sizeof(struct reading)),
        .groups = array_new(part->n_groups, sizeof(struct lane_group)),
    };
    if (!lane->counters || !lane->values || !lane->readings || !lane->groups) {
        lane_free(lane);
        return NULL;
    }
    /* Only the trigger is sure to have counted the very switch at which it fires. */
    int trigger = (int)part->groups[0].n - 1, twin = part_find(part, &part->counters[trigger]);
    for (size_t e = 0; e < n_events; e++)
        lane->counters[e] = cursor->counters[e] == twin ? trigger : cursor->counters[e];
    forget(lane);
    return lane;
}

static int grow(struct lane ***lanes, size_t n)
{
    struct lane **more = reallocarray(*lanes, n + 1, sizeof(struct lane *));
    *lanes = more ?: *lanes;
    return more ? 0 : -ENOMEM;
}

int slices_add(struct slices *slices, const struct cursor *cursor)
{
    size_t n = slices->n_lanes + cursor->source->n_rows;
    int r = grow(&slices->lanes, n) ?: grow(&slices->heap, n);
    for (size_t row = 0; r == 0 && row < cursor->source->n_rows; row++) {
        struct lane *lane = lane_new(cursor, row, slices->thread_table->plan->list.n);
        if (!lane)
            return -ENOMEM;
        slices->lanes[slices->n_lanes++] = lane;
    }
    return r;
}

void slices_destroy(struct slices *slices)
{
    for (size_t i = 0; i < slices->n_lanes; i++)
        lane_free(slices->lanes[i]);
    free(slices->lanes);
    free(slices->heap);
}

static struct member *earner(const struct slices *slices, const struct lane *lane)
{
    struct member *member = thread_table_find(slices->thread_table, lane->current);
    return member && !member->held && !slices->thread_table->suspect ? member : NULL;
}

static bool is_in(const struct lane *lane, size_t event, size_t group)
{
    const struct part_group *g = &lane->source->part->groups[group];
    return lane->counters[event] >= (int)g->first && lane->counters[event] < (int)(g->first + g->n);
}

static void disturb(const struct slices *slices, const struct lane *lane, struct member *member,
                    size_t group)
{
    for (size_t e = 0; member && e < slices->thread_table->plan->list.n; e++)
        member->earned[e].disturbed |= is_in(lane, e, group);
}

/* The multiplexer switches groups from the loop, at any time. */
static unsigned switchings_of(const struct lane *lane, size_t group)
{
    return __atomic_load_n(&source_mux_state(lane->source, lane->row, group)->switchings,
                           __ATOMIC_ACQUIRE);
}

static bool is_on(const struct lane *lane, size_t group)
{
    return __atomic_load_n(&source_mux_state(lane->source, lane->row, group)->state,
                           __ATOMIC_RELAXED) == MUX_ON;
}

/* The software group is the clock for all the others. */
static void credit_time(const struct slices *slices, const struct lane *lane, struct member *member,
                        uint64_t ns)
{
    for (size_t e = 0; e < slices->thread_table->plan->list.n; e++)
        member->earned[e].enabled += lane->counters[e] >= 0 ? ns : 0;
    for (size_t g = 1; g < lane->source->part->n_groups; g++)
        if (!lane->groups[g].was_on || lane->groups[g].switchings != switchings_of(lane, g))
            disturb(slices, lane, member, g);
}

/* A count can be ahead of its time here, so one that stands still proves nothing. */
static void check_bounds(struct lane *lane, const struct part_group *shape, uint64_t enabled,
                         const uint64_t *values)
{
    for (size_t i = 0; shape->kind == GROUP_CORE && i < shape->n; i++)
        if (bound_is_broken(part_bound(lane->source->part, shape->first + i),
                            &(struct reading){.value = lane->values[shape->first + i]},
                            &(struct reading){.value = values[i], .enabled = enabled}))
            lane->disturbed_ns = UINT64_MAX;
}

/* Moves a group on to a reading that was taken while the present thread ran. */
static void advance(struct slices *slices, struct lane *lane, size_t g, uint64_t enabled,
                    uint64_t running, const uint64_t *values)
{
    const struct part_group *shape = &lane->source->part->groups[g];
    struct lane_group *group = &lane->groups[g];
    struct member *member = earner(slices, lane);
    enabled = scale_step(&group->enabled, enabled);
    running = scale_step(&group->running, running);
    check_bounds(lane, shape, enabled, values);
    if (g > 0 && (group->stale || enabled > running))
        disturb(slices, lane, member, g);
    if (g == 0) {
        slices->mixed += member && lane->mixed;
        lane->mixed = lane->lost = false;
    }
    if (group->stale)
        member = NULL;
    if (member && g == 0)
        credit_time(slices, lane, member, running);
    for (size_t e = 0; member && e < slices->thread_table->plan->list.n; e++) {
        if (!is_in(lane, e, g))
            continue;
        uint64_t before = lane->values[lane->counters[e]];
        member->earned[e].count +=
            scale_step(&before, values[(size_t)lane->counters[e] - shape->first]);
        member->earned[e].running += running;
        if (lane->disturbed_ns && shape->kind == GROUP_CORE) {
            member->earned[e].spoiled = true;
            slices->thread_table->flaws |= FLAW_DISTURBED;
        }
    }
    for (size_t i = 0; i < shape->n; i++)
        scale_step(&lane->values[shape->first + i], values[i]);
    group->stale = false;
}

/* The present task has left with no reading. Its counts cannot be told from the next one's. */
static void miss_switch(struct slices *slices, struct lane *lane)
{
    lane->mixed = !lane->lost;
    slices->mixed += lane->mixed && earner(slices, lane);
    lane->mixed_ns = lane->next_ns;
    make_stale(lane);
}

/* Every record names the task that was running when it was written. Within a process that can
 * change with no switch, since a thread that execs trades ids with the first. */
static void note_running(struct slices *slices, struct lane *lane, pid_t pid, pid_t tid,
                         bool switched_in)
{
    if (tid == UNKNOWN_TID || tid == lane->current)
        return;
    const struct member *member = thread_table_find(slices->thread_table, lane->current);
    bool may_be_same = lane->current == UNKNOWN_TID || (member && member->id.pid == pid);
    if (switched_in || !may_be_same)
        miss_switch(slices, lane);
    lane->current = tid;
}

static void take_sample(struct slices *slices, struct lane *lane, const struct sample *sample)
{
    const struct part *part = lane->source->part;
    const uint64_t *ids = &lane->source->switches->ids[lane->row * part->n_groups];
    note_running(slices, lane, sample->pid, sample->tid, false);
    for (size_t g = 0; g < part->n_groups; g++) {
        if (ids[g] != sample->id || sample->n != part->groups[g].n)
            continue;
        advance(slices, lane, g, sample->enabled, sample->running, sample->values);
        lane->groups[g].sampled = true;
    }
}

static void take_switch(struct slices *slices, struct lane *lane, pid_t next)
{
    struct member *member = thread_table_find(slices->thread_table, lane->current);
    if (!lane->groups->sampled)
        miss_switch(slices, lane);
    for (size_t g = 0; g < lane->source->part->n_groups; g++) {
        struct lane_group *group = &lane->groups[g];
        group->stale |= !group->sampled;
        if (!group->sampled)
            disturb(slices, lane, member, g);
        group->sampled = false;
    }
    if (member && member->exiting)
        thread_table_end(member);
    lane->current = next == UNKNOWN_TID ? 0 : next;
}

static void lose(struct slices *slices, struct lane *lane)
{
    slices->lost = lane->lost = true;
    slices->thread_table->suspect = slices->thread_table->guarded;
    forget(lane);
}

static const struct trailer *trailer_of(const struct perf_event_header *record)
{
    return (const struct trailer *)((const char *)record + record->size) - 1;
}

static void take(struct slices *slices, struct lane *lane, const struct perf_event_header *record)
{
    const struct task_record *task = (const struct task_record *)record;
    const struct thread_record *thread = (const struct thread_record *)record;
    if (record->type == PERF_RECORD_SAMPLE) {
        take_sample(slices, lane, (const struct sample *)record);
        return;
    }
    if (record->type == PERF_RECORD_LOST)
        lose(slices, lane);
    bool is_switch = record->type == PERF_RECORD_SWITCH_CPU_WIDE;
    bool is_out = record->misc & PERF_RECORD_MISC_SWITCH_OUT;
    note_running(slices, lane, trailer_of(record)->pid, trailer_of(record)->tid,
                 is_switch && !is_out);
    struct member *member;
    switch (record->type) {
    case PERF_RECORD_SWITCH_CPU_WIDE:
        if (is_out)
            take_switch(slices, lane, thread->tid);
        break;
    case PERF_RECORD_FORK:
        thread_table_fork(slices->thread_table, task->parent_tid, task->pid, task->tid,
                          task->time_ns);
        break;
    case PERF_RECORD_EXIT:
        thread_table_exit(slices->thread_table, task->tid);
        break;
    case PERF_RECORD_COMM:
        thread_table_name(slices->thread_table, thread->pid, thread->tid, thread->text,
                          record->misc & PERF_RECORD_MISC_COMM_EXEC);
        break;
    case PERF_RECORD_MMAP:
        if ((member = thread_table_find(slices->thread_table, thread->tid)))
            member->unloaded = false;
        break;
    default:
        break;
    }
}

/* Whether it has a record from before `horizon`. */
static bool is_due(struct lane *lane, uint64_t horizon)
{
    const struct perf_event_header *record = ring_peek(lane->ring);
    if (!record)
        return false;
    lane->next_ns = record->type == PERF_RECORD_SAMPLE ? ((const struct sample *)record)->time_ns
                                                       : trailer_of(record)->time_ns;
    return lane->next_ns <= horizon;
}

static void sift(struct lane **heap, size_t n, size_t at)
{
    for (size_t child; (child = 2 * at + 1) < n; at = child) {
        child += child + 1 < n && heap[child + 1]->next_ns < heap[child]->next_ns;
        if (heap[at]->next_ns <= heap[child]->next_ns)
            break;
        struct lane *parent = heap[at];
        heap[at] = heap[child];
        heap[child] = parent;
    }
}

/* In order of time, since a thread can be born on one CPU and run on another. What led to a record
 * from before the horizon had been written by then, so nothing that matters is passed over. */
static void digest_until(struct slices *slices, uint64_t horizon)
{
    size_t n = 0;
    for (size_t i = 0; i < slices->n_lanes; i++) {
        struct lane *lane = slices->lanes[i];
        lane->brimming = ring_used(lane->ring) + RECORD_SIZE_MAX > lane->ring->size;
        if (is_due(lane, horizon))
            slices->heap[n++] = lane;
    }
    for (size_t at = n / 2; at-- > 0;)
        sift(slices->heap, n, at);
    while (n > 0) {
        struct lane *lane = slices->heap[0];
        take(slices, lane, ring_next(lane->ring));
        if (!is_due(lane, horizon)) {
            slices->heap[0] = slices->heap[--n];
            /* What the other CPUs say from here on may follow something that this one dropped. */
            slices->thread_table->suspect |= lane->brimming && slices->thread_table->guarded;
        }
        sift(slices->heap, n, 0);
    }
    /* The kernel tells of a loss only with its next record, which may be long in coming. */
    for (size_t i = 0; i < slices->n_lanes; i++)
        if (slices->lanes[i]->brimming)
            lose(slices, slices->lanes[i]);
}

void slices_digest(struct slices *slices)
{
    digest_until(slices, monotonic_ns());
}

void slices_restart(struct slices *slices)
{
    for (size_t i = 0; i < slices->n_lanes; i++) {
        struct lane *lane = slices->lanes[i];
        if (lane->disturbed_ns == UINT64_MAX)
            source_restart(lane->source, lane->row);
        uint64_t latest = lane->source->rows[lane->row].disturbed_ns;
        if (latest != lane->restarted_ns)
            lane->disturbed_ns = lane->restarted_ns = latest;
    }
}

static bool read_lane(struct lane *lane)
{
    const struct part *part = lane->source->part;
    const int *fds = &lane->source->fds[lane->row * part->n_counters];
    for (const struct part_group *g = part->groups; g < part->groups + part->n_groups; g++)
        if (group_read(&fds[g->first], g->n, &lane->readings[g->first]) < 0)
            return false;
    return true;
}

/* A CPU that has switched since it was read has been counted up to that switch, which is further.
 */
static void cut_lane(struct slices *slices, struct lane *lane, uint64_t read_ns, bool afresh)
{
    const struct part *part = lane->source->part;
    if (!lane->was_read || lane->readings->running <= lane->groups->running)
        return;
    /* The reading may be from before that task left, and so cannot be where its counts end. */
    if (lane->mixed_ns >= read_ns)
        return;
    /* With its owner unknown the stretch waits, for the next record will name it. */
    if (lane->current == UNKNOWN_TID && !afresh && !lane->groups->stale)
        return;
    for (size_t g = 0; g < part->n_groups; g++) {
        const struct reading *readings = &lane->readings[part->groups[g].first];
        uint64_t values[COUNTERS_OF_PART_MAX];
        for (size_t i = 0; i < part->groups[g].n; i++)
            values[i] = readings[i].value;
        advance(slices, lane, g, readings->enabled, readings->running, values);
    }
}

static uint64_t read_lanes(struct slices *slices)
{
    for (size_t i = 0; i < slices->n_lanes; i++)
        slices->lanes[i]->was_read = read_lane(slices->lanes[i]);
    return monotonic_ns();
}

uint64_t slices_cut(struct slices *slices, bool afresh)
{
    uint64_t started = monotonic_ns(), usual = slices->reading_ns, now = read_lanes(slices);
    /* Held up on the way, it may have readings from long before the time that it gives them. */
    slices->reading_ns = now - started;
    if (slices->reading_ns > 2 * usual + HOLD_UP_NS)
        now = read_lanes(slices);
    digest_until(slices, now);
    for (size_t i = 0; i < slices->n_lanes; i++) {
        struct lane *lane = slices->lanes[i];
        cut_lane(slices, lane, started, afresh);
        if (lane->disturbed_ns < started && lane->groups->running >= lane->readings->running)
            lane->disturbed_ns = 0;
        /* A CPU that has gone offline cannot be read, but runs nobody either. */
        if (!lane->was_read && earner(slices, lane))
            slices->thread_table->flaws |= FLAW_UNREADABLE;
        for (size_t g = 1; g < lane->source->part->n_groups; g++) {
            /* A group that came on since it was read stays suspect for one more tick. */
            unsigned switchings = switchings_of(lane, g);
            lane->groups[g].was_on =
                is_on(lane, g) && (afresh || switchings == lane->groups[g].switchings);
            lane->groups[g].switchings = switchings;
        }
    }
    return now;
}
