/* The events that have failed this node's self-test, and the file in which the node keeps them.
 *
 * An event is known by its code and not by its name, in any mode. The kernel's generic events count
 * as the raw codes that it maps them to. */
#pragma once

#include "pmu/event.h"
#include "util/json.h"

#define SELFTEST_FILE "/var/lib/hpcd-selftest.json"
#define SELFTEST_FILE_MAX ((size_t)1 << 20)
#define FAILED_EVENTS_MAX 128
#define FAILED_SELFTEST "it failed this node's self-test; see 'hpcctl doctor'"

struct failed_events {
    char maker;     /* of the CPU: 'i' for Intel, 'a' for AMD, 'r' for Arm, or 0 */
    unsigned kinds; /* a bit for each that has a failure */
    size_t n;
    uint64_t keys[FAILED_EVENTS_MAX];
    struct failed_events *earlier; /* for its owner: one that a thread may still be reading */
};

/* $HPCD_SELFTEST, or else SELFTEST_FILE. */
const char *selftest_path(void);
/* The record stays NULL if there is no file. It is an error if the file is another CPU's, or if
 * anybody but root and this user could have written it. */
int selftest_load(json_t **record, struct error *error);

/* From a record, which may be NULL. */
int failed_events_read(const json_t *record, struct failed_events *failed, struct error *error);
/* These take NULL for none. */
bool failed_events_has(const struct failed_events *failed, const struct event *event);
bool failed_events_equal(const struct failed_events *a, const struct failed_events *b);
/* Whether two items of a record's "failed" have the same code. */
bool failed_entries_equal(const json_t *a, const json_t *b);
