/* A target's memory, from its processes.
 *
 * The kernel keeps each one's resident pages and their highest sum, which cost nothing to read. Two
 * things take more. Pages that processes share are told apart by smaps_rollup, within a budget. And
 * the need between two looks is estimated from the processes whose own peak has risen. */
#include "daemon/collect/memory_of_tasks.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#include "daemon/base/cgroup_files.h"
#include "daemon/base/proc.h"
#include "util/cgroupfs.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/json_write.h"

#define FILE_SIZE_MAX 65536
#define HOLDER_BYTES_MIN (1 << 20)
#define COUNT_SLACK (256 << 10)
/* A process that is older than this at the first look has a past that was not seen. */
#define LATE_NS NS_PER_S
#define DYING_NS (60 * NS_PER_S)
/* The kernel's quick counts lag by some pages for each CPU, which matters below this. */
#define COARSE_BYTES (4 << 20)

/* smaps_rollup walks the page tables, and the process can map nothing meanwhile. */
#define ROLLUP_PAGE_NS 55
#define ROLLUP_PROCESS_NS (100 * NS_PER_US)
#define ROLLUP_HOLD_MAX_NS (30 * NS_PER_MS)
#define ROLLUP_LOOK_MAX_NS (120 * NS_PER_MS)
#define ROLLUP_CREDIT_MAX_NS (400 * NS_PER_MS)
#define ROLLUP_CREDIT_EVERY 4000 /* a thread's targets earn a nanosecond in so many */
#define ROLLUP_AGE_MAX_NS (600 * NS_PER_S)

static _Thread_local struct {
    bool read;
    uint64_t kills, huge_pages;
} node;

static _Thread_local uint64_t rollup_credit_ns = ROLLUP_CREDIT_MAX_NS, rollup_credited_ns;

struct census {
    struct process_memory *processes; /* by pid */
    size_t n;
    uint64_t now_ns;
    /* Of those that live. */
    uint64_t summed;  /* with shared pages as often as they are mapped */
    uint64_t least;   /* as if all that can be shared were */
    uint64_t guessed; /* from the page faults */
    uint64_t swap;
    /* Of all. */
    uint64_t shmem; /* the most of one */
    uint64_t oldest_ns;
    uint64_t kills;
    bool has_unsized_victim;
};

void memory_of_tasks_prepare(void)
{
    AUTO_BUFFER struct buffer text = {0};
    uint64_t faulted = 0, collapsed = 0;
    node.read = file_read(AT_FDCWD, "/proc/vmstat", FILE_SIZE_MAX, &text) == 0 &&
                cgroup_field(&text, "oom_kill", &node.kills);
    cgroup_field(&text, "thp_fault_alloc", &faulted);
    cgroup_field(&text, "thp_collapse_alloc", &collapsed);
    node.huge_pages = faulted + collapsed;
}

static int by_pid(const void *a, const void *b)
{
    return ((const struct process_memory *)a)->pid - ((const struct process_memory *)b)->pid;
}

/* One with no memory if the parent is not the target's. */
static const struct process_memory *parent_of(const struct census *census,
                                              const struct process_memory *process)
{
    static const struct process_memory none;
    const struct process_memory key = {.pid = process->parent};
    return bsearch(&key, census->processes, census->n, sizeof(key), by_pid) ?: &none;
}

/* After vfork(). A fork() would not have copied the entries for files. */
static bool borrows_memory(const struct census *census, const struct process_memory *process)
{
    const struct process_memory *parent = parent_of(census, process);
    return process->forked && process->file == parent->file && process->anon == parent->anon;
}

/* A forked process starts with its parent's pages, and takes a fault for each that it adds or
 * copies, unless that is a huge one. An orphan has only its faults to go by. */
static uint64_t not_inherited(const struct census *census, const struct process_memory *process,
                              uint64_t bytes, uint64_t shared)
{
    const struct process_memory *parent = parent_of(census, process);
    uint64_t added = excess(bytes, parent->anon ?: parent->peak ?: bytes);
    uint64_t faulted = excess(process->faults * page_bytes(), shared);
    return process->forked ? MIN(bytes, MAX(added, faulted)) : bytes;
}

