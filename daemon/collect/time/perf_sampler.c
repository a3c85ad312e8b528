#include "daemon/collect/time/perf_sampler.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>

#include "daemon/base/proc.h"
#include "daemon/collect/tasks/process.h"
#include "daemon/collect/time/file_calls.h"
#include "daemon/collect/time/libraries.h"
#include "daemon/collect/time/thread_clock.h"
#include "daemon/collect/time/tickless.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/map.h"
#include "util/units.h"

/* For admins' targets, which include jobs, and as many again for users'. */
#define CLOCKS_MAX 2048
#define DESCRIPTORS_PER_CLOCK 8
#define TARGET_CLOCKS_MIN 64
#define TARGET_CLOCKS_PER_CPU 2
/* A thread that has used less is not yet worth a clock. */
#define WORK_MIN_NS (2 * NS_PER_MS)
/* A clock is ready for its thread to work for this part of the time, whatever it has done. */
#define BUSY_PART_MIN 4
#define MAPS_PATIENCE_NS (20 * NS_PER_MS)
/* From this much time in the kernel, and this share of its own, one may be busy with files. */
#define KERNEL_MIN_NS (30 * NS_PER_MS)
#define KERNEL_MIN_SHARE 0.15
#define WORTH_TELLING_NS NS_PER_S

#define TOO_MANY "it had more threads at work than hpcd can sample"
#define REFUSED "the kernel did not let hpcd sample some of its threads"
#define UNMAPPED "hpcd could not read which libraries some of its processes use"

struct known_thread {
    pid_t tid;
    uint64_t start_ticks;
    uint64_t turns;             /* on a CPU */
    struct thread_reading last; /* with no samples */
    struct thread_clock *clock;
    _Atomic size_t *pool; /* that counts its clock */
};

struct known_process {
    struct process_id id;
    struct code_map code;
    struct map threads;
};

struct known_target {
    struct map processes;
    size_t n_clocks;
    bool
        crowded; /* at the last look, a thread had to go without one, so idle ones give theirs up */
};

/* One look at one target, and what it is finding. */
struct visit {
    struct time_reading *reading;
    const struct user *user;
    const struct known_target *before;
    struct known_target now;
    uint64_t look_ns;     /* since the last, or 0 */
    size_t n_opened;      /* clocks */
    uint64_t patience_ns; /* for a process's mappings */
};

static _Atomic size_t pools[2];

static bool has_room(const struct visit *visit, size_t in_pool)
{
    static _Thread_local size_t in_all, each;
    if (!each) {
        struct rlimit limit = {0};
        getrlimit(RLIMIT_NOFILE, &limit);
        in_all = MIN(limit.rlim_cur / DESCRIPTORS_PER_CLOCK, CLOCKS_MAX);
        each = TARGET_CLOCKS_MIN + TARGET_CLOCKS_PER_CPU * (size_t)get_nprocs_conf();
    }
    return in_pool < in_all && visit->before->n_clocks + visit->n_opened < each;
}

static void drop_clock(struct known_thread *thread)
{
    if (thread->clock)
        --*thread->pool;
    thread_clock_free(TAKE(thread->clock));
}

static void known_thread_free(void *thread)
{
    drop_clock(thread);
    free(thread);
}

static void known_process_free(void *data)
{
    struct known_process *process = data;
    map_free(&process->threads, known_thread_free);
    code_map_free(&process->code);
    free(process);
}

/* Returns why it has none, or NULL. */
static const char *give_clock(struct visit *visit, struct known_thread *thread)
{
    thread->pool = &pools[visit->user->admin];
    int r = has_room(visit, *thread->pool)
                ? thread_clock_open(thread->tid, visit->look_ns, &thread->clock)
                : -ENOBUFS;
    if (r == -ENOBUFS || is_shortage(r)) {
        visit->now.crowded = true;
        return TOO_MANY;
    }
    if (r < 0)
        return r == -ESRCH ? NULL : REFUSED;
    ++*thread->pool;
    visit->n_opened++;
    /* It may have made a set-uid exec meanwhile. From here on the kernel sees to that. */
    if (proc_check(thread->tid, visit->user) != TASK_ALLOWED)
        drop_clock(thread);
    return NULL;
}

