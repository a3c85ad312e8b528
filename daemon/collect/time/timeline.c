#include "daemon/collect/time/timeline.h"

#include "util/clock.h"
#include "util/json_write.h"

/* Progress is more than these. A library's loop also has a little code that is not told for its
 * own, but that must not hide one thread that works among hundreds that wait. */
#define PROGRESS_CPUS 0.01
#define PROGRESS_OF_WAITING 0.02
#define PROGRESS_OF_WAITING_MAX_CPUS 0.5
#define PROGRESS_BYTES_PER_S 10e3

/* After the columns. */
enum {
    ROW_USER = COLUMNS,
    ROW_SYSTEM,
    ROW_GPU_BUSY,
    ROWS
};

static size_t row_of(size_t index)
{
    static const char *const more[] = {"cpu.user_ns", "cpu.system_ns", "gpu.busy_ns"};
    static uint64_t bits[ROWS];
    if (!bits[index])
        bits[index] = measurement_bit(&collectors.table, index < COLUMNS ? column_names[index]
                                                                         : more[index - COLUMNS]);
    return (size_t)__builtin_ctzll(bits[index]);
}

static void mix_add(struct time_mix *to, const struct time_mix *from, double factor)
{
    for (size_t mode = 0; mode < CPU_MODES; mode++)
        for (size_t i = 0; i < TIME_CLASSES; i++)
            to->ns[mode][i] += factor * from->ns[mode][i];
}

static double mix_sum(const struct time_mix *mix)
{
    return time_sum(mix->ns[CPU_USER]) + time_sum(mix->ns[CPU_SYSTEM]);
}

static void advance(struct timeline *timeline, uint64_t now_ns)
{
    uint64_t from_ns = timeline->until_ns;
    if (now_ns <= from_ns)
        return;
    double dt_ns = (double)(now_ns - from_ns);
    const struct time_mix *rates = &timeline->rates;
    mix_add(&timeline->pending, rates, dt_ns);
    for (size_t i = 0; i < TIME_CLASSES; i++)
        stretches_add(&timeline->stretches, i,
                      (rates->ns[CPU_USER][i] + rates->ns[CPU_SYSTEM][i]) * dt_ns, from_ns, now_ns);
    if (timeline->changing)
        stretches_note_change(&timeline->stretches, from_ns, now_ns);
    timeline->changed |= timeline->changing;
    timeline->until_ns = now_ns;
}

static bool is_waiting(enum time_class class)
{
    return class == TIME_MPI || class == TIME_OPENMP;
}

/* `gain` has the amounts in some time, and `ns` is the length of that. */
static bool is_progress(struct progress gain)
{
    double dt_ns = (double)gain.ns;
    double noise_ns =
        MIN(PROGRESS_OF_WAITING * (double)gain.waiting_ns, PROGRESS_OF_WAITING_MAX_CPUS * dt_ns);
    return (double)gain.working_ns > PROGRESS_CPUS * dt_ns + noise_ns ||
           (double)gain.bytes > PROGRESS_BYTES_PER_S * dt_ns / NS_PER_S;
}

static void note_progress_of_look(struct timeline *timeline, const struct time_gains *gains,
                                  uint64_t now_ns)
{
    struct progress gain = {
        .ns = gains->dt_ns,
        .bytes = gains->counts[THREAD_READ_BYTES] + gains->counts[THREAD_WRITE_BYTES],
    };
    /* Threads that queue for a CPU would have gone on as they did when they had one. */
    double wanted =
        1 + (double)gains->counts[THREAD_QUEUED_NS] / (double)MAX(gains->counts[THREAD_CPU_NS], 1);
    for (size_t i = 0; i < TIME_CLASSES; i++)
        *(is_waiting(i) ? &gain.waiting_ns : &gain.working_ns) +=
            (uint64_t)(wanted * (gains->seen.ns[CPU_USER][i] + gains->seen.ns[CPU_SYSTEM][i]));
    if (is_progress(gain))
        timeline->progress_ns = now_ns;
}

