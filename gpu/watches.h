/* The watches that hpcd has told of, and the rule for what each gets of a reading.
 *
 * A watch has a device if it was given it, or while one of its processes holds it. A device's own
 * figures cannot be divided. So they go to a watch only for a span in which nobody else had the
 * device: they would be wrong, and would tell of another's work. */
#pragma once

#include "gpu/devices.h"
#include "util/cgroupfs.h"

#define WHY_LATE "the GPU's driver does not answer"

struct watch {
    struct gpu_account account;
    json_t *asked; /* hpcd's latest word */
    uint64_t expires_ns;
    bool in_round; /* it was there when the round under way began */
    bool pausing;  /* and was then to be paused */
    bool paused;
    bool follows;  /* it has had the round before, so the next span is its own */
    bool alive;    /* it has a cgroup still, or is of a process */
    bool counted;  /* it has had a round, */
    bool answered; /* and hpcd has had the latest */
    const char *why;
    bool memory_known;
    bool memory_lacks; /* that of one of its devices, so the sum would be short */
    uint64_t memory_bytes, most_memory_bytes; /* now, and since the last answer */
    struct {
        bool own, others;
    } held[GPU_ACCOUNT_DEVICES_MAX]; /* in the round before */
    LIST_ENTRY(watch) link;
};

struct watches {
    LIST_HEAD(, watch) list;
    struct cgroupfs cgroupfs;
    bool has_new;
    char why[200]; /* a driver could not be read, or empty */
};

/* Finds or makes the one that hpcd asks for. NULL if there is no memory. */
struct watch *watches_take(struct watches *watches, json_t *asked);
/* Appends the answer's members. `current` says that it has had the round that hpcd asked for. */
void watch_answer(struct watch *watch, bool current, bool stuck, struct buffer *out);
/* Frees those that have had their last answer, or that hpcd has forgotten. */
void watches_sweep(struct watches *watches);
/* Frees those that have one of these keys. */
void watches_forget(struct watches *watches, const json_t *keys);
/* Whether it was given a GPU, or has used one. */
bool watch_has_gpus(const struct watch *watch);

/* A round calls these in turn. The first returns whether any watch is new. */
bool watches_begin_round(struct watches *watches);
void watches_rest_devices(const struct watches *watches, struct devices *devices);
/* `late` says that attaching took so long that the start of some work may be missing. */
void watches_end_round(struct watches *watches, const struct devices *devices, bool late);
/* Whether any needs the drivers. `in_use` is from devices_in_use(). */
bool watches_need_drivers(const struct watches *watches, bool in_use);
