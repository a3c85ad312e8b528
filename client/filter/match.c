#include "client/filter/match.h"

static bool asks_names(const struct selection *selection)
{
    return selection->processes.n > 0 || selection->threads.n > 0;
}

bool match_event(struct selection *selection, const json_t *name)
{
    AUTO_BUFFER struct buffer quoted = {0};
    json_add_text(&quoted, json_string_value(name) ?: "");
    return word_list_holds(&selection->events, (struct span){quoted.data + 1, quoted.size - 2});
}

enum verdict match_identity(struct selection *selection, const struct log_record *record)
{
    bool job = word_list_holds(&selection->jobs, record->job);
    return verdict_of(word_list_holds(&selection->watches, record->watch) && job);
}

static enum verdict match_target(const struct selection *selection, const struct log_stream *stream,
                                 const struct log_record *record, bool described)
{
    bool by_task = stream->per_thread || stream->has_stacks || !described;
    bool by_cpu = stream->per_cpu || stream->has_stacks || !described;
    enum verdict match = stream->identity;
    if (selection->pids.n > 0)
        match =
            verdict_and(match, by_task ? VERDICT_PARTLY
                                       : verdict_of(id_list_holds(&selection->pids, record->pid)));
    if (selection->tids.n > 0 || asks_names(selection))
        match = verdict_and(match, by_task ? VERDICT_PARTLY : VERDICT_NO);
    if (selection->cpus)
        match = verdict_and(match, by_cpu ? VERDICT_PARTLY : VERDICT_NO);
    return match;
}

static void note_metrics(struct selection *selection, struct log_stream *stream,
                         const json_t *header)
{
    size_t i, j;
    const json_t *formula, *input;
    buffer_clear(&stream->metric_needs);
    json_array_foreach(json_object_get(header, "formulas"), i, formula) {
        char needs = 0;
        json_array_foreach(json_object_get(formula, "inputs"), j, input)
            needs |= match_event(selection, input) ? 1 << true : 1 << false;
        buffer_add(&stream->metric_needs, &needs, 1);
        json_add_text(&stream->metric_needs, json_get_text(formula, "name"));
        buffer_add(&stream->metric_needs, "", 1);
    }
}

void match_stream(struct selection *selection, struct log_stream *stream,
                  const struct log_record *record, const json_t *object)
{
    bool is_header = record->type == LOG_HEADER;
    const json_t *stacks = is_header ? json_object_get(object, "stacks") : NULL;
    stream->has_header = is_header;
    stream->per_cpu = is_header && json_get_bool(object, "per_cpu");
    stream->per_thread = is_header && json_get_bool(object, "per_thread");
    stream->has_stacks = stacks;
    stream->identity = match_identity(selection, record);
    stream->match = match_target(selection, stream, record, object);

    /* A summary on its own is kept or dropped as a whole. */
    enum verdict time = record->type == LOG_SUMMARY
                            ? selection_time(selection, record->time_us, record->time_us)
                        : selection->timed ? VERDICT_PARTLY
                                           : VERDICT_YES;
    enum verdict match = verdict_and(stream->match, time);
    struct decision decision = decision_of(selection, match);
    stream->removes[false] = !selection->invert;
    stream->removes[true] = selection->invert && match == VERDICT_YES;

    size_t i;
    const json_t *event, *events = json_object_get(object, "events");
    stream->possible = json_array_size(events) == 0 &&
                       (decision.keep[true] || (selection->events.n && decision.keep[false]));
    json_array_foreach(events, i, event)
        if (decision.keep[match_event(selection, json_object_get(event, "name"))])
            stream->possible = true;
    stream->keeps_stacks = !is_header;
    json_array_foreach(json_object_get(stacks, "events"), i, event)
        if (decision.keep[match_event(selection, json_object_get(event, "name") ?: event)])
            stream->possible = stream->keeps_stacks = true;
    if (selection->events.n > 0)
        note_metrics(selection, stream, object);
}

