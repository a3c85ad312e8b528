/* How complete a run's data are, in sentences. */
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "client/render/render.h"
#include "client/report/figures.h"
#include "client/report/hostlist.h"
#include "client/report/report.h"
#include "util/clock.h"

/* Of the kinds of flaw, and of gap, that are named. */
#define KINDS_MAX 24
/* Of the programs that were lost. */
#define NAMES_MAX 64
/* Of the nodes that have not reported. */
#define ABSENT_NAMED 8

struct notes {
    const struct nodes *nodes;
    json_t *list;
    json_t *missing; /* the members of a summary that say what it lacks, for all the nodes */
    bool complete;
    struct buffer where;
};

static void note(struct notes *notes, const char *format, ...) PRINTF(2, 3);
static void note(struct notes *notes, const char *format, ...)
{
    AUTO_FREE char *text = NULL;
    va_list args;
    va_start(args, format);
    if (vasprintf(&text, format, args) >= 0)
        json_array_append_new(notes->list, json_text(text));
    va_end(args);
}

/* Some of the nodes. */
struct some {
    size_t n;
    const struct node *first, *last;
};

static void some_add(struct some *some, const struct node *node, bool holds)
{
    if (!holds || some->last == node)
        return;
    some->first = some->first ?: node;
    some->last = node;
    some->n++;
}

/* " on n1 and 3 more nodes", or nothing if there is only one. It lasts until the next call. */
static const char *where(struct notes *notes, const struct some *some)
{
    struct buffer *out = &notes->where;
    json_auto_t *name = node_name(some->first);
    buffer_clear(out);
    if (notes->nodes->n > 1)
        buffer_printf(out, " on %s",
                      some->n == notes->nodes->n ? "every node" : json_string_value(name));
    if (some->n > 1 && some->n < notes->nodes->n)
        buffer_printf(out, " and %s", label_many(some->n - 1, "other node").text);
    return buffer_text(out);
}

static json_t *describe_missing(const struct nodes *nodes)
{
    static const char *const lists[] = {"lost_programs", "regions_incomplete"};
    json_t *missing = json_pack("{s:[], s:[]}", lists[0], lists[1]), *item;
    double missed_ns = NAN;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++) {
            if (json_is_integer(stream_totals_detail(*stream, "missed_cpu_ns")))
                missed_ns = known_or_zero(missed_ns) +
                            (double)json_get_u64((*stream)->about, "missed_cpu_ns");
            for (size_t l = 0, i; l < ARRAY_SIZE(lists); l++) {
                json_t *all = json_object_get(missing, lists[l]);
                json_array_foreach(json_object_get((*stream)->about, lists[l]), i, item)
                    json_append_once(all, json_string_value(item), NAMES_MAX);
            }
        }
    json_object_set_new(missing, "missed_cpu_ns", json_count(missed_ns));
    return missing;
}

/* Makes a sentence of each line. */
static void note_lines(struct notes *notes, struct buffer *lines, const char *place)
{
    char *rest = lines->size > 0 ? (char *)buffer_text(lines) : NULL;
    for (const char *line; (line = strsep(&rest, "\n")) && *line;)
        if (skip_prefix(line, "incomplete: "))
            note(notes, "Incomplete%s: %s.", place, skip_prefix(line, "incomplete: "));
        else
            note(notes, "%c%s.", toupper((unsigned char)*line), line + 1);
}

static void note_flaw(struct notes *notes, const char *name)
{
    struct some some = {0};
    for (const struct node *node = notes->nodes->items; node < nodes_end(notes->nodes); node++)
        for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++)
            some_add(&some, node, stream_totals_has_flaw(*stream, name));
    if (some.n == 0)
        return;
    json_auto_t *summary = json_pack("{s:[s]}", "incomplete", name);
    AUTO_BUFFER struct buffer lines = {0};
    render_flaws(summary, &lines);
    note_lines(notes, &lines, where(notes, &some));
    notes->complete = false;
}

/* hpcd puts the time of jobs that it may have missed under a job of its own. */
static void note_uncharged(struct notes *notes)
{
    const struct run *run = notes->nodes->run;
    bool any = false;
    double most_ns = 0;
    for (size_t i = 0; i < run->n; i++) {
        if (!stream_totals_detail(run->streams[i], "max_missed_cpu_ns"))
            continue;
        any = true;
        most_ns += json_get_figure(run->streams[i]->about, "max_missed_cpu_ns");
    }
    if (any)
        note(notes, "CPU time that no job was charged for: %s%s.",
             isnan(most_ns) ? "unknown" : "at most ",
             isnan(most_ns) ? "" : label_time(most_ns).text);
}

