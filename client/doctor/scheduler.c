/* Checks of where the scheduler puts its jobs, and of Slurm's settings. */
#include <stdio.h>

#include "client/doctor/slurm_config.h"
#include "client/doctor/topics.h"
#include "record/limits.h"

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

static size_t count_v1_parents(void)
{
    return count_matches("/sys/fs/cgroup", "freezer/slurm*") +
           count_matches("/sys/fs/cgroup", "cpuset/slurm*") +
           count_matches("/sys/fs/cgroup", "cpuset/pbs_jobs*");
}

bool runs_jobs(const struct node_facts *node)
{
    return count_job_parents(node) + count_v1_parents() > 0 ||
           count_matches(node->cgroups.mount, "*.slice/slurmd.service") > 0;
}

enum verdict check_scheduler(const struct node_facts *node, struct finding *finding)
{
    if (count_job_parents(node) > 0) {
        buffer_add_text(&finding->text, "the directory where job_cgroups expects jobs is there");
        return VERDICT_OK;
    }
    if (count_v1_parents() > 0) {
        buffer_add_text(&finding->text,
                        "the scheduler puts jobs in v1 cgroups, which cannot be counted");
        return conclude(finding, VERDICT_FAILURE, UNIFY ", and let the scheduler use cgroup/v2");
    }
    if (!slurm_config_found(node->slurm)) {
        buffer_add_text(&finding->text, "none found; jobs can still be started by name");
        return VERDICT_OK;
    }
    buffer_add_text(&finding->text, "Slurm is installed, but nothing matches job_cgroups");
    return conclude(finding, VERDICT_WARNING,
                    "start slurmd with ProctrackType=proctrack/cgroup; if CgroupSlice= moves its "
                    "cgroups, set job_cgroups in hpcd.conf");
}

enum verdict check_allocations(const struct node_facts *node, struct finding *finding)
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

enum verdict check_slurm(const struct node_facts *node, struct finding *finding)
{
    const char *trouble = json_get_string(node->slurm, "trouble");
    if (!slurm_config_found(node->slurm)) {
        buffer_add_text(&finding->text, "not found, so reports do without jobs' names and states");
        return VERDICT_OK;
    }
    buffer_add_text(&finding->text, trouble ?: "its controller answers");
    if (!trouble)
        return VERDICT_OK;
    if (json_get_string(node->slurm, "file"))
        buffer_printf(&finding->text, "; its settings are taken from %s",
                      json_get_text(node->slurm, "file"));
    return conclude(finding, VERDICT_WARNING,
                    "have Slurm's commands on PATH, and see 'scontrol ping'; until they answer, "
                    "reports lack jobs' names and states");
}

enum verdict without_slurm_settings(const struct node_facts *node, struct finding *finding)
{
    bool found = slurm_config_found(node->slurm);
    buffer_add_text(&finding->text,
                    found ? "not checked: Slurm's settings cannot be read" : "Slurm is not here");
    return found ? conclude(finding, VERDICT_UNKNOWN, "mend what 'slurm' says, above") : VERDICT_OK;
}

enum verdict check_prolog_flags(const struct node_facts *node, struct finding *finding)
{
    if (!slurm_config_known(node->slurm))
        return without_slurm_settings(node, finding);
    /* The other two turn it on. */
    const char *flags = slurm_setting(node->slurm, "PrologFlags");
    if (strcasestr(flags, "Contain") || strcasestr(flags, "X11") || strcasestr(flags, "RunInJob")) {
        buffer_printf(&finding->text, "PrologFlags=%s, so a job is counted on all its nodes",
                      flags);
        return VERDICT_OK;
    }
    buffer_add_text(&finding->text, "PrologFlags lacks Contain, so a node that a job holds and "
                                    "never uses is missing from its report");
    return conclude(finding, VERDICT_WARNING,
                    "add Contain to PrologFlags in slurm.conf, and restart slurmctld and slurmd");
}

static bool is_on(const struct node_facts *node, const char *key)
{
    const char *value = slurm_setting(node->slurm, key);
    return strcasecmp(value, "yes") == 0 || strcasecmp(value, "true") == 0 || streq(value, "1");
}

enum verdict check_slurm_cgroups(const struct node_facts *node, struct finding *finding)
{
    struct buffer *text = &finding->text;
    if (!slurm_config_known(node->slurm))
        return without_slurm_settings(node, finding);
    const char *plugin = slurm_setting(node->slurm, "CgroupPlugin");
    if (strcasestr(plugin, "v1") || strcasestr(plugin, "disabled")) {
        buffer_printf(text, "CgroupPlugin=%s, so jobs have no v2 cgroups to count", plugin);
        return conclude(finding, VERDICT_FAILURE,
                        "set CgroupPlugin=autodetect in cgroup.conf, and " UNIFY);
    }
    const char *tracker = slurm_setting(node->slurm, "ProctrackType");
    bool confines = strcasestr(slurm_setting(node->slurm, "TaskPlugin"), "cgroup");
    if (*tracker && !strcasestr(tracker, "cgroup")) {
        buffer_printf(text, "ProctrackType=%s, so jobs may have no cgroups to count", tracker);
        return conclude(finding, confines ? VERDICT_WARNING : VERDICT_FAILURE,
                        "set ProctrackType=proctrack/cgroup in slurm.conf");
    }
    buffer_add_text(text, "jobs have cgroups");
    if (!confines || !is_on(node, "ConstrainCores"))
        buffer_add_text(text, "; without task/cgroup and ConstrainCores=yes, only the prolog tells "
                              "how many CPUs they were given");
    if (!confines || !is_on(node, "ConstrainRAMSpace"))
        buffer_add_text(text, "; without task/cgroup and ConstrainRAMSpace=yes, nodes do not know "
                              "their memory limits");
    return VERDICT_OK;
}
