/* The daemon's own messages: to the journal, with fields, when systemd has connected stderr to it,
 * and otherwise to stderr. Safe on any thread.
 *
 * Users can cause some, by a pause or a cgroup, and journald silences a service that says too much.
 * So each format has a limited rate, and a flood of one leaves room for the others. */
#pragma once

#include <syslog.h>

#include "util/macro.h"

/* `field` is "NAME=value", or NULL. */
void journal_write(int priority, const char *field, const char *format, ...) PRINTF(3, 4);

#define journal_error(...) journal_write(LOG_ERR, NULL, __VA_ARGS__)
#define journal_warning(...) journal_write(LOG_WARNING, NULL, __VA_ARGS__)
#define journal_info(...) journal_write(LOG_INFO, NULL, __VA_ARGS__)
