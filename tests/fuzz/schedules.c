/* Conservation, on the whole daemon. The input is "SEED [N]": N random schedules, from that seed
 * on.
 *
 * The system and a job are watched through ticks, multiplexing, pauses, hotplug, a subscriber that
 * stalls, and restarts, some from a state that is older than the log. In each sink the records must
 * add up to the summary. That must have every page fault, and since hardware events occur at a
 * steady rate, their estimates must be the truth too, unless it says that it is incomplete. */
#include <sys/socket.h>

#include "daemon/server/connection.h"
#include "tests/fuzz/model.h"
#include "tests/fuzz/rig.h"
#include "tests/fuzz/store.h"
#include "tests/fuzz/targets.h"
#include "tests/unit/unit.h"

#define STEPS 40
#define JOB_CPUS 2

/* Three are over the budget, and take turns. The nth occurs n times in a nanosecond. */
static const char *const hardware[] = {"cycles", "instructions", "branches"};

struct truth {
    char watch[WATCH_ID_LENGTH + 1];
    uint64_t faults;
    uint64_t ns;
};

struct schedule {
    struct rig rig;
    struct rng rng;
    size_t n_steps;
    struct truth system, job;
    struct cpuset online;
    bool pauses, hotplugs; /* a schedule with neither has complete summaries */
    bool paused;
    struct buffer older_state; /* that a crash could leave */
    struct buffer older_store;
    bool finished;
};

static void let_time_pass(struct schedule *schedule)
{
    CPUSET_FOREACH(cpu, &schedule->online) {
        uint64_t faults = rng_magnitude(&schedule->rng, 40),
                 ns = 1000 + rng_magnitude(&schedule->rng, 30);
        uint64_t running = rng_below(&schedule->rng, 2) ? ns : 1 + rng_below(&schedule->rng, ns);
        script_elapse(cpu, ns, running);
        script_count(cpu, "faults", faults);
        for (size_t i = 0; i < ARRAY_SIZE(hardware); i++)
            script_count(cpu, hardware[i], (i + 1) * running);
        schedule->system.faults += faults;
        schedule->system.ns += ns;
        schedule->job.faults += cpu < JOB_CPUS ? faults : 0;
        schedule->job.ns += cpu < JOB_CPUS ? ns : 0;
    }
}

static void write_online(const struct cpuset *online)
{
    AUTO_BUFFER struct buffer list = {0};
    cpuset_format(online, &list);
    script_file("sys/devices/system/cpu/online", buffer_text(&list));
}

static void plug(struct schedule *schedule)
{
    int cpu = 1 + (int)rng_below(&schedule->rng, MODEL_CPUS - 1);
    bool leaves = cpuset_has(&schedule->online, cpu);
    (leaves ? cpuset_remove : cpuset_add)(&schedule->online, cpu);
    if (leaves)
        script_unplug(cpu);
    write_online(&schedule->online);
    struct hotplug *hotplug = &schedule->rig.service.daemon.scheduler.hotplug;
    hotplug->changed(hotplug, leaves ? cpu : -1);
}

static void stall(struct rig *rig, bool stalled)
{
    const struct connection *connection;
    LIST_FOREACH(connection, &rig->service.listener.connections, link)
        setsockopt(connection->fd, SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int));
    if (rig->user.source)
        sd_event_source_set_enabled(rig->user.source, stalled ? SD_EVENT_OFF : SD_EVENT_ON);
}

static void start(struct schedule *schedule, const char *method, const char *target)
{
    static const char *const rows[] = {"", ",'per_cpu':true", ",'per_socket':true"};
    AUTO_BUFFER struct buffer params = {0};
    buffer_printf(&params, "%s,'events':'faults,%s,%s,%s','interval_ns':%ju%s", target, hardware[0],
                  hardware[1], hardware[2],
                  (uintmax_t)(2 * NS_PER_MS << rng_below(&schedule->rng, 4)),
                  rows[rng_below(&schedule->rng, ARRAY_SIZE(rows))]);
    rig_call(&schedule->rig.admin, method, buffer_text(&params));
}

static void call_on(struct client *client, const char *method, const char *watch)
{
    char params[64];
    snprintf(params, sizeof(params), "'watch':'%s'", watch);
    rig_call(client, method, params);
}

