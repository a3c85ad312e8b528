#include "daemon/watch/steps.h"

#include "daemon/base/numbers.h"
#include "daemon/watch/watch.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/json_write.h"
#include "util/text.h"

#define STEPS_MAX 256
#define OTHER_STEPS "/others" /* which no cgroup can be called */

struct step {
    char *name;
    uint64_t start_ns; /* monotonic; 0 if only the log has told of it so far */
    uint64_t end_ns;   /* 0 while it exists */
    bool lost;         /* it has gone without a cell, so its counts are unknown */
    struct tally *totals;
    struct tally *reported;
};

struct steps {
    size_t n;
    struct step *items;
    size_t n_children;
    struct step_child *children; /* sorted by id and part */
};

/* A total's holes have one bit for a group that has not yet run, and count the stretches
 * that were disturbed above that. */
#define HOLE_WAITING 1
#define HOLE_DISTURBED 2

enum reading_use {
    USE_COUNT,
    USE_SKIP,
    USE_DISTRUST, /* of the counts that have bounds */
};

/* A cgroup that the cgroup table still has, on one part. */
struct step_child {
    uint64_t id;
    size_t part;
    size_t step;
    struct reading *positions; /* by event */
};

static void forget_children(struct steps *steps)
{
    while (steps->n_children > 0) {
        struct step_child *child = &steps->children[--steps->n_children];
        steps->items[child->step].end_ns = steps->items[child->step].end_ns ?: monotonic_ns();
        free(child->positions);
    }
}

static void release(struct watch *watch)
{
    struct steps *steps = attachment_get(watch, &attachment_steps);
    for (size_t i = 0; i < steps->n; i++) {
        free(steps->items[i].name);
        free(steps->items[i].totals);
    }
    forget_children(steps);
    free(steps->items);
    free(steps->children);
}

