/* The BPF sampler's kernel side: see bpf_sampler.h.
 *
 * A thread's saved registers cannot be sampled from outside. They are those of its last entry to
 * the kernel, so one cheap system call hides all the computing that follows it. At the kernel's own
 * timer tick they are true, and the stack beside them is too. So that is where they are noted. */
#include "daemon/base/bpf/kernel.bpf.h"
#include "daemon/collect/time/bpf_sampler_shared.h"

#define TASK_INTERRUPTIBLE 0x1
#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_NOLOAD 0x400
#define PF_EXITING 0x4
#define PF_KTHREAD 0x200000
#define VM_EXEC 0x4

#define TICKS_KEPT 16
#define CALLERS_KEPT 6
#define DEPTH_MAX 32
#define VDSO_SIZE 8192
#define VDSO_FRAME_MAX 1024
#define REGISTER_WORDS 21               /* all of x86-64's */
#define ADDRESS_MASK ((1ULL << 48) - 1) /* arm64 signs a return address in the bits above */
#define YIELD_SIZE 16                   /* of the C library's function, around its system call */

struct pt_regs___x86 {
    unsigned long ip, sp, bp, orig_ax;
} RELOCATED;

struct pt_regs___arm64 {
    __u64 regs[31], sp, pc;
    __s32 syscallno;
} RELOCATED;

struct dentry {
    struct {
        const unsigned char *name;
    } RELOCATED d_name;
} RELOCATED;

struct super_block {
    __u32 s_dev;
} RELOCATED;

struct inode {
    unsigned long i_ino;
    struct super_block *i_sb;
} RELOCATED;

struct file {
    struct {
        struct dentry *dentry;
    } RELOCATED f_path;
    struct inode *f_inode;
} RELOCATED;

struct mm_struct {
    struct {
        void *vdso;
    } RELOCATED context;
} RELOCATED;

struct vm_area_struct {
    unsigned long vm_start, vm_flags, vm_pgoff;
    struct file *vm_file;
} RELOCATED;

struct task_struct___sampled {
    struct {
        __u32 cpu;
    } RELOCATED thread_info;
    unsigned int __state, flags;
    int pid, tgid;
    struct {
        __u64 sum_exec_runtime;
    } RELOCATED se;
    struct {
        __u64 run_delay;
    } RELOCATED sched_info;
    struct {
        __u64 rchar, wchar, syscr, syscw;
    } RELOCATED ioac;
    __u64 utime, stime, start_time;
    struct mm_struct *mm;
    struct task_struct___sampled *real_parent;
} RELOCATED;

#define TASK(pointer) ((struct task_struct___sampled *)(pointer))

struct tick {
    __u64 ns;
    __u64 address;
    __u64 callers[CALLERS_KEPT]; /* what may be return addresses, nearest first */
    __u16 n_callers, n_near;     /* the latter are within CALLER_WORDS */
    __u8 mode, in_call, in_vdso, yields;
    __s32 new_call;
};

struct history {
    __u64 utime, stime;
    __u32 n_to_skip;
    __u32 stride; /* the mean number of ticks from one sample to the next, or 0 for 1 */
    __u64 walked_ns, walked_cpu_ns;
    __u64 busy_ns; /* between the last two walks, if it ran for nearly all of that; or 0 */
    __u64 yield_address;
    __u64 asleep_ns; /* its CPU time when `awaits_fuse` was found */
    __u32 awaits_fuse;
    __u32 call_mark; /* at the last sample */
    __u32 n_ticks;
    struct tick ticks[TICKS_KEPT];
};

const volatile struct sampler_settings settings;

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct history);
} hpcd_histories SEC(".maps");

/* For each target of a walk, the time after which its samples are wanted. */
MAP(hpcd_targets, BPF_MAP_TYPE_HASH, 2 * SAMPLER_TARGETS_MAX, __u64, __u64);
/* Addresses where tasks have slept, above a bit for FUSE. */
MAP(hpcd_waits, BPF_MAP_TYPE_ARRAY, 256, __u32, __u64);

