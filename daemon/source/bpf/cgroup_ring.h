/* The making and removal of every cgroup (v2), in order, as a BPF program saw them. Unlike inotify
 * it misses no directory, however deep or short-lived, and it goes on while no daemon runs.
 *
 * An entry keeps its room in the ring until it is acknowledged, and whoever adopts the ring reads
 * it again. When the ring is full, new entries are lost and counted. One thread at a time. */
#pragma once

#include "daemon/source/bpf/cgroup_ring_shared.h"
#include "util/error.h"
#include "util/json.h"

struct cgroup_ring;

struct cgroup_change {
    /* Valid until it is acknowledged. It is written just before the directory becomes visible. */
    const struct cgroup_ring_entry *entry;
    bool truncated; /* the kernel gives 1,023 bytes at most, and this path may be longer */
    bool has_usage; /* a removal has, unless the kernel is too old or the path too long */
    struct last_usage usage;
    uint64_t position; /* for cgroup_ring_acknowledge() */
};

/* Blocks. `bytes` is rounded up to a power of two, and at most 1 GiB; 0 means 1 MiB. An entry
 * takes about 56 and its path, and a removal 64 more. */
int cgroup_ring_new(size_t bytes, struct cgroup_ring **ring, struct error *error);
/* Lets go of this process's hold; a stored ring goes on. */
void cgroup_ring_free(struct cgroup_ring *ring);
DEFINE_CLEANUP(struct cgroup_ring *, cgroup_ring_free)

/* Readable while any entry is unacknowledged. Each new entry is an edge, so a reader that puts off
 * acknowledging should use EPOLLET. */
int cgroup_ring_fd(const struct cgroup_ring *ring);
/* The next entry that this object has not yet given, if any. No system call. */
bool cgroup_ring_next(struct cgroup_ring *ring, struct cgroup_change *change);
/* Frees the entry with that position, and all before it. */
void cgroup_ring_acknowledge(struct cgroup_ring *ring, uint64_t position);

/* Forgets all entries and losses so far. Serials go on. */
void cgroup_ring_restart(struct cgroup_ring *ring);
bool cgroup_ring_is_adopted(const struct cgroup_ring *ring);

/* Entries lost since the ring was made or restarted. */
uint64_t cgroup_ring_lost(const struct cgroup_ring *ring);
/* Of kernel memory. */
size_t cgroup_ring_bytes(const struct cgroup_ring *ring);

#define CGROUP_RING_FDS 4
/* Gives the descriptors that keep it going, which stay its own, and returns its note. */
json_t *cgroup_ring_descriptors(const struct cgroup_ring *ring, int fds[static CGROUP_RING_FDS]);
/* As accounting_adopt(). */
int cgroup_ring_adopt(const json_t *note, int *fds, size_t n, struct cgroup_ring **ring,
                      struct error *error);
