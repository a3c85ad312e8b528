#include "daemon/watch/tick_driver.h"
#include "util/json_write.h"

/* A batch fits a subscriber's queue, and takes the loop well under a millisecond. */
#define BATCH_RECORDS 256
#define PERIOD_MIN_NS NS_PER_MS
#define PERIOD_MAX_NS (128 * NS_PER_MS)

const struct tick_driver *tick_driver_choose(const struct watch_options *options,
                                             const json_t *target)
{
    if (options->per_thread)
        return &tick_driver_threads;
    enum reach reach = watch_reach(target);
    bool fast = options->interval_ns > 0 && options->interval_ns < FAST_BELOW_NS;
    return fast && (reach == REACH_PROCESS || reach == REACH_SYSTEM) ? &tick_driver_fast : NULL;
}

uint64_t tick_driver_period(const struct watch *watch, size_t rows)
{
    uint64_t period = watch_interval(watch);
    if (period == 0 || period >= FAST_BELOW_NS)
        return period;
    for (size_t records = MIN(MAX(rows, 1), BATCH_RECORDS);
         period < PERIOD_MIN_NS || (2 * period <= PERIOD_MAX_NS && 2 * records <= BATCH_RECORDS);
         records *= 2)
        period *= 2;
    return period;
}

void tick_driver_set_period(struct watch *watch, size_t rows)
{
    ticker_add(&watch->watches->ticker, tick_driver_period(watch, rows), &watch->tick_timer);
}

void tick_driver_add_missed(struct watch *watch, struct buffer *fields, uint64_t missed,
                            bool throttled)
{
    watch->late_ticks += missed;
    watch->watches->late_ticks += missed;
    json_write_text(fields, "reason", throttled ? "throttled" : "late");
    json_write_u64(fields, "missed_ticks", missed);
}
