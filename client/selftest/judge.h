/* Runs a check and gives its verdict. docs/reference/selftest.md describes the result. */
#pragma once

#include "client/selftest/trial.h"

#define PASS "pass"
#define FAIL "fail"
#define INCONCLUSIVE "inconclusive"
#define SKIPPED "skipped"

/* `admin` says whether the daemon takes the caller for one. */
json_t *judge_check(const struct check *check, const struct node *node, struct client *daemon,
                    bool admin);
/* The result of a check that cannot run. */
json_t *judge_skip(const struct check *check, const char *reason);

static inline bool verdict_is(const json_t *result, const char *verdict)
{
    return streq(json_get_text(result, "verdict"), verdict);
}
