/* What each ordinary user holds, against the limits in hpcd.conf. Admins have no quota: every
 * function takes NULL and then allows anything.
 *
 * One person can own many uids, so all users together are also kept to half of the daemon's
 * descriptors. The other half is always there for admins. */
#pragma once

#include "daemon/base/config.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/json.h"
#include "util/map.h"

enum quota_memory {
    STACK_MEMORY, /* rings, and what is remembered of tasks */
    REGION_MEMORY,
    MEMORY_KINDS,
};

struct quota {
    struct quota_table *quota_table;
    uid_t uid;
    uint64_t connections;
    uint64_t requests_paid_ns; /* when its requests so far will have been within its rate */
    uint64_t watches;
    uint64_t job_cgroups;
    uint64_t descriptors;
    uint64_t memory[MEMORY_KINDS];
    uint64_t programs;
    uint64_t regions_rested_ns; /* like rested_ns, for the reading of its programs */
    uint64_t log_bytes;
    uint64_t log_since_ns; /* when the day began that log_bytes belongs to */
    bool log_unsaved;
    uint64_t log_readers;
    uint64_t reading_paid_ns; /* like requests_paid_ns, for what those have read */
    uint64_t rested_ns;       /* when its ticks so far will have been paid for */
    unsigned tick_threads;
};

struct quota_table {
    struct quotas quotas;
    uint64_t shared_max;
    uint64_t shared_used;
    uint64_t memory[MEMORY_KINDS]; /* of all users together */
    uint64_t connections;
    uint64_t job_cgroups;
    uint64_t log_readers;
    bool log_unsaved; /* of any quota */
    struct map by_uid;
    size_t n_kept; /* when the settled ones were last forgotten */
};

void quota_table_destroy(struct quota_table *table);
/* A user's quota lasts while it holds a connection, a watch, a program or a job. */
int quota_table_add_connection(struct quota_table *table, uid_t uid, struct quota **result,
                               struct error *error);
void quota_remove_connection(struct quota *quota);
/* A connection counts as a request too. One that is refused does not count. */
int quota_add_request(struct quota *quota, struct error *error);

/* For a watch that comes back after a restart: it is counted, and no limit refuses it. */
struct quota *quota_table_restore_watch(struct quota_table *table, uid_t uid);
int quota_add_watch(struct quota *quota, uint64_t interval_ns, struct error *error);
void quota_remove_watch(struct quota *quota, size_t descriptors);
size_t quota_descriptors_left(const struct quota *quota);
void quota_change_descriptors(struct quota *quota, size_t before, size_t after);
int quota_explain_descriptors(size_t needed, size_t available, struct error *error);
size_t quota_memory_left(const struct quota *quota, enum quota_memory kind);
void quota_change_memory(struct quota *quota, enum quota_memory kind, size_t before, size_t after);
/* A process with regions, which holds two descriptors. */
int quota_table_add_program(struct quota_table *table, uid_t uid, struct quota **result,
                            struct error *error);
struct quota *quota_table_restore_program(struct quota_table *table, uid_t uid);
void quota_remove_program(struct quota *quota, size_t memory);
/* Returns whether the day's quota has room for more. */
bool quota_charge_log(struct quota *quota, uint64_t bytes, uint64_t now_ns);
/* Lines of the state: each user's use of the log, or only what has changed since the last time. */
void quota_table_save_log_use(struct quota_table *table, bool everything, struct buffer *out);
void quota_table_restore_log_use(struct quota_table *table, const json_t *line);

/* A thread that reads the log for the user. One that has begun is not stopped, and is charged for
 * at its end. */
int quota_add_log_reader(struct quota *quota, struct error *error);
void quota_remove_log_reader(struct quota *quota, uint64_t bytes);

/* Cgroups of theirs that discovery has made jobs of. The first says whether one more is allowed. */
int quota_table_check_job_cgroup(struct quota_table *table, uid_t uid, struct error *error);
/* No limit refuses them. */
struct quota *quota_table_add_job_cgroups(struct quota_table *table, uid_t uid, size_t n);
void quota_remove_job_cgroups(struct quota *quota, size_t n);

/* A read takes longer with every thread that inherits a counter, and nothing limits those. So a
 * user's ticks are skipped while they have had more than their share of the loop's time. */
#define TICK_SHARE 20 /* one part in this many */

static inline bool quota_may_tick(const struct quota *quota, uint64_t now_ns)
{
    return !quota || now_ns >= quota->rested_ns;
}

/* Unused time is saved up for a second. */
static inline uint64_t rest_after(uint64_t rested_ns, uint64_t from_ns, uint64_t to_ns)
{
    return MAX(rested_ns, from_ns - NS_PER_S) + (to_ns - from_ns) * TICK_SHARE;
}

static inline void quota_charge_tick(struct quota *quota, uint64_t from_ns, uint64_t to_ns)
{
    if (quota && to_ns > from_ns)
        quota->rested_ns = rest_after(quota->rested_ns, from_ns, to_ns);
}
