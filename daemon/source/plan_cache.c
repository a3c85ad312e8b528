#include "daemon/source/plan_cache.h"

#include "daemon/base/journal.h"
#include "daemon/source/scheduler.h"

struct cached_plan *cached_plan_ref(struct cached_plan *cached_plan)
{
    cached_plan->references++;
    return cached_plan;
}

static void unlist(struct cached_plan *cached_plan)
{
    if (cached_plan->listed)
        LIST_REMOVE(cached_plan, link);
    cached_plan->listed = false;
}

void cached_plan_unref(struct cached_plan *cached_plan)
{
    if (!cached_plan || --cached_plan->references > 0)
        return;
    unlist(cached_plan);
    record_schema_free(&cached_plan->schema);
    buffer_free(&cached_plan->description);
    plan_free(&cached_plan->plan);
    free((char *)cached_plan->key.text);
    free(cached_plan);
}

void cached_plan_describe(struct cached_plan *cached_plan, bool with_times, struct buffer *out)
{
    struct buffer *text =
        with_times && cached_plan->plan.has_times ? out : &cached_plan->description;
    if (text == out || text->size == 0) {
        json_auto_t *fields =
            json_pack("{s:o, s:o*}", "events", plan_describe_events(&cached_plan->plan, with_times),
                      "formulas", plan_describe_formulas(&cached_plan->plan));
        json_add_members(text, fields);
    }
    if (text != out)
        buffer_add(out, text->data, text->size);
}

void plan_cache_init(struct plan_cache *plan_cache)
{
    probe_machine(&plan_cache->machine);
    plan_cache->setup.plan = (struct plan_setup){&plan_cache->machine, BUDGET_DEFAULT, false};
}

static void unlist_all(struct plan_cache *plan_cache)
{
    struct cached_plan *cached_plan;
    LIST_FOREACH_SAFE(cached_plan, &plan_cache->list, link)
        unlist(cached_plan);
}

void plan_cache_configure(struct plan_cache *plan_cache, struct budget budget, struct sets *sets)
{
    sets_ref(sets);
    sets_unref(plan_cache->setup.sets);
    plan_cache->setup.sets = sets;
    plan_cache->setup.plan.budget = budget;
    unlist_all(plan_cache);
}

void plan_cache_follow_watchdog(struct scheduler *scheduler)
{
    struct plan_cache *plan_cache = &scheduler->plan_cache;
    struct machine *machine = &plan_cache->machine;
    if (!machine->has_pmu || machine->has_watchdog == sysfs_has_watchdog())
        return;
    /* Without a descriptor to spare the watchdog seems to be off, but then this fails too. */
    for (size_t i = 0; i < machine->n_cores; i++)
        if (core_measure_counters(&machine->cores[i]) < 0)
            return;
    machine->has_watchdog = !machine->has_watchdog;
    journal_info("the NMI watchdog is now %s", machine->has_watchdog ? "on" : "off");
    unlist_all(plan_cache);
    multiplexer_set_budget(&scheduler->multiplexer, scheduler->multiplexer.budget);
}

static void build_schema(struct record_schema *schema, const struct event_list *list)
{
    record_schema_init(schema, list->n + list->n_metrics);
    for (size_t i = 0; i < list->n; i++)
        record_schema_add(schema, list->events[i].name, list->events[i].scale);
    for (size_t i = 0; i < list->n_metrics; i++)
        record_schema_add_metric(schema, list->metrics[i].name, &list->metrics[i].formula);
}

/* The blocking part. It touches nothing shared. */
static int build(struct cached_plan *cached_plan, const struct cached_plan_setup *setup,
                 unsigned allowed, struct error *error)
{
    const struct plan_key *key = &cached_plan->key;
    struct plan_setup plan_setup = setup->plan;
    struct machine trusting = {0};
    if (key->retest) {
        memcpy(&trusting, plan_setup.machine, offsetof(struct machine, failed));
        plan_setup.machine = &trusting;
    }
    CLEANUP(event_list_free) struct event_list list = {0};
    int r = event_list_parse(key->text, key->mode, setup->sets, &list, error)
                ?: event_permission_check_list(allowed, &list, error)
                ?: (key->reach == REACH_JOB ? event_list_check_logged(&list, error) : 0)
                ?: plan_build(&cached_plan->plan, &list, key->reach, &plan_setup, error)
                ?: plan_check_useful(&cached_plan->plan, error);
    if (r == 0)
        build_schema(&cached_plan->schema, &cached_plan->plan.list);
    return r;
}

static bool key_equal(const struct plan_key *a, const struct plan_key *b)
{
    return a->mode == b->mode && a->reach == b->reach && a->retest == b->retest &&
           streq(a->text, b->text);
}

