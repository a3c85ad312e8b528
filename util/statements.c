#include "util/statements.h"

#include <ctype.h>

#include "util/text.h"

struct reader {
    char *rest;
    unsigned line;
};

static bool starts_comment(const char *line, const char *c)
{
    return (*c == '#' || *c == ';') && (c == line || isspace((unsigned char)c[-1]));
}

static char *cut_comment(char *line)
{
    char quote = 0;
    for (char *c = line; *c; c++) {
        if (quote ? *c == quote : (*c == '"' || *c == '\'') && c > line && strchr(" \t=", c[-1])) {
            quote = (char)(quote ? 0 : *c);
        } else if (!quote && starts_comment(line, c)) {
            *c = '\0';
            break;
        }
    }
    return text_trim(line);
}

/* Text that is pasted from a web page brings no-break spaces. */
static char *plain_spaces(char *line)
{
    for (char *space = line; (space = strstr(space, "\xc2\xa0"));) {
        *space++ = ' ';
        memmove(space, space + 1, strlen(space));
    }
    return line;
}

static char *next_line(struct reader *reader)
{
    char *line = reader->rest, *end = line + strcspn(line, "\r\n");
    reader->rest = *end ? end + 1 + (end[0] == '\r' && end[1] == '\n') : NULL;
    *end = '\0';
    reader->line++;
    return cut_comment(plain_spaces(line));
}

/* A line that ends in a backslash goes on in the next. The result is joined in place. */
static char *next_statement(struct reader *reader)
{
    char *statement = next_line(reader);
    for (size_t n; (n = strlen(statement)) > 0 && statement[n - 1] == '\\';) {
        const char *more = reader->rest ? next_line(reader) : "";
        memmove(statement + n - 1, more, strlen(more) + 1);
    }
    return statement;
}

int statements_walk(char *text, size_t size, const char *origin, statement_visitor *visit,
                    void *context, struct error *error)
{
    bool has_nul = strlen(text) < size;
    struct reader reader = {(char *)(skip_prefix(text, "\xef\xbb\xbf") ?: text), 0};
    while (reader.rest) {
        unsigned line = reader.line + 1;
        char *statement = next_statement(&reader);
        int r = 0;
        if (has_nul && !reader.rest)
            r = error_set(error, ERROR_PARAMS,
                          "the line holds a NUL byte, as UTF-16 does; save the file as UTF-8");
        else if (*statement)
            r = visit(statement, line, context, error);
        if (r < 0) {
            error_prefix(error, "%s:%u", origin, line);
            return r;
        }
    }
    return 0;
}
