/* The attachment that takes a watch's measurements: see daemon/collect/collector.h.
 *
 * A process or a cgroup is measured with no more ado. A job names its cgroups with the functions
 * here, since they come and go whether or not they are counted. Each does nothing to a watch that
 * has no measurements. */
#pragma once

#include "daemon/collect/collector.h"
#include "daemon/watch/attachment.h"

struct scope;

extern const struct attachment_type attachment_measurements;

/* Does nothing if it has that cgroup. `whole` is as in a struct look_target. */
void measurements_add_cgroup(struct watch *watch, struct scope *scope, bool whole);
/* Reads the cgroup's files now, since they may be about to go. */
void measurements_read_cgroup(struct watch *watch, struct scope *scope);
/* `settled` says that nothing has run in it since that was last called. */
void measurements_lose_cgroup(struct watch *watch, struct scope *scope, bool settled);
/* Gives a look to the collectors that have `needs_tenancy`. */
void measurements_note_tenancy(struct watch *watch);
/* Some of a tree's processes were never read, so its sums are lower bounds. */
void measurements_lack_processes(struct watch *watch);
/* For state that was saved with no measurements: a reading of that cgroup, before it is added; or
 * with NULL, the total of those that had gone. */
void measurements_import(struct watch *watch, const struct scope *scope, const char *name,
                         uint64_t value, bool at_least);

/* Takes the last look of a watch that is to end, with no wait on the loop. `done` must end it; it
 * gets NULL if something else has. Returns false, and never calls that, if there is nothing to wait
 * for. A watch that ends otherwise has lower bounds from the collectors that are not prompt.
 *
 * Of two callers, one with no context gives way to the other, whose `done` serves for both. */
bool measurements_await(struct watch *watch, void (*done)(struct watch *watch, void *context),
                        void *context);
bool measurements_are_awaited(const struct watch *watch);
/* Ends one that is awaited, without the looks that are missing. */
void measurements_stop_waiting(struct watch *watch);
/* Takes the last look of the prompt collectors alone, for the sample that is about to be its last.
 */
void measurements_close(struct watch *watch);

/* As of the latest look, with levels as they were then. */
struct measured_now {
    struct measured measured;
    uint64_t at_least;
    uint64_t estimates;
};

struct measured_now measurements_now(const struct watch *watch);
/* One of those, or false if it is not known. `at_least` may be NULL, and is never cleared. */
bool measured_get(const struct measured_now *now, const char *name, uint64_t *value,
                  bool *at_least);
/* For the only reader of a watch that is in no log, who has had more than was saved. */
void measurements_trust(struct watch *watch, const struct measured *received);
