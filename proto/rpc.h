/* JSON-RPC 2.0 messages. Each rpc_add_*() appends one whole line. */
#pragma once

#include "util/error.h"
#include "util/json.h"

/* What comes before a record in its notification. */
#define RECORD_ENVELOPE "{\"jsonrpc\":\"2.0\",\"method\":\"record\",\"params\":"

struct rpc_request {
    json_t *message; /* owns the rest */
    json_t *id;      /* NULL for a notification, which gets no reply */
    const char *method;
    json_t *params; /* an object, or NULL */
};

/* On failure too the request must be freed, and has the id for the reply, if one is due. */
int rpc_request_parse(const char *line, size_t size, struct rpc_request *request,
                      struct error *error);
void rpc_request_free(struct rpc_request *request);

void rpc_add_request(struct buffer *out, uint64_t id, const char *method, const json_t *params);
/* `result` is already encoded. */
void rpc_add_result(struct buffer *out, const json_t *id, const char *result, size_t size);
void rpc_add_error(struct buffer *out, const json_t *id, const struct error *error);
/* `record` is already encoded, without its newline. */
void rpc_add_record(struct buffer *out, const char *record, size_t size);

/* Turns a reply's error member back into an error. */
int rpc_error_parse(const json_t *member, struct error *error);
