/* Checks of what the kernel lets hpcd count. */
#include <fcntl.h>
#include <linux/capability.h>

#include "client/doctor/topics.h"
#include "client/render/render.h"
#include "pmu/failed.h"
#include "util/file.h"

enum verdict check_paranoid(const struct node_facts *node, struct finding *finding)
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

enum verdict check_capabilities(const struct node_facts *node, struct finding *finding)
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

enum verdict check_pmu(const struct node_facts *node, struct finding *finding)
{
    bool present = has_pmu(node);
    buffer_add_text(&finding->text, present ? "hardware events can be counted"
                                            : NO_PMU ", so cycles and instructions will be null");
    if (present && sysfs_is_amd() && !exists("/sys/bus/event_source/devices/amd_df")) {
        buffer_add_text(&finding->text, ", but not memory traffic: the kernel has no amd_df PMU");
        return conclude(finding, VERDICT_WARNING,
                        "run 'modprobe amd_uncore' and restart hpcd; a virtual machine has none");
    }
    return present ? VERDICT_OK
                   : conclude(finding, VERDICT_WARNING,
                              "in a virtual machine, have the hypervisor pass the PMU through");
}

enum verdict check_nmi_watchdog(const struct node_facts *node, struct finding *finding)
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

enum verdict check_counters(const struct node_facts *node, struct finding *finding)
{
    struct buffer *text = &finding->text;
    const json_t *pmus = json_object_get(node->status, "counters"), *item;
    if (json_array_size(pmus) == 0) {
        buffer_add_text(text,
                        node->status ? "hpcd has no hardware counters to share out" : NOT_CHECKED);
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
        if (json_get_bool(item, "automatic"))
            buffer_printf(text, "; it gives way to job %s on ", json_get_text(item, "job"));
        else
            buffer_printf(text, "; uid %ju has paused ", (uintmax_t)json_get_u64(item, "uid"));
        render_cpus(json_get_text(item, "cpus"), text);
    }
    const char *slicing = json_get_text(node->status, "slicing");
    if (*slicing) {
        buffer_add_text(text, "; more is asked for on ");
        render_cpus(slicing, text);
        buffer_add_text(text, ", so counts there are estimates, and each turn interrupts the CPU");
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

enum verdict check_selftest(const struct node_facts *node, struct finding *finding)
{
    static const char rerun[] = "run 'sudo hpcctl selftest' while the node is idle";
    struct buffer *text = &finding->text;
    struct error error;
    json_auto_t *record = NULL;
    if (selftest_load(&record, &error) < 0) {
        buffer_printf(text, "hpcd ignores %s", error.text);
        return conclude(finding, VERDICT_WARNING, rerun);
    }
    if (!record) {
        buffer_add_text(text, "it has not been run on this node");
        return has_pmu(node) ? conclude(finding, VERDICT_UNKNOWN, rerun) : VERDICT_OK;
    }
    size_t i;
    const json_t *entry;
    json_array_foreach(json_object_get(record, "failed"), i, entry)
        buffer_printf(text, "%s %s (in %s)", i > 0 ? "," : "these failed, and are unavailable:",
                      json_get_text(entry, "event"), json_get_text(entry, "check"));
    if (i > 0)
        return conclude(finding, VERDICT_WARNING,
                        "run 'sudo hpcctl selftest' while the node is idle, and if they fail "
                        "again, put its '-f json' in a bug report");
    buffer_printf(text, "no event has failed; the results are in %s", selftest_path());
    return VERDICT_OK;
}

enum verdict check_cgroups(const struct node_facts *node, struct finding *finding)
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

enum verdict check_pressure(UNUSED const struct node_facts *node, struct finding *finding)
{
    AUTO_BUFFER struct buffer file = {0};
    bool on = file_read(AT_FDCWD, "/proc/pressure/cpu", 4096, &file) == 0;
    buffer_add_text(&finding->text, on ? "the kernel keeps stall times (PSI)"
                                       : "the kernel keeps no stall times (PSI), so reports cannot "
                                         "show waits for memory, and only sample those for a CPU");
    return on ? VERDICT_OK
              : conclude(finding, VERDICT_WARNING,
                         "boot with psi=1, on a kernel built with CONFIG_PSI");
}
