/* job.records: one run's stream, from the log. The history says whose a run is, so one that has
 * left it is as good as absent. */
#include "daemon/collect/collector.h"
#include "daemon/server/methods.h"
#include "daemon/server/relay.h"
#include "daemon/sink/excerpt.h"
#include "daemon/sink/logsearch.h"

/* Of the job's lines that wait for the disk. It is as much as the log's queue takes of samples. */
#define UNWRITTEN_MAX ((size_t)8 << 20)

struct retrieval {
    struct relay relay;
    struct quota *quota;
    struct logwriter *writer; /* NULL if there is no log */
    uint64_t mark;            /* the writer's, at the request */
    char *directory;
    struct log_search search;
    struct excerpt excerpt;
};

static int send_some(void *context)
{
    struct retrieval *retrieval = context;
    return relay_send(&retrieval->relay, &retrieval->excerpt.out, false);
}

static int take_line(void *context, const char *line, size_t size)
{
    struct retrieval *retrieval = context;
    size_t before = retrieval->excerpt.out.size;
    if (excerpt_take(&retrieval->excerpt, line, size))
        return 1;
    return retrieval->excerpt.out.size > before ? send_some(retrieval) : 0;
}

/* Returns the next line, and moves `at` past it; or an absent span. */
static struct span next_line(const struct buffer *lines, size_t *at)
{
    while (*at < lines->size && lines->data[*at] == LOG_CUT)
        ++*at;
    if (*at == lines->size)
        return (struct span){0};
    const char *line = lines->data + *at, *end = memchr(line, '\n', lines->size - *at);
    *at += (size_t)(end + 1 - line);
    return (struct span){line, (size_t)(end - line)};
}

static void copy_unwritten(struct retrieval *retrieval, struct buffer *wanted)
{
    AUTO_BUFFER struct buffer lines = {0};
    for (uint64_t mark = 0; mark < retrieval->mark && wanted->size < UNWRITTEN_MAX &&
                            logwriter_peek(retrieval->writer, &mark, &lines);
         buffer_clear(&lines)) {
        size_t at = 0;
        for (struct span line; (line = next_line(&lines, &at)).text;)
            if (excerpt_wants(&retrieval->excerpt, line.text))
                buffer_add(wanted, line.text, line.size + 1);
        retrieval->search.bytes += lines.size;
    }
}

/* What the writer holds is copied first, so that whatever it writes meanwhile is in the files. */
static int read_log(struct retrieval *retrieval)
{
    AUTO_BUFFER struct buffer unwritten = {0};
    copy_unwritten(retrieval, &unwritten);
    int r = log_search_run(&retrieval->search);
    size_t at = 0;
    for (struct span line; r == 0 && (line = next_line(&unwritten, &at)).text;)
        r = take_line(retrieval, line.text, line.size);
    return MIN(r, 0);
}

static int run(struct relay *relay)
{
    struct retrieval *retrieval = CONTAINER_OF(relay, struct retrieval, relay);
    struct excerpt *excerpt = &retrieval->excerpt;
    int r = excerpt_begin(excerpt);
    if (r < 0)
        return r;
    span_u64(record_member(&excerpt->end.record, SPAN("start_us")), &retrieval->search.start_us);
    if (retrieval->writer && (r = read_log(retrieval)) < 0)
        return r;
    excerpt_end(excerpt);
    return relay_send(relay, &excerpt->out, true);
}

static void retrieval_free(struct retrieval *retrieval)
{
    quota_remove_log_reader(retrieval->quota, retrieval->search.bytes);
    excerpt_free(&retrieval->excerpt);
    free(retrieval->directory);
    free(retrieval);
}

static void reply(struct request *request, const struct excerpt *excerpt)
{
    uint64_t number = 0;
    span_u64(record_member(&excerpt->end.record, SPAN("run")), &number);
    request_reply(request,
                  json_pack("{s:O, s:o, s:s, s:b, s:o}", "job",
                            json_object_get(request->rpc.params, "job"), "run", json_u64(number),
                            "watch", excerpt->watch, "running", excerpt->running, "missing_ns",
                            json_u64(excerpt->missing_ns)));
}

static void done(struct relay *relay, int r)
{
    struct retrieval *retrieval = CONTAINER_OF(relay, struct retrieval, relay);
    struct error error;
    if (r == -EAGAIN)
        error_set(&error, ERROR_FAILED,
                  "you read none of the job's records for %d s; ask again, and keep them in a file",
                  RELAY_PATIENCE_S);
    else if (r < 0)
        error_describe(&error, r, "cannot read the job's records");
    if (r < 0)
        request_fail(relay->request, &error);
    else
        reply(relay->request, &retrieval->excerpt);
    retrieval_free(retrieval);
}

static bool is_wanted(const struct request *request, uid_t owner, uint64_t number,
                      struct span watch)
{
    const json_t *params = request->rpc.params;
    const char *id = json_get_string(params, "watch");
    return policy_owns(&request->user, owner) && (!id || span_equal(watch, span_of_text(id))) &&
           (!json_object_get(params, "run") || json_get_u64(params, "run") == number);
}

static int find_summary(const struct request *request, struct buffer *summary, struct error *error)
{
    struct jobs *jobs = &request->daemon->jobs;
    const char *id = json_get_text(request->rpc.params, "job");
    history_prune(&jobs->history);
    struct job *job = jobs_find(jobs, id);
    if (job &&
        is_wanted(request, job->owner, job->run, span_of_text(job->watch->stream.identity.watch))) {
        job_poll(job, false);
        watch_preview(job->watch, summary);
        return 0;
    }
    bool known = job && policy_owns(&request->user, job->owner);
    for (const struct past_run *past = history_latest(&jobs->history, id, NO_OWNER); past;
         past = past->earlier) {
        known |= policy_owns(&request->user, past->owner);
        if (is_wanted(request, past->owner, past->run, scan_text(past->summary, SPAN("watch")))) {
            buffer_add(summary, past->summary, past->size);
            return 0;
        }
    }
    return known ? error_set(error, ERROR_NO_JOB,
                             "this node knows no such run of job '%s'%s; see 'hpcctl job history'",
                             id, request->user.admin ? "" : " of yours")
                 : explain_no_job(request, id, error);
}

int method_job_records(struct request *request, const json_t *params, struct error *error)
{
    struct daemon *daemon = request->daemon;
    AUTO_BUFFER struct buffer summary = {0};
    int r = find_summary(request, &summary, error)
                ?: quota_add_log_reader(request_quota(request), error);
    if (r < 0)
        return r;
    struct retrieval *retrieval = malloc(sizeof(*retrieval));
    *retrieval = (struct retrieval){
        .relay = {.run = run, .done = done},
        .quota = request_quota(request),
        .writer = daemon->log.writer,
        .directory = strdup(daemon->config->log_dir),
        .search = {.watch = retrieval->excerpt.watch,
                   .take = take_line,
                   .poll = send_some,
                   .context = retrieval},
        .excerpt = {.admin = request->user.admin,
                    .uid = request->user.uid,
                    .followers = json_get_bool(params, "watches"),
                    .measurements = &collectors.table},
    };
    retrieval->search.directory = retrieval->directory;
    buffer_add(&retrieval->excerpt.summary, summary.data, summary.size);
    if (retrieval->writer) {
        logfile_release(&daemon->log, 0);
        retrieval->mark = logwriter_mark(retrieval->writer);
    }
    r = relay_start(&retrieval->relay, request, "hpcd-records");
    if (r < 0) {
        retrieval_free(retrieval);
        return error_system(error, r, "cannot start to read the job's records");
    }
    return 0;
}
