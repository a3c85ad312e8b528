/* Text that comes from people, or from names that people chose. */
#pragma once

#include "util/buffer.h"

/* Cuts off blanks at both ends, in place. */
char *text_trim(char *text);

/* Appends the text as valid UTF-8, with U+FFFD for each byte that is not. */
void text_add_utf8(struct buffer *out, const char *text);
/* The same, and control characters become \xNN, so that a terminal shows and does not obey. Those
 * that change the direction of text, or are invisible, become \uNNNN. */
void text_add_printable(struct buffer *out, const char *text);
/* The same, and so does all else that is not ASCII. */
void text_add_ascii(struct buffer *out, const char *text);
/* Appends JSON that means the same, with those characters as escapes. */
void text_add_printable_json(struct buffer *out, const char *json);
/* Whether it is all printable ASCII, so that none of those changes it, and a byte takes a column.
 */
bool text_is_plain(const char *text);
bool text_is_printable(const char *text);
/* The length of the first character, or 0 if that is not valid UTF-8. */
size_t text_decode(const char *text, uint32_t *code);
/* The bytes in the first character of a text that is not empty; 1 if it is not valid. */
size_t text_next(const char *text, bool *printable);

#define SUGGESTION_SIZE 96

/* Collects the known names nearest to a misspelt one. Set `typed` and zero the rest. */
struct suggestions {
    const char *typed;
    size_t n;
    struct {
        size_t distance;
        char name[SUGGESTION_SIZE];
    } best[3];
    char advice[3 * SUGGESTION_SIZE + 32];
};

void suggestions_offer(struct suggestions *suggestions, const char *name);
/* Returns "; did you mean a or b?", or `otherwise` if nothing was near. */
const char *suggestions_advice(struct suggestions *suggestions, const char *otherwise);
