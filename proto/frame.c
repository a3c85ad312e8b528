#include "proto/frame.h"

#include <ctype.h>
#include <sys/socket.h>

#include "util/file.h"

void frame_reader_free(struct frame_reader *reader)
{
    buffer_free(&reader->input);
}

int frame_receive(struct frame_reader *reader, int fd)
{
    buffer_consume(&reader->input, reader->start);
    reader->start = 0;

    int r = fd_receive(fd, &reader->input, reader->fds, 0);
    reader->ended = r == 0 || (r < 0 && reader->ended);
    return r;
}

static bool is_blank(const char *line, size_t size)
{
    while (size > 0 && isspace((unsigned char)line[size - 1]))
        size--;
    return size == 0;
}

int frame_next(struct frame_reader *reader, const char **line, size_t *size)
{
    while (reader->start < reader->input.size) {
        const char *first = reader->input.data + reader->start;
        size_t available = reader->input.size - reader->start;
        const char *newline = memchr(first + reader->scanned, '\n', available - reader->scanned);
        size_t length = newline ? (size_t)(newline - first) : available;
        bool reported = reader->skipping, oversized = reported || length > reader->limit;
        if (!newline && !oversized && !reader->ended) {
            reader->scanned = available;
            return 0;
        }

        reader->start += length + (newline != NULL);
        reader->scanned = 0;
        reader->skipping = oversized && !newline;
        if (oversized && !reported)
            return -EMSGSIZE;
        if (!oversized && !is_blank(first, length)) {
            *line = first;
            *size = length;
            return 1;
        }
    }
    return 0;
}

int frame_address(const char *path, struct sockaddr_un *address)
{
    if (strlen(path) >= sizeof(address->sun_path))
        return -ENAMETOOLONG;
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path, path, strlen(path) + 1);
    return 0;
}

int frame_abstract_address(const char *name, struct sockaddr_un *address)
{
    if (strlen(name) + 1 >= sizeof(address->sun_path))
        return -ENAMETOOLONG;
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path + 1, name, strlen(name));
    return 0;
}
