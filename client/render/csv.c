/* -f csv: RFC 4180 with plain newlines. An empty cell is unknown, or does not apply. */
#include "client/render/render.h"
#include "client/render/usage.h"
#include "util/text.h"

void csv_add_text(struct buffer *out, const char *raw)
{
    AUTO_BUFFER struct buffer clean = {0};
    if (*raw && strchr("=+-@", *raw))
        buffer_add_text(&clean, "'");
    text_add_printable(&clean, raw);
    const char *text = buffer_text(&clean);
    const char *quote = strpbrk(text, ",\";") ? "\"" : "";
    buffer_add_text(out, quote);
    for (const char *c = text; *c; c++)
        buffer_add(out, *c == '"' ? "\"\"" : c, *c == '"' ? 2 : 1);
    buffer_printf(out, "%s,", quote);
}

static void add_built(struct buffer *out, struct buffer *text)
{
    csv_add_text(out, buffer_text(text));
    buffer_clear(text);
}

void csv_add_number(struct buffer *out, const json_t *value)
{
    if (json_is_number(value))
        json_add(out, value);
    buffer_add_text(out, ",");
}

void csv_end_row(struct buffer *out)
{
    out->data[out->size - 1] = '\n';
}

/* The last of the header's rows tells, as sockets and boxes come after CPUs. */
static bool has_sockets(const json_t *header)
{
    const json_t *rows = json_object_get(header, "rows");
    const json_t *last = json_array_get(rows, json_array_size(rows) - 1);
    return last && !json_object_get(last, "cpu");
}

/* A CPU's socket is only in the header, where its row is at its number or before. */
static const json_t *socket_of(const json_t *header, const json_t *record)
{
    const json_t *cpu = json_object_get(record, "cpu"), *rows = json_object_get(header, "rows");
    size_t end = cpu ? MIN(json_get_u64(record, "cpu") + 1, json_array_size(rows)) : 0;
    for (size_t i = end; i-- > 0;)
        if (json_equal(json_object_get(json_array_get(rows, i), "cpu"), cpu))
            return json_object_get(json_array_get(rows, i), "socket");
    return json_object_get(record, "socket");
}

/* NULL for IPC, which always has a column. */
static const char *metric_at(const json_t *formulas, size_t index)
{
    const char *name = json_get_text(json_array_get(formulas, index), "name");
    return streq(name, "ipc") ? NULL : name;
}

static void add_titles(struct buffer *out, const json_t *header)
{
    const json_t *events = json_object_get(header, "events");
    const json_t *formulas = json_object_get(header, "formulas");
    buffer_add_text(out, "type,watch,seq,target,cpu,time_us,dt_ns,");
    for (size_t i = 0; i < json_array_size(events); i++)
        csv_add_text(out, json_get_text(json_array_get(events, i), "name"));
    buffer_add_text(out, "ipc,coverage,reason,incomplete,");
    buffer_add_text(out, has_sockets(header) ? "socket,box," : "");
    buffer_add_text(out, json_get_bool(header, "per_step") ? "step," : "");
    buffer_add_text(out, json_get_bool(header, "per_thread") ? "pid,tid,comm," : "");
    for (size_t i = 0; i < json_array_size(formulas); i++)
        if (metric_at(formulas, i))
            csv_add_text(out, metric_at(formulas, i));
    const json_t *measurements = json_object_get(header, "measurements");
    buffer_add_text(out, json_array_size(measurements) > 0 ? "measured_ns,inexact," : "");
    for (size_t i = 0; i < json_array_size(measurements); i++)
        csv_add_text(out, json_get_text(json_array_get(measurements, i), "name"));
    csv_end_row(out);
}

static void add_remarks(struct buffer *out, const json_t *record)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *name;
    json_t *value;
    json_object_foreach(json_object_get(record, "coverage"), name, value)
        buffer_printf(&text, "%s%s=%g", text.size > 0 ? " " : "", name, json_number_value(value));
    add_built(out, &text);
    buffer_add_text(&text, json_get_string(record, "reason") ?: json_get_text(record, "end"));
    if (json_get_string(record, "signal"))
        buffer_printf(&text, " %s", json_get_text(record, "signal"));
    add_built(out, &text);
    render_words(json_object_get(record, "incomplete"), &text);
    add_built(out, &text);
}

