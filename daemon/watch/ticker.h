/* One timer for every watch.
 *
 * Ticks fall on multiples of their interval in wall time, so watches share wake-ups and nodes line
 * up. The timer itself is monotonic, and each deadline is worked out afresh after a tick: a stepped
 * clock or a stopped daemon changes the length of one interval, and causes no burst. */
#pragma once

#include <systemd/sd-event.h>

#include "util/macro.h"

/* Set `tick`; zero the rest. */
struct ticket {
    /* May remove any ticket. */
    void (*tick)(struct ticket *ticket);
    size_t weight;    /* its share of a tick's cost, against the others' */
    uint64_t cost_ns; /* CPU time charged to it; ticket_cost() adds what is outstanding */
    uint64_t paid_ns; /* how much of its beat's cost that covers */
    struct beat *beat;
    TAILQ_ENTRY(ticket) link;
};

struct ticker {
    sd_event_source *timer;
    LIST_HEAD(, beat) beats;
    bool ticking;
    uint64_t rest_until_ns;
    uint64_t ticks;
    uint64_t missed;
};

int ticker_init(struct ticker *ticker, sd_event *loop);
void ticker_destroy(struct ticker *ticker);

int ticker_add(struct ticker *ticker, uint64_t interval_ns, struct ticket *ticket);
/* Does nothing to a ticket that was not added. */
void ticker_remove(struct ticker *ticker, struct ticket *ticket);

/* Includes its share of a tick that is under way. */
uint64_t ticket_cost(const struct ticket *ticket);

/* The first aligned moment after the monotonic time `after`. */
uint64_t ticker_align(uint64_t after, uint64_t interval_ns, uint64_t wall_minus_monotonic);
