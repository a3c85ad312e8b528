/* The targets that are linked with hpcd's code. */
#pragma once

#include "tests/fuzz/fuzz.h"

extern const struct target target_config, target_events, target_formulas, target_regions,
    target_requests, target_schedules, target_state;
