/* The facts about this machine that perf's formulas ask for with #NAME. */
#pragma once

#include "util/macro.h"

struct constant {
    const char *name;     /* with its # */
    double (*read)(void); /* NaN if the machine does not say */
    bool whole_node;      /* formulas use it to divide a sum over the node among its parts */
};

/* In any letter case. NULL if there is none of that name. */
const struct constant *constant_find(const char *name);
