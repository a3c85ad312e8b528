/* Which events somebody may count: the bits of user_events, or all. It is a plain number, so that a
 * worker can refuse an event before the kernel is asked about it with hpcd's rights. */
#pragma once

#include "pmu/list.h"

/* After a bit for each event_kind. */
#define ALLOW_KERNEL_MODE (1U << EVENT_KINDS)
#define ALLOW_ANY_EVENT (1U << (EVENT_KINDS + 1))

int event_permission_check(unsigned allowed, const struct event *event, struct error *error);
int event_permission_check_list(unsigned allowed, const struct event_list *list,
                                struct error *error);
