#include "daemon/jobs/archive_wake.h"

#include <sys/socket.h>

#include "daemon/base/journal.h"
#include "proto/frame.h"
#include "util/clock.h"

#define SOCKET_VARIABLE "HPCD_ARCHIVE_SOCKET"
#define RETRY_NS (2 * NS_PER_S)

static int send_datagram(const char *path)
{
    struct sockaddr_un address;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int r = fd < 0 ? negative_errno() : frame_address(path, &address);
    /* A full queue has said it already. */
    if (r >= 0 && sendto(fd, "!", 1, 0, (struct sockaddr *)&address, sizeof(address)) < 0 &&
        errno != EAGAIN)
        r = negative_errno();
    return MIN(r, 0);
}

static int on_timer(sd_event_source *source, uint64_t now_us, void *data);

static void tell(struct archive_wake *wake)
{
    int r = send_datagram(getenv(SOCKET_VARIABLE));
    if (r < 0 && !wake->failing)
        journal_warning("no job is archived until 'systemctl start hpcd-archive.socket': %s",
                        strerror(-r));
    wake->failing = r < 0;
    wake->n_told = wake->history->n_added;
    wake->timer = sd_event_source_disable_unref(wake->timer);
    if (wake->on)
        sd_event_add_time_relative(wake->loop, &wake->timer, CLOCK_MONOTONIC,
                                   (r < 0 ? RETRY_NS : NS_PER_DAY) / NS_PER_US, 0, on_timer, wake);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    tell(data);
    return 0;
}

/* A unit that is still trying must also learn that the archive has been given up. */
void archive_wake_configure(struct archive_wake *wake, const struct config *config)
{
    bool was_on = wake->on;
    wake->on = *config->archive_dir && getenv(SOCKET_VARIABLE);
    if (wake->on || was_on)
        tell(wake);
}

void archive_wake_catch_up(struct archive_wake *wake)
{
    if (wake->on && wake->n_told != wake->history->n_added)
        tell(wake);
}

void archive_wake_destroy(struct archive_wake *wake)
{
    sd_event_source_disable_unref(wake->timer);
}
