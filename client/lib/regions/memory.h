/* The program's side of the memory that proto/regions.h lays out. Each slab is mapped when it is
 * first needed. With no daemon to share it with it is private, and works as well. */
#pragma once

#include <sys/types.h>

#include "proto/regions.h"

/* All zeros is closed. */
struct region_memory {
    struct region_header *header;
    int fd;      /* below 0 if it is private */
    ino_t inode; /* by which to know it, since a program may close any descriptor */
    size_t n_slabs;
    struct region_slab *slabs[REGION_SLABS_MAX];
};

/* Takes the descriptor. */
int region_memory_open(struct region_memory *memory, int fd, const struct region_event *events,
                       size_t n_events);
void region_memory_close(struct region_memory *memory);
/* Copies in the names that it lacks. */
void region_memory_add_names(struct region_memory *memory);
int region_memory_add_slab(struct region_memory *memory);
