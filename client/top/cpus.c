#include "client/top/cpus.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

void top_cpus_free(struct top_cpus *cpus)
{
    top_rows_free(&cpus->rows);
    json_decref(TAKE(cpus->sums));
    json_decref(TAKE(cpus->times));
}

json_t *top_cpu_times(void)
{
    enum {
        USER,
        NICE,
        SYSTEM,
        IDLE,
        IOWAIT,
        IRQ,
        SOFTIRQ,
        STEAL,
        FIELDS
    };
    FILE *file = fopen("/proc/stat", "re");
    if (!file)
        return NULL;
    json_t *times = json_object();
    for (char line[512]; fgets(line, sizeof(line), file) && skip_prefix(line, "cpu");) {
        char *name = line + strlen("cpu"), *at = strchr(name, ' ');
        if (!at || !isdigit((unsigned char)*name))
            continue;
        *at++ = '\0';
        uint64_t busy = 0, idle = 0, total = 0;
        for (int field = USER; field < FIELDS; field++) {
            uint64_t ticks = strtoull(at, &at, 10);
            total += ticks;
            idle += field == IDLE || field == IOWAIT ? ticks : 0;
            busy += field == IDLE || field == IOWAIT || field == STEAL ? 0 : ticks;
        }
        json_object_set_new(
            times, name, json_pack("[o, o, o]", json_u64(busy), json_u64(total), json_u64(idle)));
    }
    fclose(file);
    return times;
}

static void add_sample(json_t *sum, const json_t *sample)
{
    json_object_set_new(sum, "dt_ns",
                        json_u64(json_get_u64(sum, "dt_ns") + json_get_u64(sample, "dt_ns")));
    json_t *counts = json_object_get(sum, "counts"), *count;
    const char *event;
    json_object_foreach(json_object_get(sample, "counts"), event, count) {
        bool unknown = json_is_null(count) || json_is_null(json_object_get(counts, event));
        uint64_t total = json_get_u64(counts, event) + (uint64_t)json_integer_value(count);
        json_object_set_new(counts, event, unknown ? json_null() : json_u64(total));
    }
    json_object_update(json_object_get(sum, "coverage"), json_object_get(sample, "coverage"));
}

void top_cpus_take(struct top_cpus *cpus, const json_t *record)
{
    const char *type = json_get_text(record, "type");
    if (streq(type, "header")) {
        json_decref(cpus->times);
        cpus->times = top_cpu_times();
        json_object_clear(cpus->sums);
    }
    if (!streq(type, "sample") || !json_object_get(record, "cpu"))
        return;
    char name[24];
    snprintf(name, sizeof(name), "%ju", (uintmax_t)json_get_u64(record, "cpu"));
    cpus->sums = cpus->sums ?: json_object();
    if (!json_object_get(cpus->sums, name))
        json_object_set_new(cpus->sums, name, json_pack("{s:{}, s:{}}", "counts", "coverage"));
    add_sample(json_object_get(cpus->sums, name), record);
}

static double busy_share(const json_t *before, const json_t *after)
{
    int64_t busy = json_at(after, 0) - json_at(before, 0);
    int64_t total = json_at(after, 1) - json_at(before, 1);
    return before && after && total > 0 && busy >= 0 ? MIN((double)busy / (double)total, 1) : NAN;
}

/* Unless it is there. */
static void add_row(struct top_rows *rows, const char *name, size_t guess)
{
    for (size_t i = 0; i < rows->n; i++)
        if (streq(rows->items[(guess + i) % rows->n].job.name, name))
            return;
    rows->items = reallocarray(rows->items, rows->n + 1, sizeof(*rows->items));
    rows->items[rows->n++] = (struct top_row){
        .job = {strdup(name), strdup(name), .state = strdup("")},
        .user = "",
        .figures[BY_GIVEN].value = 1,
    };
}

/* An event that has once been counted keeps its column. */
static void take_counts(struct top_job *cpu, const json_t *sum)
{
    json_t *counts = json_object_get(sum, "counts"), *count;
    const char *name;
    json_object_foreach(counts, name, count) {
        if (!json_is_integer(count) || top_job_event(cpu, name))
            continue;
        cpu->events = reallocarray(cpu->events, cpu->n_events + 1, sizeof(*cpu->events));
        cpu->events[cpu->n_events++] = (struct top_event){.name = strdup(name)};
    }
    for (size_t i = 0; i < cpu->n_events; i++) {
        struct top_event *event = &cpu->events[i];
        count = json_object_get(counts, event->name);
        event->count = json_is_integer(count) ? (uint64_t)json_integer_value(count) : NOT_WHOLE;
        event->estimate = json_object_get(json_object_get(sum, "coverage"), event->name);
    }
}

void top_cpus_update(struct top_cpus *cpus)
{
    if (json_object_size(cpus->sums) == 0)
        return;
    json_auto_t *before = cpus->times, *sums = TAKE(cpus->sums);
    cpus->times = top_cpu_times();
    const char *name;
    json_t *sum;
    size_t i = 0;
    json_object_foreach(sums, name, sum)
        add_row(&cpus->rows, name, i++);
    for (struct top_row *row = cpus->rows.items; row < cpus->rows.items + cpus->rows.n; row++) {
        name = row->job.name;
        sum = json_object_get(sums, name);
        take_counts(&row->job, sum);
        row->stale = false;
        top_row_advance(
            row, json_get_u64(sum, "dt_ns"),
            busy_share(json_object_get(before, name), json_object_get(cpus->times, name)));
    }
}
