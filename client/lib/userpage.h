/* Reads a group with no system call: rdpmc on x86-64, and the PMU's registers on arm64.
 *
 * The registers hold the counts of whichever thread is running, and a forked child does not inherit
 * the kernel's pages. So this serves only the thread that mapped them, and declines for others. */
#pragma once

#include <linux/perf_event.h>

#include "pmu/group.h"

struct userpages;

/* NULL where the kernel does not allow it, which is no failure. */
struct userpages *userpages_map(const int *fds, size_t n);
void userpages_free(struct userpages *pages);
/* Returns false if read() must be used this time. */
bool userpages_read(const struct userpages *pages, uint64_t *values, uint64_t *enabled,
                    uint64_t *running);

/* The arithmetic that <linux/perf_event.h> lays down. */

static inline uint64_t userpage_count(const volatile struct perf_event_mmap_page *page,
                                      uint64_t counter)
{
    unsigned spare = (64U - page->pmc_width) & 63;
    return (uint64_t)page->offset + (uint64_t)((int64_t)(counter << spare) >> spare);
}

/* How long ago the kernel wrote the page's times. */
static inline uint64_t userpage_age(const volatile struct perf_event_mmap_page *page,
                                    uint64_t cycles)
{
    if (page->cap_user_time_short)
        cycles = page->time_cycles + ((cycles - page->time_cycles) & page->time_mask);
    return page->time_offset +
           (uint64_t)((unsigned __int128)cycles * page->time_mult >> page->time_shift);
}
