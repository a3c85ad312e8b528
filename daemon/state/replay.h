/* What the log holds of each watch beyond its saved state.
 *
 * State is saved far less often than samples are logged. After a crash the log's files since then
 * tell how far each stream really got, so that its next record neither repeats a count nor drops
 * one. */
#pragma once

#include "daemon/jobs/registry.h"

/* One logged watch. It starts as the saved state, and ends as the log has it. */
struct replayed {
    struct watch *watch;
    struct record_place place;
    struct tally *totals;
    uint64_t ticks;        /* since the saved state */
    struct buffer summary; /* if the watch had ended after all */
};

/* A newline follows the line. */
typedef void line_reader(const char *line, size_t size, void *context);

/* Reads the whole lines of the files that logdir_list_recent() gives, of the current one, and of
 * what the last daemon left unwritten. */
void replay_lines(const struct jobs *jobs, uint64_t since_ns, int earlier, line_reader *take,
                  void *context);
/* Copies the id of a record's watch, if it has one. */
bool replay_watch_of(const char *record, char id[static WATCH_ID_LENGTH + 1]);
/* `saved_ns` is the wall time at which the state was last written. */
void replay_log(const struct jobs *jobs, uint64_t saved_ns, struct replayed **watches, size_t n);
/* Logs the summaries of the runs that ended at `since_us` or later, unless the log has them. */
void replay_summaries(struct jobs *jobs, uint64_t saved_ns, uint64_t since_us);
