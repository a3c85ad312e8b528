/* The accounting program's kernel side: see accounting.h.
 *
 * Each CPU has an owner, the cgroup that its counters are running for. Three programs can end an
 * owner's time: one at each switch, one wherever a task may have been moved, and one that the
 * daemon runs. A CPU touches only its own cells, so they need no locks; the pool is all it shares.
 *
 * Functions that are not static are verified once, and not again for each pass of a loop. The
 * verifier takes their pointers to be possibly NULL. But where returns are guarded against
 * speculation, calls are most of a switch's cost, so its usual path makes only one. */
#include "daemon/base/bpf/kernel.bpf.h"
#include "daemon/source/bpf/accounting_shared.h"

/* Indexed by a byte, which spares the verifier a proof. */
#define SLOTS 256
_Static_assert(ACCOUNTING_WORDS_MAX <= SLOTS, "a word's index is a byte");

struct perf_event {
    struct {
        __u64 value;
    } count;
} RELOCATED;

struct bpf_event_entry {
    struct perf_event *event;
} RELOCATED;

struct group_state {
    __u64 enabled;
    __u64 running;
    bool known; /* whether these and the group's last values are those of the previous reading */
};

#define RECENT_BITS 6

/* What the index gave for a cgroup. The id is 0 in an empty one. */
struct recent_cell {
    __u64 id;
    __u32 cell;
};

/* What a CPU keeps to itself. */
struct cpu_local {
    __u64 cgroup; /* the address of the incoming cgroup */
    __u32 cell;   /* the owner's, or else that of its nearest ancestor that has one */
    __u32 n_refused;
    __u32 share; /* of the ancestors so far */
    bool busy;
    __u8 due[8]; /* by enum accounting_timing: events that the kernel is about to count */
    __u64 change[SLOTS];
    __u64 last[SLOTS];
    struct group_state groups[ACCOUNTING_GROUPS_MAX];
    /* The owner and those of its ancestors that have no cell. */
    __u64 refused[ACCOUNTING_DEPTH_MAX + 1];
    struct recent_cell recent[1 << RECENT_BITS];
};

const volatile struct accounting_settings settings;

/* The loader sets the sizes that are given as 1 here. */
#define SHARED_ARRAY(name, size)           \
    struct {                               \
        __uint(type, BPF_MAP_TYPE_ARRAY);  \
        __uint(map_flags, BPF_F_MMAPABLE); \
        __uint(max_entries, 1);            \
        __uint(key_size, sizeof(__u32));   \
        __uint(value_size, size);          \
    } name SEC(".maps")

SHARED_ARRAY(hpcd_cells, 1);
SHARED_ARRAY(hpcd_cpus, sizeof(struct accounting_cpu));
SHARED_ARRAY(hpcd_pool, sizeof(struct accounting_pool));
SHARED_ARRAY(hpcd_ring, sizeof(__u64));

struct index_entry {
    __u32 cell;
    __u32 share;
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u64));
    __uint(value_size, sizeof(struct index_entry));
} hpcd_index SEC(".maps");

/* How many cells each share has. The first is root's, and has no limit. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, ACCOUNTING_SHARES + 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__s64));
} hpcd_shares SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(map_flags, BPF_F_PRESERVE_ELEMS);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u32));
} hpcd_events SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct cpu_local));
} hpcd_desks SEC(".maps");

static __always_inline void *element(void *map, __u32 key)
{
    return bpf_map_lookup_elem(map, &key);
}

/* Ids count the files made since boot, so they stay far below 2^51. CPUs stay below 2^13. */
static __always_inline __u64 index_key(__u64 id, __u32 cpu)
{
    return id << 13 | cpu;
}

/* An atomic addition is a barrier only if its result is fetched, so the result is kept in use. */
static __always_inline __s64 add_in_order(void *word, __s64 amount)
{
    __s64 before = __sync_fetch_and_add((__s64 *)word, amount);
    __asm__ volatile("" : "+r"(before) : : "memory");
    return before;
}

static __always_inline __u64 growth(__u64 now, __u64 before)
{
    return now > before ? now - before : 0;
}

/* Reading */

