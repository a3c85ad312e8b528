#include "daemon/service.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include "daemon/attachments.h"
#include "daemon/base/fdstore.h"
#include "daemon/base/journal.h"
#include "daemon/base/priority.h"
#include "daemon/collect/tasks/tracker.h"
#include "daemon/collect/time/bpf_sampler.h"
#include "daemon/collect/time/libraries.h"
#include "daemon/collect/time/tickless.h"
#include "daemon/server/rights.h"
#include "daemon/source/bpf/engine.h"
#include "daemon/source/perf/perf_source.h"
#include "daemon/state/resume.h"
#include "record/ceilings.h"
#include "util/clock.h"

/* How long a stop waits for subscribers to take their summaries. */
#define LAST_OUTPUT_NS (500 * NS_PER_MS)
/* And for the state to be saved, which may first wait 2 s for the log. */
#define LAST_SAVE_NS (6 * NS_PER_S)
/* How long a watch waits for its client after a restart. */
#define GRACE_NS (30 * NS_PER_S)
#define DESCRIPTORS_MIN 96

static int list_foreign_events(void *probe, struct buffer *events)
{
    return foreign_probe_list(probe, events);
}

static int check_giving_way(const struct service *service, struct error *error)
{
    const struct daemon *daemon = &service->daemon;
    if (!daemon->scheduler.plan_cache.machine.has_pmu)
        return error_set(error, ERROR_UNAVAILABLE, "there is no hardware PMU");
    if (service->flags->private_fd >= 0)
        return error_set(error, ERROR_UNAVAILABLE, "a private daemon has no jobs");
    if (!daemon->config->give_way || daemon->config->user_max_pause_ns == 0)
        return error_set(error, ERROR_DENIED, "hpcd.conf has %s",
                         daemon->config->give_way ? "user_max_pause = 0" : "give_way = no");
    return 0;
}

static void configure_giving_way(struct service *service)
{
    struct daemon *daemon = &service->daemon;
    struct foreign_probe *probe = &service->foreign_probe;
    struct error error;
    int r = check_giving_way(service, &error);
    if (r == 0) {
        r = foreign_probe_start(probe, &daemon->scheduler.plan_cache.machine, &error)
                ?: give_way_start(&daemon->jobs.give_way, probe->fds[FOREIGN_FD_WAKE],
                                  list_foreign_events, probe, &error);
        if (r < 0)
            journal_info("jobs that want every counter will need 'hpcctl pause': %s", error.text);
    }
    if (r < 0)
        give_way_stop(&daemon->jobs.give_way, &error);
}

static void apply_limits(struct service *service)
{
    struct daemon *daemon = &service->daemon;
    daemon->quota_table.quotas = daemon->config->quotas;
    daemon->governor.budget = daemon->config->max_overhead;
    daemon->watches.looks.period_ns = daemon->config->measure_interval_ns;
    libraries_extend(TIME_COMPUTING, daemon->config->libraries.computing);
    libraries_extend(TIME_MPI, daemon->config->libraries.mpi);
    libraries_extend(TIME_OPENMP, daemon->config->libraries.openmp);
    libraries_extend(TIME_GPU, daemon->config->libraries.gpu);
    tickless_allow_sampling(daemon->config->sample_tickless);
    quiet_cpus_configure(&daemon->scheduler.quiet_cpus, daemon->config);
    scheduler_configure(&daemon->scheduler, daemon->config->budget, daemon->config->sets);
    logfile_set_limits(&daemon->log, &daemon->config->log);
    endpoint_configure(&service->endpoint);
    archive_wake_configure(&service->archive_wake, daemon->config);
    configure_giving_way(service);
}

/* What the old counters alone have seen whole becomes a job with their events. */
static void change_over(struct daemon *daemon)
{
    struct jobs *jobs = &daemon->jobs;
    if (!jobs_may_change_over(jobs))
        return;
    if (engine_ref_is_live(&jobs->engine_ref) &&
        jobs->engine_ref.counter_sets[0] != jobs->next_engine_ref.counter_sets[0]) {
        discovery_take_living(jobs);
        cgroup_removal_catch_up(&daemon->cgroup_removal);
    }
    jobs_change_over(jobs);
}

