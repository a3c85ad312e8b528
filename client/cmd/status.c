/* hpcctl status */
#include "client/cmd/session.h"
#include "client/cmd/verbs.h"
#include "client/doctor/checks.h"
#include "client/render/output.h"
#include "util/units.h"

static void identity(const json_t *status, UNUSED bool human, struct buffer *out)
{
    buffer_printf(out, "hpcd %s on %s, pid %ju, up for %s", json_get_text(status, "version"),
                  json_get_text(status, "host"), (uintmax_t)json_get_u64(status, "pid"),
                  label_duration(json_get_u64(status, "uptime_ns")).text);
}

static void engine(const json_t *status, bool human, struct buffer *out)
{
    buffer_add_text(out, json_get_text(status, "engine"));
    if (human && json_get_string(status, "engine_reason"))
        buffer_printf(out, " (%s)", json_get_text(status, "engine_reason"));
}

static void bpf_programs(const json_t *status, UNUSED bool human, struct buffer *out)
{
    const json_t *bpf = json_object_get(status, "bpf");
    if (json_get_u64(bpf, "meters") > 0)
        buffer_printf(out, "%ju, in %s; %s of %s cells in use",
                      (uintmax_t)json_get_u64(bpf, "meters"),
                      label_size(json_get_u64(bpf, "bytes")).text,
                      label_exact(json_get_u64(bpf, "cells_used")).text,
                      label_exact(json_get_u64(bpf, "cells")).text);
    if (json_get_u64(bpf, "lost_ns") > 0)
        buffer_printf(out, "; %s of CPU time had none",
                      label_duration(json_get_u64(bpf, "lost_ns")).text);
}

static void affinity(const json_t *status, UNUSED bool human, struct buffer *out)
{
    const json_t *affinity = json_object_get(status, "affinity");
    const char *reason = json_get_text(affinity, "reason");
    if (!affinity)
        return;
    render_cpus(json_get_text(affinity, "cpus"), out);
    buffer_add_text(out, streq(reason, "set-aside") ? ", which the site has set aside"
                         : streq(reason, "free")    ? ", which no job has"
                                                    : ", since jobs have every CPU");
}

static void pmu(const json_t *status, UNUSED bool human, struct buffer *out)
{
    buffer_add_text(out, json_get_bool(status, "pmu") ? "yes" : "none; software events only");
}

static void counters(const json_t *status, bool human, struct buffer *out)
{
    size_t i;
    const json_t *pmu;
    json_array_foreach(json_object_get(status, "counters"), i, pmu) {
        const char *name = json_get_text(pmu, "pmu");
        uintmax_t budget = json_get_u64(pmu, "budget"), general = json_get_u64(pmu, "general");
        if (human)
            buffer_printf(out, "%s%s has %ju general ones, with a budget of %ju", i > 0 ? "; " : "",
                          name, general, budget);
        else
            buffer_printf(out, "%s%s=%ju/%ju", i > 0 ? " " : "", name, budget, general);
        size_t h;
        const json_t *held;
        json_array_foreach(human ? json_object_get(pmu, "holds") : NULL, h, held)
            buffer_printf(out, "%s%s", h > 0 ? ", " : ", and hpcd holds the only one for ",
                          json_string_value(held) ?: "");
    }
}

static void slicing(const json_t *status, UNUSED bool human, struct buffer *out)
{
    if (!*json_get_text(status, "slicing"))
        return;
    buffer_add_text(out, "events take turns within the budget on ");
    render_cpus(json_get_text(status, "slicing"), out);
}

