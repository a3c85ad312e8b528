#include "daemon/watch/tick_driver.h"
#include "util/json_write.h"

/* A batch fits a subscriber's queue, and takes the loop well under a millisecond. */
#define BATCH_RECORDS 256
#define PERIOD_MIN_NS NS_PER_MS
#define PERIOD_MAX_NS (128 * NS_PER_MS)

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
