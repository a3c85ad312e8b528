/* -f influx: line protocol, as docs/reference/influx.md describes it.
 *
 * A database keeps one point for a measurement, tags and time, and one type for a field. So
 * whatever tells rows apart is a tag, a record's seq fills the nanoseconds that time_us leaves
 * free, and each name that a user chose has a prefix for its kind. */
#include "client/render/plain_sample.h"
#include "client/render/render.h"
#include "client/render/statistics.h"
#include "client/render/usage.h"
#include "util/clock.h"
#include "util/map.h"
#include "util/text.h"

/* InfluxDB takes 64 KiB for a point's tags and a field's name together. */
#define LABELS_SIZE_MAX ((size_t)32 << 10)

/* The renderer's state is a map of these, by watch. */
struct stream {
    char *watch;
    json_t *header;                  /* the members that other records' points take from it */
    struct buffer host, run, labels; /* as tags */
    bool has_scales;
};

struct point {
    struct renderer *renderer;
    struct buffer *out;
    const json_t *header; /* may be NULL */
    bool has_field;
};

static struct stream *find_stream(const struct renderer *renderer, struct span watch)
{
    return renderer->state ? map_get(renderer->state, watch.text, watch.size) : NULL;
}

static void stream_free(void *taken)
{
    AUTO_FREE struct stream *stream = taken;
    free(stream->watch);
    json_decref(stream->header);
    buffer_free(&stream->host);
    buffer_free(&stream->run);
    buffer_free(&stream->labels);
}

static void forget_stream(struct renderer *renderer, const char *watch)
{
    if (find_stream(renderer, span_of_text(watch)))
        stream_free(map_remove(renderer->state, TEXT_KEY(watch)));
}

/* Parsers disagree on what a backslash means, and none takes a newline. So those are written as in
 * a URL, which also keeps any two names apart. */
static void add_escaped(struct buffer *out, const char *text, bool quoted)
{
    for (size_t n; *text; text += n) {
        bool printable;
        n = text_next(text, &printable);
        if (!printable || strchr("\\\"%", *text)) {
            for (size_t i = 0; i < n; i++)
                buffer_printf(out, "%%%02X", (unsigned char)text[i]);
            continue;
        }
        if (!quoted && strchr(" ,=", *text))
            buffer_add_text(out, "\\");
        buffer_add(out, text, n);
    }
}

static void add_tag(struct buffer *out, const char *prefix, const char *key, const json_t *value)
{
    if (!json_is_integer(value) && json_string_length(value) == 0)
        return;
    buffer_printf(out, ",%s", prefix);
    add_escaped(out, key, false);
    buffer_add_text(out, "=");
    if (json_is_integer(value))
        json_add(out, value);
    else
        add_escaped(out, json_string_value(value), false);
}

static void add_labels(struct point *point, json_t *labels)
{
    size_t start = point->out->size;
    const char *key;
    json_t *value;
    json_object_foreach(labels, key, value) {
        size_t before = point->out->size;
        add_tag(point->out, "label.", key, value);
        if (point->out->size - start <= LABELS_SIZE_MAX)
            continue;
        point->out->size = before;
        if (point->renderer->lines++ == 0)
            buffer_add_text(&point->renderer->notes,
                            "a job's labels are too long for InfluxDB, and some are left out\n");
    }
}

/* `part` is the record, or a step or region of a summary. */
static void add_tags(struct point *point, const json_t *record, const json_t *part)
{
    static const struct {
        const char *key;
        enum {
            FROM_RECORD,
            FROM_STREAM,
            FROM_PART
        } from;
    } tags[] = {
        {"box", FROM_RECORD},        {"cgroup", FROM_RECORD}, {"comm", FROM_RECORD},
        {"cpu", FROM_RECORD},        {"host", FROM_STREAM},   {"job", FROM_RECORD},
        {"pid", FROM_RECORD},        {"reason", FROM_RECORD}, {"region", FROM_PART},
        {"run", FROM_STREAM},        {"socket", FROM_RECORD}, {"step", FROM_PART},
        {"target_pid", FROM_RECORD}, {"tid", FROM_RECORD},    {"watch", FROM_RECORD},
    };
    for (size_t i = 0; i < ARRAY_SIZE(tags); i++) {
        const json_t *value =
            json_object_get(tags[i].from == FROM_PART ? part : record, tags[i].key);
        if (!value && tags[i].from == FROM_STREAM)
            value = json_object_get(point->header, tags[i].key);
        add_tag(point->out, "", tags[i].key, value);
    }
    if (json_get_bool(record, "system"))
        buffer_add_text(point->out, ",system=true");
    add_labels(point,
               json_object_get(record, "labels") ?: json_object_get(point->header, "labels"));
}

