#include "daemon/fast/slices.h"

#include "record/scale.h"
#include "util/clock.h"

#define UNKNOWN_TID (-1) /* as the kernel also calls a task that has been reaped */
#define HOLD_UP_NS (25 * NS_PER_US)
#define RECORD_SIZE_MAX 8192 /* a mapping's, with its path */

struct cpu_group {
    uint64_t enabled, running;
    bool stale;   /* its next difference spans a switch at which it was not read */
    bool sampled; /* at the switch that is under way */
    bool was_on;
    unsigned switchings; /* by the multiplexer, before the last cut */
};

/* One CPU. */
struct slice_cpu {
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
    bool nearly_full;
    bool was_read;
    int *counters;            /* by event, or -1 */
    uint64_t *values;         /* by counter: as last accounted for */
    struct reading *readings; /* by counter: at a cut */
    struct cpu_group *groups;
};

struct sample {
    struct sample_start start;
    /* A trigger's only. */
    uint64_t n, enabled, running;
    uint64_t values[];
};

struct switch_record {
    struct perf_event_header header;
    pid_t next_pid, next_tid;
};

static void cpu_free(struct slice_cpu *cpu)
{
    free(cpu->counters);
    free(cpu->values);
    free(cpu->readings);
    free(cpu->groups);
    free(cpu);
}

static void make_stale(struct slice_cpu *cpu)
{
    for (size_t g = 0; g < cpu->source->part->n_groups; g++)
        cpu->groups[g].stale = true;
}

static void forget(struct slice_cpu *cpu)
{
    cpu->current = UNKNOWN_TID;
    make_stale(cpu);
}

static struct slice_cpu *cpu_new(const struct cursor *cursor, size_t row, size_t n_events)
{
    const struct part *part = cursor->source->part;
    struct slice_cpu *cpu = malloc(sizeof(*cpu));
    *cpu = (struct slice_cpu){
        .source = cursor->source,
        .row = row,
        .ring = &cursor->source->switches->rings[row],
        .counters = array_new(n_events, sizeof(int)),
        .values = array_new(part->n_counters, sizeof(uint64_t)),
        .readings = array_new(part->n_counters, sizeof(struct reading)),
        .groups = array_new(part->n_groups, sizeof(struct cpu_group)),
    };
    /* Only the trigger is sure to have counted the very switch at which it fires. */
    int trigger = (int)part->groups[0].n - 1, twin = part_find(part, &part->counters[trigger]);
    for (size_t e = 0; e < n_events; e++)
        cpu->counters[e] = cursor->counters[e] == twin ? trigger : cursor->counters[e];
    forget(cpu);
    return cpu;
}

void slices_add(struct slices *slices, const struct cursor *cursor)
{
    size_t n = slices->n_cpus + cursor->source->n_rows;
    slices->cpus = reallocarray(slices->cpus, n + 1, sizeof(struct slice_cpu *));
    slices->heap = reallocarray(slices->heap, n + 1, sizeof(struct slice_cpu *));
    for (size_t row = 0; row < cursor->source->n_rows; row++)
        slices->cpus[slices->n_cpus++] = cpu_new(cursor, row, slices->table->plan->list.n);
}

void slices_destroy(struct slices *slices)
{
    for (size_t i = 0; i < slices->n_cpus; i++)
        cpu_free(slices->cpus[i]);
    free(slices->cpus);
    free(slices->heap);
}

static struct counted_thread *thread_on(const struct slices *slices, const struct slice_cpu *cpu)
{
    struct counted_thread *thread = thread_table_find(slices->table, cpu->current);
    return thread && !thread->held && !slices->table->suspect ? thread : NULL;
}

static bool is_in(const struct slice_cpu *cpu, size_t event, size_t group)
{
    const struct part_group *g = &cpu->source->part->groups[group];
    return cpu->counters[event] >= (int)g->first && cpu->counters[event] < (int)(g->first + g->n);
}

static void disturb(const struct slices *slices, const struct slice_cpu *cpu,
                    struct counted_thread *thread, size_t group)
{
    for (size_t e = 0; thread && e < slices->table->plan->list.n; e++)
        thread->counts[e].disturbed |= is_in(cpu, e, group);
}

