/* Reads a log: a file or a pipe, plain or compressed with zstd, in one pass.
 *
 * It takes CRLF, blank lines, blanks between tokens and any order of keys. A line that is no record
 * gets a warning and is skipped, but for any whole record that shares it. A header of a newer
 * format ends the reading with an error. */
#pragma once

#include "record/parse.h"
#include "util/error.h"

struct log_reader;
/* It is given a line of text. With NULL in its place, bad lines are only counted. */
typedef void log_warner(const char *format, ...) PRINTF(1, 2);

/* NULL or "-" is standard input. */
int log_reader_open(const char *path, log_warner *warn, struct log_reader **result,
                    struct error *error);
/* The same, from where a descriptor stands. It stays the caller's, as does the name. */
int log_reader_borrow(int fd, const char *name, log_warner *warn, struct log_reader **result,
                      struct error *error);
void log_reader_free(struct log_reader *reader);
DEFINE_CLEANUP(struct log_reader *, log_reader_free)
#define AUTO_LOG_READER CLEANUP(log_reader_free_indirect)

/* Returns 1, or 0 at the end. Input with bad lines and no record at all is an error. */
int log_reader_next(struct log_reader *reader, const struct log_record **record,
                    struct error *error);

/* For messages: the path, or "standard input". */
const char *log_reader_name(const struct log_reader *reader);
int log_reader_fd(const struct log_reader *reader);
/* So far. */
uint64_t log_reader_bad_lines(const struct log_reader *reader);
/* Has the function called before each read, which may wait for a pipe. If it fails it fills in the
 * error that was given to log_reader_next(). */
void log_reader_before_read(struct log_reader *reader,
                            int (*function)(void *context, struct error *error), void *context);
