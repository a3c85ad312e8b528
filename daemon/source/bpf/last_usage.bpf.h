/* Reads what a cgroup's files would say, at the moment when they have just gone.
 *
 * The kernel keeps CPU time and pressure for each CPU, and adds them up only when a file is read.
 * Their fields are found as in kernel.bpf.h. */
#pragma once

#include "daemon/base/bpf/kernel.bpf.h"
#include "daemon/source/bpf/cgroup_ring_shared.h"

struct task_cputime {
    __u64 stime;
    __u64 utime;
    __u64 sum_exec_runtime;
} RELOCATED;

struct cgroup_base_stat {
    struct task_cputime cputime;
} RELOCATED;

enum psi_states {
    PSI_IO_SOME,
    PSI_MEM_SOME,
    PSI_CPU_SOME,
    PSI_CPU_FULL,
    PSI_NONIDLE,
};

struct psi_group_cpu {
    __u32 times[1];
    __u32 times_prev[1]; /* as of the last time that they were added to the totals */
} RELOCATED;

struct psi_group {
    bool enabled;
    struct mutex {
        long owner;
    } avgs_lock;
    struct psi_group_cpu *pcpu;
    __u64 total[1];
} RELOCATED;

struct page_counter {
    unsigned long watermark;
    unsigned long max;
} RELOCATED;

enum memcg_memory_event {
    MEMCG_OOM,
    MEMCG_OOM_KILL,
    MEMCG_NR_MEMORY_EVENTS,
};

struct mem_cgroup {
    struct page_counter memory;
    struct {
        long counter;
    } memory_events[1];
} RELOCATED;

enum cgroup_subsys_id___memory {
    memory_cgrp_id___memory,
};

struct cgroup___usage {
    /* Each points to a struct that starts with a cgroup_base_stat. To name one that the kernel
     * lacks would make libbpf search the modules, which takes CAP_SYS_ADMIN. */
    void *rstat_base_cpu; /* from Linux 6.16 */
    void *rstat_cpu;      /* before */
    struct psi_group *psi;
    struct mem_cgroup *subsys[1];
} RELOCATED;

const volatile struct cgroup_ring_settings settings;

/* Where a CPU's copy of this lies shows where its copy of anything else does. */
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u64));
} hpcd_offsets SEC(".maps");

/* From Linux 5.19, and so perhaps not in libbpf's header. */
static void *(*const lookup_on_cpu)(void *map, const void *key, __u32 cpu) = (void *)195;

static __always_inline __u64 stall_since(__u64 group_cpu, __u64 state)
{
    struct psi_group_cpu *on_cpu = (struct psi_group_cpu *)group_cpu;
    return (__u32)(read_u64(ADDRESS(on_cpu, times) + 4 * state) -
                   read_u64(ADDRESS(on_cpu, times_prev) + 4 * state));
}

#define STATE(name) bpf_core_enum_value(enum psi_states, name)

static __always_inline void read_stall_totals(struct psi_group *psi, struct last_usage *usage)
{
    usage->cpu_some_ns = read_u64(ADDRESS(psi, total) + 8 * STATE(PSI_CPU_SOME));
    usage->cpu_full_ns = read_u64(ADDRESS(psi, total) + 8 * STATE(PSI_CPU_FULL));
    usage->memory_some_ns = read_u64(ADDRESS(psi, total) + 8 * STATE(PSI_MEM_SOME));
    usage->io_some_ns = read_u64(ADDRESS(psi, total) + 8 * STATE(PSI_IO_SOME));
}

#define EVENT(name) bpf_core_enum_value(enum memcg_memory_event, name)

static __always_inline void read_memory(struct mem_cgroup *memory, struct last_usage *usage)
{
    usage->peak_pages = BPF_CORE_READ(memory, memory.watermark);
    usage->limit_pages = BPF_CORE_READ(memory, memory.max) ?: 1;
    /* The low half of each is enough, whichever width this kernel gives them. */
    __u64 width = bpf_core_field_size(memory->memory_events) / EVENT(MEMCG_NR_MEMORY_EVENTS);
    usage->ooms = (__u32)read_u64(ADDRESS(memory, memory_events) + width * EVENT(MEMCG_OOM));
    usage->oom_kills =
        (__u32)read_u64(ADDRESS(memory, memory_events) + width * EVENT(MEMCG_OOM_KILL));
}

