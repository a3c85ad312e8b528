/* The one context object: it builds the parts, runs the loop, and takes them down in order. */
#pragma once

#include "daemon/jobs/node.h"
#include "daemon/prometheus/endpoint.h"
#include "daemon/regions/programs.h"
#include "daemon/server/listener.h"
#include "daemon/settings.h"
#include "daemon/state/cgroup_removal.h"
#include "daemon/watch/governor.h"

struct daemon {
    const struct flags *flags;
    struct config *config;
    sd_event *loop;
    uint64_t started_ns;
    uint64_t descriptor_limit;
    bool stopping;
    void (*when_ready)(struct daemon *daemon); /* or NULL */
    uint64_t loop_cpu_ns;                      /* at the end of the last turn */
    uint64_t writer_cpu_ns;                    /* as last charged */
    sd_event_source *grace;                    /* ends the wait for the previous daemon's clients */

    struct scheduler scheduler;
    struct watches watches;
    struct governor governor;
    struct programs programs;
    struct quota_table quota_table;
    struct sink_list unflushed;
    struct logfile log;
    struct node node;
    struct jobs jobs;
    struct state_writer state_writer;
    struct cgroup_removal cgroup_removal;
    struct listener listener;
    struct endpoint endpoint;
    struct reload reload;
};

/* The daemon must start zeroed, and be destroyed even on failure. It takes the configuration. */
int daemon_init(struct daemon *daemon, const struct flags *flags, struct config *config,
                struct error *error);
/* Until a signal, or a private daemon's client, ends it. */
int daemon_run(struct daemon *daemon, struct error *error);
/* After that: whether a thread hangs on the state's disk, and so the daemon must not be destroyed.
 */
bool daemon_is_stuck(const struct daemon *daemon);
void daemon_destroy(struct daemon *daemon);

/* The mode of an admin's events that name none: all, unless the kernel would refuse that. */
enum event_mode daemon_mode(const struct daemon *daemon);
/* Swaps the configuration in, and takes it. */
void daemon_configure(struct daemon *daemon, struct config *config,
                      const struct standing_plans *plan_cache);
/* Calls back at the end of a turn, once all that is configured is being counted. One at a time. */
void daemon_when_ready(struct daemon *daemon, void (*call)(struct daemon *daemon));
/* Fails once the daemon is stopping, when nothing new may start. */
int daemon_check_running(const struct daemon *daemon, struct error *error);
