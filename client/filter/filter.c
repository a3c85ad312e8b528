#include "client/filter/filter.h"

#include "client/filter/match.h"
#include "client/filter/restate.h"
#include "client/render/output.h"
#include "record/limits.h"

static struct span span_of(const struct buffer *buffer)
{
    return (struct span){buffer->data, buffer->size};
}

static struct log_stream *stream_of(const struct filter *filter, const struct log_record *record)
{
    struct span watch = record->watch;
    return watch.text ? map_get(&filter->streams, watch.text, watch.size) : NULL;
}

static int too_many_events(const struct filter *filter, const struct log_record *record,
                           struct error *error)
{
    return error_set(error, ERROR_FAILED,
                     "%s, line %ju: its stream has more than %d events, as no watch can; remove "
                     "that line",
                     log_reader_name(filter->reader), (uintmax_t)record->line, EVENTS_MAX);
}

/* Lets the stream's header out, if it was held back. `tree` may be NULL. */
static int put_header(struct filter *filter, struct log_stream *stream, const json_t *tree,
                      struct error *error)
{
    if (!stream->header_due)
        return 0;
    stream->header_due = false;
    int r = filter_output_put(filter->output, &stream->output, LOG_HEADER, span_of(&stream->header),
                              tree, error);
    if (stream->ever.n == 0)
        buffer_free(&stream->header);
    return r;
}

static int put(struct filter *filter, struct log_stream *stream, enum log_type type,
               struct span text, const json_t *tree, struct error *error)
{
    filter->n_headless += !stream->shown && !stream->has_header && stream->ever.n == 0;
    stream->shown = true;
    if (filter->again) {
        stream->skipped = true;
        filter->n_repeats++;
        return 0;
    }
    return put_header(filter, stream, NULL, error)
               ?: filter_output_put(filter->output, &stream->output, type, text, tree, error);
}

/* What follows records that were skipped needs a header with their totals, to add up. */
static void catch_up(struct log_stream *stream, uint64_t seq)
{
    stream->skipped = false;
    json_auto_t *header = json_loadb(stream->header.data, stream->header.size, 0, NULL);
    restate_progress(stream, seq, header);
    buffer_clear(&stream->header);
    json_add(&stream->header, header);
    stream->header_due = true;
}

static int begin(struct filter *filter, const struct log_record *record, const json_t *object,
                 struct log_stream **result, struct error *error)
{
    if (filter->streams.n == STREAMS_MAX)
        return error_set(error, ERROR_FAILED,
                         "%s, line %ju: more than %d streams are open at once; filter fewer files "
                         "at a time",
                         log_reader_name(filter->reader), (uintmax_t)record->line, STREAMS_MAX);
    struct log_stream *stream = *result = log_stream_add(&filter->streams, record->watch);
    match_stream(filter->selection, stream, record, object);
    stream->first_seq = or_zero(record->seq);
    stream->time_us = json_get_u64(object, "start_us");
    stream->bad_lines = log_reader_bad_lines(filter->reader);
    return ended_load(&filter->ended, record->watch, &stream->ever, error);
}

static int end(struct filter *filter, struct log_stream *stream, struct error *error)
{
    int r = !stream->shown
                ? 0
                : ended_store(&filter->ended, (struct span){stream->watch, stream->watch_size},
                              stream->ever.n > 0 ? &stream->ever : &stream->seen, error);
    log_stream_free(map_remove(&filter->streams, stream->watch, stream->watch_size));
    return r;
}

/* Whether the stream's sums cannot go on from this header. */
static bool goes_back(const struct log_stream *stream, const struct log_record *header)
{
    return header->seq < stream->first_seq ||
           (header->seq < stream->seen.highest && record_member(header, SPAN("resumed")).text);
}

/* Returns whether the record is new to the stream, and notes whether it is new to its watch. */
static bool take_seq(struct filter *filter, struct log_stream *stream,
                     const struct log_record *record)
{
    uint64_t before = stream->seen.highest;
    bool fresh = seen_take(&stream->seen, record, 0);
    bool first = stream->ever.n == 0 || seen_take(&stream->ever, record, 0);
    filter->again = !first;
    /* With no header to bring up to date, what is not let out cannot be in the sums. */
    if (!first && !stream->has_header)
        return false;
    if (record->type != LOG_HEADER) {
        if (fresh && first && stream->skipped)
            catch_up(stream, before);
        return fresh;
    }
    if (record->seq != LOG_ABSENT && record->seq > before)
        stream->first_seq = record->seq;
    return record->seq >= before;
}

