#include "record/lines.h"

#define CHUNK ((size_t)128 << 10)
#define MAGIC_SIZE 4

static int read_chunk(struct lines *lines, struct buffer *into)
{
    char *room = buffer_reserve(into, CHUNK);
    int r = !room ? -ENOMEM : lines->before_read ? lines->before_read(lines->context) : 0;
    if (r < 0)
        return r;
    ssize_t n = TEMP_FAILURE_RETRY(read(lines->fd, room, CHUNK));
    if (n < 0)
        return negative_errno();
    into->size += (size_t)n;
    lines->position += (size_t)n;
    return n > 0;
}

static int unpack_chunk(struct lines *lines)
{
    struct unpacking *step = &lines->step;
    for (;;) {
        step->out = buffer_reserve(&lines->text, CHUNK);
        step->out_size = CHUNK;
        if (!step->mid_frame)
            lines->frame = lines->position - step->in_size;
        int r = step->out ? unpacker_run(lines->unpacker, step) : -ENOMEM;
        lines->fault = step->fault;
        if (r < 0)
            return r;
        lines->text.size += step->out_size;
        if (step->out_size > 0)
            return 1;
        if (step->in_size > 0)
            continue;
        buffer_clear(&lines->packed);
        r = read_chunk(lines, &lines->packed);
        if (r == 0 && step->mid_frame) {
            lines->fault = "it is cut short";
            return -EBADMSG;
        }
        if (r <= 0)
            return r;
        step->in = lines->packed.data;
        step->in_size = lines->packed.size;
    }
}

/* A frame, or the skippable one that pzstd starts with. */
static bool is_zstd(const char *magic)
{
    return memcmp(magic, "\x28\xb5\x2f\xfd", MAGIC_SIZE) == 0 ||
           ((*magic & 0xf0) == 0x50 && memcmp(magic + 1, "\x2a\x4d\x18", MAGIC_SIZE - 1) == 0);
}

static int sniff(struct lines *lines)
{
    int r = 1;
    while (r > 0 && lines->text.size < MAGIC_SIZE)
        r = read_chunk(lines, &lines->text);
    lines->sniffed = true;
    if (r <= 0 || !is_zstd(lines->text.data))
        return r;
    lines->packed = lines->text;
    lines->text = (struct buffer){0};
    lines->step = (struct unpacking){.in = lines->packed.data, .in_size = lines->packed.size};
    return unpacker_new(&lines->unpacker) ?: unpack_chunk(lines);
}

int lines_next(struct lines *lines, struct line_view *line)
{
    struct buffer *text = &lines->text;
    *line = (struct line_view){0};
    for (;;) {
        size_t left = text->size - lines->searched;
        char *end = left > 0 ? memchr(text->data + lines->searched, '\n', left) : NULL;
        if (!end && lines->ended) {
            if (lines->start == text->size && !line->too_long)
                return lines->failure;
            buffer_add_text(text, "\n");
            if (text->failed)
                return -ENOMEM;
            line->unended = true;
            continue;
        }
        if (end) {
            line->text = text->data + lines->start;
            line->size = (size_t)(end - line->text);
            line->too_long |= line->size > LINE_SIZE_MAX;
            line->offset = lines->offset;
            lines->searched = lines->start += line->size + 1;
            lines->offset =
                lines->unpacker ? lines->frame : lines->position - (text->size - lines->start);
            lines->bytes += line->size + 1;
            return 1;
        }
        line->too_long |= text->size - lines->start > LINE_SIZE_MAX;
        buffer_consume(text, line->too_long ? text->size : lines->start);
        lines->start = 0;
        lines->searched = text->size;
        int r = !lines->sniffed   ? sniff(lines)
                : lines->unpacker ? unpack_chunk(lines)
                                  : read_chunk(lines, text);
        lines->ended = r <= 0;
        lines->failure = MIN(r, 0);
    }
}

int lines_seek(struct lines *lines, uint64_t offset)
{
    lines_free(lines);
    *lines = (struct lines){
        .fd = lines->fd,
        .before_read = lines->before_read,
        .context = lines->context,
        .bytes = lines->bytes,
        .offset = offset,
        .position = offset,
    };
    return lseek(lines->fd, (off_t)offset, SEEK_SET) < 0 ? negative_errno() : 0;
}

void lines_free(struct lines *lines)
{
    buffer_free(&lines->text);
    buffer_free(&lines->packed);
    unpacker_free(TAKE(lines->unpacker));
}
