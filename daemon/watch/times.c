#include "daemon/watch/times.h"

#include "daemon/watch/measurements.h"

void times_settle(const struct watch *watch, uint64_t elapsed_ns, struct tally *totals,
                  struct tally *row)
{
    const struct event_list *list = &watch->accumulator.plan->list;
    struct measured_now now = measurements_now(watch);
    for (size_t e = 0; e < list->n; e++) {
        enum event_time time = list->events[e].time;
        if (time == TIME_NONE)
            continue;
        uint64_t ns = elapsed_ns;
        bool at_least = false;
        bool known =
            time == TIME_DURATION ||
            measured_get(&now, time == TIME_USER ? "cpu.user_ns" : "cpu.system_ns", &ns, &at_least);
        /* A count cannot say that it is a lower bound, as the measurement does. */
        known &= !at_least;
        uint64_t gained = known ? ns - MIN(totals[e].count, ns) : 0;
        /* Between two looks, a gain of 0 would be no true 0. */
        bool looked = time == TIME_DURATION || watch->stream.unsent || gained > 0;
        row[e] = (struct tally){.count = gained, .known = known && looked};
        totals[e].count += gained;
        totals[e].known = known && (looked || totals[e].known);
    }
}
