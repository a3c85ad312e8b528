#include "client/report/comparison.h"

#include "client/report/figures.h"

/* Two runs of the same work differ by this much of a figure, or by this many points of a share. */
#define USUAL_PART 0.05
#define USUAL_PART_OF_ESTIMATE 0.15
#define USUAL_POINTS 0.02
/* A sampled time may be off by one look, which stands for this share of the run. */
#define LOOK_SHARE 0.02
#define BIGGEST_MAX 6
#define BIGGEST_WEIGHT_MIN 0.03

/* No less than `least` is a change, and from `large` a doubling is worth leading with. */
static const struct unit {
    const char *name;
    double least, large;
} units[] = {
    {"ns", 1e7, 0}, {"bytes", 1 << 20, 1 << 28}, {"count", 100, 1e6}, {"calls", 0, 1e3},
    {NULL, 0, 0},
};

static const struct unit *unit_of(const json_t *figure)
{
    const struct unit *unit = units;
    while (unit->name && !streq(unit->name, json_get_text(figure, "unit")))
        unit++;
    return unit;
}

static bool is_in(const json_t *figure, const char *section)
{
    return streq(json_get_text(figure, "section"), section);
}

static bool has_unit(const json_t *figure, const char *unit)
{
    return streq(json_get_text(figure, "unit"), unit);
}

/* Half of the 95% confidence interval of a mean, by Student's t; 0 for a single run. */
static double spread_of(const json_t *figure)
{
    static const double t[] = {0, 0, 12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26};
    uint64_t n = json_get_u64(figure, "runs");
    return (n < ARRAY_SIZE(t) ? t[n] : 1.96 + 2.7 / (double)(n - 1)) *
           known_or_zero(json_get_figure(figure, "stderr"));
}

/* What two runs of the same work can differ by, apart from the spread that repeats have shown. */
static double usual_difference(json_t *const *sides, bool estimate, double length_ns)
{
    const json_t *a = sides[0], *b = sides[1];
    if (is_in(a, "size") || streq(json_get_text(a, "name"), "memory.oom_kills"))
        return 0;
    if (has_unit(a, "share"))
        return fmax(hypot(json_get_figure(a, "uncertainty"), json_get_figure(b, "uncertainty")),
                    USUAL_POINTS);
    double most = MAX(fabs(json_get_figure(a, "value")), fabs(json_get_figure(b, "value")));
    double least = estimate && has_unit(a, "ns") ? LOOK_SHARE * length_ns : 0;
    bool repeated = json_get_u64(a, "runs") > 1 && json_get_u64(b, "runs") > 1;
    double part = estimate ? USUAL_PART_OF_ESTIMATE : repeated ? 0 : USUAL_PART;
    return MAX(part * most, MAX(least, unit_of(a)->least));
}

/* A difference up to this proves nothing. */
static double tolerance_of(json_t *const *sides, bool estimate, double length_ns)
{
    return fmax(usual_difference(sides, estimate, length_ns),
                hypot(spread_of(sides[0]), spread_of(sides[1])));
}

