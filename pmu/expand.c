/* What one item of a list adds to it: an event, several events, or a set with its metrics.
 *
 * What an item means can depend on files that change, so the list keeps each meaning among its
 * definitions, and a restored list takes it from there. */
#include <limits.h>
#include <linux/perf_event.h>
#include <stdio.h>

#include "pmu/family.h"
#include "pmu/list.h"
#include "pmu/pcm.h"
#include "pmu/table_event.h"
#include "util/text.h"
#include "util/units.h"

/* Looking through all names takes tens of milliseconds, so only a list's first faults get that. */
#define SUGGESTED_MAX 4

static int rename_event(struct event *event, const char *name, struct error *error)
{
    free(event->name);
    event->name = strdup(name);
    return event->name ? 0 : error_memory(error);
}

/* Moves the event into the list, unless it is there already. */
static int take(struct event_list *list, struct event *event, struct error *error)
{
    if (++list->n_lookups > EVENT_LOOKUPS_MAX)
        return error_set(error, ERROR_EVENT,
                         "the list names more than %d events, if those that its patterns, sets and "
                         "metrics repeat are counted; shorten it",
                         EVENT_LOOKUPS_MAX);
    for (size_t i = 0; i < list->n; i++) {
        const struct event *other = &list->events[i];
        if (!streq(other->name, event->name))
            continue;
        if (event_code_equal(&other->code, &event->code) && streq(other->pmu, event->pmu))
            return (int)i;
        return error_set(error, ERROR_EVENT,
                         "two different events are called '%s'; rename one, or count them in "
                         "separate watches",
                         event->name);
    }
    if (list->n == EVENTS_MAX)
        return error_set(error, ERROR_EVENT,
                         "the list has more than %d events; split it over several watches",
                         EVENTS_MAX);
    list->events[list->n] = *event;
    *event = (struct event){0};
    return (int)list->n++;
}

static void make_absent(struct event *event, enum event_kind kind, const char *why)
{
    event_clear(event);
    *event = (struct event){
        .kind = kind, .code = {.type = NO_TYPE, .mode = MODE_USER}, .unavailable = why, .scale = 1};
}

static void note_definition(struct event_list *list, const struct event_set *set)
{
    AUTO_BUFFER struct buffer text = {0};
    event_set_write(set, &text);
    list->definitions.failed |= text.failed;
    if (!strstr(buffer_text(&list->definitions), buffer_text(&text)))
        buffer_add(&list->definitions, text.data, text.size);
}

/* The name under which the definitions keep something of that sort about a spelling. */
static struct label stand_in_for(const char *sort, const char *text)
{
    uint64_t hash = 0xcbf29ce484222325;
    while (*text)
        hash = (hash ^ (unsigned char)*text++) * 0x100000001b3;
    return label_printf("%s.%016jx", sort, (uintmax_t)hash);
}

/* Makes the event unavailable, and keeps the reason in the list. `where` may be NULL.
 *
 * A spelling that is unknown when a watch starts must stay so when the watch is restored, or a
 * count of part of its life would pass for the whole. So it leaves a name in the definitions. */
static void excuse(struct event_list *list, const char *text, const char *where,
                   struct event *event, const struct error *error)
{
    struct label stand_in = stand_in_for("unknown", text);
    note_definition(list, &(struct event_set){.name = stand_in.text, .is_name = true});
    list->faults = list->faults ?: json_array();
    json_array_append_new(list->faults,
                          json_pack("{s:o*, s:o}", "where", where ? json_text(where) : NULL,
                                    "reason", json_text(error->text)));
    make_absent(event, EVENT_HARDWARE, "this machine knows no such event, set or term");
}

int event_check_was_known(const struct sets *sets, const char *text, struct error *error)
{
    return sets_find(sets, stand_in_for("unknown", text).text, true)
               ? error_set(error, ERROR_EVENT, "'%s' was unknown when the watch began", text)
               : 0;
}

