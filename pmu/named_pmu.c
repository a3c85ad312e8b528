/* Events that name their PMU, as perf and pcm-raw spell them: PMU/TERMS/. And an alias by itself,
 * where only one PMU has it. */
#include <fnmatch.h>
#include <linux/perf_event.h>
#include <stdio.h>

#include "pmu/family.h"
#include "pmu/pcm.h"
#include "pmu/terms.h"

#define PCM_FIXED_CODE 0xff

bool means_any_core(const char *name)
{
    return !*name || streq(name, "core") || streq(name, "cpu");
}

static bool matches_any(const char *name, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, name, 0) != 0)
        patterns++;
    return *patterns;
}

/* One configuration serves unlike nodes, so a PMU that others have is unavailable, and no error. */
static bool exists_elsewhere(const char *name, enum event_kind *kind)
{
    static const char *const cores[] = {"cpu_core", "cpu_atom", "cpu_lowpower", "armv[89]_*", NULL};
    static const char *const boxes[] = {"power",    "power_core", "cstate_*", "amd_df", "amd_l3",
                                        "amd_umc*", "arm_*",      "nvidia_*", NULL};
    bool core = means_any_core(name) || matches_any(name, cores), msr = streq(name, "msr");
    *kind = core ? EVENT_HARDWARE : msr ? EVENT_OTHER : EVENT_UNCORE;
    static const char *const intels[] = {"arb",    "b2cmi",
                                         "b2cxl",  "b2hot",
                                         "b2upi",  "cbox",
                                         "cha",    "clock",
                                         "cxlcm",  "cxldp",
                                         "ha",     "hbm",
                                         "iio",    "iio_free_running",
                                         "imc",    "imc_free_running",
                                         "irp",    "m2hbm",
                                         "m2m",    "m2pcie",
                                         "m3upi",  "mdf",
                                         "pcu",    "qpi",
                                         "r2pcie", "r3qpi",
                                         "sbox",   "ubox",
                                         "upi",    NULL};
    char family[PMU_NAME_MAX + 1];
    snprintf(family, sizeof(family), "%.*s", (int)pmu_family_length(name), name);
    return core || msr || pcm_find(name) || matches_any(name, boxes) ||
           matches_any(skip_prefix(family, "uncore_") ?: "", intels);
}

static int unknown_pmu(const char *name, struct error *error)
{
    CLEANUP(pmus_free) struct pmus all = sysfs_list();
    struct suggestions nearest = {.typed = name};
    suggestions_offer(&nearest, "core");
    for (size_t i = 0; i < all.n; i++) {
        all.items[i].name[pmu_family_length(all.items[i].name)] = '\0';
        if (i == 0 || !streq(all.items[i].name, all.items[i - 1].name))
            suggestions_offer(&nearest, all.items[i].name);
    }
    error_set(error, ERROR_EVENT, "there is no PMU '%s'%s", name,
              suggestions_advice(&nearest, "; see /sys/bus/event_source/devices"));
    return -ENOENT;
}

/* Leaves the family's name in the event, and the PMU that encodes it first in `found`. */
static int find_pmus(const char *name, struct event *event, struct pmus *found)
{
    if (means_any_core(name))
        return sysfs_find_cores(found);
    const struct pcm_pmu *pcm = pcm_find(name);
    char prefixed[PMU_NAME_MAX + 8];
    snprintf(prefixed, sizeof(prefixed), "uncore_%s", name);
    const char *families[] = {pcm ? pcm->families[0] : name, pcm ? pcm->families[1] : prefixed};
    snprintf(event->pmu, sizeof(event->pmu), "%s", families[0]);
    for (size_t i = 0; i < ARRAY_SIZE(families) && families[i] && found->n == 0; i++) {
        pmus_free(found);
        int r = sysfs_find(families[i], found);
        if (r < 0)
            return r;
        if (found->n > 0)
            snprintf(event->pmu, sizeof(event->pmu), "%.*s", PMU_NAME_MAX, families[i]);
    }
    return 0;
}

static size_t count_core_pmus(void)
{
    CLEANUP(pmus_free) struct pmus cores = {0};
    sysfs_find_cores(&cores);
    return cores.n;
}

