#include "pmu/table_metrics.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>

#include "pmu/constants.h"
#include "util/text.h"
#include "util/units.h"

#define SYMBOLS_MAX 1024
#define METRIC_SET_PREFIX "metric."
#define TSC_EVENT "msr/tsc/"

/* What a name in the tables' formulas stands for: a metric, an event or a constant. */
struct symbol {
    char *name;
    const json_t *entry;    /* a metric's */
    char *spelling;         /* an event's */
    struct formula formula; /* a metric's or a constant's, with symbols for inputs */
    bool begun;             /* a metric that has no formula then is still being parsed */
    unsigned used_by;       /* the number of the last chosen metric that needed it */
    struct metric_key key;
    char *operand;        /* how the set's formulas write it */
    const char *obstacle; /* see find_obstacle() */
};

struct translation {
    const struct sets *sets;
    enum event_mode mode;
    struct event_list *list;
    struct event_list scratch; /* for trying events; it holds the list's tables meanwhile */
    const json_t *parsing;     /* the entry */
    unsigned depth;
    struct formula_step step; /* what resolve() last meant */
    struct formula input;
    unsigned n_chosen;
    size_t n_events;
    struct buffer events, metrics; /* the set's lines */
    size_t n;
    struct symbol symbols[SYMBOLS_MAX];
    const char *operands[SYMBOLS_MAX];
};

/* The nearest thing that a set may have as a name: cpu/A,cmask=1/ gives cpu.A.cmask_1. */
static struct metric_key key_of(const char *prefix, const char *name, const char *suffix)
{
    struct metric_key key;
    snprintf(key.text, sizeof(key.text), "%s%s%s%s",
             *prefix || isalpha((unsigned char)*name) ? prefix : "_", name, suffix ? "." : "",
             suffix ?: "");
    for (char *c = key.text; *c; c++)
        if (strchr("@,:", *c))
            *c = c[1] ? '.' : '\0';
        else if (!isalnum((unsigned char)*c) && !strchr(".-", *c))
            *c = '_';
    return key;
}

/* A hybrid CPU has a metric of one name for each type of core. */
static const char *core_type_of(const json_t *entry)
{
    const char *unit = json_get_text(entry, "Unit");
    return skip_prefix(unit, "cpu_") ? unit : NULL;
}

struct metric_key table_metric_key(const json_t *entry)
{
    return key_of("", json_get_text(entry, "MetricName"), core_type_of(entry));
}

static struct metric_key in_lower_case(const char *text)
{
    struct metric_key key = {""};
    for (size_t i = 0; i < SET_LABEL_MAX && text[i]; i++)
        key.text[i] = (char)tolower((unsigned char)text[i]);
    return key;
}

json_t *table_metric_find(const json_t *entries, const char *key)
{
    return json_object_get(entries, in_lower_case(key).text);
}

static int add_once(json_t *entries, json_t *entry)
{
    struct metric_key key = in_lower_case(table_metric_key(entry).text);
    return json_object_get(entries, key.text) ? 0 : json_object_set(entries, key.text, entry);
}

int table_metrics_read(struct tables *tables, json_t **entries, struct error *error)
{
    json_auto_t *all = NULL, *by_key = json_object();
    int r = tables_metrics(tables, &all, error);
    for (size_t i = 0; r == 0 && i < json_array_size(all); i++)
        r = add_once(by_key, json_array_get(all, i)) < 0 ? error_memory(error) : 0;
    if (r == 0)
        *entries = TAKE(by_key);
    return r;
}

json_t *table_metric_groups(json_t *entries)
{
    json_t *groups = json_object(), *entry;
    const char *key;
    json_object_foreach(entries, key, entry) {
        AUTO_FREE char *copy = strdup(json_get_text(entry, "MetricGroup"));
        for (char *rest = copy, *name; (name = strsep(&rest, ";"));) {
            name = text_trim(name);
            if (*name && !json_object_get(groups, name))
                json_object_set_new(groups, name, json_array());
            json_array_append(json_object_get(groups, name), entry);
        }
    }
    return groups;
}

/* Of the metrics with that name, the one for the same type of core as that being parsed. */
static const json_t *find_entry(const struct translation *t, const char *name)
{
    const json_t *entries = t->list->table_metrics;
    return table_metric_find(entries, key_of("", name, core_type_of(t->parsing)).text)
               ?: table_metric_find(entries, key_of("", name, NULL).text);
}

