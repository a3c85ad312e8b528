/* Reads one file of sets. Each section is built whole, and then kept if it is the best so far. */
#include <fnmatch.h>
#include <stdio.h>
#include <strings.h>

#include "pmu/event.h"
#include "pmu/sets.h"
#include "util/statements.h"
#include "util/text.h"

enum fit {
    FITS_NOT,
    FITS_ANY,
    FITS_THIS,
};

struct parser {
    struct sets *sets;
    const char *origin;
    bool from_site;
    enum fit file_fit;
    enum fit fit;
    unsigned line; /* where the section began */
    struct event_set section;
    bool incomplete; /* it includes a set that may lack here the names that its formulas use */
    struct formula_step step; /* what resolve() last meant */
    struct formula input;
};

static void *append(void *array, size_t *n, size_t size)
{
    char *items = reallocarray(*(void **)array, *n + 1, size);
    if (!items)
        return NULL;
    *(void **)array = items;
    return memset(items + (*n)++ * size, 0, size);
}

static int check_label(const char *name, struct error *error)
{
    if (formula_is_name(name) && strlen(name) <= SET_LABEL_MAX)
        return 0;
    return error_set(error, ERROR_EVENT,
                     "'%.80s' cannot be a name; use a letter and then up to %d letters, digits, "
                     "and _ . or -, other than 'seconds'",
                     name, SET_LABEL_MAX - 1);
}

/* Finds the entry of that name, or makes one that is for no CPU. */
static int enter(struct parser *parser, const char *name, bool is_name, struct event_set **result,
                 struct error *error)
{
    struct sets *sets = parser->sets;
    *result = sets_find(sets, name, is_name);
    if (*result)
        return 0;
    if (sets->n == SETS_MAX)
        return error_set(error, ERROR_TOO_LARGE, "there may be %d sets and names", SETS_MAX);
    AUTO_FREE char *copy = strdup(name);
    *result = copy ? append(&sets->items, &sets->n, sizeof(**result)) : NULL;
    if (!*result)
        return error_memory(error);
    **result = (struct event_set){.name = TAKE(copy), .is_name = is_name};
    return 0;
}

/* Swaps the candidate with the entry of its name, if it is better. */
static int offer(struct parser *parser, struct event_set *candidate, struct error *error)
{
    struct event_set *held;
    int r = enter(parser, candidate->name, candidate->is_name, &held, error);
    if (!held)
        return r;
    candidate->from_site = parser->from_site;
    candidate->rank = parser->fit == FITS_NOT ? 0 : (int)parser->fit + 2 * parser->from_site;
    if (candidate->rank > held->rank) {
        if (!(candidate->origin = strdup(parser->origin)))
            return error_memory(error);
        struct event_set beaten = *held;
        *held = *candidate;
        *candidate = beaten;
    }
    held->description = held->description ?: TAKE(candidate->description);
    return 0;
}

static bool in_names(const struct parser *parser)
{
    return strcasecmp(parser->section.name, "names") == 0;
}

static int offer_name(struct parser *parser, struct set_event *event, struct error *error)
{
    CLEANUP(event_set_clear)
    struct event_set name = {.name = strdup(event->name), .is_name = true};
    if (!name.name || !append(&name.events, &name.n_events, sizeof(*event)))
        return error_memory(error);
    *name.events = (struct set_event){TAKE(event->name), TAKE(event->spelling), event->line};
    return offer(parser, &name, error);
}

static int end_section(struct parser *parser, struct error *error)
{
    struct event_set *section = &parser->section;
    int r = 0;
    if (section->name && in_names(parser))
        for (size_t i = 0; r == 0 && i < section->n_events; i++)
            r = offer_name(parser, &section->events[i], error);
    else if (section->name && section->n_events == 0)
        r = error_set(error, ERROR_EVENT, "[%s] on line %u has no event; add one, or remove it",
                      section->name, parser->line);
    else if (section->name)
        r = offer(parser, section, error);
    event_set_clear(section);
    return r;
}

static int begin_section(struct parser *parser, char *statement, unsigned line, struct error *error)
{
    char *end = statement + strlen(statement) - 1;
    if (*end != ']')
        return error_set(error, ERROR_EVENT, "a section's name is closed by ], as in [flops]");
    *end = '\0';
    const char *name = text_trim(statement + 1);
    int r = end_section(parser, error) ?: check_label(name, error);
    if (r < 0)
        return r;
    parser->fit = parser->file_fit;
    parser->line = line;
    parser->incomplete = false;
    parser->section.name = strdup(name);
    return parser->section.name ? 0 : error_memory(error);
}

/* perf's tables use regular expressions, and leave out the stepping. */
static bool can_match(const char *pattern)
{
    size_t dashes = 0;
    for (const char *c = pattern; *c; c++)
        dashes += *c == '-';
    bool lacks_stepping =
        dashes == 2 && !strchr(pattern, '*') && strncasecmp(pattern, "ARM", 3) != 0;
    return !lacks_stepping && !strpbrk(pattern, "\"'()|{}+;");
}

