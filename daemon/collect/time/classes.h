/* What CPU time is divided into. The BPF programs include this too. */
#pragma once

#include <linux/types.h>

enum time_class {
    TIME_COMPUTING,
    TIME_KERNEL,
    TIME_MPI,
    TIME_OPENMP,
    TIME_GPU,
    TIME_UNKNOWN,
    TIME_CLASSES
};

enum cpu_mode {
    CPU_USER,
    CPU_SYSTEM,
    CPU_MODES
};

#define CODE_NAME_SIZE 32

/* A place in an executable mapping. All but the address is 0 if no file is mapped there. */
struct code_place {
    __u64 address;
    __u64 offset; /* in the file */
    __u64 inode;
    __u64 device;              /* as stat() gives it */
    char name[CODE_NAME_SIZE]; /* without its directory, and cut short if need be */
};

#define NAME_BEGINS(name, prefix)                                  \
    ({                                                             \
        unsigned differences_ = 0;                                 \
        for (unsigned i_ = 0; i_ < sizeof(prefix) - 1; i_++)       \
            differences_ |= (unsigned)((name)[i_] ^ (prefix)[i_]); \
        differences_ == 0;                                         \
    })

/* These libraries work for whoever calls them, as the vdso does. A sample in one is placed at its
 * caller: the first address on the stack that is in other code. The stack also has addresses left
 * from earlier calls, so that is sought only in so many words: enough for a function such as
 * memcpy, or for the few frames around a system call or the vdso. Only every second word can be a
 * return address: those that lie 8 bytes past a multiple of 16. */
#define CALLER_WORDS 4
#define CALLER_WORDS_DEEP 32

static inline int code_serves_caller(const char name[static CODE_NAME_SIZE])
{
    return NAME_BEGINS(name, "libc.") | NAME_BEGINS(name, "libc-") | NAME_BEGINS(name, "ld-") |
           NAME_BEGINS(name, "libpthread") | NAME_BEGINS(name, "libevent");
}

/* A 32-bit program has other numbers for its system calls. */
static inline int is_native_stack(__u64 address)
{
    return address >> 32 != 0;
}

/* Of a thread's registers or stack, to tell many calls from one that lasts. It is never 0. */
static inline __u32 mark_of(const __u64 *words, unsigned n)
{
    __u64 mark = 0;
    for (unsigned i = 0; i < n; i++)
        mark = (mark + words[i]) * 0x9e3779b97f4a7c15;
    return (__u32)(mark >> 32) | 1;
}
