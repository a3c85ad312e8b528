#include "daemon/watch/pacer.h"

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "daemon/watch/ticker.h"

#define QUEUE_SIZE ((size_t)1 << 20)
#define ADMIN_SHARE 2
#define ADMIN_NICE (-20) /* where the daemon may */
#define USER_SHARE 4     /* for all of one user's pacers together */
/* How often the thread looks at its CPU time, and for how long it can save unused time up. */
#define AUDIT_NS (10 * NS_PER_MS)
#define CREDIT_NS (100 * NS_PER_MS)
#define SLICE_NS (100 * NS_PER_US)

/* From Linux 6.12 a short slice lets a waking thread go first, with no privilege and no larger
 * share. A real-time priority would also keep it on its target's CPU, and slow that down more. */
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

/* Returns whether `fd` is readable. */
static bool await(const struct pacer *pacer, int fd, uint64_t now, uint64_t until)
{
    struct pollfd fds[] = {{pacer->stop_fd, POLLIN, 0}, {fd, POLLIN, 0}};
    struct timespec left = timespec_from_ns(until - MIN(now, until));
    return ppoll(fds, ARRAY_SIZE(fds), until == UINT64_MAX ? NULL : &left, NULL) > 0 &&
           fds[1].revents;
}

static uint64_t next_tick(const struct pacer *pacer, uint64_t now)
{
    return pacer->interval_ns ? ticker_align(now, pacer->interval_ns, pacer->phase_ns) : UINT64_MAX;
}

static void *run(void *argument)
{
    struct pacer *pacer = argument;
    ask_for_punctuality(pacer->share == ADMIN_SHARE);
    uint64_t now = monotonic_ns(), due = next_tick(pacer, now), audited = now, rested = 0;
    bool throttled = false;
    while (!pacer->stopping) {
        /* The cheapest way to sleep, and short enough to need no waking. */
        if (!pacer->attend)
            syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, TIMER_ABSTIME,
                    (struct timespec[]){timespec_from_ns(due)}, NULL);
        else if (await(pacer, pacer->fd, now, due))
            pacer->attend(pacer);
        if (monotonic_ns() >= due) {
            pacer->tick(pacer, throttled);
            throttled = false;
            due = next_tick(pacer, now = monotonic_ns());
        } else {
            now = monotonic_ns();
        }
        if (now - audited < AUDIT_NS)
            continue;

        uint64_t cpu_ns = thread_cpu_ns();
        rested = MAX(rested, audited - MIN(audited, CREDIT_NS)) +
                 (cpu_ns - pacer->cpu_ns) * pacer->share;
        pacer->cpu_ns = cpu_ns;
        if (rested > now) {
            await(pacer, -1, now, rested);
            now = monotonic_ns();
            throttled = true;
        }
        audited = now;
    }
    return NULL;
}

static unsigned share_of(const struct account *account)
{
    return account ? USER_SHARE * account->pacers : ADMIN_SHARE;
}

int pacer_start(struct pacer *pacer, struct account *account)
{
    pacer->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (pacer->stop_fd < 0)
        return negative_errno();
    pacer->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pacer->started_ns = monotonic_ns();
    pacer->phase_ns = wall_ns() - pacer->started_ns;
    pacer->share = account ? share_of(account) + USER_SHARE : ADMIN_SHARE;
    int r = thread_start(&pacer->thread, "hpcd-pace", run, pacer);
    if (r < 0) {
        fd_close(&pacer->stop_fd);
        return r;
    }
    pacer->account = account;
    if (account)
        account->pacers++;
    return 0;
}

static void joining_run(struct task *task)
{
    pthread_join(CONTAINER_OF(task, struct pacer, joining)->thread, NULL);
}

static void joining_done(struct task *task)
{
    struct pacer *pacer = CONTAINER_OF(task, struct pacer, joining);
    fd_close(&pacer->stop_fd);
    buffer_free(&pacer->queue);
    pacer->stopped(pacer);
}

void pacer_stop(struct pacer *pacer, struct worker *worker)
{
    if (pacer->account)
        TAKE(pacer->account)->pacers--;
    pacer->stopping = true;
    eventfd_write(pacer->stop_fd, 1);
    pacer->joining = (struct task){.run = joining_run, .done = joining_done};
    worker_submit(worker, &pacer->joining);
}

bool pacer_has_room(struct pacer *pacer)
{
    pthread_mutex_lock(&pacer->lock);
    bool room = pacer->queue.size < QUEUE_SIZE;
    pthread_mutex_unlock(&pacer->lock);
    return room;
}

bool pacer_post(struct pacer *pacer, const void *data, size_t size)
{
    pthread_mutex_lock(&pacer->lock);
    bool room = pacer->queue.size < QUEUE_SIZE && buffer_reserve(&pacer->queue, size);
    if (room)
        buffer_add(&pacer->queue, data, size);
    pthread_mutex_unlock(&pacer->lock);
    return room;
}

uint64_t pacer_collect(struct pacer *pacer, struct buffer *out)
{
    buffer_clear(out);
    pthread_mutex_lock(&pacer->lock);
    struct buffer full = pacer->queue;
    pacer->queue = *out;
    pthread_mutex_unlock(&pacer->lock);
    *out = full;

    pacer->share = share_of(pacer->account);
    uint64_t before = pacer->charged_ns;
    pacer->charged_ns = pacer->cpu_ns;
    return pacer->charged_ns - before;
}

double pacer_load(const struct pacer *pacer)
{
    return (double)pacer->cpu_ns / (double)(monotonic_ns() - pacer->started_ns + 1);
}

uint64_t pacer_missed(const struct pacer *pacer, uint64_t before_ns, uint64_t after_ns)
{
    uint64_t due = next_tick(pacer, before_ns);
    return after_ns > due ? (after_ns - due) / pacer->interval_ns : 0;
}
