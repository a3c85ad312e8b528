/* The methods on watches that are running: stop, list, subscribe and unsubscribe. */
#include "daemon/server/methods.h"
#include "daemon/watch/measurements.h"
#include "util/json_write.h"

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

/* A watch that something else has ended has just left its summary in the same place. */
static void finish_stop(struct watch *watch, void *context)
{
    struct request *request = context;
    if (watch)
        watch_give_up(watch, "stopped");
    request_reply_encoded(request, &request->daemon->watches.scratch);
}

int method_watch_stop(struct request *request, const json_t *params, struct error *error)
{
    struct watch *watch;
    int r = find(request, params, &watch, error);
    if (r < 0)
        return r;
    if (!measurements_await(watch, finish_stop, request))
        finish_stop(watch, request);
    return 0;
}

int method_watch_list(struct request *request, UNUSED const json_t *params,
                      UNUSED struct error *error)
{
    AUTO_BUFFER struct buffer result = {0};
    json_write_open(&result, NULL, '{');
    json_write_open(&result, "watches", '[');
    const struct watch *watch;
    TAILQ_FOREACH(watch, &request->daemon->watches.list, link) {
        if (!policy_owns(&request->user, watch->user.uid))
            continue;
        json_write_open(&result, NULL, '{');
        json_write_bool(&result, "detached", watch->log);
        watch_add_listed(watch, &result);
        json_write_close(&result, '}');
    }
    json_write_close(&result, ']');
    json_write_close(&result, '}');
    request_reply_encoded(request, &result);
    return 0;
}

/* Returns false if the client claims more than the watch has. That can be so for the holder of a
 * watch that is in no log, whose totals since the last save only the client knows: its word is
 * then taken, for nobody else depends on it. */
static bool read_position(struct watch *watch, const json_t *params, bool trusted,
                          struct tally *totals, struct resumption *from)
{
    const struct event_list *events = &watch->cached_plan->plan.list;
    const json_t *claimed = json_object_get(params, "totals");
    struct record_place *place = &watch->stream.place;
    *from = (struct resumption){
        .place = {json_get_u64(params, "seq"), 0, json_get_u64(params, "elapsed_ns"), NULL},
        .totals = totals,
        .counted = !watch->interrupted,
    };
    from->place.span_ns = MIN(from->place.span_ns, place->span_ns);
    if (!claimed || from->place.seq >= place->seq)
        return false;
    for (size_t e = 0; e < events->n; e++) {
        struct tally *own = &watch->accumulator.totals[e];
        totals[e] = (struct tally){.count = json_get_u64(claimed, events->events[e].name)};
        if (totals[e].count <= own->count)
            continue;
        if (!trusted || totals[e].count > INT64_MAX / 2)
            return false;
        own->count = totals[e].count;
        own->known += own->known == 0;
    }
    /* Unless it says how many: its first sample was short, and the rest about an interval each. */
    uint64_t interval = watch->options.interval_ns;
    uint64_t ticks = MIN(json_get_u64(params, "samples"), from->place.seq);
    if (trusted && interval > 0)
        watch->ticks =
            MAX(watch->ticks, ticks ?: (from->place.span_ns + interval * 9 / 10) / interval);
    return true;
}

static struct feed *join(struct watch *watch, const json_t *params, bool holds, struct sink *sink)
{
    struct tally totals[EVENTS_MAX];
    struct resumption from;
    struct measured measured = measured_read(&collectors.table, params);
    bool trusted = holds && !watch->log, tells = json_object_get(params, "measured");
    if (trusted && tells)
        measurements_trust(watch, &measured);
    if (read_position(watch, params, trusted, totals, &from)) {
        from.measured = tells ? &measured : NULL;
        return feed_resume(&watch->stream, sink, &from);
    }
    bool up_to_date = json_object_get(params, "seq") && from.place.seq == watch->stream.place.seq;
    return up_to_date ? feed_continue(&watch->stream, sink) : feed_new(&watch->stream, sink);
}

int method_watch_subscribe(struct request *request, const json_t *params, struct error *error)
{
    struct watch *watch;
    int r = find(request, params, &watch, error);
    if (r < 0)
        return r;
    struct subscriber *subscriber = &request->connection->subscriber;
    json_auto_t *position = json_incref((json_t *)params); /* the reply frees the request */
    bool holds = watch_is_awaited(watch) && json_get_bool(position, "hold");
    bool same_user = request->user.uid == watch->user.uid;
    request_reply(request, json_pack("{s:s}", "watch", watch->stream.identity.watch));
    if (feed_find(&watch->stream, &subscriber->sink))
        return 0;
    struct feed *feed = join(watch, position, holds, &subscriber->sink);
    if (holds) {
        feed->holds = true;
        feed->is_requesters = same_user;
        watch_touch(watch);
        watch_stop_waiting(watch);
    }
    return 0;
}

int method_watch_unsubscribe(struct request *request, const json_t *params, struct error *error)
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
