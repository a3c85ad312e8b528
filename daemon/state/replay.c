#include "daemon/state/replay.h"

#include <fcntl.h>
#include <malloc.h>

#include "daemon/base/numbers.h"
#include "daemon/sink/logdir.h"
#include "record/lines.h"
#include "record/sums.h"
#include "util/map.h"
#include "util/units.h"

/* What the log adds to one watch's totals. */
struct addition {
    struct replayed *replayed;
    struct event_table events;
    struct sums sums;
};

struct replay {
    struct map additions; /* by watch */
    struct log_parser parser;
};

static const struct event_list *events_of(const struct replayed *replayed)
{
    return &replayed->watch->cached_plan->plan.list;
}

static const struct sum *sum_of(const struct addition *addition, const char *event)
{
    return sums_get(&addition->sums, event_table_find(&addition->events, event));
}

/* The gap that spans an outage is no flaw in itself. A doubt about the outage has no span, and lost
 * counters have CPUs. */
static unsigned flaw_of(const struct log_record *gap)
{
    bool outage = !record_overlaps(gap);
    unsigned flaws = FLAW_UNREADABLE | FLAW_CPU_ADDED | FLAW_LATE_ATTACH | FLAW_NOT_ATTACHED |
                     FLAW_PAUSED | FLAW_MAP_FULL | FLAW_LOST | (outage ? 0 : FLAW_RESTART);
    for (unsigned flaw = 1; flaw <= flaws; flaw <<= 1)
        if (flaws & flaw && span_equal(gap->reason, span_of_text(flaw_name(flaw))))
            return flaw;
    return 0;
}

/* A number that damage has made too large would spoil every record from then on. */
static bool is_possible(const struct addition *addition, const json_t *record)
{
    const struct event_list *list = events_of(addition->replayed);
    const json_t *counts = json_object_get(record, "counts");
    const json_t *totals = json_object_get(record, "totals");
    uint64_t most = MAX(json_get_u64(record, "seq"), json_get_u64(record, "elapsed_ns"));
    most = MAX(most, addition->sums.elapsed_ns + json_get_u64(record, "dt_ns"));
    for (size_t e = 0; e < list->n; e++) {
        const char *name = list->events[e].name;
        uint64_t before = addition->replayed->totals[e].count + sum_of(addition, name)->count;
        most = MAX(most, before + json_get_u64(counts, name));
        most = MAX(most, json_get_u64(totals, name));
    }
    return most <= NUMBER_MAX && json_get_u64(record, "time_us") <= NUMBER_MAX;
}

static void take_record(struct addition *addition, const struct log_record *record)
{
    struct replayed *replayed = addition->replayed;
    json_auto_t *tree = log_record_json(record);
    if (!is_possible(addition, tree))
        return;
    if (attachments_replay(replayed->watch, tree)) {
        replayed->place.seq = record->seq;
        return;
    }
    if (record->type == LOG_SUMMARY)
        buffer_add(&replayed->summary, record->text.text, record->text.size);
    else if (record->type == LOG_HEADER)
        memset(replayed->totals, 0, events_of(replayed)->n * sizeof(struct tally));
    else if (record->type == LOG_GAP)
        replayed->watch->accumulator.flaws |= flaw_of(record);
    else if (record->type != LOG_SAMPLE)
        return;
    if (record->type != LOG_SUMMARY)
        sums_take(&addition->sums, &addition->events, record);
    replayed->place.seq = record->seq;
    replayed->place.time_us = or_zero(record->time_us);
}

/* Nearly every line is older than the saved state, and is passed over without being parsed. */
static void take_line(const char *line, size_t size, void *context)
{
    struct replay *replay = context;
    struct span id = scan_text(line, SPAN("watch"));
    struct addition *addition = id.text ? map_get(&replay->additions, id.text, id.size) : NULL;
    uint64_t seq;
    if (!addition || addition->replayed->summary.size > 0 ||
        !span_u64(scan_member(line, SPAN("seq")), &seq) || seq <= addition->replayed->place.seq)
        return;
    const struct log_record *record = log_parse(&replay->parser, line);
    if (record && record->seq == seq && replay->parser.end == line + size)
        take_record(addition, record);
}

