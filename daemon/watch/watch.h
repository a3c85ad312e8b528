/* A watch is a target, an event list and an interval, and yields one stream of records.
 *
 * It is made by watch_new(), given its counters by watch_bind(), and is silent and unlisted until
 * watch_begin(). From then on it goes by watch_end(), which always sends a summary, or by
 * watch_suspend(), which leaves that to the next daemon. */
#pragma once

#include <limits.h>

#include "daemon/base/quota.h"
#include "daemon/base/ticker.h"
#include "daemon/sink/logfile.h"
#include "daemon/watch/attachment.h"
#include "daemon/watch/binding.h"
#include "daemon/watch/looks.h"
#include "util/map.h"

/* How to count: what the COUNTING options say. */
struct watch_options {
    uint64_t interval_ns; /* 0 for one reading, at the end */
    uint64_t samples;     /* ticks after which it ends, or 0 */
    bool per_cpu;
    bool per_socket;
    bool steps; /* a record for each, at each tick */
    bool per_thread;
    bool from_exec;
    bool interval_given; /* and not a default */
    struct cpuset *cpus; /* or NULL for all */
};

struct watch;

/* For whoever owns the watch. Any of them may be NULL. */
struct watch_hooks {
    /* Nobody has asked for this watch in particular: see quiet_cpus.h. */
    bool spares_cpus;
    /* The outcome of watch_settle(). */
    void (*bound)(struct watch *watch, const struct error *error);
    /* A scope could not be counted. */
    void (*failed)(struct watch *watch, const struct error *error);
    /* Appends members, each after a comma: to a summary of `accumulator`, or to a header if that is
     * NULL. */
    void (*annotate)(const struct watch *watch, const struct accumulator *accumulator,
                     struct buffer *out);
    /* Adds to the saved state what the owner needs to claim the watch again. */
    void (*save)(const struct watch *watch, json_t *state);
    /* Tells a collector of the job that the watch counts. */
    void (*inform)(const struct watch *watch, struct look_job *job);
    /* The summary is about to be sent. */
    void (*closing)(struct watch *watch);
    /* The watch is about to be freed. `summary` is NULL if it was suspended. */
    void (*ended)(struct watch *watch, const struct buffer *summary);
};

/* A watch is in one of these from the moment that its stream has begun. Only the first ticks. */
enum watch_state {
    WATCH_RUNNING,
    WATCH_DORMANT, /* its time stands still, as for a discovered job that has no cgroup */
    WATCH_AWAITED, /* it counts, but the client that holds it has not come back since the restart */
    WATCH_ENDING,  /* both: it is over, and its summary waits for that client */
    WATCH_CLOSING, /* it is over, and its last sample waits for the collectors */
};

struct watch {
    /* What a tick touches comes first, and ends within the stream. */
    struct tick_timer tick_timer;
    struct watches *watches;
    struct accumulator accumulator;
    struct watch_options options;
    uint64_t read_ns;  /* the monotonic time that the stream has reached */
    uint64_t until_us; /* unless 0, the time of the tick whose sample is waiting */
    uint64_t ticks;
    uint64_t failing_ns;  /* since when reads have failed, or 0 */
    uint64_t save_due_ns; /* when a tick is next to save the state */
    struct quota *quota;  /* NULL for an admin */
    struct feed *log;
    const struct tick_driver *tick_driver; /* or NULL */
    enum watch_state state;
    /* Why a sample would be short now: FLAW_NOT_ATTACHED while a claim has failed, and
     * FLAW_LATE_ATTACH while a cgroup of its job is being attached. */
    unsigned short_by;
    bool has_tick_hooks; /* among its attachments' */
    bool waited_for_groups;
    struct stream stream;

    struct cached_plan *cached_plan;
    void *attached[ATTACHMENTS_MAX]; /* by row of the table: an attachment's state, or NULL */
    struct user user;
    uint64_t start_us;
    size_t charged; /* descriptors */
    char continues[WATCH_ID_LENGTH + 1];
    bool interrupted; /* its counters did not survive the last restart, whatever its state */
    /* The reason, in the last two states; NULL if an earlier daemon had it. */
    const char *put_off_end;
    uint64_t late_ticks; /* beyond those that its tick timer has missed */
    unsigned doublings;  /* of its interval, by the governor */
    float demand;        /* the governor's latest estimate */

