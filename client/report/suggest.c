#include "client/report/suggest.h"

#include "client/report/figures.h"
#include "util/clock.h"

#define MIB 1048576.0
#define GIB (1024 * MIB)
#define HOUR_NS (3600.0 * NS_PER_S)
#define BIT(ask) (1U << (ask))
#define DIVISION (BIT(ASKS) - BIT(ASK_AMOUNTS))

static const char *const keys[ASKS] = {"nodes",         "cpus",    "gpus",
                                       "memory_bytes",  "time_s",  "tasks",
                                       "cpus_per_task", "threads", "binding"};
static const char *const bindings[] = {[BIND_RANKS] = "ranks", [BIND_THREADS] = "threads"};

static unsigned mask_of(const double *ask)
{
    unsigned mask = 0;
    for (size_t i = 0; i < ASKS; i++)
        mask |= isnan(ask[i]) ? 0 : BIT(i);
    return mask;
}

static void forget(double *ask, unsigned mask)
{
    for (size_t i = 0; i < ASKS; i++)
        ask[i] = mask & BIT(i) ? NAN : ask[i];
}

static json_t *describe(const double *ask, unsigned mask)
{
    json_t *object = json_object();
    for (size_t i = 0; i < ASKS; i++)
        if (mask & BIT(i))
            json_object_set_new(object, keys[i],
                                i == ASK_BINDING && !isnan(ask[i])
                                    ? json_string(bindings[(size_t)ask[i]])
                                    : json_count(ask[i]));
    return object;
}

json_t *asks_describe(const double ask[static ASKS])
{
    return mask_of(ask) ? describe(ask, mask_of(ask)) : NULL;
}

static unsigned asks_read(const json_t *object, double *ask)
{
    for (size_t i = 0; i < ASKS; i++)
        ask[i] = json_get_figure(object, keys[i]);
    for (size_t i = 0; i < ARRAY_SIZE(bindings); i++)
        if (streq(json_get_text(object, keys[ASK_BINDING]), bindings[i]))
            ask[ASK_BINDING] = (double)i;
    return mask_of(ask);
}

/* It divides the same CPUs otherwise. */
static bool is_cure(unsigned mask)
{
    return mask & DIVISION && !(mask & BIT(ASK_CPUS));
}

static unsigned raised(const struct request *request)
{
    unsigned mask = 0;
    for (size_t i = 0; i < ASK_AMOUNTS; i++)
        mask |= request->ask[i] > request->had[i] ? BIT(i) : 0;
    return mask;
}

/* Writing it */

static struct label label_memory(double bytes)
{
    return bytes >= 10 * GIB && fmod(bytes, GIB) == 0 ? label_printf("%.0fG", bytes / GIB)
                                                      : label_printf("%.0fM", ceil(bytes / MIB));
}

static void add_option(json_t *options, const struct request *request, const char *start,
                       struct label figure, const char *words)
{
    json_array_append_new(options, request->is_slurms ? json_sprintf("%s%s", start, figure.text)
                                                      : json_sprintf("%s: %s", words, figure.text));
}

/* sbatch's options for those figures, or words where the job is another scheduler's. */
static json_t *list_options(const struct request *request, unsigned mask)
{
    const double *ask = request->ask;
    json_t *options = json_array();
    mask &= mask_of(ask);
    if (mask & (BIT(ASK_NODES) | BIT(ASK_TASKS)))
        add_option(options, request,
                   "--nodes=", label_printf("%.0f", fmin(ask[ASK_NODES], request->had[ASK_NODES])),
                   "nodes");
    if (mask & BIT(ASK_TASKS)) {
        add_option(options, request, "--ntasks=", label_printf("%.0f", ask[ASK_TASKS]), "tasks");
        add_option(options, request,
                   "--cpus-per-task=", label_printf("%.0f", ask[ASK_CPUS_PER_TASK]),
                   "CPUs per task");
    }
    if (mask & BIT(ASK_GPUS) && ask[ASK_GPUS] > 0)
        add_option(options, request, "--gres=gpu:", label_printf("%.0f", ask[ASK_GPUS]),
                   "GPUs per node");
    if (mask & BIT(ASK_MEMORY))
        add_option(options, request, "--mem=", label_memory(ask[ASK_MEMORY]), "memory per node");
    uintmax_t minutes = whole_part(ceil(ask[ASK_TIME] / 60), INT64_MAX);
    if (mask & BIT(ASK_TIME))
        add_option(options, request,
                   "--time=", label_printf("%ju:%02ju:00", minutes / 60, minutes % 60), "time");
    return options;
}

static void add_line(json_t *lines, const char *text)
{
    json_array_append_new(lines, json_string(text));
}

