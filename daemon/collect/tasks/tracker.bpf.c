/* The tracker's kernel side: see tracker.h.
 *
 * The kernel counts for each task. To *settle* a task is to add what its counts have gained to its
 * cgroup and to each ancestor, in all and under its program's name. That is done at each walk, and
 * when it changes its cgroup or its program, or ends. Any CPU may settle any task at any time,
 * since a gain belongs to whoever has raised the task's settled count.
 *
 * Functions that are not static are verified once. They take kernel addresses as numbers. The
 * frames of a chain of calls have 512 bytes between them, and older kernels round each up to 32. */
#include "daemon/collect/tasks/tracker_kernel.bpf.h"
#include "daemon/collect/tasks/tracker_totals.bpf.h"

#define TICK_NS 10000000 /* in /proc */

#define MOVED_THREADS_MAX 1024
#define EXIT_KEPT_NS (120 * 1000000000ULL)

struct tracked {
    __u64 settled[TASK_COUNTS];
    __u64 cgroup;       /* its own, or else the nearest ancestor that is in the map */
    __u64 tree;         /* the innermost that it is in, or 0 */
    union name name;    /* as of its process's exec, whatever it has called itself since */
    __u32 earlier_peak; /* the kernel's peak for a process includes its earlier programs */
};

const volatile struct tracker_settings settings;

MAP(hpcd_tasks, BPF_MAP_TYPE_HASH, 1 /* the loader sets it */, __u64, struct tracked);
/* The trees that are to begin at their root's next exec, by its pid modulo the size. */
MAP(hpcd_expected, BPF_MAP_TYPE_ARRAY, TRACKER_EXPECTED_MAX, __u32, __u64);

static __always_inline struct tracked *find_task(__u64 task)
{
    return bpf_map_lookup_elem(&hpcd_tasks, &task);
}

/* Settling */

/* Turns `count` into the gain. What it loses to other CPUs is left for the next time. */
__noinline int take_gain(__u64 *settled, __u64 *count)
{
    if (!settled || !count)
        return false;
    __u64 now = *count;
    *count = 0;
    for (int tries = 0; tries < 3; tries++) {
        __u64 before = *(volatile __u64 *)settled;
        if (before >= now)
            break;
        if (__sync_val_compare_and_swap(settled, before, now) == before)
            *count = now - before;
    }
    return *count != 0;
}

/* A task that is about to take another name or cgroup is not `counted`, unless it was before. */
__noinline int settle(struct tracked *tracked, __u64 address, __u32 counted, __u64 peak_pages)
{
    struct task_struct___tracked *task = TASK(address);
    if (!tracked)
        return 0;
    struct charge charge = {
        .counts[COUNT_CPU_NS] = BPF_CORE_READ(task, se.sum_exec_runtime),
        .counts[COUNT_PROCESSES] = counted && BPF_CORE_READ(task, pid) == BPF_CORE_READ(task, tgid),
        .counts[COUNT_THREADS] = counted,
        .counts[COUNT_READ_BYTES] = BPF_CORE_READ(task, ioac.rchar),
        .counts[COUNT_WRITE_BYTES] = BPF_CORE_READ(task, ioac.wchar),
        .counts[COUNT_READ_CALLS] = BPF_CORE_READ(task, ioac.syscr),
        .counts[COUNT_WRITE_CALLS] = BPF_CORE_READ(task, ioac.syscw),
        .counts[COUNT_STORAGE_READ_BYTES] = BPF_CORE_READ(task, ioac.read_bytes),
        .counts[COUNT_STORAGE_WRITE_BYTES] = BPF_CORE_READ(task, ioac.write_bytes),
        .name = tracked->name,
        .peak_pages = peak_pages,
    };
    charge.task_cpu_ns = charge.counts[COUNT_CPU_NS];
    __u64 any = peak_pages;
    for (int i = 0; i < TASK_COUNTS; i++)
        any |= take_gain(&tracked->settled[i], &charge.counts[i]);
    if (any)
        charge_ancestors(tracked->cgroup, &charge);
    if (any && tracked->tree)
        charge_ancestors(tracked->tree, &charge);
    return 0;
}

/* Tasks */

static __always_inline struct cgroup *cgroup_of(__u64 task)
{
    return BPF_CORE_READ(TASK(task), cgroups, dfl_cgrp);
}

static __always_inline void take_name(struct tracked *tracked, __u64 task)
{
    union name name = {0};
    BPF_CORE_READ_STR_INTO(&name.text, TASK(task), group_leader, comm);
    tracked->name = name;
}

/* `maker` is the task that has just made it, or 0. An entry that is there already is then one that
 * an earlier task at that address has left behind. */
