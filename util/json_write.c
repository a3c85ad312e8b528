#include "util/json_write.h"

static void begin(struct buffer *out, const char *key)
{
    bool first = out->size > 0 && strchr("{[:", out->data[out->size - 1]);
    buffer_add_text(out, first ? "" : ",");
    if (!key)
        return;
    buffer_add_text(out, "\"");
    buffer_add_text(out, key);
    buffer_add_text(out, "\":");
}

void json_write_open(struct buffer *out, const char *key, char bracket)
{
    if (key || (out->size > 0 && out->data[out->size - 1] != '\n'))
        begin(out, key);
    buffer_add(out, &bracket, 1);
}

void json_write_close(struct buffer *out, char bracket)
{
    buffer_add(out, &bracket, 1);
}

void json_write_key(struct buffer *out, const char *key)
{
    json_write_text(out, NULL, key);
    buffer_add_text(out, ":");
}

/* It stops at INT64_MAX, as sums do. jansson would refuse the whole line for a larger number. */
void json_write_u64(struct buffer *out, const char *key, uint64_t value)
{
    begin(out, key);
    buffer_add_u64(out, MIN(value, INT64_MAX));
}

void json_write_i64(struct buffer *out, const char *key, int64_t value)
{
    json_write_raw(out, key, value < 0 ? "-" : "");
    buffer_add_u64(out, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

void json_write_bool(struct buffer *out, const char *key, bool value)
{
    json_write_raw(out, key, value ? "true" : "false");
}

void json_write_text(struct buffer *out, const char *key, const char *text)
{
    const char *c = text;
    while (c && *c >= ' ' && *c <= '~' && *c != '"' && *c != '\\')
        c++;
    /* Most text needs no escape, and so no allocation. */
    if (!c || *c) {
        json_write_value(out, key, text ? json_text(text) : json_null());
        return;
    }
    json_write_raw(out, key, "\"");
    buffer_add(out, text, (size_t)(c - text));
    buffer_add_text(out, "\"");
}

void json_write_cpuset(struct buffer *out, const char *key, const struct cpuset *set)
{
    json_write_raw(out, key, "\"");
    cpuset_format(set, out);
    buffer_add_text(out, "\"");
}

void json_write_raw(struct buffer *out, const char *key, const char *json)
{
    begin(out, key);
    buffer_add_text(out, json);
}

void json_write_value(struct buffer *out, const char *key, json_t *value)
{
    begin(out, key);
    json_add(out, value);
    json_decref(value);
}