static unsigned bits_of(struct selection *selection, struct span name)
{
    return NAME_KNOWN | (word_list_holds(&selection->processes, name) ? NAME_AS_PROCESS : 0) |
           (word_list_holds(&selection->threads, name) ? NAME_AS_THREAD : 0);
}

void match_learn(struct selection *selection, struct log_stream *stream,
                 const struct log_record *record)
{
    if (!asks_names(selection) || stream->identity == VERDICT_NO)
        return;
    /* A sample tells of a whole stretch, so it yields to the records that tell of a moment. */
    if (record->type == LOG_SAMPLE && stream->has_stacks && names_get(&stream->names, record->tid))
        return;
    if (record->comm.text)
        names_set(&stream->names, record->tid, bits_of(selection, record->comm));
    else if (record->type == LOG_FORK)
        names_set(&stream->names, record->tid, names_get(&stream->names, record->ptid));
}

static bool match_names(struct selection *selection, const struct log_stream *stream,
                        const struct log_record *record, uint64_t *unnamed)
{
    bool has_tid = record->tid != LOG_ABSENT;
    unsigned thread = record->comm.text && stream->has_stacks
                          ? bits_of(selection, record->comm)
                          : names_get(&stream->names, record->tid);
    unsigned process = record->pid == record->tid ? thread : names_get(&stream->names, record->pid);
    bool by_process = selection->processes.n > 0, by_thread = selection->threads.n > 0;
    if ((by_process && !process) || (by_thread && !thread)) {
        *unnamed += has_tid;
        return false;
    }
    return (!by_process || process & NAME_AS_PROCESS) && (!by_thread || thread & NAME_AS_THREAD);
}

/* Whether it may stand for all rows. */
static bool is_sum(const struct log_record *record)
{
    return record->type == LOG_GAP || record->type == LOG_STEP;
}

static enum verdict match_cpu(const struct selection *selection, const struct log_stream *stream,
                              const struct log_record *record)
{
    if (record->cpu != LOG_ABSENT)
        return verdict_of(record->cpu < CPUS_MAX && cpuset_has(selection->cpus, (int)record->cpu));
    if (!is_sum(record) || record->socket != LOG_ABSENT)
        return VERDICT_NO;
    if (!stream->per_cpu && !record->lacks_stacks)
        return VERDICT_NO;
    return record->cpus.text ? selection_cpus(selection, record->cpus) : VERDICT_PARTLY;
}

enum verdict match_record(struct selection *selection, const struct log_stream *stream,
                          const struct log_record *record, uint64_t *unnamed)
{
    enum verdict match =
        verdict_and(stream->identity, selection_time(selection, record->time_us, record->time_us));
    if (match && selection->cpus)
        match = match_cpu(selection, stream, record);
    bool by_task = selection->pids.n > 0 || selection->tids.n > 0 || asks_names(selection);
    if (!match || !by_task)
        return match;
    if (is_sum(record) && record->tid == LOG_ABSENT &&
        (stream->per_thread || (stream->has_stacks && record->lacks_stacks)))
        return VERDICT_PARTLY;
    bool holds = id_list_holds(&selection->pids, record->pid) &&
                 id_list_holds(&selection->tids, record->tid) &&
                 (!asks_names(selection) || match_names(selection, stream, record, unnamed));
    return holds ? match : VERDICT_NO;
}

enum verdict match_row(const struct selection *selection, const struct log_stream *stream,
                       const json_t *row)
{
    uint64_t cpu = json_object_get(row, "cpu") ? json_get_u64(row, "cpu") : CPUS_MAX;
    if (selection->cpus && (cpu >= CPUS_MAX || !cpuset_has(selection->cpus, (int)cpu)))
        return VERDICT_NO;
    bool unsure = selection->timed || selection->tids.n > 0 || asks_names(selection) ||
                  (selection->pids.n > 0 && (stream->per_thread || stream->has_stacks));
    return stream->match == VERDICT_NO ? VERDICT_NO : unsure ? VERDICT_PARTLY : VERDICT_YES;
}
