/* An attachment adds something to a watch: records, members of its header or summary, a check, or
 * another way to tick. Each type is a row of the table in daemon/attachments.c, and hooks are
 * called in the order of the rows. Any hook may be left out. */
#pragma once

#include "pmu/plan.h"
#include "util/json.h"

#define ATTACHMENTS_MAX 12

struct accumulator;
struct cost;
struct watch;

struct attachment_type {
    size_t size; /* of the state that attachment_add() makes */

    /* These are called for every watch, and may attach to it. */

    /* The watch is new. */
    void (*attach)(struct watch *watch, enum reach reach);
    /* It has begun, or has gained a scope since. */
    void (*offer)(struct watch *watch);
    /* It is being restored, and its saved state has the member `key`. An error drops the watch. */
    const char *key;
    int (*restore)(struct watch *watch, const json_t *saved, struct error *error);
    /* A record reached the log after that was saved. Returns whether it is this type's. */
    bool (*replay)(struct watch *watch, const json_t *record);

    /* The rest are called only for a watch that has it. */

    /* The counters are open. A request waits until this is true: see watch_check_settled(). */
    bool (*is_ready)(struct watch *watch);
    /* Counting starts, or its client is back after a restart. */
    void (*begin)(struct watch *watch);
    /* Its sources have changed. */
    void (*rebound)(struct watch *watch);
    /* Before a sample that the loop takes at a tick. */
    void (*before_sample)(struct watch *watch);
    /* After any sample of that length; or, with 0, after a tick driver's batch. */
    void (*tick)(struct watch *watch, uint64_t dt_ns);
    /* The stream starts anew, with totals of 0. */
    void (*renew)(struct watch *watch);

    /* Each appends members: to a header, a summary, and the saved state. */
    void (*describe)(const struct watch *watch, struct buffer *out);
    void (*conclude)(const struct watch *watch, struct buffer *out);
    void (*save)(const struct watch *watch, struct buffer *out);
    /* To a summary too, after the members of the watch's owner. */
    void (*break_down)(const struct watch *watch, const struct accumulator *totals,
                       struct buffer *out);
    void (*add_cost)(const struct watch *watch, struct cost *cost);
    /* Before a summary. Unless that is `last` it is a preview, and no record may be sent. */
    void (*refresh)(struct watch *watch, bool last);

    /* The watch is ending: before its last sample, if there is one between ticks, and after. */
    void (*stop)(struct watch *watch);
    void (*finish)(struct watch *watch);
    /* In place of those, before the daemon's last save. */
    void (*suspend)(struct watch *watch);
    /* Releases what the state holds; and the state itself, if that came from attachment_set(). */
    void (*free)(struct watch *watch);

    /* After the replay, for a watch whose counters did not survive. */
    void (*trust_log)(struct watch *watch);
    /* Bounds on its records, so that a resumed stream uses no number twice: how many a tick can
     * have, and the least time that one takes if they come between ticks. */
    uint64_t tick_records;
    uint64_t record_ns;

    const struct tick_driver *tick_driver; /* if it takes over the ticks */
};

struct attachment_row {
    const struct attachment_type *type;
    void *context; /* what its watches share */
};

/* The watch's state of that type, or NULL if it has none. */
void *attachment_get(const struct watch *watch, const struct attachment_type *type);
/* The same, but it attaches a zeroed one if need be. */
void *attachment_add(struct watch *watch, const struct attachment_type *type);
/* For a type with no `size`, whose state is made before its watch or outlasts it. */
void attachment_set(struct watch *watch, const struct attachment_type *type, void *state);
void *attachment_context(const struct watch *watch, const struct attachment_type *type);

/* Calls a hook of each attachment that the watch has. */
#define ATTACHMENTS_CALL(watch, hook, ...)                                                 \
    do {                                                                                   \
        for (size_t row_ = 0; row_ < ATTACHMENTS_MAX; row_++)                              \
            if ((watch)->attached[row_] && (watch)->watches->attachments[row_].type->hook) \
                (watch)->watches->attachments[row_].type->hook(watch, ##__VA_ARGS__);      \
    } while (0)

/* Each of these calls one hook of every row. */

void attachments_attach(struct watch *watch, enum reach reach);
bool attachments_are_ready(struct watch *watch);
void attachments_offer(struct watch *watch);
void attachments_suspend(struct watch *watch);
/* `saved` is the whole watch's. */
int attachments_restore(struct watch *watch, const json_t *saved, struct error *error);
/* Returns whether the record is an attachment's, and so gives the stream only its number. */
bool attachments_replay(struct watch *watch, const json_t *record);
/* The most that they can send in so many ticks and so much time. */
uint64_t attachments_most_records(const struct watch *watch, uint64_t ticks, uint64_t ns);
void attachments_free(struct watch *watch);
