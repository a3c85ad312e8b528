/* What is known of the name that each thread of a stream has now.
 *
 * A name is matched when it is taken, and only the outcome is kept: four bits for each thread id.
 * So a stream needs 2 MiB at the very most, however many tasks come and go. Nothing is forgotten at
 * an exit, since a process outlives its first thread and samples can trail the exit. */
#pragma once

#include "util/macro.h"

enum {
    NAME_KNOWN = 1 << 0,
    NAME_AS_PROCESS = 1 << 1, /* it matches -P */
    NAME_AS_THREAD = 1 << 2,  /* it matches -T */
};

/* All zeros to begin with. */
struct names {
    uint8_t **pages;
};

unsigned names_get(const struct names *names, uint64_t tid);
void names_set(struct names *names, uint64_t tid, unsigned bits);
void names_free(struct names *names);
