/* The lines of a file or pipe, which may be compressed with zstd. Its first bytes tell. */
#pragma once

#include "util/zstd/zstd.h"

#define LINE_SIZE_MAX ((size_t)16 << 20)

/* Set `fd`, which stays the caller's, and zero the rest. */
struct lines {
    int fd;
    /* Optional: called before each read of `fd`. A negative result ends the reading. */
    int (*before_read)(void *context);
    void *context;
    const char *fault; /* after -EBADMSG, what is wrong with the compressed data */

    uint64_t bytes;  /* of the lines so far */
    uint64_t offset; /* that the next line will have */

    uint64_t position; /* in the file */
    uint64_t frame;    /* where the one that gave the latest text begins */
    struct buffer text;
    size_t start;    /* of the next line */
    size_t searched; /* no newline is before this */
    bool sniffed;
    bool ended;
    int failure; /* to be given once the text is used up */
    struct unpacker *unpacker;
    struct buffer packed;
    struct unpacking step;
};

struct line_view {
    const char *text; /* valid until the next call. text[size] is always a newline */
    size_t size;
    /* In the file: of the line, or of a compressed frame that begins no later. Such a frame may
     * begin in the middle of another line. */
    uint64_t offset;
    bool unended;  /* the input ended where that newline should have been */
    bool too_long; /* and so the text is not all there */
};

/* Returns 1, or 0 at the end. -ENOTSUP is for compressed data in a build without libzstd. */
int lines_next(struct lines *lines, struct line_view *line);
/* Goes on from the offset of a line. */
int lines_seek(struct lines *lines, uint64_t offset);
void lines_free(struct lines *lines);