/* A header's totals can hold more than the records before it, as at the start of a file. That part
 * cannot be divided, so it is kept whole or not at all. */
static int take_totals(struct filter *filter, struct log_stream *stream,
                       const struct log_record *record)
{
    struct selection *selection = filter->selection;
    int agree = kept_reconcile(&stream->kept, selection, record);
    if (agree < 0 || (agree && (stream->kept.any || stream->cut || !record->totals)))
        return MIN(agree, 0);
    enum verdict time = selection_time(selection, stream->time_us, record->time_us);
    struct decision decision = decision_of(selection, verdict_and(stream->match, time));
    bool all = true, some = false;
    for (size_t i = 0; i < stream->kept.sums.n; i++) {
        bool matches = stream->kept.events[i].matches;
        all &= stream->removes[matches] || decision.keep[matches] == VERDICT_YES;
        some |= !stream->removes[matches] && decision.keep[matches] != VERDICT_NO;
    }
    if (all && !stream->cut) {
        kept_adopt(&stream->kept, record);
        stream->base_seq = or_zero(record->seq);
    } else {
        stream->cut = true;
        stream->undivided |= some && !agree;
    }
    return 0;
}

static int take_header(struct filter *filter, struct log_stream *stream,
                       const struct log_record *record, struct error *error)
{
    json_auto_t *header = log_record_json(record);
    int r = stream ? 0 : begin(filter, record, header, &stream, error);
    if (r < 0 || !take_seq(filter, stream, record))
        return r;
    if (!stream->has_header)
        match_stream(filter->selection, stream, record, header);
    if (take_totals(filter, stream, record) < 0)
        return too_many_events(filter, record, error);
    bool changed = restate_header(filter->selection, stream, header);
    bool resumed = record->seq < stream->ever.highest;
    if (resumed)
        json_object_set_new(header, "resumed", json_true());
    stream->time_us = record->time_us == LOG_ABSENT ? stream->time_us : record->time_us;
    filter->saw_tasks |= stream->per_thread || stream->has_stacks;
    filter->saw_cpus |= stream->per_cpu || stream->has_stacks;

    buffer_clear(&stream->header);
    if (changed || resumed)
        json_add(&stream->header, header);
    else
        buffer_add(&stream->header, record->text.text, record->text.size);
    stream->header_due = true;
    /* A range of time would otherwise leave a bare header and summary of every stream outside it.
     */
    bool waits = filter->selection->timed && stream->match != VERDICT_NO && !stream->kept.any;
    stream->shown |= stream->possible && !waits;
    return stream->shown && stream->ever.n == 0
               ? put_header(filter, stream, changed ? NULL : header, error)
               : 0;
}

static int take_summary(struct filter *filter, struct log_stream *stream,
                        const struct log_record *record, struct error *error)
{
    if (stream && !stream->shown)
        return 0;
    json_auto_t *summary = log_record_json(record);
    int r;
    bool alone = !stream;
    if (alone) {
        r = begin(filter, record, summary, &stream, error);
        filter->n_read++;
        if (r < 0 || !stream->possible)
            return r;
        filter->n_kept++;
        stream->shown = true;
    }
    if ((r = ended_add_summary(&filter->ended, record, error)) <= 0) {
        filter->n_repeats += r == 0;
        return r;
    }
    take_seq(filter, stream, record);
    /* Of one that cannot match, some records were not added up. */
    if (!alone && (stream->possible || !stream->cut)) {
        r = kept_reconcile(&stream->kept, filter->selection, record);
        stream->missing = r == 0;
        stream->cut |= stream->missing;
        filter->n_missing += stream->missing;
        stream->stacks_cut |=
            log_reader_bad_lines(filter->reader) > stream->bad_lines &&
            stream->stacks_kept != json_get_u64(json_object_get(summary, "stacks"), "samples");
    }
    bool changed = restate_summary(filter->selection, stream, summary);
    if (r < 0 || !json_object_get(summary, "totals"))
        return too_many_events(filter, record, error);
    buffer_clear(&filter->text);
    if (changed)
        json_add(&filter->text, summary);
    return changed ? put(filter, stream, LOG_SUMMARY, span_of(&filter->text), NULL, error)
                   : put(filter, stream, LOG_SUMMARY, record->text, summary, error);
}

static int take_stack(struct filter *filter, struct log_stream *stream,
                      const struct log_record *record, struct decision decision,
                      struct error *error)
{
    bool matches = word_list_holds(&filter->selection->events, record->event);
    if (!decision.keep[matches] || stream->removes[matches]) {
        stream->stacks_cut = true;
        return 0;
    }
    stream->stacks_kept++;
    filter->n_kept++;
    return put(filter, stream, LOG_STACK, record->text, NULL, error);
}