/* Whether the node is being counted, and a job would be. */
static bool is_ready(const struct daemon *daemon)
{
    const struct engine *engine = &daemon->scheduler.engine;
    return !daemon->node.next && LIST_EMPTY(&engine->pending) && engine->spares.preloading == 0;
}

static void start_counting(struct service *service, const struct standing_plans *plans)
{
    struct daemon *daemon = &service->daemon;
    if (plans->jobs)
        plan_cache_share(&daemon->scheduler.plan_cache, plans->jobs);
    /* The jobs' counters come first, so that the node can share them. */
    jobs_stand_by(&daemon->jobs, plans->jobs);
    bool for_hooks = !plans->jobs && (config_has(daemon->config, "job_events") ||
                                      config_has(daemon->config, "job_discovery"));
    spares_prepare(&daemon->scheduler.engine, for_hooks ? daemon->config->jobs.events : NULL);
    rights_recheck(&service->listener);
    change_over(daemon);
    cgroup_removal_catch_up(&daemon->cgroup_removal);
    node_configure(&daemon->node, daemon->config, plans->node);
    jobs_look(&daemon->jobs);
}

void service_configure(struct service *service, struct config *config,
                       const struct standing_plans *plans)
{
    struct daemon *daemon = &service->daemon;
    config_free(daemon->config);
    daemon->config = config;
    apply_limits(service);
    jobs_prepare(&daemon->jobs, config);
    start_counting(service, plans);
    uncounted_prepare(&daemon->jobs);
}

static int on_signal(UNUSED sd_event_source *source, const struct signalfd_siginfo *info,
                     void *data)
{
    struct service *service = data;
    /* A private one goes when hpcctl does, and outlasts a signal to all of a job's processes. */
    if (service->flags->private_fd >= 0)
        return 0;
    if (info->ssi_signo != SIGHUP)
        service->daemon.stopping = true;
    else if (!service->daemon.stopping)
        settings_hang_up(service, info);
    return 0;
}

/* Comes before any thread starts, so that they all inherit the mask. */
static int start_loop(struct service *service)
{
    static const int handled[] = {SIGHUP, SIGINT, SIGTERM};
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    int r = sd_event_new(&service->daemon.loop);
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(handled); i++) {
        sigset_t set;
        sigemptyset(&set);
        sigaddset(&set, handled[i]);
        sigprocmask(SIG_BLOCK, &set, NULL);
        sd_event_source *source;
        r = sd_event_add_signal(service->daemon.loop, &source, handled[i], on_signal, service);
        if (r < 0)
            break;
        sd_event_source_set_priority(source, PRIORITY_SIGNAL);
        r = sd_event_source_set_floating(source, true);
        sd_event_source_unref(source);
    }
    return r < 0 ? r : sd_event_set_watchdog(service->daemon.loop, true);
}

/* Returns the limit. The table is grown now, because once there are threads each doubling waits
 * for a grace period, and holds up everybody who wants a descriptor. */
static uint64_t prepare_descriptors(void)
{
    struct rlimit limit = {1024, 1024};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    AUTO_CLOSE int high =
        fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, (int)MIN(limit.rlim_cur, 32768) - 1);
    return limit.rlim_cur;
}

/* A daemon that logs nothing unasked can do without the default directory. */
static int open_log(struct service *service, struct error *error)
{
    struct daemon *daemon = &service->daemon;
    if (service->flags->private_fd >= 0) {
        error_set(&daemon->log.absence, ERROR_NO_LOG,
                  "a private daemon keeps no log; start hpcd, or write a file with -o");
        return 0;
    }
    int r = logfile_open(&daemon->log, daemon->config->log_dir, &daemon->config->log, error);
    if (r == 0 || service->flags->log_dir || daemon->config->node_watch ||
        daemon->config->jobs.discovery)
        return r;
    journal_warning("no watch can be detached: %s", error->text);
    return 0;
}

