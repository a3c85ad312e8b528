/* hpcd-gpu: reads the GPUs for hpcd, in a process of its own, where a driver can hang without harm.
 *
 * One thread makes a round of the devices each second and whenever hpcd asks. The main thread
 * answers hpcd, and never waits long for that one. Under systemd it outlasts a restart of hpcd. It
 * does not exit while a call hangs, so that nothing starts another in its place. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

#include "gpu/watches.h"
#include "proto/frame.h"
#include "util/cpuset.h"
#include "util/file.h"
#include "util/json_write.h"
#include "util/units.h"

#define ROUND_NS NS_PER_S
/* However often hpcd asks, unless a watch begins, ends or pauses. */
#define ROUND_MIN_NS (50 * NS_PER_MS)
#define RETRY_NS (10 * NS_PER_S)
/* hpcd gives the end of a job half a second. */
#define PATIENCE_NS (300 * NS_PER_MS)
#define STUCK_NS (2 * NS_PER_S)
#define LINGER_NS (60 * NS_PER_S)

static const char usage[] = "Usage: hpcd-gpu\n"
                            "Read the GPUs for hpcd. systemd or hpcd starts it; see hpcd-gpu(8).\n";

struct helper {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct watches watches;
    uint64_t asked, begun, counted, ended; /* numbers of rounds */
    uint64_t begun_ns;
    bool attaching, attached;
    bool leaving;
    int stuck_fd;     /* listens while a call hangs */
    pthread_t thread; /* that makes the rounds */
    struct cpuset allowed;
};

/* Returns false at the deadline. */
static bool await_change(struct helper *helper, uint64_t deadline_ns)
{
    struct timespec deadline = timespec_from_ns(deadline_ns);
    return pthread_cond_clockwait(&helper->changed, &helper->lock, CLOCK_MONOTONIC, &deadline) == 0;
}

