/* A run's memory: each node's, and the report's `memory`. */
#pragma once

#include "client/report/measured.h"

struct node_memory {
    struct measured_figure needed, limit, swap, kills, limit_ooms, refaults;
    const json_t *facts;    /* the `memory` of its latest summary, or NULL */
    const char *limit_from; /* as that has it, or "" */
    bool running;
};

struct node_memory node_memory(const struct nodes *nodes, const struct node *node);
/* Whether the limit is one that the job was given, and not one that it shares. */
bool node_memory_is_given(const struct node_memory *memory);
json_t *memory_describe(const struct nodes *nodes);
