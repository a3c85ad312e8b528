/* A ledger sums a changing set of sources into one stream's counts.
 *
 * Each source is read through a tap, which remembers how far this ledger has got. Collecting moves
 * the differences into slots; settling turns a slot's share into a sample's tallies and adds the
 * same integers to the totals, which is why samples always add up to their summary. */
#pragma once

#include "daemon/source/source.h"

/* Collected and not yet settled. */
struct pending {
    uint64_t count;
    uint64_t enabled;
    uint64_t running;
    uint64_t starved; /* the part of `enabled` on rows whose counter never ran */
};

/* One CPU's share, or everything if the ledger is not kept by CPU. */
struct slot {
    int cpu;
    bool collected;
    struct pending *pending; /* by event */
    struct tally *totals;    /* by event */
};

struct tap {
    struct source *source;
    int *counters;           /* by event: its counter in the source, or -1 */
    int *slots;              /* by row: its slot, or -1 if this ledger does not use the row */
    struct reading *cursors; /* by row, then event */
    LIST_ENTRY(tap) link;
};

struct ledger {
    const struct plan *plan;
    bool by_cpu;
    bool idles; /* with no tap the target is known to be doing nothing, as a job between cgroups */
    unsigned flaws;
    size_t n_slots;
    struct slot *slots; /* sorted by CPU */
    struct tally *totals;
    LIST_HEAD(, tap) taps;
};

int ledger_init(struct ledger *ledger, const struct plan *plan, bool by_cpu);
void ledger_destroy(struct ledger *ledger);

/* Takes the reference, even on failure. Uses the rows on `cpus`, or all if that is NULL, from
 * their very start. */
int ledger_attach(struct ledger *ledger, struct source *source, const struct cpuset *cpus,
                  struct tap **result);
/* Leaves out whatever the tap's source has counted until now. */
int ledger_skip(struct ledger *ledger, struct tap *tap, uint64_t round);
/* Whether it uses rows of the scope outside `cpus`. */
bool ledger_exceeds(const struct ledger *ledger, const struct scope *scope,
                    const struct cpuset *cpus);
/* Stops using those. What they counted must have been collected. */
void ledger_confine(struct ledger *ledger, const struct scope *scope, const struct cpuset *cpus);
/* Finds or makes the CPU's slot, and returns its index. */
int ledger_slot(struct ledger *ledger, int cpu);
/* Removes from `cpus` those on which the scope is being counted. */
void ledger_drop_counted(const struct ledger *ledger, const struct scope *scope,
                         struct cpuset *cpus);
size_t ledger_descriptors(const struct ledger *ledger);

/* Fetches what a collection will touch. Each level, 0 to 2, follows pointers in the one before. */
void ledger_prefetch(const struct ledger *ledger, int level);
/* Reads the sources, and lets go of those that can count no more. `read_ns` is when. After a
 * failure nothing is lost: what could not be read comes with the next collection. */
int ledger_collect(struct ledger *ledger, uint64_t round, uint64_t *read_ns);
/* Whether it has a source to collect, or anything collected to settle. */
bool ledger_has_news(const struct ledger *ledger);
/* Settles `n` slots as one row, into a tally for each event. False if none had been collected. */
bool ledger_settle(struct ledger *ledger, size_t first, size_t n, struct tally *row);
/* A ledger without taps, to settle in place of the real one. Destroy it even on failure. */
int ledger_copy(const struct ledger *ledger, struct ledger *copy);
/* Starts all totals again from nothing. */
void ledger_reset(struct ledger *ledger);
