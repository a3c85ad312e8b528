/* Shows what hpcctl report has gathered, in the form that its options ask for. */
#pragma once

#include "client/cmd/args.h"
#include "client/gather/sources.h"
#include "client/render/output.h"

struct showing {
    const struct args *args;
    struct thresholds thresholds;
};

/* Where the page goes, or NULL if none was asked for. */
const char *showing_page(const struct showing *showing);
int showing_open(const struct showing *showing, struct output *output, struct error *error);

/* One run's report, or a row for each where there are several targets. Each of `all` has runs. */
int report_show_runs(const struct showing *showing, struct gathered *all, size_t n,
                     struct error *error);
/* An array or a heterogeneous job. It gathers a few elements at a time. */
int report_show_array(const struct showing *showing, struct sources *sources, struct error *error);
