/* Empties the memory of a user's program that has exited.
 *
 * A page that the daemon was the first to touch is charged to the daemon's cgroup for as long as
 * anybody holds the file, and the quota has been given back by then. Emptying waits for the file's
 * lock, which its holder can keep, so it is done on the users' thread. */
#include <fcntl.h>

#include "daemon/regions/programs.h"
#include "daemon/watch/watch.h"

struct remains {
    struct task task;
    int fd;
    struct user user;
    struct account *account;
    LIST_ENTRY(remains) link;
};

static void empty(struct task *task)
{
    struct remains *remains = CONTAINER_OF(task, struct remains, task);
    fallocate(remains->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, REGION_MEMORY_SIZE);
    fd_close(&remains->fd);
}

static void release(struct task *task)
{
    struct remains *remains = CONTAINER_OF(task, struct remains, task);
    fd_close(&remains->fd);
    account_remove_program(remains->account, 0);
    free(remains);
}

void remains_add(struct remains_list *list, struct program *program)
{
    struct remains *remains = program->account ? malloc(sizeof(*remains)) : NULL;
    if (!remains)
        return;
    account_change_region_memory(program->account, program->charged, 0);
    *remains = (struct remains){.task = {.run = empty, .done = release},
                                .fd = fd_take(&program->fd),
                                .user = program->user,
                                .account = TAKE(program->account)};
    LIST_INSERT_HEAD(list, remains, link);
}

void remains_move(struct remains_list *to, struct remains_list *from)
{
    for (struct remains *remains; (remains = LIST_FIRST(from));) {
        LIST_REMOVE(remains, link);
        LIST_INSERT_HEAD(to, remains, link);
    }
}

void remains_empty(struct remains_list *list, struct scheduler *scheduler)
{
    struct remains *remains;
    LIST_FOREACH_SAFE(remains, list, link)
        scheduler_submit(scheduler, &remains->user, &remains->task);
    LIST_INIT(list);
}

void remains_drop(struct remains_list *list)
{
    struct remains *remains;
    LIST_FOREACH_SAFE(remains, list, link)
        release(&remains->task);
    LIST_INIT(list);
}
