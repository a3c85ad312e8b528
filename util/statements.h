/* Files of one statement a line, as people save them: with a BOM, any line ends, no-break spaces,
 * comments after # or ;, and a backslash at the end of a line that goes on. */
#pragma once

#include "util/error.h"

/* `statement` is trimmed, not empty, and may be changed. */
typedef int statement_visitor(char *statement, unsigned line, void *context, struct error *error);

/* `text` is cut up. An error gets `origin` and the line in front of it. */
int statements_walk(char *text, size_t size, const char *origin, statement_visitor *visit,
                    void *context, struct error *error);
