#include "client/cmd/shell.h"

#include <ctype.h>

#include "util/text.h"

/* Reads $'...' into `*out`, and returns its end; NULL if it has none. Of its escapes only \xHH,
 * which is what completions have, is understood. */
static const char *read_dollar_quote(const char *at, char **out)
{
    const char *end = strchr(at + 2, '\'');
    for (at += 2; end && at < end; at++) {
        if (at[0] == '\\' && at[1] == 'x' && isxdigit((unsigned char)at[2]) &&
            isxdigit((unsigned char)at[3])) {
            *(*out)++ = (char)strtoul((char[]){at[2], at[3], '\0'}, NULL, 16);
            at += 3;
        } else {
            *(*out)++ = *at;
        }
    }
    return end;
}

/* Returns where the word ends. */
static const char *read_word(const char *at, struct shell_line *line, char **out)
{
    for (; *at && (line->quote || !strchr(" \t\n", *at)); at++) {
        const char *end;
        if (line->quote ? *at == line->quote : *at == '\'' || *at == '"') {
            line->quote = (char)(line->quote ? 0 : *at);
        } else if (!line->quote && (streq(at, "\\") || streq(at, "$"))) {
            line->tail = at;
        } else if (!line->quote && skip_prefix(at, "$'")) {
            if (!(end = read_dollar_quote(at, out))) {
                line->tail = at;
                return at + strlen(at);
            }
            at = end;
        } else {
            at += *at == '\\' && at[1] &&
                  (!line->quote || (line->quote == '"' && strchr("\\\"$`", at[1])));
            *(*out)++ = *at;
        }
    }
    return at;
}

int shell_split(const char *text, struct shell_line *line)
{
    *line = (struct shell_line){.tail = "", .storage = malloc(strlen(text) + 1)};
    char *out = line->storage;
    for (const char *at = text; line->n < SHELL_WORDS_MAX;) {
        at += strspn(at, " \t\n");
        line->starts[line->n] = (size_t)(at - text);
        line->words[line->n++] = out;
        at = read_word(at, line, &out);
        *out++ = '\0';
        if (!*at)
            return 0;
    }
    return -E2BIG;
}

void shell_line_free(struct shell_line *line)
{
    free(TAKE(line->storage));
}

static void add_quoted(struct buffer *out, const char *text)
{
    for (size_t n; *text; text += n) {
        bool printable;
        n = text_next(text, &printable);
        for (size_t i = 0; i < n && !printable; i++)
            buffer_printf(out, "$'\\x%02x'", (unsigned char)text[i]);
        if (printable && n == 1 && !isalnum((unsigned char)*text) && !strchr("_-+.,/:=@%", *text))
            buffer_add_text(out, "\\");
        buffer_add(out, text, printable ? n : 0);
    }
}

/* Readline closes a quote that was open, unless the completion ends with that character; and drops
 * one that the completion starts with, right after the open one. */
static void add_within_quote(char quote, const char *typed, const char *more, struct buffer *out)
{
    if (text_is_printable(more) && !strpbrk(more, quote == '"' ? "\"\\$`!" : "'")) {
        buffer_add_text(out, more);
        return;
    }
    buffer_printf(out, "%.*s", *typed ? 1 : 2, (char[]){quote, quote});
    add_quoted(out, more);
    buffer_printf(out, "%c%c", quote, quote);
}

void shell_add_completion(const struct shell_line *line, const char *typed, const char *more,
                          struct buffer *out)
{
    AUTO_BUFFER struct buffer text = {0};
    if (line->quote)
        add_within_quote(line->quote, typed, more, &text);
    else
        add_quoted(&text, more);
    /* What several completions have in common can end within an escape. */
    const char *rest = skip_prefix(buffer_text(&text), line->tail);
    bool reopened = strchr(line->tail, '\'');
    if (rest)
        buffer_printf(out, "%s%s%s\n", typed, rest, reopened ? "''" : "");
}
