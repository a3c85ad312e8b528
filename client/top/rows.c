#include "client/top/rows.h"

#include <math.h>
#include <pwd.h>
#include <stdio.h>

#include "client/render/usage.h"
#include "record/event_table.h"
#include "util/clock.h"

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
    for (size_t i = 0; i < rows->n; i++) {
        json_decref(rows->items[i].item);
        json_decref(rows->items[i].stretch);
        json_decref(rows->items[i].looks[0]);
        json_decref(rows->items[i].looks[1]);
    }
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

static struct figure rate_of(const struct top_row *row, const char *event)
{
    const json_t *totals = json_object_get(row->item, "totals");
    const char *name = top_find_event(totals, event) ?: "";
    const json_t *count = json_object_get(json_object_get(row->stretch, "counts"), name);
    double seconds = (double)json_get_u64(row->stretch, "dt_ns") / (double)NS_PER_S;
    return (struct figure){
        .value = json_is_integer(count) && seconds > 0 ? json_number_value(count) / seconds : NAN,
        .estimate = json_object_get(json_object_get(row->stretch, "coverage"), name),
        .applies = json_is_integer(json_object_get(totals, name)) ||
                   json_object_get(json_object_get(row->item, "doubts"), name),
    };
}

static void remember(struct history *history, double value)
{
    if (history->n == HISTORY_MAX)
        memmove(history->values, history->values + 1, --history->n * sizeof(float));
    history->values[history->n++] = (float)value;
}

void top_row_advance(struct top_row *row, json_t *stretch, double cpus)
{
    json_decref(row->stretch);
    row->stretch = stretch;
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
            top_row_advance(row, NULL, NAN);
        for (enum quantity by = BY_MEMORY; by <= BY_GPU; by++)
            row->figures[by].value = NAN;
        row->stale = true;
    }
}

static uint64_t doubt(const json_t *item, const char *event, const char *key)
{
    return json_get_u64(json_object_get(json_object_get(item, "doubts"), event), key);
}

/* An estimate is made anew until its tick, so a total can even fall. */
static json_t *count_between(const json_t *before, const json_t *after, const char *event)
{
    const json_t *from = json_object_get(json_object_get(before, "totals"), event);
    const json_t *to = json_object_get(json_object_get(after, "totals"), event);
    if (!json_is_integer(from) || !json_is_integer(to) ||
        json_integer_value(to) < json_integer_value(from) ||
        doubt(before, event, "holes") != doubt(after, event, "holes"))
        return json_null();
    return json_integer(json_integer_value(to) - json_integer_value(from));
}

static json_t *stretch_between(const json_t *before, const json_t *after)
{
    uint64_t from = json_get_u64(before, "elapsed_ns"), to = json_get_u64(after, "elapsed_ns");
    if (to <= from || json_get_bool(before, "uncounted") || json_get_bool(after, "uncounted") ||
        json_get_u64(before, "missed_cpu_ns") != json_get_u64(after, "missed_cpu_ns"))
        return NULL;
    json_t *counts = json_object(), *coverage = json_object(), *total;
    const char *event;
    json_object_foreach(json_object_get(after, "totals"), event, total) {
        json_object_set_new(counts, event, count_between(before, after, event));
        if (doubt(before, event, "off_ns") != doubt(after, event, "off_ns"))
            json_object_set_new(coverage, event, json_null());
    }
    return json_pack("{s:o, s:o, s:o}", "dt_ns", json_u64(to - from), "counts", counts, "coverage",
                     coverage);
}

/* A directory service can be slow, so each uid is looked up once. */
static const char *user_of(struct top_rows *rows, const json_t *item)
{
    if (!json_is_integer(json_object_get(item, "owner")))
        return "";
    uid_t uid = (uid_t)json_get_u64(item, "owner");
    char number[16];
    snprintf(number, sizeof(number), "%u", uid);
    rows->users = rows->users ?: json_object();
    if (!json_object_get(rows->users, number)) {
        const struct passwd *entry = getpwuid(uid);
        json_object_set_new(rows->users, number, json_text(entry ? entry->pw_name : number));
    }
    return json_get_text(rows->users, number);
}

static bool has_changed(const struct top_row *before, const struct top_row *row, const char *key)
{
    return json_get_u64(before->item, key) != json_get_u64(row->item, key);
}

static double measured(const json_t *item, const char *name)
{
    const json_t *value = json_object_get(json_object_get(item, "measured"), name);
    return json_is_integer(value) ? json_number_value(value) : NAN;
}

static struct figure measured_figure(const json_t *item, const char *name, double value)
{
    return (struct figure){
        .value = value >= 0 && isfinite(value) ? value : NAN,
        .estimate = json_has_text(json_object_get(item, "measured_estimates"), name),
        .at_least = json_has_text(json_object_get(item, "measured_at_least"), name),
        .applies = !isnan(measured(item, name)),
    };
}

/* The daemon looks less often than top asks. A rate is of the time between the last two looks that
 * top has seen, and until there are two it is the mean since the start. */
