/* Scope-based clean-up and the few macros that every file wants. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#define ARRAY_SIZE(a) (sizeof(a) / sizeof((a)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CONTAINER_OF(p, type, member) ((type *)((char *)(p)-offsetof(type, member)))

#define PRINTF(f, a) __attribute__((format(printf, f, a)))
#define UNUSED __attribute__((unused))
#define CLEANUP(f) __attribute__((cleanup(f)))
#define AUTO_FREE CLEANUP(free_indirect)
#define AUTO_CLOSE CLEANUP(fd_close)

/* Defines NAME_indirect, for CLEANUP, from a destructor NAME. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type cannot have them */
#define DEFINE_CLEANUP(type, name)                   \
    static inline void name##_indirect(type *object) \
    {                                                \
        if (*object)                                 \
            name(*object);                           \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

/* Moves a pointer out of a variable that would clean it up. */
#define TAKE(p)                     \
    ({                              \
        __typeof__(p) taken_ = (p); \
        (p) = NULL;                 \
        taken_;                     \
    })

#define LIST_FOREACH_SAFE(item, head, link)         \
    for (__typeof__(item) next_ = LIST_FIRST(head); \
         ((item) = next_) && (next_ = LIST_NEXT(item, link), true);)
#define TAILQ_FOREACH_SAFE(item, head, link)         \
    for (__typeof__(item) next_ = TAILQ_FIRST(head); \
         ((item) = next_) && (next_ = TAILQ_NEXT(item, link), true);)

static inline void free_indirect(void *pointer)
{
    free(*(void **)pointer);
}

static inline void fd_close(int *fd)
{
    if (*fd < 0)
        return;
    int saved = errno;
    close(*fd);
    errno = saved;
    *fd = -1;
}

static inline int fd_take(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

/* errno in the project's convention. Never 0, so that a failure cannot pass for success. */
static inline int negative_errno(void)
{
    int r = -errno;
    return r < 0 ? r : -EIO;
}

/* Whether a negative errno says that the process has run out of something. */
static inline bool is_shortage(int r)
{
    return r == -EMFILE || r == -ENFILE || r == -ENOMEM;
}

/* Like calloc, but NULL always means no memory, even for no items. */
static inline void *array_new(size_t n, size_t size)
{
    return calloc(n > 0 ? n : 1, size);
}

/* A hint only: any address will do. */
static inline void prefetch(const void *start, size_t size)
{
    size_t lead = (uintptr_t)start % 64;
    for (size_t at = 0; start && at < lead + MIN(size, 512); at += 64) {
        __builtin_prefetch((const char *)start + at - lead);
        __asm__ volatile(""); /* or GCC drops a loop that does nothing else */
    }
}

static inline bool streq(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

/* Returns the text after the prefix, or NULL if it does not start so. */
static inline const char *skip_prefix(const char *text, const char *prefix)
{
    size_t n = strlen(prefix);
    return strncmp(text, prefix, n) == 0 ? text + n : NULL;
}
