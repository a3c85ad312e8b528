#include "daemon/watch/cost.h"

void cost_add_watch(struct cost *cost, const struct watch *watch)
{
    cost->cpu_ns += tick_timer_cost(&watch->tick_timer);
    if (watch->watches->payer == watch)
        cost->cpu_ns += thread_cpu_ns() - watch->watches->loop_cpu_ns;
    cost->ticks += watch->ticks;
    cost->late_ticks +=
        watch->late_ticks + (watch->tick_driver ? 0 : tick_timer_missed(&watch->tick_timer));
    cost->bytes += watch->stream.bytes;
    ATTACHMENTS_CALL(watch, add_cost, cost);
}

struct cost cost_of_daemon(const struct watches *watches)
{
    struct cost cost = {
        .cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID),
        .ticks = watches->ticker.ticks,
        .late_ticks = watches->ticker.missed + watches->late_ticks,
        .bytes = watches->past_bytes,
    };
    const struct watch *watch;
    TAILQ_FOREACH(watch, &watches->list, link)
        cost.bytes += watch->stream.bytes;
    return cost;
}

json_t *cost_describe(const struct cost *cost)
{
    bool regions = cost->region_calls > 0;
    return json_pack("{s:o, s:o, s:o, s:o, s:o*, s:o*}", "cpu_ns", json_u64(cost->cpu_ns), "ticks",
                     json_u64(cost->ticks), "late_ticks", json_u64(cost->late_ticks), "bytes",
                     json_u64(cost->bytes), "region_calls",
                     regions ? json_u64(cost->region_calls) : NULL, "region_estimate_ns",
                     regions ? json_u64(cost->region_ns) : NULL);
}
