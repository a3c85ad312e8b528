/* What measurements.c, measurements_state.c and the looks share: one watch's measurements. */
#pragma once

#include "daemon/watch/measurements.h"
#include "daemon/watch/watch.h"

/* A cgroup or a process of the watch. Masks of `rows` are by measurement, others by collector. */
struct subject_target {
    struct look_target target;
    struct scope *scope;      /* NULL until it has been found again after a restart */
    bool settled;             /* see measurements_lose_cgroup() */
    uint64_t seen;            /* those that have had a look at it */
    uint64_t unfinished;      /* once it has gone: those that have not had their last look */
    uint64_t stale_rows;      /* that its latest look could not read */
    struct measured readings; /* as last set */
    LIST_ENTRY(subject_target) link;
};

struct queue_place {
    struct subject *subject;
    uint64_t cost_ns; /* of that collector's latest looks at it */
    uint64_t wall_ns; /* that those took, unless it is a job; 0 before the first */
    /* For a collector with a pace: that, and when its next look is due, or 0. */
    uint64_t pace_ns, due_ns;
    void *scratch;
    TAILQ_ENTRY(queue_place) link;
};

struct subject {
    struct watch *watch;
    uint64_t collectors; /* that apply to it */
    uint64_t rows;       /* that its summary accounts for */
    LIST_HEAD(, subject_target) targets;

    struct measured totals; /* a level's is its highest */
    struct measured sent;   /* the totals of its stream */
    struct measured levels; /* their highest since the last record */
    struct measured unsent; /* what the next record is to carry */
    uint64_t at_least;
    uint64_t estimates;
    uint64_t derived; /* estimated parts of the CPU time, which are short only if that is */
    const char *why[MEASUREMENTS_MAX];
    void *states[COLLECTORS_MAX];
    uint64_t assisted[COLLECTORS_MAX]; /* the rows of others that each has given */
    bool begun;
    bool ending; /* the looks that it waits for are its last */
    bool closed; /* it has had its last look */

    /* The looks'. */
    uint64_t waiting; /* in their queues */
    uint64_t looking;
    uint64_t excused;  /* from the rounds: see `only_alone` */
    uint64_t asked_ns; /* when the round that is under way began, or 0 */
    uint64_t read_ns;  /* when the prompt ones last looked on the loop */
    uint64_t due_ns;
    uint64_t rounds;
    unsigned thinnings; /* how often the looks of its youth are halved, as of its last round */
    sd_event_source *deadline; /* of measurements_await() */
    void (*done)(struct watch *watch, void *context);
    void *context;
    LIST_ENTRY(subject) link;
    struct queue_place places[COLLECTORS_MAX];
};

/* NULL if the watch has no measurements. */
static inline struct subject *subject_of(const struct watch *watch)
{
    return attachment_get(watch, &attachment_measurements);
}

/* measurements.c */

struct subject_target *subject_add_target(struct subject *subject, uint64_t id);
/* Adds what a collector has read to the totals. The target may be freed. */
void subject_take(struct subject *subject, struct subject_target *target, size_t collector,
                  const struct look *look);
/* For collectors that will not look again: their totals become lower bounds. */
void subject_give_up(struct subject *subject, uint64_t those, const char *why);
/* The time that its records would cover by then. */
uint64_t subject_age(const struct subject *subject, uint64_t ns);
/* Readies for the next record all that has been read up to that time. */
void subject_release(struct subject *subject, uint64_t ns);

/* measurements_state.c */

void subject_save(const struct watch *watch, struct buffer *out);
int subject_restore(struct watch *watch, const json_t *saved, struct error *error);
bool subject_replay(struct watch *watch, const json_t *record);

/* looks.c and look_queue.c */

/* For a subject that has gained a target: a first look now, and rounds from then on. */
void looks_begin(struct subject *subject);
/* The prompt collectors look at once, at that target or with NULL at all. */
void looks_take_prompt(struct subject *subject, struct subject_target *only);
/* A round, in which the prompt ones look at once. */
void looks_take(struct subject *subject);
/* Those that are not prompt. */
uint64_t looks_slow_collectors(const struct subject *subject);
/* Whether a collector that looks at only one of a job's cgroups has an older one. */
bool looks_skip(const struct subject_target *target, size_t collector);
void looks_forget(struct subject *subject);
