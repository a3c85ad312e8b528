/* Reads the stretches of the log's files in which one watch was running, oldest first.
 *
 * It blocks, and shares nothing with the writer. Files may be rotated, compressed and deleted
 * meanwhile. One that has gone or cannot be read is passed over. */
#pragma once

#include "record/lines.h"

struct log_search {
    const char *directory;
    const char *watch;
    uint64_t start_us; /* tells which file to try first; a wrong one only costs time */
    /* Gets each whole line, whoever's it is, from the watch's first header in a file to that file's
     * end. Returns 1 to end the search, or a negative errno. */
    int (*take)(void *context, const char *line, size_t size);
    /* Called often. A negative errno ends the search. */
    int (*poll)(void *context);
    void *context;
    uint64_t bytes; /* grows by what it reads, after decompression, and a little for each file */
};

/* Returns what ended it, or 0 at the end of the log. */
int log_search_run(struct log_search *search);
