#include "client/report/spent.h"

#include "client/report/figures.h"
#include "client/report/measured.h"
#include "util/clock.h"

/* The samples divide the kernel's account, which may be this share of the counters'. */
#define ACCOUNTED_SHARE 0.9
#define SLACK_NS (0.1 * NS_PER_S)
/* A CPU that it used less than this had none of its threads in the queue for long. */
#define USED_SHARE 0.02
/* It was not held for long in a stretch in which it kept more CPUs busy. */
#define HELD_CPUS_MAX 0.25
/* Its busiest time must last this long to show how many CPUs it meant to use. */
#define PEAK_SHARE 0.1
#define PEAK_MIN_NS (0.75 * NS_PER_S)
/* A pool is one program with this share of the CPU time. Its processes may have a few helpers. */
#define POOL_SHARE 0.75
#define POOL_HELPERS 3
/* For 95% confidence. */
#define STANDARD_ERRORS 1.96

enum figure {
    FIGURE_COMPUTING,
    FIGURE_KERNEL,
    FIGURE_MPI,
    FIGURE_OPENMP,
    FIGURE_GPU,
    FIGURE_UNKNOWN,
    FIGURES_ON_CPU,
    FIGURE_QUEUED = FIGURES_ON_CPU,
    FIGURE_GPU_ASLEEP,
    FIGURE_BLOCKED,
    FIGURE_BYTES,
    FIGURE_CALLS = FIGURE_BYTES + TRANSFERS,
    FIGURES = FIGURE_CALLS + TRANSFERS
};

static const char *const figure_names[FIGURES] = {
    "time.computing_ns", "time.kernel_ns", "time.mpi_ns",        "time.openmp_ns", "time.gpu_ns",
    "time.unknown_ns",   "time.queued_ns", "time.gpu_asleep_ns", "io.blocked_ns",  "io.read_bytes",
    "io.write_bytes",    "io.read_calls",  "io.write_calls",
};

void spent_add(struct spent *sum, const struct spent *part, double factor)
{
    sum->length_ns += factor * part->length_ns;
    sum->queued_ns += factor * part->queued_ns;
    for (size_t i = 0; i < SPENT_KINDS; i++)
        sum->ns[i] += factor * part->ns[i];
    for (size_t i = 0; i < TRANSFERS; i++) {
        sum->bytes[i] += factor * part->bytes[i];
        sum->calls[i] += factor * part->calls[i];
    }
}

double spent_total(const struct spent *spent)
{
    double ns = 0;
    for (size_t i = 0; i < SPENT_KINDS; i++)
        ns += spent->ns[i];
    return ns;
}

static double on_cpu(const double *figures)
{
    double ns = 0;
    for (size_t i = 0; i < FIGURES_ON_CPU; i++)
        ns += figures[i];
    return ns;
}

static double take(double *left_ns, double ns)
{
    ns = MIN(MAX(known_or_zero(ns), 0), *left_ns);
    *left_ns -= ns;
    return ns;
}

/* `others_ns` is the most of the time in the run queue that can have been behind other work. */
static struct spent divide(const double *figures, double cpus, double length_ns, double others_ns)
{
    struct spent spent = {length_ns, .ns = {[SPENT_COMPUTING] = figures[FIGURE_COMPUTING],
                                            [SPENT_KERNEL] = figures[FIGURE_KERNEL],
                                            [SPENT_MPI] = figures[FIGURE_MPI],
                                            [SPENT_OPENMP] = figures[FIGURE_OPENMP],
                                            [SPENT_GPU] = figures[FIGURE_GPU],
                                            [SPENT_UNKNOWN] = figures[FIGURE_UNKNOWN]}};
    double left_ns = MAX(cpus * length_ns - on_cpu(figures), 0);
    spent.ns[SPENT_OTHERS] = take(&left_ns, others_ns);
    spent.ns[SPENT_IO] = take(&left_ns, figures[FIGURE_BLOCKED]);
    spent.ns[SPENT_GPU] += take(&left_ns, figures[FIGURE_GPU_ASLEEP]);
    spent.ns[SPENT_IDLE] = left_ns;
    spent.queued_ns = MAX(known_or_zero(figures[FIGURE_QUEUED]) - spent.ns[SPENT_OTHERS], 0);
    for (size_t i = 0; i < TRANSFERS; i++) {
        spent.bytes[i] = known_or_zero(figures[FIGURE_BYTES + i]);
        spent.calls[i] = known_or_zero(figures[FIGURE_CALLS + i]);
    }
    return spent;
}

