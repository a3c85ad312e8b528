/* Follows the streams in a log or on a connection, and checks that counts are conserved. */
#pragma once

#include "tests/fuzz/fuzz.h"

/* `streams` is an object that starts empty. By watch, it gets the `sums` so far, and the `summary`.
 * A stream whose header it has not seen is passed over. */
void audit_record(json_t *streams, json_t *record);
/* Every line must be a record. */
void audit_log(json_t *streams, const struct buffer *log);
