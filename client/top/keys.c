/* What each key does. Positions may go past the end here; drawing brings them back. */
#include "client/top/view.h"

#define FAR (SIZE_MAX / 2)

static struct top_list *listing_of(struct view *view)
{
    return view->screen == SCREEN_CPUS ? &view->cpus : &view->jobs;
}

static void type(struct view *view, int key)
{
    size_t n = strlen(view->search);
    view->typing = key != PRESS_ENTER && key != PRESS_ESCAPE;
    if (key == PRESS_ESCAPE) {
        n = 0;
    } else if (key == PRESS_ERASE) {
        while (n > 0 && (view->search[--n] & 0xc0) == 0x80)
            continue;
    } else if (key >= ' ' && key <= UINT8_MAX && n + 1 < sizeof(view->search)) {
        view->search[n++] = (char)key;
    }
    view->search[n] = '\0';
}

static void move(struct view *view, size_t distance, bool down)
{
    bool scrolls = view->helping || view->screen == SCREEN_DETAIL;
    struct top_list *listing = listing_of(view);
    size_t *position = scrolls ? &view->scroll : &listing->cursor;
    *position = down ? MIN(*position + distance, FAR) : *position - MIN(*position, distance);
    if (!scrolls)
        listing->steered = listing->moved = true;
}

static void sort_by_next(struct top_list *listing, unsigned step)
{
    for (int tries = 0; tries < QUANTITIES && listing->sortable; tries++) {
        listing->by = (listing->by + step) % QUANTITIES;
        if (listing->sortable >> listing->by & 1)
            break;
    }
    listing->reversed = false;
}

static void go_back(struct view *view)
{
    if (!view->helping && view->screen == SCREEN_JOBS)
        *view->search = '\0';
    if (!view->helping) {
        view->screen = SCREEN_JOBS;
        poller_choose(view->poller, NULL);
    }
    view->helping = false;
    view->scroll = 0;
}

static void press_in_list(struct view *view, int key)
{
    struct top_list *listing = listing_of(view);
    bool jobs = view->screen == SCREEN_JOBS;
    if (key == '\t') {
        view->screen = jobs ? SCREEN_CPUS : SCREEN_JOBS;
        view->poller->wants_cpus = true;
    } else if (key == '<' || key == '>' || key == PRESS_LEFT || key == PRESS_RIGHT) {
        sort_by_next(listing, key == '>' || key == PRESS_RIGHT ? 1 : QUANTITIES - 1);
    } else if (key == 'r') {
        listing->reversed = !listing->reversed;
    } else if (key == '/' && jobs) {
        view->typing = true;
    } else if (key == PRESS_ENTER && jobs && listing->current) {
        poller_choose(view->poller, json_get_text(listing->current, "job"));
        listing->steered = true;
        view->screen = SCREEN_DETAIL;
        view->scroll = 0;
    }
}

bool view_press(struct view *view, int key)
{
    if (view->typing) {
        type(view, key);
    } else if (key == 'q') {
        return false;
    } else if (key == '?' || key == 'h') {
        view->helping = !view->helping;
        view->scroll = 0;
    } else if (key == PRESS_ESCAPE || key == PRESS_ERASE) {
        go_back(view);
    } else if (key == PRESS_UP || key == 'k' || key == PRESS_DOWN || key == 'j') {
        move(view, 1, key == PRESS_DOWN || key == 'j');
    } else if (key == PRESS_PAGE_UP || key == PRESS_PAGE_DOWN || key == ' ') {
        move(view, MAX(view->room, 2) - 1, key != PRESS_PAGE_UP);
    } else if (key == PRESS_HOME || key == PRESS_END) {
        move(view, FAR, key == PRESS_END);
    } else if (!view->helping && view->screen != SCREEN_DETAIL) {
        press_in_list(view, key);
    }
    return true;
}
