/* Empties the memory of a user's program that has exited.
 *
 * A page that the daemon was the first to touch is charged to the daemon's cgroup for as long as
 * anybody holds the file, and the quota has been given back by then. Emptying waits for the file's
 * lock, which its holder can keep, so it is done on the users' thread. */
#include <fcntl.h>

#include "daemon/regions/programs.h"
#include "daemon/watch/watch.h"

struct cleanup {
    struct task task;
    int fd;
    struct user user;
    struct quota *quota;
    SLIST_ENTRY(cleanup) link;
};

static void empty(struct task *task)
{
    struct cleanup *cleanup = CONTAINER_OF(task, struct cleanup, task);
    fallocate(cleanup->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, REGION_MEMORY_SIZE);
    fd_close(&cleanup->fd);
}

static void release(struct task *task)
{
    struct cleanup *cleanup = CONTAINER_OF(task, struct cleanup, task);
    fd_close(&cleanup->fd);
    quota_remove_program(cleanup->quota, 0);
    free(cleanup);
}

void cleanup_add(struct cleanup_list *list, struct program *program)
{
    if (!program->quota)
        return;
    struct cleanup *cleanup = malloc(sizeof(*cleanup));
    quota_change_memory(program->quota, REGION_MEMORY, program->charged, 0);
    *cleanup = (struct cleanup){.task = {.run = empty, .done = release},
                                .fd = fd_take(&program->fd),
                                .user = program->user,
                                .quota = TAKE(program->quota)};
    SLIST_INSERT_HEAD(list, cleanup, link);
}

void cleanup_empty(struct cleanup_list *list, struct scheduler *scheduler)
{
    for (struct cleanup *cleanup; (cleanup = SLIST_FIRST(list));) {
        SLIST_REMOVE_HEAD(list, link);
        scheduler_submit(scheduler, &cleanup->user, &cleanup->task);
    }
}

void cleanup_drop(struct cleanup_list *list)
{
    for (struct cleanup *cleanup; (cleanup = SLIST_FIRST(list));) {
        SLIST_REMOVE_HEAD(list, link);
        release(&cleanup->task);
    }
}
