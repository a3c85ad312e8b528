/* The record model and its encoder. docs/reference/records.md is the format's reference.
 *
 * Samples are the hot path: whatever is constant in a stream is encoded ahead of time, and
 * record_add_sample() only copies text and prints integers. No function here adds a newline. */
#pragma once

#include "record/formula.h"
#include "util/json.h"

#define RECORD_FORMAT 1
/* A record names its target by one of these. For use in an initializer. */
#define TARGET_KEYS "pid", "cgroup", "job", "system"
#define WATCH_ID_LENGTH 16
#define NO_CPU (-1)

/* One event's count over some stretch. Tallies of adjoining stretches add and subtract. */
struct tally {
    uint64_t count;   /* already scaled, if it is an estimate */
    uint64_t enabled; /* nanoseconds for which the event should have been counted */
    uint64_t running; /* nanoseconds for which it was */
    uint64_t known;   /* readings that gave a number; with none the count is null */
    uint64_t holes;   /* readings that should have, and did not */
};

/* The events of a stream, in the order of its tallies. */
struct record_schema {
    size_t n_events;
    struct record_key {
        char *text; /* `"name":` */
        size_t size;
    } * keys; /* the events', then the metrics' */
    size_t keys_size;
    double *scales; /* by event */
    size_t n_metrics;
    const struct formula **formulas; /* borrowed; their inputs are events */
};

/* Which part of the target a sample or gap is for: a CPU, a socket, or a box on a socket. */
struct record_row {
    int cpu;             /* or NO_CPU */
    int socket;          /* below 0 for a row that is the whole, but for what it omits */
    const char *box;     /* or NULL */
    const bool *omitted; /* by event: those that do not apply. NULL for none */
};

struct record_stream {
    const struct record_schema *schema;
    char watch[WATCH_ID_LENGTH + 1];
    char *target; /* `,"pid":4242` */
    size_t target_size;
    bool whole_node; /* the target is all of one node */
};

/* Where a record stands in its stream. */
struct record_place {
    uint64_t seq;
    uint64_t time_us;             /* wall time at the end of the stretch */
    uint64_t span_ns;             /* dt_ns, or elapsed_ns in a header or summary */
    const struct record_row *row; /* NULL for the whole */
};

static inline void tally_add(struct tally *sum, const struct tally *part)
{
    sum->count += part->count;
    sum->enabled += part->enabled;
    sum->running += part->running;
    sum->known += part->known;
    sum->holes += part->holes;
}

static inline struct tally tally_since(const struct tally *now, const struct tally *before)
{
    return (struct tally){now->count - before->count, now->enabled - before->enabled,
                          now->running - before->running, now->known - before->known,
                          now->holes - before->holes};
}

/* Starts empty, with room for `capacity` events and metrics together. */
int record_schema_init(struct record_schema *schema, size_t capacity);
int record_schema_add(struct record_schema *schema, const char *name, double scale);
/* After the last event. */
int record_schema_add_metric(struct record_schema *schema, const char *name,
                             const struct formula *formula);
void record_schema_free(struct record_schema *schema);

/* Appends an object with a count for each event. */
void record_add_counts(struct buffer *out, const struct record_schema *schema,
                       const struct tally *counts, const bool *omitted);

/* Appends elapsed_ns, totals, coverage and metrics, each after a comma. */
void record_add_totals(struct buffer *buffer, const struct record_schema *schema,
                       uint64_t elapsed_ns, const struct tally *totals, const bool *omitted);

void record_add_sample(struct buffer *out, const struct record_stream *stream,
                       const struct record_place *place, const struct tally *counts);
/* `more` holds further members, each after a comma; or is NULL. */
void record_add_gap(struct buffer *out, const struct record_stream *stream,
                    const struct record_place *place, const struct tally *counts,
                    const struct buffer *more);
/* `more` names the step. */
void record_add_step(struct buffer *out, const struct record_stream *stream,
                     const struct record_place *place, const struct tally *counts,
                     const struct buffer *more);
/* `totals` is NULL at the start of a stream. */
void record_add_header(struct buffer *out, const struct record_stream *stream,
                       const struct record_place *place, const struct tally *totals,
                       const struct buffer *more);
void record_add_summary(struct buffer *out, const struct record_stream *stream,
                        const struct record_place *place, const struct tally *totals,
                        const struct buffer *more);
