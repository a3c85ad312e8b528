/* hpcctl's verbs in this process, and the targets that are linked with them. */
#pragma once

#include "tests/fuzz/fuzz.h"

/* In the scratch directory. Whatever files the options name, these are the only ones. */
#define LOG "log.jsonl"
#define ARCHIVE "archive"
#define INDEX "index.sqlite"

extern const struct target target_jobs, target_logs, target_programs;

/* Takes off a first line of "hpcctl ARGUMENTS", and returns the arguments; or else NULL. */
const char *next_command(char **rest, const char *end);
/* Runs filter, report, compare or usage on `source`, which is LOG or ARCHIVE, and checks the form
 * of the output. Returns whether it succeeded; a refusal follows the output. */
bool run_command(const char *command, const char *source, struct buffer *out);
