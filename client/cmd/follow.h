/* Shows one watch's records until its summary, across restarts of the daemon. If the daemon gives
 * no summary, one is made here. */
#pragma once

#include <signal.h>
#include <sys/signalfd.h>

#include "client/cmd/session.h"
#include "client/render/output.h"
#include "record/received.h"

/* Set the first six; zero the rest. */
struct follow {
    struct session *session;
    struct output *output;
    int signal_fd;
    /* Returns whether the watch should stop. NULL says so of every signal. */
    bool (*signalled)(const struct signalfd_siginfo *info, void *context);
    /* May be NULL. It can change the summary before that is shown. */
    void (*amend)(json_t *summary, void *context);
    void *context;

    bool subscriber;             /* the watch is somebody else's to stop */
    struct address_space *space; /* NULL unless stacks are unwound */
    struct log_parser parser;
    struct received received;
    uint64_t stop_deadline_ns;   /* 0 until the watch is told to stop */
    uint64_t resume_deadline_ns; /* 0 unless it is getting back to a restarted daemon */
    uint64_t record_deadline_ns; /* 0 unless a header or the summary is due */
    bool ended;
    bool interrupted; /* it ended before its target, and not because we asked */
};

void follow_free(struct follow *follow);
#define AUTO_FOLLOW CLEANUP(follow_free)

/* Starts a watch, or subscribes if the parameters name one, and waits for its header. Signals
 * are not read yet, and nothing is written. */
int follow_start(struct follow *follow, const json_t *params, struct error *error);
/* The target has ended, so a daemon that sends no summary soon is hung. */
void follow_expect_end(struct follow *follow);
int follow_to_end(struct follow *follow, struct error *error);
