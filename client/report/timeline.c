#include "client/report/timeline.h"

#include "util/clock.h"

/* With more CPUs than this on several nodes, the map has a row for each node. */
#define HEAT_CPUS_MAX 512
/* Less than this is the clocks' jitter, and no hole in a log. */
#define HOLE_US 50000
/* A measurement gets no chart for less: of the time, in all, and on average. */
#define TRIVIAL_SHARE 0.02
#define TRIVIAL_BYTES (1 << 20)
#define TRIVIAL_CALLS_A_NS 1e-6

/* One stream's part in the second reading. */
struct stream_chart {
    struct stream_totals *stream;
    const struct node *node;
    bool charted, mapped, stacked;
    struct seen seen;
    size_t first_place; /* among the map's CPUs or nodes */
    size_t *places;     /* by CPU number; SIZE_MAX for one that is not on the map */
    const struct formula *formulas[TIMELINE_CURVES_MAX];
    float covered[TIMELINE_COLUMNS];
    /* The tick whose rows are being added up. */
    uint64_t tick_us, dt_ns;
    double counts[]; /* by the catalog's numbers: below 0 if absent, NaN if unknown */
};

void cell_merge(struct cell *cell, const struct cell *other)
{
    if (other->weight <= 0)
        return;
    cell->low = cell->weight > 0 ? MIN(cell->low, other->low) : other->low;
    cell->high = cell->weight > 0 ? MAX(cell->high, other->high) : other->high;
    cell->sum += other->sum;
    cell->weight += other->weight;
}

/* A stretch of time, in columns. */
struct reach {
    double from, to;
    size_t first, end;
};

static struct reach reach_of(const struct timeline *timeline, uint64_t end_us, uint64_t dt_ns,
                             size_t n)
{
    double scale = (double)n / timeline->span_us;
    double to = ((double)end_us - (double)timeline->start_us) * scale;
    double from = to - (double)dt_ns / NS_PER_US * scale;
    if (to < 0 || from > (double)n)
        return (struct reach){0};
    struct reach reach = {MAX(from, 0), MIN(to, (double)n), 0, 0};
    reach.first = MIN((size_t)reach.from, n - 1);
    reach.end = (size_t)reach.to + (reach.to > (double)(size_t)reach.to);
    reach.end = MAX(reach.end, reach.first + 1);
    return reach;
}

static double overlap(const struct reach *reach, size_t column)
{
    return MIN(reach->to, (double)column + 1) - MAX(reach->from, (double)column);
}

/* A stretch that the wall clock gives no length still counts for its extremes. */
static void spread(struct cell *cells, const struct reach *reach, double value)
{
    for (size_t c = reach->first; c < reach->end; c++) {
        double weight = MAX(overlap(reach, c), 1e-9);
        cell_merge(&cells[c], &(struct cell){value * weight, weight, value, value});
    }
}

static double rate_of(const struct series *series, double count, uint64_t dt_ns)
{
    double per_ns = count * series->scale / (double)dt_ns;
    return series->kind == SERIES_TIME ? per_ns : per_ns * NS_PER_S;
}

static double value_of(const struct stream_chart *chart, const struct curve *curve,
                       const struct formula *formula)
{
    if (curve->event != NO_EVENT)
        return chart->counts[curve->event] < 0
                   ? NAN
                   : rate_of(curve->series, chart->counts[curve->event], chart->dt_ns);
    if (!formula)
        return NAN;
    const struct event_list *list = chart->stream->list;
    double inputs[EVENTS_MAX];
    FORMULA_FOREACH_INPUT(step, formula) {
        size_t e = list->numbers[step->input];
        inputs[step->input] = e == NO_EVENT || chart->counts[e] < 0
                                  ? NAN
                                  : chart->counts[e] * list->scales[step->input];
    }
    return formula_evaluate(formula, inputs, (double)chart->dt_ns / NS_PER_S);
}

static void map_value(struct timeline *timeline, size_t place, uint64_t end_us, uint64_t dt_ns,
                      double value)
{
    struct reach reach = reach_of(timeline, end_us, dt_ns, HEAT_COLUMNS);
    spread(timeline->heat.cells[place / timeline->heat.grouping], &reach, value);
}

