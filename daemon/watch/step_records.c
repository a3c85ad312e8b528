#include "daemon/watch/step_records.h"

#include "daemon/watch/steps.h"
#include "daemon/watch/watch.h"
#include "util/clock.h"

static struct steps *steps_of(const struct watch *watch)
{
    return attachment_get(watch, &attachment_steps);
}

void watch_keep_steps(struct watch *watch)
{
    watch->accumulator.steps = attachment_add(watch, &attachment_steps);
}

static int restore(struct watch *watch, const json_t *saved, UNUSED struct error *error)
{
    steps_restore(attachment_add(watch, &attachment_steps), watch->accumulator.plan->list.n, saved);
    if (watch->interrupted)
        steps_forget_children(steps_of(watch));
    return 0;
}

static bool replay(struct watch *watch, const json_t *record)
{
    if (!streq(json_get_text(record, "type"), "step"))
        return false;
    const struct event_list *list = &watch->accumulator.plan->list;
    struct tally counts[EVENTS_MAX];
    for (size_t e = 0; e < list->n; e++)
        counts[e].count = json_get_u64(json_object_get(record, "counts"), list->events[e].name);
    steps_replay(attachment_add(watch, &attachment_steps), json_get_text(record, "step"), list->n,
                 counts);
    return true;
}

static void renew(struct watch *watch)
{
    steps_reset(steps_of(watch), watch->accumulator.plan->list.n, watch->read_ns);
}

static void save(const struct watch *watch, struct buffer *out)
{
    steps_save(steps_of(watch), watch->accumulator.plan->list.n, out);
}

static void break_down(const struct watch *watch, const struct accumulator *totals,
                       struct buffer *out)
{
    steps_add_totals(steps_of(watch), totals, &watch->cached_plan->schema,
                     watch_is_dormant(watch) ? watch->read_ns : monotonic_ns(), out);
}

static void trust_log(struct watch *watch)
{
    steps_trust_log(steps_of(watch), watch->accumulator.plan->list.n);
}

static void release(struct watch *watch)
{
    steps_free(steps_of(watch));
}

const struct attachment_type attachment_steps = {
    .size = sizeof(struct steps),
    .key = "steps",
    .restore = restore,
    .replay = replay,
    .renew = renew,
    .save = save,
    .break_down = break_down,
    .free = release,
    .trust_log = trust_log,
};

static void attach(struct watch *watch, UNUSED enum reach reach)
{
    if (!watch->options.steps)
        return;
    watch_keep_steps(watch);
    attachment_add(watch, &attachment_step_records);
}

static void tick(struct watch *watch, uint64_t dt_ns)
{
    struct steps *steps = steps_of(watch);
    bool omitted[EVENTS_MAX];
    struct tally counts[EVENTS_MAX];
    steps_omit(watch->accumulator.plan, omitted);
    accumulator_collect_steps(&watch->accumulator);
    for (struct step *step = steps->items; step < steps->items + steps->n; step++)
        if (step_take_news(step, watch->accumulator.plan->list.n, counts))
            stream_step(&watch->stream, dt_ns, step->name, counts, omitted);
}

const struct attachment_type attachment_step_records = {
    .attach = attach, .tick = tick, .tick_records = STEPS_MAX + 1};
