#include "daemon/settings.h"

#include <signal.h>
#include <systemd/sd-daemon.h>

#include "daemon/base/directory_check.h"
#include "daemon/base/journal.h"
#include "daemon/service.h"
#include "daemon/source/bpf/engine.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/site_config.h"

/* A process that does not expect it ignores it. */
#define VERDICT_SIGNAL SIGURG
#define VERDICT_PATIENCE_S 60

int settings_load(const struct flags *flags, struct config **result, struct error *error)
{
    const char *path = flags->private_fd >= 0 ? NULL : flags->config ?: site_config_path();
    AUTO_CONFIG struct config *config = NULL;
    int r = config_load(path, &config, error);

    const char *overrides[][2] = {
        {"socket", flags->socket},
        {"state_dir", flags->state_dir},
        {"log_dir", flags->log_dir},
        {"engine", flags->engine},
    };
    for (size_t i = 0; r == 0 && i < ARRAY_SIZE(overrides); i++)
        if (overrides[i][1])
            r = config_set(config, overrides[i][0], overrides[i][1], error);
    if (r < 0)
        return r;
    /* The file may be for many kernels, so only the option makes a start depend on BPF. */
    if (config->engine == ENGINE_BPF && !flags->engine && !flags->check_config)
        config->engine = ENGINE_AUTO;
    *result = TAKE(config);
    return 0;
}

/* systemd makes a directory for the service, and names it in `variable`. That takes the place of
 * one that cannot be used. A directory that another daemon holds will be free again. */
static int choose_directory(struct config *config, const char *key, const char *path, mode_t mode,
                            const char *variable, struct error *error)
{
    const char *given = getenv(variable) ?: "";
    AUTO_FREE char *own = strndup(given, strcspn(given, ":"));
    if (!*own || streq(own, path))
        return 0;
    AUTO_CLOSE int fd = directory_claim(path, mode);
    if (fd >= 0 || fd == -EWOULDBLOCK || is_shortage(fd))
        return 0;
    error_format(error, ERROR_UNAVAILABLE,
                 "cannot use %s (%s), so %s takes its place; let only the user hpcd write to it, "
                 "add it to ReadWritePaths= with 'systemctl edit hpcd', and restart hpcd",
                 path, fd == -EUSERS ? "anybody may write to it" : strerror(-fd), own);
    config_add_unmet(config, key, error->text);
    return config_set(config, key, own, error);
}

/* On a diskless node the log takes memory from jobs. */
static void limit_log_in_memory(struct config *config)
{
    if (config->log_in_memory && !config_has(config, "log_keep_size"))
        config->log.keep_size = 64 << 20;
    if (config->log_in_memory && !config_has(config, "log_rotate_size"))
        config->log.rotate_size = 16 << 20;
}

int settings_choose_directories(const struct flags *flags, struct config *config,
                                struct error *error)
{
    if (flags->private_fd >= 0)
        return 0;
    int r = flags->log_dir ? 0
                           : choose_directory(config, "log_dir", config->log_dir, 0750,
                                              "LOGS_DIRECTORY", error);
    if (r == 0 && !flags->state_dir)
        r = choose_directory(config, "state_dir", config->state_dir, 0700, "STATE_DIRECTORY",
                             error);
    config->log_in_memory = directory_is_in_memory(config->log_dir);
    limit_log_in_memory(config);
    return r;
}

static void describe_unmet(const json_t *item, struct error *error)
{
    error_format(error, ERROR_UNAVAILABLE, "%s: %s: %s", json_get_text(item, "where"),
                 json_get_text(item, "key"), json_get_text(item, "reason"));
}

void settings_report_unmet(const struct config *config)
{
    size_t i;
    const json_t *item;
    json_array_foreach(config->unmet, i, item) {
        struct error error;
        describe_unmet(item, &error);
        journal_error("%s", error.text);
    }
}

/* If none of the events can be counted, one that always can is added, so that there are still
 * records, which say what is unavailable. If hpcd may not count at all, there is no plan. */
