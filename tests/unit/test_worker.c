#include <semaphore.h>

#include "daemon/base/worker.h"
#include "tests/unit/unit.h"

struct queue {
    sem_t started;
    sem_t go;
    char order[32];
};

struct chore {
    struct task task;
    struct queue *queue;
    char name;
};

static void run(struct task *task)
{
    struct chore *chore = CONTAINER_OF(task, struct chore, task);
    if (chore->queue->order[0] == '\0') {
        sem_post(&chore->queue->started);
        sem_wait(&chore->queue->go);
    }
    chore->queue->order[strlen(chore->queue->order)] = chore->name;
}

static void done(UNUSED struct task *task)
{
}

/* A letter is a user's task, and a dot is nobody's. The first runs while the rest are submitted. */
static void assert_order(const char *submitted, const char *expected)
{
    sd_event *loop;
    struct worker *worker;
    struct queue queue = {0};
    struct chore chores[sizeof(queue.order)];
    assert_true(sd_event_new(&loop) >= 0);
    assert_int_equal(worker_new(loop, "test", 0, &worker), 0);
    sem_init(&queue.started, 0, 0);
    sem_init(&queue.go, 0, 0);
    for (size_t i = 0; submitted[i]; i++) {
        chores[i] = (struct chore){{.run = run, .done = done}, &queue, submitted[i]};
        if (submitted[i] == '.')
            worker_submit(worker, &chores[i].task);
        else
            worker_submit_for(worker, &chores[i].task, (uid_t)submitted[i]);
        if (i == 0)
            sem_wait(&queue.started);
    }
    sem_post(&queue.go);
    while (worker_busy(worker))
        assert_true(sd_event_run(loop, UINT64_MAX) >= 0);
    worker_free(worker);
    sd_event_unref(loop);
    assert_string_equal(queue.order, expected);
}

TEST(users_take_turns)
{
    assert_order("aaaaaab", "aabaaaa");
    assert_order("aaaaabbbc", "aabcababa");
}

TEST(a_task_of_nobody_comes_after_all_that_were_there)
{
    assert_order("aaab.", "aaba.");
    assert_order("a.b.c", "a.b.c");
    assert_order("aaa.b", "aaba.");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(users_take_turns),
        cmocka_unit_test(a_task_of_nobody_comes_after_all_that_were_there),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