/* Likewise. */
static int open_state(struct service *service, struct error *error)
{
    struct daemon *daemon = &service->daemon;
    if (service->flags->private_fd >= 0)
        return 0;
    int r =
        state_writer_open(&daemon->state_writer, daemon->loop, daemon->config->state_dir, error);
    if (r == 0 || service->flags->state_dir || daemon->config->jobs.discovery)
        return r;
    journal_warning("nothing will survive a restart: %s", error->text);
    return 0;
}

static int on_grace_over(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct daemon *daemon = data;
    struct watch *watch;
    /* Those that are awaited own no other watch, so each end takes only itself off the list. */
    TAILQ_FOREACH_SAFE(watch, &daemon->watches.list, link)
        if (watch_is_awaited(watch))
            watch_give_up(watch, "hangup");
    return 0;
}

static int resume(struct service *service, struct cached_plan *discovery,
                  struct missed_cgroups *unseen, struct error *error)
{
    struct daemon *daemon = &service->daemon;
    int r = service->flags->private_fd >= 0 ? 0 : resume_all(daemon, discovery, unseen, error);
    if (r == 0)
        programs_reap(&service->programs);
    const struct watch *watch;
    TAILQ_FOREACH(watch, &daemon->watches.list, link)
        if (watch_is_awaited(watch) && !service->grace)
            sd_event_add_time_relative(daemon->loop, &service->grace, CLOCK_MONOTONIC,
                                       GRACE_NS / NS_PER_US, 0, on_grace_over, daemon);
    return r;
}

static bool adopt_programs(struct daemon *daemon, const struct fdstore_name *name,
                           const json_t *note, int *fds, size_t n)
{
    return programs_adopt(&CONTAINER_OF(daemon, struct service, daemon)->programs, name, note, fds,
                          n);
}

static json_t *describe_metrics(const struct listener *listener)
{
    return endpoint_describe(&CONTAINER_OF(listener, struct service, listener)->endpoint);
}

/* Returns 1 if other events have failed than before. */
static int take_selftest(struct service *service, const json_t *results, struct error *error)
{
    struct daemon *daemon = &service->daemon;
    AUTO_FREE struct failed_events *failed = malloc(sizeof(*failed));
    int r = failed_events_read(results, failed, error);
    if (r < 0)
        return r;
    struct ceilings ceilings;
    buffer_clear(&daemon->watches.ceilings);
    if (ceilings_read(results, &ceilings)) {
        json_auto_t *member = json_pack("{s:o}", "ceilings", ceilings_describe(&ceilings));
        json_add_members(&daemon->watches.ceilings, member);
    }
    if (failed_events_equal(failed, service->failed))
        return 0;
    failed->earlier = service->failed;
    daemon->scheduler.plan_cache.machine.failed = service->failed = TAKE(failed);
    return 1;
}

static void load_selftest(struct service *service)
{
    struct error error;
    json_auto_t *results = NULL;
    int r = selftest_load(&results, &error) ?: take_selftest(service, results, &error);
    if (r < 0 && service->flags->private_fd < 0)
        journal_warning("ignoring %s; run 'hpcctl selftest' again", error.text);
}

/* The loop waits for the new plans, since only an event's failure or return brings that about. */
static int apply_selftest(struct listener *listener, const json_t *results, struct error *error)
{
    struct service *service = CONTAINER_OF(listener, struct service, listener);
    struct daemon *daemon = &service->daemon;
    const struct plan_setup *setup = &daemon->scheduler.plan_cache.setup.plan;
    int r = take_selftest(service, results, error);
    if (r <= 0)
        return r;
    journal_info("events that the self-test has made unavailable: %zu", service->failed->n);
    struct watch *watch;
    TAILQ_FOREACH(watch, &daemon->watches.list, link)
        watch_heed_selftest(watch);
    plan_cache_configure(&daemon->scheduler.plan_cache, setup->budget, daemon->config->sets);
    service->reload.again |= service->reload.running;
    CLEANUP(standing_plans_release) struct standing_plans plans = {0};
    r = standing_plans_make(*setup, daemon->config, &plans, error);
    if (r == 0)
        start_counting(service, &plans);
    return r;
}

