#include "client/archive/part.h"

#include "client/archive/layout.h"
#include "client/archive/thinning.h"
#include "util/zstd/zstd.h"

/* A part aims at the first weight. Beside a very wide summary, the series still gets the second. */
#define PART_BUDGET 47000
#define SERIES_BUDGET 24000
/* A part weighs what it takes on the disk, or this fraction of its text, which readers must parse.
 */
#define TEXT_PER_WEIGHT 6
#define WHOLE_SERIES_MAX ((size_t)PART_BUDGET * TEXT_PER_WEIGHT)
/* Numbers take a fifth less than at the middle levels. */
#define PACKING_LEVEL 19

struct making {
    struct log_parser parser;
    json_t *header, *summary;
    struct buffer summary_line;
    struct buffer series; /* whole, up to a little over its limit */
    struct thinning *thinning;
};

static void making_free(struct making *making)
{
    log_parser_free(&making->parser);
    json_decref(making->header);
    json_decref(making->summary);
    buffer_free(&making->summary_line);
    buffer_free(&making->series);
    thinning_free(making->thinning);
}

static void add_line(struct buffer *out, const struct log_record *record)
{
    buffer_add(out, record->text.text, record->text.size);
    buffer_add_text(out, "\n");
}

/* A later header only repeats the totals so far. */
static void take_record(const char *text, UNUSED size_t size, void *context)
{
    struct making *making = context;
    const struct log_record *record = log_parse(&making->parser, text);
    if (!record || making->summary)
        return;
    thinning_take(making->thinning, record);
    if (record->type == LOG_HEADER) {
        making->header = making->header ?: log_record_json(record);
    } else if (record->type == LOG_SUMMARY) {
        making->summary = log_record_json(record);
        add_line(&making->summary_line, record);
    } else if (making->series.size <= WHOLE_SERIES_MAX) {
        add_line(&making->series, record);
    }
}

/* A job that was discovered before its prolog ran had no owner at first. */
static void update_header(json_t *header, const json_t *summary)
{
    static const char *const keys[] = {"run", "owner", "labels", "allocated", "host"};
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        if (json_object_get(summary, keys[i]))
            json_object_set(header, keys[i], json_object_get(summary, keys[i]));
}

static void mark_thinned(json_t *header)
{
    json_object_del(header, "rows");
    json_object_del(header, "per_socket");
    json_object_del(header, "per_step");
    json_object_set_new(header, "per_cpu", json_false());
    json_object_set_new(header, "thinned", json_true());
}

/* Returns the part's weight, or SIZE_MAX if no reader would take it. If that is at most `wanted`,
 * `out` holds the part. */
static size_t pack(const struct making *making, const struct buffer *series, size_t wanted,
                   struct buffer *out)
{
    AUTO_BUFFER struct buffer text = {0};
    json_add(&text, making->header);
    buffer_add_text(&text, "\n");
    buffer_add(&text, series->data, series->size);
    buffer_add(&text, making->summary_line.data, making->summary_line.size);
    buffer_clear(out);
    size_t weight = text.size / TEXT_PER_WEIGHT;
    struct packer *packer;
    if (weight <= wanted && packer_new(&packer) == 0) {
        packer_set_level(packer, PACKING_LEVEL);
        packer_add(packer, text.data, text.size, true, out);
        packer_free(packer);
        weight = MAX(weight, out->size);
    } else if (weight <= wanted) {
        buffer_add(out, text.data, text.size);
    }
    return text.size > PART_TEXT_MAX || out->size > PART_SIZE_MAX ? SIZE_MAX : weight;
}

static bool pack_whole(const struct making *making, size_t budget, struct buffer *out)
{
    return making->series.size <= WHOLE_SERIES_MAX &&
           pack(making, &making->series, budget, out) <= budget;
}

static void fit(struct making *making, struct buffer *out)
{
    if (pack_whole(making, PART_BUDGET, out))
        return;
    AUTO_BUFFER struct buffer series = {0};
    size_t bare = pack(making, &series, SIZE_MAX, out);
    size_t budget = MAX(PART_BUDGET, MIN(bare, PART_TEXT_MAX) + SERIES_BUDGET);
    if (budget > PART_BUDGET && pack_whole(making, budget, out))
        return;
    mark_thinned(making->header);
    for (size_t least = thinning_least(making->thinning);;) {
        size_t n = thinning_stretches(making->thinning), wanted = n > least ? budget : SIZE_MAX;
        buffer_clear(&series);
        thinning_write(making->thinning, making->summary, &series);
        size_t weight = pack(making, &series, wanted, out);
        if (n <= 1 || (weight <= wanted && weight < SIZE_MAX))
            return;
        /* A little under its share, since longer stretches have longer numbers. */
        thinning_merge(making->thinning,
                       weight == SIZE_MAX
                           ? n / 2
                           : MAX(n * (budget - bare) / (weight - bare) * 31 / 32, least));
    }
}

int part_make(struct client *client, const char *job, const char *watch, struct buffer *out,
              struct error *error)
{
    CLEANUP(making_free) struct making making = {.thinning = thinning_new()};
    json_auto_t *params = json_pack("{s:s, s:s}", "job", job, "watch", watch), *result = NULL;
    int r = client_job_records_each(client, params, take_record, &making, &result, error);
    if (r < 0)
        return r;
    if (!making.header || !making.summary)
        return error_set(error, ERROR_FAILED, "hpcd gave no whole stream; restart it");
    update_header(making.header, making.summary);
    fit(&making, out);
    return 0;
}
