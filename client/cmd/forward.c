#include "client/cmd/forward.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define WITNESS_NAME "signal-witness"
/* For whoever signals processes one by one to get from hpcctl to the witness. */
#define GRACE_MS 20
#define CHECK_MS 50
#define SILENCE_MAX_MS 5000
#define REPLY_MAX 64
#define ROUND_MAX 4096

enum request {
    REQUEST_NOTHING,
    REQUEST_SIGNALS,
    REQUEST_WAKING, /* continue hpcctl whenever the command is not stopped, until the next request
                     */
};

/* gather() stops at 2 * ROUND_MAX, and each of its two calls may go one reply past that. */
struct signals {
    size_t n;
    struct signalfd_siginfo items[2 * (ROUND_MAX + REPLY_MAX)];
};

static bool is_stopped(pid_t pid)
{
    char path[32], line[256] = "";
    snprintf(path, sizeof(path), "/proc/%d/stat", pid);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return read(fd, line, sizeof(line) - 1) > 0 && skip_prefix(strrchr(line, ')') ?: "", ") T");
}

/* Or else pkill and killall would signal it together with hpcctl, and so hide that signal. */
static void rename_witness(char **argv)
{
    while (argv[1])
        argv++;
    size_t size = (size_t)(*argv + strlen(*argv) - program_invocation_name);
    memset(program_invocation_name, 0, size);
    snprintf(program_invocation_name, size, WITNESS_NAME);
    prctl(PR_SET_NAME, WITNESS_NAME);
}

static __attribute__((noreturn)) void be_witness(int fd, int signal_fd, pid_t command, pid_t parent)
{
    if (dup2(fd, 0) < 0 || dup2(signal_fd, 1) < 0)
        _exit(EXIT_FAILURE);
    syscall(__NR_close_range, 2, ~0U, 0);
    for (enum request request = REQUEST_NOTHING;;) {
        while (request == REQUEST_WAKING && poll(&(struct pollfd){0, POLLIN, 0}, 1, CHECK_MS) == 0)
            if (!is_stopped(command))
                kill(parent, SIGCONT);
        if (TEMP_FAILURE_RETRY(recv(0, &request, sizeof(request), 0)) <= 0)
            _exit(EXIT_SUCCESS);
        if (request != REQUEST_SIGNALS)
            continue;
        /* The first is not used: an empty message would look like the end. */
        struct signalfd_siginfo reply[1 + REPLY_MAX] = {0};
        ssize_t size = read(1, reply + 1, REPLY_MAX * sizeof(*reply));
        /* This fails, but only after taking the lock under which a group is signalled. By then
         * hpcctl has its copy of each of these. */
        setpgid(parent, parent);
        send(0, reply, sizeof(*reply) + (size_t)MAX(size, 0), MSG_NOSIGNAL);
    }
}

/* The kernel signals a group's youngest process first, so the witness has each before hpcctl. */
int forwarder_start(struct forwarder *forwarder, pid_t command, char **argv, struct error *error)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    forwarder->command = command;
    forwarder->signal_fd = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
    int pair[2];
    if (forwarder->signal_fd < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(error, "cannot wait for signals");
    forwarder->witness_fd = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    pid_t parent = getpid(), pid = fork();
    if (pid < 0)
        return error_errno(error, "cannot start a process to wait for signals");
    if (pid == 0) {
        rename_witness(argv);
        be_witness(theirs, forwarder->signal_fd, command, parent);
    }
    forwarder->witness = pid;
    return 0;
}