static void add_key(struct point *point, const char *prefix, const char *key)
{
    buffer_printf(point->out, "%c%s", point->has_field ? ',' : ' ', prefix);
    add_escaped(point->out, key, false);
    buffer_add_text(point->out, "=");
    point->has_field = true;
}

static void add_string(struct point *point, const char *prefix, const char *key, const char *text)
{
    if (!*text)
        return;
    add_key(point, prefix, key);
    buffer_add_text(point->out, "\"");
    add_escaped(point->out, text, true);
    buffer_add_text(point->out, "\"");
}

/* Null, like anything else that has no type there, is left out. */
static void add_field(struct point *point, const char *prefix, const char *key, const json_t *value)
{
    if (json_is_string(value))
        add_string(point, prefix, key, json_string_value(value));
    if (!json_is_integer(value) && !json_is_boolean(value))
        return;
    add_key(point, prefix, key);
    json_add(point->out, value);
    buffer_add_text(point->out, json_is_integer(value) ? "i" : "");
}

static void add_float(struct point *point, const char *prefix, const char *key, double value)
{
    if (!__builtin_isfinite(value))
        return;
    add_key(point, prefix, key);
    buffer_printf(point->out, "%.15g", value);
}

static void add_floats(struct point *point, const char *prefix, json_t *values)
{
    const char *key;
    json_t *value;
    json_object_foreach(values, key, value)
        if (json_is_number(value))
            add_float(point, prefix, key, json_number_value(value));
}

static void add_counts(struct point *point, const json_t *part)
{
    json_t *counts = json_object_get(part, "counts") ?: json_object_get(part, "totals"), *value;
    AUTO_BUFFER struct buffer unknown = {0};
    const char *name;
    json_object_foreach(counts, name, value) {
        add_field(point, "count.", name, value);
        if (json_is_null(value))
            buffer_printf(&unknown, "%s%s", unknown.size > 0 ? " " : "", name);
    }
    size_t i;
    const json_t *event;
    json_array_foreach(json_object_get(point->header, "events"), i, event) {
        double scale = json_number_value(json_object_get(event, "scale"));
        value = json_object_get(counts, json_get_text(event, "name"));
        if (scale != 0 && scale != 1 && json_is_integer(value))
            add_float(point, "scaled.", json_get_text(event, "name"),
                      scale * json_number_value(value));
    }
    add_floats(point, "coverage.", json_object_get(part, "coverage"));
    add_floats(point, "metric.", json_object_get(part, "metrics"));
    if (json_object_size(json_object_get(part, "coverage")) > 0)
        add_field(point, "", "estimated", json_true());
    add_string(point, "", "unknown", buffer_text(&unknown));
}

static void add_list(struct point *point, const char *key, const json_t *record)
{
    AUTO_BUFFER struct buffer words = {0};
    render_words(json_object_get(record, key), &words);
    add_string(point, "", key, buffer_text(&words));
}

static void add_members(struct point *point, const char *prefix, json_t *object)
{
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value)
        add_field(point, prefix, key, value);
}

/* What only headers and summaries have. */
static void add_description(struct point *point, const json_t *record)
{
    size_t i;
    json_t *item;
    json_array_foreach(json_object_get(record, "events"), i, item) {
        const char *name = json_get_text(item, "name"), *mode = json_get_text(item, "mode");
        add_string(point, "unit.", name, json_get_text(item, "unit"));
        add_string(point, "mode.", name, streq(mode, "all") ? "" : mode);
        add_string(point, "unavailable.", name, json_get_text(item, "unavailable"));
    }
    add_list(point, "lost_programs", record);
    add_list(point, "measured_at_least", record);
    add_list(point, "measured_estimates", record);
    add_members(point, "unmeasured.", json_object_get(record, "unmeasured"));
    json_t *usage = json_object_get(record, "usage");
    add_members(point, "usage.", usage);
    add_members(point, "usage.pressure.", json_object_get(usage, "pressure"));
    add_members(point, "allocated.", json_object_get(record, "allocated"));
    add_members(point, "accounting.", json_object_get(record, "accounting"));
    add_members(point, "repeat.", json_object_get(record, "repeat"));
    add_members(point, "cost.", json_object_get(record, "cost"));
    struct cpu_time time = usage_cpu_time(record);
    if (usage && time.known) {
        add_key(point, "", "cpu_ns");
        buffer_printf(point->out, "%jui", (uintmax_t)MIN(time.ns, INT64_MAX));
        add_field(point, "", "cpu_exact", json_boolean(!time.at_least));
    }
}

