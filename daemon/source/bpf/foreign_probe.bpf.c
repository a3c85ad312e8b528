/* Keeps a list of the foreign events that are open: see foreign_probe.h. */
#include "daemon/base/bpf/kernel.bpf.h"

#include <linux/perf_event.h>

#include "daemon/source/bpf/foreign_probe_shared.h"

#define OWNER_IS_KERNEL ((struct task_struct *)-1L)
#define EVENTS_SEARCHED 64

struct pt_regs___x86 {
    unsigned long di, si;
} RELOCATED;

struct pt_regs___arm64 {
    __u64 regs[2];
} RELOCATED;

struct list_head {
    struct list_head *next;
} RELOCATED;

struct pmu {
    int type;
} RELOCATED;

struct perf_event_context {
    struct list_head event_list;
    struct task_struct *task;
} RELOCATED;

struct perf_event {
    struct list_head event_entry;
    struct perf_event *group_leader;
    struct perf_event *parent; /* of an inherited copy */
    struct pmu *pmu;
    struct perf_event_attr attr;
    struct perf_event_context *ctx;
    int cpu;
    struct task_struct *owner;
} RELOCATED;

struct cred {
    kuid_t uid;
} RELOCATED;

struct task_struct___probe {
    int tgid;
    const struct cred *real_cred;
} RELOCATED;

const volatile struct foreign_probe_settings settings = {};

/* By the address of the kernel's event. The loader sets the sizes of both. */
MAP(hpcd_foreign, BPF_MAP_TYPE_HASH, 1, __u64, struct foreign_event);

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1);
} hpcd_wake SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct foreign_probe_state));
} hpcd_accounts SEC(".maps");

static __always_inline void *argument(void *registers, bool second)
{
    struct pt_regs___x86 *x86 = registers;
    struct pt_regs___arm64 *arm64 = registers;
    if (bpf_core_field_exists(x86->di))
        return (void *)(second ? BPF_CORE_READ(x86, si) : BPF_CORE_READ(x86, di));
    return (void *)(second ? BPF_CORE_READ(arm64, regs[1]) : BPF_CORE_READ(arm64, regs[0]));
}

static __always_inline bool is_on_core(struct perf_event *event)
{
    __u32 type = BPF_CORE_READ(event, pmu, type);
    for (int i = 0; i < FOREIGN_PMUS_MAX && settings.pmu_types[i]; i++)
        if (type == settings.pmu_types[i])
            return true;
    return false;
}

static __always_inline void read_attr(struct perf_event *event, struct perf_event_attr *attr)
{
    bpf_core_read(attr, PERF_ATTR_SIZE_VER0, &event->attr);
}

/* The caller of the probed function holds the context's mutex, so the list stands still. This is
 * global so that the verifier goes through it only once. */
__noinline __u64 find_inheritance(__u64 address)
{
    struct perf_event_context *context = (void *)address;
    struct list_head *head = &context->event_list, *link = head;
    __u32 offset = bpf_core_field_offset(struct perf_event, event_entry);
    for (int i = 0; i < EVENTS_SEARCHED && (link = BPF_CORE_READ(link, next)) != head; i++) {
        struct perf_event *event = (void *)link - offset;
        struct perf_event *parent = BPF_CORE_READ(event, parent);
        if (parent && is_on_core(parent))
            return (__u64)BPF_CORE_READ(parent, ctx);
    }
    return 0;
}

static __always_inline __u64 ancestor_id(struct cgroup *cgroup, __u64 level)
{
    struct cgroup___before_6_1 *old = (void *)cgroup;
    __u64 word = 0;
    if (bpf_core_field_exists(old->ancestor_ids)) {
        __u64 *ids = __builtin_preserve_access_index((void *)&old->ancestor_ids);
        bpf_probe_read_kernel(&word, sizeof(word), ids + level);
        return word;
    }
    __u64 *ancestors = __builtin_preserve_access_index((void *)&cgroup->ancestors);
    bpf_probe_read_kernel(&word, sizeof(word), ancestors + level);
    return BPF_CORE_READ((struct cgroup *)word, kn, id);
}

static __always_inline void list_cgroups(struct task_struct *task, __u64 *ids)
{
    struct cgroup *cgroup = BPF_CORE_READ(task, cgroups, dfl_cgrp);
    int depth = BPF_CORE_READ(cgroup, level);
    for (int level = 1; level <= FOREIGN_DEPTH_MAX && level <= depth; level++)
        ids[level - 1] = ancestor_id(cgroup, level);
}

/* The ring carries nothing: it wakes a reader that has acknowledged all that came before. */
static __always_inline void wake_reader(void)
{
    bpf_ringbuf_output(&hpcd_wake, &(__u64){0}, sizeof(__u64), 0);
}

SEC("kprobe")
int hpcd_opened(void *registers)
{
    struct perf_event_context *context = argument(registers, false);
    struct perf_event *event = argument(registers, true);
    struct foreign_probe_state *state = bpf_map_lookup_elem(&hpcd_accounts, &(__u32){0});
    if (!state || !is_on_core(event) || BPF_CORE_READ(event, owner) == OWNER_IS_KERNEL)
        return 0;
    struct task_struct *opener = (struct task_struct *)bpf_get_current_task();
    struct task_struct *target = BPF_CORE_READ(context, task);
    struct task_struct___probe *task = (void *)(target ?: opener);
    if ((__u32)BPF_CORE_READ(task, tgid) == state->daemon_pid)
        return 0;

    /* That is how libhpcd and a private daemon ask the driver what would fit: see probe_group(). */
    struct perf_event_attr attr = {};
    read_attr(BPF_CORE_READ(event, group_leader), &attr);
    if (target == opener && attr.enable_on_exec && !attr.inherit)
        return 0;

    __u64 account = BPF_CORE_READ(task, real_cred, uid.val) % FOREIGN_ACCOUNTS;
    barrier_var(account);
    if (account >= FOREIGN_ACCOUNTS || state->listed[account] >= settings.account_max)
        return 0;
    read_attr(event, &attr);
    struct foreign_event entry = {
        .context = target ? (__u64)context : 0,
        .config = attr.config,
        .config1 = attr.config1,
        .type = attr.type,
        .pmu_type = BPF_CORE_READ(event, pmu, type),
        .cpu = BPF_CORE_READ(event, cpu),
        .account = account,
        .inheritable = attr.inherit,
        .exclusive = attr.exclusive,
    };
    entry.inherits_from = target ? find_inheritance((__u64)context) : 0;
    list_cgroups((struct task_struct *)task, entry.cgroups);
    __u64 key = (__u64)event;
    if (bpf_map_update_elem(&hpcd_foreign, &key, &entry, BPF_NOEXIST) != 0)
        return 0;
    __sync_fetch_and_add(&state->listed[account], 1);
    wake_reader();
    return 0;
}

SEC("kprobe")
int hpcd_closed(void *registers)
{
    __u64 key = (__u64)argument(registers, false);
    struct foreign_probe_state *state = bpf_map_lookup_elem(&hpcd_accounts, &(__u32){0});
    const struct foreign_event *entry = bpf_map_lookup_elem(&hpcd_foreign, &key);
    if (!state || !entry)
        return 0;
    __u64 account = entry->account;
    if (account < FOREIGN_ACCOUNTS && bpf_map_delete_elem(&hpcd_foreign, &key) == 0)
        __sync_fetch_and_add(&state->listed[account], -1);
    wake_reader();
    return 0;
}
