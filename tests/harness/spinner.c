/* Ways to keep a CPU busy for good, for a test that loads this under some library's name. Each says
 * "ready" once it has been round its loop. */
#include <poll.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define FOR_GOOD(name, step)            \
    void name(void);                    \
    void name(void)                     \
    {                                   \
        (step);                         \
        if (write(1, "ready\n", 6) > 0) \
            for (;;)                    \
                (step);                 \
    }

static char from[1 << 16], to[1 << 16];
static volatile size_t size = sizeof(to);

static void count(void)
{
    for (volatile int i = 0; i < 100000; i++)
        continue;
}

FOR_GOOD(spins, count())
FOR_GOOD(copies, memcpy(to, from, size))
FOR_GOOD(reads_clock, clock_gettime(CLOCK_MONOTONIC, &(struct timespec){0}))
FOR_GOOD(polls, poll(NULL, 0, 0))

void polls_once(void);
void polls_once(void)
{
    poll(NULL, 0, 0);
}

/* Between its calls, the thread's saved registers are those of the other library's system call. */
void (*other)(void);
FOR_GOOD(counts_and_calls_other, (other(), count()))
