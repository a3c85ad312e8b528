/* A target's part of the energy that energy_counters.h has divided among the CPUs.
 *
 * A job has all the energy of CPUs that are its own. Any other target has that of its CPUs' busy
 * time, in the ratio of its CPU time to that time. A stretch between two readings is settled by the
 * terms that held at the look before, since every change of them brings a look. */
#include "daemon/base/cgroup_files.h"
#include "daemon/base/proc.h"
#include "daemon/collect/collector.h"
#include "daemon/collect/energy_counters.h"
#include "util/clock.h"
#include "util/json_write.h"

#define TARGETS_MAX 8
#define TREE_TASKS_MAX 10000
/* If more of a job's time than this is left after the last reading, it has a lower bound. */
#define UNREAD_SHARE 0.01

static const struct measurement measurements[] = {
    [ENERGY_CPU] = {"energy.cpu_uj", MEASUREMENT_SUM, .title = "Energy of the CPUs"},
    [ENERGY_MEMORY] = {"energy.memory_uj", MEASUREMENT_SUM, .title = "Energy of the memory"},
};

struct account {
    /* The terms. */
    bool owned;
    bool all_cpus;
    struct cpuset cpus;
    uint64_t owned_since_ns;

    uint64_t read_ns; /* of the reading that it is settled up to, or 0 */
    struct energy_sums sums;
    double cpu_ns; /* used since then */
    struct target_time {
        uint64_t id;
        uint64_t cpu_ns;
    } targets[TARGETS_MAX];
    double joules_per_ns[ENERGY_DOMAINS]; /* of CPU time, in the latest stretch */

    uint64_t settled_ns;
    double joules[ENERGY_DOMAINS];
    uint64_t given_j[ENERGY_DOMAINS]; /* that, rounded, as of the latest look */
    bool lacks[ENERGY_DOMAINS];       /* something since that look */
    bool has_joules;
    double apportioned_j;
};

static struct energy_reading reading;
static uint64_t batch_ns; /* the moment that these looks stand for */

static void mark_lacking(struct account *account)
{
    account->lacks[ENERGY_CPU] = account->lacks[ENERGY_MEMORY] = true;
}

static bool read_cpu_time(const struct look *look, uint64_t *cpu_ns)
{
    const struct look_target *target = &look->target;
    struct tree_usage usage = {.cpu_ns = target->last.cpu_ns};
    int r = target->has_last     ? 0
            : target->is_process ? proc_tree_usage((pid_t)target->id, &look->user, USAGE_AT_LEAST,
                                                   TREE_TASKS_MAX, &usage)
                                 : cgroup_read_cpu(target->fd, &usage.cpu_ns);
    *cpu_ns = usage.cpu_ns;
    return r == 0;
}

static struct target_time *find_time(struct account *account, uint64_t id)
{
    for (size_t i = 0; i < TARGETS_MAX; i++)
        if (account->targets[i].id == id)
            return &account->targets[i];
    return NULL;
}

static void note_cpu_time(const struct look *look)
{
    struct account *account = look->state;
    struct target_time *known = find_time(account, look->target.id);
    /* A walk of a tree is dear, and a young watch has many looks. */
    if (known && look->target.is_process && !look->last && account->read_ns == reading.ns)
        return;
    struct target_time *time = known ?: find_time(account, 0);
    uint64_t cpu_ns;
    if (time && read_cpu_time(look, &cpu_ns)) {
        account->cpu_ns += known ? (double)(cpu_ns - MIN(time->cpu_ns, cpu_ns)) : 0;
        *time = (struct target_time){look->target.id, cpu_ns};
    } else if (!account->owned) {
        mark_lacking(account);
    }
    if (time && look->target.gone)
        time->id = 0;
}

static void prepare(const struct look *looks, size_t n)
{
    uint64_t before_ns = reading.ns;
    reading = energy_read();
    batch_ns = reading.ns == before_ns ? monotonic_ns() : reading.ns;
    for (size_t i = 0; reading.works && i < n; i++)
        note_cpu_time(&looks[i]);
}

static void credit(struct account *account, size_t domain, double joules, bool measured)
{
    account->joules[domain] += joules;
    account->apportioned_j += measured ? 0 : joules;
}

static void pay_for_cpu_time(struct account *account)
{
    for (size_t d = 0; d < ENERGY_DOMAINS; d++)
        credit(account, d, account->cpu_ns * account->joules_per_ns[d], false);
    account->cpu_ns = 0;
}

