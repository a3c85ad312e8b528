/* What the programs that list foreign events and their reader share. They outlive the daemon that
 * loaded them, so any change of layout or meaning here needs a new FOREIGN_PROBE_LAYOUT. */
#pragma once

#include "daemon/source/foreign_event.h"

#define FOREIGN_PROBE_LAYOUT 1
#define FOREIGN_PMUS_MAX 4
/* A user's account is their uid modulo this. */
#define FOREIGN_ACCOUNTS 509

struct foreign_probe_settings {
    __u32 pmu_types[FOREIGN_PMUS_MAX]; /* of the cores, and then 0 */
    __u32 account_max;                 /* an account's further events are not listed */
};

struct foreign_probe_state {
    __u32 daemon_pid;
    __u32 listed[FOREIGN_ACCOUNTS];
};
