/* The series that are about hpcd itself. */
#pragma once

#include "daemon/prometheus/endpoint.h"

void health_add(const struct endpoint *endpoint, struct buffer *out);
