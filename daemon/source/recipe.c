#include "daemon/source/recipe.h"

#include <linux/perf_event.h>

struct recipe *recipe_ref(struct recipe *recipe)
{
    recipe->references++;
    return recipe;
}

void recipe_unref(struct recipe *recipe)
{
    if (!recipe || --recipe->references > 0)
        return;
    if (recipe->listed)
        LIST_REMOVE(recipe, link);
    record_schema_free(&recipe->schema);
    plan_free(&recipe->plan);
    free(recipe->text);
    free(recipe);
}

static int find_hardware(const struct event_list *list, uint64_t config, enum event_mode mode)
{
    for (size_t i = 0; i < list->n; i++) {
        const struct event *event = &list->events[i];
        if (!event->unavailable && event->code.type == PERF_TYPE_HARDWARE &&
            event->code.config == config && event->code.mode == mode)
            return (int)i;
    }
    return -1;
}

static int build_schema(struct record_schema *schema, const struct event_list *list)
{
    int r = record_schema_init(schema, list->n);
    for (size_t i = 0; r == 0 && i < list->n; i++)
        r = record_schema_add(schema, list->events[i].name);
    /* IPC needs its two inputs in one mode, and prefers the widest. */
    static const enum event_mode modes[] = {MODE_KERNEL, MODE_USER, MODE_ALL};
    for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
        int cycles = find_hardware(list, PERF_COUNT_HW_CPU_CYCLES, modes[i]);
        int instructions = find_hardware(list, PERF_COUNT_HW_INSTRUCTIONS, modes[i]);
        if (cycles >= 0 && instructions >= 0) {
            schema->cycles = cycles;
            schema->instructions = instructions;
        }
    }
    return r;
}

/* The blocking part. It touches nothing shared. */
static int cook(struct recipe *recipe, const struct machine *machine, struct error *error)
{
    struct event_list list;
    int r = event_list_parse(recipe->text, recipe->mode, &list, error)
                ?: plan_build(&recipe->plan, &list, machine, error);
    if (r == 0 && build_schema(&recipe->schema, &recipe->plan.list) < 0)
        return error_memory(error);
    return r;
}

struct recipe *recipes_find(const struct recipes *recipes, const char *text, enum event_mode mode)
{
    struct recipe *recipe;
    LIST_FOREACH(recipe, &recipes->list, link)
        if (recipe->mode == mode && streq(recipe->text, text))
            break;
    return recipe;
}

static struct recipe *uncooked(const char *text, enum event_mode mode)
{
    struct recipe *recipe = malloc(sizeof(*recipe));
    if (!recipe)
        return NULL;
    *recipe = (struct recipe){.text = strdup(text), .mode = mode, .references = 1};
    if (!recipe->text)
        free(TAKE(recipe));
    return recipe;
}

int recipe_make(const struct machine *machine, const char *text, enum event_mode mode,
                struct recipe **result, struct error *error)
{
    struct recipe *recipe = uncooked(text, mode);
    int r = recipe ? cook(recipe, machine, error) : error_memory(error);
    if (r < 0)
        recipe_unref(recipe);
    else
        *result = recipe;
    return r;
}

void recipes_share(struct recipes *recipes, struct recipe *recipe)
{
    if (!recipe->listed)
        LIST_INSERT_HEAD(&recipes->list, recipe, link);
    recipe->listed = true;
}

int recipes_build(struct recipes *recipes, const char *text, enum event_mode mode,
                  struct recipe **result, struct error *error)
{
    struct recipe *known = recipes_find(recipes, text, mode);
    int r = known ? 0 : recipe_make(&recipes->machine, text, mode, result, error);
    if (known)
        *result = recipe_ref(known);
    else if (r == 0)
        recipes_share(recipes, *result);
    return r;
}

struct order {
    struct task task;
    struct recipes *recipes;
    struct recipe *recipe;
    bool cooked;
    struct error error;
    recipe_callback *callback;
    void *context;
};

static void order_run(struct task *task)
{
    struct order *order = CONTAINER_OF(task, struct order, task);
    if (!order->cooked)
        order->cooked = cook(order->recipe, &order->recipes->machine, &order->error) == 0;
}

static void order_done(struct task *task)
{
    struct order *order = CONTAINER_OF(task, struct order, task);
    if (order->cooked)
        recipes_share(order->recipes, order->recipe);
    order->callback(order->cooked ? order->recipe : NULL, order->cooked ? NULL : &order->error,
                    order->context);
    recipe_unref(order->recipe);
    free(order);
}

int recipes_request(struct recipes *recipes, struct worker *worker, const char *text,
                    enum event_mode mode, recipe_callback *callback, void *context)
{
    AUTO_FREE struct order *order = malloc(sizeof(*order));
    struct recipe *known = recipes_find(recipes, text, mode);
    struct recipe *recipe = !order ? NULL : known ? recipe_ref(known) : uncooked(text, mode);
    if (!recipe)
        return -ENOMEM;
    *order = (struct order){
        .task = {.run = order_run, .done = order_done},
        .recipes = recipes,
        .recipe = recipe,
        .cooked = recipe->listed,
        .callback = callback,
        .context = context,
    };
    worker_submit(worker, &TAKE(order)->task);
    return 0;
}

static json_t *describe_event(const struct event *event)
{
    if (event->unavailable)
        return json_pack("{s:o, s:s}", "name", json_text(event->name), "unavailable",
                         event->unavailable);
    enum event_mode mode = event->mode_rule == MODE_OBEYED ? event->code.mode : MODE_ALL;
    return json_pack("{s:o, s:s, s:i, s:s}", "name", json_text(event->name), "unit",
                     event->unit ?: "count", "scale", 1, "mode", event_mode_name(mode));
}

json_t *recipe_describe(const struct recipe *recipe)
{
    json_auto_t *events = json_array();
    for (size_t i = 0; i < recipe->plan.list.n; i++)
        if (json_array_append_new(events, describe_event(&recipe->plan.list.events[i])) < 0)
            return NULL;
    return TAKE(events);
}
