#include "util/text.h"

#include <ctype.h>

char *text_trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    size_t n = strlen(text);
    while (n > 0 && isspace((unsigned char)text[n - 1]))
        text[--n] = '\0';
    return text;
}

size_t text_decode(const char *text, uint32_t *code)
{
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *code = bytes[0];
    if (*code < 0x80)
        return 1;
    if (*code < 0xc0 || *code >= 0xf8)
        return 0;
    size_t n = *code < 0xe0 ? 2 : *code < 0xf0 ? 3 : 4;
    *code &= 0x7fU >> n;
    for (size_t i = 1; i < n; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < smallest[n] || *code > 0x10ffff || surrogate ? 0 : n;
}

/* Also the characters that reorder a line, break it, or hide in it. The joiners U+200C and U+200D
 * are not among them: Persian, Indic scripts and emoji are spelled with those. */
static bool is_control(uint32_t code)
{
    static const uint32_t ranges[][2] = {
        {0x0000, 0x001f}, {0x007f, 0x009f}, {0x061c, 0x061c}, {0x200b, 0x200b}, {0x200e, 0x200f},
        {0x2028, 0x202e}, {0x2060, 0x206f}, {0xfeff, 0xfeff}, {0xfff9, 0xfffb}, {0xe0000, 0xe007f},
    };
    for (size_t i = 0; i < ARRAY_SIZE(ranges) && code >= ranges[i][0]; i++)
        if (code <= ranges[i][1])
            return true;
    return false;
}

size_t text_next(const char *text, bool *printable)
{
    uint32_t code;
    size_t n = text_decode(text, &code);
    *printable = n > 0 && !is_control(code);
    return MAX(n, 1);
}

enum escape {
    ESCAPE_NOTHING,
    ESCAPE_CONTROLS,
    ESCAPE_TO_ASCII
};

static void add_text(struct buffer *out, const char *text, enum escape escape)
{
    while (*text) {
        uint32_t code;
        size_t n = text_decode(text, &code);
        code = n > 0 ? code : 0xfffd;
        if (escape != ESCAPE_NOTHING && is_control(code) && code < 0x100)
            buffer_printf(out, "\\x%02x", code);
        else if ((escape != ESCAPE_NOTHING && is_control(code)) ||
                 (escape == ESCAPE_TO_ASCII && code >= 0x80))
            buffer_printf(out, code > 0xffff ? "\\U%08x" : "\\u%04x", code);
        else if (n == 0)
            buffer_add_text(out, "\xef\xbf\xbd");
        else
            buffer_add(out, text, n);
        text += MAX(n, 1);
    }
}

void text_add_utf8(struct buffer *out, const char *text)
{
    add_text(out, text, ESCAPE_NOTHING);
}

void text_add_printable(struct buffer *out, const char *text)
{
    add_text(out, text, ESCAPE_CONTROLS);
}

void text_add_ascii(struct buffer *out, const char *text)
{
    add_text(out, text, ESCAPE_TO_ASCII);
}

void text_add_printable_json(struct buffer *out, const char *json)
{
    while (*json) {
        uint32_t code;
        size_t n = text_decode(json, &code);
        /* Below U+0020 JSON has only its own white space. */
        if (n == 0)
            buffer_add_text(out, "\\ufffd");
        else if (code < 0x20 || !is_control(code))
            buffer_add(out, json, n);
        else if (code <= 0xffff)
            buffer_printf(out, "\\u%04x", code);
        else
            buffer_printf(out, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
        json += MAX(n, 1);
    }
}

bool text_is_plain(const char *text)
{
    while (*text >= ' ' && *text <= '~')
        text++;
    return !*text;
}

bool text_is_printable(const char *text)
{
    bool printable = true;
    while (printable && *text)
        text += text_next(text, &printable);
    return printable;
}

static int fold(char c)
{
    return c == '_' ? '-' : tolower((unsigned char)c);
}

/* Insertions, deletions, substitutions and swaps of neighbours. */
static size_t edit_distance(const char *a, size_t n_a, const char *b, size_t n_b)
{
    uint8_t cost[SUGGESTION_SIZE][SUGGESTION_SIZE];
    for (size_t i = 0; i <= n_a; i++) {
        for (size_t j = 0; j <= n_b; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (uint8_t)(i + j);
                continue;
            }
            int best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = MIN(best, cost[i - 1][j - 1] + (fold(a[i - 1]) != fold(b[j - 1])));
            if (i > 1 && j > 1 && fold(a[i - 1]) == fold(b[j - 2]) &&
                fold(a[i - 2]) == fold(b[j - 1]))
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[n_a][n_b];
}

void suggestions_offer(struct suggestions *suggestions, const char *name)
{
    size_t n_typed = strlen(suggestions->typed), n_name = strlen(name);
    if (n_typed >= SUGGESTION_SIZE || n_name >= SUGGESTION_SIZE)
        return;
    size_t limit = MIN(n_typed / 3 + 1, 4);
    size_t distance = edit_distance(suggestions->typed, n_typed, name, n_name);
    if (distance > limit && n_typed >= 4 && strcasestr(name, suggestions->typed))
        distance = limit;
    if (distance > limit)
        return;

    size_t at = 0;
    for (; at < suggestions->n && suggestions->best[at].distance <= distance; at++)
        if (streq(suggestions->best[at].name, name))
            return;
    if (at == ARRAY_SIZE(suggestions->best))
        return;
    suggestions->n = MIN(suggestions->n + 1, ARRAY_SIZE(suggestions->best));
    for (size_t i = suggestions->n - 1; i > at; i--)
        suggestions->best[i] = suggestions->best[i - 1];
    suggestions->best[at].distance = distance;
    memcpy(suggestions->best[at].name, name, n_name + 1);
}

const char *suggestions_advice(struct suggestions *suggestions, const char *otherwise)
{
    char *end = suggestions->advice;
    for (size_t i = 0; i < suggestions->n; i++) {
        if (suggestions->best[i].distance > suggestions->best[0].distance + 1)
            break;
        end = stpcpy(end, i == 0 ? "; did you mean " : " or ");
        end = stpcpy(end, suggestions->best[i].name);
    }
    stpcpy(end, "?");
    return suggestions->n > 0 ? suggestions->advice : otherwise;
}
