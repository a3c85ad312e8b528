/* hpcctl run. The command is forked first and held until its counters are open; they start at its
 * exec. Once it has been let go, nothing that happens to hpcd or to the report disturbs it. It is
 * reaped only after the summary, so that hpcd can still read the kernel's accounting of it. With
 * -r all that is done again for each run, on one connection and into one output. */
#include <fcntl.h>
#include <malloc.h>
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
#include "client/cmd/run_repeat.h"
#include "client/cmd/verbs.h"
#include "client/report/report.h"
#include "record/limits.h"
#include "util/clock.h"
#include "util/memory.h"

#define STOP_CHECK_MS 50

/* What all the runs share. */
struct runner {
    const struct args *args;
    struct session session;
    struct output output;
    struct run_repeat repeat;
    sigset_t mask; /* this and the next as hpcctl was given them, for the command */
    sighandler_t on_child;
    bool failed; /* to count or to write, as has been said */
};

static void runner_free(struct runner *runner)
{
    session_close(&runner->session);
    output_close(&runner->output);
    run_repeat_free(&runner->repeat);
}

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
    struct run_repeat *repeat;
    bool stops_watch; /* the daemon does not see its exit */
};

/* Static for end_with_command(). */
static struct command child;

/* Timers last through an exec, but a child does not inherit them. Until the last run they stay with
 * hpcctl, which passes on their signals. */
static const int timer_kinds[] = {ITIMER_REAL, ITIMER_VIRTUAL, ITIMER_PROF};

static __attribute__((noreturn)) void be_command(const struct runner *runner, int fd,
                                                 const struct itimerval *timers)
{
    char go;
    int failure = 0;
    if (TEMP_FAILURE_RETRY(read(fd, &go, 1)) == 1) {
        for (size_t i = 0; i < ARRAY_SIZE(timer_kinds); i++)
            setitimer(timer_kinds[i], &timers[i], NULL);
        signal(SIGCHLD, runner->on_child);
        sigprocmask(SIG_SETMASK, &runner->mask, NULL);
        execvp(runner->args->operands[0], runner->args->operands);
        failure = errno;
        send(fd, &failure, sizeof(failure), MSG_NOSIGNAL);
    }
    _exit(failure == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE);
}

