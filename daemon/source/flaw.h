/* Reasons why some stretch was neither counted nor estimated. A set of them is a bit mask. */
#pragma once

#include "util/json.h"

enum flaw {
    FLAW_ATTACH_RACE = 1 << 0,
    FLAW_NOT_PERMITTED = 1 << 1,
    FLAW_PRIVILEGED_EXEC = 1 << 2,
    FLAW_NOT_SCHEDULED = 1 << 3,
    FLAW_UNREADABLE = 1 << 4,
    FLAW_CPU_ADDED = 1 << 5,
    FLAW_LATE_ATTACH = 1 << 6,
    FLAW_NOT_ATTACHED = 1 << 7,
    FLAW_NO_CGROUP = 1 << 8,
    FLAW_RESTART = 1 << 9,
    FLAW_PAUSED = 1 << 10,
    FLAW_SHARED_SOCKET = 1 << 11,
    FLAW_MAP_FULL = 1 << 12,
    FLAW_LOST = 1 << 13,
    FLAW_MISSED_WORK = 1 << 14,
    FLAW_DISTURBED = 1 << 15,
    FLAW_MIXED_SLICES = 1 << 16,
    FLAW_WITHDRAWN = 1 << 17,
    FLAW_LOST_PROGRAM = 1 << 18,
    FLAW_FAILED_SELFTEST = 1 << 19,
};

const char *flaw_name(enum flaw flaw);
/* An array of the names. */
json_t *flaws_describe(unsigned flaws);
unsigned flaws_restore(const json_t *list);
