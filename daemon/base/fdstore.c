#include "daemon/base/fdstore.h"

#include <ctype.h>
#include <stdio.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

#include "util/file.h"
#include "util/random.h"

bool fdstore_available(void)
{
    return getenv("NOTIFY_SOCKET") != NULL;
}

struct fdstore_name fdstore_new_name(void)
{
    struct fdstore_name name = {0};
    random_name(name.text, sizeof(name.text) - 1);
    return name;
}

/* The note is the stream's one line. Each batch of descriptors rides on a newline after it. */
static int fill(int socket, const struct buffer *note, const struct buffer *fds)
{
    int room = (int)(note->size + fds->size * 2 + 65536);
    setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &room, sizeof(room));
    if (send(socket, note->data, note->size, MSG_NOSIGNAL) != (ssize_t)note->size)
        return -ENOBUFS;
    const int *all = (const int *)fds->data;
    size_t n = fds->size / sizeof(int);
    for (size_t at = 0; at < n; at += MESSAGE_FDS_MAX)
        if (fd_send(socket, "\n", 1, all + at, MIN(n - at, MESSAGE_FDS_MAX), 0) < 0)
            return negative_errno();
    return 0;
}

int fdstore_add(const struct fdstore_name *name, const struct buffer *note,
                const struct buffer *fds)
{
    if (!fdstore_available())
        return 0;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0)
        return negative_errno();
    AUTO_CLOSE int sender = pair[0];
    AUTO_CLOSE int entry = pair[1];
    int r = fill(sender, note, fds);
    fdstore_remove(name);
    if (r < 0)
        return r;
    /* Without FDPOLL=0 systemd would take the closed sender for a hang-up, and drop the entry. */
    char message[64];
    snprintf(message, sizeof(message), "FDSTORE=1\nFDPOLL=0\nFDNAME=%s", name->text);
    return MIN(sd_pid_notify_with_fds(0, 0, message, &entry, 1), 0);
}

void fdstore_remove(const struct fdstore_name *name)
{
    sd_notifyf(0, "FDSTOREREMOVE=1\nFDNAME=%s", name->text);
}

static bool open_entry(int entry, const struct fdstore_name *name, fdstore_visitor *visit,
                       void *context)
{
    AUTO_BUFFER struct buffer note = {0}, fds = {0};
    int r = setsockopt(entry, SOL_SOCKET, SO_PEEK_OFF, &(int){0}, sizeof(int)) < 0 ? -EIO : 1;
    while (r > 0)
        r = fd_receive(entry, &note, &fds, MSG_PEEK);

    int *all = (int *)fds.data;
    size_t n = fds.size / sizeof(int);
    bool stays = r == 0 && visit(name, buffer_text(&note), all, n, context);
    for (size_t i = 0; i < n; i++)
        fd_close(&all[i]);
    return stays;
}

/* The name of each descriptor that systemd passed, until it is opened. They are asked for only
 * once, since libsystemd gives none if any of those descriptors has been closed. */
static char **passed_names;
static int n_passed = -1;

int fdstore_count_passed(void)
{
    if (n_passed < 0)
        n_passed = sd_listen_fds_with_names(0, &passed_names);
    n_passed = MAX(n_passed, 0);
    return n_passed;
}

void fdstore_open_marked(char mark, fdstore_visitor *visit, void *context)
{
    for (int i = 0; i < fdstore_count_passed(); i++) {
        const char *text = passed_names[i] ?: "";
        struct fdstore_name name = {0};
        int fd = SD_LISTEN_FDS_START + i;
        if (strlen(text) != sizeof(name.text) - 1 ||
            (isupper((unsigned char)*text) ? *text : '\0') != mark ||
            sd_is_socket_unix(fd, SOCK_STREAM, 0, NULL, 0) <= 0)
            continue;
        memcpy(name.text, text, sizeof(name.text));
        free(TAKE(passed_names[i]));
        if (!open_entry(fd, &name, visit, context))
            fdstore_remove(&name);
        close(fd);
    }
}

void fdstore_open_all(fdstore_visitor *visit, void *context)
{
    fdstore_open_marked('\0', visit, context);
}
