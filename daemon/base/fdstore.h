/* Keeps descriptors open while the daemon is not running, in systemd's descriptor store.
 *
 * The store is slow with many descriptors, drops them silently when it is full, and can make a
 * restart fail. So a source's descriptors, with a note of what they are, are sent into a socket
 * that nobody reads, and only that socket is stored. The next daemon peeks: that copies the
 * descriptors out and leaves them in, so a crash at any moment loses nothing.
 *
 * Storing and removing talk to PID 1 and can block. Without systemd they do nothing. */
#pragma once

#include "util/buffer.h"

/* Short, because systemd passes all the names in one environment variable. */
struct fdstore_name {
    char text[13];
};

/* What is on its way to the store. */
struct fdstore_entry {
    struct fdstore_name name;
    struct buffer note;
    struct buffer fds;
};

/* Whether there is a systemd to store anything. */
bool fdstore_available(void);
struct fdstore_name fdstore_new_name(void);
/* How many descriptors systemd passed to this process, listening sockets included. */
int fdstore_count_passed(void);

/* `fds` holds ints. It replaces what was stored under that name. */
int fdstore_add(const struct fdstore_name *name, const struct buffer *note,
                const struct buffer *fds);
void fdstore_remove(const struct fdstore_name *name);

/* Takes a buffer of names. */
static inline void fdstore_remove_all(struct buffer *names)
{
    for (size_t at = 0; at < names->size; at += sizeof(struct fdstore_name))
        fdstore_remove((const struct fdstore_name *)(names->data + at));
    buffer_free(names);
}

/* `fds` is the visitor's to close: it sets those that it keeps to -1, and the rest are closed.
 * Returns whether the entry stays in the store. */
typedef bool fdstore_visitor(const struct fdstore_name *name, const char *note, int *fds, size_t n,
                             void *context);
/* Opens each entry that systemd passed to this process, but for the marked. Call it once. */
void fdstore_open_all(fdstore_visitor *visit, void *context);
/* Opens those whose names start with `mark`, a capital letter. fdstore_new_name() gives none. */
void fdstore_open_marked(char mark, fdstore_visitor *visit, void *context);
