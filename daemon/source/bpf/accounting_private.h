/* An accounting program's insides, for accounting.c, which makes and steers it, and cells.c, which
 * reads it. */
#pragma once

#include "daemon/base/bpf/object.h"
#include "daemon/source/bpf/accounting.h"

/* In the order in which they are stored. The links, which come last, vary in number. */
enum accounting_fd {
    FD_CELLS,
    FD_CPUS,
    FD_POOL,
    FD_RING,
    FD_EVENTS,
    FD_ORDER,
    FD_LINKS,
};

struct accounting {
    struct accounting_settings settings;
    size_t n_cpus; /* the highest possible CPU, and one */
    size_t cell_size;
    bool has_shares;

    int fds[ACCOUNTING_FDS_MAX];
    size_t n_links;
    int switch_program; /* an adopted one lacks these two */
    int move_program;

    struct mapping cells;
    struct mapping cpus;
    struct mapping pool;
    struct mapping ring;

    uint64_t reported;   /* the next position in the log of new cells */
    uint64_t complete;   /* up to here the log is known to be written */
    uint32_t *inherited; /* cells from before an adoption, to be reported from the end */
    size_t n_inherited;
};

/* NULL if the machine can have no such CPU. */
static inline volatile struct accounting_cpu *accounting_cpu(const struct accounting *accounting,
                                                             int cpu)
{
    struct accounting_cpu *cpus = accounting->cpus.start;
    return cpu >= 0 && (size_t)cpu < accounting->n_cpus ? &cpus[cpu] : NULL;
}

/* Has accounting_next_cell() start with the cells that exist. */
void accounting_inherit_cells(struct accounting *accounting);
