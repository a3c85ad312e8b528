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
/* What json_number_value() would give. */
double span_number(struct span value);
/* Whether this is a number with a fraction, and spelled as json_add() would. */
bool plain_fraction(struct span value);

/* Appends the text and returns true, if it has only letters, digits and "-./:_", which no format
 * escapes. */
static inline bool add_if_word(struct buffer *out, struct span text)
{
    static const bool in_word[256] = {
        ['-' ... ':'] = true, ['A' ... 'Z'] = true, ['_'] = true, ['a' ... 'z'] = true};
    char *end = buffer_reserve(out, text.size);
    bool word = true;
    for (size_t i = 0; i < text.size; i++)
        word &= in_word[(unsigned char)(end[i] = text.text[i])];
    out->size += word ? text.size : 0;
    return word;
}

static inline bool span_is_number(struct span value)
{
    return *value.text == '-' || (*value.text >= '0' && *value.text <= '9');
}
