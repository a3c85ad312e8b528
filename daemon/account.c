#include "daemon/account.h"

#include "util/clock.h"
#include "util/units.h"

/* For all users together, unless one alone may have more: half of what the unit may lock. */
#define SHARED_STACK_MEMORY ((uint64_t)128 << 20)
#define SHARED_REGION_MEMORY ((uint64_t)512 << 20)
#define SHARED_CONNECTIONS 4096 /* each can hold a subscriber's queue */
#define SHARED_JOB_CGROUPS 1024
#define REQUEST_BURST_S 10 /* a job's ranks all start at once */
#define USER_PROGRAMS_MAX 2048
#define PROGRAM_DESCRIPTORS 2

void accounts_destroy(struct accounts *accounts)
{
    struct account *account;
    for (size_t i = 0; i < ACCOUNT_BUCKETS; i++) {
        LIST_FOREACH_SAFE(account, &accounts->buckets[i], link)
            free(account);
        LIST_INIT(&accounts->buckets[i]);
    }
}

static bool is_settled(const struct account *account, uint64_t now_ns)
{
    return account->connections == 0 && account->watches == 0 && account->programs == 0 &&
           account->job_cgroups == 0 && account->requests_paid_ns <= now_ns &&
           (account->log_bytes == 0 || now_ns - account->log_since_ns >= NS_PER_DAY);
}

/* Also forgets the accounts that it meets and that hold nothing and owe nothing. */
static struct account *find(struct accounts *accounts, uid_t uid)
{
    uint64_t now = monotonic_ns();
    struct account *account;
    LIST_FOREACH_SAFE(account, &accounts->buckets[uid % ACCOUNT_BUCKETS], link) {
        if (account->uid == uid)
            return account;
        if (is_settled(account, now)) {
            LIST_REMOVE(account, link);
            free(account);
        }
    }
    account = malloc(sizeof(*account));
    if (account) {
        *account = (struct account){.accounts = accounts, .uid = uid};
        LIST_INSERT_HEAD(&accounts->buckets[uid % ACCOUNT_BUCKETS], account, link);
    }
    return account;
}

static int all_users_full(struct error *error)
{
    return error_set(error, ERROR_QUOTA,
                     "ordinary users together hold all the descriptors that hpcd gives them; try "
                     "again later, or ask an administrator to raise its limit on open files");
}

int account_add_request(struct account *account, struct error *error)
{
    if (!account)
        return 0;
    uint64_t rate = account->accounts->quotas.request_rate, now = monotonic_ns();
    uint64_t paid_ns = MAX(account->requests_paid_ns, now) + NS_PER_S / rate;
    if (paid_ns > now + REQUEST_BURST_S * NS_PER_S)
        return error_set(error, ERROR_QUOTA,
                         "you may make %ju requests and connections a second; slow down, or ask "
                         "for a higher user_max_request_rate",
                         (uintmax_t)rate);
    account->requests_paid_ns = paid_ns;
    return 0;
}

int accounts_add_connection(struct accounts *accounts, uid_t uid, struct account **result,
                            struct error *error)
{
    struct account *account = find(accounts, uid);
    if (!account)
        return error_memory(error);
    if (account->connections >= accounts->quotas.connections)
        return error_set(error, ERROR_QUOTA,
                         "you may have %ju connections at a time; close one, or ask for a higher "
                         "user_max_connections",
                         (uintmax_t)accounts->quotas.connections);
    if (accounts->shared_used >= accounts->shared_max)
        return all_users_full(error);
    uint64_t most = MAX(accounts->quotas.connections, SHARED_CONNECTIONS);
    if (accounts->connections >= most)
        return error_set(error, ERROR_QUOTA,
                         "ordinary users together may have %ju connections at a time; try again "
                         "later",
                         (uintmax_t)most);
    int r = account_add_request(account, error);
    if (r < 0)
        return r;
    account->connections++;
    accounts->connections++;
    accounts->shared_used++;
    *result = account;
    return 0;
}

void account_remove_connection(struct account *account)
{
    if (!account)
        return;
    account->connections--;
    account->accounts->connections--;
    account->accounts->shared_used--;
}

