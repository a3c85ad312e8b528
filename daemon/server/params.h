/* Named parameters. A method lists those it takes, and the table's check comes before the method,
 * which can therefore read them with plain getters. */
#pragma once

#include "daemon/watch/watch.h"

enum param_type {
    PARAM_STRING,
    PARAM_COUNT, /* an integer from 0 up */
    PARAM_BOOL,
    PARAM_OBJECT,
    PARAM_STRINGS, /* a string, or an array of them */
};

struct param {
    const char *name;
    enum param_type type;
    bool required;
};

/* `known` ends with a row that has no name. A null value counts as absent, and is removed. */
int params_check(json_t *params, const struct param *known, struct error *error);

struct counting {
    struct buffer events;
    enum event_mode mode;
    struct watch_options options; /* its CPUs point to those below */
    struct cpuset cpus;
};

/* `counting` comes with the defaults for mode and interval, and `events` is the default list. */
int params_counting(const json_t *params, const char *events, const struct cpuset *online,
                    struct counting *counting, struct error *error);
