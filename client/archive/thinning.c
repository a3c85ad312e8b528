#include "client/archive/thinning.h"

#include <math.h>

#include "record/measurement.h"
#include "record/sums.h"
#include "util/clock.h"

#define PEAKS_MAX (EVENTS_MAX + MEASUREMENTS_MAX)
/* Twice this many merge down to it. It has room for every peak, and a stretch on each side. */
#define STRETCHES_KEPT (2 * PEAKS_MAX + 80)
/* However many peaks there are, there is room for this many edges. */
#define EDGES_KEPT 8
/* What it costs to merge two stretches is their length, times these. */
#define UNLIKE_FACTOR 16
#define PEAK_FACTOR 1e20
/* One sweep merges the pairs that cost at most this much more than the cheapest. */
#define SWEEP_FACTOR 1.25

/* A stretch's traits tell it from its neighbours. Two kinds or events may share a bit. */
#define TRAIT_KIND(kind) (UINT64_C(1) << (kind) % 32)
#define TRAIT_NULL(event) (UINT64_C(1) << (32 + (event) % 31))
#define TRAIT_WORKED (UINT64_C(1) << 63)

/* A gap's is KIND_GAP, plus twice the number of its reason, plus 1 if it overlaps the ticks. */
enum {
    KIND_SAMPLE,
    KIND_MEASURED,
    KIND_SUSPENDED,
    KIND_GAP,
};

/* A stretch's records of one kind, which become one record. */
struct layer {
    size_t kind;
    json_t *gap;           /* the members that are a gap's own, or NULL */
    uint64_t seq, time_us; /* of the last */
    uint64_t dt_ns;
    bool has_ticks;
    struct sums counts, measured;
};

struct merged {
    struct layer *layers; /* in the order of their seq */
    size_t n;
    uint64_t dt_ns;
    uint64_t traits;
    size_t n_peaks;
};

struct thinning {
    struct event_table events, measurements, reasons;
    json_t *descriptors; /* of the measurements */
    struct sums time;    /* with no counts */
    struct peak {
        double rate;
        struct merged *stretch;
    } peaks[PEAKS_MAX];
    struct merged *stretches[2 * STRETCHES_KEPT];
    size_t n;
};

struct thinning *thinning_new(void)
{
    struct thinning *thinning = calloc(1, sizeof(*thinning));
    thinning->measurements.limit = MEASUREMENTS_MAX;
    return thinning;
}

static void layer_free(struct layer *layer)
{
    json_decref(layer->gap);
    sums_free(&layer->counts);
    sums_free(&layer->measured);
}

void thinning_free(struct thinning *thinning)
{
    if (!thinning)
        return;
    for (size_t i = 0; i < thinning->n; i++) {
        struct merged *stretch = thinning->stretches[i];
        for (size_t l = 0; l < stretch->n; l++)
            layer_free(&stretch->layers[l]);
        free(stretch->layers);
        free(stretch);
    }
    event_table_free(&thinning->events);
    event_table_free(&thinning->measurements);
    event_table_free(&thinning->reasons);
    json_decref(thinning->descriptors);
    free(thinning);
}

static void sums_merge(struct sums *sums, const struct sums *other)
{
    sums_grow(sums, other->n);
    add_up(&sums->elapsed_ns, other->elapsed_ns);
    for (size_t e = 0; e < other->n; e++) {
        struct sum *sum = &sums->events[e];
        const struct sum *more = &other->events[e];
        add_up(&sum->count, more->count);
        sum->highest = MAX(sum->highest, more->highest);
        sum->known += more->known;
        sum->holes += more->holes;
        sum->span_ns += more->span_ns;
        sum->missed_ns += more->missed_ns;
        sum->partial |= more->partial;
    }
}

