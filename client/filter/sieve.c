#include "client/filter/sieve.h"

#include "client/filter/judge.h"
#include "client/filter/restate.h"
#include "client/output.h"
#include "proto/limits.h"

static struct span span_of(const struct buffer *buffer)
{
    return (struct span){buffer->data, buffer->size};
}

static int fail(const struct sieve *sieve, const struct log_record *record, int r,
                struct error *error)
{
    if (r != -ENOSPC)
        return error_memory(error);
    return error_set(error, ERROR_FAILED,
                     "%s, line %ju: its stream has more than %d events, as no watch can; remove "
                     "that line",
                     log_reader_name(sieve->reader), (uintmax_t)record->line, EVENTS_MAX);
}

/* Lets the stream's header out, if it was held back. */
static int put_header(struct sieve *sieve, struct log_stream *stream, struct error *error)
{
    if (!stream->header_due)
        return 0;
    stream->header_due = false;
    int r = outlet_put(sieve->outlet, &stream->outlet, LOG_HEADER, span_of(&stream->header), error);
    if (stream->ever.n == 0)
        buffer_free(&stream->header);
    return r;
}

static int put(struct sieve *sieve, struct log_stream *stream, enum log_type type, struct span text,
               struct error *error)
{
    sieve->n_headless += !stream->shown && !stream->has_header && stream->ever.n == 0;
    stream->shown = true;
    if (sieve->again) {
        stream->skipped = true;
        sieve->n_repeats++;
        return 0;
    }
    return put_header(sieve, stream, error)
               ?: outlet_put(sieve->outlet, &stream->outlet, type, text, error);
}

/* What follows records that were skipped needs a header with their totals, to add up. */
static int catch_up(struct log_stream *stream, uint64_t seq)
{
    stream->skipped = false;
    json_auto_t *header = json_loadb(stream->header.data, stream->header.size, 0, NULL);
    if (!header || restate_progress(stream, seq, header) < 0)
        return -ENOMEM;
    buffer_clear(&stream->header);
    json_add(&stream->header, header);
    stream->header_due = true;
    return stream->header.failed ? -ENOMEM : 0;
}

static int begin(struct sieve *sieve, const struct log_record *record, const json_t *object,
                 struct log_stream **result, struct error *error)
{
    if (sieve->streams.n == STREAMS_MAX)
        return error_set(error, ERROR_FAILED,
                         "%s, line %ju: more than %d streams are open at once; filter fewer files "
                         "at a time",
                         log_reader_name(sieve->reader), (uintmax_t)record->line, STREAMS_MAX);
    struct log_stream *stream = *result = log_streams_add(&sieve->streams, record->watch);
    if (!stream || judge_stream(sieve->selection, stream, record, object) < 0)
        return error_memory(error);
    stream->first_seq = record->seq == LOG_ABSENT ? 0 : record->seq;
    stream->time_us = json_get_u64(object, "start_us");
    stream->bad_lines = log_reader_bad_lines(sieve->reader);
    return ended_load(&sieve->ended, record->watch, &stream->ever, error);
}

static int end(struct sieve *sieve, struct log_stream *stream, struct error *error)
{
    int r = !stream->shown
                ? 0
                : ended_store(&sieve->ended, (struct span){stream->watch, stream->watch_size},
                              stream->ever.n > 0 ? &stream->ever : &stream->seen, error);
    log_streams_remove(&sieve->streams, stream);
    return r;
}

/* Whether the stream's sums cannot go on from this header. */
static bool goes_back(const struct log_stream *stream, const struct log_record *header)
{
    return header->seq < stream->first_seq ||
           (header->seq < stream->seen.highest && record_member(header, SPAN("resumed")).text);
}

/* Returns whether the record is new to the stream, and notes whether it is new to its watch. */
static int take_seq(struct sieve *sieve, struct log_stream *stream, const struct log_record *record)
{
    uint64_t before = stream->seen.highest;
    int fresh = seen_take(&stream->seen, record, 0);
    int first = stream->ever.n > 0 ? seen_take(&stream->ever, record, 0) : 1;
    if (fresh < 0 || first < 0)
        return -ENOMEM;
    sieve->again = !first;
    /* With no header to bring up to date, what is not let out cannot be in the sums. */
    if (!first && !stream->has_header)
        return 0;
    if (record->type != LOG_HEADER)
        return fresh && first && stream->skipped ? catch_up(stream, before) ?: 1 : fresh;
    if (record->seq != LOG_ABSENT && record->seq > before)
        stream->first_seq = record->seq;
    return record->seq >= before;
}

/* A header's totals can hold more than the records before it, as at the start of a file. That part
 * cannot be divided, so it is kept whole or not at all. */
