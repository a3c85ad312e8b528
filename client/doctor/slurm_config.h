/* Slurm's settings: the controller's, or if that does not answer, those in slurm.conf. A node's
 * own cgroup.conf goes before the controller's. */
#pragma once

#include "util/json.h"

/* A new object. It has "trouble" if Slurm is here and the controller's settings could not be had,
 * and "file" if they are that file's. */
json_t *slurm_config_read(void);

/* Whether there is any sign of Slurm, and whether its settings could be read. */
bool slurm_config_found(const json_t *config);
bool slurm_config_known(const json_t *config);

/* An array of a key's values, since a prolog may be named many times; or NULL if it has none. */
const json_t *slurm_settings(const json_t *config, const char *key);
/* Its last value, or "". */
const char *slurm_setting(const json_t *config, const char *key);
