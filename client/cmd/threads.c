/* hpcctl threads */
#include "client/cmd/session.h"
#include "client/cmd/verbs.h"
#include "client/render/output.h"
#include "client/slurm/slurm.h"
#include "client/threads/groups.h"
#include "client/threads/look.h"

static int look_here(const struct args *args, const char *job, json_t *groups, struct error *error)
{
    json_auto_t *params = json_pack("{s:s}", "job", job), *summary = NULL;
    AUTO_SESSION struct session session = {0};
    return session_open(&session, args, FALLBACK_NONE, error)
               ?: session_request(&session, "job.show", params, &summary, error)
               ?: look_at_job(summary, groups, error);
}

/* The nodes that answer are shown, whatever the others do. */
static int ask_nodes(const json_t *facts, json_t *groups, struct error *error)
{
    AUTO_BUFFER struct buffer answers = {0};
    int r = slurm_gather(facts, "threads --local --job", &answers, error);
    for (char *rest = (char *)buffer_text(&answers), *line; (line = strsep(&rest, "\n"));) {
        json_auto_t *answer = json_loads(line, 0, NULL);
        const json_t *list = json_object_get(answer, "groups");
        for (size_t i = 0; i < json_array_size(list); i++)
            groups_add(groups, json_array_get(list, i));
    }
    return r;
}

static int look_for_job(const struct args *args, json_t *groups, struct error *error)
{
    const char *job = json_get_text(args->params, "job");
    if (json_get_bool(args->params, "local"))
        return look_here(args, job, groups, error);
    AUTO_SLURM_JOBS struct slurm_jobs jobs = {0};
    int r = slurm_find(job, NULL, &jobs, error);
    if (r < 0)
        return r;
    if (json_array_size(jobs.ids) > 1)
        return error_set(error, ERROR_FAILED,
                         "job %.80s has several parts; name one, as in %.80s%s", job, job,
                         jobs.is_array ? "_1" : "+0");
    const char *id = json_string_value(json_array_get(jobs.ids, 0)) ?: job;
    const json_t *facts = slurm_latest(jobs.facts, id);
    if (!streq(json_get_text(facts, "state"), "running"))
        return facts ? error_set(error, ERROR_FAILED, "job %.80s is not running; see 'squeue'", job)
                     : look_here(args, id, groups, error);
    if (json_get_u64(facts, "nodes") == 1 && look_here(args, id, groups, error) == 0)
        return 0;
    return ask_nodes(facts, groups, error);
}

static int run(const struct args *args, struct error *error)
{
    uint64_t pid = json_get_u64(args->params, "pid");
    if (!pid == !json_object_get(args->params, "job"))
        return error_usage(error, "give one of --job and --pid");
    if (args->format != &format_table && args->format != &format_json)
        return error_usage(error, "threads are shown as a table or as json");
    json_auto_t *groups = json_object();
    int r = pid ? look_at_tree((pid_t)MIN(pid, INT_MAX), groups, error)
                : look_for_job(args, groups, error);
    if (r < 0 && json_object_size(groups) == 0)
        return r;
    if (r < 0)
        say("%s", error->text);

    json_auto_t *whole = json_pack("{s:o}", "groups", groups_sorted(groups));
    AUTO_OUTPUT struct output output;
    int written = output_open(&output, args->format, args->output, error);
    if (args->format == &format_json)
        format_json.item(&output.renderer, NULL, whole);
    else
        groups_draw(json_object_get(whole, "groups"), &output.renderer.out);
    return written ?: output_flush(&output, error) ?: r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct verb verb_threads = {
    .name = "threads",
    .synopsis = "(--job ID | --pid N) [OPTION]...",
    .purpose = "show where each thread of a job is now, as when it hangs",
    .takes = TAKES_THREADS | TAKES_OUTPUT,
    .run = run,
};
