/* Learns of foreign events as they are opened and closed, on either engine.
 *
 * Two kprobes keep them in a map: one where the kernel installs a new event, and one where it
 * releases an event whose last descriptor has been closed. Neither runs at a context switch, a fork
 * or any other system call. Programs on fentry or LSM hooks would do too, but arm64 has those only
 * from Linux 6.4.
 *
 * The probes stay in the descriptor store, so the list is also true after a restart. */
#pragma once

#include "daemon/base/bpf/object.h"
#include "pmu/probe.h"

enum {
    FOREIGN_FD_CLOSED,
    FOREIGN_FD_OPENED,
    FOREIGN_FD_EVENTS,
    FOREIGN_FD_ACCOUNTS,
    FOREIGN_FD_WAKE, /* readable once the list has changed */
    FOREIGN_FDS
};

/* It starts zeroed. */
struct foreign_probe {
    bool running;
    int fds[FOREIGN_FDS];
    struct mapping state;
    struct mapping consumer; /* the ring's acknowledged position */
    struct mapping producer; /* and its written one */
};

/* Takes over the last daemon's; or unless it is `wanted`, removes that from the store. */
void foreign_probe_adopt(struct foreign_probe *probe, bool wanted);
/* Blocks, unless it is running. It does not see the events that were opened before. */
int foreign_probe_start(struct foreign_probe *probe, const struct machine *machine,
                        struct error *error);
void foreign_probe_destroy(struct foreign_probe *probe);
/* Appends each struct foreign_event. */
int foreign_probe_list(struct foreign_probe *probe, struct buffer *events);