static void fill_measured(struct top_row *row, const struct top_row *before)
{
    static const struct {
        enum quantity by;
        const char *sum, *per; /* NULL is a second */
    } rates[] = {{BY_READ, "io.read_bytes", NULL},
                 {BY_WRITE, "io.write_bytes", NULL},
                 {BY_GPU, "gpu.busy_ns", "gpu.given_ns"}};
    const json_t *item = row->item;
    bool looked = !before || has_changed(before, row, "measured_ns");
    row->looks[0] = json_incref(!before ? NULL : before->looks[looked]);
    row->looks[1] = json_incref(looked ? row->item : before->looks[1]);
    const json_t *from = row->looks[0], *to = row->looks[1];
    double seconds =
        ((double)json_get_u64(to, "measured_ns") - (double)json_get_u64(from, "measured_ns")) / 1e9;
    bool has_start = json_get_u64(from, "measured_ns") > 0;
    for (size_t i = 0; i < ARRAY_SIZE(rates); i++) {
        const char *sum = rates[i].sum, *per = rates[i].per;
        double amount = measured(to, sum) - (has_start ? measured(from, sum) : 0);
        double span = per ? measured(to, per) - (has_start ? measured(from, per) : 0) : seconds;
        row->figures[rates[i].by] = measured_figure(item, sum, amount / span);
    }
    row->figures[BY_MEMORY] =
        measured_figure(item, "memory.needed_bytes", measured(item, "memory.needed_bytes"));
}

/* A job that has hardly begun may be waiting for its input, or for its other nodes. */
struct label top_row_stall(const struct top_row *row)
{
    static const char *const waits[][2] = {
        {"io.blocked_ns", " in I/O"}, {"time.mpi_ns", " in MPI"}, {"time.openmp_ns", " in OpenMP"}};
    const json_t *from = row->looks[0], *to = row->looks[1];
    double ns = measured(to, "time.stalled_ns");
    bool has_worked = json_get_u64(row->item, "cpu_ns") >= NS_PER_S;
    if (!(ns >= (has_worked ? STALL_SHOWN_NS : STALL_SHOWN_AT_START_NS)))
        return (struct label){""};
    double dt_ns =
        (double)json_get_u64(to, "measured_ns") - (double)json_get_u64(from, "measured_ns");
    const char *in = from ? " asleep" : "";
    for (size_t i = ARRAY_SIZE(waits); from && i-- > 0;)
        if (measured(to, waits[i][0]) - measured(from, waits[i][0]) > STALL_CPUS * dt_ns)
            in = waits[i][1];
    return label_printf("stalled %.15s%s", label_time(ns).text, in);
}

static void fill(struct top_row *row, const struct top_row *before)
{
    struct cpuset all;
    size_t given = usage_cpus_given(row->item);
    if (given == 0 && cpuset_parse(json_get_text(row->item, "cpus"), &all) == 0)
        given = cpuset_count(&all);
    row->figures[BY_GIVEN] =
        (struct figure){.value = given > 0 ? (double)given : NAN, .applies = true};
    row->figures[BY_AGE] =
        (struct figure){.value = (double)json_get_u64(row->item, "elapsed_ns"), .applies = true};
    fill_measured(row, before);
    if (before)
        row->history = before->history;
    json_t *stretch = before && !before->stale ? stretch_between(before->item, row->item) : NULL;
    const json_t *from = stretch ? json_object_get(before->item, "cpu_ns") : NULL;
    const json_t *to = json_object_get(row->item, "cpu_ns");
    double used = from && to ? (double)(json_integer_value(to) - json_integer_value(from)) : NAN;
    top_row_advance(row, stretch, used >= 0 ? used / (double)json_get_u64(stretch, "dt_ns") : NAN);
    /* CPUs that the scheduler had taken away were not left unused. */
    if (stretch &&
        (has_changed(before, row, "suspended_ns") || has_changed(before, row, "waiting_ns")))
        row->figures[BY_USE] = (struct figure){.value = NAN};
}

void top_rows_update(struct top_rows *rows, const json_t *jobs)
{
    json_auto_t *places = json_object(), *seen = json_object();
    struct top_row *fresh = array_new(json_array_size(jobs), sizeof(*fresh));
    for (size_t i = 0; i < rows->n; i++)
        json_object_set_new(places, json_get_text(rows->items[i].item, "watch"), json_u64(i + 1));
    size_t i, n = 0;
    json_t *item;
    json_array_foreach(jobs, i, item) {
        /* A job that is renamed moves to the end of the daemon's list, and can come twice. */
        const char *watch = json_get_text(item, "watch");
        if (json_object_get(seen, watch))
            continue;
        json_object_set_new(seen, watch, json_true());
        size_t place = json_get_u64(places, watch);
        fresh[n] = (struct top_row){.item = json_incref(item), .user = user_of(rows, item)};
        fill(&fresh[n++], place > 0 ? &rows->items[place - 1] : NULL);
    }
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
    int by_name = strverscmp(top_row_name(a), top_row_name(b)), r = by_name;
    if (order->by == BY_USER) {
        r = strverscmp(a->user, b->user);
    } else if (order->by != BY_NAME) {
        double x = sort_key(a, order->by), y = sort_key(b, order->by);
        if (!isnan(x) != !isnan(y))
            return isnan(x) ? 1 : -1;
        r = (x < y) - (x > y);
    }
    return (order->reversed ? -r : r) ?: by_name;
}

void top_rows_sort(const struct top_row **rows, size_t n, enum quantity by, bool reversed)
{
    qsort_r(rows, n, sizeof(const struct top_row *), compare, &(struct order){by, reversed});
}
