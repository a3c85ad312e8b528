/* A sink is where records go. Records are put into its queue as they are made, and each sink that
 * got any is flushed once, at the end of the loop's turn. */
#pragma once

#include "util/macro.h"

struct sink;

struct sink_type {
    /* Asked before a tick's records. It may put records itself, but must end no feed. Headers and
     * summaries are put regardless. */
    bool (*has_room)(struct sink *sink);
    void (*put)(struct sink *sink, const char *record, size_t size);
    void (*flush)(struct sink *sink);
    const char *lag_reason; /* for the gap that a full queue causes */
    /* Optional. Between two ticks that one turn of the loop sends. */
    void (*between)(struct sink *sink);
};

LIST_HEAD(sink_list, sink);

struct sink {
    const struct sink_type *type;
    struct sink_list *unflushed;
    bool touched;
    /* It has a record that a crash must not take: any but a sample that no other sink has got. A
     * restart makes up for those with a gap, and nobody has seen a higher total. */
    bool urgent;
    LIST_ENTRY(sink) link;
    TAILQ_HEAD(, feed) feeds;
};

static inline void sink_init(struct sink *sink, const struct sink_type *type,
                             struct sink_list *unflushed)
{
    *sink = (struct sink){.type = type, .unflushed = unflushed};
    TAILQ_INIT(&sink->feeds);
}

/* Asks for a flush. */
static inline void sink_touch(struct sink *sink)
{
    if (!sink->touched)
        LIST_INSERT_HEAD(sink->unflushed, sink, link);
    sink->touched = true;
}

static inline void sink_untouch(struct sink *sink)
{
    if (sink->touched)
        LIST_REMOVE(sink, link);
    sink->touched = false;
}

static inline void sinks_flush(struct sink_list *unflushed)
{
    for (struct sink *sink; (sink = LIST_FIRST(unflushed));) {
        sink_untouch(sink);
        sink->type->flush(sink);
    }
}
