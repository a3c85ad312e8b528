/* The names and executable mappings of a watch's tasks, as of the latest record, from which they
 * are restated for a new log file or subscriber.
 *
 * It is a cache: a task that is missing is looked up in /proc, so it may be emptied at any time
 * between records. */
#pragma once

#include <sys/types.h>

#include "util/buffer.h"
#include "util/map.h"

#define PROCESS_MAPS_MAX 4096
/* As JSON. They are all sent at once, whatever room the readers have. */
#define PROCESS_PATHS_SIZE_MAX ((size_t)512 << 10)
#define BUILD_ID_MAX 20
#define RANK_NONE (-1)
#define RANK_UNASKED (-2)

struct mapped {
    uint64_t start, end, offset;
    uint64_t inode; /* or 0 */
    uint8_t build_id[BUILD_ID_MAX];
    uint8_t build_id_size;
};

/* A child shares them with its parent. */
struct mapping {
    unsigned references;
    unsigned path_size; /* at most, as JSON */
    struct mapped map;
    char path[];
};

/* A thread. The one whose tid is its pid stands for the process too, and outlasts the others. */
struct cached_task {
    pid_t pid, tid;
    char comm[16];
    bool has_name;
    uint64_t named_in;             /* the stream's epoch in which readers were told its name */
    uint64_t born_ns;              /* or 0, if it was there already */
    uint64_t exited_ns;            /* or 0 */
    TAILQ_ENTRY(cached_task) link; /* among the living */
    TAILQ_ENTRY(cached_task) exit_link;
    bool leaving; /* it is on that list */

    int64_t rank;          /* of the process, RANK_NONE or RANK_UNASKED */
    size_t n_threads;      /* beside the leader */
    struct mapping **maps; /* oldest first; a later one hides what it overlaps */
    size_t n_maps;
    bool maps_whole;
    uint64_t mapped_in;  /* the epoch in which readers were told them */
    uint64_t scanned_in; /* the task cache's generation in which they were known to be right */
};

struct task_cache {
    struct map by_tid;
    size_t bytes;
    uint64_t generation; /* from 1; it moves on when records have been lost */
    TAILQ_HEAD(, cached_task) living;
    TAILQ_HEAD(, cached_task) exited;
};

void task_cache_init(struct task_cache *cache);
void task_cache_clear(struct task_cache *cache);
struct cached_task *task_cache_find(const struct task_cache *cache, pid_t tid);
/* Finds or makes the thread, and its leader. */
struct cached_task *task_cache_add(struct task_cache *cache, pid_t pid, pid_t tid);
/* The same for a task that is new, whoever had its id before. */
struct cached_task *task_cache_add_new(struct task_cache *cache, pid_t pid, pid_t tid);
void cached_task_rename(struct cached_task *task, const char *comm);

/* The last samples of a task come after its exit, so it stays until task_cache_expire() passes
 * that. */
void task_cache_exit(struct task_cache *cache, struct cached_task *task, uint64_t time_ns);
void task_cache_expire(struct task_cache *cache, uint64_t before_ns);

/* From here on the process's mappings are known: none so far. */
void task_cache_clear_maps(struct task_cache *cache, struct cached_task *process);
void task_cache_copy_maps(struct task_cache *cache, struct cached_task *child,
                          const struct cached_task *parent);
void task_cache_map(struct task_cache *cache, struct cached_task *process, const struct mapped *map,
                    const char *path);
