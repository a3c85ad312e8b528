#include "client/archive/backlog.h"

#include <stdio.h>

#include "client/archive/staging.h"

static void count(struct archive_backlog *backlog, uint64_t end_us)
{
    backlog->since_us = backlog->parts++ > 0 ? MIN(backlog->since_us, end_us) : end_us;
}

int archive_backlog(struct client *client, struct archive_backlog *backlog, struct error *error)
{
    *backlog = (struct archive_backlog){0};
    json_auto_t *answer = NULL;
    int r = client_call(client, "archive.jobs", NULL, &answer, error);
    if (r < 0 || !json_get_string(answer, "dir"))
        return r;
    snprintf(backlog->dir, sizeof(backlog->dir), "%s", json_get_text(answer, "dir"));
    AUTO_CLOSE int spool = staging_open(json_get_text(answer, "state_dir"), NULL, false, error);
    AUTO_STAGED_LIST struct staged_list list = {0};
    r = spool == -ENOENT ? 0 : spool < 0 ? spool : staging_list(spool, &list, error);
    if (r < 0)
        return r;
    size_t i;
    const json_t *job;
    json_array_foreach(json_object_get(answer, "jobs"), i, job)
        if (!map_get(&list.by_watch, TEXT_KEY(json_get_text(job, "watch"))))
            count(backlog, json_get_u64(job, "time_us"));
    const struct staged *part;
    uint64_t size, end_us;
    MAP_FOREACH(part, &list.by_watch)
        if (!part->delivered && staging_measure(spool, part, &size, &end_us) == 0)
            count(backlog, end_us);
    if (backlog->parts > 0)
        staging_read_note(spool, NOTE_WHY, backlog->why, sizeof(backlog->why));
    return 0;
}