static int unknown_event(const char *name, struct event_list *list, const struct sets *sets,
                         struct error *error)
{
    struct suggestions nearest = {.typed = name};
    bool lacks_tables = list->tables.loaded && !list->tables.directory && strpbrk(name, "._");
    if (!list->in_tables && json_array_size(list->faults) < SUGGESTED_MAX) {
        tables_free(&list->tables); /* the search loads its own */
        catalog_suggest(&nearest);
    }
    for (size_t i = 0; sets && i < sets->n; i++) {
        char known[SET_LABEL_MAX + 2];
        snprintf(known, sizeof(known), "%s%s", sets->items[i].is_name ? "" : "@",
                 sets->items[i].name);
        suggestions_offer(&nearest, known);
    }
    const char *advice =
        suggestions_advice(&nearest, "; 'hpcctl events' lists the names that this machine knows");
    return error_set(error, ERROR_EVENT, "unknown event '%s'%s%s", name,
                     lacks_tables ? " (" NO_TABLES ")" : "", advice);
}

/* Returns 1 and the meaning of a name of the tables, 0 if it is not one, or an error. */
static int look_up(struct event_list *list, const char *pmu, const char *name,
                   const struct sets *sets, struct table_meaning *meaning, struct error *error)
{
    char key[2 * EVENT_NAME_MAX + 2];
    snprintf(key, sizeof(key), "%s/%s", pmu, name);
    struct label stand_in = stand_in_for("table", key);
    const struct event_set *saved = sets_find(sets, stand_in.text, true);
    int r = 1;
    if (saved && saved->n_events > 0)
        snprintf(meaning->text, sizeof(meaning->text), "%s", saved->events->spelling);
    else
        r = table_event_find(&list->tables, pmu, name, meaning, error);
    struct set_event line = {stand_in.text, meaning->text, 0};
    if (r > 0)
        note_definition(
            list, &(struct event_set){.is_name = true, .rank = 1, .n_events = 1, .events = &line});
    return r;
}

/* In PMU/TERMS/, one of the terms may be a name of the tables, and so may what stands for the PMU.
 * Returns as look_up() does. */
static int parse_table_term(struct event_list *list, const char *name, const struct sets *sets,
                            enum event_mode mode, struct event *event, struct error *error)
{
    char copy[EVENT_NAME_MAX + 1], others[EVENT_NAME_MAX + 2] = "";
    snprintf(copy, sizeof(copy), "%s", name);
    char *rest = copy, *pmu = strsep(&rest, "/"), *terms = strsep(&rest, "/");
    struct table_meaning meaning;
    int r = !means_any_core(pmu) && table_event_may_be(pmu)
                ? look_up(list, "", pmu, sets, &meaning, error)
                : 0;
    if (r > 0)
        *pmu = '\0';
    for (char *term; r >= 0 && (term = strsep(&terms, ","));) {
        term = text_trim(term);
        if (r == 0 && !strchr(term, '=') && (r = look_up(list, pmu, term, sets, &meaning, error)))
            continue;
        snprintf(others + strlen(others), sizeof(others) - strlen(others), ",%s", term);
    }
    if (r <= 0)
        return r;
    event_clear(event);
    return table_event_parse(&meaning, pmu, others, mode, event, error) ?: 1;
}

/* Like event_parse(), with the tables ahead of libpfm4. `name` is `text` without its mode. */
static int parse_spelling(struct event_list *list, const char *text, const char *name,
                          enum event_mode mode, const struct sets *sets, struct event *event,
                          struct error *error)
{
    struct table_meaning meaning;
    int found = table_event_may_be(name) ? look_up(list, "", name, sets, &meaning, error) : 0;
    if (found > 0)
        found = table_event_parse(&meaning, "", "", mode, event, error) ?: 1;
    int r = found ? 0 : event_parse(text, mode, event, error);
    if (r == -ENOENT && strchr(name, '/'))
        found = parse_table_term(list, name, sets, mode, event, error);
    if (found > 0 && !event->name)
        return rename_event(event, text, error);
    return found ? MIN(found, 0) : r;
}