/* The kernel's own PMUs keep their kinds and rules under this spelling too. */
static int classify(const char *name, const struct pmus *found, struct event *event,
                    struct error *error)
{
    const struct pmu *pmu = found->items;
    if (pmus_count(found, pmu->role) < found->n || (pmu->role == PMU_OTHER && found->n > 1))
        return error_set(error, ERROR_EVENT, "'%s' matches unlike PMUs; name one", name);
    if (streq(pmu->name, "breakpoint") || strstr(pmu->name, "probe"))
        return error_set(error, ERROR_EVENT,
                         "hpcd does not open %s this way; write a breakpoint as mem:ADDRESS, and a "
                         "probe as the tracepoint that 'perf probe' makes",
                         pmu->name);
    static const char *const tracers[] = {"intel_pt", "intel_bts", "cs_etm",
                                          "arm_spe*", "ibs_*",     NULL};
    if (matches_any(pmu->name, tracers))
        event->unavailable = "its PMU traces or samples, and counts nothing";
    event->code.type = pmu->type;
    if (pmu->role == PMU_CORE) {
        event->kind = EVENT_HARDWARE;
        if (found->n > 1)
            event->code.type = PERF_TYPE_RAW;
        bool one_of_several = found->n == 1 && !streq(pmu->name, "cpu") && count_core_pmus() > 1;
        snprintf(event->pmu, sizeof(event->pmu), "%s", one_of_several ? pmu->name : "");
    } else if (pmu->role == PMU_UNCORE) {
        event->kind = EVENT_UNCORE;
    } else if (streq(pmu->name, "software") || streq(pmu->name, "tracepoint")) {
        event->kind = streq(pmu->name, "software") ? EVENT_SOFTWARE : EVENT_TRACEPOINT;
        *event->pmu = '\0';
    } else {
        event->kind = EVENT_OTHER;
    }
    return 0;
}

/* The core's fixed events are left for pcm_split_fixed(), with only the user's part of the title.
 */
static int finish_fixed(const struct pcm_pmu *pcm, struct event *event, struct error *error)
{
    if (!pcm->fixed)
        return error_set(error, ERROR_EVENT,
                         "%s has no fixed counter; core, imc and ubox have them", pcm->name);
    char title[2 * EVENT_NAME_MAX];
    snprintf(title, sizeof(title), "%s%s", pcm->fixed, event->name ?: "");
    event->fixed = strdup(title);
    if (event->kind == EVENT_UNCORE) {
        event->code.config = PCM_FIXED_CODE;
        event->name = event->name ?: strdup(title);
    }
    return event->fixed ? 0 : error_memory(error);
}

/* One code is opened on them all, and only the boxes of one family are sure to be alike. */
static int check_alike(const struct pmus *found, const char *text, const struct event *event,
                       struct error *error)
{
    for (const struct pmu *pmu = found->items + 1; pmu < found->items + found->n; pmu++) {
        CLEANUP(event_clear) struct event other = {.code = event->code, .scale = 1};
        other.code.config = other.code.config1 = other.code.config2 = 0;
        if (terms_apply(&(struct terms){.pmu = pmu, .event = &other, .takes_fixed = true}, text,
                        error) < 0 ||
            !event_code_equal(&other.code, &event->code) || other.scale != event->scale)
            return error_set(error, ERROR_EVENT,
                             "%s and %s do not agree on what that means; name one",
                             found->items->name, pmu->name);
    }
    return 0;
}

static int encode(const char *name, const char *text, struct event *event, struct error *error)
{
    CLEANUP(pmus_free) struct pmus found = {0};
    int r = find_pmus(name, event, &found);
    if (r < 0)
        return error_system(error, r, "cannot list the PMUs");
    if (found.n == 0 && !exists_elsewhere(name, &event->kind))
        return unknown_pmu(name, error);
    const struct pcm_pmu *pcm = pcm_find(name);
    struct terms terms = {
        .pmu = found.n > 0 ? found.items : NULL, .event = event, .takes_fixed = pcm};
    r = (found.n > 0 ? classify(name, &found, event, error) : 0)
            ?: terms_apply(&terms, text, error);
    if (r == 0 && found.n > 1 && (event->kind == EVENT_HARDWARE || strpbrk(name, "*?[")))
        r = check_alike(&found, text, event, error);
    if (r < 0)
        return r;

    if (found.n == 0 && means_any_core(name) && !terms.unknown) {
        event->code.type = PERF_TYPE_RAW;
    } else if (found.n == 0) {
        event->code.type = NO_TYPE;
        event->unavailable = means_any_core(name)
                                 ? NO_PMU
                                 : "this machine has no such PMU, or its driver is not loaded";
    }
    if (pcm && terms.fixed)
        return finish_fixed(pcm, event, error);
    if (pcm && terms.whole)
        pcm_translate(pcm, &event->code);
    event->beyond_core = event->kind == EVENT_HARDWARE && raw_counts_sibling(event->code.config);
    if (event->kind == EVENT_SOFTWARE || event->kind == EVENT_TRACEPOINT)
        event->mode_rule =
            event->kind == EVENT_SOFTWARE ? software_mode_rule(event->code.config) : MODE_FORCED;
    return 0;
}

