/* The means of a command's runs for people, each with its standard error and its range. */
#include <math.h>

#include "client/render/series.h"
#include "client/render/statistics.h"
#include "client/render/table.h"
#include "client/render/usage.h"
#include "record/measurement.h"
#include "util/text.h"

struct row {
    const char *name;
    const char *mark;
    const char *unit;            /* that of a measurement, where it is no series */
    const struct series *series; /* or NULL */
    json_t *values[STATISTICS];
};

struct shown_means {
    json_t *const *records;
    struct buffer rows;
};

/* Columns other than statistics. */
enum {
    NAME = STATISTICS,
    RATE
};

/* A series needs a record to be shown from. */
static json_t *record_of(const struct shown_means *shown, const struct row *row, json_t *value)
{
    const json_t *elapsed = json_object_get(shown->records[STATISTIC_MEAN], "elapsed_ns");
    return json_pack("{s:{s:O}, s:o}", row->series->kind == SERIES_METRIC ? "metrics" : "totals",
                     row->series->name, value, "elapsed_ns",
                     json_u64(whole_part(json_number_value(elapsed), INT64_MAX)));
}

static struct label label_value(const struct shown_means *shown, const struct row *row,
                                json_t *value)
{
    double number = json_number_value(value);
    uint64_t whole = whole_part(number + 0.5, INT64_MAX);
    if (!row->series)
        return streq(row->unit, "ns") ? label_duration(whole)
               : streq(row->unit, "bytes")
                   ? label_size(whole)
                   : label_printf("%.20s J", label_significant(number / 1e6, false).text);
    if (row->series->kind == SERIES_COUNT)
        return json_is_real(value) && number < 100 ? label_significant(number, false)
                                                   : label_exact(whole);
    json_auto_t *record = record_of(shown, row, value);
    return series_total(row->series, record);
}

static void cell(const void *context, size_t index, int id, struct buffer *text)
{
    const struct shown_means *shown = context;
    const struct row *row = (const struct row *)shown->rows.data + index;
    json_t *mean = row->values[STATISTIC_MEAN];
    uint64_t runs = json_get_u64(json_object_get(*shown->records, "repeat"), "runs");
    uint64_t known = (uint64_t)json_integer_value(row->values[STATISTIC_RUNS]);
    if (id == NAME) {
        buffer_add_text(text, row->name);
    } else if (!json_is_number(mean)) {
        buffer_add_text(text, id == STATISTIC_MEAN ? "?" : "");
    } else if (id == STATISTIC_RUNS) {
        if (known < runs)
            buffer_printf(text, "%ju of %ju runs", (uintmax_t)known, (uintmax_t)runs);
    } else if (id == RATE) {
        json_auto_t *record =
            row->series && row->series->kind != SERIES_METRIC ? record_of(shown, row, mean) : NULL;
        if (record)
            buffer_printf(text, "%s %s", series_rate(row->series, record).text,
                          series_rate_unit(row->series).text);
    } else if (id == STATISTIC_STDERR) {
        if (known > 1 && json_number_value(mean) != 0)
            buffer_printf(text, "%.2f%%",
                          100 * json_number_value(row->values[id]) / fabs(json_number_value(mean)));
    } else {
        buffer_printf(text, "%s%s", row->mark, label_value(shown, row, row->values[id]).text);
    }
}

/* `object` is the member of the records that holds `key`, or NULL if they do themselves. */
static void add_row(struct shown_means *shown, struct row row, const char *object, const char *key)
{
    for (size_t i = 0; i < STATISTICS; i++)
        row.values[i] = json_object_get(
            object ? json_object_get(shown->records[i], object) : shown->records[i], key);
    if (row.values[STATISTIC_MEAN])
        buffer_add(&shown->rows, &row, sizeof(row));
}

/* The first three are shown even where they are 0. */
static void add_measured(struct shown_means *shown, const json_t *header)
{
    static const char *const names[] = {
        "cpu.user_ns",    "cpu.system_ns",         "memory.needed_bytes",    "io.read_bytes",
        "io.write_bytes", "io.storage_read_bytes", "io.storage_write_bytes", "gpu.busy_ns",
        "energy.cpu_uj",  "energy.memory_uj",      "gpu.energy_uj",
    };
    const json_t *mean = shown->records[STATISTIC_MEAN];
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        const json_t *value = json_object_get(json_object_get(mean, "measured"), names[i]);
        const json_t *about = json_find(json_object_get(header, "measurements"), "name", names[i]);
        if (json_is_number(value) && (i < 3 || json_number_value(value) > 0))
            add_row(shown,
                    (struct row){json_get_string(about, "title") ?: names[i],
                                 measured_mark(mean, names[i]),
                                 .unit = measurement_unit(names[i])->name},
                    "measured", names[i]);
    }
}

