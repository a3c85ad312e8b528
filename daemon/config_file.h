/* Loads hpcd.conf and its drop-ins. They are checked whole, and give a complete configuration or
 * change nothing. Loading looks up a group and event names, so it does not belong on the loop.
 *
 * One file serves unlike nodes. A setting that is well formed, and that this node cannot meet now,
 * is therefore no error: the configuration does without it, and lists it as *unmet*. */
#pragma once

#include "daemon/base/config.h"
#include "util/error.h"

/* A NULL path gives the defaults and none of the site's sets. */
int config_load(const char *path, struct config **result, struct error *error);
int config_set(struct config *config, const char *key, const char *value, struct error *error);
/* Whether a file has that key. */
bool config_has(const struct config *config, const char *key);
void config_add_unmet(struct config *config, const char *key, const char *reason);
/* Puts text before and after one of its lists of events. */
void config_extend_events(char **events, const char *before, const char *after);
void config_free(struct config *config);
DEFINE_CLEANUP(struct config *, config_free)
#define AUTO_CONFIG CLEANUP(config_free_indirect)
