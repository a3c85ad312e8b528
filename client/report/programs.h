/* A run's I/O, and what each of its programs used. */
#pragma once

#include "client/report/nodes.h"

/* Adds `io`, `programs` and `programs_sampled` to the report. */
void programs_add(json_t *report, const struct nodes *nodes);
