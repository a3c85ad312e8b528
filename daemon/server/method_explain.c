/* events.explain: how a list would be counted, without counting it. */

#include "daemon/server/methods.h"
#include "pmu/table_metrics.h"

/* The worker owns all of it but the request and the reference to the sets. */
struct explaining {
    struct task task;
    struct request *request;
    struct counting counting;
    enum reach reach;
    unsigned allowed;
    struct cached_plan_setup setup;
    int result;
    json_t *reply;
    struct error error;
};

/* What the kernel says of an event, such as a breakpoint in it, is not for everybody to learn. */
static const char untried[] = "it was not tried";

/* `pmu` is NULL where the machine has none for it. */
static json_t *describe_code(const struct event *event, const struct event_code *code,
                             const struct pmu *pmu)
{
    struct cpuset cpus;
    bool placed = !event->unavailable && (pmu ? sysfs_cpus(pmu, &cpus) : sysfs_online(&cpus)) == 0;
    const char *name = pmu                             ? pmu->name
                       : *event->pmu                   ? event->pmu
                       : event->kind == EVENT_HARDWARE ? "cpu"
                                                       : event_kind_name(event->kind);
    uint32_t type = pmu && pmu->role == PMU_UNCORE ? pmu->type : code->type;
    return json_pack("{s:o, s:o*, s:o, s:o, s:o, s:s, s:o*}", "pmu", json_text(name), "type",
                     type == NO_TYPE ? NULL : json_u64(type), "config",
                     json_sprintf("0x%jx", (uintmax_t)code->config), "config1",
                     json_sprintf("0x%jx", (uintmax_t)code->config1), "config2",
                     json_sprintf("0x%jx", (uintmax_t)code->config2), "mode",
                     event_mode_name(code->mode), "cpus", placed ? json_cpuset(&cpus) : NULL);
}

static json_t *describe_encodings(const struct machine *machine, const struct plan *plan,
                                  size_t index)
{
    const struct event *event = &plan->list.events[index];
    json_t *list = json_array();
    for (const struct part *part = plan->parts; part < plan->parts + plan->n_parts; part++) {
        if (part->counter_of[index] < 0)
            continue;
        const struct event_code *code = &part->counters[part->counter_of[index]];
        const struct core *core = &machine->cores[part->core];
        for (size_t box = 0; box < part->boxes.n; box++)
            json_array_append_new(list, describe_code(event, code, &part->boxes.items[box]));
        if (event->kind == EVENT_HARDWARE)
            json_array_append_new(list, describe_code(event, code, &core->pmu));
        else if (!part_is_uncore(part) && json_array_size(list) == 0)
            json_array_append_new(list, describe_code(event, code, NULL));
    }
    if (event->unavailable && event->code.type != NO_TYPE)
        json_array_append_new(list, describe_code(event, &event->code, NULL));
    return list;
}

static json_t *describe_events(const struct explaining *explaining, const struct plan *plan)
{
    json_t *events = plan_describe_events(plan, true), *item;
    size_t i;
    json_array_foreach(events, i, item) {
        const struct event *event = &plan->list.events[i];
        json_t *encodings = describe_encodings(explaining->setup.plan.machine, plan, i);
        json_object_update_new(item, json_pack("{s:s, s:o}", "kind", event_kind_name(event->kind),
                                               "encodings", encodings));
        struct error why;
        if (event_permission_check(explaining->allowed, event, &why) == 0)
            continue;
        json_object_set_new(item, "denied", json_text(why.text));
        if (event->unavailable == untried)
            json_object_del(item, "unavailable");
        /* Their numbers come from a place that the caller may not read. */
        if (event->kind == EVENT_TRACEPOINT)
            json_array_clear(encodings);
    }
    return events;
}

static void add_table_fields(json_t *formula, const json_t *entries)
{
    static const char *const fields[][2] = {
        {"description", "BriefDescription"}, {"description", "PublicDescription"},
        {"groups", "MetricGroup"},           {"expression", "MetricExpr"},
        {"threshold", "MetricThreshold"},
    };
    const json_t *entry = table_metric_find(entries, json_get_text(formula, "name"));
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
        if (*json_get_text(entry, fields[i][1]))
            json_object_set(formula, fields[i][0], json_object_get(entry, fields[i][1]));
}

