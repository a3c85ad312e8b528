/* What a run's course shows: that it stopped making progress, or that its threads took turns. */
#include "client/report/check.h"
#include "client/report/gpus.h"
#include "client/report/measured.h"
#include "client/report/ranks.h"
#include "util/clock.h"

/* Progress is more than these, as for time.stalled_ns. A library's loop has a little code that
 * passes for the program's, but that must not hide one thread that works among hundreds that wait.
 */
#define PROGRESS_CPUS 0.01
#define PROGRESS_OF_SPINNING 0.02
#define PROGRESS_OF_SPINNING_MAX_CPUS 0.5
#define PROGRESS_BYTES_PER_NS (10e3 / NS_PER_S)
/* A thread that slow storage keeps blocked still runs between its requests. */
#define PROGRESS_CPUS_WHEN_BLOCKED 0.0005
/* Being killed takes a little work: for two stretches or this share of the stall's length, or else
 * no more CPU time than the next share of it, which rare looks can spread over longer. */
#define ENDING_SHARE 0.2
#define ENDING_WORK_SHARE 0.02
/* Over a whole deadlock, less than this share of the spinning passes for computing. */
#define DEADLOCK_SHARE 0.01
/* It had got to its work if it kept a CPU busy for this share of its time before. */
#define WORKED_SHARE 0.25

/* How many CPUs do useful work in a serial stretch, and on average in the rest of a parallel run.
 */
#define SERIAL_CPUS_MIN 0.5
#define SERIAL_CPUS_MAX 1.3
#define PARALLEL_CPUS 1.45
#define PARALLEL_SHARE 0.05
#define USEFUL_OF_SPINNING 0.05
/* If the two longest phases have less of all the serial time, its steps are uneven instead. */
#define PHASES_SHARE 0.75

/* Some stretches in a row. */
struct period {
    size_t first, end;
    struct spent spent;
    double ns; /* its length, without the time held */
};

static double length_of(const struct checking *checking, const struct spent *spent)
{
    return spent->length_ns / (double)checking->nodes->n;
}

static struct period period_of(const struct checking *checking, size_t first, size_t end)
{
    struct period period = {first, .end = end};
    for (size_t i = first; i < end; i++)
        spent_add(&period.spent, &checking->phases.stretches[i], 1);
    period.ns = length_of(checking, &period.spent);
    return period;
}

static double start_of(const struct checking *checking, const struct period *period)
{
    return (double)period->first * checking->phases.stretch_ns;
}

static const char *lacks_phases(const struct checking *checking, const struct node *node)
{
    const char *why = lacks_samples(checking, node);
    if (!why && checking->phases.n == 0)
        return "the data do not show its whole course";
    if (!why && nodes_are_missing(checking->nodes))
        return "some nodes are not in the data";
    return why;
}

static bool works_on_gpus(const struct checking *checking)
{
    for (size_t i = 0; i < checking->n; i++)
        if (node_busy_gpus(checking->checked[i], PROGRESS_CPUS) > 0)
            return true;
    return false;
}

static bool is_blocked(const struct checking *checking, const struct spent *spent)
{
    return spent->ns[SPENT_IO] > length_of(checking, spent) / 2;
}

static bool spins(const struct checking *checking, const struct spent *spent)
{
    return spent_spinning(spent) > spent_working(spent) &&
           spent_spinning(spent) + spent->ns[SPENT_OTHERS] > length_of(checking, spent) / 4;
}

static bool makes_progress(const struct checking *checking, const struct spent *spent)
{
    double ns = spent_working(spent) + spent->ns[SPENT_GPU] + spent->ns[SPENT_UNKNOWN];
    /* One that wants to work and gets no CPU has not stalled. */
    ns += spins(checking, spent) ? 0 : spent->ns[SPENT_OTHERS] / 10;
    double least_ns = is_blocked(checking, spent) && !spins(checking, spent)
                          ? PROGRESS_CPUS_WHEN_BLOCKED * spent->length_ns
                          : PROGRESS_CPUS * spent->length_ns +
                                MIN(PROGRESS_OF_SPINNING * spent_spinning(spent),
                                    PROGRESS_OF_SPINNING_MAX_CPUS * spent->length_ns);
    return spent->length_ns > 0 &&
           (ns > least_ns || spent->bytes[TRANSFER_READ] + spent->bytes[TRANSFER_WRITE] >
                                 PROGRESS_BYTES_PER_NS * spent->length_ns);
}

/* A stretch has few samples, so one that seems to work does not count if its neighbours and it
 * together do not. */
