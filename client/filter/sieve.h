/* The filter itself: takes a log's records in order, and passes on what the selection keeps.
 * docs/filter.md has the rules. It holds nothing of a stream once that has ended. */
#pragma once

#include "client/filter/streams.h"

/* Set the first three, and zero the rest. */
struct sieve {
    struct selection *selection;
    const struct log_reader *reader;
    struct outlet *outlet;

    struct log_streams streams;
    struct buffer text;
    uint64_t n_read; /* samples, gaps, steps, stacks and summaries */
    uint64_t n_kept; /* of those, the ones with something in them */
    uint64_t n_repeats;
    uint64_t n_unnamed;
    uint64_t n_headless; /* streams */
    uint64_t n_missing;  /* likewise */
    bool saw_tasks;
    bool saw_cpus;
};

int sieve_take(struct sieve *sieve, const struct log_record *record, struct error *error);
/* Tells on stderr what the user may not expect. */
void sieve_remark(const struct sieve *sieve);
void sieve_free(struct sieve *sieve);
