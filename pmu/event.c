#include "pmu/event.h"

#include <strings.h>

#include "pmu/family.h"
#include "util/text.h"

static const struct event_family *const families[] = {
    &generic_family, &time_family, &cache_family, &raw_family, &breakpoint_family, &terms_family,
    &table_family,   &pfm_family,  &alias_family, &hex_family, &tracepoint_family,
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
        [EVENT_SOFTWARE] = "software",     [EVENT_HARDWARE] = "hardware",
        [EVENT_TRACEPOINT] = "tracepoint", [EVENT_BREAKPOINT] = "breakpoint",
        [EVENT_UNCORE] = "uncore",         [EVENT_OTHER] = "other",
    };
    return names[kind];
}

bool event_code_equal(const struct event_code *a, const struct event_code *b)
{
    return a->type == b->type && a->copy == b->copy && a->breakpoint_type == b->breakpoint_type &&
           a->config == b->config && a->config1 == b->config1 && a->config2 == b->config2 &&
           a->mode == b->mode && a->side == b->side;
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

void catalog_suggest(struct suggestions *nearest)
{
    catalog_walk(offer, nearest);
}

static bool is_made_of(const char *text, const char *letters)
{
    return *text && !text[strspn(text, letters)];
}

/* Cuts off the suffixes that are made of those letters, and collects them. */
static void cut_suffixes(char *name, const char *letters, char cut[EVENT_NAME_MAX + 1])
{
    *cut = '\0';
    for (char *colon; (colon = strrchr(name, ':')) && is_made_of(colon + 1, letters); *colon = '\0')
        strncat(cut, colon + 1, EVENT_NAME_MAX - strlen(cut));
    char *slash = strrchr(name, '/');
    if (slash && slash != strchr(name, '/') && is_made_of(slash + 1, letters)) {
        strncat(cut, slash + 1, EVENT_NAME_MAX - strlen(cut));
        slash[1] = '\0';
    }
}

static enum event_mode event_mode_of(const char *letters)
{
    return (strchr(letters, 'u') ? MODE_USER : 0) | (strchr(letters, 'k') ? MODE_KERNEL : 0);
}

enum event_mode event_cut_mode(char *name)
{
    char cut[EVENT_NAME_MAX + 1];
    cut_suffixes(name, "uk", cut);
    return event_mode_of(cut);
}

/* p, P and b change no count, and every group is as weak as W asks. */
int event_cut_modifiers(char *name, struct modifiers *modifiers, struct error *error)
{
    static const char *const refusals[][2] = {
        {"D", "pins a counter, and hpcd shares the counters out itself"},
        {"e", "takes the PMU for one group, and hpcd shares the counters out itself"},
        {"I", "leaves out the idle task, which no CPU's counters can"},
        {"S", "is for sampling"},
        {"R", "needs sampled latencies, which hpcd does not take"},
    };
    char cut[EVENT_NAME_MAX + 1];
    cut_suffixes(name, MODIFIER_LETTERS, cut);
    bool host = strchr(cut, 'H'), guest = strchr(cut, 'G');
    *modifiers = (struct modifiers){.mode = event_mode_of(cut)};
    if (host != guest)
        modifiers->side = host ? SIDE_HOST : SIDE_GUEST;
    for (const char *c = cut; *c; c++)
        modifiers->precise += *c == 'p' && modifiers->precise < 3;
    if (strchr(cut, 'P'))
        modifiers->precise = PRECISE_MOST;
    for (size_t i = 0; i < ARRAY_SIZE(refusals); i++)
        if (strpbrk(cut, refusals[i][0]))
            return error_set(error, ERROR_EVENT, "the modifier %s %s; leave it out", refusals[i][0],
                             refusals[i][1]);
    if (strchr(cut, 'h') && modifiers->mode != MODE_ALL)
        return error_set(error, ERROR_EVENT,
                         "hpcd counts the hypervisor only with both other modes; write :ukh, or "
                         "leave the h out");
    return 0;
}

int event_parse(const char *text, enum event_mode mode, struct event *event, struct error *error)
{
    *event = (struct event){.scale = 1};
    if (strlen(text) > EVENT_NAME_MAX)
        return error_set(error, ERROR_EVENT, "event '%.40s...' is longer than %d bytes", text,
                         EVENT_NAME_MAX);
    if (strcspn(text, " \t") < strcspn(text, "/"))
        return error_set(error, ERROR_EVENT, "'%s' holds a space; separate events with commas",
                         text);

    char name[EVENT_NAME_MAX + 1];
    memcpy(name, text, strlen(text) + 1);
    enum event_mode given = event_cut_mode(name);
    event->code.mode = given ?: mode;
    int r = 0;
    for (size_t i = 0; r == 0 && i < ARRAY_SIZE(families); i++)
        r = families[i]->parse ? families[i]->parse(name, event, error) : 0;
    if (r == 0) {
        error_set(error, ERROR_EVENT, "unknown event '%s'", name);
        return -ENOMSG;
    }
    if (r < 0)
        return r;

    if (event->kind == EVENT_UNCORE || event->kind == EVENT_OTHER)
        event->mode_rule = MODE_FORCED;
    event->code.mode = event->mode_rule != MODE_OBEYED ? MODE_ALL : given ?: event->code.mode;
    event->name = event->name ?: strdup(text);
    return event->name ? 0 : error_memory(error);
}

void event_clear(struct event *event)
{
    free(TAKE(event->name));
    free(TAKE(event->fixed));
}
