/* Vendors' names for events, through libpfm4: INST_RETIRED:ANY_P, or with perf's dot.
 *
 * Some of its codes are not the vendors'. Those that are known from Haswell on are corrected here.
 * A name with a dot promises the vendor's code, so it is taken only for the PMUs that have been
 * compared with the vendors' tables.
 *
 * The library is set up on first use, so a daemon that needs no such name never pages in its
 * tables. It is not thread-safe, hence the lock. */
#include <ctype.h>
#include <fnmatch.h>
#include <linux/perf_event.h>
#include <perfmon/pfmlib_perf_event.h>
#include <pthread.h>
#include <stdio.h>

#include "pmu/family.h"

/* Names are matched with a colon before each of their parts and after the last. */
#define COMPARED_PMUS \
    "@(hsw|hsw_ep|bdw|bdw_ep|skl|skx|clx|icl|icx|spr|skx_unc_*|*_unc_qpi*|amd64_*|arm_*|perf*)"
#define DISPUTED_NAMES \
    ":@(UNC_C_LLC_LOOKUP|UNC_C_TOR_*|UNC_UPI_?xL_BASIC_HDR_MATCH|UNC_Q_RxL_FLITS_G0:IDLE):*"
/* These are the same on every CPU that has them. */
#define STABLE_NAMES ":@(INST_RETIRED:ANY_P|L2_RQSTS:MISS|UNC_M_CAS_COUNT:@(RD|WR|ALL)):*"

/* Where libpfm4 4.13 differs from Intel's tables. */
static const struct correction {
    const char *pmus;
    const char *name;
    uint64_t config, config1;
} corrections[] = {
    {"@(hsw|bdw)?(_ep)", "L2_RQSTS:CODE_RD_HIT", 0xc424, 0},
    {"@(hsw|bdw)?(_ep)", "L2_RQSTS:DEMAND_DATA_RD_HIT", 0xc124, 0},
    {"@(hsw|bdw)?(_ep)", "L2_RQSTS:L2_PF_HIT", 0xd024, 0},
    {"@(hsw|bdw)?(_ep)", "L2_RQSTS:L2_PF_MISS", 0x3024, 0},
    {"@(hsw|bdw)?(_ep)", "L2_RQSTS:RFO_HIT", 0xc224, 0},
    {"@(hsw|bdw)?(_ep)", "UOPS_RETIRED:TOTAL_CYCLES", 0x108001c2, 0},
    {"@(skl|skx|clx)", "UOPS_RETIRED:STALL_CYCLES", 0x18002c2, 0},
    {"@(skl|skx|clx)", "UOPS_RETIRED:TOTAL_CYCLES", 0x108002c2, 0},
    {"@(icl|icx)", "MEM_LOAD_MISC_RETIRED:UC", 0x4d4, 0},
    {"@(icl|icx|spr)", "INST_RETIRED:ANY", 0xc0, 0},
    {"@(icl|icx|spr)", "TOPDOWN:BACKEND_BOUND_SLOTS", 0x2a4, 0},
    {"@(icl|icx|spr)", "TOPDOWN:BR_MISPREDICT_SLOTS", 0x8a4, 0},
    {"spr", "TOPDOWN:BAD_SPEC_SLOTS", 0x4a4, 0},
    {"spr", "TOPDOWN:MEMORY_BOUND_SLOTS", 0x10a4, 0},
    {"spr", "ARITH:IDIV_ACTIVE", 0x10008b0, 0},
    {"spr", "ARITH:INT_DIVIDER_ACTIVE", 0x10008b0, 0},
    {"spr", "CPU_CLK_UNHALTED:THREAD", 0x3c, 0},
    {"spr", "EXE:AMX_BUSY", 0x2b7, 0},
    {"spr", "INT_MISC:UNKNOWN_BRANCH_CYCLES", 0x40ad, 7},
    {"spr", "MEM_TRANS_RETIRED:STORE_SAMPLE", 0x2cd, 0},
    {"spr", "UOPS_RETIRED:MS", 0x4c2, 8},
};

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
    CLEANUP(pmus_free) struct pmus all = {0};
    bool uncore = event->kind == EVENT_UNCORE;
    if (uncore)
        all = sysfs_list();
    else
        sysfs_find_cores(&all);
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

static bool matches(const char *pattern, const char *text)
{
    return fnmatch(pattern, text, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* A byte that the user's other masks and modifiers have changed stays as it is. */
static void correct(const struct correction *right, const char *pmu, struct event_code *code)
{
    char name[EVENT_NAME_MAX + 1];
    snprintf(name, sizeof(name), "%s::%s", pmu, right->name);
    struct perf_event_attr wrong = {.size = sizeof(wrong)};
    pfm_perf_encode_arg_t arg = {.attr = &wrong, .size = sizeof(arg)};
    if (pfm_get_os_event_encoding(name, plm_of(code->mode), PFM_OS_PERF_EVENT, &arg) != PFM_SUCCESS)
        return;
    for (uint64_t byte = 0xff; byte; byte <<= 8)
        if ((code->config & byte) == (wrong.config & byte))
            code->config = (code->config & ~byte) | (right->config & byte);
    if (code->config1 == wrong.config1)
        code->config1 = right->config1;
}

static int hold_to_vendor(const char *name, const char *pmu, struct event_code *code,
                          struct error *error)
{
    const char *prefix_end = strstr(name, "::");
    char parts[EVENT_NAME_MAX + 3];
    snprintf(parts, sizeof(parts), ":%s:", prefix_end ? prefix_end + 2 : name);
    for (char *dot = parts; (dot = strchr(dot, '.'));)
        *dot = ':';
    if (strchr(name, '.') && !prefix_end && !matches(STABLE_NAMES, parts) &&
        (!matches(COMPARED_PMUS, pmu) || matches(DISPUTED_NAMES, parts)))
        return error_set(error, ERROR_EVENT,
                         "only libpfm4 knows '%s' here, and its code may not be the vendor's; "
                         "install hpcd's event tables, or write %.*s for libpfm4's code",
                         name, (int)strlen(name), parts + 1);
    for (const struct correction *c = corrections; c < corrections + ARRAY_SIZE(corrections); c++) {
        char pattern[80];
        int stem = (int)strcspn(c->name, ":");
        snprintf(pattern, sizeof(pattern), ":%.*s?(:*)%s:*", stem, c->name, c->name + stem);
        if (matches(c->pmus, pmu) && matches(pattern, parts))
            correct(c, pmu, code);
    }
    return 0;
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
    r = hold_to_vendor(name, pmu.name, &event->code, error);
    if (r < 0)
        return r;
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

/* Without the lock, since the visitor may parse the name. */
static void visit_unlocked(const char *name, const char *description, catalog_visitor *visit,
                           void *context)
{
    pthread_mutex_unlock(&lock);
    visit(&(struct catalog_entry){name, NULL, description ?: "", EVENT_HARDWARE, false}, context);
    pthread_mutex_lock(&lock);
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
        visit_unlocked(name, mask.desc, visit, context);
        has_masks = true;
    }
    if (!has_masks)
        visit_unlocked(info.name, info.desc, visit, context);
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