static uint64_t own_bytes(const struct census *census, const struct process_memory *process)
{
    return not_inherited(census, process, process->anon, process->shmem);
}

static struct census take_census(struct process_memory *processes, size_t n)
{
    static struct process_memory none;
    struct census census = {n > 0 ? processes : &none, n, monotonic_ns(), .oldest_ns = UINT64_MAX};
    qsort(census.processes, n, sizeof(*processes), by_pid);
    /* The most of one: what may be the same pages in all, and is in no parent. */
    uint64_t shmem = 0, forked = 0, orphaned = 0, living = 0;
    for (size_t i = 0; i < n; i++) {
        const struct process_memory *process = &processes[i], *parent = parent_of(&census, process);
        census.shmem = MAX(census.shmem, process->shmem);
        census.oldest_ns = MIN(census.oldest_ns, process->start_ns);
        census.kills += process->oom_killed;
        census.has_unsized_victim |= process->oom_killed && process->peak == 0;
        if (process->end_ns || borrows_memory(&census, process))
            continue;
        uint64_t own = own_bytes(&census, process), parents = parent->end_ns ? 0 : parent->anon;
        census.summed += process->anon + process->shmem;
        census.least += process->forked ? 0 : process->anon;
        census.guessed += own;
        living++;
        census.swap += excess(process->swap, process->forked ? parent->swap : 0);
        shmem = MAX(shmem, process->shmem);
        forked = MAX(forked, process->forked ? excess(process->anon, parents) : 0);
        orphaned = MAX(orphaned, excess(process->anon, own + parents));
    }
    census.least += shmem + forked;
    /* Each has a stack, even if that is not counted yet. */
    census.guessed = MAX(census.guessed + shmem + orphaned, living * page_bytes());
    return census;
}

static uint64_t rollup_cost_ns(const struct process_memory *process)
{
    return ROLLUP_PROCESS_NS +
           (process->anon + process->shmem + process->file) / page_bytes() * ROLLUP_PAGE_NS;
}

static bool holds_pages(const struct census *census, const struct process_memory *process)
{
    return !process->end_ns && process->anon + process->shmem > 0 &&
           !borrows_memory(census, process);
}

static bool can_afford_rollups(const struct census *census)
{
    rollup_credit_ns +=
        (census->now_ns - (rollup_credited_ns ?: census->now_ns)) / ROLLUP_CREDIT_EVERY;
    rollup_credit_ns = MIN(rollup_credit_ns, ROLLUP_CREDIT_MAX_NS);
    rollup_credited_ns = census->now_ns;
    uint64_t cost_ns = 0;
    for (size_t i = 0; i < census->n; i++) {
        uint64_t ns =
            holds_pages(census, &census->processes[i]) ? rollup_cost_ns(&census->processes[i]) : 0;
        if (ns > ROLLUP_HOLD_MAX_NS)
            return false;
        cost_ns += ns;
    }
    return cost_ns <= MIN(rollup_credit_ns, ROLLUP_LOOK_MAX_NS);
}

static bool read_process(pid_t pid, const char *file, struct buffer *text)
{
    char path[48];
    snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);
    return file_read(AT_FDCWD, path, FILE_SIZE_MAX, text) == 0;
}

static uint64_t distance(uint64_t a, uint64_t b)
{
    return MAX(a, b) - MIN(a, b);
}

/* Each process's share of each page. A share changes as others map the page or let go of it, so
 * the sum is -EAGAIN if a process has ended meanwhile, or its shared memory has changed. */