static int put_restated(struct filter *filter, struct log_stream *stream,
                        const struct log_record *record, struct decision decision,
                        struct error *error)
{
    buffer_clear(&filter->text);
    restate_counts(filter->selection, stream, record, decision, &filter->text);
    return put(filter, stream, record->type, span_of(&filter->text), NULL, error);
}

/* It overlaps the samples, so it is in no sum, and nothing is lost if it cannot be divided. */
static int take_step(struct filter *filter, struct log_stream *stream,
                     const struct log_record *record, struct decision decision, struct error *error)
{
    for (int matches = 0; matches < 2; matches++)
        decision.keep[matches] =
            verdict_of(decision.keep[matches] == VERDICT_YES && !stream->removes[matches]);
    size_t kept = 0, all = record->counts ? record->counts->n_inner : 0;
    for (size_t i = 1; i <= all; i++) {
        const struct kept_event *event =
            kept_event(&stream->kept, filter->selection, record->counts[i].key);
        if (!event)
            return too_many_events(filter, record, error);
        kept += decision.keep[event->matches] == VERDICT_YES;
    }
    if (all > 0 ? kept == 0 : !decision.keep[true])
        return 0;
    filter->n_kept++;
    return kept == all ? put(filter, stream, LOG_STEP, record->text, NULL, error)
                       : put_restated(filter, stream, record, decision, error);
}

static int take_counts(struct filter *filter, struct log_stream *stream,
                       const struct log_record *record, struct decision decision,
                       struct error *error)
{
    struct selection *selection = filter->selection;
    bool spared = decision.keep[true] || (selection->events.n > 0 && decision.keep[false]);
    for (int matches = 0; matches < 2; matches++)
        decision.keep[matches] = stream->removes[matches] ? VERDICT_NO : decision.keep[matches];
    /* Whether it loses more than the events that the whole stream does. */
    bool cut = !stream->removes[true] && decision.keep[true] != VERDICT_YES;
    if (!stream->possible && !spared) {
        stream->cut = true;
        return 0;
    }
    bool tells_loss = record->lacks_stacks && stream->keeps_stacks;
    struct outcome outcome;
    CLEANUP(kept_free) struct kept apart = {0};
    bool in_totals = record->seq > 0 && record->seq <= stream->base_seq;
    int r = kept_add(in_totals ? &apart : &stream->kept, selection, record, decision,
                     tells_loss && spared, &outcome);
    if (r < 0)
        return too_many_events(filter, record, error);
    stream->cut |= cut;
    stream->undivided |= outcome.nulled > 0;

    bool eventless = outcome.kept + outcome.dropped == 0 && decision.keep[selection->events.n == 0];
    if (outcome.kept == 0 && !eventless && !(tells_loss && spared)) {
        stream->stacks_cut |= record->lacks_stacks;
        return 0;
    }
    if (tells_loss && record->lost != LOG_ABSENT)
        stream->stacks_lost += record->lost;
    stream->stacks_cut |= record->lacks_stacks && !tells_loss;
    filter->n_kept++;
    return outcome.dropped + outcome.nulled == 0
               ? put(filter, stream, record->type, record->text, NULL, error)
               : put_restated(filter, stream, record, decision, error);
}

static struct decision decide(struct filter *filter, const struct log_stream *stream,
                              const struct log_record *record)
{
    struct selection *selection = filter->selection;
    struct decision decision =
        decision_of(selection, match_record(selection, stream, record, &filter->n_unnamed));
    if (!record->lacks_stacks)
        return decision;
    /* Its stacks were of many tasks and CPUs, but its counts may go as the samples do. */
    struct log_record counts = *record;
    counts.lacks_stacks = false;
    struct decision own =
        decision_of(selection, match_record(selection, stream, &counts, &(uint64_t){0}));
    decision.keep[true] = MAX(decision.keep[true], own.keep[true]);
    return decision;
}

static int take_suspension(struct filter *filter, struct log_stream *stream,
                           const struct log_record *record, struct error *error)
{
    json_auto_t *object = log_record_json(record);
    if (!restate_suspension(filter->selection, stream, object))
        return 0;
    buffer_clear(&filter->text);
    json_add(&filter->text, object);
    return put(filter, stream, LOG_OTHER, span_of(&filter->text), NULL, error);
}

