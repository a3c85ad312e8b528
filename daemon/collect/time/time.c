/* Where a target's time goes, on a CPU and off it. Cgroups and process trees have a collector each,
 * so that no user's /proc holds up a job. */
#include <stdio.h>

#include "daemon/collect/time/bpf_sampler.h"
#include "daemon/collect/time/launches.h"
#include "daemon/collect/time/perf_sampler.h"
#include "daemon/collect/time/static_runtimes.h"
#include "daemon/collect/time/tickless.h"
#include "daemon/collect/time/timeline.h"
#include "util/clock.h"
#include "util/json_write.h"

/* A target that keeps a CPU busy gets this many looks in a time as long as its age, so its shares
 * are equally sure whenever it ends. One that is idle gets fewer. */
#define LOOKS_WHEN_BUSY 100
#define LOOKS_WHEN_IDLE 5
#define PACE_MIN_NS (50 * NS_PER_MS)

enum {
    BLOCKED,
    FIRST_CLASS,
    QUEUED = FIRST_CLASS + TIME_CLASSES,
    GPU_ASLEEP,
    FILES,
    SAMPLES,
    STALLED,
};

static const struct measurement measurements[] = {
    [BLOCKED] = {"io.blocked_ns", MEASUREMENT_SUM, .title = "Threads blocked"},
    {"time.computing_ns", MEASUREMENT_SUM, .title = "CPU time computing"},
    {"time.kernel_ns", MEASUREMENT_SUM, .title = "CPU time in the kernel for the program"},
    {"time.mpi_ns", MEASUREMENT_SUM, .title = "CPU time in MPI"},
    {"time.openmp_ns", MEASUREMENT_SUM, .title = "CPU time waiting in OpenMP"},
    {"time.gpu_ns", MEASUREMENT_SUM, .title = "CPU time waiting for a GPU"},
    {"time.unknown_ns", MEASUREMENT_SUM, .title = "CPU time not sampled"},
    [QUEUED] = {"time.queued_ns", MEASUREMENT_SUM, .title = "Threads waiting for a CPU"},
    [GPU_ASLEEP] = {"time.gpu_asleep_ns", MEASUREMENT_SUM, .title = "Threads asleep for a GPU"},
    [FILES] = {"time.files_ns", MEASUREMENT_SUM, .title = "Threads opening and examining files"},
    [SAMPLES] = {"time.samples", MEASUREMENT_SUM, .title = "Samples of threads"},
    [STALLED] = {"time.stalled_ns", MEASUREMENT_LEVEL, .title = "Time without progress",
                 .by_node = true},
};

static const struct time_sampler *const samplers[] = {&bpf_sampler, &perf_sampler};

struct state {
    bool found;          /* a thread, at some look */
    char unchecked[200]; /* as in a reading */
    struct static_runtimes static_runtimes;

    /* These are not saved. */
    uint64_t looked_ns;
    double activity; /* how many threads have lately run or been blocked */
    struct time_gains gains;

    struct timeline timeline; /* from here on, it stays on the loop */
    struct launches launches;
};

struct target {
    uint64_t id;
    const struct time_sampler *sampler;
    void *own;
    uint64_t looked_ns;
    struct thread_pasts pasts;
    struct target *next;
};

struct scratch {
    struct target *targets;
    struct rank_finder ranks;
    struct static_search static_search;
};

static struct scratch *scratch_of(const struct look *look)
{
    return look->scratch;
}

static struct target **find_target(const struct look *look)
{
    struct target **place = &scratch_of(look)->targets;
    while (*place && (*place)->id != look->target.id)
        place = &(*place)->next;
    if (*place)
        return place;
    *place = calloc(1, sizeof(**place));
    (*place)->id = look->target.id;
    for (size_t i = 0; !(*place)->sampler && i < ARRAY_SIZE(samplers); i++)
        (*place)->sampler = samplers[i]->serves(look) ? samplers[i] : NULL;
    return place;
}

static void drop_target(struct target **place)
{
    AUTO_FREE struct target *target = *place;
    *place = target->next;
    if (target->own)
        target->sampler->release(target->own);
    free(target->pasts.threads);
}

