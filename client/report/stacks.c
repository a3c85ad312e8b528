#include "client/report/stacks.h"

#include "client/render/output.h"
#include "client/report/profile.h"
#include "record/seen.h"

/* Of events, and of reasons for gaps, that the notes name. */
#define NAMES_MAX 32

/* A stream that has stacks. */
struct sampled {
    struct seen seen;
    char watch[];
};

struct stack_report {
    bool folded;
    const char *watch;  /* the one that is wanted, or NULL */
    struct buffer job;  /* likewise, as a JSON string; or empty */
    struct buffer want; /* the event, or empty for all */
    struct buffer seen; /* the latest stack's event, as a JSON string */
    json_t *event;      /* and decoded */
    json_t *others;     /* the events that were passed over, as keys */
    json_t *reasons;    /* for which stacks are missing, as keys */
    struct buffer first_watch;
    bool several_watches;
    bool ranked;
    uint64_t rank; /* the one that is wanted, or LOG_ABSENT */
    uint64_t n_stacks;
    uint64_t lost;
    struct map streams; /* by watch */
    struct address_space space;
    struct profile profile;
};

static void sampled_free(void *sampled)
{
    seen_free(&((struct sampled *)sampled)->seen);
    free(sampled);
}

static void report_free(struct stack_report *report)
{
    map_free(&report->streams, sampled_free);
    buffer_free(&report->job);
    buffer_free(&report->want);
    buffer_free(&report->seen);
    buffer_free(&report->first_watch);
    json_decref(report->event);
    json_decref(report->others);
    json_decref(report->reasons);
    address_space_free(&report->space);
    profile_free(&report->profile);
}

static bool holds(const struct buffer *buffer, struct span text)
{
    return buffer->size > 0 && buffer->data &&
           span_equal(text, (struct span){buffer->data, buffer->size});
}

static void remember(json_t *names, const char *name)
{
    if (json_object_size(names) < NAMES_MAX)
        json_object_set(names, name, json_true());
}

static void take_stack(struct stack_report *report, const struct log_record *record)
{
    uint64_t rank;
    if (report->rank != LOG_ABSENT &&
        (!span_u64(record_member(record, SPAN("rank")), &rank) || rank != report->rank))
        return;
    struct span event = record_member(record, SPAN("event"));
    if (!span_unquote(event).text)
        event = SPAN("\"\"");
    if (!holds(&report->seen, event)) {
        buffer_clear(&report->seen);
        buffer_add(&report->seen, event.text, event.size);
        json_decref(report->event);
        report->event = json_loadb(event.text, event.size, JSON_DECODE_ANY, NULL);
    }
    const char *event_name = json_string_value(report->event) ?: "";
    /* A flame graph has one unit. */
    if (report->folded && report->want.size == 0)
        buffer_add_text(&report->want, event_name);
    if (report->want.size > 0 && !streq(buffer_text(&report->want), event_name)) {
        remember(report->others, event_name);
        return;
    }
    if (report->n_stacks++ == 0)
        buffer_add(&report->first_watch, record->watch.text, record->watch.size);
    report->several_watches |= record->watch.size && !holds(&report->first_watch, record->watch);

    struct named_stack stack = address_space_resolve(&report->space, record);
    report->ranked |= stack.rank != LOG_ABSENT;
    if (report->folded)
        profile_add_folded(&report->profile, &stack);
    else
        profile_add_functions(&report->profile, event_name, &stack);
}

/* A slow reader's gap stands for stacks only if it says how many. */
static void take_gap(struct stack_report *report, const struct log_record *record)
{
    if (!record_member(record, SPAN("stacks")).text &&
        (record->lost == LOG_ABSENT || record->cpus.text ||
         !skip_prefix(span_unquote(record_member(record, SPAN("reason"))).text ?: "", "slow-")))
        return;
    json_auto_t *gap = log_record_json(record);
    report->lost += json_get_u64(gap, "lost");
    remember(report->reasons, json_get_text(gap, "reason"));
}

