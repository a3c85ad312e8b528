#include "daemon/collect/time/rank_finder.h"

#include <sched.h>

#include "daemon/base/proc.h"
#include "daemon/base/side_call.h"
#include "util/clock.h"
#include "util/file.h"

/* A process is asked about once it has run and lived this long. One that is no rank may yet exec
 * one, so it is asked about again each time that its CPU time has grown by this factor. */
#define ASKED_CPU_NS (NS_PER_MS / 2)
#define ASKED_AGE_NS (100 * NS_PER_MS)
#define ASKED_GROWTH 8
/* A thread is at work if it has this part of the CPU time of its process's busiest, and a process
 * if it wants a CPU for this part of the time. */
#define WORKING_PART 20

struct known_process {
    pid_t pid;
    uint64_t start_ns;
    bool seen; /* at this look */
    bool due, asked, is_rank;
    uint64_t ask_at_ns, inspect_at_ns; /* of its CPU time */
    struct rank_gain gain;
};

struct rank_question {
    struct user user;
    size_t n;
    struct rank_answer {
        pid_t pid;
        bool is_rank;
        struct rank_identity identity;
    } answers[];
};

static void answer(void *argument)
{
    struct rank_question *question = argument;
    for (struct rank_answer *each = question->answers; each < question->answers + question->n;
         each++)
        each->is_rank = rank_identify(each->pid, &question->user, &each->identity);
}

static void ask(struct rank_finder *finder, const struct user *user, size_t n_due)
{
    struct rank_question *question = malloc(sizeof(*question) + n_due * sizeof(struct rank_answer));
    *question = (struct rank_question){.user = *user};
    struct known_process *process;
    MAP_FOREACH(process, &finder->processes)
        if (process->due)
            question->answers[question->n++] = (struct rank_answer){.pid = process->pid};
    finder->question = side_call_start(user, answer, question, free);
    if (!finder->question)
        return;
    MAP_FOREACH(process, &finder->processes) {
        process->asked = process->due;
        process->due = false;
    }
}

static void take_answers(struct rank_finder *finder)
{
    const struct rank_question *question = side_call_wait(finder->question, 0);
    if (!question)
        return;
    for (const struct rank_answer *each = question->answers; each < question->answers + question->n;
         each++) {
        struct known_process *process = map_get(&finder->processes, OBJECT_KEY(each->pid));
        if (!process || !process->asked)
            continue;
        process->asked = false;
        process->is_rank = each->is_rank;
        process->gain.identity = each->identity;
    }
    side_call_free(TAKE(finder->question));
}

static void process_free(void *data)
{
    struct known_process *process = data;
    if (process)
        free(process->gain.cpus);
    free(process);
}

/* The main thread tells whether a pid has been used again, but it can end before the others. */
static struct known_process *find_process(struct rank_finder *finder, pid_t pid, uint64_t start_ns,
                                          bool has_main)
{
    struct known_process *process = map_get(&finder->processes, OBJECT_KEY(pid));
    if (process && (process->start_ns == start_ns || !has_main))
        return process;
    process_free(map_remove(&finder->processes, OBJECT_KEY(pid)));
    process = malloc(sizeof(*process));
    *process = (struct known_process){.pid = pid, .start_ns = start_ns, .ask_at_ns = ASKED_CPU_NS};
    map_put(&finder->processes, OBJECT_KEY(process->pid), process);
    return process;
}

static bool is_working(const struct thread_reading *thread, uint64_t most_ns)
{
    return thread->counts[THREAD_CPU_NS] >= most_ns / WORKING_PART;
}

/* None of this waits for the process. */
static void inspect(struct rank_gain *gain, const struct thread_reading *threads, size_t n,
                    uint64_t most_ns)
{
    AUTO_BUFFER struct buffer text = {0};
    proc_read(threads->pid, "status", &text);
    const char *peak = file_field(buffer_text(&text), "VmHWM:");
    if (!peak)
        return;
    gain->peak_bytes = strtoull(peak, NULL, 10) << 10;
    proc_thread_name(threads->pid, threads->pid, gain->name);
    struct cpuset all = {0};
    for (size_t i = 0; i < n; i++) {
        struct cpuset own = {0};
        if (is_working(&threads[i], most_ns) &&
            sched_getaffinity(threads[i].tid, sizeof(own.words), (cpu_set_t *)own.words) == 0)
            cpuset_unite(&all, &own);
    }
    buffer_clear(&text);
    cpuset_format(&all, &text);
    if (text.size == 0)
        return;
    free(gain->cpus);
    gain->cpus = strdup(buffer_text(&text));
}

