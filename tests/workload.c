/* Work with known counts, for the tests and benchmarks.
 *
 * The arguments are steps, carried out in order; see the table at the end. "hits" are getppid()
 * calls, each with one write to a variable, so a tracepoint or a breakpoint reads their number. */
#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define THREADS 4

/* Not zero, because the kernel writes to the start of .bss during an exec. */
static volatile int32_t watched = 1;

static void check(int ok, const char *what)
{
    if (ok)
        return;
    perror(what);
    _exit(99);
}

static void announce(const char *line)
{
    check(dprintf(STDOUT_FILENO, "%s\n", line) > 0, "write");
}

static void hits(long n)
{
    for (long i = 0; i < n; i++) {
        syscall(SYS_getppid);
        watched = 1;
    }
}

/* A system call that little else makes, for counting across the whole machine. */
static void rare(long n)
{
    for (long i = 0; i < n; i++)
        syscall(SYS_sched_rr_get_interval, 0, &(struct timespec){0});
}

static void faults(long n)
{
    size_t page = (size_t)getpagesize(), size = (size_t)n * page;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(memory != MAP_FAILED, "mmap");
    madvise(memory, size, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < size; at += page)
        ((volatile char *)memory)[at] = 1;
    munmap(memory, size);
}

static char *touch(char *memory, size_t size)
{
    check(memory != MAP_FAILED, "mmap");
    for (size_t at = 0; at < size; at += (size_t)getpagesize())
        ((volatile char *)memory)[at] = 1;
    return memory;
}

/* These take MiB, and keep them to the end. */
static void hold(long n)
{
    size_t size = (size_t)n << 20;
    touch(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size);
}

static char *segment;
static size_t segment_size;

static void shared(long n)
{
    segment_size = (size_t)n << 20;
    segment =
        touch(mmap(NULL, segment_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
              segment_size);
}

/* Forks children that write to all of the shared memory, and last as long as this process. */
static void workers(long n)
{
    int done[2];
    check(pipe(done) == 0, "pipe");
    for (long i = 0; i < n; i++) {
        pid_t child = fork();
        check(child >= 0, "fork");
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            touch(segment, segment_size);
            check(write(done[1], "", 1) == 1, "write");
            for (;;)
                pause();
        }
        check(read(done[0], &(char){0}, 1) == 1, "read");
    }
}

/* Takes a MiB every 50 ms, up to that many. */
static void leak(long n)
{
    struct timespec next;
    clock_gettime(CLOCK_MONOTONIC, &next);
    for (long i = 0; i < n; i++) {
        hold(1);
        next.tv_nsec += 50000000;
        next.tv_sec += next.tv_nsec / 1000000000;
        next.tv_nsec %= 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
    }
}

/* Exactly two instructions a turn. */
static inline __attribute__((always_inline)) void loop(long n)
{
#if defined(__aarch64__)
    __asm__ volatile("1: subs %0, %0, #1\n b.ne 1b" : "+r"(n) : : "cc");
#else
    __asm__ volatile("1: dec %0\n jnz 1b" : "+r"(n) : : "cc");
#endif
}

static __attribute__((noinline)) void major(void)
{
    loop(3000);
}

static __attribute__((noinline)) void minor(void)
{
    loop(1000);
}

/* Three quarters of the instructions are in one function, and the rest in another. */
static void split(long n)
{
    for (long i = 0; i < n; i++) {
        major();
        minor();
    }
}

static void spin(long ms)
{
    for (struct timespec used = {0}; used.tv_sec * 1000 + used.tv_nsec / 1000000 < ms;) {
        loop(100000);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
}

static void nap(long ms)
{
    nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
}

static void pin(long cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET((size_t)cpu, &set);
    check(sched_setaffinity(0, sizeof(set), &set) == 0, "sched_setaffinity");
}

/* Says "ready", and waits for a byte or the end of input. */
static void gate(long unused)
{
    (void)unused;
    char byte;
    announce("ready");
    check(read(STDIN_FILENO, &byte, 1) >= 0, "read");
}

/* As gate(), but it keeps its CPU. */
static void vigil(long unused)
{
    (void)unused;
    char byte;
    announce("ready");
    while (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) == 0)
        continue;
    check(read(STDIN_FILENO, &byte, 1) >= 0, "read");
}

