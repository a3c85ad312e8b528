#include "daemon/stacks/task_cache.h"

#include <search.h>
#include <stdio.h>

/* With the tree's node and the allocator's headers. */
#define DENIZEN_SIZE (sizeof(struct denizen) + 48)

static int compare(const void *a, const void *b)
{
    pid_t x = ((const struct denizen *)a)->tid, y = ((const struct denizen *)b)->tid;
    return (x > y) - (x < y);
}

void task_cache_init(struct task_cache *task_cache)
{
    *task_cache = (struct task_cache){.generation = 1};
    TAILQ_INIT(&task_cache->living);
    TAILQ_INIT(&task_cache->exited);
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

void task_cache_clear(struct task_cache *task_cache)
{
    tdestroy(task_cache->tree, denizen_free);
    task_cache_init(task_cache);
}

struct denizen *task_cache_find(const struct task_cache *task_cache, pid_t tid)
{
    struct denizen **found = tfind(&(struct denizen){.tid = tid}, &task_cache->tree, compare);
    return found ? *found : NULL;
}

static void set_leaving(struct task_cache *task_cache, struct denizen *task, bool leaving)
{
    if (leaving && !task->leaving)
        TAILQ_INSERT_TAIL(&task_cache->exited, task, exit_link);
    if (!leaving && task->leaving)
        TAILQ_REMOVE(&task_cache->exited, task, exit_link);
    task->leaving = leaving;
}

static void remove_task(struct task_cache *task_cache, struct denizen *task)
{
    struct denizen *leader = task->pid != task->tid ? task_cache_find(task_cache, task->pid) : NULL;
    if (leader && leader->n_threads > 0 && --leader->n_threads == 0 && leader->exited_ns)
        set_leaving(task_cache, leader, true);
    set_leaving(task_cache, task, false);
    if (!task->exited_ns)
        TAILQ_REMOVE(&task_cache->living, task, link);
    task_cache->bytes -= drop_maps(task) + DENIZEN_SIZE;
    tdelete(task, &task_cache->tree, compare);
    free(task);
}

static struct denizen *add(struct task_cache *task_cache, pid_t pid, pid_t tid,
                           struct denizen *leader)
{
    struct denizen *task = task_cache_find(task_cache, tid);
    if (task && task->pid == pid)
        return task;
    if (task)
        remove_task(task_cache, task);
    task = malloc(sizeof(*task));
    if (!task)
        return NULL;
    *task = (struct denizen){.pid = pid, .tid = tid};
    if (!tsearch(task, &task_cache->tree, compare)) {
        free(task);
        return NULL;
    }
    if (leader)
        leader->n_threads++;
    TAILQ_INSERT_TAIL(&task_cache->living, task, link);
    task_cache->bytes += DENIZEN_SIZE;
    return task;
}

struct denizen *task_cache_add(struct task_cache *task_cache, pid_t pid, pid_t tid)
{
    struct denizen *leader = add(task_cache, pid, pid, NULL);
    return leader && tid != pid ? add(task_cache, pid, tid, leader) : leader;
}

struct denizen *task_cache_add_new(struct task_cache *task_cache, pid_t pid, pid_t tid)
{
    struct denizen *task = task_cache_add(task_cache, pid, tid);
    if (!task)
        return NULL;
    set_leaving(task_cache, task, false);
    if (task->exited_ns)
        TAILQ_INSERT_TAIL(&task_cache->living, task, link);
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

void task_cache_exit(struct task_cache *task_cache, struct denizen *task, uint64_t time_ns)
{
    if (!task->exited_ns)
        TAILQ_REMOVE(&task_cache->living, task, link);
    task->exited_ns = MAX(time_ns, 1);
    set_leaving(task_cache, task, true);
}

void task_cache_expire(struct task_cache *task_cache, uint64_t before_ns)
{
    for (struct denizen *task;
         (task = TAILQ_FIRST(&task_cache->exited)) && task->exited_ns < before_ns;) {
        set_leaving(task_cache, task, false);
        if (task->n_threads == 0)
            remove_task(task_cache, task);
    }
}

void task_cache_clear_maps(struct task_cache *task_cache, struct denizen *process)
{
    task_cache->bytes -= drop_maps(process);
    process->maps_whole = true;
    process->mapped_in = 0;
    process->scanned_in = task_cache->generation;
}

void task_cache_copy_maps(struct task_cache *task_cache, struct denizen *child,
                          const struct denizen *parent)
{
    task_cache_clear_maps(task_cache, child);
    child->maps = parent ? array_new(parent->n_maps, sizeof(struct mapping *)) : NULL;
    child->maps_whole = child->maps && parent->maps_whole;
    child->scanned_in = child->maps_whole ? parent->scanned_in : 0;
    for (size_t i = 0; child->maps && i < parent->n_maps; i++) {
        parent->maps[i]->references++;
        child->maps[child->n_maps++] = parent->maps[i];
        task_cache->bytes += sizeof(struct mapping *);
    }
}

static unsigned encoded_size(const char *path)
{
    unsigned size = 0;
    for (const unsigned char *c = (const unsigned char *)path; *c; c++)
        size += *c < ' ' ? 6 : *c > '~' || *c == '"' || *c == '\\' ? 3 : 1;
    return size;
}

void task_cache_map(struct task_cache *task_cache, struct denizen *process,
                    const struct mapped *map, const char *path)
{
    /* The kernel does not say when something is unmapped, but it shows when it is replaced. */
    unsigned path_size = encoded_size(path);
    size_t kept = 0, paths_size = path_size;
    for (size_t i = 0; i < process->n_maps; i++) {
        struct mapping *old = process->maps[i];
        if (old->map.start >= map->start && old->map.end <= map->end) {
            task_cache->bytes -= mapping_unref(old);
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
    task_cache->bytes += mapping_size(path) + sizeof(struct mapping *);
}
