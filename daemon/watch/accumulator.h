/* An accumulator sums a changing set of sources into one stream's counts.
 *
 * Each source is read through a cursor, which remembers how far this accumulator has got.
 * Collecting moves the differences into slots; settling turns a slot's share into a sample's
 * tallies and adds the same integers to the totals, which is why samples always add up to their
 * summary. */
#pragma once

#include "daemon/source/cursor.h"

/* Collected and not yet settled. */
struct pending {
    uint64_t count;
    uint64_t enabled;
    uint64_t running;
    uint64_t starved; /* the part of `enabled` on rows whose counter never ran, or was disturbed */
};

/* The share of one CPU, or of one box on one socket. A slot of NO_CPU comes first, and stands for
 * all the CPUs that have none of their own. */
struct slot {
    int key; /* the CPU, NO_CPU, or from accumulator_box_key() */
    bool collected;
    bool disturbed; /* since it was last settled */
    /* By event. It is read-only between accumulator_rest() and accumulator_wake(). */
    struct pending *pending;
    struct tally *totals; /* by event; see quick_tick.h before reading them */
    struct record_row row;
};

struct accumulator {
    const struct plan *plan;
    bool by_cpu;
    /* A sparse source gives it a slot only on the CPUs where its cgroup has run. */
    bool few_slots;
    bool idles;   /* with no cursor its target is doing nothing, as a job between cgroups is */
    bool shared;  /* its target shares a socket, so its uncore counts are unknown */
    bool paused;  /* that is why some of the last collection is unknown */
    bool inexact; /* some of the last collection is estimated or unknown */
    bool quick;   /* a hint for prefetching */
    bool shrunk;  /* it has lost a row, or a row's counts, which the saved state does not show */
    unsigned flaws;
    unsigned short_by; /* flaws in what has been collected and not yet settled */
    size_t n_slots;
    struct slot *slots; /* sorted by key, and before that by socket if there is a topology */
    const struct topology *topology;
    struct tally *totals;
    LIST_HEAD(, cursor) cursors;

    /* For sparse sources. */
    const struct cpuset *cpus; /* the only ones to count on, or NULL */
    uint64_t since_ns;         /* a cgroup made after this is counted from its start */
    uint64_t *prepaid;   /* NULL, or by event: counts that are in the totals before they are read */
    struct steps *steps; /* or NULL, if no breakdown is kept */
};

void accumulator_init(struct accumulator *accumulator, const struct plan *plan, bool by_cpu);
void accumulator_destroy(struct accumulator *accumulator);

/* Takes the reference. Uses the rows on `cpus`, or all if that is NULL, from their very start. Of a
 * sparse source it uses all that are the accumulator's, and `cpus` only get slots. It fails only
 * for a source whose store note was damaged. */
int accumulator_attach(struct accumulator *accumulator, const struct part *part,
                       struct source *source, const struct cpuset *cpus, struct cursor **result);
/* Leaves out whatever the cursor's source has counted until now. A sparse source's cursor may
 * move. */
int accumulator_skip(struct accumulator *accumulator, struct cursor **place, uint64_t round);
/* Whether the cursor counts that part on that scope. */
static inline bool cursor_is_for(const struct cursor *cursor, const struct source_spec *spec)
{
    return cursor->source->scope == spec->scope && cursor->part == spec->part;
}
/* Whether such cursors use rows outside `cpus`. */
bool accumulator_exceeds(const struct accumulator *accumulator, const struct source_spec *spec,
                         const struct cpuset *cpus);
/* Stops using those. What they counted must have been collected. */
void accumulator_confine(struct accumulator *accumulator, const struct source_spec *spec,
                         const struct cpuset *cpus);
/* Removes from `cpus` those on which such cursors are counting. */
void accumulator_drop_counted(const struct accumulator *accumulator, const struct source_spec *spec,
                              struct cpuset *cpus);
size_t accumulator_descriptors(const struct accumulator *accumulator);

/* Fetches what a collection will touch. Each level, from 0 to 2, follows pointers in the one
 * before. */
void accumulator_prefetch(const struct accumulator *accumulator, int level);
/* Reads the sources, and lets go of those that can count no more. `read_ns` is when. After a
 * failure nothing is lost: what could not be read comes with the next collection. */
int accumulator_collect(struct accumulator *accumulator, uint64_t round, uint64_t *read_ns);
/* Brings the breakdown, and the slots' totals, up to the last collection. */
void accumulator_collect_steps(struct accumulator *accumulator);
/* Collects one row from readings, by counter, that were taken before its source's latest. The row's
 * last ones were taken at `since_ns`. */
void accumulator_collect_earlier(struct accumulator *accumulator, struct cursor *cursor, size_t row,
                                 const struct reading *readings, uint64_t since_ns);
/* Whether it has a source to collect, or anything collected to settle. */
bool accumulator_has_news(const struct accumulator *accumulator);
/* Whether some group has not run in what has been collected, although its target has. */
bool accumulator_is_starved(const struct accumulator *accumulator);
/* Settles `n` slots as one row, into a tally for each event. False if none had been collected. */
bool accumulator_settle(struct accumulator *accumulator, size_t first, size_t n, struct tally *row);
/* An accumulator without cursors, to settle in place of the real one. */
void accumulator_copy(const struct accumulator *accumulator, struct accumulator *copy);
/* The same, with all that is pending settled into its totals. */
void accumulator_preview(const struct accumulator *accumulator, struct accumulator *copy);
/* Starts all totals again from nothing. */
void accumulator_reset(struct accumulator *accumulator);

/* The saved state: accumulator_state.c */

struct engine;
struct engine_ref;
/* Returns the source that was stored under that name, or NULL. */
typedef struct source *source_finder(const char *name, void *context);

/* Appends members. `ref` is the one that its cgroups are counted by. */
void accumulator_save(const struct accumulator *accumulator, const struct engine_ref *ref,
                      struct buffer *out);
/* False if they are damaged. */
bool accumulator_restore_totals(struct accumulator *accumulator, const json_t *saved);
/* Returns whether it found them all. */
bool accumulator_restore_sources(struct accumulator *accumulator, struct engine *engine,
                                 struct engine_ref *ref, const json_t *saved, source_finder *find,
                                 void *context);

/* Slots: slot.c */

/* `box` is among the plan's. */
int accumulator_box_key(int socket, size_t box);
/* Finds or makes the slot, and returns its index; -EBADMSG for a key that cannot be. */
int accumulator_slot(struct accumulator *accumulator, int key);
/* For CPUs that count a true 0 until a sparse source has a row there. */
void accumulator_add_slots(struct accumulator *accumulator, const struct cpuset *cpus);
/* Frees what only a collection needs, until the next wakes it. Nothing may be pending. */
void accumulator_rest(struct accumulator *accumulator);
void accumulator_wake(struct accumulator *accumulator);
void accumulator_free_slots(struct accumulator *accumulator);
/* Describes the slots from `first` on that are on its socket as one row, and returns how many they
 * are. `omitted` needs room for each event. */
size_t accumulator_socket_row(const struct accumulator *accumulator, size_t first,
                              struct record_row *row, bool *omitted);
/* Whether any event that can be counted applies to the row. */
bool accumulator_row_has_events(const struct accumulator *accumulator,
                                const struct record_row *row);