static int hold(struct command *command, const struct runner *runner, struct error *error)
{
    char **argv = runner->args->operands;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(error, "cannot start %s", argv[0]);
    command->fd = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    struct itimerval timers[ARRAY_SIZE(timer_kinds)] = {0};
    for (size_t i = 0; run_repeat_is_last(&runner->repeat) && i < ARRAY_SIZE(timer_kinds); i++)
        setitimer(timer_kinds[i], &(struct itimerval){0}, &timers[i]);
    malloc_trim(0); /* the kernel's peak for the child starts at what it inherits */
    pid_t pid = fork();
    if (pid < 0)
        return error_errno(error, "cannot start %s", argv[0]);
    if (pid == 0) {
        fd_close(&command->fd);
        be_command(runner, theirs, timers);
    }
    command->pid = pid;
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

/* Returns the errno of a failed exec, or 0. A ^Z can stop the command before it gets that far. */
static int release(struct command *command)
{
    int failure = 0;
    clockid_t clock;
    command->held_ns = clock_getcpuclockid(command->pid, &clock) == 0 ? clock_ns(clock) : 0;
    send(command->fd, "", 1, MSG_NOSIGNAL);
    while (poll(&(struct pollfd){.fd = command->fd, .events = POLLIN}, 1, STOP_CHECK_MS) == 0)
        check_state(command);
    TEMP_FAILURE_RETRY(recv(command->fd, &failure, sizeof(failure), MSG_WAITALL));
    return failure;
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
    bool whole = command->stops_watch ? command->ended && streq(end, "stopped") : counted_to_end;
    if (command->name)
        run_repeat_take(command->repeat, summary,
                        !whole || fatal_signal(command) || command->forwarder.told_to_end);

    /* What the report says where nobody may be looking, or has no place for, goes to stderr too. */
    struct output *output = command->follow->output;
    const struct format *format = output->format;
    bool shown = output->fd == STDERR_FILENO &&
                 (format == &format_table || format == &format_json || format == &format_influx);
    command->end_shown = shown && command->ended;
    if (format == &format_table && command->ended && !output->renderer.report &&
        table_shows_summary(&output->renderer, summary))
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

/* Returns the exit status, or a negative errno if the command was not run. */
static int count_command(struct runner *runner, struct error *error)
{
    const struct args *args = runner->args;
    struct output *output = &runner->output;
    memory_policy.before_end = NULL;
    child = (struct command){
        .fd = -1,
        .forwarder = {.signal_fd = -1, .witness_fd = -1},
        .repeat = &runner->repeat,
        .stops_watch = json_get_bool(args->params, "system"),
    };
    CLEANUP(command_free_indirect) struct command *command = &child;
    int r = hold(command, runner, error);
    if (r == 0 && !output->format)
        r = output_open_stream(output, args->format, args->output, STDERR_FILENO, command->pid,
                               error);
    r = r ?: forwarder_start(&command->forwarder, command->pid, args->operands, error);
    if (r < 0)
        return r;
    if (run_repeat_is_last(&runner->repeat))
        close_inherited(output->fd);
    json_decref(TAKE(output->renderer.report));

    json_auto_t *params = command->stops_watch
                              ? json_pack("{s:i}", "interval_ns", 0)
                              : json_pack("{s:i, s:i, s:b}", "interval_ns", 0, "pid",
                                          (int)command->pid, "from_exec", true);
    json_object_update(params, args->params);
    json_object_del(params, "repeat");
    AUTO_FOLLOW struct follow follow = {
        .session = &runner->session,
        .output = output,
        .signal_fd = command->forwarder.signal_fd,
        .signalled = on_signal,
        .amend = amend,
        .context = command,
    };
    command->follow = &follow;
    output->renderer.only_summary =
        !json_get_u64(params, "interval_ns") && !json_get_bool(params, "per_cpu") &&
        !json_get_bool(params, "per_socket") && !json_get_bool(params, "per_thread");
    r = follow_start(&follow, params, error) ?: output_flush(output, error);
    if (r < 0)
        return r;
    run_cpus_begin(&command->cpus);
    int failure = release(command);
    memory_policy.before_end = end_with_command;
    if (failure) {
        say("cannot run %s: %s", args->operands[0], strerror(failure));
        /* A file that has a header gets its summary. */
        if (output->path)
            follow_to_end(&follow, error);
        return failure == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
    }

    command->name = basename(args->operands[0]);
    r = follow_to_end(&follow, error);
    if (r < 0)
        say("%s", error->text);
    runner->failed = r < 0;
    await_end(command);
    say_killed(command, args->operands[0]);
    return exit_status(command);
}

/* The status is that of the first run that failed. */
static int count_runs(const struct args *args, struct error *error)
{
    CLEANUP(runner_free) struct runner runner = {.args = args};
    struct run_repeat *repeat = &runner.repeat;
    int r = run_repeat_init(repeat, args, error)
                ?: session_open(&runner.session, args, FALLBACK_PRIVATE, error);
    if (r < 0)
        return r;
    session_export(&runner.session, args);
    sigprocmask(SIG_BLOCK, NULL, &runner.mask);
    runner.on_child = signal(SIGCHLD, SIG_DFL);
    int status = 0;
    while (r >= 0 && !runner.failed && !child.forwarder.told_to_end && run_repeat_next(repeat)) {
        if (child.forwarder.told_to_stop) /* too late for the run before */
            signal_self(SIGTSTP);
        r = count_command(&runner, error);
        status = status ?: MAX(r, 0);
    }
    memory_policy.before_end = NULL;
    struct error unwritten;
    if (run_repeat_show(repeat, &runner.output, &unwritten) < 0) {
        if (!runner.failed)
            say("%s", unwritten.text);
        runner.failed = true;
    }
    if (r < 0 || status != 0)
        return r < 0 ? r : status;
    bool unfinished = repeat->counted < repeat->asked;
    return unfinished && child.forwarder.told_to_end ? 128 + child.forwarder.told_to_end
           : unfinished || runner.failed             ? EXIT_FAILURE
                                                     : EXIT_SUCCESS;
}

static int run(const struct args *args, struct error *error)
{
    int r = count_runs(args, error);
    share_interrupt(&child);
    return r;
}

const struct verb verb_run = {
    .name = "run",
    .synopsis = "[OPTION]... -- COMMAND [ARGUMENT]...",
    .purpose = "run a command and count it, from its first instruction",
    .takes =
        TAKES_SYSTEM | TAKES_COUNTING | TAKES_STACKS | TAKES_STREAM | TAKES_REPEAT | TAKES_COMMAND,
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = run,
};
