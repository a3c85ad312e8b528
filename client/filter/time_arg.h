/* A time as given to --since or --until. Some forms depend on when the log starts. */
#pragma once

#include "util/error.h"

struct time_arg {
    enum {
        TIME_ARG_FIXED,  /* `us` is wall time */
        TIME_ARG_OFFSET, /* `us` after the start */
        TIME_ARG_OF_DAY, /* `us` after midnight, by the local clock, on the day of the start */
    } kind;
    uint64_t us;
};

int time_arg_parse(const char *text, struct time_arg *time_arg, struct error *error);
uint64_t time_arg_resolve(const struct time_arg *time_arg, uint64_t start_us);