struct account *accounts_restore_watch(struct accounts *accounts, uid_t uid)
{
    struct account *account = find(accounts, uid);
    if (account)
        account->watches++;
    return account;
}

int account_add_watch(struct account *account, uint64_t interval_ns, struct error *error)
{
    if (!account)
        return 0;
    const struct quotas *quotas = &account->accounts->quotas;
    if (interval_ns > 0 && interval_ns < quotas->min_interval_ns)
        return error_set(error, ERROR_QUOTA,
                         "your shortest interval is %s; use that, or ask for a lower "
                         "user_min_interval",
                         label_interval(quotas->min_interval_ns).text);
    if (account->watches >= quotas->watches)
        return error_set(error, ERROR_QUOTA,
                         "you may have %ju watches at a time; stop one ('hpcctl list' shows them), "
                         "or ask for a higher user_max_watches",
                         (uintmax_t)quotas->watches);
    account->watches++;
    return 0;
}

void account_remove_watch(struct account *account, size_t descriptors)
{
    account_change_descriptors(account, descriptors, 0);
    if (account)
        account->watches--;
}

static uint64_t left(uint64_t limit, uint64_t used)
{
    return limit - MIN(used, limit);
}

size_t account_descriptors_left(const struct account *account)
{
    if (!account)
        return SIZE_MAX;
    const struct accounts *accounts = account->accounts;
    return MIN(left(accounts->quotas.descriptors, account->descriptors),
               left(accounts->shared_max, accounts->shared_used));
}

void account_change_descriptors(struct account *account, size_t before, size_t after)
{
    if (!account)
        return;
    account->descriptors += after - before;
    account->accounts->shared_used += after - before;
}

int account_explain_descriptors(size_t needed, size_t available, struct error *error)
{
    return error_set(error, ERROR_QUOTA,
                     "this watch needs %zu descriptors and your quota has %zu left; count fewer "
                     "events, stop a watch, or ask for a higher user_max_descriptors",
                     needed, available);
}

size_t account_stack_memory_left(const struct account *account)
{
    if (!account)
        return SIZE_MAX;
    const struct accounts *accounts = account->accounts;
    uint64_t quota = accounts->quotas.stack_memory;
    return MIN(left(quota, account->stack_memory),
               left(MAX(quota, SHARED_STACK_MEMORY), accounts->stack_memory));
}

void account_change_stack_memory(struct account *account, size_t before, size_t after)
{
    if (!account)
        return;
    account->stack_memory += after - before;
    account->accounts->stack_memory += after - before;
}

struct account *accounts_restore_program(struct accounts *accounts, uid_t uid)
{
    struct account *account = find(accounts, uid);
    if (account)
        account->programs++;
    account_change_descriptors(account, 0, PROGRAM_DESCRIPTORS);
    return account;
}

int accounts_add_program(struct accounts *accounts, uid_t uid, struct account **result,
                         struct error *error)
{
    struct account *account = find(accounts, uid);
    if (!account)
        return error_memory(error);
    if (account->programs >= USER_PROGRAMS_MAX)
        return error_set(error, ERROR_QUOTA,
                         "hpcd collects the regions of %d of your processes at a time; use fewer",
                         USER_PROGRAMS_MAX);
    if (account_descriptors_left(account) < PROGRAM_DESCRIPTORS)
        return error_set(error, ERROR_QUOTA,
                         "your quota has no descriptors left for regions; stop a watch, or ask for "
                         "a higher user_max_descriptors");
    if (account_region_memory_left(account) < (size_t)getpagesize())
        return error_set(error, ERROR_QUOTA,
                         "your quota has no memory left for regions; ask for a higher "
                         "user_max_region_memory");
    *result = accounts_restore_program(accounts, uid);
    return 0;
}

void account_remove_program(struct account *account, size_t memory)
{
    account_change_region_memory(account, memory, 0);
    account_change_descriptors(account, PROGRAM_DESCRIPTORS, 0);
    if (account)
        account->programs--;
}

