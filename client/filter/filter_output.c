#include "client/filter/filter_output.h"

#include "client/filter/titles.h"
#include "util/json_write.h"

#define FLUSH_SIZE ((size_t)128 << 10)

int filter_output_open(struct filter_output *output, const struct format *format, const char *path,
                       struct error *error)
{
    *output = (struct filter_output){0};
    int r = output_open(&output->file, format, path, error);
    if (r < 0 || !path || !streq(strrchr(path, '.') ?: "", ZSTD_SUFFIX))
        return r;
    if (!zstd_available)
        return error_set(error, ERROR_FAILED,
                         "hpcctl was built without libzstd, and cannot compress %s; pipe its "
                         "output through 'zstd'",
                         path);
    packer_new(&output->packer);
    return 0;
}

void filter_output_close(struct filter_output *output)
{
    if (output->file.format)
        output_close(&output->file);
    packer_free(output->packer);
    buffer_free(&output->packed);
    spool_free(&output->spool);
    log_parser_free(&output->parser);
    format_csv.release(&output->early);
    json_decref(output->early.header);
    buffer_free(&output->early.out);
    buffer_free(&output->early.notes);
    json_decref(output->titles);
    json_decref(output->known);
}

void filter_output_stream_free(struct filter_output_stream *stream)
{
    json_decref(stream->sockets);
}

static int write_out(struct filter_output *output, bool last, struct error *error)
{
    struct buffer *out = &output->file.renderer.out;
    if (output->packer) {
        buffer_clear(&output->packed);
        packer_add(output->packer, out->data, out->size, last, &output->packed);
        buffer_clear(out);
        buffer_add(out, output->packed.data, output->packed.size);
    }
    int r = output_flush(&output->file, error);
    output->failed |= r < 0;
    return r;
}

int filter_output_flush(struct filter_output *output, struct error *error)
{
    return output->file.renderer.out.size > 0 ? write_out(output, false, error) : 0;
}

static int flush_if_full(struct filter_output *output, struct error *error)
{
    const struct renderer *renderer = &output->file.renderer;
    bool full = renderer->out.size + renderer->notes.size >= FLUSH_SIZE;
    return full ? write_out(output, false, error) : 0;
}