static void add_measured(struct buffer *out, const json_t *measurements, const json_t *record)
{
    const json_t *measured = json_object_get(record, "measured");
    AUTO_BUFFER struct buffer marks = {0};
    for (size_t i = 0; measured && i < json_array_size(measurements); i++) {
        const char *name = json_get_text(json_array_get(measurements, i), "name");
        if (*measured_mark(record, name))
            buffer_printf(&marks, "%s%s%s", marks.size > 0 ? " " : "", measured_mark(record, name),
                          name);
    }
    csv_add_number(out, json_object_get(record, "measured_ns"));
    add_built(out, &marks);
    for (size_t i = 0; i < json_array_size(measurements); i++)
        csv_add_number(
            out, json_object_get(measured, json_get_text(json_array_get(measurements, i), "name")));
}

static void record(struct renderer *renderer, const json_t *record)
{
    struct buffer *out = &renderer->out;
    const json_t *header = renderer->header ?: record;
    const json_t *events = json_object_get(header, "events");
    const json_t *formulas = json_object_get(header, "formulas");
    const json_t *metrics = json_object_get(record, "metrics");
    if (renderer->lines++ == 0) {
        add_titles(out, header);
        render_unavailable(record, &renderer->notes);
        render_scales(record, &renderer->notes);
    }
    const json_t *counts = json_object_get(record, "counts") ?: json_object_get(record, "totals");
    render_interval_change(renderer, record, &renderer->notes);
    bool suspended = streq(json_get_text(record, "type"), "suspended");
    bool measured = json_object_get(record, "measured") &&
                    json_array_size(json_object_get(header, "measurements")) > 0;
    if ((!counts && !suspended && !measured) || json_object_get(record, "region"))
        return;

    AUTO_BUFFER struct buffer target = {0};
    render_target(record, false, &target);
    csv_add_text(out, json_get_text(record, "type"));
    csv_add_text(out, json_get_text(record, "watch"));
    csv_add_number(out, json_object_get(record, "seq"));
    add_built(out, &target);
    csv_add_number(out, json_object_get(record, "cpu"));
    csv_add_number(out, json_object_get(record, "time_us"));
    csv_add_number(out, json_object_get(record, "dt_ns") ?: json_object_get(record, "elapsed_ns"));
    for (size_t i = 0; i < json_array_size(events); i++)
        csv_add_number(out,
                       json_object_get(counts, json_get_text(json_array_get(events, i), "name")));
    csv_add_number(out, json_object_get(metrics, "ipc"));
    add_remarks(out, record);
    if (has_sockets(header)) {
        csv_add_number(out, socket_of(header, record));
        csv_add_text(out, json_get_text(record, "box"));
    }
    if (json_get_bool(header, "per_step"))
        csv_add_text(out, json_get_text(record, "step"));
    if (json_get_bool(header, "per_thread")) {
        csv_add_number(out, json_object_get(record, "tid") ? json_object_get(record, "pid") : NULL);
        csv_add_number(out, json_object_get(record, "tid"));
        csv_add_text(out, json_get_text(record, "comm"));
    }
    for (size_t i = 0; i < json_array_size(formulas); i++)
        if (metric_at(formulas, i))
            csv_add_number(out, json_object_get(metrics, metric_at(formulas, i)));
    if (json_array_size(json_object_get(header, "measurements")) > 0)
        add_measured(out, json_object_get(header, "measurements"), record);
    csv_end_row(out);
}

/* What the rows of one stream's samples have in common. */
struct sample_rows {
    json_t *header;
    struct buffer start; /* the type and the watch */
    struct buffer target;
    struct buffer keys; /* of the events and then the metrics, in quotes */
    size_t n_events;
    size_t n_measurements;
    size_t ipc;    /* among the metrics, or SIZE_MAX */
    bool has_more; /* columns that scanned() does not fill */
};

static void release(struct renderer *renderer)
{
    AUTO_FREE struct sample_rows *rows = TAKE(renderer->state);
    if (!rows)
        return;
    json_decref(rows->header);
    buffer_free(&rows->start);
    buffer_free(&rows->target);
    buffer_free(&rows->keys);
}

