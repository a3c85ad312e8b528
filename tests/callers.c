/* A program whose calls are known, for the tests of unwinding, which build it without frame
 * pointers. It says "ready" once it is in the calls that it stays in.
 *
 * Usage: callers plain|thread|signal|deep|recursion|made|hang */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-signal-handler,cert-sig30-c,performance-no-int-to-ptr) */
#define KEPT __attribute__((noinline, noclone))

static volatile int forever = 1;

static KEPT void inner(void)
{
    /* What might be an address, and what cannot be. */
    volatile unsigned long secrets[] = {0x5ec2e75ec2e7, 0x7e577e577e577e57};
    puts("ready");
    fflush(stdout);
    while (forever && secrets[0])
        clock_gettime(CLOCK_MONOTONIC, &(struct timespec){0});
}

static KEPT int compare(const void *a, const void *b)
{
    inner();
    return a != b;
}

/* Its frame is of no fixed size, and the C library is between it and the rest. */
static KEPT void *outer(void *size)
{
    char items[(size_t)size];
    memset(items, 1, sizeof(items));
    qsort(items, 2, 1, compare);
    return NULL;
}

static KEPT void handler(int number)
{
    outer((void *)(size_t)number);
}

/* As Python 3.12 does for each of its functions. */
static KEPT void call_through_made_code(void)
{
#if defined(__x86_64__)
    static const char code[] = "\x48\x83\xec\x08\xff\xd1\x48\x83\xc4\x08\xc3";
#else
    static const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0060, 0xa8c17bfd, 0xd65f03c0};
#endif
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof(code));
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    __builtin___clear_cache(page, page + sizeof(code));
    printf("%lx %zx py::solve:/home/a@b/x.py\n", (unsigned long)page, sizeof(code));
    ((void (*)(long, long, long, void *(*)(void *)))page)(2, 0, 0, outer);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static KEPT void recurse(int depth)
{
    volatile char filled[1000] = {0};
    if (depth > filled[0])
        recurse(depth - 1);
    else
        inner();
}

static KEPT void *sleeper(void *unused)
{
    while (forever)
        pause();
    return unused;
}

/* Its thread is in state D until the child ends. */
static KEPT void *blocker(void *unused)
{
    if (vfork() == 0)   /* NOLINT */
        _exit(pause()); /* NOLINT */
    return unused;
}

static KEPT void MPI_Recv(void)
{
    outer((void *)2);
}

int main(int argc, char **argv)
{
    pthread_t thread;
    const char *how = argv[argc - 1];
    if (strcmp(how, "thread") == 0) {
        pthread_create(&thread, NULL, outer, (void *)2);
        pthread_join(thread, NULL);
    } else if (strcmp(how, "signal") == 0) {
        signal(SIGUSR1, handler);
        raise(SIGUSR1);
    } else if (strcmp(how, "recursion") == 0) {
        recurse(60);
    } else if (strcmp(how, "made") == 0) {
        call_through_made_code();
    } else if (strcmp(how, "hang") == 0) {
        for (int i = 0; i < 4; i++)
            pthread_create(&thread, NULL, i < 3 ? sleeper : blocker, NULL);
        MPI_Recv();
    } else {
        outer((void *)(size_t)(strcmp(how, "deep") == 0 ? 100000 : 2));
    }
    return 0;
}
/* NOLINTEND(bugprone-signal-handler,cert-sig30-c,performance-no-int-to-ptr) */
