/* The configuration in force: the file with the command line on top, at start and at SIGHUP. */
#pragma once

#include "daemon/config.h"
#include "daemon/source/recipe.h"

struct daemon;

struct flags {
    const char *config; /* or NULL for the default file, which need not exist */
    const char *socket;
    const char *state_dir;
    const char *log_dir;
    const char *engine;
    bool check_config;
    int private_fd; /* the one connection of a private daemon, or -1 */
};

int settings_load(const struct flags *flags, struct config **result, struct error *error);

/* The recipes of what a configuration counts unasked; NULL where it does not. */
struct standing_recipes {
    struct recipe *node;
    struct recipe *jobs;
};

/* Blocks, and is safe on any thread. Release them even on failure. */
int standing_recipes_make(struct plan_setup setup, const struct config *config,
                          struct standing_recipes *recipes, struct error *error);
void standing_recipes_release(struct standing_recipes *recipes);
/* Whether those events can be counted here, if this process has the rights to find out. */
int settings_check(const struct config *config, struct error *error);

struct reload {
    struct task task;
    struct plan_setup setup;
    bool running;
    bool again; /* the file may have changed since the running one read it */
    int result;
    struct config *config;
    struct standing_recipes recipes;
    struct error error;
};

/* Reads the file off the loop. Any fault in it leaves every old setting in force. */
void settings_reload(struct daemon *daemon);
