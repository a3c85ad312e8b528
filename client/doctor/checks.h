/* What `hpcctl doctor` looks at. A check judges the daemon if one answers, and otherwise this
 * process, which is what a private daemon would be. It changes nothing, and has a time limit
 * wherever it depends on another machine. */
#pragma once

#include "client/archive/backlog.h"
#include "pmu/probe.h"
#include "util/cgroupfs.h"
#include "util/json.h"

#define NOT_CHECKED "not checked, since no daemon answers"

struct node_facts {
    struct machine machine;
    struct cgroupfs cgroups;
    uint64_t patience_ns; /* for a file system */

    const char *socket;
    bool installed;       /* the daemon's program is on this machine */
    json_t *status;       /* the daemon's, or NULL; an ordinary user gets only a part of it */
    bool hung;            /* it is there, and does not answer */
    struct error absence; /* why there is none */
    json_t *history;      /* its answer to an admin's job.history, or NULL */

    char *archive;           /* or NULL */
    struct error no_archive; /* has a text if the configuration cannot be read */
    struct archive_backlog backlog;
    struct error no_backlog; /* has a text if that is not known */

    /* checks_run() fills these in. */
    bool login;
    json_t *slurm; /* see slurm_config.h */
};

void node_facts_free(struct node_facts *node);

/* A new array with the "check", "verdict" and "finding" of each check that applies to this node,
 * and a "remedy" unless the verdict is "ok". */
json_t *checks_run(struct node_facts *node);

/* Appends the settings that a daemon's status lists as unmet. */
void describe_unmet(const json_t *status, bool human, struct buffer *out);
