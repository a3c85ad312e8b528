#include "daemon/state/replay.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>

#include "daemon/base/numbers.h"
#include "daemon/regions/totals.h"
#include "daemon/sink/logdir.h"
#include "daemon/stacks/stacks.h"
#include "util/lines.h"
#include "util/units.h"

static int compare_id(const void *id, const void *item)
{
    const struct replayed *replayed = *(struct replayed *const *)item;
    return strncmp(id, replayed->watch->stream.identity.watch, WATCH_ID_LENGTH);
}

static int compare_items(const void *a, const void *b)
{
    return compare_id((*(struct replayed *const *)a)->watch->stream.identity.watch, b);
}

/* A record gives a fraction and not the times behind it, so its span stands in for them. */
static void take_counts(struct replayed *replayed, const json_t *record, const json_t *counts,
                        uint64_t span_ns)
{
    const struct event_list *list = &replayed->watch->cached_plan->plan.list;
    for (size_t e = 0; e < list->n; e++) {
        const char *name = list->events[e].name;
        const json_t *part = json_object_get(json_object_get(record, "coverage"), name);
        struct tally tally = {
            .count = json_get_u64(counts, name),
            .enabled = part ? span_ns : 0,
            .running = whole_part(json_number_value(part) * (double)span_ns, span_ns),
            .known = json_is_integer(json_object_get(counts, name)),
            .holes =
                json_is_null(json_object_get(counts, name)) && !json_object_get(record, "cpus"),
        };
        tally_add(&replayed->totals[e], &tally);
    }
}

static void take_step(struct watch *watch, const json_t *record)
{
    const struct event_list *list = &watch->cached_plan->plan.list;
    struct tally counts[EVENTS_MAX];
    for (size_t e = 0; e < list->n; e++)
        counts[e].count = json_get_u64(json_object_get(record, "counts"), list->events[e].name);
    steps_replay(&watch->steps, json_get_text(record, "step"), list->n, counts);
}

/* The gap that spans an outage is no flaw in itself. A doubt about the outage has no span, and lost
 * counters have CPUs. */
static unsigned flaw_of(const json_t *gap)
{
    const char *reason = json_get_text(gap, "reason");
    bool outage = json_get_u64(gap, "dt_ns") > 0 && !json_object_get(gap, "cpus");
    unsigned flaws = FLAW_UNREADABLE | FLAW_CPU_ADDED | FLAW_LATE_ATTACH | FLAW_NOT_ATTACHED |
                     FLAW_PAUSED | FLAW_MAP_FULL | FLAW_LOST | (outage ? 0 : FLAW_RESTART);
    for (unsigned flaw = 1; flaw <= flaws; flaw <<= 1)
        if (flaws & flaw && streq(reason, flaw_name(flaw)))
            return flaw;
    return 0;
}

/* A number that damage has made too large would spoil every record from then on. */
static bool is_possible(const struct replayed *replayed, const json_t *record)
{
    const struct event_list *list = &replayed->watch->cached_plan->plan.list;
    const json_t *counts = json_object_get(record, "counts");
    const json_t *totals = json_object_get(record, "totals");
    uint64_t most = MAX(json_get_u64(record, "seq"), json_get_u64(record, "elapsed_ns"));
    most = MAX(most, replayed->place.span_ns + json_get_u64(record, "dt_ns"));
    for (size_t e = 0; e < list->n; e++) {
        most = MAX(most, replayed->totals[e].count + json_get_u64(counts, list->events[e].name));
        most = MAX(most, json_get_u64(totals, list->events[e].name));
    }
    return most <= NUMBER_MAX && json_get_u64(record, "time_us") <= NUMBER_MAX;
}

