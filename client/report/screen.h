/* A report as text for a terminal. */
#pragma once

#include "client/render/render.h"

void screen_draw(struct renderer *renderer, const json_t *report);
