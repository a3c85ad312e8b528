/* What the BPF engine knows of every cgroup that has been made, or has run, since it started: its
 * place in the tree, its cells, and when it came and went.
 *
 * A removed cgroup passes through three hands. census_learn() notes the removal, and is safe at any
 * point. census_next_death() gives it to whoever counts jobs. census_sweep() frees its cells and
 * its entries in the ring, once the saved state no longer needs them. */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/source/bpf/births.h"
#include "daemon/source/bpf/meter.h"
#include "daemon/source/vault.h"

struct cell_ref {
    struct meter *meter;
    uint32_t cell;
};

struct resident {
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
    LIST_HEAD(, view) views;

    struct resident *parent; /* or NULL */
    LIST_HEAD(, resident) children;
    LIST_ENTRY(resident) sibling;
    LIST_ENTRY(resident) link;
    TAILQ_ENTRY(resident) dead_link;
};

TAILQ_HEAD(dead_list, resident);

/* The CPU time of a removed cgroup that no job had, and of which an entry is missing. */
struct unclaimed_time {
    uint64_t parent_id;
    uint64_t ns;
};

struct census {
    struct births *births; /* NULL while no meter runs */
    struct vault_name name;
    sd_event_source *waker;
    void *by_id;
    LIST_HEAD(, resident) residents;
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

/* The census must start zeroed. It takes the ring. */
int census_start(struct census *census, sd_event *loop, struct births *births);
/* Returns the ring, for a worker to free. No view may be left. */
struct births *census_stop(struct census *census);

void census_learn(struct census *census);
struct resident *census_find(struct census *census, uint64_t id);
/* Finds or makes it. NULL if memory is short. */
struct resident *census_enter(struct census *census, uint64_t id);
/* For a cell that the meter has just reported. Returns its cgroup, or NULL. */
struct resident *census_add_cell(struct census *census, struct meter *meter, uint32_t cell);
void census_forget_meter(struct census *census, const struct meter *meter);

/* In the order of their removal; NULL if there is none. */
struct resident *census_next_death(struct census *census);
/* Whether entries have been lost since the last call. If so, it looks below `root_fd` to see which
 * cgroups have gone. */
bool census_check_loss(struct census *census, int root_fd);
/* Whether a cgroup that inotify tells of now may be one whose entries were lost. */
bool census_is_losing(const struct census *census);

bool census_needs_sweep(const struct census *census);
/* Whether the ring is filling so fast that the sweep should not wait. */
bool census_is_pressed(const struct census *census);
/* Notes all that has been given out so far, for the sweep after the next save. */
void census_mark(struct census *census);
/* Does a bounded share of the work, and returns whether any is left. */
bool census_sweep(struct census *census);
