#include "client/selftest/kernels.h"

#include <sys/mman.h>

#include "client/selftest/node.h"
#include "util/clock.h"

#define MIB ((size_t)1 << 20)
/* Two lines apart, since some CPUs fetch a line's neighbour with it; and A64FX has lines of 256. */
#define CHASE_STRIDE 256
#define TOUR_TURNS 1000000

static size_t page_size(void)
{
    return (size_t)getpagesize();
}

/* Goes through all the numbers below n, a power of two, in an order that no prefetcher follows. */
static size_t scatter(size_t i, size_t n)
{
    return (i * 1664525 + 1013904223) & (n - 1);
}

/* Each page's is on another line, so that they do not crowd one set of a cache. */
static char *place_in_page(const struct workspace *space, size_t page)
{
    return space->memory + page * page_size() + page % 61 * 64;
}

static char *next_page(struct workspace *space)
{
    space->position = scatter(space->position, space->size / page_size());
    return place_in_page(space, space->position);
}

static char *next_mebibyte(struct workspace *space)
{
    space->position = (space->position + 1) % (space->size / MIB);
    return space->memory + space->position * MIB;
}

static void next_cpu(struct workspace *space)
{
    int cpu = cpuset_next(space->cpus, (int)space->position);
    space->position = (size_t)(cpu >= 0 ? cpu : cpuset_next(space->cpus, -1));
    node_pin((int)space->position);
}

static int link_lines(struct workspace *space)
{
    size_t n = space->size / CHASE_STRIDE;
    for (size_t i = 0; i < n; i++)
        *(void **)(space->memory + i * CHASE_STRIDE) = space->memory + scatter(i, n) * CHASE_STRIDE;
    space->pointer = space->memory;
    return 0;
}

static int link_pages(struct workspace *space)
{
    size_t n = space->size / page_size();
    for (size_t i = 0; i < n; i++)
        *(void **)place_in_page(space, i) = place_in_page(space, scatter(i, n));
    space->pointer = space->memory;
    return 0;
}

static int write_code(struct workspace *space)
{
    for (size_t i = 0; i < space->size / page_size(); i++) {
        char *code = place_in_page(space, i);
        memcpy(code, &loops.return_code, sizeof(loops.return_code));
        __builtin___clear_cache(code, code + sizeof(loops.return_code));
    }
    return mprotect(space->memory, space->size, PROT_READ | PROT_EXEC) < 0 ? negative_errno() : 0;
}

static void run_faults(struct workspace *space, uint64_t turns)
{
    while (turns-- > 0) {
        madvise(space->memory, space->size, MADV_DONTNEED);
        *(volatile char *)space->memory = 1;
    }
}

static void run_calls(UNUSED struct workspace *space, uint64_t turns)
{
    while (turns-- > 0)
        getppid();
}

static void run_naps(UNUSED struct workspace *space, uint64_t turns)
{
    while (turns-- > 0)
        nanosleep(&(struct timespec){.tv_nsec = 200 * NS_PER_US}, NULL);
}

static void run_hops(struct workspace *space, uint64_t turns)
{
    while (turns-- > 0)
        next_cpu(space);
}

static void run_tour(struct workspace *space, uint64_t turns)
{
    while (turns-- > 0) {
        next_cpu(space);
        loops.plain(TOUR_TURNS);
    }
}

static void run_plain(UNUSED struct workspace *space, uint64_t turns)
{
    loops.plain(turns);
}

static void run_chain(UNUSED struct workspace *space, uint64_t turns)
{
    loops.chain(turns);
}

static void run_guess(UNUSED struct workspace *space, uint64_t turns)
{
    loops.guess(turns);
}

static void run_flops(struct workspace *space, uint64_t turns)
{
    space->kernel->flops.run(turns);
}

static void run_chase(struct workspace *space, uint64_t turns)
{
    space->pointer = loops.chase(space->pointer, turns);
}

static void run_stores(struct workspace *space, uint64_t turns)
{
    while (turns-- > 0)
        *(volatile char *)next_page(space) = 1;
}

