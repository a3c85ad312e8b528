#include "client/output.h"

#include <fcntl.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "util/file.h"
#include "util/text.h"
#include "util/units.h"

void say(const char *format, ...)
{
    char raw[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof(raw), format, args);
    va_end(args);
    AUTO_BUFFER struct buffer text = {0};
    text_add_printable(&text, raw);
    fprintf(stderr, "hpcctl: %s\n", buffer_text(&text));
}

/* Asked again after each write, so that a table follows a window that is resized. */
static void measure_terminal(struct output *output)
{
    struct winsize size = {0};
    uint64_t columns;
    if (ioctl(output->fd, TIOCGWINSZ, &size) < 0 && !output->path &&
        parse_count(getenv("COLUMNS") ?: "", &columns) == 0)
        size.ws_col = (unsigned short)MIN(columns, 10000);
    if (output->written && output->renderer.width != size.ws_col)
        output->renderer.lines = 0;
    output->renderer.width = size.ws_col;
    output->renderer.height = size.ws_row;
}

int output_open(struct output *output, const struct args *args, int standard_fd,
                struct error *error)
{
    *output = (struct output){.format = args->format, .fd = standard_fd};
    if (args->output && streq(args->output, "-")) {
        output->fd = STDOUT_FILENO;
    } else if (args->output) {
        int flags = O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY;
        output->path = args->output;
        output->fd = open(output->path, flags | O_EXCL, 0666);
        output->created = output->fd >= 0;
        if (output->fd < 0 && errno == EEXIST)
            output->fd = open(output->path, flags, 0666);
        if (output->fd < 0)
            return error_set(error, ERROR_FAILED, "cannot write %s: %s; name another file",
                             output->path, strerror(errno));
    }
    output->terminal = isatty(output->fd);
    if (output->format == &format_table)
        measure_terminal(output);
    return 0;
}

void output_close(struct output *output)
{
    if (output->path && output->created && !output->written)
        unlink(output->path);
    if (output->path)
        fd_close(&output->fd);
    if (output->format->release)
        output->format->release(&output->renderer);
    json_decref(output->renderer.pauses);
    buffer_free(&output->renderer.out);
    buffer_free(&output->renderer.notes);
    json_decref(output->renderer.header);
}

void output_record(struct output *output, const json_t *record)
{
    if (streq(json_get_text(record, "type"), "header")) {
        json_decref(output->renderer.header);
        output->renderer.header = json_deep_copy(record);
    }
    /* Only JSON has stacks, so to the other formats no stack is missing. */
    if (output->format == &format_json || !json_is_true(json_object_get(record, "stacks")))
        output->format->record(&output->renderer, record);
}

/* JSON needs no escape for much that a terminal would obey. */
static void guard_terminal(struct output *output)
{
    struct buffer *out = &output->renderer.out, safe = {0};
    text_add_printable_json(&safe, buffer_text(out));
    safe.failed |= out->failed;
    buffer_free(out);
    *out = safe;
}

int output_flush(struct output *output, struct error *error)
{
    struct renderer *renderer = &output->renderer;
    char *notes = renderer->notes.size > 0 ? (char *)buffer_text(&renderer->notes) : NULL;
    for (const char *line; (line = strsep(&notes, "\n")) && *line;)
        say("%s", line);
    buffer_clear(&renderer->notes);
    if (output->format == &format_json && output->terminal)
        guard_terminal(output);
    if (renderer->out.failed)
        return error_memory(error);

    struct stat status;
    int r = 0;
    if (output->path && !output->written && fstat(output->fd, &status) == 0 &&
        S_ISREG(status.st_mode) && ftruncate(output->fd, 0) < 0)
        r = negative_errno();
    r = r ?: fd_write(output->fd, renderer->out.data, renderer->out.size, NULL);
    buffer_clear(&renderer->out);
    output->written = true;
    if (output->format == &format_table)
        measure_terminal(output);
    return r < 0 ? error_system(error, r, "cannot write %s", output->path ?: "the output") : 0;
}

static int output_whole(const struct args *args, const struct column *columns, const json_t *data,
                        bool is_list, struct error *error)
{
    AUTO_OUTPUT struct output output;
    int r = output_open(&output, args, STDOUT_FILENO, error);
    if (r < 0)
        return r;
    (is_list ? output.format->list : output.format->item)(&output.renderer, columns, data);
    return output_flush(&output, error);
}

int output_list(const struct args *args, const struct column *columns, const json_t *items,
                struct error *error)
{
    return output_whole(args, columns, items, true, error);
}

int output_item(const struct args *args, const struct column *columns, const json_t *item,
                struct error *error)
{
    return output_whole(args, columns, item, false, error);
}
