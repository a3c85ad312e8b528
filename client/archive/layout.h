/* Where things are in the archive: DIR/UID/GROUP/JOB/HOST.WATCH.jsonl.zst.
 * docs/reference/archive.md has the rules. Nothing here touches the archive.
 *
 * A name that starts with a dot is never a part of the layout. A long id is shortened, so a name
 * does not give its job back: to check a part, name the job that it holds and compare. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "util/error.h"

/* Of one part, as it is stored and once it is decompressed. */
#define PART_SIZE_MAX ((size_t)16 << 20)
#define PART_TEXT_MAX ((size_t)32 << 20)

/* $HPCD_ARCHIVE, or NULL if that is unset or empty. */
const char *archive_variable(void);
/* `given` unless it is NULL, else $HPCD_ARCHIVE, else the site's archive_dir. The result is to be
 * freed, and is NULL if there is no archive. */
int archive_find(const char *given, char **dir, struct error *error);

/* One name in a path, returned by value. Any text gives a safe one. */
struct archive_name {
    char text[NAME_MAX + 1];
};

/* A job with no owner is root's. */
struct archive_name archive_owner_name(uid_t owner);
struct archive_name archive_group_name(const char *job);
struct archive_name archive_job_name(const char *job);
struct archive_name archive_part_name(const char *host, const char *watch);

/* Whether a name in DIR is an owner's, and whose. */
bool archive_names_owner(const char *name, uid_t *owner);
/* Whether a name in an owner's directory is a group's. */
bool archive_names_group(const char *name);
/* Whether a name in a job's directory is a part's. */
bool archive_names_part(const char *name);
/* Whether a file with this st_uid is that owner's. Under root_squash, root's are nobody's. */
bool archive_is_owners(uid_t owner, uid_t st_uid);