int service_init(struct service *service, const struct flags *flags, struct config *config,
                 struct error *error)
{
    struct daemon *daemon = &service->daemon;
    service->flags = flags;
    daemon->config = config;
    daemon->started_ns = monotonic_ns();
    daemon->descriptor_limit = prepare_descriptors();
    daemon->quota_table.shared_max = daemon->descriptor_limit / 2;
    daemon->node = (struct node){.watches = &daemon->watches, .log = &daemon->log};
    daemon->scheduler.source_ops = &perf_source_ops;
    daemon->governor.watches = &daemon->watches;
    service->programs =
        (struct programs){.watches = &daemon->watches, .quota_table = &daemon->quota_table};
    service->listener = (struct listener){
        .private_fd = flags->private_fd,
        .programs = &service->programs,
        .describe_metrics = describe_metrics,
        .apply_selftest = apply_selftest,
    };
    logfile_init(&daemon->log, &daemon->unflushed);
    /* The workers allocate little, and an arena for each would cost more than it saves. */
    mallopt(M_ARENA_MAX, 1);
    /* Left to itself the threshold rises, and a backlog of the log stays resident for good. */
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    /* Otherwise each round of looks faults in the memory that the one before gave back. */
    mallopt(M_TRIM_THRESHOLD, 2 << 20);
    /* A private daemon is no service, even if its caller is one. */
    if (flags->private_fd >= 0)
        unsetenv("NOTIFY_SOCKET");

    /* With fewer, the kernel would seem to lack BPF, or a PMU. */
    if (daemon->descriptor_limit < DESCRIPTORS_MIN + (uint64_t)fdstore_count_passed())
        return error_system(error, -EMFILE, "cannot start");
    int r = start_loop(service);
    if (r >= 0)
        r = watches_init(&daemon->watches, &daemon->scheduler, daemon->loop);
    if (r >= 0)
        r = cgroup_removal_init(&daemon->cgroup_removal, &daemon->state_writer, daemon->loop);
    if (r >= 0)
        r = endpoint_init(&service->endpoint, daemon);
    if (r < 0)
        return error_system(error, r, "cannot set up the event loop");
    attachments_register(&daemon->watches, &service->programs);
    daemon->adopt_programs = adopt_programs;
    daemon->watches.ticker.logged = &daemon->log.total_bytes;
    jobs_init(&daemon->jobs, &daemon->watches, &daemon->log, &daemon->quota_table, config);
    state_writer_init(&daemon->state_writer, &daemon->jobs);
    service->archive_wake =
        (struct archive_wake){.loop = daemon->loop, .history = &daemon->jobs.history};

    CLEANUP(standing_plans_release) struct standing_plans plans = {0};
    r = listener_open(&service->listener, daemon, error) ?: open_log(service, error)
            ?: open_state(service, error) ?: scheduler_init(&daemon->scheduler, daemon->loop, error);
    if (r < 0)
        return r;
    /* First, so that the jobs that come and go before there are counters are on the record. The
     * state tells of that time if there are stored descriptors. */
    jobs_prepare(&daemon->jobs, config);
    if (fdstore_count_passed() <= 1)
        uncounted_prepare(&daemon->jobs);
    load_selftest(service);
    /* With no trial run: the last daemon's counters may be in the way, or be lent out. */
    struct plan_setup setup = {.machine = &daemon->scheduler.plan_cache.machine, .hands_off = true};
    r = standing_plans_make(setup, config, &plans, error)
            ?: engine_choose(&daemon->scheduler.engine,
                             flags->private_fd >= 0 && !flags->engine ? ENGINE_PERF
                                                                      : config->engine,
                             config->bpf_cells, error);
    if (r < 0)
        return r;
    if (flags->private_fd < 0)
        tracker_start(daemon->scheduler.engine.bpf, daemon->scheduler.scopes.fs.fd);
    if (flags->private_fd < 0 && !tracker_absence())
        bpf_sampler_start();
    if (flags->private_fd < 0)
        foreign_probe_adopt(&service->foreign_probe, config->give_way);
    apply_limits(service);
    CLEANUP(missed_cgroups_free) struct missed_cgroups unseen = {0};
    r = resume(service, plans.jobs, &unseen, error);
    service->endpoint.resumed = true;
    if (r == 0) {
        start_counting(service, &plans);
        resume_finish(daemon, &unseen);
        uncounted_refresh(&daemon->jobs);
    }
    engine_end_adoption(&daemon->scheduler.engine);
    return r;
}

