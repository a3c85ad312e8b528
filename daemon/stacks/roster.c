#include "daemon/stacks/roster.h"

#include <search.h>
#include <stdio.h>

/* With the tree's node and the allocator's headers. */
#define DENIZEN_SIZE (sizeof(struct denizen) + 48)

static int compare(const void *a, const void *b)
{
    pid_t x = ((const struct denizen *)a)->tid, y = ((const struct denizen *)b)->tid;
    return (x > y) - (x < y);
}

void roster_init(struct roster *roster)
{
    *roster = (struct roster){.generation = 1};
    TAILQ_INIT(&roster->living);
    TAILQ_INIT(&roster->exited);
}

static size_t mapping_size(const char *path)
{
    return sizeof(struct mapping) + strlen(path) + 1;
}

/* Returns the bytes that this frees. */
static size_t mapping_unref(struct mapping *mapping)
{
    size_t size = sizeof(struct mapping *);
    if (--mapping->references > 0)
        return size;
    size += mapping_size(mapping->path);
    free(mapping);
    return size;
}

static size_t drop_maps(struct denizen *process)
{
    size_t size = 0;
    while (process->n_maps > 0)
        size += mapping_unref(process->maps[--process->n_maps]);
    free(TAKE(process->maps));
    return size;
}

static void denizen_free(void *task)
{
    drop_maps(task);
    free(task);
}

void roster_clear(struct roster *roster)
{
    tdestroy(roster->tree, denizen_free);
    roster_init(roster);
}

struct denizen *roster_find(const struct roster *roster, pid_t tid)
{
    struct denizen **found = tfind(&(struct denizen){.tid = tid}, &roster->tree, compare);
    return found ? *found : NULL;
}

static void set_leaving(struct roster *roster, struct denizen *task, bool leaving)
{
    if (leaving && !task->leaving)
        TAILQ_INSERT_TAIL(&roster->exited, task, exit_link);
    if (!leaving && task->leaving)
        TAILQ_REMOVE(&roster->exited, task, exit_link);
    task->leaving = leaving;
}

static void remove_task(struct roster *roster, struct denizen *task)
{
    struct denizen *leader = task->pid != task->tid ? roster_find(roster, task->pid) : NULL;
    if (leader && leader->n_threads > 0 && --leader->n_threads == 0 && leader->exited_ns)
        set_leaving(roster, leader, true);
    set_leaving(roster, task, false);
    if (!task->exited_ns)
        TAILQ_REMOVE(&roster->living, task, link);
    roster->bytes -= drop_maps(task) + DENIZEN_SIZE;
    tdelete(task, &roster->tree, compare);
    free(task);
}

static struct denizen *add(struct roster *roster, pid_t pid, pid_t tid, struct denizen *leader)
{
    struct denizen *task = roster_find(roster, tid);
    if (task && task->pid == pid)
        return task;
    if (task)
        remove_task(roster, task);
    task = malloc(sizeof(*task));
    if (!task)
        return NULL;
    *task = (struct denizen){.pid = pid, .tid = tid};
    if (!tsearch(task, &roster->tree, compare)) {
        free(task);
        return NULL;
    }
    if (leader)
        leader->n_threads++;
    TAILQ_INSERT_TAIL(&roster->living, task, link);
    roster->bytes += DENIZEN_SIZE;
    return task;
}

struct denizen *roster_add(struct roster *roster, pid_t pid, pid_t tid)
{
    struct denizen *leader = add(roster, pid, pid, NULL);
    return leader && tid != pid ? add(roster, pid, tid, leader) : leader;
}

struct denizen *roster_add_new(struct roster *roster, pid_t pid, pid_t tid)
{
    struct denizen *task = roster_add(roster, pid, tid);
    if (!task)
        return NULL;
    set_leaving(roster, task, false);
    if (task->exited_ns)
        TAILQ_INSERT_TAIL(&roster->living, task, link);
    task->exited_ns = task->named_in = 0;
    task->has_name = false;
    return task;
}

void denizen_rename(struct denizen *task, const char *comm)
{
    snprintf(task->comm, sizeof(task->comm), "%s", comm);
    task->has_name = true;
    task->named_in = 0;
}

void roster_exit(struct roster *roster, struct denizen *task, uint64_t time_ns)
{
    if (!task->exited_ns)
        TAILQ_REMOVE(&roster->living, task, link);
    task->exited_ns = MAX(time_ns, 1);
    set_leaving(roster, task, true);
}

void roster_expire(struct roster *roster, uint64_t before_ns)
{
    for (struct denizen *task;
         (task = TAILQ_FIRST(&roster->exited)) && task->exited_ns < before_ns;) {
        set_leaving(roster, task, false);
        if (task->n_threads == 0)
            remove_task(roster, task);
    }
}

void roster_clear_maps(struct roster *roster, struct denizen *process)
{
    roster->bytes -= drop_maps(process);
    process->maps_whole = true;
    process->mapped_in = 0;
    process->surveyed_in = roster->generation;
}

void roster_copy_maps(struct roster *roster, struct denizen *child, const struct denizen *parent)
{
    roster_clear_maps(roster, child);
    child->maps = parent ? array_new(parent->n_maps, sizeof(struct mapping *)) : NULL;
    child->maps_whole = child->maps && parent->maps_whole;
    child->surveyed_in = child->maps_whole ? parent->surveyed_in : 0;
    for (size_t i = 0; child->maps && i < parent->n_maps; i++) {
        parent->maps[i]->references++;
        child->maps[child->n_maps++] = parent->maps[i];
        roster->bytes += sizeof(struct mapping *);
    }
}

static unsigned encoded_size(const char *path)
{
    unsigned size = 0;
    for (const unsigned char *c = (const unsigned char *)path; *c; c++)
        size += *c < ' ' ? 6 : *c > '~' || *c == '"' || *c == '\\' ? 3 : 1;
    return size;
}

void roster_map(struct roster *roster, struct denizen *process, const struct mapped *map,
                const char *path)
{
    /* The kernel does not say when something is unmapped, but it shows when it is replaced. */
    unsigned path_size = encoded_size(path);
    size_t kept = 0, paths_size = path_size;
    for (size_t i = 0; i < process->n_maps; i++) {
        struct mapping *old = process->maps[i];
        if (old->map.start >= map->start && old->map.end <= map->end) {
            roster->bytes -= mapping_unref(old);
        } else {
            process->maps[kept++] = old;
            paths_size += old->path_size;
        }
    }
    process->n_maps = kept;

    struct mapping **maps = kept < PROCESS_MAPS_MAX && paths_size <= PROCESS_PATHS_SIZE_MAX
                                ? reallocarray(process->maps, kept + 1, sizeof(struct mapping *))
                                : NULL;
    process->maps = maps ?: process->maps;
    struct mapping *mapping = maps ? malloc(mapping_size(path)) : NULL;
    if (!mapping) {
        process->maps_whole = false;
        return;
    }
    *mapping = (struct mapping){1, path_size, *map};
    memcpy(mapping->path, path, strlen(path) + 1);
    maps[process->n_maps++] = mapping;
    roster->bytes += mapping_size(path) + sizeof(struct mapping *);
}
