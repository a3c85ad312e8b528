#include "pmu/terms.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>

#include "util/text.h"

static uint64_t *register_of(struct event_code *code, const char *name, size_t length)
{
    static const char *const names[] = {"config", "config1", "config2"};
    uint64_t *const registers[] = {&code->config, &code->config1, &code->config2};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (strlen(names[i]) == length && strncmp(names[i], name, length) == 0)
            return registers[i];
    return NULL;
}

static int read_value(const char *key, const char *text, uint64_t *value, struct error *error)
{
    bool hex = strncasecmp(text, "0x", 2) == 0;
    const char *digits = text + (hex ? 2 : 0);
    errno = 0;
    *value = strtoull(digits, NULL, hex ? 16 : 10);
    if (errno == 0 && *digits &&
        !digits[strspn(digits, hex ? "0123456789abcdefABCDEF" : "0123456789")])
        return 0;
    return error_set(error, ERROR_EVENT,
                     "%s=%s is not a 64-bit number; write it in decimal, or in hex after 0x", key,
                     text);
}

/* A format such as config:0-7,32-35 takes the value's bits from the lowest up. */
static int deposit(struct terms *terms, const char *key, const char *format, uint64_t value,
                   struct error *error)
{
    size_t length = strcspn(format, ":");
    uint64_t *target = register_of(&terms->event->code, format, length);
    struct cpuset bits;
    if (!target || !format[length] || cpuset_parse(format + length + 1, &bits) < 0 ||
        cpuset_next(&bits, 63) >= 0)
        return error_set(error, ERROR_EVENT, "hpcd cannot set '%s', which is %s; leave it out", key,
                         format);
    size_t width = cpuset_count(&bits);
    if (width < 64 && value >> width)
        return error_set(error, ERROR_EVENT, "%s=%#jx is too large; the most is %#jx", key,
                         (uintmax_t)value, (uintmax_t)((UINT64_C(1) << width) - 1));
    CPUSET_FOREACH(bit, &bits) {
        *target = (*target & ~(UINT64_C(1) << bit)) | (value & 1) << bit;
        value >>= 1;
    }
    terms->any = true;
    return 0;
}

static void offer(const char *name, void *suggestions)
{
    suggestions_offer(suggestions, name);
}

static void add_name(const char *name, void *out)
{
    buffer_printf(out, "%s, ", name);
}

static int unknown_term(const struct terms *terms, const char *key, bool has_value,
                        struct error *error)
{
    struct suggestions nearest = {.typed = key};
    /* A name with a dot is a vendor's, which the caller looks for next. */
    if (!strchr(key, '.'))
        sysfs_walk(terms->pmu, "format", offer, &nearest);
    if (!strchr(key, '.') && !has_value)
        sysfs_walk(terms->pmu, "events", offer, &nearest);
    AUTO_BUFFER struct buffer known = {0};
    buffer_add_text(&known, has_value ? "; it takes " : "; 'hpcctl events' lists its events");
    if (has_value) {
        sysfs_walk(terms->pmu, "format", add_name, &known);
        buffer_add_text(&known, "config, config1, config2 and name");
    }
    int r = error_set(error, ERROR_EVENT, "%s has no %s '%s'%s", terms->pmu->name,
                      has_value ? "term" : "event", key,
                      suggestions_advice(&nearest, buffer_text(&known)));
    return has_value ? r : -ENOENT;
}

static int set_name(struct event *event, char *name, struct error *error)
{
    size_t n = name ? strlen(name) : 0;
    if (n >= 2 && strchr("'\"", *name) && name[n - 1] == *name) {
        name[n - 1] = '\0';
        name++;
    }
    if (!name || !*name || event->name)
        return error_set(error, ERROR_EVENT, "give one name, as in name=LOADS");
    event->name = strdup(name);
    return event->name ? 0 : error_memory(error);
}

/* Returns 1 for a word that may be an alias. */
static int apply_term(struct terms *terms, char *term, struct error *error)
{
    char *text = term, *key = text_trim(strsep(&text, "="));
    text = text ? text_trim(text) : NULL;
    if (!*key)
        return error_set(error, ERROR_EVENT, "a term is empty; remove the stray comma");
    if (streq(key, "name"))
        return set_name(terms->event, text, error);
    if (streq(key, "period") && text) /* for sampling; perf stat passes over it too */
        return 0;
    if (streq(key, "fixed") && !text && terms->takes_fixed) {
        terms->fixed = terms->any = true;
        return 0;
    }

    uint64_t value = 1, *whole = register_of(&terms->event->code, key, strlen(key));
    AUTO_BUFFER struct buffer file = {0};
    const char *format = terms->pmu && !whole ? sysfs_read(terms->pmu, "format", key, &file) : NULL;
    if (terms->pmu && text && !whole && !format)
        return unknown_term(terms, key, true, error);
    int r = text || whole ? read_value(key, text ?: "", &value, error) : 0;
    if (r == 0 && whole) {
        *whole |= value;
        terms->whole = terms->any = true;
    }
    if (r < 0 || whole)
        return r;
    if (!terms->pmu) {
        terms->unknown = terms->any = true;
        return 0;
    }
    return format ? deposit(terms, key, format, value, error) : 1;
}

