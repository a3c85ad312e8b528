#include "daemon/prometheus/figures.h"

#include <strings.h>

#include "daemon/jobs/registry.h"
#include "util/clock.h"
#include "util/units.h"

/* An event in a unit that is not here is given as its plain count. */
static void set_unit(struct figure *figure, const char *unit, double scale)
{
    static const struct {
        const char *name;
        enum base_unit base;
        double factor;
    } units[] = {
        {"", BASE_COUNT, 1},        {"ns", BASE_SECONDS, 1e-9}, {"count", BASE_COUNT, 1},
        {"us", BASE_SECONDS, 1e-6}, {"ms", BASE_SECONDS, 1e-3}, {"Joules", BASE_JOULES, 1},
        {"Bytes", BASE_BYTES, 1},   {"KiB", BASE_BYTES, 1024},  {"MiB", BASE_BYTES, 1048576},
        {"MB", BASE_BYTES, 1e6},
    };
    figure->unit = BASE_COUNT;
    figure->scale = 1;
    for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
        if (strcasecmp(units[i].name, unit) == 0) {
            figure->unit = units[i].base;
            figure->scale = scale * units[i].factor;
            return;
        }
    }
}

static const char *keep_text(char **room, const char *text)
{
    const char *copy = *room;
    *room = stpcpy(*room, text) + 1;
    return copy;
}

/* `room` receives space for `more` bytes of text. */
static struct figures *figures_new(size_t n, const char *job, const char *labels, size_t more,
                                   char **room)
{
    size_t texts = job ? strlen(job) + strlen(labels) + 2 : 0;
    struct figures *figures =
        calloc(1, sizeof(*figures) + n * sizeof(struct figure) + texts + more);
    figures->references = 1;
    figures->n = n;
    *room = (char *)(figures->events + n);
    if (job) {
        figures->job = keep_text(room, job);
        figures->labels = keep_text(room, labels);
    }
    return figures;
}

/* Rounded down, so that an estimate never claims 1. */
static uint32_t coverage_of(const struct tally *tally)
{
    if (tally->running >= tally->enabled)
        return COVERAGE_WHOLE;
    return (uint32_t)((unsigned __int128)tally->running * COVERAGE_WHOLE / tally->enabled);
}

static struct figures *figures_of_watch(const struct watch *watch, const char *job,
                                        const char *labels)
{
    const struct accumulator *accumulator = &watch->accumulator;
    const struct event_list *list = &accumulator->plan->list;
    char *room;
    struct figures *figures = figures_new(list->n, job, labels, 0, &room);
    figures->cached_plan = cached_plan_ref(watch->cached_plan);
    figures->start_us = watch->start_us;
    figures->elapsed_ns = watch->stream.place.span_ns;
    figures->begun_ns = (int64_t)watch->read_ns - (int64_t)figures->elapsed_ns;
    figures->complete =
        accumulator->n_slots > 0 && !accumulator->flaws && !watch_lacks_counters(watch);
    /* Counters that are on and have had no tick stand at a true 0. */
    bool fresh = figures->elapsed_ns == 0 && accumulator->n_slots > 0;
    for (size_t e = 0; e < list->n; e++) {
        const struct event *event = &list->events[e];
        const struct tally *total = &accumulator->totals[e];
        bool available = !event->unavailable && !event->failed;
        figures->events[e] = (struct figure){
            .event = event->name,
            .count = total->count,
            .coverage = coverage_of(total),
            .available = available,
            .known = available && !watch_lacks_counters(watch) && (total->known > 0 || fresh),
        };
        set_unit(&figures->events[e], event->unit, event->scale);
    }
    return figures;
}

static void move_marks(struct node_marks *marks, const struct watch *watch)
{
    size_t n = watch->accumulator.plan->list.n;
    if (!marks->totals || !streq(marks->watch, watch->stream.identity.watch)) {
        node_marks_free(marks);
        marks->totals = array_new(2 * n, sizeof(struct tally));
        memcpy(marks->watch, watch->stream.identity.watch, sizeof(marks->watch));
    }
    if (marks->elapsed_ns == watch->stream.place.span_ns)
        return;
    marks->elapsed_ns = watch->stream.place.span_ns;
    memcpy(marks->totals + n, marks->totals, n * sizeof(struct tally));
    memcpy(marks->totals, watch->accumulator.totals, n * sizeof(struct tally));
}

struct figures *figures_of_node(const struct watch *watch, struct node_marks *marks)
{
    move_marks(marks, watch);
    struct figures *figures = figures_of_watch(watch, NULL, NULL);
    for (size_t e = 0; figures->elapsed_ns > 0 && e < figures->n; e++) {
        struct tally lately = tally_since(&marks->totals[e], &marks->totals[figures->n + e]);
        figures->events[e].coverage = coverage_of(&lately);
        figures->events[e].known &= lately.known > 0;
    }
    return figures;
}

