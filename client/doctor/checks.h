/* What `hpcctl doctor` looks at. A check judges the daemon if one answers, and otherwise this
 * process, which is what a private daemon would be. It changes nothing. */
#pragma once

#include "pmu/probe.h"
#include "util/cgroupfs.h"
#include "util/json.h"

struct node_facts {
    struct machine machine;
    struct cgroupfs cgroups;
    json_t *status;       /* the daemon's, or NULL; an ordinary user gets only a part of it */
    bool hung;            /* it is there, and does not answer */
    struct error absence; /* why there is none */
};

enum verdict {
    VERDICT_OK,
    VERDICT_UNKNOWN,
    VERDICT_WARNING, /* something will be missing or less exact */
    VERDICT_FAILURE, /* counting, or counting jobs, will not work */
};

struct finding {
    const char *check; /* given: its name */
    struct buffer text;
    const char *remedy; /* NULL if none is needed */
};

struct check {
    const char *name;
    enum verdict (*run)(const struct node_facts *node, struct finding *finding);
    enum {
        FOR_ANYBODY,
        FOR_ADMINS, /* the daemon tells only them where its files are and what its limits are */
    } audience;
};

/* Appends the settings that a daemon's status lists as unmet. */
void describe_unmet(const json_t *status, bool human, struct buffer *out);

/* Ends with a row that has no name. */
extern const struct check checks[];
