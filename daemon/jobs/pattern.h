/* Patterns over cgroup names, which may start with a slash or not.
 *
 * They match component by component, with the shell's *, ? and [...]. A backslash is an ordinary
 * character, as systemd's names need, and any component matches itself. One component may hold %j,
 * between plain text, where the job's id stands; otherwise the id is the last component. */
#pragma once

#include "util/error.h"

#define JOB_ID_MAX 255
#define PATTERN_DEPTH_MAX 32

int pattern_check(const char *pattern, struct error *error);
/* `id`, unless NULL, receives the job's id. */
bool pattern_match(const char *pattern, const char *name, char id[JOB_ID_MAX + 1]);
/* Whether the first component of `pattern` matches `entry`, which has no slash. */
bool pattern_match_first(const char *pattern, const char *entry);
/* What follows the first component: "" after the last. */
const char *pattern_rest(const char *pattern);
/* How many more components it has than `name`, if it matches as far as that goes; otherwise 0. */
size_t pattern_levels_left(const char *pattern, const char *name);
/* The pattern for one job's cgroups. -ENOENT if it cannot give that id. */
int pattern_for_job(const char *pattern, const char *id, char **result);
