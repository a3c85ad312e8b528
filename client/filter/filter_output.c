#include "client/filter/filter_output.h"

#include "client/filter/titles.h"

#define FLUSH_SIZE ((size_t)128 << 10)

int filter_output_open(struct filter_output *filter_output, const struct format *format,
                       const char *path, struct error *error)
{
    *filter_output = (struct filter_output){0};
    int r = output_open(&filter_output->output, format, path, error);
    if (r < 0 || !path || !streq(strrchr(path, '.') ?: "", ZSTD_SUFFIX))
        return r;
    if (!zstd_available)
        return error_set(error, ERROR_FAILED,
                         "hpcctl was built without libzstd, and cannot compress %s; pipe its "
                         "output through 'zstd'",
                         path);
    return packer_new(&filter_output->packer) < 0 ? error_memory(error) : 0;
}

void filter_output_close(struct filter_output *filter_output)
{
    if (filter_output->output.format)
        output_close(&filter_output->output);
    packer_free(filter_output->packer);
    buffer_free(&filter_output->packed);
    spool_free(&filter_output->spool);
    json_decref(filter_output->titles);
    json_decref(filter_output->known);
}

void filter_output_stream_free(struct filter_output_stream *stream)
{
    json_decref(stream->sockets);
}

static int write_out(struct filter_output *filter_output, bool last, struct error *error)
{
    struct buffer *out = &filter_output->output.renderer.out;
    if (filter_output->packer && !out->failed) {
        buffer_clear(&filter_output->packed);
        int r =
            packer_add(filter_output->packer, out->data, out->size, last, &filter_output->packed);
        buffer_clear(out);
        buffer_add(out, filter_output->packed.data, filter_output->packed.size);
        out->failed |= r < 0;
    }
    int r = output_flush(&filter_output->output, error);
    filter_output->failed |= r < 0;
    return r;
}

int filter_output_flush(struct filter_output *filter_output, struct error *error)
{
    return filter_output->output.renderer.out.size > 0 ? write_out(filter_output, false, error) : 0;
}

static int flush_if_full(struct filter_output *filter_output, struct error *error)
{
    const struct renderer *renderer = &filter_output->output.renderer;
    bool full = renderer->out.size + renderer->notes.size >= FLUSH_SIZE;
    return full ? write_out(filter_output, false, error) : 0;
}

static void end_stream(struct filter_output *filter_output)
{
    const struct format *format = filter_output->output.format;
    struct renderer *renderer = &filter_output->output.renderer;
    if (format->settle)
        format->settle(renderer);
    if (format->release)
        format->release(renderer);
    json_decref(renderer->header);
    json_decref(renderer->pauses);
    *renderer = (struct renderer){
        .out = renderer->out,
        .notes = renderer->notes,
        .width = renderer->width,
        .height = renderer->height,
    };
}

static void begin_stream(struct filter_output *filter_output, const json_t *first)
{
    const struct format *format = filter_output->output.format;
    const char *refusal = format->refuses ? format->refuses(first) : NULL;
    const char *previous = json_get_string(filter_output->output.renderer.header, "watch");
    filter_output->headed = false;
    filter_output->refused = refusal;
    filter_output->n_refused += filter_output->refused;
    filter_output->refusal = refusal ?: filter_output->refusal;
    if (refusal || (previous && streq(previous, json_get_text(first, "continues"))))
        return;
    end_stream(filter_output);
    if (filter_output->n_drawn++ > 0)
        buffer_add_text(&filter_output->output.renderer.out, "\n");
}

/* A table would mix what is left with what is not, and say that the target ended after that. */
static void draw_summary(struct filter_output *filter_output, json_t *summary)
{
    bool cut = json_object_get(summary, "original");
    size_t i;
    json_t *name;
    json_auto_t *unfiltered = json_incref(json_object_get(summary, "unfiltered"));
    json_array_foreach(unfiltered, i, name)
        json_object_del(summary, json_string_value(name));
    if (cut)
        json_object_set_new(summary, "end", json_string("filtered"));
    output_record(&filter_output->output, summary);
    if (cut && filter_output->output.format == &format_table)
        table_add_wrapped(&filter_output->output.renderer,
                          "these figures are of what the filter left");
}

static int draw(void *context, struct span text, bool first, struct error *error)
{
    struct filter_output *filter_output = context;
    if (!first && filter_output->refused)
        return 0;
    json_auto_t *record = json_loadb(text.text, text.size, 0, NULL);
    if (!record)
        return error_memory(error);
    if (first)
        begin_stream(filter_output, record);
    if (filter_output->refused)
        return 0;
    const char *type = json_get_text(record, "type");
    bool is_header = streq(type, "header");
    if (!filter_output->headed && json_object_get(record, "counts")) {
        json_auto_t *header = titles_stand_in(record);
        output_record(&filter_output->output, header);
        filter_output->headed = true;
    }
    if (streq(type, "summary"))
        draw_summary(filter_output, record);
    else if (!is_header || !filter_output->headed)
        output_record(&filter_output->output, record);
    filter_output->headed |= is_header;
    return flush_if_full(filter_output, error);
}