static int parse_terms(const char *spelling, struct event *event, struct error *error)
{
    char copy[EVENT_NAME_MAX + 1];
    snprintf(copy, sizeof(copy), "%s", spelling);
    char *rest = copy, *name = strsep(&rest, "/"), *text = strsep(&rest, "/");
    if (!text || *name == '.')
        return 0;
    int r = rest && *rest
                ? error_set(error, ERROR_EVENT,
                            "'%s' follows the last slash, where only modifiers such as u can; "
                            "separate events with commas",
                            rest)
            : strlen(name) > PMU_NAME_MAX ? unknown_pmu(name, error)
                                          : encode(name, text, event, error);
    if (r < 0)
        error_prefix(error, "in '%s'", spelling);
    return r < 0 ? r : 1;
}

/* The name under which a PMU's events are listed; false for any box but its family's first. */
static bool listed_as(const struct pmus *all, size_t index, char *family)
{
    const struct pmu *pmu = &all->items[index];
    size_t length = pmu->role == PMU_UNCORE ? pmu_family_length(pmu->name) : strlen(pmu->name);
    snprintf(family, PMU_NAME_MAX + 1, "%.*s", (int)length, pmu->name);
    return index == 0 || pmu->role != PMU_UNCORE || pmu_family_length(pmu[-1].name) != length ||
           !skip_prefix(pmu[-1].name, family);
}

struct listing {
    const struct pmu *pmu;
    char family[PMU_NAME_MAX + 1];
    catalog_visitor *visit;
    void *context;
};

static void list_alias(const char *alias, void *context)
{
    static const enum event_kind kinds[] = {
        [PMU_CORE] = EVENT_HARDWARE, [PMU_UNCORE] = EVENT_UNCORE, [PMU_OTHER] = EVENT_OTHER};
    const struct listing *listing = context;
    AUTO_BUFFER struct buffer name = {0}, file = {0}, description = {0};
    buffer_printf(&name, "%s.unit", alias);
    buffer_add_text(&description, sysfs_read(listing->pmu, "events", alias, &file) ?: "");
    const char *unit = sysfs_read(listing->pmu, "events", buffer_text(&name), &file);
    if (unit)
        buffer_printf(&description, "; in %s", unit);
    buffer_clear(&name);
    buffer_printf(&name, "%s/%s/", listing->family, alias);
    listing->visit(&(struct catalog_entry){buffer_text(&name), NULL, buffer_text(&description),
                                           kinds[listing->pmu->role], false},
                   listing->context);
}

static void list_terms(catalog_visitor *visit, void *context)
{
    CLEANUP(pmus_free) struct pmus all = sysfs_list();
    for (size_t i = 0; i < all.n; i++) {
        struct listing listing = {&all.items[i], "", visit, context};
        if (listed_as(&all, i, listing.family))
            sysfs_walk(listing.pmu, "events", list_alias, &listing);
    }
}

const struct event_family terms_family = {parse_terms, list_terms};

static int parse_alias(const char *name, struct event *event, struct error *error)
{
    CLEANUP(pmus_free) struct pmus all = sysfs_list_with_alias(name);
    char family[PMU_NAME_MAX + 1], chosen[PMU_NAME_MAX + 1] = "";
    for (size_t i = 0; i < all.n; i++) {
        if (!listed_as(&all, i, family))
            continue;
        if (*chosen)
            return error_set(error, ERROR_EVENT,
                             "several PMUs have '%s'; name one, as in %s/%s/ or %s/%s/", name,
                             chosen, name, family, name);
        memcpy(chosen, family, sizeof(chosen));
    }
    return *chosen ? encode(chosen, name, event, error) ?: 1 : 0;
}

const struct event_family alias_family = {parse_alias, NULL};
