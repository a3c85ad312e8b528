#include "pmu/event.h"

#include <strings.h>

#include "pmu/family.h"
#include "util/text.h"

static const struct event_family *const families[] = {
    &generic_family,    &cache_family, &raw_family,
    &breakpoint_family, &pfm_family,   &tracepoint_family,
};

static const char *const mode_names[] = {
    [MODE_USER] = "user",
    [MODE_KERNEL] = "kernel",
    [MODE_ALL] = "all",
};

const char *event_mode_name(enum event_mode mode)
{
    return mode_names[mode];
}

int event_mode_parse(const char *text, enum event_mode *mode)
{
    for (enum event_mode m = MODE_USER; m <= MODE_ALL; m++) {
        if (strcasecmp(text, mode_names[m]) == 0) {
            *mode = m;
            return 0;
        }
    }
    return -EINVAL;
}

const char *event_kind_name(enum event_kind kind)
{
    static const char *const names[EVENT_KINDS] = {
        [EVENT_SOFTWARE] = "software",
        [EVENT_HARDWARE] = "hardware",
        [EVENT_TRACEPOINT] = "tracepoint",
        [EVENT_BREAKPOINT] = "breakpoint",
    };
    return names[kind];
}

bool event_code_equal(const struct event_code *a, const struct event_code *b)
{
    return a->type == b->type && a->breakpoint_type == b->breakpoint_type &&
           a->config == b->config && a->config1 == b->config1 && a->config2 == b->config2 &&
           a->mode == b->mode;
}

void catalog_walk(catalog_visitor *visit, void *context)
{
    for (size_t i = 0; i < ARRAY_SIZE(families); i++)
        if (families[i]->list)
            families[i]->list(visit, context);
}

static void offer(const struct catalog_entry *entry, void *suggestions)
{
    suggestions_offer(suggestions, entry->name);
    if (entry->alias)
        suggestions_offer(suggestions, entry->alias);
}

static int unknown_event(const char *name, struct error *error)
{
    struct suggestions nearest = {.typed = name};
    catalog_walk(offer, &nearest);
    AUTO_BUFFER struct buffer advice = {0};
    suggestions_format(&nearest, "; 'hpcctl events' lists the names that this machine knows",
                       &advice);
    return error_set(error, ERROR_EVENT, "unknown event '%s'%s", name, buffer_text(&advice));
}

/* Cuts ":u", ":k", ":uk" or ":u:k" off the end. Returns 0 if there is none. */
static enum event_mode cut_modifiers(char *name)
{
    enum event_mode mode = 0;
    for (char *colon; (colon = strrchr(name, ':')); *colon = '\0') {
        if (!colon[1] || colon[1 + strspn(colon + 1, "uk")])
            break;
        mode |= (strchr(colon, 'u') ? MODE_USER : 0) | (strchr(colon, 'k') ? MODE_KERNEL : 0);
    }
    return mode;
}

static int parse_event(const char *text, enum event_mode mode, struct event *event,
                       struct error *error)
{
    if (!*text)
        return error_set(error, ERROR_EVENT,
                         "the event list has an empty name; remove the stray comma");
    if (strlen(text) > EVENT_NAME_MAX)
        return error_set(error, ERROR_EVENT, "event '%.40s...' is longer than %d bytes", text,
                         EVENT_NAME_MAX);
    if (strpbrk(text, " \t"))
        return error_set(error, ERROR_EVENT, "'%s' holds a space; separate events with commas",
                         text);

    char name[EVENT_NAME_MAX + 1];
    memcpy(name, text, strlen(text) + 1);
    *event = (struct event){.code.mode = cut_modifiers(name) ?: mode};
    int r = 0;
    for (size_t i = 0; r == 0 && i < ARRAY_SIZE(families); i++)
        r = families[i]->parse(name, event, error);
    if (r <= 0)
        return r < 0 ? r : unknown_event(name, error);

    if (event->mode_rule != MODE_OBEYED)
        event->code.mode = MODE_ALL;
    event->name = strdup(text);
    return event->name ? 0 : error_memory(error);
}

static bool has_name(const struct event_list *list, const char *name)
{
    for (size_t i = 0; i < list->n; i++)
        if (streq(list->events[i].name, name))
            return true;
    return false;
}

int event_list_parse(const char *text, enum event_mode mode, struct event_list *list,
                     struct error *error)
{
    if (strlen(text) > EVENT_LIST_MAX)
        return error_set(error, ERROR_EVENT,
                         "the event list is longer than %d bytes; split it over several watches",
                         EVENT_LIST_MAX);
    size_t capacity = 1;
    for (const char *c = text; *c; c++)
        capacity += *c == ',';

    AUTO_FREE char *copy = strdup(text);
    CLEANUP(event_list_free) struct event_list parsed = {0};
    parsed.events = array_new(MIN(capacity, EVENTS_MAX), sizeof(*parsed.events));
    if (!copy || !parsed.events)
        return error_memory(error);

    for (char *rest = copy, *name; (name = strsep(&rest, ","));) {
        name = text_trim(name);
        if (has_name(&parsed, name))
            continue;
        if (parsed.n == EVENTS_MAX)
            return error_set(error, ERROR_EVENT,
                             "the list has more than %d events; split it over several watches",
                             EVENTS_MAX);
        int r = parse_event(name, mode, &parsed.events[parsed.n], error);
        if (r < 0)
            return r;
        parsed.n++;
    }
    *list = parsed;
    parsed = (struct event_list){0};
    return 0;
}

void event_list_free(struct event_list *list)
{
    for (size_t i = 0; i < list->n; i++)
        free(list->events[i].name);
    free(list->events);
    *list = (struct event_list){0};
}