static void plot(struct curve *curve, const struct stream_chart *chart, const struct reach *reach,
                 uint64_t time_us, double value)
{
    spread(curve->cells, reach, value);
    if (!curve->peak_node || value > curve->peak) {
        curve->peak = value;
        curve->peak_us = time_us;
        curve->peak_node = chart->node;
    }
}

/* A stretch of under a millisecond is only the end of a run, and gives no rate. */
static void chart_measured(struct timeline *timeline, const struct stream_chart *chart,
                           const struct log_record *record)
{
    uint64_t span_ns = record_measured_ns(record);
    struct reach reach = reach_of(timeline, record->time_us, span_ns, TIMELINE_COLUMNS);
    INNER_FOREACH(member, record->measured) {
        size_t m = event_table_number(&timeline->runs->catalog.measurements, member->key);
        const struct measured_curve *measured =
            m < MEASUREMENTS_MAX ? &timeline->measured[m] : NULL;
        if (!measured || !measured->curve || member->number == NOT_WHOLE || reach.end == 0 ||
            (measured->is_sum && span_ns < NS_PER_MS))
            continue;
        plot(measured->curve, chart, &reach, record->time_us,
             measured->is_sum ? rate_of(&measured->series, (double)member->number, span_ns)
                              : (double)member->number * measured->series.scale);
    }
}

static void end_tick(struct timeline *timeline, struct stream_chart *chart)
{
    const struct heat *heat = &timeline->heat;
    struct reach reach = reach_of(timeline, chart->tick_us, chart->dt_ns, TIMELINE_COLUMNS);
    for (size_t c = reach.first; chart->dt_ns > 0 && c < reach.end; c++)
        chart->covered[c] += (float)overlap(&reach, c);
    for (size_t i = 0; chart->dt_ns > 0 && reach.end > 0 && i < timeline->n_curves; i++) {
        struct curve *curve = &timeline->curves[i];
        double value = value_of(chart, curve, chart->formulas[i]);
        if (!(value > -1e100 && value < 1e100))
            continue;
        plot(curve, chart, &reach, chart->tick_us, value);
        if (curve == heat->curve && !heat->by_cpu)
            map_value(timeline, chart->first_place, chart->tick_us, chart->dt_ns,
                      heat->is_share ? value / chart->node->given : value);
    }
    chart->dt_ns = 0;
    for (size_t e = 0; e < chart->stream->totals.n; e++)
        chart->counts[e] = -1;
}

static void chart_counts(struct timeline *timeline, struct stream_chart *chart,
                         const struct log_record *record)
{
    if (record_starts_tick(record, chart->tick_us) || chart->dt_ns == 0) {
        end_tick(timeline, chart);
        chart->tick_us = record->time_us;
        chart->dt_ns = record->dt_ns;
    }
    INNER_FOREACH(member, record->counts) {
        size_t e = event_table_number(&timeline->runs->catalog.table, member->key);
        uint64_t count = member->number;
        if (e < chart->stream->totals.n)
            chart->counts[e] = count == NOT_WHOLE     ? NAN
                               : chart->counts[e] < 0 ? (double)count
                                                      : chart->counts[e] + (double)count;
    }
}

static void map_row(struct timeline *timeline, const struct stream_chart *chart,
                    const struct log_record *record)
{
    if (record->cpu >= chart->stream->n_rows || chart->places[record->cpu] == SIZE_MAX)
        return;
    const struct curve *curve = timeline->heat.curve;
    INNER_FOREACH(member, record->counts) {
        uint64_t count;
        if (event_table_number(&timeline->runs->catalog.table, member->key) == curve->event &&
            span_u64(member->value, &count))
            map_value(timeline, chart->places[record->cpu], record->time_us, record->dt_ns,
                      rate_of(curve->series, (double)count, record->dt_ns));
    }
}

static struct reason *reason_named(struct timeline *timeline, const char *name)
{
    for (size_t i = 0; i < timeline->n_reasons; i++)
        if (streq(json_string_value(timeline->reasons[i].name) ?: "", name))
            return &timeline->reasons[i];
    if (timeline->n_reasons == TIMELINE_REASONS_MAX)
        return &timeline->reasons[TIMELINE_REASONS_MAX - 1];
    struct reason *reason = &timeline->reasons[timeline->n_reasons++];
    reason->name = json_string(timeline->n_reasons < TIMELINE_REASONS_MAX ? name : "others");
    return reason;
}

