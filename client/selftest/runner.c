#include "client/selftest/runner.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* Each answer is 0 or a negative errno. */
static _Noreturn void serve(int fd, int cpu, struct workspace *space)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int r = node_pin(cpu) ?: workspace_prepare(space);
    if (r == 0)
        space->kernel->run(space, 1);
    uint64_t turns;
    while (send(fd, &r, sizeof(r), MSG_NOSIGNAL) > 0 && r == 0 &&
           recv(fd, &turns, sizeof(turns), MSG_WAITALL) == sizeof(turns)) {
        prctl(PR_SET_NAME, space->kernel->name);
        space->kernel->run(space, turns);
    }
    _exit(EXIT_SUCCESS);
}

int runner_start(struct runner *runner, const struct node *node, const struct kernel *kernel,
                 int cpu, size_t memory, struct error *error)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(error, "cannot start the kernel");
    AUTO_CLOSE int ours = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    pid_t pid = fork();
    if (pid < 0)
        return error_errno(error, "cannot start the kernel");
    if (pid == 0) {
        fd_close(&ours);
        /* A kernel that moves starts from the CPU that it is on. */
        serve(theirs, cpu,
              &(struct workspace){kernel, &node->cpus, .size = memory,
                                  .position = kernel->moves ? (size_t)cpu : 0});
    }
    *runner = (struct runner){pid, fd_take(&ours)};
    return 0;
}

void runners_go(const struct runner *runners, size_t n, uint64_t turns)
{
    for (size_t i = 0; i < n; i++)
        send(runners[i].fd, &turns, sizeof(turns), MSG_NOSIGNAL);
}

int runners_wait(const struct runner *runners, size_t n, struct error *error)
{
    for (size_t i = 0; i < n; i++) {
        int r;
        if (TEMP_FAILURE_RETRY(recv(runners[i].fd, &r, sizeof(r), MSG_WAITALL)) != sizeof(r))
            return error_set(error, ERROR_FAILED, "the kernel's process was killed");
        if (r < 0)
            return error_system(error, r, "cannot prepare the kernel");
    }
    return 0;
}

void runner_stop(struct runner *runner)
{
    if (runner->pid <= 0)
        return;
    kill(runner->pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(runner->pid, NULL, 0));
    close(runner->fd);
    *runner = (struct runner){0};
}
