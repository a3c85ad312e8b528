/* The totals of the node or of one run of a job, at one moment. They are a copy, so a page that is
 * sent slowly is still of one moment, and outlives what it describes. Taking them reads no counter:
 * they are as of the watch's last tick, like its log. */
#pragma once

#include "daemon/jobs/job.h"
#include "daemon/watch/measurements.h"

#define COVERAGE_PLACES 6
#define COVERAGE_WHOLE 1000000

enum base_unit {
    BASE_COUNT,
    BASE_SECONDS,
    BASE_BYTES,
    BASE_JOULES,
};

struct figure {
    const char *event;
    uint64_t count;
    double scale;      /* from the count to the base unit */
    uint32_t coverage; /* of COVERAGE_WHOLE */
    uint8_t unit;      /* a base_unit */
    bool available;
    bool known;
};

struct figures {
    unsigned references;
    struct cached_plan *cached_plan; /* holds the events' names, unless they follow `events` */
    uint64_t start_us;
    uint64_t elapsed_ns;
    int64_t begun_ns; /* monotonic, and below 0 if that was before the boot */
    bool complete;

    const char *job; /* NULL for the node, which has none of the next either */
    const char *labels;
    uint64_t run;
    uid_t owner;
    uint32_t cpus;  /* 0 if unknown */
    uint32_t nodes; /* likewise */
    struct measured_now measured;
    uint64_t missed_cpu_ns;
    uint64_t waiting_ns;
    uint64_t suspended_ns;
    bool has_times;  /* those two are known */
    bool cpus_given; /* they are its allocation or its cpuset, and not merely the node's */
    bool usage_exact;
    bool running;

    size_t n;
    struct figure events[];
};

/* What the node's watch had counted at earlier scrapes. Its coverage since it began, perhaps months
 * ago, would say nothing of the present. */
struct node_marks {
    char watch[WATCH_ID_LENGTH + 1];
    uint64_t elapsed_ns;
    struct tally *totals; /* by event: at that tick, and then at the one that was seen before */
};

/* Each gives one reference. */
struct figures *figures_of_node(const struct watch *watch, struct node_marks *marks);
struct figures *figures_of_job(const struct job *job);
struct figures *figures_of_summary(const json_t *summary);

struct figures *figures_ref(struct figures *figures);
void figures_unref(struct figures *figures);
void node_marks_free(struct node_marks *marks);
