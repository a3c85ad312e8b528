#include "client/doctor/checks.h"

#include <fcntl.h>
#include <glob.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

#include "client/render/render.h"
#include "record/limits.h"
#include "util/file.h"
#include "util/units.h"

#define LOW_SPACE ((uint64_t)1 << 30)
/* A job on each CPU, each with a counter of each default event on each CPU. */
#define EVENTS_PER_JOB 6

static enum verdict conclude(struct finding *finding, enum verdict verdict, const char *remedy)
{
    finding->remedy = remedy;
    return verdict;
}

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

static size_t count_matches(const char *directory, const char *pattern)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", directory, pattern);
    glob_t found = {0};
    size_t n = glob(path, GLOB_NOSORT | GLOB_NOESCAPE, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return n;
}

static enum verdict check_daemon(const struct node_facts *node, struct finding *finding)
{
    if (!node->status) {
        const char *text = node->absence.text;
        buffer_add(&finding->text, text, strcspn(text, ";"));
        if (node->hung)
            return conclude(
                finding, VERDICT_FAILURE,
                "systemctl restart hpcd, which loses no counts; see 'journalctl -u hpcd'");
        return conclude(finding, VERDICT_WARNING,
                        "systemctl enable --now hpcd; without it there are no jobs and no logs, "
                        "though 'watch' and 'run' start a private daemon");
    }
    const json_t *state = json_object_get(node->status, "state");
    buffer_printf(&finding->text, "hpcd %s answers", json_get_text(node->status, "version"));
    if (json_get_string(state, "error")) {
        buffer_printf(&finding->text, ", but cannot save its state in %s: %s",
                      json_get_text(state, "dir"), json_get_text(state, "error"));
        return conclude(finding, VERDICT_FAILURE, "make room there, or set state_dir in hpcd.conf");
    }
    if (!state || json_get_bool(state, "descriptor_store"))
        return VERDICT_OK;
    buffer_add_text(&finding->text, ", but a restart would stop its counters");
    return conclude(finding, VERDICT_WARNING,
                    "run it under systemd, with the shipped hpcd.service");
}

void describe_unmet(const json_t *status, UNUSED bool human, struct buffer *out)
{
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(status, "unmet"), i, item)
        buffer_printf(out, "%s%s: %s: %s", i > 0 ? " | " : "", json_get_text(item, "where"),
                      json_get_text(item, "key"), json_get_text(item, "reason"));
}

static enum verdict check_settings(const struct node_facts *node, struct finding *finding)
{
    struct buffer *text = &finding->text;
    describe_unmet(node->status, true, text);
    const char *metrics = json_get_string(json_object_get(node->status, "metrics"), "error");
    if (metrics)
        buffer_printf(text, "%smetrics: %s", text->size > 0 ? " | " : "", metrics);
    if (text->size > 0)
        return conclude(finding, VERDICT_WARNING,
                        "hpcd goes on without that; mend it, or start a list of "
                        "events with ? if it is also for other nodes");
    buffer_add_text(text, node->status
                              ? "hpcd does all that hpcd.conf asks"
                              : "no daemon answers; 'hpcd --check-config' checks hpcd.conf");
    return VERDICT_OK;
}

static enum verdict check_paranoid(const struct node_facts *node, struct finding *finding)
{
    int64_t level;
    if (file_read_number(AT_FDCWD, "/proc/sys/kernel/perf_event_paranoid", &level) < 0) {
        buffer_add_text(&finding->text, "this kernel has no perf events");
        return conclude(finding, VERDICT_FAILURE, "boot a kernel built with CONFIG_PERF_EVENTS");
    }
    buffer_printf(&finding->text, "kernel.perf_event_paranoid is %d: %s", (int)level,
                  level > 2    ? "counting needs CAP_SYS_ADMIN"
                  : level == 2 ? "users may count their own processes, in user mode"
                  : level == 1 ? "users may count their own processes"
                               : "users may count the whole system");
    if (node->status || node->machine.counts)
        return VERDICT_OK;
    return conclude(finding, VERDICT_FAILURE,
                    "run hpcd as a service, which counts on users' behalf; or use sudo");
}

