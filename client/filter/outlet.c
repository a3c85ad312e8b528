#include "client/filter/outlet.h"

#include "client/filter/titles.h"

#define FLUSH_SIZE ((size_t)128 << 10)

int outlet_open(struct outlet *outlet, const struct format *format, const char *path,
                struct error *error)
{
    *outlet = (struct outlet){0};
    int r = output_open(&outlet->output, &(struct args){.format = format, .output = path},
                        STDOUT_FILENO, error);
    if (r < 0 || !path || !streq(strrchr(path, '.') ?: "", ZSTD_SUFFIX))
        return r;
    if (!zstd_available)
        return error_set(error, ERROR_FAILED,
                         "hpcctl was built without libzstd, and cannot compress %s; pipe its "
                         "output through 'zstd'",
                         path);
    return packer_new(&outlet->packer) < 0 ? error_memory(error) : 0;
}

void outlet_close(struct outlet *outlet)
{
    if (outlet->output.format)
        output_close(&outlet->output);
    packer_free(outlet->packer);
    buffer_free(&outlet->packed);
    spool_free(&outlet->spool);
    json_decref(outlet->titles);
    json_decref(outlet->known);
}

void outlet_stream_free(struct outlet_stream *stream)
{
    json_decref(stream->sockets);
}

static int write_out(struct outlet *outlet, bool last, struct error *error)
{
    struct buffer *out = &outlet->output.renderer.out;
    if (outlet->packer && !out->failed) {
        buffer_clear(&outlet->packed);
        int r = packer_add(outlet->packer, out->data, out->size, last, &outlet->packed);
        buffer_clear(out);
        buffer_add(out, outlet->packed.data, outlet->packed.size);
        out->failed |= r < 0;
    }
    int r = output_flush(&outlet->output, error);
    outlet->failed |= r < 0;
    return r;
}

int outlet_flush(struct outlet *outlet, struct error *error)
{
    return outlet->output.renderer.out.size > 0 ? write_out(outlet, false, error) : 0;
}

static int flush_if_full(struct outlet *outlet, struct error *error)
{
    const struct renderer *renderer = &outlet->output.renderer;
    bool full = renderer->out.size + renderer->notes.size >= FLUSH_SIZE;
    return full ? write_out(outlet, false, error) : 0;
}

