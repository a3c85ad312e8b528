/* Calls a function on a thread of its own, for reading a process's mappings or environment. That
 * waits for the process's lock on its memory, which a user can keep for as long as they like, so a
 * thread that serves several users must not do it. */
#pragma once

#include "daemon/base/user.h"

struct side_call;

/* It takes `argument`, which `release` frees in the end. NULL if too many are under way: there is
 * one limit for admins' watches, which include jobs, and one for users'. */
struct side_call *side_call_start(const struct user *user, void (*function)(void *argument),
                                  void *argument, void (*release)(void *argument));
/* The argument, once the function has returned; or NULL if that takes longer, or `call` is NULL. */
void *side_call_wait(struct side_call *call, uint64_t patience_ns);
/* It does not wait. */
void side_call_free(struct side_call *call);
