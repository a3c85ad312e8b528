/* What a request has found, and the ways to show it. */
#pragma once

#include "client/report/layout.h"
#include "client/usage/subtotal.h"

#define BARS_MAX 100
#define PROBLEMS_NAMED 5

struct row {
    json_t *about; /* what it stands for: the member that the grouping names, and perhaps more */
    struct subtotal subtotal;
};

struct answer {
    const struct usage_request *request;
    struct row *rows; /* the worst first */
    size_t n;
    uint64_t n_all; /* with those past the limit */
    json_t *blank;  /* an `about` whose members are all null */
    struct subtotal total;

    /* The total over time, in whole days of UTC. */
    int64_t first_day, days_each;
    struct subtotal bars[BARS_MAX];
    size_t n_bars;

    uint64_t n_problems; /* directories in which something was passed over */
    json_t *problems;    /* the first few, as text */
    size_t n_closed;     /* owners whose jobs the caller may not read */
};

/* Sentences on all that qualifies the figures. */
json_t *answer_notes(const struct answer *answer);

void answer_as_json(const struct answer *answer, struct buffer *out);
void answer_as_csv(const struct answer *answer, struct renderer *renderer);
void answer_as_text(const struct answer *answer, struct renderer *renderer);
void answer_as_page(const struct answer *answer, struct buffer *out);