static int enter(struct translation *t, const char *name, const json_t *entry,
                 struct symbol **symbol, struct error *error)
{
    for (*symbol = t->symbols; *symbol < t->symbols + t->n; (*symbol)++)
        if ((*symbol)->entry == entry && (entry || strcasecmp((*symbol)->name, name) == 0))
            return 0;
    if (t->n == SYMBOLS_MAX)
        return error_set(error, ERROR_EVENT,
                         "the formulas have more than %d names in all; ask for fewer metrics",
                         SYMBOLS_MAX);
    t->n++;
    **symbol = (struct symbol){.name = strdup(name),
                               .entry = entry,
                               .key = entry ? table_metric_key(entry)
                                            : key_of("", name + (*name == '#'), NULL)};
    return (*symbol)->name ? 0 : error_memory(error);
}

/* The tables write a slash as @. */
static char *spelling_of(const char *name)
{
    char *spelling = strdup(strcasecmp(name, "TSC") == 0 ? TSC_EVENT : name);
    for (char *at = spelling; at && (at = strchr(at, '@'));)
        *at = '/';
    return spelling;
}

/* The event lasts until the next call. One that is unknown is unavailable. */
static int try_event(struct translation *t, const char *spelling, const struct event **event,
                     struct error *error)
{
    while (t->scratch.n > 0)
        event_clear(&t->scratch.events[--t->scratch.n]);
    t->scratch.n_lookups = 0;
    int r = spelling ? event_list_add(&t->scratch, spelling, MODE_ALL, t->sets, true, error)
                     : error_memory(error);
    *event = t->scratch.events;
    return MIN(r, 0);
}

/* has_event(NAME), source_count(NAME) or strcmp_cpuid_str(ID). */
static int answer(struct translation *t, const char *question, double *value, struct error *error)
{
    char argument[FORMULA_NAME_MAX + 1];
    const char *open = strchr(question, '(');
    snprintf(argument, sizeof(argument), "%.*s", (int)strlen(open) - 2, open + 1);
    if (skip_prefix(question, "strcmp_cpuid_str")) {
        *value = tables_cpu_matches(argument);
        return 0;
    }
    AUTO_FREE char *spelling = spelling_of(argument);
    const struct event *event;
    int r = try_event(t, spelling, &event, error);
    if (r < 0)
        return r;
    bool asks_presence = skip_prefix(question, "has_event");
    *value = !asks_presence || !event->unavailable;
    if (asks_presence || event->unavailable || event->kind != EVENT_UNCORE)
        return 0;
    CLEANUP(pmus_free) struct pmus boxes = {0};
    r = sysfs_find(event->pmu, &boxes);
    *value = (double)boxes.n;
    return r < 0 ? error_system(error, r, "cannot list the PMUs") : 0;
}

/* A constant that the machine does not give becomes an unavailable event, which says so. */
static int define_constant(struct translation *t, struct symbol *symbol, struct error *error)
{
    const struct constant *constant = constant_find(symbol->name);
    if (!constant && *symbol->name == '#')
        return error_set(error, ERROR_EVENT, "hpcd knows no constant '%.80s'", symbol->name);
    struct formula_step steps[] = {{.op = STEP_NUMBER, .number = constant ? constant->read() : 0},
                                   {.op = STEP_WHOLE_NODE}};
    int r = constant ? 0 : answer(t, symbol->name, &steps[0].number, error);
    if (r < 0)
        return r;
    if (isnan(steps[0].number))
        return (symbol->spelling = strdup(SET_UNKNOWN_CONSTANT)) ? 0 : error_memory(error);
    struct formula formula = {.n = 1 + (constant && constant->whole_node), .steps = steps};
    return formula_copy(&formula, &symbol->formula) < 0 ? error_memory(error) : 0;
}

static formula_resolver resolve;

/* Intel's formula for the frequency adds up the rates of all the threads that are counted. */
static const char *formula_of(const json_t *entry)
{
    const char *formula = json_get_text(entry, "MetricExpr");
    return streq(formula, "tma_info_system_turbo_utilization * TSC / 1e9 / duration_time")
               ? "tma_info_system_turbo_utilization * #system_tsc_freq / 1e9"
               : formula;
}

static int define_metric(struct translation *t, struct symbol *symbol, struct error *error)
{
    if (symbol->begun)
        return error_set(error, ERROR_EVENT, "it is circular, and leads back to '%.80s'",
                         symbol->name);
    if (t->depth > METRIC_REFERENCES_MAX)
        return error_set(error, ERROR_EVENT, "metrics may refer to each other only %d deep",
                         METRIC_REFERENCES_MAX);
    const json_t *outer = t->parsing;
    symbol->begun = true;
    t->parsing = symbol->entry;
    t->depth++;
    int r = formula_parse_perf(formula_of(symbol->entry), resolve, t, &symbol->formula, error);
    t->depth--;
    /* After a failure it stays at the entry that is at fault. */
    t->parsing = r < 0 ? t->parsing : outer;
    return r;
}