    /* Its scopes: target.c. */
    LIST_HEAD(, binding) bindings;
    struct engine_ref engine_ref;
    struct {           /* a job gains scopes in any state, so this is apart from that */
        bool awaited;  /* the bound() hook is due */
        bool starting; /* bindings are being started, so it must not end just yet */
        struct error *failure;
    } settling;

    bool outlives_scopes;   /* its target is a job */
    uint64_t job_run;       /* that it follows */
    uint64_t missed_cpu_ns; /* used by cgroups before they were attached */
    uint64_t until_ns;      /* unless 0, its target did nothing after this */
    /* The watch of the job that its target lies within, as of that turnover of jobs. */
    char enclosing[WATCH_ID_LENGTH + 1];
    uint64_t enclosing_turnover;

    const struct watch_hooks *hooks;
    void *owner;
    LIST_ENTRY(watch) owner_link;
    bool unsaved;
    LIST_ENTRY(watch) unsaved_link;
    TAILQ_ENTRY(watch) link;
};

struct watches {
    struct scheduler *scheduler;
    struct ticker ticker;
    struct looks looks;
    struct buffer scratch;
    struct buffer stage;   /* see quick_tick.h */
    uint64_t offset_round; /* in which wall_offset_ns was measured */
    uint64_t wall_offset_ns;
    struct buffer ceilings; /* the member for headers and summaries, if the node has them */
    char host[HOST_NAME_MAX + 1];
    struct watch *payer;  /* of this whole turn of the loop, which starts or stops it; or NULL */
    uint64_t loop_cpu_ns; /* at the end of the last turn */
    size_t n;
    size_t n_lengthened;
    uint64_t late_ticks; /* beyond those that the ticker has missed */
    uint64_t past_bytes; /* of the streams that have ended */
    struct attachment_row attachments[ATTACHMENTS_MAX]; /* the unused ones last */
    size_t n_on_sockets;                                /* jobs' watches with uncore events */
    LIST_HEAD(, paused) pauses;
    struct map by_id;
    TAILQ_HEAD(, watch) list; /* of those that have begun, oldest first */
    /* For whoever saves the state, who empties them. */
    LIST_HEAD(, watch) unsaved;
    struct buffer ended_ids; /* WATCH_ID_LENGTH bytes each */
    struct watch *bookmark;  /* in `list`, or NULL; it moves on if that watch goes */
};

int watches_init(struct watches *watches, struct scheduler *scheduler, sd_event *loop);
void watches_destroy(struct watches *watches);
struct watch *watches_find(struct watches *watches, const char *id);
/* From now on, those of its events that have failed the node's self-test are unknown. */
void watch_heed_selftest(struct watch *watch);
uint64_t watches_wall_us(struct watches *watches, uint64_t monotonic);

/* Copies the options and the target, which is as records name it: {"pid":4242}. Refers to the
 * plan. */
struct watch *watch_new(struct watches *watches, json_t *target, struct cached_plan *cached_plan,
                        const struct watch_options *options, const struct user *user);
/* Only for a watch that is not listed. */
void watch_free(struct watch *watch);
void watch_set_target(struct watch *watch, json_t *target);
/* A new object. The watch keeps only the text, which is a tenth of the size. */
json_t *watch_get_target(const struct watch *watch);
/* Takes the interval from these options. */
void watch_set_interval(struct watch *watch, const struct watch_options *options);
/* Doubles the interval that it asked for so many times, and says so in its stream. */
void watch_lengthen(struct watch *watch, unsigned doublings);

/* Writes its records to the log from here on. */
int logfile_follow(struct logfile *log, struct watch *watch, struct error *error);

/* Counting starts here. The feeds that are to get the first header must be there already. */
int watch_begin(struct watch *watch, struct error *error);
/* The same for a job that has no cgroup yet, as of an earlier moment. */
int watch_begin_at(struct watch *watch, uint64_t ns, struct error *error);
/* The part of that which a restored watch needs too: it is listed, and ticks. */
void watch_enlist(struct watch *watch);
/* Takes a last reading, sends the summary, which stays in `scratch`, and frees the watch. */
void watch_end(struct watch *watch, const char *reason);
/* The same for a target that has ended, but the summary waits for the collectors' last looks. */
void watch_end_soon(struct watch *watch, const char *reason);
/* Ends all those that wait for the collectors, and so answers the stops that wait with them. */
void watches_hasten_ends(struct watches *watches);
/* For a watch whose target has passed to another owner: lets go of its counters unread, since they
 * may hold that owner's work. It is then to be ended. */