/* Only the user knows the command that starts the program, so what goes there is a comment. */
static void add_start(json_t *lines, const struct request *request)
{
    const double *ask = request->ask;
    bool threaded = ask[ASK_THREADS] > 1, has_srun = request->is_job && request->is_slurms;
    /* From 22.05, some releases of srun do not take it from sbatch. */
    if (has_srun && ask[ASK_CPUS_PER_TASK] > 1)
        json_array_append_new(
            lines, json_sprintf("export SRUN_CPUS_PER_TASK=%.0f", ask[ASK_CPUS_PER_TASK]));
    if (!isnan(ask[ASK_THREADS]) && (request->is_job || isnan(ask[ASK_CPUS])))
        json_array_append_new(lines, json_sprintf("export OMP_NUM_THREADS=%.0f", ask[ASK_THREADS]));
    if (ask[ASK_BINDING] == BIND_THREADS) {
        add_line(lines, "export OMP_PLACES=cores OMP_PROC_BIND=spread");
        add_line(lines, "# Take out any taskset, numactl or GOMP_CPU_AFFINITY.");
    }
    if (ask[ASK_BINDING] == BIND_RANKS)
        json_array_append_new(lines,
                              json_sprintf("# Start it with %smpirun --bind-to %s, and no taskset.",
                                           has_srun ? "srun --cpu-bind=cores or " : "",
                                           threaded ? "none" : "core"));
    if (!isnan(ask[ASK_TASKS]) && isnan(ask[ASK_CPUS]))
        json_array_append_new(lines,
                              json_sprintf("# Start it with mpirun -np %.0f%s.", ask[ASK_TASKS],
                                           has_srun ? ", or srun with no -n" : ""));
}

static json_t *list_lines(const struct request *request)
{
    json_auto_t *options = list_options(request, request->is_job ? request->advised : 0);
    json_t *lines = json_array(), *option;
    size_t i;
    json_array_foreach(options, i, option)
        json_array_append_new(lines,
                              json_sprintf("%s %s", request->is_slurms ? "#SBATCH" : "# Ask for",
                                           json_string_value(option)));
    if (request->is_job && request->ask[ASK_GPUS] == 0)
        add_line(lines, request->is_slurms
                            ? "# Take out --gpus or --gres=gpu, if the program has no use for one."
                            : "# Ask for no GPU, if the program has no use for one.");
    add_start(lines, request);
    return lines;
}

static void reword(json_t *finding, const struct request *request)
{
    double own[ASKS];
    unsigned mask = asks_read(json_object_get(finding, "suggests"), own);
    /* Of a division that has given way to another, nothing is left. */
    if (mask & BIT(ASK_CPUS) && isnan(request->ask[ASK_CPUS]))
        mask &= ~DIVISION;
    mask &= request->advised & mask_of(request->ask);
    json_object_del(finding, "suggests");
    json_object_set_new(finding, "suggests", mask ? describe(request->ask, mask) : NULL);

    const char *next = json_get_text(finding, "next"), *start = strstr(next, " (sbatch ");
    if (!start || !(mask_of(own) || skip_prefix(start, ASK_HERE)))
        return;
    json_auto_t *options = list_options(request, mask);
    AUTO_BUFFER struct buffer text = {0};
    buffer_add(&text, next, (size_t)(start - next));
    const char *first = request->is_slurms ? " (sbatch " : " (";
    for (size_t i = 0; i < json_array_size(options); i++)
        buffer_printf(&text, "%s%s",
                      i == 0               ? first
                      : request->is_slurms ? " "
                                           : ", ",
                      json_string_value(json_array_get(options, i)));
    buffer_printf(&text, "%s%s", json_array_size(options) > 0 ? ")" : "", strchr(start, ')') + 1);
    json_object_set_new(finding, "next", json_string(buffer_text(&text)));
}

/* The share of an amount that it is advised to keep. */
static double kept(const struct request *request, enum ask amount)
{
    double share = request->ask[amount] / request->had[amount];
    return request->advised & BIT(amount) && !isnan(share) ? share : 1;
}

