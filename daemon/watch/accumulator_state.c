/* An accumulator in the saved state. The totals and the positions are of the same instant. */
#include "daemon/base/numbers.h"
#include "daemon/source/scheduler.h"
#include "daemon/watch/quick_tick.h"
#include "util/json_write.h"

/* The format is these structs' fields, in order. */
_Static_assert(sizeof(struct tally) == 5 * sizeof(uint64_t) &&
                   sizeof(struct pending) == 4 * sizeof(uint64_t) &&
                   sizeof(struct reading) == 3 * sizeof(uint64_t),
               "a change here needs a new STATE_FORMAT");

static void save_cursor(const struct accumulator *accumulator, const struct cursor *cursor,
                        struct buffer *out)
{
    const struct source *source = cursor->source;
    size_t n = accumulator->plan->list.n;
    json_write_open(out, NULL, '[');
    json_write_text(out, NULL, source->name.text);
    json_write_i64(out, NULL, cursor->part - accumulator->plan->parts);
    if (source->ops->save)
        json_write_value(out, NULL, source->ops->save(source));
    for (size_t row = 0; row < cursor->n_rows; row++) {
        if (cursor->slots[row] < 0)
            continue;
        json_write_open(out, NULL, '[');
        json_write_u64(out, NULL, source->rows[row].id);
        numbers_add(out, &cursor->positions[row * n], n * sizeof(struct reading));
        json_write_close(out, ']');
    }
    json_write_close(out, ']');
}

void accumulator_save(const struct accumulator *accumulator, const struct engine_ref *ref,
                      struct buffer *out)
{
    quick_tick_close(accumulator);
    size_t n = accumulator->plan->list.n;
    if (engine_ref_is_live(ref))
        json_write_value(out, "banks", ref->engine->ops->save(ref));
    if (ref->taken)
        json_write_u64(out, "since_ns", accumulator->since_ns);
    json_write_open(out, "totals", '[');
    json_write_u64(out, NULL, n);
    numbers_add(out, accumulator->totals, n * sizeof(struct tally));
    json_write_close(out, ']');
    json_write_open(out, "slots", '[');
    for (const struct slot *slot = accumulator->slots;
         slot < accumulator->slots + accumulator->n_slots; slot++) {
        json_write_open(out, NULL, '[');
        json_write_i64(out, NULL, slot->key);
        json_write_u64(out, NULL, slot->collected);
        numbers_add(out, slot->pending, n * sizeof(struct pending));
        numbers_add(out, slot->totals, n * sizeof(struct tally));
        json_write_close(out, ']');
    }
    json_write_close(out, ']');
    json_write_open(out, "taps", '[');
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &accumulator->cursors, link)
        save_cursor(accumulator, cursor, out);
    json_write_close(out, ']');
}

bool accumulator_restore_totals(struct accumulator *accumulator, const json_t *saved)
{
    const json_t *totals = json_object_get(saved, "totals"), *item;
    size_t n = accumulator->plan->list.n, index = 1, i;
    if ((size_t)json_at(totals, 0) != n ||
        !numbers_read(totals, &index, accumulator->totals, n * sizeof(struct tally)))
        return false;
    json_array_foreach(json_object_get(saved, "slots"), i, item) {
        int64_t key = json_at(item, 0);
        int at = key == (int)key ? accumulator_slot(accumulator, (int)key) : -1;
        if (at < 0)
            return false;
        struct slot *slot = &accumulator->slots[at];
        slot->collected = json_at(item, 1);
        index = 2;
        if (!numbers_read(item, &index, slot->pending, n * sizeof(struct pending)) ||
            !numbers_read(item, &index, slot->totals, n * sizeof(struct tally)))
            return false;
    }
    return true;
}

