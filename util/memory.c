#include "util/memory.h"

#include <dlfcn.h>
#include <stdatomic.h>

#include "util/clock.h"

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
#define HUGE_SIZE ((size_t)1 << 30)

/* A sanitizer allocates before it is ready to check anything. */
#define EARLY __attribute__((no_sanitize("address", "undefined")))
#define EXPORTED __attribute__((used, visibility("default"))) EARLY

#ifdef __SANITIZE_ADDRESS__
/* The leak check passes over the loader's own memory only if the loader calls it directly. */
const char *__lsan_default_suppressions(void);
EXPORTED const char *__lsan_default_suppressions(void)
{
    return "leak:ld-linux";
}
#endif

/* The allocator that this file hides, which need not be libc's. */
#define NEXT(name)                               \
    ({                                           \
        static void *_Atomic found;              \
        if (!found)                              \
            found = dlsym(RTLD_NEXT, #name);     \
        (__typeof__(name) *)atomic_load(&found); \
    })

/* Returns whether to try again. */
static bool wait_for_memory(size_t n, size_t size, unsigned tries)
{
    static _Atomic uint64_t quiet_until_ns;
    bool huge = n > 0 && size >= HUGE_SIZE / n;
    if (n == 0 || size == 0 || (huge && memory_policy.refuses_huge))
        return false;
    if (huge || tries >= TRIES) {
        memory_say(memory_policy.ending);
        if (memory_policy.before_end)
            memory_policy.before_end();
        _exit(EXIT_FAILURE);
    }
    if (monotonic_ns() >= quiet_until_ns) {
        quiet_until_ns = monotonic_ns() + QUIET_NS;
        memory_say(memory_policy.waiting);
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