static enum verdict check_capabilities(const struct node_facts *node, struct finding *finding)
{
    char path[64] = "/proc/self/status";
    if (node->status)
        snprintf(path, sizeof(path), "/proc/%ju/status",
                 (uintmax_t)json_get_u64(node->status, "pid"));
    AUTO_BUFFER struct buffer status = {0};
    const char *field = file_read(AT_FDCWD, path, 1 << 20, &status) < 0
                            ? NULL
                            : file_field(buffer_text(&status), "CapEff:");
    uint64_t held = strtoull(field ?: "0", NULL, 16);
    bool privileged =
        node->status ? json_get_bool(node->status, "privileged") : node->machine.counts_cpus;
    buffer_printf(&finding->text, "%s %s count cgroups and the system",
                  node->status ? "hpcd" : "this user", privileged ? "can" : "cannot");
    if (field)
        buffer_printf(&finding->text, " (CAP_PERFMON: %s, CAP_SYS_ADMIN: %s)",
                      held >> CAP_PERFMON & 1 ? "yes" : "no",
                      held >> CAP_SYS_ADMIN & 1 ? "yes" : "no");
    if (privileged)
        return VERDICT_OK;
    return conclude(finding, node->status ? VERDICT_FAILURE : VERDICT_WARNING,
                    "run hpcd with the shipped hpcd.service or as root; it needs CAP_PERFMON, and "
                    "CAP_SYS_ADMIN where perf_event_paranoid is above 2");
}

static bool has_pmu(const struct node_facts *node)
{
    if (node->status && json_get_bool(node->status, "privileged"))
        return json_get_bool(node->status, "pmu");
    if (node->machine.counts)
        return node->machine.has_pmu;
    const char *devices = "/sys/bus/event_source/devices";
    return count_matches(devices, "cpu*") + count_matches(devices, "armv*") > 0;
}

static enum verdict check_pmu(const struct node_facts *node, struct finding *finding)
{
    bool present = has_pmu(node);
    buffer_add_text(&finding->text, present ? "hardware events can be counted"
                                            : NO_PMU ", so cycles and instructions will be null");
    return present ? VERDICT_OK
                   : conclude(finding, VERDICT_WARNING,
                              "in a virtual machine, have the hypervisor pass the PMU through");
}

static enum verdict check_nmi_watchdog(const struct node_facts *node, struct finding *finding)
{
    int64_t on = 0;
    file_read_number(AT_FDCWD, "/proc/sys/kernel/nmi_watchdog", &on);
    bool costs = on && has_pmu(node);
    buffer_add_text(
        &finding->text,
        costs ? "on, and takes a hardware counter on every CPU from hpcd and from users' profilers"
        : on  ? "on, with no PMU to take a counter from"
              : "off");
    return costs ? conclude(finding, VERDICT_WARNING,
                            "set kernel.nmi_watchdog=0 if the node can do without it")
                 : VERDICT_OK;
}

