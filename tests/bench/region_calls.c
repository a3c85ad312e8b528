/* What a region's begin and end cost through the shared library, beside two readings of the clock.
 * Prints a line for each way: its name, a tab, and the nanoseconds of each round. */
#include <stdio.h>

#include "client/lib/hpcd.h"
#include "util/clock.h"
#include "util/macro.h"

#define ROUNDS 21
#define CALLS 100000

static int wall_region, full_region;

static int two_clocks(void)
{
    struct timespec begin, end;
    return clock_gettime(CLOCK_MONOTONIC, &begin) | clock_gettime(CLOCK_MONOTONIC, &end);
}

static int wall_by_number(void)
{
    return hpcd_region_enter(wall_region) | hpcd_region_leave(wall_region);
}

static int wall_by_name(void)
{
    return hpcd_region_begin("halo exchange") | hpcd_region_end("halo exchange");
}

static int with_cpu_time(void)
{
    return hpcd_region_enter(full_region) | hpcd_region_leave(full_region);
}

int main(void)
{
    static const struct {
        const char *name;
        int (*call)(void);
    } ways[] = {
        {"two calls of clock_gettime", two_clocks},
        {"wall time, by number", wall_by_number},
        {"wall time, by name", wall_by_name},
        {"wall and CPU time", with_cpu_time},
    };
    wall_region = hpcd_region_define("halo exchange", HPCD_WALL_ONLY);
    full_region = hpcd_region_define("solve", 0);
    int failed = hpcd_region_connect();
    double ns[ARRAY_SIZE(ways)][ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t way = 0; way < ARRAY_SIZE(ways); way++) {
            uint64_t before = thread_cpu_ns();
            for (int call = 0; call < CALLS; call++)
                failed |= ways[way].call();
            ns[way][round] = (double)(thread_cpu_ns() - before) / CALLS;
        }
    }
    if (failed) {
        fprintf(stderr, "%s\n", hpcd_last_error());
        return EXIT_FAILURE;
    }
    for (size_t way = 0; way < ARRAY_SIZE(ways); way++) {
        printf("%s\t", ways[way].name);
        for (size_t round = 0; round < ROUNDS; round++)
            printf("%.2f%c", ns[way][round], round + 1 < ROUNDS ? ' ' : '\n');
    }
    return EXIT_SUCCESS;
}