/* `names` keeps the text that the rows borrow. */
static void add_regions(struct shown_means *shown, json_t *names)
{
    const json_t *mean = shown->records[STATISTIC_MEAN], *region;
    size_t r;
    json_array_foreach(json_object_get(mean, "regions"), r, region) {
        json_t *name = json_sprintf("Region %s", json_get_text(region, "region"));
        json_array_append_new(names, name);
        struct row row = {json_string_value(name),
                          json_object_get(mean, "regions_incomplete") ? ">=" : "", .unit = "ns"};
        for (size_t i = 0; i < STATISTICS; i++)
            row.values[i] = json_object_get(
                json_array_get(json_object_get(shown->records[i], "regions"), r), "max_wall_ns");
        buffer_add(&shown->rows, &row, sizeof(row));
    }
}

static void add_heading(struct renderer *renderer, const json_t *mean)
{
    AUTO_BUFFER struct buffer raw = {0}, text = {0};
    const json_t *repeat = json_object_get(mean, "repeat");
    render_target(mean, true, &raw);
    text_add_printable(&text, buffer_text(&raw));
    buffer_printf(&text, ": the mean of %s", label_many(json_get_u64(repeat, "runs"), "run").text);
    if (json_get_u64(repeat, "runs") < json_get_u64(repeat, "asked"))
        buffer_printf(&text, ", of %s asked for", label_exact(json_get_u64(repeat, "asked")).text);
    if (json_get_u64(repeat, "exit_status") > 0)
        buffer_printf(&text, ", each with status %ju",
                      (uintmax_t)json_get_u64(repeat, "exit_status"));
    table_add_wrapped(renderer, buffer_text(&text));
}

void table_means(struct renderer *renderer, const json_t *header, json_t *const *records)
{
    const json_t *mean = records[STATISTIC_MEAN];
    struct shown_means shown = {.records = records};
    AUTO_SERIES struct series_list list;
    json_auto_t *names = json_array();
    series_list_make(header, mean, &list);
    add_row(&shown,
            (struct row){"Elapsed", usage_has_reason(mean, "privileged-exec") ? ">=" : "",
                         .unit = "ns"},
            NULL, "elapsed_ns");
    for (const struct series *s = list.items; s < list.items + list.n; s++)
        if (!s->unavailable || s->kind == SERIES_METRIC)
            add_row(&shown, (struct row){series_title(s), series_mark(s, mean), .series = s},
                    s->kind == SERIES_METRIC ? "metrics" : "totals", s->name);
    add_measured(&shown, header);
    add_regions(&shown, names);

    struct table_column columns[] = {
        {"MEAN", TABLE_NUMBER, .least = 10, .id = STATISTIC_MEAN},
        {"+-", TABLE_NUMBER, .id = STATISTIC_STDERR, .optional = true},
        {"", TABLE_TEXT, .least = SIZE_MAX, .most = SIZE_MAX, .id = NAME},
        {"MIN", TABLE_NUMBER, .rank = 1, .id = STATISTIC_MIN},
        {"MAX", TABLE_NUMBER, .rank = 1, .id = STATISTIC_MAX},
        {"RATE", TABLE_NUMBER, .rank = 2, .id = RATE, .optional = true},
        {"KNOWN IN", TABLE_NUMBER, .id = STATISTIC_RUNS, .optional = true},
    };
    struct table table = {columns, ARRAY_SIZE(columns), shown.rows.size / sizeof(struct row), cell,
                          .context = &shown};
    add_heading(renderer, mean);
    table_fit(&table, renderer->width);
    table_draw(&table, &renderer->out);
    buffer_free(&shown.rows);

    AUTO_BUFFER struct buffer notes = {0};
    if (render_is_user_mode(header))
        buffer_add_text(&notes, "events were counted in user mode\n");
    render_unavailable(header, &notes);
    render_flaws(mean, &notes);
    render_region_notes(mean, &notes);
    table_add_wrapped(renderer, buffer_text(&notes));
}
