/* What hpcd and hpcctl do when an allocation fails: they wait for the memory, and end if none
 * comes.
 *
 * Going on without the memory is not safe. jansson leaves out a member that it could not allocate,
 * and libc and libsystemd fail in ways that look like an absent file or a quiet timer. So the
 * allocator itself is wrapped, for the libraries too. Only those two programs link memory.c; the
 * code that they share with libhpcd still checks for NULL. */
#pragma once

#include "util/macro.h"

/* Each program defines it. */
extern struct memory_policy {
    const char *waiting, *ending; /* whole lines */
    /* There is no wait for a block of 1 GiB or more. This gives NULL for one, in place of ending.
     */
    bool refuses_huge;
    /* NULL, or what follows `ending`. It must not allocate, and may exit with a status of its own.
     */
    void (*before_end)(void);
} memory_policy;

/* The usual ways to say something allocate. */
static inline void memory_say(const char *line)
{
    (void)!write(STDERR_FILENO, line, strlen(line));
}