static void mark_gap(struct timeline *timeline, const struct log_record *record)
{
    struct reach reach =
        reach_of(timeline, record->time_us, record->dt_ns == LOG_ABSENT ? 0 : record->dt_ns,
                 TIMELINE_COLUMNS);
    if (reach.end == 0 || record_is_unfinished(record) ||
        span_equal(record_member(record, SPAN("stacks")), SPAN("true")))
        return;
    json_auto_t *name =
        span_json(record_member(record, record->type == LOG_GAP ? SPAN("reason") : SPAN("type")));
    struct reason *reason = reason_named(timeline, json_string_value(name) ?: "no reason given");
    for (size_t c = reach.first; c < reach.end; c++)
        reason->columns[c] = true;
}

int timeline_take(void *context, const struct log_record *record, size_t input,
                  UNUSED struct error *error)
{
    struct timeline *timeline = context;
    const struct stream_totals *stream =
        record->watch.text ? runs_find(timeline->runs, record->watch) : NULL;
    struct stream_chart *chart = stream ? stream->user : NULL;
    bool numbered = record->seq != LOG_ABSENT && record->type != LOG_SUMMARY;
    /* A log that is being written has grown since the first reading. */
    if (!chart || (numbered && record->seq > stream->seen.highest))
        return 0;
    bool fresh = seen_take(&chart->seen, record, input);
    /* The stacks that are new in a file need its tasks and mappings, repeated or not. */
    if ((fresh || record->type != LOG_STACK) && chart->stacked)
        flame_take(&timeline->flame, record);
    if (!fresh)
        return 0;
    if (chart->charted && (record->type == LOG_GAP || (record->type == LOG_OTHER &&
                                                       record_has_type(record, SPAN("suspended")))))
        mark_gap(timeline, record);
    if (chart->charted && record->measured && record->type != LOG_HEADER &&
        record->type != LOG_SUMMARY && record->time_us != LOG_ABSENT)
        chart_measured(timeline, chart, record);
    if ((record->type != LOG_SAMPLE && record->type != LOG_GAP) || record_overlaps(record) ||
        !record->counts || record->dt_ns == LOG_ABSENT || record->dt_ns == 0)
        return 0;
    if (chart->charted)
        chart_counts(timeline, chart, record);
    if (chart->places)
        map_row(timeline, chart, record);
    return 0;
}

static void mark_holes(struct timeline *timeline, const struct stream_chart *chart)
{
    const struct stream_totals *stream = chart->stream;
    /* There a tick in which nothing ran has no rows. */
    if (json_get_bool(stream->about, "per_thread"))
        return;
    struct reach reach =
        reach_of(timeline, stream->end_us, (stream->end_us - stream->start_us) * NS_PER_US,
                 TIMELINE_COLUMNS);
    double least = MIN(0.9, MAX(0.001, HOLE_US * TIMELINE_COLUMNS / timeline->span_us));
    for (size_t c = reach.first; c < reach.end; c++)
        if (overlap(&reach, c) - chart->covered[c] > least)
            reason_named(timeline, "not in the logs")->columns[c] = true;
}

void timeline_finish(struct timeline *timeline)
{
    for (size_t l = 0; l < timeline->n_charts; l++) {
        struct stream_chart *chart = timeline->charts[l];
        if (!chart->charted)
            continue;
        end_tick(timeline, chart);
        mark_holes(timeline, chart);
    }
}

static struct stream_chart *chart_of(struct timeline *timeline, const struct node *node,
                                     struct stream_totals *stream)
{
    size_t n = timeline->runs->catalog.table.n;
    struct stream_chart *chart = stream->user;
    if (chart)
        return chart;
    chart = calloc(1, sizeof(*chart) + n * sizeof(double));
    if (stream->list)
        event_list_prepare(stream->list, &timeline->runs->catalog);
    timeline->charts[timeline->n_charts++] = chart;
    chart->stream = stream;
    chart->node = node;
    for (size_t e = 0; e < n; e++)
        chart->counts[e] = -1;
    for (size_t i = 0; i < timeline->n_curves; i++)
        if (timeline->curves[i].description)
            chart->formulas[i] = event_list_formula(stream->list, timeline->curves[i].description);
    return stream->user = chart;
}

