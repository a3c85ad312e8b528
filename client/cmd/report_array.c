/* hpcctl report, of an array. Its elements are read in batches, each by several threads, since most
 * of the time goes to waiting for a shared file system and to making each one's own report. */
#include <pthread.h>
#include <stdatomic.h>

#include "client/cmd/report_show.h"
#include "client/report/array.h"
#include "client/report/listing.h"
#include "client/report/page.h"
#include "client/report/screen.h"
#include "util/clock.h"

#define READERS 8
#define BATCH_NODES 64
#define PROGRESS_EVERY_NS (500 * NS_PER_MS)

struct element {
    struct gathered gathered;
    bool settled;
    struct nodes nodes; /* of its last run */
    json_t *report;
};

struct elements {
    const struct showing *showing;
    struct sources *sources;
    struct array *array;
    struct origin origin;
    struct listing listing;
    struct output output;
    size_t n_reported;

    struct reader {
        struct elements *elements;
        struct archive_reader archive;
        json_t *parsed;
        pthread_t thread;
    } readers[READERS];
    struct element *batch;
    size_t first, n; /* the batch, among the ids */
    atomic_size_t next;
};

static void elements_free(struct elements *elements)
{
    array_free(elements->array);
    origin_free(&elements->origin);
    listing_free(&elements->listing);
    output_close(&elements->output);
    for (struct reader *reader = elements->readers; reader < elements->readers + READERS;
         reader++) {
        archive_reader_free(&reader->archive);
        archive_files_free(reader->archive.files);
        json_decref(reader->parsed);
    }
}

static void make_report(const struct elements *elements, struct element *element)
{
    const struct showing *showing = elements->showing;
    const struct runs *runs = &element->gathered.runs;
    if (runs->n == 0)
        return;
    nodes_make(&element->nodes, &runs->items[runs->n - 1], &runs->catalog,
               json_get_u64(showing->args->params, "given"));
    bool listed =
        elements->output.format == &format_csv || elements->output.format == &format_regions;
    element->report = (listed ? report_make : report_make_verdict)(
        &element->nodes, &showing->thresholds, &element->gathered.origin);
}

static void *read_elements(void *context)
{
    struct reader *reader = context;
    struct elements *elements = reader->elements;
    for (size_t i; (i = elements->next++) < elements->n;) {
        struct element *element = &elements->batch[i];
        element->gathered.runs.catalog.parsed = reader->parsed;
        element->settled = sources_begin(elements->sources, &reader->archive, elements->first + i,
                                         0, &element->gathered);
        if (element->settled)
            make_report(elements, element);
    }
    return NULL;
}

/* This thread is a reader too, so none need start. */
static void read_batch(struct elements *elements)
{
    size_t n = 1;
    elements->next = 0;
    while (n < MIN(elements->n, READERS) &&
           pthread_create(&elements->readers[n].thread, NULL, read_elements,
                          &elements->readers[n]) == 0)
        n++;
    read_elements(elements->readers);
    while (--n > 0)
        pthread_join(elements->readers[n].thread, NULL);
}

static void list_element(struct elements *elements, const json_t *kept, const json_t *report,
                         const struct catalog *catalog)
{
    json_auto_t *known =
        json_pack("{s:O, s:b, s:O}", "job", json_object_get(kept, "job"), "complete", false,
                  "exit_code", json_object_get(kept, "exit_code"));
    const char *state = json_get_text(kept, "state");
    bool ended = !streq(state, "running") && !streq(state, "pending") && !streq(state, "unknown");
    json_object_set_new(known, "state", json_string(ended ? "ended" : state));
    json_object_set_new(known, "outcome", ended ? json_string(state) : NULL);
    json_auto_t *row = listing_row(report ?: known);
    json_object_set(row, "element", json_object_get(kept, "element"));
    listing_add(&elements->listing, row, catalog);
}