__noinline int add_task(__u64 task, __u64 maker)
{
    struct tracked tracked = {.earlier_peak = BPF_CORE_READ(TASK(task), signal, maxrss)};
    struct tracked *before = find_task(maker);
    if (before) {
        tracked.name = before->name;
        tracked.tree = before->tree;
    } else {
        take_name(&tracked, task);
    }
    enter_cgroup((__u64)cgroup_of(task), false, &tracked.cgroup);
    if (bpf_map_update_elem(&hpcd_tasks, &task, &tracked, maker ? BPF_ANY : BPF_NOEXIST) != 0 &&
        !find_task(task)) {
        note_loss(tracked.cgroup);
        note_loss(tracked.tree);
    }
    return 0;
}

static __always_inline struct tracked *track(__u64 task)
{
    struct tracked *tracked = find_task(task);
    if (tracked || BPF_CORE_READ(TASK(task), flags) & PF_KTHREAD)
        return tracked;
    add_task(task, 0);
    return find_task(task);
}

/* It counts as a thread only where it ends up. */
__noinline int change_cgroup(struct tracked *tracked, __u64 id)
{
    if (!tracked)
        return 0;
    __u64 left = __sync_lock_test_and_set(&tracked->cgroup, id);
    struct charge charge = {
        .counts[COUNT_PROCESSES] = -__sync_lock_test_and_set(&tracked->settled[COUNT_PROCESSES], 0),
        .counts[COUNT_THREADS] = -__sync_lock_test_and_set(&tracked->settled[COUNT_THREADS], 0),
        .name = tracked->name,
    };
    if (charge.counts[COUNT_THREADS]) {
        charge_ancestors(left, &charge);
        charge_ancestors(tracked->tree, &charge);
    }
    return 0;
}

__noinline int follow_move(struct tracked *tracked, __u64 task)
{
    struct cgroup *cgroup = cgroup_of(task);
    if (!tracked || BPF_CORE_READ(cgroup, kn, id) == tracked->cgroup)
        return 0;
    __u64 id = 0;
    enter_cgroup((__u64)cgroup, false, &id);
    if (id == tracked->cgroup)
        return 0;
    settle(tracked, task, false, 0);
    return change_cgroup(tracked, id);
}

/* One that is exiting settles itself, and its entry may go at any moment. */
__noinline int move_thread(__u64 task)
{
    return BPF_CORE_READ(TASK(task), flags) & PF_EXITING ? 0 : follow_move(track(task), task);
}

static __always_inline __u32 read_pages(struct mm_struct *mm, int kind)
{
    struct mm_struct___before_6_2 *old = (void *)mm;
    __s64 pages;
    if (bpf_core_field_exists(old->rss_stat)) {
        __s64 *counts = __builtin_preserve_access_index((void *)&old->rss_stat);
        bpf_probe_read_kernel(&pages, sizeof(pages), counts + kind);
    } else {
        char *counters = __builtin_preserve_access_index((void *)&mm->rss_stat);
        struct percpu_counter *counter =
            (void *)(counters + kind * bpf_core_type_size(struct percpu_counter));
        pages = BPF_CORE_READ(counter, count);
    }
    return pages > 0 ? pages : 0;
}

__noinline int read_process(__u64 address, struct tracker_process *process)
{
    struct task_struct___tracked *task = TASK(address), *leader = BPF_CORE_READ(task, group_leader);
    struct signal_struct *signal = BPF_CORE_READ(task, signal);
    struct mm_struct *mm = BPF_CORE_READ(task, mm);
    if (!process)
        return 0;
    process->start_ns = BPF_CORE_READ(leader, start_time);
    process->faults = BPF_CORE_READ(signal, min_flt) + BPF_CORE_READ(signal, maj_flt);
    process->pid = BPF_CORE_READ(task, tgid);
    process->parent = BPF_CORE_READ(leader, real_parent, tgid);
    process->forked = (BPF_CORE_READ(leader, flags) & PF_FORKNOEXEC) != 0;
    process->oom_killed = BPF_CORE_READ(signal, oom_mm) != NULL;
    if (!mm)
        return 0;
    process->anon = read_pages(mm, MM_ANONPAGES);
    process->shmem = read_pages(mm, MM_SHMEMPAGES);
    process->file = read_pages(mm, MM_FILEPAGES);
    process->swap = read_pages(mm, MM_SWAPENTS);
    __u32 now = process->anon + process->shmem + process->file;
    __u32 peak = BPF_CORE_READ(mm, hiwater_rss);
    process->peak = peak > now ? peak : now;
    return 0;
}

