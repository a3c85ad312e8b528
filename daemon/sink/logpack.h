/* Compresses rotated logs, a slice at a time, so that the writer's thread can do it between writes.
 *
 * hpcd-TIME.jsonl is copied to a hidden file, which is synced and named hpcd-TIME.jsonl.zst before
 * the original goes. After a crash at any point the original is whole or the copy is, and an
 * original that is still there is done again. Between files it holds no memory. */
#pragma once

#include <limits.h>

#include "daemon/sink/logdir.h"
#include "util/zstd/zstd.h"

/* All zeros to begin with. */
struct logpack {
    bool busy;               /* there may be files to do */
    char name[NAME_MAX + 1]; /* the one last begun. It works from the newest to the oldest */
    bool again;              /* a file has been rotated since it began on the newest */
    int failure;             /* the last that was reported */

    struct packer *packer; /* NULL between files, and then the rest means nothing */
    int directory;
    int from;
    int to;
    size_t slices;
    struct buffer plain;
    struct buffer packed;
};

/* A file has been rotated. */
void logpack_wake(struct logpack *pack);
/* Does about that many bytes. A file that fails is reported, and left until the next waking. */
void logpack_step(struct logpack *pack, const struct logdir *dir, size_t bytes);
/* Gives up the file in hand, and the rest. */
void logpack_stop(struct logpack *pack);
