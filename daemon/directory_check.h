/* Whether the daemon will be able to write to a directory, found out without making anything. */
#pragma once

#include "util/error.h"

/* Where systemd has an hpcd.service, by that unit's sandbox and user. Elsewhere by the caller's own
 * rights, and then it returns 1 if those suffice. Blocks. */
int directory_check(const char *path, struct error *error);
