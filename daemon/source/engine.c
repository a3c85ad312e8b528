/* What of engine.h and cgroup_table.h needs no knowledge of BPF. */
#include "daemon/source/engine.h"

void engine_ref_take(struct engine *engine, struct engine_ref *ref, struct cached_plan *plan,
                     const struct user *user)
{
    if (ref->taken)
        return;
    ref->taken = true;
    ref->engine = engine;
    if (engine->bpf)
        engine->ops->take(ref, plan, user);
}

void engine_ref_drop(struct engine_ref *ref)
{
    if (ref->pending)
        LIST_REMOVE(ref, link);
    if (ref->counter_sets[0])
        ref->engine->ops->release(ref);
    ref->pending = ref->taken = false;
}

json_t *engine_save_cgroup_table(const struct engine *engine)
{
    const struct cgroup_table *table = &engine->cgroup_table;
    return json_pack("{s:s, s:s, s:o, s:o}", "type", "census", "ring", table->name.text, "serial",
                     json_u64(table->handled), "lost", json_u64(table->lost));
}

static const struct engine_ops *ops_of(const struct cgroup_table *table)
{
    return CONTAINER_OF(table, struct engine, cgroup_table)->ops;
}

void cgroup_table_learn(struct cgroup_table *table)
{
    if (table->cgroup_ring)
        ops_of(table)->learn(table);
}

bool cgroup_table_is_losing(const struct cgroup_table *table)
{
    return table->losing || (table->cgroup_ring && ops_of(table)->lost(table) != table->lost);
}

struct cgroup_entry *cgroup_table_find(const struct cgroup_table *table, uint64_t id)
{
    return map_get(&table->by_id, OBJECT_KEY(id));
}

struct cgroup_entry *cgroup_table_next_death(struct cgroup_table *table)
{
    struct cgroup_entry *entry = TAILQ_FIRST(&table->dying);
    if (entry) {
        TAILQ_REMOVE(&table->dying, entry, dead_link);
        TAILQ_INSERT_TAIL(&table->dead, entry, dead_link);
    } else {
        table->handled = table->serial;
    }
    return entry;
}

bool cgroup_table_needs_sweep(const struct cgroup_table *table)
{
    return table->unacknowledged || !TAILQ_EMPTY(&table->dead);
}

bool cgroup_table_is_pressed(const struct cgroup_table *table)
{
    return table->unacknowledged &&
           table->position - table->marked_position > table->ring_bytes / 8;
}

void cgroup_table_mark(struct cgroup_table *table)
{
    struct cgroup_entry *entry;
    TAILQ_FOREACH(entry, &table->dead, dead_link)
        entry->marked = LIST_EMPTY(&entry->sources);
    table->marked |= table->unacknowledged;
    table->marked_position = table->position;
    table->unacknowledged = false;
}
