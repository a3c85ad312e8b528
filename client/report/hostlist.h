/* A scheduler's list of hosts, as in "login,n[01-03,7],r[1-2]n[1-4]". */
#pragma once

#include "util/json.h"

#define HOSTLIST_MAX 100000

/* A new array of their names; or NULL if it is no such list, or has too many. */
json_t *hostlist_expand(const char *list);
