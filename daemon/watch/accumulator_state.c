/* An accumulator in the saved state. The totals and the positions are of the same instant. */
#include "daemon/base/numbers.h"
#include "daemon/source/bpf/bpf_source.h"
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
    if (source->counter_set)
        json_write_value(out, NULL,
                         json_pack("{s:o, s:o}", "scope", scope_save(source->scope), "since_ns",
                                   json_u64(bpf_source_of(source)->since_ns)));
    for (size_t row = 0; row < cursor->n_rows; row++) {
        if (cursor->slots[row] < 0)
            continue;
        json_write_open(out, NULL, '[');
        json_write_u64(out, NULL, source->counter_set ? source->rows[row].cell : row);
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
        json_write_value(out, "banks", engine_ref_save(ref));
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

static bool read_cursor(struct accumulator *accumulator, const json_t *saved, struct source *source)
{
    size_t index = (size_t)json_at(saved, 1);
    const struct part *part =
        index < accumulator->plan->n_parts ? &accumulator->plan->parts[index] : NULL;
    if (!source || !part || !part_covers(source->part, part))
        return false;
    size_t n = accumulator->plan->list.n;
    struct cpuset cpus = {0};
    for (size_t i = 2; i < json_array_size(saved); i++) {
        size_t row = (size_t)json_at(json_array_get(saved, i), 0);
        if (row >= source->n_rows || source->rows[row].closed ||
            json_array_size(json_array_get(saved, i)) != 1 + n * 3)
            return false;
        if (!source->follows_tasks)
            cpuset_add(&cpus, source->rows[row].cpu);
    }
    struct cursor *cursor;
    source->references++;
    if (accumulator_attach(accumulator, part, source, source->follows_tasks ? NULL : &cpus,
                           &cursor) < 0)
        return false;
    for (size_t i = 2; i < json_array_size(saved); i++) {
        const json_t *row = json_array_get(saved, i);
        numbers_read(row, &(size_t){1}, &cursor->positions[(size_t)json_at(row, 0) * n],
                     n * sizeof(struct reading));
    }
    accumulator_recall(accumulator, cursor);
    return true;
}

static int row_of_cell(const struct source *bpf_source, const json_t *saved, size_t n_events)
{
    for (size_t row = 0; json_array_size(saved) == 1 + n_events * 3 && row < bpf_source->n_rows;
         row++)
        if (bpf_source->rows[row].cell == json_at(saved, 0))
            return (int)row;
    return -1;
}

static bool read_bpf_source(struct accumulator *accumulator, const struct engine_ref *ref,
                            const json_t *saved)
{
    size_t part = (size_t)json_at(saved, 1), n = accumulator->plan->list.n;
    const json_t *about = json_array_get(saved, 2);
    struct counter_set *counter_set = part < CORE_PMUS_MAX ? ref->counter_sets[part] : NULL;
    AUTO_SCOPE struct scope *scope =
        counter_set
            ? scope_restore(&counter_set->scheduler->scopes, json_object_get(about, "scope"), true)
            : NULL;
    bool whole;
    struct source *bpf_source =
        scope && scope->kind == SCOPE_CGROUP ? bpf_source_new(counter_set, scope, 0, &whole) : NULL;
    for (size_t i = 3; bpf_source && i < json_array_size(saved); i++)
        if (row_of_cell(bpf_source, json_array_get(saved, i), n) < 0)
            source_unref(TAKE(bpf_source));
    struct cursor *cursor;
    if (!bpf_source || accumulator_attach(accumulator, &accumulator->plan->parts[part], bpf_source,
                                          &(struct cpuset){0}, &cursor) < 0)
        return false;
    bpf_source_of(bpf_source)->since_ns = json_get_u64(about, "since_ns");
    for (size_t i = 3; i < json_array_size(saved); i++) {
        const json_t *row = json_array_get(saved, i);
        numbers_read(row, &(size_t){1},
                     &cursor->positions[(size_t)row_of_cell(bpf_source, row, n) * n],
                     n * sizeof(struct reading));
    }
    return true;
}

/* A watch keeps its engine for as long as its counters last, whichever the daemon has now. */
bool accumulator_restore_sources(struct accumulator *accumulator, struct engine *engine,
                                 struct engine_ref *ref, const json_t *saved, source_finder *find,
                                 void *context)
{
    const json_t *sets = json_object_get(saved, "banks"), *cursors = json_object_get(saved, "taps"),
                 *item;
    bool whole = !sets || engine_ref_restore(engine, ref, accumulator->plan, sets) ||
                 json_array_size(cursors) == 0;
    size_t i;
    json_array_foreach(cursors, i, item) {
        const char *name = json_string_value(json_array_get(item, 0)) ?: "";
        whole &= json_is_object(json_array_get(item, 2))
                     ? read_bpf_source(accumulator, ref, item)
                     : read_cursor(accumulator, item, find(name, context));
    }
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &accumulator->cursors, link)
        ref->taken |= cursor->source->scope->kind == SCOPE_CGROUP;
    if (whole && engine_ref_is_live(ref))
        accumulator->since_ns = json_get_u64(saved, "since_ns");
    return whole;
}
