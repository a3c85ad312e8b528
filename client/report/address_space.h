/* Follows a log's tasks and mappings, so as to say what a stack's addresses meant at its time. */
#pragma once

#include "client/report/frame_rules.h"
#include "record/parse.h"

/* Longer chains are cut. The kernel's are at most kernel.perf_event_max_stack, usually 127. */
#define FRAMES_MAX 8192

struct frame {
    const char *function; /* or NULL */
    const char *file;     /* NULL if the address is in no known mapping, and "" in one of no file */
    uint64_t offset;      /* in the file */
    bool kernel;
};

/* A stack, with names. They last until the next record is taken. */
struct named_stack {
    const char *thread; /* or NULL */
    uint64_t pid;
    uint64_t rank;              /* or LOG_ABSENT */
    uint64_t weight;            /* the events that it stands for */
    const struct frame *frames; /* leaf first */
    size_t n;
    bool broken; /* it does not reach the start of its thread */
    bool cut;    /* and that is certain, since it was unwound */
};

/* Zero to begin with. */
struct address_space {
    struct map streams; /* by watch */
    struct images images;
    struct frame_rules rules;
    uid_t author;      /* of the log that is being read */
    bool distrusted;   /* that is an ordinary user, whose log may claim to be anybody's */
    bool maps_missing; /* the daemon could not read some process's */
    /* Of the stacks that were named: all; those whose leaf was in no known mapping; those that were
     * unwound; and the broken ones. */
    uint64_t n_stacks, unmapped, unwound, broken;
    bool interpreted; /* one was in Python's interpreter */
    bool scripted;    /* one had a Python function */
    struct frame frames[FRAMES_MAX];
};

/* Takes any record but a stack. */
void address_space_take(struct address_space *space, const struct log_record *record);
/* For records as they are made: now and then forgets the tasks that are gone from this machine. */
void address_space_prune(struct address_space *space, const struct log_record *record);
struct named_stack address_space_resolve(struct address_space *space,
                                         const struct log_record *stack);
/* A sentence on how many of the stacks that were named are broken, and on what would mend that. */
void address_space_describe_chains(const struct address_space *space, struct buffer *out);
void address_space_free(struct address_space *space);

/* Those of a stack's process, or NULL. They last until the next record is taken. */
struct mapping *address_space_mappings(struct address_space *space, const struct log_record *stack);
bool address_space_is_code(struct mapping *mappings, uint64_t address);
/* NULL for code of no file. It lasts until the next call. */
const struct frame_rule *address_space_rule(struct address_space *space, struct mapping *mappings,
                                            uint64_t address);

/* Reads a stack's addresses and returns how many, of which the first `n_kernel` are the kernel's.
 */
size_t stack_chain(const struct log_record *stack, uint64_t *addresses, size_t limit,
                   size_t *n_kernel);