/* `sides` are the figure as each run has it, or NULL. */
static json_t *compare_figure(json_t *const *sides, double length_ns)
{
    static const char *const shared[] = {"section", "part", "name", "title", "unit"};
    json_t *figure = json_object();
    for (size_t i = 0; i < ARRAY_SIZE(shared); i++)
        json_object_set(figure, shared[i], json_object_get(sides[0] ?: sides[1], shared[i]));
    double values[SIDES];
    bool low[SIDES], estimate = false;
    for (size_t i = 0; i < SIDES; i++) {
        values[i] = json_get_figure(sides[i], "value");
        low[i] = json_get_bool(sides[i], "at_least");
        estimate |= json_get_bool(sides[i], "estimate");
        json_object_update_new(
            figure,
            json_pack(
                "{s:O?, s:b, s:b, s:O?}", side_keys[i], json_object_get(sides[i], "value"),
                label_printf("%s_at_least", side_keys[i]).text, low[i],
                label_printf("%s_estimate", side_keys[i]).text, json_get_bool(sides[i], "estimate"),
                label_printf("%s_stderr", side_keys[i]).text, json_object_get(sides[i], "stderr")));
    }
    /* What was seen of each is an estimate of the same kind, though brief peaks may be missing. */
    if (low[0] && low[1] && json_get_bool(sides[0], "sampled") &&
        json_get_bool(sides[1], "sampled"))
        low[0] = low[1] = false;
    double difference = values[1] - values[0];
    double tolerance = isnan(difference) ? NAN : tolerance_of(sides, estimate, length_ns);
    bool alike = has_unit(sides[0], json_get_text(sides[1], "unit")) &&
                 streq(json_get_text(sides[0], "basis"), json_get_text(sides[1], "basis"));
    /* A lower bound can only prove that it is the greater. */
    const char *change = !sides[1]                            ? "only-a"
                         : !sides[0]                          ? "only-b"
                         : !alike                             ? "unlike"
                         : difference > tolerance && !low[0]  ? "more"
                         : -difference > tolerance && !low[1] ? "less"
                         : low[0] || low[1]                   ? "unknown"
                                                              : "none";
    if (!alike || streq(change, "unknown"))
        difference = tolerance = NAN;
    double ratio = values[0] > 0 && !isnan(difference) ? values[1] / values[0] : NAN;
    json_object_update_new(figure,
                           json_pack("{s:s, s:o, s:o, s:b, s:o}", "change", change, "difference",
                                     fabs(difference) < 1e18 && difference == floor(difference)
                                         ? json_integer((json_int_t)difference)
                                         : json_figure(difference),
                                     "ratio", json_figure(ratio), "difference_at_least",
                                     !isnan(difference) && (low[0] || low[1]), "tolerance",
                                     json_figure(tolerance)));
    return figure;
}

/* The runs' size and length have a place of their own, and some figures only repeat others. */
static bool may_lead(const json_t *figure)
{
    const char *name = json_get_text(figure, "name"), *change = json_get_text(figure, "change");
    if (!streq(change, "more") && !streq(change, "less"))
        return false;
    if (json_get_string(figure, "part"))
        return streq(name, "elapsed_ns") || streq(name, "max_wall_ns");
    if (is_in(figure, "time"))
        return streq(name, "cpu_ns");
    return !is_in(figure, "size") && !streq(name, "memory.limit_bytes") &&
           !(is_in(figure, "other") && has_unit(figure, "ns"));
}

/* From 0 to 1. A time is weighed against the longer run, and other amounts count for half. */
static double weight_of(const json_t *figure, double length_ns)
{
    double a = json_get_figure(figure, "a"), b = json_get_figure(figure, "b");
    double most = MAX(fabs(a), fabs(b));
    return has_unit(figure, "share") ? fabs(b - a)
           : has_unit(figure, "ns")  ? fabs(b - a) / MAX(most, length_ns)
                                     : fabs(b - a) / MAX(most, unit_of(figure)->large) / 2;
}

static json_t *find_biggest(const json_t *figures, double length_ns)
{
    json_t *biggest = json_array(), *figure;
    size_t i;
    json_array_foreach(figures, i, figure) {
        double weight = may_lead(figure) ? weight_of(figure, length_ns) : 0;
        size_t place = json_array_size(biggest);
        while (place > 0 && weight > weight_of(json_array_get(biggest, place - 1), length_ns))
            place--;
        if (weight >= BIGGEST_WEIGHT_MIN)
            json_array_insert(biggest, place, figure);
        json_array_remove(biggest, BIGGEST_MAX);
    }
    return biggest;
}

/* True, false, or null if it was not checked. One that another explains is still there. */
static json_t *has_finding(const json_t *report, const char *name)
{
    size_t i;
    const json_t *finding;
    json_array_foreach(json_object_get(report, "findings"), i, finding)
        if (streq(json_get_text(finding, "finding"), name) ||
            json_has_text(json_object_get(finding, "explains"), name))
            return json_true();
    return json_find(json_object_get(report, "passed"), "finding", name) ? json_false()
                                                                         : json_null();
}

