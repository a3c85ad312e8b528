/* Where pcm-raw's PMU/config=N/ differs from perf's: its names for the PMUs, its fixed events, and
 * that its config is a whole control register. */
#pragma once

#include "pmu/event.h"

struct pcm_pmu {
    const char *name;
    const char *families[2]; /* in sysfs, by preference; none for the core */
    const char *fixed;       /* the title of its fixed event, or NULL */
    bool split_filter;       /* config1 and config2 are the halves of the kernel's config1 */
};

/* NULL if pcm-raw has no PMU of that name. */
const struct pcm_pmu *pcm_find(const char *name);
/* Turns a code as pcm-raw means it into what the kernel wants. */
void pcm_translate(const struct pcm_pmu *pmu, struct event_code *code);

/* The core's fixed counters all come in one spelling, with four bits of config for each. */
#define PCM_FIXED_MAX 4
/* `all` is that spelling, parsed. Gives the events that it switches on, and returns their number.
 * Clear them even on failure. */
int pcm_split_fixed(const struct event *all, struct event events[PCM_FIXED_MAX],
                    struct error *error);