static int define(struct translation *t, struct symbol *symbol, struct error *error)
{
    if (symbol->formula.n > 0 || symbol->spelling)
        return 0;
    if (symbol->entry)
        return define_metric(t, symbol, error);
    if (strpbrk(symbol->name, "#("))
        return define_constant(t, symbol, error);
    AUTO_FREE char *spelling = spelling_of(symbol->name);
    if (!spelling)
        return error_memory(error);
    /* Whoever is kept to user mode may not open the msr PMU, and the TSC's rate is constant. */
    if (t->mode == MODE_USER && streq(spelling, TSC_EVENT))
        return formula_parse_perf("task\\-clock * (#system_tsc_freq / 1e9)", resolve, t,
                                  &symbol->formula, error);
    symbol->spelling = TAKE(spelling);
    return 0;
}

static int resolve(const char *name, void *context, const struct formula **meaning,
                   struct error *error)
{
    struct translation *t = context;
    struct symbol *symbol;
    int r = enter(t, name, find_entry(t, name), &symbol, error) ?: define(t, symbol, error);
    if (r < 0)
        return r;
    t->step = (struct formula_step){.op = STEP_INPUT, .input = (unsigned)(symbol - t->symbols)};
    t->input = (struct formula){.n = 1, .steps = &t->step};
    /* A constant, and a metric that is a mere number or another name, stand for themselves. */
    bool plain = symbol->entry ? symbol->formula.n == 1 : symbol->formula.n > 0;
    *meaning = plain ? &symbol->formula : &t->input;
    return 0;
}

/* It is true of most, and costs far less than to encode the event. */
static bool is_surely_unscaled(const struct translation *t, const char *spelling)
{
    const struct tables *tables = &t->scratch.tables;
    const struct table_entry *entry = tables_find(tables, TABLE_EVENT, spelling, NULL);
    return entry && strchr(spelling, '.') && entry->unit.n == 0 && entry->standard.n == 0 &&
           !memmem(entry->whole.text, entry->whole.n, "ScaleUnit", strlen("ScaleUnit")) &&
           !sets_find(t->sets, spelling, true);
}

/* The tables' formulas are for raw counts and seconds, and a set's for counts times their scale. */
static int write_event(struct translation *t, struct symbol *symbol, struct error *error)
{
    const struct event *event = &(struct event){.scale = 1};
    int r =
        is_surely_unscaled(t, symbol->spelling) ? 0 : try_event(t, symbol->spelling, &event, error);
    if (r < 0)
        return r;
    if (++t->n_events >= EVENTS_MAX)
        return error_set(error, ERROR_EVENT,
                         "with it, the metrics need %d events or more; ask for fewer", EVENTS_MAX);
    buffer_printf(&t->events, "event %s = %s\n", symbol->key.text, symbol->spelling);
    double divisor = event->time ? 1e9 : event->scale;
    if (divisor != 1 && asprintf(&symbol->operand, "(%s / %.17g)", symbol->key.text, divisor) < 0) {
        symbol->operand = NULL;
        return error_memory(error);
    }
    return 0;
}

/* Writes the events that the formula needs, and a `let` for each metric, after those of its own. */
/* NOLINTNEXTLINE(misc-no-recursion): no symbol is visited twice */
static int write_needs(struct translation *t, const struct formula *formula, struct buffer *lets,
                       struct error *error)
{
    FORMULA_FOREACH_INPUT(step, formula) {
        struct symbol *symbol = &t->symbols[step->input];
        if (symbol->used_by == t->n_chosen)
            continue;
        int r = symbol->entry     ? write_needs(t, &symbol->formula, lets, error)
                : symbol->used_by ? 0
                                  : write_event(t, symbol, error);
        if (r < 0)
            return r;
        symbol->used_by = t->n_chosen;
        t->operands[step->input] = symbol->operand ?: symbol->key.text;
        if (symbol->entry) {
            buffer_printf(lets, "let %s = ", symbol->key.text);
            formula_write(&symbol->formula, t->operands, lets);
            buffer_add_text(lets, "; ");
        }
    }
    return 0;
}

/* A ScaleUnit is a factor and a unit in one: "100%", "6.1e-5MiB". */
static double read_scale(const json_t *entry, struct label *unit)
{
    const char *text = json_get_text(entry, "ScaleUnit");
    char *rest;
    double scale = strtod(text, &rest);
    *unit = label_printf("%s", rest + strspn(rest, " "));
    for (char *c = unit->text; *c; c++)
        if (!isascii(*c) || !isprint(*c) || strchr("]=;'\"", *c) ||
            (*c == '#' && c > unit->text && c[-1] == ' '))
            *c = '_';
    return rest == text ? 1 : scale;
}

