/* What the memory controller says of a cgroup.
 *
 * The need is what the kernel could not drop without swap: anonymous, shared and locked pages, and
 * the part of its own memory that is no cache. */
#include "daemon/collect/memory.h"

#include <sys/sysinfo.h>

#include "daemon/base/cgroup_files.h"
#include "util/clock.h"
#include "util/json_write.h"

#define NOT_KEPT "this kernel does not keep it"

static const struct measurement measurements[] = {
    [MEMORY_NEEDED] = {"memory.needed_bytes", MEASUREMENT_LEVEL, "Memory needed", .by_node = true},
    [MEMORY_LIMIT] = {"memory.limit_bytes", MEASUREMENT_LEVEL, "Limit on memory", .by_node = true},
    [MEMORY_SWAP] = {"memory.swap_bytes", MEASUREMENT_LEVEL, "Memory in swap", .by_node = true},
    [MEMORY_OOM_KILLS] = {"memory.oom_kills", MEASUREMENT_SUM,
                          .title = "Processes killed for lack of memory"},
    [MEMORY_LIMIT_OOMS] = {"memory.limit_ooms", MEASUREMENT_SUM,
                           .title = "Times that it ran out of memory at its limit"},
    [MEMORY_PEAK] = {"memory.peak_bytes", MEASUREMENT_PEAK, "Most memory so far, with cache",
                     .by_node = true},
    [MEMORY_REFAULTS] = {"memory.refaults", MEASUREMENT_SUM,
                         .title = "Pages read again after they were evicted"},
    [MEMORY_MAJOR_FAULTS] = {"memory.major_faults", MEASUREMENT_SUM, .title = "Major page faults"},
};

/* In bytes. */
struct reading {
    uint64_t needed, cache, peak;
    uint64_t faulted; /* the most that page faults can ever have brought in */
};

struct state {
    struct memory_facts facts;
    struct reading before; /* of the cgroup that those follow, like the next */
    uint64_t above_kills;  /* its processes that a limit above it has killed */
};

#define SUM(text, ...) sum_fields(text, (const char *const[]){__VA_ARGS__, NULL})

static uint64_t sum_fields(struct buffer *text, const char *const *keys)
{
    uint64_t sum = 0;
    for (uint64_t value; *keys; keys++)
        sum += cgroup_field(text, *keys, &value) ? value : 0;
    return sum;
}

/* From this file alone, since memory.current would be of another moment. Shared memory is on the
 * lists of anonymous pages. */
static struct reading parse_stat(struct buffer *stat)
{
    uint64_t slab_cache = SUM(stat, "slab_reclaimable"), kernel = SUM(stat, "kernel");
    kernel = kernel > 0 ? excess(kernel, slab_cache)
                        : SUM(stat, "kernel_stack", "pagetables", "percpu", "slab_unreclaimable");
    return (struct reading){
        .needed =
            kernel + SUM(stat, "active_anon", "inactive_anon", "unevictable", "sock", "hugetlb"),
        .cache = slab_cache + SUM(stat, "active_file", "inactive_file"),
        .faulted = SUM(stat, "pgfault") * page_bytes() +
                   SUM(stat, "thp_fault_alloc", "thp_collapse_alloc") * huge_page_bytes(),
    };
}

/* The need at a new peak between two readings. The cache is taken to have been no larger than at
 * either of them. A file that came and went would break that, but it takes no page faults. */
static uint64_t need_between(const struct reading *before, const struct reading *now)
{
    uint64_t need =
        now->peak > before->peak ? excess(now->peak, MAX(before->cache, now->cache)) : 0;
    return MIN(need, before->needed + excess(now->faulted, before->faulted));
}

static void give_number(struct look *look, size_t index, const char *file)
{
    AUTO_BUFFER struct buffer text = {0};
    if (cgroup_read(look->target.fd, file, &text))
        look_set(look, index, strtoull(buffer_text(&text), NULL, 10));
    else if (!cgroup_is_removed(look->target.fd))
        look_unknown(look, index, NOT_KEPT);
}

static void give_usage(struct look *look, struct state *state, struct buffer *stat)
{
    struct sysinfo node;
    if (sysinfo(&node) == 0 && node.totalswap == 0)
        look_set(look, MEMORY_SWAP, 0);
    else
        give_number(look, MEMORY_SWAP, "memory.swap.current");
    give_number(look, MEMORY_PEAK, "memory.peak");
    look_set(look, MEMORY_MAJOR_FAULTS, SUM(stat, "pgmajfault"));
    look_set(look, MEMORY_REFAULTS,
             SUM(stat, "workingset_refault_file", "workingset_refault_anon", "workingset_refault"));

    struct reading now = parse_stat(stat);
    now.peak = look->values[MEMORY_PEAK].value;
    /* Otherwise nothing has run in it yet. */
    if (now.faulted > 0) {
        uint64_t between = need_between(&state->before, &now);
        bool hidden = clearly_exceeds(between, MAX(state->before.needed, now.needed));
        look_set(look, MEMORY_NEEDED, now.needed);
        look->values[MEMORY_NEEDED].highest = hidden ? between : now.needed;
        look->values[MEMORY_NEEDED].estimate = hidden;
        memory_facts_add(&state->facts, monotonic_ns(), now.needed);
    }
    state->before = now;
}

