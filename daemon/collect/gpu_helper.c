#include "daemon/collect/gpu_helper.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "gpu/account.h"
#include "proto/frame.h"
#include "util/clock.h"
#include "util/file.h"

/* Less than it takes for a collector to count as hung. */
#define PATIENCE_NS (4 * NS_PER_S)
#define EXIT_PATIENCE_MS 200

#define WHY_SILENT "hpcd-gpu does not answer"
#define WHY_ENDED "hpcd-gpu has ended; see 'journalctl -u hpcd-gpu'"

static struct {
    int fd;
    pid_t child;
    bool owed; /* an answer that was given up on */
    struct buffer unsent;
    struct frame_reader reader;
} helper = {.fd = -1};

static const char *connect_to(const char *path)
{
    struct sockaddr_un address;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || frame_address(path, &address) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return "hpcd-gpu cannot be reached; run 'systemctl start hpcd-gpu.socket'";
    helper.fd = fd_take(&fd);
    return NULL;
}

/* It gets none of hpcd's output, which somebody may be waiting to see closed. */
static const char *start_child(void)
{
    for (int ms = 0; helper.child > 0 && waitpid(helper.child, NULL, WNOHANG) == 0; ms++) {
        if (ms == EXIT_PATIENCE_MS)
            return WHY_SILENT;
        usleep(1000);
    }
    helper.child = 0;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return "hpcd had no descriptor left for hpcd-gpu";
    AUTO_CLOSE int ours = pair[0], theirs = pair[1];
    char self[PATH_MAX] = "";
    AUTO_BUFFER struct buffer path = {0};
    buffer_printf(&path, "%s/hpcd-gpu",
                  readlink("/proc/self/exe", self, sizeof(self) - 1) > 0 ? dirname(self) : SBINDIR);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, theirs, STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    pid_t child;
    int r = posix_spawn(&child, buffer_text(&path), &actions, NULL, (char *[]){"hpcd-gpu", NULL},
                        environ);
    posix_spawn_file_actions_destroy(&actions);
    if (r != 0)
        return "hpcd-gpu cannot be started; install it beside hpcd";
    helper.child = child;
    helper.fd = fd_take(&ours);
    return NULL;
}

static void disconnect(void)
{
    fd_close(&helper.fd);
    buffer_free(&helper.unsent);
    frame_reader_free(&helper.reader);
    helper.owed = false;
}

/* Sends what is unsent, and reads one line. -ETIMEDOUT leaves the connection usable. */
static int exchange(uint64_t deadline_ns, json_t **answer)
{
    for (;;) {
        const char *line;
        size_t size;
        int r = frame_next(&helper.reader, &line, &size);
        if (r > 0)
            *answer = json_loadb(line, size, 0, NULL);
        if (r != 0)
            return *answer ? 0 : -EBADMSG;
        struct pollfd ready = {helper.fd, helper.unsent.size > 0 ? POLLOUT : POLLIN, 0};
        uint64_t now = monotonic_ns();
        r = poll(&ready, 1, (int)((deadline_ns - MIN(now, deadline_ns)) / NS_PER_MS));
        if (r == 0)
            return -ETIMEDOUT;
        if (r > 0 && helper.unsent.size > 0) {
            ssize_t sent = send(helper.fd, helper.unsent.data, helper.unsent.size,
                                MSG_DONTWAIT | MSG_NOSIGNAL);
            if (sent < 0 && errno != EAGAIN)
                return -EPIPE;
            buffer_consume(&helper.unsent, (size_t)MAX(sent, 0));
        } else if (r > 0 && frame_receive(&helper.reader, helper.fd) <= 0) {
            return -EPIPE;
        }
    }
}

static int ask(const struct buffer *request, json_t **answer)
{
    json_auto_t *late = NULL;
    int r = helper.owed ? exchange(0, &late) : 0;
    if (r == 0) {
        buffer_add(&helper.unsent, request->data, request->size);
        r = exchange(monotonic_ns() + PATIENCE_NS, answer);
    }
    helper.owed = r == -ETIMEDOUT;
    if (r < 0 && !helper.owed)
        disconnect();
    return r;
}

json_t *gpu_helper_ask(const struct buffer *request, const char **why)
{
    json_t *answer = NULL;
    int r = helper.fd >= 0 ? ask(request, &answer) : -EPIPE;
    /* It exits when it has had nothing to do for a while. */
    if (helper.fd < 0) {
        const char *path = getenv("HPCD_GPU_SOCKET");
        *why = path && *path ? connect_to(path) : start_child();
        if (*why)
            return NULL;
        helper.reader = (struct frame_reader){.limit = GPU_LINE_MAX};
        r = ask(request, &answer);
    }
    *why = r == 0 ? NULL : r == -ETIMEDOUT ? WHY_SILENT : WHY_ENDED;
    return answer;
}