static void end_stream(struct outlet *outlet)
{
    const struct format *format = outlet->output.format;
    struct renderer *renderer = &outlet->output.renderer;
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

static void begin_stream(struct outlet *outlet, const json_t *first)
{
    const struct format *format = outlet->output.format;
    const char *refusal = format->refuses ? format->refuses(first) : NULL;
    const char *previous = json_get_string(outlet->output.renderer.header, "watch");
    outlet->headed = false;
    outlet->refused = refusal;
    outlet->n_refused += outlet->refused;
    outlet->refusal = refusal ?: outlet->refusal;
    if (refusal || (previous && streq(previous, json_get_text(first, "continues"))))
        return;
    end_stream(outlet);
    if (outlet->n_drawn++ > 0)
        buffer_add_text(&outlet->output.renderer.out, "\n");
}

/* A table would mix what is left with what is not, and say that the target ended after that. */
static void draw_summary(struct outlet *outlet, json_t *summary)
{
    bool cut = json_object_get(summary, "original");
    size_t i;
    json_t *name;
    json_auto_t *unfiltered = json_incref(json_object_get(summary, "unfiltered"));
    json_array_foreach(unfiltered, i, name)
        json_object_del(summary, json_string_value(name));
    if (cut)
        json_object_set_new(summary, "end", json_string("filtered"));
    output_record(&outlet->output, summary);
    if (cut && outlet->output.format == &format_table)
        table_add_wrapped(&outlet->output.renderer, "these figures are of what the filter left");
}

static int draw(void *context, struct span text, bool first, struct error *error)
{
    struct outlet *outlet = context;
    if (!first && outlet->refused)
        return 0;
    json_auto_t *record = json_loadb(text.text, text.size, 0, NULL);
    if (!record)
        return error_memory(error);
    if (first)
        begin_stream(outlet, record);
    if (outlet->refused)
        return 0;
    const char *type = json_get_text(record, "type");
    bool is_header = streq(type, "header");
    if (!outlet->headed && json_object_get(record, "counts")) {
        json_auto_t *header = titles_stand_in(record);
        output_record(&outlet->output, header);
        outlet->headed = true;
    }
    if (streq(type, "summary"))
        draw_summary(outlet, record);
    else if (!is_header || !outlet->headed)
        output_record(&outlet->output, record);
    outlet->headed |= is_header;
    return flush_if_full(outlet, error);
}

static int put_by_stream(struct outlet *outlet, struct outlet_stream *stream, enum log_type type,
                         struct span text, struct error *error)
{
    bool first = !stream->begun;
    stream->begun = true;
    if (first && !outlet->live && outlet->spool.size == 0)
        stream->live = outlet->live = true;
    if (!stream->live)
        return spool_add(&outlet->spool, &stream->chain, text, error);
    outlet->live = type != LOG_SUMMARY;
    return draw(outlet, text, first, error);
}

static int put_row(struct outlet *outlet, struct outlet_stream *stream, enum log_type type,
                   struct span text, struct error *error)
{
    bool describes = type == LOG_HEADER || type == LOG_SUMMARY || !stream->begun;
    if (!describes && !stream->sockets)
        return spool_add(&outlet->spool, &outlet->chain, text, error);
    json_auto_t *record = json_loadb(text.text, text.size, 0, NULL);
    if (!record)
        return error_memory(error);
    if (describes) {
        stream->begun |= type == LOG_HEADER || json_object_get(record, "counts");
        int r = titles_add(&outlet->titles, &outlet->known, record, error);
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
                      : spool_add(&outlet->spool, &outlet->chain, (struct span){row.data, row.size},
                                  error);
}

static int draw_row(void *context, struct span text, bool first, struct error *error)
{
    struct outlet *outlet = context;
    if (first)
        output_record(&outlet->output, outlet->titles);
    json_auto_t *record = json_loadb(text.text, text.size, 0, NULL);
    if (!record)
        return error_memory(error);
    format_csv.record(&outlet->output.renderer, record);
    return flush_if_full(outlet, error);
}

static int put_mixed(struct outlet *outlet, struct span text, struct error *error)
{
    json_auto_t *record = json_loadb(text.text, text.size, 0, NULL);
    if (!record)
        return error_memory(error);
    output_record(&outlet->output, record);
    return flush_if_full(outlet, error);
}

int outlet_put(struct outlet *outlet, struct outlet_stream *stream, enum log_type type,
               struct span text, struct error *error)
{
    const struct format *format = outlet->output.format;
    if (format == &format_json) {
        buffer_add(&outlet->output.renderer.out, text.text, text.size);
        buffer_add(&outlet->output.renderer.out, "\n", 1);
        return flush_if_full(outlet, error);
    }
    outlet->n_stacks += type == LOG_STACK;
    if (format->mixes && type < LOG_STACK)
        return put_mixed(outlet, text, error);
    if (!stream || type >= LOG_STACK)
        return 0;
    int r = (format == &format_csv ? put_row : put_by_stream)(outlet, stream, type, text, error);
    outlet->failed |= r < 0;
    return r;
}

int outlet_finish(struct outlet *outlet, bool whole, struct error *error)
{
    const struct format *format = outlet->output.format;
    if (outlet->failed)
        return 0;
    int r = spool_replay(&outlet->spool, format == &format_csv ? draw_row : draw, outlet, error);
    if (r < 0)
        return r;
    end_stream(outlet);
    if (whole && outlet->n_refused > 0 && outlet->n_drawn == 0)
        return error_set(error, ERROR_FAILED, "%s; use -f csv", outlet->refusal);
    if (whole || outlet->output.written || outlet->output.renderer.out.size > 0)
        r = write_out(outlet, true, error);
    if (outlet->n_refused > 0 && whole)
        say("streams that were left out: %ju; %s", (uintmax_t)outlet->n_refused, outlet->refusal);
    if (outlet->n_drawn > 1 && format != &format_table)
        say("%ju streams follow one another, each under its own titles; choose one with --job or "
            "--id",
            (uintmax_t)outlet->n_drawn);
    if (outlet->n_stacks > 0)
        say("-f %s shows counts, and not the %ju stack samples; use -f json and 'hpcctl report'",
            format->name, (uintmax_t)outlet->n_stacks);
    return r;
}
