#include "daemon/prometheus/page.h"

#include <stdio.h>

#include "daemon/prometheus/exposition.h"

/* How many entries one read looks at, though they have no sample in the family. */
#define VISITS_MAX 2048

struct page_entry {
    struct figures *figures;
    bool at_start;
};

struct family {
    const char *name;
    void (*add)(struct page *page, const struct page_entry *entry);
    enum base_unit unit; /* for add_totals() */
    const char *help;
};

struct page {
    struct buffer entries;
    struct label_keys labels;
    struct buffer text; /* made and not yet read */

    const struct family *family; /* that the text has reached */
    bool of_jobs;                /* which that family is */
    bool introduced;
    size_t next; /* entry */
    /* After the table of families comes one for each measurement. */
    struct family made;
    size_t row;
    char name[96];
};

static void add_label(struct buffer *out, const char *opening, const char *value)
{
    buffer_add_text(out, opening);
    exposition_add_quoted(out, value);
}

/* Of a job's sample, all before the labels that are the family's own and the closing brace. */
static struct buffer *open_sample(struct page *page, const struct figures *figures)
{
    struct buffer *out = &page->text;
    if (!page->introduced)
        exposition_add_family(out, page->family->name, page->family->help);
    page->introduced = true;
    buffer_add_text(out, page->family->name);
    if (figures->job) {
        add_label(out, "{jobid=", figures->job);
        buffer_add_text(out, ",run=\"");
        buffer_add_u64(out, figures->run);
        buffer_add_text(out, "\"");
    }
    return out;
}

/* All before the value. `event` may be NULL. */
static struct buffer *sample(struct page *page, const struct figures *figures, const char *event)
{
    struct buffer *out = open_sample(page, figures);
    if (event)
        add_label(out, figures->job ? ",event=" : "{event=", event);
    if (event || figures->job)
        buffer_add_text(out, "}");
    return out;
}

static void add_totals(struct page *page, const struct page_entry *entry)
{
    const struct figures *figures = entry->figures;
    for (const struct figure *f = figures->events; f < figures->events + figures->n; f++) {
        if (f->unit != page->family->unit || !(entry->at_start ? f->available : f->known))
            continue;
        struct buffer *out = sample(page, figures, f->event);
        uint64_t count = entry->at_start ? 0 : f->count;
        if (f->scale == 1)
            exposition_end_count(out, count);
        else if (f->scale == 1e-9)
            exposition_end_decimal(out, count, NS_PLACES);
        else
            exposition_end_real(out, (double)count * f->scale);
    }
}

static void add_coverage(struct page *page, const struct page_entry *entry)
{
    const struct figures *figures = entry->figures;
    for (const struct figure *f = figures->events; f < figures->events + figures->n; f++)
        if (f->known)
            exposition_end_decimal(sample(page, figures, f->event), f->coverage, COVERAGE_PLACES);
}

static void add_available(struct page *page, const struct page_entry *entry)
{
    const struct figures *figures = entry->figures;
    for (const struct figure *f = figures->events; f < figures->events + figures->n; f++)
        exposition_end_count(sample(page, figures, f->event), f->available);
}

static void add_time(struct page *page, const struct page_entry *entry, uint64_t ns)
{
    exposition_end_decimal(sample(page, entry->figures, NULL), entry->at_start ? 0 : ns, NS_PLACES);
}

static void add_elapsed(struct page *page, const struct page_entry *entry)
{
    bool counted = entry->at_start;
    for (size_t e = 0; e < entry->figures->n; e++)
        counted |= entry->figures->events[e].known;
    if (counted)
        add_time(page, entry, entry->figures->elapsed_ns);
}

static void add_start(struct page *page, const struct page_entry *entry)
{
    exposition_end_decimal(sample(page, entry->figures, NULL), entry->figures->start_us, US_PLACES);
}

static void add_info(struct page *page, const struct page_entry *entry)
{
    const struct figures *figures = entry->figures;
    struct buffer *out = open_sample(page, figures);
    if (figures->owner != NO_OWNER)
        buffer_printf(out, ",uid=\"%u\"", figures->owner);
    json_auto_t *labels =
        page->labels.n > 0 && *figures->labels ? json_loads(figures->labels, 0, NULL) : NULL;
    for (size_t i = 0; i < page->labels.n; i++) {
        const char *value = json_get_text(labels, page->labels.keys[i]);
        if (!*value)
            continue;
        buffer_add_text(out, ",label_");
        buffer_add_text(out, page->labels.keys[i]);
        add_label(out, "=", value);
    }
    buffer_add_text(out, "} 1\n");
}

