#include "client/lib/lock.h"

#include <jansson.h>
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Held by whoever is next. A mutex is not fair, so a thread that takes the lock again and again
 * could else keep a fork waiting without end. */
static pthread_mutex_t next = PTHREAD_MUTEX_INITIALIZER;

static void take_both(void)
{
    pthread_mutex_lock(&next);
    pthread_mutex_lock(&lock);
}

static void release_both(void)
{
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&next);
}

/* Before any other fork handler of ours is set, which makes this lock the last that a fork takes.
 */
__attribute__((constructor(101))) static void prepare_for_forks(void)
{
    pthread_atfork(take_both, release_both, release_both);
    /* Left to its first use, a child could wait for ever for another thread to finish this. */
    json_object_seed(0);
}

int library_lock(void)
{
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    take_both();
    pthread_mutex_unlock(&next);
    return state;
}

void library_unlock(int cancel_state)
{
    pthread_mutex_unlock(&lock);
    pthread_setcancelstate(cancel_state, NULL);
}