size_t account_region_memory_left(const struct account *account)
{
    if (!account)
        return SIZE_MAX / 2;
    const struct accounts *accounts = account->accounts;
    uint64_t quota = accounts->quotas.region_memory;
    return MIN(left(quota, account->region_memory),
               left(MAX(quota, SHARED_REGION_MEMORY), accounts->region_memory));
}

void account_change_region_memory(struct account *account, size_t before, size_t after)
{
    if (!account)
        return;
    account->region_memory += after - before;
    account->accounts->region_memory += after - before;
}

bool account_charge_log(struct account *account, uint64_t bytes, uint64_t now_ns)
{
    if (!account)
        return true;
    if (account->log_bytes == 0 || now_ns >= account->log_since_ns + NS_PER_DAY) {
        account->log_since_ns = now_ns;
        account->log_bytes = 0;
    }
    account->log_bytes += bytes;
    account->log_unsaved |= bytes > 0;
    account->accounts->log_unsaved |= bytes > 0;
    return account->log_bytes < account->accounts->quotas.log_bytes;
}

/* In wall time, which outlasts a reboot. */
static void save_log_use(const struct account *account, struct buffer *out)
{
    uint64_t age_ns = monotonic_ns() - account->log_since_ns, now_ns = wall_ns();
    if (account->log_bytes > 0 && age_ns < NS_PER_DAY)
        buffer_printf(out, "{\"type\":\"log-use\",\"uid\":%ju,\"bytes\":%ju,\"since_us\":%ju}\n",
                      (uintmax_t)account->uid, (uintmax_t)account->log_bytes,
                      (uintmax_t)((now_ns - MIN(age_ns, now_ns)) / NS_PER_US));
}

void accounts_save_log_use(struct accounts *accounts, bool everything, struct buffer *out)
{
    struct account *account;
    for (size_t i = 0; (everything || accounts->log_unsaved) && i < ACCOUNT_BUCKETS; i++)
        LIST_FOREACH(account, &accounts->buckets[i], link) {
            if (everything || account->log_unsaved)
                save_log_use(account, out);
            account->log_unsaved = false;
        }
    accounts->log_unsaved = false;
}

void accounts_restore_log_use(struct accounts *accounts, const json_t *line)
{
    uint64_t age_us = left(wall_ns() / NS_PER_US, json_get_u64(line, "since_us"));
    struct account *account =
        age_us < NS_PER_DAY / NS_PER_US ? find(accounts, (uid_t)json_get_u64(line, "uid")) : NULL;
    if (!account)
        return;
    account->log_bytes = json_get_u64(line, "bytes");
    /* After a reboot this wraps round, and so do the sums and differences that it is used in. */
    account->log_since_ns = monotonic_ns() - age_us * NS_PER_US;
}

int accounts_check_job_cgroup(struct accounts *accounts, uid_t uid, struct error *error)
{
    const struct account *account = find(accounts, uid);
    if (!account)
        return error_memory(error);
    uint64_t own = accounts->quotas.jobs, all = MAX(own, SHARED_JOB_CGROUPS);
    if (account->job_cgroups >= own)
        return error_set(error, ERROR_QUOTA,
                         "uid %ju may have %ju discovered jobs at a time; start jobs from a hook, "
                         "or raise user_max_jobs",
                         (uintmax_t)uid, (uintmax_t)own);
    if (accounts->job_cgroups >= all)
        return error_set(error, ERROR_QUOTA,
                         "ordinary users together may have %ju discovered jobs at a time; start "
                         "jobs from a hook, or raise user_max_jobs above that",
                         (uintmax_t)all);
    return 0;
}

struct account *accounts_add_job_cgroups(struct accounts *accounts, uid_t uid, size_t n)
{
    struct account *account = find(accounts, uid);
    if (account) {
        account->job_cgroups += n;
        accounts->job_cgroups += n;
    }
    return account;
}

void account_remove_job_cgroups(struct account *account, size_t n)
{
    if (!account)
        return;
    account->job_cgroups -= n;
    account->accounts->job_cgroups -= n;
}
