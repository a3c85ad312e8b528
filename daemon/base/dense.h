/* Memory for what every tick touches, side by side and aligned to cache lines.
 *
 * From malloc(), such objects lie among everything else that a job has, each on a page of its own,
 * and in a virtual machine finding a page costs several cache misses. Only the loop may use
 * this. What is freed is used again, and is never given back. */
#pragma once

#include <stddef.h>

/* Zeroed. */
void *dense_alloc(size_t size);
void dense_free(void *object);