/* One write to each sink that has been given records, and then one to the state. The log may wait
 * for the next tick, if this turn was a plain one. */
static void flush(struct daemon *daemon)
{
    const struct ticker *ticker = &daemon->watches.ticker;
    change_over(daemon);
    cgroup_removal_catch_up(&daemon->cgroup_removal);
    uncounted_catch_up(&daemon->jobs);
    engine_tidy(&daemon->scheduler.engine);
    tenancy_settle(&daemon->jobs);
    give_way_settle(&daemon->jobs.give_way);
    sinks_flush(&daemon->unflushed);
    bool plain = ticker->unsettled && !state_writer_has_changes(&daemon->state_writer);
    logfile_release(&daemon->log, plain ? ticker->next_ns : 0);
    state_writer_flush(&daemon->state_writer);
}

/* A turn with a tick in it is that tick's, from the wake-up to the last write. */
static void charge_turn(struct service *service, uint64_t writer_cpu_ns)
{
    struct watches *watches = &service->daemon.watches;
    uint64_t turn_ns = thread_cpu_ns() - watches->loop_cpu_ns;
    watches->loop_cpu_ns += turn_ns;
    if (watches->payer)
        TAKE(watches->payer)->tick_timer.cost_ns += turn_ns;
    if (!watches->ticker.unsettled)
        return;
    ticker_settle(&watches->ticker, turn_ns, writer_cpu_ns - service->writer_cpu_ns);
    service->writer_cpu_ns = writer_cpu_ns;
}

static void end_turn(struct service *service)
{
    uint64_t writer_cpu_ns =
        service->daemon.log.writer ? logwriter_cpu_ns(service->daemon.log.writer) : 0;
    flush(&service->daemon);
    /* Its request would start hpcd again. The next daemon tells it. */
    if (!service->daemon.stopping)
        archive_wake_catch_up(&service->archive_wake);
    charge_turn(service, writer_cpu_ns);
}

static int turn(struct service *service, uint64_t timeout_us)
{
    struct daemon *daemon = &service->daemon;
    daemon->scheduler.round++;
    int r = sd_event_run(daemon->loop, timeout_us);
    if (!daemon->stopping)
        governor_adjust(&daemon->governor);
    end_turn(service);
    if (service->when_ready && !daemon->stopping && is_ready(daemon))
        TAKE(service->when_ready)(service);
    return r;
}

/* A stop and a restart look the same from here. Under systemd the counters can run on, so every
 * watch is left for the next daemon. Elsewhere only jobs are, since they have no end of their own.
 */
static void hand_over(struct service *service)
{
    struct daemon *daemon = &service->daemon;
    bool can_save = daemon->state_writer.worker, counters_survive = can_save && fdstore_available();
    struct watch *watch;
    struct job *job;
    cgroup_removal_catch_up(&daemon->cgroup_removal);
    watches_hasten_ends(&daemon->watches);
    while (!can_save && (job = TAILQ_FIRST(&daemon->jobs.list)))
        watch_end(job->watch, "shutdown");
    uncounted_close(&daemon->jobs);
    TAILQ_FOREACH(job, &daemon->jobs.list, link)
        job_poll(job, false);
    TAILQ_FOREACH_SAFE(watch, &daemon->watches.list, link) {
        job = jobs_find_target(&daemon->jobs, watch);
        if (!counters_survive && !(job && job->watch == watch))
            watch_give_up(watch, "shutdown");
        else if (watch->log && !watch_is_dormant(watch) && watch->accumulator.n_slots > 0)
            watch_flush(watch);
    }
    /* Their cells may not outlast the stop. */
    TAILQ_FOREACH(watch, &daemon->watches.list, link)
        accumulator_collect_steps(&watch->accumulator);
    TAILQ_FOREACH(watch, &daemon->watches.list, link)
        attachments_suspend(watch);
    sinks_flush(&daemon->unflushed);
    logfile_release(&daemon->log, 0);
    state_writer_close(&daemon->state_writer);
    programs_close(&service->programs);
    governor_stop(&daemon->governor);

    if (counters_survive)
        scheduler_suspend(&daemon->scheduler);
    while ((watch = TAILQ_FIRST(&daemon->watches.list)))
        watch_suspend(watch);
    jobs_destroy(&daemon->jobs);
    engine_tidy(&daemon->scheduler.engine);
    sinks_flush(&daemon->unflushed);
    logfile_release(&daemon->log, 0);
}

