#include "daemon/settings.h"

#include <systemd/sd-daemon.h>

#include "daemon/daemon.h"
#include "daemon/journal.h"
#include "util/clock.h"

#define DEFAULT_CONFIG SYSCONFDIR "/hpcd/hpcd.conf"

int settings_load(const struct flags *flags, struct config **result, struct error *error)
{
    const char *path = flags->private_fd >= 0 ? NULL : flags->config ?: DEFAULT_CONFIG;
    AUTO_CONFIG struct config *config = NULL;
    int r = config_load(path, path && flags->config, &config, error);

    const char *overrides[][2] = {
        {"socket", flags->socket},
        {"state-dir", flags->state_dir},
        {"log-dir", flags->log_dir},
        {"engine", flags->engine},
    };
    for (size_t i = 0; r == 0 && i < ARRAY_SIZE(overrides); i++)
        if (overrides[i][1])
            r = config_set(config, overrides[i][0], overrides[i][1], error);
    if (r < 0)
        return r;
    *result = TAKE(config);
    return 0;
}

static int make_recipe(const struct recipe_setup *setup, const char *key, const char *events,
                       enum reach reach, struct recipe **recipe, struct error *error)
{
    struct recipe_key wanted = {events, machine_mode(setup->plan.machine), reach};
    int r = recipe_make(setup, &wanted, recipe, error);
    if (r < 0)
        error_prefix(error, "%s", key);
    return r;
}

int standing_recipes_make(struct plan_setup setup, const struct config *config,
                          struct standing_recipes *recipes, struct error *error)
{
    *recipes = (struct standing_recipes){0};
    setup.budget = config->budget;
    struct recipe_setup whole = {setup, config->sets};
    int r = 0;
    if (config->node_watch)
        r = make_recipe(&whole, "node_events", config->node_events, REACH_SYSTEM, &recipes->node,
                        error);
    if (r == 0 && config->jobs.discovery)
        r = make_recipe(&whole, "job_events", config->jobs.events, REACH_JOB, &recipes->jobs,
                        error);
    return r;
}

void standing_recipes_release(struct standing_recipes *recipes)
{
    recipe_unref(TAKE(recipes->node));
    recipe_unref(TAKE(recipes->jobs));
}

static int check_bpf(struct error *error)
{
    struct cgroupfs fs;
    int r = cgroupfs_open(&fs);
    r = r < 0 ? error_system(error, r, "cannot find the cgroups") : engine_check_bpf(&fs, error);
    cgroupfs_close(&fs);
    return r;
}

int settings_check(const struct config *config, struct error *error)
{
    struct machine machine;
    probe_machine(&machine);
    if (config->engine == ENGINE_BPF && check_bpf(error) < 0) {
        error_prefix(error, "engine: the BPF engine cannot run");
        return -EOPNOTSUPP;
    }
    CLEANUP(standing_recipes_release) struct standing_recipes recipes = {0};
    /* A daemon may be running, and have lent the counters out. */
    struct plan_setup setup = {.machine = &machine, .hands_off = true};
    return machine.counts_cpus ? standing_recipes_make(setup, config, &recipes, error) : 0;
}

/* These belong to what was opened at the start. */
static void keep_path(const char *key, char **old, char **new)
{
    if (streq(*old, *new))
        return;
    journal_warning("%s stays %s until hpcd is restarted", key, *old);
    char *kept = strdup(*old);
    if (kept) {
        free(*new);
        *new = kept;
    }
}

static void keep_engine(const struct config *old, struct config *new)
{
    if (new->engine != old->engine)
        journal_warning("engine stays as it is until hpcd is restarted");
    if (new->bpf_cells != old->bpf_cells)
        journal_warning("bpf_cells stays %ju until hpcd is restarted", (uintmax_t)old->bpf_cells);
    new->engine = old->engine;
    new->bpf_cells = old->bpf_cells;
}

static void reload_run(struct task *task)
{
    struct daemon *daemon = CONTAINER_OF(task, struct daemon, reload.task);
    struct reload *reload = &daemon->reload;
    reload->result = settings_load(daemon->flags, &reload->config, &reload->error)
                         ?: standing_recipes_make(reload->setup, reload->config, &reload->recipes,
                                                  &reload->error);
}

static void reload_done(struct task *task)
{
    struct daemon *daemon = CONTAINER_OF(task, struct daemon, reload.task);
    struct reload *reload = &daemon->reload;
    AUTO_CONFIG struct config *config = TAKE(reload->config);
    CLEANUP(standing_recipes_release) struct standing_recipes recipes = reload->recipes;
    reload->recipes = (struct standing_recipes){0};
    reload->running = false;
    if (daemon->stopping)
        return;
    if (reload->result < 0) {
        journal_error("not reloaded, and the old settings stay: %s", reload->error.text);
    } else {
        keep_path("socket", &daemon->config->socket, &config->socket);
        keep_path("state_dir", &daemon->config->state_dir, &config->state_dir);
        keep_path("log_dir", &daemon->config->log_dir, &config->log_dir);
        keep_engine(daemon->config, config);
        daemon_configure(daemon, TAKE(config), &recipes);
        journal_info("reloaded the configuration");
    }
    sd_notify(0, "READY=1");
    if (reload->again)
        settings_reload(daemon);
}

void settings_reload(struct daemon *daemon)
{
    struct reload *reload = &daemon->reload;
    reload->again = reload->running;
    if (reload->running)
        return;
    reload->running = true;
    reload->setup = daemon->scheduler.recipes.setup.plan;
    reload->task = (struct task){.run = reload_run, .done = reload_done};
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%ju", (uintmax_t)(monotonic_ns() / NS_PER_US));
    /* A directory service can hang, so not on the worker that opens admins' counters. */
    worker_submit_for(daemon->scheduler.user_worker, &reload->task, geteuid());
}
