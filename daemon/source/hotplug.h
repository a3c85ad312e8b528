/* The kernel's announcements that a CPU went offline or came online. */
#pragma once

#include <systemd/sd-event.h>

#include "util/macro.h"

/* Set `changed`; zero the rest. */
struct hotplug {
    /* `offline` is a CPU that went offline, even if it is back by now, or else -1. */
    void (*changed)(struct hotplug *hotplug, int offline);
    sd_event_source *source;
};

/* Does nothing if it is listening already. Every device's events wake the loop from here on. */
int hotplug_listen(struct hotplug *hotplug, sd_event *loop);
void hotplug_stop(struct hotplug *hotplug);
