#include "client/gather/local.h"

#include "client/render/output.h"
#include "record/limits.h"
#include "util/file.h"
#include "util/units.h"

#define HISTORY_MAX 1000

void local_init(struct local *local, const char *socket, uint64_t timeout_ns)
{
    *local = (struct local){.socket = socket ?: DEFAULT_SOCKET};
    client_init(&local->client, timeout_ns);
}

void local_free(struct local *local)
{
    if (local->socket)
        client_close(&local->client);
    free(local->job);
    json_decref(local->summaries);
}

static bool reach(struct local *local)
{
    if (local->client.fd >= 0 || local->absent)
        return !local->absent;
    int r = client_connect(&local->client, local->socket, &local->refusal);
    local->absent = r < 0;
    local->failed = r < 0 && r != -ENOENT;
    return r == 0;
}

/* Takes the parameters. NULL if there is no answer. */
static json_t *ask(struct local *local, const char *method, json_t *params)
{
    json_auto_t *taken = params;
    json_t *result = NULL;
    if (!reach(local) || client_call(&local->client, method, taken, &result, &local->refusal) == 0)
        return result;
    local->absent = local->failed = local->refusal.kind != ERROR_NO_JOB;
    return NULL;
}

const json_t *local_summaries(struct local *local, const char *job)
{
    if (local->job && streq(local->job, job))
        return local->summaries;
    free(local->job);
    json_decref(local->summaries);
    local->job = strdup(job);
    local->summaries = json_array();
    json_auto_t *latest = ask(local, "job.show", json_pack("{s:o}", "job", json_text(job)));
    if (!latest)
        return local->summaries;
    json_array_append(local->summaries, latest);
    json_auto_t *history = ask(
        local, "job.history", json_pack("{s:o, s:i}", "job", json_text(job), "limit", HISTORY_MAX));
    size_t i;
    json_t *summary;
    json_array_foreach(json_object_get(history, "summaries"), i, summary)
        if (!streq(json_get_text(summary, "watch"), json_get_text(latest, "watch")))
            json_array_append(local->summaries, summary);
    return local->summaries;
}

static bool write_records(struct local *local, const json_t *summary, int fd)
{
    json_auto_t *params = json_pack("{s:s, s:s, s:b}", "job", json_get_text(summary, "job"),
                                    "watch", json_get_text(summary, "watch"), "watches", true);
    json_auto_t *result = NULL;
    if (!reach(local) ||
        client_job_records(&local->client, params, fd, &result, &local->refusal) < 0) {
        say("hpcd does not give this node's samples: %s", local->refusal.text);
        client_close(&local->client);
        return false;
    }
    if (json_get_u64(result, "missing_ns") > 0)
        say("this node's log no longer has the samples of %s of the job",
            label_duration(json_get_u64(result, "missing_ns")).text);
    return true;
}

int local_write_run(struct local *local, const json_t *summary, bool samples, int fd)
{
    off_t start = lseek(fd, 0, SEEK_CUR);
    if (samples && write_records(local, summary, fd))
        return 0;
    if (ftruncate(fd, start) < 0 || lseek(fd, start, SEEK_SET) < 0)
        return negative_errno();
    AUTO_BUFFER struct buffer line = {0};
    json_add(&line, summary);
    buffer_add_text(&line, "\n");
    return fd_write(fd, line.data, line.size, NULL);
}

static const json_t *last_of(const json_t *jobs, uid_t owner, const char *time)
{
    size_t i;
    const json_t *job, *last = NULL;
    json_array_foreach(jobs, i, job)
        if (json_get_u64(job, "owner") == owner &&
            json_get_u64(job, time) > json_get_u64(last, time))
            last = job;
    return last;
}

json_t *local_latest(struct local *local, uid_t owner)
{
    json_auto_t *running = ask(local, "job.list", json_object());
    const json_t *job = last_of(json_object_get(running, "jobs"), owner, "start_us");
    if (job)
        return json_pack("{s:s, s:o}", "job", json_get_text(job, "job"), "time_us",
                         json_u64(wall_ns() / NS_PER_US));
    json_auto_t *history = ask(local, "job.history", json_pack("{s:i}", "limit", HISTORY_MAX));
    job = last_of(json_object_get(history, "summaries"), owner, "time_us");
    return job ? json_pack("{s:s, s:o}", "job", json_get_text(job, "job"), "time_us",
                           json_u64(json_get_u64(job, "time_us")))
               : NULL;
}
