/* Writes JSON straight into a buffer, with no tree in between.
 *
 * Each call appends one member, or with a NULL key one element. It starts with a comma unless it is
 * the first in its object or array, so members that are written to an empty buffer can be added to
 * an object later. A key is a literal that needs no escape; for any other, call json_write_key()
 * and then write the value with a NULL key. */
#pragma once

#include "util/json.h"

/* `bracket` is '{' or '['. With a NULL key at the start of a line, it begins a document. */
void json_write_open(struct buffer *out, const char *key, char bracket);
void json_write_close(struct buffer *out, char bracket);
void json_write_key(struct buffer *out, const char *key);

void json_write_u64(struct buffer *out, const char *key, uint64_t value);
void json_write_i64(struct buffer *out, const char *key, int64_t value);
void json_write_bool(struct buffer *out, const char *key, bool value);
/* Any bytes; NULL is null. */
void json_write_text(struct buffer *out, const char *key, const char *text);
void json_write_cpuset(struct buffer *out, const char *key, const struct cpuset *set);
/* For a value that is encoded already, such as "null". */
void json_write_raw(struct buffer *out, const char *key, const char *json);
/* Takes the value. */
void json_write_value(struct buffer *out, const char *key, json_t *value);
