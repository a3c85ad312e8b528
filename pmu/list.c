#include "pmu/list.h"

#include <stdio.h>

#include "pmu/table_metrics.h"
#include "util/text.h"

struct parser {
    struct event_list *list;
    const struct sets *sets;
    struct error *error;
    bool for_any_machine;
    unsigned bundles;
};

static bool is_closing_slash(const char *slash)
{
    const char *rest = slash + 1 + strspn(slash + 1, MODIFIER_LETTERS ": \t");
    return !*rest || strchr(",}", *rest);
}

static bool is_term(const char *text)
{
    text += strspn(text, " \t");
    const char *rest = skip_prefix(text, "fixed");
    return text[strcspn(text, "=/,{}")] == '=' || (rest && (!*rest || strchr(",/}", *rest)));
}

/* Commas between a PMU's slashes are the event's own. pcm-raw lets the last slash be left out, and
 * then the event goes on for as long as what follows looks like its terms. */
static size_t item_length(const char *text)
{
    size_t n = strcspn(text, ",{}/");
    if (text[n] != '/' || skip_prefix(text, "mem:"))
        return strcspn(text, ",{}");
    size_t close = n + 1 + strcspn(text + n + 1, "/{}");
    if (text[close] == '/' && is_closing_slash(text + close))
        return close + strcspn(text + close, ",{}");
    while (text[n += strcspn(text + n, ",{}")] == ',' && is_term(text + n + 1))
        n++;
    return n;
}

static int unknown_set(const struct parser *parser, const char *name)
{
    struct suggestions nearest = {.typed = name};
    for (size_t i = 0; parser->sets && i < parser->sets->n; i++) {
        char known[SET_LABEL_MAX + 2];
        snprintf(known, sizeof(known), "@%s", parser->sets->items[i].name);
        if (!parser->sets->items[i].is_name)
            suggestions_offer(&nearest, known);
    }
    return error_set(parser->error, ERROR_EVENT, "unknown set '%.80s'%s", name,
                     suggestions_advice(&nearest, "; 'hpcctl events @' lists the sets"));
}

static int parse_metrics(struct parser *parser, char *item, enum event_mode mode)
{
    struct event_list *list = parser->list;
    size_t before = list->n_lookups;
    mode = event_cut_mode(item) ?: mode;
    int r = event_check_was_known(parser->sets, item, parser->error)
                ?: event_list_add_metrics(list, item + strlen(METRIC_PREFIX), mode, parser->sets,
                                          parser->error);
    /* A clash with the rest of the list is a fault on any machine. */
    bool excused = r < 0 && parser->for_any_machine && parser->error->kind == ERROR_EVENT &&
                   list->n_lookups == before;
    return excused ? event_list_add_unknown(list, item, parser->error) : r;
}

static int parse_item(struct parser *parser, char *item, enum event_mode mode, unsigned bundle)
{
    struct event_list *list = parser->list;
    size_t before = list->n;
    int r;
    if (!*item)
        return error_set(parser->error, ERROR_EVENT,
                         "the event list has an empty name; remove the stray comma");
    if (*item == '@') {
        mode = event_cut_mode(item) ?: mode;
        const struct event_set *set = sets_find(parser->sets, item + 1, false);
        r = set ? event_list_add_set(list, set, mode, parser->sets, parser->error)
                : unknown_set(parser, item);
        if (!set && parser->for_any_machine)
            r = event_list_add_unknown(list, item, parser->error);
    } else if (skip_prefix(item, METRIC_PREFIX)) {
        r = parse_metrics(parser, item, mode);
    } else {
        r = event_list_add(list, item, mode, parser->sets, parser->for_any_machine, parser->error);
        if (r >= 0 && !list->events[r].bundle)
            list->events[r].bundle = bundle;
    }
    for (size_t i = before; i < list->n; i++)
        list->events[i].bundle = bundle;
    return MIN(r, 0);
}

/* Parses items up to a brace or the end, and leaves `*at` there. */
static int parse_items(struct parser *parser, const char **at, enum event_mode mode,
                       unsigned bundle)
{
    for (;; (*at)++) {
        *at += strspn(*at, " \t");
        if (**at == '{')
            return 0;
        size_t n = item_length(*at);
        AUTO_FREE char *item = strndup(*at, n);
        int r =
            item ? parse_item(parser, text_trim(item), mode, bundle) : error_memory(parser->error);
        *at += n;
        if (r == 0 && **at == '{')
            return error_set(parser->error, ERROR_EVENT, "a comma is missing before '%.40s'", *at);
        if (r < 0 || **at != ',')
            return r;
    }
}

