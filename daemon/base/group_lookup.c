#include "daemon/base/group_lookup.h"

#include <grp.h>
#include <pthread.h>
#include <signal.h>

#include "daemon/base/journal.h"
#include "util/clock.h"

#define FIRST_ANSWER_S 2
#define RETRY_MAX_S 30

struct group_lookup {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool running;
    _Atomic gid_t *gid; /* NULL once its owner has let go; the later of the two frees it */
    int result;         /* -ETIMEDOUT before the first answer */
    bool overdue;       /* its owner has been told that it failed */
    char name[];
};

static int find(const char *name, gid_t *gid)
{
    size_t size = (size_t)4 << 20; /* the member list of a site's group can be long */
    AUTO_FREE char *strings = malloc(size);
    struct group entry, *found = NULL;
    int r = getgrnam_r(name, &entry, strings, size, &found);
    if (found)
        *gid = found->gr_gid;
    return found ? 0 : -(r ?: ENOENT);
}

static void wait_for_change(struct group_lookup *lookup, int seconds)
{
    struct timespec until = timespec_from_ns(monotonic_ns() + (uint64_t)seconds * NS_PER_S);
    pthread_cond_clockwait(&lookup->changed, &lookup->lock, CLOCK_MONOTONIC, &until);
}

static void unlock(struct group_lookup *lookup)
{
    bool unused = !lookup->running && !lookup->gid;
    pthread_mutex_unlock(&lookup->lock);
    if (unused)
        free(lookup);
}

static void *search(void *argument)
{
    struct group_lookup *lookup = argument;
    pthread_setname_np(pthread_self(), "hpcd-group");
    gid_t gid = 0;
    pthread_mutex_lock(&lookup->lock);
    for (int pause_s = 1; lookup->gid && lookup->result < 0;
         pause_s = MIN(2 * pause_s, RETRY_MAX_S)) {
        pthread_mutex_unlock(&lookup->lock);
        int r = find(lookup->name, &gid);
        pthread_mutex_lock(&lookup->lock);
        lookup->result = r;
        pthread_cond_signal(&lookup->changed);
        if (r < 0 && lookup->gid)
            wait_for_change(lookup, pause_s);
    }
    if (lookup->gid) {
        *lookup->gid = gid;
        if (lookup->overdue)
            journal_info("group '%s' has been found, and is number %u", lookup->name, gid);
    }
    lookup->running = false;
    unlock(lookup);
    return NULL;
}

/* The loop may not have blocked its signals yet. The stack is the usual large one, for the sake of
 * the modules that the C library loads. */
static int start_thread(struct group_lookup *lookup)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int r = pthread_create(&thread, NULL, search, lookup);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return -(r ?: pthread_detach(thread));
}

int group_lookup_start(const char *name, _Atomic gid_t *gid, struct group_lookup **result,
                       struct error *error)
{
    struct group_lookup *lookup = malloc(sizeof(*lookup) + strlen(name) + 1);
    *lookup = (struct group_lookup){.lock = PTHREAD_MUTEX_INITIALIZER,
                                    .changed = PTHREAD_COND_INITIALIZER,
                                    .gid = gid,
                                    .result = -ETIMEDOUT};
    memcpy(lookup->name, name, strlen(name) + 1);
    pthread_mutex_lock(&lookup->lock);
    int r = start_thread(lookup);
    if (r < 0) {
        lookup->gid = NULL;
        unlock(lookup);
        return error_system(error, r, "cannot start a thread");
    }
    lookup->running = true;
    wait_for_change(lookup, FIRST_ANSWER_S);
    r = lookup->result;
    lookup->overdue = r < 0;
    pthread_mutex_unlock(&lookup->lock);

    *result = lookup;
    if (r == 0)
        return 0;
    return error_set(error, ERROR_UNAVAILABLE,
                     "group '%.80s' is not known (%s), and nobody is an admin by it until it is; "
                     "create it, mend the directory service, or give the group's number",
                     name,
                     r == -ENOENT      ? "there is no such group"
                     : r == -ETIMEDOUT ? "the look-up has had no answer"
                                       : strerror(-r));
}

void group_lookup_free(struct group_lookup *lookup)
{
    if (!lookup)
        return;
    pthread_mutex_lock(&lookup->lock);
    lookup->gid = NULL;
    pthread_cond_signal(&lookup->changed);
    unlock(lookup);
}
