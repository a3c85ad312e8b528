/* The programs' memory in the descriptor store. All of it is in one store entry, so that no number
 * of processes can fill the store. A new store entry goes in before the old one comes out. */
#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/regions/programs.h"
#include "daemon/watch/watch.h"

/* Processes that come and go within this time cost systemd nothing. */
#define DELAY_US 100000

struct deposit {
    struct task task;
    struct programs *programs;
    struct fdstore_name name;
    struct fdstore_name old;
    struct buffer note;
    struct buffer fds;            /* copies */
    struct cleanup_list departed; /* that the old store entry is the last to hold */
};

static void store(struct task *task)
{
    struct deposit *deposit = CONTAINER_OF(task, struct deposit, task);
    if (deposit->fds.size > 0)
        fdstore_add(&deposit->name, &deposit->note, &deposit->fds);
    if (*deposit->old.text)
        fdstore_remove(&deposit->old);
    for (size_t i = 0; i < deposit->fds.size / sizeof(int); i++)
        close(((int *)deposit->fds.data)[i]);
}

static void on_stored(struct task *task)
{
    struct deposit *deposit = CONTAINER_OF(task, struct deposit, task);
    struct programs *programs = deposit->programs;
    cleanup_empty(&deposit->departed, programs->watches->scheduler);
    buffer_free(&deposit->note);
    buffer_free(&deposit->fds);
    free(deposit);
    if (--programs->deposits == 0 && programs->changed)
        programs_touch(programs);
}

static void add_program(struct deposit *deposit, const struct program *program)
{
    int copy =
        buffer_reserve(&deposit->fds, sizeof(int)) ? fcntl(program->fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (copy < 0)
        return;
    json_auto_t *item = json_pack("[o, o]", scope_save(program->scope), user_save(&program->user));
    buffer_add_text(&deposit->note, deposit->fds.size > 0 ? "," : "");
    json_add(&deposit->note, item);
    buffer_add(&deposit->fds, &copy, sizeof(copy));
}

static void submit(struct programs *programs)
{
    struct deposit *deposit = malloc(sizeof(*deposit));
    if (!deposit)
        return;
    *deposit = (struct deposit){.task = {.run = store, .done = on_stored},
                                .programs = programs,
                                .name = fdstore_new_name(),
                                .old = programs->stored};
    cleanup_move(&deposit->departed, &programs->departed);
    buffer_add_text(&deposit->note, "{\"programs\":[");
    const struct program *program;
    LIST_FOREACH(program, &programs->list, link)
        add_program(deposit, program);
    buffer_add_text(&deposit->note, "]}");
    programs->stored = deposit->fds.size > 0 ? deposit->name : (struct fdstore_name){0};
    programs->changed = false;
    programs->deposits++;
    worker_submit(programs->watches->scheduler->closer, &deposit->task);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct programs *programs = data;
    programs->timer = sd_event_source_disable_unref(programs->timer);
    submit(programs);
    return 0;
}

void programs_touch(struct programs *programs)
{
    if (!fdstore_available())
        cleanup_empty(&programs->departed, programs->watches->scheduler);
    if (programs->closed || !fdstore_available())
        return;
    programs->changed = true;
    if (!programs->timer && programs->deposits == 0)
        sd_event_add_time_relative(programs->watches->scheduler->scopes.loop, &programs->timer,
                                   CLOCK_MONOTONIC, DELAY_US, 1000, on_timer, programs);
}

void programs_close(struct programs *programs)
{
    programs->timer = sd_event_source_disable_unref(programs->timer);
    if (programs->changed)
        submit(programs);
    programs->closed = true;
}

bool programs_adopt(struct programs *programs, const struct fdstore_name *name, const json_t *note,
                    int *fds, size_t n)
{
    const json_t *items = json_object_get(note, "programs");
    bool first = !*programs->stored.text;
    for (size_t i = 0; i < MIN(n, json_array_size(items)); i++) {
        const json_t *item = json_array_get(items, i);
        struct stat status;
        if (fstat(fds[i], &status) < 0 || (!first && programs_find(programs, status.st_ino)))
            continue;
        AUTO_SCOPE struct scope *process =
            scope_restore(&programs->watches->scheduler->scopes, json_array_get(item, 0), true);
        struct user user = user_restore(json_array_get(item, 1));
        if (process && process->kind == SCOPE_PROCESS)
            programs_restore(programs, process, &user, &fds[i]);
    }
    if (first)
        programs->stored = *name;
    else
        programs_touch(programs);
    return first;
}
