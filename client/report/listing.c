#include "client/report/listing.h"

#include "client/report/figures.h"
#include "record/measurement.h"

/* Of CSV, parsed at a time. */
#define BATCH_ROWS 256

static void started_cell(const json_t *row, bool human, struct buffer *out)
{
    if (json_object_get(row, "start_us"))
        render_time(json_get_u64(row, "start_us"), human, out);
}

static void use_cell(const json_t *row, bool human, struct buffer *out)
{
    double use = json_get_figure(row, "cpu_use");
    if (human)
        buffer_printf(out, "%s%s",
                      json_get_bool(row, "cpu_use_at_least") && !isnan(use) ? "at least " : "",
                      label_percent(use).text);
    else if (!isnan(use))
        buffer_printf(out, "%.6f", use);
}

static void nodes_cell(const json_t *row, bool human, struct buffer *out)
{
    uint64_t n = json_get_u64(row, "nodes"), expected = json_get_u64(row, "nodes_expected");
    buffer_printf(out, "%ju", (uintmax_t)n);
    if (human && n < expected)
        buffer_printf(out, " of %ju", (uintmax_t)expected);
}

/* An empty cell means that every check has passed. */
static void findings_cell(const json_t *row, bool human, struct buffer *out)
{
    const char *found = json_get_text(row, "findings");
    bool unsure = human && !*found && *json_get_text(row, "unchecked");
    buffer_add_text(out, unsure ? "(not all checked)" : found);
}

static json_t *join_checks(const json_t *report, const char *list)
{
    AUTO_BUFFER struct buffer names = {0};
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(report, list), i, item)
        buffer_printf(&names, "%s%s", i > 0 ? " " : "", json_get_text(item, "finding"));
    return json_string(buffer_text(&names));
}

/* A name with a dot cannot be that of another column. */
static void add_measured(json_t *row, const json_t *report)
{
    AUTO_BUFFER struct buffer inexact = {0};
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(report, "measured"), i, item) {
        const char *name = json_get_text(item, "name");
        bool low = json_get_bool(item, "at_least"), estimate = json_get_bool(item, "estimate");
        if (!strchr(name, '.'))
            continue;
        json_object_set(row, name, json_object_get(item, "value"));
        if (low || estimate)
            buffer_printf(&inexact, "%s%s%s%s", inexact.size > 0 ? " " : "", low ? ">=" : "",
                          estimate ? "~" : "", name);
    }
    json_object_set_new(row, "inexact", json_string(buffer_text(&inexact)));
}

json_t *listing_row(const json_t *report)
{
    AUTO_BUFFER struct buffer target = {0};
    render_target(report, false, &target);
    const json_t *cpu = json_object_get(report, "cpu");
    /* A row has no place to say that a share is of CPUs that the job may not have been given. */
    json_t *use = json_get_bool(cpu, "assumed") ? NULL : json_object_get(cpu, "use");
    json_t *row =
        json_pack("{s:o, s:o, s:O?, s:O*, s:o, s:o}", "target", json_text(buffer_text(&target)),
                  "nodes", json_u64(json_array_size(json_object_get(report, "nodes"))), "cpu_use",
                  use, "cpu_use_at_least", json_object_get(cpu, "use_at_least"), "findings",
                  join_checks(report, "findings"), "unchecked", join_checks(report, "unchecked"));
    static const char *const kept[] = {"job",      "watch",          "run",     "owner",
                                       "start_us", "elapsed_ns",     "cluster", "complete",
                                       "state",    "nodes_expected", "outcome", "exit_code"};
    for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
        json_object_set(row, kept[i], json_object_get(report, kept[i]));
    add_measured(row, report);
    return row;
}

static bool differ(const json_t *a, const json_t *b, const char *key)
{
    const json_t *x = json_object_get(a, key), *y = json_object_get(b, key);
    return x != y && !json_equal(x, y);
}

void listing_add(struct listing *listing, const json_t *row, const struct catalog *catalog)
{
    json_add(&listing->rows, row);
    buffer_add_text(&listing->rows, "\n");
    listing->first = listing->first ?: json_deep_copy(row);
    listing->clusters |= differ(row, listing->first, "cluster");
    listing->measurements = listing->measurements ?: json_object();
    const char *name;
    json_t *descriptor;
    json_object_foreach(catalog ? catalog->descriptors : NULL, name, descriptor)
        if (strchr(name, '.') && json_object_size(listing->measurements) < MEASUREMENTS_MAX)
            json_object_set(listing->measurements, name, json_true());
}

/* Returns up to `most` rows, and moves `at` past them. */
static json_t *parse_rows(const struct buffer *text, size_t *at, size_t most)
{
    json_t *rows = json_array();
    while (*at < text->size && json_array_size(rows) < most) {
        const char *line = text->data + *at;
        size_t size = (size_t)((char *)rawmemchr(line, '\n') - line);
        json_array_append_new(rows, json_loadb(line, size, 0, NULL));
        *at += size + 1;
    }
    return rows;
}

static void draw_csv(const struct listing *listing, const struct column *columns,
                     struct buffer *out)
{
    struct renderer batch = {0};
    format_csv.list(&batch, columns, NULL);
    size_t titles = batch.out.size;
    buffer_add(out, batch.out.data, titles);
    for (size_t at = 0; at < listing->rows.size;) {
        json_auto_t *rows = parse_rows(&listing->rows, &at, BATCH_ROWS);
        buffer_clear(&batch.out);
        format_csv.list(&batch, columns, rows);
        buffer_add(out, batch.out.data + titles, batch.out.size - titles);
    }
    buffer_free(&batch.out);
}

void listing_draw(const struct listing *listing, const struct format *format,
                  struct renderer *renderer)
{
    bool jobs = json_get_string(listing->first, "job");
    const struct column fixed[] = {
        {"target", jobs ? NULL : "TARGET", NULL},
        {"job", jobs ? "JOB" : NULL, NULL},
        {"watch", jobs ? NULL : "WATCH", NULL},
        {"run", jobs ? "RUN" : NULL, NULL},
        {"owner", listing->shows_owners ? "OWNER" : NULL, NULL},
        {"start_us", "STARTED", started_cell},
        {"elapsed_ns", NULL, NULL},
        {NULL, "ELAPSED", render_elapsed},
        {"nodes", jobs ? "NODES" : NULL, nodes_cell},
        {"cpu_use", jobs ? "CPU USE" : NULL, use_cell},
        {"complete", NULL, NULL},
        {"findings", "FINDINGS", findings_cell},
        {"unchecked", NULL, NULL},
        {"cpu_use_at_least", NULL, NULL},
        {"nodes_expected", NULL, NULL},
        {"cluster", listing->clusters ? "CLUSTER" : NULL, NULL},
        {"inexact", NULL, NULL},
        {"element", NULL, NULL},
        {"state", NULL, NULL},
        {"outcome", NULL, NULL},
        {"exit_code", NULL, NULL},
    };
    struct column columns[ARRAY_SIZE(fixed) + MEASUREMENTS_MAX + 1] = {0};
    struct column *next = mempcpy(columns, fixed, sizeof(fixed));
    const char *name;
    json_t *unused;
    json_object_foreach(listing->measurements, name, unused)
        next++->name = name;
    if (format == &format_csv) {
        draw_csv(listing, columns, &renderer->out);
        return;
    }
    json_auto_t *rows = parse_rows(&listing->rows, &(size_t){0}, SIZE_MAX);
    format->list(renderer, columns, rows);
}

void listing_free(struct listing *listing)
{
    buffer_free(&listing->rows);
    json_decref(listing->first);
    json_decref(listing->measurements);
}
