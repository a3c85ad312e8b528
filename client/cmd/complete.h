/* `hpcctl --complete LINE WORD`, for etc/completion/hpcctl. It answers from the tables of verbs,
 * options and formats, and from the daemon, so that it cannot fall behind them.
 *
 * LINE is the command up to the cursor, as typed, and WORD the end of it that bash will replace.
 * The first line of the answer is "words", and the completions follow; or "files"; or "command",
 * and the part of LINE that comes before the command follows. */
#pragma once

#include "client/cmd/verbs.h"

int complete(const struct verb *const *verbs, size_t n_verbs, const char *text, const char *typed);
