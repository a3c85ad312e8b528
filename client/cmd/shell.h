/* Bash's quoting, both ways: the words of a line that is being typed, and text to add to it.
 * Nothing is expanded or run. */
#pragma once

#include "util/buffer.h"

#define SHELL_WORDS_MAX 1024

struct shell_line {
    char *words[SHELL_WORDS_MAX];   /* unquoted. The last is being typed, and may be empty */
    size_t starts[SHELL_WORDS_MAX]; /* of each, in the line */
    size_t n;
    char quote;       /* the one that is open at the end, or 0 */
    const char *tail; /* the end of the line, if that is half of an escape; or "" */
    char *storage;
};

/* It borrows the text. -E2BIG for too many words. */
int shell_split(const char *text, struct shell_line *line);
void shell_line_free(struct shell_line *line);
/* Appends a line with what is to replace `typed`, the part of the last word that bash is
 * completing, so that the word gains `more`. The line is printable, and runs nothing. */
void shell_add_completion(const struct shell_line *line, const char *typed, const char *more,
                          struct buffer *out);
