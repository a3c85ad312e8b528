#include "client/filter/streams.h"

struct log_stream *log_stream_add(struct map *streams, struct span watch)
{
    struct log_stream *stream = calloc(1, sizeof(*stream) + watch.size + 1);
    memcpy(stream->watch, watch.text, watch.size);
    stream->watch_size = watch.size;
    map_put(streams, stream->watch, watch.size, stream);
    return stream;
}

void log_stream_free(void *item)
{
    struct log_stream *stream = item;
    seen_free(&stream->seen);
    seen_free(&stream->ever);
    buffer_free(&stream->metric_needs);
    buffer_free(&stream->header);
    filter_output_stream_free(&stream->output);
    names_free(&stream->names);
    kept_free(&stream->kept);
    free(stream);
}
