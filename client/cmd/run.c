/* hpcctl run. The command is forked first and held until its counters are open; they start at its
 * exec. Once it has been let go, nothing that happens to hpcd or to the report disturbs it. */
#include <sys/socket.h>
#include <sys/wait.h>

#include "client/cmd/verbs.h"
#include "client/follow.h"

struct command {
    pid_t pid; /* 0 once it has been reaped */
    int fd;    /* a byte lets it go; an errno comes back if the exec fails */
    int status;
    struct follow *follow;
    bool stops_watch; /* the daemon does not see its exit */
};

static __attribute__((noreturn)) void be_command(char **argv, int fd, const sigset_t *mask)
{
    sigprocmask(SIG_SETMASK, mask, NULL);
    char go;
    if (TEMP_FAILURE_RETRY(read(fd, &go, 1)) == 1) {
        execvp(argv[0], argv);
        send(fd, &(int){errno}, sizeof(int), MSG_NOSIGNAL);
    }
    _exit(EXIT_NOT_FOUND);
}

static int hold(struct command *command, char **argv, const sigset_t *mask, struct error *error)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(error, "cannot start %s", argv[0]);
    command->fd = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    pid_t pid = fork();
    if (pid < 0)
        return error_errno(error, "cannot start %s", argv[0]);
    if (pid == 0) {
        fd_close(&command->fd);
        be_command(argv, theirs, mask);
    }
    command->pid = pid;
    /* Only now: the command inherits these as they were. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    return 0;
}

/* Returns the errno of a failed exec, or 0. */
static int release(struct command *command)
{
    int failure = 0;
    send(command->fd, "", 1, MSG_NOSIGNAL);
    TEMP_FAILURE_RETRY(recv(command->fd, &failure, sizeof(failure), MSG_WAITALL));
    return failure;
}

static void reap(struct command *command, int options)
{
    int status;
    pid_t pid = TEMP_FAILURE_RETRY(waitpid(command->pid, &status, options));
    if (pid > 0)
        command->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    if (pid != 0)
        command->pid = 0;
}

/* One that is still held sees the end of its input, and exits. */
static void command_free(struct command *command)
{
    fd_close(&command->fd);
    if (command->pid > 0)
        reap(command, 0);
}

/* The terminal sends its signals to the command too. Those sent to us alone are passed on. */
static bool on_signal(const struct signalfd_siginfo *info, void *context)
{
    struct command *command = context;
    if (command->pid > 0 && info->ssi_signo == SIGCHLD)
        reap(command, WNOHANG);
    else if (command->pid > 0 && info->ssi_code != SI_KERNEL)
        kill(command->pid, (int)info->ssi_signo);
    if (command->pid == 0)
        follow_expect_end(command->follow);
    return command->pid == 0 && (command->stops_watch || info->ssi_signo != SIGCHLD);
}

static int run(const struct args *args, struct error *error)
{
    AUTO_OUTPUT struct output output;
    AUTO_SESSION struct session session = {0};
    CLEANUP(command_free)
    struct command command = {
        .fd = -1, .status = EXIT_FAILURE, .stops_watch = json_get_bool(args->params, "system")};
    sigset_t mask;
    int r = output_open(&output, args, STDERR_FILENO, error)
                ?: session_open(&session, args, FALLBACK_PRIVATE, error);
    AUTO_CLOSE int signals = r
                                 ?: signals_divert((int[]){SIGINT, SIGQUIT, SIGTERM, SIGHUP,
                                                           SIGUSR1, SIGUSR2, SIGCHLD, 0},
                                                   &mask, error);
    session_export(&session, args);
    r = signals < 0 ? signals : hold(&command, args->operands, &mask, error);
    if (r < 0)
        return r;

    json_auto_t *params = command.stops_watch
                              ? json_pack("{s:i}", "interval_ns", 0)
                              : json_pack("{s:i, s:i, s:b}", "interval_ns", 0, "pid",
                                          (int)command.pid, "from_exec", true);
    if (json_object_update(params, args->params) < 0)
        return error_memory(error);
    AUTO_FOLLOW struct follow follow = {
        .session = &session,
        .output = &output,
        .signal_fd = signals,
        .signalled = on_signal,
        .context = &command,
    };
    command.follow = &follow;
    r = follow_start(&follow, params, error) ?: output_flush(&output, error);
    if (r < 0)
        return r;
    int failure = release(&command);
    if (failure) {
        say("cannot run %s: %s", args->operands[0], strerror(failure));
        /* A file that has a header gets its summary. */
        if (output.path)
            follow_to_end(&follow, error);
        return failure == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
    }

    r = follow_to_end(&follow, error);
    if (r < 0)
        say("%s", error->text);
    struct signalfd_siginfo info;
    while (command.pid > 0 && read(signals, &info, sizeof(info)) == sizeof(info))
        on_signal(&info, &command);
    return command.status ?: r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct verb verb_run = {
    .name = "run",
    .synopsis = "[OPTION]... -- COMMAND [ARGUMENT]...",
    .purpose = "run a command and count it, from its first instruction",
    .takes = TAKES_SYSTEM | TAKES_COUNTING | TAKES_STACKS | TAKES_STREAM | TAKES_COMMAND,
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = run,
};
