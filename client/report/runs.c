#include "client/report/runs.h"

/* A watch's name is far shorter. One that is not goes by its start. */
#define WATCH_SIZE_MAX 127
/* Within which a renewed watch is followed by the next. */
#define RENEWAL_US 1000000

struct stream_totals *runs_find(struct runs *runs, struct span watch)
{
    return map_get(&runs->by_watch, watch.text, MIN(watch.size, WATCH_SIZE_MAX));
}

static struct stream_totals *add_stream(struct runs *runs, struct span watch)
{
    struct stream_totals *stream = calloc(1, sizeof(*stream));
    stream->watch = strndup(watch.text, MIN(watch.size, WATCH_SIZE_MAX));
    stream->about = json_object();
    map_put(&runs->by_watch, TEXT_KEY(stream->watch), stream);
    buffer_add(&runs->streams, &stream, sizeof(struct stream_totals *));
    return stream;
}

static bool is_wanted(struct runs *runs, const struct log_record *record)
{
    if (runs->job && runs->job_key.size == 0)
        json_add_text(&runs->job_key, runs->job);
    return record->watch.text &&
           (!runs->watch || span_equal(record->watch, span_of_text(runs->watch))) &&
           (!runs->job ||
            span_equal(record->job, (struct span){runs->job_key.data + 1, runs->job_key.size - 2}));
}

int runs_take(void *context, const struct log_record *record, size_t input,
              UNUSED struct error *error)
{
    struct runs *runs = context;
    if (!is_wanted(runs, record))
        return 0;
    struct stream_totals *stream = runs_find(runs, record->watch);
    if (!stream && record->type == LOG_OTHER)
        return 0;
    stream = stream ?: add_stream(runs, record->watch);
    if (stream->input != input + 1)
        buffer_add(&runs->appearances, &(struct appearance){stream, input},
                   sizeof(struct appearance));
    stream_totals_take(stream, &runs->catalog, record, input);
    return 0;
}

enum kind {
    KIND_JOB,
    KIND_OTHER,
    KIND_SYSTEM
};

static enum kind kind_of(const struct stream_totals *stream)
{
    return json_get_string(stream->about, "job")    ? KIND_JOB
           : json_get_bool(stream->about, "system") ? KIND_SYSTEM
                                                    : KIND_OTHER;
}

/* Empty unless the stream is one of the runs of `hpcctl run -r`. */
static const char *repeat_id(const struct stream_totals *stream)
{
    return json_get_text(json_object_get(stream->about, "repeat"), "id");
}

static const char *target_of(const struct stream_totals *stream)
{
    return *repeat_id(stream)              ? repeat_id(stream)
           : kind_of(stream) == KIND_OTHER ? stream->watch
                                           : json_get_text(stream->about, "job");
}

