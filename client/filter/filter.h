/* The filter itself: takes a log's records in order, and passes on what the selection keeps.
 * docs/reference/filter.md has the rules.
 *
 * A watch that comes again after its summary, or goes back to before what has been added up, is a
 * new stream. That is added up like any other, but what was let out before is not let out again. */
#pragma once

#include "client/filter/ended.h"
#include "client/filter/streams.h"

/* Set the first three, and zero the rest. */
struct filter {
    struct selection *selection;
    const struct log_reader *reader;
    struct filter_output *output;

    struct map streams; /* those that have begun and not ended, by watch */
    struct ended ended;
    bool again; /* the record in hand was in an earlier stream of its watch */
    struct buffer text;
    uint64_t n_read; /* samples, gaps, steps, stacks and summaries */
    uint64_t n_kept; /* of those, the ones with something in them */
    uint64_t n_repeats;
    uint64_t n_unnamed;
    uint64_t n_headless; /* streams */
    uint64_t n_missing;  /* likewise */
    bool went_back;
    bool saw_tasks;
    bool saw_cpus;
};

int filter_take(struct filter *filter, const struct log_record *record, struct error *error);
/* Tells on stderr what the user may not expect. */
void filter_remark(const struct filter *filter);
void filter_free(struct filter *filter);