static int64_t sum_rollups(const struct census *census)
{
    AUTO_BUFFER struct buffer text = {0};
    uint64_t sum = 0, unread = 0, changed = 0, anon_kib, shmem_kib;
    for (size_t i = 0; i < census->n; i++) {
        const struct process_memory *process = &census->processes[i];
        if (!holds_pages(census, process))
            continue;
        if (read_process(process->pid, "smaps_rollup", &text) &&
            cgroup_field(&text, "Pss_Anon:", &anon_kib) &&
            cgroup_field(&text, "Pss_Shmem:", &shmem_kib))
            sum += (anon_kib + shmem_kib) << 10;
        else
            unread += process->anon + process->shmem;
    }
    for (size_t i = 0; i < census->n; i++) {
        const struct process_memory *process = &census->processes[i];
        if (!holds_pages(census, process))
            continue;
        bool lives = read_process(process->pid, "status", &text) &&
                     cgroup_field(&text, "RssShmem:", &shmem_kib);
        /* The kernel's quick count of each can be off by a little. */
        changed += lives ? excess(distance(process->shmem, shmem_kib << 10), COUNT_SLACK)
                         : process->anon + process->shmem;
    }
    return clearly_exceeds(sum + changed, sum)  ? -EAGAIN
           : clearly_exceeds(sum + unread, sum) ? -EACCES
                                                : (int64_t)sum;
}

/* What the processes hold now, with shared pages once. */
static uint64_t held_now(struct memory_of_tasks *state, const struct census *census)
{
    struct sharing *known = &state->sharing;
    if (!clearly_exceeds(census->summed, census->least))
        return census->guessed;
    uint64_t moved =
        MAX(distance(census->summed, known->summed), distance(census->guessed, known->guessed));
    bool outdated = clearly_exceeds(known->distinct + moved, known->distinct);
    if ((outdated || census->now_ns - known->ns > ROLLUP_AGE_MAX_NS) &&
        can_afford_rollups(census)) {
        uint64_t before_ns = thread_cpu_ns();
        int64_t sum = sum_rollups(census);
        rollup_credit_ns = excess(rollup_credit_ns, thread_cpu_ns() - before_ns);
        if (sum == -EAGAIN)
            return census->least;
        if (sum >= 0) {
            *known =
                (struct sharing){census->now_ns, census->summed, census->guessed, (uint64_t)sum};
            return known->distinct;
        }
    }
    if (!outdated)
        return known->distinct;
    uint64_t most = known->distinct + excess(census->summed, known->summed) +
                    excess(census->guessed, known->guessed);
    state->doubt = MAX(state->doubt, MIN(most, census->summed));
    return census->guessed;
}

static struct memory_holder find_holder(const struct memory_of_tasks *state, pid_t pid)
{
    for (size_t i = 0; i < state->n_holders; i++)
        if (state->holders[i].pid == pid)
            return state->holders[i];
    return (struct memory_holder){0};
}

static void note_holders(struct memory_of_tasks *state, const struct census *census)
{
    state->look_ns = census->now_ns;
    state->n_holders = 0;
    for (size_t i = 0; i < census->n; i++) {
        const struct process_memory *process = &census->processes[i];
        if (process->end_ns || process->peak < HOLDER_BYTES_MIN)
            continue;
        struct memory_holder holder = {process->pid,
                                       (uint32_t)(own_bytes(census, process) / page_bytes()),
                                       (uint32_t)((process->file + process->shmem) / page_bytes()),
                                       (uint32_t)(process->peak / page_bytes())};
        struct memory_holder *least = state->holders;
        for (size_t h = 0; h < state->n_holders; h++)
            least = state->holders[h].peak < least->peak ? &state->holders[h] : least;
        if (state->n_holders < MEMORY_HOLDERS_MAX)
            state->holders[state->n_holders++] = holder;
        else if (least->peak < holder.peak)
            *least = holder;
    }
}

/* The kernel's peak includes mapped files, which take far fewer faults than pages. */
static uint64_t own_peak(const struct memory_of_tasks *state, const struct census *census,
                         const struct process_memory *process, const struct memory_holder *before)
{
    uint64_t shared = MAX(process->file + process->shmem, before->shared * page_bytes());
    uint64_t peak = MIN(excess(process->peak, shared),
                        process->faults * page_bytes() + state->huge * huge_page_bytes());
    return not_inherited(census, process, peak, process->file > 0 ? process->shmem : shared);
}

struct change {
    uint64_t ns;
    int64_t bytes;
};

