/* Without memory hpcd ends as in a crash, from which the next daemon recovers exactly. */
#include "util/memory.h"

struct memory_policy memory_policy = {
    .waiting = "hpcd: out of memory; waiting for some, while the counters run on\n",
    .ending = "hpcd: still out of memory; ending, so that a new daemon can take over. See the "
              "node's vm.overcommit_memory, and hpcd's LimitAS (ulimit -v)\n",
    /* It needs no such block, so no input may make it end by asking for one. */
    .refuses_huge = true,
};
