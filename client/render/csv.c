/* -f csv: RFC 4180 with plain newlines. An empty cell is unknown, or does not apply. */
#include "client/render/csv.h"

#include "client/render/plain_sample.h"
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

/* The columns of the events, the metrics or the measurements. */
struct named_columns {
    size_t n;
    struct span *names;
    const struct member **values; /* in the sample that is being drawn, or NULL */
};

/* What the header says of the rows, in a form that is quick to ask. */
struct sample_rows {
    json_t *header;
    struct named_columns events, metrics, measurements; /* the first metric is IPC */
    bool has_sockets, per_step, per_thread;
    struct buffer text;
};

static void named_columns_make(struct named_columns *columns, const json_t *items,
                               const char *first)
{
    columns->names = calloc(json_array_size(items) + 1, sizeof(*columns->names));
    columns->values = calloc(json_array_size(items) + 1, sizeof(const struct member *));
    if (first)
        columns->names[columns->n++] = span_of_text(first);
    for (size_t i = 0; i < json_array_size(items); i++) {
        const char *name = json_get_text(json_array_get(items, i), "name");
        if (!first || !streq(name, first))
            columns->names[columns->n++] = span_of_text(name);
    }
}

/* Members mostly come in the columns' order, so each search starts after the last find. Returns
 * whether each has a column. */
static bool named_columns_fill(struct named_columns *columns, const struct member *object)
{
    memset(columns->values, 0, columns->n * sizeof(const struct member *));
    size_t at = 0, found = 0;
    for (size_t i = 1; object && i <= object->n_inner; i++)
        for (size_t tried = 0; tried < columns->n; tried++) {
            size_t column = at;
            at = at + 1 < columns->n ? at + 1 : 0;
            if (span_equal(object[i].key, columns->names[column])) {
                columns->values[column] = &object[i];
                found++;
                break;
            }
        }
    return !object || found == object->n_inner;
}

static void named_columns_free(struct named_columns *columns)
{
    free(columns->names);
    free(columns->values);
}

static void release(struct renderer *renderer)
{
    AUTO_FREE struct sample_rows *rows = TAKE(renderer->state);
    if (!rows)
        return;
    json_decref(rows->header);
    named_columns_free(&rows->events);
    named_columns_free(&rows->metrics);
    named_columns_free(&rows->measurements);
    buffer_free(&rows->text);
}

static struct sample_rows *find_sample_rows(struct renderer *renderer)
{
    struct sample_rows *rows = renderer->state;
    if (rows && rows->header == renderer->header)
        return rows;
    release(renderer);
    renderer->state = rows = calloc(1, sizeof(*rows));
    const json_t *header = rows->header = json_incref(renderer->header);
    rows->has_sockets = has_sockets(header);
    rows->per_step = json_get_bool(header, "per_step");
    rows->per_thread = json_get_bool(header, "per_thread");
    named_columns_make(&rows->events, json_object_get(header, "events"), NULL);
    named_columns_make(&rows->metrics, json_object_get(header, "formulas"), "ipc");
    named_columns_make(&rows->measurements, json_object_get(header, "measurements"), NULL);
    return rows;
}

static inline void add_values(struct buffer *out, const struct named_columns *columns, size_t from,
                              size_t to)
{
    for (size_t i = from; i < to; i++) {
        const struct member *m = columns->values[i];
        if (m && (m->number != NOT_WHOLE || plain_fraction(m->value))) {
            buffer_add(out, m->value.text, m->value.size);
        } else if (m && span_is_number(m->value)) {
            json_auto_t *number = span_json(m->value);
            json_add(out, number);
        }
        buffer_add_text(out, ",");
    }
}

static inline void add_u64(struct buffer *out, uint64_t number)
{
    if (number != LOG_ABSENT)
        buffer_add_u64(out, number);
    buffer_add_text(out, ",");
}

static void add_joined(struct buffer *out, const char *prefix, struct span text)
{
    AUTO_BUFFER struct buffer joined = {0};
    buffer_add_text(&joined, prefix);
    buffer_add(&joined, text.text, text.size);
    add_built(out, &joined);
}

/* The same, but quick for most texts. */
static inline void add_span(struct buffer *out, const char *prefix, struct span text)
{
    size_t start = out->size;
    buffer_add_text(out, prefix);
    if ((text.size == 0 || *text.text != '-') && add_if_word(out, text)) {
        buffer_add_text(out, ",");
        return;
    }
    out->size = start;
    add_joined(out, prefix, text);
}

static void add_target(struct buffer *out, const struct log_record *record,
                       const struct plain_sample *sample)
{
    if (record->job.text) {
        add_span(out, "job:", record->job);
    } else if (sample->cgroup.text) {
        add_span(out, "cgroup:", sample->cgroup);
    } else if (or_zero(record->pid) > 0) {
        buffer_add_text(out, "pid:");
        add_u64(out, or_zero(sample->target_pid) ?: record->pid);
    } else {
        buffer_add_text(out, "system,");
    }
}

static void add_coverage(struct buffer *out, const struct member *coverage, struct buffer *text)
{
    INNER_FOREACH(m, coverage)
        buffer_printf(text, "%s%.*s=%g", text->size > 0 ? " " : "", (int)m->key.size, m->key.text,
                      span_number(m->value));
    add_built(out, text);
}