static void add_thread(struct rank_gain *gain, const struct thread_reading *thread, uint64_t dt_ns)
{
    const uint64_t *ns = thread->class_ns;
    double cpu_ns = (double)thread->gained[THREAD_CPU_NS], mpi_ns = (double)ns[TIME_MPI];
    double useful_ns = (double)(ns[TIME_COMPUTING] + ns[TIME_KERNEL] + ns[TIME_GPU]);
    gain->sums[RANK_CPU] += cpu_ns;
    gain->sums[RANK_USEFUL] += useful_ns;
    gain->sums[RANK_MPI] += mpi_ns;
    gain->sums[RANK_UNKNOWN] += MAX(cpu_ns - useful_ns - mpi_ns - (double)ns[TIME_OPENMP], 0);
    gain->sums[RANK_READ] += (double)thread->gained[THREAD_READ_BYTES];
    gain->sums[RANK_WRITTEN] += (double)thread->gained[THREAD_WRITE_BYTES];
    if (thread->tid != thread->pid)
        return;
    gain->sums[RANK_MAIN_CPU] += cpu_ns;
    gain->sums[RANK_MAIN_MPI] += mpi_ns;
    gain->sums[RANK_MAIN_QUEUED] += (double)thread->gained[THREAD_QUEUED_NS];
    gain->sums[RANK_MAIN_BLOCKED] += thread->state == THREAD_BLOCKED ? (double)dt_ns : 0;
    gain->variance += thread->variance;
}

static void add_process(struct rank_finder *finder, const struct thread_reading *threads, size_t n,
                        uint64_t now_ns, uint64_t dt_ns)
{
    const struct thread_reading *first = threads;
    uint64_t life_ns = 0, most_ns = 0, wanted_ns = 0;
    for (const struct thread_reading *thread = threads; thread < threads + n; thread++) {
        first = thread->tid == thread->pid ? thread : first;
        life_ns += thread->counts[THREAD_CPU_NS];
        most_ns = MAX(most_ns, thread->counts[THREAD_CPU_NS]);
        wanted_ns += thread->gained[THREAD_CPU_NS] + thread->gained[THREAD_QUEUED_NS];
    }
    struct known_process *process =
        find_process(finder, first->pid, first->start_ns, first->tid == first->pid);
    struct rank_gain *gain = &process->gain;
    uint64_t age_ns = now_ns - MIN(process->start_ns, now_ns);
    dt_ns = MIN(dt_ns, age_ns);
    process->seen = true;
    gain->life_cpu_ns = life_ns;
    gain->sums[RANK_ELAPSED] += (double)dt_ns;
    gain->n_threads = 0;
    for (size_t i = 0; i < n; i++) {
        add_thread(gain, &threads[i], dt_ns);
        gain->n_threads += wanted_ns > dt_ns / WORKING_PART && is_working(&threads[i], most_ns);
    }
    bool due = !process->is_rank && !process->asked && life_ns >= process->ask_at_ns &&
               age_ns >= ASKED_AGE_NS;
    if (due) {
        process->due = true;
        process->ask_at_ns = life_ns * ASKED_GROWTH;
    }
    /* It may have gone when the answer comes. */
    if (due || (process->is_rank && life_ns > process->inspect_at_ns)) {
        inspect(gain, threads, n, most_ns);
        process->inspect_at_ns = life_ns + life_ns / 8;
    }
}

void rank_finder_add(struct rank_finder *finder, const struct time_reading *reading, uint64_t dt_ns)
{
    const struct thread_reading *threads = (const struct thread_reading *)reading->threads.data;
    size_t n = reading->threads.size / sizeof(*threads);
    for (size_t first = 0, end = 0; first < n; first = end) {
        while (end < n && threads[end].pid == threads[first].pid)
            end++;
        add_process(finder, threads + first, end - first, reading->now_ns, dt_ns);
    }
}

void rank_finder_end_look(struct rank_finder *finder, const struct look *look)
{
    take_answers(finder);
    buffer_clear(&finder->gains);
    AUTO_BUFFER struct buffer gone = {0};
    struct known_process *process;
    size_t n_due = 0;
    MAP_FOREACH(process, &finder->processes) {
        struct rank_gain *gain = &process->gain;
        /* One that has gone is kept for as long as its last gain is. */
        if (process->is_rank && (process->seen || gain->sums[RANK_ELAPSED] > 0)) {
            buffer_add(&finder->gains, gain, sizeof(*gain));
            memset(gain->sums, 0, sizeof(gain->sums));
            gain->variance = 0;
        } else if (!process->seen && !process->asked) {
            buffer_add(&gone, &process->pid, sizeof(pid_t));
        }
        process->due &= process->seen;
        process->seen = false;
        n_due += process->due;
    }
    for (size_t at = 0; at < gone.size; at += sizeof(pid_t))
        process_free(map_remove(&finder->processes, gone.data + at, sizeof(pid_t)));
    if (n_due > 0 && !finder->question)
        ask(finder, &look->user, n_due);
}

void rank_finder_free(struct rank_finder *finder)
{
    side_call_free(finder->question);
    map_free(&finder->processes, process_free);
    buffer_free(&finder->gains);
}
