/* What watch.c, tick.c and publish.c need of each other. */
#pragma once

#include "daemon/watch/watch.h"

/* watch.c */

/* Charges what it has logged. Returns whether the owner's quota has room for more. */
bool watch_charge_log(struct watch *watch);
/* Gives a listed watch a new id, which continues the old one. */
void watch_rename(struct watch *watch);
/* For the last tick that was asked for. Returns true if its sample is to wait for the collectors,
 * and the watch then ends by itself. */
bool watch_await_last_sample(struct watch *watch, uint64_t now);
/* As watch_end(), with no last reading and no waiting for its client. */
void watch_finish(struct watch *watch, const char *reason);

/* tick.c */

void watch_on_tick(struct tick_timer *tick_timer);
void watch_prefetch(const struct tick_timer *tick_timer, int level);
/* In place of watch_on_tick(), for a watch with a tick driver. */
void watch_on_batch(struct tick_timer *tick_timer);
/* Gives it a tick timer for the interval that it has now. */
void watch_keep_time(struct watch *watch);
void watch_plan_first_save(struct watch *watch);

/* publish.c */

/* Takes the reading that watch_flush() sends. Returns its flaw, or 0. */
enum flaw watch_collect(struct watch *watch, uint64_t *read_ns);
void watch_send_summary(struct watch *watch, const char *reason);
