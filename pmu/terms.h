/* The terms between the slashes of PMU/event=0x3c,umask=1,name=x/, encoded by the PMU's formats and
 * aliases in sysfs. */
#pragma once

#include "pmu/event.h"

struct terms {
    const struct pmu *pmu; /* NULL if it is absent: only config=N and the like are then encoded */
    struct event *event;
    bool takes_fixed;

    bool fixed;
    bool whole;       /* a register was given as one number */
    bool any;         /* something says what to count */
    bool unknown;     /* a term could not be encoded for want of the PMU */
    char missing[64]; /* a term that an alias leaves to the user */
};

/* Set the first three fields, and zero the rest. -ENOENT for a word that is no alias. */
int terms_apply(struct terms *terms, const char *text, struct error *error);
/* Whether the terms in `text` give a value to the key of that length. */
bool terms_give(const char *text, const char *key, size_t length);
