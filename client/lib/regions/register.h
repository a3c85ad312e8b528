/* Registers the process with the daemon, which gives it memory for its regions. */
#pragma once

#include "util/error.h"

/* Returns the memory's descriptor. It waits for two seconds at most. */
int region_register(struct error *error);