/* The older helper reads no clock. It gives an error in place of the value. */
static __always_inline bool read_member(__u64 event, __u64 *value)
{
    *value = bpf_perf_event_read(&hpcd_events, event);
    return *value < (__u64)-4095;
}

/* Each read of a topdown event stops the PMU and rewrites two registers. The read of slots has done
 * that already, and brought the counts of its whole group up to date, so they are only fetched. */
static __always_inline bool fetch_member(struct cpu_local *local, __u64 event, __u64 *value)
{
    /* The clock's word is not otherwise used. */
    struct bpf_array *array = (struct bpf_array *)as_number(&hpcd_events, &local->last[0]);
    struct bpf_event_entry *entry =
        (void *)read_u64(ADDRESS(array, pptrs) + sizeof(void *) * event);
    struct perf_event *member = entry ? BPF_CORE_READ(entry, event) : NULL;
    return member && !bpf_probe_read_kernel(value, sizeof(*value), (void *)ADDRESS(member, count));
}

static __always_inline enum accounting_timing timing_of(__u32 counter)
{
    return settings.timing[counter % ACCOUNTING_COUNTERS_MAX] & 7;
}

static __always_inline void note_value(struct cpu_local *local, __u32 counter, __u64 value)
{
    value += local->due[timing_of(counter)];
    __u8 word = settings.n_groups + counter;
    __u64 change = growth(value, local->last[word]);
    local->change[word] = change;
    local->last[word] += change;
}

static __always_inline __u64 time_missed(__u64 clock, __u64 enabled, __u64 running, bool disturbed)
{
    if (running == 0)
        return clock;
    __u64 missed = growth(disturbed ? clock : enabled, running);
    return missed < clock ? missed : clock;
}

__noinline int clear_change(struct cpu_local *local, __u32 first, __u32 end)
{
    for (__u32 i = 0; local && i < settings.n_counters && first + i < end; i++)
        local->change[(__u8)(settings.n_groups + first + i)] = 0;
    return 0;
}

/* Fills in the group's words of `change`. `events` is where the CPU's counters begin. `software`
 * says that it is group 0, which the compiler then knows. */
static __always_inline bool read_group(struct cpu_local *local, struct accounting_cpu *cpu,
                                       __u64 events, __u64 group, bool software)
{
    struct group_state *state = &local->groups[group];
    __u32 first = settings.group_start[group], end = settings.group_start[group + 1];
    __u32 timed = software ? settings.timed : 0;

    struct bpf_perf_event_value times;
    bool read =
        !bpf_perf_event_read_value(&hpcd_events, events + first + timed, &times, sizeof(times));
    for (__u32 i = 0; read && i < settings.n_counters && first + i < end; i++) {
        __u32 counter = first + i;
        __u64 value = times.counter;
        if (software && timing_of(counter) == ACCOUNTING_CLOCK)
            value = times.enabled;
        else if (i != timed)
            read = settings.has_topdown && timing_of(counter) == ACCOUNTING_WITH_LEADER
                       ? fetch_member(local, events + counter, &value)
                       : read_member(events + counter, &value);
        if (read)
            note_value(local, counter, value);
    }

    __u64 enabled = growth(times.enabled, state->enabled);
    __u64 running = growth(times.running, state->running);
    if (!read || !state->known) {
        enabled = running = 0;
        clear_change(local, first, end);
    }
    local->change[group] =
        software ? enabled : time_missed(local->change[0], enabled, running, cpu->disturbed);
    *state = (struct group_state){times.enabled, times.running, read};
    cpu->failed_reads += !read;
    return read;
}

/* The compiler would test a lower bound too on a copy of `group`, and Linux 6.1 cannot follow that.
 */
__noinline int read_later_group(struct cpu_local *local, struct accounting_cpu *cpu, __u64 events,
                                __u64 group)
{
    return local && cpu && group < ACCOUNTING_GROUPS_MAX &&
           read_group(local, cpu, events, group, false);
}

