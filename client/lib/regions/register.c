#include "client/lib/regions/register.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include "client/lib/client.h"
#include "proto/frame.h"
#include "proto/regions.h"
#include "proto/rpc.h"
#include "record/limits.h"

/* All that a daemon that hangs can cost a process, and enough for one that is being restarted. */
#define TIMEOUT_MS 2000
#define RETRY_MS 20

static int remaining_ms(uint64_t deadline_ns)
{
    uint64_t now = monotonic_ns();
    return now < deadline_ns ? (int)((deadline_ns - now) / NS_PER_MS) : 0;
}

static int connect_to(const struct sockaddr_un *address)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (const struct sockaddr *)address, sizeof(*address)) < 0)
        return negative_errno();
    return fd_take(&fd);
}

static int reach(struct error *error)
{
    const char *private = secure_getenv(REGION_SOCKET_VARIABLE), *path = client_default_socket();
    struct sockaddr_un address;
    int r = -ECONNREFUSED;
    if (private && *private && frame_abstract_address(private, &address) == 0)
        r = connect_to(&address);
    /* The variable outlives hpcctl run, and srun takes it to other nodes. */
    if (r == -ECONNREFUSED)
        r = frame_address(path, &address) ?: connect_to(&address);
    else
        path = private;
    if (r < 0)
        error_set(error, ERROR_FAILED,
                  "cannot reach hpcd at %.200s: %s; start it, or name its socket in HPCD_SOCKET",
                  path, strerror(-r));
    return r;
}

static int read_answer(int fd, struct buffer *fds, uint64_t deadline_ns, struct error *error)
{
    CLEANUP(frame_reader_free) struct frame_reader reader = {.limit = REQUEST_SIZE_MAX, .fds = fds};
    const char *line;
    size_t size;
    while (frame_next(&reader, &line, &size) <= 0) {
        int left = remaining_ms(deadline_ns);
        if (left == 0) {
            error_set(error, ERROR_FAILED, "hpcd has not answered; see 'systemctl status hpcd'");
            return -ETIMEDOUT;
        }
        bool ready = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, left) > 0;
        int r = ready ? frame_receive(&reader, fd) : 1;
        if (is_shortage(r))
            return error_system(error, r, "cannot take memory for regions from hpcd");
        if (r <= 0)
            return error_set(error, ERROR_FAILED,
                             "hpcd closed the connection; see 'systemctl status hpcd'");
    }
    json_auto_t *answer = json_loadb(line, size, 0, NULL);
    if (json_object_get(answer, "result") && fds->size == sizeof(int))
        return 0;
    int r = rpc_error_parse(json_object_get(answer, "error"), error);
    /* With no id it is the connection that was refused. A job's ranks all start at once. */
    return error->kind == ERROR_QUOTA && json_is_null(json_object_get(answer, "id")) ? -EAGAIN : r;
}

static int try_once(uint64_t deadline_ns, struct error *error)
{
    static const char request[] =
        "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"regions.register\"}\n";
    AUTO_CLOSE int fd = reach(error);
    if (fd < 0)
        return fd;
    /* If this fails, the answer says why. */
    send(fd, request, sizeof(request) - 1, MSG_NOSIGNAL);
    AUTO_BUFFER struct buffer fds = {0};
    int r = read_answer(fd, &fds, deadline_ns, error), *received = (int *)fds.data;
    /* In the place of a closed standard stream it would get the program's output. */
    if (r == 0 && received && (r = fcntl(*received, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)) < 0)
        r = error_errno(error, "cannot take memory for regions from hpcd");
    for (size_t i = 0; received && i < fds.size / sizeof(int); i++)
        fd_close(&received[i]);
    return r;
}

int region_register(struct error *error)
{
    uint64_t deadline = monotonic_ns() + TIMEOUT_MS * NS_PER_MS;
    int r;
    while ((r = try_once(deadline, error)) == -EAGAIN && remaining_ms(deadline) > 2 * RETRY_MS)
        poll(NULL, 0, 1 + getpid() % RETRY_MS);
    return r;
}
