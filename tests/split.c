/* A program that spends three quarters of its time in one function and a quarter in another, for
 * the tests of stacks. They build it themselves, in several ways.
 *
 * With -DLIBRARY it is only the lesser function, and with -DWITHOUT_MINOR all the rest.
 * Usage: split plain|threads|child|wait MILLISECONDS */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void major(long n);
void minor(long n);

/* Each turn waits for the last one's division, so its speed does not depend on where it lies. */
#define BURN(n)                                      \
    volatile unsigned long seed = 7;                 \
    register unsigned long x = seed, divisor = seed; \
    for (register long turn = 0; turn < (n); turn++) \
        x = x / divisor + 1000003;                   \
    seed = x

#ifndef WITHOUT_MINOR
__attribute__((noinline)) void minor(long n)
{
    BURN(n);
}
#endif

#ifndef LIBRARY
__attribute__((noinline)) void major(long n)
{
    BURN(3 * n);
}

static long milliseconds;

/* The rounds vary in length, so that they keep step with no rate of sampling. */
static __attribute__((noinline)) void *alternate(void *name)
{
    if (name)
        prctl(PR_SET_NAME, name);
    unsigned seed = 1;
    for (struct timespec used = {0}; used.tv_sec * 1000 + used.tv_nsec / 1000000 < milliseconds;) {
        long n = 20000 + rand_r(&seed) % 40000;
        major(n);
        minor(n);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    milliseconds = strtol(argv[2], NULL, 10);
    if (strcmp(argv[1], "child") == 0 && fork() > 0)
        return wait(NULL) < 0;
    if (strcmp(argv[1], "wait") == 0 && (write(STDOUT_FILENO, "ready\n", 6) < 0 || getchar() < 0))
        return 1;
    if (strcmp(argv[1], "threads") != 0)
        return alternate(argv[3]) != NULL;
    milliseconds /= 2;
    pthread_t one, two;
    return pthread_create(&one, NULL, alternate, "one") ||
           pthread_create(&two, NULL, alternate, "two") || pthread_join(one, NULL) ||
           pthread_join(two, NULL);
}
#endif
