#include "pmu/pcm.h"

#include <linux/perf_event.h>
#include <stdio.h>

#include "pmu/capacity.h"

#define BIT(n) (UINT64_C(1) << (n))
#define CORE_USER BIT(16)
#define CORE_KERNEL BIT(17)
#define UNCORE_RESET BIT(17)
#define INTERRUPT BIT(20)
#define ENABLE BIT(22)

static const struct pcm_pmu pmus[] = {
    {"", {NULL}, "", false},
    {"core", {NULL}, "", false},
    {"imc", {"uncore_imc"}, "DRAMClocks", false},
    {"cha", {"uncore_cha", "uncore_cbox"}, NULL, true},
    {"cbo", {"uncore_cbox", "uncore_cha"}, NULL, true},
    {"m2m", {"uncore_m2m"}, NULL, false},
    {"m3upi", {"uncore_m3upi"}, NULL, false},
    {"xpi", {"uncore_upi", "uncore_qpi"}, NULL, false},
    {"upi", {"uncore_upi", "uncore_qpi"}, NULL, false},
    {"qpi", {"uncore_qpi", "uncore_upi"}, NULL, false},
    {"pcu", {"uncore_pcu"}, NULL, false},
    {"ubox", {"uncore_ubox"}, "UncoreClocks", false},
    {"iio", {"uncore_iio"}, NULL, false},
};

const struct pcm_pmu *pcm_find(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(pmus); i++)
        if (streq(pmus[i].name, name))
            return &pmus[i];
    return NULL;
}

void pcm_translate(const struct pcm_pmu *pmu, struct event_code *code)
{
    bool core = !pmu->families[0];
    if (core && code->config & (CORE_USER | CORE_KERNEL))
        code->mode = (code->config & CORE_USER ? MODE_USER : 0) |
                     (code->config & CORE_KERNEL ? MODE_KERNEL : 0);
    code->config &= ~(INTERRUPT | ENABLE | (core ? CORE_USER | CORE_KERNEL : UNCORE_RESET));
    if (pmu->split_filter) {
        code->config1 |= code->config2 << 32;
        code->config2 = 0;
    }
}

int pcm_split_fixed(const struct event *all, struct event events[PCM_FIXED_MAX],
                    struct error *error)
{
    static const struct {
        const char *title;
        uint32_t type;
        uint64_t config;
    } counters[PCM_FIXED_MAX] = {
        {"InstructionsRetired", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS},
        {"Cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES},
        {"RefCycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES},
        {"TopDownSlots", PERF_TYPE_RAW, INTEL_SLOTS},
    };
    uint64_t control = all->code.config;
    if (!(control & 0x3333) || control & ~UINT64_C(0xbbbb))
        return error_set(error, ERROR_EVENT,
                         "bad config for the fixed counters in '%s'; give a hex digit for each, 1 "
                         "for kernel mode, 2 for user and 3 for both, as in config=0x333",
                         all->name);
    int n = 0;
    for (size_t i = 0; i < PCM_FIXED_MAX; i++, control >>= 4) {
        if (!(control & 3))
            continue;
        struct event *event = &events[n++];
        *event = (struct event){
            .kind = EVENT_HARDWARE,
            .code = {.type = counters[i].type, .config = counters[i].config},
            .scale = 1,
        };
        event->code.mode = (control & 1 ? MODE_KERNEL : 0) | (control & 2 ? MODE_USER : 0);
        char title[2 * EVENT_NAME_MAX];
        snprintf(title, sizeof(title), "%s%s", counters[i].title, all->fixed);
        event->name = strdup(title);
        event->fixed = strdup(title);
        if (!event->name || !event->fixed)
            return error_memory(error);
    }
    return n;
}
