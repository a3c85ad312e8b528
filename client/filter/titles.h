/* Headers made up for the formats, which take their columns from one. */
#pragma once

#include "util/error.h"
#include "util/json.h"

#define TITLES_MAX 4096

/* For a stream that has lost its header: one with the events of this sample or gap. */
json_t *titles_stand_in(const json_t *record);
/* Gives `titles` the columns that the record's stream needs. It and `known` start as NULL. */
int titles_add(json_t **titles, json_t **known, const json_t *record, struct error *error);
/* An array with each CPU's socket, or NULL if the header has no rows for CPUs. */
json_t *titles_sockets(const json_t *header);
