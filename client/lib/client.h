/* A connection to hpcd. Nothing here exits, prints or touches a signal. */
#pragma once

#include "proto/frame.h"
#include "util/error.h"
#include "util/json.h"

struct client {
    int fd;
    struct frame_reader reader;
    uint64_t last_id;
    uint64_t timeout_ns; /* for connecting, and for each reply */
    /* Optional. Sees each line before it is parsed, and returns whether it has dealt with it. */
    bool (*intercept)(const char *line, size_t size, void *context);
    void *context;
};

struct message {
    enum {
        MESSAGE_RECORD,
        MESSAGE_RESULT,
        MESSAGE_ERROR,
    } kind;
    json_t *body; /* the record, the result or the error member; the caller's to release */
    uint64_t id;  /* of the request that it answers, or 0 */
};

/* $HPCD_SOCKET, unless the program is set-uid; or else the usual place. */
const char *client_default_socket(void);

/* The client is not connected yet. */
void client_init(struct client *client, uint64_t timeout_ns);
/* Returns the errno of connect(), for those who care why. */
int client_connect(struct client *client, const char *path, struct error *error);
/* Leaves the client ready to connect again. */
void client_close(struct client *client);

int client_send(struct client *client, const char *method, const json_t *params,
                struct error *error);
/* Reads what has arrived; call it when the descriptor is readable. -ECONNRESET at the end. */
int client_fill(struct client *client, struct error *error);
/* Returns 1 and a message that client_fill() has read, or 0 if there is none. */
int client_next(struct client *client, struct message *message, struct error *error);
/* After client_next() gave 0: whether a part of a message has come. */
bool client_is_midway(const struct client *client);
/* Whether a whole message has been read and not yet returned. */
bool client_has_line(const struct client *client);

/* Sends a request and waits for its reply. Records that `intercept` does not take are dropped. */
int client_call(struct client *client, const char *method, const json_t *params, json_t **result,
                struct error *error);

/* Calls job.records, and writes the records to `fd` as a log: a header, samples and gaps that add
 * up to the summary, and that last. `params` has `job`, and perhaps `run`, `watch` and `watches`.
 * The result's `missing_ns` is the time whose samples are gone. The timeout is for each silence,
 * and not for the whole. After a failure what was written is only a part, and the client must be
 * closed. `fd` should be a file, since hpcd gives up on a reader that stops. */
int client_job_records(struct client *client, const json_t *params, int fd, json_t **result,
                       struct error *error);
/* The same, but each record goes to a function. A newline follows its text, a little further on. */
typedef void record_taker(const char *text, size_t size, void *context);
int client_job_records_each(struct client *client, const json_t *params, record_taker *take,
                            void *context, json_t **result, struct error *error);
