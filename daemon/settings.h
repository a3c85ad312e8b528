/* The configuration in force: the file with the command line on top, at start and at SIGHUP.
 *
 * A start goes on without what is unmet. A check and a reload have an admin at hand, and what is
 * unmet is most often a typing error, so they refuse it; a reload only if it is new. */
#pragma once

#include <sys/signalfd.h>

#include "daemon/config_file.h"
#include "daemon/source/plan_cache.h"

struct service;

struct flags {
    const char *config; /* or NULL for the site's */
    const char *socket;
    const char *state_dir;
    const char *log_dir;
    const char *engine;
    bool check_config;
    pid_t reload;   /* the daemon that is to reload, or 0 */
    int private_fd; /* the one connection of a private daemon, or -1 */
};

int settings_load(const struct flags *flags, struct config **result, struct error *error);
/* Before a start: settles where the log and the state go. */
int settings_choose_directories(const struct flags *flags, struct config *config,
                                struct error *error);
void settings_report_unmet(const struct config *config);

/* The plans of what a configuration counts unasked; NULL where it does not. */
struct standing_plans {
    struct cached_plan *node;
    struct cached_plan *jobs;
};

/* Blocks, and is safe on any thread. Release them even on failure. It adds to what is unmet. */
int standing_plans_make(struct plan_setup setup, struct config *config,
                        struct standing_plans *plans, struct error *error);
void standing_plans_release(struct standing_plans *plans);
/* For --check-config. It reports all that is unmet, as far as this process has the rights to find
 * out, and then fails. */
int settings_check(const struct flags *flags, struct config *config, struct error *error);

struct reload {
    struct task task;
    struct plan_setup setup;
    bool running;
    bool again;  /* the file may have changed since the running one read it */
    pid_t asker; /* who waits for the running one's verdict, or 0 */
    pid_t next_asker;
    int result;
    struct config *config;
    struct standing_plans plans;
    struct error error;
};

/* At a SIGHUP, which may be from settings_ask_reload(): reads the file off the loop. Any fault in
 * it leaves every old setting in force. */
void settings_hang_up(struct service *service, const struct signalfd_siginfo *info);
/* In another process: has that daemon reload, and waits for its verdict. */
int settings_ask_reload(pid_t daemon, struct error *error);
