/* A list of events on the first line, and then a site's file of sets. The list is planned on the
 * modelled machine. */
#include "daemon/source/plan_cache.h"
#include "tests/fuzz/model.h"
#include "tests/fuzz/targets.h"

#define AUTO_LIST CLEANUP(event_list_free)

void expect_restorable(const char *text, enum event_mode mode, struct event_list *list)
{
    AUTO_SETS struct sets *sets = NULL;
    AUTO_LIST struct event_list again = {0};
    struct error error;
    json_auto_t *saved = json_text(buffer_text(&list->definitions)), *names = json_text(text);
    if (sets_restore(json_string_value(saved), &sets, &error) < 0 ||
        event_list_parse(json_string_value(names), mode, sets, &again, &error) < 0)
        fuzz_fail("%s, in what was saved: %s", error.text, buffer_text(&list->definitions));
    expect(again.n == list->n && again.n_metrics == list->n_metrics);
    for (size_t e = 0; e < list->n; e++)
        expect(streq(again.events[e].name, list->events[e].name) &&
               event_code_equal(&again.events[e].code, &list->events[e].code));
    for (size_t m = 0; m < list->n_metrics; m++)
        expect(streq(again.metrics[m].name, list->metrics[m].name) &&
               formula_equal(&again.metrics[m].formula, &list->metrics[m].formula));
}

static void check_list(const struct event_list *list)
{
    expect(list->n > 0 && list->n <= EVENTS_MAX && list->n_metrics <= METRICS_MAX);
    json_auto_t *keys = json_object();
    for (const struct event *event = list->events; event < list->events + list->n; event++)
        expect(*event->name && json_object_set(keys, event->name, json_null()) == 0);
    expect(json_object_size(keys) == list->n);
    for (size_t m = 0; m < list->n_metrics; m++)
        FORMULA_FOREACH_INPUT(step, &list->metrics[m].formula)
            expect(step->input < list->n);
}

static void check_cached_plan(const struct plan_key *key, struct sets *sets)
{
    static struct machine machine;
    static bool probed;
    if (!probed)
        probe_machine(&machine);
    probed = true;
    struct cached_plan_setup setup = {{.machine = &machine, .budget = BUDGET_DEFAULT}, sets};
    struct cached_plan *cached_plan;
    struct error error = {0};
    if (!accepted(cached_plan_make(&setup, key, &cached_plan, &error), &error))
        return;
    AUTO_BUFFER struct buffer header = {0};
    buffer_add_text(&header, "{\"type\":\"header\"");
    cached_plan_describe(cached_plan, true, &header);
    buffer_add_text(&header, "}\n");
    fuzz_trace(header.data, header.size);
    json_auto_t *described = expect_json(header.data, header.size);
    expect(json_array_size(json_object_get(described, "events")) == cached_plan->plan.list.n);
    cached_plan_unref(cached_plan);
    expect(script_open_counters() == 0);
}

static void run(char *text, size_t size)
{
    static struct sets *shipped;
    struct error error = {0};
    model_begin();
    expect(shipped || sets_load(NULL, &shipped, &error) == 0);
    char *file = text;
    const char *end = text + size;
    next_line(&file, end, &(size_t){0});
    AUTO_SETS struct sets *sets = NULL;
    if (file >= end)
        sets = sets_ref(shipped);
    else if (!accepted(sets_restore("", &sets, &error)
                     ?: set_file_parse(sets, file, (size_t)(end - file), "site.sets", true, &error)
                     ?: event_sets_check(sets, NULL, &error), &error))
        return;

    struct plan_key key = {text, size % 2 ? MODE_USER : MODE_ALL,
                           size % 3 ? REACH_SYSTEM : REACH_PROCESS, false};
    AUTO_LIST struct event_list list = {0};
    if (!accepted(event_list_parse(text, key.mode, sets, &list, &error), &error))
        return;
    check_list(&list);
    expect_restorable(text, key.mode, &list);
    check_cached_plan(&key, sets);
}

const struct target target_events = {"events", run, false};
