#include "client/report/array.h"

#include "client/report/figures.h"
#include "client/report/gpus.h"
#include "client/report/memory.h"
#include "client/report/suggest.h"
#include "util/clock.h"

#define WORST_MAX 10
#define HOUR_NS (3600.0 * NS_PER_S)
#define GIB (1024.0 * 1024 * 1024)

enum resource {
    RESOURCE_CPU,
    RESOURCE_MEMORY,
    RESOURCE_GPU,
    RESOURCES
};

struct hours {
    double given, used;
    bool at_least, estimate; /* of those that are used */
    size_t unknown;          /* the nodes that are left out of both */
};

struct array {
    json_t *report;
    json_t *elements, *states, *findings; /* the last by name */
    struct hours hours[RESOURCES];
    double unused_ns; /* by the element that is being added */
    struct shared_request request;
    bool all_known;
    uint64_t n, n_reported, n_running, n_unreported, n_incomplete;
};

struct array *array_begin(const char *job, bool heterogeneous, bool all_known)
{
    struct array *array = malloc(sizeof(*array));
    *array =
        (struct array){json_pack("{s:s, s:o}", "type", heterogeneous ? "heterogeneous" : "array",
                                 "job", json_text(job)),
                       json_array(), json_object(), json_object(), .all_known = all_known};
    shared_request_begin(&array->request);
    return array;
}

void array_free(struct array *array)
{
    json_decref(array->report);
    json_decref(array->elements);
    json_decref(array->states);
    json_decref(array->findings);
    free(array);
}

static void hours_add(struct hours *hours, double given_ns, double used_ns, bool low, bool estimate)
{
    if (!isfinite(given_ns + used_ns)) {
        hours->unknown++;
        return;
    }
    hours->given += given_ns / HOUR_NS;
    hours->used += used_ns / HOUR_NS;
    hours->at_least |= low;
    hours->estimate |= estimate;
}

void array_add_hours(struct array *array, const struct nodes *nodes)
{
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        double given_ns = node->assumed ? NAN : node->given * node->active_ns;
        hours_add(&array->hours[RESOURCE_CPU], given_ns, node->cpu_ns, node_use_is_low(node),
                  false);
        array->unused_ns += known_or_zero(given_ns - node->cpu_ns);
        struct node_memory memory = node_memory(nodes, node);
        double limit = node_memory_is_given(&memory) ? memory.limit.value : NAN;
        hours_add(&array->hours[RESOURCE_MEMORY], limit / GIB * node->active_ns,
                  memory.needed.value / GIB * node->active_ns, memory.needed.at_least,
                  memory.needed.estimate);
        struct node_gpus gpus;
        node_gpus(node, &gpus);
        for (const struct gpu *gpu = gpus.items; gpu < gpus.items + gpus.n; gpu++)
            if (gpu->given)
                hours_add(&array->hours[RESOURCE_GPU], gpu->watched_ns,
                          gpu->shares[SHARE_USE] * gpu->use_ns, gpu->use_ns < gpu->watched_ns,
                          gpu->use_estimate);
    }
}

static json_t *name_of(const char *id, const json_t *facts, const json_t *report)
{
    const json_t *labels = json_object_get(report, "labels");
    const char *array = json_get_string(labels, "array_job");
    uint64_t own, leader;
    if (json_get_string(facts, "shown"))
        return json_text(json_get_text(facts, "shown"));
    if (array)
        return json_sprintf("%.20s_%.20s", array, json_get_text(labels, "array_task"));
    if (parse_count(json_get_text(labels, "het_leader"), &leader) == 0 &&
        parse_count(id, &own) == 0)
        return json_sprintf("%ju+%ju", (uintmax_t)leader, (uintmax_t)(own - leader));
    return json_text(id);
}

static void count(json_t *counts, const char *key, uint64_t n)
{
    json_object_set_new(counts, key, json_u64(json_get_u64(counts, key) + n));
}

/* Returns a new list of their names. Each finding keeps the words of the first that had it. */
static json_t *count_findings(struct array *array, const json_t *report, json_t *element)
{
    json_t *names = json_array(), *finding;
    size_t i;
    json_array_foreach(json_object_get(report, "findings"), i, finding) {
        const char *name = json_get_text(finding, "finding");
        json_t *known = json_object_get(array->findings, name);
        if (!known) {
            json_object_set_new(array->findings, name, known = json_deep_copy(finding));
            json_object_set(known, "example", element);
        }
        count(known, "elements", 1);
        json_array_append(names, json_object_get(known, "finding"));
    }
    return names;
}

