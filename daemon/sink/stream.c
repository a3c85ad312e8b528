#include "daemon/sink/stream.h"

#include "daemon/base/dense.h"
#include "record/limits.h"
#include "util/json_write.h"
#include "util/random.h"

void stream_rename(struct stream *stream)
{
    random_name(stream->identity.watch, WATCH_ID_LENGTH);
    stream->place = (struct record_place){0};
    stream->interval_seq = 0;
    stream->begun = false;
}

void stream_destroy(struct stream *stream)
{
    struct feed *feed;
    LIST_FOREACH_SAFE(feed, &stream->feeds, stream_link)
        feed_free(feed);
    dense_free(stream->identity.target);
}

static size_t n_events(const struct stream *stream)
{
    return stream->identity.schema->n_events;
}

static void deliver(struct feed *feed, bool urgent)
{
    const struct buffer *record = feed->stream->scratch;
    feed->sink->type->put(feed->sink, record->data, record->size);
    feed->bytes += record->size + 1;
    feed->stream->bytes += record->size + 1;
    feed->sink->urgent |= urgent;
    sink_touch(feed->sink);
}

static struct buffer *fresh_scratch(const struct stream *stream)
{
    buffer_clear(stream->scratch);
    return stream->scratch;
}

void feed_restate(struct feed *feed)
{
    const struct stream *stream = feed->stream;
    if (!stream->begun)
        return;
    feed->stream->epoch++;
    const struct record_place *place = feed->behind ? &feed->mark : &stream->place;
    const struct tally *totals = feed->behind ? feed->marked : stream->totals;
    AUTO_BUFFER struct buffer fields = {0};
    if (stream->measured)
        measured_write(&fields, stream->measurements, feed->marked_measured ?: stream->measured, 0);
    stream->describe(stream, &fields);
    record_add_header(fresh_scratch(stream), &stream->identity, place,
                      place->seq > 0 ? totals : NULL, &fields);
    deliver(feed, true);
}

struct feed *feed_continue(struct stream *stream, struct sink *sink)
{
    struct feed *feed = dense_alloc(sizeof(*feed));
    feed->stream = stream;
    feed->sink = sink;
    LIST_INSERT_HEAD(&stream->feeds, feed, stream_link);
    TAILQ_INSERT_TAIL(&sink->feeds, feed, sink_link);
    return feed;
}

struct feed *feed_new(struct stream *stream, struct sink *sink)
{
    struct feed *feed = feed_continue(stream, sink);
    feed_restate(feed);
    return feed;
}

void feed_free(struct feed *feed)
{
    LIST_REMOVE(feed, stream_link);
    TAILQ_REMOVE(&feed->sink->feeds, feed, sink_link);
    sink_touch(feed->sink); /* it may have been waiting for its last feed to end */
    free(feed->marked);
    free(feed->marked_measured);
    dense_free(feed);
}

/* It is on both lists or on neither, so the shorter is enough. */
struct feed *feed_find(const struct stream *stream, const struct sink *sink)
{
    struct feed *of_stream = LIST_FIRST(&stream->feeds), *of_sink = TAILQ_FIRST(&sink->feeds);
    while (of_stream && of_sink) {
        if (of_stream->sink == sink)
            return of_stream;
        if (of_sink->stream == stream)
            return of_sink;
        of_stream = LIST_NEXT(of_stream, stream_link);
        of_sink = TAILQ_NEXT(of_sink, sink_link);
    }
    return NULL;
}

static void fall_behind(struct feed *feed, const struct record_place *place,
                        const struct tally *totals, const struct measured *measured)
{
    size_t size = n_events(feed->stream) * sizeof(*totals);
    feed->marked = feed->marked ?: malloc(size);
    feed->behind = true;
    feed->mark = *place;
    feed->marked_stacks = feed->stream->stacks;
    memcpy(feed->marked, totals, size);
    if (measured)
        feed->marked_measured = memcpy(malloc(sizeof(*measured)), measured, sizeof(*measured));
}

/* The gap takes the number of the last record that it stands for. */
static void catch_up(struct feed *feed, const char *reason)
{
    const struct stream *stream = feed->stream;
    if (stream->place.seq > feed->mark.seq) {
        struct tally missed[EVENTS_MAX];
        for (size_t e = 0; e < n_events(stream); e++)
            missed[e] = tally_since(&stream->totals[e], &feed->marked[e]);
        struct record_place place = stream->place;
        place.span_ns -= feed->mark.span_ns;
        AUTO_BUFFER struct buffer fields = {0};
        json_write_text(&fields, "reason", reason);
        if (stream->interval_seq > feed->mark.seq)
            json_write_u64(&fields, "interval_ns", stream->interval_ns);
        if (stream->stacks > feed->marked_stacks)
            json_write_u64(&fields, "lost", stream->stacks - feed->marked_stacks);
        if (feed->marked_measured) {
            struct measured part =
                measured_since(stream->measurements, stream->measured, feed->marked_measured);
            measured_write(&fields, stream->measurements, &part, 0);
        }
        feed->stream->epoch++;
        record_add_gap(fresh_scratch(stream), &stream->identity, &place, missed, &fields);
        deliver(feed, true);
    }
    feed->behind = false;
    free(TAKE(feed->marked));
    free(TAKE(feed->marked_measured));
}

struct feed *feed_resume(struct stream *stream, struct sink *sink, const struct resumption *from)
{
    struct feed *feed = feed_continue(stream, sink);
    fall_behind(feed, &from->place, from->totals, stream->measured ? from->measured : NULL);
    if (from->needs_header)
        feed_restate(feed);
    for (size_t e = 0; e < n_events(stream); e++) {
        const struct tally *total = &stream->totals[e];
        bool counted = from->counted && total->holes <= feed->marked[e].holes;
        bool known = total->known && (counted || total->count > feed->marked[e].count);
        /* The gap's own coverage is not known; that of the whole stream stands in for it. */
        feed->marked[e] = (struct tally){feed->marked[e].count, 0, 0, total->known - known, 0};
    }
    catch_up(feed, "restart");
    return feed;
}

