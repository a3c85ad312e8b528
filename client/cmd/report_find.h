/* How hpcctl report and hpcctl compare get from their options to a job's records. */
#pragma once

#include "client/cmd/args.h"
#include "client/gather/sources.h"

/* The job as each owner has it. The first `n` have runs. */
struct found_job {
    struct gathered *owners;
    size_t n, n_owners;
};

void found_job_free(struct found_job *found);

/* Of --local, --brief, --archive and --given. */
int report_check_shared_options(const struct args *args, struct error *error);
/* Fails if the output would replace a log. */
int report_check_destination(const struct args *args, const struct log_inputs *inputs,
                             struct error *error);
/* `job` is NULL for the latest. Stacks are only in this node's own log. */
int report_open_sources(const struct args *args, const char *job, bool for_stacks,
                        struct sources *sources, struct error *error);
/* It finds runs, or leaves `several` set in the sources, or fails. With `widen`, the archive's
 * labels can show that the id is that of several. */
int report_find_job(struct sources *sources, bool widen, struct found_job *found,
                    struct error *error);
