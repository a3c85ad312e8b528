/* The series that are about hpcd itself. */
#pragma once

#include "util/buffer.h"

struct daemon;

void health_add(const struct daemon *daemon, struct buffer *out);