static int take_totals(struct sieve *sieve, struct log_stream *stream,
                       const struct log_record *record, const json_t *header)
{
    struct selection *selection = sieve->selection;
    int agree = sums_reconcile(&stream->sums, selection, record);
    if (agree < 0 || (agree && (stream->sums.any_kept || stream->cut || !record->totals)))
        return MIN(agree, 0);
    enum verdict time = selection_time(selection, stream->time_us, record->time_us);
    struct fate fate = fate_of(selection, verdict_and(stream->match, time));
    bool all = true, some = false;
    for (size_t i = 0; i < stream->sums.n; i++) {
        bool matches = stream->sums.events[i].matches;
        all &= stream->removes[matches] || fate.keep[matches] == VERDICT_YES;
        some |= !stream->removes[matches] && fate.keep[matches] != VERDICT_NO;
    }
    if (all && !stream->cut) {
        sums_adopt(&stream->sums, selection, record, json_get_u64(header, "elapsed_ns"));
        stream->base_seq = record->seq == LOG_ABSENT ? 0 : record->seq;
    } else {
        stream->cut = true;
        stream->undivided |= some && !agree;
    }
    return 0;
}

static int take_header(struct sieve *sieve, struct log_stream *stream,
                       const struct log_record *record, struct error *error)
{
    json_auto_t *header = log_record_json(record);
    if (!header)
        return error_memory(error);
    int r = stream ? 0 : begin(sieve, record, header, &stream, error);
    if (r < 0)
        return r;
    if ((r = take_seq(sieve, stream, record)) <= 0)
        return r < 0 ? error_memory(error) : 0;
    r = stream->has_header ? 0 : judge_stream(sieve->selection, stream, record, header);
    r = r ?: take_totals(sieve, stream, record, header);
    r = r ?: restate_header(sieve->selection, stream, header);
    if (r >= 0 && record->seq < stream->ever.highest)
        r = json_object_set_new(header, "resumed", json_true()) < 0 ? -ENOMEM : true;
    if (r < 0)
        return fail(sieve, record, r, error);
    stream->time_us = record->time_us == LOG_ABSENT ? stream->time_us : record->time_us;
    sieve->saw_tasks |= stream->per_thread || stream->has_stacks;
    sieve->saw_cpus |= stream->per_cpu || stream->has_stacks;

    buffer_clear(&stream->header);
    if (r > 0)
        json_add(&stream->header, header);
    else
        buffer_add(&stream->header, record->text.text, record->text.size);
    if (stream->header.failed)
        return error_memory(error);
    stream->header_due = true;
    /* A range of time would otherwise leave a husk of every stream outside it. */
    bool waits = sieve->selection->timed && stream->match != VERDICT_NO && !stream->sums.any_kept;
    stream->shown |= stream->possible && !waits;
    return stream->shown && stream->ever.n == 0 ? put_header(sieve, stream, error) : 0;
}

static int take_summary(struct sieve *sieve, struct log_stream *stream,
                        const struct log_record *record, struct error *error)
{
    if (stream && !stream->shown)
        return 0;
    json_auto_t *summary = log_record_json(record);
    if (!summary)
        return error_memory(error);
    int r;
    bool alone = !stream;
    if (alone) {
        r = begin(sieve, record, summary, &stream, error);
        sieve->n_read++;
        if (r < 0 || !stream->possible)
            return r;
        sieve->n_kept++;
        stream->shown = true;
    }
    if ((r = ended_add_summary(&sieve->ended, record, error)) <= 0) {
        sieve->n_repeats += r == 0;
        return r;
    }
    if (take_seq(sieve, stream, record) < 0)
        return error_memory(error);
    /* Of one that cannot match, some records were not added up. */
    if (!alone && (stream->possible || !stream->cut)) {
        r = sums_reconcile(&stream->sums, sieve->selection, record);
        stream->missing = r == 0;
        stream->cut |= stream->missing;
        sieve->n_missing += stream->missing;
        stream->stacks_cut |=
            log_reader_bad_lines(sieve->reader) > stream->bad_lines &&
            stream->stacks_kept != json_get_u64(json_object_get(summary, "stacks"), "samples");
    }
    r = r < 0 ? r : restate_summary(sieve->selection, stream, summary);
    buffer_clear(&sieve->text);
    if (r > 0)
        json_add(&sieve->text, summary);
    if (r < 0 || sieve->text.failed)
        return fail(sieve, record, r, error);
    return put(sieve, stream, LOG_SUMMARY, r > 0 ? span_of(&sieve->text) : record->text, error);
}

