/* A gap recorder. For each line of input, which is a number of nanoseconds, it reads the clock in a
 * loop for that long. It then prints the monotonic times at which it began and ended and the number
 * of gaps, and after that each gap's start and length. Between lines it sleeps.
 *
 * SIGUSR1 takes as many nanoseconds from the loop as the argument says. */
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define GAP_MIN_NS 400
#define GAPS_MAX (1 << 19)

static struct {
    int64_t start, length;
} gaps[GAPS_MAX];
static int64_t disturbance_ns;

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void disturb(int signal __attribute__((unused)))
{
    for (int64_t end = now_ns() + disturbance_ns; now_ns() < end;)
        continue;
}

static void *rest(void *argument)
{
    pause();
    return argument;
}

static int record(int64_t length_ns)
{
    size_t n = 0;
    int64_t began = now_ns(), last = began;
    while (last < began + length_ns) {
        int64_t now = now_ns();
        if (now - last >= GAP_MIN_NS) {
            if (n == GAPS_MAX)
                return -1;
            gaps[n].start = last;
            gaps[n++].length = now - last;
        }
        last = now;
    }
    printf("%" PRId64 " %" PRId64 " %zu\n", began, last, n);
    fflush(stdout);
    for (size_t i = 0; i < n; i++)
        printf("%" PRId64 " %" PRId64 "\n", gaps[i].start, gaps[i].length);
    fflush(stdout);
    return 0;
}

int main(int argc, char **argv)
{
    disturbance_ns = argc > 1 ? strtoll(argv[1], NULL, 10) : 0;
    struct sigaction action = {.sa_handler = disturb, .sa_flags = SA_RESTART};
    /* An MPI rank has more than one thread, and the perf engine does not sample a lone one. */
    pthread_t thread;
    if (sigaction(SIGUSR1, &action, NULL) < 0 || mlock(gaps, sizeof(gaps)) < 0 ||
        pthread_create(&thread, NULL, rest, NULL) != 0) {
        perror("gaps");
        return 1;
    }
    for (char line[32]; fgets(line, sizeof(line), stdin);) {
        if (record(strtoll(line, NULL, 10)) < 0) {
            fprintf(stderr, "gaps: over %d gaps; is the clock source a slow one?\n", GAPS_MAX);
            return 1;
        }
    }
    return 0;
}