static int by_time(const void *a, const void *b)
{
    const struct change *x = a, *y = b;
    return x->ns != y->ns ? (x->ns < y->ns ? -1 : 1)
                          : (x->bytes > y->bytes) - (x->bytes < y->bytes);
}

/* The most that it needed since the last look, or 0 if no process shows a peak that the looks have
 * missed. Such a peak is taken to have lasted for the process's life, and any other process to have
 * held the less of what it had then and has now. `largest` is raised to any one's peak ever. */
static uint64_t need_between(const struct memory_of_tasks *state, const struct census *census,
                             uint64_t *largest)
{
    AUTO_FREE struct change *changes = array_new(2 * census->n, sizeof(*changes));
    size_t n = 0;
    bool any = false;
    for (size_t i = 0; i < census->n; i++) {
        const struct process_memory *process = &census->processes[i];
        struct memory_holder before = find_holder(state, process->pid);
        uint64_t now = own_bytes(census, process), peak = own_peak(state, census, process, &before);
        /* One that is no holder was small, unless there was no room or no look. */
        bool known = before.pid || process->start_ns >= state->look_ns ||
                     (state->n_holders < MEMORY_HOLDERS_MAX && state->look_ns != UINT64_MAX);
        bool risen = known && clearly_exceeds(process->peak, before.peak * page_bytes()) &&
                     (process->end_ns || clearly_exceeds(peak, now));
        uint64_t bytes = risen ? peak : known ? MIN(before.own * page_bytes(), now) : now;
        any |= risen;
        *largest = MAX(*largest, peak + process->shmem);
        changes[n++] = (struct change){process->start_ns, (int64_t)bytes};
        changes[n++] = (struct change){process->end_ns ?: UINT64_MAX, -(int64_t)bytes};
    }
    if (!any)
        return 0;
    qsort(changes, n, sizeof(*changes), by_time);
    int64_t bytes = 0, most = 0;
    for (size_t i = 0; i < n; i++) {
        bytes += changes[i].bytes;
        most = MAX(most, bytes);
    }
    return (uint64_t)most + census->shmem;
}

/* No need was above the controller's peak. */
static uint64_t within_peak(const struct look_target *target, uint64_t bytes)
{
    int64_t peak = target->has_last ? (int64_t)(target->last.peak_pages * page_bytes()) : 0;
    if (peak == 0)
        file_read_number(target->fd, "memory.peak", &peak);
    return peak > 0 ? MIN(bytes, (uint64_t)peak) : bytes;
}

static void give_need(struct look *look, size_t index, struct memory_of_tasks *state,
                      const struct census *census, bool followed)
{
    struct look_value *value = &look->values[index];
    uint64_t now = state->controlled ? value->before
                   : followed        ? held_now(state, census)
                                     : census->guessed;
    uint64_t largest = 0, between = 0;
    if (followed) {
        /* What was guessed too high at either look was too high between them. */
        uint64_t surplus = excess(census->guessed, now);
        between = excess(need_between(state, census, &largest), MAX(state->surplus, surplus));
        state->surplus = surplus;
        note_holders(state, census);
        if (look->target.whole && largest > state->most)
            between = MAX(between, largest);
    }
    bool hidden = clearly_exceeds(between, now) || (now == 0 && between > 0);
    if (hidden && state->controlled)
        between = within_peak(&look->target, between);
    if (!state->controlled && (now > 0 || hidden || state->most > 0)) {
        look_set(look, index, now);
        value->highest = hidden ? between : now;
        if (followed && !look->target.gone)
            memory_facts_add(&state->facts, census->now_ns, now);
    } else if (hidden) {
        look_add(look, index, between);
    } else if (!state->controlled) {
        look_unknown(look, index,
                     "no look has found a process, and none of any size was seen to end");
    }
    state->most = MAX(state->most, now);
    value->estimate = hidden && clearly_exceeds(between, state->most);
    state->most = MAX(state->most, hidden ? between : 0);
    value->estimate |= look->last && !state->controlled && state->most < COARSE_BYTES;
}

