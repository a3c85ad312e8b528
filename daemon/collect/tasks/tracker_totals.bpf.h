/* The tracker's totals: one for each cgroup or process tree, and for each program in it. */
#pragma once

#include "daemon/base/bpf/kernel.bpf.h"
#include "daemon/collect/tasks/tracker_shared.h"

/* Cgroups that are kept after their removal. The same number are spare in the queue. */
#define REMOVED_MIN 256
#define REMOVED_MAX 4096
/* A cgroup's later names go only to tasks that have used this much CPU time, doubled for each. */
#define FREE_NAMES 20
#define NAME_PRICE_NS 4000000ULL

union name {
    char text[TASK_NAME_SIZE];
    __u64 words[2];
};

struct charge {
    __u64 counts[TASK_COUNTS];
    union name name;
    __u64 task_cpu_ns;
    __u64 peak_pages;
};

struct tracker_state {
    __s64 n_cgroups;
    __s64 n_programs;
    __u64 n_removed;
    __u64 n_dropped;
    __u64 removed[REMOVED_MAX];
    struct tracker_cgroup blank; /* too large for the stack */
};

MAP(hpcd_cgroups, BPF_MAP_TYPE_HASH, TRACKER_CGROUPS_MAX, __u64, struct tracker_cgroup);
MAP(hpcd_programs, BPF_MAP_TYPE_HASH, TRACKER_PROGRAMS_MAX, struct tracker_program_key,
    struct tracker_program);
MAP(hpcd_tracker, BPF_MAP_TYPE_ARRAY, 1, __u32, struct tracker_state);

static __always_inline struct tracker_state *get_state(void)
{
    __u32 key = 0;
    return bpf_map_lookup_elem(&hpcd_tracker, &key);
}

static __always_inline struct tracker_cgroup *find_cgroup(__u64 id)
{
    return bpf_map_lookup_elem(&hpcd_cgroups, &id);
}

/* Hides a value from the compiler, which would else test only i != n. Linux 6.1 finds no end to
 * that. */
static __always_inline __u64 opaque(__u64 value)
{
    __asm__ volatile("" : "+r"(value));
    return value;
}

#define FOREACH_BELOW(i, n, max) for (__u64(i) = 0; (i) < (max) && opaque(i) < (n); (i)++)

/* From the cgroup with that id up to the root. */
#define FOREACH_ANCESTOR(cgroup, id)                                              \
    for (int step = 0; step <= TRACKER_DEPTH_MAX && ((cgroup) = find_cgroup(id)); \
         step++, (id) = (cgroup)->parent)

/* Cgroups */

static __always_inline __u32 depth_of(struct cgroup *cgroup)
{
    __u32 depth = BPF_CORE_READ(cgroup, level);
    return depth < TRACKER_DEPTH_MAX ? depth : TRACKER_DEPTH_MAX;
}

__noinline int read_ancestor(__u64 address, __u32 depth, __u64 *id)
{
    struct cgroup *cgroup = (struct cgroup *)address;
    if (!id)
        return 0;
    if (bpf_core_field_exists(cgroup->ancestors)) {
        __u64 *ancestors = __builtin_preserve_access_index((void *)&cgroup->ancestors);
        bpf_probe_read_kernel(&cgroup, sizeof(cgroup), ancestors + depth);
        *id = BPF_CORE_READ(cgroup, kn, id);
    } else {
        struct cgroup___before_6_1 *old = (void *)cgroup;
        __u64 *ids = __builtin_preserve_access_index((void *)&old->ancestor_ids);
        bpf_probe_read_kernel(id, sizeof(*id), ids + depth);
    }
    return 0;
}

/* Returns whether it is in the map. The last quarter of that is for the cgroups that root makes. */
__noinline int add_cgroup(__u64 id, __u64 parent, __u32 is_new)
{
    struct tracker_state *state = get_state();
    struct tracker_cgroup *cgroup = find_cgroup(id);
    if (cgroup || !state)
        return cgroup && cgroup->parent;
    bool by_root = is_new && !(id & TRACKER_TREE_BIT) && (__u32)bpf_get_current_uid_gid() == 0;
    if ((!by_root && state->n_cgroups >= TRACKER_CGROUPS_MAX / 4 * 3) ||
        bpf_map_update_elem(&hpcd_cgroups, &id, &state->blank, BPF_NOEXIST) != 0 ||
        !(cgroup = find_cgroup(id)))
        return false;
    __sync_fetch_and_add(&state->n_cgroups, 1);
    cgroup->lost_ns = is_new ? 0 : bpf_ktime_get_ns();
    *(volatile __u64 *)&cgroup->parent = parent;
    return true;
}

