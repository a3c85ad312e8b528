#include "record/record.h"

#include <math.h>
#include <stdio.h>

#include "record/limits.h"
#include "util/digits.h"

/* A record's fixed names and numbers, and the longest number that follows a key. */
#define FRAME_SIZE 400
#define VALUE_SIZE (U64_DIGITS_MAX + 8)
/* A key has at least this much behind it, so most are copied without a call. */
#define KEY_BLOCK 24
_Static_assert(KEY_BLOCK <= VALUE_SIZE, "a block must fit in the room for the key's value");

int record_schema_init(struct record_schema *schema, size_t capacity)
{
    *schema = (struct record_schema){
        .keys = array_new(capacity, sizeof(*schema->keys)),
        .scales = array_new(capacity, sizeof(*schema->scales)),
        .formulas = array_new(capacity, sizeof(const struct formula *)),
    };
    return schema->keys && schema->scales && schema->formulas ? 0 : -ENOMEM;
}

static int add_key(struct record_schema *schema, const char *name)
{
    AUTO_BUFFER struct buffer key = {0};
    json_add_text(&key, name);
    buffer_add_text(&key, ":");
    if (!buffer_reserve(&key, KEY_BLOCK) || key.failed)
        return -ENOMEM;
    memset(key.data + key.size, 0, KEY_BLOCK);
    schema->keys[schema->n_events + schema->n_metrics] =
        (struct record_key){TAKE(key.data), key.size};
    schema->keys_size += key.size;
    return 0;
}

int record_schema_add(struct record_schema *schema, const char *name, double scale)
{
    int r = add_key(schema, name);
    if (r == 0)
        schema->scales[schema->n_events++] = scale;
    return r;
}

int record_schema_add_metric(struct record_schema *schema, const char *name,
                             const struct formula *formula)
{
    int r = add_key(schema, name);
    if (r == 0)
        schema->formulas[schema->n_metrics++] = formula;
    return r;
}

void record_schema_free(struct record_schema *schema)
{
    for (size_t i = 0; i < schema->n_events + schema->n_metrics; i++)
        free(schema->keys[i].text);
    free(schema->keys);
    free(schema->scales);
    free(schema->formulas);
}

static inline __attribute__((always_inline)) char *put(char *out, const char *text)
{
    return mempcpy(out, text, strlen(text));
}

static inline char *put_key(char *out, const struct record_key *key)
{
    if (key->size > KEY_BLOCK)
        return mempcpy(out, key->text, key->size);
    memcpy(out, key->text, KEY_BLOCK);
    return out + key->size;
}

/* `value / one`, where `one` is a power of ten, as a decimal fraction with no needless zeros. */
static inline char *put_fraction(char *out, uint64_t value, uint64_t one)
{
    out = digits_put(out, value / one);
    *out++ = '.';
    value %= one;
    uint64_t place = one / 10;
    do {
        *out++ = (char)('0' + value / place);
        value %= place;
        place /= 10;
    } while (value > 0);
    return out;
}

static inline char *put_counts(char *out, const struct record_schema *schema,
                               const struct tally *counts, const bool *omitted)
{
    *out++ = '{';
    for (size_t i = 0; i < schema->n_events; i++) {
        if (omitted && omitted[i])
            continue;
        out = put_key(out, &schema->keys[i]);
        out = counts[i].known ? digits_put(out, counts[i].count) : put(out, "null");
        *out++ = ',';
    }
    out -= out[-1] == ',';
    *out++ = '}';
    return out;
}

void record_add_counts(struct buffer *out, const struct record_schema *schema,
                       const struct tally *counts, const bool *omitted)
{
    char *end = buffer_reserve(out, 2 + schema->keys_size + schema->n_events * VALUE_SIZE);
    if (end)
        out->size = (size_t)(put_counts(end, schema, counts, omitted) - out->data);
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
        out = put_fraction(out, (uint64_t)(part / counts[i].enabled), 1000000);
        any = true;
    }
    return any ? put(out, "}") : out;
}

/* To at least seven digits, whatever its size. */
static char *put_real(char *out, double value)
{
    if (!isfinite(value))
        return put(out, "null");
    if (value == 0 || (value >= 1 && value < 1e12))
        return put_fraction(out, (uint64_t)(value * 1e6 + 0.5), 1000000);
    if (value >= 0.01 && value < 1)
        return put_fraction(out, (uint64_t)(value * 1e8 + 0.5), 100000000);
    return out + snprintf(out, VALUE_SIZE, "%.*g", fabs(value) < 0.01 ? 7 : 15, value);
}

static bool applies(const struct formula *formula, const bool *omitted)
{
    FORMULA_FOREACH_INPUT(step, formula)
        if (omitted && omitted[step->input])
            return false;
    return true;
}

