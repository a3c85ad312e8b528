/* A sheet adds up a watch's regions by name: those of its programs, and of those that have exited.
 * A watch has none until it has had a program, and every function here takes that. */
#pragma once

#include "daemon/regions/programs.h"
#include "daemon/watch/watch.h"

/* One program's part in one sheet. */
struct share {
    struct sheet *sheet;
    struct program *program;
    bool has_events;
    int8_t events[REGION_EVENTS_MAX]; /* the sheet's for each of the program's, or -1 */
    size_t n_lines;
    int16_t *lines; /* likewise for regions */
    LIST_ENTRY(share) program_link;
    TAILQ_ENTRY(share) sheet_link;
};

struct sheet_line {
    char *name;
    unsigned events; /* those that somebody has asked to count in it */
    bool news;       /* since its last record */
    struct region_sum retired;
    struct region_sum shown;
};

struct sheet {
    struct watch *watch;
    TAILQ_HEAD(, share) shares; /* the one that was read longest ago first */
    unsigned flaws;
    size_t n_events;
    struct region_event events[REGION_EVENTS_MAX];
    size_t n;
    struct sheet_line *lines;
    uint64_t retired_calls;
    uint64_t retired_cost_ns;
    bool lost;      /* a program that `shown` includes */
    uint64_t epoch; /* the stream's, when all lines were last marked as news */
    size_t next;    /* the line to be sent first */
};

void sheet_free(struct sheet *sheet);
/* NULL if memory is short. */
struct sheet *sheet_of(struct watch *watch);
/* Does nothing if the watch has the program already. */
void sheet_add(struct watch *watch, struct program *program);
/* Keeps the totals of a program that has exited, in each sheet that has it. */
void sheets_retire(struct program *program);
/* Gives a watch that begins to follow a job what that job's past programs did. */
void sheet_inherit(struct watch *follower, const struct sheet *leader);
/* Reads the programs, and brings `shown` up to date. */
void sheet_refresh(struct sheet *sheet, bool last);
/* Each finds or adds one; -1 if there is no room. */
int sheet_line(struct sheet *sheet, const char *name);
int sheet_event(struct sheet *sheet, const struct region_event *event);
unsigned sheet_flaws(const struct sheet *sheet);
void sheet_add_cost(const struct sheet *sheet, uint64_t *calls, uint64_t *cost_ns);

/* Records: sheet_tell.c */

/* Reads the programs, and sends a record for each region that has changed. */
void sheet_tick(struct sheet *sheet);
/* Appends a summary's members, each after a comma. */
void sheet_conclude(const struct sheet *sheet, struct buffer *out);
json_t *region_flaws_describe(unsigned flaws);
unsigned region_flaws_restore(const json_t *names);

/* Saved state: sheet_state.c */

/* Appends a member, after a comma. */
void sheet_save(const struct sheet *sheet, struct buffer *out);
void sheet_restore(struct watch *watch, const json_t *saved);
/* For a region record that the log has, and that came after the saved state. */
void sheet_replay(struct watch *watch, const json_t *record);