/* Gives the id of that cgroup, or of its nearest ancestor for which there is room. */
__noinline int enter_cgroup(__u64 address, __u32 is_new, __u64 *nearest)
{
    struct cgroup *cgroup = (struct cgroup *)address;
    if (!nearest)
        return 0;
    __u64 id = *nearest = BPF_CORE_READ(cgroup, kn, id), own_id = id;
    struct tracker_cgroup *known = find_cgroup(id);
    if (known && known->parent)
        return 0;
    *nearest = TRACKER_NO_PARENT;
    __u32 n = depth_of(cgroup) + 1;
    FOREACH_BELOW(depth, n, TRACKER_DEPTH_MAX + 1) {
        read_ancestor(address, depth, &id);
        if (!add_cgroup(id, *nearest, is_new && id == own_id))
            break;
        *nearest = id;
    }
    return 0;
}

__noinline int note_loss(__u64 id)
{
    struct tracker_cgroup *cgroup;
    FOREACH_ANCESTOR(cgroup, id)
        cgroup->lost_ns = bpf_ktime_get_ns();
    return 0;
}

__noinline int drop_removed(void)
{
    struct tracker_state *state = get_state();
    if (!state)
        return 0;
    __u64 next = state->n_dropped, n = state->n_removed - next;
    bool is_short = state->n_cgroups > TRACKER_CGROUPS_MAX / 8 * 5 ||
                    state->n_programs > TRACKER_PROGRAMS_MAX / 8 * 5;
    if (n < (is_short ? REMOVED_MIN : REMOVED_MAX - REMOVED_MIN) ||
        __sync_val_compare_and_swap(&state->n_dropped, next, next + 1) != next)
        return 0;
    struct tracker_program_key key = {state->removed[next % REMOVED_MAX], 0};
    struct tracker_cgroup *cgroup = find_cgroup(key.cgroup);
    if (!cgroup)
        return 0;
    FOREACH_BELOW(i, cgroup->n_names, TRACKER_NAMES_MAX) {
        key.name = cgroup->names[i];
        __sync_fetch_and_add(&state->n_programs,
                             bpf_map_delete_elem(&hpcd_programs, &key) ? 0 : -1);
    }
    bpf_map_delete_elem(&hpcd_cgroups, &key.cgroup);
    __sync_fetch_and_add(&state->n_cgroups, -1);
    return 0;
}

/* For a cgroup that has been removed, or a tree whose root has been reaped. */
__noinline int retire(__u64 id)
{
    struct tracker_state *state = get_state();
    if (!state || !find_cgroup(id))
        return 0;
    for (int i = 0; i < 4; i++)
        drop_removed();
    state->removed[__sync_fetch_and_add(&state->n_removed, 1) % REMOVED_MAX] = id;
    return 0;
}

/* Charging */

static __always_inline struct tracker_program *
add_program(struct tracker_cgroup *cgroup, struct tracker_program_key *key, struct charge *charge)
{
    struct tracker_state *state = get_state();
    __u32 n = cgroup->n_names;
    if (!state || n >= TRACKER_NAMES_MAX ||
        (key->cgroup & TRACKER_TREE_BIT && state->n_programs >= TRACKER_PROGRAMS_MAX / 4 * 3) ||
        (n >= FREE_NAMES && charge->task_cpu_ns < NAME_PRICE_NS << (n - FREE_NAMES)))
        return NULL;
    struct tracker_program program = {0};
    __builtin_memcpy(program.name, charge->name.text, sizeof(program.name));
    if (bpf_map_update_elem(&hpcd_programs, key, &program, BPF_NOEXIST) == 0) {
        __u64 place = __sync_fetch_and_add(&cgroup->n_names, 1);
        __asm__ volatile("" : "+r"(place));
        if (place < TRACKER_NAMES_MAX) {
            cgroup->names[place] = key->name;
            __sync_fetch_and_add(&state->n_programs, 1);
        } else {
            bpf_map_delete_elem(&hpcd_programs, key);
        }
    }
    return bpf_map_lookup_elem(&hpcd_programs, key);
}

__noinline int charge_cgroup(struct tracker_cgroup *cgroup, __u64 id, struct charge *charge)
{
    if (!cgroup || !charge)
        return 0;
    const __u64 odd = 0x9e3779b97f4a7c15;
    struct tracker_program_key key = {
        id, (charge->name.words[0] * odd + charge->name.words[1]) * odd >> 32};
    for (int i = 0; i < TASK_COUNTS; i++)
        if (charge->counts[i])
            __sync_fetch_and_add(&cgroup->counts[i], charge->counts[i]);
    struct tracker_program *program =
        bpf_map_lookup_elem(&hpcd_programs, &key) ?: add_program(cgroup, &key, charge);
    if (!program) {
        cgroup->unnamed = true;
        return 0;
    }
    for (int i = 0; i < PROGRAM_COUNTS; i++)
        if (charge->counts[i])
            __sync_fetch_and_add(&program->counts[i], charge->counts[i]);
    if (charge->peak_pages > program->peak_pages)
        program->peak_pages = charge->peak_pages;
    return 0;
}

__noinline int charge_ancestors(__u64 id, struct charge *charge)
{
    struct tracker_cgroup *cgroup;
    FOREACH_ANCESTOR(cgroup, id)
        charge_cgroup(cgroup, id, charge);
    return 0;
}
