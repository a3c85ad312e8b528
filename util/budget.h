/* How many of a core's general counters hpcd's CPU-wide and cgroup groups may take together. */
#pragma once

#include <stdbool.h>

struct budget {
    unsigned amount;
    bool percent;
};
