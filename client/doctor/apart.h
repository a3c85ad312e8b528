/* Work that may hang on a file server. It is done in a process of its own, which is left behind. */
#pragma once

#include "util/error.h"
#include "util/json.h"

typedef json_t *apart_work(const void *context);

/* Returns a copy of the work's result, of up to 1 MiB; or NULL, with the reason in `error`. */
json_t *run_apart(apart_work *work, const void *context, uint64_t patience_ns, struct error *error);