/* Each private hpcd has its own helper. By this name, a user's others know that one is stuck. */
static int open_stuck_socket(struct sockaddr_un *address)
{
    frame_abstract_address(label_printf("hpcd-gpu-stuck-%u", geteuid()).text, address);
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static bool another_is_stuck(void)
{
    struct sockaddr_un address;
    struct ucred peer;
    AUTO_CLOSE int fd = open_stuck_socket(&address);
    return connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
           getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
           peer.uid == geteuid() && peer.pid != getpid();
}

static bool is_late(const struct helper *helper, uint64_t patience_ns)
{
    return helper->begun > helper->ended && monotonic_ns() - helper->begun_ns >= patience_ns;
}

static bool is_stuck(const struct helper *helper)
{
    return is_late(helper, STUCK_NS);
}

static void tell_if_stuck(struct helper *helper)
{
    struct sockaddr_un address;
    if (is_stuck(helper) && helper->stuck_fd < 0) {
        fputs("hpcd-gpu: a call to the GPU's driver has not returned\n", stderr);
        helper->stuck_fd = open_stuck_socket(&address);
        if (bind(helper->stuck_fd, (struct sockaddr *)&address, sizeof(address)) == 0)
            listen(helper->stuck_fd, SOMAXCONN);
    }
    /* Or the backlog would fill. */
    for (int fd; helper->stuck_fd >= 0 && (fd = accept(helper->stuck_fd, NULL, NULL)) >= 0;)
        close(fd);
}

/* The lock is free whenever a driver is called. */
static void make_round(struct helper *helper, struct devices *devices, uint64_t *retry_ns)
{
    helper->asked = ++helper->begun;
    helper->begun_ns = monotonic_ns();
    bool has_new = watches_begin_round(&helper->watches), in_use = devices_in_use();
    /* MIG instances come and go between jobs. */
    bool lists =
        (!devices->attached || has_new || (devices->why && helper->begun_ns > *retry_ns)) &&
        !helper->leaving && watches_need_drivers(&helper->watches, in_use);
    bool attaches = helper->attaching = lists && !devices->attached;
    pthread_mutex_unlock(&helper->lock);

    if (attaches && another_is_stuck()) {
        devices->why = "the GPU's driver has not answered an earlier hpcd-gpu";
    } else if (lists) {
        devices_list(devices);
        *retry_ns = monotonic_ns() + RETRY_NS;
    }
    bool late = attaches && monotonic_ns() - helper->begun_ns > ROUND_NS;
    pthread_mutex_lock(&helper->lock);
    watches_rest_devices(&helper->watches, devices);
    pthread_mutex_unlock(&helper->lock);
    devices_read(devices);

    pthread_mutex_lock(&helper->lock);
    watches_end_round(&helper->watches, devices, late);
    helper->counted = helper->begun;
    pthread_cond_broadcast(&helper->changed);
    if (devices->attached && (helper->leaving || !watches_need_drivers(&helper->watches, in_use))) {
        pthread_mutex_unlock(&helper->lock);
        devices_detach(devices);
        pthread_mutex_lock(&helper->lock);
    }
    helper->attaching = false;
    helper->attached = devices->attached;
    helper->ended = helper->begun;
    fd_close(&helper->stuck_fd);
    pthread_cond_broadcast(&helper->changed);
}

static void *make_rounds(void *data)
{
    struct helper *helper = data;
    struct devices devices = {0};
    uint64_t retry_ns = 0, due_ns = 0;
    pthread_mutex_lock(&helper->lock);
    while (!helper->leaving || devices.attached) {
        if (helper->leaving || helper->asked > helper->begun || monotonic_ns() >= due_ns) {
            make_round(helper, &devices, &retry_ns);
            /* A slow driver gets a rest too. */
            due_ns = MAX(helper->begun_ns + ROUND_NS, monotonic_ns() + ROUND_NS / 2);
        } else {
            await_change(helper, due_ns);
        }
    }
    pthread_mutex_unlock(&helper->lock);
    return NULL;
}

/* Returns whether the figures are up to date. A watch that has no GPU does not wait for the driver
 * to start, and a pause waits until it has been let go of. */
static bool await_round(struct helper *helper, struct watch *const *watches, size_t n)
{
    bool has_gpus = false, pauses = false, edge = helper->watches.has_new;
    for (size_t i = 0; i < n; i++) {
        bool paused = json_get_bool(watches[i]->asked, "paused");
        has_gpus |= watch_has_gpus(watches[i]);
        pauses |= paused && !watches[i]->paused;
        edge |= paused != watches[i]->paused || !watches[i]->account.open;
    }
    if (edge || monotonic_ns() - helper->begun_ns >= ROUND_MIN_NS)
        helper->asked = helper->begun + 1;
    pthread_cond_broadcast(&helper->changed);
    uint64_t round = helper->asked,
             deadline_ns = monotonic_ns() + (pauses ? STUCK_NS : PATIENCE_NS);
    bool waits = !is_late(helper, pauses ? STUCK_NS : PATIENCE_NS) &&
                 (has_gpus || pauses || helper->attached);
    while (waits && (pauses ? helper->ended : helper->counted) < round)
        waits = await_change(helper, deadline_ns);
    return helper->counted >= round ||
           (!has_gpus && !helper->attached && !helper->attaching && !is_stuck(helper));
}

static int answer(struct helper *helper, const char *line, size_t size, struct buffer *out)
{
    json_auto_t *request = json_loadb(line, size, 0, NULL);
    const json_t *accounts = json_object_get(request, "accounts");
    size_t n = json_array_size(accounts);
    AUTO_FREE struct watch **watches = array_new(n, sizeof(struct watch *));
    if (!json_is_array(accounts) || !watches)
        return -EBADMSG;
    watches_forget(&helper->watches, json_object_get(request, "forget"));
    for (size_t i = 0; i < n; i++) {
        watches[i] = watches_take(&helper->watches, json_array_get(accounts, i));
        if (!watches[i])
            return -ENOMEM;
    }
    bool current = await_round(helper, watches, n);
    json_write_open(out, NULL, '{');
    if (is_stuck(helper) || *helper->watches.why)
        json_write_text(out, "why", is_stuck(helper) ? WHY_LATE : helper->watches.why);
    json_write_open(out, "accounts", '[');
    for (size_t i = 0; i < n; i++) {
        json_write_open(out, NULL, '{');
        watch_answer(watches[i], current, is_stuck(helper), out);
        json_write_close(out, '}');
    }
    buffer_add_text(out, "]}\n");
    watches_sweep(&helper->watches);
    return out->failed ? -ENOMEM : 0;
}

/* hpcd keeps out of the jobs' way, so this goes where that is. A unit that is kept to some CPUs
 * stays there. */
static void follow_daemon(const struct helper *helper, int fd)
{
    struct ucred peer;
    struct cpuset cpus = {0};
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0 ||
        sched_getaffinity(peer.pid, sizeof(cpus), (cpu_set_t *)&cpus) < 0)
        return;
    cpuset_intersect(&cpus, &helper->allowed);
    sched_setaffinity(0, sizeof(cpus), (cpu_set_t *)&cpus);
    pthread_setaffinity_np(helper->thread, sizeof(cpus), (cpu_set_t *)&cpus);
}

