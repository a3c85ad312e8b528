/* What is behind hpcd.h's control calls. hpcctl makes its requests through those too, and reaches
 * in here only for a private daemon, and to follow a stream without copying each record. */
#pragma once

#include <pthread.h>

#include "client/lib/client.h"
#include "client/lib/hpcd.h"

struct hpcd_client {
    struct client link;
    pid_t pid; /* that connected */
    pthread_mutex_t lock;
    struct buffer records; /* that have come and not been taken; each ends with a 0 */
    size_t taken;          /* bytes at its start */
    /* Made when first needed: an epoll of the socket, and of an eventfd that is set while whole
     * messages wait in memory. */
    int poller, waiting;
    bool is_waiting;
};

/* Takes a connected socket, even on failure. */
int control_adopt(int fd, uint64_t timeout_ns, struct hpcd_client **result);
