/* Writes to the ring of a watch with stacks. A record is well formed, as the kernel's are, but
 * holds whatever names, paths and addresses a program could give it. */
#pragma once

#include "util/json.h"

/* A counter that takes stacks has been given the ring of descriptor `fd`. -1 forgets it. */
void ring_choose(int fd, int counter);
/* From {"ring":TYPE,"misc":N,"pid":N,"tid":N,"words":[N...],"text":"..."}. A sample may
 * have "copy" too, with the words that follow its chain. */
void ring_write(const json_t *description);