/* Of a member in which two gaps differ, only what can be true of both is left. */
static void merge_gaps(json_t *gap, const json_t *other)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(gap, next, key, value)
    {
        struct cpuset cpus, more;
        if (streq(key, "missed_cpu_ns") || streq(key, "missed_ticks")) {
            uint64_t sum = json_get_u64(gap, key);
            add_up(&sum, json_get_u64(other, key));
            json_object_set_new(gap, key, json_u64(sum));
        } else if (streq(key, "cpus") && cpuset_parse(json_get_text(gap, key), &cpus) == 0 &&
                   cpuset_parse(json_get_text(other, key), &more) == 0) {
            cpuset_unite(&cpus, &more);
            json_object_set_new(gap, key, json_cpuset(&cpus));
        } else if (!json_equal(value, json_object_get(other, key))) {
            json_object_del(gap, key);
        }
    }
}

/* Takes the layer, which is later than all that the stretch has. */
static void add_layer(struct merged *stretch, struct layer *layer)
{
    size_t l = 0;
    while (l < stretch->n && stretch->layers[l].kind != layer->kind)
        l++;
    if (l == stretch->n) {
        stretch->layers = reallocarray(stretch->layers, ++stretch->n, sizeof(*layer));
    } else {
        struct layer *earlier = &stretch->layers[l];
        add_up(&layer->dt_ns, earlier->dt_ns);
        layer->has_ticks |= earlier->has_ticks;
        sums_merge(&layer->counts, &earlier->counts);
        sums_merge(&layer->measured, &earlier->measured);
        merge_gaps(layer->gap, earlier->gap);
        layer_free(earlier);
        memmove(earlier, earlier + 1, (stretch->n - l - 1) * sizeof(*layer));
    }
    stretch->layers[stretch->n - 1] = *layer;
}

static void merge_pair(struct merged *stretch, struct merged *later)
{
    for (size_t l = 0; l < later->n; l++)
        add_layer(stretch, &later->layers[l]);
    add_up(&stretch->dt_ns, later->dt_ns);
    stretch->traits |= later->traits;
    stretch->n_peaks += later->n_peaks;
    free(later->layers);
    free(later);
}

static double cost_of(const struct merged *a, const struct merged *b)
{
    return ((double)a->dt_ns + (double)b->dt_ns + 1) *
           (a->traits != b->traits ? UNLIKE_FACTOR : 1) *
           (a->n_peaks + b->n_peaks > 0 ? PEAK_FACTOR : 1);
}

void thinning_merge(struct thinning *thinning, size_t n)
{
    struct merged **stretches = thinning->stretches;
    while (thinning->n > n) {
        double least = INFINITY;
        for (size_t i = 1; i < thinning->n; i++)
            least = MIN(least, cost_of(stretches[i - 1], stretches[i]));
        size_t last = 0;
        for (size_t i = 1, end = thinning->n; i < end; i++) {
            if (thinning->n > n && cost_of(stretches[last], stretches[i]) <= least * SWEEP_FACTOR) {
                merge_pair(stretches[last], stretches[i]);
                thinning->n--;
            } else {
                stretches[++last] = stretches[i];
            }
        }
    }
}

static void move_peak(struct peak *peak, struct merged *stretch, double rate)
{
    if (peak->stretch)
        peak->stretch->n_peaks--;
    stretch->n_peaks++;
    *peak = (struct peak){rate, stretch};
}

/* Merging keeps a level's highest value anyway, and the peak of a sampled share of time is mostly
 * chance. As in a chart, under a millisecond gives no rate. */
static void find_measured_peaks(struct thinning *thinning, struct merged *stretch,
                                const struct sums *measured)
{
    for (size_t m = 0; measured->elapsed_ns >= NS_PER_MS && m < measured->n; m++) {
        struct peak *peak = &thinning->peaks[EVENTS_MAX + m];
        double rate = (double)measured->events[m].count / (double)measured->elapsed_ns;
        if (rate <= peak->rate)
            continue;
        const char *name = event_table_name(&thinning->measurements, m);
        if (streq(json_get_text(json_find(thinning->descriptors, "name", name), "kind"), "sum") &&
            !skip_prefix(name, "time."))
            move_peak(peak, stretch, rate);
        else
            peak->rate = INFINITY;
    }
}

