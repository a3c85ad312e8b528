/* Vendors' names for events, through libpfm4: INST_RETIRED:ANY_P, or with perf's dot.
 *
 * The library is set up on first use, so a daemon that needs no such name never pages in its
 * tables. It is not thread-safe, hence the lock. */
#include <ctype.h>
#include <linux/perf_event.h>
#include <perfmon/pfmlib_perf_event.h>
#include <pthread.h>
#include <stdio.h>

#include "pmu/family.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int plm_of(enum event_mode mode)
{
    return (mode & MODE_USER ? PFM_PLM3 : 0) | (mode & MODE_KERNEL ? PFM_PLM0 : 0);
}

/* Where debugfs is mounted, libpfm4 has copies of the tracepoints beside those of the generic
 * events. */
static bool is_copy(const char *name)
{
    char stem[EVENT_NAME_MAX + 1];
    snprintf(stem, sizeof(stem), "%.*s", (int)strcspn(name, ":"), name);
    pfm_event_info_t info = {.size = sizeof(info)};
    int index = pfm_find_event(stem);
    return index >= 0 && pfm_get_event_info(index, PFM_OS_NONE, &info) == PFM_SUCCESS &&
           info.pmu == PFM_PMU_PERF_EVENT;
}

/* A vendor's code is for one box, or one type of core. */
static void name_pmu(struct event *event)
{
    CLEANUP(pmus_free) struct pmus all = sysfs_list();
    bool uncore = event->kind == EVENT_UNCORE;
    for (const struct pmu *pmu = all.items; pmu < all.items + all.n; pmu++)
        if (pmu->type == event->code.type && pmu->role == (uncore ? PMU_UNCORE : PMU_CORE) &&
            (uncore || pmus_count(&all, PMU_CORE) > 1))
            memcpy(event->pmu, pmu->name, sizeof(event->pmu));
    if (uncore && !*event->pmu)
        event->unavailable = "this machine has no such PMU, or its driver is not loaded";
}

/* libpfm4 takes the first box that has the name, but the name means them all, as it does to perf.
 * HiSilicon numbers its boxes as in hisi_sccl1_ddrc0. */
static void widen_to_family(struct event *event)
{
    const char *rest = skip_prefix(event->pmu, "hisi_sccl");
    const char *kind = rest ? strchr(rest, '_') : NULL;
    if (!kind) {
        event->pmu[pmu_family_length(event->pmu)] = '\0';
        return;
    }
    size_t length = strlen(kind);
    while (isdigit((unsigned char)kind[length - 1]))
        length--;
    char pattern[sizeof(event->pmu)];
    snprintf(pattern, sizeof(pattern), "hisi_sccl*%.*s*", (int)length, kind);
    memcpy(event->pmu, pattern, sizeof(pattern));
}

