#include "util/json.h"

#include "util/text.h"

json_t *json_text(const char *text)
{
    AUTO_BUFFER struct buffer clean = {0};
    text_add_utf8(&clean, text);
    return clean.failed ? NULL : json_string(buffer_text(&clean));
}

json_t *json_u64(uint64_t value)
{
    return json_integer((json_int_t)value);
}

json_t *json_cpuset(const struct cpuset *set)
{
    AUTO_BUFFER struct buffer text = {0};
    cpuset_format(set, &text);
    return text.failed ? NULL : json_string(buffer_text(&text));
}

const char *json_get_string(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

const char *json_get_text(const json_t *object, const char *key)
{
    return json_get_string(object, key) ?: "";
}

uint64_t json_get_u64(const json_t *object, const char *key)
{
    json_int_t value = json_integer_value(json_object_get(object, key));
    return value > 0 ? (uint64_t)value : 0;
}

bool json_get_bool(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

int64_t json_at(const json_t *array, size_t index)
{
    return json_integer_value(json_array_get(array, index));
}

bool json_has_text(const json_t *array, const char *text)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (streq(json_string_value(json_array_get(array, i)) ?: "", text))
            return true;
    return false;
}

void json_append_once(json_t *array, const char *text, size_t limit)
{
    json_auto_t *item = text ? json_text(text) : NULL;
    if (item && json_array_size(array) < limit && !json_has_text(array, json_string_value(item)))
        json_array_append(array, item);
}

json_t *json_find(const json_t *array, const char *key, const char *text)
{
    size_t i;
    json_t *item;
    json_array_foreach(array, i, item)
        if (streq(json_get_text(item, key), text))
            return item;
    return NULL;
}

static int append(const char *bytes, size_t n, void *out)
{
    buffer_add(out, bytes, n);
    return 0;
}

void json_add(struct buffer *out, const json_t *value)
{
    /* At 15 digits a decimal fraction such as 0.1 prints as it was read. */
    size_t flags = JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15);
    if (json_dump_callback(value, append, out, flags) < 0)
        out->failed = true;
}

void json_add_text(struct buffer *out, const char *text)
{
    json_auto_t *value = json_text(text);
    json_add(out, value);
}

void json_add_members(struct buffer *out, const json_t *object)
{
    size_t start = out->size;
    json_add(out, object);
    if (out->failed)
        return;
    out->data[start] = ',';
    out->size = json_object_size(object) > 0 ? out->size - 1 : start;
}