static void share_facts(json_t *whole, const json_t *own)
{
    static const char *const keys[] = {"name", "owner", "cluster", "account", "partition"};
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
        json_t *value = json_object_get(own, keys[i]);
        if (!json_object_get(whole, keys[i]) && !json_is_null(value))
            json_object_set(whole, keys[i], value);
    }
}

const json_t *array_add_element(struct array *array, const char *id, const json_t *facts,
                                const json_t *report)
{
    const char *state = json_get_string(facts, "state") ?: json_get_string(report, "outcome")
                            ?: json_get_string(report, "state") ?: "unknown";
    /* Those that wait together have one id. */
    uint64_t n = json_get_u64(json_object_get(facts, "array"), "pending") ?: 1;
    bool running = streq(state, "running");
    bool started = !streq(state, "pending") && (!facts || json_get_u64(facts, "start_us") > 0);
    array->n += n;
    array->n_reported += report != NULL;
    array->n_running += !report && running;
    array->n_unreported += !report && !running && started;
    array->n_incomplete += report && !json_get_bool(report, "complete");
    if (report || started)
        shared_request_add(&array->request, report);
    count(array->states, state, n);
    share_facts(array->report, facts);
    share_facts(array->report, report);

    json_t *name = name_of(id, facts, report);
    json_t *code = json_object_get(report, "exit_code");
    code = json_is_integer(code) ? code : json_object_get(facts, "exit_code");
    json_t *element = json_pack("{s:o, s:o, s:s, s:O?, s:b}", "element", name, "job", json_text(id),
                                "state", state, "exit_code", code, "reported", report != NULL);
    json_array_append_new(array->elements, element);
    const json_t *cpu = json_object_get(report, "cpu"), *memory = json_object_get(report, "memory");
    if (report)
        json_object_update_new(
            element, json_pack("{s:O, s:O?, s:O, s:o, s:O, s:O, s:O, s:o, s:O}", "elapsed_ns",
                               json_object_get(report, "elapsed_ns"), "cpu_use",
                               json_get_bool(cpu, "assumed") ? NULL : json_object_get(cpu, "use"),
                               "cpu_use_at_least", json_object_get(cpu, "use_at_least"),
                               "unused_cpu_ns", json_count(MAX(array->unused_ns, 0)),
                               "memory_bytes", json_object_get(memory, "needed_bytes"),
                               "memory_bytes_at_least", json_object_get(memory, "needed_at_least"),
                               "memory_bytes_estimate", json_object_get(memory, "needed_estimate"),
                               "findings", count_findings(array, report, name), "complete",
                               json_object_get(report, "complete")));
    array->unused_ns = 0;
    return element;
}

