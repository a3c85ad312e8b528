/* The whole screen of the terminal on stdin and stdout. There can be only one. */
#pragma once

#include "client/top/page.h"
#include "util/error.h"

/* Other keys are their bytes. */
enum {
    PRESS_NONE = -1,
    PRESS_UP = 0x100,
    PRESS_DOWN,
    PRESS_LEFT,
    PRESS_RIGHT,
    PRESS_PAGE_UP,
    PRESS_PAGE_DOWN,
    PRESS_HOME,
    PRESS_END,
    PRESS_ENTER,
    PRESS_ESCAPE,
    PRESS_ERASE,
    PRESS_OTHER, /* or the window has changed */
};

/* From here to terminal_close(), a fatal signal puts the terminal back as it was. */
int terminal_open(struct error *error);
void terminal_close(void);
void terminal_size(size_t *width, size_t *height);
/* It does not wait. Call it after a SIGWINCH too. */
int terminal_key(void);
void terminal_show(struct page *page);
