/* A kernel is a piece of work whose counts are known. It is made of equal turns. */
#pragma once

#include "client/selftest/loops.h"
#include "util/cpuset.h"

/* A kernel's memory, and how far it has got. */
struct workspace {
    const struct kernel *kernel;
    const struct cpuset *cpus; /* that it may move to */
    char *memory;
    size_t size;
    size_t position;
    void *pointer;
};

struct kernel {
    const char *name; /* at most 15 bytes, since its process is named so while it runs */
    void (*run)(struct workspace *space, uint64_t turns);
    uint64_t turns; /* or 0 for one on each CPU */
    double work;    /* in a turn: the loads, bytes or FLOP that checks reckon in */
    enum {
        MEMORY_NONE,
        MEMORY_PAGE,
        MEMORY_L1,    /* fits any first-level cache */
        MEMORY_L2,    /* fits any second-level cache, and no first */
        MEMORY_DRAM,  /* several times the last level, in huge pages if there are any */
        MEMORY_PAGES, /* more small pages than any TLB holds */
    } memory;
    int (*prepare)(struct workspace *space); /* or NULL */
    bool portable;                           /* it needs none of the loops */
    bool moves;                              /* it needs two CPUs */
    struct flop_loop flops;
};

extern const struct kernel kernel_faults, kernel_calls, kernel_naps, kernel_hops;
extern const struct kernel kernel_loop, kernel_steady, kernel_long, kernel_tour, kernel_chain,
    kernel_guess;
extern const struct kernel kernel_chase_l1, kernel_chase_l2, kernel_chase_dram, kernel_chase_pages,
    kernel_store_pages, kernel_code_pages, kernel_read_dram, kernel_write_dram;

/* Those that this CPU can run, with the fastest of each precision last. */
size_t kernels_of_flops(struct kernel list[static FLOP_LOOPS_MAX]);

/* The memory that it needs on each of `cpus`, if it runs on them all at once. */
size_t kernel_memory(const struct kernel *kernel, const struct cpuset *cpus);
/* Maps and fills `size` bytes, for as long as the process lives. */
int workspace_prepare(struct workspace *space);