/* `usage` must be zeroed. */
static __always_inline bool read_last_usage(struct cgroup___usage *cgroup, struct last_usage *usage)
{
    __u32 key = 0;
    volatile __u64 *scratch = bpf_map_lookup_elem(&hpcd_offsets, &key);
    if (!scratch)
        return false;
    struct bpf_array *array = (struct bpf_array *)as_number(&hpcd_offsets, scratch);
    __u64 origin = read_u64(ADDRESS(array, pptrs));
    struct cgroup_base_stat *stats = (struct cgroup_base_stat *)read_u64(
        bpf_core_field_exists(cgroup->rstat_base_cpu) ? ADDRESS(cgroup, rstat_base_cpu)
                                                      : ADDRESS(cgroup, rstat_cpu));
    __u64 times = ADDRESS(stats, cputime);

    struct psi_group *psi = NULL;
    if (bpf_core_field_exists(cgroup->psi) && bpf_core_field_exists(psi->enabled))
        psi = BPF_CORE_READ(cgroup, psi);
    __u64 stalls = 0, weights = 0;
    struct last_usage before = {0}, recent = {0};
    if (psi && BPF_CORE_READ(psi, enabled) && !read_u64(ADDRESS(psi, avgs_lock))) {
        stalls = (__u64)BPF_CORE_READ(psi, pcpu);
        read_stall_totals(psi, &before);
    }

    for (__u32 cpu = 0; cpu < settings.n_cpus; cpu++) {
        void *copy = lookup_on_cpu(&hpcd_offsets, &key, cpu);
        if (!copy)
            return false;
        __u64 offset = as_number(copy, scratch) - origin;
        struct task_cputime *on_cpu = (struct task_cputime *)(times + offset);
        usage->cpu_ns += BPF_CORE_READ(on_cpu, sum_exec_runtime);
        usage->user_ticks_ns += BPF_CORE_READ(on_cpu, utime);
        usage->system_ticks_ns += BPF_CORE_READ(on_cpu, stime);
        if (!stalls)
            continue;
        /* A mean over the CPUs, each by the time for which it had work. */
        __u64 weight = stall_since(stalls + offset, STATE(PSI_NONIDLE)) >> 20;
        weights += weight;
        recent.cpu_some_ns += weight * stall_since(stalls + offset, STATE(PSI_CPU_SOME));
        recent.cpu_full_ns += weight * stall_since(stalls + offset, STATE(PSI_CPU_FULL));
        recent.memory_some_ns += weight * stall_since(stalls + offset, STATE(PSI_MEM_SOME));
        recent.io_some_ns += weight * stall_since(stalls + offset, STATE(PSI_IO_SOME));
    }

    if (stalls) {
        read_stall_totals(psi, usage);
        /* Otherwise the kernel was adding them up at the same time. */
        usage->has_pressure = !read_u64(ADDRESS(psi, avgs_lock)) &&
                              usage->cpu_some_ns == before.cpu_some_ns &&
                              usage->memory_some_ns == before.memory_some_ns &&
                              usage->io_some_ns == before.io_some_ns;
        usage->cpu_some_ns += recent.cpu_some_ns / (weights ?: 1);
        usage->cpu_full_ns += recent.cpu_full_ns / (weights ?: 1);
        usage->memory_some_ns += recent.memory_some_ns / (weights ?: 1);
        usage->io_some_ns += recent.io_some_ns / (weights ?: 1);
    }
    if (bpf_core_enum_value_exists(enum cgroup_subsys_id___memory, memory_cgrp_id___memory)) {
        __u64 id = bpf_core_enum_value(enum cgroup_subsys_id___memory, memory_cgrp_id___memory);
        struct mem_cgroup *memory = (struct mem_cgroup *)read_u64(ADDRESS(cgroup, subsys) + 8 * id);
        if (memory)
            read_memory(memory, usage);
    }
    return true;
}
