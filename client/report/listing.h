/* Many runs, as a table or as CSV with a row for each. Rows are kept as text, so they are small. */
#pragma once

#include "client/render/render.h"
#include "client/report/catalog.h"

/* All zeros to begin with, but for the first. */
struct listing {
    bool shows_owners;    /* in a table */
    struct buffer rows;   /* a JSON object on each line */
    json_t *first;        /* of those */
    bool clusters;        /* differ among them */
    json_t *measurements; /* an object with a member for each that gets a column */
};

/* A new row for a report, or for as much of one as there is. */
json_t *listing_row(const json_t *report);
/* `catalog` is the one that the report was made with, or NULL. */
void listing_add(struct listing *listing, const json_t *row, const struct catalog *catalog);
void listing_draw(const struct listing *listing, const struct format *format,
                  struct renderer *renderer);
void listing_free(struct listing *listing);
#define AUTO_LISTING CLEANUP(listing_free)