static int by_value(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Of the elements that have the figure. */
static json_t *describe_spread(const struct array *array, const char *key)
{
    AUTO_FREE double *values = array_new(json_array_size(array->elements), sizeof(double));
    struct label bound = label_printf("%s_at_least", key), doubt = label_printf("%s_estimate", key);
    size_t i, n = 0;
    bool low = false, estimate = false;
    const json_t *element;
    json_array_foreach(array->elements, i, element) {
        values[n] = json_get_figure(element, key);
        if (isnan(values[n]))
            continue;
        low |= json_get_bool(element, bound.text);
        estimate |= json_get_bool(element, doubt.text);
        n++;
    }
    if (n == 0)
        return json_null();
    qsort(values, n, sizeof(double), by_value);
    double three[] = {values[0], (values[(n - 1) / 2] + values[n / 2]) / 2, values[n - 1]};
    json_t *spread = json_pack("{s:o, s:b, s:b}", "elements", json_u64(n), "at_least", low,
                               "estimate", estimate);
    static const char *const names[] = {"least", "median", "most"};
    for (i = 0; i < ARRAY_SIZE(names); i++)
        json_object_set_new(spread, names[i],
                            streq(key, "cpu_use") ? json_figure(three[i]) : json_count(three[i]));
    return spread;
}

static json_t *describe_hours(const struct hours *hours)
{
    if (hours->given <= 0)
        return json_null();
    return json_pack("{s:o, s:o, s:b, s:b, s:o}", "given", json_figure(hours->given), "used",
                     json_figure(hours->used), "at_least", hours->at_least, "estimate",
                     hours->estimate, "left_out", json_u64(hours->unknown));
}

static bool has_failed(const json_t *element)
{
    static const char *const failures[] = {"failed", "timeout", "out-of-memory", "node-fail"};
    for (size_t i = 0; i < ARRAY_SIZE(failures); i++)
        if (streq(json_get_text(element, "state"), failures[i]))
            return true;
    return false;
}

/* A failure is worst, then a finding, and then more CPU time left unused. */
static bool is_worse(const json_t *a, const json_t *b)
{
    bool x = json_array_size(json_object_get(a, "findings")) > 0;
    bool y = json_array_size(json_object_get(b, "findings")) > 0;
    int order = has_failed(a) - has_failed(b) ?: x - y;
    return order ? order > 0 : json_get_u64(a, "unused_cpu_ns") > json_get_u64(b, "unused_cpu_ns");
}

static json_t *describe_worst(const struct array *array)
{
    json_t *worst = json_array(), *element;
    size_t i;
    json_array_foreach(array->elements, i, element) {
        if (!json_get_bool(element, "reported") && !has_failed(element))
            continue;
        size_t place = json_array_size(worst);
        while (place > 0 && is_worse(element, json_array_get(worst, place - 1)))
            place--;
        json_array_insert(worst, place, element);
        json_array_remove(worst, WORST_MAX);
    }
    return worst;
}

/* The commonest first. */
static json_t *describe_findings(const struct array *array)
{
    json_t *sorted = json_array(), *finding;
    const char *name;
    json_object_foreach(array->findings, name, finding) {
        size_t place = json_array_size(sorted);
        while (place > 0 && json_get_u64(finding, "elements") >
                                json_get_u64(json_array_get(sorted, place - 1), "elements"))
            place--;
        json_array_insert(sorted, place, finding);
    }
    return sorted;
}

static void note_count(json_t *notes, const char *before, uint64_t n, const char *noun,
                       const char *after)
{
    if (n > 0)
        json_array_append_new(notes,
                              json_sprintf("%s %s%s.", before, label_many(n, noun).text, after));
}

json_t *array_report(struct array *array, const struct origin *origin)
{
    const char *noun = array_noun(array->report);
    json_t *report = json_copy(array->report), *notes = json_array();
    if (!array->all_known)
        json_array_append_new(
            notes, json_sprintf("Slurm's accounting did not say which %ss the job has, so it may "
                                "have more.",
                                noun));
    note_count(notes, "The figures leave out", array->n_running, noun, " still running");
    note_count(notes, "The figures leave out", array->n_unreported, noun,
               " that no node has reported");
    note_count(notes, "The data are incomplete for", array->n_incomplete, noun, "");
    bool complete = array->all_known && origin->n_passed_over == 0 &&
                    array->n_running + array->n_unreported + array->n_incomplete == 0;
    json_object_update_new(
        report,
        json_pack("{s:o, s:o, s:O, s:{s:o, s:o, s:o}, s:{s:o, s:o, s:o}, s:o, s:o, s:O, s:b, s:o}",
                  "expected", array->all_known ? json_u64(array->n) : json_null(), "reported",
                  json_u64(array->n_reported), "states", array->states, "spread", "elapsed_ns",
                  describe_spread(array, "elapsed_ns"), "cpu_use",
                  describe_spread(array, "cpu_use"), "memory_bytes",
                  describe_spread(array, "memory_bytes"), "hours", "cpu",
                  describe_hours(&array->hours[RESOURCE_CPU]), "memory_gib",
                  describe_hours(&array->hours[RESOURCE_MEMORY]), "gpu",
                  describe_hours(&array->hours[RESOURCE_GPU]), "findings", describe_findings(array),
                  "worst", describe_worst(array), "elements", array->elements, "complete", complete,
                  "notes", notes));
    origin_describe(origin, report, notes);
    /* A heterogeneous job's components each have a request of their own. */
    json_object_set_new(report, "suggest", json_null());
    if (!complete)
        array->request.request.why = array->request.request.why ?: "its data are incomplete";
    if (streq(json_get_text(report, "type"), "array"))
        shared_request_finish(&array->request, report,
                              (double[]){array->hours[RESOURCE_CPU].given,
                                         array->hours[RESOURCE_MEMORY].given,
                                         array->hours[RESOURCE_GPU].given});
    return report;
}
