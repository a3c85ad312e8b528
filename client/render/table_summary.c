/* A summary for people: each total with every digit, its rate, and all that qualifies it. */
#include <stdio.h>

#include "client/render/render.h"
#include "util/clock.h"
#include "util/text.h"
#include "util/units.h"

struct phrase {
    const char *name;
    const char *text;
};

static const struct phrase endings[] = {
    {"exited", "exited after"},
    {"removed", "was removed after"},
    {"", "has been running for"},
    {"job-ended", "ended; it was watched for"},
    {"expired", "was given up, having no cgroup, after"},
    {"superseded", "gave way to its next run after"},
    {"reboot", "was counted until the node went down, for"},
    {"shutdown", "was counted until hpcd stopped, for"},
    {"log-quota", "was counted until your share of the log ran out, for"},
    {NULL, "was counted for"},
};

static const struct phrase flaws[] = {
    {"attach-race", "tasks were starting faster than counters could be attached, so some may be "
                    "missing; use 'hpcctl run', or watch the cgroup"},
    {"not-permitted", "some descendants are privileged or another user's, and were left out"},
    {"privileged-exec", "the process ran a set-uid or privileged program, and the kernel stopped "
                        "its counters; an admin can watch its cgroup instead"},
    {"not-scheduled", "at times an event got no hardware counter; count fewer events, or use a "
                      "longer interval"},
    {"unreadable", "some counters could not be read"},
    {"cpu-added", "a CPU came online and ran for a moment before it was counted"},
    {"late-attach", "a cgroup ran before its counters were on"},
    {"not-attached", "a cgroup or process could not be counted; see 'journalctl -u hpcd'"},
    {"no-cgroup", "no cgroup of the job has been seen; 'hpcctl doctor' may say why"},
    {"restart", "hpcd was restarted, and something may have run that it did not count"},
    {"disconnected", "the connection to hpcd was lost; these are the counts up to then"},
    {"unsubscribed", "the watch goes on; these are its counts so far"},
    {NULL, NULL},
};

static const char *phrase_for(const struct phrase *phrases, const char *name)
{
    while (phrases->name && !streq(phrases->name, name))
        phrases++;
    return phrases->text ?: name;
}

static const json_t *find_event(const json_t *header, const char *name)
{
    size_t i;
    const json_t *event;
    json_array_foreach(json_object_get(header, "events"), i, event)
        if (streq(json_get_text(event, "name"), name))
            return event;
    return NULL;
}

struct line {
    struct label total;
    char remark[96];
};

/* False for an event that the heading has already called unavailable. */
static bool describe(const struct renderer *renderer, const json_t *summary, const char *name,
                     struct line *line)
{
    const json_t *totals = json_object_get(summary, "totals");
    const json_t *event = find_event(renderer->header ?: summary, name);
    const json_t *coverage = json_object_get(json_object_get(summary, "coverage"), name);
    *line = (struct line){.total = {"?"}, .remark = "not counted"};
    if (!json_is_integer(json_object_get(totals, name)))
        return !json_get_string(event, "unavailable");

    uint64_t total = json_get_u64(totals, name);
    double per_ns = (double)total / (double)MAX(json_get_u64(summary, "elapsed_ns"), 1);
    bool is_time = streq(json_get_text(event, "unit"), "ns");
    line->total = is_time ? label_duration(total) : label_exact(total);
    int n = is_time ? snprintf(line->remark, sizeof(line->remark), "%7.3f CPUs", per_ns)
                    : snprintf(line->remark, sizeof(line->remark), "%7.20s /s",
                               label_rounded(per_ns * (double)NS_PER_S).text);
    if (coverage && n < 40)
        snprintf(line->remark + n, sizeof(line->remark) - (size_t)n, "  ~ from %d%% of the time",
                 (int)(json_number_value(coverage) * 100));
    return true;
}

static void add_totals(struct renderer *renderer, const json_t *summary)
{
    struct buffer *out = &renderer->out;
    json_t *totals = json_object_get(summary, "totals"), *value;
    const char *name;
    struct line line;
    size_t total_width = 8, name_width = 4, remark_width = 0;
    json_object_foreach(totals, name, value) {
        if (!describe(renderer, summary, name, &line))
            continue;
        total_width = MAX(total_width, strlen(line.total.text));
        name_width = MAX(name_width, table_text_width(name));
        remark_width = MAX(remark_width, strlen(line.remark));
    }
    size_t others = total_width + remark_width + 6;
    if (renderer->width > 0)
        name_width = MIN(name_width, MAX(renderer->width, others + 12) - others);

    json_object_foreach(totals, name, value) {
        if (!describe(renderer, summary, name, &line))
            continue;
        buffer_printf(out, "  %*s  ", (int)total_width, line.total.text);
        table_add_cell(out, name, name_width, false);
        buffer_printf(out, "  %s\n", line.remark);
    }
    const json_t *ipc = json_object_get(json_object_get(summary, "metrics"), "ipc");
    if (json_is_number(ipc))
        buffer_printf(out, "  %*.2f  instructions per cycle%s\n", (int)total_width,
                      json_number_value(ipc), render_ipc_is_estimate(summary) ? "  ~" : "");
}

