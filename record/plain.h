/* A short way through the samples that make up nearly all of a fast stream.
 *
 * A plain sample is spelled exactly as hpcd spells it, is for the whole target or for a CPU, and
 * holds no estimate. It is picked apart in place, with no allocation. Any other line is left to the
 * JSON parser. */
#pragma once

#include "record/digest.h"
#include "record/limits.h"

/* A number as it was written. One that is null or absent is empty. */
struct plain_number {
    const char *text;
    size_t size;
    uint64_t value; /* but for a metric */
};

struct plain_sample {
    const char *text; /* the whole record */
    size_t size;
    struct plain_number seq, cpu, time_us, dt_ns;
    size_t n_events, n_metrics;
    struct plain_number values[EVENTS_MAX + METRICS_MAX]; /* in the header's order */
};

/* All zeros takes no sample. */
struct plain {
    struct buffer pieces; /* the constant text between the numbers; each ends with a 0 */
    struct plain_sample sample;
    /* The samples that the digest has not had yet. */
    uint64_t n;
    uint64_t seq, time_us, elapsed_ns;
    struct {
        uint64_t count, span_ns;
        bool known;
    } sums[EVENTS_MAX];
};

void plain_free(struct plain *plain);
/* From now on it takes the samples of the stream that has this header. */
void plain_expect(struct plain *plain, const json_t *header);
/* Returns whether the message holds a plain sample, which is then in `sample`. */
bool plain_parse(struct plain *plain, const char *line, size_t size);
/* Counts that sample towards the digest, which must be settled before any other use. */
void plain_count(struct plain *plain, const struct digest *digest);
void plain_settle(struct plain *plain, struct digest *digest);