static int put_by_stream(struct filter_output *filter_output, struct filter_output_stream *stream,
                         enum log_type type, struct span text, struct error *error)
{
    bool first = !stream->begun;
    stream->begun = true;
    if (first && !filter_output->live && filter_output->spool.size == 0)
        stream->live = filter_output->live = true;
    if (!stream->live)
        return spool_add(&filter_output->spool, &stream->chain, text, error);
    filter_output->live = type != LOG_SUMMARY;
    return draw(filter_output, text, first, error);
}

static int put_row(struct filter_output *filter_output, struct filter_output_stream *stream,
                   enum log_type type, struct span text, struct error *error)
{
    bool describes = type == LOG_HEADER || type == LOG_SUMMARY || !stream->begun;
    if (!describes && !stream->sockets)
        return spool_add(&filter_output->spool, &filter_output->chain, text, error);
    json_auto_t *record = json_loadb(text.text, text.size, 0, NULL);
    if (!record)
        return error_memory(error);
    if (describes) {
        stream->begun |= type == LOG_HEADER || json_object_get(record, "counts");
        int r = titles_add(&filter_output->titles, &filter_output->known, record, error);
        if (r < 0)
            return r;
    }
    if (type == LOG_HEADER && !stream->sockets)
        stream->sockets = titles_sockets(record);
    json_t *socket = json_array_get(stream->sockets, json_get_u64(record, "cpu"));
    if (json_object_get(record, "cpu") && json_is_integer(socket))
        json_object_set(record, "socket", socket);
    AUTO_BUFFER struct buffer row = {0};
    json_add(&row, record);
    return row.failed ? error_memory(error)
                      : spool_add(&filter_output->spool, &filter_output->chain,
                                  (struct span){row.data, row.size}, error);
}

static int draw_row(void *context, struct span text, bool first, struct error *error)
{
    struct filter_output *filter_output = context;
    if (first)
        output_record(&filter_output->output, filter_output->titles);
    json_auto_t *record = json_loadb(text.text, text.size, 0, NULL);
    if (!record)
        return error_memory(error);
    format_csv.record(&filter_output->output.renderer, record);
    return flush_if_full(filter_output, error);
}

static int put_mixed(struct filter_output *filter_output, struct span text, struct error *error)
{
    json_auto_t *record = json_loadb(text.text, text.size, 0, NULL);
    if (!record)
        return error_memory(error);
    output_record(&filter_output->output, record);
    return flush_if_full(filter_output, error);
}

int filter_output_put(struct filter_output *filter_output, struct filter_output_stream *stream,
                      enum log_type type, struct span text, struct error *error)
{
    const struct format *format = filter_output->output.format;
    if (format == &format_json) {
        buffer_add(&filter_output->output.renderer.out, text.text, text.size);
        buffer_add(&filter_output->output.renderer.out, "\n", 1);
        return flush_if_full(filter_output, error);
    }
    filter_output->n_stacks += type == LOG_STACK;
    if (format->mixes && type < LOG_STACK)
        return put_mixed(filter_output, text, error);
    if (!stream || type >= LOG_STACK)
        return 0;
    int r =
        (format == &format_csv ? put_row : put_by_stream)(filter_output, stream, type, text, error);
    filter_output->failed |= r < 0;
    return r;
}

int filter_output_finish(struct filter_output *filter_output, bool whole, struct error *error)
{
    const struct format *format = filter_output->output.format;
    if (filter_output->failed)
        return 0;
    int r = spool_replay(&filter_output->spool, format == &format_csv ? draw_row : draw,
                         filter_output, error);
    if (r < 0)
        return r;
    end_stream(filter_output);
    if (whole && filter_output->n_refused > 0 && filter_output->n_drawn == 0)
        return error_set(error, ERROR_FAILED, "%s; use -f csv", filter_output->refusal);
    if (whole || filter_output->output.written || filter_output->output.renderer.out.size > 0)
        r = write_out(filter_output, true, error);
    if (filter_output->n_refused > 0 && whole)
        say("streams that were left out: %ju; %s", (uintmax_t)filter_output->n_refused,
            filter_output->refusal);
    if (filter_output->n_drawn > 1 && format != &format_table)
        say("%ju streams follow one another, each under its own titles; choose one with --job or "
            "--id",
            (uintmax_t)filter_output->n_drawn);
    if (filter_output->n_stacks > 0)
        say("-f %s shows counts, and not the %ju stack samples; use -f json and 'hpcctl report'",
            format->name, (uintmax_t)filter_output->n_stacks);
    return r;
}