static void add_running(struct page *page, const struct page_entry *entry)
{
    exposition_end_count(sample(page, entry->figures, NULL), entry->figures->running);
}

static void add_complete(struct page *page, const struct page_entry *entry)
{
    exposition_end_count(sample(page, entry->figures, NULL), entry->figures->complete);
}

static void add_cpus(struct page *page, const struct page_entry *entry)
{
    if (entry->figures->cpus > 0)
        exposition_end_count(sample(page, entry->figures, NULL), entry->figures->cpus);
}

static void add_cpus_given(struct page *page, const struct page_entry *entry)
{
    if (entry->figures->cpus > 0)
        exposition_end_count(sample(page, entry->figures, NULL), entry->figures->cpus_given);
}

static void add_nodes(struct page *page, const struct page_entry *entry)
{
    if (entry->figures->nodes > 0)
        exposition_end_count(sample(page, entry->figures, NULL), entry->figures->nodes);
}

static void add_waiting(struct page *page, const struct page_entry *entry)
{
    if (entry->figures->has_times)
        add_time(page, entry, entry->figures->waiting_ns);
}

static void add_suspended(struct page *page, const struct page_entry *entry)
{
    if (entry->figures->has_times)
        add_time(page, entry, entry->figures->suspended_ns);
}

static void add_missed(struct page *page, const struct page_entry *entry)
{
    if (entry->figures->missed_cpu_ns > 0)
        add_time(page, entry, entry->figures->missed_cpu_ns);
}

static void add_memory_exact(struct page *page, const struct page_entry *entry)
{
    bool at_least = !entry->figures->usage_exact;
    if (measured_get(&entry->figures->measured, "memory.peak_bytes", &(uint64_t){0}, &at_least))
        exposition_end_count(sample(page, entry->figures, NULL), !at_least);
}

static void add_inexact(struct page *page, const struct page_entry *entry)
{
    const struct measured_now *now = &entry->figures->measured;
    MASK_FOREACH(row, now->at_least | now->estimates)
        buffer_printf(open_sample(page, entry->figures), ",measurement=\"%s\",mark=\"%s\"} 1\n",
                      collectors.table.rows[row]->name,
                      now->estimates & ROW_BIT(row) ? "estimate" : "at-least");
}

/* A run that has ended has no level. */
static void add_measurement(struct page *page, const struct page_entry *entry)
{
    const struct measurement *measurement = collectors.table.rows[page->row];
    const struct measured *measured = &entry->figures->measured.measured;
    if (!(measured->known & ROW_BIT(page->row)) ||
        (measurement->kind == MEASUREMENT_LEVEL && !entry->figures->running))
        return;
    bool from_zero = entry->at_start && measurement->kind == MEASUREMENT_SUM;
    uint64_t value = from_zero ? 0 : measured->values[page->row];
    exposition_end_decimal(sample(page, entry->figures, NULL), value,
                           measurement_unit(measurement->name)->places);
}

#define JOB_PREFIX "hpcd_job_"

