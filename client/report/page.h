/* A report as one HTML page, which has no script and refers to nothing outside itself. */
#pragma once

#include "client/report/layout.h"
#include "client/report/timeline.h"

/* page.css, which the build makes into lines; NULL follows the last. */
extern const char *const page_style[];

/* For any view, which may also append markup of its own to `out`. page_close() ends the page. */
struct layout *page_open(struct buffer *out);
void page_close(struct layout *layout);

void page_draw(const json_t *report, struct timeline *timeline, struct buffer *out);
