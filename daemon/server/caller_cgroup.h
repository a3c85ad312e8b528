/* A cgroup's path as a client in another cgroup namespace means it, as in a container. */
#pragma once

#include "daemon/server/connection.h"

/* Gives the path that hpcd knows it by. A pattern's wildcards pass through. */
int caller_cgroup(const struct request *request, const char *path, struct buffer *result,
                  struct error *error);
