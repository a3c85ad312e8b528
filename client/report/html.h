/* Text in a page. */
#pragma once

#include "util/buffer.h"

/* Bytes of a name, and of a sentence, that a page shows. */
#define HTML_NAME_MAX 160
#define HTML_TEXT_MAX 2000

/* Appends anybody's text, fit for an element or a quoted attribute. Control characters are spelled
 * out as on a terminal. What is past `limit` bytes becomes an ellipsis. */
void html_add_text(struct buffer *out, const char *raw, size_t limit);
/* The markup `before` and `after` goes in as it is. */
void html_add_between(struct buffer *out, const char *before, const char *raw, size_t limit,
                      const char *after);
