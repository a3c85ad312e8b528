/* The sum of any number of charges. The index keeps these as they lie in memory. */
#pragma once

#include "client/usage/charge.h"
#include "client/usage/straggler.h"

#define FINDINGS_MAX 32

/* All zeros is an empty one. It holds only doubles, so that it adds up as an array. */
struct subtotal {
    double figures[FIGURES];
    /* The rest count jobs. */
    double jobs, incomplete;
    double known[FIGURES];
    double doubts[RESOURCES][DOUBTS];
    double findings[FINDINGS_MAX]; /* in the order of findings_name() */
    struct evidence evidence;
};

/* `findings` are names with spaces between them. */
void subtotal_add_job(struct subtotal *subtotal, const struct charge *charge, const char *findings);
void subtotal_add(struct subtotal *subtotal, const struct subtotal *other);

struct figure {
    double value; /* NaN if it is unknown */
    bool at_least, at_most, estimate;
};

struct figure subtotal_figure(const struct subtotal *subtotal, enum resource resource,
                              enum amount amount);
/* The share of what was judged that was not wasted. */
struct figure subtotal_use(const struct subtotal *subtotal, enum resource resource);
/* ">=", "<=", "~", ">=~" or "". */
const char *figure_mark(struct figure figure);

/* Fills in the places of the findings that were made, the commonest first, and says how many. */
size_t subtotal_rank_findings(const struct subtotal *subtotal, size_t order[FINDINGS_MAX]);
