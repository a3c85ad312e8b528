/* Where the index is kept, and that nobody else can read it or put another in its place.
 *
 * SQLite opens the file and its journal by name, so each directory on the way must be safe from
 * other users too. */
#pragma once

#include "util/error.h"

/* The number that marks an index in SQLite's header: "hpcd". */
#define INDEX_APPLICATION_ID 0x68706364

struct index_file {
    char *path;  /* with no links in it; "" if it lasts for this run only */
    int fd;      /* holds the lock; or -1 */
    bool shared; /* others may make files beside it */
};

/* Makes it if need be, and waits for any other run to finish with it. `named` may be NULL. If it
 * names some other kind of file, that is refused unless `replace` is set. Close it even on failure.
 */
int index_file_open(struct index_file *file, const char *named, const char *archive, bool replace,
                    struct error *error);
/* Takes the names that SQLite would trust beside it, where another user could. */
int index_file_guard(const struct index_file *file, struct error *error);
int index_file_empty(const struct index_file *file, struct error *error);
void index_file_close(struct index_file *file);