static void take_record(struct replayed *replayed, const char *line, size_t size)
{
    json_auto_t *record = json_loadb(line, size, 0, NULL);
    const char *type = json_get_text(record, "type");
    struct record_place *place = &replayed->place;
    uint64_t time_us = json_get_u64(record, "time_us"), dt_ns = json_get_u64(record, "dt_ns");
    if (!is_possible(replayed, record))
        return;
    if (replayed->watch->stacks && stacks_replay(replayed->watch->stacks, record)) {
        place->seq = json_get_u64(record, "seq");
        return;
    }
    if (streq(type, "summary")) {
        buffer_add(&replayed->summary, line, size);
    } else if (streq(type, "header")) {
        memset(replayed->totals, 0,
               replayed->watch->cached_plan->plan.list.n * sizeof(struct tally));
        place->span_ns = json_get_u64(record, "elapsed_ns");
        take_counts(replayed, record, json_object_get(record, "totals"), place->span_ns);
    } else if (streq(type, "sample") || streq(type, "gap")) {
        take_counts(replayed, record, json_object_get(record, "counts"), dt_ns);
        replayed->watch->accumulator.flaws |= flaw_of(record);
        if (record_advances(record, place->time_us)) {
            place->span_ns += dt_ns;
            replayed->ticks++;
        }
    } else if (streq(type, "step")) {
        take_step(replayed->watch, record);
    } else if (streq(type, "region")) {
        region_totals_replay(replayed->watch, record);
    } else {
        return;
    }
    place->seq = json_get_u64(record, "seq");
    place->time_us = time_us;
}

struct sorted {
    struct replayed **watches;
    size_t n;
};

/* Nearly every line is older than the saved state, and is passed over without being parsed. */
static void take_line(const char *line, size_t size, void *context)
{
    const struct sorted *sorted = context;
    const char *id = skip_prefix(strchr(line, ',') ?: "", ",\"watch\":\"");
    const char *seq = id && strnlen(id, WATCH_ID_LENGTH) == WATCH_ID_LENGTH
                          ? skip_prefix(id + WATCH_ID_LENGTH, "\",\"seq\":")
                          : NULL;
    struct replayed **found =
        seq ? bsearch(id, sorted->watches, sorted->n, sizeof(struct replayed *), compare_id) : NULL;
    if (found && strtoull(seq, NULL, 10) > (*found)->place.seq && (*found)->summary.size == 0)
        take_record(*found, line, size);
}

static void read_file(const char *path, line_reader *take, void *context)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return;
    CLEANUP(lines_free) struct lines lines = {.fd = fd};
    AUTO_BUFFER struct buffer text = {0};
    /* Half a line at the end is about to be cut off, and does not count. */
    for (struct line_view line; lines_next(&lines, &line) > 0 && !line.unended;) {
        buffer_clear(&text);
        buffer_add(&text, line.text, line.size);
        take(buffer_text(&text), text.size, context);
    }
}

static void read_unwritten(const struct buffer *batch, line_reader *take, void *context)
{
    AUTO_BUFFER struct buffer text = {0};
    for (size_t at = 0; at < batch->size; at++) {
        char c = batch->data[at];
        if (c == '\n') {
            take(buffer_text(&text), text.size, context);
            buffer_clear(&text);
        } else if (c != LOG_CUT) {
            buffer_add(&text, &c, 1);
        }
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
    malloc_trim(0); /* or the decompressor's window would stay cgroup entry */
}

/* A save is written some time after the moment that it tells of, hence the earlier file. */
void replay_log(const struct jobs *jobs, uint64_t saved_ns, struct replayed **watches, size_t n)
{
    if (n == 0)
        return;
    qsort(watches, n, sizeof(struct replayed *), compare_items);
    replay_lines(jobs, saved_ns, 1, take_line, &(struct sorted){watches, n});
}

#define SUMMARY_START "{\"type\":\"summary\",\"watch\":\""
#define SUMMARY_KEY_SIZE (sizeof(SUMMARY_START) - 1 + WATCH_ID_LENGTH)

static void note_summary(const char *line, size_t size, void *logged)
{
    if (size > SUMMARY_KEY_SIZE && skip_prefix(line, SUMMARY_START))
        json_object_set_nocheck(logged, strndupa(line, SUMMARY_KEY_SIZE), json_true());
}

void replay_summaries(struct jobs *jobs, uint64_t saved_ns, uint64_t since_us)
{
    json_auto_t *logged = json_object();
    replay_lines(jobs, saved_ns, 1, note_summary, logged);
    const struct past_run *run;
    TAILQ_FOREACH(run, &jobs->history.runs, link) {
        char key[SUMMARY_KEY_SIZE + 1] = {0};
        memcpy(key, run->summary, MIN(run->size, SUMMARY_KEY_SIZE));
        if (run->time_us >= since_us && !json_object_get(logged, key))
            logfile_add_record(jobs->log, run->summary, run->size);
    }
}
