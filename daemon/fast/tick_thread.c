#include "daemon/fast/tick_thread.h"

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "daemon/base/ticker.h"

#define QUEUE_SIZE ((size_t)1 << 20)
#define ADMIN_SHARE 2
#define ADMIN_NICE (-20) /* where the daemon may */
#define USER_SHARE 4     /* for all of one user's tick threads together */
/* How often the thread looks at its CPU time, and for how long it can save unused time up. */
#define CHECK_NS (10 * NS_PER_MS)
#define CREDIT_NS (100 * NS_PER_MS)
#define SLICE_NS (100 * NS_PER_US)
/* With more misses, an admin's thread asks for a real-time priority. */
#define TICKS_PER_MISS 1000

/* Held by the one thread that has asked. So real-time work is at most that thread's share. */
static atomic_flag real_time_taken = ATOMIC_FLAG_INIT;

/* From Linux 6.12 a short slice lets a waking thread go first, with no privilege and no larger
 * share. */
static void ask_for_punctuality(bool admin)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attr = {0};
    prctl(PR_SET_TIMERSLACK, 1);
    if (admin)
        setpriority(PRIO_PROCESS, (id_t)gettid(), ADMIN_NICE);
    if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) < 0 || attr.policy != SCHED_OTHER)
        return;
    attr.runtime = SLICE_NS;
    syscall(SYS_sched_setattr, 0, &attr, 0);
}

/* A nice value counts for nothing against the work of another cgroup or session. But a real-time
 * thread preempts its target even beside an idle CPU, so it is first left to be placed as usual.
 * Returns whether it has taken the flag, which it keeps even if the kernel refuses. */
static bool ask_for_real_time(const struct tick_thread *tick_thread, uint64_t now, uint64_t made)
{
    if (tick_thread->share != ADMIN_SHARE || tick_thread->on_readable)
        return false;
    uint64_t due = (now - tick_thread->started_ns) / tick_thread->interval_ns;
    if (made + due / TICKS_PER_MISS + 1 >= due || atomic_flag_test_and_set(&real_time_taken))
        return false;
    if (sched_getscheduler(0) == SCHED_OTHER)
        sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
    return true;
}

/* Returns whether `fd` is readable. */
static bool await(const struct tick_thread *tick_thread, int fd, uint64_t now, uint64_t until)
{
    struct pollfd fds[] = {{tick_thread->stop_fd, POLLIN, 0}, {fd, POLLIN, 0}};
    struct timespec left = timespec_from_ns(until - MIN(now, until));
    return ppoll(fds, ARRAY_SIZE(fds), until == UINT64_MAX ? NULL : &left, NULL) > 0 &&
           fds[1].revents;
}

static uint64_t next_tick(const struct tick_thread *tick_thread, uint64_t now)
{
    return tick_thread->interval_ns
               ? ticker_align(now, tick_thread->interval_ns, tick_thread->phase_ns)
               : UINT64_MAX;
}

static void *run(void *argument)
{
    struct tick_thread *tick_thread = argument;
    ask_for_punctuality(tick_thread->share == ADMIN_SHARE);
    uint64_t now = monotonic_ns(), due = next_tick(tick_thread, now), checked = now, rested = 0;
    uint64_t made = 0;
    bool throttled = false, real_time = false;
    while (!tick_thread->stopping) {
        /* The cheapest way to sleep, and short enough to need no waking. */
        if (!tick_thread->on_readable)
            syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, TIMER_ABSTIME,
                    (struct timespec[]){timespec_from_ns(due)}, NULL);
        else if (await(tick_thread, tick_thread->fd, now, due))
            tick_thread->on_readable(tick_thread);
        if (monotonic_ns() >= due) {
            tick_thread->tick(tick_thread, throttled);
            made++;
            throttled = false;
            due = next_tick(tick_thread, now = monotonic_ns());
        } else {
            now = monotonic_ns();
        }
        if (now - checked < CHECK_NS)
            continue;

        real_time = real_time || ask_for_real_time(tick_thread, now, made);
        uint64_t cpu_ns = thread_cpu_ns();
        rested = MAX(rested, checked - MIN(checked, CREDIT_NS)) +
                 (cpu_ns - tick_thread->cpu_ns) * tick_thread->share;
        tick_thread->cpu_ns = cpu_ns;
        if (rested > now) {
            await(tick_thread, -1, now, rested);
            now = monotonic_ns();
            throttled = true;
        }
        checked = now;
    }
    if (real_time)
        atomic_flag_clear(&real_time_taken);
    return NULL;
}

