#include "daemon/base/quota.h"

#include "daemon/base/numbers.h"
#include "util/clock.h"
#include "util/units.h"

/* For all users together, unless one alone may have more: half of what the unit may lock. */
#define SHARED_STACK_MEMORY ((uint64_t)128 << 20)
#define SHARED_REGION_MEMORY ((uint64_t)512 << 20)
#define SHARED_CONNECTIONS 4096 /* each can hold a subscriber's queue */
#define SHARED_JOB_CGROUPS 1024
#define SHARED_LOG_READERS 128
#define USER_LOG_READERS_MAX 4
#define NS_PER_HOUR (3600 * NS_PER_S)
#define REQUEST_BURST_S 10 /* a job's ranks all start at once */
#define USER_PROGRAMS_MAX 2048
#define PROGRAM_DESCRIPTORS 2
#define SETTLED_SLACK 256 /* more users than this come before any is forgotten */

void quota_table_destroy(struct quota_table *table)
{
    map_free(&table->by_uid, free);
}

static bool is_settled(const struct quota *quota, uint64_t now_ns)
{
    return quota->connections == 0 && quota->watches == 0 && quota->programs == 0 &&
           quota->job_cgroups == 0 && quota->requests_paid_ns <= now_ns &&
           quota->log_readers == 0 && quota->reading_paid_ns <= now_ns &&
           (quota->log_bytes == 0 || now_ns - quota->log_since_ns >= NS_PER_DAY);
}

/* Those that hold nothing and owe nothing. */
static void forget_settled(struct quota_table *table)
{
    uint64_t now = monotonic_ns();
    struct map kept = {0};
    struct quota *quota;
    MAP_FOREACH(quota, &table->by_uid) {
        if (is_settled(quota, now))
            free(quota);
        else
            map_put(&kept, OBJECT_KEY(quota->uid), quota);
    }
    map_free(&table->by_uid, NULL);
    table->by_uid = kept;
    table->n_kept = kept.n;
}

static struct quota *find(struct quota_table *table, uid_t uid)
{
    struct quota *quota = map_get(&table->by_uid, OBJECT_KEY(uid));
    if (quota)
        return quota;
    if (table->by_uid.n >= 2 * table->n_kept + SETTLED_SLACK)
        forget_settled(table);
    quota = malloc(sizeof(*quota));
    *quota = (struct quota){.quota_table = table, .uid = uid};
    map_put(&table->by_uid, OBJECT_KEY(quota->uid), quota);
    return quota;
}

static int all_users_full(struct error *error)
{
    return error_set(error, ERROR_QUOTA,
                     "ordinary users together hold all the descriptors that hpcd gives them; try "
                     "again later, or ask an administrator to raise its limit on open files");
}

int quota_add_request(struct quota *quota, struct error *error)
{
    if (!quota)
        return 0;
    uint64_t rate = quota->quota_table->quotas.request_rate, now = monotonic_ns();
    uint64_t paid_ns = MAX(quota->requests_paid_ns, now) + NS_PER_S / rate;
    if (paid_ns > now + REQUEST_BURST_S * NS_PER_S)
        return error_set(error, ERROR_QUOTA,
                         "you may make %ju requests and connections a second; slow down, or ask "
                         "for a higher user_max_request_rate",
                         (uintmax_t)rate);
    quota->requests_paid_ns = paid_ns;
    return 0;
}

int quota_table_add_connection(struct quota_table *table, uid_t uid, struct quota **result,
                               struct error *error)
{
    struct quota *quota = find(table, uid);
    if (quota->connections >= table->quotas.connections)
        return error_set(error, ERROR_QUOTA,
                         "you may have %ju connections at a time; close one, or ask for a higher "
                         "user_max_connections",
                         (uintmax_t)table->quotas.connections);
    if (table->shared_used >= table->shared_max)
        return all_users_full(error);
    uint64_t most = MAX(table->quotas.connections, SHARED_CONNECTIONS);
    if (table->connections >= most)
        return error_set(error, ERROR_QUOTA,
                         "ordinary users together may have %ju connections at a time; try again "
                         "later",
                         (uintmax_t)most);
    int r = quota_add_request(quota, error);
    if (r < 0)
        return r;
    quota->connections++;
    table->connections++;
    table->shared_used++;
    *result = quota;
    return 0;
}

void quota_remove_connection(struct quota *quota)
{
    if (!quota)
        return;
    quota->connections--;
    quota->quota_table->connections--;
    quota->quota_table->shared_used--;
}

struct quota *quota_table_restore_watch(struct quota_table *table, uid_t uid)
{
    struct quota *quota = find(table, uid);
    quota->watches++;
    return quota;
}

