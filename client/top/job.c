#include "client/top/job.h"

#include <math.h>

#include "record/parse.h"

/* TOP_MEASUREMENTS if it is none of them. */
static enum top_measurement measurement_named(struct span name)
{
#define IS(literal) span_equal(name, SPAN(literal))
    return IS("memory.needed_bytes") ? TOP_MEMORY
           : IS("io.read_bytes")     ? TOP_READ
           : IS("io.write_bytes")    ? TOP_WRITE
           : IS("gpu.busy_ns")       ? TOP_GPU_BUSY
           : IS("gpu.given_ns")      ? TOP_GPU_GIVEN
           : IS("io.blocked_ns")     ? TOP_BLOCKED
           : IS("time.mpi_ns")       ? TOP_MPI
           : IS("time.openmp_ns")    ? TOP_OPENMP
           : IS("time.stalled_ns")   ? TOP_STALLED
                                     : TOP_MEASUREMENTS;
#undef IS
}

/* A new text, which is empty if the value is no string. */
static char *text_of(struct span value)
{
    struct span text = span_unquote(value);
    if (text.text && !memchr(text.text, '\\', text.size))
        return strndup(text.text, text.size);
    json_auto_t *string = span_json(value);
    return strdup(json_string_value(string) ?: "");
}

static char *key_of(const struct member *member)
{
    return text_of((struct span){member->key.text - 1, member->key.size + 2});
}

/* 0 if the object has no such number. */
static uint64_t number_in(struct span object, struct span key)
{
    uint64_t number;
    return span_u64(scan_member(object.text, key), &number) ? number : 0;
}

/* Every stretch up to a quote is tried as a name, since only a name can be taken for one. */
static unsigned read_names(struct span list)
{
    unsigned bits = 0;
    const char *end = list.text + list.size, *quote;
    for (const char *at = list.text; (quote = memchr(at, '"', (size_t)(end - at))); at = quote + 1)
        bits |= 1U << measurement_named((struct span){at, (size_t)(quote - at)});
    return bits;
}

static void read_measured(const struct member *measured, struct top_look *look)
{
    INNER_FOREACH(m, measured) {
        enum top_measurement which = measurement_named(m->key);
        if (which != TOP_MEASUREMENTS && m->number != NOT_WHOLE)
            look->values[which] = (double)m->number;
    }
}

static void read_labels(const struct member *labels, struct buffer *out)
{
    INNER_FOREACH(m, labels) {
        AUTO_FREE char *key = key_of(m);
        AUTO_FREE char *value = text_of(m->value);
        buffer_add(out, key, strlen(key) + 1);
        buffer_add(out, value, strlen(value) + 1);
    }
}

static void read_events(const struct member *totals, const struct member *doubts,
                        struct top_job *job)
{
    job->events = array_new(totals->n_inner, sizeof(*job->events));
    job->n_events = totals->n_inner;
    for (size_t i = 0; i < job->n_events; i++)
        job->events[i] = (struct top_event){key_of(&totals[1 + i]), .total = totals[1 + i].number};
    INNER_FOREACH(m, doubts) {
        AUTO_FREE char *name = key_of(m);
        struct top_event *event = top_job_event(job, name);
        if (!event)
            continue;
        event->doubted = true;
        event->holes = number_in(m->value, SPAN("holes"));
        event->off_ns = number_in(m->value, SPAN("off_ns"));
    }
}

/* As usage_cpus_given() has it. */
static void read_cpus(struct span list, struct span allocated, struct span confined,
                      struct top_job *job)
{
    job->n_cpus = allocated.text ? number_in(allocated, SPAN("cpus")) : 0;
    if (job->n_cpus > 0)
        return;
    AUTO_FREE char *text = text_of(list);
    struct cpuset cpus;
    job->n_cpus = cpuset_parse(text, &cpus) < 0 ? 0 : cpuset_count(&cpus);
    job->whole_node = confined.text && (*confined.text != 't' || job->n_cpus == 0);
}

void top_job_read(const struct scan *scan, struct top_job *job)
{
    static const struct member none[1];
    const struct member *totals = none, *doubts = none;
    struct span name = {0}, watch = {0}, state = {0}, cpus = {0}, allocated = {0}, confined = {0};
    *job = (struct top_job){.owner = NOT_WHOLE, .cpu_ns = NOT_WHOLE};
    for (size_t i = 0; i < TOP_MEASUREMENTS; i++)
        job->look.values[i] = NAN;
#define IS(name) span_equal(m->key, SPAN(name))
    MEMBER_FOREACH(m, scan) {
        if (IS("job"))
            name = m->value;
        else if (IS("watch"))
            watch = m->value;
        else if (IS("state"))
            state = m->value;
        else if (IS("labels"))
            read_labels(m, &job->labels);
        else if (IS("owner"))
            job->owner = m->number;
        else if (IS("cpus"))
            cpus = m->value;
        else if (IS("allocated"))
            allocated = m->value;
        else if (IS("confined"))
            confined = m->value;
        else if (IS("incomplete"))
            job->incomplete = true;
        else if (IS("uncounted"))
            job->uncounted = *m->value.text == 't';
        else if (IS("elapsed_ns"))
            job->elapsed_ns = or_zero(m->number);
        else if (IS("waiting_ns"))
            job->waiting_ns = or_zero(m->number);
        else if (IS("suspended_ns"))
            job->suspended_ns = or_zero(m->number);
        else if (IS("missed_cpu_ns"))
            job->missed_cpu_ns = or_zero(m->number);
        else if (IS("cpu_ns"))
            job->cpu_ns = m->number;
        else if (IS("totals"))
            totals = m;
        else if (IS("doubts"))
            doubts = m;
        else if (IS("measured_ns"))
            job->look.ns = or_zero(m->number);
        else if (IS("measured"))
            read_measured(m, &job->look);
        else if (IS("measured_estimates"))
            job->estimates = read_names(m->value);
        else if (IS("measured_at_least"))
            job->at_least = read_names(m->value);
    }
#undef IS
    job->name = text_of(name);
    job->watch = text_of(watch);
    job->state = text_of(state);
    read_cpus(cpus, allocated, confined, job);
    read_events(totals, doubts, job);
}

void top_job_free(struct top_job *job)
{
    free(job->name);
    free(job->watch);
    free(job->state);
    buffer_free(&job->labels);
    for (size_t i = 0; i < job->n_events; i++)
        free(job->events[i].name);
    free(job->events);
}

struct top_event *top_job_event(const struct top_job *job, const char *name)
{
    for (size_t i = 0; i < job->n_events; i++)
        if (streq(job->events[i].name, name))
            return &job->events[i];
    return NULL;
}
