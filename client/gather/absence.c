/* Why a job has no report. Without Slurm's word, another user's job is as good as absent. */
#include "client/gather/sources.h"
#include "client/render/output.h"
#include "util/clock.h"
#include "util/units.h"

/* For this long after a job's end, its parts may well be on their way. */
#define ARRIVAL_NS (300 * NS_PER_S)

#define explain(...) error_set(error, ERROR_FAILED, __VA_ARGS__)

static int explain_ended(const struct sources *sources, const json_t *facts, struct error *error)
{
    const char *job = sources->job;
    uint64_t end_us = json_get_u64(facts, "end_us"), now_us = wall_ns() / NS_PER_US;
    uint64_t ago_ns = (now_us - MIN(end_us ?: now_us, now_us)) * NS_PER_US;
    if (!sources->archive.files)
        return explain("job %.100s has ended, and this host knows of no archive; name one with "
                       "--archive, or ask on a node where the job ran",
                       job);
    if (ago_ns < ARRIVAL_NS)
        return explain("job %.100s has only just ended, and no node has reported yet; ask again in "
                       "a moment",
                       job);
    return explain("job %.100s ended %s ago, and the archive %s has nothing of it: it has expired, "
                   "its nodes cannot write there, or hpcd did not count it",
                   job, label_duration(ago_ns).text,
                   archive_files_directory(sources->archive.files));
}

static int explain_unknown(const struct sources *sources, struct error *error)
{
    if (sources->archive.files)
        return explain("the archive %s has no job '%.100s' that you may read; check the id. A job "
                       "is there from a few seconds after its end until it expires",
                       archive_files_directory(sources->archive.files), sources->job);
    say("%s", sources->local.refusal.text);
    return explain("to report on the job from an archive, name that with --archive; from logs, "
                   "name them, or '-' for standard input");
}

int sources_explain_absence(const struct sources *sources, const struct gathered *gathered,
                            struct error *error)
{
    const char *job = sources->job, *other = gathered->runs.other_cluster;
    const json_t *facts = slurm_latest(sources->jobs.facts, gathered->runs.job);
    const char *state = json_get_text(facts, "state");
    if (gathered->origin.n_passed_over > 0)
        return explain("no part of job %.100s in the archive is sound, so it has no report", job);
    if (facts && gathered->denied && gathered->owner != geteuid())
        return explain("job %.100s is another user's, and only they and the admins' group can read "
                       "its report%s",
                       job,
                       geteuid() == 0 ? "; a shared file system may take root for nobody" : "");
    if (streq(state, "pending"))
        return explain("job %.100s is pending; it has a report once it has started", job);
    if (*gathered->ungiven.text)
        return explain("%s", gathered->ungiven.text);
    if (facts && !json_get_u64(facts, "start_us"))
        return explain("job %.100s ended before it had started, so it has no report", job);
    if (*sources->archive_failure.text)
        return explain("%s", sources->archive_failure.text);
    if (gathered->denied && gathered->owner == geteuid())
        return explain("you may not read your own directory in the archive %s; ask the admins to "
                       "check its owner and mode",
                       archive_files_directory(sources->archive.files));
    if (sources->wanted.watch)
        return explain("found nothing of watch '%.100s' in job %.100s; leave out --id",
                       sources->wanted.watch, job);
    if (facts)
        return explain_ended(sources, facts, error);
    if (other)
        return explain("found no job '%.100s' of cluster '%.100s'; --cluster '%.100s' gives that "
                       "cluster's",
                       job, sources->cluster, other);
    return explain_unknown(sources, error);
}
