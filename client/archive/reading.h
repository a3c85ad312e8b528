/* Reads the parts of one job in the archive. They are their owner's files, so none is believed.
 *
 * A part is unpacked and checked in full before the visitor sees any of it. It must be one stream,
 * which ends with a summary, of the owner and the job that its path names. */
#pragma once

#include "client/archive/files.h"
#include "record/inputs.h"

/* Set the first four, and zero the rest. It keeps its memory from one job to the next. */
struct archive_reader {
    struct archive_files *files;
    log_visitor *visit;
    /* Optional. It is told of each part that is left out, or of the directory if all are. `unread`
     * is 0 if the part is at fault, or else the negative errno of reading it. */
    void (*pass_over)(void *context, const char *path, const char *why, int unread);
    void *context;
    size_t n_parts; /* visited so far, which is the next one's `input` */

    struct buffer packed, text;
    struct unpacker *unpacker;
    struct log_parser *parsers; /* one for each record of a part */
    size_t n_parsers;
};

/* Visits them in the order of their names. Fails with -ENOENT if that owner has no such job, with
 * -EACCES, with -ETIMEDOUT, or as the visitor does. */
int archive_read_job(struct archive_reader *reader, uid_t owner, const char *job,
                     struct error *error);
/* The same, by the job's path below the archive. */
int archive_read_directory(struct archive_reader *reader, uid_t owner, const char *path,
                           struct error *error);
void archive_reader_free(struct archive_reader *reader);
#define AUTO_ARCHIVE_READER CLEANUP(archive_reader_free)

/* Replaces the buffer's contents with UID/GROUP/JOB, and returns that. */
const char *archive_job_path(uid_t owner, const char *job, struct buffer *out);
/* Describes a failure of files.h, and returns it. */
int archive_fail(const struct archive_files *files, int r, struct error *error);