static void free_scratch(void *data)
{
    struct scratch *scratch = data;
    while (scratch->targets)
        drop_target(&scratch->targets);
    static_search_free(&scratch->static_search);
    rank_finder_free(&scratch->ranks);
}

/* Each sampler reads all of its targets in one call. */
static void sample(struct time_reading *readings, size_t n, const struct time_sampler *sampler)
{
    AUTO_FREE struct time_reading *some = array_new(n, sizeof(*some));
    size_t n_some = 0;
    for (size_t i = 0; i < n; i++)
        if (!readings[i].look->target.gone && (*find_target(readings[i].look))->sampler == sampler)
            some[n_some++] = readings[i];
    if (n_some > 0)
        sampler->read(some, n_some);
    for (size_t i = 0, at = 0; at < n_some; i++)
        if (readings[i].look == some[at].look)
            readings[i] = some[at++];
}

static void begin_watch(const struct look *look, uint64_t now_ns)
{
    struct state *state = look->state;
    uint64_t first_ns = look->first ? look->age_ns : 0;
    state->gains =
        (struct time_gains){.dt_ns = state->looked_ns ? now_ns - state->looked_ns : first_ns};
    state->looked_ns = now_ns;
}

static void take_reading(struct look *look, struct time_reading *reading)
{
    struct state *state = look->state;
    struct target **place = find_target(look), *target = *place;
    target->own = reading->own;
    if (!reading->failure) {
        gains_add(&state->gains, &target->pasts, reading);
        target->looked_ns = reading->now_ns;
        /* Here the reading's threads are sorted, and have their gains. */
        static_search_add(&scratch_of(look)->static_search, reading);
        tickless_check(reading);
        rank_finder_add(&scratch_of(look)->ranks, reading, state->gains.dt_ns);
    }
    if (reading->unchecked)
        snprintf(state->unchecked, sizeof(state->unchecked), "%s", reading->unchecked);
    state->found |= state->gains.n_threads > 0 || look->target.is_process;
    const char *why = reading->failure
                          ?: state->found ? NULL
                                          : "it is sampled, and no look has found a process";
    for (size_t i = 0; i < ARRAY_SIZE(measurements); i++) {
        if (why && (i < FIRST_CLASS || i >= QUEUED))
            look_unknown(look, i, why);
        else if (i == STALLED)
            look_set(look, i, 0);
        else
            look_add(look, i, 0);
        look->values[i].estimate = i != SAMPLES;
    }
    buffer_free(&reading->threads);
    if (look->last)
        drop_target(place);
}

/* The threads that a look finds waiting are taken to have waited since the one before. */
static void end_watch(struct look *look, bool has_queues)
{
    struct state *state = look->state;
    const struct time_gains *gains = &state->gains;
    static_search_end_look(&scratch_of(look)->static_search, &look->user, &state->static_runtimes);
    rank_finder_end_look(&scratch_of(look)->ranks, look);
    look->values[BLOCKED].value = gains->n_blocked * gains->dt_ns;
    look->values[GPU_ASLEEP].value = gains->n_gpu_asleep * gains->dt_ns;
    look->values[FILES].value = (uint64_t)gains->files_ns;
    look->values[QUEUED].value = gains->counts[THREAD_QUEUED_NS];
    look->values[SAMPLES].value = gains->n_samples;
    if (!has_queues)
        look_unknown(look, QUEUED, "this kernel does not time its run queues");
    double running = (double)gains->counts[THREAD_CPU_NS] / (double)MAX(gains->dt_ns, 1);
    state->activity = MAX(state->activity * 0.75,
                          running + (double)(gains->n_blocked + MIN(gains->n_changed, 1) / 4.0));
}

