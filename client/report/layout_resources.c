/* A report's memory, I/O, programs, GPUs, network and energy, for people. */
#include <ctype.h>

#include "client/render/resources.h"
#include "client/report/figures.h"
#include "client/report/layout.h"

#define GPUS_SHOWN_MIN 8

static void put(json_t *summary, const char *name, double value, bool low, bool estimate)
{
    json_object_set_new(json_object_get(summary, "measured"), name, json_count(value));
    if (low)
        json_array_append_new(json_object_get(summary, "measured_at_least"), json_string(name));
    if (estimate)
        json_array_append_new(json_object_get(summary, "measured_estimates"), json_string(name));
}

/* The report has weighed these against a job's `usage`, which older logs have in their place. */
static void put_judged(json_t *summary, const json_t *report, double active_ns)
{
    const json_t *cpu = json_object_get(report, "cpu"), *memory = json_object_get(report, "memory");
    double own = json_get_figure(cpu, "wait_own"), others = json_get_figure(cpu, "wait_others");
    bool low = json_get_bool(cpu, "wait_at_least");
    put(summary, "memory.limit_bytes", json_get_figure(memory, "limit_bytes"), false, false);
    if (!json_get_string(report, "job"))
        return;
    put(summary, "pressure.cpu_some_ns", (own + known_or_zero(others)) * active_ns, low, false);
    put(summary, "pressure.cpu_full_ns", others * active_ns, low, false);
    put(summary, "pressure.memory_some_ns", json_get_figure(memory, "wait") * active_ns,
        json_get_bool(memory, "wait_at_least"), false);
    put(summary, "memory.peak_bytes", json_get_figure(memory, "peak_bytes"),
        json_get_bool(memory, "at_least"), false);
    put(summary, "memory.major_faults", json_get_figure(memory, "major_faults"),
        json_get_bool(memory, "faults_at_least"), false);
}

/* Where a whole group is unknown, the logs may have no descriptor of it. */
static json_t *find_reasons(const json_t *report)
{
    if (json_array_size(json_object_get(report, "measured")) == 0)
        return json_object();
    const json_t *memory = json_object_get(json_object_get(report, "memory"), "unknown");
    const json_t *io = json_object_get(json_object_get(report, "io"), "unknown");
    return json_pack("{s:s*, s:s*, s:s*, s:s*, s:s*}", "memory",
                     json_get_string(memory, "needed_bytes"), "io",
                     json_get_string(io, "read_bytes"), "gpu",
                     json_get_string(json_object_get(report, "gpus"), "why"), "network",
                     json_get_string(json_object_get(report, "network"), "unknown"), "energy",
                     json_get_string(json_object_get(report, "energy"), "unknown"));
}

/* The lines are those of a summary that stands for all the nodes. */
static json_t *describe(const json_t *report)
{
    const json_t *nodes = json_object_get(report, "nodes"), *item;
    double active_ns = 0;
    size_t i;
    json_array_foreach(nodes, i, item)
        active_ns += json_get_figure(item, "elapsed_ns") -
                     known_or_zero(json_get_figure(item, "waiting_ns")) -
                     known_or_zero(json_get_figure(item, "suspended_ns"));
    json_t *memory = json_copy(json_object_get(report, "memory"));
    if (json_array_size(nodes) == 1) {
        json_object_del(memory, "needed_node");
        json_object_del(memory, "peak_node");
    }
    json_auto_t *summary =
        json_pack("{s:O*, s:O*, s:{}, s:o, s:o, s:O*, s:O, s:o, s:{}, s:[], s:[]}", "job",
                  json_object_get(report, "job"), "pid", json_object_get(report, "pid"), "usage",
                  "elapsed_ns", json_count(MIN(active_ns, 9e18)), "memory", memory, "gpus",
                  json_object_get(json_object_get(report, "gpus"), "devices"), "measurements",
                  json_object_get(report, "measured"), "unmeasured", find_reasons(report),
                  "measured", "measured_at_least", "measured_estimates");
    put_judged(summary, report, active_ns);
    json_array_foreach(json_object_get(report, "measured"), i, item) {
        const char *name = json_get_text(item, "name");
        json_object_set(json_object_get(summary, "unmeasured"), name,
                        json_object_get(item, "unknown"));
        if (!json_object_get(json_object_get(summary, "measured"), name))
            put(summary, name, json_get_figure(item, "value"), json_get_bool(item, "at_least"),
                json_get_bool(item, "estimate"));
    }
    return resources_describe(summary, true);
}

void layout_resources(struct layout *layout, const json_t *report)
{
    json_auto_t *lines = describe(report);
    size_t i;
    const json_t *line;
    json_array_foreach(lines, i, line)
        if (json_get_string(line, "text"))
            layout->type->fact(layout, json_get_text(line, "label"), json_get_text(line, "text"));
}

