#include "daemon/prometheus/exposition.h"

#include <ctype.h>
#include <math.h>

#include "util/text.h"

void exposition_add_family(struct buffer *out, const char *name, const char *help)
{
    const char *suffix = strrchr(name, '_');
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name,
                  suffix && streq(suffix, "_total") ? "counter" : "gauge");
}

/* Not so for most of systemd's own, such as \x2d, which therefore stay as they are. */
static bool looks_escaped(const char *text)
{
    if (text[1] != 'x' || !isxdigit((unsigned char)text[2]) || !isxdigit((unsigned char)text[3]))
        return false;
    unsigned long byte = strtoul((const char[]){text[2], text[3], '\0'}, NULL, 16);
    return byte < ' ' || byte >= 0x7f || byte == '\\';
}

void exposition_add_quoted(struct buffer *out, const char *text)
{
    buffer_add(out, "\"", 1);
    const char *plain = text;
    while (*text) {
        bool printable = *text >= ' ' && *text <= '~';
        size_t n = printable ? 1 : text_next(text, &printable);
        if (printable && *text != '"' && *text != '\\') {
            text += n;
            continue;
        }
        buffer_add(out, plain, (size_t)(text - plain));
        if (*text == '\n')
            buffer_add_text(out, "\\n");
        else if (*text == '"' || (*text == '\\' && !looks_escaped(text)))
            buffer_printf(out, "\\%c", *text);
        else
            buffer_printf(out, "\\\\x%02x", (unsigned char)*text);
        plain = ++text;
    }
    buffer_add(out, plain, (size_t)(text - plain));
    buffer_add(out, "\"", 1);
}

void exposition_end_count(struct buffer *out, uint64_t value)
{
    exposition_end_decimal(out, value, 0);
}

void exposition_end_decimal(struct buffer *out, uint64_t value, unsigned places)
{
    uint64_t unit = 1;
    for (; places > 0 && value % 10 == 0; places--)
        value /= 10;
    for (unsigned i = 0; i < places; i++)
        unit *= 10;
    char line[2 * U64_DIGITS_MAX + 2] = " ";
    char *end = put_u64(line + 1, value / unit);
    if (places > 0) {
        /* The leading 1 keeps the zeros, and gives its place to the point. */
        char *point = end;
        end = put_u64(point, unit + value % unit);
        *point = '.';
    }
    *end++ = '\n';
    buffer_add(out, line, (size_t)(end - line));
}

void exposition_end_real(struct buffer *out, double value)
{
    if (isfinite(value))
        buffer_printf(out, " %.15g\n", value);
    else
        buffer_add_text(out, " NaN\n");
}
