/* Stands in for ncurses.c in a build without that library. */
#include "client/top/terminal.h"

int terminal_open(struct error *error)
{
    return error_set(error, ERROR_UNAVAILABLE, "hpcctl was built without ncursesw");
}

void terminal_close(void)
{
}

void terminal_size(size_t *width, size_t *height)
{
    *width = *height = 0;
}

int terminal_key(void)
{
    return PRESS_NONE;
}

void terminal_show(UNUSED struct page *page)
{
}
