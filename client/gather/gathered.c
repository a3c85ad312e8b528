#include "client/gather/gathered.h"

#include "client/render/output.h"

void gathered_free(struct gathered *gathered)
{
    log_inputs_free(&gathered->inputs);
    runs_free(&gathered->runs);
    origin_free(&gathered->origin);
}

int gathered_read_inputs(struct gathered *gathered, struct error *error)
{
    gathered->runs.catalog.table.limit = CATALOG_EVENTS_MAX;
    int r = log_inputs_read(&gathered->inputs, runs_take, &gathered->runs, error);
    gathered->origin.failed_logs = gathered->inputs.n_failed;
    gathered->origin.bad_lines = gathered->inputs.bad_lines;
    return r;
}

static int take(void *context, const struct log_record *record, size_t input, struct error *error)
{
    return runs_take(&((struct gathered *)context)->runs, record, input, error);
}

static void pass_over(void *context, const char *path, const char *why, UNUSED int unread)
{
    if (origin_pass_over(&((struct gathered *)context)->origin, path, why))
        say("passed over %s: %s", path, why);
}

int gathered_read_archive(struct gathered *gathered, struct archive_reader *reader,
                          struct error *error)
{
    gathered->runs.catalog.table.limit = CATALOG_EVENTS_MAX;
    reader->visit = take;
    reader->pass_over = pass_over;
    reader->context = gathered;
    int r = archive_read_job(reader, gathered->owner, gathered->runs.job, error);
    gathered->files = gathered->runs.by_watch.n > 0 ? reader->files : NULL;
    gathered->denied = r == -EACCES;
    return r == -ENOENT || r == -EACCES ? 0 : r;
}

static void skip_unwanted_logs(struct gathered *gathered)
{
    const struct buffer *appearances = &gathered->runs.appearances;
    const struct appearance *all = (struct appearance *)appearances->data;
    for (size_t i = 0; i < gathered->inputs.n; i++)
        gathered->inputs.items[i].skipped = true;
    for (size_t i = 0; i < appearances->size / sizeof(*all); i++)
        gathered->inputs.items[all[i].input].skipped &= !timeline_wants(all[i].stream);
}

int gathered_chart(struct gathered *gathered, struct timeline *timeline, struct error *error)
{
    AUTO_ARCHIVE_READER struct archive_reader reader = {gathered->files, timeline_take,
                                                        .context = timeline};
    if (!gathered->files)
        skip_unwanted_logs(gathered);
    int r =
        gathered->files ? archive_read_job(&reader, gathered->owner, gathered->runs.job, error) : 0;
    return r ?: log_inputs_read(&gathered->inputs, timeline_take, timeline, error);
}
