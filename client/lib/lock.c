#include "client/lib/lock.h"

#include <jansson.h>
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void take(void)
{
    pthread_mutex_lock(&lock);
}

static void release(void)
{
    pthread_mutex_unlock(&lock);
}

/* Before any other fork handler of ours is set, which makes this lock the last that a fork takes.
 */
__attribute__((constructor(101))) static void prepare_for_forks(void)
{
    pthread_atfork(take, release, release);
    /* Left to its first use, a child could wait for ever for another thread to finish this. */
    json_object_seed(0);
}

int library_lock(void)
{
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    take();
    return state;
}

void library_unlock(int cancel_state)
{
    release();
    pthread_setcancelstate(cancel_state, NULL);
}
