/* Most of a log is samples that hold nothing unusual. Formats draw those from their text, since
 * building a tree would take twenty times as long as the rest. */
#pragma once

#include "record/parse.h"

/* The members that a log_record does not pick out. Strings are without their quotes. */
struct plain_sample {
    struct span box, cgroup, step;
    uint64_t target_pid, measured_ns; /* or LOG_ABSENT */
    bool system;
};

/* False unless it is a sample or a step with counts, with no member but the usual ones, and with no
 * escape in any string. */
bool plain_sample_read(const struct log_record *record, struct plain_sample *sample);
/* Whether this is a number with a fraction, and spelled as json_add() would. */
bool plain_fraction(struct span value);

static inline bool span_is_number(struct span value)
{
    return *value.text == '-' || (*value.text >= '0' && *value.text <= '9');
}