/* Returns whether every group could be read. Group 0 comes first, for its clock. */
static __always_inline bool read_groups(struct cpu_local *local, struct accounting_cpu *cpu)
{
    __u64 events = (__u64)bpf_get_smp_processor_id() * settings.n_counters;
    __u32 n_read = read_group(local, cpu, events, 0, true);
    for (__u32 group = 1; group < settings.n_groups; group++)
        n_read += read_later_group(local, cpu, events, group);
    return n_read == settings.n_groups;
}

/* Charging */

static __always_inline void charge_cells(const struct cpu_local *local)
{
    __u32 number = local->cell, n_words = settings.n_groups + settings.n_counters;
    for (int depth = 0; depth <= ACCOUNTING_DEPTH_MAX; depth++) {
        struct accounting_cell *cell = element(&hpcd_cells, number);
        if (!cell)
            return;
        for (__u32 i = 0; i < n_words; i++)
            cell->words[i] += local->change[i];
        number = cell->parent;
    }
}

__noinline int note_loss(struct cpu_local *local, struct accounting_cpu *cpu)
{
    struct accounting_pool *pool = element(&hpcd_pool, 0);
    if (!local || !cpu || !pool)
        return 0;
    __u64 now = bpf_ktime_get_ns();
    for (__u32 i = 0; i <= ACCOUNTING_DEPTH_MAX && i < local->n_refused; i++) {
        pool->loss_times[accounting_loss_slot(local->refused[i], 0)] = now;
        pool->loss_times[accounting_loss_slot(local->refused[i], 1)] = now;
    }
    cpu->lost_ns += local->change[0];
    cpu->loss_time = now;
    return 0;
}

static __always_inline void step_sequence(struct accounting_cpu *cpu)
{
    __asm__ volatile("" : : : "memory");
    if (settings.weak_ordering)
        add_in_order(&cpu->sequence, 1);
    else
        cpu->sequence++;
    __asm__ volatile("" : : : "memory");
}

/* An unstable clock can stand still for a whole turn, but readers look for counts only where time
 * has passed. Returns whether there is anything to charge. */
__noinline int mend_stalled_clock(struct cpu_local *local)
{
    if (!local || !local->groups[0].known)
        return false;
    __u64 any = 0;
    for (__u32 i = 0; i < settings.n_counters; i++)
        any |= local->change[(__u8)(settings.n_groups + i)];
    local->change[0] = any != 0;
    return any != 0;
}

/* Charges the owner with all that has been counted since the last call. */
__noinline int settle(struct cpu_local *local, struct accounting_cpu *cpu)
{
    if (!local || !cpu)
        return 0;
    read_groups(local, cpu);
    if (local->change[0] == 0 && !mend_stalled_clock(local))
        return 0;
    if (local->n_refused > 0)
        note_loss(local, cpu);
    step_sequence(cpu);
    charge_cells(local);
    step_sequence(cpu);
    return 0;
}

/* Cells */

static __always_inline __u32 find_cell(__u64 id)
{
    __u64 key = index_key(id, bpf_get_smp_processor_id());
    struct index_entry *entry = bpf_map_lookup_elem(&hpcd_index, &key);
    return entry ? entry->cell : ACCOUNTING_NO_CELL;
}

static __always_inline __u32 find_recent_cell(struct cpu_local *local, __u64 id)
{
    struct recent_cell *recent = &local->recent[id * 0x9e3779b97f4a7c15ULL >> (64 - RECENT_BITS)];
    if (recent->id == id)
        return recent->cell;
    __u32 cell = find_cell(id);
    if (cell != ACCOUNTING_NO_CELL)
        *recent = (struct recent_cell){id, cell};
    return cell;
}

__noinline int forget_recent_cells(struct cpu_local *local)
{
    for (int i = 0; local && i < 1 << RECENT_BITS; i++)
        local->recent[i].id = 0;
    return 0;
}

/* `first` is for a user's cgroup in one of root's, which as a rule only root can make. */
__noinline int may_have_cell(__u32 share, __u32 depth, __u32 first)
{
    struct accounting_pool *pool = element(&hpcd_pool, 0);
    __s64 *held = element(&hpcd_shares, share);
    if (!pool || !held)
        return false;
    __s64 left = pool->available;
    if (depth > ACCOUNTING_JOB_DEPTH && left <= settings.n_cells / 8)
        return false;
    return share == 0 || *held < left || (first && left > settings.n_cells / 4);
}

