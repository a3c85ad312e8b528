#include "client/top/page.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "client/render/render.h"
#include "util/text.h"

void page_clear(struct page *page)
{
    buffer_clear(&page->text);
    page->column = page->lines = 0;
}

static void page_style(struct page *page, enum style style)
{
    buffer_add(&page->text, &(char){(char)style}, 1);
}

static const char *clean(const struct page *page, const char *raw, struct buffer *out)
{
    if (text_is_plain(raw))
        return raw;
    (page->unicode ? text_add_printable : text_add_ascii)(out, raw);
    return buffer_text(out);
}

void page_cell(struct page *page, enum style style, const char *raw, size_t width, bool right)
{
    AUTO_BUFFER struct buffer text = {0};
    width = MIN(width, page->width - page->column);
    page_style(page, style);
    table_add_cell(&page->text, clean(page, raw, &text), width, right);
    page->column += width;
}

void page_printf(struct page *page, enum style style, const char *format, ...)
{
    AUTO_FREE char *raw = NULL;
    va_list args;
    va_start(args, format);
    if (vasprintf(&raw, format, args) < 0)
        raw = NULL;
    va_end(args);
    AUTO_BUFFER struct buffer text = {0};
    page_cell(page, style, raw ?: "", table_text_width(clean(page, raw ?: "", &text)), false);
}

void page_paragraph(struct page *page, enum style style, const char *raw)
{
    AUTO_BUFFER struct buffer text = {0};
    struct renderer wrapper = {.width = (unsigned)page->width};
    table_add_wrapped(&wrapper, clean(page, raw, &text));
    char *rest = wrapper.out.size > 0 ? (char *)buffer_text(&wrapper.out) : NULL;
    for (const char *line; (line = strsep(&rest, "\n")) && rest;) {
        page_printf(page, style, "%s", line);
        page_end_line(page);
    }
    buffer_free(&wrapper.out);
}

static void add_glyph(struct page *page, enum style style, const char *glyph)
{
    if (page->column == page->width)
        return;
    page_style(page, style);
    buffer_add_text(&page->text, glyph);
    page->column++;
}

void page_bar(struct page *page, double share, size_t width)
{
    size_t halves = share > 0 ? (size_t)(MIN(share, 1) * (double)width * 2 + 0.5) : 0;
    for (size_t i = 0; i < width; i++) {
        if (isnan(share))
            add_glyph(page, STYLE_PLAIN, " ");
        else if (halves >= 2 * i + 2)
            add_glyph(page, STYLE_GOOD, page->unicode ? "━" : "#");
        else if (halves == 2 * i + 1)
            add_glyph(page, STYLE_GOOD, page->unicode ? "╸" : "+");
        else
            add_glyph(page, STYLE_FAINT, page->unicode ? "·" : ".");
    }
}

/* The tallest block is left out, so that rows do not run together. */
void page_sparkline(struct page *page, const struct history *history, double given, size_t width)
{
    static const char *const blocks[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇"};
    static const char *const letters[] = {"_", ".", ":", "-", "=", "*", "#"};
    size_t n = MIN(history->n, width);
    const float *values = history->values + history->n - n;
    double top = 1;
    for (size_t i = 0; i < n; i++)
        if (values[i] > top * 1.05 && values[i] < CPUS_MAX)
            top = (double)(size_t)(values[i] + 0.95);
    top = given < top ? given : top;
    page_cell(page, STYLE_PLAIN, "", width - n, false);
    for (size_t i = 0; i < n; i++) {
        if (isnan(values[i])) {
            add_glyph(page, STYLE_WARNING, "?");
            continue;
        }
        size_t level = (size_t)(MIN(values[i] / top, 1) * 6 + 0.5);
        add_glyph(page, values[i] < 0.005 ? STYLE_FAINT : STYLE_ACCENT,
                  (page->unicode ? blocks : letters)[level]);
    }
}

void page_end_line(struct page *page)
{
    buffer_add_text(&page->text, "\n");
    page->column = 0;
    page->lines++;
}

void page_add_lines(struct page *page, struct page *other, size_t first, size_t n)
{
    const char *line = buffer_text(&other->text);
    for (size_t i = 0; *line && n > 0; i++) {
        size_t size = strcspn(line, "\n");
        if (i >= first) {
            buffer_add(&page->text, line, size);
            page_end_line(page);
            n--;
        }
        line += size + (line[size] == '\n');
    }
}

void page_add_plain(struct page *page, struct buffer *out)
{
    for (const char *c = buffer_text(&page->text); *c; c++) {
        if (*c == '\n')
            table_end_line(out);
        else if (*c < STYLE_PLAIN || *c >= STYLE_END)
            buffer_add(out, c, 1);
    }
}

struct label figure_label(struct figure figure, enum quantity quantity)
{
    if (isnan(figure.value))
        return figure.applies ? (struct label){"?"} : (struct label){"-"};
    if (quantity == BY_AGE)
        return label_duration((uint64_t)figure.value);
    if (quantity == BY_GIVEN)
        return label_fixed(figure.value, 0, "");
    bool size = quantity == BY_MEMORY || quantity == BY_READ || quantity == BY_WRITE;
    struct label label =
        size ? label_size(whole_part(figure.value, UINT64_MAX))
        : quantity == BY_USE || quantity == BY_GPU  ? label_fixed(figure.value * 100, 0, "%")
        : quantity == BY_CPUS || quantity == BY_IPC ? label_fixed(figure.value, 2, "")
                                                    : label_rounded(figure.value);
    const char *mark = figure.estimate ? "~" : figure.at_least ? ">=" : NULL;
    return mark ? label_printf("%s%.40s", mark, label.text) : label;
}
