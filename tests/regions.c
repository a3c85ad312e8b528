/* A program with regions, for the tests. The arguments are steps, as for workload.c.
 *
 * A step that takes a block is followed by "[", more steps, and "]". What libhpcd refuses is
 * printed as "refused ERRNO TEXT", and the program goes on. */
#include <fcntl.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "client/lib/hpcd.h"
#include "proto/regions.h"
#include "util/clock.h"

#define THREADS_MAX 2000
#define REOPENED 16

static pthread_barrier_t barrier;

static void check(bool ok, const char *what)
{
    if (ok)
        return;
    perror(what);
    _exit(99);
}

static int tell(int r)
{
    if (r < 0)
        dprintf(STDOUT_FILENO, "refused %d %s\n", -r, hpcd_last_error());
    return r;
}

static void gate(void)
{
    char byte;
    check(dprintf(STDOUT_FILENO, "ready\n") > 0 && read(STDIN_FILENO, &byte, 1) >= 0, "gate");
}

static void spin(long ms)
{
    for (uint64_t end = thread_cpu_ns() + (uint64_t)ms * NS_PER_MS; thread_cpu_ns() < end;)
        continue;
}

static void print_totals(const char *name, enum hpcd_threads threads)
{
    struct hpcd_region_totals totals;
    if (tell(hpcd_region_read(name, threads, &totals)) < 0)
        return;
    char count[32] = "null";
    if (totals.n_events > 0 && totals.counts[0].coverage > 0)
        snprintf(count, sizeof(count), "%ju", (uintmax_t)totals.counts[0].scaled);
    dprintf(STDOUT_FILENO,
            "{\"calls\":%ju,\"open\":%ju,\"wall_ns\":%ju,\"cpu_ns\":%ju,\"has_cpu\":%u,"
            "\"threads\":%ju,\"max_wall_ns\":%ju,\"count\":%s}\n",
            (uintmax_t)totals.calls, (uintmax_t)totals.open, (uintmax_t)totals.wall_ns,
            (uintmax_t)totals.cpu_ns, totals.has_cpu, (uintmax_t)totals.threads,
            (uintmax_t)totals.max_wall_ns, count);
}

static void print_names(void)
{
    for (int region = 0; hpcd_region_name(region); region++)
        dprintf(STDOUT_FILENO, "region %s\n", hpcd_region_name(region));
    for (size_t e = 0; hpcd_region_event_name(e); e++)
        dprintf(STDOUT_FILENO, "event %s: %s\n", hpcd_region_event_name(e),
                hpcd_region_event_unavailable(e) ?: "counted");
}

/* Reads the totals of all threads between calls of its own. */
static void race(long n)
{
    struct hpcd_region_totals before = {0}, after;
    int region = tell(hpcd_region_define("race", HPCD_WALL_ONLY));
    for (long i = 0; i < n; i++, before = after) {
        for (int call = 0; call < 20; call++)
            check((hpcd_region_enter(region) | hpcd_region_leave(region)) == 0, "race");
        check(hpcd_region_read("race", HPCD_ALL_THREADS, &after) == 0 &&
                  after.wall_ns >= before.wall_ns && after.calls > before.calls,
              "a total went backwards");
    }
}

/* As a program does that detaches itself. Each number is then a file of its own. */
static void reopen_all(void)
{
    closefrom(STDERR_FILENO + 1);
    for (int i = 0; i < REOPENED; i++)
        check(open("/dev/urandom", O_RDONLY) >= 0, "open");
}

/* That many of the highest numbers that a descriptor can have are free. */
static void check_spare(long n)
{
    for (int fd = getdtablesize() - (int)n; fd < getdtablesize(); fd++)
        check(fcntl(fd, F_GETFD) < 0, "no descriptor is left");
}

static void check_reopened(void)
{
    struct stat status;
    for (int fd = STDERR_FILENO + 1; fd <= STDERR_FILENO + REOPENED; fd++)
        check(fstat(fd, &status) == 0 && S_ISCHR(status.st_mode), "a file has been closed");
}

static int memory_fd(void)
{
    for (int fd = 0; fd < 256; fd++)
        if (fcntl(fd, F_GET_SEALS) > F_SEAL_SEAL)
            return fd;
    check(false, "no region memory");
    return -1;
}

/* Random words over the part in use: from the start, or only in its first thread's slab. */
static void scribble(unsigned seed, size_t from)
{
    uint64_t *words = mmap(NULL, REGION_MEMORY_SIZE, PROT_WRITE, MAP_SHARED, memory_fd(), 0);
    check(words != MAP_FAILED, "mmap");
    for (size_t i = from / 8; i < (REGION_HEADER_SIZE + 4096) / 8; i++)
        words[i] = ((uint64_t)rand_r(&seed) << 33 ^ (uint64_t)rand_r(&seed)) >> rand_r(&seed) % 64;
}

static void claim_everything(void)
{
    struct region_header *header =
        mmap(NULL, REGION_HEADER_SIZE, PROT_WRITE, MAP_SHARED, memory_fd(), 0);
    check(header != MAP_FAILED, "mmap");
    header->n_names = REGIONS_MAX;
    header->n_slabs = REGION_SLABS_MAX;
}

static void resize(void)
{
    int fd = memory_fd();
    int shrunk = ftruncate(fd, 0) < 0 ? errno : 0;
    int sealed = fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) < 0 ? errno : 0;
    check(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, REGION_MEMORY_SIZE) == 0,
          "fallocate");
    dprintf(STDOUT_FILENO, "shrink %d seal %d\n", shrunk, sealed);
}

