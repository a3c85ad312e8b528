/* Threads that are at the same place, as the objects that `hpcctl threads -f json` prints.
 * docs/reference/stacks.md has their members. */
#pragma once

#include "util/json.h"

/* `groups` is an object, empty to begin with. The group's threads join any that are like them. */
void groups_add(json_t *groups, json_t *group);
/* A new array. Those that are busy or blocked come first, then ranks' main threads, and of those
 * the fewest, since the odd ones out are the likeliest cause. */
json_t *groups_sorted(json_t *groups);
void groups_draw(const json_t *sorted, struct buffer *out);