static void note_missing(struct notes *notes)
{
    AUTO_BUFFER struct buffer text = {0};
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(notes->missing, "lost_programs"), i, item)
        buffer_printf(&text, "%s%s", i > 0 ? ", " : "", json_string_value(item));
    if (text.size > 0)
        note(notes, "Programs that could not be counted: %s.", buffer_text(&text));
    double missed_ns = json_get_figure(notes->missing, "missed_cpu_ns");
    if (missed_ns > 0)
        note(notes, "The CPU time includes %s in which no events were counted.",
             label_time(missed_ns).text);
    buffer_clear(&text);
    render_region_notes(notes->missing, &text);
    note_lines(notes, &text, "");
}

static void note_flaws_and_gaps(struct notes *notes)
{
    json_auto_t *flaws = json_object(), *gaps = json_object();
    const char *name;
    json_t *value;
    for (const struct node *node = notes->nodes->items; node < nodes_end(notes->nodes); node++)
        for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++) {
            json_auto_t *own = stream_totals_flaws(*stream);
            size_t i;
            json_array_foreach(own, i, value)
                if (json_object_size(flaws) < KINDS_MAX)
                    json_object_set(flaws, json_string_value(value) ?: "", json_true());
            json_object_foreach((*stream)->gaps.counts, name, value)
                if (json_object_size(gaps) < KINDS_MAX || json_object_get(gaps, name))
                    json_object_set_new(gaps, name,
                                        json_u64(json_get_u64(gaps, name) +
                                                 json_get_u64((*stream)->gaps.counts, name)));
        }
    json_object_foreach(flaws, name, value)
        note_flaw(notes, name);
    AUTO_BUFFER struct buffer list = {0};
    json_object_foreach(gaps, name, value)
        buffer_printf(&list, "%s%s (%s)", list.size > 0 ? ", " : "", name,
                      label_exact(json_get_u64(gaps, name)).text);
    if (list.size > 0)
        note(notes, "Gaps: %s.", buffer_text(&list));
}

static void note_streams(struct notes *notes)
{
    struct some open = {0}, headless = {0}, partial = {0}, sparse = {0}, unstopped = {0};
    struct some extras = {0}, cut = {0}, again = {0};
    double sampled_ns = 0, elapsed_ns = 0;
    for (const struct node *node = notes->nodes->items; node < nodes_end(notes->nodes); node++) {
        some_add(&extras, node, node->n > node->n_counted);
        for (struct stream_totals **at = node->streams; at < counted_end(node); at++) {
            const struct stream_totals *stream = *at;
            const char *end = json_get_text(stream->about, "end");
            some_add(&open, node, !stream->summary_stands);
            some_add(&again, node,
                     at + 1 < counted_end(node) && json_object_get(stream->about, "labels") &&
                         (streq(end, "stopped") || streq(end, "superseded")));
            some_add(&headless, node, !stream->described);
            some_add(&partial, node, stream_totals_is_partial(stream));
            some_add(&unstopped, node, streq(end, "expired") || streq(end, "superseded"));
            some_add(&cut, node, stream_totals_is_cut_short(stream));
            if (stream->sampled.ticks == 0 || (double)stream->sampled.elapsed_ns >=
                                                  SAMPLED_SHARE * (double)stream->totals.elapsed_ns)
                continue;
            some_add(&sparse, node, true);
            sampled_ns += (double)stream->sampled.elapsed_ns;
            elapsed_ns += (double)stream->totals.elapsed_ns;
        }
    }
    notes->complete &= open.n + partial.n + cut.n == 0;
    if (open.n > 0)
        note(notes,
             "No summary%s: it is still running, the node went down, or a log is missing. "
             "The counts go as far as the logs do.",
             where(notes, &open));
    if (headless.n > 0)
        note(notes, "No header%s, so the logs may lack its start.", where(notes, &headless));
    if (cut.n > 0)
        note(notes,
             "Counting was cut short%s, by a reboot, hpcd's end, a log quota or a loss of rights.",
             where(notes, &cut));
    if (partial.n > 0)
        note(notes, "Only a part was counted or kept%s, with -C or by a filter.",
             where(notes, &partial));
    if (unstopped.n > 0)
        note(notes,
             "The run had no stop%s. It is taken to end with its last work, where the "
             "logs show that.",
             where(notes, &unstopped));
    if (again.n > 0)
        note(notes,
             "It was stopped and started again%s while another node went on, so this may be two "
             "runs. Leaving out that other node's log parts them.",
             where(notes, &again));
    if (sparse.n > 0)
        note(notes, "The logs have samples for %s of the time%s. The totals cover all of it.",
             label_percent(sampled_ns / elapsed_ns).text, where(notes, &sparse));
    if (extras.n > 0)
        note(notes, "Other watches of the same work%s are not added to the totals.",
             where(notes, &extras));
}

