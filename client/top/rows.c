#include "client/top/rows.h"

#include <math.h>
#include <pwd.h>

#include "record/event_table.h"
#include "util/clock.h"
#include "util/map.h"

#define STALL_SHOWN_NS (10.0 * NS_PER_S)
#define STALL_SHOWN_AT_START_NS (300.0 * NS_PER_S)
/* With fewer threads than this blocked or spinning, a stalled job is asleep. */
#define STALL_CPUS 0.05

const char *quantity_name(enum quantity quantity)
{
    static const char *const names[QUANTITIES] = {
        "id",   "user",  "age", "cpus", "given",    "use",        "memory",
        "read", "write", "gpu", "ipc",  "switches", "migrations", "faults",
    };
    return names[quantity];
}

static void drop_rows(struct top_rows *rows)
{
    for (size_t i = 0; i < rows->n; i++)
        top_job_free(&rows->items[i].job);
    free(TAKE(rows->items));
    rows->n = 0;
}

void top_rows_free(struct top_rows *rows)
{
    drop_rows(rows);
    json_decref(TAKE(rows->users));
}

const char *top_find_event(const json_t *counts, const char *event)
{
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)counts, name, value)
        if (event_is(name, event))
            return name;
    return NULL;
}

static struct figure rate_of(const struct top_row *row, const char *name)
{
    double seconds = (double)row->dt_ns / (double)NS_PER_S;
    for (size_t i = 0; i < row->job.n_events; i++) {
        const struct top_event *event = &row->job.events[i];
        if (event_is(event->name, name))
            return (struct figure){
                .value =
                    event->count != NOT_WHOLE && seconds > 0 ? (double)event->count / seconds : NAN,
                .estimate = event->estimate && seconds > 0,
                .applies = event->total != NOT_WHOLE || event->doubted,
            };
    }
    return (struct figure){.value = NAN};
}

static void remember(struct history *history, double value)
{
    if (history->n == HISTORY_MAX)
        memmove(history->values, history->values + 1, --history->n * sizeof(float));
    history->values[history->n++] = (float)value;
}

void top_row_advance(struct top_row *row, uint64_t dt_ns, double cpus)
{
    row->dt_ns = dt_ns;
    struct figure *figures = row->figures;
    figures[BY_CPUS] = (struct figure){.value = cpus, .applies = true};
    figures[BY_USE] = (struct figure){.value = cpus / figures[BY_GIVEN].value, .applies = true};
    figures[BY_SWITCHES] = rate_of(row, "context-switches");
    figures[BY_MIGRATIONS] = rate_of(row, "cpu-migrations");
    figures[BY_FAULTS] = rate_of(row, "page-faults");
    struct figure cycles = rate_of(row, "cycles"), instructions = rate_of(row, "instructions");
    figures[BY_IPC] = (struct figure){
        .value = cycles.value > 0 ? instructions.value / cycles.value : NAN,
        .estimate = cycles.estimate || instructions.estimate,
        .applies = cycles.applies && instructions.applies,
    };
    if (row->history.n > 0 || !isnan(cpus))
        remember(&row->history, cpus);
}

void top_rows_mark_stale(struct top_rows *rows)
{
    for (struct top_row *row = rows->items; row < rows->items + rows->n; row++) {
        if (!row->stale)
            top_row_advance(row, 0, NAN);
        for (enum quantity by = BY_MEMORY; by <= BY_GPU; by++)
            row->figures[by].value = NAN;
        row->stale = true;
    }
}

/* An estimate is made anew until its tick, so a total can even fall. */
static void count_since(const struct top_event *before, struct top_event *event)
{
    bool known = before && before->total != NOT_WHOLE && event->total != NOT_WHOLE &&
                 event->total >= before->total && before->holes == event->holes;
    event->count = known ? event->total - before->total : NOT_WHOLE;
    event->estimate = (before ? before->off_ns : 0) != event->off_ns;
}