static int make_plan(const struct cached_plan_setup *setup, struct config *config, enum reach reach,
                     struct cached_plan **result, struct error *error)
{
    bool node = reach == REACH_SYSTEM;
    const char *key = node ? "node_events" : "job_events";
    char **events = node ? &config->node_events : &config->jobs.events;
    enum event_mode mode = machine_mode(setup->plan.machine);
    int r = cached_plan_make(setup, &(struct plan_key){*events, mode, reach, false}, result, error);
    if (r < 0 && error->kind == ERROR_UNAVAILABLE) {
        config_add_unmet(config, key, error->text);
        config_extend_events(events, "", node ? ",context-switches" : ",task-clock");
        r = cached_plan_make(setup, &(struct plan_key){*events, mode, reach, false}, result, error);
    }
    if (r < 0 && error->kind == ERROR_KERNEL_DENIED) {
        config_add_unmet(config, key, error->text);
        return 0;
    }
    if (r < 0)
        error_prefix(error, "%s", key);
    return r;
}

int standing_plans_make(struct plan_setup setup, struct config *config,
                        struct standing_plans *plans, struct error *error)
{
    *plans = (struct standing_plans){0};
    setup.budget = config->budget;
    struct cached_plan_setup whole = {setup, config->sets};
    int r = config->node_watch ? make_plan(&whole, config, REACH_SYSTEM, &plans->node, error) : 0;
    /* Hooks use the list too. */
    if (r == 0 && (config->jobs.discovery || config_has(config, "job_events")))
        r = make_plan(&whole, config, REACH_JOB, &plans->jobs, error);
    if (!config->jobs.discovery)
        cached_plan_unref(TAKE(plans->jobs));
    config->jobs.discovery = plans->jobs != NULL;
    return r;
}

void standing_plans_release(struct standing_plans *plans)
{
    cached_plan_unref(TAKE(plans->node));
    cached_plan_unref(TAKE(plans->jobs));
}

static int check_bpf(struct error *error)
{
    struct cgroupfs fs;
    int r = cgroupfs_open(&fs);
    r = r < 0 ? error_system(error, r, "cannot find the cgroups") : engine_check_bpf(&fs, error);
    cgroupfs_close(&fs);
    return r;
}

static void check_directory(struct config *config, const char *key, const char *path)
{
    struct error error;
    int r = config_has(config, key) ? directory_check(path, &error) : 0;
    if (r < 0)
        config_add_unmet(config, key, error.text);
    else if (r > 0)
        journal_info("%s: no hpcd.service is known here. Under it, a directory other than the "
                     "default must be "
                     "the user hpcd's, and be in ReadWritePaths=",
                     key);
}

int settings_check(const struct flags *flags, struct config *config, struct error *error)
{
    struct machine machine;
    probe_machine(&machine);
    if (config->engine == ENGINE_BPF && check_bpf(error) < 0) {
        error_prefix(error, "the BPF engine cannot run");
        config_add_unmet(config, "engine", error->text);
    }
    if (!flags->log_dir)
        check_directory(config, "log_dir", config->log_dir);
    if (!flags->state_dir)
        check_directory(config, "state_dir", config->state_dir);
    CLEANUP(standing_plans_release) struct standing_plans plans = {0};
    /* A daemon may be running, and have lent the counters out. */
    struct plan_setup setup = {.machine = &machine, .hands_off = true};
    int r = machine.counts_cpus ? standing_plans_make(setup, config, &plans, error) : 0;
    settings_report_unmet(config);
    if (r < 0 || json_array_size(config->unmet) == 0)
        return r;
    return error_set(error, ERROR_UNAVAILABLE,
                     "the file is well formed, but this node cannot do all that it asks");
}

static int refuse_new_unmet(const struct config *old, const struct config *new, struct error *error)
{
    json_auto_t *known = config_unmet(old);
    size_t i, j;
    const json_t *item, *other;
    json_array_foreach(new->unmet, i, item) {
        bool is_known = false;
        json_array_foreach(known, j, other)
            is_known |= streq(json_get_text(item, "reason"), json_get_text(other, "reason"));
        if (is_known)
            continue;
        struct error unmet;
        describe_unmet(item, &unmet);
        return error_set(error, ERROR_UNAVAILABLE, "%s (a restart would go on without it)",
                         unmet.text);
    }
    return 0;
}

/* These belong to what was opened at the start. */
static void keep_path(const char *key, char **old, char **new)
{
    if (streq(*old, *new))
        return;
    journal_warning("%s stays %s until hpcd is restarted", key, *old);
    free(*new);
    *new = strdup(*old);
}

