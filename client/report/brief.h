/* A job's report in a few lines, for the end of its output. */
#pragma once

#include "client/render/render.h"

void brief_draw(struct renderer *renderer, const json_t *report);