static bool is_quiet(const struct checking *checking, size_t i)
{
    struct period around = period_of(checking, i - MIN(i, 1), MIN(i + 2, checking->phases.n));
    return !makes_progress(checking, &checking->phases.stretches[i]) ||
           (spins(checking, &checking->phases.stretches[i]) &&
            !makes_progress(checking, &around.spent));
}

/* The longest period without progress that lasts to the end. */
static struct period find_quiet(const struct checking *checking, bool running)
{
    struct period longest = {0};
    size_t n = checking->phases.n;
    for (size_t first = 0, end; first < n; first = end + 1) {
        for (end = first; end < n && is_quiet(checking, end);)
            end++;
        struct period quiet = period_of(checking, first, end);
        double ending_ns =
            running ? 0 : MAX(2 * checking->phases.stretch_ns, ENDING_SHARE * quiet.ns);
        struct period rest = period_of(checking, end, n);
        bool lasts =
            rest.ns <= ending_ns || (!running && rest.ns < quiet.ns &&
                                     spent_working(&rest.spent) < ENDING_WORK_SHARE * quiet.ns);
        if (quiet.ns > longest.ns && lasts)
            longest = quiet;
    }
    return longest;
}

static bool has_succeeded(const json_t *report)
{
    return json_get_figure(report, "exit_status") == 0 ||
           streq(json_get_text(report, "outcome"), "completed");
}

static bool has_failed(const json_t *report)
{
    return !has_succeeded(report) &&
           (json_get_string(report, "signal") || json_get_string(report, "outcome") ||
            json_get_u64(report, "exit_status") + json_get_u64(report, "exit_code") > 0);
}

static void describe_stall(struct checking *checking, const struct period *quiet, bool running)
{
    const struct spent *spent = &quiet->spent;
    struct buffer *evidence = &checking->evidence;
    bool blocked = is_blocked(checking, spent), spinning = spins(checking, spent);
    bool in_mpi = spent->ns[SPENT_MPI] >= spent->ns[SPENT_OPENMP];
    buffer_printf(evidence, "From %s on, for %s%s, it neither computed, read nor wrote.",
                  quiet->first > 0 ? label_time(start_of(checking, quiet)).text : "its start",
                  label_time(quiet->ns).text, running ? " so far" : "");
    if (blocked)
        buffer_printf(evidence, " %s of its threads were blocked in the kernel, as by I/O.",
                      label_busy(spent->ns[SPENT_IO] / quiet->ns).text);
    if (spinning)
        buffer_printf(evidence, " It kept %s CPUs spinning in %s.",
                      label_busy(spent_spinning(spent) / quiet->ns).text,
                      in_mpi ? "MPI" : "OpenMP");
    if (!blocked && !spinning)
        buffer_add_text(evidence, " Its threads slept.");
    buffer_printf(
        &checking->advice, "%s%s",
        blocked     ? "A file system or a disk may hang. Try the job's directories from that node, "
                      "and show this report to the admins."
        : !spinning ? "It waits for something that does not come: a lock, input, a child, the "
                      "network or a licence. Check for a process that keeps the script from ending."
        : in_mpi    ? "Unless it does nothing but communicate, that is a deadlock or a lost rank. "
                      "Check that each receive has its send, and that all ranks make the same "
                      "collective calls."
                 : "Check that every thread reaches each barrier, and that each lock is released.",
        running ? " See where its threads are, and then cancel it."
                : " If it hangs again, see where its threads are.");
    checking->next = buffer_text(&checking->advice);
    /* The command is for pasting, so it has an id only if that means nothing to a shell. */
    const char *job = json_get_text(checking->report, "job");
    bool plain = running && !job[strspn(job, "0123456789_+")];
    buffer_printf(&checking->command, "hpcctl threads %s %s", *job ? "--job" : "--pid",
                  !*job   ? "PID"
                  : plain ? job
                          : "ID");
}

static bool find_stall(struct checking *checking)
{
    const json_t *report = checking->report;
    const struct thresholds *thresholds = checking->thresholds;
    bool running = streq(json_get_text(report, "state"), "running");
    struct period quiet = find_quiet(checking, running),
                  before = period_of(checking, 0, quiet.first);
    double all_ns = length_of(checking, &checking->spent);
    if (quiet.ns <= 0 || quiet.ns < thresholds->min_elapsed / 2 ||
        quiet.ns < MIN(thresholds->stalled * all_ns, thresholds->stalled_time))
        return false;
    if (spins(checking, &quiet.spent) &&
        quiet.spent.ns[SPENT_COMPUTING] > DEADLOCK_SHARE * spent_spinning(&quiet.spent))
        return false;
    /* What ends well may only have communicated, flushed its files, or been meant to sleep. */
    bool worked = spent_working(&before.spent) + before.spent.ns[SPENT_OTHERS] >
                  WORKED_SHARE * MAX(before.ns, NS_PER_S);
    if (is_blocked(checking, &quiet.spent) || spins(checking, &quiet.spent)
            ? has_succeeded(report)
            : !worked && !running && !has_failed(report))
        return false;
    if (works_on_gpus(checking) && !spins(checking, &quiet.spent) &&
        nodes_measured(checking->nodes, "time.stalled_ns").value < quiet.ns / 2)
        return false;
    describe_stall(checking, &quiet, running);
    checking->start_ns = start_of(checking, &quiet);
    checking->length_ns = quiet.ns;
    checking->cost_ns = checked_cpus(checking) * quiet.ns;
    checking->explains = IDLENESS " " WAITS " io-wait idle-gpu low-ipc memory-unused "
                                  "memory-bound unvectorised time-unused";
    return true;
}