static __always_inline __u64 faults_of(__u64 task)
{
    return BPF_CORE_READ(TASK(task), min_flt) + BPF_CORE_READ(TASK(task), maj_flt);
}

static __always_inline __u64 rank(const struct tracker_process *process)
{
    return (__u64)process->oom_killed << 32 | process->peak;
}

/* Returns whether it has taken that place. */
__noinline int replace_exit(struct tracker_cgroup *cgroup, __u64 place, __u64 most,
                            struct tracker_process *ended)
{
    if (!cgroup || !ended || place >= TRACKER_EXITS_MAX)
        return false;
    struct tracker_process *slot = &cgroup->exits[place];
    __u64 end_ns = slot->end_ns;
    bool is_old = end_ns + EXIT_KEPT_NS < ended->end_ns;
    if (end_ns == TRACKER_BUSY || (end_ns && !is_old && rank(slot) > most) ||
        __sync_val_compare_and_swap(&slot->end_ns, end_ns, TRACKER_BUSY) != end_ns)
        return false;
    if (end_ns > cgroup->exits_lost_ns)
        cgroup->exits_lost_ns = end_ns;
    __builtin_memcpy(&slot->start_ns, &ended->start_ns, sizeof(*slot) - sizeof(slot->end_ns));
    __sync_lock_test_and_set(&slot->end_ns, ended->end_ns);
    return true;
}

/* It takes a place that is free or old, or else that of the smallest. */
__noinline int note_exit(struct tracker_cgroup *cgroup, struct tracker_process *ended)
{
    if (!cgroup || !ended)
        return 0;
    __u64 least = rank(ended);
    for (__u64 i = 0; i < TRACKER_EXITS_MAX; i++) {
        if (replace_exit(cgroup, i, 0, ended))
            return 0;
        if (rank(&cgroup->exits[i]) < least)
            least = rank(&cgroup->exits[i]);
    }
    for (__u64 i = 0; i < TRACKER_EXITS_MAX; i++)
        if (replace_exit(cgroup, i, least, ended))
            return 0;
    cgroup->exits_lost_ns = ended->end_ns;
    return 0;
}

static __always_inline __u64 tree_rooted_at(__u64 task)
{
    return TRACKER_TREE_ID((__u32)BPF_CORE_READ(TASK(task), pid),
                           BPF_CORE_READ(TASK(task), start_boottime) / TICK_NS);
}

/* A tree's watcher may learn nothing of a set-uid or unreadable program, or of what that starts. */
static __always_inline void choose_tree(struct tracked *tracked, __u64 task,
                                        struct linux_binprm *exec)
{
    __u64 id = tree_rooted_at(task);
    __u32 slot = (__u32)id % TRACKER_EXPECTED_MAX;
    __u64 *awaited = bpf_map_lookup_elem(&hpcd_expected, &slot);
    bool expected = awaited && __sync_val_compare_and_swap(awaited, id, 0) == id;
    if (BPF_CORE_READ(exec, per_clear) ||
        BPF_CORE_READ(exec, interp_flags) & BINPRM_FLAGS_ENFORCE_NONDUMP) {
        note_loss(tracked->tree);
        tracked->tree = 0;
    } else if (expected && !find_cgroup(id) &&
               add_cgroup(id, tracked->tree ?: TRACKER_NO_PARENT, true)) {
        tracked->tree = id;
    }
}

/* Programs */

SEC("raw_tp")
int hpcd_newtask(__u64 *arguments)
{
    if (!(BPF_CORE_READ(TASK(arguments[0]), flags) & PF_KTHREAD))
        add_task(arguments[0], bpf_get_current_task());
    return 0;
}

SEC("raw_tp")
int hpcd_exec(__u64 *arguments)
{
    __u64 task = arguments[0];
    struct tracked *tracked = track(task);
    if (!tracked)
        return 0;
    settle(tracked, task, false, 0);
    take_name(tracked, task);
    choose_tree(tracked, task, (struct linux_binprm *)arguments[2]);
    tracked->earlier_peak = BPF_CORE_READ(TASK(task), signal, maxrss);
    tracked->settled[COUNT_PROCESSES] = tracked->settled[COUNT_THREADS] = 0;
    return settle(tracked, task, true, 0);
}

