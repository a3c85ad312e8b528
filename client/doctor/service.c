/* Checks of the daemon, by what its status says. */
#include <sys/resource.h>
#include <sys/statvfs.h>

#include "client/doctor/topics.h"
#include "client/render/render.h"
#include "record/limits.h"
#include "util/units.h"

#define LOW_SPACE ((uint64_t)1 << 30)
/* A job on each CPU, each with a counter of each default event on each CPU. */
#define EVENTS_PER_JOB 6

enum verdict check_daemon(const struct node_facts *node, struct finding *finding)
{
    if (node->login) {
        buffer_add_text(&finding->text, "none, and a login node needs none");
        return VERDICT_OK;
    }
    if (!node->status) {
        const char *text = node->absence.text;
        buffer_add(&finding->text, text, strcspn(text, ";"));
        if (node->hung)
            return conclude(
                finding, VERDICT_FAILURE,
                "systemctl restart hpcd, which loses no counts; see 'journalctl -u hpcd'");
        if (!node->installed)
            return conclude(finding, VERDICT_WARNING,
                            "slurmd runs here, so install the package hpcd too; without it this "
                            "node's jobs are not counted");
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

enum verdict check_settings(const struct node_facts *node, struct finding *finding)
{
    struct buffer *text = &finding->text;
    describe_unmet(node->status, true, text);
    if (text->size > 0)
        return conclude(finding, VERDICT_WARNING,
                        "hpcd goes on without that; mend it, or start a list of "
                        "events with ? if it is also for other nodes");
    buffer_add_text(text, node->status
                              ? "hpcd does all that hpcd.conf asks"
                              : "no daemon answers; 'hpcd --check-config' checks hpcd.conf");
    return VERDICT_OK;
}

enum verdict check_engine(const struct node_facts *node, struct finding *finding)
{
    const json_t *status = node->status, *bpf = json_object_get(status, "bpf");
    if (!status) {
        buffer_add_text(&finding->text, NOT_CHECKED);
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

/* The check has the name of a group of measurements. What a node lacks the hardware for is no
 * fault.
 */
enum verdict check_measurements(const struct node_facts *node, struct finding *finding)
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
        buffer_add_text(text, NOT_CHECKED);
    else if (json_array_size(reasons) == 0)
        buffer_add_text(text, "measured in full");
    else if (json_array_size(measured) > 0 && !finding->remedy)
        json_array_foreach(measured, i, item)
            buffer_printf(text, "%s%s", i > 0 ? ", " : "measured: ", json_string_value(item));
    json_array_foreach(reasons, i, item)
        buffer_printf(text, "%s%s", text->size > 0 ? "; " : "", json_string_value(item));
    return finding->remedy ? VERDICT_WARNING : VERDICT_OK;
}

enum verdict check_descriptors(const struct node_facts *node, struct finding *finding)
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

enum verdict check_log_space(const struct node_facts *node, struct finding *finding)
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
