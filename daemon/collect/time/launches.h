/* What a watch's ranks have done, by the launch that started them: a summary's `ranks`.
 *
 * A launch that ends is added to an earlier one of the same program and ranks, so a loop takes the
 * room of one. Where room is short, the ended launch with least CPU time gives way. Times are since
 * the start of the watch. */
#pragma once

#include "daemon/collect/time/rank_finder.h"

/* All zeros is empty. */
struct launches {
    struct launch *first;
    size_t n, n_ranks;
    double left_out_ns; /* the CPU time of ranks that have no room */
};

/* Takes one look's gains, and sorts them. */
void launches_add(struct launches *all, struct rank_gain *gains, size_t n, uint64_t now_ns);
void launches_free(struct launches *all);

/* Appends the member `ranks`, if there are any. What is `to_save` is for launches_restore(). */
void launches_write(const struct launches *all, bool to_save, struct buffer *out);
void launches_restore(struct launches *all, const json_t *saved);
