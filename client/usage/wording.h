/* The words and numbers that the text and the page share. */
#pragma once

#include "client/usage/answer.h"
#include "util/units.h"

extern const char *const resource_titles[RESOURCES];
extern const char *const resource_units[RESOURCES];

struct label label_jobs(double n);
struct label label_amount(double value);
/* With its mark, or "?". */
struct label label_marked(struct figure figure);
/* "ada", or for a job "1234" or "1234 (run 2)". */
void row_name(const struct answer *answer, const struct row *row, struct buffer *out);
/* Whether any job has a figure for it that is worth a column or a chart. */
bool answer_has(const struct answer *answer, enum resource resource);
