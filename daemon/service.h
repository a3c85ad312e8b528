/* The whole of hpcd: it builds the daemon's parts and the front ends, runs the loop, and takes them
 * down in order. */
#pragma once

#include "daemon/jobs/archive_wake.h"
#include "daemon/prometheus/endpoint.h"
#include "daemon/server/listener.h"
#include "daemon/settings.h"
#include "daemon/source/bpf/foreign_probe.h"
#include "daemon/state/context.h"

struct service {
    const struct flags *flags;
    struct daemon daemon;
    struct programs programs;
    struct listener listener;
    struct endpoint endpoint;
    struct archive_wake archive_wake;
    struct foreign_probe foreign_probe;
    struct reload reload;
    struct failed_events *failed; /* or NULL */

    /* Called once, at the end of a turn, when all that is configured is being counted. Or NULL. */
    void (*when_ready)(struct service *service);
    uint64_t writer_cpu_ns; /* as last charged */
    sd_event_source *grace; /* ends the wait for the previous daemon's clients */
};

/* It must start zeroed, and be destroyed even on failure. It takes the configuration. */
int service_init(struct service *service, const struct flags *flags, struct config *config,
                 struct error *error);
/* Until a signal, or a private daemon's client, ends it. */
int service_run(struct service *service, struct error *error);
/* After that: whether a thread hangs on the state's disk, and so it must not be destroyed. */
bool service_is_stuck(const struct service *service);
void service_destroy(struct service *service);
/* Swaps the configuration in, and takes it. */
void service_configure(struct service *service, struct config *config,
                       const struct standing_plans *plans);
