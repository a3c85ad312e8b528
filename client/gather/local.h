/* What this node's daemon knows of jobs. On a login node there is none, which is no fault. */
#pragma once

#include "client/lib/client.h"

struct local {
    const char *socket;
    struct client client;
    bool absent;          /* it could not be reached, and is not tried again */
    bool failed;          /* and yet it is there */
    struct error refusal; /* why the last question had no answer */
    char *job;            /* that `summaries` are of */
    json_t *summaries;
};

/* `socket` may be NULL. It connects when it is first asked something. */
void local_init(struct local *local, const char *socket, uint64_t timeout_ns);
/* Takes one that is all zeros too. */
void local_free(struct local *local);

/* The summary of each run that the caller may see, the latest first. Valid until the next call. */
const json_t *local_summaries(struct local *local, const char *job);
/* Appends that run to the log in `fd`: its summary, and with `samples` all that is still logged. */
int local_write_run(struct local *local, const json_t *summary, bool samples, int fd);
/* That owner's job which started last among the running, or else the one that ended last: a new
 * {"job", "time_us"}, or NULL. */
json_t *local_latest(struct local *local, uid_t owner);