/* Returns the length of the stretch, or 0 if nothing is known of it. */
static uint64_t stretch_since(const struct top_job *before, struct top_job *job)
{
    if (job->elapsed_ns <= before->elapsed_ns || before->uncounted || job->uncounted ||
        before->missed_cpu_ns != job->missed_cpu_ns)
        return 0;
    for (size_t i = 0; i < job->n_events; i++)
        count_since(top_job_event(before, job->events[i].name), &job->events[i]);
    return job->elapsed_ns - before->elapsed_ns;
}

json_t *top_row_stretch(const struct top_row *row)
{
    if (row->dt_ns == 0)
        return NULL;
    json_t *counts = json_object(), *coverage = json_object();
    for (size_t i = 0; i < row->job.n_events; i++) {
        const struct top_event *event = &row->job.events[i];
        json_object_set_new(counts, event->name,
                            event->count == NOT_WHOLE ? json_null() : json_u64(event->count));
        if (event->estimate)
            json_object_set_new(coverage, event->name, json_null());
    }
    return json_pack("{s:o, s:o, s:o}", "dt_ns", json_u64(row->dt_ns), "counts", counts, "coverage",
                     coverage);
}

/* A directory service can be slow, so each uid is looked up once. */
static const char *user_of(struct top_rows *rows, uint64_t owner)
{
    if (owner == NOT_WHOLE)
        return "";
    char number[U64_DIGITS_MAX + 1];
    *put_u64(number, (uid_t)owner) = '\0';
    rows->users = rows->users ?: json_object();
    if (!json_object_get(rows->users, number)) {
        const struct passwd *entry = getpwuid((uid_t)owner);
        json_object_set_new(rows->users, number, json_text(entry ? entry->pw_name : number));
    }
    return json_get_text(rows->users, number);
}

static struct figure measured_figure(const struct top_job *job, enum top_measurement which,
                                     double value)
{
    return (struct figure){
        .value = value >= 0 && isfinite(value) ? value : NAN,
        .estimate = job->estimates >> which & 1,
        .at_least = job->at_least >> which & 1,
        .applies = !isnan(job->look.values[which]),
    };
}

/* The daemon looks less often than top asks. A rate is of the time between the last two looks that
 * top has seen, and until there are two it is the mean since the start. */
static void fill_measured(struct top_row *row, const struct top_row *before)
{
    const struct top_job *job = &row->job;
    if (before) {
        bool looked = before->job.look.ns != job->look.ns;
        row->earlier = looked ? before->job.look : before->earlier;
        row->has_earlier = looked || before->has_earlier;
    }
    double since[TOP_MEASUREMENTS];
    for (size_t i = 0; i < TOP_MEASUREMENTS; i++)
        since[i] = job->look.values[i] - (row->earlier.ns > 0 ? row->earlier.values[i] : 0);
    double seconds = ((double)job->look.ns - (double)row->earlier.ns) / 1e9;
    row->figures[BY_READ] = measured_figure(job, TOP_READ, since[TOP_READ] / seconds);
    row->figures[BY_WRITE] = measured_figure(job, TOP_WRITE, since[TOP_WRITE] / seconds);
    row->figures[BY_GPU] =
        measured_figure(job, TOP_GPU_BUSY, since[TOP_GPU_BUSY] / since[TOP_GPU_GIVEN]);
    row->figures[BY_MEMORY] = measured_figure(job, TOP_MEMORY, job->look.values[TOP_MEMORY]);
}

/* A job that has hardly begun may be waiting for its input, or for its other nodes. */
struct label top_row_stall(const struct top_row *row)
{
    static const struct {
        enum top_measurement which;
        const char *in;
    } waits[] = {{TOP_BLOCKED, " in I/O"}, {TOP_MPI, " in MPI"}, {TOP_OPENMP, " in OpenMP"}};
    const struct top_look *from = &row->earlier, *to = &row->job.look;
    double ns = to->values[TOP_STALLED];
    bool has_worked = row->job.cpu_ns != NOT_WHOLE && row->job.cpu_ns >= NS_PER_S;
    if (!(ns >= (has_worked ? STALL_SHOWN_NS : STALL_SHOWN_AT_START_NS)))
        return (struct label){""};
    double dt_ns = (double)to->ns - (double)from->ns;
    const char *in = row->has_earlier ? " asleep" : "";
    for (size_t i = ARRAY_SIZE(waits); row->has_earlier && i-- > 0;)
        if (to->values[waits[i].which] - from->values[waits[i].which] > STALL_CPUS * dt_ns)
            in = waits[i].in;
    return label_printf("stalled %.15s%s", label_time(ns).text, in);
}