static enum verdict check_counters(const struct node_facts *node, struct finding *finding)
{
    struct buffer *text = &finding->text;
    const json_t *pmus = json_object_get(node->status, "counters"), *item;
    if (json_array_size(pmus) == 0) {
        buffer_add_text(text, node->status ? "hpcd has no hardware counters to share out"
                                           : "no daemon answers that could hold any");
        return VERDICT_OK;
    }
    size_t i;
    bool greedy = false;
    json_array_foreach(pmus, i, item) {
        uintmax_t budget = json_get_u64(item, "budget"), general = json_get_u64(item, "general");
        buffer_printf(text, "%s %ju of %s's %ju general counters",
                      i > 0 ? ", and" : "hpcd may take", budget, json_get_text(item, "pmu"),
                      general);
        greedy |= budget >= general;
    }
    buffer_add_text(text, greedy ? ", which can leave none for users' profilers" : "");
    json_array_foreach(json_object_get(node->status, "pauses"), i, item) {
        buffer_printf(text, "; uid %ju has paused ", (uintmax_t)json_get_u64(item, "uid"));
        render_cpus(json_get_text(item, "cpus"), text);
    }
    const char *slicing = json_get_text(node->status, "slicing");
    if (*slicing) {
        buffer_add_text(text, "; more is asked for on ");
        render_cpus(slicing, text);
        buffer_add_text(text, ", so counts there are estimates");
    }
    if (greedy)
        return conclude(finding, VERDICT_WARNING,
                        "lower counter_budget in hpcd.conf, or have users run their profilers "
                        "under 'hpcctl pause'");
    return *slicing ? conclude(finding, VERDICT_WARNING,
                               "count fewer events ('hpcctl list' shows the watches), or raise "
                               "counter_budget in hpcd.conf")
                    : VERDICT_OK;
}

static enum verdict check_engine(const struct node_facts *node, struct finding *finding)
{
    const json_t *status = node->status, *bpf = json_object_get(status, "bpf");
    if (!status) {
        buffer_add_text(&finding->text, "no daemon answers that has chosen one");
        return VERDICT_OK;
    }
    buffer_printf(&finding->text, "%s: %s", json_get_text(status, "engine"),
                  json_get_text(status, "engine_reason"));
    if (json_get_bool(status, "engine_fallback"))
        return conclude(finding, VERDICT_WARNING,
                        "jobs cost more and can miss their start; mend that, or set engine = perf "
                        "in hpcd.conf");
    bool lost = json_get_u64(bpf, "lost_ns") > 0;
    if (lost || json_get_u64(bpf, "cells_used") > json_get_u64(bpf, "cells") / 10 * 9) {
        buffer_printf(&finding->text, "; its cells %s",
                      lost ? "have run out" : "are nearly all in use");
        return conclude(finding, VERDICT_WARNING,
                        "raise bpf_cells in hpcd.conf, and stop and start hpcd when no job runs");
    }
    return VERDICT_OK;
}

#define UNIFY "boot with systemd.unified_cgroup_hierarchy=1"

static enum verdict check_cgroups(const struct node_facts *node, struct finding *finding)
{
    struct error error;
    char name[PATH_MAX];
    if (cgroupfs_name(&node->cgroups, "/", name, &error) < 0) {
        buffer_add(&finding->text, error.text, strcspn(error.text, ";"));
        return conclude(finding, VERDICT_FAILURE, UNIFY);
    }
    bool hybrid =
        exists("/sys/fs/cgroup/cpuset/cpuset.cpus") || exists("/sys/fs/cgroup/memory/tasks");
    buffer_printf(&finding->text, "%s, with cgroup2 at %s", hybrid ? "hybrid" : "unified",
                  node->cgroups.mount);
    if (!hybrid)
        return VERDICT_OK;
    buffer_add_text(&finding->text, "; cgroups in the v1 hierarchies cannot be counted");
    return conclude(finding, VERDICT_WARNING, UNIFY);
}

/* How many directories there are in which the patterns expect jobs to appear. */
static size_t count_job_parents(const struct node_facts *node)
{
    AUTO_BUFFER struct buffer all = {0};
    const json_t *patterns = json_object_get(node->status, "job_cgroups");
    for (size_t i = 0; i < json_array_size(patterns); i++)
        buffer_printf(&all, "%s,", json_string_value(json_array_get(patterns, i)) ?: "");
    buffer_add_text(&all, patterns ? "" : SLURM_CGROUPS);
    size_t n = 0;
    for (char *rest = (char *)buffer_text(&all), *pattern; (pattern = strsep(&rest, ", "));) {
        char name[PATH_MAX];
        struct error error;
        if (cgroupfs_name(&node->cgroups, pattern, name, &error) < 0)
            continue;
        *(strstr(name, "%j") ?: name + strlen(name)) = '\0';
        strrchr(name, '/')[1] = '\0';
        n += count_matches(node->cgroups.mount, name);
    }
    return n;
}

