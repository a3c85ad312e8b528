/* The figures of a report, all in one form. */
#include "client/render/series.h"
#include "client/render/statistics.h"
#include "client/render/time_bar.h"
#include "client/report/comparison.h"
#include "client/report/figures.h"
#include "record/event_table.h"

struct place {
    json_t *all;
    const char *section;
    const char *part; /* the name of a program, a step or a region; or NULL */
};

struct figure {
    const char *name, *title, *unit;
    double value;
    bool at_least, estimate;
};

/* Returns it, or NULL if it is unknown. */
static json_t *put(const struct place *place, struct figure figure)
{
    if (!isfinite(figure.value))
        return NULL;
    json_auto_t *key = json_sprintf("%s\n%s\n%s", place->section, place->part ?: "", figure.name);
    bool whole = figure.value >= 0 && figure.value == floor(figure.value);
    json_t *item =
        json_pack("{s:s, s:s?, s:s, s:s, s:s, s:o, s:b, s:b}", "section", place->section, "part",
                  place->part, "name", figure.name, "title", figure.title, "unit", figure.unit,
                  "value", whole ? json_count(figure.value) : json_real(figure.value), "at_least",
                  figure.at_least, "estimate", figure.estimate);
    json_object_set_new(place->all, json_string_value(key), item);
    return item;
}

static void put_size_and_time(json_t *all, const json_t *report)
{
    const json_t *cpu = json_object_get(report, "cpu");
    double nodes = (double)MAX(json_array_size(json_object_get(report, "nodes")),
                               json_get_u64(report, "nodes_expected"));
    bool given = !json_get_bool(cpu, "assumed");
    struct place place = {all, .section = "size"};
    put(&place, (struct figure){"nodes", "Nodes", "count", .value = nodes});
    put(&place, (struct figure){"cpus", "CPUs", "count", json_get_figure(cpu, "given"),
                                .at_least = json_get_figure(cpu, "nodes") < nodes});
    place.section = "time";
    put(&place,
        (struct figure){"elapsed_ns", "Elapsed", "ns", json_get_figure(report, "elapsed_ns"),
                        .at_least = !streq(json_get_text(report, "state"), "ended")});
    put(&place, (struct figure){"cpu_ns", "CPU time", "ns", json_get_figure(cpu, "time_ns"),
                                .at_least = json_get_bool(cpu, "at_least")});
    put(&place,
        (struct figure){"cpu_use", "CPU use", "share", given ? json_get_figure(cpu, "use") : NAN,
                        .at_least = json_get_bool(cpu, "use_at_least")});
}

/* The time that is unknown may belong to any of them. */
static void put_shares(json_t *all, const json_t *report)
{
    const json_t *time = json_object_get(report, "time");
    const json_t *basis = json_object_get(report, "time_basis");
    double uncertainty = json_get_figure(basis, "uncertainty") + json_get_figure(time, "unknown");
    for (size_t i = 0; json_get_bool(basis, "sampled") && i < SPENT_UNKNOWN; i++) {
        const struct spent_name *kind = &spent_kinds[i];
        json_t *item = put(&(struct place){all, .section = "shares"},
                           (struct figure){kind->key, kind->title, "share",
                                           json_get_figure(time, kind->key), .estimate = true});
        json_object_set_new(item, "uncertainty", json_figure(uncertainty));
    }
}

static void put_measured(json_t *all, const json_t *report)
{
    const json_t *memory = json_object_get(report, "memory"), *item;
    size_t i;
    json_array_foreach(json_object_get(report, "measured"), i, item) {
        const char *name = json_get_text(item, "name");
        bool of_io = skip_prefix(name, "io.") || streq(name, "time.files_ns");
        const char *section = of_io ? "io" : skip_prefix(name, "memory.") ? "memory" : "other";
        /* The shares tell of these, with their uncertainty. */
        if (!of_io && skip_prefix(name, "time."))
            continue;
        bool estimate = json_get_bool(item, "estimate");
        json_t *figure =
            put(&(struct place){all, .section = section},
                (struct figure){name, json_get_string(item, "title") ?: name,
                                json_get_text(item, "unit"), json_get_figure(item, "value"),
                                json_get_bool(item, "at_least"), estimate});
        json_object_set_new(figure, "sampled",
                            json_boolean(estimate && json_get_bool(report, "complete")));
    }
    /* Logs with no measurements have this too. */
    put(&(struct place){all, .section = "memory"},
        (struct figure){"memory.peak_bytes", "Peak memory, with cache", "bytes",
                        json_get_figure(memory, "peak_bytes"),
                        .at_least = json_get_bool(memory, "at_least")});
}

