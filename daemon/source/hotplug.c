#include "daemon/source/hotplug.h"

#include <linux/netlink.h>
#include <sys/socket.h>

#include "daemon/base/priority.h"

#define CPU_DEVICES "/devices/system/cpu/cpu"

/* Straight from the kernel and not through udev, which need not be running, and would be late. */
static int on_uevent(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *data)
{
    struct hotplug *hotplug = data;
    char message[128] = {0};
    struct sockaddr_nl sender = {0};
    socklen_t size = sizeof(sender);
    ssize_t n = recvfrom(fd, message, sizeof(message) - 1, 0, (struct sockaddr *)&sender, &size);
    if (sender.nl_pid != 0)
        return 0;
    const char *offline = skip_prefix(message, "offline@" CPU_DEVICES);
    if (offline)
        hotplug->changed(hotplug, (int)strtol(offline, NULL, 10));
    else if (skip_prefix(message, "online@" CPU_DEVICES) || (n < 0 && errno == ENOBUFS))
        hotplug->changed(hotplug, -1);
    return 0;
}

int hotplug_listen(struct hotplug *hotplug, sd_event *loop)
{
    if (hotplug->source)
        return 0;
    AUTO_CLOSE int fd =
        socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_KOBJECT_UEVENT);
    struct sockaddr_nl kernel = {.nl_family = AF_NETLINK, .nl_groups = 1};
    if (fd < 0 || bind(fd, (struct sockaddr *)&kernel, sizeof(kernel)) < 0)
        return negative_errno();
    int r = sd_event_add_io(loop, &hotplug->source, fd, EPOLLIN, on_uevent, hotplug);
    if (r < 0)
        return r;
    sd_event_source_set_io_fd_own(hotplug->source, true);
    sd_event_source_set_priority(hotplug->source, PRIORITY_KERNEL);
    fd_take(&fd);
    return 0;
}

void hotplug_stop(struct hotplug *hotplug)
{
    hotplug->source = sd_event_source_disable_unref(hotplug->source);
}