static int take_stack(struct sieve *sieve, struct log_stream *stream,
                      const struct log_record *record, struct fate fate, struct error *error)
{
    bool matches = word_list_holds(&sieve->selection->events, record->event);
    if (!fate.keep[matches] || stream->removes[matches]) {
        stream->stacks_cut = true;
        return 0;
    }
    stream->stacks_kept++;
    sieve->n_kept++;
    return put(sieve, stream, LOG_STACK, record->text, error);
}

static int put_restated(struct sieve *sieve, struct log_stream *stream,
                        const struct log_record *record, struct fate fate, struct error *error)
{
    buffer_clear(&sieve->text);
    restate_counts(sieve->selection, stream, record, fate, &sieve->text);
    return sieve->text.failed ? error_memory(error)
                              : put(sieve, stream, record->type, span_of(&sieve->text), error);
}

/* It overlaps the samples, so it is in no sum, and nothing is lost if it cannot be divided. */
static int take_step(struct sieve *sieve, struct log_stream *stream,
                     const struct log_record *record, struct fate fate, struct error *error)
{
    for (int matches = 0; matches < 2; matches++)
        fate.keep[matches] =
            verdict_of(fate.keep[matches] == VERDICT_YES && !stream->removes[matches]);
    size_t kept = 0, all = record->counts ? record->counts->n_inner : 0;
    for (size_t i = 1; i <= all; i++) {
        const struct event_sum *event =
            sums_event(&stream->sums, sieve->selection, record->counts[i].key);
        if (!event)
            return fail(sieve, record, -ENOSPC, error);
        kept += fate.keep[event->matches] == VERDICT_YES;
    }
    if (all > 0 ? kept == 0 : !fate.keep[true])
        return 0;
    sieve->n_kept++;
    return kept == all ? put(sieve, stream, LOG_STEP, record->text, error)
                       : put_restated(sieve, stream, record, fate, error);
}

static int take_counts(struct sieve *sieve, struct log_stream *stream,
                       const struct log_record *record, struct fate fate, struct error *error)
{
    struct selection *selection = sieve->selection;
    bool spared = fate.keep[true] || (selection->events.n > 0 && fate.keep[false]);
    for (int matches = 0; matches < 2; matches++)
        fate.keep[matches] = stream->removes[matches] ? VERDICT_NO : fate.keep[matches];
    /* Whether it loses more than the events that the whole stream does. */
    bool cut = !stream->removes[true] && fate.keep[true] != VERDICT_YES;
    if (!stream->possible && !spared) {
        stream->cut = true;
        return 0;
    }
    bool tells_loss = record->lacks_stacks && stream->keeps_stacks;
    struct outcome outcome;
    CLEANUP(sums_free) struct sums apart = {0};
    bool in_totals = record->seq > 0 && record->seq <= stream->base_seq;
    int r = sums_add(in_totals ? &apart : &stream->sums, selection, record, fate,
                     tells_loss && spared, &outcome);
    if (r < 0)
        return fail(sieve, record, r, error);
    stream->cut |= cut;
    stream->undivided |= outcome.nulled > 0;

    bool eventless = outcome.kept + outcome.dropped == 0 && fate.keep[selection->events.n == 0];
    if (outcome.kept == 0 && !eventless && !(tells_loss && spared)) {
        stream->stacks_cut |= record->lacks_stacks;
        return 0;
    }
    if (tells_loss && record->lost != LOG_ABSENT)
        stream->stacks_lost += record->lost;
    stream->stacks_cut |= record->lacks_stacks && !tells_loss;
    sieve->n_kept++;
    return outcome.dropped + outcome.nulled == 0
               ? put(sieve, stream, record->type, record->text, error)
               : put_restated(sieve, stream, record, fate, error);
}

static struct fate decide(struct sieve *sieve, const struct log_stream *stream,
                          const struct log_record *record)
{
    struct selection *selection = sieve->selection;
    struct fate fate =
        fate_of(selection, judge_record(selection, stream, record, &sieve->n_unnamed));
    if (!record->lacks_stacks)
        return fate;
    /* Its stacks were of many tasks and CPUs, but its counts may go as the samples do. */
    struct log_record counts = *record;
    counts.lacks_stacks = false;
    struct fate own = fate_of(selection, judge_record(selection, stream, &counts, &(uint64_t){0}));
    fate.keep[true] = MAX(fate.keep[true], own.keep[true]);
    return fate;
}

static int take_suspension(struct sieve *sieve, struct log_stream *stream,
                           const struct log_record *record, struct error *error)
{
    json_auto_t *object = log_record_json(record);
    int r = object ? restate_suspension(sieve->selection, stream, object) : -ENOMEM;
    buffer_clear(&sieve->text);
    json_add(&sieve->text, object);
    if (r < 0 || sieve->text.failed)
        return error_memory(error);
    return r > 0 ? put(sieve, stream, LOG_OTHER, span_of(&sieve->text), error) : 0;
}

