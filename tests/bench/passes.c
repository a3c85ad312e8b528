/* Two processes that pass a byte to and fro. It prints its partner's pid. Then, for each line of
 * input, it makes a few hundred passes and prints the nanoseconds that one took: a write, a context
 * switch and a read. They must be kept to one CPU. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define WARM_UP_TRIPS 20
#define TRIPS 100

static int there[2], back[2];

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void make_trips(int n)
{
    for (char byte = 0; n > 0; n--)
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
            exit(1);
}

int main(void)
{
    pid_t partner = pipe(there) < 0 || pipe(back) < 0 ? -1 : fork();
    if (partner < 0)
        return 1;
    if (partner == 0) {
        close(there[1]);
        for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;)
            continue;
        return 0;
    }
    close(back[1]);
    setlinebuf(stdout);
    printf("%d\n", partner);
    while (getchar() == '\n') {
        make_trips(WARM_UP_TRIPS);
        int64_t began = now_ns();
        make_trips(TRIPS);
        printf("%.1f\n", (double)(now_ns() - began) / (2 * TRIPS));
    }
    return 0;
}
