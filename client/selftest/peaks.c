#include "client/selftest/peaks.h"

#include "client/selftest/gauges.h"
#include "client/selftest/runner.h"
#include "record/ceilings.h"
#include "util/clock.h"
#include "util/units.h"

#define ROUNDS 4
/* A round is long beside the time that it takes to wake every runner. */
#define ROUND_NS(n_runners) (100 * NS_PER_MS + 2 * NS_PER_MS * (n_runners))
#define FULL_SHARE 0.85

struct crew {
    struct runner *runners;
    size_t n;
};

struct peak {
    double rate;
    bool hindered; /* its runners did not have their CPUs throughout */
};

static void crew_free(struct crew *crew)
{
    for (size_t i = 0; i < crew->n; i++)
        runner_stop(&crew->runners[i]);
    free(crew->runners);
}

static double crew_cpu_ns(const struct crew *crew)
{
    double sum = 0;
    for (size_t i = 0; i < crew->n; i++)
        sum += gauge_cpu_time.inner(crew->runners[i].pid);
    return sum;
}

/* The best of a few rounds. The first is short, and tells how many turns the next should have. */
static int measure(const struct node *node, const struct cpuset *cores, const struct kernel *kernel,
                   struct peak *peak, struct error *error)
{
    size_t n = cpuset_count(cores), memory = kernel_memory(kernel, cores);
    CLEANUP(crew_free) struct crew crew = {array_new(n, sizeof(struct runner)), 0};
    int r = node_check_memory(node, n * memory, error);
    CPUSET_FOREACH(cpu, cores)
        r = r ?: runner_start(&crew.runners[crew.n++], node, kernel, cpu, memory, error);
    r = r ?: runners_wait(crew.runners, n, error);

    /* Less than the whole of its memory could still be in a cache. */
    uint64_t least = MAX(memory / (uint64_t)kernel->work, kernel->turns / 1000), turns = least;
    for (int round = 0; r == 0 && round <= ROUNDS; round++) {
        double cpu_ns = crew_cpu_ns(&crew);
        uint64_t start = monotonic_ns();
        runners_go(crew.runners, n, turns);
        r = runners_wait(crew.runners, n, error);
        double ns = (double)(monotonic_ns() - start + 1);
        double rate = (double)n * (double)turns * kernel->work / ns * 1e9;
        if (round > 0 && rate > peak->rate)
            *peak = (struct peak){rate, crew_cpu_ns(&crew) - cpu_ns < FULL_SHARE * (double)n * ns};
        turns = MAX(least, whole_part((double)turns * (double)ROUND_NS(n) / ns, INT64_MAX));
    }
    return r;
}

static struct cpuset one_cpu_a_core(const struct node *node)
{
    struct cpuset cpus = {0}, cores = {0};
    CPUSET_FOREACH(cpu, &node->cpus) {
        int core =
            cpuset_has(&node->topology.later_threads, cpu) ? node->topology.first_thread[cpu] : cpu;
        if (!cpuset_has(&cores, core))
            cpuset_add(&cpus, cpu);
        cpuset_add(&cores, core);
    }
    return cpus;
}

int peaks_measure(const struct node *node, json_t **ceilings, struct error *error)
{
    struct kernel flops[FLOP_LOOPS_MAX];
    size_t n = kernels_of_flops(flops);
    if (n == 0)
        return error_set(error, ERROR_UNAVAILABLE, "their kernels are for x86-64 and aarch64 only");
    const struct kernel *for_double = &flops[n - 2], *for_single = &flops[n - 1];
    struct cpuset cores = one_cpu_a_core(node), sockets = topology_sockets(&node->topology, &cores);
    struct peak dp = {0}, sp = {0}, memory = {0};
    struct load load = load_now();
    int r = measure(node, &cores, &kernel_read_dram, &memory, error)
                ?: measure(node, &cores, for_double, &dp, error)
                ?: measure(node, &cores, for_single, &sp, error);
    if (r < 0)
        return r;
    *ceilings = ceilings_describe(&(struct ceilings){
        .flops_dp = dp.rate,
        .flops_sp = sp.rate,
        .memory_bandwidth = memory.rate,
        .cores = cpuset_count(&cores),
        .sockets = cpuset_count(&sockets),
        .at_least = load_was_busy(load) || dp.hindered || sp.hindered || memory.hindered,
        .time_us = wall_ns() / NS_PER_US,
    });
    return 0;
}