/* Returns false for a restart. */
static bool do_anything(struct schedule *schedule)
{
    struct rig *rig = &schedule->rig;
    uint64_t choice = rng_below(&schedule->rng, 20);
    let_time_pass(schedule);
    if (rig->user.fd < 0) {
        rig->user.admin = true;
        call_on(&rig->user, "watch.subscribe", schedule->system.watch);
    } else if (choice < 2 && schedule->pauses) {
        buffer_clear(&schedule->older_state);
        rig_call(&rig->admin, schedule->paused ? "pause.stop" : "pause.start",
                 !schedule->paused && choice == 0 ? "'job':'1'" : "");
        schedule->paused = !schedule->paused;
    } else if (choice < 4 && schedule->hotplugs) {
        buffer_clear(&schedule->older_state);
        plug(schedule);
    } else if (choice == 4) {
        scratch_read(RIG_STATE, &schedule->older_state);
        buffer_clear(&schedule->older_store);
        store_describe(&schedule->older_store);
    } else if (choice == 5) {
        stall(rig, false);
        return false;
    } else if (choice < 9) {
        stall(rig, choice > 6);
    } else {
        rig_wait(rig, rng_below(&schedule->rng, 6 * NS_PER_MS));
    }
    return true;
}

static bool step(struct rig *rig)
{
    struct schedule *schedule = CONTAINER_OF(rig, struct schedule, rig);
    expect(!json_object_get(rig->admin.reply, "error") &&
           !json_object_get(rig->user.reply, "error"));
    switch (schedule->n_steps++) {
    case 0:
        start(schedule, "watch.start", "'system':true,'detach':true");
        return true;
    case 1:
        memcpy(schedule->system.watch, rig->watch, sizeof(rig->watch));
        start(schedule, "job.start", "'job':'1'");
        return true;
    case 2:
        memcpy(schedule->job.watch, rig->watch, sizeof(rig->watch));
        return true;
    case STEPS:
        call_on(&rig->admin, "watch.stop", schedule->system.watch);
        return true;
    case STEPS + 1:
        stall(rig, false);
        rig_call(&rig->admin, "job.stop", "'job':'1'");
        return true;
    case STEPS + 2:
        schedule->finished = true;
        return false;
    default:
        return do_anything(schedule);
    }
}

static void check_summary(const json_t *streams, const struct truth *truth)
{
    const json_t *summary = json_object_get(json_object_get(streams, truth->watch), "summary");
    const json_t *totals = json_object_get(summary, "totals");
    bool holds = summary && json_get_u64(totals, "faults") == truth->faults, excused = false;
    size_t i;
    const json_t *reason;
    json_array_foreach(json_object_get(summary, "incomplete"), i, reason)
        excused |= streq(json_string_value(reason), "paused") ||
                   streq(json_string_value(reason), "not-scheduled");
    for (i = 0; i < ARRAY_SIZE(hardware); i++) {
        uint64_t total = json_get_u64(totals, hardware[i]), real = (i + 1) * truth->ns;
        holds &= total == real || (excused && total < real);
    }
    if (!holds)
        fuzz_fail("%ju faults occurred in %ju ns, and the summary is %s", (uintmax_t)truth->faults,
                  (uintmax_t)truth->ns, json_dumps(summary, JSON_COMPACT) ?: "missing");
}

/* The state is written when sources change, as when an unplugged CPU has been read for the last
 * time. So a crash leaves none that is older than that. */
static void be_away(struct schedule *schedule)
{
    AUTO_BUFFER struct buffer store = {0};
    store_describe(&store);
    if (schedule->older_state.size > 0 &&
        streq(buffer_text(&store), buffer_text(&schedule->older_store)))
        scratch_write(RIG_STATE, schedule->older_state.data, schedule->older_state.size);
    buffer_clear(&schedule->older_state);
    let_time_pass(schedule);
}

static void run_one(uint64_t seed)
{
    struct schedule schedule = {
        .rig = {.step = step, .config = "subscriber_queue = 4K"},
        .rng = {seed},
        .online = {{(1 << MODEL_CPUS) - 1}},
        .pauses = seed & 1,
        .hotplugs = seed & 2,
    };
    const struct cpuset all = schedule.online;
    buffer_clear(fuzz_messages());
    buffer_printf(fuzz_messages(), "The seed is %ju.\n", (uintmax_t)seed);
    alarm(PATIENCE_S);
    rig_begin(true);
    while (!schedule.finished) {
        expect(rig_run(&schedule.rig));
        if (!schedule.finished)
            be_away(&schedule);
    }
    buffer_free(&schedule.older_state);
    buffer_free(&schedule.older_store);
    rig_end();
    write_online(&all);
    json_auto_t *streams = rig_check_files();
    check_summary(streams, &schedule.system);
    check_summary(streams, &schedule.job);
}

static void run(char *text, UNUSED size_t size)
{
    uint64_t seed = strtoull(text, &text, 10), n = strtoull(text, NULL, 10);
    for (uint64_t i = 0; i < MAX(n, 1); i++)
        run_one(seed + i);
}

const struct target target_schedules = {"schedules", run, false};
