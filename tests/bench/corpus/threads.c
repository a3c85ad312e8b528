/* An OpenMP program that runs for the seconds in its second argument, in the way that its first
 * names. $OMP_SCHEDULE divides its loop. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define ROWS 200

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void compute(long turns)
{
    volatile double x = 1;
    while (turns-- > 0)
        x = x * 0.999 + 1;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    bool uneven = strcmp(argv[1], "uneven") == 0, serial = strcmp(argv[1], "serial") == 0;
    double start = seconds(), length = strtod(argv[2], NULL);
    while (serial && seconds() < start + length / 2)
        compute(1000000);
    while (seconds() < start + length) {
#pragma omp parallel for schedule(runtime)
        for (long row = 0; row < ROWS; row++)
            compute(uneven ? row * row * row / 100 : 20000);
    }
    return 0;
}