static void read_all(struct look *looks, size_t n)
{
    static _Thread_local int has_queues = -1;
    if (has_queues < 0)
        has_queues = access("/proc/self/schedstat", F_OK) == 0;
    uint64_t now_ns = monotonic_ns();
    AUTO_FREE struct time_reading *readings = array_new(n, sizeof(*readings));
    for (size_t i = 0; i < n; i++) {
        const struct target *target = *find_target(&looks[i]);
        readings[i] = (struct time_reading){.look = &looks[i],
                                            .before_ns = target->looked_ns,
                                            .now_ns = now_ns,
                                            .own = target->own};
    }
    for (size_t i = 0; i < ARRAY_SIZE(samplers); i++)
        sample(readings, n, samplers[i]);
    for (size_t i = 0; i < n; i++) {
        if (i == 0 || looks[i - 1].state != looks[i].state)
            begin_watch(&looks[i], now_ns);
        take_reading(&looks[i], &readings[i]);
        if (i + 1 == n || looks[i + 1].state != looks[i].state)
            end_watch(&looks[i], has_queues);
    }
}

static uint64_t pace(const void *data, uint64_t age_ns)
{
    const struct state *state = data;
    double n_looks = MAX(LOOKS_WHEN_BUSY * MIN(2 * state->activity, 1), LOOKS_WHEN_IDLE);
    return MAX((uint64_t)((double)age_ns / n_looks), PACE_MIN_NS);
}

static void take(void *data, struct look *look, struct measured *totals)
{
    struct state *state = data;
    /* No sample tells of what came before this daemon's first look. */
    if (state->gains.dt_ns == 0)
        timeline_derive(&state->timeline, totals, look->age_ns, false);
    timeline_add(&state->timeline, &state->gains, look->age_ns);
    if (look->job.suspended)
        state->timeline.progress_ns = look->age_ns;
    look->values[STALLED].value = timeline_stalled_ns(&state->timeline, look->age_ns);
    const struct buffer *gains = &scratch_of(look)->ranks.gains;
    launches_add(&state->launches, (struct rank_gain *)gains->data,
                 gains->size / sizeof(struct rank_gain), look->age_ns);
}

static void release(void *data)
{
    struct state *state = data;
    stretches_free(&state->timeline.stretches);
    launches_free(&state->launches);
}

static uint64_t derive(void *data, struct measured *totals, uint64_t age_ns, bool after_round)
{
    return timeline_derive(&((struct state *)data)->timeline, totals, age_ns, after_round);
}

static const char *limitation(UNUSED int cgroups, const char **remedy)
{
    *remedy = bpf_sampler_failure();
    return *remedy ? "BPF cannot sample where a job's time goes" : NULL;
}

static void conclude(const void *data, struct buffer *out)
{
    const struct state *state = data;
    if (state->found)
        timeline_conclude(&state->timeline, out);
    launches_write(&state->launches, false, out);
    const char *doubt = static_runtimes_doubt(&state->static_runtimes) ?: state->unchecked;
    if (*doubt)
        json_write_text(out, "time_unchecked", doubt);
}

static void save(const void *data, struct buffer *out)
{
    const struct state *state = data;
    json_write_bool(out, "found", state->found);
    json_write_text(out, "unchecked", state->unchecked);
    static_runtimes_save(&state->static_runtimes, out);
    timeline_save(&state->timeline, out);
    launches_write(&state->launches, true, out);
}

static void restore(void *data, const json_t *saved)
{
    struct state *state = data;
    state->found = json_get_bool(saved, "found");
    snprintf(state->unchecked, sizeof(state->unchecked), "%s", json_get_text(saved, "unchecked"));
    static_runtimes_restore(&state->static_runtimes, saved);
    timeline_restore(&state->timeline, saved);
    launches_restore(&state->launches, saved);
}

#define COLLECTOR(name)                                                                           \
    name, measurements, ARRAY_SIZE(measurements),                                                 \
        .read_all = read_all, .pace = pace, .size = offsetof(struct state, timeline),             \
        .loop_size = sizeof(struct state) - offsetof(struct state, timeline), .release = release, \
        .take = take, .derive = derive, .scratch_size = sizeof(struct scratch),                   \
        .free_scratch = free_scratch, .conclude = conclude, .save = save, .restore = restore

const struct collector collector_time = {COLLECTOR("time"), .limitation = limitation};
const struct collector collector_tree_time = {COLLECTOR("tree_time"), .of_processes = true,
                                              .stands_in = true};
