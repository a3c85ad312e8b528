/* What the rest of the library may know of a thread's counters, beyond hpcd.h. */
#pragma once

#include "client/lib/hpcd.h"

int counters_highest_descriptor(const struct hpcd_counters *counters);