static int resolve(struct event_list *list, const char *text, enum event_mode mode,
                   const struct sets *sets, bool in_name, struct event *event, struct error *error);

/* A file is for many machines, so what sysfs lacks here is unavailable, and no error. */
/* NOLINTNEXTLINE(misc-no-recursion): an extra name cannot name another */
static int resolve_first(struct event_list *list, const struct event_set *set, size_t index,
                         enum event_mode mode, const struct sets *sets, struct event *event,
                         struct error *error)
{
    AUTO_FREE char *copy = strdup(set->events[index].spelling);
    int r = copy ? 0 : error_memory(error);
    char place[PATH_MAX];
    snprintf(place, sizeof(place), "%s:%u", set->origin, set->events[index].line);
    for (char *rest = copy, *text; r == 0 && (text = strsep(&rest, "|"));) {
        text = text_trim(text);
        event_clear(event);
        if (streq(text, "none"))
            make_absent(event, EVENT_HARDWARE, "this CPU has no event with that meaning");
        else if (streq(text, SET_UNKNOWN_CONSTANT))
            make_absent(event, EVENT_HARDWARE,
                        "this machine does not give the value of that constant");
        else
            r = resolve(list, text, mode, sets, set->is_name, event, error);
        if (r == -ENOENT) {
            make_absent(event, event->kind,
                        "this machine has no such PMU, or the PMU no such event");
            r = 0;
        } else if (r < 0 && error->kind == ERROR_EVENT) {
            excuse(list, text, place, event, error);
            r = 0;
        }
        if (r == 0 && event->fixed && event->kind == EVENT_HARDWARE)
            r = error_set(error, ERROR_EVENT,
                          "'%s' is several events; name cycles, instructions or ref-cycles", text);
        if (!event->unavailable)
            break;
    }
    if (r < 0)
        error_prefix(error, "%s", place);
    return r;
}

/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static int resolve_plain(struct event_list *list, const char *text, enum event_mode mode,
                         const struct sets *sets, bool in_name, struct event *event,
                         struct error *error)
{
    char name[EVENT_NAME_MAX + 1];
    snprintf(name, sizeof(name), "%s", text);
    enum event_mode given = event_cut_mode(name);
    const struct event_set *extra = in_name ? NULL : sets_find(sets, name, true);
    int known = extra ? 0 : event_check_was_known(sets, text, error);
    if (known < 0)
        return known;
    if (!extra) {
        int r = strlen(text) > EVENT_NAME_MAX
                    ? event_parse(text, mode, event, error)
                    : parse_spelling(list, text, name, given ?: mode, sets, event, error);
        return r == -ENOMSG ? unknown_event(name, list, in_name ? NULL : sets, error) : r;
    }
    note_definition(list, extra);
    if (extra->n_events == 0)
        make_absent(event, EVENT_HARDWARE, "the name has no definition for this CPU");
    int r =
        extra->n_events > 0 ? resolve_first(list, extra, 0, given ?: mode, sets, event, error) : 0;
    return r ?: rename_event(event, text, error);
}

/* libpfm4 has masks and modifiers of one letter too, as in L2_LINES_IN:S. */
static bool is_for_libpfm(const char *text)
{
    CLEANUP(event_clear) struct event event = {.code.mode = MODE_ALL};
    struct error ignored;
    return strchr(text, '_') && pfm_family.parse(text, &event, &ignored) > 0;
}

