#include "tests/fuzz/targets.h"

const struct target *const targets[] = {
    &target_config,   &target_events,    &target_formulas, &target_node,   &target_regions,
    &target_requests, &target_schedules, &target_state,    &target_tables, NULL,
};
