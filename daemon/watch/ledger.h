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
    uint64_t starved; /* the part of `enabled` on rows whose counter never ran, or was disturbed */
};

/* The share of one CPU, or of all if the ledger is not kept by CPU; or of one box on one socket. */
struct slot {
    int key; /* the CPU, NO_CPU, or from ledger_box_key() */
    bool collected;
    bool disturbed;          /* since it was last settled */
    struct pending *pending; /* by event; read-only between ledger_rest() and ledger_wake() */
    struct tally *totals;    /* by event; see shortcut.h before reading them */
    struct record_row row;
};

struct tap {
    struct source *source;
    size_t n_rows;           /* of the source's that it knows; a view's can grow */
    int *counters;           /* by event: its counter in the source, or -1 */
    int *slots;              /* by row: its slot, or -1 if this ledger does not use the row */
    struct reading *cursors; /* by row, then event */
    const struct part *part; /* of the ledger's plan */
    struct bound *bounds;    /* by event; NULL if none has one */
    uint64_t since_ns;       /* no later than the readings at which the cursors stand */
    LIST_ENTRY(tap) link;

    /* See shortcut.h. */
    bool short_cut;
    int clock; /* an event that it counts */
    uint64_t short_ticks;
    const struct buffer *stage;
    const struct meter_cell **cells; /* by row, for a view */
};

struct ledger {
    const struct plan *plan;
    bool by_cpu;
    bool idles;  /* with no tap the target is known to be doing nothing, as a job between cgroups */
    bool shared; /* the target has a socket in common with others, so its uncore counts are unknown
                  */
    bool paused; /* that is why some of the last collection is unknown */
    bool inexact;   /* some of the last collection is estimated or unknown */
    bool short_cut; /* a hint for prefetching */
    bool shrunk;    /* it has lost a row, or a row's counts, which the saved state does not show */
    unsigned flaws;
    unsigned short_by; /* flaws in what has been collected and not yet settled */
    size_t n_slots;
    struct slot *slots; /* sorted by key, and before that by socket if there is a topology */
    const struct topology *topology;
    struct tally *totals;
    LIST_HEAD(, tap) taps;

    /* For views. */
    const struct cpuset *cpus; /* the only ones to count on, or NULL */
    uint64_t since_ns;         /* a cgroup made after this is counted from its start */
    uint64_t *prepaid;   /* NULL, or by event: counts that are in the totals before they are read */
    struct steps *steps; /* or NULL, if no breakdown is kept */
};

int ledger_init(struct ledger *ledger, const struct plan *plan, bool by_cpu);
void ledger_destroy(struct ledger *ledger);

/* Takes the reference, even on failure. Uses the rows on `cpus`, or all if that is NULL, from
 * their very start. Of a view it uses all that are the ledger's, and `cpus` only get slots. */
int ledger_attach(struct ledger *ledger, const struct part *part, struct source *source,
                  const struct cpuset *cpus, struct tap **result);
/* Leaves out whatever the tap's source has counted until now. A view's tap may move. */
int ledger_skip(struct ledger *ledger, struct tap **place, uint64_t round);
/* Tells a source that has been adopted how much time its groups had missed, by restored cursors. */
void ledger_recall(const struct ledger *ledger, const struct tap *tap);
/* Whether the tap counts that part on that scope. */
static inline bool tap_is_for(const struct tap *tap, const struct source_spec *spec)
{
    return tap->source->scope == spec->scope && tap->part == spec->part;
}
/* Whether such taps use rows outside `cpus`. */
bool ledger_exceeds(const struct ledger *ledger, const struct source_spec *spec,
                    const struct cpuset *cpus);
/* Stops using those. What they counted must have been collected. */
void ledger_confine(struct ledger *ledger, const struct source_spec *spec,
                    const struct cpuset *cpus);
/* Removes from `cpus` those on which such taps are counting. */
void ledger_drop_counted(const struct ledger *ledger, const struct source_spec *spec,
                         struct cpuset *cpus);
size_t ledger_descriptors(const struct ledger *ledger);

/* Fetches what a collection will touch. Each level, from 0, follows pointers in the one before. */
#define LEDGER_LEVELS 4
void ledger_prefetch(const struct ledger *ledger, int level);
/* Reads the sources, and lets go of those that can count no more. `read_ns` is when. After a
 * failure nothing is lost: what could not be read comes with the next collection. */
int ledger_collect(struct ledger *ledger, uint64_t round, uint64_t *read_ns);
/* Brings the breakdown, and the slots' totals, up to the last collection. */
void ledger_collect_steps(struct ledger *ledger);
/* Collects one row from readings, by counter, that were taken before its source's latest. The row's
 * last ones were taken at `since_ns`. */
void ledger_collect_earlier(struct ledger *ledger, struct tap *tap, size_t row,
                            const struct reading *readings, uint64_t since_ns);
/* Whether it has a source to collect, or anything collected to settle. */
bool ledger_has_news(const struct ledger *ledger);
/* Whether some group has not run in what has been collected, although its target has. */
bool ledger_is_starved(const struct ledger *ledger);
/* Settles `n` slots as one row, into a tally for each event. False if none had been collected. */
bool ledger_settle(struct ledger *ledger, size_t first, size_t n, struct tally *row);
/* A ledger without taps, to settle in place of the real one. Destroy it even on failure. */
int ledger_copy(const struct ledger *ledger, struct ledger *copy);
/* The same, with all that is pending settled into its totals. */
int ledger_preview(const struct ledger *ledger, struct ledger *copy);
/* Starts all totals again from nothing. */
void ledger_reset(struct ledger *ledger);

/* Slots: slot.c */

/* `box` is among the plan's. */
int ledger_box_key(int socket, size_t box);
/* Finds or makes the slot, and returns its index. */
int ledger_slot(struct ledger *ledger, int key);
int ledger_add_slots(struct ledger *ledger, const struct cpuset *cpus);
/* Frees what only a collection needs, until the next wakes it. Nothing may be pending. */
void ledger_rest(struct ledger *ledger);
int ledger_wake(struct ledger *ledger);
void ledger_free_slots(struct ledger *ledger);
/* Describes the slots from `first` on that are on its socket as one row, and returns how many they
 * are. `omitted` needs room for each event. */
size_t ledger_socket_row(const struct ledger *ledger, size_t first, struct record_row *row,
                         bool *omitted);
/* Whether any event that can be counted applies to the row. */
bool ledger_row_has_events(const struct ledger *ledger, const struct record_row *row);
