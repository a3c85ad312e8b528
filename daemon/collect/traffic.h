/* Traffic that the kernel counts for the whole node. A watch gets that between two of its looks if
 * no other job was on the node for any of the time. Any other stretch makes its totals lower
 * bounds, and so does one in which a device was reset, was unreadable, came or went.
 *
 * Each kind of traffic is a collector with a struct traffic, so one that hangs costs no other. */
#pragma once

#include "daemon/collect/collector.h"
#include "util/map.h"

#define TRAFFIC_COUNTERS 3

struct traffic {
    size_t n; /* counters, which are its collector's first measurements */
    /* Calls traffic_note() or traffic_fail() for each device. */
    void (*scan)(struct traffic *traffic);
    const char *none; /* why there is no figure, if there is no device */
    bool private;     /* the kernel shows it only to root, so users get it only within a job */

    struct map devices;
    uint64_t read_ns;
    uint64_t since_ns;                 /* the reading before that, or 0 */
    uint64_t totals[TRAFFIC_COUNTERS]; /* since the first reading */
    uint64_t flaws;                    /* how often those have missed something */
    const char *why;                   /* for the latest of them */
};

/* A collector's state for one watch: how things were at its latest look. */
struct traffic_window {
    bool seen; /* by this daemon */
    bool open; /* it was alone */
    bool in_job;
    bool has_time; /* it has been alone in a job for some time */
    uint64_t turnover;
    uint64_t read_ns;
    uint64_t totals[TRAFFIC_COUNTERS];
    uint64_t flaws;
};

/* `age_ns` is how long the device has been counting, or UINT64_MAX. */
void traffic_note(struct traffic *traffic, const char *name,
                  const uint64_t values[static TRAFFIC_COUNTERS], uint64_t age_ns);
/* `why` may be NULL, for a counter that cannot be read or makes no sense. */
void traffic_fail(struct traffic *traffic, const char *why);

void traffic_prepare(struct traffic *traffic, const struct look *looks, size_t n);
/* With `timed`, the measurement after the counters gets the time that they cover within a job. */
void traffic_read(const struct traffic *traffic, struct look *look, bool timed);

/* Defines collector_NAME from NAME, a struct traffic, and NAME_measurements. More members may
 * follow. */
#define TRAFFIC_COLLECTOR(name, ...)                                                  \
    static void name##_prepare(const struct look *looks, size_t n)                    \
    {                                                                                 \
        traffic_prepare(&(name), looks, n);                                           \
    }                                                                                 \
    static void name##_read(struct look *look)                                        \
    {                                                                                 \
        traffic_read(&(name), look, ARRAY_SIZE(name##_measurements) > (name).n);      \
    }                                                                                 \
    const struct collector collector_##name = {#name,                                 \
                                               name##_measurements,                   \
                                               ARRAY_SIZE(name##_measurements),       \
                                               name##_read,                           \
                                               .of_processes = true,                  \
                                               .once = true,                          \
                                               .needs_tenancy = true,                 \
                                               .only_alone = true,                    \
                                               .prepare = name##_prepare,             \
                                               .size = sizeof(struct traffic_window), \
                                               __VA_ARGS__}
