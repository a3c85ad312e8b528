/* Copies a live thread's registers and stack.
 *
 * A child process does that, and has a time limit. It stops a thread by PTRACE_INTERRUPT, which
 * sends no signal, so the kernel lets the thread go on however the child ends. */
#pragma once

#include <sys/types.h>

#include "record/stack_copy.h"

#define SNAPSHOT_WORDS (((size_t)1 << 20) / sizeof(uint64_t))

struct snapshot {
    int result;
    struct stack_copy copy;
    uint64_t words[SNAPSHOT_WORDS];
};

/* In memory that a child shares. NULL with errno set on failure. */
struct snapshot *snapshot_new(void);
void snapshot_free(struct snapshot *snapshot);

/* Unless it `stops` the thread, it gets only the stack pointer and the program counter, and -EBUSY
 * for a thread that is running. -ETIMEDOUT if the thread does not stop, or its memory hangs. */
int snapshot_take(struct snapshot *snapshot, pid_t tid, bool stops);
