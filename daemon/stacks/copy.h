/* The kernel's copies of a sampled thread's registers and stack. The daemon only passes them on,
 * and only to the client that asked for the watch. */
#pragma once

#include <linux/perf_event.h>

#include "record/stack_copy.h"
#include "util/buffer.h"

/* Asks for them after the chain. */
void copy_request(struct perf_event_attr *attr, size_t size);
/* The sample's last word is then the address of the instruction that it is for. */
void copy_request_address(struct perf_event_attr *attr);
/* Appends the member `copy`, from what follows a sample's chain; or nothing, for a task that has no
 * 64-bit user mode. */
void copy_encode(struct buffer *out, const uint64_t *word, const uint64_t *end);