/* Leaves `*at` at the comma that follows, or at the end. */
static int parse_group(struct parser *parser, const char **at, enum event_mode mode)
{
    const char *open = *at, *close = open + 1 + strcspn(open + 1, "{}");
    if (*close != '}')
        return error_set(parser->error, ERROR_EVENT, "the group '%.40s' %s", open,
                         *close ? "holds another; close it first" : "lacks its closing }");
    size_t n = strcspn(close + 1, ",");
    char suffix[44];
    snprintf(suffix, sizeof(suffix), "%.*s", (int)n, close + 1);
    char *rest = text_trim(suffix);
    struct modifiers modifiers;
    int r = event_cut_modifiers(rest, &modifiers, parser->error);
    if (r < 0)
        return r;
    if (modifiers.side)
        return error_set(parser->error, ERROR_EVENT,
                         "G and H cannot follow a group; put them after each of its events");
    if (*rest)
        return error_set(parser->error, ERROR_EVENT,
                         "'%s' follows a group, where only a comma or modifiers such as :u can",
                         rest);
    const char *inside = open + 1;
    *at = close + 1 + n;
    return parse_items(parser, &inside, modifiers.mode ?: mode, ++parser->bundles);
}

static int parse_list(struct parser *parser, const char *at, enum event_mode mode)
{
    for (;; at++) {
        int r = parse_items(parser, &at, mode, 0);
        if (r == 0 && *at == '}')
            return error_set(parser->error, ERROR_EVENT, "'%.40s' closes no group; add its {", at);
        if (r == 0 && *at == '{')
            r = parse_group(parser, &at, mode);
        if (r < 0 || !*at)
            return r;
    }
}

static int list_init(struct event_list *list, struct error *error)
{
    *list = (struct event_list){
        .events = malloc(EVENTS_MAX * sizeof(*list->events)),
        .metrics = malloc(METRICS_MAX * sizeof(*list->metrics)),
    };
    return list->events && list->metrics ? 0 : error_memory(error);
}

static void *shrink(void *array, size_t size)
{
    return realloc(array, MAX(size, 1)) ?: array;
}

int event_list_parse(const char *text, enum event_mode mode, const struct sets *sets,
                     struct event_list *list, struct error *error)
{
    CLEANUP(tables_free) struct tables tables = {0};
    return event_list_parse_with(&tables, text, mode, sets, list, error);
}

int event_list_parse_with(struct tables *tables, const char *text, enum event_mode mode,
                          const struct sets *sets, struct event_list *list, struct error *error)
{
    /* As records and the saved state will have it, so that names and limits hold there too. */
    AUTO_BUFFER struct buffer valid = {0};
    const char *marked = skip_prefix(text, LIST_FOR_ANY_MACHINE);
    text_add_utf8(&valid, marked ?: text);
    text = buffer_text(&valid);
    if (valid.failed)
        return error_memory(error);
    if (strlen(text) > EVENT_LIST_MAX)
        return error_set(error, ERROR_EVENT,
                         "the event list is longer than %d bytes; split it over several watches",
                         EVENT_LIST_MAX);
    CLEANUP(event_list_free) struct event_list parsed;
    struct parser parser = {&parsed, sets, error, marked != NULL, 0};
    int r = list_init(&parsed, error);
    parsed.tables = *tables;
    r = r ?: parse_list(&parser, text, mode) ?: event_list_add_ipc(&parsed, error);
    *tables = parsed.tables;
    parsed.tables = (struct tables){0};
    if (r < 0)
        return r;
    json_decref(TAKE(parsed.table_metrics));
    buffer_text(&parsed.definitions);
    if (parsed.definitions.failed)
        return error_memory(error);
    parsed.events = shrink(parsed.events, parsed.n * sizeof(*parsed.events));
    parsed.metrics = shrink(parsed.metrics, parsed.n_metrics * sizeof(*parsed.metrics));
    *list = parsed;
    parsed = (struct event_list){0};
    return 0;
}

void event_list_free(struct event_list *list)
{
    for (size_t i = 0; i < list->n; i++)
        event_clear(&list->events[i]);
    for (size_t i = 0; i < list->n_metrics; i++)
        metric_clear(&list->metrics[i]);
    free(list->events);
    free(list->metrics);
    buffer_free(&list->definitions);
    json_decref(list->faults);
    tables_free(&list->tables);
    json_decref(list->table_metrics);
    *list = (struct event_list){0};
}

int event_list_check_logged(const struct event_list *list, struct error *error)
{
    if (list->n <= LOGGED_EVENTS_MAX)
        return 0;
    return error_set(error, ERROR_EVENT,
                     "the list has %zu events, and a job's or one for the daemon's log may have "
                     "%d; split it over several watches",
                     list->n, LOGGED_EVENTS_MAX);
}

int event_sets_check(const struct sets *sets, json_t *faults, struct error *error)
{
    int r = 0;
    for (const struct event_set *set = sets->items; r >= 0 && set < sets->items + sets->n; set++) {
        CLEANUP(event_list_free) struct event_list list = {0};
        if (set->from_site && (r = list_init(&list, error)) == 0)
            r = set->is_name ? event_list_add(&list, set->name, MODE_ALL, sets, false, error)
                             : event_list_add_set(&list, set, MODE_ALL, sets, error);
        json_array_extend(faults, list.faults);
    }
    return MIN(r, 0);
}
