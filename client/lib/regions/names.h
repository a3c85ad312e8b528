/* A process's region names and their numbers. They are never forgotten, and a fork keeps them.
 * Finding one takes no lock; adding one needs the process's. */
#pragma once

#include "proto/regions.h"

size_t region_names_count(void);
/* For a number below the count. */
const char *region_names_text(size_t region);
bool region_names_is_wall_only(size_t region);

/* -ENOENT if there is no such name. */
int region_names_find(const char *name);
/* The name must be new, and fit. -ENOSPC or -ENOMEM on failure. */
int region_names_add(const char *name, bool wall_only);
