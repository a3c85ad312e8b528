/* What the kernel keeps for each task: I/O, programs, and what the memory collector
 * needs. Cgroups and process trees have a collector each, so that no user's /proc holds up a job.
 */
#include "daemon/collect/tasks/polling.h"
#include "daemon/collect/tasks/tracker.h"
#include "util/clock.h"
#include "util/json_write.h"

enum {
    N_IO = TASK_COUNTS - COUNT_READ_BYTES, /* those come first, in their own order */
    USER = N_IO,
    SYSTEM,
    MEMORY,
};

static const struct measurement measurements[] = {
    {"io.read_bytes", MEASUREMENT_SUM, .title = "Read"},
    {"io.write_bytes", MEASUREMENT_SUM, .title = "Written"},
    {"io.read_calls", MEASUREMENT_SUM, .title = "Calls to read"},
    {"io.write_calls", MEASUREMENT_SUM, .title = "Calls to write"},
    {"io.storage_read_bytes", MEASUREMENT_SUM, .title = "Read from storage"},
    {"io.storage_write_bytes", MEASUREMENT_SUM, .title = "Written for storage"},
};

static const char *const assists[] = {"cpu.user_ns", "cpu.system_ns", MEMORY_OF_TASKS_ASSISTS,
                                      NULL};

struct state {
    uint64_t since_ns;  /* its first round of looks */
    uint64_t looked_ns; /* and its latest */
    struct program_table programs;
    struct memory_of_tasks memory;

    uint64_t watch; /* see struct task_reading; 0 until the first round. It is not saved */
};

/* The looks at one watch's targets. */
struct round {
    uint64_t now_ns;
    struct map programs;
    bool failed;
};

static void give_io(struct look *look, const struct task_reading *reading)
{
    for (size_t i = 0; i < N_IO; i++) {
        if (reading->no_io)
            look_unknown(look, i, reading->no_io);
        else
            look_set(look, i, reading->counts[COUNT_READ_BYTES + i]);
        look->values[i].at_least = reading->io_at_least;
    }
}

/* Neither part may shrink. */
static void give_cpu(struct look *look, const struct task_reading *reading)
{
    uint64_t cpu_ns = reading->counts[COUNT_CPU_NS];
    uint64_t system_ns = MIN(reading->system_ns, cpu_ns - look->values[USER].before);
    look_set(look, USER, cpu_ns - system_ns);
    look_set(look, SYSTEM, system_ns);
    for (size_t i = USER; i <= SYSTEM; i++) {
        look->values[i].at_least = reading->cpu_at_least;
        if (!reading->has_cpu)
            look_unknown(look, i, "the process had gone before it was read");
    }
}

static void read_target(struct look *look, struct state *state, struct round *round)
{
    struct task_reading reading = {
        .look = look,
        .watch = state->watch,
        .first = look->first || state->programs.n == 0,
        .since_ns = state->since_ns,
        .before_ns = state->looked_ns,
        .now_ns = round->now_ns,
        .programs = &round->programs,
    };
    for (size_t i = 0; i < N_IO; i++)
        reading.counts[COUNT_READ_BYTES + i] = look->values[i].before;
    if (look->target.is_process) {
        reading.system_ns = look->values[SYSTEM].before;
        reading.counts[COUNT_CPU_NS] = look->values[USER].before + reading.system_ns;
    }
    if (look->target.is_process || !tracker_read(&reading))
        polling_read(&reading);
    if (look->last && look->target.whole && reading.start_ticks && tracker_read_tree(&reading))
        program_table_restart(&state->programs, &round->programs);

    AUTO_BUFFER struct buffer processes = reading.processes;
    state->programs.sampled |= reading.programs_sampled || reading.failure;
    if (reading.failure) {
        for (size_t i = 0; i < (look->target.is_process ? MEMORY : N_IO); i++)
            look_unknown(look, i, reading.failure);
        look_unknown(look, MEMORY + MEMORY_NEEDED, reading.failure);
        round->failed = true;
        return;
    }
    give_io(look, &reading);
    if (look->target.is_process)
        give_cpu(look, &reading);
    struct process_memory *all = (struct process_memory *)processes.data;
    size_t n = processes.size / sizeof(*all);
    memory_of_tasks_read(look, MEMORY, &state->memory, all, n, reading.exits_seen);
}

static void end_round(const struct look *look, struct state *state, struct round *round)
{
    state->looked_ns = round->now_ns;
    /* After a round that lacks a target, the next would take all of that one's for new. */
    if (round->failed)
        map_free(&round->programs, free);
    else
        program_table_add(&state->programs, &round->programs, look->target.whole);
    round->failed = false;
}

/* From before the walk, so that no process is given both as living and as ended. */
static _Thread_local uint64_t prepared_ns;

static void prepare(const struct look *looks, size_t n)
{
    prepared_ns = monotonic_ns();
    if (!looks->target.is_process)
        tracker_walk(looks, n);
    memory_of_tasks_prepare();
}

static void read_all(struct look *looks, size_t n)
{
    static _Thread_local uint64_t n_watches;
    struct round round = {.now_ns = prepared_ns};
    for (struct look *look = looks; look < looks + n; look++) {
        struct state *state = look->state;
        state->watch = state->watch ?: ++n_watches;
        state->since_ns = state->since_ns ?: round.now_ns;
        read_target(look, state, &round);
        if (look + 1 == looks + n || look[1].state != state)
            end_round(look, state, &round);
    }
    if (!looks->target.is_process)
        tracker_forget_walk();
}

static const char *limitation(UNUSED int cgroups, const char **remedy)
{
    if (polling_lacks_io()) {
        *remedy = "use a kernel built with CONFIG_TASK_IO_ACCOUNTING";
        return polling_lacks_io();
    }
    if (!tracker_absence())
        return NULL;
    *remedy = *tracker_absence() ? tracker_absence() : "use the BPF engine";
    return "without BPF, a job's programs are sampled, and its I/O is a lower bound";
}

static void copy(void *data)
{
    program_table_copy(&((struct state *)data)->programs);
}

static void discard(void *data)
{
    program_table_free(&((struct state *)data)->programs);
}

static void conclude(const void *data, struct buffer *out)
{
    const struct state *state = data;
    program_table_conclude(&state->programs, out);
}

static void conclude_memory(const void *data, struct buffer *out)
{
    const struct state *state = data;
    memory_of_tasks_conclude(&state->memory, out);
}

static void save(const void *data, struct buffer *out)
{
    const struct state *state = data;
    json_write_u64(out, "since_ns", state->since_ns);
    json_write_u64(out, "looked_ns", state->looked_ns);
    program_table_save(&state->programs, out);
    memory_of_tasks_save(&state->memory, out);
}

static void restore(void *data, const json_t *saved)
{
    struct state *state = data;
    state->since_ns = json_get_u64(saved, "since_ns");
    state->looked_ns = MIN(json_get_u64(saved, "looked_ns"), monotonic_ns());
    program_table_restore(&state->programs, saved);
    memory_of_tasks_restore(&state->memory, saved);
}

#define COLLECTOR(name)                                                                       \
    name, measurements, ARRAY_SIZE(measurements),                                             \
        .read_all = read_all, .assists = assists, .prepare = prepare,                         \
        .size = sizeof(struct state), .copy = copy, .discard = discard, .conclude = conclude, \
        .conclude_memory = conclude_memory, .save = save, .restore = restore

const struct collector collector_tasks = {COLLECTOR("tasks"), .limitation = limitation};
const struct collector collector_tree = {COLLECTOR("tree"), .of_processes = true,
                                         .stands_in = true};
