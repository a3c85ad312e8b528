/* A stream's records in fewer records that add up to the same, in memory of a fixed size.
 *
 * Each tick starts as a stretch of its own, and the shortest neighbours merge. Neighbours that are
 * unlike merge later, so the edges of a gap, a suspension or an idle time stay in place unless
 * there are very many. Even then a stretch keeps its samples, its suspensions and each kind of gap
 * apart. The ticks in which an event or a sum had its highest rate merge last of all.
 *
 * The rows of a tick are added together. Only samples, gaps, suspensions and measurements are kept.
 */
#pragma once

#include "record/parse.h"

struct thinning *thinning_new(void);
void thinning_free(struct thinning *thinning);

/* Takes each record of the stream, in order. */
void thinning_take(struct thinning *thinning, const struct log_record *record);

/* The rest are for after the summary. */
size_t thinning_stretches(const struct thinning *thinning);
/* The fewest stretches that keep the peaks, and have room for a few edges. */
size_t thinning_least(const struct thinning *thinning);
/* `n` is at least 1. */
void thinning_merge(struct thinning *thinning, size_t n);
/* Appends the lines that belong between the header and that summary. */
void thinning_write(const struct thinning *thinning, const json_t *summary, struct buffer *out);
