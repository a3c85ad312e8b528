/* hpcctl usage: what the archive's jobs were given, used and wasted in a period.
 * docs/reference/usage.md has the rules. SQLite is optional, and without it no_sqlite.c refuses. */
#pragma once

#include "client/render/render.h"
#include "client/report/thresholds.h"

/* In the year 2286. */
#define TIME_US_MAX UINT64_C(10000000000000000)

/* What a row stands for. Those before PER_JOB have sums by day in the index. */
enum grouping {
    PER_USER,
    PER_ACCOUNT,
    PER_PARTITION,
    PER_PROGRAM,
    PER_NODE,
    PER_JOB,
    GROUPINGS
};
static const char *const grouping_names[GROUPINGS + 1] = {"user",    "account", "partition",
                                                          "program", "node",    "job"};

enum resource {
    RESOURCE_CPU,
    RESOURCE_MEMORY,
    RESOURCE_GPU,
    RESOURCE_ENERGY, /* which is only used, and not given */
    RESOURCES
};
static const char *const resource_names[RESOURCES + 1] = {"cpu", "memory", "gpu", "energy"};

struct usage_request {
    const char *archive;
    const char *index; /* NULL is the caller's own */
    bool rebuild;
    struct thresholds thresholds;
    uint64_t timeout_ns; /* for the archive's first answer */

    enum grouping by;
    enum resource sort;
    uint64_t limit; /* of rows */
    int64_t now_us, since_us, until_us;
    /* Only the jobs that have these, where they are not NULL. `only[PER_JOB]` is never set. */
    const char *only[GROUPINGS];
    const char *cluster;

    const struct format *format; /* table, json or csv */
    const char *output;
    bool as_page;
};

int usage_run(const struct usage_request *request, struct error *error);
