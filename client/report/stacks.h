/* hpcctl report --folded, --functions and --libraries. */
#pragma once

#include "client/render/render.h"
#include "record/inputs.h"

/* `params` has the options: folded, libraries, offsets, per_rank, rank, watch, job and event. A
 * `path` of NULL is stdout. */
int report_stacks(const json_t *params, struct log_inputs *inputs, const struct format *format,
                  const char *path, struct error *error);
