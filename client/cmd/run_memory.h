#pragma once

#include <sys/resource.h>

#include "util/json.h"

/* A daemon without BPF sees no process end, so it misses what a command needed after the last look.
 * This raises the summary's figure by what wait4() has told the command's parent. */
void run_memory_refine(json_t *summary, const struct rusage *usage);
