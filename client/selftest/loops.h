/* The loops that are written in assembly, so that no compiler changes what they count. Each takes
 * at least one turn. On a CPU that has no file here, `loops` is all zeros. */
#pragma once

#include "util/macro.h"

#define CHASE_LOADS 16 /* in a turn */
#define CHAIN_ADDS 100

struct flop_loop {
    const char *name;
    void (*run)(uint64_t turns);
    bool single;    /* precision */
    unsigned flops; /* in a turn */
};

#define FLOP_LOOPS_MAX 8

extern const struct loops {
    /* Four instructions a turn, of which one is a branch that is easy to predict. */
    void (*plain)(uint64_t turns);
    /* CHAIN_ADDS additions, each of which waits a cycle for the one before. */
    void (*chain)(uint64_t turns);
    /* Two branches, of which one depends on a random bit. */
    void (*guess)(uint64_t turns);
    /* Follows pointers, and returns the last. */
    void *(*chase)(void *start, uint64_t turns);
    /* One load from each 64 bytes. The size is a multiple of 256. */
    void (*read)(const char *start, size_t size);
    /* Gives those that this CPU can run, with the fastest of each precision last. */
    size_t (*list_flops)(struct flop_loop list[static FLOP_LOOPS_MAX]);
    /* The clock that ref-cycles keeps pace with, or NULL. */
    uint64_t (*reference_ticks)(void);
    uint32_t return_code; /* a function that does nothing */
} loops;
