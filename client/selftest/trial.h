/* A trial runs a check's kernel once, while the daemon counts. */
#pragma once

#include "client/lib/client.h"
#include "client/selftest/checks.h"

struct trial {
    uint64_t turns; /* given */
    bool retest;    /* given: count even what has failed before */
    json_t *summary;
    double inner; /* how far the check's gauge moved, if it has one */
    double outer;
};

/* What a target is called in the protocol, and the engine that it is for, or NULL. */
const char *target_kind(enum target target);
const char *target_engine(enum target target);

/* Any cgroups that it makes are below this process's own, and signals wait until they are gone. */
int trial_run(struct trial *trial, const struct check *check, const struct node *node,
              struct client *daemon, struct error *error);
void trial_free(struct trial *trial);
