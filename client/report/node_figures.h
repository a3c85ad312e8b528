/* What a run had of the things that a node counts as a whole: its network, and its energy. */
#pragma once

#include "client/report/measured.h"

/* The sum of the parts that are known, in microjoules. */
struct measured_figure nodes_energy(const struct nodes *nodes);
/* Adds `network` and `energy` to the report. */
void node_figures_add(json_t *report, const struct nodes *nodes);
