/* Work on the archive's file system, in a process of its own, which may hang or take a user's
 * identity. It has none of its parent's descriptors. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "util/error.h"

/* Memory that the two share. */
struct child_news {
    _Atomic uint64_t alive_ns; /* when it last got on with its work */
    int result;
    struct error error;
    /* For the work to fill in, as its header says. */
    bool only_this;
    uint64_t n_seen, n_removed;
    char mount[PATH_MAX];
};

/* All zeros is none. */
struct child {
    pid_t pid;
    int fd; /* readable once it has ended */
    uint64_t patience_ns;
    bool abandoned; /* it has been killed, and has yet to die */
    struct child_news *news;
};

/* Returns a negative errno, with the news' error filled in. */
typedef int child_work(const void *context, struct child_news *news);

/* It is killed if it calls child_beat() less often than `patience_ns`. */
int child_start(struct child *child, child_work *work, const void *context, uint64_t patience_ns,
                struct error *error);
void child_beat(struct child_news *news);

/* Never waits. It is true once for each child, when that has ended or is given up, and then copies
 * its news. The result of one that is given up is -ETIMEDOUT. `pid` is 0 once it is gone. */
bool child_check(struct child *child, struct child_news *news);
/* Waits for that. It beats `own` meanwhile, unless that is NULL. */
void child_wait(struct child *child, struct child_news *news, struct child_news *own);
/* When it will be given up, unless it beats. UINT64_MAX if there is none to wait for. */
uint64_t child_deadline(const struct child *child);
/* Kills it if need be, and does not wait. */
void child_free(struct child *child);

/* For poll(). */
int milliseconds_until(uint64_t deadline_ns);
