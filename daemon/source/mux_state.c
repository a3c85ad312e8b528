#include "daemon/source/mux_state.h"

#include "daemon/base/numbers.h"
#include "util/clock.h"

struct mux_state mux_state_initial(enum mux_position state)
{
    return (struct mux_state){
        .state = state,
        .disturbed = state != MUX_ON,
        .off_since_ns = state == MUX_OFF ? monotonic_ns() : 0,
    };
}

void mux_state_switch(struct mux_state *mux, const int *fds, bool on)
{
    enum mux_position wanted = on ? MUX_ON : MUX_OFF;
    if (mux->state == wanted || (on ? group_enable(fds) : group_disable(fds)) < 0)
        return;
    __atomic_store_n(&mux->state, wanted, __ATOMIC_RELAXED);
    __atomic_add_fetch(&mux->switchings, 1, __ATOMIC_RELEASE);
    mux->disturbed = true;
    mux->off_since_ns = on ? mux->off_since_ns : mux->off_since_ns ?: monotonic_ns();
}

uint64_t mux_state_missed(struct mux_state *mux, const struct reading *before,
                          const struct reading *now, enum mux_state_clock use, uint64_t clock_ns)
{
    uint64_t own = use == CLOCK_ALWAYS ? 0 : excess(now->enabled, now->running);
    uint64_t missed = MAX(own + mux->off_ns, excess(before->enabled, before->running));
    if (use == CLOCK_ALWAYS || (use == CLOCK_WHEN_DISTURBED && mux->disturbed))
        missed = MAX(missed, (uint64_t)MAX((int64_t)(clock_ns - now->running) - mux->drift_ns, 0));
    else if (use == CLOCK_WHEN_DISTURBED)
        mux->drift_ns = (int64_t)(clock_ns - now->running - missed);
    if (use == CLOCK_NONE && mux->off_since_ns) {
        uint64_t moment = monotonic_ns();
        missed += excess(moment - mux->off_since_ns,
                         excess(now->running, before->running) * (mux->state == MUX_ON));
        mux->off_since_ns = mux->state == MUX_ON ? 0 : moment;
    }
    mux->off_ns = missed - own;
    mux->disturbed = mux->state != MUX_ON;
    if (now->running > before->running)
        mux->last_ran_ns = now->running + missed;
    return missed;
}

bool mux_state_is_due(const struct mux_state *mux, uint64_t rotation_ns, const struct reading *now)
{
    return now->running > 0 && rotation_ns > 0 &&
           excess(now->enabled, mux->last_ran_ns) <= rotation_ns;
}
