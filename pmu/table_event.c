#include "pmu/table_event.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>

#include "pmu/family.h"
#include "pmu/terms.h"
#include "util/text.h"

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."
#define ABSENT_PMU "this machine has no such PMU, or its driver is not loaded"

/* A field that is not 0 gives a term. */
static const char *const term_of_field[][2] = {
    {"UMask", "umask"},       {"CounterMask", "cmask"},     {"EdgeDetect", "edge"},
    {"Invert", "inv"},        {"AnyThread", "any"},         {"Equal", "eq"},
    {"PortMask", "ch_mask"},  {"FCMask", "fc_mask"},        {"NodeType", "type"},
    {"RdWrMask", "rdwrmask"}, {"EnAllCores", "enallcores"}, {"EnAllSlices", "enallslices"},
    {"SliceId", "sliceid"},   {"ThreadMask", "threadmask"},
};

/* Intel's tables give its fixed counters codes that Linux knows by others. */
static const char *const fixed_events[][2] = {
    {"inst_retired.any", "event=0xc0"},
    {"inst_retired.any_p", "event=0xc0"},
    {"cpu_clk_unhalted.ref", "event=0,umask=0x3"},
    {"cpu_clk_unhalted.thread", "event=0x3c"},
    {"cpu_clk_unhalted.core", "event=0x3c"},
    {"cpu_clk_unhalted.thread_any", "event=0x3c,any=1"},
};

static bool is_made_of(const char *text, const char *characters)
{
    return !text[strspn(text, characters)];
}

/* 0 if the field is absent. Of several numbers with commas between them, any will do. */
static int read_number(const json_t *fields, const char *key, uint64_t *number, struct error *error)
{
    const json_t *field = json_object_get(fields, key);
    const char *text = json_string_value(field);
    *number = json_get_u64(fields, key);
    if (!field || (json_is_integer(field) && json_integer_value(field) >= 0))
        return 0;
    char *end = NULL;
    errno = 0;
    if (text && *text >= '0' && *text <= '9')
        *number = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    if (end && errno == 0 && (!*end || *end == ','))
        return 0;
    return error_set(error, ERROR_EVENT,
                     "%s is not a 64-bit number; write it in decimal, or in hex after 0x", key);
}

static int add_code(const json_t *fields, struct buffer *out, struct error *error)
{
    static const char *const codes[][2] = {
        {"ConfigCode", "config"}, {"EventidCode", "eventid"}, {"EventCode", "event"}};
    size_t i = 0;
    while (i < ARRAY_SIZE(codes) - 1 && !json_object_get(fields, codes[i][0]))
        i++;
    /* Only the events of Intel's fixed counters have a mask and no code. */
    if (!json_object_get(fields, codes[i][0]) && !json_object_get(fields, "UMask") &&
        !json_object_get(fields, "Counter"))
        return error_set(error, ERROR_EVENT, "the event has no EventCode; add one");
    uint64_t code, extension;
    int r = read_number(fields, codes[i][0], &code, error)
                ?: read_number(fields, "ExtSel", &extension, error);
    if (r == 0)
        buffer_printf(out, "%s=%#jx", codes[i][1], (uintmax_t)(code | extension << 8));
    return r;
}

static int add_register(const json_t *fields, struct buffer *out, struct error *error)
{
    uint64_t index, value = 0;
    int r = read_number(fields, "MSRIndex", &index, error)
                ?: read_number(fields, "MSRValue", &value, error);
    if (r < 0 || index == 0)
        return r;
    const char *term = index == 0x1a6 || index == 0x1a7 ? "offcore_rsp"
                       : index == 0x3f6                 ? "ldlat"
                       : index == 0x3f7                 ? "frontend"
                                                        : NULL;
    if (!term)
        return error_set(error, ERROR_EVENT,
                         "hpcd knows no term for MSRIndex %#jx; put the term into a Filter instead",
                         (uintmax_t)index);
    buffer_printf(out, ",%s=%#jx", term, (uintmax_t)value);
    return 0;
}

