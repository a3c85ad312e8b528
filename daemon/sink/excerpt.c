#include "daemon/sink/excerpt.h"

#include "daemon/base/hash.h"
#include "daemon/base/numbers.h"
#include "proto/rpc.h"
#include "util/json_write.h"

#define FOLLOWERS_MAX 4096

struct follower {
    uint64_t seq;
    char watch[WATCH_ID_LENGTH];
};

int excerpt_begin(struct excerpt *excerpt)
{
    const struct log_record *summary = log_parse(&excerpt->end, buffer_text(&excerpt->summary));
    if (!summary || summary->watch.size != WATCH_ID_LENGTH)
        return -EBADMSG;
    memcpy(excerpt->watch, summary->watch.text, WATCH_ID_LENGTH);
    /* A summary so far takes no number of its own. */
    excerpt->running = record_member(summary, SPAN("running")).text;
    excerpt->end_seq = excess(or_zero(summary->seq), !excerpt->running);
    return 0;
}

void excerpt_free(struct excerpt *excerpt)
{
    buffer_free(&excerpt->summary);
    buffer_free(&excerpt->out);
    log_parser_free(&excerpt->end);
    log_parser_free(&excerpt->parser);
    event_table_free(&excerpt->events);
    event_table_free(&excerpt->measured_names);
    sums_free(&excerpt->counts);
    sums_free(&excerpt->measured);
    map_free(&excerpt->follower_seqs, free);
}

static void give(struct excerpt *excerpt, const char *record, size_t size)
{
    rpc_add_record(&excerpt->out, record, size);
}

/* With another value for one of its members. */
static void give_changed(struct excerpt *excerpt, const struct log_record *record, struct span key,
                         struct span value)
{
    struct span text = record->text, old = record_member(record, key);
    const char *rest = old.text + old.size;
    AUTO_BUFFER struct buffer changed = {0};
    buffer_add(&changed, text.text, (size_t)(old.text - text.text));
    buffer_add(&changed, value.text, value.size);
    buffer_add(&changed, rest, (size_t)(text.text + text.size - rest));
    give(excerpt, changed.data, changed.size);
}

static void copy_member(struct buffer *out, const struct log_record *record, const char *key)
{
    struct span value = record_member(record, span_of_text(key));
    if (value.text) {
        json_write_raw(out, key, "");
        buffer_add(out, value.text, value.size);
    }
}

static void open_record(const struct excerpt *excerpt, struct buffer *out, const char *type,
                        const struct log_record *like, uint64_t seq)
{
    json_write_open(out, NULL, '{');
    json_write_text(out, "type", type);
    copy_member(out, like, "watch");
    json_write_u64(out, "seq", seq);
    copy_member(out, &excerpt->end.record, "job");
    copy_member(out, like, "time_us");
}

static bool add_missing_counts(struct excerpt *excerpt, const struct log_record *next,
                               struct buffer *out)
{
    bool any = false;
    json_write_open(out, "counts", '{');
    INNER_FOREACH(total, next->totals) {
        size_t event = event_table_number(&excerpt->events, total->key);
        uint64_t count = excess(or_zero(total->number), sums_get(&excerpt->counts, event)->count);
        any |= count > 0;
        buffer_printf(out, "%s\"%.*s\":", total > next->totals + 1 ? "," : "", (int)total->key.size,
                      total->key.text);
        if (total->number == NOT_WHOLE)
            buffer_add_text(out, "null");
        else
            buffer_add_u64(out, count);
    }
    json_write_close(out, '}');
    /* The gap's own coverage is not known; that of the whole stream stands in for it. */
    copy_member(out, next, "coverage");
    return any;
}

static void add_missing_measurements(const struct excerpt *excerpt, const struct log_record *next,
                                     struct buffer *out)
{
    const struct measurement_table *table = excerpt->measurements;
    json_auto_t *record = log_record_json(next);
    struct measured totals = measured_read(table, record);
    struct measured given = {.span_ns = excerpt->measured.elapsed_ns};
    MASK_FOREACH(row, totals.known) {
        size_t number = event_table_find(&excerpt->measured_names, table->rows[row]->name);
        given.values[row] = sums_get(&excerpt->measured, number)->count;
    }
    struct measured part = measured_since(table, &totals, &given);
    measured_write(out, table, &part, 0);
}

/* Gives a gap for what a header or summary has beyond the records so far, and returns its length.
 */
static uint64_t give_gap(struct excerpt *excerpt, const struct log_record *next, uint64_t seq,
                         const char *reason)
{
    if (!next->totals)
        return 0;
    uint64_t dt_ns = excess(next->elapsed_ns, excerpt->counts.elapsed_ns);
    AUTO_BUFFER struct buffer gap = {0};
    /* After a damaged line no number is left for it. It can share a summary's, and a header's
     * totals take its place. */
    bool numbered = seq > excerpt->seq;
    open_record(excerpt, &gap, "gap", next, seq + !numbered);
    json_write_u64(&gap, "dt_ns", dt_ns);
    if (!add_missing_counts(excerpt, next, &gap) && (dt_ns == 0 || !numbered))
        return 0;
    json_write_text(&gap, "reason", reason);
    add_missing_measurements(excerpt, next, &gap);
    json_write_close(&gap, '}');
    if (numbered || next->type == LOG_SUMMARY)
        give(excerpt, gap.data, gap.size);
    return dt_ns;
}

