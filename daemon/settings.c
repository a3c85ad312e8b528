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
    if (config->engine == ENGINE_BPF)
        return error_set(error, ERROR_UNAVAILABLE,
                         "this build has no BPF engine; set the engine to auto or perf");
    *result = TAKE(config);
    return 0;
}

static void finish(struct daemon *daemon, struct recipe *node_recipe, const struct error *error)
{
    struct reload *reload = &daemon->reload;
    AUTO_CONFIG struct config *config = TAKE(reload->config);
    reload->running = false;
    if (daemon->stopping)
        return;
    if (error) {
        journal_error("not reloaded, and the old settings stay: %s", error->text);
    } else {
        daemon_configure(daemon, TAKE(config), node_recipe);
        journal_info("reloaded the configuration");
    }
    sd_notify(0, "READY=1");
    if (reload->again)
        settings_reload(daemon);
}

static void on_node_recipe(struct recipe *recipe, const struct error *error, void *daemon)
{
    struct error own = error ? *error : (struct error){0};
    error_prefix(&own, "node_events");
    finish(daemon, recipe, error ? &own : NULL);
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

static void reload_run(struct task *task)
{
    struct daemon *daemon = CONTAINER_OF(task, struct daemon, reload.task);
    settings_load(daemon->flags, &daemon->reload.config, &daemon->reload.error);
}

static void reload_done(struct task *task)
{
    struct daemon *daemon = CONTAINER_OF(task, struct daemon, reload.task);
    struct config *config = daemon->reload.config;
    if (!config) {
        finish(daemon, NULL, &daemon->reload.error);
        return;
    }
    keep_path("socket", &daemon->config->socket, &config->socket);
    keep_path("state_dir", &daemon->config->state_dir, &config->state_dir);
    keep_path("log_dir", &daemon->config->log_dir, &config->log_dir);

    struct scheduler *scheduler = &daemon->scheduler;
    if (!config->node_watch) {
        finish(daemon, NULL, NULL);
    } else if (recipes_request(&scheduler->recipes, scheduler->admin_worker, config->node_events,
                               daemon_mode(daemon), on_node_recipe, daemon) < 0) {
        error_memory(&daemon->reload.error);
        finish(daemon, NULL, &daemon->reload.error);
    }
}

void settings_reload(struct daemon *daemon)
{
    struct reload *reload = &daemon->reload;
    reload->again = reload->running;
    if (reload->running)
        return;
    reload->running = true;
    reload->task = (struct task){.run = reload_run, .done = reload_done};
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%ju", (uintmax_t)(monotonic_ns() / NS_PER_US));
    /* A directory service can hang, so not on the worker that opens admins' counters. */
    worker_submit(daemon->scheduler.user_worker, &reload->task);
}
