#include "proto/rpc.h"

#include "util/json_write.h"

#define PREAMBLE "{\"jsonrpc\":\"2.0\""

static int read_request(const char *line, size_t size, struct rpc_request *request,
                        struct error *error)
{
    json_error_t fault;
    json_t *message = json_loadb(line, size, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &fault);
    *request = (struct rpc_request){.message = message};
    if (!message)
        return error_set(error, ERROR_PARSE,
                         "invalid JSON at byte %d: %s; send one JSON object a line", fault.position,
                         fault.text);
    if (!json_is_object(message))
        return error_set(error, ERROR_REQUEST,
                         "a request is one JSON object; send a batch as a line for each request");

    json_t *id = json_object_get(message, "id");
    if (id && !json_is_string(id) && !json_is_number(id) && !json_is_null(id))
        return error_set(error, ERROR_REQUEST, "\"id\" must be a string or a number");
    request->id = id;
    if (!streq(json_get_text(message, "jsonrpc"), "2.0"))
        return error_set(error, ERROR_REQUEST, "a request must have \"jsonrpc\":\"2.0\"");
    request->method = json_get_string(message, "method");
    if (!request->method)
        return error_set(error, ERROR_REQUEST, "a request must have a string \"method\"");
    request->params = json_object_get(message, "params");
    if (request->params && !json_is_object(request->params))
        return error_set(error, ERROR_PARAMS, "\"params\" must be an object of named parameters");
    return 0;
}

int rpc_request_parse(const char *line, size_t size, struct rpc_request *request,
                      struct error *error)
{
    int r = read_request(line, size, request, error);
    /* Parameters by position are valid JSON-RPC, although no method takes them. */
    if (r < 0 && !request->id && !json_is_array(request->params))
        request->id = json_null();
    return r;
}

void rpc_request_free(struct rpc_request *request)
{
    json_decref(request->message);
    *request = (struct rpc_request){0};
}

void rpc_add_request(struct buffer *out, uint64_t id, const char *method, const json_t *params)
{
    buffer_add_text(out, PREAMBLE);
    json_write_u64(out, "id", id);
    json_write_text(out, "method", method);
    if (params)
        json_write_value(out, "params", json_incref((json_t *)params));
    buffer_add_text(out, "}\n");
}

static void begin_reply(struct buffer *out, const json_t *id)
{
    buffer_add_text(out, PREAMBLE);
    json_write_value(out, "id", json_incref((json_t *)id ?: json_null()));
}

void rpc_add_result(struct buffer *out, const json_t *id, const char *result, size_t size)
{
    begin_reply(out, id);
    json_write_raw(out, "result", "");
    buffer_add(out, result, size);
    buffer_add_text(out, "}\n");
}

static int standard_code(enum error_kind kind)
{
    switch (kind) {
    case ERROR_PARSE:
        return -32700;
    case ERROR_REQUEST:
    case ERROR_TOO_LARGE:
        return -32600;
    case ERROR_METHOD:
        return -32601;
    case ERROR_PARAMS:
    case ERROR_EVENT:
        return -32602;
    default:
        return -32000;
    }
}

void rpc_add_error(struct buffer *out, const json_t *id, const struct error *error)
{
    begin_reply(out, id);
    json_write_value(out, "error",
                     json_pack("{s:i, s:o, s:{s:s}}", "code", standard_code(error->kind), "message",
                               json_text(error->text), "data", "name", error_name(error->kind)));
    buffer_add_text(out, "}\n");
}

void rpc_add_record(struct buffer *out, const char *record, size_t size)
{
    buffer_add_text(out, RECORD_ENVELOPE);
    buffer_add(out, record, size);
    buffer_add_text(out, "}\n");
}

int rpc_error_parse(const json_t *member, struct error *error)
{
    const char *name = json_get_string(json_object_get(member, "data"), "name");
    return error_set(error, error_kind_from_name(name), "%s", json_get_text(member, "message"));
}