enum role {
    ROLE_CHARTED,
    ROLE_MAPPED,
    ROLE_STACKED,
    ROLES
};

static uint64_t merit(const struct stream_totals *stream, enum role role)
{
    return role == ROLE_STACKED                         ? stream->stacks
           : role == ROLE_MAPPED && stream->n_rows == 0 ? 0
                                                        : stream->sampled.ticks;
}

/* The streams that count, if they have enough for the role; or else the best of the extras. */
static void cast(struct timeline *timeline, const struct node *node, enum role role)
{
    uint64_t own = 0, enough = role == ROLE_STACKED ? 1 : 2;
    for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++)
        own += merit(*stream, role);
    size_t first = 0, end = node->n_counted;
    for (size_t i = end, best = own; own < enough && i < node->n; i++)
        if (merit(node->streams[i], role) > best) {
            best = merit(node->streams[i], role);
            first = i;
            end = i + 1;
        }
    for (size_t i = first; i < end; i++) {
        if (merit(node->streams[i], role) == 0)
            continue;
        struct stream_chart *chart = chart_of(timeline, node, node->streams[i]);
        *(role == ROLE_CHARTED  ? &chart->charted
          : role == ROLE_MAPPED ? &chart->mapped
                                : &chart->stacked) = true;
        timeline->has_samples |=
            role == ROLE_CHARTED && (own > 1 || chart->stream->sampled.ticks > 1);
    }
}

static void add_curve(struct timeline *timeline, const json_t *report, const struct series *series,
                      size_t event)
{
    if (timeline->n_curves == TIMELINE_COUNTED_MAX) {
        timeline->n_left_out++;
        return;
    }
    struct curve *curve = &timeline->curves[timeline->n_curves++];
    curve->series = series;
    curve->event = event;
    curve->estimated = series_is_estimate(series, report);
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(report, "formulas"), i, item)
        if (event == NO_EVENT && streq(json_get_text(item, "name"), series->name))
            curve->description = item;
}

/* CPU time first, then the metrics, and then the other events. */
static void choose_curves(struct timeline *timeline, const json_t *report)
{
    const struct catalog *catalog = &timeline->runs->catalog;
    for (int rank = json_get_bool(report, "system"); rank < 3; rank++)
        for (size_t i = 0; i < timeline->series.n; i++) {
            const struct series *series = &timeline->series.items[i];
            size_t e = series->kind == SERIES_METRIC
                           ? NO_EVENT
                           : event_table_find(&catalog->table, series->name);
            if (json_is_number(series_value(series, report)) &&
                rank == (e == NO_EVENT                       ? 1
                         : catalog->table.events[e].is_clock ? 0
                                                             : 2))
                add_curve(timeline, report, series, e);
        }
}

/* The groups that come first, in their order, and what a second a second means in each. */
static const struct group {
    const char *prefix, *busy;
} groups[] = {{"memory.", NULL},
              {"gpu.", "GPUs"},
              {"io.", "threads"},
              {"cpu.", "CPUs"},
              {"pressure.", "share of the time"},
              {"", NULL}};

static const struct group *group_of(const char *name)
{
    const struct group *group = groups;
    while (!skip_prefix(name, group->prefix))
        group++;
    return group;
}

static double total_of(const json_t *report, const char *name)
{
    const json_t *item = json_find(json_object_get(report, "measured"), "name", name);
    return json_number_value(json_object_get(item, "value"));
}

static bool repeats_another(const json_t *report, const char *name)
{
    static const char *const pairs[][2] = {{"io.storage_read_bytes", "io.read_bytes"},
                                           {"io.storage_write_bytes", "io.write_bytes"},
                                           {"pressure.cpu_some_ns", "pressure.cpu_full_ns"}};
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
        if (streq(name, pairs[i][0]))
            return fabs(total_of(report, pairs[i][1]) / total_of(report, name) - 1) < TRIVIAL_SHARE;
    return false;
}