/* No CPU waits for another: once it has its claim on `available`, a place in the ring is sure. */
__noinline int make_cell(__u64 id, __u32 parent_number, __u32 flags, __u32 share)
{
    struct accounting_pool *pool = element(&hpcd_pool, 0);
    __s64 *held = element(&hpcd_shares, share);
    if (!pool || !held || pool->available <= 0)
        return (int)ACCOUNTING_NO_CELL;
    __u32 cpu = bpf_get_smp_processor_id();
    struct index_entry none = {ACCOUNTING_NO_CELL, share}, *entry = NULL;
    __u64 key = index_key(id, cpu);
    if (add_in_order(&pool->available, -1) > 0 &&
        bpf_map_update_elem(&hpcd_index, &key, &none, BPF_NOEXIST) == 0)
        entry = bpf_map_lookup_elem(&hpcd_index, &key);
    if (!entry) {
        add_in_order(&pool->available, 1);
        return (int)ACCOUNTING_NO_CELL;
    }

    __u64 *slot = element(&hpcd_ring, (__u64)add_in_order(&pool->taken, 1) % settings.n_cells);
    __u32 number = slot ? *slot : ACCOUNTING_NO_CELL;
    struct accounting_cell *cell = element(&hpcd_cells, number);
    if (cell) {
        __u32 n_words = settings.n_groups + settings.n_counters;
        for (__u32 i = 0; i < n_words; i++)
            ((volatile __u64 *)cell->words)[i] = 0;
        *cell =
            (struct accounting_cell){.id = id, .parent = parent_number, .cpu = cpu, .flags = flags};
        struct accounting_cell *parent = element(&hpcd_cells, parent_number);
        if (parent) {
            parent->children++;
            cell->depth = parent->depth + 1;
        }
        entry->cell = number;
        add_in_order(held, 1);
    }
    add_in_order(&pool->made, 1);
    return (int)number;
}

/* Frees the cell if it is released and childless, and then returns its parent. */
__noinline int free_cell(__u32 number)
{
    struct accounting_pool *pool = element(&hpcd_pool, 0);
    struct accounting_cell *cell = element(&hpcd_cells, number);
    if (!pool || !cell || !(cell->flags & ACCOUNTING_CELL_RELEASED) || cell->children > 0)
        return (int)ACCOUNTING_NO_CELL;
    __u64 key = index_key(cell->id, cell->cpu);
    __u64 *slot = element(&hpcd_ring, pool->returned % settings.n_cells);
    struct index_entry *entry = bpf_map_lookup_elem(&hpcd_index, &key);
    __s64 *held = entry ? element(&hpcd_shares, entry->share) : NULL;
    if (!slot || !held || bpf_map_delete_elem(&hpcd_index, &key) != 0)
        return (int)ACCOUNTING_NO_CELL;
    add_in_order(held, -1);
    __u32 parent_number = cell->parent;
    struct accounting_cell *parent = element(&hpcd_cells, parent_number);
    if (parent)
        parent->children--;
    cell->id = 0;
    *slot = number;
    pool->returned++;
    add_in_order(&pool->available, 1);
    return (int)parent_number;
}

/* Owners */

static __always_inline __u32 share_of(struct cgroup *cgroup)
{
    struct kernfs_iattrs *attributes = BPF_CORE_READ(cgroup, kn, iattr);
    __u32 uid = attributes ? BPF_CORE_READ(attributes, ia_uid.val) : 0;
    return uid ? 1 + uid % ACCOUNTING_SHARES : 0;
}

