#include "client/doctor/checks.h"

#include <glob.h>
#include <stdio.h>

#include "client/doctor/apart.h"
#include "client/doctor/slurm_config.h"
#include "client/doctor/topics.h"
#include "record/limits.h"

enum {
    /* The daemon tells only them where its files are and what its limits are. */
    FOR_ADMINS = 1 << 0,
    ON_LOGIN_NODES = 1 << 1, /* too */
    /* It touches files that may be on a server. */
    MAY_HANG = 1 << 2,
};

static const struct check {
    const char *name;
    check_function *run;
    unsigned flags;
} checks[] = {
    {"daemon", check_daemon, ON_LOGIN_NODES},
    {"settings", check_settings, FOR_ADMINS},
    {"paranoid", check_paranoid, 0},
    {"capabilities", check_capabilities, 0},
    {"pmu", check_pmu, 0},
    {"nmi-watchdog", check_nmi_watchdog, 0},
    {"counters", check_counters, 0},
    {"selftest", check_selftest, 0},
    {"cgroups", check_cgroups, 0},
    {"engine", check_engine, 0},
    {"scheduler", check_scheduler, 0},
    {"slurm", check_slurm, ON_LOGIN_NODES},
    {"hooks", check_hooks, ON_LOGIN_NODES | MAY_HANG},
    {"prolog-flags", check_prolog_flags, ON_LOGIN_NODES},
    {"slurm-cgroups", check_slurm_cgroups, ON_LOGIN_NODES},
    {"allocations", check_allocations, FOR_ADMINS},
    {"pressure", check_pressure, 0},
    {"memory", check_measurements, 0},
    {"io", check_measurements, 0},
    {"gpu", check_measurements, 0},
    {"network", check_measurements, 0},
    {"energy", check_measurements, 0},
    {"descriptors", check_descriptors, FOR_ADMINS},
    {"log-space", check_log_space, FOR_ADMINS | MAY_HANG},
    {"archive", check_archive, ON_LOGIN_NODES | MAY_HANG},
    {"backlog", check_backlog, FOR_ADMINS},
    {"endpoint", check_endpoint, FOR_ADMINS},
};

size_t count_matches(const char *directory, const char *pattern)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", directory, pattern);
    glob_t found = {0};
    size_t n = glob(path, GLOB_NOSORT | GLOB_NOESCAPE, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return n;
}

static json_t *describe(enum verdict verdict, struct finding *finding)
{
    static const char *const verdicts[] = {
        [VERDICT_OK] = "ok",
        [VERDICT_UNKNOWN] = "unknown",
        [VERDICT_WARNING] = "warning",
        [VERDICT_FAILURE] = "failure",
    };
    AUTO_BUFFER struct buffer text = finding->text;
    return json_pack("{s:s, s:s, s:o, s:s*}", "check", finding->check, "verdict", verdicts[verdict],
                     "finding", json_text(buffer_text(&text)), "remedy", finding->remedy);
}

struct errand {
    const struct check *check;
    const struct node_facts *node;
};

static json_t *run_here(const void *context)
{
    const struct errand *errand = context;
    struct finding finding = {.check = errand->check->name};
    return describe(errand->check->run(errand->node, &finding), &finding);
}

static json_t *run_check(const struct check *check, const struct node_facts *node)
{
    struct finding finding = {.check = check->name};
    if (check->flags & FOR_ADMINS && node->status && !json_get_bool(node->status, "admin")) {
        buffer_add_text(&finding.text, "not checked: hpcd tells only admins");
        return describe(conclude(&finding, VERDICT_UNKNOWN, USE_SUDO), &finding);
    }
    struct errand errand = {check, node};
    if (!(check->flags & MAY_HANG))
        return run_here(&errand);
    struct error error;
    json_t *row = run_apart(run_here, &errand, node->patience_ns, &error);
    if (row)
        return row;
    buffer_printf(&finding.text, "%s: %s",
                  check->run == check_archive && node->archive ? node->archive : "its files",
                  error.text);
    finding.remedy = "see whether the file server is up, and the mount is sound";
    return describe(VERDICT_FAILURE, &finding);
}

/* A machine that has hpcd and an archive, but does not start the one, only reads the other. */
static bool is_login_node(const struct node_facts *node)
{
    if (node->status || node->hung || runs_jobs(node))
        return false;
    return !node->installed ||
           (node->archive && !exists(node->socket) &&
            !exists("/etc/systemd/system/multi-user.target.wants/hpcd.service"));
}

json_t *checks_run(struct node_facts *node)
{
    node->login = is_login_node(node);
    node->slurm = slurm_config_read();
    json_t *findings = json_array();
    for (const struct check *check = checks; check < checks + ARRAY_SIZE(checks); check++)
        if (!node->login || check->flags & ON_LOGIN_NODES)
            json_array_append_new(findings, run_check(check, node));
    return findings;
}

void node_facts_free(struct node_facts *node)
{
    cgroupfs_close(&node->cgroups);
    json_decref(node->status);
    json_decref(node->history);
    json_decref(node->slurm);
    free(node->archive);
}