static void add_point(struct renderer *renderer, const char *measurement, const json_t *record,
                      const json_t *part, uint64_t index)
{
    static const char *const members[] = {
        "elapsed_ns",   "interval_ns", "asked_ns",     "cpus",         "uid",
        "owner",        "end",         "complete",     "missed_ticks", "calls",
        "open",         "threads",     "wall_ns",      "max_wall_ns",  "missed_cpu_ns",
        "cpu_ns",       "filtered",    "cores",        "confined",     "affinity",
        "counted_cpus", "waiting_ns",  "suspended_ns", "mixed_slices", "max_missed_cpu_ns",
        "exit_code",    "exit_signal", "exit_status",  "signal",       "core_dumped",
        "measured_ns",
    };
    const struct stream *stream =
        find_stream(renderer, span_of_text(json_get_text(record, "watch")));
    struct point point = {
        .renderer = renderer,
        .out = &renderer->out,
        .header = json_object_get(record, "events") ? record
                  : stream                          ? stream->header
                                                    : NULL,
    };
    uint64_t seq = json_get_u64(record, "seq");
    buffer_add_text(point.out, measurement);
    add_tags(&point, record, part);
    add_key(&point, "", "seq");
    buffer_printf(point.out, "%jui", (uintmax_t)seq);
    /* A gap on some CPUs and a suspension overlap the samples, and must not add to their time. */
    bool overlaps =
        json_object_get(part, "cpus") || streq(json_get_text(part, "type"), "suspended");
    add_field(&point, "", overlaps ? "overlap_ns" : "dt_ns", json_object_get(part, "dt_ns"));
    for (size_t i = 0; i < ARRAY_SIZE(members); i++)
        add_field(&point, "", members[i], json_object_get(part, members[i]));
    add_counts(&point, part);
    add_members(&point, "measured.", json_object_get(part, "measured"));
    add_description(&point, part);
    /* What a summary lacks, its steps or regions lack too. */
    add_list(&point, json_object_get(part, "region") ? "regions_incomplete" : "incomplete", record);
    buffer_printf(point.out, " %ju\n",
                  (uintmax_t)(json_get_u64(record, "time_us") * NS_PER_US + (seq + index) % 1000));
}

static void add_parts(struct renderer *renderer, const char *measurement, const json_t *summary,
                      const char *key)
{
    size_t i;
    const json_t *part;
    json_array_foreach(json_object_get(summary, key), i, part)
        add_point(renderer, measurement, summary, part, i);
}

/* A filtered summary names the members that are still of the whole stream. */
static void add_summary(struct renderer *renderer, const json_t *record)
{
    json_auto_t *summary = json_copy((json_t *)record);
    size_t i;
    const json_t *name;
    json_array_foreach(json_object_get(record, "unfiltered"), i, name)
        json_object_del(summary, json_string_value(name));
    /* Older summaries have an inexact 0 for what was never read, and "at least 0" says nothing. */
    json_t *usage = json_copy(json_object_get(summary, "usage"));
    for (const char *const *key = (const char *const[]){"cpu_ns", "user_ns", "system_ns", NULL};
         *key; key++)
        if (!json_get_bool(usage, "exact") && json_get_u64(usage, *key) == 0)
            json_object_del(usage, *key);
    if (usage)
        json_object_set_new(summary, "usage", usage);
    if (json_object_get(record, "original"))
        json_object_set(summary, "filtered", json_true());
    add_point(renderer, "hpcd_summary", summary, summary, 0);
    add_parts(renderer, "hpcd_step_summary", summary, "steps");
    add_parts(renderer, "hpcd_region_summary", summary, "regions");
    forget_stream(renderer, json_get_text(record, "watch"));
}