static bool works_in_kernel(const struct thread_reading *thread)
{
    uint64_t ns = proc_ticks_ns(thread->counts[THREAD_SYSTEM_TICKS]);
    return ns >= KERNEL_MIN_NS &&
           (double)ns >= KERNEL_MIN_SHARE * (double)thread->counts[THREAD_CPU_NS];
}

/* `cpu_ns` is what it has used since the last look, and is not 0. */
static void sample_thread(struct visit *visit, const struct code_map *code, bool alone,
                          struct known_thread *known, uint64_t cpu_ns,
                          struct thread_reading *thread)
{
    struct time_reading *reading = visit->reading;
    bool plain =
        code->known && !code->has[TIME_MPI] && !code->has[TIME_OPENMP] && !code->has[TIME_GPU];
    if (known->clock) {
        thread_clock_read(known->clock, code, cpu_ns, thread);
        thread_clock_adjust(known->clock, MAX(cpu_ns, visit->look_ns / BUSY_PART_MIN));
    } else if (plain) {
        thread_add_sample(thread, CPU_USER, &(struct code_place){0}, false);
    }
    if ((plain && alone && !works_in_kernel(thread)) || tickless_forbids_sampling(thread->cpu)) {
        drop_clock(known);
    } else if (!known->clock && (code->known || code->unreadable) &&
               thread->counts[THREAD_CPU_NS] >= WORK_MIN_NS && !reading->look->last) {
        const char *why = code->unreadable ? UNMAPPED : give_clock(visit, known);
        if (why && !plain && thread->counts[THREAD_CPU_NS] >= WORTH_TELLING_NS)
            reading->unchecked = why;
    }
}

/* Brings `last` up to date, or returns false if the thread has ended. One that has slept since the
 * last look costs a single file. */
static bool update_thread(pid_t pid, struct known_thread *known)
{
    AUTO_BUFFER struct buffer text = {0};
    proc_read(pid, label_printf("task/%d/schedstat", known->tid).text, &text);
    char *rest = (char *)buffer_text(&text);
    uint64_t cpu_ns = strtoull(rest, &rest, 10), queued_ns = strtoull(rest, &rest, 10);
    uint64_t turns = strtoull(rest, NULL, 10);
    if (turns > 0 && turns == known->turns && known->last.state != THREAD_RUNNABLE)
        return true;

    struct thread thread;
    if (!process_read_thread(pid, known->tid, &thread))
        return false;
    if (known->start_ticks != thread.start_ticks) {
        drop_clock(known);
        known->last = (struct thread_reading){pid, known->tid, .start_ns = thread.start_ns};
    }
    known->start_ticks = thread.start_ticks;
    known->turns = turns;
    struct thread_reading *last = &known->last;
    last->state = thread.state == 'R'   ? THREAD_RUNNABLE
                  : thread.state == 'D' ? THREAD_BLOCKED
                                        : THREAD_ASLEEP;
    last->cpu = thread.cpu;
    last->file_wait = last->state == THREAD_BLOCKED ? file_wait_of(pid, known->tid) : 0;
    uint64_t counts[THREAD_COUNTS] = {
        [THREAD_CPU_NS] = cpu_ns ?: proc_ticks_ns(thread.user_ticks + thread.system_ticks),
        [THREAD_USER_TICKS] = thread.user_ticks,
        [THREAD_SYSTEM_TICKS] = thread.system_ticks,
        [THREAD_QUEUED_NS] = queued_ns,
        [THREAD_READ_BYTES] = thread.counts[COUNT_READ_BYTES],
        [THREAD_WRITE_BYTES] = thread.counts[COUNT_WRITE_BYTES],
        [THREAD_READ_CALLS] = thread.counts[COUNT_READ_CALLS],
        [THREAD_WRITE_CALLS] = thread.counts[COUNT_WRITE_CALLS],
    };
    for (size_t i = 0; i < THREAD_COUNTS; i++)
        last->counts[i] = MAX(last->counts[i], counts[i]);
    return true;
}

