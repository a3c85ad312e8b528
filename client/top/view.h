/* What top is showing, and how keys change that. */
#pragma once

#include "client/top/page.h"
#include "client/top/poller.h"
#include "client/top/terminal.h"

struct top_list {
    enum quantity by;
    bool reversed;
    unsigned sortable; /* a bit for each quantity that has a column */
    size_t cursor;
    size_t first;    /* on the screen */
    bool steered;    /* the cursor has been moved, and so follows its row */
    bool moved;      /* since the last drawing */
    json_t *current; /* the `job` and `watch` of the row under it, or NULL */
};

struct view {
    struct poller *poller;
    enum {
        SCREEN_JOBS,
        SCREEN_CPUS,
        SCREEN_DETAIL
    } screen;
    bool batch; /* no cursor, no keys, and no limit to the height */
    bool helping;
    bool typing; /* the search */
    char search[64];
    struct top_list jobs;
    struct top_list cpus;
    size_t scroll; /* of the detail or the help */
    size_t room;   /* lines that the last drawing had for what scrolls */
};

void view_free(struct view *view);
/* Fills an empty page. */
void view_draw(struct view *view, struct page *page, size_t height);
/* Returns false to quit. */
bool view_press(struct view *view, int key);

/* For view_draw(). */
void view_draw_list(struct view *view, struct page *page, size_t height);
void view_draw_detail(const struct view *view, struct page *page);