static const struct sample_rows *find_sample_rows(struct renderer *renderer)
{
    struct sample_rows *rows = renderer->state;
    if (rows && rows->header == renderer->header)
        return rows;
    release(renderer);
    renderer->state = rows = calloc(1, sizeof(*rows));
    rows->header = json_incref(renderer->header);
    rows->has_more = has_sockets(rows->header) || json_get_bool(rows->header, "per_step") ||
                     json_get_bool(rows->header, "per_thread");
    AUTO_BUFFER struct buffer target = {0};
    render_target(rows->header, false, &target);
    add_built(&rows->target, &target);
    csv_add_text(&rows->start, "sample");
    csv_add_text(&rows->start, json_get_text(rows->header, "watch"));
    const json_t *events = json_object_get(rows->header, "events");
    const json_t *formulas = json_object_get(rows->header, "formulas");
    rows->n_events = json_array_size(events);
    rows->n_measurements = json_array_size(json_object_get(rows->header, "measurements"));
    for (size_t i = 0; i < rows->n_events; i++)
        json_add_text(&rows->keys, json_get_text(json_array_get(events, i), "name"));
    rows->ipc = SIZE_MAX;
    for (size_t i = 0; i < json_array_size(formulas); i++) {
        json_add_text(&rows->keys, json_get_text(json_array_get(formulas, i), "name"));
        rows->ipc = metric_at(formulas, i) ? rows->ipc : i;
    }
    return rows;
}

/* Whether the object's members have the next of the keys, in their order. */
static bool has_keys(const struct member *object, const struct buffer *keys, size_t *at)
{
    for (size_t i = 1; object && i <= object->n_inner; i++) {
        struct span key = object[i].key;
        if (key.size + 2 > keys->size - *at ||
            memcmp(key.text - 1, keys->data + *at, key.size + 2) != 0)
            return false;
        *at += key.size + 2;
    }
    return true;
}

/* A tree spells these another way. */
static bool has_exponent(const struct member *object)
{
    for (size_t i = 1; object && i <= object->n_inner; i++)
        if (memchr(object[i].value.text, 'e', object[i].value.size))
            return true;
    return false;
}

static void add_value(struct buffer *out, const struct member *member)
{
    if (member && *member->value.text >= '-' && *member->value.text <= '9')
        buffer_add(out, member->value.text, member->value.size);
    buffer_add_text(out, ",");
}

static void add_u64(struct buffer *out, uint64_t number)
{
    if (number != LOG_ABSENT)
        buffer_add_u64(out, number);
    buffer_add_text(out, ",");
}

/* It takes the exact samples that have the header's events and metrics. */
static bool scanned(struct renderer *renderer, const struct log_record *sample)
{
    struct buffer *out = &renderer->out;
    const struct sample_rows *rows = find_sample_rows(renderer);
    const struct member *metrics = sample->metrics;
    size_t at = 0;
    if (rows->has_more || sample->type != LOG_SAMPLE || sample->coverage || sample->measured ||
        sample->counts->n_inner != rows->n_events || !has_keys(sample->counts, &rows->keys, &at) ||
        !has_keys(metrics, &rows->keys, &at) || at != rows->keys.size || at == 0 ||
        has_exponent(metrics))
        return false;
    buffer_add(out, rows->start.data, rows->start.size);
    add_u64(out, sample->seq);
    buffer_add(out, rows->target.data, rows->target.size);
    add_u64(out, sample->cpu);
    add_u64(out, sample->time_us);
    add_u64(out, sample->dt_ns);
    INNER_FOREACH(count, sample->counts)
        add_value(out, count);
    add_value(out, rows->ipc == SIZE_MAX ? NULL : &metrics[1 + rows->ipc]);
    buffer_add_text(out, ",,,");
    for (size_t i = 0; metrics && i < metrics->n_inner; i++)
        if (i != rows->ipc)
            add_value(out, &metrics[1 + i]);
    for (size_t i = 0; rows->n_measurements > 0 && i < rows->n_measurements + 2; i++)
        buffer_add_text(out, ",");
    csv_end_row(out);
    return true;
}

static void list(struct renderer *renderer, const struct column *columns, const json_t *items)
{
    AUTO_BUFFER struct buffer text = {0};
    for (size_t row = 0; row <= json_array_size(items); row++) {
        for (const struct column *column = columns; column->name || column->title; column++) {
            if (!column->name)
                continue;
            if (row == 0)
                buffer_add_text(&text, column->name);
            else
                render_cell(column, json_array_get(items, row - 1), false, &text);
            add_built(&renderer->out, &text);
        }
        csv_end_row(&renderer->out);
    }
}

static void item(struct renderer *renderer, const struct column *columns, const json_t *object)
{
    json_auto_t *items = json_pack("[O]", object);
    list(renderer, columns, items);
}

const struct format format_csv = {
    .name = "csv",
    .record = record,
    .list = list,
    .item = item,
    .scanned = scanned,
    .release = release,
};
