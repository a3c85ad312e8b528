/* A record's formulas, made ready to be worked out again. */
#pragma once

#include "record/formula.h"
#include "record/limits.h"
#include "util/json.h"

struct metrics {
    size_t n;
    const char *names[METRICS_MAX]; /* borrowed from the record */
    struct formula formulas[METRICS_MAX];
};

/* The formulas' inputs become indexes into `events`. One that cannot be understood is left out, and
 * so is one that holds only for a whole node. */
int metrics_compile(const json_t *record, const char *const *events, size_t n_events,
                    struct metrics *metrics);
void metrics_free(struct metrics *metrics);
