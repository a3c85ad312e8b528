/* Lists and loads what is below the archive's directory. All of that is some user's, so no link is
 * followed, only plain files are opened, and each size has a limit.
 *
 * The file system may hang. With a time limit each call waits in a thread, which is left behind if
 * it takes too long. That call and all later ones then give -ETIMEDOUT. */
#pragma once

#include <sys/stat.h>

#include "record/reader.h"

#define ARCHIVE_NAMES_MAX 200000 /* in one directory */

struct archive_files;

/* With a `timeout_ns` of 0 it waits for ever. Otherwise `warn` is told once of a long wait. */
struct archive_files *archive_files_new(const char *directory, uint64_t timeout_ns,
                                        log_warner *warn);
/* The same archive, for another thread. Between them they warn once. Free it first. */
struct archive_files *archive_files_fork(struct archive_files *files);
void archive_files_free(struct archive_files *files);
DEFINE_CLEANUP(struct archive_files *, archive_files_free)
#define AUTO_ARCHIVE_FILES CLEANUP(archive_files_free_indirect)

const char *archive_files_directory(const struct archive_files *files);
/* Whether a file with that owner can hold the data of `uid`: it is theirs, or else it is root's,
 * the archive's owner's or the caller's, as in a copy. After a listing. */
bool archive_files_trust(const struct archive_files *files, uid_t file_owner, uid_t uid);

/* All zeros to begin with. */
struct archive_listing {
    char **names; /* in the order of strverscmp(), without those that are hidden */
    size_t n;
    struct stat status; /* of the directory */
};

void archive_listing_free(struct archive_listing *listing);
#define AUTO_ARCHIVE_LISTING CLEANUP(archive_listing_free)

/* `path` is below the archive, or "" for its top. -ENOTDIR is for a link too, -E2BIG for too
 * many names, and -ENODEV if the archive itself is not there. */
int archive_files_list(struct archive_files *files, const char *path,
                       struct archive_listing *listing);
/* Lists those at the top that have a directory `path` which the caller's rights let it read. */
int archive_files_holders(struct archive_files *files, const char *path,
                          struct archive_listing *listing);
/* These two take a name in the directory that was listed last. */
int archive_files_status(struct archive_files *files, const char *name, struct stat *status);
/* Replaces the buffer's contents. -EINVAL if it is no plain file, and -EFBIG past `limit`. */
int archive_files_load(struct archive_files *files, const char *name, size_t limit,
                       struct buffer *data, struct stat *status);
