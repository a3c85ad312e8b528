/* zstd.h, through libzstd. */
#include <zstd.h>

#include "util/zstd/zstd.h"

/* Records repeat within a few kilobytes, so a higher level costs memory and gains little. */
#define LEVEL 1

const bool zstd_available = true;

int packer_new(struct packer **result)
{
    ZSTD_CCtx *context = ZSTD_createCCtx();
    if (!context)
        return -ENOMEM;
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, LEVEL);
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    *result = (struct packer *)context;
    return 0;
}

void packer_free(struct packer *packer)
{
    ZSTD_freeCCtx((ZSTD_CCtx *)packer);
}

void packer_set_level(struct packer *packer, int level)
{
    ZSTD_CCtx_setParameter((ZSTD_CCtx *)packer, ZSTD_c_compressionLevel, level);
}

int packer_add(struct packer *packer, const char *data, size_t size, bool last, struct buffer *out)
{
    ZSTD_inBuffer in = {data, size, 0};
    for (;;) {
        ZSTD_outBuffer room = {buffer_reserve(out, ZSTD_BLOCKSIZE_MAX), ZSTD_BLOCKSIZE_MAX, 0};
        if (!room.dst)
            return -ENOMEM;
        size_t left = ZSTD_compressStream2((ZSTD_CCtx *)packer, &room, &in,
                                           last ? ZSTD_e_end : ZSTD_e_continue);
        if (ZSTD_isError(left))
            return -ENOMEM; /* nothing else can go wrong with these settings */
        out->size += room.pos;
        if (last ? left == 0 : in.pos == in.size)
            return 0;
    }
}

int unpacker_new(struct unpacker **result)
{
    *result = (struct unpacker *)ZSTD_createDCtx();
    return *result ? 0 : -ENOMEM;
}

void unpacker_free(struct unpacker *unpacker)
{
    ZSTD_freeDCtx((ZSTD_DCtx *)unpacker);
}

int unpacker_run(struct unpacker *unpacker, struct unpacking *step)
{
    /* A call that fails does not say what it made. So it is given no more than one block to
     * spoil: it first hands over what it holds, and then takes a little input at a time. */
    ZSTD_inBuffer in = {step->in, 0, 0};
    ZSTD_outBuffer out = {step->out, step->out_size, 0};
    size_t wanted = step->mid_frame ? ZSTD_decompressStream((ZSTD_DCtx *)unpacker, &out, &in) : 1;
    if (!ZSTD_isError(wanted) && out.pos == 0 && step->in_size > 0) {
        in.size = MIN(step->in_size, MAX(wanted, 1));
        wanted = ZSTD_decompressStream((ZSTD_DCtx *)unpacker, &out, &in);
    }
    if (ZSTD_isError(wanted)) {
        step->fault = ZSTD_getErrorName(wanted);
        return -EBADMSG;
    }
    if (in.pos > 0 || out.pos > 0)
        step->mid_frame = wanted > 0;
    step->in += in.pos;
    step->in_size -= in.pos;
    step->out_size = out.pos;
    return 0;
}