/* Some only explain another, or repeat it. Of the rest, a mere trickle gets no chart. */
static bool is_worth_a_chart(const struct timeline *timeline, const json_t *report,
                             const json_t *item)
{
    static const char *const unwanted[] = {"memory.limit_bytes", "memory.peak_bytes",
                                           "memory.limit_ooms",  "memory.major_faults",
                                           "gpu.given_ns",       "network.alone_ns"};
    const char *name = json_get_text(item, "name"), *unit = json_get_text(item, "unit");
    for (size_t i = 0; i < ARRAY_SIZE(unwanted); i++)
        if (streq(name, unwanted[i]))
            return false;
    const struct curve *first = timeline->curves;
    if (streq(name, "cpu.user_ns") && timeline->n_curves > 0 && first->series->kind == SERIES_TIME)
        return false;
    double time_ns = timeline->span_us * NS_PER_US * (double)timeline->nodes->n;
    double least = streq(unit, "ns")      ? TRIVIAL_SHARE * time_ns
                   : streq(unit, "bytes") ? TRIVIAL_BYTES
                   : streq(strrchr(name, '_') ?: "", "_calls") ? TRIVIAL_CALLS_A_NS * time_ns
                                                               : 0;
    return total_of(report, name) > least && !repeats_another(report, name);
}

/* A sum is drawn as a rate. */
static void add_measured_curve(struct timeline *timeline, const json_t *report, const json_t *item)
{
    static const struct {
        const char *unit, *level, *rate;
        double scale;
    } units[] = {{"ns", "s", "seconds a second", 1e-9},
                 {"uJ", "J", "W", 1e-6},
                 {"bytes", "", "a second", 1},
                 {NULL, "", "a second", 1}};
    const char *name = json_get_text(item, "name"), *unit = json_get_text(item, "unit");
    size_t m = event_table_find(&timeline->runs->catalog.measurements, name), u = 0;
    if (m >= MEASUREMENTS_MAX)
        return;
    while (units[u].unit && !streq(units[u].unit, unit))
        u++;
    struct measured_curve *measured = &timeline->measured[m];
    const char *rate = (streq(unit, "ns") ? group_of(name)->busy : NULL) ?: units[u].rate;
    measured->is_sum = streq(json_get_text(item, "kind"), "sum");
    measured->series =
        (struct series){json_get_string(item, "title") ?: name, SERIES_METRIC,
                        measured->is_sum ? rate : units[u].level, .scale = units[u].scale};
    struct curve *curve = measured->curve = &timeline->curves[timeline->n_curves++];
    curve->series = &measured->series;
    curve->event = NO_EVENT;
    curve->estimated = json_get_bool(item, "estimate");
    curve->is_measurement = true;
    curve->in_bytes = streq(unit, "bytes");
    if (streq(name, "memory.needed_bytes"))
        curve->limit = (double)json_get_u64(json_object_get(report, "memory"), "limit_bytes");
}

static void add_measured_curves(struct timeline *timeline, const json_t *report)
{
    size_t i;
    const json_t *item;
    for (const struct group *group = groups; group < groups + ARRAY_SIZE(groups); group++)
        json_array_foreach(json_object_get(report, "measured"), i, item)
            if (group_of(json_get_text(item, "name")) == group &&
                is_worth_a_chart(timeline, report, item))
                add_measured_curve(timeline, report, item);
}

/* The CPUs that it was given, or else all that have rows. */
static struct cpuset mapped_cpus(const struct node *node)
{
    struct cpuset cpus = {0}, given;
    for (size_t i = 0; i < node->n; i++) {
        const struct stream_chart *chart = node->streams[i]->user;
        for (size_t cpu = 0; chart && chart->mapped && cpu < chart->stream->n_rows; cpu++)
            cpuset_add(&cpus, (int)cpu);
    }
    if (node->cpus && cpuset_parse(node->cpus, &given) == 0)
        cpuset_intersect(&cpus, &given);
    return cpus;
}

static void label_row(struct timeline *timeline, size_t place, const struct node *node, int cpu)
{
    if (place % timeline->heat.grouping != 0)
        return;
    json_auto_t *name = node_name(node);
    bool alone = timeline->nodes->n == 1;
    json_t *label = cpu < 0 ? json_incref(name)
                            : json_sprintf("%s%sCPU %d", alone ? "" : json_string_value(name),
                                           alone ? "" : " ", cpu);
    json_array_append_new(timeline->heat.labels, label);
}

