/* A view is the source that the BPF engine gives for a cgroup: its rows are the cgroup's cells in a
 * bank, and it holds no descriptor. Unlike other sources it is never shared, and it gains a row
 * whenever the cgroup first runs on a CPU. On the CPUs that have no row, it counts a true 0. */
#pragma once

#include "daemon/source/bank.h"

struct view {
    struct source source;
    uint64_t since_ns; /* a loss after this is news */
    struct resident *resident;
    LIST_ENTRY(view) link;
};

/* Whether the meter tells that cgroup from its ancestors. */
bool view_is_possible(const struct scope *scope);
/* The same for its children. */
bool view_has_steps(const struct scope *scope);
/* `whole` says that the cgroup was made after `since_ns`, and that the bank has counted all its
 * life. NULL if memory is short. */
struct source *view_new(struct bank *bank, struct scope *scope, uint64_t since_ns, bool *whole);
void view_free(struct source *source);
void view_refresh(struct source *source, uint64_t round);
/* When its cgroup last went without a cell, unless a refresh has reported that already; or 0. */
uint64_t view_new_loss(const struct source *source);
/* For a reader that goes to the cells itself. A view at rest has no readings, and must be woken
 * before it is refreshed, and told of each group's last reading. */
void view_rest(struct source *source);
int view_wake(struct source *source);
void view_note_turn(struct source *source, size_t row, size_t group, const struct reading *now);
void views_add_cell(struct resident *resident, struct bank *bank, uint32_t cell);

static inline struct view *view_of(const struct source *source)
{
    return CONTAINER_OF(source, struct view, source);
}