static void read_threads(struct visit *visit, struct known_process *process)
{
    AUTO_BUFFER struct buffer tids = {0};
    AUTO_DIR DIR *dir = process_open_threads(process->id.pid);
    for (pid_t tid; (tid = process_next_thread(dir));)
        buffer_add(&tids, &tid, sizeof(tid));
    size_t n = tids.size / sizeof(pid_t);
    struct map living = {0};
    bool mapped = false;
    for (size_t i = 0; i < n; i++) {
        pid_t tid = ((const pid_t *)tids.data)[i];
        if (map_get(&living, OBJECT_KEY(tid)))
            continue;
        struct known_thread *known =
            map_remove(&process->threads, OBJECT_KEY(tid)) ?: calloc(1, sizeof(*known));
        known->tid = tid;
        uint64_t before_ns = known->last.counts[THREAD_CPU_NS];
        if (!update_thread(process->id.pid, known)) {
            known_thread_free(known);
            continue;
        }
        struct thread_reading thread = known->last;
        uint64_t cpu_ns = thread.counts[THREAD_CPU_NS];
        if (cpu_ns > before_ns) {
            if (!mapped)
                code_map_update(&process->code, process->id.pid, tid, visit->user,
                                &visit->patience_ns);
            mapped = true;
            sample_thread(visit, &process->code, n == 1, known, cpu_ns - before_ns, &thread);
        } else if (visit->before->crowded) {
            drop_clock(known);
        }
        visit->now.n_clocks += known->clock != NULL;
        buffer_add(&visit->reading->threads, &thread, sizeof(thread));
        map_put(&living, OBJECT_KEY(known->tid), known);
    }
    map_free(&process->threads, known_thread_free);
    process->threads = living;
}

static void read_target(struct time_reading *reading)
{
    const struct look *look = reading->look;
    struct known_target *known = reading->own = reading->own ?: calloc(1, sizeof(*known));
    AUTO_BUFFER struct buffer earlier = {0};
    struct known_process *process;
    MAP_FOREACH(process, &known->processes)
        buffer_add(&earlier, &process->id, sizeof(process->id));
    CLEANUP(task_list_free) struct task_list list = {0};
    int r = process_list(&look->target, &earlier, &list);
    struct visit visit = {reading, &look->user, .before = known, .patience_ns = MAPS_PATIENCE_NS};
    visit.look_ns = reading->before_ns ? reading->now_ns - reading->before_ns : 0;
    for (size_t i = 0; r == 0 && i < list.n; i++) {
        pid_t pid = list.tids[i];
        if (proc_check(pid, &look->user) != TASK_ALLOWED)
            continue;
        process = map_remove(&known->processes, OBJECT_KEY(pid)) ?: calloc(1, sizeof(*process));
        process->id.pid = pid;
        process->id.start_ticks = process->id.start_ticks ?: proc_start_time(pid);
        size_t size = reading->threads.size;
        read_threads(&visit, process);
        if (reading->threads.size > size && proc_check(pid, &look->user) != TASK_ALLOWED)
            reading->threads.size = size;
        map_put(&visit.now.processes, OBJECT_KEY(process->id.pid), process);
        r = reading->threads.size > TASKS_MAX * sizeof(struct thread_reading) ? -E2BIG : 0;
    }
    map_free(&known->processes, known_process_free);
    *known = visit.now;
    if (r < 0)
        reading->failure = process_explain(r);
}

static bool serves(UNUSED const struct look *look)
{
    return true;
}

static void read_targets(struct time_reading *readings, size_t n)
{
    for (size_t i = 0; i < n; i++)
        read_target(&readings[i]);
}

static void release(void *own)
{
    struct known_target *known = own;
    map_free(&known->processes, known_process_free);
    free(known);
}

const struct time_sampler perf_sampler = {serves, read_targets, release};