/* The multiplexer switches groups from the loop, at any time. */
static unsigned switchings_of(const struct slice_cpu *cpu, size_t group)
{
    return __atomic_load_n(&source_mux_state(cpu->source, cpu->row, group)->switchings,
                           __ATOMIC_ACQUIRE);
}

static bool is_on(const struct slice_cpu *cpu, size_t group)
{
    return __atomic_load_n(&source_mux_state(cpu->source, cpu->row, group)->state,
                           __ATOMIC_RELAXED) == MUX_ON;
}

/* The software group is the clock for all the others. */
static void credit_time(const struct slices *slices, const struct slice_cpu *cpu,
                        struct counted_thread *thread, uint64_t ns)
{
    for (size_t e = 0; e < slices->table->plan->list.n; e++)
        thread->counts[e].enabled += cpu->counters[e] >= 0 ? ns : 0;
    for (size_t g = 1; g < cpu->source->part->n_groups; g++)
        if (!cpu->groups[g].was_on || cpu->groups[g].switchings != switchings_of(cpu, g))
            disturb(slices, cpu, thread, g);
}

/* A count can be ahead of its time here, so one that stands still proves nothing. */
static void check_bounds(struct slice_cpu *cpu, const struct part_group *shape, uint64_t enabled,
                         const uint64_t *values)
{
    for (size_t i = 0; shape->kind == GROUP_CORE && i < shape->n; i++)
        if (bound_is_broken(part_bound(cpu->source->part, shape->first + i),
                            &(struct reading){.value = cpu->values[shape->first + i]},
                            &(struct reading){.value = values[i], .enabled = enabled}))
            cpu->disturbed_ns = UINT64_MAX;
}

/* Moves a group on to a reading that was taken while the present thread ran. */
static void advance(struct slices *slices, struct slice_cpu *cpu, size_t g, uint64_t enabled,
                    uint64_t running, const uint64_t *values)
{
    const struct part_group *shape = &cpu->source->part->groups[g];
    struct cpu_group *group = &cpu->groups[g];
    struct counted_thread *thread = thread_on(slices, cpu);
    enabled = scale_step(&group->enabled, enabled);
    running = scale_step(&group->running, running);
    check_bounds(cpu, shape, enabled, values);
    if (g > 0 && (group->stale || enabled > running))
        disturb(slices, cpu, thread, g);
    if (g == 0) {
        slices->mixed += thread && cpu->mixed;
        cpu->mixed = cpu->lost = false;
    }
    if (group->stale)
        thread = NULL;
    if (thread && g == 0)
        credit_time(slices, cpu, thread, running);
    for (size_t e = 0; thread && e < slices->table->plan->list.n; e++) {
        if (!is_in(cpu, e, g))
            continue;
        uint64_t before = cpu->values[cpu->counters[e]];
        thread->counts[e].count +=
            scale_step(&before, values[(size_t)cpu->counters[e] - shape->first]);
        thread->counts[e].running += running;
        if (cpu->disturbed_ns && shape->kind == GROUP_CORE) {
            thread->counts[e].spoiled = true;
            slices->table->flaws |= FLAW_DISTURBED;
        }
    }
    for (size_t i = 0; i < shape->n; i++)
        scale_step(&cpu->values[shape->first + i], values[i]);
    group->stale = false;
}

/* The present task has left with no reading. Its counts cannot be told from the next one's. */
static void miss_switch(struct slices *slices, struct slice_cpu *cpu)
{
    cpu->mixed = !cpu->lost;
    slices->mixed += cpu->mixed && thread_on(slices, cpu);
    cpu->mixed_ns = cpu->next_ns;
    make_stale(cpu);
}

/* Every record names the task that was running when it was written. Within a process that can
 * change with no switch, since a thread that execs trades ids with the first. */
static void note_running(struct slices *slices, struct slice_cpu *cpu, pid_t pid, pid_t tid,
                         bool switched_in)
{
    if (tid == UNKNOWN_TID || tid == cpu->current)
        return;
    const struct counted_thread *thread = thread_table_find(slices->table, cpu->current);
    bool may_be_same = cpu->current == UNKNOWN_TID || (thread && thread->id.pid == pid);
    if (switched_in || !may_be_same)
        miss_switch(slices, cpu);
    cpu->current = tid;
}

