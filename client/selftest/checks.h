/* The table of checks: what is counted while which kernel runs, and what it must come to. */
#pragma once

#include "client/selftest/gauges.h"
#include "client/selftest/kernels.h"
#include "client/selftest/node.h"
#include "util/units.h"

enum target {
    TARGET_PID,
    /* A cgroup on that engine, while a second one does more of the same work on the same CPU. */
    TARGET_PERF,
    TARGET_BPF,
    TARGET_CPU,
    TARGET_SYSTEM,
};

enum {
    LOAD_ADDS = 1 << 0,  /* other work can raise the result */
    LOAD_SKEWS = 1 << 1, /* or move it either way */
    /* It is about the estimate, so it needs one, and a failure is no event's fault. */
    OF_SLICING = 1 << 2,
    /* The row stands for one check for each of these. */
    EACH_SOCKET = 1 << 3,
    EACH_DOUBLE = 1 << 4, /* floating-point kernel of that kind */
    EACH_SINGLE = 1 << 5,
    EACH_SCALAR = 1 << 6,
    EACH_VECTOR = 1 << 7,
    /* A sound counter may miss the range, so only a result that is far beyond it fails. */
    ROUGH = 1 << 8,
};

struct check {
    struct label name;
    const struct kernel *kernel;
    const char *events;
    /* The event or metric to judge: the first of those between bars that the list has. NULL if the
     * list is that one event. */
    const char *subject;
    /* For each unit of the kernel's work, or of the gauge if there is one. A metric that is a rate
     * is taken over the whole time, and any other as it is. */
    struct range {
        double expected;
        double low;
        double high;
    } range;
    enum target target;
    unsigned flags;
    const struct gauge *gauge;
    int cpu; /* to run on */
};

struct checks {
    struct check *items;
    size_t n;
    bool ceilings; /* are to be measured too */
    struct kernel flop_kernels[FLOP_LOOPS_MAX];
};

#define CEILINGS "ceilings"

/* Those that `words` name, in full or up to the slash; all if there is no word. It ends with NULL.
 * Free them even on failure. */
int checks_choose(const struct node *node, char *const *words, struct checks *checks,
                  struct error *error);
void checks_free(struct checks *checks);
/* The name of the table's row up to its slash, and "" past the last. Several rows may have one. */
struct label checks_topic(size_t row);