/* Of a command's CPUs, if those are the ones that it was given. */
static double idle_time(const struct node *node)
{
    return node->cpus ? json_get_figure((*node->streams)->about, "idle_cpu_ns") : NAN;
}

/* Threads that are bound to one CPU queue too, while the other CPUs stand idle. */
static double time_behind_others(const struct node *node, double queued_ns, double cpus)
{
    double room_ns = cpus * node->active_ns, beside = node->cpu_use ? 0 : NAN;
    if (isnan(queued_ns))
        return node->wait_others * MAX(node->cpu_ns / MAX(1 - node->wait_others, 0.01), 0);
    for (size_t cpu = 0; node->cpu_use && cpu < node->n_cpus; cpu++)
        beside += node->cpu_use[cpu] >= USED_SHARE ? 1 - node->cpu_use[cpu] : 0;
    double waits = node->wait_others + node->wait_own;
    double most_ns = waits > 0 ? queued_ns * node->wait_others / waits : beside * node->active_ns;
    return fmin(fmin(queued_ns, most_ns), room_ns - node->cpu_ns - idle_time(node));
}

/* Makes the figures on a CPU add up to the CPU time that the report gives. */
static void fit_to_cpu_time(const struct node *node, double *figures)
{
    double divided_ns = on_cpu(figures);
    double cpu_ns = isnan(node->cpu_ns) ? known_or_zero(divided_ns) : node->cpu_ns;
    if (isnan(divided_ns)) {
        memset(figures, 0, FIGURES_ON_CPU * sizeof(*figures));
        figures[FIGURE_KERNEL] = divided_ns = MIN(known_or_zero(node->system_ns), cpu_ns);
    }
    if (divided_ns <= ACCOUNTED_SHARE * cpu_ns)
        figures[FIGURE_UNKNOWN] += cpu_ns - divided_ns;
    else
        for (size_t i = 0; i < FIGURES_ON_CPU; i++)
            figures[i] *= cpu_ns / divided_ns;
}

static void divide_whole(struct node *node, const struct catalog *catalog, double cpus)
{
    double figures[FIGURES];
    for (size_t i = 0; i < FIGURES; i++)
        figures[i] = node_measured(node, catalog, figure_names[i]).value;
    node->sampled = !isnan(on_cpu(figures) + node_measured(node, catalog, "time.samples").value);
    node->queue_is_told =
        !isnan(figures[FIGURE_QUEUED]) && (node->cpu_use || !isnan(idle_time(node)));
    fit_to_cpu_time(node, figures);
    double others_ns = time_behind_others(node, figures[FIGURE_QUEUED], cpus);
    struct spent *spent = node->spent = malloc(sizeof(*spent));
    *spent = divide(figures, cpus, node->active_ns, others_ns);
    bool told = (node->sampled || !isnan(figures[FIGURE_BLOCKED])) &&
                !isnan(others_ns + node->cpu_ns) && !node->cpu_is_low && !node->overran;
    spent->ns[SPENT_UNKNOWN] +=
        take(&spent->ns[SPENT_IDLE], told ? cpus * node->unsure_ns + node->early_ns : INFINITY);
    node->sampled &= spent->ns[SPENT_UNKNOWN] < spent_total(spent) &&
                     figures[FIGURE_UNKNOWN] <= on_cpu(figures) / 2 + SLACK_NS;
}

/* The summary does not say when it was held, but nothing ran then. So that is taken from the
 * emptiest stretches, which may have a little of the CPU time that no look could place. */
static void leave_out_held(const struct node *node, double (*figures)[FIGURES], double *lengths,
                           size_t n)
{
    double waiting_ns = node->waiting_ns;
    for (size_t i = 0; i < n && on_cpu(figures[i]) == 0; i++)
        lengths[i] -= take(&waiting_ns, lengths[i]);
    double held_ns = waiting_ns + node->suspended_ns;
    while (held_ns > 0) {
        size_t emptiest = n;
        double least = HELD_CPUS_MAX;
        for (size_t i = 0; i < n; i++) {
            if (lengths[i] > 0 && on_cpu(figures[i]) <= least * lengths[i]) {
                least = on_cpu(figures[i]) / lengths[i];
                emptiest = i;
            }
        }
        if (emptiest == n)
            break;
        lengths[emptiest] -= take(&held_ns, lengths[emptiest]);
    }
}