static void give_own(struct excerpt *excerpt, const struct log_record *record)
{
    /* It may have been discovered under another id. */
    const struct log_record *summary = &excerpt->end.record;
    if (record->job.text && !span_equal(record->job, summary->job))
        give_changed(excerpt, record, SPAN("job"), record_member(summary, SPAN("job")));
    else
        give(excerpt, record->text.text, record->text.size);
    sums_take(&excerpt->counts, &excerpt->events, record);
    sums_take_measured(&excerpt->measured, &excerpt->measured_names, record);
    excerpt->seq = record->seq;
}

static void take_header(struct excerpt *excerpt, const struct log_record *header)
{
    uint64_t owner;
    excerpt->shown = excerpt->admin || !span_u64(record_member(header, SPAN("owner")), &owner) ||
                     owner == excerpt->uid;
    uint32_t hash = bytes_hash(header->text.text, header->text.size);
    if (!excerpt->shown || header->seq < excerpt->seq || hash == excerpt->header)
        return;
    excerpt->missing_ns +=
        excerpt->begun ? give_gap(excerpt, header, header->seq, "unlogged") : header->elapsed_ns;
    excerpt->begun = true;
    excerpt->header = hash;
    give_own(excerpt, header);
}

/* A watch is its starter's. One who was an admin then may have taken kernel addresses. */
static bool may_see_follower(const struct excerpt *excerpt, const struct log_record *header)
{
    uint64_t uid;
    struct span stacks = record_member(header, SPAN("stacks"));
    return excerpt->admin ||
           (span_u64(record_member(header, SPAN("uid")), &uid) && uid == excerpt->uid &&
            !(stacks.text && scan_member(stacks.text, SPAN("boot")).text));
}

static void take_follower(struct excerpt *excerpt, const struct log_record *record)
{
    struct map *seqs = &excerpt->follower_seqs;
    struct follower *follower = map_get(seqs, record->watch.text, WATCH_ID_LENGTH);
    if (follower && record->seq <= follower->seq && record->type != LOG_HEADER)
        return;
    if (!follower) {
        if (record->type != LOG_HEADER || !excerpt->begun || seqs->n == FOLLOWERS_MAX ||
            record_member(record, SPAN("owner")).text || !may_see_follower(excerpt, record) ||
            !span_equal(record_member(record, SPAN("run")),
                        record_member(&excerpt->end.record, SPAN("run"))))
            return;
        follower = calloc(1, sizeof(*follower));
        memcpy(follower->watch, record->watch.text, WATCH_ID_LENGTH);
        map_put(seqs, follower->watch, WATCH_ID_LENGTH, follower);
    }
    if (record->seq >= follower->seq)
        give(excerpt, record->text.text, record->text.size);
    follower->seq = MAX(follower->seq, record->seq);
}

bool excerpt_wants(const struct excerpt *excerpt, const char *line)
{
    const struct log_record *summary = &excerpt->end.record;
    return span_equal(scan_text(line, SPAN("watch")), summary->watch) ||
           (excerpt->followers && span_equal(scan_text(line, SPAN("job")), summary->job));
}

bool excerpt_take(struct excerpt *excerpt, const char *line, size_t size)
{
    const struct log_record *record =
        excerpt_wants(excerpt, line) ? log_parse(&excerpt->parser, line) : NULL;
    if (!record || scan_blanks(excerpt->parser.end) != line + size || record->seq == LOG_ABSENT ||
        record->watch.size != WATCH_ID_LENGTH)
        return false;
    if (!span_equal(record->watch, excerpt->end.record.watch))
        take_follower(excerpt, record);
    else if (record->type == LOG_SUMMARY || record->seq > excerpt->end_seq)
        return true;
    else if (record->type == LOG_HEADER)
        take_header(excerpt, record);
    else if (excerpt->shown && record->seq > excerpt->seq)
        give_own(excerpt, record);
    return false;
}

/* For a run of which the log has nothing: all that the summary tells of its header. */
static void give_late_header(struct excerpt *excerpt)
{
    static const char *const keys[] = {
        "elapsed_ns", "totals",   "coverage", "metrics",      "host",        "start_us",
        "events",     "formulas", "engine",   "measurements", "measured_ns", "measured",
        "run",        "owner",    "labels",   "allocated",    "cgroups",
    };
    const struct log_record *summary = &excerpt->end.record;
    AUTO_BUFFER struct buffer header = {0};
    open_record(excerpt, &header, "header", summary, excerpt->end_seq);
    json_write_u64(&header, "format", RECORD_FORMAT);
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        copy_member(&header, summary, keys[i]);
    json_write_close(&header, '}');
    give(excerpt, header.data, header.size);
    excerpt->missing_ns = summary->elapsed_ns;
}

void excerpt_end(struct excerpt *excerpt)
{
    const struct log_record *summary = &excerpt->end.record;
    uint64_t seq = excerpt->end_seq + excerpt->running;
    if (!excerpt->begun)
        give_late_header(excerpt);
    else if (excerpt->running && excerpt->seq == excerpt->end_seq)
        give_gap(excerpt, summary, seq, "running");
    else
        excerpt->missing_ns += give_gap(excerpt, summary, seq, "unlogged");

    if (!excerpt->running) {
        give(excerpt, excerpt->summary.data, excerpt->summary.size);
        return;
    }
    /* A summary so far is numbered after its gap. */
    char digits[U64_DIGITS_MAX];
    give_changed(excerpt, summary, SPAN("seq"),
                 (struct span){digits, (size_t)(put_u64(digits, seq + 1) - digits)});
}
