/* The files that a log's mappings name, as they are now. Each is read in a sandbox of its own, when
 * it is first needed, and its symbols are used only for a mapping that was of that very file. */
#pragma once

#include "client/report/symbols.h"
#include "util/map.h"

/* What a map record says of its file. */
struct provenance {
    const char *path;
    const char *build_id; /* or NULL */
    uint64_t inode;       /* or 0 */
    uint64_t time_us;
    uid_t reader; /* root opens the file with this user's rights */
};

/* Zero to begin with. */
struct images {
    struct map files; /* by path and reader */
    size_t n_notes;
    bool kernel_read;
    bool kernel_noted;
    struct symbols kernel;
    struct demangler demangler;
};

/* NULL if they cannot be had or trusted, which is said once on stderr. */
struct symbols *images_find(struct images *images, const struct provenance *provenance);
/* Those in a process's /tmp/perf-PID.map, which are none unless that belongs to the reader. */
struct symbols *images_perf_map(struct images *images, uint64_t pid, uid_t reader);
/* As for images_find(). `boot` is the header's. */
struct symbols *images_kernel(struct images *images, const char *boot);
void images_free(struct images *images);
