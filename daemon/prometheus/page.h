/* One scrape's reply. The format wants each family's samples together, so the figures are gathered
 * first. Their text, many times their size, is made a piece at a time as the scraper takes it. */
#pragma once

#include <sys/types.h>

#include "daemon/base/config.h"
#include "daemon/prometheus/figures.h"

struct page;

/* `preface` is text that comes first, and is taken. */
struct page *page_new(struct buffer *preface, const struct label_keys *labels);
void page_free(struct page *page);
/* Takes the reference. With `at_start` they are shown as they were when counting began. */
void page_add(struct page *page, struct figures *figures, bool at_start);

/* Returns how many bytes it gave, which can be 0 before the end; or -ENODATA at the end.
 * Its work is bounded by `size`. */
ssize_t page_read(struct page *page, char *out, size_t size);