static int resolve_any(UNUSED const char *name, UNUSED void *context,
                       const struct formula **meaning, UNUSED struct error *error)
{
    static struct formula_step step = {.op = STEP_SECONDS};
    static const struct formula any = {.n = 1, .steps = &step};
    *meaning = &any;
    return 0;
}

static int write_metric(struct translation *t, const json_t *entry, struct error *error)
{
    AUTO_BUFFER struct buffer text = {0};
    struct symbol *symbol;
    t->n_chosen++;
    t->parsing = entry;
    int r = enter(t, json_get_text(entry, "MetricName"), entry, &symbol, error) ?: define(t, symbol, error) ?: write_needs(t, &symbol->formula, &text, error);
    if (r < 0)
        return r;
    struct label unit;
    double scale = read_scale(entry, &unit);
    if (scale != 1)
        buffer_printf(&text, "%.15g * (", scale);
    formula_write(&symbol->formula, t->operands, &text);
    buffer_add_text(&text, scale != 1 ? ")" : "");
    buffer_printf(&t->metrics, "metric %s [%s] = %s\n", symbol->key.text, unit.text,
                  buffer_text(&text));
    /* The set's parser would find a formula that is past a limit too, but not name its metric. */
    CLEANUP(formula_free) struct formula whole = {0};
    return text.failed ? error_memory(error)
                       : formula_parse(buffer_text(&text), resolve_any, NULL, &whole, error);
}

static void translation_free(struct translation **pointer)
{
    struct translation *t = *pointer;
    if (!t)
        return;
    for (struct symbol *symbol = t->symbols; symbol < t->symbols + t->n; symbol++) {
        free(symbol->name);
        free(symbol->spelling);
        free(symbol->operand);
        formula_free(&symbol->formula);
    }
    t->list->tables = t->scratch.tables;
    t->scratch.tables = (struct tables){0};
    event_list_free(&t->scratch);
    buffer_free(&t->events);
    buffer_free(&t->metrics);
    free(t);
}

static struct translation *translation_new(struct event_list *list, enum event_mode mode,
                                           const struct sets *sets)
{
    CLEANUP(translation_free) struct translation *t = calloc(1, sizeof(*t));
    if (!t)
        return NULL;
    t->sets = sets;
    t->mode = mode;
    t->list = list;
    t->scratch = (struct event_list){.events = array_new(EVENTS_MAX, sizeof(struct event)),
                                     .tables = list->tables,
                                     .in_tables = true};
    return t->scratch.events ? TAKE(t) : NULL;
}

/* Gives one set, called `title`, with the metrics that are `chosen` among the entries. */
static int translate(struct event_list *list, json_t *chosen, const char *title,
                     enum event_mode mode, const struct sets *sets, struct sets **result,
                     struct error *error)
{
    CLEANUP(translation_free) struct translation *t = translation_new(list, mode, sets);
    if (!t)
        return error_memory(error);
    buffer_printf(&t->events, "[%s]\n", title);
    const char *key;
    json_t *entry;
    json_object_foreach(chosen, key, entry) {
        int r = write_metric(t, entry, error);
        if (r < 0 && t->parsing != entry)
            error_prefix(error, "in '%.80s', which it uses",
                         json_get_text(t->parsing, "MetricName"));
        if (r < 0) {
            error_prefix(error, "the tables' metric '%.80s'", json_get_text(entry, "MetricName"));
            return r;
        }
    }
    /* A set must count something, even if its metrics are constant on this machine. */
    buffer_printf(&t->events, "%s%s", t->n_events == 0 ? "event task-clock\n" : "",
                  buffer_text(&t->metrics));
    const char *text = buffer_text(&t->events);
    return t->events.failed || t->metrics.failed ? error_memory(error)
                                                 : sets_restore(text, result, error);
}

/* NOLINTNEXTLINE(misc-no-recursion): no symbol is visited twice */
static const char *find_obstacle(struct translation *t, struct symbol *symbol,
                                 event_obstacle *obstacle_of, void *context)
{
    if (symbol->used_by)
        return symbol->obstacle;
    symbol->used_by = 1;
    const struct event *event;
    struct error ignored;
    if (symbol->spelling)
        return symbol->obstacle = try_event(t, symbol->spelling, &event, &ignored) == 0
                                      ? obstacle_of(event, context)
                                      : NULL;
    FORMULA_FOREACH_INPUT(step, &symbol->formula)
        if (!symbol->obstacle)
            symbol->obstacle = find_obstacle(t, &t->symbols[step->input], obstacle_of, context);
    return symbol->obstacle;
}

