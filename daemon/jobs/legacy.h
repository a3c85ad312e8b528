/* What the previous daemon left: its saved state, and whatever systemd kept open for it. */
#pragma once

#include "daemon/jobs/keeper.h"

/* A vault that is only to be read, and goes with the legacy. */
struct leftover {
    struct vault_name name;
    int notifier_fd; /* still listening, or -1 */
};

struct legacy {
    bool found;        /* whether there is a file of state */
    uint64_t saved_ns; /* the wall time at which it was last written */
    bool damaged;      /* and not merely cut short */
    bool same_boot;
    json_t *watches;   /* their latest lines, by id */
    json_t *lines;     /* the latest of each type that stands alone, by type */
    json_t *dismissed; /* or NULL */

    struct scheduler *scheduler;
    struct programs *programs;
    struct buffer sources; /* of struct source *, each pinned */
    /* For unseen.h. A start that was cut short leaves its own leftovers beside the earlier ones. */
    struct buffer leftovers;
    json_t *doubts;  /* as keys, watches */
    json_t *counted; /* the ids of the cgroups whose sources were found, by last component */
};

/* Finished runs go straight into the history. A damaged line is reported and passed over. The
 * lines that remain may then not fit the counters, or each other, so the counters are given up as
 * in a full stop. A file from a later release is an error. Free it even on failure. */
int legacy_load(struct legacy *legacy, struct keeper *keeper, struct error *error);
/* Sources that no watch has taken up are closed. */
void legacy_free(struct legacy *legacy);
struct source *legacy_source(const char *name, void *context);
struct source **legacy_sources(const struct legacy *legacy, size_t *n);
struct leftover *legacy_leftovers(const struct legacy *legacy, size_t *n);
