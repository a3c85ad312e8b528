/* Reads a log: a file or a pipe, plain or compressed with zstd, in one pass.
 *
 * Byte-order marks, CRLF, blank lines, blanks between tokens and any order of keys are taken in
 * their stride. A line that is no record is named on stderr and skipped, and a whole record that
 * shares it is saved. A header of a newer format ends the reading with an error.
 *
 * A record comes with its common members picked out. For the rest, log_record_json() parses it,
 * which is some twenty times slower. */
#pragma once

#include "record/scan.h"
#include "util/error.h"
#include "util/json.h"

#define LOG_FORMAT 1
/* In place of a number that the record does not have. */
#define LOG_ABSENT UINT64_MAX

enum log_type {
    LOG_OTHER, /* one that few readers care for, or of a later release */
    LOG_HEADER,
    LOG_SAMPLE,
    LOG_GAP,
    LOG_SUMMARY,
    LOG_STEP,
    LOG_STACK,
    LOG_FORK,
    LOG_EXEC,
    LOG_RENAME,
    LOG_EXIT,
    LOG_TASK,
    LOG_MAP,
};

/* It borrows from the reader, until the next record is asked for. */
struct log_record {
    enum log_type type;
    uint64_t line;
    uid_t author;     /* who owns the log, if that is a file; or else 0 */
    struct span text; /* one JSON object */
    const struct scan *scan;
    /* Strings, without quotes and escaped as jansson would. The first six types have a watch. */
    struct span watch, job, comm, event, cpus;
    uint64_t seq, time_us, dt_ns, pid, tid, ptid, cpu, socket, lost;
    bool lacks_stacks; /* a gap that tells of missing stack samples */
    /* Objects, or NULL. In the first two each value is a whole number or null. */
    const struct member *counts, *totals, *coverage, *metrics;
};

struct log_reader;

/* NULL or "-" is standard input. */
int log_reader_open(const char *path, struct log_reader **result, struct error *error);
/* The same, from where a descriptor stands. It stays the caller's, as does the name. */
int log_reader_borrow(int fd, const char *name, struct log_reader **result, struct error *error);
/* Bad lines are then counted and not named, as suits a second reading. */
void log_reader_hush(struct log_reader *reader);
void log_reader_free(struct log_reader *reader);
DEFINE_CLEANUP(struct log_reader *, log_reader_free)
#define AUTO_LOG_READER CLEANUP(log_reader_free_indirect)

/* Returns 1, or 0 at the end. Input with bad lines and no record at all is an error. */
int log_reader_next(struct log_reader *reader, const struct log_record **record,
                    struct error *error);
/* A new reference, or NULL for want of memory. */
json_t *log_record_json(const struct log_record *record);
/* The value of a member, or an absent span. */
struct span record_member(const struct log_record *record, struct span key);

static inline bool record_has_type(const struct log_record *record, struct span type)
{
    return span_equal(span_unquote(record_member(record, SPAN("type"))), type);
}

/* For messages: the path, or "standard input". */
const char *log_reader_name(const struct log_reader *reader);
int log_reader_fd(const struct log_reader *reader);
/* So far. */
uint64_t log_reader_bad_lines(const struct log_reader *reader);
/* Has the function called before each read, which may wait for a pipe. If it fails it fills in the
 * error that was given to log_reader_next(). */
void log_reader_before_read(struct log_reader *reader,
                            int (*function)(void *context, struct error *error), void *context);