bool csv_add_sample(struct renderer *renderer, const struct log_record *record, uint64_t socket,
                    bool only_whole)
{
    struct buffer *out = &renderer->out;
    struct sample_rows *rows = find_sample_rows(renderer);
    struct plain_sample sample;
    if (!rows->header || !plain_sample_read(record, &sample))
        return false;
    bool whole = (rows->has_sockets || (socket == LOG_ABSENT && !sample.box.text)) &&
                 (rows->per_step || !sample.step.text) &&
                 (rows->per_thread || (record->tid == LOG_ABSENT && !record->comm.text)) &&
                 (rows->measurements.n > 0 || !record->measured);
    whole &= named_columns_fill(&rows->events, record->counts);
    whole &= named_columns_fill(&rows->metrics, record->metrics);
    whole &= named_columns_fill(&rows->measurements, record->measured);
    if (only_whole && !whole)
        return false;
    if (record->type == LOG_STEP)
        buffer_add_text(out, "step,");
    else
        buffer_add_text(out, "sample,");
    add_span(out, "", record->watch);
    add_u64(out, record->seq);
    add_target(out, record, &sample);
    add_u64(out, record->cpu);
    add_u64(out, record->time_us);
    add_u64(out, record->dt_ns);
    add_values(out, &rows->events, 0, rows->events.n);
    add_values(out, &rows->metrics, 0, 1);
    if (record->coverage)
        add_coverage(out, record->coverage, &rows->text);
    else
        buffer_add_text(out, ",");
    buffer_add_text(out, ",,");
    if (rows->has_sockets) {
        add_u64(out, socket);
        add_span(out, "", sample.box);
    }
    if (rows->per_step)
        add_span(out, "", sample.step);
    if (rows->per_thread) {
        add_u64(out, record->tid == LOG_ABSENT ? LOG_ABSENT : record->pid);
        add_u64(out, record->tid);
        add_span(out, "", record->comm);
    }
    add_values(out, &rows->metrics, 1, rows->metrics.n);
    if (rows->measurements.n > 0) {
        add_u64(out, sample.measured_ns);
        buffer_add_text(out, ",");
        add_values(out, &rows->measurements, 0, rows->measurements.n);
    }
    csv_end_row(out);
    return true;
}

/* Only a tree gets its CPU's socket from the header. */
static bool scanned(struct renderer *renderer, const struct log_record *record)
{
    bool lacks_socket = find_sample_rows(renderer)->has_sockets && record->cpu != LOG_ABSENT &&
                        record->socket == LOG_ABSENT;
    return !lacks_socket && csv_add_sample(renderer, record, record->socket, false);
}

static bool has_columns(const struct named_columns *columns, const json_t *object)
{
    size_t left = json_object_size(object);
    for (size_t i = 0; left > 0 && i < columns->n; i++)
        left -= json_object_get(object, columns->names[i].text) != NULL;
    return left == 0;
}

bool csv_add_if_whole(struct renderer *renderer, const json_t *tree)
{
    static const char *const of_rows[] = {"counts", "cpu", "socket", "box", "step", "tid", "comm"};
    for (size_t i = 0; i < ARRAY_SIZE(of_rows); i++)
        if (json_object_get(tree, of_rows[i]))
            return false;
    const struct sample_rows *rows = find_sample_rows(renderer);
    buffer_clear(&renderer->notes);
    render_interval_change(renderer, tree, &renderer->notes);
    bool measures = json_object_get(tree, "measured") || json_object_get(tree, "measured_ns");
    if (renderer->notes.size > 0 || (measures && rows->measurements.n == 0) ||
        !has_columns(&rows->events, json_object_get(tree, "totals")) ||
        !has_columns(&rows->metrics, json_object_get(tree, "metrics")) ||
        !has_columns(&rows->measurements, json_object_get(tree, "measured")))
        return false;
    renderer->lines = 1;
    record(renderer, tree);
    return true;
}

struct csv_shape csv_shape(struct renderer *renderer)
{
    const struct sample_rows *rows = find_sample_rows(renderer);
    size_t measurements = rows->measurements.n;
    return (struct csv_shape){{7 + rows->events.n, rows->has_sockets ? 6 : 4, rows->per_step,
                               rows->per_thread ? 3 : 0, rows->metrics.n - 1,
                               measurements > 0 ? 2 + measurements : 0}};
}

static const char *skip_cells(const char *at, size_t n)
{
    for (bool quoted = false; n > 0; at++) {
        quoted ^= *at == '"';
        n -= !quoted && (*at == ',' || *at == '\n');
    }
    return at;
}

void csv_add_reshaped(struct buffer *out, struct span row, const struct csv_shape *from,
                      const struct csv_shape *to)
{
    if (memcmp(from, to, sizeof(*to)) == 0) {
        buffer_add(out, row.text, row.size);
        return;
    }
    const char *at = row.text;
    for (size_t part = 0; part < ARRAY_SIZE(to->cells); part++) {
        size_t kept = MIN(from->cells[part], to->cells[part]), added = to->cells[part] - kept;
        const char *end = skip_cells(at, kept);
        buffer_add(out, at, (size_t)(end - at));
        memset(buffer_reserve(out, added) - 1, ',', 1 + added); /* from the last cell's end */
        out->size += added;
        at = skip_cells(end, from->cells[part] - kept);
    }
    csv_end_row(out);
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
