/* The connection to hpcd-gpu, for the collector's thread. It goes to the socket that
 * HPCD_GPU_SOCKET names. Without that, hpcd starts the program itself, but never a second while the
 * first is there. */
#pragma once

#include "util/json.h"

/* Returns the answer to that line, or NULL and a reason that lasts for ever. */
json_t *gpu_helper_ask(const struct buffer *request, const char **why);
