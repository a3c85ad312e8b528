#include "client/report/sandbox.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "util/file.h"

/* A log can name anything, and to open a device or a pipe may do something. */
static int open_regular(const char *path)
{
    struct stat status;
    AUTO_CLOSE int place = open(path, O_PATH | O_CLOEXEC);
    if (place < 0 || fstat(place, &status) < 0)
        return negative_errno();
    if (!S_ISREG(status.st_mode))
        return -ENODEV;
    char link[32];
    snprintf(link, sizeof(link), "/proc/self/fd/%d", place);
    int fd = open(link, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? negative_errno() : fd;
}

/* In a container that an ordinary user made, root is that user, and may be unable to be another. */
static bool is_real_root(void)
{
    struct stat status;
    return geteuid() == 0 && (stat("/proc/sys/kernel", &status) < 0 || status.st_uid == 0);
}

static int open_as(const char *path, uid_t reader)
{
    if (reader == 0 || !is_real_root())
        return open_regular(path);
    const struct passwd *user = getpwuid(reader);
    gid_t group = user ? user->pw_gid : SANDBOX_NOBODY;
    if ((user ? initgroups(user->pw_name, group) : setgroups(0, NULL)) < 0 || setegid(group) < 0 ||
        seteuid(reader) < 0)
        return -EACCES;
    int r = open_regular(path);
    if (seteuid(0) < 0)
        _exit(EXIT_FAILURE);
    return r;
}

static bool close_others(int socket, int file)
{
    AUTO_DIR DIR *open_files = opendir("/proc/self/fd");
    for (const struct dirent *entry; open_files && (entry = readdir(open_files));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (*entry->d_name != '.' && fd != socket && fd != file && fd != dirfd(open_files))
            close(fd);
    }
    return open_files;
}

/* It becomes nobody, and not the file's reader or owner: a log can claim any user, and one user
 * can name another's file. */
static bool give_up_rights(void)
{
    const unsigned id = SANDBOX_NOBODY;
    if (is_real_root() &&
        (setgroups(0, NULL) < 0 || setresgid(id, id, id) < 0 || setresuid(id, id, id) < 0))
        return false;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capset, &header, none) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0 &&
           prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) == 0 &&
           setrlimit(RLIMIT_NPROC, &(struct rlimit){0}) == 0;
}

int sandbox_start(struct sandbox *sandbox, sandbox_work *work, const char *path, uid_t reader)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return negative_errno();
    AUTO_CLOSE int ours = pair[0], theirs = pair[1];
    struct timeval timeout = {.tv_sec = SANDBOX_TIMEOUT_S};
    setsockopt(ours, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
    setsockopt(ours, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
    signal(SIGCHLD, SIG_DFL); /* so that its pid is not reused until it has been waited for */
    pid_t pid = fork();
    if (pid < 0)
        return negative_errno();
    if (pid > 0) {
        *sandbox = (struct sandbox){pid, fd_take(&ours)};
        return 0;
    }
    int fd = path ? open_as(path, reader) : -ENOENT;
    if (setsid() >= 0 && close_others(theirs, fd) && give_up_rights())
        work(theirs, fd, path);
    _exit(EXIT_SUCCESS);
}

void sandbox_stop(struct sandbox *sandbox)
{
    if (sandbox->pid == 0)
        return;
    close(sandbox->fd);
    kill(sandbox->pid, SIGKILL);
    waitpid(sandbox->pid, NULL, 0);
    *sandbox = (struct sandbox){0};
}

/* With a time limit, these calls are interrupted even by a stop and a continue. */
bool sandbox_send(int socket, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = send(socket, (const char *)data + done, size - done, MSG_NOSIGNAL);
        if (n < 0 && errno != EINTR)
            return false;
        done += (size_t)MAX(n, 0);
    }
    return true;
}

bool sandbox_receive(int socket, void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = recv(socket, (char *)data + done, size - done, 0);
        if (n == 0 || (n < 0 && errno != EINTR))
            return false;
        done += (size_t)MAX(n, 0);
    }
    return true;
}
