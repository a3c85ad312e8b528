#include "daemon/base/worker.h"

#include <sys/eventfd.h>

#define STACK_SIZE ((size_t)1 << 20)
#define NOBODY ((uid_t)-1)

TAILQ_HEAD(task_queue, task);

struct worker {
    pthread_t thread;
    bool started;
    size_t outstanding; /* the loop's own */
    int wake_fd;
    sd_event_source *wake;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    struct task_queue waiting; /* by round, in each of which a user has one task */
    uint64_t round;            /* of the last to be started */
    struct task_queue finished;
    bool stopping;
};

int thread_start(pthread_t *thread, const char *name, void *(*function)(void *), void *argument)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int r = pthread_create(thread, &attributes, function, argument);
    pthread_attr_destroy(&attributes);
    if (r == 0)
        pthread_setname_np(*thread, name);
    return -r;
}

void task_free(struct task *task)
{
    free(task);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    pthread_mutex_lock(&worker->lock);
    while (!worker->stopping) {
        struct task *task = TAILQ_FIRST(&worker->waiting);
        if (!task) {
            pthread_cond_wait(&worker->changed, &worker->lock);
            continue;
        }
        TAILQ_REMOVE(&worker->waiting, task, link);
        worker->round = task->round;
        pthread_mutex_unlock(&worker->lock);
        if (task->run)
            task->run(task);
        pthread_mutex_lock(&worker->lock);
        TAILQ_INSERT_TAIL(&worker->finished, task, link);
        eventfd_write(worker->wake_fd, 1);
    }
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

/* One task a turn of the loop, so that a backlog of them delays no tick. */
static int on_finished(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *data)
{
    struct worker *worker = data;
    eventfd_t one;
    if (eventfd_read(fd, &one) < 0)
        return 0;
    pthread_mutex_lock(&worker->lock);
    struct task *task = TAILQ_FIRST(&worker->finished);
    TAILQ_REMOVE(&worker->finished, task, link);
    pthread_mutex_unlock(&worker->lock);
    worker->outstanding--;
    task->done(task);
    return 0;
}

int worker_new(sd_event *loop, const char *name, int priority, struct worker **result)
{
    struct worker *worker = malloc(sizeof(*worker));
    *worker = (struct worker){
        .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .waiting = TAILQ_HEAD_INITIALIZER(worker->waiting),
        .finished = TAILQ_HEAD_INITIALIZER(worker->finished),
    };
    int r = worker->wake_fd < 0 ? negative_errno() : 0;
    if (r >= 0)
        r = sd_event_add_io(loop, &worker->wake, worker->wake_fd, EPOLLIN, on_finished, worker);
    if (r >= 0)
        r = sd_event_source_set_priority(worker->wake, priority);
    if (r >= 0)
        r = thread_start(&worker->thread, name, work, worker);
    if (r < 0) {
        worker_free(worker);
        return r;
    }
    worker->started = true;
    *result = worker;
    return 0;
}

void worker_free(struct worker *worker)
{
    if (!worker)
        return;
    if (worker->started) {
        pthread_mutex_lock(&worker->lock);
        worker->stopping = true;
        pthread_cond_signal(&worker->changed);
        pthread_mutex_unlock(&worker->lock);
        pthread_join(worker->thread, NULL);
    }
    sd_event_source_disable_unref(worker->wake);
    fd_close(&worker->wake_fd);
    free(worker);
}

/* Returns the task that it is to follow, or NULL. */
static struct task *take_place(struct worker *worker, struct task *task)
{
    struct task *other = TAILQ_LAST(&worker->waiting, task_queue);
    if (task->uid == NOBODY) {
        task->round = other ? other->round : worker->round;
        return other;
    }
    while (other && other->uid != task->uid)
        other = TAILQ_PREV(other, task_queue, link);
    task->round = (other ? other->round : worker->round) + 1;
    other = TAILQ_LAST(&worker->waiting, task_queue);
    while (other && other->round > task->round)
        other = TAILQ_PREV(other, task_queue, link);
    return other;
}

void worker_submit_for(struct worker *worker, struct task *task, uid_t uid)
{
    worker->outstanding++;
    task->uid = uid;
    pthread_mutex_lock(&worker->lock);
    struct task *before = take_place(worker, task);
    if (before)
        TAILQ_INSERT_AFTER(&worker->waiting, before, task, link);
    else
        TAILQ_INSERT_HEAD(&worker->waiting, task, link);
    pthread_mutex_unlock(&worker->lock);
    pthread_cond_signal(&worker->changed);
}

void worker_submit(struct worker *worker, struct task *task)
{
    worker_submit_for(worker, task, NOBODY);
}

bool worker_busy(const struct worker *worker)
{
    return worker && worker->outstanding > 0;
}