static int compare_times(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* What is unknown comes first. */
static int compare_identities(const struct stream_totals *a, const struct stream_totals *b,
                              enum identity which)
{
    const json_t *x = a->identity[which], *y = b->identity[which];
    if (!x || !y)
        return (x != NULL) - (y != NULL);
    return which == IDENTITY_OWNER
               ? compare_times((uint64_t)json_integer_value(x), (uint64_t)json_integer_value(y))
               : strcmp(json_string_value(x), json_string_value(y));
}

static int compare_jobs(const struct stream_totals *a, const struct stream_totals *b)
{
    return (int)kind_of(a) - (int)kind_of(b)
               ?: kind_of(a) == KIND_JOB ? strverscmp(target_of(a), target_of(b))
                                         : strcmp(repeat_id(a), repeat_id(b));
}

static int by_identity(const void *left, const void *right)
{
    const struct stream_totals *a = *(struct stream_totals *const *)left,
                               *b = *(struct stream_totals *const *)right;
    int order = compare_jobs(a, b);
    for (enum identity which = 0; which < IDENTITIES; which++)
        order = order ?: compare_identities(a, b, which);
    return order ?: compare_times(a->start_us, b->start_us) ?: strcmp(a->watch, b->watch);
}

static int by_target(const void *left, const void *right)
{
    const struct stream_totals *a = *((const struct run *)left)->streams;
    const struct stream_totals *b = *((const struct run *)right)->streams;
    return compare_jobs(a, b) ?: compare_identities(a, b, IDENTITY_CLUSTER)
               ?: compare_times(a->start_us, b->start_us) ?: strcmp(a->watch, b->watch);
}

static bool have_one_target(const struct stream_totals *a, const struct stream_totals *b)
{
    return streq(target_of(a), target_of(b)) && compare_identities(a, b, IDENTITY_CLUSTER) == 0;
}

static const json_t *own_identity(const struct stream_totals *stream, enum identity which)
{
    if (which == IDENTITY_OWNER) {
        const json_t *owner = json_object_get(stream->about, "owner");
        return json_is_integer(owner) ? owner : NULL;
    }
    const json_t *label = json_object_get(json_object_get(stream->about, "labels"),
                                          which == IDENTITY_CLUSTER ? "cluster" : "restarts");
    return json_is_string(label) ? label : NULL;
}

/* A stream that has the identity which is being shared. */
struct kin {
    const struct stream_totals *stream;
    const char *host;
};

/* How likely it is that two streams of one job id share this identity; 0 if nothing says so. */
static int kinship(const struct stream_totals *a, const char *host, const struct kin *kin,
                   enum identity which)
{
    const struct stream_totals *b = kin->stream;
    bool overlap = a->start_us <= b->end_us && b->start_us <= a->end_us;
    if (!overlap && which != IDENTITY_CLUSTER)
        return 0;
    for (enum identity other = 0; other < IDENTITIES; other++)
        if (a->identity[other] && b->identity[other] && compare_identities(a, b, other) != 0)
            return 0;
    return 1 + overlap + 2 * streq(host, kin->host);
}

/* A watch of a job has no labels or owner, and a node with older hooks has fewer. Each takes what
 * it lacks from its nearest kin among these, which have one job id, unless two of those disagree.
 */
static void share_identity(struct stream_totals **streams, size_t n, enum identity which)
{
    AUTO_FREE struct kin *kin = array_new(n, sizeof(*kin));
    size_t n_kin = 0;
    for (size_t i = 0; i < n; i++)
        if (streams[i]->identity[which])
            kin[n_kin++] = (struct kin){streams[i], json_get_text(streams[i]->about, "host")};
    for (size_t i = 0; i < n; i++) {
        /* The hook that names the cluster leaves out the restarts only where there were none. */
        if (streams[i]->identity[which] ||
            (which == IDENTITY_RESTARTS && own_identity(streams[i], IDENTITY_CLUSTER)))
            continue;
        const char *host = json_get_text(streams[i]->about, "host");
        const json_t *chosen = NULL;
        int best = 0;
        for (size_t k = 0; k < n_kin; k++) {
            const json_t *value = kin[k].stream->identity[which];
            int score = kinship(streams[i], host, &kin[k], which);
            if (score > best || (score == best && !json_equal(value, chosen)))
                chosen = score > best ? value : NULL;
            best = MAX(best, score);
        }
        streams[i]->identity[which] = chosen;
    }
}

static void identify(struct stream_totals **streams, size_t n)
{
    qsort(streams, n, sizeof(struct stream_totals *), by_identity);
    for (size_t first = 0, end; first < n && kind_of(streams[first]) == KIND_JOB; first = end) {
        for (end = first; end < n && compare_jobs(streams[first], streams[end]) == 0; end++)
            for (enum identity which = 0; which < IDENTITIES; which++)
                streams[end]->identity[which] = own_identity(streams[end], which);
        for (enum identity which = 0; which < IDENTITIES; which++)
            share_identity(streams + first, end - first, which);
    }
    qsort(streams, n, sizeof(struct stream_totals *), by_identity);
}

static void number_runs(struct runs *runs)
{
    qsort(runs->items, runs->n, sizeof(*runs->items), by_target);
    for (struct run *run = runs->items; run < runs->items + runs->n; run++) {
        bool same = run > runs->items && have_one_target(*run->streams, *run[-1].streams);
        run->number = same ? run[-1].number + 1 : 1;
        runs->n_targets += !same;
    }
    for (size_t i = runs->n; i-- > 0;) {
        struct run *run = &runs->items[i];
        run->of = i + 1 < runs->n && run[1].number > 1 ? run[1].of : run->number;
    }
}

/* Whether another of its target's streams, whose clock was steady, overlaps it if it starts then.
 */
static bool has_company(struct stream_totals **streams, size_t n,
                        const struct stream_totals *stream, uint64_t start_us)
{
    uint64_t end_us = start_us + (stream->end_us - stream->start_us);
    for (size_t i = 0; i < n; i++)
        if (!streams[i]->unstepped_us && streams[i]->start_us < end_us &&
            start_us < streams[i]->end_us && kind_of(streams[i]) == kind_of(stream) &&
            streq(target_of(streams[i]), target_of(stream)))
            return true;
    return false;
}

/* A stream whose clock was stepped away from the other nodes' goes by the time before the step. */
static void rejoin(struct stream_totals **streams, size_t n, struct stream_totals *stream)
{
    if (!stream->unstepped_us || has_company(streams, n, stream, stream->start_us) ||
        !has_company(streams, n, stream, stream->unstepped_us))
        return;
    stream->end_us = stream->unstepped_us + (stream->end_us - stream->start_us);
    stream->start_us = stream->unstepped_us;
}

void runs_settle(struct runs *runs)
{
    struct stream_totals **streams = (struct stream_totals **)runs->streams.data;
    size_t n = runs->streams.size / sizeof(struct stream_totals *), kept = 0;
    runs->items = array_new(n, sizeof(*runs->items));
    for (size_t i = 0; i < n; i++)
        stream_totals_settle(streams[i], &runs->catalog);
    for (size_t i = 0; i < n; i++)
        rejoin(streams, n, streams[i]);
    if (n > 0)
        identify(streams, n);
    while (kept < n && kind_of(streams[kept]) == kind_of(streams[0]))
        kept++;
    for (size_t i = kept; i < n; i++)
        runs->n_passed_over += kind_of(streams[i]) != KIND_SYSTEM;

    struct run *run = NULL;
    uint64_t reach_us = 0;
    for (size_t i = 0; i < kept; i++) {
        const struct stream_totals *stream = streams[i];
        const char *cluster = json_string_value(stream->identity[IDENTITY_CLUSTER]);
        if (runs->cluster && (cluster ? !streq(cluster, runs->cluster) : !runs->unlabelled_too)) {
            runs->other_cluster = cluster ?: runs->other_cluster;
            continue;
        }
        bool same = run && have_one_target(stream, *run->streams) &&
                    compare_identities(stream, *run->streams, IDENTITY_OWNER) == 0 &&
                    compare_identities(stream, *run->streams, IDENTITY_RESTARTS) == 0;
        if (!same || *repeat_id(stream) ||
            (stream->start_us >= reach_us && stream->start_us > run->start_us)) {
            run = &runs->items[runs->n++];
            *run = (struct run){.streams = &streams[i], .start_us = stream->start_us};
            reach_us = 0;
        }
        run->n++;
        run->end_us = MAX(run->end_us, stream->end_us);
        bool renewed = streq(json_get_text(stream->about, "end"), "renewed");
        reach_us = MAX(reach_us, stream->end_us + (renewed ? RENEWAL_US : 0));
    }
    number_runs(runs);
}

static void free_stream(void *stream)
{
    stream_totals_free(stream);
}

void runs_free(struct runs *runs)
{
    map_free(&runs->by_watch, free_stream);
    catalog_free(&runs->catalog);
    buffer_free(&runs->job_key);
    buffer_free(&runs->streams);
    buffer_free(&runs->appearances);
    free(runs->items);
}
