/* hpcctl run. The command is forked first and held until its counters are open; they start at its
 * exec. Once it has been let go, nothing that happens to hpcd or to the report disturbs it. It is
 * reaped only after the summary, so that hpcd can still read the kernel's accounting of it. */
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "client/cmd/follow.h"
#include "client/cmd/forward.h"
#include "client/cmd/run_cpus.h"
#include "client/cmd/run_memory.h"
#include "client/cmd/verbs.h"
#include "client/report/report.h"
#include "record/limits.h"
#include "util/clock.h"
#include "util/memory.h"

struct command {
    pid_t pid;
    const char *name; /* of its program; NULL until that has started */
    struct run_cpus cpus;
    int fd;           /* a byte lets it go; an errno comes back if the exec fails */
    uint64_t held_ns; /* the CPU time that it had used by then */
    bool ended;
    siginfo_t end;
    struct rusage usage;
    bool end_shown; /* on stderr */
    struct forwarder forwarder;
    struct follow *follow;
    bool stops_watch; /* the daemon does not see its exit */
};

/* Static for end_with_command(). */
static struct command child = {.fd = -1, .forwarder = {.signal_fd = -1, .witness_fd = -1}};

/* Timers last through an exec, but a child does not inherit them. */
static const int timer_kinds[] = {ITIMER_REAL, ITIMER_VIRTUAL, ITIMER_PROF};

static __attribute__((noreturn)) void be_command(char **argv, int fd,
                                                 const struct itimerval *timers)
{
    char go;
    int failure = 0;
    if (TEMP_FAILURE_RETRY(read(fd, &go, 1)) == 1) {
        for (size_t i = 0; i < ARRAY_SIZE(timer_kinds); i++)
            setitimer(timer_kinds[i], &timers[i], NULL);
        execvp(argv[0], argv);
        failure = errno;
        send(fd, &failure, sizeof(failure), MSG_NOSIGNAL);
    }
    _exit(failure == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE);
}

static int hold(struct command *command, char **argv, struct error *error)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(error, "cannot start %s", argv[0]);
    command->fd = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    struct itimerval timers[ARRAY_SIZE(timer_kinds)] = {0};
    for (size_t i = 0; i < ARRAY_SIZE(timer_kinds); i++)
        setitimer(timer_kinds[i], &(struct itimerval){0}, &timers[i]);
    pid_t pid = fork();
    if (pid < 0)
        return error_errno(error, "cannot start %s", argv[0]);
    if (pid == 0) {
        fd_close(&command->fd);
        be_command(argv, theirs, timers);
    }
    command->pid = pid;
    signal(SIGCHLD, SIG_DFL); /* only now: the command inherits it as it was */
    return 0;
}

/* So that the other end of a pipe learns when the command closes it. */
static void close_inherited(int output_fd)
{
    AUTO_BUFFER struct buffer list = {0};
    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (const int *fd = inherited_descriptors(&list); null >= 0 && *fd >= 0; fd++)
        if (*fd != output_fd && *fd != STDERR_FILENO)
            dup3(null, *fd, O_CLOEXEC);
}

/* Returns the errno of a failed exec, or 0. */
static int release(struct command *command)
{
    int failure = 0;
    clockid_t clock;
    command->held_ns = clock_getcpuclockid(command->pid, &clock) == 0 ? clock_ns(clock) : 0;
    send(command->fd, "", 1, MSG_NOSIGNAL);
    TEMP_FAILURE_RETRY(recv(command->fd, &failure, sizeof(failure), MSG_WAITALL));
    return failure;
}

/* One that is still held sees the end of its input, and exits. */
static void command_free(struct command *command)
{
    fd_close(&command->fd);
    forwarder_free(&command->forwarder);
    if (command->pid > 0)
        TEMP_FAILURE_RETRY(waitpid(command->pid, NULL, 0));
}

DEFINE_CLEANUP(struct command *, command_free)

/* Only the system call gives the usage without reaping. */
static void check_state(struct command *command)
{
    siginfo_t stop = {0};
    if (waitid(P_PID, (id_t)command->pid, &stop, WSTOPPED | WNOHANG) == 0 && stop.si_pid)
        forwarder_stop(&command->forwarder, stop.si_status);
    command->ended = syscall(SYS_waitid, P_PID, command->pid, &command->end,
                             WEXITED | WNOHANG | WNOWAIT, &command->usage) < 0 ||
                     command->end.si_pid;
}