void stream_begin(struct stream *stream, uint64_t time_us)
{
    stream->begun = true;
    stream->place.time_us = time_us;
    struct feed *feed;
    LIST_FOREACH(feed, &stream->feeds, stream_link)
        feed_restate(feed);
}

void stream_prepare(struct stream *stream)
{
    struct feed *feed;
    LIST_FOREACH(feed, &stream->feeds, stream_link) {
        bool room = feed->sink->type->has_room(feed->sink);
        if (feed->behind && room)
            catch_up(feed, feed->sink->type->lag_reason);
        else if (!feed->behind && !room)
            fall_behind(feed, &stream->place, stream->totals, stream->measured);
    }
}

void stream_shed(struct stream *stream)
{
    struct feed *feed;
    LIST_FOREACH(feed, &stream->feeds, stream_link)
        if (!feed->holds && !feed->behind && !feed->sink->type->has_room(feed->sink))
            fall_behind(feed, &stream->place, stream->totals, stream->measured);
}

void stream_advance(struct stream *stream, uint64_t time_us, uint64_t dt_ns)
{
    stream->place.time_us = time_us;
    stream->place.span_ns += dt_ns;
}

static void broadcast(struct stream *stream, bool urgent)
{
    struct feed *feed;
    LIST_FOREACH(feed, &stream->feeds, stream_link)
        if (!feed->behind)
            deliver(feed, urgent);
}

void stream_broadcast(struct stream *stream)
{
    broadcast(stream, true);
}

void stream_broadcast_private(struct stream *stream, size_t private_at)
{
    struct feed *feed;
    LIST_FOREACH(feed, &stream->feeds, stream_link)
        if (!feed->behind && feed->is_requesters)
            deliver(feed, true);
    stream->scratch->size = private_at;
    buffer_add_text(stream->scratch, "}");
    LIST_FOREACH(feed, &stream->feeds, stream_link)
        if (!feed->behind && !feed->is_requesters)
            deliver(feed, true);
}

static struct record_place next_place(struct stream *stream, uint64_t span_ns,
                                      const struct record_row *row)
{
    return (struct record_place){++stream->place.seq, stream->place.time_us, span_ns, row};
}

static void add_unsent(struct stream *stream, struct buffer *out)
{
    measured_write(out, stream->measurements, stream->unsent, 0);
    measured_add(stream->measurements, stream->measured, TAKE(stream->unsent));
}

void stream_send_measured(struct stream *stream)
{
    if (!stream->unsent)
        return;
    AUTO_BUFFER struct buffer fields = {0};
    add_unsent(stream, &fields);
    stream_note(stream, "measured", &fields);
}

void stream_sample(struct stream *stream, uint64_t dt_ns, const struct record_row *row,
                   const struct tally *counts)
{
    struct record_place place = next_place(stream, dt_ns, row);
    record_add_sample(fresh_scratch(stream), &stream->identity, &place, counts);
    if (stream->unsent && !row) {
        stream->scratch->size--; /* the closing brace */
        add_unsent(stream, stream->scratch);
        buffer_add_text(stream->scratch, "}");
    }
    const struct feed *first = LIST_FIRST(&stream->feeds);
    broadcast(stream, first && LIST_NEXT(first, stream_link));
}

void stream_urgent_sample(struct stream *stream, uint64_t dt_ns, const struct tally *counts)
{
    struct record_place place = next_place(stream, dt_ns, NULL);
    record_add_sample(fresh_scratch(stream), &stream->identity, &place, counts);
    stream_broadcast(stream);
}

void stream_gap(struct stream *stream, uint64_t dt_ns, const struct record_row *row,
                const struct tally *counts, const struct buffer *fields)
{
    struct record_place place = next_place(stream, dt_ns, row);
    record_add_gap(fresh_scratch(stream), &stream->identity, &place, counts, fields);
    stream_broadcast(stream);
}

void stream_step(struct stream *stream, uint64_t dt_ns, const char *name,
                 const struct tally *counts, const bool *omitted)
{
    struct record_row row = {NO_CPU, -1, NULL, omitted};
    struct record_place place = next_place(stream, dt_ns, &row);
    AUTO_BUFFER struct buffer fields = {0};
    json_write_text(&fields, "step", name);
    record_add_step(fresh_scratch(stream), &stream->identity, &place, counts, &fields);
    stream_broadcast(stream);
}

void stream_note(struct stream *stream, const char *type, const struct buffer *fields)
{
    struct buffer *out = fresh_scratch(stream);
    buffer_printf(out, "{\"type\":\"%s\",\"watch\":\"%s\",\"seq\":%ju%s,\"time_us\":%ju", type,
                  stream->identity.watch, (uintmax_t)++stream->place.seq, stream->identity.target,
                  (uintmax_t)stream->place.time_us);
    buffer_add(out, fields->data, fields->size);
    buffer_add_text(out, "}");
    stream_broadcast(stream);
}

void stream_summary(struct stream *stream, const struct buffer *fields)
{
    struct feed *feed;
    LIST_FOREACH(feed, &stream->feeds, stream_link)
        if (feed->behind)
            catch_up(feed, feed->sink->type->lag_reason);
    struct record_place place = next_place(stream, stream->place.span_ns, NULL);
    record_add_summary(fresh_scratch(stream), &stream->identity, &place, stream->totals, fields);
    stream_broadcast(stream);
}
