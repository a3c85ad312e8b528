#include "daemon/source/turn.h"

#include "util/clock.h"

struct turn turn_initial(enum turn_state state)
{
    return (struct turn){
        .state = state,
        .disturbed = state != TURN_ON,
        .off_since_ns = state == TURN_OFF ? monotonic_ns() : 0,
    };
}

void turn_switch(struct turn *turn, const int *fds, bool on)
{
    enum turn_state wanted = on ? TURN_ON : TURN_OFF;
    if (turn->state == wanted || (on ? group_enable(fds) : group_disable(fds)) < 0)
        return;
    __atomic_store_n(&turn->state, wanted, __ATOMIC_RELAXED);
    __atomic_add_fetch(&turn->switchings, 1, __ATOMIC_RELEASE);
    turn->disturbed = true;
    turn->off_since_ns = on ? turn->off_since_ns : turn->off_since_ns ?: monotonic_ns();
}

static uint64_t excess(uint64_t a, uint64_t b)
{
    return a - MIN(a, b);
}

uint64_t turn_missed(struct turn *turn, const struct reading *before, const struct reading *now,
                     enum turn_clock use, uint64_t clock_ns)
{
    uint64_t own = use == CLOCK_ALWAYS ? 0 : excess(now->enabled, now->running);
    uint64_t missed = MAX(own + turn->off_ns, excess(before->enabled, before->running));
    if (use == CLOCK_ALWAYS || (use == CLOCK_WHEN_DISTURBED && turn->disturbed))
        missed = MAX(missed, (uint64_t)MAX((int64_t)(clock_ns - now->running) - turn->drift_ns, 0));
    else if (use == CLOCK_WHEN_DISTURBED)
        turn->drift_ns = (int64_t)(clock_ns - now->running - missed);
    if (use == CLOCK_NONE && turn->off_since_ns) {
        uint64_t moment = monotonic_ns();
        missed += excess(moment - turn->off_since_ns,
                         excess(now->running, before->running) * (turn->state == TURN_ON));
        turn->off_since_ns = turn->state == TURN_ON ? 0 : moment;
    }
    turn->off_ns = missed - own;
    turn->disturbed = turn->state != TURN_ON;
    if (now->running > before->running)
        turn->last_ran_ns = now->running + missed;
    return missed;
}

bool turn_is_due(const struct turn *turn, const struct reading *now)
{
    return now->running > 0 && turn->rotation_ns > 0 &&
           excess(now->enabled, turn->last_ran_ns) <= turn->rotation_ns;
}
