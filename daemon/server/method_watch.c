/* The methods on watches that are running: stop, list, subscribe and unsubscribe. */
#include "daemon/server/methods.h"
#include "util/clock.h"

static const struct param by_id[] = {{"watch", PARAM_STRING, true}, {0}};

/* Another user's watch is as good as absent. */
static int find(const struct request *request, const json_t *params, struct watch **result,
                struct error *error)
{
    const char *id = json_get_text(params, "watch");
    struct watch *watch = watches_find(&request->daemon->watches, id);
    if (!watch || !policy_owns(&request->user, watch->user.uid))
        return error_set(error, ERROR_NO_WATCH,
                         "no watch '%.80s' is running%s; 'hpcctl list' shows those that are", id,
                         request->user.admin ? "" : " for you");
    *result = watch;
    return 0;
}

static int stop(struct request *request, const json_t *params, struct error *error)
{
    struct watch *watch;
    int r = find(request, params, &watch, error);
    if (r < 0)
        return r;
    watch_end(watch, "stopped");
    request_reply_encoded(request, &request->daemon->watches.scratch);
    return 0;
}

const struct method method_watch_stop = {"watch.stop", stop, by_id, true};

static void add_listed(struct buffer *out, const struct watch *watch)
{
    const struct stream *stream = &watch->stream;
    size_t subscribers = 0;
    const struct feed *feed;
    LIST_FOREACH(feed, &stream->feeds, stream_link)
        subscribers += feed != watch->log;
    buffer_printf(out,
                  "{\"watch\":\"%s\"%s,\"seq\":%ju,\"elapsed_ns\":%ju,\"detached\":%s,"
                  "\"subscribers\":%zu",
                  stream->identity.watch, stream->identity.target, (uintmax_t)stream->place.seq,
                  (uintmax_t)(stream->place.span_ns + monotonic_ns() - watch->read_ns),
                  watch->log ? "true" : "false", subscribers);
    json_auto_t *fields = watch_describe(watch);
    json_add_members(out, fields);
    buffer_add_text(out, "}");
}

static int list(struct request *request, UNUSED const json_t *params, UNUSED struct error *error)
{
    AUTO_BUFFER struct buffer result = {0};
    buffer_add_text(&result, "{\"watches\":[");
    const char *separator = "";
    const struct watch *watch;
    TAILQ_FOREACH(watch, &request->daemon->watches.list, link) {
        if (!policy_owns(&request->user, watch->user.uid))
            continue;
        buffer_add_text(&result, separator);
        add_listed(&result, watch);
        separator = ",";
    }
    buffer_add_text(&result, "]}");
    request_reply_encoded(request, &result);
    return 0;
}

const struct method method_watch_list = {"watch.list", list, (const struct param[]){{0}}, true};

static int subscribe(struct request *request, const json_t *params, struct error *error)
{
    struct watch *watch;
    int r = find(request, params, &watch, error);
    if (r < 0)
        return r;
    struct subscriber *subscriber = &request->connection->subscriber;
    request_reply(request, json_pack("{s:s}", "watch", watch->stream.identity.watch));
    if (!feed_find(&watch->stream, &subscriber->sink))
        subscriber->broken |= !feed_new(&watch->stream, &subscriber->sink);
    return 0;
}

const struct method method_watch_subscribe = {"watch.subscribe", subscribe, by_id, true};

static int unsubscribe(struct request *request, const json_t *params, struct error *error)
{
    struct watch *watch;
    int r = find(request, params, &watch, error);
    if (r < 0)
        return r;
    struct feed *feed = feed_find(&watch->stream, &request->connection->subscriber.sink);
    if (feed && feed->holds)
        return error_set(error, ERROR_PARAMS,
                         "this connection started the watch and holds it; call watch.stop");
    if (feed)
        feed_free(feed);
    request_reply(request, json_pack("{s:s}", "watch", watch->stream.identity.watch));
    return 0;
}

const struct method method_watch_unsubscribe = {"watch.unsubscribe", unsubscribe, by_id, true};
