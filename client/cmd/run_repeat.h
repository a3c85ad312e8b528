/* hpcctl run -r: which runs count, and their statistics.
 *
 * A mean is only of runs that did the same work. So the first run that is cut short, or that exits
 * otherwise than those before it, is left out and ends the series. */
#pragma once

#include "client/cmd/args.h"
#include "client/render/output.h"

#define REPEATS_MAX 10000

struct run_repeat {
    uint64_t asked;  /* 0 without -r, and then these functions have little to do */
    uint64_t number; /* of the run that is going on, from 1 */
    uint64_t counted;
    const char *why_stopped; /* what was wrong with this run, or NULL */
    off_t input_start;       /* below 0 if standard input is no file */
    json_t *about;           /* the members that all the records of statistics have */
    json_t *sums;
};

/* Free it even on failure. */
int run_repeat_init(struct run_repeat *repeat, const struct args *args, struct error *error);
void run_repeat_free(struct run_repeat *repeat);

/* Whether there is to be another run. If so, standard input is ready for it. */
bool run_repeat_next(struct run_repeat *repeat);
bool run_repeat_is_last(const struct run_repeat *repeat);
/* Takes a run's figures, unless it was `cut_short`, and gives its summary the member `repeat`. */
void run_repeat_take(struct run_repeat *repeat, json_t *summary, bool cut_short);
/* Writes the statistics, if any run counts. */
int run_repeat_show(const struct run_repeat *repeat, struct output *output, struct error *error);
