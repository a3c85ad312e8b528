/* The system calls that work on a file as a whole, and not on its data: those that open, close,
 * create, examine, list, rename and remove. Their time grows with the number of files. */
#pragma once

#include "daemon/collect/time/classes.h"
#include "util/macro.h"

/* `call` is this architecture's number, or negative. */
bool is_file_call(long call);
/* For a thread that is blocked there. That in close() is writing the file's data. */
bool is_file_wait(long call);
/* Whether the place is in a function that makes one, of the same C library as the daemon's. */
bool is_file_function(const struct code_place *place);
/* The `file_wait` of a thread that is blocked, from /proc. */
uint32_t file_wait_of(pid_t pid, pid_t tid);
