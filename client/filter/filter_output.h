/* Where filter's records go. The formats draw one stream, and a log interleaves many, so:
 *
 * - JSON goes out as it comes.
 * - CSV has one row of titles, for the events of all streams. Rows wait in a spool for the end.
 *   Most are drawn at once with the columns so far, and get the missing cells at the end. The
 *   others wait as JSON.
 * - Any other format draws one stream as it comes, and then each of the others from the spool. */
#pragma once

#include "client/filter/spool.h"
#include "client/render/csv.h"
#include "client/render/output.h"
#include "record/reader.h"
#include "util/zstd/zstd.h"

/* What the output knows of a stream. All zeros to begin with. */
struct filter_output_stream {
    bool begun;
    bool live;
    uint64_t chain;
    json_t *sockets; /* for CSV: an array, by CPU */
};

struct filter_output {
    struct output file;
    struct packer *packer; /* if the file's name ends in .zst */
    struct buffer packed;
    struct spool spool;
    bool failed;
    bool live;                          /* some stream is being drawn as it comes */
    const struct log_record *last_read; /* set by the caller, so that it is not parsed twice */
    struct log_parser parser;

    /* The stream being drawn. */
    bool headed;
    bool refused;
    uint64_t n_drawn;
    uint64_t n_refused;
    const char *refusal;

    /* CSV's. */
    json_t *titles; /* a header with all the columns */
    json_t *known;  /* the events and formulas in it */
    /* Its header has the columns so far, and its text will go into the spool together. */
    struct renderer early;
    struct csv_shape shape; /* of the rows in that text */
    bool any_sockets;
    uint64_t chain;
    uint64_t n_stacks;
};

/* `path` is NULL or "-" for standard output. Close it even on failure. */
int filter_output_open(struct filter_output *output, const struct format *format, const char *path,
                       struct error *error);
void filter_output_close(struct filter_output *output);

/* `stream` is NULL for a record that belongs to none. `tree` is NULL, or for a header or a
 * summary what the text would be parsed into; it must not change afterwards. */
int filter_output_put(struct filter_output *output, struct filter_output_stream *stream,
                      enum log_type type, struct span text, const json_t *tree,
                      struct error *error);
/* Writes what is ready. */
int filter_output_flush(struct filter_output *output, struct error *error);
/* Writes the rest. After a failure to read, an output that has nothing is left as it was. */
int filter_output_finish(struct filter_output *output, bool whole, struct error *error);
void filter_output_stream_free(struct filter_output_stream *stream);