static void address(long unused)
{
    (void)unused;
    check(dprintf(STDOUT_FILENO, "%p\n", (void *)&watched) > 0, "write");
}

static void undumpable(long unused)
{
    (void)unused;
    check(prctl(PR_SET_DUMPABLE, 0) == 0, "prctl");
}

struct share {
    int go; /* a pipe that ends when the work may start, or -1 */
    long n;
};

static void *take_share(void *argument)
{
    const struct share *share = argument;
    char byte;
    check(share->go < 0 || read(share->go, &byte, 1) == 0, "read");
    hits(share->n);
    return NULL;
}

static void short_lived_child(long n)
{
    pid_t pid = fork();
    check(pid >= 0, "fork");
    if (pid == 0) {
        hits(n);
        _exit(0);
    }
    waitpid(pid, NULL, 0);
}

/* Four threads and a child exist before the gate. After it they, the main thread, and then seven
 * new threads and seven new children make n hits each: 20 n in all. */
static void tree(long n)
{
    int go[2];
    check(pipe(go) == 0, "pipe");
    struct share waiting = {go[0], n}, prompt = {-1, n};
    pid_t child = fork();
    check(child >= 0, "fork");
    if (child == 0) {
        close(go[1]);
        take_share(&waiting);
        _exit(0);
    }
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        check(pthread_create(&threads[i], NULL, take_share, &waiting) == 0, "pthread_create");
    gate(0);
    close(go[1]);
    hits(n);
    for (int i = 0; i < 7; i++) {
        pthread_t thread;
        check(pthread_create(&thread, NULL, take_share, &prompt) == 0, "pthread_create");
        short_lived_child(n);
        pthread_join(thread, NULL);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    waitpid(child, NULL, 0);
}

/* n children, one after another, with one hit each. */
static void forks(long n)
{
    for (long i = 0; i < n; i++)
        short_lived_child(1);
}

/* Says "ready", and forks without pause until there is input. Then as forks(). The children of the
 * first stretch make no hits, so the total is n wherever in it the counting began. */
static void storm(long n)
{
    announce("ready");
    while (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) == 0)
        short_lived_child(0);
    forks(n);
}

/* Says "ready", and starts a child every 200 us until there is input, or it has started n. They
 * all stay until then and make one hit each. Last it prints their number. */
static void brood(long n)
{
    int go[2];
    check(pipe(go) == 0, "pipe");
    announce("ready");
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    long born = 0;
    for (; ppoll(&input, 1, born < n ? &(struct timespec){0, 200000} : NULL, NULL) == 0; born++) {
        pid_t child = fork();
        check(child >= 0, "fork");
        if (child == 0) {
            close(go[1]);
            take_share(&(struct share){go[0], 1});
            _exit(0);
        }
    }
    close(go[1]);
    while (wait(NULL) > 0)
        continue;
    check(dprintf(STDOUT_FILENO, "%ld\n", born) > 0, "write");
}

/* The steps that follow run in a child, which this process waits for. */
static void descend(long unused)
{
    (void)unused;
    pid_t child = fork();
    check(child >= 0, "fork");
    int status;
    if (child > 0)
        _exit(waitpid(child, &status, 0) > 0 && WIFEXITED(status) ? WEXITSTATUS(status) : 99);
}

/* For each line "N PATH" of input: makes that cgroup, starts a child in it that makes N hits,
 * removes it, and naps. */
static void brief(long ms)
{
    static char path[4096];
    for (long n; scanf("%ld %4095[^\n]", &n, path) == 2; nap(ms)) { /* NOLINT(cert-err34-c) */
        int fd = mkdir(path, 0755) == 0 ? open(path, O_DIRECTORY) : -1;
        check(fd >= 0, path);
        struct clone_args how = {
            .flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = (uint64_t)fd};
        pid_t child = (pid_t)syscall(SYS_clone3, &how, sizeof(how));
        check(child >= 0, "clone3");
        if (child == 0) {
            hits(n);
            _exit(0);
        }
        waitpid(child, NULL, 0);
        close(fd);
        while (rmdir(path) < 0)
            check(errno == EBUSY, path);
    }
}

/* n hits, a millisecond apart. */
static void trickle(long n)
{
    for (long i = 0; i < n; i++) {
        hits(1);
        nap(1);
    }
}