static int open_cgroup_of(pid_t pid)
{
    CLEANUP(cgroupfs_close) struct cgroupfs cgroups = {.fd = -1};
    AUTO_BUFFER struct buffer name = {0};
    return cgroupfs_open(&cgroups) < 0 || proc_cgroup(pid, &name) < 0
               ? -1
               : cgroupfs_open_name(&cgroups, buffer_text(&name), &(struct error){0});
}

/* By SIGKILL, or with the status that a shell has when its command was. It must be a zombie. */
static bool was_killed(pid_t pid)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *last = read_process(pid, "stat", &text) ? strrchr(buffer_text(&text), ' ') : NULL;
    long status = strtol(last ?: "0", NULL, 10);
    return status == SIGKILL || status == W_EXITCODE(128 + SIGKILL, 0);
}

/* Without the controller. `kills` are those that were seen, and `sure` says that those are all. */
static void give_ooms(struct look *look, size_t first, struct memory_of_tasks *state,
                      struct memory_limit *limit, uint64_t kills, bool sure)
{
    const struct look_target *target = &look->target;
    bool fresh = kills > 0 || !sure;
    bool due = fresh || monotonic_ns() >= limit->due_ns;
    AUTO_CLOSE int own = target->is_process && due ? open_cgroup_of((pid_t)target->id) : -1;
    bool at_limit = memory_limit_update(limit, look, target->is_process ? own : target->fd, fresh);
    memory_limit_give(limit, look, first + MEMORY_LIMIT);

    /* A victim takes a while to end, so the kill may have been noticed at an earlier look. */
    bool suspected = monotonic_ns() < state->suspect_until_ns;
    at_limit |= suspected && state->suspect_at_limit;
    if (!sure) {
        state->suspect_until_ns = monotonic_ns() + DYING_NS;
        state->suspect_at_limit = at_limit;
    }
    bool inferred =
        (suspected || !sure) && target->is_process && target->gone && was_killed((pid_t)target->id);
    kills = MAX(kills, inferred);
    look_add(look, first + MEMORY_OOM_KILLS, kills);
    look_add(look, first + MEMORY_LIMIT_OOMS, at_limit ? kills : 0);
    look->values[first + MEMORY_OOM_KILLS].estimate = inferred;
    look->values[first + MEMORY_OOM_KILLS].at_least = !sure && !inferred;
    if (!sure && kills == 0)
        look_unknown(look, first + MEMORY_OOM_KILLS,
                     "the kernel killed some process on the node, and only the memory controller "
                     "or BPF could tell whose");
    if (kills > 0 ? !limit->controllable : !sure) {
        look_unknown(look, first + MEMORY_LIMIT_OOMS,
                     "only the memory controller could tell why a process was killed");
        look->values[first + MEMORY_LIMIT_OOMS].at_least = true;
    }
}

/* For a cgroup that has gone with its files unread. */
static void complete_kills(struct look *look, size_t first, const struct memory_of_tasks *state,
                           bool sure)
{
    if (!sure || (look->target.has_last && look->target.last.limit_pages > 0))
        return;
    uint64_t unread = excess(state->kills, look->values[first + MEMORY_OOM_KILLS].before);
    look_add(look, first + MEMORY_OOM_KILLS, unread);
    if (unread == 0)
        look_add(look, first + MEMORY_LIMIT_OOMS, 0);
}

static uint64_t with_tolerance(uint64_t bytes)
{
    return bytes + bytes / 20;
}

static bool sharing_is_unknown(const struct memory_of_tasks *state)
{
    return state->doubt > with_tolerance(state->most);
}

void memory_of_tasks_read(struct look *look, size_t first, struct memory_of_tasks *state,
                          struct process_memory *processes, size_t n, bool exits_seen)
{
    const struct look_target *target = &look->target;
    struct census census = take_census(processes, n);
    /* A command is held until its watch begins, however long that takes. */
    bool late = look->first && !(target->is_process && target->whole) &&
                census.oldest_ns < excess(census.now_ns, LATE_NS);
    if (!state->facts.any) {
        state->node_kills = late && target->whole ? 0 : node.kills;
        state->huge_first = late ? 0 : node.huge_pages;
    }
    bool is_new = state->facts.id != target->id;
    bool followed = memory_facts_follow(&state->facts, target);
    if (followed && (is_new || state->look_ns == 0)) {
        state->look_ns = look->first && target->whole && (!late || exits_seen) ? 1 : UINT64_MAX;
        state->n_holders = 0;
    }
    state->huge = excess(node.huge_pages, state->huge_first);
    state->controlled |= target->has_last && target->last.limit_pages > 0;
    state->controlled = state->controlled ||
                        (!target->is_process && faccessat(target->fd, "memory.max", F_OK, 0) == 0);
    for (size_t i = 0; i < n; i++) {
        state->mapped = MAX(state->mapped, processes[i].file);
        state->faults = MAX(state->faults, processes[i].faults);
    }