/* Some of Intel's IIO events repeat their port and FC masks above the unit mask, where the kernel
 * has no room for them. */
static uint64_t own_part(const json_t *fields, uint64_t umask)
{
    uint64_t port, fc;
    struct error ignored;
    read_number(fields, "PortMask", &port, &ignored);
    read_number(fields, "FCMask", &fc, &ignored);
    return umask >> 8 == (port << 4 | fc << 16) ? umask & 0xff : umask;
}

static int add_terms(const json_t *fields, const char *name, struct buffer *out,
                     struct error *error)
{
    for (size_t i = 0; i < ARRAY_SIZE(fixed_events); i++)
        if (strcasecmp(name, fixed_events[i][0]) == 0) {
            buffer_add_text(out, fixed_events[i][1]);
            return 0;
        }
    const char *filter = json_get_text(fields, "Filter");
    if (!is_made_of(filter, WORD_CHARACTERS ",="))
        return error_set(error, ERROR_EVENT, "write the Filter as terms, such as config1=0x33");
    int r = add_code(fields, out, error);
    for (size_t i = 0; r == 0 && i < ARRAY_SIZE(term_of_field); i++) {
        const char *term = term_of_field[i][1];
        uint64_t value;
        r = read_number(fields, term_of_field[i][0], &value, error);
        value = streq(term, "umask") ? own_part(fields, value) : value;
        if (r == 0 && value && !terms_give(filter, term, strlen(term)))
            buffer_printf(out, ",%s=%#jx", term, (uintmax_t)value);
    }
    buffer_printf(out, "%s%s", *filter ? "," : "", filter);
    return r ?: add_register(fields, out, error);
}

static int write_meaning(const json_t *fields, const char *pmu, const char *name,
                         struct table_meaning *meaning, struct error *error)
{
    const char *scale_unit = json_get_text(fields, "ScaleUnit");
    double scale = *scale_unit ? strtod(scale_unit, NULL) : 1;
    if (!isfinite(scale) || scale <= 0 || !is_made_of(scale_unit, WORD_CHARACTERS "+%/ "))
        return error_set(error, ERROR_EVENT,
                         "write the ScaleUnit as a number above 0 and a unit, such as 64Bytes");
    if (!is_made_of(pmu, WORD_CHARACTERS "*"))
        return error_set(error, ERROR_EVENT, "write the Unit as the name of a PMU, such as iMC");
    /* A box is opened once on each socket or die that has it, which is all that PerPkg asks. */
    uint64_t per_package;
    int r = read_number(fields, "PerPkg", &per_package, error);
    if (r == 0 && per_package && skip_prefix(pmu, "cpu"))
        r = error_set(error, ERROR_EVENT,
                      "hpcd cannot count a core's event once a package; remove its PerPkg");
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "%s/", pmu);
    r = r ?: add_terms(fields, name, &text, error);
    buffer_printf(&text, "/ %s", scale_unit);
    if (r == 0 && text.size > EVENT_NAME_MAX)
        r = error_set(error, ERROR_EVENT,
                      "the event's terms are longer than %d bytes; shorten them", EVENT_NAME_MAX);
    snprintf(meaning->text, sizeof(meaning->text), "%s", buffer_text(&text));
    text_trim(meaning->text);
    return r ?: text.failed ? error_memory(error) : 0;
}

static int read_meaning(const struct tables *tables, const struct table_entry *entry,
                        const char *pmu, const char *name, struct table_meaning *meaning,
                        struct error *error)
{
    json_auto_t *fields = NULL;
    int r = tables_read(tables, entry, &fields, error);
    if (r == 0 && (r = write_meaning(fields, pmu, name, meaning, error)) < 0)
        table_entry_blame(entry, error);
    return r;
}

/* The tables are those of the first CPU, which on Arm can be one of several types. */
static void find_pmu(const struct table_entry *entry, const struct pmus *cores,
                     char pmu[PMU_NAME_MAX + 1])
{
    table_entry_pmu(entry, pmu);
    struct cpuset cpus;
    for (size_t i = 0; cores->n > 1 && streq(pmu, "cpu") && i < cores->n; i++)
        if (sysfs_cpus(&cores->items[i], &cpus) == 0 && cpuset_has(&cpus, 0))
            memcpy(pmu, cores->items[i].name, PMU_NAME_MAX + 1);
}