/* Counts with stretches missing still have a true ratio if all lack the same ones, but no rate. */
static bool is_comparable(const struct formula *formula, const struct tally *counts)
{
    const struct tally *first = NULL;
    FORMULA_FOREACH_INPUT(step, formula) {
        const struct tally *input = &counts[step->input];
        first = first ?: input;
        if (input->holes != first->holes ||
            (input->holes > 0 && (formula->uses_time || input->known != first->known)))
            return false;
    }
    return true;
}

static char *put_metrics(char *out, const struct record_schema *schema, const struct tally *counts,
                         const bool *omitted, uint64_t span_ns, bool whole_node)
{
    double values[EVENTS_MAX];
    for (size_t e = 0; e < schema->n_events; e++)
        values[e] = counts[e].known ? (double)counts[e].count * schema->scales[e] : NAN;
    bool any = false;
    for (size_t i = 0; i < schema->n_metrics; i++) {
        const struct formula *formula = schema->formulas[i];
        const struct record_key *key = &schema->keys[schema->n_events + i];
        if (!applies(formula, omitted))
            continue;
        out = mempcpy(put(out, any ? "," : ",\"metrics\":{"), key->text, key->size);
        out = put_real(out, is_comparable(formula, counts) && (whole_node || !formula->whole_node)
                                ? formula_evaluate(formula, values, (double)span_ns / 1e9)
                                : NAN);
        any = true;
    }
    return any ? put(out, "}") : out;
}

void record_add_totals(struct buffer *buffer, const struct record_schema *schema,
                       uint64_t elapsed_ns, const struct tally *totals, const bool *omitted)
{
    size_t events_size = schema->keys_size + (schema->n_events + schema->n_metrics) * VALUE_SIZE;
    char *out = buffer_reserve(buffer, FRAME_SIZE + 2 * events_size);
    if (!out)
        return;
    out = digits_put(put(out, ",\"elapsed_ns\":"), elapsed_ns);
    out =
        put_coverage(put_counts(put(out, ",\"totals\":"), schema, totals, omitted), schema, totals);
    buffer->size =
        (size_t)(put_metrics(out, schema, totals, omitted, elapsed_ns, false) - buffer->data);
}

static bool is_whole(const struct record_row *row)
{
    return !row || (row->cpu == NO_CPU && row->socket < 0);
}

static char *put_row(char *out, const struct record_row *row)
{
    if (row->cpu != NO_CPU)
        return digits_put(put(out, ",\"cpu\":"), (uint64_t)row->cpu);
    if (row->socket < 0)
        return out;
    out = digits_put(put(out, ",\"socket\":"), (uint64_t)row->socket);
    return row->box ? put(put(put(out, ",\"box\":\""), row->box), "\"") : out;
}

/* Watches that are read together have the same of both. */
static _Thread_local struct digits_memo last_time, last_span;

/* Inlined into each caller, where the three names are constants that need no strlen. */
static inline __attribute__((always_inline)) void
add_record(struct buffer *buffer, const struct record_stream *stream,
           const struct record_place *place, const struct tally *counts, const struct buffer *more,
           const char *type, const char *span_key, const char *counts_key)
{
    const struct record_schema *schema = stream->schema;
    size_t events_size = schema->keys_size + (schema->n_events + schema->n_metrics) * VALUE_SIZE;
    const bool *omitted = place->row ? place->row->omitted : NULL;
    char *out = buffer_reserve(buffer, FRAME_SIZE + stream->target_size + 2 * events_size);
    if (!out)
        return;

    out = put(put(put(out, "{\"type\":\""), type), "\",\"watch\":\"");
    out = mempcpy(out, stream->watch, WATCH_ID_LENGTH);
    out = digits_put(put(out, "\",\"seq\":"), place->seq);
    out = mempcpy(out, stream->target, stream->target_size);
    if (place->row)
        out = put_row(out, place->row);
    out = digits_put_again(put(out, ",\"time_us\":"), place->time_us, &last_time);
    if (counts) {
        out = digits_put_again(put(out, span_key), place->span_ns, &last_span);
        out = put_counts(put(out, counts_key), schema, counts, omitted);
        out = put_coverage(out, schema, counts);
        if (schema->n_metrics > 0)
            out = put_metrics(out, schema, counts, omitted, place->span_ns,
                              stream->whole_node && is_whole(place->row));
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

void record_add_step(struct buffer *out, const struct record_stream *stream,
                     const struct record_place *place, const struct tally *counts,
                     const struct buffer *more)
{
    add_record(out, stream, place, counts, more, "step", ",\"dt_ns\":", ",\"counts\":");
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
