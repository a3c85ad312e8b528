/* What the log holds of each watch beyond its saved state.
 *
 * State is saved far less often than samples are logged. After a crash the log's files since then
 * tell how far each stream really got, so that its next record neither repeats a count nor drops
 * one. */
#pragma once

#include "daemon/watch/watch.h"

/* One logged watch. It starts as the saved state, and ends as the log has it. */
struct replayed {
    struct watch *watch;
    struct record_place place;
    struct tally *totals;
    uint64_t ticks;        /* since the saved state */
    struct buffer summary; /* if the watch had ended after all */
};

typedef void line_reader(const char *line, size_t size, void *context);

/* Reads the whole lines of the files that logdir_list_recent() gives, and of the current one. */
void replay_lines(const char *directory, uint64_t since_ns, int earlier, line_reader *take,
                  void *context);
/* `saved_ns` is the wall time at which the state was last written. Sorts the array. */
void replay_log(const char *directory, uint64_t saved_ns, struct replayed **watches, size_t n);
