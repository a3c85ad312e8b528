/* What the BPF engine knows of every cgroup that has been made, or has run, since it started: its
 * place in the tree, its cells, and when it came and went.
 *
 * A removed cgroup passes through three hands. cgroup_table_learn() notes the removal, and is safe
 * at any point. cgroup_table_next_death() gives it to whoever counts jobs. cgroup_table_sweep()
 * frees its cells and its entries in the ring, once the saved state no longer needs them. */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/base/fdstore.h"
#include "daemon/source/bpf/accounting.h"
#include "daemon/source/bpf/cgroup_ring.h"

struct cell_ref {
    struct accounting *accounting;
    uint32_t cell;
};

struct cgroup_entry {
    uint64_t id;
    char *name;       /* NULL unless its making or removal was seen */
    uint64_t born_ns; /* monotonic; 0 if that was not seen */
    uint64_t died_ns;
    uid_t owner;  /* at its removal */
    bool claimed; /* some job has had it */
    bool marked;
    bool has_usage; /* it has gone, and `usage` is all of it, with the cgroups below it */
    struct last_usage usage;
    struct buffer cells; /* of struct cell_ref */
    LIST_HEAD(, bpf_source) bpf_sources;

    struct cgroup_entry *parent; /* or NULL */
    LIST_HEAD(, cgroup_entry) children;
    LIST_ENTRY(cgroup_entry) sibling;
    LIST_ENTRY(cgroup_entry) link;
    TAILQ_ENTRY(cgroup_entry) dead_link;
};

TAILQ_HEAD(dead_list, cgroup_entry);

/* The CPU time of a removed cgroup that no job had, and of which an entry is missing. */
struct unclaimed_time {
    uint64_t parent_id;
    uint64_t ns;
};

struct cgroup_table {
    struct cgroup_ring *cgroup_ring; /* NULL while no accounting program runs */
    struct fdstore_name name;
    sd_event_source *waker;
    void *by_id;
    LIST_HEAD(, cgroup_entry) cgroup_entries;
    struct dead_list dying; /* not yet given out */
    struct dead_list dead;

    uint64_t serial;   /* of the next entry */
    uint64_t handled;  /* the removals before this serial have been given out */
    uint64_t whole_ns; /* no entry, and no usage in one, is missing since then */
    uint64_t resumed;  /* an earlier daemon dealt with the entries before this serial */
    uint64_t position; /* of the last entry read, if `unacknowledged` */
    uint64_t marked_position;
    bool unacknowledged;
    bool marked;
    uint64_t lost; /* entries, as last seen */
    bool losing;   /* inotify may yet tell of a cgroup whose entries were among those */
    struct buffer
        unclaimed; /* of struct unclaimed_time. The sweep fills it, and the caller empties it */
};

/* The cgroup table must start zeroed. It takes the ring. */
int cgroup_table_start(struct cgroup_table *cgroup_table, sd_event *loop,
                       struct cgroup_ring *cgroup_ring);
/* Returns the ring, for a worker to free. No BPF source may be left. */
struct cgroup_ring *cgroup_table_stop(struct cgroup_table *cgroup_table);

void cgroup_table_learn(struct cgroup_table *cgroup_table);
struct cgroup_entry *cgroup_table_find(struct cgroup_table *cgroup_table, uint64_t id);
/* Finds or makes it. NULL if memory is short. */
struct cgroup_entry *cgroup_table_enter(struct cgroup_table *cgroup_table, uint64_t id);
/* For a cell that the accounting program has just reported. Returns its cgroup, or NULL. */
struct cgroup_entry *cgroup_table_add_cell(struct cgroup_table *cgroup_table,
                                           struct accounting *accounting, uint32_t cell);
void cgroup_table_forget_accounting(struct cgroup_table *cgroup_table,
                                    const struct accounting *accounting);

/* In the order of their removal; NULL if there is none. */
struct cgroup_entry *cgroup_table_next_death(struct cgroup_table *cgroup_table);
/* Whether entries have been lost since the last call. If so, it looks below `root_fd` to see which
 * cgroups have gone. */
bool cgroup_table_check_loss(struct cgroup_table *cgroup_table, int root_fd);
/* Whether a cgroup that inotify tells of now may be one whose entries were lost. */
bool cgroup_table_is_losing(const struct cgroup_table *cgroup_table);

bool cgroup_table_needs_sweep(const struct cgroup_table *cgroup_table);
/* Whether the ring is filling so fast that the sweep should not wait. */
bool cgroup_table_is_pressed(const struct cgroup_table *cgroup_table);
/* Notes all that has been given out so far, for the sweep after the next save. */
void cgroup_table_mark(struct cgroup_table *cgroup_table);
/* Does a bounded share of the work, and returns whether any is left. */
bool cgroup_table_sweep(struct cgroup_table *cgroup_table);
