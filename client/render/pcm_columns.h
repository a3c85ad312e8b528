/* The columns of pcm-raw's CSV for a stream: their order, locations and titles. */
#pragma once

#include "util/json.h"
#include "util/units.h"

struct pcm_column {
    size_t row;            /* an index into the header's rows */
    const char *key;       /* in that row's counts */
    struct label location; /* "SKT0CORE3" */
    const char *title;     /* or NULL if the event has no name, and goes by `number` */
    struct label number;   /* "COREEvent0" */
};

struct pcm_columns {
    struct pcm_column *items; /* they borrow from the header */
    size_t n;
};

void pcm_columns_make(const json_t *header, struct pcm_columns *columns);
void pcm_columns_free(struct pcm_columns *columns);
