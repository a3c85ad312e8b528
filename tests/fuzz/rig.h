/* The whole daemon in this process, on the modelled machine, with an admin and a user as clients.
 *
 * Each reply is checked against its request, and each subscription is audited. */
#pragma once

#include "daemon/service.h"
#include "proto/frame.h"
#include "tests/fuzz/fuzz.h"

#define RIG_STATE "state/state.jsonl"
#define RIG_LOG "log/hpcd.jsonl"

struct client {
    struct rig *rig;
    bool admin;
    int fd; /* -1 until it sends */
    sd_event_source *source;
    struct frame_reader reader;
    struct buffer fds;
    bool awaits;     /* a reply */
    json_t *id;      /* which must have this, unless it is NULL */
    json_t *reply;   /* the last one */
    json_t *streams; /* see audit.h */
    bool mixed;      /* it has asked for past records while it may be getting live ones */
};

struct rig {
    /* Called whenever the daemon has nothing to do. Returns false to stop it. */
    bool (*step)(struct rig *rig);
    const char *config;

    struct service service;
    struct client admin, user;
    char watch[WATCH_ID_LENGTH + 1]; /* the last that a reply named */
    int memory;                      /* the last descriptor for regions, or -1 */
    sd_event_source *idle;
    sd_event_source *timer;
};

/* A new machine, with no state and no log. With a descriptor store, counters survive a restart. */
void rig_begin(bool has_store);
/* No counter may be left open, once the store has been emptied. */
void rig_end(void);
/* From the daemon's start to its end. Set `step` and `config`. False if it refused to start. */
bool rig_run(struct rig *rig);
/* Audits the logs, and returns their streams. The state must be JSON. */
json_t *rig_check_files(void);

/* A step does at most one of these. The line has no newline. */
void rig_send(struct client *client, const char *line, size_t size);
void rig_call(struct client *client, const char *method, const char *params);
void rig_hang_up(struct client *client);
void rig_wait(struct rig *rig, uint64_t ns);
/* Time passes on each CPU, some events occur, and the daemon gets time for a tick of 1 ms. */
void rig_count(struct rig *rig);