void forwarder_free(struct forwarder *forwarder)
{
    fd_close(&forwarder->signal_fd);
    fd_close(&forwarder->witness_fd);
    if (forwarder->witness > 0 && kill(forwarder->witness, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(forwarder->witness, NULL, 0));
}

static void ask(const struct forwarder *forwarder, enum request request)
{
    send(forwarder->witness_fd, &request, sizeof(request), MSG_NOSIGNAL);
}

/* Returns whether the witness may have more. One that has died has seen nothing. */
static bool add_witnessed(struct forwarder *forwarder, struct signals *seen)
{
    struct signalfd_siginfo reply[1 + REPLY_MAX];
    struct pollfd answer = {.fd = forwarder->witness_fd, .events = POLLIN};
    if (answer.fd < 0)
        return false;
    ask(forwarder, REQUEST_SIGNALS);
    for (int ms = 0; ms < SILENCE_MAX_MS && poll(&answer, 1, CHECK_MS) == 0; ms += CHECK_MS)
        if (is_stopped(forwarder->witness))
            kill(forwarder->witness, SIGCONT);
    ssize_t size = recv(answer.fd, reply, sizeof(reply), MSG_DONTWAIT);
    if (size <= 0)
        fd_close(&forwarder->witness_fd);
    for (ssize_t i = 1; i < size / (ssize_t)sizeof(*reply); i++)
        seen->items[seen->n++] = reply[i];
    return size == sizeof(reply);
}

/* Not those that tell of hpcctl's own children, writes and CPU time. */
static bool is_for_command(const struct forwarder *forwarder, const struct signalfd_siginfo *info)
{
    if (info->ssi_code > 0)
        return info->ssi_signo != SIGCHLD && info->ssi_signo != SIGXCPU;
    return (pid_t)info->ssi_pid != getpid() && (pid_t)info->ssi_pid != forwarder->witness;
}

static void note_signal(struct forwarder *forwarder, const struct signalfd_siginfo *info)
{
    int number = (int)info->ssi_signo;
    forwarder->interrupted |= number == SIGINT && info->ssi_code == SI_KERNEL;
    struct sigaction action;
    if (sigaction(number, NULL, &action) < 0 || action.sa_handler == SIG_IGN)
        return;
    if (number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT)
        forwarder->told_to_end = number;
    if (number == SIGTSTP || number == SIGCONT)
        forwarder->told_to_stop = number == SIGTSTP;
}

static bool add_waiting(struct forwarder *forwarder, struct signals *got)
{
    size_t before = got->n;
    struct signalfd_siginfo info;
    while (got->n < ROUND_MAX && read(forwarder->signal_fd, &info, sizeof(info)) == sizeof(info))
        if (is_for_command(forwarder, &info))
            got->items[got->n++] = info;
    for (size_t i = before; i < got->n; i++)
        note_signal(forwarder, &got->items[i]);
    return got->n > before;
}

/* Zeroes the numbers of those that the witness has had, and returns whether any is left. Real-time
 * signals are queued, so they pair off; of any other, several may have become one. */
static bool cross_off(struct signals *got, struct signals *seen)
{
    struct signalfd_siginfo *ours = got->items, *theirs = seen->items;
    bool left = false;
    for (size_t i = 0; i < got->n; i++) {
        for (size_t j = 0; ours[i].ssi_signo && j < seen->n; j++) {
            if (ours[i].ssi_signo != theirs[j].ssi_signo || ours[i].ssi_pid != theirs[j].ssi_pid)
                continue;
            if ((int)ours[i].ssi_signo >= SIGRTMIN)
                theirs[j].ssi_signo = 0;
            ours[i].ssi_signo = 0;
        }
        left |= ours[i].ssi_signo != 0;
    }
    return left;
}

/* Goes on until both have had the same signals to the group. */
static void gather(struct forwarder *forwarder, struct signals *got, struct signals *seen)
{
    for (bool more = true; more;) {
        more = add_witnessed(forwarder, seen);
        more |= add_waiting(forwarder, got);
        more &= seen->n / 2 < ROUND_MAX;
    }
}

void forwarder_pass(struct forwarder *forwarder, const struct signalfd_siginfo *first)
{
    static struct signals got, seen;
    if (!is_for_command(forwarder, first))
        return;
    got.n = seen.n = 0;
    got.items[got.n++] = *first;
    note_signal(forwarder, first);
    gather(forwarder, &got, &seen);
    const struct signalfd_siginfo *all = got.items;

    /* A command that has left the group gets nothing by itself. */
    if (getpgid(forwarder->command) == getpgrp() && cross_off(&got, &seen)) {
        poll(NULL, 0, GRACE_MS);
        gather(forwarder, &got, &seen);
        cross_off(&got, &seen);
    }
    for (size_t i = 0; i < got.n; i++) {
        union sigval value;
        memcpy(&value, &all[i].ssi_ptr, sizeof(value));
        if (all[i].ssi_signo && all[i].ssi_code == SI_QUEUE)
            sigqueue(forwarder->command, (int)all[i].ssi_signo, value);
        else if (all[i].ssi_signo)
            kill(forwarder->command, (int)all[i].ssi_signo);
    }
}

void signal_self(int number)
{
    sigset_t one, before;
    sigemptyset(&one);
    sigaddset(&one, number);
    signal(number, SIG_DFL);
    kill(getpid(), number);
    sigprocmask(SIG_UNBLOCK, &one, &before);
    sigprocmask(SIG_SETMASK, &before, NULL);
}

void forwarder_stop(struct forwarder *forwarder, int signal)
{
    forwarder->told_to_stop = false;
    ask(forwarder, REQUEST_WAKING);
    signal_self(signal);
    ask(forwarder, REQUEST_NOTHING);
}