json_t *table_metrics_obstacles(struct tables *tables, json_t *entries, enum event_mode mode,
                                const struct sets *sets, event_obstacle *obstacle_of, void *context)
{
    struct event_list list = {.tables = *tables, .table_metrics = entries};
    struct translation *t = translation_new(&list, mode, sets);
    json_t *obstacles = json_object(), *entry;
    const char *key;
    json_object_foreach(t ? entries : NULL, key, entry) {
        struct symbol *symbol;
        struct error ignored;
        t->parsing = entry;
        if (enter(t, json_get_text(entry, "MetricName"), entry, &symbol, &ignored) < 0 ||
            define(t, symbol, &ignored) < 0)
            continue;
        if (find_obstacle(t, symbol, obstacle_of, context))
            json_object_set_new(obstacles, symbol->key.text, json_string(symbol->obstacle));
        else if (symbol->formula.n == 1 && symbol->formula.steps->op == STEP_NUMBER)
            json_object_set(obstacles, symbol->key.text, json_null());
    }
    translation_free(&t);
    *tables = list.tables;
    return obstacles;
}

/* As in perf, a name means both the metric and the groups that have it in any letter case. */
static json_t *choose(json_t *entries, json_t *groups, const char *name)
{
    json_t *item, *chosen = json_object();
    const char *key;
    json_object_foreach(entries, key, item)
        if (strcasecmp(json_get_text(item, "MetricName"), name) == 0 || strcasecmp(key, name) == 0)
            add_once(chosen, item);
    json_object_foreach(groups, key, item)
        for (size_t i = 0; strcasecmp(key, name) == 0 && i < json_array_size(item); i++)
            add_once(chosen, json_array_get(item, i));
    return chosen;
}

static const struct event_set *find_set(const struct sets *sets, const char *name)
{
    const struct event_set *found = sets_find(sets, name, false);
    for (size_t i = 0; sets && !found && i < sets->n; i++)
        for (size_t m = 0; m < sets->items[i].n_metrics; m++)
            if (strcasecmp(sets->items[i].metrics[m].name, name) == 0)
                found = &sets->items[i];
    return found;
}

static int unknown_metric(const char *name, json_t *entries, json_t *groups, struct error *error)
{
    struct suggestions nearest = {.typed = name};
    const char *key;
    json_t *item;
    json_object_foreach(entries, key, item)
        suggestions_offer(&nearest, json_get_text(item, "MetricName"));
    json_object_foreach(groups, key, item)
        suggestions_offer(&nearest, key);
    return error_set(
        error, ERROR_EVENT, "unknown metric or group '%.80s'%s", name,
        suggestions_advice(&nearest, json_object_size(entries) > 0
                                         ? "; 'hpcctl events metric:' lists those of this CPU"
                                         : "; no table of metrics is installed for this CPU, and "
                                           "'hpcctl events @' lists the sets, which need none"));
}

int event_list_add_metrics(struct event_list *list, const char *name, enum event_mode mode,
                           const struct sets *sets, struct error *error)
{
    struct metric_key title = in_lower_case(key_of(METRIC_SET_PREFIX, name, NULL).text);
    const struct event_set *set = sets_find(sets, title.text, false);
    if (set)
        return event_list_add_set(list, set, mode, sets, error);

    int r =
        list->table_metrics ? 0 : table_metrics_read(&list->tables, &list->table_metrics, error);
    if (r < 0)
        return r;
    json_t *entries = list->table_metrics;
    json_auto_t *groups = table_metric_groups(entries), *chosen = choose(entries, groups, name);
    if (json_object_size(chosen) > METRICS_MAX)
        return error_set(error, ERROR_EVENT,
                         "the group '%.80s' has more than %d metrics; name some of them", name,
                         METRICS_MAX);
    AUTO_SETS struct sets *made = NULL;
    if (json_object_size(chosen) > 0 &&
        (r = translate(list, chosen, title.text, mode, sets, &made, error)) < 0)
        return r;
    set = made ? made->items : find_set(sets, name);
    if (!set)
        return unknown_metric(name, entries, groups, error);
    /* It is saved under the name that is looked for first. */
    struct event_set renamed = *set;
    renamed.name = title.text;
    size_t first = list->n_metrics;
    list->in_tables = made;
    r = event_list_add_set(list, &renamed, mode, sets, error);
    list->in_tables = false;
    for (size_t i = first; i < list->n_metrics; i++)
        list->metrics[i].from_tables = made;
    return r;
}