int quota_add_watch(struct quota *quota, uint64_t interval_ns, struct error *error)
{
    if (!quota)
        return 0;
    const struct quotas *quotas = &quota->quota_table->quotas;
    if (interval_ns > 0 && interval_ns < quotas->min_interval_ns)
        return error_set(error, ERROR_QUOTA,
                         "your shortest interval is %s; use that, or ask for a lower "
                         "user_min_interval",
                         label_interval(quotas->min_interval_ns).text);
    if (quota->watches >= quotas->watches)
        return error_set(error, ERROR_QUOTA,
                         "you may have %ju watches at a time; stop one ('hpcctl list' shows them), "
                         "or ask for a higher user_max_watches",
                         (uintmax_t)quotas->watches);
    quota->watches++;
    return 0;
}

void quota_remove_watch(struct quota *quota, size_t descriptors)
{
    quota_change_descriptors(quota, descriptors, 0);
    if (quota)
        quota->watches--;
}

size_t quota_descriptors_left(const struct quota *quota)
{
    if (!quota)
        return SIZE_MAX;
    const struct quota_table *table = quota->quota_table;
    return MIN(excess(table->quotas.descriptors, quota->descriptors),
               excess(table->shared_max, table->shared_used));
}

void quota_change_descriptors(struct quota *quota, size_t before, size_t after)
{
    if (!quota)
        return;
    quota->descriptors += after - before;
    quota->quota_table->shared_used += after - before;
}

int quota_explain_descriptors(size_t needed, size_t available, struct error *error)
{
    return error_set(error, ERROR_QUOTA,
                     "this watch needs %zu descriptors and your quota has %zu left; count fewer "
                     "events, stop a watch, or ask for a higher user_max_descriptors",
                     needed, available);
}

size_t quota_memory_left(const struct quota *quota, enum quota_memory kind)
{
    if (!quota)
        return SIZE_MAX / 2;
    const struct quota_table *table = quota->quota_table;
    uint64_t own = kind == STACK_MEMORY ? table->quotas.stack_memory : table->quotas.region_memory;
    uint64_t all = MAX(own, kind == STACK_MEMORY ? SHARED_STACK_MEMORY : SHARED_REGION_MEMORY);
    return MIN(excess(own, quota->memory[kind]), excess(all, table->memory[kind]));
}

void quota_change_memory(struct quota *quota, enum quota_memory kind, size_t before, size_t after)
{
    if (!quota)
        return;
    quota->memory[kind] += after - before;
    quota->quota_table->memory[kind] += after - before;
}

struct quota *quota_table_restore_program(struct quota_table *table, uid_t uid)
{
    struct quota *quota = find(table, uid);
    quota->programs++;
    quota_change_descriptors(quota, 0, PROGRAM_DESCRIPTORS);
    return quota;
}

int quota_table_add_program(struct quota_table *table, uid_t uid, struct quota **result,
                            struct error *error)
{
    struct quota *quota = find(table, uid);
    if (quota->programs >= USER_PROGRAMS_MAX)
        return error_set(error, ERROR_QUOTA,
                         "hpcd collects the regions of %d of your processes at a time; use fewer",
                         USER_PROGRAMS_MAX);
    if (quota_descriptors_left(quota) < PROGRAM_DESCRIPTORS)
        return error_set(error, ERROR_QUOTA,
                         "your quota has no descriptors left for regions; stop a watch, or ask for "
                         "a higher user_max_descriptors");
    if (quota_memory_left(quota, REGION_MEMORY) < (size_t)getpagesize())
        return error_set(error, ERROR_QUOTA,
                         "your quota has no memory left for regions; ask for a higher "
                         "user_max_region_memory");
    *result = quota_table_restore_program(table, uid);
    return 0;
}

void quota_remove_program(struct quota *quota, size_t memory)
{
    quota_change_memory(quota, REGION_MEMORY, memory, 0);
    quota_change_descriptors(quota, PROGRAM_DESCRIPTORS, 0);
    if (quota)
        quota->programs--;
}

bool quota_charge_log(struct quota *quota, uint64_t bytes, uint64_t now_ns)
{
    if (!quota)
        return true;
    if (quota->log_bytes == 0 || now_ns >= quota->log_since_ns + NS_PER_DAY) {
        quota->log_since_ns = now_ns;
        quota->log_bytes = 0;
    }
    quota->log_bytes += bytes;
    quota->log_unsaved |= bytes > 0;
    quota->quota_table->log_unsaved |= bytes > 0;
    return quota->log_bytes < quota->quota_table->quotas.log_bytes;
}