static void take_sample(struct slices *slices, struct slice_cpu *cpu, const struct sample *sample)
{
    const struct part *part = cpu->source->part;
    const uint64_t *ids = &cpu->source->switches->ids[cpu->row * part->n_groups];
    note_running(slices, cpu, sample->start.pid, sample->start.tid, false);
    for (size_t g = 0; g < part->n_groups; g++) {
        if (ids[g] != sample->start.id || sample->n != part->groups[g].n)
            continue;
        advance(slices, cpu, g, sample->enabled, sample->running, sample->values);
        cpu->groups[g].sampled = true;
    }
}

static void take_switch(struct slices *slices, struct slice_cpu *cpu, pid_t next)
{
    struct counted_thread *thread = thread_table_find(slices->table, cpu->current);
    if (!cpu->groups->sampled)
        miss_switch(slices, cpu);
    for (size_t g = 0; g < cpu->source->part->n_groups; g++) {
        struct cpu_group *group = &cpu->groups[g];
        group->stale |= !group->sampled;
        if (!group->sampled)
            disturb(slices, cpu, thread, g);
        group->sampled = false;
    }
    if (thread && thread->exiting)
        thread_table_end(slices->table, thread);
    cpu->current = next == UNKNOWN_TID ? 0 : next;
}

static void lose(struct slices *slices, struct slice_cpu *cpu)
{
    slices->lost = cpu->lost = true;
    slices->table->suspect = slices->table->guarded;
    forget(cpu);
}

static void take(struct slices *slices, struct slice_cpu *cpu,
                 const struct perf_event_header *record)
{
    if (record->type == PERF_RECORD_SAMPLE) {
        take_sample(slices, cpu, (const struct sample *)record);
        return;
    }
    if (record->type == PERF_RECORD_LOST)
        lose(slices, cpu);
    bool is_switch = record->type == PERF_RECORD_SWITCH_CPU_WIDE;
    bool is_out = record->misc & PERF_RECORD_MISC_SWITCH_OUT;
    note_running(slices, cpu, sample_id_of(record)->pid, sample_id_of(record)->tid,
                 is_switch && !is_out);
    if (!is_switch) {
        struct task_event event = task_event_decode(record);
        thread_table_apply(slices->table, &event, cpu->next_ns);
    } else if (is_out) {
        take_switch(slices, cpu, ((const struct switch_record *)record)->next_tid);
    }
}

/* Whether it has a record from before `horizon`. */
static bool is_due(struct slice_cpu *cpu, uint64_t horizon)
{
    const struct perf_event_header *record = ring_peek(cpu->ring);
    if (!record)
        return false;
    cpu->next_ns = sample_time(record);
    return cpu->next_ns <= horizon;
}

static void sift(struct slice_cpu **heap, size_t n, size_t at)
{
    for (size_t child; (child = 2 * at + 1) < n; at = child) {
        child += child + 1 < n && heap[child + 1]->next_ns < heap[child]->next_ns;
        if (heap[at]->next_ns <= heap[child]->next_ns)
            break;
        struct slice_cpu *parent = heap[at];
        heap[at] = heap[child];
        heap[child] = parent;
    }
}

/* In order of time, since a thread can be born on one CPU and run on another. What led to a record
 * from before the horizon had been written by then, so nothing that matters is passed over. */
static void read_until(struct slices *slices, uint64_t horizon)
{
    size_t n = 0;
    for (size_t i = 0; i < slices->n_cpus; i++) {
        struct slice_cpu *cpu = slices->cpus[i];
        cpu->nearly_full = ring_used(cpu->ring) + RECORD_SIZE_MAX > cpu->ring->size;
        if (is_due(cpu, horizon))
            slices->heap[n++] = cpu;
    }
    for (size_t at = n / 2; at-- > 0;)
        sift(slices->heap, n, at);
    while (n > 0) {
        struct slice_cpu *cpu = slices->heap[0];
        take(slices, cpu, ring_next(cpu->ring));
        if (!is_due(cpu, horizon)) {
            slices->heap[0] = slices->heap[--n];
            /* What the other CPUs say from here on may follow something that this one dropped. */
            slices->table->suspect |= cpu->nearly_full && slices->table->guarded;
        }
        sift(slices->heap, n, 0);
    }
    /* The kernel tells of a loss only with its next record, which may be long in coming. */
    for (size_t i = 0; i < slices->n_cpus; i++)
        if (slices->cpus[i]->nearly_full)
            lose(slices, slices->cpus[i]);
}

