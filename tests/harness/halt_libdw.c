/* Preloaded into hpcctl, this stops whichever process first calls on elfutils, so that a test can
 * look at its rights. */
#include <signal.h>
#include <stddef.h>

void *dwfl_begin(const void *callbacks);

void *dwfl_begin(const void *callbacks)
{
    (void)callbacks;
    raise(SIGSTOP);
    return NULL;
}