/* Any system call but the last kills the thread. */
static void without_system_calls(const char *name)
{
    struct sock_filter {
        uint16_t code;
        uint8_t yes, no;
        uint32_t value;
    } filter[] = {{0x20, 0, 0, 0}, /* load the number */
                  {0x15, 0, 1, SYS_exit_group},
                  {0x06, 0, 0, SECCOMP_RET_ALLOW},
                  {0x06, 0, 0, SECCOMP_RET_KILL_PROCESS}};
    struct {
        unsigned short n;
        struct sock_filter *filter;
    } program = {ARRAY_SIZE(filter), filter};
    int region = tell(hpcd_region_define(name, HPCD_WALL_ONLY));
    tell(hpcd_region_connect());
    check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
              prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0,
          "seccomp");
    int failed = 0;
    for (int i = 0; i < 500; i++)
        failed |= hpcd_region_enter(region) | hpcd_region_leave(region) | hpcd_region_begin(name) |
                  hpcd_region_end(name);
    syscall(SYS_exit_group, failed != 0);
}

static void many(long n)
{
    char name[32];
    for (long i = 0; i < n; i++) {
        snprintf(name, sizeof(name), "r%ld", i);
        if (tell(hpcd_region_begin(name)) == 0)
            tell(hpcd_region_end(name));
    }
}

/* NOLINTBEGIN(misc-no-recursion): blocks nest */
static char **run(char **steps);

static void *run_thread(void *steps)
{
    run(steps);
    return NULL;
}

static void in_threads(long n, char **block)
{
    pthread_t threads[THREADS_MAX];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    check(n <= THREADS_MAX && pthread_barrier_init(&barrier, NULL, (unsigned)n) == 0, "threads");
    for (long i = 0; i < n; i++)
        check(pthread_create(&threads[i], &small, run_thread, block) == 0, "pthread_create");
    for (long i = 0; i < n; i++)
        pthread_join(threads[i], NULL);
    pthread_attr_destroy(&small);
}

static void in_child(char **block)
{
    int status;
    pid_t pid = fork();
    if (pid == 0) {
        run(block);
        _exit(0);
    }
    check(pid > 0 && waitpid(pid, &status, 0) == pid && status == 0, "fork");
}

static char **block_end(char **step)
{
    for (int depth = 0; *step; step++)
        if ((depth += streq(*step, "[") - streq(*step, "]")) == 0)
            break;
    return step;
}

static bool run_library_step(const char *step)
{
    const char *value;
    if ((value = skip_prefix(step, "begin=")))
        tell(hpcd_region_begin(value));
    else if ((value = skip_prefix(step, "end=")))
        tell(hpcd_region_end(value));
    else if ((value = skip_prefix(step, "wall=")))
        tell(hpcd_region_define(value, HPCD_WALL_ONLY));
    else if ((value = skip_prefix(step, "events=")))
        tell(hpcd_region_events(value));
    else if ((value = skip_prefix(step, "own=")))
        print_totals(value, HPCD_THIS_THREAD);
    else if ((value = skip_prefix(step, "all=")))
        print_totals(value, HPCD_ALL_THREADS);
    else if ((value = skip_prefix(step, "quiet=")))
        without_system_calls(value);
    else if (streq(step, "names"))
        print_names();
    else if (streq(step, "connect"))
        tell(hpcd_region_connect());
    else
        return false;
    return true;
}

static void run_step(const char *step, long n)
{
    if (skip_prefix(step, "hits="))
        while (n-- > 0)
            syscall(SYS_getppid);
    else if (skip_prefix(step, "spin="))
        spin(n);
    else if (skip_prefix(step, "sleep="))
        usleep((useconds_t)n * 1000);
    else if (skip_prefix(step, "many="))
        many(n);
    else if (skip_prefix(step, "scribble="))
        scribble((unsigned)n, 0);
    else if (skip_prefix(step, "smear="))
        scribble((unsigned)n, REGION_HEADER_SIZE);
    else if (skip_prefix(step, "race="))
        race(n);
    else if (skip_prefix(step, "spare="))
        check_spare(n);
    else if (streq(step, "reopen"))
        reopen_all();
    else if (streq(step, "reopened"))
        check_reopened();
    else if (streq(step, "claim"))
        claim_everything();
    else if (streq(step, "resize"))
        resize();
    else if (streq(step, "meet"))
        pthread_barrier_wait(&barrier);
    else if (streq(step, "gate"))
        gate();
    else
        check(run_library_step(step), step);
}

/* Up to the end of the block. */
static char **run(char **steps)
{
    for (; *steps && !streq(*steps, "]"); steps++) {
        long n = strtol((strchr(*steps, '=') ?: "=") + 1, NULL, 10);
        if (!steps[1] || !streq(steps[1], "[")) {
            run_step(*steps, n);
            continue;
        }
        if (skip_prefix(*steps, "threads="))
            in_threads(n, steps + 2);
        else if (streq(*steps, "fork"))
            in_child(steps + 2);
        for (long i = 0; skip_prefix(*steps, "repeat=") && i < n; i++)
            run(steps + 2);
        steps = block_end(steps + 1);
    }
    return steps;
}
/* NOLINTEND(misc-no-recursion) */

int main(UNUSED int argc, char **argv)
{
    run(argv + 1);
    return 0;
}