static void renew(struct watch *watch)
{
    struct steps *steps = attachment_get(watch, &attachment_steps);
    size_t n_events = watch->accumulator.plan->list.n;
    for (struct step *step = steps->items; step < steps->items + steps->n; step++) {
        memset(step->totals, 0, 2 * n_events * sizeof(struct tally));
        step->start_ns = watch->read_ns;
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): once */
static struct step *enter_step(struct steps *steps, const char *name, size_t n_events)
{
    for (size_t i = 0; i < steps->n; i++)
        if (streq(steps->items[i].name, name))
            return &steps->items[i];
    if (steps->n >= STEPS_MAX && !streq(name, OTHER_STEPS))
        return enter_step(steps, OTHER_STEPS, n_events);
    struct step *items = reallocarray(steps->items, steps->n + 1, sizeof(*items));
    steps->items = items;
    struct tally *tallies = array_new(2 * n_events, sizeof(*tallies));
    items[steps->n] =
        (struct step){.name = strdup(name), .totals = tallies, .reported = tallies + n_events};
    return &items[steps->n++];
}

static size_t index_of_child(const struct steps *steps, uint64_t id, size_t part)
{
    size_t low = 0, high = steps->n_children;
    while (low < high) {
        size_t middle = (low + high) / 2;
        const struct step_child *child = &steps->children[middle];
        if (child->id < id || (child->id == id && child->part < part))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct step_child *add_child(struct steps *steps, struct step_child model, size_t n_events)
{
    struct step_child *children =
        reallocarray(steps->children, steps->n_children + 1, sizeof(*children));
    steps->children = children;
    model.positions = array_new(n_events, sizeof(*model.positions));
    size_t at = index_of_child(steps, model.id, model.part);
    memmove(&children[at + 1], &children[at], (steps->n_children++ - at) * sizeof(*children));
    children[at] = model;
    return &children[at];
}

/* The ring has told only of cgroups that were made or removed while it ran. */
static void name_children(struct cgroup_table *table, const struct scope *scope)
{
    AUTO_DIR DIR *directory = scope->fd < 0 ? NULL : directory_open(scope->fd, ".");
    for (struct dirent *item; directory && (item = readdir(directory));) {
        bool is_child =
            item->d_type == DT_DIR && !streq(item->d_name, ".") && !streq(item->d_name, "..");
        struct cgroup_entry *entry = is_child ? cgroup_table_find(table, item->d_ino) : NULL;
        if (entry && !entry->name &&
            asprintf(&entry->name, "%s/%s", scope->name[1] ? scope->name : "", item->d_name) < 0)
            entry->name = NULL;
    }
}

static struct step_child *enter_child(struct steps *steps, const struct accumulator *accumulator,
                                      const struct cursor *cursor, struct cgroup_entry *entry)
{
    size_t part = (size_t)(cursor->part - accumulator->plan->parts),
           n_events = accumulator->plan->list.n;
    size_t at = index_of_child(steps, entry->id, part);
    if (at < steps->n_children && steps->children[at].id == entry->id &&
        steps->children[at].part == part)
        return &steps->children[at];
    if (!entry->name)
        name_children(&cursor->source->scheduler->engine.cgroup_table, cursor->source->scope);
    /* As records and the saved state will have it, where names that differ here can be one. */
    AUTO_BUFFER struct buffer name = {0};
    text_add_utf8(&name, entry->name ? strrchr(entry->name, '/') + 1 : OTHER_STEPS);
    struct step *step = enter_step(steps, buffer_text(&name), n_events);
    uint64_t start = MAX(entry->born_ns, accumulator->since_ns);
    step->start_ns = MIN(step->start_ns ?: start, start);
    return add_child(
        steps, (struct step_child){entry->id, part, (size_t)(step - steps->items), NULL}, n_events);
}

static void advance(struct step *step, struct step_child *child, const struct cursor *cursor,
                    const struct reading *sums, const struct event_list *list, enum reading_use use)
{
    size_t n_events = list->n;
    for (size_t e = 0; use == USE_COUNT && cursor->bounds && e < n_events; e++)
        if (cursor->counters[e] >= 0 &&
            bound_is_broken(cursor->bounds[e], &child->positions[e], &sums[cursor->counters[e]]))
            use = USE_DISTRUST;
    bool skip = use == USE_SKIP;
    for (size_t e = 0; e < n_events; e++) {
        if (cursor->counters[e] < 0)
            continue;
        /* What has never run is left for when it has. */
        struct reading position = child->positions[e];
        struct delta delta = scale_advance(&position, &sums[cursor->counters[e]]);
        bool unknown = delta.state == DELTA_UNKNOWN;
        if (skip || !unknown)
            child->positions[e] = position;
        struct tally *total = &step->totals[e];
        bool distrusted = use == USE_DISTRUST && cursor->bounds[e].shift;
        if ((distrusted || (!skip && list->events[e].failed)) &&
            (delta.running > 0 || delta.count > 0))
            tally_add(total, &(struct tally){.enabled = delta.enabled, .holes = HOLE_DISTURBED});
        else if (!skip && !unknown)
            tally_add(total, &(struct tally){delta.count, delta.enabled, delta.running, 1, 0});
        total->holes = (total->holes & ~(uint64_t)HOLE_WAITING) | (!skip && unknown);
        total->known =
            step->lost || (total->holes && total->running == 0) ? 0 : MAX(total->known, 1);
    }
}

/* Forgets the children that have been swept, and finds when each step ended. */
static void note_ends(struct steps *steps, struct cgroup_table *table)
{
    bool live[STEPS_MAX + 1] = {false};
    size_t kept = 0;
    for (struct step_child *child = steps->children; child < steps->children + steps->n_children;
         child++) {
        const struct cgroup_entry *entry = cgroup_table_find(table, child->id);
        struct step *step = &steps->items[child->step];
        live[child->step] |= entry && !entry->died_ns;
        step->end_ns = entry ? MAX(step->end_ns, entry->died_ns) : step->end_ns ?: monotonic_ns();
        if (entry)
            steps->children[kept++] = *child;
        else
            free(child->positions);
    }
    steps->n_children = kept;
    for (size_t i = 0; i < steps->n; i++)
        steps->items[i].end_ns *= !live[i];
}

static void collect(struct steps *steps, const struct accumulator *accumulator,
                    const struct cursor *cursor, enum reading_use use)
{
    bool skip = use == USE_SKIP;
    const struct source *source = cursor->source;
    if (!source->ops->read_child || scope_depth(source->scope) >= ENGINE_DEPTH_MAX)
        return;
    struct cgroup_table *table = &cursor->source->scheduler->engine.cgroup_table;
    cgroup_table_learn(table);
    struct cgroup_entry *entry;
    LIST_FOREACH(entry, &source->cgroup->children, sibling) {
        if (skip && entry->died_ns && entry->cells.size == 0)
            continue;
        struct step_child *child = enter_child(steps, accumulator, cursor, entry);
        struct reading sums[COUNTER_SET_EVENTS_MAX];
        steps->items[child->step].lost |=
            source->ops->read_child(source, entry, accumulator->cpus, sums) > accumulator->since_ns;
        advance(&steps->items[child->step], child, cursor, sums, &accumulator->plan->list, use);
    }
    note_ends(steps, table);
}

void steps_collect(struct steps *steps, const struct accumulator *accumulator,
                   const struct cursor *cursor, bool skip)
{
    collect(steps, accumulator, cursor, skip ? USE_SKIP : USE_COUNT);
}

void steps_distrust(struct steps *steps, const struct accumulator *accumulator,
                    const struct cursor *cursor)
{
    collect(steps, accumulator, cursor, USE_DISTRUST);
}

/* The events that belong to sockets, and so to no step. */
static void find_omitted(const struct plan *plan, bool *omitted)
{
    for (size_t e = 0; e < plan->list.n; e++)
        omitted[e] = plan->list.events[e].kind == EVENT_UNCORE;
}

static int compare_starts(const void *a, const void *b)
{
    const struct step *x = a, *y = b;
    return (x->start_ns > y->start_ns) - (x->start_ns < y->start_ns)
               ?: strverscmp(x->name, y->name);
}

static void break_down(const struct watch *watch, const struct accumulator *accumulator,
                       struct buffer *out)
{
    const struct steps *steps = attachment_get(watch, &attachment_steps);
    uint64_t now_ns = watch_is_dormant(watch) ? watch->read_ns : monotonic_ns();
    struct step sorted[STEPS_MAX + 1];
    size_t n = 0;
    /* One that had gone before counting began is no part of this. */
    for (size_t i = 0; i < steps->n; i++)
        if (steps->items[i].start_ns &&
            (!steps->items[i].end_ns || steps->items[i].end_ns >= steps->items[i].start_ns))
            sorted[n++] = steps->items[i];
    qsort(sorted, n, sizeof(*sorted), compare_starts);
    bool omitted[EVENTS_MAX];
    find_omitted(accumulator->plan, omitted);
    if (n == 0)
        return;
    json_write_open(out, "steps", '[');
    for (size_t i = 0; i < n; i++) {
        uint64_t end = sorted[i].end_ns ?: now_ns;
        json_write_open(out, NULL, '{');
        json_write_text(out, "step", sorted[i].name);
        record_add_totals(out, &watch->cached_plan->schema, end - MIN(sorted[i].start_ns, end),
                          sorted[i].totals, omitted);
        json_write_close(out, '}');
    }
    json_write_close(out, ']');
}

/* Gives what a step has counted since the last call; false if it is gone and has nothing new. */
static bool take_news(struct step *step, const struct event_list *list, struct tally *counts)
{
    bool news = step->start_ns && !step->end_ns;
    for (size_t e = 0; e < list->n; e++) {
        const struct tally *total = &step->totals[e];
        /* After a crash the log can be ahead, until the step's cgroup has been found again. */
        uint64_t reported = MAX(step->reported[e].count, total->count);
        counts[e] = tally_since(total, &step->reported[e]);
        counts[e].holes = list->events[e].failed || list->events[e].unavailable ||
                          total->holes & HOLE_WAITING ||
                          total->holes / HOLE_DISTURBED > step->reported[e].holes / HOLE_DISTURBED;
        counts[e].known = total->known && !counts[e].holes;
        /* What a null cannot carry goes into the next record. */
        if (counts[e].holes)
            reported = step->reported[e].count;
        counts[e].count = reported - step->reported[e].count;
        news |= counts[e].enabled > 0 || counts[e].count > 0;
        step->reported[e] = *total;
        step->reported[e].count = reported;
    }
    return news;
}

static void tick(struct watch *watch, uint64_t dt_ns)
{
    struct steps *steps = attachment_get(watch, &attachment_steps);
    bool omitted[EVENTS_MAX];
    struct tally counts[EVENTS_MAX];
    find_omitted(watch->accumulator.plan, omitted);
    accumulator_collect_steps(&watch->accumulator);
    for (struct step *step = steps->items; step < steps->items + steps->n; step++)
        if (take_news(step, &watch->accumulator.plan->list, counts))
            stream_step(&watch->stream, dt_ns, step->name, counts, omitted);
}

static bool replay(struct watch *watch, const json_t *record)
{
    if (!streq(json_get_text(record, "type"), "step"))
        return false;
    const struct event_list *list = &watch->accumulator.plan->list;
    struct step *step = enter_step(attachment_add(watch, &attachment_steps),
                                   json_get_text(record, "step"), list->n);
    for (size_t e = 0; e < list->n; e++)
        step->reported[e].count +=
            json_get_u64(json_object_get(record, "counts"), list->events[e].name);
    return true;
}

static void trust_log(struct watch *watch)
{
    struct steps *steps = attachment_get(watch, &attachment_steps);
    size_t n_events = watch->accumulator.plan->list.n;
    for (struct step *step = steps->items; step < steps->items + steps->n; step++) {
        step->end_ns = step->end_ns ?: monotonic_ns();
        step->start_ns = step->start_ns ?: step->end_ns;
        for (size_t e = 0; e < n_events; e++) {
            struct tally *total = &step->totals[e];
            total->count = MAX(total->count, step->reported[e].count);
            total->known |= total->count > 0 && !step->lost;
        }
    }
}

static void save(const struct watch *watch, struct buffer *out)
{
    const struct steps *steps = attachment_get(watch, &attachment_steps);
    size_t n_events = watch->accumulator.plan->list.n;
    if (steps->n == 0)
        return;
    json_write_open(out, "steps", '{');
    json_write_open(out, "steps", '[');
    for (const struct step *step = steps->items; step < steps->items + steps->n; step++) {
        json_write_open(out, NULL, '[');
        json_write_text(out, NULL, step->name);
        numbers_add(out, (uint64_t[]){step->start_ns, step->end_ns, step->lost},
                    3 * sizeof(uint64_t));
        numbers_add(out, step->totals, 2 * n_events * sizeof(struct tally));
        json_write_close(out, ']');
    }
    json_write_close(out, ']');
    json_write_open(out, "children", '[');
    for (size_t i = 0; i < steps->n_children; i++) {
        const struct step_child *child = &steps->children[i];
        json_write_open(out, NULL, '[');
        json_write_u64(out, NULL, child->id);
        numbers_add(out, (uint64_t[]){child->part, child->step}, 2 * sizeof(uint64_t));
        numbers_add(out, child->positions, n_events * sizeof(struct reading));
        json_write_close(out, ']');
    }
    json_write_close(out, ']');
    json_write_close(out, '}');
}

static int restore(struct watch *watch, const json_t *saved, UNUSED struct error *error)
{
    struct steps *steps = attachment_add(watch, &attachment_steps);
    size_t n_events = watch->accumulator.plan->list.n, i;
    const json_t *item;
    json_array_foreach(json_object_get(saved, "steps"), i, item) {
        struct step *step =
            enter_step(steps, json_string_value(json_array_get(item, 0)) ?: "", n_events);
        step->start_ns = (uint64_t)json_at(item, 1);
        step->end_ns = (uint64_t)json_at(item, 2);
        step->lost = json_at(item, 3);
        size_t size = 2 * n_events * sizeof(struct tally);
        if (!numbers_read(item, &(size_t){4}, step->totals, size)) {
            memset(step->totals, 0, size);
            step->lost = true;
        }
    }
    json_array_foreach(json_object_get(saved, "children"), i, item) {
        struct step_child model = {(uint64_t)json_at(item, 0), (size_t)json_at(item, 1),
                                   (size_t)json_at(item, 2), NULL};
        if (model.step < steps->n)
            numbers_read(item, &(size_t){3}, add_child(steps, model, n_events)->positions,
                         n_events * sizeof(struct reading));
    }
    if (watch->interrupted)
        forget_children(steps);
    return 0;
}

void watch_keep_steps(struct watch *watch)
{
    watch->accumulator.steps = attachment_add(watch, &attachment_steps);
}

static void attach(struct watch *watch, UNUSED enum reach reach)
{
    if (!watch->options.steps)
        return;
    watch_keep_steps(watch);
    attachment_add(watch, &attachment_step_records);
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

const struct attachment_type attachment_step_records = {
    .attach = attach, .tick = tick, .tick_records = STEPS_MAX + 1};
