/* One run of a job, cut out of the log's lines for somebody who may see it.
 *
 * Whatever the log has lost, the result is a stream that adds up: a header, the records that are
 * left with a gap for each stretch that is not, and the summary. It touches nothing of the loop's.
 */
#pragma once

#include <sys/types.h>

#include "record/measurement.h"
#include "record/sums.h"
#include "util/map.h"

/* Set the first six, and zero the rest. */
struct excerpt {
    struct buffer summary; /* of the run, or so far; it is freed with the rest */
    bool admin;
    uid_t uid;
    bool followers; /* it is to have the detached watches of the job that they may see, too */
    const struct measurement_table *measurements;
    struct buffer out; /* notifications, for the caller to take */

    uint64_t missing_ns; /* the time for which it has totals and no samples */
    char watch[WATCH_ID_LENGTH + 1];
    bool running;

    struct log_parser end; /* the summary */
    struct log_parser parser;
    uint64_t end_seq; /* of the last record before the summary */
    uint64_t seq;     /* of the last that it has given */
    uint32_t header;  /* a hash of the last of those */
    bool begun;
    bool shown; /* by the latest header, the job was not another's */
    struct event_table events, measured_names;
    struct sums counts, measured;
    struct map follower_seqs;
};

int excerpt_begin(struct excerpt *excerpt);
/* Whether a line may be of use. A newline follows each. */
bool excerpt_wants(const struct excerpt *excerpt, const char *line);
/* Takes the log's lines in order, with any repeats. Returns whether it needs no more. */
bool excerpt_take(struct excerpt *excerpt, const char *line, size_t size);
void excerpt_end(struct excerpt *excerpt);
void excerpt_free(struct excerpt *excerpt);