static struct phases *read_phases(const struct node *node, double cpus)
{
    const struct stream_totals *stream = *node->streams;
    if (!node->sampled || node->n_counted > 1 || !stream->phases || !stream->summary_stands ||
        stream_totals_is_partial(stream))
        return NULL;
    json_auto_t *told = json_loads(stream->phases, 0, NULL);
    double stretch_ns = json_get_figure(told, "stretch_ns");
    double span_ns = MIN(node->elapsed_ns, json_get_figure(told, "span_ns"));
    if (!(span_ns >= 1 && stretch_ns >= 1 && span_ns <= PHASES_MAX * stretch_ns))
        return NULL;
    AUTO_FREE struct phases *phases = malloc(sizeof(*phases));
    *phases = (struct phases){(size_t)ceil(span_ns / stretch_ns), stretch_ns, .span_ns = span_ns};

    double figures[PHASES_MAX][FIGURES], lengths[PHASES_MAX];
    for (size_t f = 0; f < FIGURES; f++) {
        const json_t *column = json_object_get(json_object_get(told, "measured"), figure_names[f]);
        const json_t *values = json_object_get(column, "values");
        double unit = (double)json_get_u64(column, "unit");
        for (size_t i = 0; i < phases->n; i++)
            figures[i][f] = unit * (double)MAX(json_at(values, i), 0);
    }
    double placed_ns = 0;
    for (size_t i = 0; i < phases->n; i++) {
        lengths[i] = MIN(span_ns - (double)i * stretch_ns, stretch_ns);
        placed_ns += on_cpu(figures[i]);
    }
    /* CPU time that is in no stretch would make some of them look idle. */
    if (placed_ns + SLACK_NS < ACCOUNTED_SHARE * node->cpu_ns)
        return NULL;
    leave_out_held(node, figures, lengths, phases->n);
    double others_ns = node->spent->ns[SPENT_OTHERS];
    double behind_others = others_ns / MAX(others_ns + node->spent->queued_ns, 1);
    for (size_t i = 0; i < phases->n; i++)
        phases->stretches[i] =
            divide(figures[i], cpus, lengths[i], behind_others * figures[i][FIGURE_QUEUED]);
    return TAKE(phases);
}

static double runnable_cpus(const struct spent *spent)
{
    double ns = spent_total(spent) - spent->ns[SPENT_IDLE] - spent->ns[SPENT_IO] + spent->queued_ns;
    return spent->length_ns > 0 ? ns / spent->length_ns : 0;
}

/* The most threads that were ready to run, for long enough. */
static double find_peak(const struct phases *phases)
{
    double cpus[PHASES_MAX], peak = 0;
    for (size_t i = 0; i < phases->n; i++)
        cpus[i] = runnable_cpus(&phases->stretches[i]);
    for (size_t i = 0; i < phases->n; i++) {
        double ns = 0;
        for (size_t k = 0; k < phases->n; k++)
            ns += cpus[k] >= cpus[i] ? phases->stretches[k].length_ns : 0;
        if (ns >= MAX(PEAK_SHARE * phases->span_ns, PEAK_MIN_NS))
            peak = MAX(cpus[i], peak);
    }
    return peak;
}

/* A build or a pipeline is none: it runs side by side whatever happens to be ready. */
static bool has_pool(const struct node *node, double peak)
{
    json_auto_t *programs = json_loads((*node->streams)->programs ?: "", 0, NULL);
    const json_t *first = json_array_get(programs, 0);
    double processes = json_get_figure(first, "processes");
    return json_get_string(first, "name") &&
           json_get_figure(first, "cpu_ns") >= POOL_SHARE * node->cpu_ns &&
           MAX(json_get_figure(first, "threads"), processes) >= 2 &&
           processes <= peak + POOL_HELPERS;
}

/* A library's threads that wait for each other seldom all run for a whole stretch. */
static double find_meant(const struct node *node, double cpus)
{
    double peak = node->phases ? find_peak(node->phases) : 0;
    if (spent_spinning(node->spent) > LIBRARY_SHARE * node->cpu_ns)
        peak = ceil(peak - 0.15);
    else
        peak = peak >= 1.7 && has_pool(node, peak) ? floor(peak + 0.3) : 1;
    return MAX(MIN(peak, cpus), 1);
}

void node_divide_time(struct node *node, const struct catalog *catalog)
{
    double cpus = isnan(node->given) ? CPUS_MAX : node->given;
    divide_whole(node, catalog, cpus);
    node->phases = read_phases(node, cpus);
    node->meant = find_meant(node, cpus);
    if (!isnan(node->given))
        return;
    /* It was given no number of CPUs, so those that it used will have to do. */
    free(node->spent);
    free(node->phases);
    cpus = fmax(node->meant, ceil(node->cpu_ns / MAX(node->active_ns, 1)));
    divide_whole(node, catalog, cpus);
    node->phases = read_phases(node, cpus);
}

