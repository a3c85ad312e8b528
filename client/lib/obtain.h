/* Gets counters on the calling thread: from the kernel, or from hpcd where the kernel refuses. */
#pragma once

#include "pmu/own.h"

/* Returns 1 if they came from hpcd, and otherwise 0. Free `own` even on failure. */
int obtain_counters(const char *events, const struct own_options *options, struct own *own,
                    struct error *error);
