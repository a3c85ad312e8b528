/* What the log holds of each watch beyond its saved state.
 *
 * State is saved far less often than samples are logged. After a crash the last two log files tell
 * how far each stream really got, so that its next record neither repeats a count nor drops one. */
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

/* Reads the whole lines of the current file, and first those of the one before, unless that was
 * last written before the wall time `since_ns`. */
void replay_lines(const char *directory, uint64_t since_ns, line_reader *take, void *context);
/* Sorts the array. */
void replay_log(const char *directory, struct replayed **watches, size_t n);