/* Whether the user's name for a PMU is for that of an entry, or for some of its boxes. */
static bool is_meant(const char *typed, const char *pmu, const struct pmus *cores)
{
    if (!*typed || fnmatch(pmu, typed, 0) == 0)
        return true;
    if (means_any_core(typed))
        return streq(pmu, "cpu") || pmus_index(cores, pmu) >= 0;
    if (streq(pmu, "cpu"))
        return pmus_index(cores, typed) >= 0;
    pmu = skip_prefix(pmu, "uncore_") ?: pmu;
    typed = skip_prefix(typed, "uncore_") ?: typed;
    size_t n = strcspn(pmu, "*");
    return strncmp(typed, pmu, n) == 0 && is_made_of(typed + n, "_0123456789*?[-]");
}

bool table_event_may_be(const char *name)
{
    /* perf's tables for QPI lack a bit of some codes, which libpfm4 and the kernel have. */
    if (!*name || !is_made_of(name, WORD_CHARACTERS) || strncasecmp(name, "UNC_Q_", 6) == 0)
        return false;
    static const struct event_family *const earlier[] = {
        &generic_family, &time_family, &cache_family, &raw_family, &hex_family, &alias_family};
    for (size_t i = 0; !strchr(name, '.') && i < ARRAY_SIZE(earlier); i++) {
        CLEANUP(event_clear) struct event event = {0};
        struct error ignored;
        if (earlier[i]->parse(name, &event, &ignored) > 0)
            return false;
    }
    return true;
}

int table_event_find(struct tables *tables, const char *pmu, const char *name,
                     struct table_meaning *meaning, struct error *error)
{
    CLEANUP(pmus_free) struct pmus cores = {0};
    int r = tables_load(tables, error);
    const struct table_entry *entry = tables_find(tables, TABLE_EVENT, name, NULL);
    if (!entry)
        return r;
    if ((r = sysfs_find_cores(&cores)) < 0)
        return error_system(error, r, "cannot list the PMUs");

    size_t found = 0, types = 0;
    bool alike = true;
    for (; entry; entry = tables_find(tables, TABLE_EVENT, name, entry)) {
        char its[PMU_NAME_MAX + 1];
        find_pmu(entry, &cores, its);
        bool is_core = cores.n > 1 && pmus_index(&cores, its) >= 0;
        if (!is_meant(pmu, its, &cores) || (found > 0 && !is_core))
            continue;
        struct table_meaning one;
        if ((r = read_meaning(tables, entry, its, name, &one, error)) < 0)
            return r;
        alike &= types == 0 || streq(strchr(one.text, '/'), strchr(meaning->text, '/'));
        *meaning = one;
        found++;
        types += is_core;
    }
    if (types < 2)
        return found > 0;
    if (!alike || types != cores.n) {
        error_set(error, ERROR_EVENT, "the types of core differ on '%s'; name one, as in %s/%s/",
                  name, cores.items->name, name);
        return -ENOTUNIQ;
    }
    struct table_meaning one = *meaning;
    snprintf(meaning->text, sizeof(meaning->text), "cpu%.252s", strchr(one.text, '/'));
    return 1;
}

void table_event_list_each_core(const struct tables *tables, const char *text, struct buffer *lines)
{
    char name[EVENT_NAME_MAX + 1], pmu[PMU_NAME_MAX + 1];
    snprintf(name, sizeof(name), "%.*s", (int)strcspn(text, ":"), text);
    const char *modifiers = text + strlen(name);
    if (!is_made_of(text, WORD_CHARACTERS ":"))
        return;
    for (const struct table_entry *entry = NULL;
         (entry = tables_find(tables, TABLE_EVENT, name, entry));) {
        table_entry_pmu(entry, pmu);
        if (is_made_of(pmu, WORD_CHARACTERS))
            buffer_printf(lines, "%s/%s/%s\n", pmu, name, skip_prefix(modifiers, ":") ?: "");
    }
}

