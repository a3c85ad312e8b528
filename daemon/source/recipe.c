#include "daemon/source/recipe.h"

#include "daemon/source/scheduler.h"

struct recipe *recipe_ref(struct recipe *recipe)
{
    recipe->references++;
    return recipe;
}

static void unlist(struct recipe *recipe)
{
    if (recipe->listed)
        LIST_REMOVE(recipe, link);
    recipe->listed = false;
}

void recipe_unref(struct recipe *recipe)
{
    if (!recipe || --recipe->references > 0)
        return;
    unlist(recipe);
    record_schema_free(&recipe->schema);
    buffer_free(&recipe->description);
    plan_free(&recipe->plan);
    free((char *)recipe->key.text);
    free(recipe);
}

void recipe_describe(struct recipe *recipe, struct buffer *out)
{
    struct buffer *text = &recipe->description;
    if (text->size == 0 || text->failed) {
        json_auto_t *fields =
            json_pack("{s:o, s:o*}", "events", plan_describe_events(&recipe->plan), "formulas",
                      plan_describe_formulas(&recipe->plan));
        buffer_clear(text);
        json_add_members(text, fields);
    }
    buffer_add(out, text->data, text->size);
    out->failed |= text->failed;
}

void recipes_init(struct recipes *recipes)
{
    probe_machine(&recipes->machine);
    recipes->setup.plan = (struct plan_setup){&recipes->machine, BUDGET_DEFAULT, false};
}

void recipes_configure(struct recipes *recipes, struct budget budget, struct sets *sets)
{
    sets_ref(sets);
    sets_unref(recipes->setup.sets);
    recipes->setup.sets = sets;
    recipes->setup.plan.budget = budget;
    struct recipe *recipe;
    LIST_FOREACH_SAFE(recipe, &recipes->list, link)
        unlist(recipe);
}

static int build_schema(struct record_schema *schema, const struct event_list *list)
{
    int r = record_schema_init(schema, list->n + list->n_metrics);
    for (size_t i = 0; r == 0 && i < list->n; i++)
        r = record_schema_add(schema, list->events[i].name, list->events[i].scale);
    for (size_t i = 0; r == 0 && i < list->n_metrics; i++)
        r = record_schema_add_metric(schema, list->metrics[i].name, &list->metrics[i].formula);
    return r;
}

/* The blocking part. It touches nothing shared. */
static int cook(struct recipe *recipe, const struct recipe_setup *setup, unsigned allowed,
                struct error *error)
{
    const struct recipe_key *key = &recipe->key;
    CLEANUP(event_list_free) struct event_list list = {0};
    int r = event_list_parse(key->text, key->mode, setup->sets, &list, error)
                ?: allowance_check_list(allowed, &list, error)
                ?: plan_build(&recipe->plan, &list, key->reach, &setup->plan, error)
                ?: plan_check_useful(&recipe->plan, error);
    if (r == 0 && build_schema(&recipe->schema, &recipe->plan.list) < 0)
        return error_memory(error);
    return r;
}

static bool key_equal(const struct recipe_key *a, const struct recipe_key *b)
{
    return a->mode == b->mode && a->reach == b->reach && streq(a->text, b->text);
}

bool recipe_equal(const struct recipe *a, const struct recipe *b)
{
    return key_equal(&a->key, &b->key) && streq(recipe_definitions(a), recipe_definitions(b));
}

static struct recipe *find(const struct recipes *recipes, const struct recipe_key *key,
                           const char *definitions)
{
    struct recipe *recipe;
    LIST_FOREACH(recipe, &recipes->list, link)
        if (key_equal(&recipe->key, key) &&
            (definitions ? streq(recipe_definitions(recipe), definitions) : !recipe->restored))
            break;
    return recipe;
}

struct recipe *recipes_find(const struct recipes *recipes, const struct recipe_key *key)
{
    return find(recipes, key, NULL);
}

static struct recipe *uncooked(const struct recipe_key *key)
{
    struct recipe *recipe = malloc(sizeof(*recipe));
    if (!recipe)
        return NULL;
    *recipe = (struct recipe){.key = {strdup(key->text), key->mode, key->reach}, .references = 1};
    if (!recipe->key.text)
        free(TAKE(recipe));
    return recipe;
}

int recipe_make(const struct recipe_setup *setup, const struct recipe_key *key,
                struct recipe **result, struct error *error)
{
    struct recipe *recipe = uncooked(key);
    int r = recipe ? cook(recipe, setup, ALLOW_ANY_EVENT, error) : error_memory(error);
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

int recipes_build(struct recipes *recipes, const struct recipe_key *key, const char *definitions,
                  struct recipe **result, struct error *error)
{
    struct recipe *known = find(recipes, key, definitions);
    if (known) {
        *result = recipe_ref(known);
        return 0;
    }
    struct recipe_setup setup = recipes->setup;
    AUTO_SETS struct sets *saved = NULL;
    int r = definitions ? sets_restore(definitions, &saved, error) : 0;
    setup.sets = saved ?: setup.sets;
    r = r ?: recipe_make(&setup, key, result, error);
    if (r == 0) {
        (*result)->restored = definitions && *definitions;
        recipes_share(recipes, *result);
    }
    return r;
}

struct order {
    struct task task;
    struct recipes *recipes;
    struct recipe_setup setup;
    struct recipe *recipe;
    unsigned allowed;
    bool cooked;
    struct error error;
    recipe_callback *callback;
    void *context;
};

static void order_run(struct task *task)
{
    struct order *order = CONTAINER_OF(task, struct order, task);
    if (!order->cooked)
        order->cooked = cook(order->recipe, &order->setup, order->allowed, &order->error) == 0;
}

static void order_done(struct task *task)
{
    struct order *order = CONTAINER_OF(task, struct order, task);
    /* Each configuration has its own sets. */
    if (order->cooked && order->setup.sets == order->recipes->setup.sets)
        recipes_share(order->recipes, order->recipe);
    order->callback(order->cooked ? order->recipe : NULL, order->cooked ? NULL : &order->error,
                    order->context);
    recipe_unref(order->recipe);
    sets_unref(order->setup.sets);
    free(order);
}

int recipes_request(struct scheduler *scheduler, const struct user *user,
                    const struct recipe_key *key, unsigned allowed, recipe_callback *callback,
                    void *context)
{
    struct recipes *recipes = &scheduler->recipes;
    AUTO_FREE struct order *order = malloc(sizeof(*order));
    struct recipe *known = recipes_find(recipes, key);
    struct recipe *recipe = !order ? NULL : known ? recipe_ref(known) : uncooked(key);
    if (!recipe)
        return -ENOMEM;
    *order = (struct order){
        .task = {.run = order_run, .done = order_done},
        .recipes = recipes,
        .setup = recipes->setup,
        .recipe = recipe,
        .allowed = allowed,
        .cooked = recipe->listed,
        .callback = callback,
        .context = context,
    };
    sets_ref(order->setup.sets);
    scheduler_submit(scheduler, user, &TAKE(order)->task);
    return 0;
}
