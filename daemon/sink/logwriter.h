/* The thread that writes the log, so that a slow, full or hung disk never stops the loop.
 *
 * What cannot be written is kept and tried again; the backlog then grows, and it
 * is for the caller to stop adding to it. It never wakes the loop: the loop asks.
 *
 * From a failure or a stall until the disk has caught up, the backlog is in a spill too. */
#pragma once

#include "daemon/base/config.h"
#include "util/buffer.h"
#include "util/error.h"

/* In the data, this byte says: start a new file here. JSON text never holds it. */
#define LOG_CUT '\0'

struct logwriter;

int logwriter_new(const char *path, const struct log_limits *limits, struct logwriter **result,
                  struct error *error);
/* Appends what the last daemon left unwritten, which must be the first thing to be submitted. */
void logwriter_inherit(struct logwriter *writer, struct buffer *batch);
/* Waits a few seconds for the backlog to be written. */
void logwriter_free(struct logwriter *writer);
void logwriter_set_limits(struct logwriter *writer, const struct log_limits *limits);

/* Takes the batch's contents, whole lines, and leaves it empty. */
void logwriter_submit(struct logwriter *writer, struct buffer *batch);
/* Bytes submitted and not yet written. */
size_t logwriter_backlog(const struct logwriter *writer);
/* On another thread, waits until all that was submitted at the mark is written, or the disk has
 * failed or taken too long. A disk that has done nothing since then is not waited for again. */
uint64_t logwriter_mark(const struct logwriter *writer);
void logwriter_wait(struct logwriter *writer, uint64_t mark);
bool logwriter_has_written(const struct logwriter *writer, uint64_t mark);
/* On any thread: appends some whole lines that are not written yet, from the mark `at` on, and
 * moves that past them. A line may have LOG_CUT before it. Returns whether there were any. */
bool logwriter_peek(struct logwriter *writer, uint64_t *at, struct buffer *out);
/* Sees that all that has been submitted will outlast the daemon, with no wait for the disk. */
void logwriter_spill(struct logwriter *writer);
/* The negative errno of the write that is being retried, or 0. */
int logwriter_failure(const struct logwriter *writer);
/* Whether the file was renamed, deleted or truncated since the last call. */
bool logwriter_displaced(struct logwriter *writer);
/* Up to the end of its latest batch. */
uint64_t logwriter_cpu_ns(const struct logwriter *writer);
