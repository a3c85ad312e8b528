#include "client/report/html.h"

#include "util/text.h"

void html_add_text(struct buffer *out, const char *raw, size_t limit)
{
    AUTO_BUFFER struct buffer printable = {0};
    text_add_printable(&printable, raw);
    const char *text = buffer_text(&printable);
    size_t size = strnlen(text, limit);
    while ((text[size] & 0xc0) == 0x80)
        size--;
    for (size_t i = 0; i < size; i++) {
        if (strchr("<>&\"'", text[i]))
            buffer_printf(out, "&#%d;", text[i]);
        else
            buffer_add(out, &text[i], 1);
    }
    buffer_add_text(out, text[size] ? "…" : "");
}

void html_add_between(struct buffer *out, const char *before, const char *raw, size_t limit,
                      const char *after)
{
    buffer_add_text(out, before);
    html_add_text(out, raw, limit);
    buffer_add_text(out, after);
}
