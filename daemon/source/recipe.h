/* A recipe is all that follows from an event list, a mode and a kind of target: the plan, and the
 * parts of records that never change. Watches that ask for the same share one. */
#pragma once

#include "daemon/allowance.h"
#include "daemon/worker.h"
#include "pmu/plan.h"
#include "proto/record.h"

struct recipe_key {
    const char *text;
    enum event_mode mode;
    enum reach reach;
};

struct recipe {
    struct recipe_key key;
    struct plan plan;
    struct record_schema schema;
    struct buffer description; /* see recipe_describe() */

    unsigned references;
    bool listed;
    bool restored; /* from saved definitions, which the configuration may have changed since */
    LIST_ENTRY(recipe) link;
};

/* Appends what headers and summaries say of its events and formulas, each member after a comma. */
void recipe_describe(struct recipe *recipe, struct buffer *out);

/* What else decides a recipe. */
struct recipe_setup {
    struct plan_setup plan;
    struct sets *sets;
};

struct recipes {
    struct machine machine;
    struct recipe_setup setup;
    LIST_HEAD(, recipe) list;
};

void recipes_init(struct recipes *recipes);
/* The recipes in use go on as they are, and are shared no more. NULL sets release the old ones. */
void recipes_configure(struct recipes *recipes, struct budget budget, struct sets *sets);

/* `recipe` is borrowed, and NULL if there is an error. */
struct scheduler;
struct user;

typedef void recipe_callback(struct recipe *recipe, const struct error *error, void *context);

/* Calls back later, from the loop, unless it returns an error. An event that is not `allowed` is
 * never tried, but may be in a recipe that exists already. */
int recipes_request(struct scheduler *scheduler, const struct user *user,
                    const struct recipe_key *key, unsigned allowed, recipe_callback *callback,
                    void *context);
/* The same at once, for when it is fine to block. Gives a new reference. Sets mean what
 * `definitions` says, unless that is NULL. */
int recipes_build(struct recipes *recipes, const struct recipe_key *key, const char *definitions,
                  struct recipe **result, struct error *error);
/* A borrowed recipe that is in use, or NULL. */
struct recipe *recipes_find(const struct recipes *recipes, const struct recipe_key *key);

/* On any thread: a recipe of the caller's own, which the loop may then share. */
int recipe_make(const struct recipe_setup *setup, const struct recipe_key *key,
                struct recipe **result, struct error *error);
void recipes_share(struct recipes *recipes, struct recipe *recipe);

struct recipe *recipe_ref(struct recipe *recipe);
void recipe_unref(struct recipe *recipe);

/* Whether they have the same events and metrics. */
bool recipe_equal(const struct recipe *a, const struct recipe *b);

/* The sets and extra names that its list uses. */
static inline const char *recipe_definitions(const struct recipe *recipe)
{
    return recipe->plan.list.definitions.data ?: "";
}