/* How many CPUs it had useful work for. Threads that queued count as the ones that ran do. */
static double useful_cpus(const struct checking *checking, const struct spent *spent)
{
    double ns = spent_working(spent) + spent->ns[SPENT_GPU] + spent->ns[SPENT_UNKNOWN];
    double ran_ns = MAX(ns + spent_spinning(spent), 1);
    ns -= MIN(USEFUL_OF_SPINNING * spent_spinning(spent), ns / 4);
    ns *= 1 + (spent->ns[SPENT_OTHERS] + spent->queued_ns) / ran_ns;
    /* Time that waited for its first samples can land in a later stretch, and overfill that. */
    ns *= MIN(checked_cpus(checking) * length_of(checking, spent) / ran_ns, 1);
    return (ns + spent->ns[SPENT_IO]) / length_of(checking, spent);
}

static bool is_serial(const struct checking *checking, size_t i)
{
    if (i >= checking->phases.n)
        return false;
    double cpus = useful_cpus(checking, &checking->phases.stretches[i]);
    return !is_quiet(checking, i) && cpus >= SERIAL_CPUS_MIN && cpus <= SERIAL_CPUS_MAX;
}

/* One stretch that is only a little off, between two serial ones, is taken for noise. */
static bool goes_on(const struct checking *checking, size_t i)
{
    return is_serial(checking, i) ||
           (is_serial(checking, i + 1) && is_serial(checking, i + 2) &&
            useful_cpus(checking, &checking->phases.stretches[i]) < PARALLEL_CPUS);
}

/* Two ranks that each spend half of their time in MPI add up to the same as one that waits for the
 * other. Only their own figures tell the two apart. */
static bool ranks_wait_alike(const struct checking *checking, const struct spent *serial)
{
    const struct ranks *ranks = checking->nodes->ranks;
    double ns = length_of(checking, serial), apart_ns = NAN;
    for (const struct launch *launch = ranks->launches; launch < ranks->launches + ranks->n;
         launch++)
        if (launch->slowest)
            apart_ns = known_or_zero(apart_ns) +
                       (launch->most_waiting - launch->slowest->waiting) * launch->elapsed_ns;
    return serial->ns[SPENT_MPI] > ns / 2 && apart_ns < ns / 2;
}

static void describe_serial(struct checking *checking, const struct period *phases, size_t n,
                            const struct spent *both)
{
    struct buffer *evidence = &checking->evidence;
    for (size_t i = 0; i < n; i++)
        buffer_printf(
            evidence, "%s %s from %s", i == 0 ? "For" : ", and for", label_time(phases[i].ns).text,
            phases[i].first > 0 ? label_time(start_of(checking, &phases[i])).text : "its start");
    bool spun = spent_spinning(both) > checking->cost_ns / 2;
    bool in_mpi = both->ns[SPENT_MPI] >= both->ns[SPENT_OPENMP];
    buffer_printf(evidence, ", only one of %s CPUs %s, which is %s of its time. The others %s.",
                  label_figure(checked_cpus(checking)).text,
                  is_blocked(checking, both) ? "worked, and mostly waited for I/O" : "worked",
                  label_percent(both->length_ns / checking->spent.length_ns).text,
                  !spun    ? "stood idle"
                  : in_mpi ? "spun in MPI"
                           : "spun in OpenMP");
    checking->next = "Share that work among the ranks or threads, or move it to a job of its own "
                     "with one CPU. More CPUs will not make it any shorter.";
    dig_into_stacks(checking);
}