static const char *read_note(const struct terms *terms, const char *alias, const char *suffix,
                             struct buffer *file)
{
    char name[EVENT_NAME_MAX + 16];
    snprintf(name, sizeof(name), "%s.%s", alias, suffix);
    return sysfs_read(terms->pmu, "events", name, file);
}

static void apply_notes(struct terms *terms, const char *alias)
{
    struct event *event = terms->event;
    AUTO_BUFFER struct buffer file = {0};
    double scale = strtod(read_note(terms, alias, "scale", &file) ?: "1", NULL);
    if (isfinite(scale) && scale > 0)
        event->scale = scale;
    else
        event->unavailable = "its scale in sysfs is not a number above 0";
    snprintf(event->unit, sizeof(event->unit), "%s", read_note(terms, alias, "unit", &file) ?: "");
    if (streq(read_note(terms, alias, "snapshot", &file) ?: "", "1"))
        event->unavailable = "it is a level, and hpcd adds up counts";
}

bool terms_give(const char *text, const char *key, size_t length)
{
    for (; text; text = strchr(text, ',')) {
        text += strspn(text, ", \t");
        if (strncmp(text, key, length) == 0 && text[length + strspn(text + length, " \t")] == '=')
            return true;
    }
    return false;
}

static int apply_alias(struct terms *terms, char *alias, const char *text, struct error *error)
{
    AUTO_BUFFER struct buffer file = {0};
    const char *meaning = sysfs_read(terms->pmu, "events", alias, &file);
    char lower[EVENT_NAME_MAX + 1] = "";
    for (size_t i = 0; alias[i]; i++)
        lower[i] = (char)tolower((unsigned char)alias[i]);
    if (!meaning && (meaning = sysfs_read(terms->pmu, "events", lower, &file)))
        alias = lower;
    if (!meaning || !strchr(meaning, '=')) /* as in an event's .scale and .unit */
        return unknown_term(terms, alias, false, error);

    for (char *rest = (char *)meaning, *term; (term = strsep(&rest, ","));) {
        size_t length = strcspn(term, "=");
        int r = 0;
        bool open = streq(term + length, "=?");
        if (open && !terms_give(text, term, length))
            snprintf(terms->missing, sizeof(terms->missing), "%.*s", (int)length, term);
        else if (!open)
            r = apply_term(terms, term, error);
        if (r != 0)
            return r < 0 ? r : unknown_term(terms, term, true, error);
    }
    apply_notes(terms, alias);
    return 0;
}

/* Whether a later term sets the same key. */
static bool is_repeated(const char *term, const char *rest)
{
    size_t length = strcspn(term, "=") + 1;
    for (; rest; rest = strchr(rest, ',')) {
        rest += strspn(rest, ", \t");
        if (strncmp(rest, term, length) == 0)
            return true;
    }
    return false;
}

/* Terms go on top of an alias, wherever it stands among them. */
int terms_apply(struct terms *terms, const char *text, struct error *error)
{
    unsigned aliases = 0;
    for (int pass = 0; pass < 2; pass++) {
        char copy[EVENT_NAME_MAX + 1];
        snprintf(copy, sizeof(copy), "%s", text);
        for (char *rest = *text ? copy : NULL, *term; (term = strsep(&rest, ","));) {
            term = text_trim(term);
            if ((strchr(term, '=') != NULL) != pass)
                continue;
            if (pass == 1 && is_repeated(term, rest))
                return error_set(error, ERROR_EVENT, "'%.*s' is set twice; keep one",
                                 (int)strcspn(term, "="), term);
            int r = apply_term(terms, term, error);
            if (r > 0 && aliases++ > 0)
                r = error_set(error, ERROR_EVENT,
                              "'%s' would be a second event; give each its own PMU/.../", term);
            if (r > 0)
                r = apply_alias(terms, term, text, error);
            if (r < 0)
                return r;
        }
    }
    if (*terms->missing)
        return error_set(error, ERROR_EVENT, "it needs a value for '%s'; add %s=N", terms->missing,
                         terms->missing);
    return terms->any ? 0
                      : error_set(error, ERROR_EVENT,
                                  "nothing says what to count; add a term, as in event=0x3c");
}