/* In wall time, which outlasts a reboot. */
static void save_log_use(const struct quota *quota, struct buffer *out)
{
    uint64_t age_ns = monotonic_ns() - quota->log_since_ns, now_ns = wall_ns();
    if (quota->log_bytes > 0 && age_ns < NS_PER_DAY)
        buffer_printf(out, "{\"type\":\"log-use\",\"uid\":%ju,\"bytes\":%ju,\"since_us\":%ju}\n",
                      (uintmax_t)quota->uid, (uintmax_t)quota->log_bytes,
                      (uintmax_t)((now_ns - MIN(age_ns, now_ns)) / NS_PER_US));
}

void quota_table_save_log_use(struct quota_table *table, bool everything, struct buffer *out)
{
    struct quota *quota;
    if (everything || table->log_unsaved)
        MAP_FOREACH(quota, &table->by_uid) {
            if (everything || quota->log_unsaved)
                save_log_use(quota, out);
            quota->log_unsaved = false;
        }
    table->log_unsaved = false;
}

void quota_table_restore_log_use(struct quota_table *table, const json_t *line)
{
    uint64_t age_us = excess(wall_ns() / NS_PER_US, json_get_u64(line, "since_us"));
    if (age_us >= NS_PER_DAY / NS_PER_US)
        return;
    struct quota *quota = find(table, (uid_t)json_get_u64(line, "uid"));
    quota->log_bytes = json_get_u64(line, "bytes");
    /* After a reboot this wraps round, and so do the sums and differences that it is used in. */
    quota->log_since_ns = monotonic_ns() - age_us * NS_PER_US;
}

int quota_add_log_reader(struct quota *quota, struct error *error)
{
    if (!quota)
        return 0;
    struct quota_table *table = quota->quota_table;
    uint64_t wait_ns = excess(quota->reading_paid_ns, monotonic_ns() + NS_PER_HOUR);
    if (table->quotas.log_reading == 0)
        return error_set(error, ERROR_QUOTA,
                         "only admins get the records of jobs here; 'hpcctl job show' gives the "
                         "summary, or ask for a user_max_log_reading above 0");
    if (wait_ns > 0)
        return error_set(error, ERROR_QUOTA,
                         "hpcd reads %s of its log an hour for you, and has read more; try again "
                         "in %s, or ask for a higher user_max_log_reading",
                         label_size(table->quotas.log_reading).text, label_duration(wait_ns).text);
    if (quota->log_readers >= USER_LOG_READERS_MAX)
        return error_set(error, ERROR_QUOTA,
                         "you may ask for the records of %d jobs at a time; read those first",
                         USER_LOG_READERS_MAX);
    if (table->log_readers >= SHARED_LOG_READERS)
        return error_set(error, ERROR_QUOTA,
                         "ordinary users together may ask for the records of %d jobs at a time; "
                         "try again later",
                         SHARED_LOG_READERS);
    quota->log_readers++;
    table->log_readers++;
    return 0;
}

void quota_remove_log_reader(struct quota *quota, uint64_t bytes)
{
    if (!quota)
        return;
    struct quota_table *table = quota->quota_table;
    double hours = (double)bytes / (double)MAX(table->quotas.log_reading, 1);
    quota->reading_paid_ns =
        MAX(quota->reading_paid_ns, monotonic_ns()) + (uint64_t)(MIN(hours, 24) * NS_PER_HOUR);
    quota->log_readers--;
    table->log_readers--;
}

int quota_table_check_job_cgroup(struct quota_table *table, uid_t uid, struct error *error)
{
    const struct quota *quota = find(table, uid);
    uint64_t own = table->quotas.jobs, all = MAX(own, SHARED_JOB_CGROUPS);
    if (quota->job_cgroups >= own)
        return error_set(error, ERROR_QUOTA,
                         "uid %ju may have %ju discovered jobs at a time; start jobs from a hook, "
                         "or raise user_max_jobs",
                         (uintmax_t)uid, (uintmax_t)own);
    if (table->job_cgroups >= all)
        return error_set(error, ERROR_QUOTA,
                         "ordinary users together may have %ju discovered jobs at a time; start "
                         "jobs from a hook, or raise user_max_jobs above that",
                         (uintmax_t)all);
    return 0;
}

struct quota *quota_table_add_job_cgroups(struct quota_table *table, uid_t uid, size_t n)
{
    struct quota *quota = find(table, uid);
    quota->job_cgroups += n;
    table->job_cgroups += n;
    return quota;
}

void quota_remove_job_cgroups(struct quota *quota, size_t n)
{
    if (!quota)
        return;
    quota->job_cgroups -= n;
    quota->quota_table->job_cgroups -= n;
}
