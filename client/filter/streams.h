/* What the filter knows of one stream. */
#pragma once

#include "client/filter/filter_output.h"
#include "client/filter/kept.h"
#include "client/filter/names.h"
#include "record/seen.h"
#include "util/map.h"

#define STREAMS_MAX 65536

struct log_stream {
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
    bool removes[2];       /* events, from the whole stream; indexed as a decision is */
    bool possible;         /* something of it may be kept */
    bool keeps_stacks;
    struct buffer metric_needs; /* for each metric a byte of 1 << matches, and its quoted name */

    /* A header is held back until something follows it. */
    struct buffer header;
    bool header_due;
    bool shown;
    struct filter_output_stream output;

    struct names names;
    struct kept kept;
    uint64_t stacks_kept;
    uint64_t stacks_lost; /* in the gaps that were kept */
    bool cut;             /* its totals are no longer those of what is left */
    bool stacks_cut;
    bool undivided; /* counts that may match were left out, with others that do not */
    bool missing;   /* the log lacks some of its records */

    size_t watch_size;
    char watch[];
};

/* Puts a new one in the map, by its watch. */
struct log_stream *log_stream_add(struct map *streams, struct span watch);
void log_stream_free(void *item);