/* Once the command has ended, a signal means that somebody is tired of waiting for hpcd. */
static bool on_signal(const struct signalfd_siginfo *info, void *context)
{
    struct command *command = context;
    bool impatient = command->ended && info->ssi_signo != SIGCHLD;
    forwarder_pass(&command->forwarder, info);
    check_state(command);
    if (command->ended)
        follow_expect_end(command->follow);
    return impatient || (command->ended && command->stops_watch);
}

/* The signal that has killed it may be waiting still. */
static void await_end(struct command *command)
{
    struct pollfd signals = {.fd = command->forwarder.signal_fd, .events = POLLIN};
    struct signalfd_siginfo info;
    check_state(command);
    while (poll(&signals, 1, command->ended ? 0 : -1) > 0 || !command->ended)
        if (read(signals.fd, &info, sizeof(info)) == sizeof(info))
            on_signal(&info, command);
}

/* 0 unless it has been killed. */
static int fatal_signal(const struct command *command)
{
    return command->ended && command->end.si_code != CLD_EXITED ? command->end.si_status : 0;
}

static json_t *signal_name(int number)
{
#define NAME(signal) [signal] = #signal
    static const char *const names[] = {
        NAME(SIGHUP),    NAME(SIGINT),  NAME(SIGQUIT), NAME(SIGILL),    NAME(SIGTRAP),
        NAME(SIGABRT),   NAME(SIGBUS),  NAME(SIGFPE),  NAME(SIGKILL),   NAME(SIGUSR1),
        NAME(SIGSEGV),   NAME(SIGUSR2), NAME(SIGPIPE), NAME(SIGALRM),   NAME(SIGTERM),
        NAME(SIGSTKFLT), NAME(SIGXCPU), NAME(SIGXFSZ), NAME(SIGVTALRM), NAME(SIGPROF),
        NAME(SIGIO),     NAME(SIGPWR),  NAME(SIGSYS),
    };
#undef NAME
    return (size_t)number < ARRAY_SIZE(names) && names[number]
               ? json_string(names[number])
               : json_sprintf("SIGRTMIN%+d", number - SIGRTMIN);
}

static uint64_t timeval_ns(struct timeval time)
{
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_usec * NS_PER_US;
}

static void raise_member(json_t *object, const char *key, uint64_t value)
{
    if (value > json_get_u64(object, key))
        json_object_set_new(object, key, json_u64(value));
}

/* The daemon has children's times only in hundredths of a second, and none of their switches. */
static void refine_accounting(const struct command *command, json_t *summary)
{
    json_t *accounting = json_object_get(summary, "accounting");
    if (!accounting)
        return;
    const struct rusage *usage = &command->usage;
    uint64_t cpu_ns = timeval_ns(usage->ru_utime) + timeval_ns(usage->ru_stime);
    cpu_ns -= MIN(command->held_ns, cpu_ns);
    raise_member(accounting, "cpu_ns", cpu_ns);
    raise_member(accounting, "minor_faults", (uint64_t)usage->ru_minflt);
    raise_member(accounting, "major_faults", (uint64_t)usage->ru_majflt);
    raise_member(accounting, "context_switches", (uint64_t)(usage->ru_nvcsw + usage->ru_nivcsw));
    uint64_t missed_ns = cpu_ns - MIN(json_get_u64(accounting, "counted_cpu_ns"), cpu_ns);
    /* The daemon's own check, for the stretch that it could not make it on. */
    bool complete = json_get_bool(summary, "complete");
    if (json_object_del(summary, "unchecked_ns") == 0 && complete) {
        complete = missed_ns <= uncounted_slack_ns(timeval_ns(usage->ru_stime),
                                                   (uint64_t)(usage->ru_nvcsw + usage->ru_nivcsw),
                                                   (uint64_t)usage->ru_minflt);
        json_object_update_new(summary, complete ? json_object()
                                                 : json_pack("{s:b, s:[s]}", "complete", false,
                                                             "incomplete", "missed-work"));
    }
    if (complete)
        json_object_del(summary, "accounting");
    else
        raise_member(summary, "missed_cpu_ns", missed_ns);
}

/* A site's faulty thresholds must not cost the counts. */
static json_t *make_report(const json_t *summary)
{
    struct thresholds thresholds;
    struct error error;
    if (thresholds_load(NULL, &thresholds, &error) < 0) {
        say("no findings: %s", error.text);
        return NULL;
    }
    return report_of_summary(summary, &thresholds);
}