/* Takes the CPU's cell one step down the incoming cgroup's line of ancestors. */
__noinline int descend(struct cpu_local *local, __u32 depth)
{
    if (!local)
        return 0;
    struct cgroup *cgroup = (struct cgroup *)local->cgroup;
    __u64 id = 0;
    if (bpf_core_field_exists(cgroup->ancestors)) {
        __u64 *ancestors = __builtin_preserve_access_index((void *)&cgroup->ancestors);
        bpf_probe_read_kernel(&cgroup, sizeof(cgroup), ancestors + depth);
        id = BPF_CORE_READ(cgroup, kn, id);
    } else {
        struct cgroup___before_6_1 *old = (void *)cgroup;
        __u64 *ids = __builtin_preserve_access_index((void *)&old->ancestor_ids);
        bpf_probe_read_kernel(&id, sizeof(id), ids + depth);
        /* Only the cgroup itself is at hand, so an ancestor counts as not removed. */
        if (BPF_CORE_READ(cgroup, level) != (int)depth)
            cgroup = NULL;
    }
    if (id == 0)
        return 0;

    __u32 n_refused = local->n_refused, cell = ACCOUNTING_NO_CELL;
    bool first = local->share == 0;
    /* Where an ancestor is not at hand, the incoming cgroup's owner stands in for its owner. */
    if (n_refused == 0 && first && depth > 0)
        local->share = share_of(cgroup ?: (struct cgroup *)local->cgroup);
    if (n_refused == 0)
        cell = find_cell(id);
    if (n_refused == 0 && cell == ACCOUNTING_NO_CELL && may_have_cell(local->share, depth, first)) {
        bool removed = depth > 0 && cgroup && !(BPF_CORE_READ(cgroup, self.flags) & CSS_ONLINE);
        cell = make_cell(id, local->cell, removed ? ACCOUNTING_CELL_POSTHUMOUS : 0, local->share);
    }
    if (cell != ACCOUNTING_NO_CELL) {
        local->cell = cell;
    } else if (n_refused <= ACCOUNTING_DEPTH_MAX) {
        local->refused[n_refused] = id;
        local->n_refused++;
    }
    return 0;
}

static __always_inline void note_refusal(const struct cpu_local *local, struct accounting_cpu *cpu)
{
    struct accounting_cell *nearest = element(&hpcd_cells, local->cell);
    if (nearest)
        nearest->flags |= ACCOUNTING_CELL_CHILD_REFUSED;
    else
        cpu->root_refused = true;
}

static __always_inline void set_owner(struct cpu_local *local, struct accounting_cpu *cpu,
                                      struct cgroup *cgroup)
{
    cpu->owner_id = cgroup->kn->id;
    local->n_refused = 0;
    local->cell = find_recent_cell(local, cpu->owner_id);
    if (local->cell == ACCOUNTING_NO_CELL) {
        local->cgroup = (__u64)cgroup;
        local->share = 0;
        int level = cgroup->level;
        for (int depth = 0; depth <= ACCOUNTING_DEPTH_MAX && depth <= level; depth++)
            descend(local, depth);
        if (local->n_refused > 0)
            note_refusal(local, cpu);
    }
    cpu->owner = local->n_refused == 0 ? local->cell : ACCOUNTING_NO_CELL;
}

static __always_inline struct cgroup *current_cgroup(void)
{
    struct task_struct *task = bpf_get_current_task_btf();
    return task->cgroups->dfl_cgrp;
}

static __always_inline __u64 perf_cgroup(struct task_struct *task)
{
    struct css_set *set = task->cgroups;
    __u64 *states = __builtin_preserve_access_index((void *)&set->subsys);
    __u64 state = 0;
    if (bpf_core_enum_value_exists(enum cgroup_subsys_id, perf_event_cgrp_id))
        states += bpf_core_enum_value(enum cgroup_subsys_id, perf_event_cgrp_id);
    bpf_probe_read_kernel(&state, sizeof(state), states);
    return state;
}

/* Programs. None is preempted, but all except the first can be interrupted by another. */

static __always_inline void set_busy(struct cpu_local *local, bool busy)
{
    __asm__ volatile("" : : : "memory");
    local->busy = busy;
    __asm__ volatile("" : : : "memory");
}

