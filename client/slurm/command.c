#include "client/slurm/command.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#include "util/text.h"
#include "util/units.h"

#define CHUNK 65536
#define COMPLAINTS_MAX 4096
/* A process's pipes close a moment before it can be reaped. */
#define REAP_POLL_MS 1

struct child {
    struct slurm_command *command;
    pid_t pid;            /* 0 once it is gone */
    struct pollfd *pipes; /* its standard output and error */
    struct buffer complaints;
};

static bool starts_with_any(const char *text, const char *const *prefixes)
{
    while (*prefixes && !skip_prefix(text, *prefixes))
        prefixes++;
    return *prefixes;
}

static void make_environment(struct buffer *list)
{
    static const char *const dropped[] = {"SLURM_", "SLURMD_", "SRUN_", "SQUEUE_", "SACCT_", NULL};
    static const char *const kept[] = {"SLURM_CONF", "SLURM_JWT=", "SLURM_SACK_", NULL};
    static const char *const added[] = {"SLURM_TIME_FORMAT=%s", "SLURM_BITSTR_LEN=0", NULL};
    for (char **variable = environ; *variable; variable++)
        if (!starts_with_any(*variable, dropped) || starts_with_any(*variable, kept))
            buffer_add(list, variable, sizeof(*variable));
    buffer_add(list, added, sizeof(added));
}

/* It gets a process group of its own, since a site may have wrapped it in a script. */
static int start(struct child *child, char **environment)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int theirs[2] = {-1, -1}, r = 0;
    for (int i = 0, ends[2]; r == 0 && i < 2; i++) {
        r = pipe2(ends, O_CLOEXEC) < 0 ? negative_errno() : 0;
        if (r < 0)
            break;
        child->pipes[i].fd = ends[0];
        theirs[i] = ends[1];
        posix_spawn_file_actions_adddup2(&actions, theirs[i], STDOUT_FILENO + i);
    }
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    char *const *argv = (char *const *)child->command->argv;
    r = r ?: -posix_spawnp(&child->pid, argv[0], &actions, &attributes, argv, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    fd_close(&theirs[0]);
    fd_close(&theirs[1]);
    return r;
}

static void end(struct child *child, int result)
{
    /* It is not waited for, since one that is stuck in a file system may never die. */
    if (child->pid > 0)
        kill(-child->pid, SIGKILL);
    child->pid = 0;
    child->command->result = result;
    fd_close(&child->pipes[0].fd);
    fd_close(&child->pipes[1].fd);
    buffer_free(&child->complaints);
}

static void take(struct pollfd *pipe, struct buffer *text)
{
    if (pipe->fd < 0 || !pipe->revents)
        return;
    ssize_t n = read(pipe->fd, buffer_reserve(text, CHUNK), CHUNK);
    if (n > 0)
        text->size += (size_t)n;
    else
        fd_close(&pipe->fd);
}

/* A warning may come before the line that says why it failed. */
static int explain_failure(struct child *child)
{
    char *all = text_trim((char *)buffer_text(&child->complaints)), *last = strrchr(all, '\n');
    AUTO_BUFFER struct buffer line = {0};
    text_add_printable(&line, last ? last + 1 : all);
    return error_set(&child->command->error, ERROR_FAILED, "%s failed: %.300s",
                     child->command->argv[0], line.size > 0 ? buffer_text(&line) : "no reason");
}

static void advance(struct child *child)
{
    struct slurm_command *command = child->command;
    take(&child->pipes[0], &command->out);
    take(&child->pipes[1], &child->complaints);
    if (child->complaints.size > COMPLAINTS_MAX)
        buffer_consume(&child->complaints, child->complaints.size - COMPLAINTS_MAX);
    int status = 0;
    if (command->out.size > SLURM_OUTPUT_MAX) {
        end(child, error_set(&command->error, ERROR_TOO_LARGE, "%s printed more than %s",
                             command->argv[0], label_size(SLURM_OUTPUT_MAX).text));
    } else if (child->pipes[0].fd < 0 && child->pipes[1].fd < 0 &&
               waitpid(child->pid, &status, WNOHANG) != 0) {
        child->pid = 0;
        end(child, status == 0 ? 0 : explain_failure(child));
    }
}

static int read_limit(uint64_t *limit_ns, struct error *error)
{
    const char *text = getenv("HPCD_SLURM_TIMEOUT") ?: "";
    return *text && parse_duration(text, limit_ns) < 0
               ? error_set(error, ERROR_FAILED,
                           "$HPCD_SLURM_TIMEOUT is not a time; give a unit, as in 10s")
               : 0;
}

void slurm_run(struct slurm_command *const *commands, size_t n, uint64_t limit_ns)
{
    AUTO_BUFFER struct buffer environment = {0};
    make_environment(&environment);
    AUTO_FREE struct child *children = array_new(n, sizeof(*children));
    AUTO_FREE struct pollfd *pipes = array_new(2 * n, sizeof(*pipes));
    for (size_t i = 0; i < n; i++) {
        struct slurm_command *command = commands[i];
        children[i] = (struct child){.command = command, .pipes = pipes + 2 * i};
        pipes[2 * i] = pipes[2 * i + 1] = (struct pollfd){.fd = -1, .events = POLLIN};
        int r = read_limit(&limit_ns, &command->error);
        if (r == 0 && (r = start(&children[i], (char **)environment.data)) < 0)
            error_describe(&command->error, r, "cannot run %s", command->argv[0]);
        /* A directory on PATH that the caller may not search gives this for any absent name. */
        if (r < 0)
            end(&children[i], r == -EACCES ? -ENOENT : r);
    }
    for (uint64_t deadline_ns = monotonic_ns() + limit_ns;;) {
        uint64_t now_ns = monotonic_ns(), wait_ms = 0;
        for (struct child *child = children; child < children + n; child++) {
            if (child->pid > 0 && now_ns >= deadline_ns)
                end(child, error_set(&child->command->error, ERROR_FAILED,
                                     "%s gave no answer within %s; $HPCD_SLURM_TIMEOUT gives it "
                                     "longer",
                                     child->command->argv[0], label_interval(limit_ns).text));
            bool closed = child->pipes[0].fd < 0 && child->pipes[1].fd < 0;
            if (child->pid > 0 && wait_ms != REAP_POLL_MS)
                wait_ms = closed ? REAP_POLL_MS : (deadline_ns - now_ns) / NS_PER_MS + 1;
        }
        if (wait_ms == 0)
            return;
        if (poll(pipes, 2 * n, (int)MIN(wait_ms, INT32_MAX)) < 0)
            continue;
        for (struct child *child = children; child < children + n; child++)
            if (child->pid > 0)
                advance(child);
    }
}

void slurm_command_free(struct slurm_command *command)
{
    buffer_free(&command->out);
}
