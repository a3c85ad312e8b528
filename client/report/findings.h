/* What a run's numbers suggest that its owner should change.
 *
 * A check looks only at the nodes where its numbers are known, and sound or bounded so that they
 * can prove a finding. If those are too few it makes none, and says why. It passes only on sound
 * numbers from every node. */
#pragma once

#include "client/report/nodes.h"
#include "client/report/thresholds.h"

/* The name of each finding there is, and then NULL. */
const char *findings_name(size_t index);
/* Adds `findings`, `passed`, `unchecked` and `suggest` to the report. */
void findings_add(json_t *report, const struct nodes *nodes, const struct thresholds *thresholds);