static void fill(struct top_row *row, const struct top_row *before)
{
    struct top_job *job = &row->job;
    row->figures[BY_GIVEN] =
        (struct figure){.value = job->n_cpus > 0 ? (double)job->n_cpus : NAN, .applies = true};
    row->figures[BY_AGE] = (struct figure){.value = (double)job->elapsed_ns, .applies = true};
    fill_measured(row, before);
    if (before)
        row->history = before->history;
    uint64_t dt_ns = before && !before->stale ? stretch_since(&before->job, job) : 0;
    bool timed = dt_ns > 0 && job->cpu_ns != NOT_WHOLE && job->cpu_ns >= before->job.cpu_ns;
    top_row_advance(row, dt_ns,
                    timed ? (double)(job->cpu_ns - before->job.cpu_ns) / (double)dt_ns : NAN);
    /* CPUs that the scheduler had taken away were not left unused. */
    if (dt_ns > 0 && (before->job.suspended_ns != job->suspended_ns ||
                      before->job.waiting_ns != job->waiting_ns))
        row->figures[BY_USE] = (struct figure){.value = NAN};
}

void top_rows_update(struct top_rows *rows, struct top_job *jobs, size_t n_jobs)
{
    struct map before = {0}, seen = {0};
    struct top_row *fresh = array_new(n_jobs, sizeof(*fresh));
    for (size_t i = 0; i < rows->n; i++)
        map_put(&before, TEXT_KEY(rows->items[i].job.watch), &rows->items[i]);
    size_t n = 0;
    for (size_t i = 0; i < n_jobs; i++) {
        /* A job that is renamed moves to the end of the daemon's list, and can come twice. */
        const char *watch = jobs[i].watch;
        if (map_get(&seen, TEXT_KEY(watch))) {
            top_job_free(&jobs[i]);
            continue;
        }
        map_put(&seen, TEXT_KEY(watch), &fresh[n]);
        fresh[n].job = jobs[i];
        fresh[n].user = user_of(rows, jobs[i].owner);
        fill(&fresh[n++], map_get(&before, TEXT_KEY(watch)));
    }
    map_free(&before, NULL);
    map_free(&seen, NULL);
    drop_rows(rows);
    rows->items = fresh;
    rows->n = n;
}

struct order {
    enum quantity by;
    bool reversed;
};

/* To the digits that are shown, so that rows do not trade places for no visible reason. */
static double sort_key(const struct top_row *row, enum quantity by)
{
    double value = row->figures[by].value;
    return by == BY_AGE || isnan(value) ? value : (double)(uint64_t)MIN(value * 100 + 0.5, 1e18);
}

static int compare(const void *left, const void *right, void *context)
{
    const struct top_row *a = *(const struct top_row *const *)left;
    const struct top_row *b = *(const struct top_row *const *)right;
    const struct order *order = context;
    int r;
    if (order->by == BY_NAME) {
        r = strverscmp(a->job.name, b->job.name);
    } else if (order->by == BY_USER) {
        r = strverscmp(a->user, b->user);
    } else {
        double x = sort_key(a, order->by), y = sort_key(b, order->by);
        if (!isnan(x) != !isnan(y))
            return isnan(x) ? 1 : -1;
        r = (x < y) - (x > y);
    }
    return (order->reversed ? -r : r) ?: strverscmp(a->job.name, b->job.name);
}

void top_rows_sort(const struct top_row **rows, size_t n, enum quantity by, bool reversed)
{
    qsort_r(rows, n, sizeof(const struct top_row *), compare, &(struct order){by, reversed});
}
