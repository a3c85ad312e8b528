/* What jansson leaves out. Getters take NULL and values of the wrong type. */
#pragma once

#include <jansson.h>

#include "util/buffer.h"
#include "util/cpuset.h"

/* A string from any bytes; jansson would refuse invalid UTF-8. */
json_t *json_text(const char *text);
json_t *json_u64(uint64_t value);
json_t *json_cpuset(const struct cpuset *set);

/* NULL if the key holds no string. */
const char *json_get_string(const json_t *object, const char *key);
/* "" if the key holds no string. */
const char *json_get_text(const json_t *object, const char *key);
/* 0 if the key holds no integer, or a negative one. */
uint64_t json_get_u64(const json_t *object, const char *key);
bool json_get_bool(const json_t *object, const char *key);
/* 0 if the array has no integer there. */
int64_t json_at(const json_t *array, size_t index);
bool json_has_text(const json_t *array, const char *text);
/* Appends json_text(), unless `text` is NULL, or the array has it or has `limit` items. */
void json_append_once(json_t *array, const char *text, size_t limit);
/* The first object in the array whose `key` holds that text, or NULL. */
json_t *json_find(const json_t *array, const char *key, const char *text);

/* Appends the compact encoding. A NULL value, as a failed allocation leaves, fails the buffer. */
void json_add(struct buffer *out, const json_t *value);
/* Appends `text` as a JSON string. */
void json_add_text(struct buffer *out, const char *text);
/* Appends a non-empty object's members, each after a comma, without the braces. */
void json_add_members(struct buffer *out, const json_t *object);
