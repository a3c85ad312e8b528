/* All that a report keeps of one watch's stream, in memory that does not grow with its length.
 *
 * Its totals are its summary's. Without one they are those of its latest header and the counts
 * after that, so neither the order of the files nor the loss of an early one changes them. */
#pragma once

#include "client/render/usage.h"
#include "client/report/catalog.h"
#include "record/seen.h"
#include "record/sums.h"

#define STREAM_REGIONS_MAX 1024
/* A stream with samples for this share of its time lacks none. */
#define SAMPLED_SHARE 0.99

/* What tells apart the streams of one job id, besides their time. */
enum identity {
    IDENTITY_CLUSTER,
    IDENTITY_OWNER,
    IDENTITY_RESTARTS,
    IDENTITIES
};

struct stream_totals {
    char *watch;
    struct event_list *list; /* NULL with neither header nor summary */
    /* The members of those two that are not numbers of events, less the bulky ones. */
    json_t *about;
    bool described;
    bool has_summary;
    bool confined_to_some_cpus; /* by -C */

    struct sums totals; /* by the catalog's numbers */
    uint64_t base_seq;  /* the totals hold all up to this */
    struct sums summed;
    uint64_t summary_us;
    bool summary_stands; /* after stream_totals_settle(): the totals are the summary's */

    struct sums measured; /* by the numbers of the catalog's measurements */
    bool measured_is_summarys;

    double *cpu_ns; /* by CPU number */
    size_t n_cpus;
    bool cpus_from_summary;
    char *steps; /* the summary's arrays, as text */
    char *regions;
    char *programs;
    char *phases, *ranks; /* likewise, though objects */
    json_t *live_regions; /* the latest record of each, as text */
    struct gaps gaps;

    struct seen seen;
    size_t input;        /* that its last record was in, from 1 */
    struct sums sampled; /* the ticks and time of all its samples and gaps, with no counts */
    uint64_t first_us, last_us;
    /* Of the ticks in which something was counted: the first one's start, the last one's end, the
     * end of the one that was read last, and their length. */
    uint64_t work_start_us, work_end_us, work_tick_us, work_ns;
    /* By its records; after stream_totals_settle(), by its summary if that says. */
    uint64_t waiting_ns, suspended_ns;
    uint64_t stacks;
    size_t n_rows; /* one more than the highest CPU that a sample is for */

    /* After stream_totals_settle(). */
    uint64_t start_us, end_us;
    uint64_t unstepped_us; /* its start by the clock as it was before a step; or 0 */
    bool overran;          /* it went on past the job's end, which the logs do not show */
    uint64_t active_ns;    /* its time with a cgroup, and not suspended */
    uint64_t unsure_ns;    /* the part of that which may have been either, for all that is known */
    const json_t *identity[IDENTITIES]; /* its own, or that of a stream beside it; or NULL */
    void *user;                         /* the timeline's */
};

/* `input` tells one file from the next. */
void stream_totals_take(struct stream_totals *stream, struct catalog *catalog,
                        const struct log_record *record, size_t input);
/* After the last record. */
void stream_totals_settle(struct stream_totals *stream, const struct catalog *catalog);
void stream_totals_free(struct stream_totals *stream);

/* NULL unless the event has a number. */
const struct sum *stream_totals_sum(const struct stream_totals *stream, size_t event);
/* The first that is this event in some mode, or NULL. */
const struct sum *stream_totals_named(const struct stream_totals *stream,
                                      const struct catalog *catalog, const char *plain);
/* A member of the summary that its totals are from, unless a filter has made it untrue. */
json_t *stream_totals_detail(const struct stream_totals *stream, const char *key);
/* Why its counts are incomplete: a new array of names. */
json_t *stream_totals_flaws(const struct stream_totals *stream);
bool stream_totals_has_flaw(const struct stream_totals *stream, const char *name);
/* Whether only some CPUs were counted, or a filter has been at it. */
bool stream_totals_is_partial(const struct stream_totals *stream);
/* Whether counting was ended from outside, while its target may have gone on. */
bool stream_totals_is_cut_short(const struct stream_totals *stream);
/* Whether that total is a lower bound of what its target did. */
bool stream_totals_lacks_counts(const struct stream_totals *stream, const struct catalog *catalog,
                                size_t event);
/* As its summary would give it, whether or not it has one. */
struct cpu_time stream_totals_cpu_time(const struct stream_totals *stream,
                                       const struct catalog *catalog);
