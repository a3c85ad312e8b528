/* A stream numbers and encodes one watch's records, once each, and hands them to its feeds.
 *
 * A feed joins a stream to a sink. When the sink has no room the feed notes how far it got and
 * takes nothing more; when there is room again it gets one gap, the difference between the totals
 * then and now. So a slow sink costs no memory and no counts, and holds nobody up. */
#pragma once

#include "daemon/sink/sink.h"
#include "record/measurement.h"
#include "record/record.h"

struct feed {
    struct stream *stream;
    struct sink *sink;
    bool holds;         /* the watch ends when this feed's sink goes */
    bool is_requesters; /* it holds the watch for the user who asked for that */
    bool behind;
    uint64_t bytes;
    uint64_t marked_stacks; /* while behind, the stream's at the mark */
    LIST_ENTRY(feed) stream_link;
    TAILQ_ENTRY(feed) sink_link;
    /* While behind: the last record that it got, and the totals up to there. */
    struct record_place mark;
    struct tally *marked;
    struct measured *marked_measured; /* NULL if it has had all of those */
};

struct stream {
    struct record_stream identity;
    struct record_place place; /* of the latest record, with the time elapsed up to it */
    const struct tally *totals;
    struct buffer *scratch; /* holds the latest record; shared by all streams */
    /* Appends the header's own members. */
    void (*describe)(const struct stream *stream, struct buffer *out);
    bool begun;
    uint64_t bytes; /* that its feeds have got */
    LIST_HEAD(, feed) feeds;
    /* Measurements for the next record to carry, or NULL. They then join the totals in `measured`,
     * which is NULL for a stream that has none. */
    const struct measured *unsent;
    struct measured *measured;
    const struct measurement_table *measurements;
    uint64_t epoch;        /* moves on when a reader starts afresh, or has missed records */
    uint64_t interval_seq; /* of its latest interval record, and what that said */
    uint64_t interval_ns;
    uint64_t stacks; /* samples of them, sent or reported as lost */
};

/* Gives the stream a new id and puts it back before its header. */
void stream_rename(struct stream *stream);
void stream_destroy(struct stream *stream);

/* A stream that has begun sends the new feed a header with the totals so far. */
struct feed *feed_new(struct stream *stream, struct sink *sink);
/* For a reader that has every record so far. */
struct feed *feed_continue(struct stream *stream, struct sink *sink);

/* How far a reader had got before the daemon restarted. No total is above the stream's. */
struct resumption {
    struct record_place place;
    const struct tally *totals;
    bool counted; /* the counters ran on meanwhile */
    bool needs_header;
    const struct measured *measured; /* NULL if it lacks none, or has not said */
};

/* A new feed that begins with a gap for all that the reader missed. */
struct feed *feed_resume(struct stream *stream, struct sink *sink, const struct resumption *from);
void feed_free(struct feed *feed);
struct feed *feed_find(const struct stream *stream, const struct sink *sink);
/* Sends a header for where the feed stands, as a new file needs. */
void feed_restate(struct feed *feed);

void stream_begin(struct stream *stream, uint64_t time_us);
/* Call before the totals change: sees which feeds can take the records that follow. */
void stream_prepare(struct stream *stream);
/* Likewise within a very long tick: leaves behind the full feeds that do not hold the watch. */
void stream_shed(struct stream *stream);
/* Moves the time on, for the records that follow. */
void stream_advance(struct stream *stream, uint64_t time_us, uint64_t dt_ns);
void stream_sample(struct stream *stream, uint64_t dt_ns, const struct record_row *row,
                   const struct tally *counts);
/* A sample that no restart could make up for, if a crash took it. */
void stream_urgent_sample(struct stream *stream, uint64_t dt_ns, const struct tally *counts);
void stream_gap(struct stream *stream, uint64_t dt_ns, const struct record_row *row,
                const struct tally *counts, const struct buffer *fields);
void stream_step(struct stream *stream, uint64_t dt_ns, const char *name,
                 const struct tally *counts, const bool *omitted);
/* Sends any measurements that no sample has carried, as when a tick has several rows. */
void stream_send_measured(struct stream *stream);
/* Sends a record that has no counts and no length. `fields` are members, each after a comma. */
void stream_note(struct stream *stream, const char *type, const struct buffer *fields);
/* Sends the record that the caller has numbered and put in `scratch`. */
void stream_broadcast(struct stream *stream);
/* The same, but only the requester's feed gets the members from `private_at` on. */
void stream_broadcast_private(struct stream *stream, size_t private_at);
/* Brings every feed up to date first, room or not. The record stays in `scratch`. */
void stream_summary(struct stream *stream, const struct buffer *fields);