int table_event_parse(const struct table_meaning *meaning, const char *pmu, const char *terms,
                      enum event_mode mode, struct event *event, struct error *error)
{
    struct table_meaning copy = *meaning;
    char *rest = copy.text, *its_pmu = strsep(&rest, "/"), *its_terms = strsep(&rest, "/");
    AUTO_BUFFER struct buffer all = {0}, spelling = {0};
    for (char *term; (term = strsep(&its_terms, ","));)
        if (!terms_give(terms, term, strcspn(term, "=")))
            buffer_printf(&all, ",%s", term);
    buffer_add_text(&all, terms);
    buffer_printf(&spelling, "%s/%s/", means_any_core(pmu) ? its_pmu : pmu,
                  skip_prefix(buffer_text(&all), ",") ?: "");
    const char *text = buffer_text(&spelling);
    if (all.failed || spelling.failed)
        return error_memory(error);

    int r = event_parse(text, mode, event, error);
    CLEANUP(pmus_free) struct pmus boxes = {0};
    if (r == -ENOENT && !*pmu && sysfs_find(its_pmu, &boxes) == 0 && boxes.n == 0) {
        event_clear(event);
        *event = (struct event){.kind = EVENT_UNCORE,
                                .code = {.type = NO_TYPE, .mode = MODE_ALL},
                                .mode_rule = MODE_FORCED,
                                .unavailable = ABSENT_PMU,
                                .scale = 1};
        return 0;
    }
    if (r < 0) {
        error_prefix(error, "as the event tables have it");
        return r;
    }
    if (streq(event->name, text))
        free(TAKE(event->name));
    char *unit = NULL;
    double scale = rest ? strtod(rest, &unit) : 0;
    if (scale > 0) {
        event->scale = scale;
        snprintf(event->unit, sizeof(event->unit), "%s", text_trim(unit));
    }
    return 0;
}

/* Only jansson knows the escapes, which few texts have. */
static const char *text_of(struct table_span span, struct buffer *out)
{
    buffer_clear(out);
    json_auto_t *decoded = span.n > 0 && memchr(span.text, '\\', span.n)
                               ? json_loadb(span.text - 1, span.n + 2, JSON_DECODE_ANY, NULL)
                               : NULL;
    if (decoded)
        buffer_add_text(out, json_string_value(decoded));
    else
        buffer_add(out, span.text, span.n);
    return buffer_text(out);
}

/* What is wrong with the tables shows when one of their names is used. */
static void list_tables(catalog_visitor *visit, void *context)
{
    CLEANUP(tables_free) struct tables tables = {0};
    struct error ignored;
    tables_load(&tables, &ignored);
    AUTO_BUFFER struct buffer name = {0}, description = {0}, spelling = {0};
    char pmu[PMU_NAME_MAX + 1], tried[PMU_NAME_MAX + 1] = "";
    bool present = false;
    for (size_t i = 0; i < tables.n; i++) {
        const struct table_entry *entry = &tables.entries[i];
        if (entry->role != TABLE_EVENT)
            continue;
        table_entry_pmu(entry, pmu);
        bool core = skip_prefix(pmu, "cpu");
        if (!core && !streq(pmu, tried)) {
            CLEANUP(pmus_free) struct pmus boxes = {0};
            present = sysfs_find(pmu, &boxes) == 0 && boxes.n > 0;
            memcpy(tried, pmu, sizeof(tried));
        }
        const char *text = text_of(entry->name, &name);
        if (core && !streq(pmu, "cpu")) {
            buffer_clear(&spelling);
            buffer_printf(&spelling, "%s/%s/", pmu, text);
            text = buffer_text(&spelling);
        }
        if (core || present)
            visit(&(struct catalog_entry){.name = text,
                                          .description = text_of(entry->description, &description),
                                          .kind = core ? EVENT_HARDWARE : EVENT_UNCORE},
                  context);
    }
}

const struct event_family table_family = {NULL, list_tables};
