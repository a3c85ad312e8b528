/* A child process for work on what a user's program holds, which may be made to break the code
 * that parses it. The child has no terminal and no file but a socket to its parent, and gives up
 * root before it parses anything. What it answers is untrusted. */
#pragma once

#include <sys/types.h>

#include "util/macro.h"

#define SANDBOX_NOBODY 65534
/* For each read or write. */
#define SANDBOX_TIMEOUT_S 60

/* All zeros is one that is not running. */
struct sandbox {
    pid_t pid;
    int fd;
};

/* `file` is an open descriptor, or a negative errno: -ENODEV for one that is not regular. */
typedef void sandbox_work(int socket, int file, const char *path);

/* The child may parse the regular file at `path`, which may be NULL. Root opens that with the
 * rights of `reader`. A child that cannot give up root ends without doing the work. */
int sandbox_start(struct sandbox *sandbox, sandbox_work *work, const char *path, uid_t reader);
void sandbox_stop(struct sandbox *sandbox);

/* For either end of the socket. False unless all of it went or came. */
bool sandbox_send(int socket, const void *data, size_t size);
bool sandbox_receive(int socket, void *data, size_t size);