static void apply_and_free(void *item)
{
    struct addition *addition = item;
    struct replayed *replayed = addition->replayed;
    const struct event_list *list = events_of(replayed);
    for (size_t e = 0; e < list->n; e++) {
        const struct sum *sum = sum_of(addition, list->events[e].name);
        struct tally tally = sum_tally(sum, whole_part(sum->span_ns, NUMBER_MAX));
        tally_add(&replayed->totals[e], &tally);
    }
    replayed->place.span_ns = addition->sums.elapsed_ns;
    replayed->ticks = addition->sums.ticks;
    event_table_free(&addition->events);
    sums_free(&addition->sums);
    free(addition);
}

static void read_file(const char *path, line_reader *take, void *context)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return;
    CLEANUP(lines_free) struct lines lines = {.fd = fd};
    /* Half a line at the end is about to be cut off, and does not count. */
    for (struct line_view line; lines_next(&lines, &line) > 0 && !line.unended;)
        take(line.text, line.size, context);
}

static void read_unwritten(const struct buffer *batch, line_reader *take, void *context)
{
    for (size_t start = 0, at = 0; at < batch->size; at++) {
        if (batch->data[at] == '\n')
            take(batch->data + start, at - start, context);
        if (batch->data[at] == '\n' || batch->data[at] == LOG_CUT)
            start = at + 1;
    }
}

void replay_lines(const struct jobs *jobs, uint64_t since_ns, int earlier, line_reader *take,
                  void *context)
{
    const char *directory = jobs->config->log_dir;
    AUTO_BUFFER struct buffer paths = {0};
    logdir_list_recent(directory, since_ns, earlier, &paths);
    buffer_printf(&paths, "%s/" LOG_CURRENT "%c", directory, '\0');
    for (size_t at = 0; at < paths.size; at += strlen(paths.data + at) + 1)
        read_file(paths.data + at, take, context);
    read_unwritten(&jobs->log->batch, take, context);
    malloc_trim(0); /* or the decompressor's window would stay resident */
}

/* A save is written some time after the moment that it tells of, hence the earlier file. */
void replay_log(const struct jobs *jobs, uint64_t saved_ns, struct replayed **watches, size_t n)
{
    if (n == 0)
        return;
    struct replay replay = {0};
    for (size_t i = 0; i < n; i++) {
        struct addition *addition = malloc(sizeof(*addition));
        *addition = (struct addition){watches[i], .sums.elapsed_ns = watches[i]->place.span_ns};
        map_put(&replay.additions, TEXT_KEY(watches[i]->watch->stream.identity.watch), addition);
    }
    replay_lines(jobs, saved_ns, 1, take_line, &replay);
    map_free(&replay.additions, apply_and_free);
    log_parser_free(&replay.parser);
}

bool replay_watch_of(const char *record, char id[static WATCH_ID_LENGTH + 1])
{
    struct span watch = scan_text(record, SPAN("watch"));
    if (watch.size == WATCH_ID_LENGTH)
        *(char *)mempcpy(id, watch.text, watch.size) = '\0';
    return watch.size == WATCH_ID_LENGTH;
}

static void note_summary(const char *line, UNUSED size_t size, void *logged)
{
    if (!span_equal(scan_text(line, SPAN("type")), SPAN("summary")))
        return;
    char id[WATCH_ID_LENGTH + 1];
    if (replay_watch_of(line, id))
        json_object_set_nocheck(logged, id, json_true());
}

void replay_summaries(struct jobs *jobs, uint64_t saved_ns, uint64_t since_us)
{
    json_auto_t *logged = json_object();
    replay_lines(jobs, saved_ns, 1, note_summary, logged);
    const struct past_run *run;
    TAILQ_FOREACH(run, &jobs->history.runs, link) {
        char id[WATCH_ID_LENGTH + 1];
        if (run->time_us >= since_us &&
            !(replay_watch_of(run->summary, id) && json_object_get(logged, id)))
            logfile_add_record(jobs->log, run->summary, run->size);
    }
}