SEC("raw_tp")
int hpcd_move(__u64 *arguments)
{
    __u64 task = arguments[2];
    if (BPF_CORE_READ((struct cgroup *)arguments[0], root, hierarchy_id) != 0)
        return 0;
    if (!(__u8)arguments[3]) {
        move_thread(task);
        return 0;
    }
    struct signal_struct *signal = BPF_CORE_READ(TASK(task), signal);
    struct list_head *head = __builtin_preserve_access_index(&signal->thread_head), *node = head;
    __u64 offset = __builtin_preserve_field_info(TASK(task)->thread_node, BPF_FIELD_BYTE_OFFSET);
    for (int i = 0; i <= MOVED_THREADS_MAX; i++) {
        node = BPF_CORE_READ(node, next);
        if (node == head)
            return 0;
        move_thread((__u64)node - offset);
    }
    return note_loss(BPF_CORE_READ((struct cgroup *)arguments[0], kn, id));
}

SEC("raw_tp")
int hpcd_exit(__u64 *arguments)
{
    __u64 task = arguments[0];
    struct tracked *tracked = track(task);
    if (!tracked)
        return 0;
    follow_move(tracked, task);
    struct tracker_process ended = {0};
    if (BPF_CORE_READ(TASK(task), signal, live.counter) == 0) {
        read_process(task, &ended);
        /* Before Linux 6.16, its memory has gone by now. */
        __u32 peak = BPF_CORE_READ(TASK(task), signal, maxrss);
        if (!ended.peak && peak > tracked->earlier_peak)
            ended.peak = peak;
        ended.faults += faults_of(task);
        ended.end_ns = bpf_ktime_get_ns();
    }
    settle(tracked, task, true, ended.peak);
    if (ended.peak < settings.exit_pages_min && !ended.oom_killed)
        return 0;
    __u64 id = tracked->cgroup;
    struct tracker_cgroup *cgroup;
    FOREACH_ANCESTOR(cgroup, id)
        note_exit(cgroup, &ended);
    return 0;
}

/* At its exit, a task's CPU time lacks its last slice, which is all that a brief one has. */
SEC("raw_tp")
int hpcd_free(__u64 *arguments)
{
    __u64 task = arguments[0];
    settle(find_task(task), task, true, 0);
    bpf_map_delete_elem(&hpcd_tasks, &task);
    return retire(tree_rooted_at(task));
}

SEC("raw_tp")
int hpcd_made(__u64 *arguments)
{
    __u64 id = 0;
    if (BPF_CORE_READ((struct cgroup *)arguments[0], root, hierarchy_id) == 0)
        enter_cgroup(arguments[0], true, &id);
    return 0;
}

SEC("raw_tp")
int hpcd_removed(__u64 *arguments)
{
    struct cgroup *cgroup = (struct cgroup *)arguments[0];
    return BPF_CORE_READ(cgroup, root, hierarchy_id) ? 0 : retire(BPF_CORE_READ(cgroup, kn, id));
}

static __noinline int write_task(struct seq_file *out, __u64 task, struct tracked *tracked)
{
    struct task_struct___tracked *leader = BPF_CORE_READ(TASK(task), group_leader);
    struct cgroup *cgroup = cgroup_of(task);
    struct tracker_thread thread = {
        .faults = faults_of(task),
        .pid = BPF_CORE_READ(TASK(task), tgid),
    };
    if ((__u64)leader == task || BPF_CORE_READ(leader, flags) & PF_EXITING)
        thread.n_cgroups = depth_of(cgroup) + 1;
    bpf_seq_write(out, &thread, sizeof(thread));
    if (thread.n_cgroups == 0)
        return 0;

    struct tracker_member member = {0};
    read_process(task, &member.process);
    if (tracked)
        __builtin_memcpy(member.name, tracked->name.text, sizeof(member.name));
    bpf_seq_write(out, &member, sizeof(member));
    FOREACH_BELOW(depth, thread.n_cgroups, TRACKER_DEPTH_MAX + 1) {
        __u64 id = 0;
        read_ancestor((__u64)cgroup, depth, &id);
        bpf_seq_write(out, &id, sizeof(id));
    }
    return 0;
}

SEC("iter/task")
int hpcd_walk(struct bpf_iter__task *context)
{
    struct task_struct *pointer = context->task, *copy = pointer;
    if (!pointer)
        return 0;
    __u64 task;
    bpf_probe_read_kernel(&task, sizeof(task), &copy);
    __u32 flags = BPF_CORE_READ(TASK(task), flags);
    /* A task that still has its pid is not freed before this returns. */
    if (flags & PF_EXITING && BPF_CORE_READ(TASK(task), thread_pid))
        settle(find_task(task), task, true, 0);
    if (flags & (PF_KTHREAD | PF_EXITING))
        return 0;
    struct tracked *tracked = track(task);
    follow_move(tracked, task);
    settle(tracked, task, true, 0);

    return write_task(context->meta->seq, task, tracked);
}
