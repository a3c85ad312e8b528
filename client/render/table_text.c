/* Measures, pads and wraps text, in the columns of a terminal. */
#include <wchar.h>

#include "client/render/render.h"
#include "util/text.h"

#define NARROWEST 12

/* The length of the first character, and the columns that it takes. */
static size_t measure(const char *text, size_t *columns)
{
    wchar_t wide;
    size_t n = mbrtowc(&wide, text, strnlen(text, 4), &(mbstate_t){0});
    if (n <= 4) {
        int width = wcwidth(wide);
        *columns = width < 0 ? 1 : (size_t)width;
        return n;
    }
    /* The locale is not UTF-8, though the text is. */
    for (n = 1; (text[n] & 0xc0) == 0x80;)
        n++;
    *columns = 1;
    return n;
}

/* Returns the bytes that fit in `limit` columns, and how many columns they take. */
static size_t fit(const char *text, size_t limit, size_t *used)
{
    size_t size = 0;
    for (*used = 0; text[size];) {
        size_t columns, n = measure(text + size, &columns);
        if (*used + columns > limit)
            break;
        size += n;
        *used += columns;
    }
    return size;
}

size_t table_text_width(const char *text)
{
    if (text_is_plain(text))
        return strlen(text);
    AUTO_BUFFER struct buffer printable = {0};
    text_add_printable(&printable, text);
    size_t used;
    fit(buffer_text(&printable), SIZE_MAX, &used);
    return used;
}

void table_add_cell(struct buffer *out, const char *raw, size_t width, bool right)
{
    size_t length = strlen(raw);
    if (length <= width && text_is_plain(raw)) {
        size_t end = out->size + width;
        memset(buffer_reserve(out, width), ' ', width);
        out->size += right ? width - length : 0;
        buffer_add(out, raw, length);
        out->size = end;
        return;
    }
    AUTO_BUFFER struct buffer printable = {0};
    text_add_printable(&printable, raw);
    const char *text = buffer_text(&printable), *dots = "";
    size_t used, size = fit(text, width, &used);
    if (text[size] && width > 3) {
        size = fit(text, width - 3, &used);
        dots = "...";
    }
    int padding = (int)(width - used - strlen(dots));
    buffer_printf(out, "%*s%.*s%s%*s", right ? padding : 0, "", (int)size, text, dots,
                  right ? 0 : padding, "");
}

void table_end_line(struct buffer *out)
{
    while (out->size > 0 && out->data[out->size - 1] == ' ')
        out->size--;
    buffer_add_text(out, "\n");
}

void table_add_hanging(struct renderer *renderer, const char *text, size_t hang)
{
    for (size_t indent = 0; *text;) {
        size_t used, line = strcspn(text, "\n");
        size_t size =
            renderer->width > hang + NARROWEST ? fit(text, renderer->width - indent, &used) : line;
        const char *space = size < line ? memrchr(text, ' ', size + 1) : NULL;
        /* The blanks that align a line's start are no place to break it. */
        if (space && indent == 0 && (size_t)(space - text) < hang)
            space = NULL;
        size = space ? (size_t)(space - text) : MIN(size, line);
        buffer_printf(&renderer->out, "%*s%.*s\n", (int)indent, "", (int)size, text);
        indent = size < line ? hang : 0;
        text += size + (text[size] == ' ' || text[size] == '\n');
    }
}

void table_add_wrapped(struct renderer *renderer, const char *text)
{
    table_add_hanging(renderer, text, 2);
}