/* Returns false if the connection is over. */
static bool receive(struct helper *helper, int fd, struct frame_reader *reader)
{
    const char *line;
    size_t size, written;
    int r = frame_receive(reader, fd);
    if (r <= 0)
        return false;
    follow_daemon(helper, fd);
    while ((r = frame_next(reader, &line, &size)) > 0) {
        AUTO_BUFFER struct buffer out = {0};
        pthread_mutex_lock(&helper->lock);
        r = answer(helper, line, size, &out);
        pthread_mutex_unlock(&helper->lock);
        written = 0;
        if (r < 0 || fd_write(fd, out.data, out.size, &written) < 0)
            return false;
    }
    return r == 0;
}

/* With no listener, the one connection is the standard input. */
static void serve(struct helper *helper, int listener)
{
    AUTO_CLOSE int fd = listener < 0 ? STDIN_FILENO : -1;
    CLEANUP(frame_reader_free) struct frame_reader reader = {.limit = GPU_LINE_MAX};
    for (uint64_t needed_ns = monotonic_ns();
         (fd >= 0 || listener >= 0) && monotonic_ns() - needed_ns < LINGER_NS;) {
        struct pollfd ready = {fd >= 0 ? fd : listener, POLLIN, 0};
        if (poll(&ready, 1, ROUND_NS / NS_PER_MS) > 0) {
            needed_ns = monotonic_ns();
            if (fd < 0) {
                fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
            } else if (!receive(helper, fd, &reader)) {
                fd_close(&fd);
                frame_reader_free(&reader);
                reader = (struct frame_reader){.limit = GPU_LINE_MAX};
            }
        }
        pthread_mutex_lock(&helper->lock);
        watches_sweep(&helper->watches);
        tell_if_stuck(helper);
        if (!LIST_EMPTY(&helper->watches.list) || helper->begun > helper->ended)
            needed_ns = monotonic_ns();
        pthread_mutex_unlock(&helper->lock);
    }
}

static void leave(struct helper *helper)
{
    pthread_mutex_lock(&helper->lock);
    helper->leaving = true;
    pthread_cond_broadcast(&helper->changed);
    while (helper->begun > helper->ended || helper->attached) {
        await_change(helper, monotonic_ns() + PATIENCE_NS);
        tell_if_stuck(helper);
    }
    pthread_mutex_unlock(&helper->lock);
}

int main(int argc, char **argv)
{
    static struct helper helper = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                                   .stuck_fd = -1};
    if (argc == 2 && streq(argv[1], "--version"))
        return puts("hpcd-gpu " PACKAGE_VERSION) < 0;
    if (argc == 2 && streq(argv[1], "--help"))
        return fputs(usage, stdout) < 0;
    int listener = sd_listen_fds(true) == 1 ? SD_LISTEN_FDS_START : -1;
    if (argc > 1 || (listener < 0 && sd_is_socket(STDIN_FILENO, AF_UNIX, SOCK_STREAM, 0) <= 0)) {
        fputs(usage, stderr);
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);
    /* Without it, a cgroup is taken to be there for as long as hpcd says. */
    cgroupfs_open(&helper.watches.cgroupfs);
    /* One that hpcd has started has inherited only that one's choice of the moment. */
    memset(&helper.allowed, 0xff, sizeof(helper.allowed));
    if (listener >= 0)
        sched_getaffinity(0, sizeof(helper.allowed), (cpu_set_t *)&helper.allowed);
    int r = pthread_create(&helper.thread, NULL, make_rounds, &helper);
    if (r != 0) {
        fprintf(stderr, "hpcd-gpu: cannot start a thread: %s\n", strerror(r));
        return EXIT_FAILURE;
    }
    serve(&helper, listener);
    leave(&helper);
    pthread_join(helper.thread, NULL);
    return EXIT_SUCCESS;
}
