#include "daemon/collect/time/tickless.h"

#include <fcntl.h>
#include <pthread.h>

#include "util/clock.h"
#include "util/cpuset.h"

#define WORTH_TELLING_NS (100 * NS_PER_MS)

static struct cpuset tickless;
static _Atomic bool sampled;

static void read_tickless(void)
{
    if (cpuset_read(AT_FDCWD, "/sys/devices/system/cpu/nohz_full", &tickless) < 0)
        tickless = (struct cpuset){0};
}

/* They are fixed at boot. */
static const struct cpuset *tickless_cpus(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_tickless);
    return &tickless;
}

void tickless_allow_sampling(bool allowed)
{
    sampled = allowed;
}

bool tickless_needs_clocks(void)
{
    return sampled && cpuset_count(tickless_cpus()) > 0;
}

bool tickless_forbids_sampling(int cpu)
{
    return !sampled && cpuset_has(tickless_cpus(), cpu);
}

static bool has_samples(const struct thread_reading *thread)
{
    static const struct thread_reading none;
    return memcmp(thread->samples, none.samples, sizeof(none.samples)) != 0;
}

void tickless_check(struct time_reading *reading)
{
    const struct thread_reading *threads = (const struct thread_reading *)reading->threads.data;
    for (size_t i = 0; i < reading->threads.size / sizeof(*threads); i++)
        if (threads[i].gained[THREAD_CPU_NS] > 0 && threads[i].watched_ns > WORTH_TELLING_NS &&
            tickless_forbids_sampling(threads[i].cpu) && !has_samples(&threads[i]))
            reading->unchecked = "it ran on CPUs with no timer tick (nohz_full), which are sampled "
                                 "only where the site sets sample_tickless";
}
