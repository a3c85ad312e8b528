/* Removes the parts that are too old, whichever node wrote them, and the directories that are then
 * empty. Each owner's go under that owner's identity.
 *
 * One walk in each period serves all nodes. Whoever begins it leaves a mark in the archive. */
#pragma once

#include "client/archive/destination.h"

struct expiry {
    const struct destination *destination;
    uint64_t patience_ns; /* with one owner's directory */
};

/* With this, each part is looked at some fifty times in its life, however long that is. */
static inline uint64_t expiry_period_ns(const struct destination *destination)
{
    return destination->keep_age_ns / 50;
}

/* The work of a child, given an expiry. It counts the parts in the news. */
child_work expire;