uint64_t timeline_stalled_ns(const struct timeline *timeline, uint64_t now_ns)
{
    /* Until a round has confirmed it, the work may be going on where no look sees it. */
    bool confirmed = !timeline->restored && timeline->progress_ns < timeline->round.ns;
    return confirmed ? now_ns - MIN(timeline->progress_ns, now_ns) : 0;
}

void timeline_add(struct timeline *timeline, const struct time_gains *gains, uint64_t now_ns)
{
    uint64_t from_ns = now_ns - MIN(gains->dt_ns, now_ns);
    timeline->rates = (struct time_mix){0};
    mix_add(&timeline->rates, &gains->seen, 1 / (double)MAX(gains->dt_ns, 1));
    timeline->changing = gains->n_changed > 0;
    timeline->until_ns = MAX(timeline->until_ns, from_ns);
    advance(timeline, now_ns);
    note_progress_of_look(timeline, gains, now_ns);
    mix_add(&timeline->recent, &gains->seen, 1);
    mix_add(&timeline->ended, &gains->ended, 1);
    timeline->sampled_ns += gains->n_samples > 0 ? mix_sum(&gains->seen) : 0;
    timeline->variance += gains->n_samples > 0 ? gains->variance : 0;

    const uint64_t amounts[COLUMNS] = {
        [COLUMN_QUEUED] = gains->counts[THREAD_QUEUED_NS],
        [COLUMN_GPU_ASLEEP] = gains->n_gpu_asleep * gains->dt_ns,
        [COLUMN_BLOCKED] = gains->n_blocked * gains->dt_ns,
        [COLUMN_READ_BYTES] = gains->counts[THREAD_READ_BYTES],
        [COLUMN_WRITE_BYTES] = gains->counts[THREAD_WRITE_BYTES],
        [COLUMN_READ_CALLS] = gains->counts[THREAD_READ_CALLS],
        [COLUMN_WRITE_CALLS] = gains->counts[THREAD_WRITE_CALLS],
    };
    /* I/O that has been settled already is in the totals. */
    for (size_t i = TIME_CLASSES; i < COLUMNS; i++) {
        uint64_t after_ns = i < COLUMN_READ_BYTES ? 0 : timeline->stretches.columns[i].settled_ns;
        after_ns = MIN(MAX(after_ns, from_ns), now_ns);
        double part = (double)(now_ns - after_ns) / (double)MAX(now_ns - from_ns, 1);
        stretches_add(&timeline->stretches, i, (double)amounts[i] * part, after_ns, now_ns);
    }
}

static void add_unseen(const struct timeline *timeline, enum cpu_mode mode, double ns,
                       double *parts)
{
    const double *like = timeline->ended.ns[mode];
    if (!timeline->changed || time_sum(like) < 1)
        like = timeline->recent.ns[mode];
    double sum = time_sum(like);
    if (sum < 1)
        parts[mode == CPU_SYSTEM && timeline->sampled_ns > 0 ? TIME_KERNEL : TIME_UNKNOWN] += ns;
    for (size_t i = 0; sum >= 1 && i < TIME_CLASSES; i++)
        parts[i] += ns * like[i] / sum;
}

static void fade(struct time_mix *mix)
{
    /* It is kept for as long as nothing replaces it. */
    if (mix_sum(mix) > (double)NS_PER_MS)
        mix_add(mix, mix, -0.5);
}

