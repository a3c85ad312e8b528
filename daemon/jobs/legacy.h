/* What the previous daemon left: its saved state, and whatever systemd kept open for it. */
#pragma once

#include "daemon/jobs/keeper.h"

struct legacy {
    bool same_boot;
    json_t *watches; /* their latest lines, by id */
    json_t *pauses;
    json_t *census;
    json_t *dismissed; /* or NULL */

    struct scheduler *scheduler;
    struct programs *programs;
    struct buffer sources; /* of struct source *, each pinned */
    int notifier_fd;       /* still listening, or -1 */
    struct vault_name notifier_name;
};

/* Finished runs go straight into the history. A damaged line is reported and passed over; only a
 * file from a later release is an error. Free it even on failure. */
int legacy_load(struct legacy *legacy, struct keeper *keeper, struct error *error);
/* Sources that no watch has taken up are closed. */
void legacy_free(struct legacy *legacy);
struct source *legacy_source(const char *name, void *legacy);