static void end_stream(struct filter_output *output)
{
    const struct format *format = output->file.format;
    struct renderer *renderer = &output->file.renderer;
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

static void begin_stream(struct filter_output *output, const json_t *first)
{
    const struct format *format = output->file.format;
    const char *refusal = format->refuses ? format->refuses(first) : NULL;
    const char *previous = json_get_string(output->file.renderer.header, "watch");
    output->headed = false;
    output->refused = refusal;
    output->n_refused += output->refused;
    output->refusal = refusal ?: output->refusal;
    if (refusal || (previous && streq(previous, json_get_text(first, "continues"))))
        return;
    end_stream(output);
    if (output->n_drawn++ > 0)
        buffer_add_text(&output->file.renderer.out, "\n");
}

/* A table would mix what is left with what is not, and say that the target ended after that. */
static void draw_summary(struct filter_output *output, json_t *summary)
{
    bool cut = json_object_get(summary, "original");
    size_t i;
    json_t *name;
    json_auto_t *unfiltered = json_incref(json_object_get(summary, "unfiltered"));
    json_array_foreach(unfiltered, i, name)
        json_object_del(summary, json_string_value(name));
    if (cut)
        json_object_set_new(summary, "end", json_string("filtered"));
    output_record(&output->file, summary);
    if (cut && output->file.format == &format_table)
        table_add_wrapped(&output->file.renderer, "these figures are of what the filter left");
}

static int draw(void *context, struct span text, bool first, struct error *error)
{
    struct filter_output *output = context;
    if (!first && output->refused)
        return 0;
    json_auto_t *record = json_loadb(text.text, text.size, 0, NULL);
    if (first)
        begin_stream(output, record);
    if (output->refused)
        return 0;
    const char *type = json_get_text(record, "type");
    bool is_header = streq(type, "header");
    if (!output->headed && json_object_get(record, "counts")) {
        json_auto_t *header = titles_stand_in(record);
        output_record(&output->file, header);
        output->headed = true;
    }
    if (streq(type, "summary"))
        draw_summary(output, record);
    else if (!is_header || !output->headed)
        output_record(&output->file, record);
    output->headed |= is_header;
    return flush_if_full(output, error);
}

static int put_by_stream(struct filter_output *output, struct filter_output_stream *stream,
                         enum log_type type, struct span text, struct error *error)
{
    bool first = !stream->begun;
    stream->begun = true;
    if (first && !output->live && output->spool.size == 0)
        stream->live = output->live = true;
    if (!stream->live)
        return spool_add(&output->spool, &stream->chain, text, error);
    output->live = type != LOG_SUMMARY;
    return draw(output, text, first, error);
}

/* An entry is lines, and then the shape of those that are CSV. */
static int spool_rows(struct filter_output *output, struct error *error)
{
    struct buffer *rows = &output->early.out;
    if (rows->size == 0)
        return 0;
    buffer_add(rows, &output->shape, sizeof(output->shape));
    struct span entry = {rows->data, rows->size};
    buffer_clear(rows);
    return spool_add(&output->spool, &output->chain, entry, error);
}

static int add_titles(struct filter_output *output, struct filter_output_stream *stream,
                      enum log_type type, const json_t *record, struct error *error)
{
    stream->begun |= type == LOG_HEADER || json_object_get(record, "counts");
    if (type == LOG_HEADER && !stream->sockets)
        stream->sockets = titles_sockets(record);
    int r = titles_add(&output->titles, &output->known, record, error);
    if (r < 0)
        return r;
    json_decref(output->early.header);
    output->early.header = json_copy(output->titles);
    /* A CPU's row keeps its socket, in case a later stream brings that column. */
    output->any_sockets |= stream->sockets != NULL;
    if (output->any_sockets)
        json_object_set_new(output->early.header, "rows", json_pack("[{}]"));
    struct csv_shape shape = csv_shape(&output->early);
    r = memcmp(&shape, &output->shape, sizeof(shape)) != 0 ? spool_rows(output, error) : 0;
    output->shape = shape;
    return r;
}

/* Few of the records that are put have been changed from how they were read. */
static const struct log_record *parse(struct filter_output *output, struct span text)
{
    return output->last_read && output->last_read->text.text == text.text
               ? output->last_read
               : log_parse(&output->parser, text.text);
}

/* The row gets its CPU's socket now, since the header may be gone when it is drawn. */
static void add_row(struct filter_output *output, const struct filter_output_stream *stream,
                    const struct log_record *record, struct span text)
{
    const json_t *found = record ? json_array_get(stream->sockets, record->cpu) : NULL;
    json_int_t socket = json_is_integer(found) ? json_integer_value(found) : -1;
    if (record && csv_add_sample(&output->early, record,
                                 socket < 0 ? record->socket : (uint64_t)socket, true))
        return;
    struct buffer *rows = &output->early.out;
    buffer_add(rows, text.text, text.size - 1);
    if (socket >= 0)
        json_write_i64(rows, "socket", socket);
    buffer_add_text(rows, "}\n");
}

static int put_row(struct filter_output *output, struct filter_output_stream *stream,
                   enum log_type type, struct span text, const json_t *tree, struct error *error)
{
    bool describes = type == LOG_HEADER || type == LOG_SUMMARY;
    json_auto_t *own = !tree && (describes || !stream->begun) ? span_json(text) : NULL;
    tree = tree ?: own;
    int r = tree ? add_titles(output, stream, type, tree, error) : 0;
    if (r < 0)
        return r;
    if (!describes || !csv_add_if_whole(&output->early, tree))
        add_row(output, stream, parse(output, text), text);
    return output->early.out.size >= FLUSH_SIZE ? spool_rows(output, error) : 0;
}

static void draw_late(struct filter_output *output, struct span text)
{
    const struct log_record *record = log_parse(&output->parser, text.text);
    if (!record || !format_csv.scanned(&output->file.renderer, record)) {
        json_auto_t *tree = json_loadb(text.text, text.size, 0, NULL);
        format_csv.record(&output->file.renderer, tree);
    }
}

static int draw_rows(void *context, struct span entry, UNUSED bool first, struct error *error)
{
    struct filter_output *output = context;
    struct renderer *renderer = &output->file.renderer;
    struct csv_shape from, to = csv_shape(renderer);
    const char *end = entry.text + entry.size - sizeof(from);
    memcpy(&from, end, sizeof(from));
    for (struct span row = {entry.text, 0}; (row.text += row.size) < end;) {
        row.size = (size_t)((const char *)rawmemchr(row.text, '\n') + 1 - row.text);
        if (*row.text == '{')
            draw_late(output, row);
        else
            csv_add_reshaped(&renderer->out, row, &from, &to);
        int r = flush_if_full(output, error);
        if (r < 0)
            return r;
    }
    return 0;
}

static int put_mixed(struct filter_output *output, struct span text, const json_t *tree,
                     struct error *error)
{
    const struct format *format = output->file.format;
    const struct log_record *record = format->scanned && !tree ? parse(output, text) : NULL;
    if (tree) {
        format->record(&output->file.renderer, tree);
    } else if (!record || !format->scanned(&output->file.renderer, record)) {
        json_auto_t *own = span_json(text);
        output_record(&output->file, own);
    }
    return flush_if_full(output, error);
}

int filter_output_put(struct filter_output *output, struct filter_output_stream *stream,
                      enum log_type type, struct span text, const json_t *tree, struct error *error)
{
    const struct format *format = output->file.format;
    if (format == &format_json) {
        buffer_add(&output->file.renderer.out, text.text, text.size);
        buffer_add(&output->file.renderer.out, "\n", 1);
        return flush_if_full(output, error);
    }
    output->n_stacks += type == LOG_STACK;
    if (format->mixes && type < LOG_STACK)
        return put_mixed(output, text, tree, error);
    if (!stream || type >= LOG_STACK)
        return 0;
    int r = format == &format_csv ? put_row(output, stream, type, text, tree, error)
                                  : put_by_stream(output, stream, type, text, error);
    output->failed |= r < 0;
    return r;
}

int filter_output_finish(struct filter_output *output, bool whole, struct error *error)
{
    const struct format *format = output->file.format;
    if (output->failed)
        return 0;
    if (output->titles)
        output_record(&output->file, output->titles);
    int r = spool_rows(output, error)
                ?: spool_replay(&output->spool, format == &format_csv ? draw_rows : draw, output,
                                error);
    if (r < 0)
        return r;
    end_stream(output);
    if (whole && output->n_refused > 0 && output->n_drawn == 0)
        return error_set(error, ERROR_FAILED, "%s; use -f csv", output->refusal);
    if (whole || output->file.written || output->file.renderer.out.size > 0)
        r = write_out(output, true, error);
    if (output->n_refused > 0 && whole)
        say("streams that were left out: %ju; %s", (uintmax_t)output->n_refused, output->refusal);
    if (output->n_drawn > 1 && format != &format_table)
        say("%ju streams follow one another, each under its own titles; choose one with --job or "
            "--id",
            (uintmax_t)output->n_drawn);
    if (output->n_stacks > 0)
        say("-f %s shows counts, and not the %ju stack samples; use -f json and 'hpcctl report'",
            format->name, (uintmax_t)output->n_stacks);
    return r;
}