static void add_stretches(struct phases *all, const struct phases *own, double start_ns)
{
    for (size_t i = 0; i < own->n; i++) {
        double from_ns = start_ns + (double)i * own->stretch_ns;
        double to_ns = MIN(from_ns + own->stretch_ns, start_ns + own->span_ns);
        for (size_t k = whole_part(from_ns / all->stretch_ns, all->n); k < all->n; k++) {
            double ns = MIN(to_ns, (double)(k + 1) * all->stretch_ns) -
                        MAX(from_ns, (double)k * all->stretch_ns);
            if (ns <= 0)
                break;
            spent_add(&all->stretches[k], &own->stretches[i], ns / (to_ns - from_ns));
        }
    }
}

static double start_of(const struct nodes *nodes, const struct node *node)
{
    return nodes->n > 1 ? (double)(node->start_us - nodes->run->start_us) * NS_PER_US : 0;
}

void nodes_phases(const struct nodes *nodes, struct phases *phases)
{
    *phases = (struct phases){.stretch_ns = 1};
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        if (!node->phases)
            return;
        phases->stretch_ns = MAX(phases->stretch_ns, node->phases->stretch_ns);
        phases->span_ns = MAX(phases->span_ns, start_of(nodes, node) + node->phases->span_ns);
    }
    while (phases->span_ns > PHASES_MAX * phases->stretch_ns)
        phases->stretch_ns *= 2;
    phases->n = (size_t)ceil(phases->span_ns / phases->stretch_ns);
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        add_stretches(phases, node->phases, start_of(nodes, node));
}

/* Of the kind that is least sure, in ns squared. Nodes are sampled independently. */
static double variance_of(const struct node *node)
{
    double n = json_get_figure(counted_end(node)[-1]->about, "time_effective_samples"), most = 0;
    /* The share is drawn towards a half, since a few samples that agree prove little. */
    for (size_t i = SPENT_COMPUTING; i <= SPENT_OPENMP; i++) {
        double share = (n * MIN(node->spent->ns[i] / MAX(node->cpu_ns, 1), 1) + 2) / (n + 4);
        most = MAX(most, share * (1 - share) / (n + 4));
    }
    return most * node->cpu_ns * node->cpu_ns;
}

static const char *why_unknown(const struct node *node, const struct catalog *catalog)
{
    if (node->cpu_is_low || isnan(node->cpu_ns))
        return "some of the CPU time was not counted";
    if (node->overran || node->unsure_ns > 0 || node->early_ns > 0)
        return "the data do not say exactly when it ran";
    return node_measured(node, catalog, "time.samples").why
               ?: node->sampled ? "no sample tells of it"
                                : "its threads were not sampled";
}

void spent_add_to(json_t *report, const struct nodes *nodes)
{
    struct spent all = {0};
    const struct node *vaguest = NULL;
    const char *unchecked = NULL;
    double cpus = 0, variance = 0;
    size_t n = 0, n_sampled = 0;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        if (isnan(node->given))
            continue;
        n++;
        cpus += node->given;
        spent_add(&all, node->spent, 1);
        n_sampled += node->sampled;
        variance += node->sampled ? variance_of(node) : 0;
        unchecked = unchecked ?: json_get_string(counted_end(node)[-1]->about, "time_unchecked");
        if (node->spent->ns[SPENT_UNKNOWN] > (vaguest ? vaguest->spent->ns[SPENT_UNKNOWN] : 0))
            vaguest = node;
    }
    double total_ns = spent_total(&all);
    if (!(total_ns > 0) || json_get_bool(report, "system")) {
        json_object_update_new(report, json_pack("{s:n, s:n}", "time", "time_basis"));
        return;
    }
    json_t *shares = json_object();
    for (size_t i = 0; i < SPENT_KINDS; i++)
        json_object_set_new(shares, spent_kinds[i].key, json_real(all.ns[i] / total_ns));
    json_object_set_new(report, "time", shares);
    json_object_set_new(
        report, "time_basis",
        json_pack("{s:o, s:o, s:o, s:b, s:o, s:s?, s:s?}", "cpus", json_count(cpus), "nodes",
                  json_u64(n), "total_ns", json_count(total_ns), "sampled", n_sampled == n,
                  "uncertainty",
                  json_figure(n_sampled > 0 ? STANDARD_ERRORS * sqrt(variance) / total_ns : NAN),
                  "unknown", vaguest ? why_unknown(vaguest, nodes->catalog) : NULL, "unchecked",
                  unchecked));
}
