/* Beginning, ending and reading regions. Whatever is not the usual case is kept out of line. */
#include "client/lib/failure.h"
#include "client/lib/regions/names.h"
#include "client/lib/regions/process.h"

#define RARE __attribute__((noinline, cold))

_Static_assert(HPCD_REGION_NAME_MAX + 1 == REGION_NAME_SIZE &&
                   HPCD_REGION_EVENTS_MAX == REGION_EVENTS_MAX,
               "hpcd.h states these limits");

static int check_number(int region)
{
    return region >= 0 && (size_t)region < region_names_count()
               ? 0
               : failure_set(-EINVAL, "no region has the number %d; use hpcd_region_define()'s",
                             region);
}

static RARE int prepare_to_enter(int region)
{
    int r = check_number(region) ?: region_thread ? 0 : region_process_join();
    if (r < 0)
        return r;
    struct timer *timer = &region_thread->timers[region];
    if (timer->depth == UINT32_MAX)
        return failure_set(-EOVERFLOW, "region '%s' has begun too often; end each begin",
                           region_names_text((size_t)region));
    if (timer->kind == TIMER_UNSEEN)
        timer_meet(region_thread, (size_t)region);
    return 0;
}

static inline int enter(struct region_thread *thread, int region)
{
    if (!thread || (unsigned)region >= REGIONS_MAX || thread->timers[region].kind == TIMER_UNSEEN ||
        thread->timers[region].depth == UINT32_MAX) {
        int r = prepare_to_enter(region);
        if (r < 0)
            return r;
        thread = region_thread;
    }
    timer_begin(thread, &thread->timers[region],
                timer_cell(thread->slab, thread->cell_size, (size_t)region));
    return 0;
}

static RARE int unmatched(const char *name)
{
    return failure_set(-ENOENT,
                       "region '%.*s' is not open in this thread; end it once for each begin, in "
                       "the thread that began it",
                       HPCD_REGION_NAME_MAX, name);
}

static RARE int leave_closed(int region)
{
    int r = check_number(region);
    if (r < 0 || region_process_end_inherited((size_t)region))
        return r;
    return unmatched(region_names_text((size_t)region));
}

static inline int leave(struct region_thread *thread, int region)
{
    if (!thread || (unsigned)region >= REGIONS_MAX || thread->timers[region].depth == 0)
        return leave_closed(region);
    timer_end(thread, &thread->timers[region],
              timer_cell(thread->slab, thread->cell_size, (size_t)region));
    return 0;
}

/* The text is compared too, since a program may build one name after another in one buffer. */
static inline int find(struct region_thread *thread, const char *name)
{
    if (!name)
        return -EINVAL;
    if (!thread)
        return region_names_find(name);
    size_t at = ((uintptr_t)name * UINT64_C(0x9e3779b97f4a7c15) >> 40) % TIMER_CACHE_SIZE;
    if (thread->cache[at].text && streq(thread->cache[at].text, name))
        return thread->cache[at].region;
    int region = region_names_find(name);
    if (region >= 0) {
        thread->cache[at].text = region_names_text((size_t)region);
        thread->cache[at].region = region;
    }
    return region;
}

int hpcd_region_begin(const char *name)
{
    struct region_thread *thread = region_thread;
    int region = find(thread, name);
    if (region < 0 && (region = region_process_define(name, -1)) < 0)
        return region;
    return enter(thread, region);
}

int hpcd_region_end(const char *name)
{
    struct region_thread *thread = region_thread;
    int region = find(thread, name);
    return region < 0 ? unmatched(name ?: "") : leave(thread, region);
}

int hpcd_region_enter(int region)
{
    return enter(region_thread, region);
}

int hpcd_region_leave(int region)
{
    return leave(region_thread, region);
}

int hpcd_region_define(const char *name, unsigned flags)
{
    if (flags & ~(unsigned)HPCD_WALL_ONLY)
        return failure_set(-EINVAL, "a region's flags are 0 or HPCD_WALL_ONLY");
    return region_process_define(name, flags != 0);
}

const char *hpcd_region_name(int region)
{
    return (size_t)region < region_names_count() ? region_names_text((size_t)region) : NULL;
}

static size_t sum_own(struct region_thread *thread, size_t region, struct region_sum *sum)
{
    *sum = (struct region_sum){0};
    if (!thread)
        return region_process_event_count();
    if (thread->timers[region].kind == TIMER_UNSEEN)
        return thread->n_events;
    region_cell_read(thread->slab, timer_cell(thread->slab, thread->cell_size, region),
                     thread->n_events, (struct region_moment){0}, sum);
    static const struct region_sum nothing;
    const struct region_sum *before =
        region < thread->n_inherited ? &thread->inherited[region] : &nothing;
    sum->times.threads = 1;
    sum->times.lacks = thread->lacks;
    sum->times.calls -= before->times.calls;
    sum->times.wall_ns -= before->times.wall_ns;
    sum->times.max_wall_ns = sum->times.wall_ns;
    sum->times.cpu_ns -= before->times.cpu_ns;
    for (size_t e = 0; e < thread->n_events; e++) {
        struct region_count *count = &sum->counts[e];
        count->raw -= before->counts[e].raw;
        count->enabled -= before->counts[e].enabled;
        count->missed -= before->counts[e].missed;
        count->scaled = region_count_scale(count);
    }
    return thread->n_events;
}

static struct hpcd_value value_of(const struct region_count *count)
{
    uint64_t running = count->enabled - MIN(count->missed, count->enabled);
    return (struct hpcd_value){count->raw, count->scaled, count->enabled, running,
                               count->missed ? (double)running / (double)MAX(count->enabled, 1)
                                             : 1};
}

int hpcd_region_read(const char *name, enum hpcd_threads threads, struct hpcd_region_totals *totals)
{
    if (!totals || (threads != HPCD_THIS_THREAD && threads != HPCD_ALL_THREADS))
        return failure_set(-EINVAL, "give HPCD_THIS_THREAD or HPCD_ALL_THREADS, and a result");
    int region = find(region_thread, name);
    if (region < 0)
        return failure_set(-ENOENT, "there is no region '%.*s'; begin it first",
                           HPCD_REGION_NAME_MAX, name ?: "");
    if (region_thread && region_thread->timers[region].depth > 0)
        timer_refresh(region_thread);

    struct region_sum sum;
    int n_events = threads == HPCD_THIS_THREAD ? (int)sum_own(region_thread, (size_t)region, &sum)
                                               : region_process_sum((size_t)region, &sum);
    if (n_events < 0)
        return n_events;
    bool full = !region_names_is_wall_only((size_t)region);
    *totals = (struct hpcd_region_totals){
        .calls = sum.times.calls,
        .open = sum.times.open,
        .threads = sum.times.threads,
        .wall_ns = sum.times.wall_ns,
        .max_wall_ns = sum.times.max_wall_ns,
        .cpu_ns = sum.times.cpu_ns,
        .has_cpu = full,
        .n_events = full ? (uint32_t)n_events : 0,
    };
    for (size_t e = 0; e < totals->n_events; e++)
        if (sum.times.threads > 0 ? !(sum.times.lacks & 1U << e)
                                  : !hpcd_region_event_unavailable(e))
            totals->counts[e] = value_of(&sum.counts[e]);
    return 0;
}