static void place_node(struct timeline *timeline, const struct node *node, size_t *place)
{
    struct cpuset cpus = timeline->heat.by_cpu ? mapped_cpus(node) : (struct cpuset){0};
    for (size_t i = 0; i < node->n; i++) {
        struct stream_chart *chart = node->streams[i]->user;
        if (chart)
            chart->first_place = *place;
        if (!chart || !chart->mapped || !timeline->heat.by_cpu)
            continue;
        chart->places = array_new(chart->stream->n_rows, sizeof(size_t));
        for (size_t cpu = 0, at = *place; cpu < chart->stream->n_rows; cpu++)
            chart->places[cpu] = cpuset_has(&cpus, (int)cpu) ? at++ : SIZE_MAX;
    }
    if (!timeline->heat.by_cpu)
        label_row(timeline, (*place)++, node, -1);
    CPUSET_FOREACH(cpu, &cpus)
        label_row(timeline, (*place)++, node, cpu);
}

static void plan_heat(struct timeline *timeline)
{
    struct heat *heat = &timeline->heat;
    const struct nodes *nodes = timeline->nodes;
    size_t n_cpus = 0;
    bool all_by_cpu = true, all_given = true;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        struct cpuset cpus = mapped_cpus(node);
        n_cpus += cpuset_count(&cpus);
        all_by_cpu &= cpuset_count(&cpus) > 0;
        all_given &= node->given > 0 && !node->assumed;
    }
    heat->by_cpu = all_by_cpu && (nodes->n == 1 || n_cpus <= HEAT_CPUS_MAX);
    /* By CPU time; or else by cycles; or else by the first event. */
    for (size_t i = 0; (heat->by_cpu || nodes->n > 1) && i < timeline->n_curves; i++) {
        const struct curve *curve = &timeline->curves[i];
        if (curve->event != NO_EVENT &&
            (!heat->curve ||
             (heat->curve->series->kind != SERIES_TIME && event_is(curve->series->name, "cycles"))))
            heat->curve = curve;
    }
    if (!heat->curve)
        return;
    heat->is_share =
        nodes->catalog->table.events[heat->curve->event].is_clock && (heat->by_cpu || all_given);
    size_t n = heat->by_cpu ? n_cpus : nodes->n, place = 0;
    heat->grouping = MAX((n + HEAT_ROWS_MAX - 1) / HEAT_ROWS_MAX, 1);
    heat->n_rows = (n + heat->grouping - 1) / heat->grouping;
    heat->labels = json_array();
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        place_node(timeline, node, &place);
}

struct timeline *timeline_new(struct runs *runs, const struct nodes *nodes, const json_t *report,
                              const char *event)
{
    struct timeline *timeline = calloc(1, sizeof(*timeline));
    series_list_make(report, report, &timeline->series);
    timeline->charts = array_new(nodes->run->n, sizeof(struct stream_chart *));
    timeline->runs = runs;
    timeline->nodes = nodes;
    timeline->start_us = nodes->run->start_us;
    timeline->span_us = (double)MAX(nodes->run->end_us - nodes->run->start_us, 1);
    timeline->flame.event = event ? json_string(event) : NULL;
    choose_curves(timeline, report);
    add_measured_curves(timeline, report);
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        for (enum role role = 0; role < ROLES; role++)
            cast(timeline, node, role);
    plan_heat(timeline);
    return timeline;
}

void timeline_free(struct timeline *timeline)
{
    for (size_t l = 0; l < timeline->n_charts; l++) {
        struct stream_chart *chart = timeline->charts[l];
        chart->stream->user = NULL;
        seen_free(&chart->seen);
        free(chart->places);
        free(chart);
    }
    free(timeline->charts);
    for (size_t i = 0; i < timeline->n_reasons; i++)
        json_decref(timeline->reasons[i].name);
    json_decref(timeline->heat.labels);
    series_list_free(&timeline->series);
    flame_free(&timeline->flame);
    free(timeline);
}
