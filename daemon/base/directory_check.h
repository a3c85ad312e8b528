/* What a directory that may not exist yet is good for, found out without making anything. */
#pragma once

#include "util/error.h"

/* Whether the daemon will be able to write there. Where systemd has an hpcd.service, by that unit's
 * sandbox and user. Elsewhere by the caller's own rights, and then it returns 1 if those suffice.
 * Blocks. */
int directory_check(const char *path, struct error *error);
bool directory_is_in_memory(const char *path);