static bool find_serial(struct checking *checking)
{
    struct period longest[2] = {0};
    struct spent serial = {0}, parallel = {0};
    for (size_t first = 0, end; first < checking->phases.n; first = MAX(end, first + 1)) {
        for (end = first; is_serial(checking, first) && goes_on(checking, end);)
            end++;
        struct period phase = period_of(checking, first, end);
        const struct spent *other = &checking->phases.stretches[first];
        spent_add(&serial, &phase.spent, 1);
        spent_add(&parallel, other, end == first && useful_cpus(checking, other) > 1);
        if (phase.ns > longest[1].ns) {
            longest[1] = phase.ns > longest[0].ns ? longest[0] : phase;
            longest[0] = phase.ns > longest[0].ns ? phase : longest[0];
        }
    }
    size_t n = longest[1].ns >= longest[0].ns / 4 ? 2 : 1;
    struct spent both = longest[0].spent;
    spent_add(&both, &longest[1].spent, n == 2);
    double cpus = checked_cpus(checking), ns = length_of(checking, &both);
    if (ns <= 0 || ns < checking->thresholds->min_elapsed / 2 || works_on_gpus(checking) ||
        (cpus - 1) * both.length_ns <
            checking->thresholds->serial_phase * cpus * checking->spent.length_ns ||
        both.length_ns < PHASES_SHARE * serial.length_ns ||
        parallel.length_ns < PARALLEL_SHARE * checking->spent.length_ns ||
        useful_cpus(checking, &parallel) < PARALLEL_CPUS || ranks_wait_alike(checking, &both))
        return false;
    checking->start_ns = start_of(checking, longest);
    checking->length_ns = longest->ns;
    checking->cost_ns = (cpus - 1) * ns;
    checking->explains = IDLENESS " " WAITS;
    describe_serial(checking, longest, n, &both);
    return true;
}

/* A runtime spins for only a moment before it sleeps. So between the first stretch with time in it
 * and the last, the CPUs that the threads leave idle while one of them works count too. */
static double openmp_idle_ns(const struct node *node)
{
    struct spent team = {0}, so_far = {0};
    for (size_t i = 0; node->phases && i < node->phases->n; i++) {
        const struct spent *stretch = &node->phases->stretches[i];
        spent_add(&so_far, stretch, so_far.length_ns > 0 || stretch->ns[SPENT_OPENMP] > 0);
        team = stretch->ns[SPENT_OPENMP] > 0 ? so_far : team;
    }
    double idle_ns = node->meant * team.length_ns - (spent_total(&team) - team.ns[SPENT_IDLE]);
    return MAX(MIN(idle_ns, (node->meant - 1) * spent_working(&team)), 0);
}

static bool find_openmp_wait(struct checking *checking)
{
    double team_ns = 0, spun_ns = 0, idle_ns = 0;
    for (size_t i = 0; i < checking->n; i++) {
        const struct node *node = checking->checked[i];
        double own_ns = node->meant * node->active_ns, ns = node->spent->ns[SPENT_OPENMP];
        team_ns += own_ns;
        if (node->meant < 2 || ns <= LIBRARY_SHARE * node->cpu_ns)
            continue;
        spun_ns += MIN(ns, MAX(own_ns - spent_working(node->spent), 0));
        idle_ns += openmp_idle_ns(node);
    }
    if (spun_ns + idle_ns < checking->thresholds->openmp_wait * team_ns)
        return false;
    buffer_printf(&checking->evidence, "Its threads spun in OpenMP for %s of their time",
                  label_percent(spun_ns / team_ns).text);
    if (idle_ns >= team_ns / 100)
        buffer_printf(&checking->evidence, ", and slept for another %s while others of them worked",
                      label_percent(idle_ns / team_ns).text);
    buffer_add_text(&checking->evidence, ".");
    checking->next = "Give them equal work (schedule(dynamic), OMP_SCHEDULE), and look for serial "
                     "code, critical sections and very small loops. Or run fewer threads "
                     "(OMP_NUM_THREADS), on fewer CPUs.";
    checking->cost_ns = spun_ns + idle_ns;
    checking->explains = IDLENESS;
    dig_into_stacks(checking);
    return true;
}

static bool is_parallel(const struct checking *checking)
{
    double cpus = 0;
    for (const struct node *node = checking->nodes->items; node < nodes_end(checking->nodes);
         node++)
        cpus += node_own_cpus(node);
    return cpus >= 2 && tells_of_samples(checking);
}

const struct check phase_checks[] = {
    {"stalled", "Stalled", THRESHOLD(stalled), lacks_phases, find_stall, .doubts = doubts_samples,
     .applies = tells_of_samples},
    {"serial-phase", "Serial phase", THRESHOLD(serial_phase), lacks_phases, find_serial,
     .doubts = doubts_samples, .applies = is_parallel, .of_idleness = true},
    {"openmp-wait", "Waiting in OpenMP", THRESHOLD(openmp_wait), lacks_samples, find_openmp_wait,
     .doubts = doubts_samples, .applies = is_parallel, .of_idleness = true},
    {0},
};