static void pauses(const json_t *status, bool human, struct buffer *out)
{
    size_t i;
    const json_t *pause;
    json_array_foreach(json_object_get(status, "pauses"), i, pause) {
        buffer_add_text(out, i == 0 ? "" : human ? "; " : " ");
        if (!human) {
            buffer_add_text(out, json_get_text(pause, "cpus"));
            continue;
        }
        render_cpus(json_get_text(pause, "cpus"), out);
        if (json_get_string(pause, "job"))
            buffer_printf(out, " (job %s)", json_get_text(pause, "job"));
        if (json_get_bool(pause, "automatic"))
            buffer_add_text(out, " to give way to its own counters");
        else
            buffer_printf(out, " by uid %ju", (uintmax_t)json_get_u64(pause, "uid"));
        buffer_printf(out, ", for %s so far",
                      label_duration(json_get_u64(pause, "elapsed_ns")).text);
    }
}

static void giving_way(const json_t *status, UNUSED bool human, struct buffer *out)
{
    const json_t *give_way = json_object_get(status, "give_way");
    if (json_get_bool(give_way, "on"))
        buffer_add_text(out, "yes, to a job's own counters that do not fit beside hpcd's");
    else if (give_way && json_get_bool(status, "pmu"))
        buffer_printf(out, "no: %s", json_get_text(give_way, "reason"));
}

static void log_state(const json_t *status, UNUSED bool human, struct buffer *out)
{
    const json_t *log = json_object_get(status, "log");
    if (json_get_string(log, "dir"))
        buffer_printf(out, "%s, %s written", json_get_text(log, "dir"),
                      label_size(json_get_u64(log, "bytes") - json_get_u64(log, "queued")).text);
    if (json_get_string(log, "error"))
        buffer_printf(out, "%s%s", out->size > 0 ? "; failing: " : "", json_get_text(log, "error"));
}

static void saved_state(const json_t *status, UNUSED bool human, struct buffer *out)
{
    const json_t *state = json_object_get(status, "state");
    if (json_get_string(state, "error"))
        buffer_printf(out, "%s; failing: %s", json_get_text(state, "dir"),
                      json_get_text(state, "error"));
    else if (state)
        buffer_printf(out, "%s; counters %s a restart", json_get_text(state, "dir"),
                      json_get_bool(state, "descriptor_store") ? "survive" : "do not survive");
}

static void endpoint(const json_t *status, UNUSED bool human, struct buffer *out)
{
    const json_t *metrics = json_object_get(status, "metrics");
    if (json_get_string(metrics, "error"))
        buffer_printf(out, "failing: %s", json_get_text(metrics, "error"));
    else if (metrics)
        buffer_printf(out, "http://%s/metrics, %s jobs", json_get_text(metrics, "listen"),
                      json_get_bool(metrics, "jobs") ? "with all" : "without");
}

static void cost(const json_t *status, UNUSED bool human, struct buffer *out)
{
    const json_t *spent = json_object_get(status, "cost");
    if (!spent)
        return;
    buffer_printf(out, "%s of CPU time", label_duration(json_get_u64(spent, "cpu_ns")).text);
    if (json_is_integer(json_object_get(spent, "resident_bytes")))
        buffer_printf(out, ", %s resident", label_size(json_get_u64(spent, "resident_bytes")).text);
    if (json_get_u64(spent, "map_bytes") > 0)
        buffer_printf(out, ", about %s of BPF maps",
                      label_size(json_get_u64(spent, "map_bytes")).text);
    render_cost(spent, out);
}

static void own_cost(const json_t *status, UNUSED bool human, struct buffer *out)
{
    const json_t *spent = json_object_get(status, "watches_cost");
    if (json_get_u64(spent, "cpu_ns") == 0)
        return;
    buffer_printf(out, "%s of CPU time", label_duration(json_get_u64(spent, "cpu_ns")).text);
    render_cost(spent, out);
}

static void budget(const json_t *status, UNUSED bool human, struct buffer *out)
{
    const json_t *spent = json_object_get(status, "cost");
    uintmax_t lengthened = json_get_u64(spent, "lengthened");
    if (json_object_get(spent, "max_overhead"))
        buffer_printf(out, "%g%% of a CPU",
                      100 * json_number_value(json_object_get(spent, "max_overhead")));
    if (out->size > 0 && lengthened > 0)
        buffer_printf(out, "; %ju interval%s lengthened", lengthened,
                      lengthened == 1 ? " is" : "s are");
}