void layout_unmeasured(struct layout *layout, const json_t *report)
{
    json_auto_t *lines = json_get_bool(report, "system") ? NULL : describe(report);
    AUTO_BUFFER struct buffer text = {0};
    size_t i;
    const json_t *line;
    json_array_foreach(lines, i, line) {
        const char *label = json_get_text(line, "label");
        if (!json_get_string(line, "missing") || !*label)
            continue;
        bool capitals = isupper((unsigned char)label[1]) || label[1] == '/';
        buffer_printf(&text, "%s%c%s (%s)", text.size > 0 ? "; " : "Not measured: ",
                      capitals ? *label : tolower((unsigned char)*label), label + 1,
                      json_get_text(line, "missing"));
    }
    if (text.size == 0)
        return;
    buffer_add_text(&text, ".");
    layout->type->fact(layout, "", buffer_text(&text));
}

static struct label label_bytes(double bytes)
{
    return label_size(whole_part(bytes, UINT64_MAX));
}

static struct label label_count(double count)
{
    return label_exact(whole_part(count, UINT64_MAX));
}

static struct label label_watts(double watts)
{
    return label_printf("%.20s W", label_significant(watts, false).text);
}

/* Empty if it is unknown, so that a column which no row has is left out. */
static json_t *cell(const json_t *item, const char *key, struct label (*label)(double),
                    bool estimate)
{
    double value = json_get_figure(item, key);
    return value >= 0 ? json_sprintf("%s%s", estimate ? "~" : "", label(value).text)
                      : json_string("");
}

static void show_programs(struct layout *layout, const json_t *report)
{
    const json_t *programs = json_object_get(report, "programs");
    bool sampled = json_get_bool(report, "programs_sampled");
    json_t *rows = json_pack("[[s, s, s, s, s, s, s]]", sampled ? "Program (sampled)" : "Program",
                             "CPU time", "Memory", "Read", "Written", "Processes", "Threads");
    size_t n = MIN(json_array_size(programs), layout->max_rows);
    for (size_t i = 0; i < n; i++) {
        const json_t *program = json_array_get(programs, i);
        json_array_append_new(rows, json_pack("[s, o, o, o, o, o, o]",
                                              json_get_string(program, "name") ?: "(others)",
                                              cell(program, "cpu_ns", label_time, false),
                                              cell(program, "memory_bytes", label_bytes, false),
                                              cell(program, "read_bytes", label_bytes, false),
                                              cell(program, "write_bytes", label_bytes, false),
                                              cell(program, "processes", label_count, false),
                                              cell(program, "threads", label_count, false)));
    }
    layout_table(layout, "Programs", rows, json_array_size(programs) - n);
}

static json_t *gpu_row(const json_t *gpu, bool with_node)
{
    json_t *name =
        json_sprintf("%s%s%s %s%s", with_node ? json_get_text(gpu, "node") : "",
                     with_node ? " " : "", label_figure(json_get_figure(gpu, "index")).text,
                     json_get_bool(gpu, "mig") ? "MIG of " : "", json_get_text(gpu, "name"));
    const char *note = json_get_bool(gpu, "shared")                  ? "shared"
                       : json_is_false(json_object_get(gpu, "used")) ? "unused"
                                                                     : "";
    return json_pack(
        "[o, o, o, o, o, o, o, s]", name,
        cell(gpu, "use", label_percent, json_get_bool(gpu, "use_estimate")),
        cell(gpu, "sm", label_percent, false), cell(gpu, "tensor", label_percent, false),
        cell(gpu, "dram", label_percent, false), cell(gpu, "memory_bytes", label_bytes, false),
        cell(gpu, "power_w", label_watts, json_get_bool(gpu, "energy_estimate")), note);
}

static void show_gpus(struct layout *layout, const json_t *report)
{
    const json_t *devices = json_object_get(json_object_get(report, "gpus"), "devices");
    json_t *rows = json_pack("[[s, s, s, s, s, s, s, s]]", "GPU", "Busy", "SM", "Tensor", "DRAM",
                             "Memory", "Power", "Note");
    size_t n = MIN(json_array_size(devices), MAX(layout->max_rows, GPUS_SHOWN_MIN));
    bool several = json_array_size(json_object_get(report, "nodes")) > 1;
    for (size_t i = 0; i < n; i++)
        json_array_append_new(rows, gpu_row(json_array_get(devices, i), several));
    layout_table(layout, "GPUs", rows, json_array_size(devices) - n);
}

void layout_resource_tables(struct layout *layout, const json_t *report)
{
    show_programs(layout, report);
    show_gpus(layout, report);
}
