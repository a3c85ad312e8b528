/* The streams of a log that have begun and not ended, by watch. */
#pragma once

#include "client/filter/filter_output.h"
#include "client/filter/names.h"
#include "client/filter/sums.h"
#include "record/seen.h"

#define STREAMS_MAX 65536

struct log_stream {
    LIST_ENTRY(log_stream) link;
    struct seen seen;
    uint64_t first_seq; /* its sums have taken each record from here on */
    uint64_t base_seq;  /* and a header's totals, which hold all up to here */
    /* If the watch has been in the input before: all that has been read of it, then and now. */
    struct seen ever;
    bool skipped; /* records that were let out before have been added up, and not let out again */
    uint64_t time_us;
    uint64_t bad_lines; /* in the log before it began */

    /* What its header tells. */
    bool has_header;
    bool per_cpu;
    bool per_thread;
    bool has_stacks;
    enum verdict identity; /* by job and watch */
    enum verdict match;    /* by all but time and event */
    bool removes[2];       /* events, from the whole stream; indexed as a fate is */
    bool possible;         /* something of it may be kept */
    bool keeps_stacks;
    struct buffer metric_needs; /* for each metric a byte of 1 << matches, and its quoted name */

    /* A header is held back until something follows it. */
    struct buffer header;
    bool header_due;
    bool shown;
    struct filter_output_stream filter_output;

    struct names names;
    struct sums sums;
    uint64_t stacks_kept;
    uint64_t stacks_lost; /* in the gaps that were kept */
    bool cut;             /* its totals are no longer those of what is left */
    bool stacks_cut;
    bool undivided; /* counts that may match were left out, with others that do not */
    bool missing;   /* the log lacks some of its records */

    size_t watch_size;
    char watch[];
};

/* All zeros to begin with. */
struct log_streams {
    LIST_HEAD(, log_stream) buckets[STREAMS_MAX / 8];
    size_t n;
};

struct log_stream *log_streams_find(struct log_streams *streams, struct span watch);
/* NULL for want of memory. */
struct log_stream *log_streams_add(struct log_streams *streams, struct span watch);
void log_streams_remove(struct log_streams *streams, struct log_stream *stream);
void log_streams_free(struct log_streams *streams);
