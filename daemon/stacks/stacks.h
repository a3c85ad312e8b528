/* A watch's stack samples, and the records of tasks and mappings that make them readable.
 *
 * A timer empties the sampler's rings into the watch's stream, a slice at a time. Whenever what is
 * to be sampled changes (the CPUs, a job's cgroups, a user's tasks in a cgroup), the sampler is
 * closed and another opened, with a gap for the moment between. None survives a restart.
 *
 * Stacks are opened first, and handed to a watch that has not begun. They are silent until it has.
 */
#pragma once

#include "daemon/watch/watch.h"

#define STACK_SCOPES_MAX 256

struct stacks;
struct sampling;

struct stacks_request {
    const struct sampling *sampling;
    struct quota *quota;
    struct scope **scopes;
    size_t n_scopes;
    const struct cpuset *cpus; /* or NULL for all */
    bool from_exec;
    /* Gets the stacks, or NULL and the error. */
    void (*opened)(struct stacks *stacks, const struct error *error, void *context);
    void *context;
};

extern const struct attachment_type attachment_stacks;

static inline struct stacks *stacks_of(const struct watch *watch)
{
    return attachment_get(watch, &attachment_stacks);
}

/* Lists the scopes that the watch is counting, and returns how many they are. */
size_t stacks_scopes(const struct watch *watch, struct scope *scopes[STACK_SCOPES_MAX]);
/* Calls back later, from the loop, unless it returns an error. */
int stacks_open(struct watches *watches, const struct stacks_request *request, struct error *error);
/* The watch owns them from here on. */
void stacks_attach(struct stacks *stacks, struct watch *watch);
void stacks_free(struct stacks *stacks);