/* Appends a sentence if there are any. */
static json_t *describe_savings(const struct request *request, const double *hours, json_t *notes)
{
    static const struct {
        const char *key, *unit;
        enum ask amount;
    } kinds[SAVINGS] = {{"cpu_hours", "CPU", ASK_CPUS},
                        {"memory_gib_hours", "GiB", ASK_MEMORY},
                        {"gpu_hours", "GPU", ASK_GPUS}};
    json_t *savings = json_object();
    AUTO_BUFFER struct buffer text = {0};
    for (size_t i = 0; i < SAVINGS; i++) {
        double saved = hours[i] * (1 - kept(request, ASK_NODES) * kept(request, kinds[i].amount));
        saved = (request->is_job ? known_or_zero(saved) : 0) +
                (i == SAVING_CPU ? request->cured_hours : 0);
        json_object_set_new(savings, kinds[i].key, json_figure(saved > 0 ? saved : NAN));
        double unit_s = saved >= 1 ? 3600 : saved >= 1.0 / 60 ? 60 : 1;
        if (saved > 0)
            buffer_printf(&text, "%s%s %s %s", text.size > 0 ? " and " : "",
                          label_busy(saved * 3600 / unit_s).text, kinds[i].unit,
                          unit_s > 60  ? "hours"
                          : unit_s > 1 ? "minutes"
                                       : "seconds");
    }
    if (text.size > 0)
        json_array_append_new(notes,
                              json_sprintf("That would have saved about %s.", buffer_text(&text)));
    return savings;
}

static void add_request(json_t *report, struct request *request, const double *hours)
{
    double *ask = request->ask;
    /* Where memory comes with CPUs, fewer of those would bring too little. */
    if (ask[ASK_CPUS] < request->had[ASK_CPUS]) {
        ask[ASK_MEMORY] = isnan(ask[ASK_MEMORY]) ? request->had[ASK_MEMORY] : ask[ASK_MEMORY];
        request->advised |= BIT(ASK_MEMORY);
    } else if (ask[ASK_MEMORY] == request->had[ASK_MEMORY]) {
        request->advised &= ~BIT(ASK_MEMORY);
    }
    if (ask[ASK_TIME] == request->had[ASK_TIME])
        request->advised &= ~BIT(ASK_TIME);
    size_t i;
    json_t *finding, *lines = list_lines(request), *notes = json_array();
    json_array_foreach(json_object_get(report, "findings"), i, finding)
        reword(finding, request);
    if (skip_prefix(json_string_value(json_array_get(lines, 0)) ?: "", "#SBATCH"))
        json_array_append_new(
            notes, json_sprintf("These replace the script's own lines for the same things%s%s.",
                                isnan(ask[ASK_TASKS]) ? "" : ", such as --ntasks-per-node",
                                request->advised & mask_of(ask) & BIT(ASK_MEMORY)
                                    ? ", and any --mem-per-cpu"
                                    : ""));
    if (raised(request) & BIT(ASK_TIME))
        add_line(notes, "Its time ran out, so this is twice the limit. A run that completes will "
                        "show what it needs.");
    json_t *savings = describe_savings(request, hours, notes);
    if (request->why && (request->withheld || raised(request)))
        json_array_append_new(notes, json_sprintf("Nothing is lowered, since %s.", request->why));
    json_t *suggest = describe(ask, BIT(ASKS) - 1);
    json_object_update_new(suggest, json_pack("{s:o, s:o, s:o, s:s?, s:o}", "had",
                                              describe(request->had, BIT(ASK_AMOUNTS) - 1), "lines",
                                              lines, "saves", savings, "not_lowered", request->why,
                                              "notes", notes));
    json_object_set_new(report, "suggest", suggest);
}

/* One run */

static double cured_hours(const json_t *report)
{
    double ask[ASKS], ns = 0;
    size_t i;
    const json_t *finding;
    json_array_foreach(json_object_get(report, "findings"), i, finding)
        if (is_cure(asks_read(json_object_get(finding, "suggests"), ask)))
            ns = fmax(ns, json_get_figure(finding, "cost_ns"));
    return ns / HOUR_NS;
}

/* Only one finding can divide the CPUs: the first that cures a queue, or else the one that needs
 * fewest. Of other figures, the highest holds. */
static void take_findings(struct request *request, const json_t *report)
{
    size_t i;
    const json_t *finding;
    json_array_foreach(json_object_get(report, "findings"), i, finding) {
        struct request own = *request;
        unsigned mask = asks_read(json_object_get(finding, "suggests"), own.ask);
        if (request->why && !is_cure(mask) &&
            !streq(json_get_text(finding, "finding"), "out-of-memory")) {
            request->withheld |= mask != raised(&own);
            mask = raised(&own);
        }
        unsigned so_far = mask_of(request->ask), of_cpus = DIVISION | BIT(ASK_CPUS);
        if ((is_cure(mask) && !is_cure(so_far)) || own.ask[ASK_CPUS] < request->ask[ASK_CPUS])
            forget(request->ask, of_cpus);
        else if (so_far & DIVISION)
            mask &= ~of_cpus;
        for (size_t k = 0; k < ASKS; k++)
            request->ask[k] = mask & BIT(k) ? fmax(request->ask[k], own.ask[k]) : request->ask[k];
    }
}

