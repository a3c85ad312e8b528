#include "client/archive/child.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "util/clock.h"
#include "util/units.h"

void child_beat(struct child_news *news)
{
    news->alive_ns = monotonic_ns();
}

/* One that cannot be killed must not keep its caller's output open. */
static _Noreturn void run(child_work *work, const void *context, struct child_news *news)
{
    closefrom(STDIN_FILENO);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        open("/dev/null", O_RDWR);
    signal(SIGXFSZ, SIG_IGN);
    umask(0);
    news->result = work(context, news);
    _exit(EXIT_SUCCESS);
}

int child_start(struct child *child, child_work *work, const void *context, uint64_t patience_ns,
                struct error *error)
{
    struct child_news *news =
        mmap(NULL, sizeof(*news), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (news == MAP_FAILED)
        return error_errno(error, "cannot start a process");
    news->result = error_set(&news->error, ERROR_FAILED, "the process that wrote was killed");
    child_beat(news);
    signal(SIGCHLD, SIG_DFL);
    pid_t pid = fork();
    if (pid == 0)
        run(work, context, news);
    int fd = pid < 0 ? -1 : (int)syscall(SYS_pidfd_open, pid, 0);
    int r = fd < 0 ? error_errno(error, "cannot start a process") : 0;
    *child = (struct child){MAX(pid, 0), fd, patience_ns, false, news};
    if (r < 0)
        child_free(child);
    return r;
}

uint64_t child_deadline(const struct child *child)
{
    return child->pid && !child->abandoned ? child->news->alive_ns + child->patience_ns
                                           : UINT64_MAX;
}

bool child_check(struct child *child, struct child_news *news)
{
    uint64_t now = monotonic_ns();
    if (child->pid && waitpid(child->pid, NULL, WNOHANG) != 0) {
        bool untold = !child->abandoned;
        if (untold)
            memcpy(news, child->news, sizeof(*news));
        child->pid = 0;
        child_free(child);
        return untold;
    }
    if (now < child_deadline(child))
        return false;
    kill(child->pid, SIGKILL);
    child->abandoned = true;
    *news = (struct child_news){.result = -ETIMEDOUT};
    error_format(&news->error, ERROR_FAILED,
                 "the archive did not answer in %s; see whether its file server is up",
                 label_interval(child->patience_ns).text);
    return true;
}

void child_wait(struct child *child, struct child_news *news, struct child_news *own)
{
    while (!child_check(child, news)) {
        if (own)
            child_beat(own);
        poll(&(struct pollfd){child->fd, POLLIN, 0}, 1, milliseconds_until(child_deadline(child)));
    }
}

void child_free(struct child *child)
{
    if (!child->news)
        return;
    if (child->pid)
        kill(child->pid, SIGKILL);
    fd_close(&child->fd);
    munmap(child->news, sizeof(*child->news));
    *child = (struct child){0};
}

int milliseconds_until(uint64_t deadline_ns)
{
    uint64_t now = monotonic_ns();
    return deadline_ns <= now ? 0 : (int)MIN((deadline_ns - now) / NS_PER_MS + 1, INT_MAX);
}
