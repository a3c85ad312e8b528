#include "proto/record.h"

/* A record's fixed names and numbers, and the longest number that follows a key. */
#define FRAME_SIZE 320
#define VALUE_SIZE (U64_DIGITS_MAX + 8)

int record_schema_init(struct record_schema *schema, size_t capacity)
{
    *schema = (struct record_schema){
        .keys = array_new(capacity, sizeof(*schema->keys)),
        .cycles = -1,
        .instructions = -1,
    };
    return schema->keys ? 0 : -ENOMEM;
}

int record_schema_add(struct record_schema *schema, const char *name)
{
    AUTO_BUFFER struct buffer key = {0};
    json_add_text(&key, name);
    buffer_add_text(&key, ":");
    if (key.failed)
        return -ENOMEM;
    schema->keys[schema->n_events++] = (struct record_key){TAKE(key.data), key.size};
    schema->keys_size += key.size;
    return 0;
}

void record_schema_free(struct record_schema *schema)
{
    for (size_t i = 0; i < schema->n_events; i++)
        free(schema->keys[i].text);
    free(schema->keys);
}

static inline char *put(char *out, const char *text)
{
    return mempcpy(out, text, strlen(text));
}

/* A count of millionths, as a decimal fraction with no needless zeros. */
static char *put_millionths(char *out, uint64_t value)
{
    out = put_u64(out, value / 1000000);
    *out++ = '.';
    value %= 1000000;
    uint64_t place = 100000;
    do {
        *out++ = (char)('0' + value / place);
        value %= place;
        place /= 10;
    } while (value > 0);
    return out;
}

static inline char *put_counts(char *out, const struct record_schema *schema,
                               const struct tally *counts)
{
    *out++ = '{';
    for (size_t i = 0; i < schema->n_events; i++) {
        if (i > 0)
            *out++ = ',';
        out = mempcpy(out, schema->keys[i].text, schema->keys[i].size);
        out = counts[i].known ? put_u64(out, counts[i].count) : put(out, "null");
    }
    *out++ = '}';
    return out;
}

void record_add_counts(struct buffer *out, const struct record_schema *schema,
                       const struct tally *counts)
{
    char *end = buffer_reserve(out, 2 + schema->keys_size + schema->n_events * VALUE_SIZE);
    if (end)
        out->size = (size_t)(put_counts(end, schema, counts) - out->data);
}

static char *put_coverage(char *out, const struct record_schema *schema, const struct tally *counts)
{
    bool any = false;
    for (size_t i = 0; i < schema->n_events; i++) {
        if (counts[i].running >= counts[i].enabled)
            continue;
        out = put(out, any ? "," : ",\"coverage\":{");
        out = mempcpy(out, schema->keys[i].text, schema->keys[i].size);
        /* Rounded down, so that an estimate never claims 1. */
        unsigned __int128 part = (unsigned __int128)counts[i].running * 1000000;
        out = put_millionths(out, (uint64_t)(part / counts[i].enabled));
        any = true;
    }
    return any ? put(out, "}") : out;
}

static char *put_metrics(char *out, const struct record_schema *schema, const struct tally *counts)
{
    if (schema->cycles < 0 || schema->instructions < 0)
        return out;
    const struct tally *cycles = &counts[schema->cycles];
    const struct tally *instructions = &counts[schema->instructions];
    out = put(out, ",\"metrics\":{\"ipc\":");
    if (cycles->known && cycles->known == instructions->known && cycles->count > 0 &&
        instructions->count / cycles->count < UINT64_MAX / 1000000) {
        unsigned __int128 scaled = (unsigned __int128)instructions->count * 1000000;
        out = put_millionths(out, (uint64_t)((scaled + cycles->count / 2) / cycles->count));
    } else {
        out = put(out, "null");
    }
    return put(out, "}");
}

/* Inlined into each caller, where the three names are constants that need no strlen. */
static inline __attribute__((always_inline)) void
add_record(struct buffer *buffer, const struct record_stream *stream,
           const struct record_place *place, const struct tally *counts, const struct buffer *more,
           const char *type, const char *span_key, const char *counts_key)
{
    const struct record_schema *schema = stream->schema;
    size_t events_size = schema->keys_size + schema->n_events * VALUE_SIZE;
    char *out = buffer_reserve(buffer, FRAME_SIZE + stream->target_size + 2 * events_size);
    if (!out)
        return;

    out = put(put(put(out, "{\"type\":\""), type), "\",\"watch\":\"");
    out = mempcpy(out, stream->watch, WATCH_ID_LENGTH);
    out = put_u64(put(out, "\",\"seq\":"), place->seq);
    out = mempcpy(out, stream->target, stream->target_size);
    if (place->cpu != NO_CPU)
        out = put_u64(put(out, ",\"cpu\":"), (uint64_t)place->cpu);
    out = put_u64(put(out, ",\"time_us\":"), place->time_us);
    if (counts) {
        out = put_u64(put(out, span_key), place->span_ns);
        out = put_counts(put(out, counts_key), schema, counts);
        out = put_metrics(put_coverage(out, schema, counts), schema, counts);
    }
    buffer->size = (size_t)(out - buffer->data);
    if (more) {
        buffer_add(buffer, more->data, more->size);
        buffer->failed |= more->failed;
    }
    buffer_add_text(buffer, "}");
}

void record_add_sample(struct buffer *out, const struct record_stream *stream,
                       const struct record_place *place, const struct tally *counts)
{
    add_record(out, stream, place, counts, NULL, "sample", ",\"dt_ns\":", ",\"counts\":");
}

void record_add_gap(struct buffer *out, const struct record_stream *stream,
                    const struct record_place *place, const struct tally *counts,
                    const struct buffer *more)
{
    add_record(out, stream, place, counts, more, "gap", ",\"dt_ns\":", ",\"counts\":");
}

void record_add_header(struct buffer *out, const struct record_stream *stream,
                       const struct record_place *place, const struct tally *totals,
                       const struct buffer *more)
{
    add_record(out, stream, place, totals, more, "header", ",\"elapsed_ns\":", ",\"totals\":");
}

void record_add_summary(struct buffer *out, const struct record_stream *stream,
                        const struct record_place *place, const struct tally *totals,
                        const struct buffer *more)
{
    add_record(out, stream, place, totals, more, "summary", ",\"elapsed_ns\":", ",\"totals\":");
}

bool record_advances(const json_t *record, uint64_t previous_time_us)
{
    bool same_tick =
        json_object_get(record, "cpu") && json_get_u64(record, "time_us") == previous_time_us;
    return !same_tick && !json_object_get(record, "cpus");
}