/* Memory is asked for by node, so the node that needed most decides. */
static double fit_memory(const json_t *report, const struct nodes *nodes)
{
    double need = 0, most;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        if (bound_need(nodes, node, &most))
            return NAN;
        need = MAX(need, most);
    }
    const json_t *findings = json_object_get(report, "findings");
    bool is_short =
        json_find(findings, "finding", "paging") || json_find(findings, "finding", "memory-growth");
    return is_short ? NAN : size_memory(need);
}

/* Slurm's ids are numbers, or "s" and 13 digits in base 32. A command is taken to be Slurm's. */
static bool is_slurms(const json_t *report)
{
    const char *id = json_get_text(report, "job");
    return !id[strspn(id, "0123456789")] || (*id == 's' && strlen(id) == 14) ||
           json_get_string(report, "cluster");
}

void suggest_add(json_t *report, const struct nodes *nodes, const struct nodes *used)
{
    struct request request = {.why = why_not_lower(report, used),
                              .is_job = json_get_string(report, "job"),
                              .is_slurms = is_slurms(report),
                              .cured_hours = cured_hours(report)};
    double *ask = request.ask, *had = request.had;
    asks_clear(ask);
    size_as_given(report, nodes, had);
    take_findings(&request, report);
    const char *outcome = json_get_text(report, "outcome");
    const json_t *findings = json_object_get(report, "findings");
    /* More time is no use to a job that hangs. */
    if (streq(outcome, "timeout") && !json_find(findings, "finding", "stalled"))
        ask[ASK_TIME] = size_more_time(had[ASK_TIME]);
    if (streq(outcome, "out-of-memory") && !json_find(findings, "finding", "out-of-memory"))
        ask[ASK_MEMORY] = fmax(ask[ASK_MEMORY], size_more_memory(had[ASK_MEMORY]));
    request.advised = mask_of(ask);

    /* These get no line, but an array and a first run on a cluster can go by them. */
    bool is_whole = !request.why && (request.is_job || json_get_string(report, "command"));
    double fits[ASKS] = {
        [ASK_MEMORY] = fit_memory(report, used), [ASK_TIME] = size_time(report, used)};
    for (size_t i = ASK_MEMORY; is_whole && i <= ASK_TIME; i++)
        if (isnan(ask[i]) && !isnan(fits[i]))
            ask[i] = fmin(fits[i], had[i]);

    double node_hours = 0;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        node_hours += (node->elapsed_ns - node->suspended_ns) / HOUR_NS;
    add_request(report, &request,
                (double[]){node_hours * had[ASK_CPUS], node_hours * had[ASK_MEMORY] / GIB,
                           node_hours * had[ASK_GPUS]});
}

/* An array */

void shared_request_begin(struct shared_request *shared)
{
    *shared = (struct shared_request){.request = {.is_job = true, .is_slurms = true}};
    asks_clear(shared->request.ask);
    asks_clear(shared->request.had);
    asks_clear(shared->cure);
}

void shared_request_add(struct shared_request *shared, const json_t *report)
{
    struct request *all = &shared->request;
    const json_t *suggest = json_object_get(report, "suggest"), *finding;
    double ask[ASKS], had[ASKS];
    unsigned mask = asks_read(suggest, ask);
    asks_read(json_object_get(suggest, "had"), had);
    shared->lacking |= ~mask;
    for (size_t i = 0; i < ASKS; i++) {
        all->had[i] = fmax(all->had[i], had[i]);
        if (i >= ASK_AMOUNTS && is_cure(mask))
            shared->cure[i] = fmin(shared->cure[i], ask[i]);
        else
            all->ask[i] = fmax(all->ask[i], ask[i]);
    }
    if (!report || json_get_string(suggest, "not_lowered"))
        all->why = "not every element is known to have completed";
    all->cured_hours += cured_hours(report);
    size_t i;
    json_array_foreach(json_object_get(report, "findings"), i, finding)
        all->advised |= asks_read(json_object_get(finding, "suggests"), ask);
}

void shared_request_finish(const struct shared_request *shared, json_t *report,
                           const double hours[static SAVINGS])
{
    struct request request = shared->request;
    double *ask = request.ask;
    unsigned lower = (BIT(ASK_AMOUNTS) - 1) & ~raised(&request);
    request.withheld = request.advised & lower;
    request.advised |= raised(&request);
    forget(ask, lower & (request.why ? ~0U : shared->lacking));
    if (isnan(ask[ASK_CPUS]))
        memcpy(ask + ASK_AMOUNTS, shared->cure + ASK_AMOUNTS, (ASKS - ASK_AMOUNTS) * sizeof(*ask));
    else
        ask[ASK_CPUS] = ask[ASK_CPUS_PER_TASK] *
                        ceil(ask[ASK_TASKS] / fmin(ask[ASK_NODES], request.had[ASK_NODES]));
    add_request(report, &request, hours);
}
