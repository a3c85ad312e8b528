/* Zstandard streams. libzstd is optional: present.c has it, and absent.c refuses with -ENOTSUP. */
#pragma once

#include "util/buffer.h"

#define ZSTD_SUFFIX ".zst"

extern const bool zstd_available;

struct packer;

int packer_new(struct packer **result);
void packer_free(struct packer *packer);
/* Before anything is added, in place of the fastest. */
void packer_set_level(struct packer *packer, int level);
/* Appends what is ready to `out`. With `last`, that is everything, and a checksum; any more data
 * then begins another frame. */
int packer_add(struct packer *packer, const char *data, size_t size, bool last, struct buffer *out);

struct unpacker;

struct unpacking {
    const char *in; /* these two move past what is taken */
    size_t in_size;
    char *out;
    size_t out_size;   /* the room before the call, and what was made after it */
    bool mid_frame;    /* the input must not end here */
    const char *fault; /* with -EBADMSG */
};

int unpacker_new(struct unpacker **result);
void unpacker_free(struct unpacker *unpacker);
int unpacker_run(struct unpacker *unpacker, struct unpacking *step);