static void keep_directories(struct config *old, struct config *new)
{
    keep_path("state_dir", &old->state_dir, &new->state_dir);
    keep_path("log_dir", &old->log_dir, &new->log_dir);
    new->log_in_memory = old->log_in_memory;
    limit_log_in_memory(new);
    size_t i;
    json_t *item;
    json_array_foreach(old->unmet, i, item)
        if (streq(json_get_text(item, "key"), "log_dir") ||
            streq(json_get_text(item, "key"), "state_dir"))
            json_array_append(new->unmet, item);
}

static void keep_engine(const struct config *old, struct config *new)
{
    if (new->engine != old->engine)
        journal_warning("engine stays as it is until hpcd is restarted");
    if (new->bpf_cells != old->bpf_cells)
        journal_warning("bpf_cells stays %ju until hpcd is stopped and started",
                        (uintmax_t)old->bpf_cells);
    new->engine = old->engine;
    new->bpf_cells = old->bpf_cells;
}

static void reload_run(struct task *task)
{
    struct service *service = CONTAINER_OF(task, struct service, reload.task);
    struct reload *reload = &service->reload;
    reload->result =
        settings_load(service->flags, &reload->config, &reload->error)
            ?: standing_plans_make(reload->setup, reload->config, &reload->plans, &reload->error);
}

static void begin_reload(struct service *service);

static void finish_reload(struct service *service)
{
    struct reload *reload = &service->reload;
    reload->running = false;
    if (reload->result == 0)
        journal_info("reloaded the configuration");
    sd_notify(0, "READY=1");
    if (reload->asker > 0)
        sigqueue(reload->asker, VERDICT_SIGNAL, (union sigval){reload->result});
    if (reload->again)
        begin_reload(service);
}

static void reload_done(struct task *task)
{
    struct service *service = CONTAINER_OF(task, struct service, reload.task);
    struct daemon *daemon = &service->daemon;
    struct reload *reload = &service->reload;
    AUTO_CONFIG struct config *config = TAKE(reload->config);
    CLEANUP(standing_plans_release) struct standing_plans plans = reload->plans;
    reload->plans = (struct standing_plans){0};
    if (daemon->stopping)
        return;
    reload->result = reload->result ?: refuse_new_unmet(daemon->config, config, &reload->error);
    if (reload->result < 0) {
        journal_error("not reloaded, and the old settings stay: %s", reload->error.text);
    } else {
        keep_path("socket", &daemon->config->socket, &config->socket);
        keep_directories(daemon->config, config);
        settings_report_unmet(config);
        keep_engine(daemon->config, config);
        service_configure(service, TAKE(config), &plans);
    }
    service->when_ready = finish_reload;
}

static void begin_reload(struct service *service)
{
    struct reload *reload = &service->reload;
    reload->again = reload->running;
    if (reload->running)
        return;
    reload->running = true;
    reload->asker = reload->next_asker;
    reload->next_asker = 0;
    reload->setup = service->daemon.scheduler.plan_cache.setup.plan;
    reload->task = (struct task){.run = reload_run, .done = reload_done};
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%ju", (uintmax_t)(monotonic_ns() / NS_PER_US));
    /* A directory service can hang, so not on the worker that opens admins' counters. */
    worker_submit_for(service->daemon.scheduler.user_worker, &reload->task, geteuid());
}

void settings_hang_up(struct service *service, const struct signalfd_siginfo *info)
{
    if (info->ssi_code == SI_QUEUE)
        service->reload.next_asker = (pid_t)info->ssi_pid;
    begin_reload(service);
}

int settings_ask_reload(pid_t daemon, struct error *error)
{
    sigset_t verdict;
    sigemptyset(&verdict);
    sigaddset(&verdict, VERDICT_SIGNAL);
    sigprocmask(SIG_BLOCK, &verdict, NULL);
    if (sigqueue(daemon, SIGHUP, (union sigval){0}) < 0)
        return error_errno(error, "cannot signal process %d", daemon);
    siginfo_t answer = {0};
    while (answer.si_pid != daemon)
        if (sigtimedwait(&verdict, &answer, &(struct timespec){VERDICT_PATIENCE_S, 0}) < 0 &&
            errno != EINTR)
            return error_set(error, ERROR_FAILED,
                             "process %d gave no verdict in %d s; see 'journalctl -u hpcd'", daemon,
                             VERDICT_PATIENCE_S);
    return answer.si_int == 0
               ? 0
               : error_set(error, ERROR_FAILED,
                           "hpcd has refused the file; 'journalctl -u hpcd' says why");
}
