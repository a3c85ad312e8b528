#include "daemon/jobs/node.h"

#include "daemon/base/journal.h"

static void give_up(struct node *node, const struct error *error)
{
    journal_error("cannot watch the node: %s", error->text);
    node_cancel(node);
}

/* Both happen in one iteration of the loop, so a source that they share is read once for the two.
 */
static void on_bound(struct watch *watch, const struct error *error)
{
    struct node *node = watch->owner;
    struct error own;
    if (!error && (logfile_follow(node->log, watch, &own) < 0 || watch_begin(watch, &own) < 0))
        error = &own;
    if (error) {
        give_up(node, error);
        return;
    }
    if (node->current)
        watch_end(node->current, "reconfigured");
    node->current = TAKE(node->next);
}

static void on_ended(struct watch *watch, UNUSED const struct buffer *summary)
{
    struct node *node = watch->owner;
    node->current = NULL;
}

static void save(UNUSED const struct watch *watch, json_t *state)
{
    json_object_set(state, "node", json_true());
}

static const struct watch_hooks hooks = {
    .spares_cpus = true, .bound = on_bound, .save = save, .ended = on_ended};

void node_adopt(struct node *node, struct watch *watch)
{
    node->current = watch;
    watch->hooks = &hooks;
    watch->owner = node;
}

void node_cancel(struct node *node)
{
    watch_free(TAKE(node->next));
}

static bool is_oversized(const struct watch *watch)
{
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &watch->accumulator.cursors, link)
        if (multiplexer_is_oversized(&watch->watches->scheduler->multiplexer, cursor->source))
            return true;
    return false;
}

/* As after a self-test. The two have the same events. */
static bool lacks_others(const struct watch *watch, const struct cached_plan *cached_plan)
{
    const struct event_list *old = &watch->cached_plan->plan.list, *new = &cached_plan->plan.list;
    bool differ = old->n != new->n;
    for (size_t e = 0; !differ && e < old->n; e++)
        differ =
            old->events[e].failed || !old->events[e].unavailable != !new->events[e].unavailable;
    return differ;
}

void node_configure(struct node *node, const struct config *config, struct cached_plan *cached_plan)
{
    struct watch_options options = {
        .interval_ns = config->node_interval_ns,
        .per_cpu = config->node_per_cpu,
    };
    struct watch *current = node->current;
    node_cancel(node);
    if (!cached_plan && current)
        watch_end(current, "reconfigured");
    if (!cached_plan ||
        (current && cached_plan_equal(current->cached_plan, cached_plan) &&
         !is_oversized(current) && !lacks_others(current, cached_plan) &&
         current->cached_plan->plan.parts->n_groups == cached_plan->plan.parts->n_groups &&
         current->options.interval_ns == options.interval_ns &&
         current->options.per_cpu == options.per_cpu))
        return;

    AUTO_SCOPE struct scope *scope = scope_of_system(&node->watches->scheduler->scopes);
    json_auto_t *target = watch_target(scope);
    struct user self = user_self();
    node->next = watch_new(node->watches, target, cached_plan, &options, &self);
    node->next->hooks = &hooks;
    node->next->owner = node;
    watch_bind(node->next, scope);
    watch_settle(node->next);
}