static unsigned share_of(const struct quota *quota)
{
    return quota ? USER_SHARE * quota->tick_threads : ADMIN_SHARE;
}

int tick_thread_start(struct tick_thread *tick_thread, struct quota *quota)
{
    tick_thread->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (tick_thread->stop_fd < 0)
        return negative_errno();
    tick_thread->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    tick_thread->started_ns = monotonic_ns();
    tick_thread->phase_ns = wall_ns() - tick_thread->started_ns;
    tick_thread->share = quota ? share_of(quota) + USER_SHARE : ADMIN_SHARE;
    int r = thread_start(&tick_thread->thread, "hpcd-pace", run, tick_thread);
    if (r < 0) {
        fd_close(&tick_thread->stop_fd);
        return r;
    }
    tick_thread->quota = quota;
    if (quota)
        quota->tick_threads++;
    return 0;
}

static void joining_run(struct task *task)
{
    pthread_join(CONTAINER_OF(task, struct tick_thread, joining)->thread, NULL);
}

static void joining_done(struct task *task)
{
    struct tick_thread *tick_thread = CONTAINER_OF(task, struct tick_thread, joining);
    fd_close(&tick_thread->stop_fd);
    buffer_free(&tick_thread->queue);
    tick_thread->stopped(tick_thread);
}

void tick_thread_stop(struct tick_thread *tick_thread, struct worker *worker)
{
    if (tick_thread->quota)
        TAKE(tick_thread->quota)->tick_threads--;
    tick_thread->stopping = true;
    eventfd_write(tick_thread->stop_fd, 1);
    tick_thread->joining = (struct task){.run = joining_run, .done = joining_done};
    worker_submit(worker, &tick_thread->joining);
}

bool tick_thread_has_room(struct tick_thread *tick_thread)
{
    pthread_mutex_lock(&tick_thread->lock);
    bool room = tick_thread->queue.size < QUEUE_SIZE;
    pthread_mutex_unlock(&tick_thread->lock);
    return room;
}

bool tick_thread_enqueue(struct tick_thread *tick_thread, const void *data, size_t size)
{
    pthread_mutex_lock(&tick_thread->lock);
    bool room = tick_thread->queue.size < QUEUE_SIZE;
    if (room)
        buffer_add(&tick_thread->queue, data, size);
    pthread_mutex_unlock(&tick_thread->lock);
    return room;
}

uint64_t tick_thread_collect(struct tick_thread *tick_thread, struct buffer *out)
{
    buffer_clear(out);
    pthread_mutex_lock(&tick_thread->lock);
    struct buffer full = tick_thread->queue;
    tick_thread->queue = *out;
    pthread_mutex_unlock(&tick_thread->lock);
    *out = full;

    tick_thread->share = share_of(tick_thread->quota);
    uint64_t before = tick_thread->charged_ns;
    tick_thread->charged_ns = tick_thread->cpu_ns;
    return tick_thread->charged_ns - before;
}

double tick_thread_load(const struct tick_thread *tick_thread)
{
    return (double)tick_thread->cpu_ns / (double)(monotonic_ns() - tick_thread->started_ns + 1);
}

uint64_t tick_thread_missed(const struct tick_thread *tick_thread, uint64_t before_ns,
                            uint64_t after_ns)
{
    uint64_t due = next_tick(tick_thread, before_ns);
    return after_ns > due ? (after_ns - due) / tick_thread->interval_ns : 0;
}
