/* Finds a job's records with no log named. Slurm says which jobs are meant, whose they are and
 * whether they run. Then the archive gives each finished part, this node's daemon any of its own
 * that is not there yet, and Slurm the other nodes' figures so far.
 *
 * Any of the three may be absent. One that fails is named, once, and the others are still used.
 * Each owner's parts are gathered apart, so that nobody's files can change another's report. */
#pragma once

#include "client/gather/gathered.h"
#include "client/gather/local.h"
#include "client/slurm/slurm.h"

#define ANY_OWNER ((uid_t)-1)

/* The texts may be NULL, and are borrowed. */
struct wanted {
    const char *job; /* as it was typed; NULL for the latest */
    const char *watch, *cluster;
    uid_t owner;
    const char *archive, *socket;
    uint64_t timeout_ns;
    bool local;   /* neither Slurm nor the archive is asked */
    bool samples; /* from the daemon, and not only summaries */
};

struct sources {
    struct wanted wanted;
    struct slurm_jobs jobs;
    char *job;            /* what the user calls them */
    char *cluster;        /* the one that was named, or else this one if it is known */
    bool several;         /* they are an array's elements, or a heterogeneous job's components */
    bool all_known;       /* of those; without Slurm's accounting there may be more */
    bool alone;           /* the caller is that job, so it does not mean its whole array */
    struct buffer owners; /* uid_t: each who may have such a job. Never empty */

    struct local local;
    struct archive_reader archive; /* with no `files` if there is none */
    struct error archive_failure;  /* or empty */
};

/* Works out the jobs and their owners. Close it even on failure. */
int sources_open(struct sources *sources, const struct wanted *wanted, struct error *error);
void sources_close(struct sources *sources);
#define AUTO_SOURCES CLEANUP(sources_close)

static inline size_t sources_n_owners(const struct sources *sources)
{
    return sources->owners.size / sizeof(uid_t);
}

static inline const char *sources_id(const struct sources *sources, size_t index)
{
    return json_string_value(json_array_get(sources->jobs.ids, index));
}

/* Gathers and settles the first id, for one of the owners. It may have no runs. */
int sources_gather(struct sources *sources, size_t owner, struct gathered *gathered,
                   struct error *error);
/* The same in two steps, for any id. The first reads the archive, and may run in several threads
 * with a reader each. It returns true if the second is not needed. */
bool sources_begin(const struct sources *sources, struct archive_reader *reader, size_t id,
                   size_t owner, struct gathered *gathered);
int sources_finish(struct sources *sources, struct gathered *gathered, struct error *error);

/* For a lone id that Slurm does not know: sets `several` if the labels in the archive show that it
 * names an array or a heterogeneous job. */
void sources_widen(struct sources *sources, const struct gathered *gathered);
/* Fails, with the reason why it has no runs. */
int sources_explain_absence(const struct sources *sources, const struct gathered *gathered,
                            struct error *error);
