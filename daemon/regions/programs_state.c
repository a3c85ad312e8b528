/* The programs' memory in the descriptor store. All of it is in one entry, so that no number
 * of processes can fill the store. A new entry goes in before the old one comes out. */
#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/regions/programs.h"
#include "daemon/watch/watch.h"
#include "pmu/group.h"
#include "util/json_write.h"

/* Processes that come and go within this time cost systemd nothing. */
#define DELAY_US 100000

struct store_update {
    struct task task;
    struct programs *programs;
    struct fdstore_name name;
    struct fdstore_name old;
    struct buffer note;
    struct buffer fds;            /* copies */
    struct cleanup_list departed; /* that the old entry is the last to hold */
};

static void store(struct task *task)
{
    struct store_update *update = CONTAINER_OF(task, struct store_update, task);
    if (update->fds.size > 0)
        fdstore_add(&update->name, &update->note, &update->fds);
    if (*update->old.text)
        fdstore_remove(&update->old);
    group_close((int *)update->fds.data, update->fds.size / sizeof(int));
}

static void on_stored(struct task *task)
{
    struct store_update *update = CONTAINER_OF(task, struct store_update, task);
    struct programs *programs = update->programs;
    cleanup_empty(&update->departed, programs->watches->scheduler);
    buffer_free(&update->note);
    buffer_free(&update->fds);
    free(update);
    if (--programs->n_updates == 0 && programs->changed)
        programs_touch(programs);
}

static void add_program(struct store_update *update, const struct program *program)
{
    int copy = fcntl(program->fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return;
    json_write_value(&update->note, NULL,
                     json_pack("[o, o]", scope_save(program->scope), user_save(&program->user)));
    buffer_add(&update->fds, &copy, sizeof(copy));
}

static void submit(struct programs *programs)
{
    struct store_update *update = malloc(sizeof(*update));
    *update = (struct store_update){.task = {.run = store, .done = on_stored},
                                    .programs = programs,
                                    .name = fdstore_new_name(),
                                    .old = programs->stored,
                                    .departed = programs->departed};
    SLIST_INIT(&programs->departed);
    buffer_add_text(&update->note, "{\"programs\":[");
    const struct program *program;
    LIST_FOREACH(program, &programs->list, link)
        add_program(update, program);
    buffer_add_text(&update->note, "]}");
    programs->stored = update->fds.size > 0 ? update->name : (struct fdstore_name){0};
    programs->changed = false;
    programs->n_updates++;
    worker_submit(programs->watches->scheduler->closer, &update->task);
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
    if (!programs->timer && programs->n_updates == 0)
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
