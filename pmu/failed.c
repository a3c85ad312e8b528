#include "pmu/failed.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/stat.h>

#include "record/ceilings.h"
#include "util/file.h"

/* Those of x86's registers for the modes, the interrupt and the switch, which the kernel sets. */
#define X86_CONTROL_BITS UINT64_C(0x530000)

#define HW(name) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##name
#define CACHE(cache, operation, result)                                                         \
    PERF_TYPE_HW_CACHE, PERF_COUNT_HW_CACHE_##cache | PERF_COUNT_HW_CACHE_OP_##operation << 8 | \
                            PERF_COUNT_HW_CACHE_RESULT_##result << 16

/* Other codes for the raw events that the self-test checks, as the drivers map them. */
static const struct synonym {
    char maker;
    uint32_t type;
    uint64_t config;
    uint64_t raw;
} synonyms[] = {
    {'i', HW(CPU_CYCLES), 0x3c},
    {'i', PERF_TYPE_RAW, 0x200, 0x3c},
    {'i', HW(INSTRUCTIONS), 0xc0},
    {'i', PERF_TYPE_RAW, 0x100, 0xc0},
    {'i', HW(REF_CPU_CYCLES), 0x300},
    {'i', HW(BRANCH_INSTRUCTIONS), 0xc4},
    {'i', CACHE(BPU, READ, ACCESS), 0xc4},
    {'i', HW(BRANCH_MISSES), 0xc5},
    {'i', CACHE(BPU, READ, MISS), 0xc5},
    {'i', CACHE(L1D, READ, ACCESS), 0x81d0},
    {'i', CACHE(DTLB, READ, ACCESS), 0x81d0},
    /* The walks have new codes from Sapphire Rapids on. */
    {'i', CACHE(DTLB, READ, MISS), 0xe08},
    {'i', PERF_TYPE_RAW, 0xe12, 0xe08},
    {'i', CACHE(DTLB, WRITE, MISS), 0xe49},
    {'i', PERF_TYPE_RAW, 0xe13, 0xe49},
    {'i', CACHE(ITLB, READ, MISS), 0xe85},
    {'i', PERF_TYPE_RAW, 0xe11, 0xe85},

    {'a', HW(CPU_CYCLES), 0x76},
    {'a', HW(INSTRUCTIONS), 0xc0},
    {'a', HW(REF_CPU_CYCLES), 0x100000120},
    {'a', HW(BRANCH_INSTRUCTIONS), 0xc2},
    {'a', CACHE(BPU, READ, ACCESS), 0xc2},
    {'a', HW(BRANCH_MISSES), 0xc3},
    {'a', CACHE(BPU, READ, MISS), 0xc3},
    {'a', CACHE(L1D, READ, ACCESS), 0x40},
    {'a', CACHE(L1D, READ, MISS), 0xc860},
    {'a', CACHE(DTLB, READ, MISS), 0xf045},
    {'a', CACHE(ITLB, READ, MISS), 0xff85},
    {'a', PERF_TYPE_RAW, 0xf85, 0xff85},
    {'a', PERF_TYPE_RAW, 0x785, 0xff85},

    {'r', HW(CPU_CYCLES), 0x11},
    {'r', HW(INSTRUCTIONS), 0x08},
    {'r', HW(BRANCH_INSTRUCTIONS), 0x21},
    {'r', HW(BRANCH_MISSES), 0x10},
    {'r', CACHE(BPU, READ, MISS), 0x10},
    {'r', CACHE(BPU, READ, ACCESS), 0x12},
    {'r', HW(CACHE_REFERENCES), 0x04},
    {'r', CACHE(L1D, READ, ACCESS), 0x04},
    {'r', HW(CACHE_MISSES), 0x03},
    {'r', CACHE(L1D, READ, MISS), 0x03},
    {'r', CACHE(LL, READ, ACCESS), 0x36},
    {'r', CACHE(LL, READ, MISS), 0x37},
    {'r', CACHE(DTLB, READ, MISS), 0x05},
    {'r', CACHE(ITLB, READ, MISS), 0x02},
    {'r', HW(STALLED_CYCLES_FRONTEND), 0x23},
    {'r', HW(STALLED_CYCLES_BACKEND), 0x24},
};

/* The number of a type of core varies from boot to boot, and is left out. */
static struct event_code core_identity(char maker, struct event_code code)
{
    if (code.type == PERF_TYPE_HARDWARE || code.type == PERF_TYPE_HW_CACHE) {
        code.config = (uint32_t)code.config;
    } else {
        code.type = PERF_TYPE_RAW;
        code.config &= maker == 'r' ? UINT16_MAX : ~X86_CONTROL_BITS;
    }
    code.config1 = maker == 'r' ? 0 : code.config1;
    for (const struct synonym *s = synonyms; s < synonyms + ARRAY_SIZE(synonyms); s++)
        if (s->maker == maker && s->type == code.type && s->config == code.config)
            return (struct event_code){.type = PERF_TYPE_RAW, .config = s->raw};
    return code;
}