static void settle(struct account *account)
{
    const struct energy_sums *before = &account->sums;
    struct energy_sums now = energy_sum(account->all_cpus ? NULL : &account->cpus);
    double busy_ns = MAX(now.busy_ns - before->busy_ns, account->cpu_ns);
    uint64_t owned_ns = reading.ns - MAX(account->read_ns, account->owned_since_ns);
    double owned = (double)owned_ns / (double)(reading.ns - account->read_ns);
    bool whole = account->owned && energy_is_whole(&account->cpus);
    for (size_t d = 0; d < ENERGY_DOMAINS; d++) {
        account->lacks[d] |= now.flaws[d] != before->flaws[d];
        account->joules_per_ns[d] =
            busy_ns > 0 ? (now.busy_joules[d] - before->busy_joules[d]) / busy_ns : 0;
        if (account->owned)
            credit(account, d, (now.joules[d] - before->joules[d]) * owned, whole);
    }
    if (!account->owned)
        pay_for_cpu_time(account);
    account->cpu_ns = 0;
    account->settled_ns += reading.ns - account->read_ns;
}

static void renew_terms(struct account *account, const struct look *look)
{
    bool ends = look->target.gone ? !look->tenancy.goes_on : look->last;
    bool owned = look->tenancy.owns_cpus && !ends;
    if (ends && account->owned) {
        if ((double)(batch_ns - reading.ns) > (double)account->settled_ns * UNREAD_SHARE)
            mark_lacking(account);
        account->cpu_ns = 0;
    } else if (ends || (owned && !account->owned)) {
        pay_for_cpu_time(account);
        account->owned_since_ns = batch_ns;
    }
    account->owned = owned;
    account->all_cpus = !look->job.exists;
    account->cpus = look->job.cpus ? *look->job.cpus : (struct cpuset){0};
    account->sums = energy_sum(account->all_cpus ? NULL : &account->cpus);
    account->read_ns = reading.ns;
}

static bool is_apportioned(const struct account *account)
{
    return account->apportioned_j >= 0.5;
}

/* In whole joules. While there are none, it is unknown. */
static void read_energy(struct look *look)
{
    struct account *account = look->state;
    if (account->read_ns && account->read_ns != reading.ns)
        settle(account);
    else if (!account->read_ns && !look->first) /* hpcd was away */
        mark_lacking(account);
    renew_terms(account, look);
    for (size_t d = 0; d < ENERGY_DOMAINS; d++) {
        uint64_t total_j = (uint64_t)(account->joules[d] + 0.5), j = total_j - account->given_j[d];
        if (j > 0 || (total_j > 0 && !account->lacks[d]))
            look_add(look, d, j * 1000000);
        else if (reading.why[d] || account->settled_ns > 0 || look->last)
            look_unknown(look, d,
                         reading.why[d] ?: "too little to tell; it is read to 1 s and 10 J");
        look->values[d].at_least = account->lacks[d];
        look->values[d].estimate = is_apportioned(account);
        account->given_j[d] = total_j;
        account->has_joules |= total_j > 0;
        account->lacks[d] = false;
    }
}

static const char *absent(void)
{
    return energy_exists() ? NULL : "the node has no RAPL or Cray energy counters";
}

static void conclude(const void *state, struct buffer *out)
{
    const struct account *account = state;
    if (!account->has_joules)
        return;
    json_write_open(out, "energy", '{');
    json_write_text(out, "basis", is_apportioned(account) ? "apportioned" : "measured");
    json_write_close(out, '}');
}

static void save(const void *state, struct buffer *out)
{
    const struct account *account = state;
    json_write_bool(out, "apportioned", is_apportioned(account));
}

static void restore(void *state, const json_t *saved)
{
    struct account *account = state;
    account->has_joules = true; /* the log may have some, even if the state has none */
    account->apportioned_j = json_get_bool(saved, "apportioned");
}

const struct collector collector_energy = {
    "energy",
    measurements,
    ARRAY_SIZE(measurements),
    read_energy,
    .of_processes = true,
    .needs_tenancy = true,
    .needs_lists = true,
    .absent = absent,
    .limitation = energy_limitation,
    .prepare = prepare,
    .size = sizeof(struct account),
    .conclude = conclude,
    .save = save,
    .restore = restore,
};
