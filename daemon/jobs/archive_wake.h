/* Tells the unit that writes the archive when it has work: a job has ended, the configuration has
 * been loaded, or a day has passed and parts may have expired.
 *
 * That is one datagram to the socket in $HPCD_ARCHIVE_SOCKET, which never blocks. It stays there
 * until the unit takes it, and one that cannot be sent is tried again. With no archive_dir, or no
 * such variable, nothing happens. */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/base/config.h"
#include "daemon/jobs/history.h"

/* Set the first two, and zero the rest. */
struct archive_wake {
    sd_event *loop;
    const struct history *history;
    bool on, failing;
    uint64_t n_told; /* of the runs that the history has had */
    sd_event_source *timer;
};

void archive_wake_configure(struct archive_wake *wake, const struct config *config);
/* For the end of each turn. */
void archive_wake_catch_up(struct archive_wake *wake);
void archive_wake_destroy(struct archive_wake *wake);
