/* How a stream's records add up, for all who read one.
 *
 * The totals of a header or summary take the place of all that came before. Samples and gaps add
 * their counts. Time goes by in ticks: the rows of a tick share its length, and some gaps overlap
 * the ticks and add no time. Repeats are for the caller to leave out: see seen.h. */
#pragma once

#include "record/event_table.h"
#include "record/record.h"

/* The most reasons for gaps that are told apart in a stream. */
#define GAP_REASONS_MAX 1024

/* One event's. All zeros is empty. */
struct sum {
    uint64_t count;   /* it stops at INT64_MAX */
    uint64_t highest; /* of a measurement */
    uint64_t known;   /* records that gave a number */
    uint64_t holes;   /* samples and gaps that gave null, but for gaps on some CPUs */
    double span_ns;   /* for which it has a count or a coverage */
    double missed_ns; /* the part of that in which it was not counted */
    bool present;     /* some record names it */
    bool partial;     /* it was null at a time when there was something to count */
    bool overflowed;
};

/* All zeros is empty. */
struct sums {
    struct sum *events; /* by their numbers in an event table */
    size_t n;
    uint64_t elapsed_ns;
    uint64_t ticks;
    uint64_t tick_us; /* the end of the last one */
};

/* A stream's gaps. All zeros is none. */
struct gaps {
    json_t *counts; /* by reason */
    json_t *flaws;  /* as keys: the reasons that left counts unknown */
};

/* Adds any record. An event for which the table has no room is left out. */
int sums_take(struct sums *sums, struct event_table *table, const struct log_record *record);
/* The same for its measurements, in sums and a table of their own. */
int sums_take_measured(struct sums *sums, struct event_table *table,
                       const struct log_record *record);
/* The total of the measurement with this descriptor, or false if it has none. */
bool sums_get_measured(const struct sums *sums, const struct event_table *table,
                       const json_t *descriptor, uint64_t *total);
/* The sum of an event, or an empty one. */
const struct sum *sums_get(const struct sums *sums, size_t event);
void sums_free(struct sums *sums);

/* The steps of sums_take(), for a caller that wants only some of a record's counts. */
/* Makes room for this many events. */
int sums_grow(struct sums *sums, size_t n);
/* `count` is a member of the record's counts or totals. */
void sum_add(struct sum *sum, const struct log_record *record, const struct member *count);
/* Moves the time past a sample or gap. Returns whether that starts a tick. */
bool sums_advance(struct sums *sums, const struct log_record *record);

/* Whether a sample or gap lies beside the ticks and is not one of them. */
bool record_overlaps(const struct log_record *record);
/* Whether one that does not overlap starts a tick, given the time of the tick before. A row is for
 * a CPU, a socket or a thread. */
static inline bool starts_tick(bool is_row, uint64_t time_us, uint64_t tick_us)
{
    return !is_row || time_us != tick_us;
}

bool record_starts_tick(const struct log_record *record, uint64_t tick_us);
/* Whether it is a gap in which a job had no cgroup. */
bool record_waits(const struct log_record *record);

/* Whether it is the gap from a running job's last tick until now, in which nothing was missed. */
static inline bool record_is_unfinished(const struct log_record *record)
{
    return span_equal(record->reason, SPAN("running"));
}

static inline double sum_coverage(const struct sum *sum)
{
    return sum->span_ns > 0 ? 1 - sum->missed_ns / sum->span_ns : 1;
}

/* Records give a fraction and not the times behind it, so an estimate gets `enabled` for its whole
 * time, and an exact count gets none. */
struct tally sum_tally(const struct sum *sum, uint64_t enabled);
/* An object with elapsed_ns, totals, coverage and metrics, for the events in the `totals` of this
 * header or summary, and for its formulas. NULL for want of memory. */
json_t *sums_describe(const struct sums *sums, const struct event_table *table,
                      const json_t *record);

/* Whether a gap lacks some of the counts of its stretch. */
bool gap_is_short(const char *reason, bool has_counts);
int gaps_take(struct gaps *gaps, const struct log_record *gap);
/* Appends to an array the reasons why a stream of this many ticks is incomplete. */
void gaps_list_flaws(const struct gaps *gaps, uint64_t ticks, json_t *flaws);
void gaps_free(struct gaps *gaps);

/* The length of the stretch that its measurements are of. */
static inline uint64_t record_measured_ns(const struct log_record *record)
{
    uint64_t ns;
    return span_u64(record_member(record, SPAN("measured_ns")), &ns) ? ns : 0;
}

static inline void add_up(uint64_t *sum, uint64_t more)
{
    *sum += MIN(more, INT64_MAX - *sum);
}
