#include "daemon/collect/time/gains.h"

#include "util/clock.h"

/* A thread that has run for this long has met a tick, unless its CPU has none. */
#define SURELY_SAMPLED_NS (20 * NS_PER_MS)
/* After so many looks with no sample, the earlier ones tell nothing. */
#define MISSES_MAX 3
/* A thread that so many looks find blocked in what seems one call is not going from file to file.
 */
#define SAME_WAITS_MAX 3

struct thread_past {
    pid_t pid;
    pid_t tid;
    uint64_t start_ns;
    uint64_t counts[THREAD_COUNTS];
    uint64_t watched_ns;
    float mode_ns[CPU_MODES];              /* its last gain */
    float shares[CPU_MODES][TIME_CLASSES]; /* of each mode; all 0 before its first sample */
    float system_share;
    float file_share; /* of that */
    uint32_t file_wait;
    uint8_t n_same_waits;
    uint8_t n_misses;
    bool computes;
    bool in_program;
    bool in_gpu; /* at its latest sample */
};

double time_sum(const double ns[static TIME_CLASSES])
{
    double sum = 0;
    for (size_t i = 0; i < TIME_CLASSES; i++)
        sum += ns[i];
    return sum;
}

static int compare_threads(const void *a, const void *b)
{
    const struct thread_reading *x = a, *y = b;
    return x->pid != y->pid ? x->pid - y->pid : x->tid - y->tid;
}

/* Returns how many samples it has. */
static uint32_t take_samples(struct thread_past *past, const struct thread_reading *thread,
                             uint64_t cpu_ns)
{
    uint32_t all = 0;
    for (size_t mode = 0; mode < CPU_MODES; mode++) {
        uint32_t n = 0;
        for (size_t i = 0; i < TIME_CLASSES; i++)
            n += thread->samples[mode][i];
        for (size_t i = 0; n > 0 && i < TIME_CLASSES; i++)
            past->shares[mode][i] = (float)thread->samples[mode][i] / (float)n;
        if (mode == CPU_SYSTEM && n > 0)
            past->file_share = MIN(thread->file_samples / (float)n, 1);
        all += n;
    }
    if (all > 0) {
        past->n_misses = 0;
        past->computes |= thread->samples[CPU_USER][TIME_COMPUTING] > 0;
        past->in_gpu = thread->latest == TIME_GPU;
    } else if (cpu_ns > SURELY_SAMPLED_NS && past->n_misses < MISSES_MAX &&
               ++past->n_misses == MISSES_MAX) {
        memset(past->shares, 0, sizeof(past->shares));
        past->file_share = 0;
        past->shares[CPU_USER][TIME_UNKNOWN] = past->shares[CPU_SYSTEM][TIME_UNKNOWN] = 1;
    }
    return all;
}

static void add_last_gain(struct time_mix *mix, const struct thread_past *past)
{
    for (size_t mode = 0; mode < CPU_MODES; mode++)
        for (size_t i = 0; i < TIME_CLASSES; i++)
            mix->ns[mode][i] += (double)(past->mode_ns[mode] * past->shares[mode][i]);
}

/* Samples in a row may all be alike, so for the time that they do not cover they count as one. */
static double variance_of(double cpu_ns, uint32_t n_samples)
{
    struct timespec tick;
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    double covered = MIN((double)n_samples * (double)tick.tv_nsec / cpu_ns, 1);
    return cpu_ns * cpu_ns * (1 - covered + covered / n_samples);
}

static bool awaits_new_file(struct thread_past *past, const struct thread_reading *thread,
                            const uint64_t *gained)
{
    bool same =
        thread->file_wait == past->file_wait &&
        gained[THREAD_USER_TICKS] + gained[THREAD_READ_CALLS] + gained[THREAD_WRITE_CALLS] == 0;
    past->n_same_waits = same ? (uint8_t)MIN(past->n_same_waits + 1, SAME_WAITS_MAX) : 0;
    past->file_wait = thread->file_wait;
    return thread->file_wait && gained[THREAD_CPU_NS] > 0 && past->n_same_waits < SAME_WAITS_MAX;
}

