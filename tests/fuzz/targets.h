/* The targets that are linked with hpcd's code. */
#pragma once

#include "pmu/list.h"
#include "tests/fuzz/fuzz.h"

extern const struct target target_config, target_events, target_formulas, target_node,
    target_regions, target_requests, target_schedules, target_state, target_tables;

/* A restart rebuilds a watch from its list and the definitions that it saved: events.c */
void expect_restorable(const char *text, enum event_mode mode, struct event_list *list);
