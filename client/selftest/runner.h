/* A runner is a child process that runs a kernel on one CPU when it is told to, and does nothing
 * else in between. It dies with its parent. */
#pragma once

#include <sys/types.h>

#include "client/selftest/kernels.h"
#include "client/selftest/node.h"

/* All zeros is one that has not been started. */
struct runner {
    pid_t pid;
    int fd;
};

/* It then prepares `memory` bytes and warms up, which runners_wait() waits for. */
int runner_start(struct runner *runner, const struct node *node, const struct kernel *kernel,
                 int cpu, size_t memory, struct error *error);
/* Has each of `n` run that many turns. */
void runners_go(const struct runner *runners, size_t n, uint64_t turns);
int runners_wait(const struct runner *runners, size_t n, struct error *error);
void runner_stop(struct runner *runner);
