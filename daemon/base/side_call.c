#include "daemon/base/side_call.h"

#include <semaphore.h>

#include "daemon/base/worker.h"
#include "util/clock.h"

#define UNDER_WAY_MAX 128

struct side_call {
    _Atomic unsigned n_owners;
    _Atomic unsigned *n_under_way;
    void (*function)(void *argument);
    void *argument;
    void (*release)(void *argument);
    sem_t returned;
};

void side_call_free(struct side_call *call)
{
    if (!call || --call->n_owners > 0)
        return;
    call->release(call->argument);
    sem_destroy(&call->returned);
    free(call);
}

static void *run(void *data)
{
    struct side_call *call = data;
    call->function(call->argument);
    --*call->n_under_way;
    sem_post(&call->returned);
    side_call_free(call);
    return NULL;
}

struct side_call *side_call_start(const struct user *user, void (*function)(void *argument),
                                  void *argument, void (*release)(void *argument))
{
    static _Atomic unsigned n_under_way[2];
    struct side_call *call = malloc(sizeof(*call));
    *call =
        (struct side_call){2, &n_under_way[user->admin], function, argument, .release = release};
    sem_init(&call->returned, 0, 0);
    pthread_t thread;
    if (++*call->n_under_way <= UNDER_WAY_MAX &&
        thread_start(&thread, "hpcd-proc", run, call) == 0) {
        pthread_detach(thread);
        return call;
    }
    --*call->n_under_way;
    call->n_owners = 1;
    side_call_free(call);
    return NULL;
}

void *side_call_wait(struct side_call *call, uint64_t patience_ns)
{
    struct timespec deadline = timespec_from_ns(patience_ns > 0 ? monotonic_ns() + patience_ns : 0);
    if (!call || sem_clockwait(&call->returned, CLOCK_MONOTONIC, &deadline) < 0)
        return NULL;
    sem_post(&call->returned);
    return call->argument;
}
