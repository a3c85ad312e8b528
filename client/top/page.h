/* A screenful of lines in the making, the same for a terminal and for batch output.
 *
 * Styles are control bytes within the text. No other control character can get in, since all text
 * is made printable on the way. A line is cut at the page's width. */
#pragma once

#include "client/top/rows.h"
#include "util/units.h"

enum style {
    STYLE_PLAIN = 0x10,
    STYLE_BOLD,
    STYLE_FAINT,
    STYLE_ACCENT,
    STYLE_GOOD,
    STYLE_WARNING,
    STYLE_TITLE,
    STYLE_SORTED,
    STYLE_SELECTED,
    STYLE_END,
};

struct page {
    struct buffer text;
    size_t width;
    bool unicode; /* or else only ASCII may be used */
    size_t column;
    size_t lines; /* that have been ended */
};

void page_clear(struct page *page);
/* In exactly `width` columns: padded, on the left if `right` is set, or cut short with dots. */
void page_cell(struct page *page, enum style style, const char *raw, size_t width, bool right);
void page_printf(struct page *page, enum style style, const char *format, ...) PRINTF(3, 4);
/* Whole lines, broken at spaces. */
void page_paragraph(struct page *page, enum style style, const char *raw);
/* A bar that is full at a share of 1. */
void page_bar(struct page *page, double share, size_t width);
/* The latest values, on a scale of whole CPUs that is at most `given`. */
void page_sparkline(struct page *page, const struct history *history, double given, size_t width);
void page_end_line(struct page *page);
/* Appends up to `n` of the other page's lines, from `first` on. */
void page_add_lines(struct page *page, struct page *other, size_t first, size_t n);
/* Appends the text with no styles, and no blanks at the ends of lines. */
void page_add_plain(struct page *page, struct buffer *out);

/* With `?` for unknown, and `~` before an estimate. */
struct label figure_label(struct figure figure, enum quantity quantity);
