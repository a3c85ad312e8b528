/* archive.jobs: all that `hpcctl archive` needs to know, but for the jobs' records. */
#include "daemon/server/methods.h"
#include "record/scan.h"
#include "util/json_write.h"

static void write_settings(const struct config *config, struct buffer *out)
{
    AUTO_FREE char *base = *config->state_dir == '/' ? NULL : getcwd(NULL, 0);
    AUTO_BUFFER struct buffer state_dir = {0};
    buffer_printf(&state_dir, "%s%s%s", base ?: "", base ? "/" : "", config->state_dir);
    json_write_text(out, "state_dir", buffer_text(&state_dir));
    if (*config->archive_dir)
        json_write_text(out, "dir", config->archive_dir);
    if (config->archive_keep_age_ns > 0)
        json_write_u64(out, "keep_age_ns", config->archive_keep_age_ns);
    gid_t gid = config->admin_group;
    if (*config->admin_group_name)
        json_write_value(out, "admin_gid", gid == NO_GROUP ? json_null() : json_u64(gid));
}

int method_archive_jobs(struct request *request, UNUSED const json_t *params, struct error *error)
{
    struct daemon *daemon = request->daemon;
    if (!daemon->state_writer.worker)
        return error_set(error, ERROR_UNAVAILABLE,
                         "this hpcd has no state directory for the archive's spool; give it one "
                         "with state_dir");
    AUTO_BUFFER struct buffer result = {0};
    json_write_open(&result, NULL, '{');
    write_settings(daemon->config, &result);
    json_write_open(&result, "jobs", '[');
    history_prune(&daemon->jobs.history);
    const struct past_run *run;
    TAILQ_FOREACH(run, &daemon->jobs.history.runs, link) {
        struct span watch = scan_member(run->summary, SPAN("watch"));
        if (streq(run->job, UNCOUNTED_JOB) || !watch.text)
            continue;
        json_write_open(&result, NULL, '{');
        json_write_text(&result, "job", run->job);
        json_write_raw(&result, "watch", "");
        buffer_add(&result, watch.text, watch.size);
        if (run->owner != NO_OWNER)
            json_write_u64(&result, "owner", run->owner);
        json_write_u64(&result, "time_us", run->time_us);
        json_write_close(&result, '}');
    }
    json_write_close(&result, ']');
    json_write_close(&result, '}');
    request_reply_encoded(request, &result);
    return 0;
}