/* For a stretch of one tick, once it has all its rows. */
static void close_stretch(struct thinning *thinning, struct merged *stretch)
{
    for (const struct layer *layer = stretch->layers; layer < stretch->layers + stretch->n;
         layer++) {
        stretch->traits |= layer->kind == KIND_MEASURED ? 0 : TRAIT_KIND(layer->kind);
        find_measured_peaks(thinning, stretch, &layer->measured);
        for (size_t e = 0; layer->has_ticks && layer->dt_ns > 0 && e < layer->counts.n; e++) {
            const struct sum *sum = &layer->counts.events[e];
            double rate = (double)sum->count / (double)layer->dt_ns;
            stretch->traits |= (sum->holes ? TRAIT_NULL(e) : 0) | (sum->count ? TRAIT_WORKED : 0);
            if (rate > thinning->peaks[e].rate)
                move_peak(&thinning->peaks[e], stretch, rate);
        }
    }
}

static struct merged *last_stretch(const struct thinning *thinning)
{
    return thinning->n > 0 ? thinning->stretches[thinning->n - 1] : NULL;
}

static void open_stretch(struct thinning *thinning, uint64_t dt_ns)
{
    if (thinning->n > 0)
        close_stretch(thinning, last_stretch(thinning));
    if (thinning->n == ARRAY_SIZE(thinning->stretches))
        thinning_merge(thinning, STRETCHES_KEPT);
    thinning->stretches[thinning->n++] = calloc(1, sizeof(struct merged));
    last_stretch(thinning)->dt_ns = dt_ns;
}

/* False for a record that is left out. */
static bool find_kind(struct thinning *thinning, const struct log_record *record, size_t *kind)
{
    if (record->type == LOG_SAMPLE)
        *kind = KIND_SAMPLE;
    else if (record->type == LOG_GAP && !record->only_stacks && record->reason.text)
        *kind = KIND_GAP + record_overlaps(record) +
                2 * MIN(event_table_number(&thinning->reasons, record->reason), EVENTS_MAX);
    else if (record_has_type(record, SPAN("measured")))
        *kind = KIND_MEASURED;
    else if (record_has_type(record, SPAN("suspended")))
        *kind = KIND_SUSPENDED;
    else
        return false;
    return true;
}

static json_t *gap_members(const struct log_record *gap)
{
    static const char *const own[] = {"reason", "cpus", "uid", "missed_cpu_ns", "missed_ticks"};
    json_t *members = json_object();
    for (size_t i = 0; i < ARRAY_SIZE(own); i++)
        json_object_set_new(members, own[i], span_json(record_member(gap, span_of_text(own[i]))));
    return members;
}

void thinning_take(struct thinning *thinning, const struct log_record *record)
{
    if (record->type == LOG_HEADER) {
        json_decref(thinning->descriptors);
        thinning->descriptors = span_json(record_member(record, SPAN("measurements")));
    } else if (record->type == LOG_SUMMARY && thinning->n > 0) {
        close_stretch(thinning, last_stretch(thinning));
    }
    struct layer layer = {.seq = or_zero(record->seq), .time_us = or_zero(record->time_us)};
    if (!find_kind(thinning, record, &layer.kind))
        return;
    bool counts = record->type != LOG_OTHER;
    layer.has_ticks = counts && sums_advance(&thinning->time, record);
    bool is_further_row = counts && !layer.has_ticks && !record_overlaps(record);
    layer.dt_ns = is_further_row ? 0 : or_zero(record->dt_ns);
    layer.gap = record->type == LOG_GAP ? gap_members(record) : NULL;
    sums_take(&layer.counts, &thinning->events, record);
    sums_take_measured(&layer.measured, &thinning->measurements, record);
    if (layer.has_ticks || thinning->n == 0)
        open_stretch(thinning, layer.has_ticks ? layer.dt_ns : 0);
    add_layer(last_stretch(thinning), &layer);
}