static void quota(const json_t *status, UNUSED bool human, struct buffer *out)
{
    const json_t *limits = json_object_get(status, "quota");
    if (limits)
        buffer_printf(out,
                      "%ju watches, %ju descriptors, %ju connections, %ju requests a second, "
                      "intervals from %s, %s of log a day (%s used)",
                      (uintmax_t)json_get_u64(limits, "watches"),
                      (uintmax_t)json_get_u64(limits, "descriptors"),
                      (uintmax_t)json_get_u64(limits, "connections"),
                      (uintmax_t)json_get_u64(limits, "request_rate"),
                      label_interval(json_get_u64(limits, "min_interval_ns")).text,
                      label_size(json_get_u64(limits, "log_bytes")).text,
                      label_size(json_get_u64(limits, "log_bytes_used")).text);
    if (json_get_u64(limits, "region_memory_bytes") > 0)
        buffer_printf(out, ", %s for regions (%s used)",
                      label_size(json_get_u64(limits, "region_memory_bytes")).text,
                      label_size(json_get_u64(limits, "region_memory_bytes_used")).text);
    if (json_get_u64(limits, "stack_rate") > 0)
        buffer_printf(out, ", %ju stacks a second in %s",
                      (uintmax_t)json_get_u64(limits, "stack_rate"),
                      label_size(json_get_u64(limits, "stack_memory_bytes")).text);
}

static const struct column columns[] = {
    {NULL, "daemon", identity},
    {"version", NULL, NULL},
    {"host", NULL, NULL},
    {"pid", NULL, NULL},
    {"uptime_ns", NULL, NULL},
    {"engine", "engine", engine},
    {NULL, "BPF programs", bpf_programs},
    {"cpus", "CPUs", NULL},
    {NULL, "runs on", affinity},
    {"pmu", NULL, NULL},
    {NULL, "hardware PMU", pmu},
    {NULL, "counters", counters},
    {NULL, "slicing", slicing},
    {NULL, "gives way", giving_way},
    {NULL, "paused", pauses},
    {"admin", "admin", NULL},
    {"watches", "watches", NULL},
    {"jobs", "jobs", NULL},
    {"sources", "sources", NULL},
    {"descriptors", "descriptors", NULL},
    {"connections", "connections", NULL},
    {NULL, "log", log_state},
    {NULL, "state", saved_state},
    {NULL, "metrics", endpoint},
    {NULL, "unmet", describe_unmet},
    {NULL, "cost", cost},
    {NULL, "max_overhead", budget},
    {NULL, "your watches", own_cost},
    {NULL, "your quota", quota},
    {"cpu_ns", NULL, NULL},
    {"resident_bytes", NULL, NULL},
    {"ticks", NULL, NULL},
    {"missed_ticks", NULL, NULL},
    {"counters", NULL, counters},
    {"slicing", NULL, NULL},
    {"paused", NULL, pauses},
    {"late_ticks", NULL, NULL},
    {"bytes", NULL, NULL},
    {"region_calls", NULL, NULL},
    {"region_estimate_ns", NULL, NULL},
    {"max_overhead", NULL, NULL},
    {"lengthened", NULL, NULL},
    {0},
};

static int run(const struct args *args, struct error *error)
{
    json_auto_t *status = NULL;
    int r = session_call(args, FALLBACK_NONE, "status", &status, error);
    if (r == 0 && args->format == &format_csv)
        json_object_update(status, json_object_get(status, "cost"));
    return r ?: output_item(args->format, args->output, columns, status, error);
}

const struct verb verb_status = {
    .name = "status",
    .synopsis = "[OPTION]...",
    .purpose = "show the daemon's health and cost, or your quotas",
    .takes = TAKES_OUTPUT,
    .run = run,
};
