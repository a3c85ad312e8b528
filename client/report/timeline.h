/* A run over time, from a second reading of its logs, in memory of a fixed size.
 *
 * Time is cut into columns. Each keeps the mean of the samples that touch it and also the lowest
 * and the highest, so a peak of one sample on one node shows however long the run is. Values are
 * those of one node: the sum over nodes has no peak that could be known without keeping every
 * sample. */
#pragma once

#include "client/render/series.h"
#include "client/report/flame.h"
#include "client/report/nodes.h"
#include "record/measurement.h"

#define TIMELINE_COLUMNS 480
#define TIMELINE_COUNTED_MAX 16 /* curves of events and metrics */
#define TIMELINE_CURVES_MAX (TIMELINE_COUNTED_MAX + MEASUREMENTS_MAX)
#define TIMELINE_REASONS_MAX 8
#define HEAT_COLUMNS 240
#define HEAT_ROWS_MAX 128

struct cell {
    double sum, weight; /* with no weight it is unknown */
    double low, high;
};

struct curve {
    const struct series *series;
    size_t event;              /* its number, or NO_EVENT for a metric or a measurement */
    const json_t *description; /* of a metric */
    struct cell cells[TIMELINE_COLUMNS];
    double peak;
    uint64_t peak_us;
    const struct node *peak_node; /* NULL if there was no value */
    bool estimated;
    bool is_measurement;
    bool in_bytes;
    double limit; /* to be drawn with it; or 0 */
};

struct heat {
    const struct curve *curve; /* NULL if there is no map */
    bool by_cpu;               /* or else by node */
    bool is_share;             /* of the CPU time given; or else the curve's own rate */
    size_t n_rows;
    size_t grouping; /* how many CPUs or nodes share a row */
    json_t *labels;  /* of each row's first */
    struct cell cells[HEAT_ROWS_MAX][HEAT_COLUMNS];
};

struct timeline {
    struct runs *runs;
    const struct nodes *nodes;
    uint64_t start_us;
    double span_us;
    bool has_samples; /* enough for a curve */
    struct series_list series;
    struct curve curves[TIMELINE_CURVES_MAX];
    size_t n_curves;
    size_t n_left_out;
    struct measured_curve {
        struct curve *curve; /* NULL if it has none */
        struct series series;
        bool is_sum;
    } measured[MEASUREMENTS_MAX]; /* by the catalog's numbers */
    struct heat heat;
    struct reason {
        json_t *name;
        bool columns[TIMELINE_COLUMNS];
    } reasons[TIMELINE_REASONS_MAX]; /* for gaps; the last stands for any more */
    size_t n_reasons;
    struct flame flame;
    struct stream_chart **charts;
    size_t n_charts;
};

/* `event` chooses the stacks, or is NULL. It borrows the rest. */
struct timeline *timeline_new(struct runs *runs, const struct nodes *nodes, const json_t *report,
                              const char *event);
/* Whether the second reading has any use for this stream. */
static inline bool timeline_wants(const struct stream_totals *stream)
{
    return stream->user;
}
/* A log_visitor. */
int timeline_take(void *context, const struct log_record *record, size_t input,
                  struct error *error);
void timeline_finish(struct timeline *timeline);
void timeline_free(struct timeline *timeline);
DEFINE_CLEANUP(struct timeline *, timeline_free)

static inline double cell_mean(const struct cell *cell)
{
    return cell->weight > 0 ? cell->sum / cell->weight : NAN;
}

void cell_merge(struct cell *cell, const struct cell *other);