void slices_read(struct slices *slices)
{
    read_until(slices, monotonic_ns());
}

void slices_restart(struct slices *slices)
{
    for (size_t i = 0; i < slices->n_cpus; i++) {
        struct slice_cpu *cpu = slices->cpus[i];
        if (cpu->disturbed_ns == UINT64_MAX)
            source_restart(cpu->source, cpu->row);
        uint64_t latest = cpu->source->rows[cpu->row].disturbed_ns;
        if (latest != cpu->restarted_ns)
            cpu->disturbed_ns = cpu->restarted_ns = latest;
    }
}

static bool read_cpu(struct slice_cpu *cpu)
{
    const struct part *part = cpu->source->part;
    const int *fds = &cpu->source->fds[cpu->row * part->n_counters];
    for (const struct part_group *g = part->groups; g < part->groups + part->n_groups; g++)
        if (group_read(&fds[g->first], g->n, &cpu->readings[g->first]) < 0)
            return false;
    return true;
}

/* A CPU that has switched since it was read has been counted up to that switch, which is further.
 */
static void cut_cpu(struct slices *slices, struct slice_cpu *cpu, uint64_t read_ns, bool afresh)
{
    const struct part *part = cpu->source->part;
    if (!cpu->was_read || cpu->readings->running <= cpu->groups->running)
        return;
    /* The reading may be from before that task left, and so cannot be where its counts end. */
    if (cpu->mixed_ns >= read_ns)
        return;
    /* With its owner unknown the stretch waits, for the next record will name it. */
    if (cpu->current == UNKNOWN_TID && !afresh && !cpu->groups->stale)
        return;
    for (size_t g = 0; g < part->n_groups; g++) {
        const struct reading *readings = &cpu->readings[part->groups[g].first];
        uint64_t values[COUNTERS_OF_PART_MAX];
        for (size_t i = 0; i < part->groups[g].n; i++)
            values[i] = readings[i].value;
        advance(slices, cpu, g, readings->enabled, readings->running, values);
    }
}

static uint64_t read_cpus(struct slices *slices)
{
    for (size_t i = 0; i < slices->n_cpus; i++)
        slices->cpus[i]->was_read = read_cpu(slices->cpus[i]);
    return monotonic_ns();
}

uint64_t slices_cut(struct slices *slices, bool afresh)
{
    uint64_t started = monotonic_ns(), usual = slices->reading_ns, now = read_cpus(slices);
    /* Held up on the way, it may have readings from long before the time that it gives them. */
    slices->reading_ns = now - started;
    if (slices->reading_ns > 2 * usual + HOLD_UP_NS)
        now = read_cpus(slices);
    read_until(slices, now);
    for (size_t i = 0; i < slices->n_cpus; i++) {
        struct slice_cpu *cpu = slices->cpus[i];
        cut_cpu(slices, cpu, started, afresh);
        if (cpu->disturbed_ns < started && cpu->groups->running >= cpu->readings->running)
            cpu->disturbed_ns = 0;
        /* A CPU that has gone offline cannot be read, but runs nobody either. */
        if (!cpu->was_read && thread_on(slices, cpu))
            slices->table->flaws |= FLAW_UNREADABLE;
        for (size_t g = 1; g < cpu->source->part->n_groups; g++) {
            /* A group that came on since it was read stays suspect for one more tick. */
            unsigned switchings = switchings_of(cpu, g);
            cpu->groups[g].was_on =
                is_on(cpu, g) && (afresh || switchings == cpu->groups[g].switchings);
            cpu->groups[g].switchings = switchings;
        }
    }
    return now;
}