static void run_code(struct workspace *space, uint64_t turns)
{
    while (turns-- > 0)
        ((void (*)(void))(void *)next_page(space))();
}

static void run_read(struct workspace *space, uint64_t turns)
{
    while (turns-- > 0)
        loops.read(next_mebibyte(space), MIB);
}

static void run_write(struct workspace *space, uint64_t turns)
{
    while (turns-- > 0)
        memset(next_mebibyte(space), 2, MIB);
}

#define KERNEL(id, ...) const struct kernel kernel_##id = {.name = #id, .run = __VA_ARGS__}

KERNEL(faults, run_faults, 10000, 1, MEMORY_PAGE, .portable = true);
KERNEL(calls, run_calls, 100000, 1, .portable = true);
KERNEL(naps, run_naps, 100, 1, .portable = true);
KERNEL(hops, run_hops, 20, 1, .portable = true, .moves = true);
KERNEL(loop, run_plain, 25000000, 1, MEMORY_NONE);
KERNEL(steady, run_plain, 500000000, 1, MEMORY_NONE);
KERNEL(long, run_plain, 1200000000, 1, MEMORY_NONE); /* over 2^32 instructions */
KERNEL(tour, run_tour, 0, TOUR_TURNS, .moves = true);
KERNEL(chain, run_chain, 1000000, CHAIN_ADDS, MEMORY_NONE);
KERNEL(guess, run_guess, 20000000, 1, MEMORY_NONE);
KERNEL(chase_l1, run_chase, 4000000, CHASE_LOADS, MEMORY_L1, .prepare = link_lines);
KERNEL(chase_l2, run_chase, 1500000, CHASE_LOADS, MEMORY_L2, .prepare = link_lines);
KERNEL(chase_dram, run_chase, 200000, CHASE_LOADS, MEMORY_DRAM, .prepare = link_lines);
KERNEL(chase_pages, run_chase, 200000, CHASE_LOADS, MEMORY_PAGES, .prepare = link_pages);
KERNEL(store_pages, run_stores, 4000000, 1, MEMORY_PAGES, .portable = true);
KERNEL(code_pages, run_code, 2000000, 1, MEMORY_PAGES, .prepare = write_code);
KERNEL(read_dram, run_read, 8192, MIB, MEMORY_DRAM);
KERNEL(write_dram, run_write, 8192, MIB, MEMORY_DRAM, .portable = true);

size_t kernels_of_flops(struct kernel list[static FLOP_LOOPS_MAX])
{
    struct flop_loop found[FLOP_LOOPS_MAX];
    size_t n = loops.list_flops ? loops.list_flops(found) : 0;
    for (size_t i = 0; i < n; i++)
        list[i] =
            (struct kernel){found[i].name, run_flops, 20000000, found[i].flops, .flops = found[i]};
    return n;
}

size_t kernel_memory(const struct kernel *kernel, const struct cpuset *cpus)
{
    size_t size = 8 * MIB;
    switch (kernel->memory) {
    case MEMORY_NONE:
        return 0;
    case MEMORY_PAGE:
        return page_size();
    case MEMORY_L1:
        return 8 << 10;
    case MEMORY_L2:
        return 128 << 10;
    case MEMORY_PAGES:
        return MAX(256 * MIB, 8192 * page_size());
    case MEMORY_DRAM:
        for (uint64_t all = MAX(4 * node_cache_bytes(cpus), 256 * MIB);
             size * cpuset_count(cpus) < all;)
            size *= 2;
    }
    return size;
}

int workspace_prepare(struct workspace *space)
{
    const struct kernel *kernel = space->kernel;
    if (space->size == 0)
        return 0;
    space->memory =
        mmap(NULL, space->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (space->memory == MAP_FAILED)
        return negative_errno();
    madvise(space->memory, space->size,
            kernel->memory == MEMORY_DRAM ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    /* No two pages are alike, or a hypervisor might merge them. */
    for (size_t at = 0; at < space->size; at += page_size())
        *(size_t *)(space->memory + at) = at + 1;
    return kernel->prepare ? kernel->prepare(space) : 0;
}