/* The first event that was asked for, which need not be the first to have a stack. */
static void take_header(struct stack_report *report, const struct log_record *record)
{
    if (!report->folded || report->want.size > 0 || !record_member(record, SPAN("stacks")).text)
        return;
    json_auto_t *header = log_record_json(record);
    const json_t *events = json_object_get(json_object_get(header, "stacks"), "events");
    buffer_add_text(&report->want, json_string_value(json_array_get(events, 0)) ?: "");
}

/* Returns whether the record is new. */
static bool take_seq(struct stack_report *report, const struct log_record *record, size_t input)
{
    if (!record->watch.text)
        return true;
    struct sampled *sampled = map_get(&report->streams, record->watch.text, record->watch.size);
    if (sampled)
        return seen_take(&sampled->seen, record, input);
    if (record->type != LOG_STACK && !record->lacks_stacks &&
        (record->type != LOG_HEADER || !record_member(record, SPAN("stacks")).text))
        return true;
    sampled = calloc(1, sizeof(*sampled) + record->watch.size);
    memcpy(sampled->watch, record->watch.text, record->watch.size);
    map_put(&report->streams, sampled->watch, record->watch.size, sampled);
    return seen_take(&sampled->seen, record, input);
}

static int take(void *context, const struct log_record *record, size_t input,
                UNUSED struct error *error)
{
    struct stack_report *report = context;
    if (report->watch && !span_equal(record->watch, span_of_text(report->watch)))
        return 0;
    if (report->job.size > 0 && !holds(&report->job, record_member(record, SPAN("job"))))
        return 0;
    bool fresh = take_seq(report, record, input);
    if (record->type == LOG_HEADER)
        take_header(report, record);
    if (fresh && record->type == LOG_GAP)
        take_gap(report, record);
    /* The stacks that are new in a file need its tasks and mappings, repeated or not. */
    if (record->type != LOG_STACK)
        address_space_take(&report->space, record);
    else if (fresh)
        take_stack(report, record);
    return 0;
}

static const char *join_keys(json_t *object, struct buffer *out)
{
    const char *key;
    json_t *value;
    buffer_clear(out);
    json_object_foreach(object, key, value)
        buffer_printf(out, "%s%s", out->size > 0 ? ", " : "", key);
    return buffer_text(out);
}

static int explain_none(struct stack_report *report, struct error *error)
{
    AUTO_BUFFER struct buffer names = {0};
    if (json_object_size(report->others) > 0)
        return error_set(error, ERROR_FAILED, "no stack is of %.100s; choose with -e among %.400s",
                         buffer_text(&report->want), join_keys(report->others, &names));
    return error_set(error, ERROR_FAILED,
                     "there are no stacks%s; record some with 'hpcctl run --stacks cpu-clock -f "
                     "json -o FILE -- COMMAND', for long enough that it is sampled",
                     report->rank != LOG_ABSENT ? " of that rank"
                     : report->watch            ? " of that watch"
                     : report->job.size > 0     ? " of that job"
                                                : "");
}

static void say_notes(struct stack_report *report, bool chose_event)
{
    AUTO_BUFFER struct buffer names = {0};
    if (json_object_size(report->others) > 0 && !chose_event)
        say("these are the stacks of %s; -e gives those of %s", buffer_text(&report->want),
            join_keys(report->others, &names));
    if (report->several_watches)
        say("the stacks of several watches are added up; --id chooses one");
    if (report->lost > 0)
        say("%ju stacks are shown, and at least %ju records are missing (%s)",
            (uintmax_t)report->n_stacks, (uintmax_t)report->lost,
            join_keys(report->reasons, &names));
    else if (json_object_size(report->reasons) > 0)
        say("stacks were not taken throughout (%s)", join_keys(report->reasons, &names));
    buffer_clear(&names);
    address_space_describe_chains(&report->space, &names);
    if (report->space.broken > 0)
        say("%s", buffer_text(&names));
    if (report->space.interpreted && !report->space.scripted)
        say("for Python's own functions, run Python 3.12 or later with PYTHONPERFSUPPORT=1, and "
            "report on the node where it ran");
    if (report->profile.per_rank && !report->ranked)
        say("no process that was sampled is a rank of mpirun, srun or their like");
    if (report->space.unmapped > 0)
        say("%ju stacks are in code of which the log has no mapping%s",
            (uintmax_t)report->space.unmapped,
            report->space.maps_missing
                ? "; a process had gone before hpcd could read them, or hpcd lacks CAP_SYS_PTRACE"
                : "");
}

