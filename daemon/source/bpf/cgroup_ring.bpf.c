/* Logs the making and removal of cgroups: see cgroup_ring.h. The kernel holds one lock around both
 * tracepoints, so entries are written one at a time. */
#include "daemon/source/bpf/last_usage.bpf.h"

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1); /* the loader sets it */
} hpcd_births SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct cgroup_ring_state));
} hpcd_tally SEC(".maps");

static __always_inline int report(const __u64 *arguments, bool removed)
{
    struct cgroup *cgroup = (struct cgroup *)arguments[0];
    __u32 key = 0;
    struct cgroup_ring_state *state = bpf_map_lookup_elem(&hpcd_tally, &key);
    if (!state || BPF_CORE_READ(cgroup, root, hierarchy_id) != 0)
        return 0;

    struct cgroup_ring_entry *entry = &state->draft;
    entry->id = BPF_CORE_READ(cgroup, kn, id);
    entry->parent_id = BPF_CORE_READ(cgroup, self.parent, cgroup, kn, id);
    entry->time = bpf_ktime_get_ns();
    entry->serial = state->serial++;
    entry->depth = BPF_CORE_READ(cgroup, level);
    struct kernfs_iattrs *attributes = BPF_CORE_READ(cgroup, kn, iattr);
    entry->uid = attributes ? BPF_CORE_READ(attributes, ia_uid.val) : 0;
    entry->removed = removed;
    long size = bpf_probe_read_kernel_str(entry->path, sizeof(entry->path), (void *)arguments[1]);
    struct last_usage usage = {0};
    if (removed && settings.n_cpus > 0 && size > 0 &&
        size <= CGROUP_RING_PATH_SIZE - 1 - (long)sizeof(usage) &&
        read_last_usage((struct cgroup___usage *)cgroup, &usage)) {
        bpf_probe_read_kernel(entry->path + size, sizeof(usage), &usage);
        size += sizeof(usage);
    }
    /* Left to itself, the ring wakes only a reader that has acknowledged everything. */
    if (size <= 0 || size > CGROUP_RING_PATH_SIZE ||
        bpf_ringbuf_output(&hpcd_births, entry,
                           __builtin_offsetof(struct cgroup_ring_entry, path) + size,
                           BPF_RB_FORCE_WAKEUP) != 0)
        state->lost++;
    return 0;
}

SEC("raw_tp")
int hpcd_mkdir(__u64 *arguments)
{
    return report(arguments, false);
}

SEC("raw_tp")
int hpcd_rmdir(__u64 *arguments)
{
    return report(arguments, true);
}
