/* What each ordinary user holds, against their quotas. Admins have no account: every function takes
 * NULL and then allows anything.
 *
 * One person can own many uids, so all users together are also kept to half of the daemon's
 * descriptors. The other half is always there for admins. */
#pragma once

#include "daemon/config.h"
#include "util/clock.h"
#include "util/json.h"

#define ACCOUNT_BUCKETS 256

struct account {
    struct accounts *accounts;
    uid_t uid;
    uint64_t connections;
    uint64_t requests_paid_ns; /* when its requests so far will have been within its rate */
    uint64_t watches;
    uint64_t job_cgroups;
    uint64_t descriptors;
    uint64_t stack_memory;
    uint64_t programs;
    uint64_t region_memory;
    uint64_t regions_rested_ns; /* like rested_ns, for the reading of its programs */
    uint64_t log_bytes;
    uint64_t log_since_ns; /* when the day began that log_bytes belongs to */
    bool log_unsaved;
    uint64_t rested_ns; /* when its ticks so far will have been paid for */
    unsigned pacers;
    LIST_ENTRY(account) link;
};

struct accounts {
    struct quotas quotas;
    uint64_t shared_max;
    uint64_t shared_used;
    uint64_t stack_memory; /* of all users together */
    uint64_t region_memory;
    uint64_t connections;
    uint64_t job_cgroups;
    bool log_unsaved;                              /* of any account */
    LIST_HEAD(, account) buckets[ACCOUNT_BUCKETS]; /* by uid */
};

void accounts_destroy(struct accounts *accounts);
/* The account lasts while it holds a connection, a watch, a program or a job. */
int accounts_add_connection(struct accounts *accounts, uid_t uid, struct account **result,
                            struct error *error);
void account_remove_connection(struct account *account);
/* A connection counts as a request too. One that is refused does not count. */
int account_add_request(struct account *account, struct error *error);

/* For a watch that comes back after a restart: it is counted, and no quota refuses it. */
struct account *accounts_restore_watch(struct accounts *accounts, uid_t uid);
int account_add_watch(struct account *account, uint64_t interval_ns, struct error *error);
void account_remove_watch(struct account *account, size_t descriptors);
size_t account_descriptors_left(const struct account *account);
void account_change_descriptors(struct account *account, size_t before, size_t after);
int account_explain_descriptors(size_t needed, size_t available, struct error *error);
/* Rings, and what is remembered of tasks. */
size_t account_stack_memory_left(const struct account *account);
void account_change_stack_memory(struct account *account, size_t before, size_t after);
/* A process with regions, which holds two descriptors. */
int accounts_add_program(struct accounts *accounts, uid_t uid, struct account **result,
                         struct error *error);
struct account *accounts_restore_program(struct accounts *accounts, uid_t uid);
void account_remove_program(struct account *account, size_t memory);
size_t account_region_memory_left(const struct account *account);
void account_change_region_memory(struct account *account, size_t before, size_t after);
/* Returns whether the day's quota has room for more. */
bool account_charge_log(struct account *account, uint64_t bytes, uint64_t now_ns);
/* Lines of the state: each user's use of the log, or only what has changed since the last time. */
void accounts_save_log_use(struct accounts *accounts, bool everything, struct buffer *out);
void accounts_restore_log_use(struct accounts *accounts, const json_t *line);

/* Cgroups of theirs that discovery has made jobs of. The first says whether one more is allowed. */
int accounts_check_job_cgroup(struct accounts *accounts, uid_t uid, struct error *error);
/* Returns the account, or NULL if memory is short. No quota refuses them. */
struct account *accounts_add_job_cgroups(struct accounts *accounts, uid_t uid, size_t n);
void account_remove_job_cgroups(struct account *account, size_t n);

/* A read takes longer with every thread that inherits a counter, and no quota limits those. So a
 * user's ticks are skipped while they have had more than their share of the loop's time. */
#define TICK_SHARE 20 /* one part in this many */

static inline bool account_may_tick(const struct account *account, uint64_t now_ns)
{
    return !account || now_ns >= account->rested_ns;
}

/* Unused time is saved up for a second. */
static inline uint64_t rest_after(uint64_t rested_ns, uint64_t from_ns, uint64_t to_ns)
{
    return MAX(rested_ns, from_ns - NS_PER_S) + (to_ns - from_ns) * TICK_SHARE;
}

static inline void account_charge_tick(struct account *account, uint64_t from_ns, uint64_t to_ns)
{
    if (account && to_ns > from_ns)
        account->rested_ns = rest_after(account->rested_ns, from_ns, to_ns);
}