/* One of a later release, from no stream that is open. */
static int take_stray(struct sieve *sieve, const struct log_record *record, struct error *error)
{
    struct selection *selection = sieve->selection;
    if (record->watch.text || record->job.text) {
        bool named = selection->jobs.n > 0 || selection->watches.n > 0;
        if (named && !selection_keeps(selection, judge_identity(selection, record)))
            return 0;
    }
    return outlet_put(sieve->outlet, NULL, LOG_OTHER, record->text, error);
}

int sieve_take(struct sieve *sieve, const struct log_record *record, struct error *error)
{
    struct selection *selection = sieve->selection;
    int r = 0;
    if (!selection->anchored && record->time_us != LOG_ABSENT &&
        (r = selection_anchor(selection, record->time_us, error)) < 0)
        return r;
    struct log_stream *stream = log_streams_find(&sieve->streams, record->watch);
    if (stream && record->type == LOG_HEADER && goes_back(stream, record)) {
        sieve->went_back = true;
        if ((r = end(sieve, TAKE(stream), error)) < 0)
            return r;
    }
    if (record->type == LOG_HEADER)
        return take_header(sieve, stream, record, error);
    if (record->type == LOG_SUMMARY) {
        r = take_summary(sieve, stream, record, error);
        stream = log_streams_find(&sieve->streams, record->watch);
        return r < 0 || !stream ? r : end(sieve, stream, error);
    }
    if (!stream && (record->type == LOG_OTHER || !record->watch.text))
        return take_stray(sieve, record, error);
    if (!stream && (r = begin(sieve, record, NULL, &stream, error)) < 0)
        return r;

    if ((r = take_seq(sieve, stream, record)) <= 0) {
        sieve->n_repeats++;
        return r < 0 ? error_memory(error) : 0;
    }
    if (record->type != LOG_OTHER && judge_learn(selection, stream, record) < 0)
        return error_memory(error);
    if (record->type == LOG_OTHER || record->type > LOG_STACK) {
        if (!stream->possible && !stream->shown)
            return 0;
        return selection->timed && record_has_type(record, SPAN("suspended"))
                   ? take_suspension(sieve, stream, record, error)
                   : put(sieve, stream, record->type, record->text, error);
    }

    sieve->n_read++;
    stream->time_us = record->time_us == LOG_ABSENT ? stream->time_us : record->time_us;
    struct fate fate = decide(sieve, stream, record);
    if (record->type == LOG_STEP)
        return take_step(sieve, stream, record, fate, error);
    return (record->type == LOG_STACK ? take_stack : take_counts)(sieve, stream, record, fate,
                                                                  error);
}

static void remark_unfound(const struct word_list *list, const char *what)
{
    for (const struct word *word = list->words; word < list->words + list->n; word++)
        if (!word->found)
            say("the log has no %s '%s'", what, word->text);
}

void sieve_remark(const struct sieve *sieve)
{
    const struct selection *selection = sieve->selection;
    bool by_task = selection->tids.n > 0 || selection->processes.n > 0 || selection->threads.n > 0;
    remark_unfound(&selection->events, "event");
    remark_unfound(&selection->jobs, "job");
    remark_unfound(&selection->watches, "watch");
    if (sieve->n_repeats > 0)
        say("records that came twice were kept once: %ju", (uintmax_t)sieve->n_repeats);
    if (sieve->went_back)
        say("a stream starts again at an earlier place, and so is in pieces; join files oldest "
            "first");
    if (sieve->n_unnamed > 0)
        say("records of tasks whose names the log does not give were taken not to match: %ju",
            (uintmax_t)sieve->n_unnamed);
    if (sieve->n_headless > 0)
        say("streams that lack their header, here as in the log: %ju",
            (uintmax_t)sieve->n_headless);
    if (sieve->n_missing > 0)
        say("streams that lack records, whose summaries now add up what there is: %ju",
            (uintmax_t)sieve->n_missing);
    if (sieve->n_read > 0 && sieve->n_kept == 0)
        say("nothing was selected%s",
            selection->invert ? ""
            : by_task && !sieve->saw_tasks
                ? "; only a watch with --per-thread or --stacks tells tasks apart"
            : selection->cpus && !sieve->saw_cpus
                ? "; only a watch with --per-cpu or --stacks tells CPUs apart"
                : "");
}

void sieve_free(struct sieve *sieve)
{
    log_streams_free(&sieve->streams);
    ended_free(&sieve->ended);
    buffer_free(&sieve->text);
}