/* Takes off the modifiers that say more than a mode. */
/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static int resolve(struct event_list *list, const char *text, enum event_mode mode,
                   const struct sets *sets, bool in_name, struct event *event, struct error *error)
{
    char name[EVENT_NAME_MAX + 1], plain[EVENT_NAME_MAX + 1];
    snprintf(name, sizeof(name), "%s", text);
    memcpy(plain, name, sizeof(plain));
    event_cut_mode(plain);
    struct modifiers modifiers;
    int r = event_cut_modifiers(name, &modifiers, error);
    if (streq(name, plain) || strlen(text) > EVENT_NAME_MAX || is_for_libpfm(plain))
        return resolve_plain(list, text, mode, sets, in_name, event, error);
    if (r < 0)
        error_prefix(error, "in '%s'", text);
    static const char *const suffixes[] = {"", ":u", ":k", ":uk"};
    snprintf(plain, sizeof(plain), "%.252s%s", name, suffixes[modifiers.mode]);
    r = r ?: event_check_was_known(sets, text, error)
          ?: resolve_plain(list, plain, mode, sets, in_name, event, error);
    if (r < 0)
        return r;
    if (modifiers.side == SIDE_GUEST && event->kind != EVENT_HARDWARE)
        return error_set(error, ERROR_EVENT,
                         "'%s': only a core's events can tell a guest's work; leave the G out",
                         text);
    event->precise = modifiers.precise;
    event->code.side = event->kind == EVENT_HARDWARE ? modifiers.side : SIDE_BOTH;
    return !event->name || streq(event->name, plain) ? rename_event(event, text, error) : 0;
}

int event_list_add_unknown(struct event_list *list, const char *text, struct error *error)
{
    CLEANUP(event_clear) struct event event = {0};
    if (strlen(text) > EVENT_NAME_MAX)
        return -EINVAL;
    excuse(list, text, NULL, &event, error);
    return rename_event(&event, text, error) ?: take(list, &event, error);
}

/* Adds the events, a line each, that one item stands for. They are kept as a set. */
static int add_several(struct event_list *list, const char *text, struct buffer *lines,
                       enum event_mode mode, const struct sets *sets, struct error *error)
{
    AUTO_FREE struct set_event *events = array_new(EVENTS_MAX, sizeof(*events));
    char *rest = (char *)buffer_text(lines);
    if (!events || lines->failed)
        return error_memory(error);
    struct label name = stand_in_for("several", text);
    struct event_set set = {.name = name.text, .origin = name.text, .rank = 1, .events = events};
    for (char *line; *(line = strsep(&rest, "\n"));) {
        if (set.n_events == EVENTS_MAX)
            return error_set(error, ERROR_EVENT,
                             "'%s' is more than %d events; split it over several watches", text,
                             EVENTS_MAX);
        events[set.n_events++] = (struct set_event){line, line, 0};
    }
    return event_list_add_set(list, &set, mode, sets, error);
}

int event_list_add(struct event_list *list, const char *text, enum event_mode mode,
                   const struct sets *sets, bool for_any_machine, struct error *error)
{
    const struct event_set *saved = sets_find(sets, stand_in_for("several", text).text, false);
    if (saved)
        return event_list_add_set(list, saved, mode, sets, error);
    CLEANUP(event_clear) struct event event = {0};
    int r = resolve(list, text, mode, sets, false, &event, error);
    AUTO_BUFFER struct buffer lines = {0};
    if (r == -ENOTUNIQ) {
        table_event_list_each_core(&list->tables, text, &lines);
        tracepoints_list_matches(text, &lines);
    }
    if (lines.size > 0)
        return add_several(list, text, &lines, mode, sets, error);
    if (r < 0 && for_any_machine && error->kind == ERROR_EVENT)
        return event_list_add_unknown(list, text, error);
    if (r < 0 || !event.fixed || event.kind != EVENT_HARDWARE)
        return r ?: take(list, &event, error);

    struct event fixed[PCM_FIXED_MAX] = {0};
    int n = r = pcm_split_fixed(&event, fixed, error);
    for (int i = 0; i < PCM_FIXED_MAX; i++) {
        if (r >= 0 && i < n)
            r = take(list, &fixed[i], error);
        event_clear(&fixed[i]);
    }
    return r;
}

/* `index_of` gives the list's event for each of the metric's inputs. */
static int add_metric(struct event_list *list, const struct metric *model, const int *index_of,
                      struct error *error)
{
    CLEANUP(metric_clear)
    struct metric metric = {
        .name = strdup(model->name), .unit = strdup(model->unit), .text = strdup(model->text)};
    if (!metric.name || !metric.unit || !metric.text ||
        formula_copy(&model->formula, &metric.formula) < 0)
        return error_memory(error);
    FORMULA_FOREACH_INPUT(step, &metric.formula)
        step->input = (unsigned)index_of[step->input];

