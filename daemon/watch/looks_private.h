/* What looks.c, look_plan.c and look_queue.c share. */
#pragma once

#include "daemon/watch/subject.h"

#define HUNG "its source does not answer"

static inline struct looks *looks_of(const struct subject *subject)
{
    return &subject->watch->watches->looks;
}

static inline bool is_job(const struct subject *subject)
{
    return subject->watch->outlives_scopes && !subject->watch->job_run;
}

/* A cgroup that has passed to another owner may hold that owner's work. */
static inline bool may_look(const struct subject *subject)
{
    return !subject->closed && !(subject->watch->accumulator.flaws & FLAW_WITHDRAWN);
}

/* looks.c */

uint64_t looks_paced_collectors(const struct subject *subject);
/* After each of its looks has come back. The watch may have gone when this returns. */
void looks_end_round(struct subject *subject);

/* look_plan.c */

int look_plan_init(struct looks *looks);
void look_plan_begin(struct subject *subject);
void look_plan_forget(struct subject *subject);
/* Between its rounds, as things stand. */
uint64_t look_plan_period(const struct subject *subject);
/* `chance` is from 0 to 1. Watches that get the same one stay together. */
void look_plan_paced(struct subject *subject, size_t collector, uint64_t now, double chance);
/* After a batch that has cost that much. */
void look_plan_rest(struct look_queue *queue, uint64_t cpu_ns);

/* look_queue.c */

bool look_queue_hangs(const struct look_queue *queue);
/* The subject waits for those collectors. */
void look_queues_add(struct subject *subject, uint64_t those);
/* Each collector that has no batch takes those that wait for it. */
void look_queues_start(struct looks *looks);
void look_queues_forget(struct subject *subject);
