/* What hpcd_last_error() returns: one text for each thread. */
#pragma once

#include "util/error.h"

/* Both return `code`, a negative errno. */
int failure_set(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));
int failure_take(int code, const struct error *error);
int failure_memory(void);
/* The other way: gives the latest failure to hpcctl, if `code` is negative. Returns `code`. */
int failure_give(int code, struct error *error);
