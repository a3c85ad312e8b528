/* Enters the runs of one job in the index. */
#pragma once

#include "client/usage/index.h"

/* They are settled, and came from that row of `folders`. `incomplete` says that parts were passed
 * over. Returns false if a run was left out, since its figures are impossible. */
bool index_add_runs(struct index *index, int64_t folder, const struct runs *runs,
                    const struct thresholds *thresholds, bool incomplete);
