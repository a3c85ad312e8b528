/* What the engine knows of every cgroup that has been made, or has run, since it started: its place
 * in the tree, and when it came and went. The table is empty while there is no counter set.
 *
 * A removal takes three steps. cgroup_table_learn() notes it, and is safe at any point.
 * cgroup_table_next_death() gives it to whoever counts jobs. The engine's sweep() frees the
 * cgroup's counts and its entry, once the saved state no longer needs them. */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/base/fdstore.h"
#include "daemon/base/last_usage.h"
#include "util/map.h"

/* The kernel cuts a longer name short, and the table then goes without it. */
#define CGROUP_ENTRY_NAME_MAX 1022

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
    struct buffer cells; /* the engine's; empty if the cgroup has not run */
    LIST_HEAD(, source) sources;

    struct cgroup_entry *parent; /* or NULL */
    LIST_HEAD(, cgroup_entry) children;
    LIST_ENTRY(cgroup_entry) sibling;
    LIST_ENTRY(cgroup_entry) link;
    TAILQ_ENTRY(cgroup_entry) dead_link;
};

TAILQ_HEAD(dead_list, cgroup_entry);

/* The CPU time of a removed cgroup that no job had, and whose making or name was missed. */
struct unclaimed_time {
    uint64_t parent_id;
    uint64_t ns;
};

struct cgroup_table {
    struct cgroup_ring *cgroup_ring; /* of makings and removals; NULL while no counter set runs */
    struct map by_id;
    LIST_HEAD(, cgroup_entry) cgroup_entries;
    struct dead_list dying; /* not yet given out */
    struct dead_list dead;
    uint64_t handled;        /* the removals before this serial have been given out */
    bool losing;             /* inotify may yet tell of a cgroup whose changes the ring has lost */
    struct buffer unclaimed; /* of struct unclaimed_time: a sweep adds, the caller empties */

    /* The engine's. */
    struct fdstore_name name;
    sd_event_source *waker;
    size_t ring_bytes;
    uint64_t serial;   /* of the ring's next change */
    uint64_t whole_ns; /* no change, and no usage in one, is missing since then */
    uint64_t resumed;  /* an earlier daemon dealt with the changes before this serial */
    uint64_t position; /* of the last change read, if `unacknowledged` */
    uint64_t marked_position;
    bool unacknowledged;
    bool marked;
    uint64_t lost; /* changes, as last seen */
};

void cgroup_table_learn(struct cgroup_table *table);
struct cgroup_entry *cgroup_table_find(const struct cgroup_table *table, uint64_t id);
/* In the order of their removal; NULL if there is none. */
struct cgroup_entry *cgroup_table_next_death(struct cgroup_table *table);
/* Whether a cgroup that inotify tells of now may be one whose changes were lost. */
bool cgroup_table_is_losing(const struct cgroup_table *table);

bool cgroup_table_needs_sweep(const struct cgroup_table *table);
/* Whether the ring is filling so fast that the sweep should not wait. */
bool cgroup_table_is_pressed(const struct cgroup_table *table);
/* Notes all that has been given out so far, for the sweep after the next save. */
void cgroup_table_mark(struct cgroup_table *table);
