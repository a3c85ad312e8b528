/* The spool: parts that wait on the node's own disk, in STATE_DIR/archive/NAME. The site's archive
 * and each other directory have one of their own. Only its maker can read it.
 *
 * WATCH.UID is a part that waits. Once it is delivered it becomes WATCH, which is empty, and stays
 * for as long as hpcd remembers the job. Two processes may share a spool. At worst both deliver a
 * part, under the same name. Any other file is a note, such as why parts wait. */
#pragma once

#include <sys/types.h>

#include "record/record.h"
#include "util/error.h"
#include "util/map.h"

struct staged {
    char watch[WATCH_ID_LENGTH + 1];
    bool delivered;
    uid_t owner; /* while it waits */
};

/* All zeros to begin with. */
struct staged_list {
    struct buffer items;
    struct map by_watch;
};

void staged_list_free(struct staged_list *list);
#define AUTO_STAGED_LIST CLEANUP(staged_list_free)

/* Returns a descriptor. `dir` is NULL for the site's. */
int staging_open(const char *state_dir, const char *dir, bool make, struct error *error);
int staging_list(int spool, struct staged_list *list, struct error *error);

/* It is on the disk when this returns. It does nothing if the spool has had that part. */
int staging_add(int spool, const struct staged *part, const struct buffer *data, uint64_t end_us);
/* These are for a part that waits, and the first two give -ENOENT once it no longer does. */
int staging_measure(int spool, const struct staged *part, uint64_t *size, uint64_t *end_us);
int staging_load(int spool, const struct staged *part, struct buffer *data, json_t **header,
                 struct error *error);
int staging_mark_delivered(int spool, const struct staged *part, struct error *error);
/* For a part whose job hpcd no longer listed at that wall time, unless it was delivered since. */
void staging_forget(int spool, const struct staged *part, uint64_t listed_ns);

/* An empty text removes the note, and one that is absent reads so. */
void staging_write_note(int spool, const char *name, const char *text);
void staging_read_note(int spool, const char *name, char *text, size_t size);
/* UINT64_MAX if it is absent. */
uint64_t staging_note_age_ns(int spool, const char *name);

#define NOTE_WHY "why"
#define NOTE_MOUNT "mount"
#define NOTE_EXPIRY "expiry"