static void divide(struct timeline *timeline, struct measured *totals)
{
    uint64_t system_ns = totals->values[row_of(ROW_SYSTEM)], divided_ns = 0;
    uint64_t cpu_ns = totals->values[row_of(ROW_USER)] + system_ns;
    for (size_t i = 0; i < TIME_CLASSES; i++)
        divided_ns += totals->values[row_of(i)];
    uint64_t gain_ns = cpu_ns - MIN(divided_ns, cpu_ns);

    const struct time_mix *pending = &timeline->pending;
    double parts[TIME_CLASSES];
    for (size_t i = 0; i < TIME_CLASSES; i++)
        parts[i] = pending->ns[CPU_USER][i] + pending->ns[CPU_SYSTEM][i];
    double unseen_ns = MAX((double)gain_ns - time_sum(parts), 0);
    double unseen_system_ns =
        (double)system_ns - (double)timeline->system_ns - time_sum(pending->ns[CPU_SYSTEM]);
    unseen_system_ns = MIN(MAX(unseen_system_ns, 0), unseen_ns);
    add_unseen(timeline, CPU_SYSTEM, unseen_system_ns, parts);
    add_unseen(timeline, CPU_USER, unseen_ns - unseen_system_ns, parts);

    /* What rounding leaves goes to the largest. */
    uint64_t left_ns = gain_ns;
    size_t largest = 0;
    for (size_t i = 0; gain_ns > 0 && i < TIME_CLASSES; i++) {
        uint64_t ns = MIN((uint64_t)((double)gain_ns * parts[i] / time_sum(parts)), left_ns);
        totals->values[row_of(i)] += ns;
        left_ns -= ns;
        largest = parts[i] > parts[largest] ? i : largest;
    }
    totals->values[row_of(largest)] += left_ns;
    timeline->system_ns = system_ns;
    timeline->pending = (struct time_mix){0};
    timeline->changed = false;
    fade(&timeline->recent);
    fade(&timeline->ended);
}

/* The totals also have brief processes, and GPUs. */
static void note_progress_of_round(struct timeline *timeline, const uint64_t *totals,
                                   uint64_t now_ns)
{
    const struct progress before = timeline->round;
    struct progress now = {
        .ns = now_ns,
        .working_ns = totals[row_of(ROW_GPU_BUSY)],
        .bytes = totals[row_of(COLUMN_READ_BYTES)] + totals[row_of(COLUMN_WRITE_BYTES)],
    };
    for (size_t i = 0; i < TIME_CLASSES; i++)
        *(is_waiting(i) ? &now.waiting_ns : &now.working_ns) += totals[row_of(i)];
    struct progress gain = {now.ns - before.ns, now.working_ns - before.working_ns,
                            now.waiting_ns - before.waiting_ns, now.bytes - before.bytes};
    /* After a restart there is no round to compare with. */
    if (before.ns > 0 && timeline->progress_ns <= before.ns && is_progress(gain))
        timeline->progress_ns = now_ns;
    timeline->restored &= before.ns == 0;
    timeline->round = now;
}

uint64_t timeline_derive(struct timeline *timeline, struct measured *totals, uint64_t now_ns,
                         bool after_round)
{
    uint64_t rows = 0;
    for (size_t i = 0; i < TIME_CLASSES; i++)
        rows |= ROW_BIT(row_of(i));
    totals->known &= ~rows;
    if (!(totals->known & ROW_BIT(row_of(ROW_USER))))
        return 0;
    totals->known |= rows;
    now_ns = MAX(now_ns, timeline->stretches.span_ns);
    if (timeline->until_ns > 0)
        advance(timeline, now_ns);
    divide(timeline, totals);
    for (size_t i = 0; i < (after_round ? COLUMNS : COLUMN_READ_BYTES); i++)
        stretches_settle(&timeline->stretches, i, totals->values[row_of(i)], now_ns);
    if (after_round)
        note_progress_of_round(timeline, totals->values, now_ns);
    return rows;
}

void timeline_conclude(const struct timeline *timeline, struct buffer *out)
{
    stretches_write(&timeline->stretches, false, out);
    double n = timeline->sampled_ns * timeline->sampled_ns / MAX(timeline->variance, 1);
    json_write_u64(out, "time_effective_samples", (uint64_t)MIN(n, 1e15));
}

void timeline_save(const struct timeline *timeline, struct buffer *out)
{
    stretches_write(&timeline->stretches, true, out);
    json_write_value(out, "sampled_ns", json_real(timeline->sampled_ns));
    json_write_value(out, "variance", json_real(timeline->variance));
    json_write_u64(out, "progress_ns", timeline->progress_ns);
}

void timeline_restore(struct timeline *timeline, const json_t *saved)
{
    stretches_restore(&timeline->stretches, saved);
    timeline->sampled_ns = MAX(json_number_value(json_object_get(saved, "sampled_ns")), 0);
    timeline->variance = MAX(json_number_value(json_object_get(saved, "variance")), 0);
    timeline->progress_ns = json_get_u64(saved, "progress_ns");
    timeline->restored = true;
}
