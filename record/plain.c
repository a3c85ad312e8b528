#include "record/plain.h"

#include "proto/rpc.h"

#define DIGITS_MAX 18 /* so that it fits a signed integer */

struct cursor {
    const char *at, *end;
    const char *piece; /* the next to be matched */
};

void plain_free(struct plain *plain)
{
    buffer_free(&plain->pieces);
}

static void add_keys(struct buffer *out, const char *opening, const json_t *items)
{
    for (size_t i = 0; i < json_array_size(items); i++) {
        buffer_add_text(out, i == 0 ? opening : ",");
        json_add_text(out, json_get_text(json_array_get(items, i), "name"));
        buffer_add(out, ":", 2);
    }
}

void plain_expect(struct plain *plain, const json_t *header)
{
    static const char *const targets[] = {"pid", "cgroup", "job", "system"};
    const json_t *events = json_object_get(header, "events");
    const json_t *formulas = json_object_get(header, "formulas");
    struct buffer *out = &plain->pieces;
    buffer_clear(out);
    buffer_add_text(out, RECORD_ENVELOPE "{\"type\":\"sample\",\"watch\":");
    json_add_text(out, json_get_text(header, "watch"));
    buffer_add(out, ",\"seq\":", sizeof(",\"seq\":"));
    for (size_t i = 0; i < ARRAY_SIZE(targets); i++) {
        if (!json_object_get(header, targets[i]))
            continue;
        buffer_printf(out, ",\"%s\":", targets[i]);
        json_add(out, json_object_get(header, targets[i]));
    }
    buffer_add(out, "", 1);
    add_keys(out, ",\"counts\":{", events);
    add_keys(out, "},\"metrics\":{", formulas);
    plain->sample.n_events = json_array_size(events);
    plain->sample.n_metrics = json_array_size(formulas);
    if (out->failed || plain->sample.n_events == 0 || plain->sample.n_events > EVENTS_MAX ||
        plain->sample.n_metrics > METRICS_MAX)
        buffer_clear(out);
}

static inline bool take_text(struct cursor *cursor, const char *text)
{
    size_t size = strlen(text);
    if ((size_t)(cursor->end - cursor->at) < size || memcmp(cursor->at, text, size) != 0)
        return false;
    cursor->at += size;
    return true;
}

static bool take_piece(struct cursor *cursor)
{
    const char *start = cursor->at;
    bool taken = take_text(cursor, cursor->piece);
    cursor->piece += cursor->at - start + 1;
    return taken;
}

static size_t take_digits(struct cursor *cursor, uint64_t *value)
{
    const char *start = cursor->at, *at = start;
    uint64_t sum = 0;
    for (; at < cursor->end && *at >= '0' && *at <= '9'; at++)
        sum = sum * 10 + (uint64_t)(*at - '0');
    cursor->at = at;
    *value = sum;
    return (size_t)(at - start);
}

static bool take_integer(struct cursor *cursor, struct plain_number *number)
{
    number->text = cursor->at;
    number->size = take_digits(cursor, &number->value);
    return number->size == 1 ||
           (number->size > 1 && number->size <= DIGITS_MAX && *number->text != '0');
}

static bool take_value(struct cursor *cursor, struct plain_number *number, bool is_metric)
{
    if (take_text(cursor, "null")) {
        *number = (struct plain_number){0};
        return true;
    }
    uint64_t fraction;
    if (!take_integer(cursor, number) ||
        (is_metric && take_text(cursor, ".") && take_digits(cursor, &fraction) == 0))
        return false;
    number->size = (size_t)(cursor->at - number->text);
    return true;
}

bool plain_parse(struct plain *plain, const char *line, size_t size)
{
    struct plain_sample *sample = &plain->sample;
    struct cursor cursor = {line, line + size, plain->pieces.data};
    sample->cpu = (struct plain_number){0};
    bool good = plain->pieces.size > 0 && take_piece(&cursor) &&
                take_integer(&cursor, &sample->seq) && take_piece(&cursor) &&
                (!take_text(&cursor, ",\"cpu\":") || take_integer(&cursor, &sample->cpu)) &&
                take_text(&cursor, ",\"time_us\":") && take_integer(&cursor, &sample->time_us) &&
                take_text(&cursor, ",\"dt_ns\":") && take_integer(&cursor, &sample->dt_ns);
    for (size_t i = 0; good && i < sample->n_events + sample->n_metrics; i++)
        good =
            take_piece(&cursor) && take_value(&cursor, &sample->values[i], i >= sample->n_events);
    if (!good || !take_text(&cursor, "}}}") || cursor.at != cursor.end)
        return false;
    sample->text = line + strlen(RECORD_ENVELOPE);
    sample->size = size - strlen(RECORD_ENVELOPE "}");
    return true;
}

void plain_count(struct plain *plain, const struct digest *digest)
{
    const struct plain_sample *sample = &plain->sample;
    uint64_t previous_us = plain->n++ > 0 ? plain->time_us : digest->time_us;
    if (sample->cpu.size == 0 || sample->time_us.value != previous_us)
        plain->elapsed_ns += sample->dt_ns.value;
    plain->seq = sample->seq.value;
    plain->time_us = sample->time_us.value;
    for (size_t e = 0; e < sample->n_events; e++) {
        if (sample->values[e].size == 0)
            continue;
        plain->sums[e].count += sample->values[e].value;
        plain->sums[e].span_ns += sample->dt_ns.value;
        plain->sums[e].known = true;
    }
}

void plain_settle(struct plain *plain, struct digest *digest)
{
    if (plain->n == 0)
        return;
    const json_t *events = json_object_get(digest->header, "events");
    for (size_t e = 0; e < plain->sample.n_events; e++)
        if (plain->sums[e].known)
            digest_add_count(digest, json_get_text(json_array_get(events, e), "name"),
                             plain->sums[e].count, plain->sums[e].span_ns);
    memset(plain->sums, 0, plain->sample.n_events * sizeof(*plain->sums));
    digest->seq = plain->seq;
    digest->time_us = plain->time_us;
    digest->elapsed_ns += plain->elapsed_ns;
    plain->n = plain->elapsed_ns = 0;
}
