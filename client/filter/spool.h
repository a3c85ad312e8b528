/* Records put aside in a temporary file, and given back chain by chain. Memory holds only the end
 * of each chain, and the file has no name. */
#pragma once

#include "record/scan.h"
#include "util/error.h"

/* All zeros to begin with. */
struct spool {
    bool open;
    int fd;
    uint64_t size;
    uint64_t last_chain; /* where it starts */
    struct buffer entry;
};

/* `chain` starts as 0. */
int spool_add(struct spool *spool, uint64_t *chain, struct span text, struct error *error);
/* Chains come in the order in which they began. `first` is set at the start of each. */
int spool_replay(struct spool *spool,
                 int (*take)(void *context, struct span text, bool first, struct error *error),
                 void *context, struct error *error);
void spool_free(struct spool *spool);