/* `record` is the report, a step or a region. */
static void put_series(const struct place *place, const json_t *report, const json_t *record)
{
    const json_t *events = json_object_get(report, "events"), *event;
    size_t n_nodes = json_array_size(json_object_get(report, "nodes")), i;
    AUTO_SERIES struct series_list list;
    series_list_make(report, record, &list);
    for (const struct series *s = list.items; s < list.items + list.n; s++) {
        const json_t *value = series_value(s, record);
        bool metric = s->kind == SERIES_METRIC, low = json_get_bool(record, "at_least");
        bool clock = event_is(s->name, "task-clock") || event_is(s->name, "cpu-clock");
        if (!json_is_number(value) || clock)
            continue;
        const char *mode = NULL;
        json_array_foreach(events, i, event) {
            const char *name = json_get_text(event, "name");
            if (metric ? !series_has_input(s, name) : name != s->name)
                continue;
            low |= json_get_bool(event, "at_least") || json_get_u64(event, "nodes") < n_nodes;
            mode = mode ?: json_get_string(event, "mode");
        }
        json_t *item = put(
            place, (struct figure){s->name, series_title(s), metric || *s->unit ? s->unit : "count",
                                   json_number_value(value) * s->scale, low && !metric,
                                   series_is_estimate(s, record) || (low && metric)});
        json_object_set_new(item, "basis", mode ? json_string(mode) : NULL);
    }
}

static const struct kind {
    const char *section, *key;
    const char *figures[5][3];
} kinds[] = {
    {"programs", "name", {{"cpu_ns", "CPU time", "ns"}}},
    {"steps",
     "step",
     {{"elapsed_ns", "elapsed", "ns"}, {"cpu_ns", "CPU time", "ns"}, {"ipc", "IPC", ""}}},
    {"regions",
     "region",
     {{"max_wall_ns", "slowest thread", "ns"},
      {"wall_ns", "all threads", "ns"},
      {"cpu_ns", "CPU time", "ns"},
      {"calls", "calls", "calls"},
      {"ipc", "IPC", ""}}},
};

static void put_parts(json_t *all, const json_t *report, const struct kind *kind)
{
    bool sampled = json_get_bool(report, label_printf("%s_sampled", kind->section).text);
    size_t i;
    const json_t *part;
    json_array_foreach(json_object_get(report, kind->section), i, part) {
        struct place place = {all, kind->section, json_get_string(part, kind->key)};
        bool low = json_get_bool(part, "at_least");
        bool scaled = json_object_size(json_object_get(part, "coverage")) > 0;
        if (!place.part)
            continue;
        for (size_t k = 0; k < ARRAY_SIZE(kind->figures) && *kind->figures[k]; k++) {
            const char *const *about = kind->figures[k];
            bool ratio = !*about[2];
            put(&place,
                (struct figure){about[0], about[1], about[2], json_get_figure(part, about[0]),
                                low && !ratio, sampled || (ratio && (scaled || low))});
        }
        put_series(&place, report, part);
    }
}

static json_t *figures_of(const json_t *report)
{
    json_t *all = json_object();
    put_size_and_time(all, report);
    put_shares(all, report);
    put_measured(all, report);
    put_series(&(struct place){all, .section = "counters"}, report, report);
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        put_parts(all, report, &kinds[i]);
    return all;
}

void side_add_run(struct side *side, json_t *report)
{
    json_decref(side->report);
    side->report = report;
    side->n_runs++;
    side->figures = side->figures ?: json_object();
    side->sums = side->sums ?: json_object();
    json_auto_t *figures = figures_of(report), *values = json_object();
    const char *key;
    json_t *figure;
    json_object_foreach(figures, key, figure) {
        const json_t *before = json_object_get(side->figures, key);
        if (json_get_bool(before, "at_least") && !json_get_bool(before, "sampled"))
            json_object_del(figure, "sampled");
        if (json_get_bool(before, "at_least"))
            json_object_set(figure, "at_least", json_true());
        if (json_get_bool(before, "estimate"))
            json_object_set(figure, "estimate", json_true());
        json_object_set(side->figures, key, figure);
        json_object_set(values, key, json_object_get(figure, "value"));
    }
    statistics_add(side->sums, values);
}

void side_free(struct side *side)
{
    json_decref(side->report);
    json_decref(side->figures);
    json_decref(side->sums);
}

json_t *comparable_figures(const struct side *side)
{
    json_auto_t *means = statistics_get(side->sums, STATISTIC_MEAN);
    json_auto_t *errors = statistics_get(side->sums, STATISTIC_STDERR);
    json_auto_t *runs = statistics_get(side->sums, STATISTIC_RUNS);
    json_t *figures = json_deep_copy(side->figures), *figure;
    const char *key;
    json_object_foreach(figures, key, figure) {
        json_object_set(figure, "value", json_object_get(means, key));
        json_object_set(figure, "stderr", json_object_get(errors, key));
        json_object_set(figure, "runs", json_object_get(runs, key));
    }
    return figures;
}