static int encode(const char *name, struct event *event, struct error *error)
{
    struct perf_event_attr attr = {.size = sizeof(attr)};
    pfm_perf_encode_arg_t arg = {.attr = &attr, .size = sizeof(arg)};
    int r = pfm_get_os_event_encoding(name, plm_of(event->code.mode), PFM_OS_PERF_EVENT, &arg);
    if (r == PFM_ERR_NOTFOUND || r == PFM_ERR_NOINIT || r == PFM_ERR_INVAL ||
        (r != PFM_SUCCESS && is_copy(name)))
        return 0;
    if (r != PFM_SUCCESS)
        return error_set(error, ERROR_EVENT, "event '%s': %s; 'hpcctl events %.*s' lists its forms",
                         name, pfm_strerror(r), (int)strcspn(name, ":."), name);

    pfm_event_info_t info = {.size = sizeof(info)};
    pfm_pmu_info_t pmu = {.size = sizeof(pmu)};
    if (pfm_get_event_info(arg.idx, PFM_OS_PERF_EVENT, &info) != PFM_SUCCESS ||
        pfm_get_pmu_info(info.pmu, &pmu) != PFM_SUCCESS)
        return 0;
    /* Its copies of the generic events and tracepoints would get round their mode rules. */
    if (attr.type == PERF_TYPE_SOFTWARE || attr.type == PERF_TYPE_TRACEPOINT)
        return 0;

    event->kind = EVENT_HARDWARE;
    event->code.type = attr.type;
    event->code.config = attr.config;
    event->code.config1 = attr.config1;
    event->code.config2 = attr.config2;
    event->code.mode =
        (attr.exclude_user ? 0 : MODE_USER) | (attr.exclude_kernel ? 0 : MODE_KERNEL);
    if (!event->code.mode)
        return error_set(error, ERROR_EVENT, "event '%s' excludes every mode; add :u or :k", name);
    event->beyond_core = pmu.type != PFM_PMU_TYPE_UNCORE && raw_counts_sibling(attr.config);
    if (pmu.type == PFM_PMU_TYPE_UNCORE)
        event->kind = EVENT_UNCORE;
    if (attr.type != PERF_TYPE_HARDWARE && attr.type != PERF_TYPE_HW_CACHE)
        name_pmu(event);
    if (event->kind == EVENT_UNCORE && !strstr(name, "::"))
        widen_to_family(event);
    return 1;
}

/* pfm_initialize() does nothing after its first call. */
static bool lock_library(void)
{
    pthread_mutex_lock(&lock);
    return pfm_initialize() == PFM_SUCCESS;
}

static int parse_pfm(const char *name, struct event *event, struct error *error)
{
    int r = lock_library() ? encode(name, event, error) : 0;
    pthread_mutex_unlock(&lock);
    /* "cycles:p" is a generic name with a bad modifier, whatever libpfm4 makes of it. */
    char stem[EVENT_NAME_MAX + 1];
    snprintf(stem, sizeof(stem), "%.*s", (int)strcspn(name, ":"), name);
    struct event generic = {0};
    if (r <= 0 && name[strlen(stem)] &&
        (generic_family.parse(stem, &generic, error) || cache_family.parse(stem, &generic, error)))
        return error_set(error, ERROR_EVENT, "unknown modifier in '%s'; use %s:u or %s:k", name,
                         stem, stem);
    return r;
}

static void list_event(int index, catalog_visitor *visit, void *context)
{
    pfm_event_info_t info = {.size = sizeof(info)};
    if (pfm_get_event_info(index, PFM_OS_NONE, &info) != PFM_SUCCESS)
        return;
    bool has_masks = false;
    for (int i = 0; i < info.nattrs; i++) {
        pfm_event_attr_info_t mask = {.size = sizeof(mask)};
        if (pfm_get_event_attr_info(index, i, PFM_OS_NONE, &mask) != PFM_SUCCESS ||
            mask.type != PFM_ATTR_UMASK)
            continue;
        char name[EVENT_NAME_MAX + 1];
        snprintf(name, sizeof(name), "%s:%s", info.name, mask.name);
        visit(&(struct catalog_entry){name, NULL, mask.desc ?: "", EVENT_HARDWARE, false}, context);
        has_masks = true;
    }
    if (!has_masks)
        visit(&(struct catalog_entry){info.name, NULL, info.desc ?: "", EVENT_HARDWARE, false},
              context);
}

static void list_pfm(catalog_visitor *visit, void *context)
{
    if (lock_library()) {
        pfm_pmu_t id;
        pfm_for_all_pmus(id) {
            pfm_pmu_info_t pmu = {.size = sizeof(pmu)};
            if (pfm_get_pmu_info(id, &pmu) != PFM_SUCCESS || !pmu.is_present ||
                pmu.type != PFM_PMU_TYPE_CORE)
                continue;
            for (int index = pmu.first_event; index >= 0; index = pfm_get_event_next(index))
                list_event(index, visit, context);
        }
    }
    pthread_mutex_unlock(&lock);
}

const struct event_family pfm_family = {parse_pfm, list_pfm};