static int add_element(struct elements *elements, struct element *element, struct error *error)
{
    struct sources *sources = elements->sources;
    struct gathered *gathered = &element->gathered;
    if (!element->settled) {
        int r = sources_finish(sources, gathered, error);
        if (r < 0)
            return r;
        make_report(elements, element);
    }
    if (gathered->denied && !element->report && elements->n_reported == 0)
        return sources_explain_absence(sources, gathered, error);
    origin_merge(&elements->origin, &gathered->origin);
    for (size_t run = 0; run + 1 < gathered->runs.n; run++) {
        CLEANUP(nodes_free) struct nodes earlier;
        nodes_make(&earlier, &gathered->runs.items[run], &gathered->runs.catalog,
                   json_get_u64(elements->showing->args->params, "given"));
        array_add_hours(elements->array, &earlier);
    }
    if (element->report)
        array_add_hours(elements->array, &element->nodes);
    elements->n_reported += element->report != NULL;
    const char *id = gathered->runs.job;
    const json_t *kept = array_add_element(elements->array, id,
                                           slurm_latest(sources->jobs.facts, id), element->report);
    if (elements->output.format == &format_csv)
        list_element(elements, kept, element->report, &gathered->runs.catalog);
    else if (elements->output.format == &format_regions && element->report)
        format_regions.record(&elements->output.renderer, element->report);
    return 0;
}

static int add_batch(struct elements *elements, struct error *error)
{
    const struct sources *sources = elements->sources;
    elements->n = 0;
    for (uint64_t nodes = 0; nodes < BATCH_NODES &&
                             elements->first + elements->n < json_array_size(sources->jobs.ids);) {
        const char *id = sources_id(sources, elements->first + elements->n++);
        nodes += json_get_u64(slurm_latest(sources->jobs.facts, id), "nodes") ?: 1;
    }
    AUTO_FREE struct element *batch = elements->batch = array_new(elements->n, sizeof(*batch));
    read_batch(elements);
    int r = 0;
    for (struct element *element = batch; element < batch + elements->n; element++) {
        r = r ?: add_element(elements, element, error);
        json_decref(element->report);
        nodes_free(&element->nodes);
        gathered_free(&element->gathered);
    }
    elements->first += elements->n;
    return r;
}

static int add_elements(struct elements *elements, struct error *error)
{
    struct archive_files *files = elements->sources->archive.files;
    for (size_t i = 0; i < READERS; i++)
        elements->readers[i] =
            (struct reader){elements, .archive.files = files ? archive_files_fork(files) : NULL,
                            .parsed = json_object()};
    size_t n = json_array_size(elements->sources->jobs.ids);
    uint64_t due_ns = isatty(STDERR_FILENO) ? monotonic_ns() + PROGRESS_EVERY_NS : UINT64_MAX;
    int r = 0, width = 0;
    while (r == 0 && elements->first < n) {
        if (monotonic_ns() >= due_ns) {
            width = fprintf(stderr, "reading job %zu of %zu\r", elements->first + 1, n);
            due_ns = monotonic_ns() + PROGRESS_EVERY_NS;
        }
        r = add_batch(elements, error);
    }
    if (width > 0)
        fprintf(stderr, "%*s\r", width, "");
    return r;
}

int report_show_array(const struct showing *showing, struct sources *sources, struct error *error)
{
    if (json_object_get(showing->args->params, "run") || sources->wanted.watch)
        return error_usage(error,
                           "job %.100s is made of several, and --run and --id are for one; "
                           "name that as squeue shows it, as in %.100s%s",
                           sources->job, sources->job, sources->jobs.is_array ? "_1" : "+1");
    CLEANUP(elements_free)
    struct elements elements = {
        showing, sources,
        .array = array_begin(sources->job, !sources->jobs.is_array, sources->all_known)};
    struct renderer *renderer = &elements.output.renderer;
    int r = showing_open(showing, &elements.output, error) ?: add_elements(&elements, error);
    if (r < 0)
        return r;
    if (!sources->archive.files)
        origin_note(&elements.origin, "This host knows of no archive; name one with --archive.");
    json_auto_t *report = array_report(elements.array, &elements.origin);
    const struct format *format = elements.output.format;
    if (showing_page(showing)) {
        struct layout *layout = page_open(&renderer->out);
        layout_array(layout, report, true);
        page_close(layout);
    } else if (format == &format_table) {
        struct layout *layout = screen_open(renderer);
        layout_array(layout, report, false);
        screen_close(layout);
    } else if (format == &format_json) {
        format_json.item(renderer, NULL, report);
    } else if (format == &format_csv) {
        listing_draw(&elements.listing, format, renderer);
    }
    return output_flush(&elements.output, error);
}
