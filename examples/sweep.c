/* A region for each phase, and counters around the whole.
 *
 *     cc sweep.c $(pkg-config --cflags --libs libhpcd) -o sweep
 *     hpcctl run -- ./sweep
 */
#include <hpcd.h>
#include <inttypes.h>
#include <stdio.h>

enum {
    CELLS = 1000000,
    SWEEPS = 10,
    EVENTS = 3
};

static double cells[CELLS];

int main(void)
{
    struct hpcd_counters *counters = NULL;
    if (hpcd_counters_open("page-faults,instructions,cycles", 0, &counters) < 0)
        fprintf(stderr, "going on without counters: %s\n", hpcd_last_error());

    hpcd_region_begin("solve");
    cells[0] = 1;
    for (int sweep = 0; sweep < SWEEPS; sweep++) {
        hpcd_region_begin("sweep");
        for (int i = 1; i < CELLS - 1; i++)
            cells[i] = (cells[i - 1] + cells[i + 1] + 1) / 2;
        hpcd_region_end("sweep");
    }
    hpcd_region_end("solve");

    struct hpcd_value values[EVENTS];
    if (counters && hpcd_counters_read(counters, values, EVENTS) == 0) {
        for (size_t i = 0; i < EVENTS; i++) {
            const char *name = hpcd_counters_name(counters, i);
            if (values[i].coverage > 0)
                printf("%s: %" PRIu64 "\n", name, values[i].scaled);
            else
                printf("%s: unknown\n", name);
        }
    }
    hpcd_counters_close(counters);

    struct hpcd_region_totals totals;
    if (hpcd_region_read("sweep", HPCD_ALL_THREADS, &totals) == 0)
        printf("sweep: %" PRIu64 " calls, %" PRIu64 " ns\n", totals.calls, totals.wall_ns);
    return 0;
}
