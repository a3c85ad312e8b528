/* Adds up what is in the index. Whole days come from their sums, and the rest from the runs. */
#pragma once

#include "client/usage/answer.h"
#include "client/usage/index.h"

/* Replaces the sums of one day since 1970, in UTC. */
void query_sum_day(struct index *index, int64_t day);
/* Fills in what the answer's request asks for. `owner` stands for its user, if it names one. */
void query_answer(struct index *index, uid_t owner, struct answer *answer);
/* The owner whose runs are shown under a name that this machine does not know. */
int query_owner(struct index *index, const char *name, uid_t *owner, struct error *error);
