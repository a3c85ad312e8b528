/* A cached plan is all that follows from an event list, a mode and a kind of target: the plan, and
 * the parts of records that never change. Watches that ask for the same share one. */
#pragma once

#include "daemon/base/worker.h"
#include "daemon/source/event_permission.h"
#include "pmu/plan.h"
#include "record/record.h"

struct plan_key {
    const char *text;
    enum event_mode mode;
    enum reach reach;
    bool retest; /* events that have failed the self-test are counted too */
};

struct cached_plan {
    struct plan_key key;
    struct plan plan;
    struct record_schema schema;
    struct buffer description; /* see cached_plan_describe() */

    unsigned references;
    bool listed;
    bool restored; /* from saved definitions, which the configuration may have changed since */
    LIST_ENTRY(cached_plan) link;
};

/* Appends what headers and summaries say of its events and formulas, each member after a comma. */
void cached_plan_describe(struct cached_plan *cached_plan, bool with_times, struct buffer *out);

/* What else decides a plan. */
struct cached_plan_setup {
    struct plan_setup plan;
    struct sets *sets;
};

struct plan_cache {
    struct machine machine;
    struct cached_plan_setup setup;
    LIST_HEAD(, cached_plan) list;
};

void plan_cache_init(struct plan_cache *plan_cache);
/* The plans in use go on as they are, and are shared no more. NULL sets release the old ones. */
void plan_cache_configure(struct plan_cache *plan_cache, struct budget budget, struct sets *sets);

struct scheduler;
struct user;

/* If the NMI watchdog has come or gone, measures the counters again and applies the budget anew. */
void plan_cache_follow_watchdog(struct scheduler *scheduler);

/* `cached_plan` is borrowed, and NULL if there is an error. */
typedef void cached_plan_callback(struct cached_plan *cached_plan, const struct error *error,
                                  void *context);

/* Calls back later, from the loop. An event that is not `allowed` is
 * never tried, but may be in a plan that exists already. */
void plan_cache_request(struct scheduler *scheduler, const struct user *user,
                        const struct plan_key *key, unsigned allowed,
                        cached_plan_callback *callback, void *context);
/* The same at once, for when it is fine to block. Gives a new reference. Sets mean what
 * `definitions` says, unless that is NULL. */
int plan_cache_build(struct plan_cache *plan_cache, const struct plan_key *key,
                     const char *definitions, struct cached_plan **result, struct error *error);
/* A borrowed plan that is in use, or NULL. */
struct cached_plan *plan_cache_find(const struct plan_cache *plan_cache,
                                    const struct plan_key *key);

/* On any thread: a plan of the caller's own, which the loop may then share. */
int cached_plan_make(const struct cached_plan_setup *setup, const struct plan_key *key,
                     struct cached_plan **result, struct error *error);
void plan_cache_share(struct plan_cache *plan_cache, struct cached_plan *cached_plan);

struct cached_plan *cached_plan_ref(struct cached_plan *cached_plan);
void cached_plan_unref(struct cached_plan *cached_plan);

/* Whether they have the same events and metrics. */
bool cached_plan_equal(const struct cached_plan *a, const struct cached_plan *b);

/* The sets and extra names that its list uses. */
static inline const char *cached_plan_definitions(const struct cached_plan *cached_plan)
{
    return cached_plan->plan.list.definitions.data ?: "";
}
