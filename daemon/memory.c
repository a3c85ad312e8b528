/* What hpcd does when an allocation fails: it waits for the memory, and if none comes it ends as in
 * a crash, from which the next daemon recovers exactly.
 *
 * Going on without the memory is not safe. jansson leaves out a member that it could not allocate,
 * and libc and libsystemd fail in ways that look like an absent file or a quiet timer. So the
 * allocator itself is wrapped, for the libraries too. Only hpcd links this file; the code that it
 * shares with clients and tests still checks for NULL. */
#include <dlfcn.h>
#include <stdatomic.h>

#include "util/clock.h"
#include "util/macro.h"

/* clang links its ASan into the program itself, and that allocator cannot be wrapped. */
#ifdef __clang__
#if __has_feature(address_sanitizer)
#define UNWRAPPED
#endif
#endif

#ifndef UNWRAPPED

#define PAUSE_NS (10 * NS_PER_MS)
#define TRIES 1000
#define QUIET_NS (60 * NS_PER_S)
/* hpcd needs no block of this size, so no input may make it wait or end by asking for one. */
#define HOPELESS_SIZE ((size_t)1 << 30)

/* A sanitizer allocates before it is ready to check anything. */
#define EARLY __attribute__((no_sanitize("address", "undefined")))
#define EXPORTED __attribute__((used, visibility("default"))) EARLY

/* The allocator that this file hides, which need not be libc's. */
#define NEXT(name)                               \
    ({                                           \
        static void *_Atomic found;              \
        if (!found)                              \
            found = dlsym(RTLD_NEXT, #name);     \
        (__typeof__(name) *)atomic_load(&found); \
    })

/* The journal's own functions allocate. */
static void say(const char *line)
{
    (void)!write(STDERR_FILENO, line, strlen(line));
}

/* Returns whether to try again. */
static bool wait_for_memory(size_t n, size_t size, unsigned tries)
{
    static _Atomic uint64_t quiet_until_ns;
    if (n == 0 || size == 0 || size >= HOPELESS_SIZE / n)
        return false;
    if (tries >= TRIES) {
        say("hpcd: still out of memory; ending, so that a new daemon can take over. See the node's "
            "vm.overcommit_memory, and hpcd's LimitAS (ulimit -v)\n");
        _exit(EXIT_FAILURE);
    }
    if (monotonic_ns() >= quiet_until_ns) {
        quiet_until_ns = monotonic_ns() + QUIET_NS;
        say("hpcd: out of memory; waiting for some, while the counters run on\n");
    }
    struct timespec pause = timespec_from_ns(PAUSE_NS);
    nanosleep(&pause, NULL);
    return true;
}

/* A wait that succeeds leaves no trace, even in errno. */
#define PERSIST(call, n, size)                                                                  \
    ({                                                                                          \
        int saved = errno;                                                                      \
        void *block;                                                                            \
        for (unsigned tries = 0; !(block = (call)) && wait_for_memory(n, size, tries); tries++) \
            errno = saved;                                                                      \
        block;                                                                                  \
    })

EXPORTED void *malloc(size_t size)
{
    return PERSIST(NEXT(malloc)(size), 1, size);
}

EXPORTED void *calloc(size_t nmemb, size_t size)
{
    /* Before glibc 2.34 dlsym() itself calls calloc(), and does without if that fails. */
    static _Thread_local volatile bool searching;
    if (searching)
        return NULL;
    searching = true;
    __typeof__(calloc) *next = NEXT(calloc);
    searching = false;
    return PERSIST(next(nmemb, size), nmemb, size);
}

EXPORTED void *realloc(void *ptr, size_t size)
{
    return PERSIST(NEXT(realloc)(ptr, size), 1, size);
}

#endif
