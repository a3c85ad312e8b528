/* Follows a log's tasks and mappings, so as to say what a stack's addresses meant at its time. */
#pragma once

#include "client/report/images.h"
#include "record/parse.h"

/* Longer chains are cut. The kernel's are at most kernel.perf_event_max_stack, usually 127. */
#define FRAMES_MAX 8192

struct frame {
    const char *function; /* or NULL */
    const char *file;     /* NULL if the address is in no known mapping */
    uint64_t offset;      /* in the file */
    bool kernel;
};

/* Zero to begin with. */
struct address_space {
    struct map streams; /* by watch */
    struct images images;
    uid_t author;      /* of the log that is being read */
    bool distrusted;   /* that is an ordinary user, whose log may claim to be anybody's */
    uint64_t unmapped; /* stacks whose leaf was in no known mapping */
    bool maps_missing; /* the daemon could not read some process's */
    struct frame frames[FRAMES_MAX]; /* of the latest stack, leaf first */
};

/* Takes any record but a stack. */
void address_space_take(struct address_space *space, const struct log_record *record);
/* Fills in `frames`, and returns how many. `name` is its thread's, or NULL. All the texts last
 * until the next record is taken. */
size_t address_space_resolve(struct address_space *space, const struct log_record *stack,
                             const char **name);
void address_space_free(struct address_space *space);
