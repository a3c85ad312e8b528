/* Numbers as people write them. Parsers take the whole text, ignore letter case, allow a blank
 * before the unit, and return -EINVAL or -ERANGE. Results never exceed INT64_MAX. */
#pragma once

#include "util/macro.h"

int parse_count(const char *text, uint64_t *count);
/* "100us", "1.5s", "30d". Only 0 needs no unit. */
int parse_duration(const char *text, uint64_t *ns);
/* "4096", "64K", "1.5GiB": powers of 1024. */
int parse_size(const char *text, uint64_t *bytes);

/* The whole part, kept between 0 and `most`; 0 for NaN. A cast of what a log holds is undefined. */
static inline uint64_t whole_part(double value, uint64_t most)
{
    return value >= (double)most ? most : value >= 1 ? (uint64_t)value : 0;
}

/* A short text returned by value, for use as a printf argument. */
struct label {
    char text[48];
};

/* Cut short if it does not fit. */
struct label label_printf(const char *format, ...) PRINTF(1, 2);
/* As "%.*f%s" gives it, and several times as fast. `decimals` is at most 2, and `ending` short. */
struct label label_fixed(double value, int decimals, const char *ending);
/* The largest unit that holds it exactly, so that it reads back: "100ms". */
struct label label_interval(uint64_t ns);
/* Three digits or so, for reading: "1.23 s", "2h 05m". */
struct label label_duration(uint64_t ns);
struct label label_size(uint64_t bytes);
/* "12.3 k", "4.56 G". */
struct label label_rounded(double value);
/* Every digit: "1,234,567". */
struct label label_exact(uint64_t value);
/* Small values keep their digits too: a miss ratio of 0.0004 is not 0.00. Large ones are as
 * label_rounded() has them, if their unit can take `prefixes`. */
struct label label_significant(double value, bool prefixes);
/* "1 node", "1,000 nodes". */
struct label label_many(uint64_t n, const char *noun);

/* These are for what has been worked out from counts, and give "?" for NaN. */
struct label label_percent(double share);
/* label_duration(), for a time that may be centuries of CPUs. */
struct label label_time(double ns);
/* label_rounded(), with no zeros at the end of a fraction. */
struct label label_figure(double value);
/* A number of CPUs that were busy: 0.07, 10.5 or 1,329. */
struct label label_busy(double cpus);
