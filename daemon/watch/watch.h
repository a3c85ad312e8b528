/* A watch is a target, an event list and an interval, and yields one stream of records.
 *
 * It is made by watch_new(), given its counters by watch_bind(), and is silent and unlisted until
 * watch_begin(). From then on it must go by watch_end(), which always sends a summary. */
#pragma once

#include <limits.h>

#include "daemon/account.h"
#include "daemon/watch/binding.h"
#include "daemon/watch/stream.h"
#include "daemon/watch/ticker.h"

/* How to count: what the COUNTING options say. */
struct watch_options {
    uint64_t interval_ns; /* 0 for one reading, at the end */
    uint64_t samples;     /* ticks after which it ends, or 0 */
    bool per_cpu;
    bool from_exec;
    struct cpuset *cpus; /* or NULL for all */
};

struct watch;

/* For whoever made the watch. Any of them may be NULL. */
struct watch_hooks {
    /* The outcome of watch_bind(). */
    void (*bound)(struct watch *watch, const struct error *error);
    /* The summary has been sent, and the watch is about to be freed. */
    void (*ended)(struct watch *watch);
};

struct watch {
    /* What a tick touches comes first. */
    struct ticket ticket;
    struct watches *watches;
    struct ledger ledger;
    struct stream stream;
    struct watch_options options;
    uint64_t read_ns; /* the monotonic time that the stream has reached */
    uint64_t ticks;
    uint64_t failing_ns;     /* since when reads have failed, or 0 */
    struct account *account; /* NULL for an admin */
    struct feed *log;

    struct recipe *recipe;
    struct user user;
    json_t *target; /* as records name it: {"pid":4242} */
    uint64_t start_us;
    size_t charged; /* descriptors */
    char continues[WATCH_ID_LENGTH + 1];
    const struct watch_hooks *hooks;
    void *owner;
    LIST_HEAD(, binding) bindings;
    TAILQ_ENTRY(watch) link;
};

struct watches {
    struct scheduler *scheduler;
    struct ticker ticker;
    struct buffer scratch;
    uint64_t offset_round; /* in which wall_offset_ns was measured */
    uint64_t wall_offset_ns;
    char host[HOST_NAME_MAX + 1];
    size_t n;
    void *by_id;
    TAILQ_HEAD(, watch) list; /* of those that have begun, oldest first */
};

int watches_init(struct watches *watches, struct scheduler *scheduler, sd_event *loop);
void watches_destroy(struct watches *watches);
struct watch *watches_find(struct watches *watches, const char *id);

/* Copies the options, and refers to the recipe and the target. */
int watch_new(struct watches *watches, json_t *target, struct recipe *recipe,
              const struct watch_options *options, const struct user *user, struct watch **result,
              struct error *error);
/* Only for a watch that has not begun. */
void watch_free(struct watch *watch);

/* The bound() hook may be called before this returns. The watch ends with the scope. */
void watch_bind(struct watch *watch, struct scope *scope);
/* Counting starts here. The feeds that are to get the first header must be there already. */
int watch_begin(struct watch *watch, struct error *error);
/* Takes a last reading, sends the summary, which stays in `scratch`, and frees the watch. */
void watch_end(struct watch *watch, const char *reason);

/* The watch as a header describes it, without its identity. */
json_t *watch_describe(const struct watch *watch);
/* How records name a scope. */
json_t *watch_target(const struct scope *scope);

static inline struct watch *watch_of(const struct feed *feed)
{
    return CONTAINER_OF(feed->stream, struct watch, stream);
}
