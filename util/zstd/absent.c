/* zstd.h, in a build without libzstd. */
#include "util/zstd/zstd.h"

const bool zstd_available = false;

int packer_new(UNUSED struct packer **result)
{
    return -ENOTSUP;
}

void packer_free(UNUSED struct packer *packer)
{
}

void packer_set_level(UNUSED struct packer *packer, UNUSED int level)
{
}

int packer_add(UNUSED struct packer *packer, UNUSED const char *data, UNUSED size_t size,
               UNUSED bool last, UNUSED struct buffer *out)
{
    return -ENOTSUP;
}

int unpacker_new(UNUSED struct unpacker **result)
{
    return -ENOTSUP;
}

void unpacker_free(UNUSED struct unpacker *unpacker)
{
}

int unpacker_run(UNUSED struct unpacker *unpacker, UNUSED struct unpacking *step)
{
    return -ENOTSUP;
}
