/* The few kernel fields that the BPF programs read. libbpf finds each by name in the running
 * kernel's BTF, so order and omissions do not matter. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define RELOCATED __attribute__((preserve_access_index))

typedef struct {
    __u32 val;
} RELOCATED kuid_t;

struct kernfs_iattrs {
    kuid_t ia_uid;
} RELOCATED;

struct kernfs_node {
    __u64 id;
    struct kernfs_iattrs *iattr; /* NULL while the owner is root */
} RELOCATED;

struct cgroup_root {
    int hierarchy_id; /* 0 for v2 */
} RELOCATED;

#define CSS_ONLINE 2

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
    unsigned int flags;
} RELOCATED;

struct cgroup {
    struct cgroup_subsys_state self;
    int level;
    struct kernfs_node *kn;
    struct cgroup_root *root;
    struct cgroup *ancestors[1]; /* by level, itself included; from Linux 6.1 */
} RELOCATED;

struct cgroup___before_6_1 {
    __u64 ancestor_ids[1];
} RELOCATED;

enum cgroup_subsys_id {
    perf_event_cgrp_id,
};

struct css_set {
    struct cgroup_subsys_state *subsys[1];
    struct cgroup *dfl_cgrp;
} RELOCATED;

struct task_struct {
    struct css_set *cgroups;
} RELOCATED;

struct seq_file;

struct bpf_iter_meta {
    struct seq_file *seq;
} RELOCATED;

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
} RELOCATED;

struct bpf_array {
    void *pptrs[1];
} RELOCATED;

#define ADDRESS(pointer, field) ((__u64)__builtin_preserve_access_index(&(pointer)->field))

static __always_inline __u64 read_u64(__u64 address)
{
    __u64 value;
    bpf_probe_read_kernel(&value, sizeof(value), (void *)address);
    return value;
}

/* The verifier allows no sums with a map's pointers, but does once they have been through a map. */
static __always_inline __u64 as_number(void *pointer, volatile __u64 *scratch)
{
    *scratch = (__u64)pointer;
    return *scratch;
}

#define MAP(name, kind, n, key, value)     \
    struct {                               \
        __uint(type, kind);                \
        __uint(max_entries, n);            \
        __uint(key_size, sizeof(key));     \
        __uint(value_size, sizeof(value)); \
    } name SEC(".maps")

/* The kernel lends its tracing helpers only to programs that are compatible with the GPL. */
char program_license[] SEC("license") = "Dual MIT/GPL";