bool cached_plan_equal(const struct cached_plan *a, const struct cached_plan *b)
{
    return key_equal(&a->key, &b->key) &&
           streq(cached_plan_definitions(a), cached_plan_definitions(b));
}

static struct cached_plan *find(const struct plan_cache *plan_cache, const struct plan_key *key,
                                const char *definitions)
{
    struct cached_plan *cached_plan;
    LIST_FOREACH(cached_plan, &plan_cache->list, link)
        if (key_equal(&cached_plan->key, key) &&
            (definitions ? streq(cached_plan_definitions(cached_plan), definitions)
                         : !cached_plan->restored))
            break;
    return cached_plan;
}

struct cached_plan *plan_cache_find(const struct plan_cache *plan_cache, const struct plan_key *key)
{
    return find(plan_cache, key, NULL);
}

static struct cached_plan *cached_plan_new(const struct plan_key *key)
{
    struct cached_plan *cached_plan = malloc(sizeof(*cached_plan));
    *cached_plan = (struct cached_plan){.key = *key, .references = 1};
    cached_plan->key.text = strdup(key->text);
    return cached_plan;
}

int cached_plan_make(const struct cached_plan_setup *setup, const struct plan_key *key,
                     struct cached_plan **result, struct error *error)
{
    struct cached_plan *cached_plan = cached_plan_new(key);
    int r = build(cached_plan, setup, ALLOW_ANY_EVENT, error);
    if (r < 0)
        cached_plan_unref(cached_plan);
    else
        *result = cached_plan;
    return r;
}

void plan_cache_share(struct plan_cache *plan_cache, struct cached_plan *cached_plan)
{
    if (!cached_plan->listed)
        LIST_INSERT_HEAD(&plan_cache->list, cached_plan, link);
    cached_plan->listed = true;
}

int plan_cache_build(struct plan_cache *plan_cache, const struct plan_key *key,
                     const char *definitions, struct cached_plan **result, struct error *error)
{
    struct cached_plan *known = find(plan_cache, key, definitions);
    if (known) {
        *result = cached_plan_ref(known);
        return 0;
    }
    struct cached_plan_setup setup = plan_cache->setup;
    AUTO_SETS struct sets *saved = NULL;
    int r = definitions ? sets_restore(definitions, &saved, error) : 0;
    setup.sets = saved ?: setup.sets;
    r = r ?: cached_plan_make(&setup, key, result, error);
    if (r == 0) {
        (*result)->restored = definitions && *definitions;
        plan_cache_share(plan_cache, *result);
    }
    return r;
}

struct plan_request {
    struct task task;
    struct plan_cache *plan_cache;
    struct cached_plan_setup setup;
    struct cached_plan *cached_plan;
    unsigned allowed;
    bool built;
    struct error error;
    cached_plan_callback *callback;
    void *context;
};

static void request_run(struct task *task)
{
    struct plan_request *request = CONTAINER_OF(task, struct plan_request, task);
    if (!request->built)
        request->built =
            build(request->cached_plan, &request->setup, request->allowed, &request->error) == 0;
}

static void request_done(struct task *task)
{
    struct plan_request *request = CONTAINER_OF(task, struct plan_request, task);
    /* Each configuration has its own sets. */
    if (request->built && request->setup.sets == request->plan_cache->setup.sets)
        plan_cache_share(request->plan_cache, request->cached_plan);
    request->callback(request->built ? request->cached_plan : NULL,
                      request->built ? NULL : &request->error, request->context);
    cached_plan_unref(request->cached_plan);
    sets_unref(request->setup.sets);
    free(request);
}

void plan_cache_request(struct scheduler *scheduler, const struct user *user,
                        const struct plan_key *key, unsigned allowed,
                        cached_plan_callback *callback, void *context)
{
    struct plan_cache *plan_cache = &scheduler->plan_cache;
    plan_cache_follow_watchdog(scheduler);
    struct plan_request *request = malloc(sizeof(*request));
    struct cached_plan *known = plan_cache_find(plan_cache, key);
    struct cached_plan *cached_plan = known ? cached_plan_ref(known) : cached_plan_new(key);
    *request = (struct plan_request){
        .task = {.run = request_run, .done = request_done},
        .plan_cache = plan_cache,
        .setup = plan_cache->setup,
        .cached_plan = cached_plan,
        .allowed = allowed,
        .built = cached_plan->listed,
        .callback = callback,
        .context = context,
    };
    sets_ref(request->setup.sets);
    scheduler_submit(scheduler, user, &request->task);
}