static void add_share(const json_t *row, const char *key, bool human, struct buffer *out)
{
    double part = json_number_value(json_object_get(row, key));
    if (human)
        buffer_printf(out, "%5.1f%%", 100 * part);
    else
        buffer_printf(out, "%.6f", part);
}

static void self_cell(const json_t *row, bool human, struct buffer *out)
{
    add_share(row, "self", human, out);
}

static void total_cell(const json_t *row, bool human, struct buffer *out)
{
    add_share(row, "total", human, out);
}

static void samples_cell(const json_t *row, bool human, struct buffer *out)
{
    buffer_printf(out, "%*ju", human ? 7 : 0, (uintmax_t)json_get_u64(row, "samples"));
}

static void file_cell(const json_t *row, bool human, struct buffer *out)
{
    const char *path = json_get_text(row, "file"), *slash = strrchr(path, '/');
    buffer_add_text(out, human && slash ? slash + 1 : path);
}

/* The function comes last, so that one long name widens no other row. */
static const struct column columns[] = {
    {"rank", "RANK", NULL},
    {"event", "EVENT", NULL},
    {"self", "  SELF", self_cell},
    {"total", " TOTAL", total_cell},
    {"samples", "SAMPLES", samples_cell},
    {"self_count", NULL, NULL},
    {"total_count", NULL, NULL},
    {"file", "FILE", file_cell},
    {"function", "FUNCTION", NULL},
    {0},
};

static int show(struct stack_report *report, const struct format *format, const char *path,
                struct error *error)
{
    if (!report->folded) {
        json_auto_t *rows = profile_functions(&report->profile);
        struct column shown[ARRAY_SIZE(columns)];
        memcpy(shown, columns, sizeof(columns));
        if (report->profile.libraries) {
            shown[ARRAY_SIZE(shown) - 3].title = NULL;
            shown[ARRAY_SIZE(shown) - 2] = (struct column){"library", "LIBRARY", NULL};
        }
        return output_list(format, path, shown + !report->profile.per_rank, rows, error);
    }
    AUTO_OUTPUT struct output output;
    int r = output_open(&output, format, path, error);
    if (r < 0)
        return r;
    profile_fold(&report->profile, &output.renderer.out);
    return output_flush(&output, error);
}

int report_stacks(const json_t *params, struct log_inputs *inputs, const struct format *format,
                  const char *path, struct error *error)
{
    CLEANUP(report_free)
    struct stack_report report = {
        .folded = json_get_bool(params, "folded"),
        .watch = json_get_string(params, "watch"),
        .rank = json_object_get(params, "rank") ? json_get_u64(params, "rank") : LOG_ABSENT,
        .profile = {.offsets = json_get_bool(params, "offsets"),
                    .libraries = json_get_bool(params, "libraries"),
                    .per_rank = json_get_bool(params, "per_rank")},
        .others = json_object(),
        .reasons = json_object(),
    };
    buffer_add_text(&report.want, json_get_text(params, "event"));
    if (json_get_string(params, "job"))
        json_add_text(&report.job, json_get_text(params, "job"));
    int r = log_inputs_read(inputs, take, &report, error);
    if (r < 0)
        return r;
    if (report.n_stacks == 0)
        return explain_none(&report, error);
    say_notes(&report, json_object_get(params, "event"));
    return show(&report, format, path, error);
}