static enum verdict check_scheduler(const struct node_facts *node, struct finding *finding)
{
    size_t legacy = count_matches("/sys/fs/cgroup", "freezer/slurm*") +
                    count_matches("/sys/fs/cgroup", "cpuset/slurm*") +
                    count_matches("/sys/fs/cgroup", "cpuset/pbs_jobs*");
    if (count_job_parents(node) > 0) {
        buffer_add_text(&finding->text, "the directory where job_cgroups expects jobs is there");
        return VERDICT_OK;
    }
    if (legacy > 0) {
        buffer_add_text(&finding->text,
                        "the scheduler puts jobs in v1 cgroups, which cannot be counted");
        return conclude(finding, VERDICT_FAILURE, UNIFY ", and let the scheduler use cgroup/v2");
    }
    if (!exists("/usr/sbin/slurmd") && !exists("/etc/slurm")) {
        buffer_add_text(&finding->text, "none found; jobs can still be started by name");
        return VERDICT_OK;
    }
    buffer_add_text(&finding->text, "Slurm is installed, but nothing matches job_cgroups");
    return conclude(finding, VERDICT_WARNING,
                    "start slurmd with ProctrackType=proctrack/cgroup; if CgroupSlice= moves its "
                    "cgroups, set job_cgroups in hpcd.conf");
}

static enum verdict check_allocations(const struct node_facts *node, struct finding *finding)
{
    uintmax_t unsized = json_get_u64(node->status, "jobs_unsized");
    if (unsized == 0) {
        buffer_add_text(&finding->text, "no running job lacks both a cpuset and a number of CPUs");
        return VERDICT_OK;
    }
    buffer_printf(&finding->text,
                  "%ju running job%s neither a cpuset nor a number of CPUs from a hook, so CPU use "
                  "cannot be judged",
                  unsized, unsized == 1 ? " has" : "s have");
    return conclude(finding, VERDICT_WARNING,
                    "use the shipped prolog, which passes 'job start --cpus'; or set "
                    "ConstrainCores=yes in Slurm's cgroup.conf");
}

static enum verdict check_pressure(UNUSED const struct node_facts *node, struct finding *finding)
{
    AUTO_BUFFER struct buffer file = {0};
    bool on = file_read(AT_FDCWD, "/proc/pressure/cpu", 4096, &file) == 0;
    buffer_add_text(&finding->text, on ? "the kernel keeps stall times (PSI)"
                                       : "the kernel keeps no stall times (PSI), so reports cannot "
                                         "check for oversubscription or contention");
    return on ? VERDICT_OK
              : conclude(finding, VERDICT_WARNING,
                         "boot with psi=1, on a kernel built with CONFIG_PSI");
}

/* The check has the name of a group of measurements. What a node lacks the hardware for is no
 * fault.
 */
static enum verdict check_measurements(const struct node_facts *node, struct finding *finding)
{
    struct buffer *text = &finding->text;
    json_auto_t *measured = json_array(), *reasons = json_array();
    size_t i, n = 0;
    const json_t *item;
    json_array_foreach(json_object_get(node->status, "collectors"), i, item) {
        if (!streq(json_get_text(item, "group"), finding->check))
            continue;
        n++;
        const char *why = json_get_string(item, "limitation") ?: json_get_string(item, "absent");
        json_append_once(why ? reasons : measured, why ?: json_get_text(item, "name"), SIZE_MAX);
        finding->remedy = finding->remedy ?: json_get_string(item, "remedy");
    }
    if (n == 0)
        buffer_add_text(text, "no daemon answers that measures it");
    else if (json_array_size(reasons) == 0)
        buffer_add_text(text, "measured in full");
    else if (json_array_size(measured) > 0 && !finding->remedy)
        json_array_foreach(measured, i, item)
            buffer_printf(text, "%s%s", i > 0 ? ", " : "measured: ", json_string_value(item));
    json_array_foreach(reasons, i, item)
        buffer_printf(text, "%s%s", text->size > 0 ? "; " : "", json_string_value(item));
    return finding->remedy ? VERDICT_WARNING : VERDICT_OK;
}