static void add_stream(struct renderer *renderer, const json_t *header)
{
    forget_stream(renderer, json_get_text(header, "watch"));
    struct stream *stream = calloc(1, sizeof(*stream));
    stream->watch = strdup(json_get_text(header, "watch"));
    stream->header = json_object();
    for (const char *const *key = (const char *const[]){"events", "host", "labels", "run", NULL};
         *key; key++)
        json_object_set_new(stream->header, *key, json_deep_copy(json_object_get(header, *key)));
    add_tag(&stream->host, "", "host", json_object_get(header, "host"));
    add_tag(&stream->run, "", "run", json_object_get(header, "run"));
    add_labels(&(struct point){renderer, .out = &stream->labels},
               json_object_get(header, "labels"));
    size_t i;
    const json_t *event;
    json_array_foreach(json_object_get(header, "events"), i, event)
        stream->has_scales |= (json_number_value(json_object_get(event, "scale")) ?: 1) != 1;
    renderer->state = renderer->state ?: calloc(1, sizeof(struct map));
    map_put(renderer->state, TEXT_KEY(stream->watch), stream);
}

/* `part` is the record or one of its regions. A mean that happens to be whole is a float too. */
static void add_statistic(struct renderer *renderer, const json_t *record, json_t *part)
{
    struct point point = {.renderer = renderer, .out = &renderer->out};
    json_t *repeat = json_object_get(record, "repeat"), *value;
    buffer_add_text(point.out, part == record ? "hpcd_repeat" : "hpcd_region_repeat");
    add_tag(point.out, "", "command", json_object_get(record, "command"));
    add_tag(point.out, "", "repeat", json_object_get(repeat, "id"));
    add_tag(point.out, "", "statistic", json_object_get(record, "type"));
    add_tags(&point, record, part);
    add_field(&point, "", "runs", json_object_get(repeat, "runs"));
    const char *key;
    json_object_foreach(part, key, value)
        if (json_is_number(value) && !streq(key, "time_us"))
            add_float(&point, "", key, json_number_value(value));
    add_floats(&point, "count.", json_object_get(part, "totals"));
    add_floats(&point, "coverage.", json_object_get(part, "coverage"));
    add_floats(&point, "metric.", json_object_get(part, "metrics"));
    add_floats(&point, "measured.", json_object_get(part, "measured"));
    add_list(&point, "measured_at_least", part);
    add_list(&point, "measured_estimates", part);
    add_list(&point, part == record ? "incomplete" : "regions_incomplete", record);
    buffer_printf(point.out, " %ju\n", (uintmax_t)(json_get_u64(record, "time_us") * NS_PER_US));
}

static void add_statistics(struct renderer *renderer, const json_t *record)
{
    size_t i;
    json_t *region;
    add_statistic(renderer, record, (json_t *)record);
    json_array_foreach(json_object_get(record, "regions"), i, region)
        add_statistic(renderer, record, region);
}

static void record(struct renderer *renderer, const json_t *record)
{
    static const char *const measurements[][2] = {
        {"sample", "hpcd"},
        {"gap", "hpcd"},
        {"step", "hpcd_step"},
        {"region", "hpcd_region"},
        {"header", "hpcd_header"},
        {"interval", "hpcd_interval"},
        {"suspended", "hpcd_suspended"},
    };
    const char *type = json_get_text(record, "type");
    for (enum statistic which = 0; which < STATISTICS; which++)
        if (streq(type, statistic_names[which])) {
            add_statistics(renderer, record);
            return;
        }
    if (streq(type, "header"))
        add_stream(renderer, record);
    if (streq(type, "summary"))
        add_summary(renderer, record);
    json_auto_t *rest = NULL;
    if (!streq(type, "summary") && !streq(type, "header") && json_object_get(record, "measured")) {
        json_auto_t *part =
            json_pack("{s:O, s:O*}", "measured", json_object_get(record, "measured"), "measured_ns",
                      json_object_get(record, "measured_ns"));
        add_point(renderer, "hpcd_measured", record, part, 0);
        record = rest = json_copy((json_t *)record);
        json_object_del(rest, "measured");
        json_object_del(rest, "measured_ns");
    }
    for (size_t i = 0; i < ARRAY_SIZE(measurements); i++)
        if (streq(type, measurements[i][0]))
            add_point(renderer, measurements[i][1], record, record, 0);
}

/* From here on, the same points are drawn from a plain sample's text. */
static inline void add_span(struct buffer *out, struct span text, bool quoted)
{
    if (add_if_word(out, text))
        return;
    AUTO_FREE char *copy = strndup(text.text, text.size);
    add_escaped(out, copy, quoted);
}

static inline void add_text_tag(struct buffer *out, const char *start, struct span text)
{
    if (text.size == 0)
        return;
    buffer_add_text(out, start);
    add_span(out, text, false);
}