static int read_cpus(struct parser *parser, char *patterns, struct error *error)
{
    if (!*patterns)
        return error_set(error, ERROR_EVENT, "cpus needs a pattern, such as %s or *",
                         parser->sets->cpu.text);
    enum fit fit = FITS_NOT;
    for (char *pattern; (pattern = strsep(&patterns, ", \t"));) {
        if (!can_match(pattern))
            return error_set(
                error, ERROR_EVENT,
                "'%.80s' can match no CPU; write a whole id such as %s, with no quotes, "
                "and *, ? or [...] where it may vary",
                pattern, parser->sets->cpu.text);
        if (fnmatch(pattern, parser->sets->cpu.text, FNM_CASEFOLD) == 0 ||
            fnmatch(pattern, parser->sets->cpu.detailed, FNM_CASEFOLD) == 0)
            fit = MAX(fit, streq(pattern, "*") ? FITS_ANY : FITS_THIS);
    }
    *(parser->section.name ? &parser->fit : &parser->file_fit) = fit;
    return 0;
}

static const struct formula *meaning_of(struct parser *parser, const char *name)
{
    const struct event_set *set = &parser->section;
    for (size_t i = 0; i < set->n_events; i++) {
        parser->step = (struct formula_step){.op = STEP_INPUT, .input = (unsigned)i};
        parser->input = (struct formula){.n = 1, .steps = &parser->step};
        if (streq(set->events[i].name, name))
            return &parser->input;
    }
    for (size_t i = 0; i < set->n_metrics; i++)
        if (streq(set->metrics[i].name, name))
            return &set->metrics[i].formula;
    return NULL;
}

static int resolve(const char *name, void *context, const struct formula **meaning,
                   struct error *error)
{
    struct parser *parser = context;
    const struct event_set *set = &parser->section;
    if ((*meaning = meaning_of(parser, name)))
        return 0;
    struct suggestions nearest = {.typed = name};
    for (size_t i = 0; i < set->n_events; i++)
        suggestions_offer(&nearest, set->events[i].name);
    for (size_t i = 0; i < set->n_metrics; i++)
        suggestions_offer(&nearest, set->metrics[i].name);
    suggestions_offer(&nearest, "seconds");
    const char *otherwise =
        strchr(name, '-') ? "; to subtract, put blanks round the minus" : "; define it first";
    return error_set(error, ERROR_EVENT, "'%.80s' is no event or metric above it in [%s]%s", name,
                     set->name, suggestions_advice(&nearest, otherwise));
}

static int check_new(struct parser *parser, const char *name, struct error *error)
{
    if (meaning_of(parser, name))
        return error_set(error, ERROR_EVENT, "[%s] has '%.80s' already; rename one of them",
                         parser->section.name, name);
    if (parser->section.n_events == EVENTS_MAX || parser->section.n_metrics == METRICS_MAX)
        return error_set(error, ERROR_TOO_LARGE,
                         "a section may have %d events and %d metrics; split it", EVENTS_MAX,
                         METRICS_MAX);
    return 0;
}

static int read_event(struct parser *parser, char *text, unsigned line, struct error *error)
{
    char *spelling = text, *name = text;
    bool named = text[strcspn(text, "=/")] == '=';
    if (named) {
        name = text_trim(strsep(&spelling, "="));
        spelling = text_trim(spelling);
    }
    if (!*spelling || (!named && (in_names(parser) || strchr(text, '|'))))
        return error_set(error, ERROR_EVENT, "write 'event NAME = SPELLING'");
    int r = (named ? check_label(name, error) : 0) ?: check_new(parser, name, error);
    if (r < 0)
        return r;
    struct event_set *set = &parser->section;
    struct set_event *event = append(&set->events, &set->n_events, sizeof(*event));
    if (event)
        *event = (struct set_event){strdup(name), strdup(spelling), line};
    return event && event->name && event->spelling ? 0 : error_memory(error);
}

static int read_metric(struct parser *parser, char *text, struct error *error)
{
    char *unit = strsep(&text, "="), *name = text_trim(strsep(&unit, "["));
    char *close = unit ? strchr(unit, ']') : NULL;
    if (!text || (unit && (!close || *text_trim(close + 1) || close - unit > SET_LABEL_MAX)))
        return error_set(error, ERROR_EVENT,
                         "write 'metric NAME = FORMULA' or 'metric NAME [UNIT] = FORMULA'");
    if (close)
        *close = '\0';
    text = text_trim(text);
    CLEANUP(metric_clear) struct metric metric = {0};
    int r = check_label(name, error) ?: check_new(parser, name, error)
                ?: formula_parse(text, resolve, parser, &metric.formula, error);
    if (r < 0)
        return parser->incomplete && error->kind == ERROR_EVENT ? 0 : r;
    metric.name = strdup(name);
    metric.unit = strdup(unit ? text_trim(unit) : "");
    metric.text = strdup(text);
    struct event_set *set = &parser->section;
    if (!metric.name || !metric.unit || !metric.text ||
        !append(&set->metrics, &set->n_metrics, sizeof(metric)))
        return error_memory(error);
    set->metrics[set->n_metrics - 1] = metric;
    memset(&metric, 0, sizeof(metric));
    return 0;
}

