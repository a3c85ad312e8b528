/* Finds a thread's callers in a copy of its stack, so that a program needs no frame pointers. */
#pragma once

#include "client/report/address_space.h"

/* Appends the stack record with the chain that the copy gives, and with `whole`, which says whether
 * that reaches the start of the thread. Where the copy ends too soon and the record's own chain
 * goes on, that is used, and `whole` is left out. The record's `copy` always is. */
void unwind_copy(struct address_space *space, const struct log_record *stack,
                 const struct stack_copy *copy, struct buffer *out);
/* The same, from the copy that the record has. */
void unwind_record(struct address_space *space, const struct log_record *stack, struct buffer *out);
