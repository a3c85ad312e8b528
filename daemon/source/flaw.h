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
};

const char *flaw_name(enum flaw flaw);
/* An array of the names. */
json_t *flaws_describe(unsigned flaws);
