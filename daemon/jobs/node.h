/* The watch of the whole system that the configuration asks for, written to the log. */
#pragma once

#include "daemon/base/config.h"
#include "daemon/sink/logfile.h"
#include "daemon/watch/watch.h"

struct node {
    struct watches *watches;
    struct logfile *log;
    struct watch *current;
    struct watch *next; /* waiting for its counters */
};

/* Leaves the watch alone if nothing about it has changed. Otherwise the old one runs until the new
 * one takes over, and goes on if that fails. `cached_plan` is NULL for no watch. */
void node_configure(struct node *node, const struct config *config,
                    struct cached_plan *cached_plan);
/* Takes over the watch of the previous daemon. */
void node_adopt(struct node *node, struct watch *watch);
/* Drops a watch that has not begun. */
void node_cancel(struct node *node);