static void add_thread(struct time_gains *gains, struct thread_past *past,
                       struct thread_reading *thread)
{
    uint64_t *gained = thread->gained;
    for (size_t i = 0; i < THREAD_COUNTS; i++) {
        gained[i] = thread->counts[i] - MIN(past->counts[i], thread->counts[i]);
        past->counts[i] += gained[i];
        gains->counts[i] += gained[i];
    }
    uint64_t cpu_ns = gained[THREAD_CPU_NS];
    uint64_t ticks = gained[THREAD_USER_TICKS] + gained[THREAD_SYSTEM_TICKS];
    if (ticks > 0)
        past->system_share = (float)gained[THREAD_SYSTEM_TICKS] / (float)ticks;
    past->mode_ns[CPU_SYSTEM] = (float)cpu_ns * past->system_share;
    past->mode_ns[CPU_USER] = (float)cpu_ns - past->mode_ns[CPU_SYSTEM];
    uint32_t n_samples = take_samples(past, thread, cpu_ns);

    struct time_mix own = {0};
    add_last_gain(&own, past);
    add_last_gain(&gains->seen, past);
    for (size_t i = 0; i < TIME_CLASSES; i++)
        thread->class_ns[i] = (uint64_t)(own.ns[CPU_USER][i] + own.ns[CPU_SYSTEM][i]);
    thread->in_program = past->in_program |= thread->in_program;
    thread->watched_ns = past->watched_ns += cpu_ns;
    thread->variance = cpu_ns > 0 ? variance_of((double)cpu_ns, MAX(n_samples, 1)) : 0;
    gains->n_samples += n_samples;
    gains->variance += thread->variance;
    gains->n_threads++;
    gains->n_blocked += thread->state == THREAD_BLOCKED;
    gains->files_ns += (double)(past->mode_ns[CPU_SYSTEM] * past->file_share);
    gains->files_ns += awaits_new_file(past, thread, gained) ? (double)gains->dt_ns : 0;
    /* A GPU's runtime has threads of its own, which always sleep there. */
    gains->n_gpu_asleep += thread->state == THREAD_ASLEEP && past->in_gpu && past->computes;
}

/* What a thread did before it was moved here, or before the watch, is not the target's. */
static struct thread_past first_past(const struct time_gains *gains,
                                     const struct time_reading *reading,
                                     const struct thread_reading *thread)
{
    struct thread_past past = {.pid = thread->pid,
                               .tid = thread->tid,
                               .start_ns = thread->start_ns,
                               .shares[CPU_SYSTEM][TIME_KERNEL] = 1};
    bool fits = thread->counts[THREAD_CPU_NS] + thread->counts[THREAD_QUEUED_NS] < gains->dt_ns;
    if (thread->start_ns + gains->dt_ns < reading->now_ns &&
        !(fits && reading->look->first && reading->look->target.whole))
        memcpy(past.counts, thread->counts, sizeof(past.counts));
    return past;
}

static void add_ended(struct time_gains *gains, const struct thread_past *past)
{
    add_last_gain(&gains->ended, past);
    gains->n_changed++;
}

void gains_add(struct time_gains *gains, struct thread_pasts *pasts, struct time_reading *reading)
{
    struct thread_reading *threads = (struct thread_reading *)reading->threads.data;
    size_t n = reading->threads.size / sizeof(*threads), at = 0;
    if (n > 1)
        qsort(threads, n, sizeof(*threads), compare_threads);
    AUTO_FREE struct thread_past *old = pasts->threads;
    struct thread_past *new = array_new(n, sizeof(*new));
    for (size_t i = 0; i < n; i++) {
        struct thread_reading *thread = &threads[i];
        bool known = false;
        for (;
             !known && at < pasts->n &&
             (old[at].pid != thread->pid ? old[at].pid < thread->pid : old[at].tid <= thread->tid);
             at++) {
            known = old[at].tid == thread->tid && old[at].start_ns == thread->start_ns;
            if (!known)
                add_ended(gains, &old[at]);
        }
        new[i] = known ? old[at - 1] : first_past(gains, reading, thread);
        gains->n_changed += !known;
        add_thread(gains, &new[i], thread);
    }
    for (; at < pasts->n; at++)
        add_ended(gains, &old[at]);
    *pasts = (struct thread_pasts){new, n};
}
