#include "daemon/daemon.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include "daemon/journal.h"
#include "daemon/priority.h"
#include "util/clock.h"

/* How long a stop waits for subscribers to take their summaries. */
#define FAREWELL_NS (500 * NS_PER_MS)

enum event_mode daemon_mode(const struct daemon *daemon)
{
    return daemon->scheduler.recipes.machine.counts_kernel ? MODE_ALL : MODE_USER;
}

void daemon_configure(struct daemon *daemon, struct config *config, struct recipe *node_recipe)
{
    if (daemon->config != config)
        config_free(daemon->config);
    daemon->config = config;
    daemon->accounts.quotas = config->quotas;
    logfile_set_limits(&daemon->log, &config->log);
    node_configure(&daemon->node, config, node_recipe);
}

static int on_signal(UNUSED sd_event_source *source, const struct signalfd_siginfo *info,
                     void *data)
{
    struct daemon *daemon = data;
    if (info->ssi_signo != SIGHUP)
        daemon->stopping = true;
    else if (!daemon->stopping && daemon->flags->private_fd < 0)
        settings_reload(daemon);
    return 0;
}

/* Comes before any thread starts, so that they all inherit the mask. */
static int start_loop(struct daemon *daemon)
{
    static const int handled[] = {SIGHUP, SIGINT, SIGTERM};
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    int r = sd_event_new(&daemon->loop);
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(handled); i++) {
        sigset_t set;
        sigemptyset(&set);
        sigaddset(&set, handled[i]);
        sigprocmask(SIG_BLOCK, &set, NULL);
        sd_event_source *source;
        r = sd_event_add_signal(daemon->loop, &source, handled[i], on_signal, daemon);
        if (r < 0)
            break;
        sd_event_source_set_priority(source, PRIORITY_SIGNAL);
        r = sd_event_source_set_floating(source, true);
        sd_event_source_unref(source);
    }
    return r < 0 || daemon->flags->private_fd >= 0 ? r : sd_event_set_watchdog(daemon->loop, true);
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
static int open_log(struct daemon *daemon, struct error *error)
{
    logfile_init(&daemon->log, &daemon->unflushed);
    if (daemon->flags->private_fd >= 0) {
        error_set(&daemon->log.absence, ERROR_NO_LOG,
                  "a private daemon keeps no log; start hpcd, or write a file with -o");
        return 0;
    }
    int r = logfile_open(&daemon->log, daemon->config->log_dir, &daemon->config->log, error);
    if (r == 0 || daemon->flags->log_dir || daemon->config->node_watch)
        return r;
    journal_warning("no watch can be detached: %s", error->text);
    return 0;
}

int daemon_init(struct daemon *daemon, const struct flags *flags, struct config *config,
                struct error *error)
{
    daemon->flags = flags;
    daemon->config = config;
    daemon->started_ns = monotonic_ns();
    daemon->accounts.shared_max = prepare_descriptors() / 2;
    daemon->node = (struct node){.watches = &daemon->watches, .log = &daemon->log};
    /* The workers allocate little, and an arena for each would cost more than it saves. */
    mallopt(M_ARENA_MAX, 1);

    int r = start_loop(daemon);
    if (r >= 0)
        r = watches_init(&daemon->watches, &daemon->scheduler, daemon->loop);
    if (r < 0)
        return error_system(error, r, "cannot set up the event loop");
    r = listener_open(&daemon->listener, daemon, error) ?: open_log(daemon, error)
            ?: scheduler_init(&daemon->scheduler, daemon->loop, error);
    if (r < 0)
        return r;

    struct recipe *node_recipe = NULL;
    if (config->node_watch)
        r = recipes_build(&daemon->scheduler.recipes, config->node_events, daemon_mode(daemon),
                          &node_recipe, error);
    if (r < 0) {
        error_prefix(error, "node_events");
        return r;
    }
    daemon_configure(daemon, config, node_recipe);
    recipe_unref(node_recipe);
    return 0;
}

/* One event, and then one write to each sink that it gave records. */
static int turn(struct daemon *daemon, uint64_t timeout_us)
{
    daemon->scheduler.round++;
    int r = sd_event_run(daemon->loop, timeout_us);
    sinks_flush(&daemon->unflushed);
    return r;
}

static void wind_down(struct daemon *daemon)
{
    daemon->stopping = true;
    daemon->scheduler.round++;
    listener_close(&daemon->listener);
    node_cancel(&daemon->node);
    for (struct watch *watch; (watch = TAILQ_FIRST(&daemon->watches.list));)
        watch_end(watch, "shutdown");
    sinks_flush(&daemon->unflushed);

    uint64_t deadline = monotonic_ns() + FAREWELL_NS;
    for (uint64_t now; listener_has_output(&daemon->listener) && (now = monotonic_ns()) < deadline;)
        if (turn(daemon, (deadline - now) / NS_PER_US) < 0)
            break;
    listener_drop_connections(&daemon->listener);
    while (scheduler_busy(&daemon->scheduler) && turn(daemon, UINT64_MAX) >= 0)
        continue;
}

int daemon_run(struct daemon *daemon, struct error *error)
{
    int r = 0;
    /* Ready means that the node is being counted. */
    while (r >= 0 && daemon->node.next)
        r = turn(daemon, UINT64_MAX);
    if (daemon->flags->private_fd < 0) {
        journal_info("version " PACKAGE_VERSION " listening on %s", daemon->config->socket);
        sd_notify(0, "READY=1");
    }
    while (r >= 0 && !daemon->stopping)
        r = turn(daemon, UINT64_MAX);
    if (daemon->flags->private_fd < 0)
        sd_notify(0, "STOPPING=1");
    wind_down(daemon);
    return r < 0 ? error_system(error, r, "the event loop failed") : 0;
}

void daemon_destroy(struct daemon *daemon)
{
    listener_close(&daemon->listener);
    listener_drop_connections(&daemon->listener);
    logfile_close(&daemon->log);
    watches_destroy(&daemon->watches);
    scheduler_destroy(&daemon->scheduler);
    accounts_destroy(&daemon->accounts);
    config_free(daemon->config);
    sd_event_unref(daemon->loop);
}
