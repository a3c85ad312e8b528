/* What a watch's processes have used, by the name of their program.
 *
 * Each round of looks gathers readings that only grow, and the table adds what they have gained.
 * The empty name stands for all processes together, so what has no row is still accounted for. */
#pragma once

#include "daemon/collect/tasks/tracker_shared.h"
#include "util/json.h"
#include "util/map.h"

#define PROGRAMS_SHOWN 12

/* All zeros is empty. */
struct program_table {
    bool sampled;    /* a process may be missing, or be under another name */
    bool overflowed; /* a name has lost its row, or got none */
    size_t n;
    struct program_row {
        char name[TASK_NAME_SIZE];
        uint64_t counts[PROGRAM_COUNTS];
        uint64_t read[PROGRAM_COUNTS]; /* the last round's `staying` */
        uint64_t memory_bytes;
    } * rows; /* at most TRACKER_NAMES_MAX, and that of all processes */
};

/* One name's part of a round. Each is the sum over the processes or cgroups that it applies to. */
struct program_reading {
    char name[TASK_NAME_SIZE];
    uint64_t staying[PROGRAM_COUNTS]; /* of those that the next round will read again */
    uint64_t leaving[PROGRAM_COUNTS]; /* of the others */
    uint64_t
        earlier[PROGRAM_COUNTS]; /* how much of what is read for the first time is not to count */
    uint64_t resident_bytes;
    uint64_t peak_bytes; /* of the largest one */
};

/* Adds it to `round` if need be. NULL gives that of all processes. */
struct program_reading *program_reading(struct map *round, const char *name);
void program_counts_add(uint64_t *sums, const uint64_t *counts);

/* Empties `round`. `whole` says that all that its readings have ever counted is the watch's. */
void program_table_add(struct program_table *table, struct map *round, bool whole);
/* Before a round that has it all again. Only the memory of the names in that round is kept. */
void program_table_restart(struct program_table *table, const struct map *round);

/* As the hooks of a collector. */
void program_table_copy(struct program_table *table);
void program_table_free(struct program_table *table);
void program_table_conclude(const struct program_table *table, struct buffer *out);
void program_table_save(const struct program_table *table, struct buffer *out);
void program_table_restore(struct program_table *table, const json_t *saved);
