/* Shows what hpcctl report has gathered, in the form that its options ask for. */
#pragma once

#include "client/cmd/args.h"
#include "client/gather/sources.h"

struct showing {
    const struct args *args;
    struct thresholds thresholds;
};

/* One run's report, or a row for each where there are several targets. Each of `all` has runs. */
int report_show_runs(const struct showing *showing, struct gathered *all, size_t n,
                     struct error *error);
/* An array or a heterogeneous job. It gathers the elements one at a time. */
int report_show_array(const struct showing *showing, struct sources *sources, struct error *error);