static int include_event(struct parser *parser, const char *key, const char *spelling,
                         unsigned line, struct error *error)
{
    if (meaning_of(parser, key))
        return 0;
    AUTO_FREE char *text = NULL;
    int n = streq(key, spelling) ? asprintf(&text, "%s", key)
                                 : asprintf(&text, "%s = %s", key, spelling);
    return n < 0 ? error_memory(error) : read_event(parser, text, line, error);
}

/* Adds the events and metrics of another set that the section does not have yet. */
static int read_include(struct parser *parser, const char *name, unsigned line, struct error *error)
{
    const struct event_set *set = sets_find(parser->sets, name, false);
    if (!set)
        return error_set(error, ERROR_EVENT,
                         "there is no set '%.80s' to include; define it first, and leave out the @",
                         name);
    parser->incomplete |= set->rank == 0 || parser->fit == FITS_NOT;
    int r = set->rank == 0 ? include_event(parser, set->name, "none", line, error) : 0;
    for (size_t i = 0; r == 0 && i < set->n_events; i++)
        r = include_event(parser, set->events[i].name, set->events[i].spelling, line, error);
    for (const struct metric *m = set->metrics; r == 0 && m < set->metrics + set->n_metrics; m++) {
        AUTO_FREE char *text = NULL;
        if (!meaning_of(parser, m->name))
            r = asprintf(&text, "%s [%s] = %s", m->name, m->unit, m->text) < 0
                    ? error_memory(error)
                    : read_metric(parser, text, error);
    }
    return r;
}

static int set_description(struct event_set *set, const char *text, struct error *error)
{
    free(set->description);
    set->description = strdup(text);
    return set->description ? 0 : error_memory(error);
}

static int describe_name(struct parser *parser, char *text, struct error *error)
{
    const char *name = text_trim(strsep(&text, "="));
    struct event_set *entry;
    if (!text)
        return error_set(error, ERROR_EVENT, "write 'describe NAME = TEXT'");
    return check_label(name, error) ?: enter(parser, name, true, &entry, error)
               ?: set_description(entry, text_trim(text), error);
}

/* What follows the word, and for a setting its = too; or NULL. */
static char *after(char *statement, const char *word, bool is_setting)
{
    size_t n = strlen(word);
    if (strncasecmp(statement, word, n) != 0)
        return NULL;
    size_t blanks = strspn(statement + n, " \t");
    char *rest = statement + n + blanks;
    return is_setting ? (*rest == '=' ? text_trim(rest + 1) : NULL) : blanks > 0 ? rest : NULL;
}

static int parse_statement(char *statement, unsigned line, void *context, struct error *error)
{
    struct parser *parser = context;
    /* As the saved state will have it, so that names and limits hold there too. */
    AUTO_BUFFER struct buffer valid = {0};
    text_add_utf8(&valid, statement);
    statement = (char *)buffer_text(&valid);
    if (valid.failed)
        return error_memory(error);
    char *rest;
    if (*statement == '[')
        return begin_section(parser, statement, line, error);
    if ((rest = after(statement, "cpus", true)))
        return read_cpus(parser, rest, error);
    if (!parser->section.name)
        return error_set(error, ERROR_EVENT,
                         "'%.80s' is in no set; put a line such as [mine] above it", statement);
    if ((rest = after(statement, "event", false)))
        return read_event(parser, rest, line, error);
    if ((rest = after(statement, "description", true)))
        return set_description(&parser->section, rest, error);
    if (in_names(parser) && (rest = after(statement, "describe", false)))
        return describe_name(parser, rest, error);
    if (!in_names(parser) && (rest = after(statement, "metric", false)))
        return read_metric(parser, rest, error);
    if (!in_names(parser) && (rest = after(statement, "include", false)))
        return read_include(parser, rest, line, error);
    return error_set(error, ERROR_EVENT,
                     "expected 'event ...', '%s ...', 'description = ...' or 'cpus = ...' and "
                     "found '%.80s'",
                     in_names(parser) ? "describe" : "metric", statement);
}

int set_file_parse(struct sets *sets, char *text, size_t size, const char *origin, bool from_site,
                   struct error *error)
{
    struct parser parser = {
        .sets = sets, .origin = origin, .from_site = from_site, .file_fit = FITS_ANY};
    int r = statements_walk(text, size, origin, parse_statement, &parser, error);
    if (r == 0 && (r = end_section(&parser, error)) < 0)
        error_prefix(error, "%s", origin);
    event_set_clear(&parser.section);
    return r;
}