size_t thinning_stretches(const struct thinning *thinning)
{
    return thinning->n;
}

size_t thinning_least(const struct thinning *thinning)
{
    struct merged *const *stretches = thinning->stretches;
    size_t peaks = 0, edges = 0;
    for (size_t i = 0; i < thinning->n; i++) {
        peaks += stretches[i]->n_peaks > 0;
        edges += i > 0 && stretches[i]->traits != stretches[i - 1]->traits;
    }
    return 1 + 2 * peaks + MIN(edges, EDGES_KEPT);
}

/* An event that some of the records gave as null was counted for only a part of the time. */
static void describe_counts(const struct thinning *thinning, const struct layer *layer,
                            const json_t *summary, json_t *record)
{
    CLEANUP(sums_free) struct sums sums = {0};
    sums_merge(&sums, &layer->counts);
    sums.elapsed_ns = layer->dt_ns;
    for (size_t e = 0; e < sums.n; e++) {
        struct sum *sum = &sums.events[e];
        if (sum->partial && sum->known > 0 && sum->missed_ns == 0) {
            sum->missed_ns = sum->span_ns * (double)sum->holes / (double)sum->known;
            sum->span_ns += sum->missed_ns;
        }
    }
    json_auto_t *figures = sums_describe(&sums, &thinning->events, summary);
    json_object_set(record, "counts", json_object_get(figures, "totals"));
    json_object_set(record, "coverage", json_object_get(figures, "coverage"));
    json_object_set(record, "metrics", json_object_get(figures, "metrics"));
}

static void describe_measured(const struct thinning *thinning, const struct sums *sums,
                              const json_t *summary, json_t *record)
{
    json_t *values = json_object();
    size_t i;
    const json_t *descriptor;
    json_array_foreach(json_object_get(summary, "measurements"), i, descriptor) {
        uint64_t value;
        if (sums_get_measured(sums, &thinning->measurements, descriptor, &value))
            json_object_set_new(values, json_get_text(descriptor, "name"), json_u64(value));
    }
    json_object_set_new(record, "measured_ns", json_u64(sums->elapsed_ns));
    json_object_set_new(record, "measured", values);
}

/* The ticks of a stretch's layers may have taken turns. Now each ends where the next begins. */
static uint64_t end_of(const struct merged *stretch, const struct layer *layer)
{
    uint64_t end_us = layer->time_us, later_us = 0;
    for (const struct layer *later = layer + 1; later < stretch->layers + stretch->n; later++)
        if (layer->has_ticks && later->has_ticks) {
            end_us = later->time_us;
            later_us += later->dt_ns / NS_PER_US;
        }
    return end_us - MIN(later_us, end_us);
}

void thinning_write(const struct thinning *thinning, const json_t *summary, struct buffer *out)
{
    static const char *const types[] = {"sample", "measured", "suspended", "gap"};
    for (size_t i = 0; i < thinning->n; i++) {
        const struct merged *stretch = thinning->stretches[i];
        for (const struct layer *layer = stretch->layers; layer < stretch->layers + stretch->n;
             layer++) {
            json_auto_t *record = json_pack(
                "{s:s, s:O, s:o, s:O, s:o}", "type", types[MIN(layer->kind, KIND_GAP)], "watch",
                json_object_get(summary, "watch"), "seq", json_u64(layer->seq), "job",
                json_object_get(summary, "job"), "time_us", json_u64(end_of(stretch, layer)));
            if (layer->kind != KIND_MEASURED)
                json_object_set_new(record, "dt_ns", json_u64(layer->dt_ns));
            if (layer->kind == KIND_SAMPLE || layer->gap)
                describe_counts(thinning, layer, summary, record);
            json_object_update(record, layer->gap);
            if (layer->measured.n > 0)
                describe_measured(thinning, &layer->measured, summary, record);
            json_add(out, record);
            buffer_add_text(out, "\n");
        }
    }
}