/* A sentence for each reason. */
static void note_unavailable(struct notes *notes, const json_t *report)
{
    json_auto_t *by_reason = json_object();
    size_t i;
    json_t *item;
    json_array_foreach(json_object_get(report, "events"), i, item) {
        const char *name = json_get_text(item, "name");
        const char *why = json_get_string(item, "unavailable") ?: "no count is known";
        const char *before = json_get_string(by_reason, why);
        if (json_get_u64(item, "nodes") == 0 && (before || json_object_size(by_reason) < KINDS_MAX))
            json_object_set_new(by_reason, why,
                                before ? json_sprintf("%s, %s", before, name) : json_string(name));
    }
    const char *why;
    json_object_foreach(by_reason, why, item)
        note(notes, "Not counted: %s (%s).", json_string_value(item), why);
}

/* Null unless the job's list of nodes accounts for exactly those that are there. */
static json_t *name_absent_nodes(const struct nodes *nodes, const json_t *report)
{
    const char *list = json_get_string(report, "nodelist")
                           ?: json_get_string(json_object_get(report, "labels"), "nodelist");
    json_auto_t *all = hostlist_expand(list), *present = json_object(), *absent = json_array();
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        AUTO_FREE char *brief = strndup(node->host, strcspn(node->host, "."));
        json_object_set(present, node->host, json_true());
        json_object_set(present, brief, json_true());
    }
    size_t i;
    json_t *name;
    json_array_foreach(all, i, name)
        if (!json_object_get(present, json_string_value(name)))
            json_array_append(absent, name);
    return json_array_size(absent) == nodes->expected - nodes->n ? TAKE(absent) : json_null();
}

static void note_nodes(struct notes *notes, json_t *report, const struct origin *origin)
{
    const struct nodes *nodes = notes->nodes;
    json_t *absent = nodes_are_missing(nodes) ? name_absent_nodes(nodes, report)
                     : nodes->expected > 0    ? json_array()
                                              : json_null();
    json_object_set_new(report, "nodes_missing", absent);
    AUTO_BUFFER struct buffer names = {0};
    size_t n = json_array_size(absent);
    for (size_t i = 0; i < MIN(n, ABSENT_NAMED); i++)
        buffer_printf(&names, "%s%s",
                      i > 0 ? ", " : " Missing: ", json_string_value(json_array_get(absent, i)));
    if (n > ABSENT_NAMED)
        buffer_printf(&names, " and %s more", label_exact(n - ABSENT_NAMED).text);
    buffer_add_text(&names, n > 0 ? "." : "");
    struct label some = label_printf("%.15s of %.25s", label_exact(nodes->n).text,
                                     label_many(nodes->expected, "node").text);
    if (nodes_are_missing(nodes) && origin->whole_job)
        note(notes, "%s %s reported.%s", some.text, nodes->n == 1 ? "has" : "have",
             buffer_text(&names));
    else if (nodes_are_missing(nodes))
        note(notes, "The data are of %s.%s%s", some.text,
             origin->asked ? "" : " The others' logs are missing, or no hook ran there.",
             buffer_text(&names));
    if (origin->asked && !origin->whole_job && nodes->expected != 1)
        note(notes, "This is one node's part; a job's other nodes keep their own.");
}

void notes_add(json_t *report, const struct nodes *nodes, const struct origin *origin)
{
    json_auto_t *list = json_array(), *missing = describe_missing(nodes);
    struct notes notes = {.nodes = nodes,
                          .list = list,
                          .missing = missing,
                          .complete = origin->failed_logs + origin->n_passed_over == 0 &&
                                      !nodes->catalog->table.full && !nodes_are_missing(nodes)};
    note_nodes(&notes, report, origin);
    const char *leader = json_get_string(json_object_get(report, "labels"), "het_leader");
    if (leader)
        note(&notes,
             "This is one component of the heterogeneous job %s. Each has its own id and report.",
             leader);
    origin_describe(origin, report, list);
    if (nodes->catalog->table.full)
        note(&notes,
             "The logs name over %d events, and the rest are left out; choose with --job "
             "or --id.",
             CATALOG_EVENTS_MAX);
    note_streams(&notes);
    note_flaws_and_gaps(&notes);
    note_missing(&notes);
    note_uncharged(&notes);
    note_unavailable(&notes, report);
    buffer_free(&notes.where);
    json_object_update(report, missing);
    json_object_update_new(report,
                           json_pack("{s:b, s:O}", "complete", notes.complete, "notes", list));
}