/* One that is from no stream that is open, such as one of a later release. */
static int take_stray(struct filter *filter, const struct log_record *record, struct error *error)
{
    struct selection *selection = filter->selection;
    /* The statistics of `run -r` are of all that the runs counted. */
    if (record_member(record, SPAN("repeat")).text && !selection_is_empty(selection))
        return 0;
    if (record->watch.text || record->job.text) {
        bool named = selection->jobs.n > 0 || selection->watches.n > 0;
        if (named && !selection_keeps(selection, match_identity(selection, record)))
            return 0;
    }
    return filter_output_put(filter->output, NULL, LOG_OTHER, record->text, NULL, error);
}

int filter_take(struct filter *filter, const struct log_record *record, struct error *error)
{
    struct selection *selection = filter->selection;
    int r = 0;
    filter->output->last_read = record;
    if (!selection->anchored && record->time_us != LOG_ABSENT &&
        (r = selection_anchor(selection, record->time_us, error)) < 0)
        return r;
    struct log_stream *stream = stream_of(filter, record);
    if (stream && record->type == LOG_HEADER && goes_back(stream, record)) {
        filter->went_back = true;
        if ((r = end(filter, TAKE(stream), error)) < 0)
            return r;
    }
    if (record->type == LOG_HEADER)
        return take_header(filter, stream, record, error);
    if (record->type == LOG_SUMMARY) {
        r = take_summary(filter, stream, record, error);
        stream = stream_of(filter, record);
        return r < 0 || !stream ? r : end(filter, stream, error);
    }
    if (!stream && (record->type == LOG_OTHER || !record->watch.text))
        return take_stray(filter, record, error);
    if (!stream && (r = begin(filter, record, NULL, &stream, error)) < 0)
        return r;

    if (!take_seq(filter, stream, record)) {
        filter->n_repeats++;
        return 0;
    }
    if (record->type != LOG_OTHER)
        match_learn(selection, stream, record);
    if (record->type == LOG_OTHER || record->type > LOG_STACK) {
        if (!stream->possible && !stream->shown)
            return 0;
        if (record->measured && !decide(filter, stream, record).keep[true]) {
            stream->cut = true;
            return 0;
        }
        return selection->timed && record_has_type(record, SPAN("suspended"))
                   ? take_suspension(filter, stream, record, error)
                   : put(filter, stream, record->type, record->text, NULL, error);
    }

    filter->n_read++;
    stream->time_us = record->time_us == LOG_ABSENT ? stream->time_us : record->time_us;
    struct decision decision = decide(filter, stream, record);
    if (record->type == LOG_STEP)
        return take_step(filter, stream, record, decision, error);
    return (record->type == LOG_STACK ? take_stack : take_counts)(filter, stream, record, decision,
                                                                  error);
}

static void remark_unfound(const struct word_list *list, const char *what)
{
    for (const struct word *word = list->words; word < list->words + list->n; word++)
        if (!word->found)
            say("the log has no %s '%s'", what, word->text);
}

void filter_remark(const struct filter *filter)
{
    const struct selection *selection = filter->selection;
    bool by_task = selection->tids.n > 0 || selection->processes.n > 0 || selection->threads.n > 0;
    remark_unfound(&selection->events, "event");
    remark_unfound(&selection->jobs, "job");
    remark_unfound(&selection->watches, "watch");
    if (filter->n_repeats > 0)
        say("records that came twice were kept once: %ju", (uintmax_t)filter->n_repeats);
    if (filter->went_back)
        say("a stream starts again at an earlier place, and so is in pieces; join files oldest "
            "first");
    if (filter->n_unnamed > 0)
        say("records of tasks whose names the log does not give were taken not to match: %ju",
            (uintmax_t)filter->n_unnamed);
    if (filter->n_headless > 0)
        say("streams that lack their header, here as in the log: %ju",
            (uintmax_t)filter->n_headless);
    if (filter->n_missing > 0)
        say("streams that lack records, whose summaries now add up what there is: %ju",
            (uintmax_t)filter->n_missing);
    if (filter->n_read > 0 && filter->n_kept == 0)
        say("nothing was selected%s",
            selection->invert ? ""
            : by_task && !filter->saw_tasks
                ? "; only a watch with --per-thread or --stacks tells tasks apart"
            : selection->cpus && !filter->saw_cpus
                ? "; only a watch with --per-cpu or --stacks tells CPUs apart"
                : "");
}

void filter_free(struct filter *filter)
{
    map_free(&filter->streams, log_stream_free);
    ended_free(&filter->ended);
    buffer_free(&filter->text);
}
