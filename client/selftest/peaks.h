/* Measures the roofline's ceilings, with one runner on each core. It needs a clock and no counter.
 */
#pragma once

#include "client/selftest/node.h"

/* Gives them as record/ceilings.h describes, for the CPUs that this process may use. */
int peaks_measure(const struct node *node, json_t **ceilings, struct error *error);