/* A hash of what stays the same across boots, which the numbers of tracepoints and boxes do not. */
static uint64_t key_of(char maker, enum event_kind kind, const char *name, const char *pmu,
                       struct event_code code)
{
    const char *label = "";
    size_t length = 0;
    if (kind == EVENT_HARDWARE) {
        code = core_identity(maker, code);
    } else if (kind == EVENT_TRACEPOINT) {
        label = name;
        length = strcspn(name, ":");
        length += name[length] ? 1 + strcspn(name + length + 1, ":") : 0;
        code = (struct event_code){0};
    } else if (kind == EVENT_UNCORE) {
        label = skip_prefix(pmu, "uncore_") ?: pmu;
        length = pmu_family_length(label);
        code.type = 0;
    }
    char text[EVENT_NAME_MAX + 64];
    snprintf(text, sizeof(text), "%d %x %jx %jx %.*s", kind, code.type, (uintmax_t)code.config,
             (uintmax_t)code.config1, (int)length, label);
    uint64_t hash = UINT64_C(14695981039346656037);
    for (const char *c = text; *c; c++)
        hash = (hash ^ (unsigned char)*c) * UINT64_C(1099511628211);
    return hash;
}

static enum event_kind kind_of_entry(const json_t *entry)
{
    const char *kind = json_get_text(entry, "kind");
    return streq(kind, "hardware")     ? EVENT_HARDWARE
           : streq(kind, "software")   ? EVENT_SOFTWARE
           : streq(kind, "tracepoint") ? EVENT_TRACEPOINT
           : streq(kind, "uncore")     ? EVENT_UNCORE
                                       : EVENT_OTHER;
}

static uint64_t key_of_entry(char maker, const json_t *entry)
{
    struct event_code code = {
        .type = (uint32_t)json_get_u64(entry, "type"),
        .config = strtoull(json_get_text(entry, "config"), NULL, 0),
        .config1 = strtoull(json_get_text(entry, "config1"), NULL, 0),
    };
    return key_of(maker, kind_of_entry(entry), json_get_text(entry, "event"),
                  json_get_text(entry, "pmu"), code);
}

bool failed_entries_equal(const json_t *a, const json_t *b)
{
    return key_of_entry(0, a) == key_of_entry(0, b);
}

static bool has_key(const struct failed_events *failed, uint64_t key)
{
    for (size_t i = 0; i < failed->n; i++)
        if (failed->keys[i] == key)
            return true;
    return false;
}

bool failed_events_has(const struct failed_events *failed, const struct event *event)
{
    return failed && failed->n > 0 &&
           has_key(failed,
                   key_of(failed->maker, event->kind, event->name, event->pmu, event->code));
}

bool failed_events_equal(const struct failed_events *a, const struct failed_events *b)
{
    size_t n = a ? a->n : 0;
    bool equal = n == (b ? b->n : 0);
    for (size_t i = 0; equal && i < n; i++)
        equal = has_key(b, a->keys[i]);
    return equal;
}

int failed_events_read(const json_t *record, struct failed_events *failed, struct error *error)
{
    struct failed_events found = {0};
    const json_t *entries = json_object_get(record, "failed"), *entry;
    if (record) {
        struct cpu_id cpu = sysfs_cpu_id();
        struct ceilings ceilings;
        if (!json_is_array(entries) ||
            (json_object_get(record, "ceilings") && !ceilings_read(record, &ceilings)))
            return error_set(error, ERROR_PARAMS, "these are no results of a self-test");
        if (!streq(json_get_text(json_object_get(record, "node"), "cpu"), cpu.text))
            return error_set(error, ERROR_PARAMS, "the results are for another CPU than %s",
                             cpu.text);
        found.maker = (char)(skip_prefix(cpu.text, "GenuineIntel-") ? 'i'
                             : skip_prefix(cpu.text, "ARM-")        ? 'r'
                             : sysfs_is_amd()                       ? 'a'
                                                                    : 0);
    }
    size_t i;
    json_array_foreach(entries, i, entry) {
        uint64_t key = key_of_entry(found.maker, entry);
        if (has_key(&found, key))
            continue;
        if (found.n == FAILED_EVENTS_MAX)
            return error_set(error, ERROR_TOO_LARGE, "the results list over %d events",
                             FAILED_EVENTS_MAX);
        found.keys[found.n++] = key;
        found.kinds |= 1U << kind_of_entry(entry);
    }
    *failed = found;
    return 0;
}

const char *selftest_path(void)
{
    const char *path = secure_getenv("HPCD_SELFTEST");
    return path && *path ? path : SELFTEST_FILE;
}

static int read_record(const char *path, json_t **record, struct error *error)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0 : error_errno(error, "cannot read it");
    if (!S_ISREG(status.st_mode) || status.st_mode & (S_IWGRP | S_IWOTH) ||
        (status.st_uid != 0 && status.st_uid != geteuid()))
        return error_set(error, ERROR_DENIED, "it is not a file that root alone can write");
    AUTO_BUFFER struct buffer text = {0};
    int r = file_read(AT_FDCWD, path, SELFTEST_FILE_MAX, &text);
    if (r < 0)
        return error_system(error, r, "cannot read it");
    json_auto_t *read = json_loadb(buffer_text(&text), text.size, 0, NULL);
    r = failed_events_read(read ?: json_null(), &(struct failed_events){0}, error);
    if (r == 0)
        *record = TAKE(read);
    return r;
}

int selftest_load(json_t **record, struct error *error)
{
    int r = read_record(selftest_path(), record, error);
    if (r < 0)
        error_prefix(error, "%s", selftest_path());
    return r;
}
