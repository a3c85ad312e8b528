#include "client/filter/streams.h"

static size_t bucket_of(const struct log_streams *streams, struct span watch)
{
    uint32_t hash = 0;
    for (size_t i = 0; i < watch.size; i++)
        hash = hash * 33 + (unsigned char)watch.text[i];
    return (hash ^ hash >> 15) % ARRAY_SIZE(streams->buckets);
}

struct log_stream *log_streams_find(struct log_streams *streams, struct span watch)
{
    struct log_stream *stream;
    LIST_FOREACH(stream, &streams->buckets[bucket_of(streams, watch)], link)
        if (span_equal(watch, (struct span){stream->watch, stream->watch_size}))
            return stream;
    return NULL;
}

struct log_stream *log_streams_add(struct log_streams *streams, struct span watch)
{
    struct log_stream *stream = calloc(1, sizeof(*stream) + watch.size + 1);
    if (!stream)
        return NULL;
    memcpy(stream->watch, watch.text, watch.size);
    stream->watch_size = watch.size;
    LIST_INSERT_HEAD(&streams->buckets[bucket_of(streams, watch)], stream, link);
    streams->n++;
    return stream;
}

void log_streams_remove(struct log_streams *streams, struct log_stream *stream)
{
    LIST_REMOVE(stream, link);
    streams->n--;
    seen_free(&stream->seen);
    seen_free(&stream->ever);
    buffer_free(&stream->metric_needs);
    buffer_free(&stream->header);
    filter_output_stream_free(&stream->filter_output);
    names_free(&stream->names);
    sums_free(&stream->sums);
    free(stream);
}

void log_streams_free(struct log_streams *streams)
{
    struct log_stream *stream;
    for (size_t i = 0; i < ARRAY_SIZE(streams->buckets); i++)
        LIST_FOREACH_SAFE(stream, &streams->buckets[i], link)
            log_streams_remove(streams, stream);
}