    for (const struct metric *other = list->metrics; other < list->metrics + list->n_metrics;
         other++)
        if (streq(other->name, metric.name))
            return formula_equal(&other->formula, &metric.formula)
                       ? 0
                       : error_set(error, ERROR_EVENT,
                                   "two different metrics are called '%s'; rename one, or count "
                                   "them in separate watches",
                                   metric.name);
    if (list->n_metrics == METRICS_MAX)
        return error_set(error, ERROR_EVENT,
                         "the list has more than %d metrics; split them over several watches",
                         METRICS_MAX);
    list->metrics[list->n_metrics++] = metric;
    memset(&metric, 0, sizeof(metric));
    return 0;
}

/* KEY.cycles, straight after KEY. */
static bool is_own_cycles(const struct event_set *set, size_t i)
{
    const char *rest = i > 0 ? skip_prefix(set->events[i].name, set->events[i - 1].name) : NULL;
    return rest && streq(rest, ".cycles");
}

int event_list_add_set(struct event_list *list, const struct event_set *set, enum event_mode mode,
                       const struct sets *sets, struct error *error)
{
    note_definition(list, set);
    CLEANUP(event_clear) struct event event = {0};
    if (set->n_events == 0) {
        char name[SET_LABEL_MAX + 2];
        snprintf(name, sizeof(name), "@%s", set->name);
        make_absent(&event, EVENT_HARDWARE, "the set has no definition for this CPU");
        return rename_event(&event, name, error) ?: take(list, &event, error);
    }

    int index_of[EVENTS_MAX] = {0}, r = 0;
    for (size_t i = 0; r >= 0 && i < set->n_events; i++) {
        const struct set_event *member = &set->events[i];
        r = resolve_first(list, set, i, mode, sets, &event, error);
        event.code.copy = is_own_cycles(set, i) ? (unsigned)i : 0;
        if (r == 0 && (!event.name || !streq(member->name, member->spelling)))
            r = rename_event(&event, member->name, error);
        r = index_of[i] = r ?: take(list, &event, error);
    }
    for (size_t i = 0; r >= 0 && i < set->n_metrics; i++)
        r = add_metric(list, &set->metrics[i], index_of, error);
    return r;
}

static int find_generic(const struct event_list *list, uint64_t config, enum event_mode mode)
{
    for (size_t i = 0; i < list->n; i++) {
        const struct event_code *code = &list->events[i].code;
        if (code->type == PERF_TYPE_HARDWARE && code->config == config && code->mode == mode)
            return (int)i;
    }
    return -1;
}

int event_list_add_ipc(struct event_list *list, struct error *error)
{
    for (size_t i = 0; i < list->n_metrics; i++)
        if (streq(list->metrics[i].name, "ipc"))
            return 0;
    /* It needs its two inputs in one mode, and prefers the widest. */
    static const enum event_mode modes[] = {MODE_ALL, MODE_USER, MODE_KERNEL};
    for (size_t i = 0; list->n_metrics < METRICS_MAX && i < ARRAY_SIZE(modes); i++) {
        int inputs[] = {find_generic(list, PERF_COUNT_HW_INSTRUCTIONS, modes[i]),
                        find_generic(list, PERF_COUNT_HW_CPU_CYCLES, modes[i])};
        if (inputs[0] < 0 || inputs[1] < 0)
            continue;
        struct formula_step steps[] = {
            {.op = STEP_INPUT, .input = 0}, {.op = STEP_INPUT, .input = 1}, {.op = STEP_DIVIDE}};
        struct metric ipc = {.name = "ipc",
                             .unit = "",
                             .text = "instructions / cycles",
                             .formula = {.n = ARRAY_SIZE(steps), .steps = steps}};
        list->implied_ipc = true;
        return add_metric(list, &ipc, inputs, error);
    }
    return 0;
}