bool service_is_stuck(const struct service *service)
{
    return worker_busy(service->daemon.state_writer.worker);
}

static void wind_down(struct service *service)
{
    struct daemon *daemon = &service->daemon;
    daemon->stopping = true;
    daemon->scheduler.round++;
    listener_close(&service->listener);
    endpoint_destroy(&service->endpoint);
    node_cancel(&daemon->node);
    hand_over(service);
    uint64_t deadline = monotonic_ns() + LAST_SAVE_NS;
    for (uint64_t now; service_is_stuck(service) && (now = monotonic_ns()) < deadline;)
        if (turn(service, (deadline - now) / NS_PER_US) < 0)
            break;

    deadline = monotonic_ns() + LAST_OUTPUT_NS;
    for (uint64_t now;
         listener_has_output(&service->listener) && (now = monotonic_ns()) < deadline;)
        if (turn(service, (deadline - now) / NS_PER_US) < 0)
            break;
    listener_drop_connections(&service->listener);
    while ((scheduler_busy(&daemon->scheduler) || looks_busy(&daemon->watches.looks)) &&
           turn(service, LAST_OUTPUT_NS / NS_PER_US) >= 0)
        continue;
}

int service_run(struct service *service, struct error *error)
{
    struct daemon *daemon = &service->daemon;
    end_turn(service);
    int r = 0;
    /* Whoever has had an answer may take the daemon to be ready, so clients wait until it is. */
    sd_event_source *socket = service->listener.source;
    if (socket)
        sd_event_source_set_enabled(socket, SD_EVENT_OFF);
    while (r >= 0 && !is_ready(daemon))
        r = turn(service, UINT64_MAX);
    if (socket)
        sd_event_source_set_enabled(socket, SD_EVENT_ON);
    if (service->flags->private_fd < 0)
        journal_info("version " PACKAGE_VERSION " listening on %s", daemon->config->socket);
    sd_notify(0, "READY=1");
    while (r >= 0 && !daemon->stopping)
        r = turn(service, UINT64_MAX);
    sd_notify(0, "STOPPING=1");
    wind_down(service);
    if (r >= 0 && service_is_stuck(service))
        return error_set(error, ERROR_FAILED,
                         "stopping with the state unsaved, because the disk of %s hangs; the next "
                         "start makes up for it from the log",
                         daemon->state_writer.file.path);
    return r < 0 ? error_system(error, r, "the event loop failed") : 0;
}

void service_destroy(struct service *service)
{
    struct daemon *daemon = &service->daemon;
    listener_close(&service->listener);
    listener_drop_connections(&service->listener);
    endpoint_destroy(&service->endpoint);
    archive_wake_destroy(&service->archive_wake);
    cgroup_removal_destroy(&daemon->cgroup_removal);
    state_writer_destroy(&daemon->state_writer);
    jobs_destroy(&daemon->jobs);
    foreign_probe_destroy(&service->foreign_probe);
    logfile_close(&daemon->log);
    sd_event_source_disable_unref(service->grace);
    programs_destroy(&service->programs);
    watches_destroy(&daemon->watches);
    scheduler_destroy(&daemon->scheduler);
    spares_destroy(&daemon->scheduler.engine.spares);
    for (struct failed_events *failed; (failed = service->failed); free(failed))
        service->failed = failed->earlier;
    quota_table_destroy(&daemon->quota_table);
    config_free(daemon->config);
    sd_event_unref(daemon->loop);
}