static void amend(json_t *summary, void *context)
{
    struct command *command = context;
    const char *end = json_get_text(summary, "end");
    bool exited = streq(end, "exited"), counted_to_end = exited || streq(end, "privileged-exec");
    if (counted_to_end) {
        await_end(command);
        refine_accounting(command, summary);
        run_memory_refine(summary, &command->usage);
        raise_member(summary, "max_resident_bytes", (uint64_t)command->usage.ru_maxrss << 10);
    }
    if (fatal_signal(command)) {
        json_object_set_new(summary, "signal", signal_name(fatal_signal(command)));
        if (command->end.si_code == CLD_DUMPED)
            json_object_set(summary, "core_dumped", json_true());
        if (exited)
            json_object_set_new(summary, "end", json_string("killed"));
    } else if (command->ended) {
        json_object_set_new(summary, "exit_status", json_integer(command->end.si_status));
    }
    if (command->name && !command->stops_watch) {
        json_object_set_new(summary, "command", json_text(command->name));
        run_cpus_describe(&command->cpus, summary);
    }

    /* What the report says where nobody may be looking, or has no place for, goes to stderr too. */
    struct output *output = command->follow->output;
    const struct format *format = output->format;
    bool shown = output->fd == STDERR_FILENO &&
                 (format == &format_table || format == &format_json || format == &format_influx);
    command->end_shown = shown && command->ended;
    if (format == &format_table && command->ended && !output->renderer.report)
        output->renderer.report = make_report(summary);
    if (!shown && format != &format_pcm)
        render_flaws(summary, &output->renderer.notes);
}

static int exit_status(const struct command *command)
{
    return fatal_signal(command) ? 128 + fatal_signal(command) : command->end.si_status;
}

/* After ^C, a shell goes on with its script unless what it was running has died of that signal. */
static void share_interrupt(const struct command *command)
{
    if (command->forwarder.interrupted && fatal_signal(command) == SIGINT)
        signal_self(SIGINT);
}

/* Without memory there is no report, but the command still gets its signals and gives the status.
 */
static void end_with_command(void)
{
    if (child.forwarder.signal_fd >= 0) {
        await_end(&child);
        command_free(&child);
    }
    share_interrupt(&child);
    _exit(exit_status(&child) ?: EXIT_FAILURE);
}

static void say_killed(const struct command *command, const char *name)
{
    int number = fatal_signal(command);
    json_auto_t *signal = number && !command->end_shown ? signal_name(number) : NULL;
    if (signal)
        say("%s was killed by %s%s", name, json_string_value(signal),
            command->end.si_code == CLD_DUMPED ? " (core dumped)" : "");
}

static int count_command(const struct args *args, struct error *error)
{
    AUTO_OUTPUT struct output output = {0};
    AUTO_SESSION struct session session = {0};
    CLEANUP(command_free_indirect) struct command *command = &child;
    command->stops_watch = json_get_bool(args->params, "system");
    int r = session_open(&session, args, FALLBACK_PRIVATE, error);
    session_export(&session, args);
    r = r ?: hold(command, args->operands, error);
    r = r
            ?: output_open_stream(&output, args->format, args->output, STDERR_FILENO, command->pid,
                                  error);
    r = r ?: forwarder_start(&command->forwarder, command->pid, args->operands, error);
    if (r < 0)
        return r;
    close_inherited(output.fd);

    json_auto_t *params = command->stops_watch
                              ? json_pack("{s:i}", "interval_ns", 0)
                              : json_pack("{s:i, s:i, s:b}", "interval_ns", 0, "pid",
                                          (int)command->pid, "from_exec", true);
    json_object_update(params, args->params);
    AUTO_FOLLOW struct follow follow = {
        .session = &session,
        .output = &output,
        .signal_fd = command->forwarder.signal_fd,
        .signalled = on_signal,
        .amend = amend,
        .context = command,
    };
    command->follow = &follow;
    output.renderer.only_summary =
        !json_get_u64(params, "interval_ns") && !json_get_bool(params, "per_cpu") &&
        !json_get_bool(params, "per_socket") && !json_get_bool(params, "per_thread");
    r = follow_start(&follow, params, error) ?: output_flush(&output, error);
    if (r < 0)
        return r;
    run_cpus_begin(&command->cpus);
    int failure = release(command);
    memory_policy.before_end = end_with_command;
    if (failure) {
        say("cannot run %s: %s", args->operands[0], strerror(failure));
        /* A file that has a header gets its summary. */
        if (output.path)
            follow_to_end(&follow, error);
        return failure == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
    }

    command->name = basename(args->operands[0]);
    r = follow_to_end(&follow, error);
    if (r < 0)
        say("%s", error->text);
    await_end(command);
    say_killed(command, args->operands[0]);
    return exit_status(command) ?: r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int run(const struct args *args, struct error *error)
{
    int r = count_command(args, error);
    share_interrupt(&child);
    return r;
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
