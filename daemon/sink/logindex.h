/* Where in a log file a watch's records begin.
 *
 * A file has a watch's header before any of its other records, so the index lists only headers. It
 * is made when a file is first searched, extended when that has grown, and kept beside it under a
 * hidden name. The log's writer knows nothing of it. An index that is missing, damaged or of other
 * contents is made again, and one that cannot be saved is done without.
 *
 * It blocks. Any number of threads may use one file's index at once. */
#pragma once

#include "record/lines.h"

/* `lines` is open on the file `name` of that directory, and has not been read. Returns 1 and an
 * offset at or before the watch's first header, from which lines can be read; or 0 if the file has
 * none. It leaves `lines` somewhere in the file, and adds the index's size to its `bytes`. */
int logindex_find(int directory, const char *name, struct lines *lines, const char *watch,
                  uint64_t *offset);