static const struct family families[] = {
    {"hpcd_node_start_time_seconds", add_start, .help = "When the node's counters started from 0."},
    {"hpcd_node_elapsed_seconds_total", add_elapsed, .help = "The time that those counters cover."},
    {"hpcd_node_complete", add_complete,
     .help = "0 if some of that time was neither counted nor estimated."},
    {"hpcd_node_events_total", add_totals, BASE_COUNT, "Events on all of the node's CPUs."},
    {"hpcd_node_event_seconds_total", add_totals, BASE_SECONDS, "Events that measure time."},
    {"hpcd_node_event_bytes_total", add_totals, BASE_BYTES, "Events that measure data."},
    {"hpcd_node_event_joules_total", add_totals, BASE_JOULES, "Events that measure energy."},
    {"hpcd_node_event_coverage_ratio", add_coverage,
     .help = "For how much of its latest ticks the event was counted. The rest is estimated."},
    {"hpcd_node_event_available", add_available, .help = "Whether the node can count the event."},

    {"hpcd_job_info", add_info, .help = "A run of a job on this node, with its owner and labels."},
    {"hpcd_job_running", add_running, .help = "1 while the run goes on, and then 0."},
    {"hpcd_job_complete", add_complete,
     .help = "0 if some of the run was neither counted nor estimated."},
    {"hpcd_job_start_time_seconds", add_start, .help = "When the run's counters started from 0."},
    {"hpcd_job_elapsed_seconds_total", add_elapsed, .help = "The time that those counters cover."},
    {"hpcd_job_waiting_seconds", add_waiting,
     .help = "The time before its first cgroup and after its last."},
    {"hpcd_job_suspended_seconds", add_suspended, .help = "The time in which it was frozen."},
    {"hpcd_job_missed_cpu_seconds", add_missed, .help = "CPU time that its counters missed."},
    {"hpcd_job_cpus", add_cpus,
     .help = "Its allocation on this node, or else the CPUs that it may run on."},
    {"hpcd_job_cpus_given", add_cpus_given,
     .help = "1 if those are an allocation or a cpuset, and 0 if merely the node's."},
    {"hpcd_job_allocated_nodes", add_nodes, .help = "The nodes that the scheduler gave the job."},
    {"hpcd_job_memory_peak_exact", add_memory_exact, .help = "0 if its peak is a lower bound."},
    {"hpcd_job_measurement_inexact", add_inexact,
     .help = "1 for each measurement that is a lower bound or an estimate."},
    {"hpcd_job_events_total", add_totals, BASE_COUNT, "Events in the run's cgroups."},
    {"hpcd_job_event_seconds_total", add_totals, BASE_SECONDS, "Events that measure time."},
    {"hpcd_job_event_bytes_total", add_totals, BASE_BYTES, "Events that measure data."},
    {"hpcd_job_event_joules_total", add_totals, BASE_JOULES, "Events that measure energy."},
    {"hpcd_job_event_coverage_ratio", add_coverage,
     .help = "For how much of the run the event was counted. The rest is estimated or missing."},
    {0},
};

static size_t count_entries(const struct page *page)
{
    return page->entries.size / sizeof(struct page_entry);
}

static const struct page_entry *entry_at(const struct page *page, size_t index)
{
    return (const struct page_entry *)page->entries.data + index;
}

struct page *page_new(struct buffer *preface, const struct label_keys *labels)
{
    struct page *page = malloc(sizeof(*page));
    *page = (struct page){.labels = *labels, .text = *preface, .family = families};
    *preface = (struct buffer){0};
    return page;
}

void page_free(struct page *page)
{
    if (!page)
        return;
    for (size_t i = 0; i < count_entries(page); i++)
        figures_unref(entry_at(page, i)->figures);
    buffer_free(&page->entries);
    buffer_free(&page->text);
    free(page);
}

void page_add(struct page *page, struct figures *figures, bool at_start)
{
    buffer_add(&page->entries, &(struct page_entry){figures, at_start}, sizeof(struct page_entry));
}

/* "cpu.user_ns" becomes hpcd_job_cpu_user_seconds_total. */
static const struct family *make_family(struct page *page, size_t row)
{
    page->made = (struct family){0};
    page->row = row;
    if (row == collectors.table.n)
        return &page->made;
    const struct measurement *measurement = collectors.table.rows[row];
    const struct measurement_unit *unit = measurement_unit(measurement->name);
    snprintf(page->name, sizeof(page->name), JOB_PREFIX "%.*s%s%s",
             (int)(strlen(measurement->name) - strlen(unit->ending)), measurement->name, unit->base,
             measurement->kind == MEASUREMENT_SUM ? "_total" : "");
    for (char *dot; (dot = strchr(page->name, '.'));)
        *dot = '_';
    page->made = (struct family){page->name, add_measurement, .help = measurement->title};
    return &page->made;
}

static void advance(struct page *page)
{
    if (page->next < count_entries(page)) {
        const struct page_entry *entry = entry_at(page, page->next++);
        if ((entry->figures->job != NULL) == page->of_jobs)
            page->family->add(page, entry);
        return;
    }
    if (page->family == &page->made)
        page->family = make_family(page, page->row + 1);
    else if (!(++page->family)->name)
        page->family = make_family(page, 0);
    page->of_jobs = page->family->name && skip_prefix(page->family->name, JOB_PREFIX);
    page->introduced = false;
    page->next = 0;
}

ssize_t page_read(struct page *page, char *out, size_t size)
{
    for (size_t i = 0; i < VISITS_MAX && page->family->name && page->text.size < size; i++)
        advance(page);
    size_t n = MIN(page->text.size, size);
    if (n == 0)
        return page->family->name ? 0 : -ENODATA;
    memcpy(out, page->text.data, n);
    buffer_consume(&page->text, n);
    return (ssize_t)n;
}
