/* Tells the watches which kinds of attachment there are. */
#pragma once

#include "daemon/regions/programs.h"
#include "daemon/watch/watch.h"

void attachments_register(struct watches *watches, struct programs *programs);
