/* A spill is a file in memory that holds what a full or hung disk has not taken. It is kept in the
 * descriptor store, so the next daemon gets it however this one ends. */
#pragma once

#include "daemon/base/fdstore.h"

/* Each is the first letter of its entries' names. */
enum spill_kind {
    SPILL_LOG = 'L',
    SPILL_STATE = 'S',
};

struct spill {
    int fd; /* -1 if there is none */
    struct fdstore_name name;
};

/* Returns an empty file, to be filled and then stored. -ENOTSUP if there is no descriptor store. */
int spill_create(void);
/* The file takes the place of the one that the spill had, if any. Takes `fd` on success. */
int spill_store(struct spill *spill, enum spill_kind kind, int *fd);
/* Takes over the last daemon's, if it left one. Call it once for each kind. */
void spill_adopt(struct spill *spill, enum spill_kind kind);
/* For when the disk has it all. To leave it to the next daemon, only close `fd`. */
void spill_drop(struct spill *spill);