/* Tells a source that has been adopted how much time its groups had missed. */
static void recall(const struct accumulator *accumulator, const struct cursor *cursor)
{
    const struct part *part = cursor->source->part;
    size_t n_events = accumulator->plan->list.n;
    for (size_t row = 0; cursor->source->mux_states && row < cursor->n_rows; row++) {
        for (size_t e = 0; e < n_events; e++) {
            if (cursor->counters[e] < 0)
                continue;
            size_t leader = part->groups[part_group_of(part, (size_t)cursor->counters[e])].first;
            struct reading *known = &cursor->source->readings[row * part->n_counters + leader];
            if (cursor->positions[row * n_events + e].enabled > known->enabled)
                *known = cursor->positions[row * n_events + e];
        }
    }
}

/* Returns the row that a saved position is of, or SIZE_MAX. An id is often the row's number. */
static size_t find_row(const struct source *source, const json_t *saved, size_t n_events)
{
    uint64_t id = (uint64_t)json_at(saved, 0);
    size_t row = id < source->n_rows && source->rows[id].id == id ? id : 0;
    while (row < source->n_rows && source->rows[row].id != id)
        row++;
    bool usable = row < source->n_rows && !source->rows[row].closed;
    return usable && json_array_size(saved) == 1 + n_events * 3 ? row : SIZE_MAX;
}

/* Takes the reference. The positions begin at `first` in `saved`. NULL if they do not fit. */
static struct cursor *restore_cursor(struct accumulator *accumulator, const struct part *part,
                                     struct source *source, const json_t *saved, size_t first)
{
    size_t n = accumulator->plan->list.n;
    struct cpuset cpus = {0};
    for (size_t i = first; source && i < json_array_size(saved); i++) {
        size_t row = find_row(source, json_array_get(saved, i), n);
        if (row == SIZE_MAX)
            source_unref(TAKE(source));
        else if (!source->follows_tasks)
            cpuset_add(&cpus, source->rows[row].cpu);
    }
    struct cursor *cursor = NULL;
    if (source)
        accumulator_attach(accumulator, part, source, source->follows_tasks ? NULL : &cpus,
                           &cursor);
    for (size_t i = first; cursor && i < json_array_size(saved); i++) {
        const json_t *item = json_array_get(saved, i);
        numbers_read(item, &(size_t){1}, &cursor->positions[find_row(source, item, n) * n],
                     n * sizeof(struct reading));
    }
    return cursor;
}

static bool restore_source(struct accumulator *accumulator, const struct engine_ref *ref,
                           const json_t *saved, source_finder *find, void *context)
{
    size_t p = (size_t)json_at(saved, 1);
    if (p >= accumulator->plan->n_parts)
        return false;
    const struct part *part = &accumulator->plan->parts[p];
    const json_t *about = json_array_get(saved, 2);
    if (json_is_object(about))
        return p < CORE_PMUS_MAX && ref->counter_sets[p] &&
               restore_cursor(accumulator, part,
                              ref->engine->ops->reopen(ref->counter_sets[p], about), saved, 3);
    struct source *source = find(json_string_value(json_array_get(saved, 0)) ?: "", context);
    if (!source || !part_covers(source->part, part))
        return false;
    source->references++;
    const struct cursor *cursor = restore_cursor(accumulator, part, source, saved, 2);
    if (cursor)
        recall(accumulator, cursor);
    return cursor != NULL;
}

/* A watch keeps its engine for as long as its counters last, whichever the daemon has now. */
bool accumulator_restore_sources(struct accumulator *accumulator, struct engine *engine,
                                 struct engine_ref *ref, const json_t *saved, source_finder *find,
                                 void *context)
{
    const json_t *sets = json_object_get(saved, "banks"), *cursors = json_object_get(saved, "taps"),
                 *item;
    bool whole = !sets || engine->ops->restore(engine, ref, accumulator->plan, sets) ||
                 json_array_size(cursors) == 0;
    size_t i;
    json_array_foreach(cursors, i, item)
        whole &= restore_source(accumulator, ref, item, find, context);
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &accumulator->cursors, link)
        ref->taken |= cursor->source->scope->kind == SCOPE_CGROUP;
    if (whole && engine_ref_is_live(ref))
        accumulator->since_ns = json_get_u64(saved, "since_ns");
    return whole;
}