SEC("tp_btf/sched_switch")
int hpcd_switch(__u64 *arguments)
{
    struct task_struct *previous = (void *)arguments[1], *next = (void *)arguments[2];
    struct accounting_cpu *cpu = element(&hpcd_cpus, bpf_get_smp_processor_id());
    if (!cpu || !cpu->active)
        return 0;
    cpu->switches++;
    struct cgroup *cgroup = next->cgroups->dfl_cgrp;
    if (cgroup->kn->id == cpu->owner_id)
        return 0;
    struct cpu_local *local = element(&hpcd_desks, 0);
    if (!local || local->busy)
        return 0;

    local->due[ACCOUNTING_AFTER_SWITCH] = 1;
    if (settings.counts_cgroup_switches)
        local->due[ACCOUNTING_AFTER_CGROUP_SWITCH] = perf_cgroup(previous) != perf_cgroup(next);
    settle(local, cpu);
    local->due[ACCOUNTING_AFTER_SWITCH] = local->due[ACCOUNTING_AFTER_CGROUP_SWITCH] = 0;
    set_owner(local, cpu, cgroup);
    return 0;
}

/* Runs after a task has been moved, and at the end of each interrupt that one CPU sends another to
 * have a function called: perf sends one to a moved task's CPU, and the mover waits for it. Where
 * it can, it also runs as a task leaves the scheduler, in case the switch to it was not traced. */
SEC("raw_tp")
int hpcd_move(void *arguments __attribute__((unused)))
{
    struct accounting_cpu *cpu = element(&hpcd_cpus, bpf_get_smp_processor_id());
    if (!cpu || !cpu->active || current_cgroup()->kn->id == cpu->owner_id)
        return 0;
    struct cpu_local *local = element(&hpcd_desks, 0);
    if (!local || local->busy)
        return 0;
    set_busy(local, true);
    /* An interrupt may have stopped the CPU's counting meanwhile. */
    if (cpu->active) {
        cpu->moves++;
        settle(local, cpu);
        set_owner(local, cpu, current_cgroup());
    }
    set_busy(local, false);
    return 0;
}

__noinline int start(struct cpu_local *local, struct accounting_cpu *cpu)
{
    if (!local || !cpu)
        return ACCOUNTING_REFUSED;
    /* New counters may stand below the old ones' last values. */
    __u32 n_words = settings.n_groups + settings.n_counters;
    for (__u32 i = 0; i < n_words; i++)
        ((volatile __u64 *)local->last)[i] = 0;
    cpu->active = read_groups(local, cpu);
    return cpu->active ? ACCOUNTING_DONE : ACCOUNTING_UNREADABLE;
}

/* A cell of another CPU can be released only while that one is not counting. */
__noinline int release(__u32 number)
{
    struct accounting_cell *cell = element(&hpcd_cells, number);
    if (!cell || cell->id == 0 || cell->flags & ACCOUNTING_CELL_RELEASED)
        return ACCOUNTING_REFUSED;
    struct accounting_cpu *cpu = element(&hpcd_cpus, cell->cpu);
    if (!cpu || (cpu->active && cell->cpu != bpf_get_smp_processor_id()))
        return ACCOUNTING_REFUSED;
    cell->flags |= ACCOUNTING_CELL_RELEASED;
    for (int depth = 0; depth <= ACCOUNTING_DEPTH_MAX && number != ACCOUNTING_NO_CELL; depth++)
        number = free_cell(number);
    return ACCOUNTING_DONE;
}

SEC("raw_tp")
int hpcd_order(__u64 *arguments)
{
    __u64 order = arguments[0], argument = arguments[1];
    struct accounting_cpu *cpu = element(&hpcd_cpus, bpf_get_smp_processor_id());
    struct cpu_local *local = element(&hpcd_desks, 0);
    if (!cpu || !local)
        return ACCOUNTING_REFUSED;
    if (local->busy)
        return ACCOUNTING_BUSY;
    set_busy(local, true);

    int answer = ACCOUNTING_DONE;
    if (cpu->active)
        settle(local, cpu);
    /* While a CPU is stopped, another may release its cells. */
    if (order == ACCOUNTING_RELEASE || order == ACCOUNTING_START)
        forget_recent_cells(local);
    if (order == ACCOUNTING_START)
        answer = start(local, cpu);
    else if (order == ACCOUNTING_STOP)
        cpu->active = false;
    else if (order == ACCOUNTING_DISTURB)
        cpu->disturbed = argument != 0;
    else if (order == ACCOUNTING_RELEASE)
        answer = release(argument);
    if (cpu->active)
        set_owner(local, cpu, current_cgroup());

    set_busy(local, false);
    return answer;
}