static void add_sentence(struct renderer *renderer, struct buffer *raw)
{
    AUTO_BUFFER struct buffer printable = {0};
    text_add_printable(&printable, buffer_text(raw));
    table_add_wrapped(renderer, buffer_text(&printable));
    buffer_clear(raw);
}

static void add_job_identity(struct renderer *renderer, const json_t *summary)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "run %ju on %s, started ", (uintmax_t)json_get_u64(summary, "run"),
                  json_get_text(summary, "host"));
    render_time(json_get_u64(summary, "start_us"), true, &text);
    if (json_is_integer(json_object_get(summary, "owner")))
        buffer_printf(&text, ", uid %ju", (uintmax_t)json_get_u64(summary, "owner"));
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(summary, "labels"), key, value)
        buffer_printf(&text, ", %s=%s", key, json_string_value(value) ?: "");
    add_sentence(renderer, &text);
}

static double row_count(const json_t *row, const char *name)
{
    return (double)json_get_u64(json_object_get(row, "counts"), name);
}

/* By the first event that measures time or cycles. */
static void add_balance(struct renderer *renderer, const json_t *summary)
{
    static const char *const measures[] = {"task-clock", "cpu-clock", "cycles"};
    const json_t *rows = json_object_get(summary, "cpu_totals"), *row;
    const char *name = NULL;
    for (size_t i = ARRAY_SIZE(measures); i-- > 0;)
        name = json_get_u64(json_object_get(summary, "totals"), measures[i]) ? measures[i] : name;
    struct cpuset given;
    if (!name || cpuset_parse(json_get_text(summary, "cpus"), &given) < 0)
        return;
    const json_t *most = NULL, *least = NULL;
    size_t i, compared = 0;
    double total = 0;
    json_array_foreach(rows, i, row) {
        total += row_count(row, name);
        /* A scheduler's own helper runs anywhere until the cpuset is set. That is no imbalance. */
        if (!cpuset_has(&given, (int)json_get_u64(row, "cpu")))
            continue;
        most = !most || row_count(row, name) > row_count(most, name) ? row : most;
        least = !least || row_count(row, name) < row_count(least, name) ? row : least;
        compared++;
    }
    if (compared < 2)
        return;
    /* After a crash the rows can lag behind the totals. */
    if (total < 0.99 * (double)json_get_u64(json_object_get(summary, "totals"), name))
        return;
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "share of %s: most on CPU %ju (%.1f%%), least on CPU %ju (%.1f%%)", name,
                  (uintmax_t)json_get_u64(most, "cpu"), 100 * row_count(most, name) / total,
                  (uintmax_t)json_get_u64(least, "cpu"), 100 * row_count(least, name) / total);
    add_sentence(renderer, &text);
}

static void add_usage(struct renderer *renderer, const json_t *summary)
{
    const json_t *usage = json_object_get(summary, "usage");
    struct cpuset cpus;
    if (!usage || cpuset_parse(json_get_text(summary, "cpus"), &cpus) < 0)
        return;
    const char *bound = json_get_bool(usage, "exact") ? "" : "at least ";
    double given = (double)cpuset_count(&cpus) * (double)json_get_u64(summary, "elapsed_ns");
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "CPU time %s%s, %.0f%% of CPU%s %s", bound,
                  label_duration(json_get_u64(usage, "cpu_ns")).text,
                  100 * (double)json_get_u64(usage, "cpu_ns") / MAX(given, 1),
                  cpuset_count(&cpus) == 1 ? "" : "s", json_get_text(summary, "cpus"));
    if (json_get_u64(usage, "memory_peak_bytes"))
        buffer_printf(&text, "; peak memory %s%s", bound,
                      label_size(json_get_u64(usage, "memory_peak_bytes")).text);
    add_sentence(renderer, &text);
    add_balance(renderer, summary);
}

void table_summary(struct renderer *renderer, const json_t *summary)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_add_text(&renderer->out, renderer->header ? "\n" : "");
    render_target(summary, true, &text);
    buffer_printf(&text, " %s %s", phrase_for(endings, json_get_text(summary, "end")),
                  label_duration(json_get_u64(summary, "elapsed_ns")).text);
    add_sentence(renderer, &text);
    if (json_object_get(summary, "labels"))
        add_job_identity(renderer, summary);
    add_totals(renderer, summary);
    add_usage(renderer, summary);
    if (!renderer->header) {
        render_unavailable(summary, &text);
        table_add_wrapped(renderer, buffer_text(&text));
        buffer_clear(&text);
    }

    size_t i;
    const json_t *flaw;
    json_array_foreach(json_object_get(summary, "incomplete"), i, flaw) {
        buffer_printf(&text, "incomplete: %s", phrase_for(flaws, json_string_value(flaw) ?: ""));
        if (streq(json_string_value(flaw) ?: "", "late-attach") &&
            json_get_u64(summary, "missed_cpu_ns"))
            buffer_printf(&text, ", for %s of CPU time",
                          label_duration(json_get_u64(summary, "missed_cpu_ns")).text);
        add_sentence(renderer, &text);
    }
    const json_t *cost = json_object_get(summary, "cost");
    if (cost) {
        buffer_printf(&text, "hpcd spent %s of CPU time on this",
                      label_duration(json_get_u64(cost, "cpu_ns")).text);
        add_sentence(renderer, &text);
    }
}