/* The kernel counts a kill where the victim was, and the OOM where the limit is. */
static void give_ooms(struct look *look, struct state *state)
{
    const struct look_target *target = &look->target;
    AUTO_BUFFER struct buffer text = {0};
    uint64_t kills = target->last.oom_kills, ooms = target->last.ooms;
    bool known = (target->has_last && target->last.limit_pages > 0) ||
                 (cgroup_read(target->fd, "memory.events", &text) &&
                  cgroup_field(&text, "oom_kill", &kills) && cgroup_field(&text, "oom", &ooms));
    uint64_t new_kills = known ? excess(kills, look->values[MEMORY_OOM_KILLS].before) : 0;
    if (memory_limit_update(&state->facts.limit, look, target->fd, new_kills > 0 || look->last))
        state->above_kills += new_kills;
    if (!known)
        return;
    look_set(look, MEMORY_OOM_KILLS, kills);
    look_set(look, MEMORY_LIMIT_OOMS, ooms + state->above_kills);
}

static void take_last(struct look *look, struct memory_limit *limit)
{
    const struct last_usage *last = &look->target.last;
    if (last->peak_pages > 0)
        look_set(look, MEMORY_PEAK, last->peak_pages * page_bytes());
    uint64_t bytes = last->limit_pages * page_bytes();
    /* No limit is one of nearly 2^63 bytes. */
    if (bytes < (limit->bytes ?: UINT64_C(1) << 62)) {
        limit->bytes = bytes;
        limit->origin = LIMIT_CGROUP;
    }
}

/* At its own limit, the kernel kills only when there is nothing left to drop. The limit of a step
 * is not known here, and the last reading does not tell which of the two it was. */
static void raise_need_to_limit(struct look *look, const struct memory_limit *limit)
{
    struct look_value *needed = &look->values[MEMORY_NEEDED];
    const struct look_value *ooms = &look->values[MEMORY_LIMIT_OOMS];
    AUTO_BUFFER struct buffer text = {0};
    uint64_t own = 1, bytes = MIN(limit->bytes, look->values[MEMORY_PEAK].value);
    if (ooms->value <= ooms->before || (look->first && !look->target.whole) ||
        limit->origin != LIMIT_CGROUP || !clearly_exceeds(bytes, needed->highest))
        return;
    cgroup_read(look->target.fd, "memory.events.local", &text);
    cgroup_field(&text, "oom", &own);
    if (own == 0)
        return;
    if (needed->how == LOOK_NONE)
        look_set(look, MEMORY_NEEDED, 0);
    needed->highest = bytes;
    needed->estimate = true;
}

static void read_memory(struct look *look)
{
    const struct look_target *target = &look->target;
    struct state *followed = look->state, other = {0};
    AUTO_BUFFER struct buffer stat = {0};
    bool has_last = target->has_last && target->last.limit_pages > 0;
    if (target->is_process || (!cgroup_read(target->fd, "memory.stat", &stat) && !has_last)) {
        if (target->gone && followed->facts.id == target->id)
            followed->facts.id = 0;
        if (!target->is_process && cgroup_is_removed(target->fd))
            return;
        for (size_t i = MEMORY_PEAK; i < ARRAY_SIZE(measurements); i++)
            look_unknown(look, i,
                         target->is_process ? "only a cgroup has it; watch a job or a cgroup"
                                            : "the cgroup has no memory controller");
        return;
    }

    bool is_new = followed->facts.id != target->id;
    struct state *state = memory_facts_follow(&followed->facts, target) ? followed : &other;
    if (is_new) {
        state->above_kills = 0;
        /* Otherwise its peak may be an old one. */
        state->before = (struct reading){.peak = look->first && target->whole ? 0 : INT64_MAX};
    }
    if (stat.size > 0)
        give_usage(look, state, &stat);
    give_ooms(look, state);
    if (has_last)
        take_last(look, &state->facts.limit);
    raise_need_to_limit(look, &state->facts.limit);
    /* An allocation, or a limit above them all, counts once for all of a job's cgroups. */
    if (state == followed)
        memory_limit_give(&state->facts.limit, look, MEMORY_LIMIT);
    else if (followed->facts.limit.origin == LIMIT_CGROUP &&
             other.facts.limit.origin == LIMIT_CGROUP)
        look_set(look, MEMORY_LIMIT, other.facts.limit.bytes);
}

static const char *limitation(int cgroups, const char **remedy)
{
    AUTO_BUFFER struct buffer text = {0};
    if (!cgroup_read(cgroups, "cgroup.controllers", &text) || strstr(buffer_text(&text), "memory"))
        return NULL;
    *remedy = "boot with systemd.unified_cgroup_hierarchy=1, and without cgroup_disable=memory";
    return "cgroup2 has no memory controller, so a job's memory is that of its processes, with no "
           "peak with cache and no cause for an OOM kill";
}

static void conclude(const void *data, struct buffer *out)
{
    const struct state *state = data;
    if (!state->facts.any)
        return;
    json_write_open(out, "memory", '{');
    memory_facts_conclude(&state->facts, out);
    json_write_close(out, '}');
}

static void save(const void *data, struct buffer *out)
{
    const struct state *state = data;
    if (!state->facts.any)
        return;
    memory_facts_save(&state->facts, out);
    json_write_u64(out, "needed", state->before.needed);
    json_write_u64(out, "cache", state->before.cache);
    json_write_u64(out, "peak", state->before.peak);
    json_write_u64(out, "faulted", state->before.faulted);
    json_write_u64(out, "above_kills", state->above_kills);
}

static void restore(void *data, const json_t *saved)
{
    struct state *state = data;
    memory_facts_restore(&state->facts, saved);
    state->before = (struct reading){json_get_u64(saved, "needed"), json_get_u64(saved, "cache"),
                                     json_get_u64(saved, "peak"), json_get_u64(saved, "faulted")};
    state->above_kills = json_get_u64(saved, "above_kills");
}

const struct collector collector_memory = {
    "memory",
    measurements,
    ARRAY_SIZE(measurements),
    read_memory,
    .of_processes = true,
    .prompt = true,
    .limitation = limitation,
    .size = sizeof(struct state),
    .conclude_memory = conclude,
    .save = save,
    .restore = restore,
};
