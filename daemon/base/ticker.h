/* One kernel timer serves the timers of all watches.
 *
 * Ticks fall on multiples of their interval in wall time, so watches share wake-ups and nodes line
 * up. The kernel timer is monotonic, and each deadline is worked out afresh after a tick: a stepped
 * clock or a stopped daemon changes the length of one interval, and causes no burst.
 *
 * The timers of one interval are a group. It is charged its ticks, its part of the rest of each
 * turn in which it ticks, and the writing of what it has logged. Its timers share that by weight.
 */
#pragma once

#include <systemd/sd-event.h>

#include "util/macro.h"

#define TICKER_LEVELS 4

/* Set `tick`, and perhaps `prefetch`; zero the rest. */
struct tick_timer {
    /* May remove any timer. */
    void (*tick)(struct tick_timer *timer);
    /* Between ticks everything falls out of the caches. This is called for each level in turn, from
     * 0, while earlier timers tick. A level can follow pointers in what the one before fetched. */
    void (*prefetch)(const struct tick_timer *timer, int level);
    size_t weight;    /* its share of a tick's cost, against the others' */
    uint64_t cost_ns; /* CPU time charged to it; tick_timer_cost() adds what is outstanding */
    uint64_t paid_ns; /* how much of its group's cost that covers */
    uint64_t missed;  /* less its group's count, while it has one */
    struct interval_group *interval_group;
    size_t index; /* in that */
};

struct ticker {
    sd_event_source *timer;
    LIST_HEAD(, interval_group) groups;
    bool ticking;
    bool put_off; /* the tick that is due, by one turn of the loop */
    uint64_t rest_until_ns;
    uint64_t next_ns; /* after a tick: when the next is due, or UINT64_MAX */
    uint64_t ticks;
    uint64_t missed;
    const uint64_t *logged; /* bytes so far; or NULL */
    bool unsettled;         /* a group has run in this turn, or it counts as if one had */
    uint64_t charged_ns;    /* to all timers */
};

int ticker_init(struct ticker *ticker, sd_event *loop);
void ticker_destroy(struct ticker *ticker);

/* Also moves a timer that has been added. */
void ticker_add(struct ticker *ticker, uint64_t interval_ns, struct tick_timer *timer);
/* Does nothing to a timer that was not added. */
void ticker_remove(struct ticker *ticker, struct tick_timer *timer);

/* For a turn of routine work for a watch: like a tick, it need not end the log's wait for more. */
static inline void ticker_note_routine(struct ticker *ticker)
{
    ticker->unsettled = true;
}

/* After a turn that has left it unsettled, with the CPU time of that whole turn, and that of the
 * log's writer since the last call, on what earlier turns gave it. */
void ticker_settle(struct ticker *ticker, uint64_t turn_ns, uint64_t writer_ns);

/* Includes its share of a tick that is under way. */
uint64_t tick_timer_cost(const struct tick_timer *timer);
/* Ticks that were skipped, because the one before was so late. */
uint64_t tick_timer_missed(const struct tick_timer *timer);
/* The share of a CPU that it has lately cost; 0 if its group has not run yet. */
double tick_timer_load(const struct tick_timer *timer);

/* The first aligned moment after the monotonic time `after`. */
uint64_t ticker_align(uint64_t after, uint64_t interval_ns, uint64_t wall_minus_monotonic);
