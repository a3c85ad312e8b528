/* A report as text for a terminal. */
#pragma once

#include "client/render/render.h"
#include "client/report/layout.h"

/* For any view. It narrows the renderer to a width that reads well. Free it with screen_close(). */
struct layout *screen_open(struct renderer *renderer);
void screen_close(struct layout *layout);

void screen_draw(struct renderer *renderer, const json_t *report);