/* Wakes every `ms` until it is killed, or its parent dies. */
static void doze(long ms)
{
    prctl(PR_SET_PDEATHSIG, 9);
    for (;;)
        nap(ms);
}

/* n times over: 2 ms of CPU time with many hits, and then 2 ms of looping with none. */
static void phases(long n)
{
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    for (long phase = 0; phase < 2 * n;) {
        hits(phase % 2 == 0);
        loop(phase % 2 == 0 ? 100 : 10000);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
        phase = ((now.tv_sec - start.tv_sec) * 1000000000 + now.tv_nsec - start.tv_nsec) / 2000000;
    }
}

static void *exec_hits(void *argument)
{
    hits(5);
    execl("/proc/self/exe", "workload", (const char *)argument, NULL);
    return NULL;
}

/* A second thread makes 5 hits, and execs a workload that makes n. */
static void usurp(long n)
{
    char step[32];
    snprintf(step, sizeof(step), "hits=%ld", n);
    pthread_t thread;
    check(pthread_create(&thread, NULL, exec_hits, step) == 0, "pthread_create");
    pthread_join(thread, NULL);
    check(0, "exec");
}

/* n context switches, or nearly. */
static void blinks(long n)
{
    prctl(PR_SET_TIMERSLACK, 20000);
    for (long i = 0; i < n; i++)
        nanosleep(&(struct timespec){0, 1}, NULL);
}

/* Keeps n pages with a page table each, which makes a fork and an exit as slow as a large heap. */
static void sparse(long n)
{
    size_t page = (size_t)getpagesize(), stride = page / sizeof(void *) * page;
    char *memory = mmap(NULL, (size_t)n * stride, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    check(memory != MAP_FAILED, "mmap");
    madvise(memory, (size_t)n * stride, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < (size_t)n; i++)
        ((volatile char *)memory)[i * stride] = 1;
}

/* Starts a child that makes n hits at the end of input. Nobody waits for it but "reap". */
static void sibling(long n)
{
    pid_t child = fork();
    check(child >= 0, "fork");
    if (child > 0)
        return;
    while (poll(&(struct pollfd){.fd = STDIN_FILENO}, 1, -1) <= 0)
        continue;
    hits(n);
    _exit(0);
}

static void reap(long unused)
{
    (void)unused;
    while (wait(NULL) > 0)
        continue;
}

/* Says "ready", and then each signal that it takes, with its value, until SIGPWR. */
static void signals(long unused)
{
    (void)unused;
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    announce("ready");
    siginfo_t info;
    for (int number; (number = sigwaitinfo(&all, &info)) != SIGPWR;)
        if (number > 0)
            dprintf(STDOUT_FILENO, "got %d %d\n", number,
                    info.si_code == SI_QUEUE ? info.si_value.sival_int : 0);
}

static void leave(long status)
{
    _exit((int)status);
}

static const struct {
    const char *name;
    void (*run)(long n);
} steps[] = {
    {"hits", hits},     {"faults", faults},   {"loop", loop},       {"spin", spin},
    {"nap", nap},       {"pin", pin},         {"gate", gate},       {"tree", tree},
    {"forks", forks},   {"trickle", trickle}, {"address", address}, {"undumpable", undumpable},
    {"doze", doze},     {"exit", leave},      {"rare", rare},       {"storm", storm},
    {"brood", brood},   {"descend", descend}, {"phases", phases},   {"split", split},
    {"usurp", usurp},   {"blinks", blinks},   {"vigil", vigil},     {"brief", brief},
    {"sparse", sparse}, {"sibling", sibling}, {"reap", reap},       {"signals", signals},
    {"hold", hold},     {"shared", shared},   {"workers", workers}, {"leak", leak},
};

/* A step is NAME or NAME=N. "exec" runs the rest of the arguments as a command. */
int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "exec") == 0)
            check(execvp(argv[i + 1], &argv[i + 1]) == 0, argv[i + 1]);
        size_t length = strcspn(argv[i], "="), s = 0, n_steps = sizeof(steps) / sizeof(steps[0]);
        while (s < n_steps &&
               (strlen(steps[s].name) != length || strncmp(steps[s].name, argv[i], length) != 0))
            s++;
        check(s < n_steps, argv[i]);
        steps[s].run(argv[i][length] ? strtol(argv[i] + length + 1, NULL, 10) : 0);
    }
    return 0;
}
