/* The steps that call no library: work with a known count, threads and processes. */
#include "tests/library/caller.h"

#include <dirent.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/lib/hpcd.h"

#define THREADS_MAX 64

long number(const char *text)
{
    return strtol(text, NULL, 0);
}

void must(bool condition, const char *what)
{
    if (condition)
        return;
    perror(what);
    _exit(3);
}

/* In one write, so that threads' and processes' lines do not mix. */
void say(json_t *object)
{
    char *text = json_dumps(object, JSON_COMPACT);
    must(text, "json");
    size_t size = strlen(text);
    text[size++] = '\n';
    must(write(STDOUT_FILENO, text, size) == (ssize_t)size, "write");
    free(text);
    json_decref(object);
}

bool succeeded(int r)
{
    if (r < 0)
        say(json_pack("{s:i, s:s, s:s}", "errno", -r, "name", hpcd_last_error_name(), "error",
                      hpcd_last_error()));
    return r >= 0;
}

static void hit(char **arguments)
{
    for (long n = number(arguments[0]); n > 0; n--)
        syscall(SYS_getppid);
}

/* A sanitizer's checks would take faults of their own. */
__attribute__((no_sanitize("address"))) static void touch(char **arguments)
{
    size_t page = (size_t)getpagesize(), size = (size_t)number(arguments[0]) * page;
    volatile char *memory = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(memory != MAP_FAILED, "mmap");
    madvise((char *)memory, size, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < size; at += page)
        memory[at] = 1;
    munmap((char *)memory, size);
}

/* Two instructions a turn. */
static void loop(char **arguments)
{
    long n = number(arguments[0]);
#if defined(__aarch64__)
    __asm__ volatile("1: subs %0, %0, #1\n b.ne 1b" : "+r"(n) : : "cc");
#else
    __asm__ volatile("1: dec %0\n jnz 1b" : "+r"(n) : : "cc");
#endif
}

static void gate(char **arguments)
{
    (void)arguments;
    say(json_pack("{s:s}", "gate", "ready"));
    char byte;
    must(read(STDIN_FILENO, &byte, 1) >= 0, "read");
}

/* From now on that system call fails with EACCES, for this thread and those that it starts. */
static void forbid(char **arguments)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K,
                 strcmp(arguments[0], "read") == 0 ? SYS_read : SYS_perf_event_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
             prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter}) == 0,
         "seccomp");
}

static void pin(char **arguments)
{
    cpu_set_t cpus = {0};
    CPU_SET((size_t)number(arguments[0]), &cpus);
    must(sched_setaffinity(0, sizeof(cpus), &cpus) == 0, "sched_setaffinity");
}

static void dumpable(char **arguments)
{
    must(prctl(PR_SET_DUMPABLE, number(arguments[0])) == 0, "prctl");
}

static void files(char **arguments)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = (rlim_t)number(arguments[0]);
    must(setrlimit(RLIMIT_NOFILE, &limit) == 0, "setrlimit");
}

/* What a library could disturb. */
static void state(char **arguments)
{
    (void)arguments;
    json_t *signals = json_array();
    sigset_t blocked;
    sigprocmask(0, NULL, &blocked);
    for (int s = 1; s < NSIG; s++) {
        struct sigaction action = {0};
        sigaction(s, NULL, &action);
        json_array_append_new(
            signals, json_pack("[I, i]", (json_int_t)action.sa_handler, sigismember(&blocked, s)));
    }
    int counts[2] = {0};
    for (int i = 0; i < 2; i++) {
        DIR *folder = opendir(i == 0 ? "/proc/self/fd" : "/proc/self/task");
        must(folder, "opendir");
        while (readdir(folder))
            counts[i]++;
        closedir(folder);
    }
    say(json_pack("{s:o, s:i, s:i}", "signals", signals, "fds", counts[0], "tasks", counts[1]));
}

static const struct step plain_steps[] = {
    {"hit", 1, hit},           {"touch", 1, touch},
    {"loop", 1, loop},         {"gate", 0, gate},
    {"files", 1, files},       {"forbid", 1, forbid},
    {"dumpable", 1, dumpable}, {"state", 0, state},
    {"pin", 1, pin},           {0},
};

static char **run_block(char **at);

static char **skip_block(char **at)
{
    for (int depth = 1; *at; at++) {
        depth += (strcmp(*at, "[") == 0) - (strcmp(*at, "]") == 0);
        if (depth == 0)
            return at + 1;
    }
    return at;
}

struct start {
    char **block;
    struct hpcd_counters *counters;
    bool again; /* until the program ends */
};

static atomic_bool ending;
static pthread_t background;
static struct start background_start;

static void *run_thread(void *argument)
{
    const struct start *start = argument;
    counters = start->counters;
    do
        run_block(start->block);
    while (start->again && !ending);
    return NULL;
}

/* NOLINTBEGIN(misc-no-recursion): blocks nest */

/* "repeat N [ ... ]", "threads N [ ... ]" at once, "forks N [ ... ]" in turn, and "meanwhile 1". */
static void run_many(const char *how, long n, char **block)
{
    pthread_t threads[THREADS_MAX];
    struct start start = {block, counters, false};
    long started = 0;
    for (long i = 0; i < n; i++) {
        if (strcmp(how, "repeat") == 0) {
            run_block(block);
        } else if (strcmp(how, "threads") == 0 && i < THREADS_MAX) {
            must(pthread_create(&threads[started++], NULL, run_thread, &start) == 0, "thread");
        } else if (strcmp(how, "meanwhile") == 0 && !background_start.again) {
            background_start = (struct start){block, NULL, true};
            must(pthread_create(&background, NULL, run_thread, &background_start) == 0, "thread");
        } else {
            must(strcmp(how, "forks") == 0, how);
            pid_t child = fork();
            if (child == 0) {
                run_block(block);
                _exit(0);
            }
            int status;
            must(child > 0 && waitpid(child, &status, 0) == child && status == 0, "child");
        }
    }
    while (started > 0)
        pthread_join(threads[--started], NULL);
}

static const struct step *find_step(const char *name)
{
    const struct step *tables[] = {plain_steps, counter_steps, control_steps};
    for (size_t t = 0; t < sizeof(tables) / sizeof(void *); t++)
        for (const struct step *step = tables[t]; step->name; step++)
            if (strcmp(step->name, name) == 0)
                return step;
    return NULL;
}

static char **run_block(char **at)
{
    while (*at && strcmp(*at, "]") != 0) {
        const struct step *step = find_step(*at);
        for (int i = 1; i <= (step ? step->n_arguments : 2); i++)
            must(at[i], *at);
        if (step) {
            step->run(at + 1);
            at += 1 + step->n_arguments;
        } else {
            run_many(at[0], number(at[1]), at + 3);
            at = skip_block(at + 3);
        }
    }
    return at;
}

/* NOLINTEND(misc-no-recursion) */

int main(int argc, char **argv)
{
    (void)argc;
    signal(SIGPIPE, SIG_DFL);
    run_block(argv + 1);
    ending = true;
    if (background_start.again)
        pthread_join(background, NULL);
    hpcd_counters_close(counters);
    return 0;
}
