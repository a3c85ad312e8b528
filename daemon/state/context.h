/* The parts of the daemon that count, log and save: what the front ends and resuming work on. The
 * top of daemon/ builds them and runs the loop. */
#pragma once

#include "daemon/jobs/node.h"
#include "daemon/state/cgroup_removal.h"
#include "daemon/watch/governor.h"

struct daemon {
    struct config *config;
    sd_event *loop;
    uint64_t started_ns;
    uint64_t descriptor_limit;
    size_t n_connections; /* to its socket */
    bool stopping;
    /* At the start, for the descriptor store's entry of programs with regions. As a
     * fdstore_visitor. */
    bool (*adopt_programs)(struct daemon *daemon, const struct fdstore_name *name,
                           const json_t *note, int *fds, size_t n);

    struct scheduler scheduler;
    struct watches watches;
    struct governor governor;
    struct quota_table quota_table;
    struct sink_list unflushed;
    struct logfile log;
    struct node node;
    struct jobs jobs;
    struct state_writer state_writer;
    struct cgroup_removal cgroup_removal;
};

/* The mode of an admin's events that name none: all, unless the kernel would refuse that. */
static inline enum event_mode daemon_mode(const struct daemon *daemon)
{
    return machine_mode(&daemon->scheduler.plan_cache.machine);
}

/* Fails once the daemon is stopping, when nothing new may start. */
static inline int daemon_check_running(const struct daemon *daemon, struct error *error)
{
    return daemon->stopping
               ? error_set(error, ERROR_FAILED, "hpcd is stopping; try again when it is back")
               : 0;
}
