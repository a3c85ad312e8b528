/* For drawing rows of CSV before all of the columns are known. */
#pragma once

#include "client/render/render.h"

/* The number of cells in each part of a row. A header's further columns go at the end of a part. */
struct csv_shape {
    size_t cells[6];
};

/* That of the renderer's header. */
struct csv_shape csv_shape(struct renderer *renderer);
/* Draws a plain sample as on that socket, which may be LOG_ABSENT. Returns false for any other
 * record, and with `only_whole` also if the header has no column for something in it. */
bool csv_add_sample(struct renderer *renderer, const struct log_record *record, uint64_t socket,
                    bool only_whole);
/* Draws a header or a summary, with no titles, unless it makes a note or may need another column.
 */
bool csv_add_if_whole(struct renderer *renderer, const json_t *record);
/* Appends a row, which has its newline, with each part cut or filled up with empty cells. */
void csv_add_reshaped(struct buffer *out, struct span row, const struct csv_shape *from,
                      const struct csv_shape *to);
