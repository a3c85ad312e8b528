/* A recipe is all that follows from an event list and a mode: the plan, and the parts of records
 * that never change. Watches that ask for the same list share one. */
#pragma once

#include "daemon/worker.h"
#include "pmu/plan.h"
#include "proto/record.h"

struct recipe {
    char *text;
    enum event_mode mode;
    struct plan plan;
    struct record_schema schema;

    unsigned references;
    bool listed;
    LIST_ENTRY(recipe) link;
};

struct recipes {
    struct machine machine;
    LIST_HEAD(, recipe) list;
};

/* `recipe` is borrowed, and NULL if there is an error. */
typedef void recipe_callback(struct recipe *recipe, const struct error *error, void *context);

/* Calls back later, from the loop, unless it returns an error. */
int recipes_request(struct recipes *recipes, struct worker *worker, const char *text,
                    enum event_mode mode, recipe_callback *callback, void *context);
/* The same at once, for when it is fine to block. Gives a new reference. */
int recipes_build(struct recipes *recipes, const char *text, enum event_mode mode,
                  struct recipe **result, struct error *error);
/* A borrowed recipe that is in use, or NULL. */
struct recipe *recipes_find(const struct recipes *recipes, const char *text, enum event_mode mode);

/* On any thread: a recipe of the caller's own, which the loop may then share. */
int recipe_make(const struct machine *machine, const char *text, enum event_mode mode,
                struct recipe **result, struct error *error);
void recipes_share(struct recipes *recipes, struct recipe *recipe);

struct recipe *recipe_ref(struct recipe *recipe);
void recipe_unref(struct recipe *recipe);

/* The events as a header lists them. */
json_t *recipe_describe(const struct recipe *recipe);
