/* Samples threads with no interrupt of its own.
 *
 * A BPF program notes where a thread is at the timer ticks that the kernel takes anyway, and keeps
 * the last few beside the thread. For a busy thread it skips all but about that many between two
 * looks. A look walks over the node's threads, and finds the files in which those addresses lie.
 * Nothing here needs to outlive the daemon. */
#pragma once

#include "daemon/collect/time/reading.h"

extern const struct time_sampler bpf_sampler;

/* It blocks, and comes before the first look. If it fails, the sampler serves no target. */
void bpf_sampler_start(void);
/* Why it failed, or NULL. */
const char *bpf_sampler_failure(void);
