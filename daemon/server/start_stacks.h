/* The part of watch.start that asks for stacks: their parameters, who may have them, and opening.
 */
#pragma once

#include "daemon/server/connection.h"
#include "daemon/server/params.h"
#include "daemon/stacks/stacks.h"

/* Gets the stacks, or NULL and the error. */
typedef void stacks_callback(struct stacks *stacks, const struct error *error, void *context);

/* `scope` is NULL for a job. It and `counting` must last until the call back, which comes from the
 * loop. Returns 1 if there will be one, and 0 if the request asks for no stacks. */
int start_stacks(struct request *request, struct scope *scope, const struct counting *counting,
                 stacks_callback *callback, void *context, struct error *error);
