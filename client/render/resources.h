/* A summary's measurements as a few lines for people. A report gets its own from here too. */
#pragma once

#include "util/json.h"

#define RESOURCE_LABEL_WIDTH 8

/* A new array of objects, each with a `label` and a `text`, which is raw. One that has `missing` in
 * place of the text says why its topic was not measured. Unless `full` is set there are no such,
 * and a line is left out if it has little to say. */
json_t *resources_describe(const json_t *summary, bool full);