static enum verdict check_descriptors(const struct node_facts *node, struct finding *finding)
{
    struct rlimit own = {0};
    getrlimit(RLIMIT_NOFILE, &own);
    uint64_t limit = json_get_u64(node->status, "descriptor_limit");
    uint64_t cpus = (uint64_t)sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t needed = MAX(2 * cpus * cpus * EVENTS_PER_JOB, 4096);
    uint64_t used = json_get_u64(node->status, "descriptors");
    buffer_printf(&finding->text, "%s may open %s files; a node this size can need %s",
                  limit ? "hpcd" : "this user", label_exact(limit ?: own.rlim_max).text,
                  label_exact(MAX(needed, 2 * used)).text);
    if ((limit ?: own.rlim_max) >= MAX(needed, 2 * used))
        return VERDICT_OK;
    return conclude(finding, VERDICT_WARNING, "raise LimitNOFILE in hpcd.service, or ulimit -Hn");
}

static enum verdict check_log_space(const struct node_facts *node, struct finding *finding)
{
    const json_t *log = json_object_get(node->status, "log");
    const char *directory = json_get_string(log, "dir") ?: DEFAULT_LOG_DIR;
    const char *remedy = "make room there, lower log_keep_size, or set log_dir in hpcd.conf";
    if (json_get_string(log, "error")) {
        buffer_printf(&finding->text, "the log is not being written: %s",
                      json_get_text(log, "error"));
        return conclude(finding, VERDICT_FAILURE, remedy);
    }
    /* A directory that does not exist yet will be made in its nearest ancestor. */
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s", directory);
    struct statvfs space = {0};
    while (statvfs(*path ? path : "/", &space) < 0 && strrchr(path, '/'))
        *strrchr(path, '/') = '\0';
    uint64_t available = (uint64_t)space.f_bavail * space.f_frsize;
    buffer_printf(&finding->text, "%s free for %s", label_size(available).text, directory);
    uint64_t kept = json_get_u64(log, "keep_bytes") ?: LOW_SPACE;
    if (json_get_bool(log, "in_memory")) {
        buffer_printf(&finding->text,
                      ", which is in memory: old logs take up to %s from jobs, and go at a reboot",
                      label_size(kept).text);
        if (kept >= LOW_SPACE)
            return conclude(finding, VERDICT_WARNING,
                            "lower log_keep_size, or set log_dir in hpcd.conf");
    }
    return available < MIN(kept, LOW_SPACE) ? conclude(finding, VERDICT_WARNING, remedy)
                                            : VERDICT_OK;
}

const struct check checks[] = {
    {"daemon", check_daemon, FOR_ANYBODY},
    {"settings", check_settings, FOR_ADMINS},
    {"paranoid", check_paranoid, FOR_ANYBODY},
    {"capabilities", check_capabilities, FOR_ANYBODY},
    {"pmu", check_pmu, FOR_ANYBODY},
    {"nmi-watchdog", check_nmi_watchdog, FOR_ANYBODY},
    {"counters", check_counters, FOR_ANYBODY},
    {"cgroups", check_cgroups, FOR_ANYBODY},
    {"engine", check_engine, FOR_ANYBODY},
    {"scheduler", check_scheduler, FOR_ANYBODY},
    {"allocations", check_allocations, FOR_ADMINS},
    {"pressure", check_pressure, FOR_ANYBODY},
    {"memory", check_measurements, FOR_ANYBODY},
    {"io", check_measurements, FOR_ANYBODY},
    {"gpu", check_measurements, FOR_ANYBODY},
    {"network", check_measurements, FOR_ANYBODY},
    {"energy", check_measurements, FOR_ANYBODY},
    {"descriptors", check_descriptors, FOR_ADMINS},
    {"log-space", check_log_space, FOR_ADMINS},
    {0},
};
