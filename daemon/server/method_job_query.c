/* job.show, job.list and job.history. Another user's job is as good as absent. */
#include "daemon/server/methods.h"
#include "util/json_write.h"

#define HISTORY_DEFAULT 100
#define HISTORY_REPLY_MAX ((size_t)4 << 20)
/* A user can leave one unread on each connection. */
#define USER_HISTORY_REPLY_MAX ((size_t)256 << 10)

int explain_no_job(const struct request *request, const char *id, struct error *error)
{
    return error_set(error, ERROR_NO_JOB,
                     "this node knows no job '%.255s'%s; see 'hpcctl job list' and 'hpcctl job "
                     "history', on the node where it ran",
                     id, request->user.admin ? "" : " of yours");
}

static const struct past_run *latest_visible(const struct request *request, const char *id)
{
    return history_latest(&request->daemon->jobs.history, id,
                          request->user.admin ? NO_OWNER : request->user.uid);
}

int find_running_job(const struct request *request, const char *id, struct job **result,
                     struct error *error)
{
    int r = policy_check_target(request->daemon->config, &request->user, ALLOW_JOB, error);
    if (r < 0)
        return r;
    struct job *job = jobs_find(&request->daemon->jobs, id);
    if (job && policy_owns(&request->user, job->owner)) {
        *result = job;
        return 0;
    }
    if (latest_visible(request, id))
        return error_set(error, ERROR_NO_JOB,
                         "job '%s' has finished; 'hpcctl job show' gives its summary", id);
    return explain_no_job(request, id, error);
}

int method_job_show(struct request *request, const json_t *params, struct error *error)
{
    struct jobs *jobs = &request->daemon->jobs;
    const char *id = json_get_text(params, "job");
    history_prune(&jobs->history);
    struct job *job = jobs_find(jobs, id);
    const struct past_run *run = latest_visible(request, id);
    AUTO_BUFFER struct buffer summary = {0};
    if (job && policy_owns(&request->user, job->owner)) {
        job_poll(job, false);
        watch_preview(job->watch, &summary);
    } else if (run) {
        buffer_add(&summary, run->summary, run->size);
    } else {
        return explain_no_job(request, id, error);
    }
    request_reply_encoded(request, &summary);
    return 0;
}

int method_job_list(struct request *request, UNUSED const json_t *params,
                    UNUSED struct error *error)
{
    AUTO_BUFFER struct buffer result = {0};
    json_write_open(&result, NULL, '{');
    json_write_open(&result, "jobs", '[');
    const struct job *job;
    TAILQ_FOREACH(job, &request->daemon->jobs.list, link) {
        if (!policy_owns(&request->user, job->owner))
            continue;
        json_write_open(&result, NULL, '{');
        json_write_text(&result, "state", job_state(job));
        /* A header has it only where it is true. */
        if (job->hooked)
            json_write_bool(&result, "discovered", false);
        watch_add_listed(job->watch, &result);
        json_write_close(&result, '}');
    }
    json_write_close(&result, ']');
    json_write_close(&result, '}');
    request_reply_encoded(request, &result);
    return 0;
}

int method_job_history(struct request *request, const json_t *params, UNUSED struct error *error)
{
    struct history *past = &request->daemon->jobs.history;
    history_prune(past);
    const char *id = json_get_string(params, "job");
    uint64_t limit = json_get_u64(params, "limit") ?: HISTORY_DEFAULT, n = 0;
    uint64_t skip = json_get_u64(params, "skip");
    size_t size_max = request->user.admin ? HISTORY_REPLY_MAX : USER_HISTORY_REPLY_MAX;

    AUTO_BUFFER struct buffer result = {0};
    json_write_open(&result, NULL, '{');
    json_write_open(&result, "summaries", '[');
    const struct past_run *run;
    TAILQ_FOREACH_REVERSE(run, &past->runs, past_runs, link)
    {
        if (!policy_owns(&request->user, run->owner) || (id && !streq(id, run->job)))
            continue;
        if (skip > 0) {
            skip--;
            continue;
        }
        if (n == limit || result.size > size_max)
            break;
        n++;
        json_write_raw(&result, NULL, "");
        buffer_add(&result, run->summary, run->size);
    }
    json_write_close(&result, ']');
    json_write_bool(&result, "more", run);
    json_write_close(&result, '}');
    request_reply_encoded(request, &result);
    return 0;
}