static json_t *compare_findings(json_t *const *reports)
{
    json_t *all = json_array(), *finding;
    size_t i;
    for (size_t side = SIDES; side-- > 0;)
        json_array_foreach(json_object_get(reports[side], "findings"), i, finding) {
            const char *name = json_get_text(finding, "finding");
            json_t *a = has_finding(reports[0], name), *b = has_finding(reports[1], name);
            const char *change = json_is_false(a)                     ? "came"
                                 : json_is_false(b)                   ? "went"
                                 : json_is_true(a) && json_is_true(b) ? "stayed"
                                                                      : "unknown";
            if (!json_find(all, "finding", name))
                json_array_append_new(all, json_pack("{s:s, s:s, s:o, s:o, s:s, s:s}", "finding",
                                                     name, "title", json_get_text(finding, "title"),
                                                     "a", a, "b", b, "change", change, "evidence",
                                                     json_get_text(finding, "evidence")));
        }
    return all;
}

static json_t *describe_run(const struct side *side, const char *name)
{
    static const char *const keys[] = {
        "job",     "pid",       "cgroup",      "command", "run",      "start_us", "state",
        "outcome", "exit_code", "exit_status", "signal",  "complete", "notes",    "unchecked"};
    json_t *run =
        json_pack("{s:o, s:o}", "source", json_text(name), "runs", json_u64(side->n_runs));
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        json_object_set(run, keys[i], json_object_get(side->report, keys[i]));
    return run;
}

json_t *comparison_make(const struct side sides[SIDES], const char *const names[SIDES])
{
    json_t *reports[] = {sides[0].report, sides[1].report};
    json_auto_t *a = comparable_figures(&sides[0]), *b = comparable_figures(&sides[1]);
    json_auto_t *either = json_copy(a);
    json_object_update_missing(either, b);
    double length_ns =
        fmax(json_get_figure(reports[0], "elapsed_ns"), json_get_figure(reports[1], "elapsed_ns"));
    json_t *figures = json_array(), *figure;
    const char *key;
    json_object_foreach(either, key, figure)
        json_array_append_new(
            figures, compare_figure((json_t *[]){json_object_get(a, key), json_object_get(b, key)},
                                    length_ns));
    return json_pack("{s:s, s:o, s:o, s:o, s:o, s:o}", "type", "comparison", "a",
                     describe_run(&sides[0], names[0]), "b", describe_run(&sides[1], names[1]),
                     "biggest", find_biggest(figures, length_ns), "findings",
                     compare_findings(reports), "figures", figures);
}

static void add_csv_row(const json_t *item, const char *const *columns, struct buffer *out)
{
    for (; *columns; columns++) {
        const json_t *value = json_object_get(item, *columns);
        if (json_is_number(value))
            csv_add_number(out, value);
        else
            csv_add_text(out, !item                    ? *columns
                              : json_is_boolean(value) ? json_is_true(value) ? "true" : "false"
                                                       : json_string_value(value) ?: "");
    }
    csv_end_row(out);
}

void comparison_draw_csv(const json_t *comparison, struct buffer *out)
{
    static const char *const columns[] = {"section",
                                          "part",
                                          "name",
                                          "unit",
                                          "a",
                                          "b",
                                          "change",
                                          "difference",
                                          "ratio",
                                          "tolerance",
                                          "difference_at_least",
                                          "a_at_least",
                                          "b_at_least",
                                          "a_estimate",
                                          "b_estimate",
                                          "a_stderr",
                                          "b_stderr",
                                          NULL};
    size_t i;
    json_t *item;
    add_csv_row(NULL, columns, out);
    json_array_foreach(json_object_get(comparison, "figures"), i, item)
        add_csv_row(item, columns, out);
    json_array_foreach(json_object_get(comparison, "findings"), i, item) {
        json_auto_t *row =
            json_pack("{s:s, s:s}", "section", "findings", "name", json_get_text(item, "finding"));
        json_object_update(row, item);
        add_csv_row(row, columns, out);
    }
}
