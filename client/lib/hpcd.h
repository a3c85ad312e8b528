/* libhpcd: a program's own counters and regions, and control of hpcd. See libhpcd(3).
 *
 * Functions return 0 or more on success, and a negative errno on failure; hpcd_last_error() then
 * says why. None exits, prints or touches a signal handler. */
#ifndef HPCD_H
#define HPCD_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HPCD_API __attribute__((visibility("default")))

/* The cause and remedy of the calling thread's latest failure. It lasts until its next one. */
HPCD_API const char *hpcd_last_error(void);
/* Its kind, by the protocol's stable names: "denied", "bad-event" and so on. */
HPCD_API const char *hpcd_last_error_name(void);

/* Control: hpcd_connect(3)
 *
 * Parameters, options, results and records are JSON objects, as text. NULL stands for no parameters
 * or options, and for a result that is not wanted. Release results and records with free(). */

struct hpcd_client;

#define HPCD_WATCH_ID_SIZE 64

/* A NULL socket is $HPCD_SOCKET or the usual one. The timeout is for each answer; 0 is 30 s. */
HPCD_API int hpcd_connect(const char *socket, int timeout_ms, struct hpcd_client **result);
HPCD_API void hpcd_disconnect(struct hpcd_client *client);
HPCD_API int hpcd_call(struct hpcd_client *client, const char *method, const char *params,
                       char **result);
HPCD_API int hpcd_register_pid(struct hpcd_client *client, pid_t pid, const char *options,
                               char **result);
HPCD_API int hpcd_register_cgroup(struct hpcd_client *client, const char *cgroup,
                                  const char *options, char **result);
HPCD_API int hpcd_register_job(struct hpcd_client *client, const char *job, const char *options,
                               char **result);
/* Copies out the id of the watch that a result or a record names. */
HPCD_API int hpcd_watch_id(const char *json, char id[HPCD_WATCH_ID_SIZE]);
HPCD_API int hpcd_subscribe(struct hpcd_client *client, const char *watch, const char *options);
/* Returns 1 and a record, or 0 if none came in time. A negative timeout waits for ever. */
HPCD_API int hpcd_next_record(struct hpcd_client *client, int timeout_ms, char **record);
/* A descriptor that polls as readable whenever hpcd_next_record() has something to do. */
HPCD_API int hpcd_fd(struct hpcd_client *client);

/* Counters: hpcd_counters_open(3) */

struct hpcd_counters;

enum {
    HPCD_GROUP = 1 << 0,    /* the hardware events run together, or the open fails */
    HPCD_CHILDREN = 1 << 1, /* also count the threads and processes that are started later */
    HPCD_DISABLED = 1 << 2, /* wait for hpcd_counters_enable() */
    HPCD_SINGLY = 1 << 3,   /* each hardware event takes its turn on the counters by itself */
    HPCD_NO_RDPMC = 1 << 4, /* always read with a system call */
};

enum {
    HPCD_BY_DAEMON = 1 << 0, /* hpcd opened them */
    HPCD_BY_RDPMC = 1 << 1,  /* this thread can read hardware events with no system call just now */
};

struct hpcd_value {
    uint64_t raw;
    uint64_t scaled; /* raw, unless the event ran for only part of the time */
    uint64_t enabled_ns;
    uint64_t running_ns;
    double coverage; /* 1 if the count is exact, 0 if it is unknown, and else it is an estimate */
};

HPCD_API int hpcd_counters_open(const char *events, unsigned flags, struct hpcd_counters **result);
HPCD_API void hpcd_counters_close(struct hpcd_counters *counters);
HPCD_API size_t hpcd_counters_size(const struct hpcd_counters *counters);
HPCD_API const char *hpcd_counters_name(const struct hpcd_counters *counters, size_t index);
/* Why the event cannot be counted here, or NULL if it can. */
HPCD_API const char *hpcd_counters_unavailable(const struct hpcd_counters *counters, size_t index);
HPCD_API int hpcd_counters_enable(struct hpcd_counters *counters);
HPCD_API int hpcd_counters_disable(struct hpcd_counters *counters);
/* `values` has room for `n`, which is at least hpcd_counters_size(). */
HPCD_API int hpcd_counters_read(struct hpcd_counters *counters, struct hpcd_value *values,
                                size_t n);
HPCD_API unsigned hpcd_counters_access(const struct hpcd_counters *counters);
/* What happened from one reading to a later one. Scaled values must not simply be subtracted. */
HPCD_API struct hpcd_value hpcd_value_between(const struct hpcd_value *before,
                                              const struct hpcd_value *after);

/* Regions: hpcd_region_begin(3) */

#define HPCD_REGION_NAME_MAX 127 /* bytes */
#define HPCD_REGION_EVENTS_MAX 8

enum {
    HPCD_WALL_ONLY = 1 << 0, /* calls and wall time alone, which needs no system call */
};

enum hpcd_threads {
    HPCD_THIS_THREAD,
    HPCD_ALL_THREADS,
};

struct hpcd_region_totals {
    uint64_t calls;   /* begins */
    uint64_t open;    /* threads that are in it now */
    uint64_t threads; /* that have ever been */
    uint64_t wall_ns;
    uint64_t max_wall_ns; /* of any one thread */
    uint64_t cpu_ns;
    uint32_t has_cpu; /* 0 if cpu_ns is unknown */
    uint32_t n_events;
    struct hpcd_value counts[HPCD_REGION_EVENTS_MAX];
};

HPCD_API int hpcd_region_begin(const char *name);
HPCD_API int hpcd_region_end(const char *name);

/* Returns the name's number, which holds in every thread and in forked children. */
HPCD_API int hpcd_region_define(const char *name, unsigned flags);
HPCD_API int hpcd_region_enter(int region);
HPCD_API int hpcd_region_leave(int region);
/* Regions are numbered from 0, in the order in which they first appeared. NULL past the last. */
HPCD_API const char *hpcd_region_name(int region);

/* Does now what the thread's first region would, and fails if no daemon collects the regions. */
HPCD_API int hpcd_region_connect(void);
/* Chooses the events that regions count. Call it before the first region begins. */
HPCD_API int hpcd_region_events(const char *events);
/* The name of one of those, or NULL past the last. */
HPCD_API const char *hpcd_region_event_name(size_t index);
/* Why it cannot be counted here, or NULL if it can. */
HPCD_API const char *hpcd_region_event_unavailable(size_t index);
HPCD_API int hpcd_region_read(const char *name, enum hpcd_threads threads,
                              struct hpcd_region_totals *totals);

#ifdef __cplusplus
}
#endif

#endif