/* Each says what stands in its way, and one from the tables has what they say of it. */
static json_t *describe_formulas(const struct explaining *explaining, const struct plan *plan,
                                 const json_t *events)
{
    CLEANUP(tables_free) struct tables tables = {0};
    json_auto_t *entries = NULL;
    struct error ignored;
    json_t *formulas = plan_describe_formulas(plan), *formula;
    size_t i;
    json_array_foreach(formulas, i, formula) {
        const struct metric *metric = &plan->list.metrics[i];
        if (metric->from_tables &&
            (entries || table_metrics_read(&tables, &entries, &ignored) == 0))
            add_table_fields(formula, entries);
        json_t *why = NULL;
        FORMULA_FOREACH_INPUT(step, &metric->formula) {
            const json_t *event = json_array_get(events, step->input);
            const char *reason =
                json_get_string(event, "unavailable") ?: json_get_string(event, "denied");
            if (reason && !why)
                why = json_sprintf("it needs %s: %s", json_get_text(event, "name"), reason);
        }
        if (!why && metric->formula.whole_node && explaining->reach != REACH_SYSTEM)
            why = json_string("it holds only for a whole node; watch the system");
        if (why)
            json_object_set_new(formula, "unavailable", why);
    }
    return formulas;
}

/* What is no event may be a metric that was given without its prefix. */
static int parse(struct explaining *explaining, struct event_list *list)
{
    struct counting *counting = &explaining->counting;
    const struct sets *sets = explaining->setup.sets;
    const char *text = buffer_text(&counting->events);
    int r = event_list_parse(text, counting->mode, sets, list, &explaining->error);
    if (r == 0 || !formula_is_name(text))
        return r;
    AUTO_BUFFER struct buffer metric = {0};
    struct error ignored;
    buffer_printf(&metric, METRIC_PREFIX "%s", text);
    return event_list_parse(buffer_text(&metric), counting->mode, sets, list, &ignored) == 0 ? 0
                                                                                             : r;
}

static void explaining_run(struct task *task)
{
    struct explaining *explaining = CONTAINER_OF(task, struct explaining, task);
    const struct cached_plan_setup *setup = &explaining->setup;
    struct error *error = &explaining->error;
    struct event_list list;
    explaining->result = parse(explaining, &list);
    if (explaining->result < 0)
        return;
    for (struct event *event = list.events; event < list.events + list.n; event++)
        if (!event->unavailable && event_permission_check(explaining->allowed, event, error) < 0)
            event->unavailable = untried;
    CLEANUP(plan_free) struct plan plan = {0};
    explaining->result = plan_build(&plan, &list, explaining->reach, &setup->plan, error);
    if (explaining->result < 0)
        return;
    json_t *events = describe_events(explaining, &plan);
    explaining->reply =
        json_pack("{s:o, s:o*, s:o}", "cpu", json_text(setup->sets->cpu.text), "formulas",
                  describe_formulas(explaining, &plan, events), "events", events);
}

static void explaining_free(struct explaining *explaining)
{
    sets_unref(explaining->setup.sets);
    buffer_free(&explaining->counting.events);
    free(explaining);
}

static void explaining_done(struct task *task)
{
    struct explaining *explaining = CONTAINER_OF(task, struct explaining, task);
    if (explaining->result < 0)
        request_fail(explaining->request, &explaining->error);
    else
        request_reply(explaining->request, explaining->reply);
    explaining_free(explaining);
}

static int read_reach(const struct request *request, const json_t *params, enum reach *reach,
                      struct error *error)
{
    static const char *const names[] = {TARGET_KEYS};
    bool wide = request->user.admin && request->daemon->scheduler.plan_cache.machine.counts_cpus;
    const char *target = json_get_string(params, "target") ?: wide ? "system" : "pid";
    for (*reach = 0; *reach < ARRAY_SIZE(names); (*reach)++)
        if (streq(names[*reach], target))
            return 0;
    return error_set(error, ERROR_PARAMS, "the target must be pid, cgroup, job or system");
}

int method_events_explain(struct request *request, const json_t *params, struct error *error)
{
    struct daemon *daemon = request->daemon;
    struct explaining *explaining = malloc(sizeof(*explaining));
    *explaining = (struct explaining){
        .task = {.run = explaining_run, .done = explaining_done},
        .request = request,
        .allowed = policy_events(daemon->config, &request->user),
        .counting.mode = request->user.admin ? daemon_mode(daemon) : MODE_USER,
        .setup = daemon->scheduler.plan_cache.setup,
    };
    sets_ref(explaining->setup.sets);
    int r = read_reach(request, params, &explaining->reach, error)
                ?: params_counting(params, "", scheduler_online(&daemon->scheduler),
                                   &explaining->counting, error);
    if (r < 0)
        explaining_free(explaining);
    else
        worker_submit_for(daemon->scheduler.user_worker, &explaining->task, request->user.uid);
    return r;
}