static inline void add_whole(struct buffer *out, const char *start, uint64_t number,
                             const char *end)
{
    if (number == LOG_ABSENT)
        return;
    buffer_add_text(out, start);
    buffer_add_u64(out, number);
    buffer_add_text(out, end);
}

static void begin_point(struct buffer *out, const struct stream *stream,
                        const struct log_record *record, const struct plain_sample *sample,
                        struct span step)
{
    add_text_tag(out, ",box=", sample->box);
    add_text_tag(out, ",cgroup=", sample->cgroup);
    add_text_tag(out, ",comm=", record->comm);
    add_whole(out, ",cpu=", record->cpu, "");
    buffer_add(out, stream->host.data, stream->host.size);
    add_text_tag(out, ",job=", record->job);
    add_whole(out, ",pid=", record->pid, "");
    buffer_add(out, stream->run.data, stream->run.size);
    add_whole(out, ",socket=", record->socket, "");
    add_text_tag(out, ",step=", step);
    add_whole(out, ",target_pid=", sample->target_pid, "");
    add_whole(out, ",tid=", record->tid, "");
    add_text_tag(out, ",watch=", record->watch);
    if (sample->system)
        buffer_add_text(out, ",system=true");
    buffer_add(out, stream->labels.data, stream->labels.size);
    add_whole(out, " seq=", or_zero(record->seq), "i");
}

static void end_point(struct buffer *out, const struct log_record *record)
{
    buffer_add_text(out, " ");
    buffer_add_u64(out, or_zero(record->time_us) * NS_PER_US + or_zero(record->seq) % 1000);
    buffer_add_text(out, "\n");
}

static inline void begin_field(struct buffer *out, const char *start, const struct member *member)
{
    buffer_add_text(out, start);
    add_span(out, member->key, false);
    buffer_add_text(out, "=");
}

static inline void add_integer_members(struct buffer *out, const char *start,
                                       const struct member *object)
{
    INNER_FOREACH(m, object) {
        if (m->number == NOT_WHOLE)
            continue;
        begin_field(out, start, m);
        buffer_add(out, m->value.text, m->value.size);
        buffer_add_text(out, "i");
    }
}

static void add_float_members(struct buffer *out, const char *start, const struct member *object)
{
    INNER_FOREACH(m, object) {
        struct span value = m->value;
        if (!span_is_number(value))
            continue;
        begin_field(out, start, m);
        if (plain_fraction(value) && value.text[value.size - 1] != '0')
            buffer_add(out, value.text, value.size);
        else
            buffer_printf(out, "%.15g", span_number(value));
    }
}

static void add_unknown(struct buffer *out, const struct member *counts)
{
    bool any = false;
    INNER_FOREACH(m, counts) {
        if (m->number != NOT_WHOLE)
            continue;
        buffer_add_text(out, any ? " " : ",unknown=\"");
        add_span(out, m->key, true);
        any = true;
    }
    if (any)
        buffer_add_text(out, "\"");
}

/* It leaves the few streams that have events with a scale to record(). */
static bool scanned(struct renderer *renderer, const struct log_record *record)
{
    static const struct stream headless;
    struct buffer *out = &renderer->out;
    struct plain_sample sample;
    if (!plain_sample_read(record, &sample))
        return false;
    const struct stream *stream = find_stream(renderer, record->watch) ?: &headless;
    if (stream->has_scales)
        return false;
    if (record->measured) {
        buffer_add_text(out, "hpcd_measured");
        begin_point(out, stream, record, &sample, (struct span){0});
        add_whole(out, ",measured_ns=", sample.measured_ns, "i");
        add_integer_members(out, ",measured.", record->measured);
        end_point(out, record);
    }
    buffer_add_text(out, record->type == LOG_STEP ? "hpcd_step" : "hpcd");
    begin_point(out, stream, record, &sample, sample.step);
    add_whole(out, ",dt_ns=", record->dt_ns, "i");
    add_integer_members(out, ",count.", record->counts);
    if (record->coverage)
        add_float_members(out, ",coverage.", record->coverage);
    if (record->metrics)
        add_float_members(out, ",metric.", record->metrics);
    if (record->coverage && record->coverage->n_inner > 0)
        buffer_add_text(out, ",estimated=true");
    add_unknown(out, record->counts);
    end_point(out, record);
    return true;
}

static void release(struct renderer *renderer)
{
    AUTO_FREE struct map *streams = TAKE(renderer->state);
    if (streams)
        map_free(streams, stream_free);
}

const struct format format_influx = {
    .name = "influx", .record = record, .scanned = scanned, .mixes = true, .release = release};
