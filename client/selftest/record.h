/* The node's own record of its self-tests, which pmu/failed.h reads. */
#pragma once

#include "client/selftest/node.h"

/* The events that those checks' results blame, each with its "check". */
json_t *record_blamed(const json_t *results);
/* A run's report, with what still holds of the `earlier` record, which may be NULL: the failures
 * that it has not cleared, and the ceilings unless it has better ones for the whole node. */
json_t *record_merge(const json_t *report, const json_t *earlier, const struct node *node);
int record_write(const json_t *record, struct error *error);
