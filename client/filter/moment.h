/* A time as given to --since or --until. Some forms depend on when the log starts. */
#pragma once

#include "util/error.h"

struct moment {
    enum {
        MOMENT_FIXED,  /* `us` is wall time */
        MOMENT_OFFSET, /* `us` after the start */
        MOMENT_OF_DAY, /* `us` after midnight, by the local clock, on the day of the start */
    } kind;
    uint64_t us;
};

int moment_parse(const char *text, struct moment *moment, struct error *error);
uint64_t moment_resolve(const struct moment *moment, uint64_t start_us);
