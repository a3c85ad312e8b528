/* The scheduler owns every counter. Others only claim events on a scope; it decides whether an
 * open source serves the claim, opens and closes sources off the loop, follows the CPUs, and
 * has its multiplexer keep the hardware groups within the budget. */
#pragma once

#include "daemon/source/engine.h"
#include "daemon/source/hotplug.h"
#include "daemon/source/multiplexer.h"
#include "daemon/source/quiet_cpus.h"

struct scheduler {
    const struct source_ops *source_ops; /* of the sources that it opens */
    struct scopes scopes;
    struct plan_cache plan_cache;
    /* An iteration of the loop. A source is read at most once in each. */
    uint64_t round;
    uint64_t hotplugs; /* that it has heard of */
    size_t n_sources;
    size_t n_descriptors;
    bool suspended; /* sources are left in their store entries, for the next daemon */
    /* The names of store entries that only a crash before the next save needs. Whoever saves
     * removes them. */
    struct buffer spent;

    /* Ordinary users wait behind each other, never in front of an admin. */
    struct worker *admin_worker;
    struct worker *user_worker;
    struct worker *closer;
    /* For stacks, which read /proc/PID/maps and may wait for that process. Started when needed, and
     * by whether the user is an admin. */
    struct worker *stack_workers[2];

    struct engine engine;
    struct multiplexer multiplexer;
    struct quiet_cpus quiet_cpus;
    struct cpuset online;
    struct topology topology;
    struct hotplug hotplug;
    LIST_HEAD(, cpu_observer) cpu_observers;
};

/* Set `source_ops` and zero the rest. Destroy it even on failure. */
int scheduler_init(struct scheduler *scheduler, sd_event *loop, struct error *error);
void scheduler_destroy(struct scheduler *scheduler);
bool scheduler_busy(const struct scheduler *scheduler);
/* To the admins' worker, or to the one on which other users take turns. */
void scheduler_submit(struct scheduler *scheduler, const struct user *user, struct task *task);

void scheduler_configure(struct scheduler *scheduler, struct budget budget, struct sets *sets);
/* From now on sources are left open and as they are, in their store entries. */
void scheduler_suspend(struct scheduler *scheduler);
/* Leaves the hardware counters of these CPUs, and of no others, to somebody else. For `yielded`,
 * see multiplexer.h. */
void scheduler_pause(struct scheduler *scheduler, const struct cpuset *cpus,
                     const struct cpuset *yielded);

/* Set `done`, which is called once the workers have finished all that they had been given. */
struct drain {
    void (*done)(struct drain *drain);
    struct scheduler *scheduler;
    struct task task;
    unsigned next_worker;
};
void scheduler_drain(struct scheduler *scheduler, struct drain *drain);

/* The claim may be settled before this returns. */
void scheduler_claim(struct scheduler *scheduler, const struct source_spec *spec,
                     struct claim *claim);
void claim_cancel(struct claim *claim);
void source_unref(struct source *source);
/* The release() of the sources that the scheduler opens. */
void scheduler_release(struct source *source);
/* A cursor starts or stops reading these counters; -1 is none. A group that nobody reads is off. */
void source_take(struct source *source, const int *counters, size_t n, bool taken);
/* Closes the rows that nobody uses. */
void source_trim(struct source *source);

/* For a worker: fdstore_add(), with a warning if it fails, and frees the buffers. An entry with no
 * note is left out. New counters go in before their first watch starts, and not by way of the
 * closer, which can be seconds behind. */
void scheduler_keep(struct fdstore_entry *entry);
/* Takes over a source from its store entry, as a pinned reference; or returns NULL. */
struct source *scheduler_adopt(struct scheduler *scheduler, const struct fdstore_name *name,
                               const json_t *note, int *fds, size_t n_fds);

const struct cpuset *scheduler_online(struct scheduler *scheduler);
/* Those of them that the part is for. */
struct cpuset scheduler_part_cpus(struct scheduler *scheduler, const struct part *part);
int scheduler_observe_cpus(struct scheduler *scheduler, struct cpu_observer *observer);
void scheduler_unobserve_cpus(struct scheduler *scheduler, struct cpu_observer *observer);
