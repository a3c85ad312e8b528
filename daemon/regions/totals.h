/* A watch's regions, added up by name: those of its programs, and of those that have exited. They
 * are attached to the watch when it first has a program. */
#pragma once

#include "daemon/regions/programs.h"
#include "daemon/watch/watch.h"

/* One program's part in one watch's totals. */
struct share {
    struct region_totals *totals;
    struct program *program;
    bool has_events;
    int8_t events[REGION_EVENTS_MAX]; /* the totals' index for each of the program's, or -1 */
    size_t n_lines;
    int16_t *lines; /* likewise for regions */
    LIST_ENTRY(share) program_link;
    TAILQ_ENTRY(share) totals_link;
};

struct region_line {
    char *name;
    unsigned events; /* those that somebody has asked to count in it */
    bool news;       /* since its last record */
    struct region_sum retired;
    struct region_sum shown;
};

struct region_totals {
    struct watch *watch;
    TAILQ_HEAD(, share) shares; /* the one that was read longest ago first */
    unsigned flaws;
    size_t n_events;
    struct region_event events[REGION_EVENTS_MAX];
    size_t n;
    struct region_line *lines;
    uint64_t retired_calls;
    uint64_t retired_cost_ns;
    bool lost;      /* a program that `shown` includes */
    uint64_t epoch; /* the stream's, when all lines were last marked as news */
    size_t next;    /* the line to be sent first */
};

/* Its context is the daemon's struct programs. */
extern const struct attachment_type attachment_regions;

/* Attaches them if need be. */
struct region_totals *region_totals_of(struct watch *watch);
/* Does nothing if the watch has the program already. */
void region_totals_add(struct watch *watch, struct program *program);
/* Keeps the totals of a program that has exited, in each watch that has it. */
void region_totals_retire(struct program *program);
/* Gives a watch that begins to follow a job what that job's past programs did. */
void region_totals_inherit(struct watch *follower, const struct watch *job);
/* Reads the programs, and brings `shown` up to date. */
void region_totals_refresh(struct region_totals *totals, bool last);
/* Each finds or adds one; -1 if there is no room. */
int region_totals_line(struct region_totals *totals, const char *name);
int region_totals_event(struct region_totals *totals, const struct region_event *event);
unsigned region_totals_flaws(const struct region_totals *totals);

/* Records: totals_encode.c */

/* Reads the programs, and sends a record for each region that has changed. */
void region_totals_tick(struct watch *watch, uint64_t dt_ns);
void region_totals_conclude(const struct watch *watch, struct buffer *out);
extern const char *const region_flaw_names[];

/* Saved state: totals_state.c */

void region_totals_save(const struct watch *watch, struct buffer *out);
int region_totals_restore(struct watch *watch, const json_t *saved, struct error *error);
bool region_totals_replay(struct watch *watch, const json_t *record);
