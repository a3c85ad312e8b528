#include "daemon/stacks/task_cache.h"

#include <stdio.h>

/* With the map's entries and the allocator's header. */
#define CACHED_TASK_SIZE (sizeof(struct cached_task) + 48)

void task_cache_init(struct task_cache *cache)
{
    *cache = (struct task_cache){.generation = 1};
    TAILQ_INIT(&cache->living);
    TAILQ_INIT(&cache->exited);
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

static size_t drop_maps(struct cached_task *process)
{
    size_t size = 0;
    while (process->n_maps > 0)
        size += mapping_unref(process->maps[--process->n_maps]);
    free(TAKE(process->maps));
    return size;
}

static void cached_task_free(void *task)
{
    drop_maps(task);
    free(task);
}

void task_cache_clear(struct task_cache *cache)
{
    map_free(&cache->by_tid, cached_task_free);
    task_cache_init(cache);
}

struct cached_task *task_cache_find(const struct task_cache *cache, pid_t tid)
{
    return map_get(&cache->by_tid, OBJECT_KEY(tid));
}

static void set_leaving(struct task_cache *cache, struct cached_task *task, bool leaving)
{
    if (leaving && !task->leaving)
        TAILQ_INSERT_TAIL(&cache->exited, task, exit_link);
    if (!leaving && task->leaving)
        TAILQ_REMOVE(&cache->exited, task, exit_link);
    task->leaving = leaving;
}

static void remove_task(struct task_cache *cache, struct cached_task *task)
{
    struct cached_task *leader = task->pid != task->tid ? task_cache_find(cache, task->pid) : NULL;
    if (leader && leader->n_threads > 0 && --leader->n_threads == 0 && leader->exited_ns)
        set_leaving(cache, leader, true);
    set_leaving(cache, task, false);
    if (!task->exited_ns)
        TAILQ_REMOVE(&cache->living, task, link);
    cache->bytes -= drop_maps(task) + CACHED_TASK_SIZE;
    map_remove(&cache->by_tid, OBJECT_KEY(task->tid));
    free(task);
}

static struct cached_task *add(struct task_cache *cache, pid_t pid, pid_t tid,
                               struct cached_task *leader)
{
    struct cached_task *task = task_cache_find(cache, tid);
    if (task && task->pid == pid)
        return task;
    if (task)
        remove_task(cache, task);
    task = malloc(sizeof(*task));
    *task = (struct cached_task){.pid = pid, .tid = tid, .rank = RANK_UNASKED};
    map_put(&cache->by_tid, OBJECT_KEY(task->tid), task);
    if (leader)
        leader->n_threads++;
    TAILQ_INSERT_TAIL(&cache->living, task, link);
    cache->bytes += CACHED_TASK_SIZE;
    return task;
}

struct cached_task *task_cache_add(struct task_cache *cache, pid_t pid, pid_t tid)
{
    struct cached_task *leader = add(cache, pid, pid, NULL);
    return tid != pid ? add(cache, pid, tid, leader) : leader;
}

struct cached_task *task_cache_add_new(struct task_cache *cache, pid_t pid, pid_t tid)
{
    struct cached_task *task = task_cache_add(cache, pid, tid);
    set_leaving(cache, task, false);
    if (task->exited_ns)
        TAILQ_INSERT_TAIL(&cache->living, task, link);
    task->exited_ns = task->named_in = 0;
    task->has_name = false;
    task->rank = RANK_UNASKED;
    return task;
}

void cached_task_rename(struct cached_task *task, const char *comm)
{
    snprintf(task->comm, sizeof(task->comm), "%s", comm);
    task->has_name = true;
    task->named_in = 0;
}

void task_cache_exit(struct task_cache *cache, struct cached_task *task, uint64_t time_ns)
{
    if (!task->exited_ns)
        TAILQ_REMOVE(&cache->living, task, link);
    task->exited_ns = MAX(time_ns, 1);
    set_leaving(cache, task, true);
}

void task_cache_expire(struct task_cache *cache, uint64_t before_ns)
{
    for (struct cached_task *task;
         (task = TAILQ_FIRST(&cache->exited)) && task->exited_ns < before_ns;) {
        set_leaving(cache, task, false);
        if (task->n_threads == 0)
            remove_task(cache, task);
    }
}

void task_cache_clear_maps(struct task_cache *cache, struct cached_task *process)
{
    cache->bytes -= drop_maps(process);
    process->maps_whole = true;
    process->mapped_in = 0;
    process->scanned_in = cache->generation;
}

void task_cache_copy_maps(struct task_cache *cache, struct cached_task *child,
                          const struct cached_task *parent)
{
    task_cache_clear_maps(cache, child);
    child->maps = parent ? array_new(parent->n_maps, sizeof(struct mapping *)) : NULL;
    child->maps_whole = child->maps && parent->maps_whole;
    child->scanned_in = child->maps_whole ? parent->scanned_in : 0;
    for (size_t i = 0; child->maps && i < parent->n_maps; i++) {
        parent->maps[i]->references++;
        child->maps[child->n_maps++] = parent->maps[i];
        cache->bytes += sizeof(struct mapping *);
    }
}

static unsigned encoded_size(const char *path)
{
    unsigned size = 0;
    for (const unsigned char *c = (const unsigned char *)path; *c; c++)
        size += *c < ' ' ? 6 : *c > '~' || *c == '"' || *c == '\\' ? 3 : 1;
    return size;
}

void task_cache_map(struct task_cache *cache, struct cached_task *process, const struct mapped *map,
                    const char *path)
{
    /* The kernel does not say when something is unmapped, but it shows when it is replaced. */
    unsigned path_size = encoded_size(path);
    size_t kept = 0, paths_size = path_size;
    for (size_t i = 0; i < process->n_maps; i++) {
        struct mapping *old = process->maps[i];
        if (old->map.start >= map->start && old->map.end <= map->end) {
            cache->bytes -= mapping_unref(old);
        } else {
            process->maps[kept++] = old;
            paths_size += old->path_size;
        }
    }
    process->n_maps = kept;

    if (kept >= PROCESS_MAPS_MAX || paths_size > PROCESS_PATHS_SIZE_MAX) {
        process->maps_whole = false;
        return;
    }
    struct mapping *mapping = malloc(mapping_size(path));
    *mapping = (struct mapping){1, path_size, *map};
    memcpy(mapping->path, path, strlen(path) + 1);
    process->maps = reallocarray(process->maps, kept + 1, sizeof(struct mapping *));
    process->maps[process->n_maps++] = mapping;
    cache->bytes += mapping_size(path) + sizeof(struct mapping *);
}