static __always_inline struct history *history_of(struct task_struct *task)
{
    return bpf_task_storage_get(&hpcd_histories, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

/* The system call that it is in, or -1. `words` is room for its registers. */
static __always_inline __s32 call_of(struct task_struct *task, __u64 *words, __u32 *mark)
{
    struct pt_regs___x86 *x86 = (void *)bpf_task_pt_regs(task);
    struct pt_regs___arm64 *arm64 = (void *)x86;
    bpf_probe_read_kernel(words, REGISTER_WORDS * sizeof(*words), x86);
    *mark = mark_of(words, REGISTER_WORDS);
    if (bpf_core_field_exists(x86->orig_ax))
        return is_native_stack(x86->sp) ? x86->orig_ax : -1;
    if (bpf_core_field_exists(arm64->syscallno) && is_native_stack(BPF_CORE_READ(arm64, sp)))
        return BPF_CORE_READ(arm64, syscallno);
    return -1;
}

/* At a tick */

__noinline int note_caller(struct tick *tick, __u64 word, __u64 stack, __u32 is_near)
{
    const __u64 margin = 1 << 16; /* no code is that near to 0, or to the stack */
    __u64 address = word & ADDRESS_MASK, n = tick ? tick->n_callers : CALLERS_KEPT;
    if (n >= CALLERS_KEPT || address < margin || address - stack + margin < 2 * margin)
        return 0;
    tick->callers[n] = address;
    tick->n_callers++;
    tick->n_near += is_near;
    return 0;
}

/* Its frames are large, and mostly hold what earlier calls have left. But it has frame pointers.
 * Returns the stack as of the call that entered it. */
__noinline __u64 leave_vdso(__u64 vdso, __u64 stack, __u64 frame)
{
    for (int i = 0; i < 3 && frame - stack < VDSO_FRAME_MAX; i++) {
        __u64 record[2];
        bpf_probe_read_user(record, sizeof(record), (void *)frame);
        stack = frame;
        if ((record[1] & ADDRESS_MASK) - vdso >= VDSO_SIZE)
            break;
        frame = record[0];
    }
    return stack;
}

static __always_inline void note_registers(struct task_struct *task, struct history *history,
                                           struct tick *tick)
{
    struct pt_regs___x86 *x86 = (void *)bpf_task_pt_regs(task);
    struct pt_regs___arm64 *arm64 = (void *)x86;
    __u64 stack = 0, frame = 0, words[CALLER_WORDS_DEEP];
    __s32 call = -1;
    if (bpf_core_field_exists(x86->orig_ax)) {
        tick->address = x86->ip;
        stack = x86->sp;
        frame = x86->bp;
        call = x86->orig_ax;
    } else if (bpf_core_field_exists(arm64->syscallno)) {
        tick->address = BPF_CORE_READ(arm64, pc);
        stack = BPF_CORE_READ(arm64, sp);
        frame = BPF_CORE_READ(arm64, regs[29]);
        call = BPF_CORE_READ(arm64, syscallno);
        note_caller(tick, BPF_CORE_READ(arm64, regs[30]), stack, true);
    }
    if (call == settings.yield_call)
        history->yield_address = tick->address;
    __u64 vdso = (__u64)BPF_CORE_READ(TASK(task), mm, context.vdso);
    tick->in_vdso = tick->address - vdso < VDSO_SIZE;
    if (tick->in_vdso)
        stack = leave_vdso(vdso, stack, frame);
    tick->in_call = call >= 0;
    tick->yields = tick->address - history->yield_address + YIELD_SIZE < 2 * YIELD_SIZE &&
                   (call < 0 || call == settings.yield_call);
    /* One array serves twice. Linux 6.1 rounds each frame up to 32 bytes, and allows 512 in all. */
    __u32 mark = 0;
    call = tick->mode == CPU_SYSTEM ? call_of(task, words, &mark) : -1;
    bpf_probe_read_user(words, sizeof(words), (void *)(stack | 8));
    mark += call >= 0 ? mark_of(words, CALLER_WORDS_DEEP) : 0;
    tick->new_call = mark != history->call_mark ? call : -1;
    history->call_mark = mark;
#pragma unroll
    for (int i = 0; i < CALLER_WORDS_DEEP; i += 2)
        note_caller(tick, words[i], stack, i < CALLER_WORDS);
}

/* At random, lest a program's rhythm lock onto the samples. */
static __always_inline void draw_skip(struct history *history)
{
    __u32 stride = history->stride;
    history->n_to_skip = stride > 1 ? bpf_get_prandom_u32() % (2 * stride - 1) : 0;
}

/* After each timer of the kernel's. The tick is the one that has charged the task. */
SEC("raw_tp")
int hpcd_tick(void *context __attribute__((unused)))
{
    struct task_struct *task = bpf_get_current_task_btf();
    __u64 utime = TASK(task)->utime, stime = TASK(task)->stime;
    if (TASK(task)->flags & (PF_KTHREAD | PF_EXITING) || utime + stime == 0)
        return 0;
    struct history *history = history_of(task);
    if (!history)
        return 0;
    bool in_user = utime != history->utime, in_kernel = stime != history->stime;
    history->utime = utime;
    history->stime = stime;
    __u32 n_to_skip = history->n_to_skip;
    if (in_user == in_kernel)
        return 0;
    if (n_to_skip > 0) {
        history->n_to_skip = n_to_skip - 1;
        return 0;
    }
    draw_skip(history);
    struct tick *tick = &history->ticks[history->n_ticks % TICKS_KEPT];
    tick->ns = bpf_ktime_get_ns();
    tick->mode = in_user ? CPU_USER : CPU_SYSTEM;
    tick->n_callers = tick->n_near = 0;
    note_registers(task, history, tick);
    history->n_ticks++;
    return 0;
}

/* In a walk */

enum {
    CODE_NONE,
    CODE_OWN,
    CODE_SERVING
};

struct search {
    struct sampler_sample sample;
    __u64 address;
    __u64 found;
};

static long take_mapping(struct task_struct *task __attribute__((unused)),
                         struct vm_area_struct *mapping, struct search *search)
{
    struct code_place *place = &search->sample.place;
    struct file *file = BPF_CORE_READ(mapping, vm_file);
    if (!(mapping->vm_flags & VM_EXEC))
        return 0;
    *place = (struct code_place){search->address, 0, 0, 0, ""};
    if (!file) {
        search->found = CODE_OWN;
        return 0;
    }
    place->offset = search->address - mapping->vm_start + mapping->vm_pgoff * settings.page_size;
    place->inode = BPF_CORE_READ(file, f_inode, i_ino);
    place->device = BPF_CORE_READ(file, f_inode, i_sb, s_dev);
    bpf_probe_read_kernel_str(place->name, sizeof(place->name),
                              BPF_CORE_READ(file, f_path.dentry, d_name.name));
    search->found = code_serves_caller(place->name) ? CODE_SERVING : CODE_OWN;
    return 0;
}

/* It finds nothing while the process is changing its mappings, and never waits for that. */
static __always_inline __u64 find_code(struct task_struct *task, __u64 address,
                                       struct search *search)
{
    search->address = address;
    search->found = CODE_NONE;
    bpf_find_vma(task, address, take_mapping, search, 0);
    return search->found;
}

struct writer {
    struct seq_file *out;
    struct task_struct *task;
    struct history *history;
    __u64 after_ns;
    __u32 oldest;
};

static long write_sample(__u32 index, struct writer *writer)
{
    struct tick *tick = &writer->history->ticks[(writer->oldest + index) % TICKS_KEPT];
    if (tick->ns <= writer->after_ns)
        return 0;
    struct search search = {
        .sample = {SAMPLER_SAMPLE, tick->ns, tick->mode, tick->yields, tick->new_call, {}}};
    __u64 found = find_code(writer->task, tick->address, &search);
    if (found == CODE_NONE)
        return 0;
    __u32 n = tick->in_vdso || tick->in_call ? tick->n_callers : tick->n_near;
    if (tick->in_vdso)
        found = CODE_SERVING;
    for (__u32 i = 0; i < CALLERS_KEPT && i < n && found != CODE_OWN; i++)
        found = find_code(writer->task, tick->callers[i], &search);
    bpf_seq_write(writer->out, &search.sample, sizeof(search.sample));
    return 0;
}

/* The kernel has no flag for it, and the sleep can be interrupted, unlike other waits for files. */
__noinline int is_fuse_wait(__u64 address)
{
    __u32 key = (__u8)(address ^ address >> 8);
    __u64 *place = bpf_map_lookup_elem(&hpcd_waits, &key), known = place ? *place : 0;
    if (!place || (known | 1) == (address << 1 | 1))
        return known & 1;
    char name[16] = "";
    bpf_snprintf(name, sizeof(name), (const char *)settings.symbol_format, &address,
                 sizeof(address));
    bool is_fuse = NAME_BEGINS(name, "request_wait_an");
    *place = address << 1 | is_fuse;
    return is_fuse;
}

static __always_inline bool is_blocked(struct task_struct *task, struct history *history)
{
    __u32 state = TASK(task)->__state;
    if (!(state & TASK_INTERRUPTIBLE) || !history)
        return (state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE;
    __u64 address = 0, cpu_ns = TASK(task)->se.sum_exec_runtime;
    if (history->asleep_ns != cpu_ns) {
        history->asleep_ns = cpu_ns;
        history->awaits_fuse =
            bpf_get_task_stack(task, &address, sizeof(address), 0) > 0 && is_fuse_wait(address);
    }
    return history->awaits_fuse;
}

/* Its frame is apart from the walk's, which has its callbacks' on top. */
static __noinline __s32 blocked_call_of(struct task_struct *task, __u32 *mark)
{
    __u64 words[REGISTER_WORDS];
    return call_of(task, words, mark);
}

/* Spreads the samples that can be kept over the ticks that a busy thread is likely to meet before
 * the next walk. One walk that is late does not count. A thread that sleeps gets every tick, since
 * the last one tells where it does. */
static __always_inline void set_stride(struct history *history, __u64 cpu_ns)
{
    __u64 now = bpf_ktime_get_ns(), gap_ns = now - history->walked_ns;
    __u64 busy_ns = cpu_ns - history->walked_cpu_ns > gap_ns - gap_ns / 8 ? gap_ns : 0;
    __u64 usual_ns = busy_ns < history->busy_ns ? busy_ns : history->busy_ns;
    history->walked_ns = now;
    history->walked_cpu_ns = cpu_ns;
    history->busy_ns = busy_ns;
    history->stride = usual_ns / (settings.tick_ns * (__u64)(TICKS_KEPT - 1));
    draw_skip(history);
}

struct ancestry {
    struct seq_file *out;
    __u64 cgroup; /* kernel addresses, or 0 past the root */
    __u64 process;
    __u64 after_ns; /* the earliest that any of its targets wants */
};

static __always_inline void write_target(struct ancestry *ancestry, __u64 id)
{
    __u64 *after_ns = bpf_map_lookup_elem(&hpcd_targets, &id);
    if (!after_ns)
        return;
    if (*after_ns < ancestry->after_ns)
        ancestry->after_ns = *after_ns;
    bpf_seq_write(ancestry->out, &(struct sampler_target){SAMPLER_TARGET, id},
                  sizeof(struct sampler_target));
}

static long climb_cgroups(__u32 step __attribute__((unused)), struct ancestry *ancestry)
{
    struct cgroup *cgroup = (struct cgroup *)ancestry->cgroup;
    write_target(ancestry, BPF_CORE_READ(cgroup, kn, id));
    /* `self` is a cgroup's first member. */
    ancestry->cgroup = (__u64)BPF_CORE_READ(cgroup, self.parent);
    return !ancestry->cgroup;
}

static long climb_processes(__u32 step __attribute__((unused)), struct ancestry *ancestry)
{
    struct task_struct___sampled *process = TASK(ancestry->process);
    __u32 pid = BPF_CORE_READ(process, tgid);
    write_target(ancestry, SAMPLER_TREE_BIT | pid);
    ancestry->process = (__u64)BPF_CORE_READ(process, real_parent);
    return pid <= 1;
}

static __always_inline int walk(struct bpf_iter__task *context, bool of_trees)
{
    struct task_struct *task = context->task, *copy = task;
    if (!task || TASK(task)->flags & (PF_KTHREAD | PF_EXITING))
        return 0;
    struct ancestry ancestry = {.out = context->meta->seq, .after_ns = ~0ULL};
    bpf_probe_read_kernel(&ancestry.process, sizeof(copy), &copy);
    ancestry.cgroup = of_trees ? 0 : (__u64)BPF_CORE_READ(task, cgroups, dfl_cgrp);
    bpf_loop(DEPTH_MAX, of_trees ? climb_processes : climb_cgroups, &ancestry, 0);
    if (ancestry.after_ns == ~0ULL)
        return 0;

    struct history *history = history_of(task);
    struct sampler_thread thread = {
        .kind = SAMPLER_THREAD,
        .start_ns = TASK(task)->start_time,
        .cpu_ns = TASK(task)->se.sum_exec_runtime,
        .user_ticks = TASK(task)->utime,
        .system_ticks = TASK(task)->stime,
        .pid = TASK(task)->tgid,
        .tid = TASK(task)->pid,
        .cpu = TASK(task)->thread_info.cpu,
        .runnable = TASK(task)->__state == 0,
        .blocked = is_blocked(task, history),
    };
    thread.call = thread.blocked ? blocked_call_of(task, &thread.call_mark) : -1;
    if (bpf_core_field_exists(TASK(task)->sched_info.run_delay))
        thread.queued_ns = TASK(task)->sched_info.run_delay;
    if (bpf_core_field_exists(TASK(task)->ioac.rchar)) {
        thread.read_bytes = TASK(task)->ioac.rchar;
        thread.write_bytes = TASK(task)->ioac.wchar;
        thread.read_calls = TASK(task)->ioac.syscr;
        thread.write_calls = TASK(task)->ioac.syscw;
    }
    bpf_seq_write(context->meta->seq, &thread, sizeof(thread));
    if (!history)
        return 0;
    set_stride(history, thread.cpu_ns);
    /* The oldest place is the next to be written. */
    struct writer writer = {context->meta->seq, task, history, ancestry.after_ns,
                            history->n_ticks + 1};
    bpf_loop(TICKS_KEPT - 1, write_sample, &writer, 0);
    return 0;
}

SEC("iter/task")
int hpcd_of_cgroups(struct bpf_iter__task *context)
{
    return walk(context, false);
}

SEC("iter/task")
int hpcd_of_trees(struct bpf_iter__task *context)
{
    return walk(context, true);
}