struct figures *figures_of_job(const struct job *job)
{
    const struct watch *watch = job->watch;
    const struct accumulator *accumulator = &watch->accumulator;
    struct figures *figures = figures_of_watch(watch, job->id, job->labels ?: "");
    figures->run = job->run;
    figures->owner = job->owner;
    figures->running = !watch_is_dormant(watch);
    figures->nodes = job->allocated.nodes;
    figures->cpus_given = job->allocated.cpus > 0 || job->confined;
    if (job->n_cgroups > 0 || figures->cpus_given)
        figures->cpus = (uint32_t)job_count_cpus(job);
    figures->usage_exact = job_cpu_time(job, &(uint64_t){0});
    figures->measured = measurements_now(watch);
    figures->missed_cpu_ns = watch->missed_cpu_ns;
    /* The wait for its first cgroup joins the time elapsed only with its first tick. */
    figures->waiting_ns = MIN(job_waiting_ns(job), figures->elapsed_ns);
    figures->suspended_ns = job_suspended_ns(job);
    figures->has_times = job->n_cgroups > 0 && !job->time.unknown;
    /* A total that stands still while it cannot be counted would give a rate of 0. */
    for (size_t e = 0; figures->running && e < figures->n; e++) {
        enum event_kind kind = accumulator->plan->list.events[e].kind;
        if ((accumulator->paused && kind == EVENT_HARDWARE) ||
            (accumulator->shared && kind == EVENT_UNCORE))
            figures->events[e].known = false;
    }
    return figures;
}

static struct figure read_event(const json_t *summary, const json_t *event, char **room)
{
    const char *name = json_get_text(event, "name");
    const json_t *totals = json_object_get(summary, "totals");
    const json_t *coverage = json_object_get(json_object_get(summary, "coverage"), name);
    struct figure figure = {
        .event = keep_text(room, name),
        .count = json_get_u64(totals, name),
        .coverage = (uint32_t)whole_part(
            (coverage ? json_number_value(coverage) : 1) * COVERAGE_WHOLE + 0.25, COVERAGE_WHOLE),
        .available = !json_object_get(event, "unavailable"),
        .known = json_is_integer(json_object_get(totals, name)),
    };
    set_unit(&figure, json_get_text(event, "unit"),
             json_number_value(json_object_get(event, "scale")));
    return figure;
}

struct figures *figures_of_summary(const json_t *summary)
{
    const json_t *events = json_object_get(summary, "events");
    size_t n = json_array_size(events), names = 0;
    for (size_t e = 0; e < n; e++)
        names += strlen(json_get_text(json_array_get(events, e), "name")) + 1;
    AUTO_FREE char *labels = json_dumps(json_object_get(summary, "labels"), JSON_COMPACT);
    char *room;
    struct figures *figures =
        figures_new(n, json_get_text(summary, "job"), labels ?: "", names, &room);
    for (size_t e = 0; e < n; e++)
        figures->events[e] = read_event(summary, json_array_get(events, e), &room);

    uint64_t now_us = wall_ns() / NS_PER_US;
    uint64_t ago_us = now_us - MIN(json_get_u64(summary, "time_us"), now_us);
    struct cpuset cpus;
    figures->start_us = json_get_u64(summary, "start_us");
    figures->elapsed_ns = json_get_u64(summary, "elapsed_ns");
    figures->begun_ns = (int64_t)(monotonic_ns() - ago_us * NS_PER_US - figures->elapsed_ns);
    figures->run = json_get_u64(summary, "run");
    figures->owner = owner_restore(summary);
    figures->complete = json_get_bool(summary, "complete");
    const json_t *usage = json_object_get(summary, "usage");
    const struct measurement_table *table = &collectors.table;
    figures->measured = (struct measured_now){
        measured_read(table, summary),
        measurements_read_names(table, json_object_get(summary, "measured_at_least")),
        measurements_read_names(table, json_object_get(summary, "measured_estimates"))};
    figures->usage_exact = json_get_bool(usage, "exact");
    figures->missed_cpu_ns = json_get_u64(summary, "missed_cpu_ns");
    figures->waiting_ns = json_get_u64(summary, "waiting_ns");
    figures->suspended_ns = json_get_u64(summary, "suspended_ns");
    figures->has_times = usage && json_is_integer(json_object_get(summary, "waiting_ns"));
    const json_t *allocated = json_object_get(summary, "allocated");
    figures->nodes = (uint32_t)json_get_u64(allocated, "nodes");
    figures->cpus = (uint32_t)json_get_u64(allocated, "cpus");
    figures->cpus_given = figures->cpus > 0 || json_get_bool(summary, "confined");
    if (figures->cpus == 0 && cpuset_parse(json_get_text(summary, "cpus"), &cpus) == 0)
        figures->cpus = (uint32_t)cpuset_count(&cpus);
    return figures;
}

struct figures *figures_ref(struct figures *figures)
{
    figures->references++;
    return figures;
}

void figures_unref(struct figures *figures)
{
    if (--figures->references > 0)
        return;
    cached_plan_unref(figures->cached_plan);
    free(figures);
}

void node_marks_free(struct node_marks *marks)
{
    free(marks->totals);
    *marks = (struct node_marks){0};
}
