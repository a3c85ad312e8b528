/* Prometheus's text format, version 0.0.4. */
#pragma once

#include "util/buffer.h"

#define EXPOSITION_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* The HELP and TYPE lines. A name that ends in _total is a counter's, and any other a gauge's. */
void exposition_add_family(struct buffer *out, const char *name, const char *help);

/* A label's value, in its quotes. Bytes that a terminal would obey, and those that are not UTF-8,
 * become \xNN. So does a backslash that would read as the start of such a form, and therefore
 * different texts always give different values. */
void exposition_add_quoted(struct buffer *out, const char *text);

/* These end a sample's line with its value. */
void exposition_end_count(struct buffer *out, uint64_t value);
/* value / 10^places, exactly. */
void exposition_end_decimal(struct buffer *out, uint64_t value, unsigned places);
void exposition_end_real(struct buffer *out, double value);

#define NS_PLACES 9
#define US_PLACES 6
