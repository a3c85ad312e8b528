/* Who goes first when several things are ready in the event loop. Lower is sooner. */
#pragma once

enum {
    PRIORITY_SIGNAL = -40,
    PRIORITY_KERNEL = -30, /* a target ended, or a cgroup or CPU appeared */
    PRIORITY_TICK = -20,
    PRIORITY_ADMIN = -10,
    PRIORITY_USER = 0,
    PRIORITY_LAST = 10,
};
