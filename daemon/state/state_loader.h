/* What the previous daemon left: its saved state, and whatever systemd kept open for it. */
#pragma once

#include "daemon/state/context.h"

struct state_loader {
    bool found;        /* whether there is a file of state */
    uint64_t saved_ns; /* the wall time at which it was last written */
    bool damaged;      /* and not merely cut short */
    bool same_boot;
    json_t *watches;   /* their latest lines, by id */
    json_t *lines;     /* the latest of each type that stands alone, by type */
    json_t *dismissed; /* or NULL */

    struct daemon *daemon;
    struct scheduler *scheduler;
    struct map sources; /* by name, each pinned */
    /* For missed_cgroups.h. A start that was cut short leaves its own leftovers beside the earlier
     * ones. */
    struct buffer leftovers; /* the names of entries that are only to be read, and go with it */
    struct buffer notifiers; /* of ints: their inotify descriptors, still listening */
    json_t *doubts;          /* as keys, watches */
    json_t *counted; /* the ids of the cgroups whose sources were found, by last component */
};

/* Finished runs go straight into the history. A damaged line is reported and passed over. The
 * lines that remain may then not fit the counters, or each other, so the counters are given up as
 * in a full stop. A file of another format is an error. Free it even on failure. */
int state_loader_open(struct state_loader *loader, struct daemon *daemon, struct error *error);
/* Sources that no watch has taken up are closed. */
void state_loader_free(struct state_loader *loader);
struct source *state_loader_source(const char *name, void *context);