void watch_withdraw(struct watch *watch);
/* Frees a listed watch and says nothing. */
void watch_suspend(struct watch *watch);
/* Stops its time, or lets that run again. */
void watch_set_dormant(struct watch *watch, bool dormant);
/* Ends it even if its client is awaited. */
void watch_give_up(struct watch *watch, const char *reason);
/* Its client is back. It ends now if it would have ended meanwhile. */
void watch_stop_waiting(struct watch *watch);

/* Breaks its totals down by step. */
void watch_keep_steps(struct watch *watch);

/* Sends a sample now, between ticks. */
void watch_flush(struct watch *watch);
/* Records a stretch that was not counted. It overlaps the samples. Takes `fields`. */
void watch_gap(struct watch *watch, enum flaw flaw, uint64_t dt_ns, json_t *fields);
/* Ends it if what it has logged between ticks has used up its owner's quota. */
void watch_check_log(struct watch *watch);
/* Its state has changed in a way that the log does not show. */
void watch_touch(struct watch *watch);
/* Its sources have changed. */
void watch_recharge(struct watch *watch);

/* Headers and summaries: describe.c */

/* Appends what a header says, as members that each follow a comma. */
void watch_describe(const struct watch *watch, struct buffer *out);
/* Likewise for a list of watches. */
void watch_add_listed(const struct watch *watch, struct buffer *out);
/* Likewise for a summary. `end` is NULL for a watch that goes on. */
void watch_conclude(const struct watch *watch, const struct accumulator *accumulator,
                    const char *end, struct buffer *out);
/* Appends the summary that it would have now. The stream is not disturbed. */
void watch_preview(struct watch *watch, struct buffer *out);

/* Scopes: target.c */

/* How records name a scope. */
json_t *watch_target(const struct scope *scope);
/* Chooses its engine, if it has not: see engine.h. */
void watch_engine_ref(struct watch *watch);
enum reach watch_reach(const json_t *target);
/* What its events are planned for. Rows by thread are counted on whole CPUs, as a cgroup is. */
enum reach watch_plan_reach(const json_t *target, const struct watch_options *options);
/* Starts to count the scope. Unless it outlives its scopes, the watch ends with it; and if it has
 * begun, it may end before this returns. */
void watch_bind(struct watch *watch, struct scope *scope);
/* Lets go of every scope and its counters. What they counted must have been collected. */
void watch_unbind_all(struct watch *watch);
/* The same on `cpus` alone (NULL for all), or a change of CPUs for a scope that is bound. `idle`
 * says that it has not run since before any were added. */
void watch_confine(struct watch *watch, struct scope *scope, const struct cpuset *cpus, bool idle);
/* Calls the bound() hook, perhaps at once, when every scope is counted or has failed. */
void watch_settle(struct watch *watch);
/* For an attachment that has become ready. The watch may have gone when this returns. */
void watch_check_settled(struct watch *watch);
/* Makes again the claims that failed. */
void watch_retry(struct watch *watch);
/* What is going uncounted at this moment, because a claim has failed or is still pending. */
unsigned watch_uncounted(const struct watch *watch);
/* For a job: counts uncore events on these sockets. NULL says that it shares one with others. */
void watch_set_sockets(struct watch *watch, const struct cpuset *sockets);
/* Readies a restored watch to take up a scope, of whose CPU time so much is accounted for. */
void watch_expect(struct watch *watch, struct scope *scope, bool resumed, uint64_t known_cpu_ns);
/* Whether counting the scope has been started, and has not failed. */
bool watch_is_bound(const struct watch *watch, const struct scope *scope);

static inline bool watch_is_dormant(const struct watch *watch)
{
    return watch->state == WATCH_DORMANT || watch->state == WATCH_ENDING;
}

static inline bool watch_is_awaited(const struct watch *watch)
{
    return watch->state == WATCH_AWAITED || watch->state == WATCH_ENDING;
}

/* Whether a claim has failed, so that its samples would be short. */
static inline bool watch_lacks_counters(const struct watch *watch)
{
    return watch->short_by & FLAW_NOT_ATTACHED;
}

static inline uint64_t watch_interval(const struct watch *watch)
{
    return watch->options.interval_ns << watch->doublings;
}

static inline struct watch *watch_of(const struct feed *feed)
{
    return CONTAINER_OF(feed->stream, struct watch, stream);
}