    give_need(look, first + MEMORY_NEEDED, state, &census, followed);
    bool sure = (exits_seen && !late) || (node.read && node.kills == state->node_kills);
    state->node_kills = node.kills;
    state->kills += census.kills;
    bool lacks_exits = !exits_seen && (!look->first || target->gone || (late && target->whole));
    state->lacks_exits |= lacks_exits;
    state->is_process = target->is_process;
    /* Cache can hide a process that came and went between two looks. */
    bool low = state->controlled ? look->last && state->lacks_exits &&
                                       within_peak(target, UINT64_MAX) > with_tolerance(state->most)
                                 : lacks_exits || (look->last && sharing_is_unknown(state));
    struct look_value *needed = &look->values[first + MEMORY_NEEDED];
    needed->at_least = low || census.has_unsized_victim;
    if (needed->at_least && needed->how == LOOK_NONE)
        look_add(look, first + MEMORY_NEEDED, target->gone ? 0 : needed->before);

    if (state->controlled) {
        if (target->gone && !look->settled)
            complete_kills(look, first, state, sure);
        return;
    }
    look_set(look, first + MEMORY_SWAP, census.swap);
    give_ooms(look, first, state, followed ? &state->facts.limit : &(struct memory_limit){0},
              census.kills, sure);
    if (!followed)
        look->values[first + MEMORY_LIMIT].how = LOOK_NONE;
}

void memory_of_tasks_conclude(const struct memory_of_tasks *state, struct buffer *out)
{
    if (!state->facts.any || state->controlled)
        return;
    json_write_open(out, "memory", '{');
    memory_facts_conclude(&state->facts, out);
    if (state->is_process) {
        json_write_u64(out, "mapped_bytes", state->mapped);
        json_write_u64(out, "faults", state->faults);
        json_write_u64(out, "huge_bytes", state->huge * huge_page_bytes());
        json_write_bool(out, "sharing_unknown", sharing_is_unknown(state));
    }
    json_write_close(out, '}');
}

void memory_of_tasks_save(const struct memory_of_tasks *state, struct buffer *out)
{
    if (!state->facts.any)
        return;
    json_write_open(out, "memory", '{');
    memory_facts_save(&state->facts, out);
    json_write_bool(out, "controlled", state->controlled);
    json_write_bool(out, "lacks_exits", state->lacks_exits);
    json_write_u64(out, "most", state->most);
    json_write_u64(out, "doubt", state->doubt);
    json_write_u64(out, "mapped", state->mapped);
    json_write_u64(out, "kills", state->kills);
    json_write_u64(out, "node_kills", state->node_kills);
    json_write_u64(out, "huge_first", state->huge_first);
    json_write_close(out, '}');
}

void memory_of_tasks_restore(struct memory_of_tasks *state, const json_t *saved)
{
    saved = json_object_get(saved, "memory");
    *state = (struct memory_of_tasks){
        .controlled = json_get_bool(saved, "controlled"),
        .lacks_exits = json_get_bool(saved, "lacks_exits"),
        .most = json_get_u64(saved, "most"),
        .doubt = json_get_u64(saved, "doubt"),
        .mapped = json_get_u64(saved, "mapped"),
        .kills = json_get_u64(saved, "kills"),
        .node_kills = json_get_u64(saved, "node_kills"),
        .huge_first = json_get_u64(saved, "huge_first"),
    };
    memory_facts_restore(&state->facts, saved);
}
