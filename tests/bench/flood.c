/* The loads of floods.py that Python is too slow for. Each says "ready", and waits for input.
 *
 *   flood connections SOCKET UID   as that user, connects and hangs up until its input ends
 *   flood watches SOCKET UID       likewise, and starts a watch of itself on each connection
 *   flood threads N                N threads, which make a hit every 500 ms until its input ends
 *   flood forks                    children with one hit each, FORKS_ALIVE at a time, until then
 *   flood jobs                     for each line "N PATH", a child with N hits in that cgroup
 *
 * Each prints how many it made. A hit is a call of getppid(), which a tracepoint counts exactly. */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/sched.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define FORKS_ALIVE 8
/* Together just within a user's quota, since a watch costs the daemon more than a refusal. */
#define WATCHES_ASKED 8
#define WATCHES_HELD 6
#define THREADS_MAX 20000
#define LIFE_MAX_S 600 /* whatever becomes of the benchmark */

static void check(bool ok, const char *what)
{
    if (ok)
        return;
    perror(what);
    _exit(1);
}

static void gate(void)
{
    char byte;
    check(puts("ready") >= 0 && read(STDIN_FILENO, &byte, 1) >= 0, "gate");
}

static bool goes_on(void)
{
    return poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) == 0;
}

static void become(uid_t uid)
{
    check(setgroups(0, NULL) == 0 && setgid(uid) == 0 && setuid(uid) == 0 &&
              prctl(PR_SET_DUMPABLE, 1) == 0,
          "setuid");
}

/* Returns -1 while the daemon's backlog is full: waiting would give others their turn. */
static int dial(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    check(fd >= 0, "socket");
    if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return fd;
    check(errno == EAGAIN, path);
    close(fd);
    return -1;
}

static void connections(const char *path)
{
    long made = 0;
    for (gate(); goes_on();)
        for (int i = 0; i < 100; i++) {
            int fd = dial(path);
            made += fd >= 0 && close(fd) == 0;
        }
    printf("%ld\n", made);
}

static int ask_for_watch(const char *path)
{
    int fd = dial(path);
    if (fd >= 0)
        dprintf(fd,
                "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"watch.start\",\"params\":{\"pid\":%d,"
                "\"events\":\"task-clock,page-faults\",\"interval_ns\":10000000}}\n",
                getpid());
    return fd;
}

/* Prints the watches that it got, and the refusals. */
static void watches(const char *path)
{
    struct pollfd asking[WATCHES_ASKED];
    const size_t n = sizeof(asking) / sizeof(asking[0]);
    int held[WATCHES_HELD];
    memset(held, -1, sizeof(held));
    for (size_t i = 0; i < n; i++)
        asking[i] = (struct pollfd){.fd = -1, .events = POLLIN};
    long started = 0, refused = 0;
    for (gate(); goes_on(); poll(asking, n, 10))
        for (struct pollfd *one = asking; one < asking + n; one++) {
            if (one->fd >= 0 && !one->revents)
                continue;
            char reply[64] = {0};
            if (one->fd >= 0 && read(one->fd, reply, sizeof(reply) - 1) > 0 &&
                strstr(reply, "\"result\"")) {
                int *oldest = &held[started++ % WATCHES_HELD];
                if (*oldest >= 0)
                    close(*oldest);
                *oldest = one->fd;
            } else if (one->fd >= 0) {
                refused++;
                close(one->fd);
            }
            one->fd = ask_for_watch(path);
        }
    printf("%ld %ld\n", started, refused);
}

struct crew {
    pthread_barrier_t start;
    atomic_bool done;
    atomic_long hits;
};

static void *hit_slowly(void *argument)
{
    struct crew *crew = argument;
    pthread_barrier_wait(&crew->start);
    for (; !crew->done; usleep(500000)) {
        syscall(SYS_getppid);
        crew->hits++;
    }
    return NULL;
}

static void threads(long n)
{
    static pthread_t started[THREADS_MAX];
    static struct crew crew;
    pthread_attr_t small;
    check(n > 0 && n <= THREADS_MAX && pthread_attr_init(&small) == 0 &&
              pthread_attr_setstacksize(&small, 1 << 17) == 0 &&
              pthread_barrier_init(&crew.start, NULL, (unsigned)n + 1) == 0,
          "threads");
    for (long i = 0; i < n; i++)
        check((errno = pthread_create(&started[i], &small, hit_slowly, &crew)) == 0, "thread");
    gate();
    pthread_barrier_wait(&crew.start);
    poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, -1);
    crew.done = true;
    for (long i = 0; i < n; i++)
        pthread_join(started[i], NULL);
    printf("%ld\n", (long)crew.hits);
}

static void hit_and_exit(long n)
{
    for (long i = 0; i < n; i++)
        syscall(SYS_getppid);
    _exit(0);
}

static void forks(void)
{
    long born = 0;
    for (gate(); goes_on(); born++) {
        check(born < FORKS_ALIVE || wait(NULL) > 0, "wait");
        pid_t child = fork();
        check(child >= 0, "fork");
        if (child == 0)
            hit_and_exit(1);
    }
    while (wait(NULL) > 0)
        continue;
    printf("%ld\n", born);
}

static void jobs(void)
{
    char line[4200], *path;
    for (puts("ready"); fgets(line, sizeof(line), stdin);) {
        long hits = strtol(line, &path, 10);
        path[strcspn(path, "\n")] = '\0';
        int fd = open(path + 1, O_DIRECTORY);
        check(fd >= 0, path);
        struct clone_args how = {
            .flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = (uint64_t)fd};
        long child = syscall(SYS_clone3, &how, sizeof(how));
        if (child == 0)
            hit_and_exit(hits);
        check(child > 0 && wait(NULL) > 0 && close(fd) == 0, "clone3");
        printf("%ld\n", hits);
    }
}

int main(int argc, char **argv)
{
    const char *load = argc > 1 ? argv[1] : "";
    setlinebuf(stdout);
    signal(SIGPIPE, SIG_IGN);
    alarm(LIFE_MAX_S);
    if (argc == 4)
        become((uid_t)strtoul(argv[3], NULL, 10));
    if (argc == 4 && strcmp(load, "connections") == 0)
        connections(argv[2]);
    else if (argc == 4 && strcmp(load, "watches") == 0)
        watches(argv[2]);
    else if (argc == 3 && strcmp(load, "threads") == 0)
        threads(strtol(argv[2], NULL, 10));
    else if (argc == 2 && strcmp(load, "forks") == 0)
        forks();
    else if (argc == 2 && strcmp(load, "jobs") == 0)
        jobs();
    else
        return fputs("flood: see the top of flood.c for its usage\n", stderr), 2;
    return 0;
}
