#include "util/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

#include "util/buffer.h"
#include "util/clock.h"

struct unit {
    const char *name;
    uint64_t factor;
};

/* Rising, with each factor's usual name last. */
static const struct unit durations[] = {
    {"ns", 1},
    {"µs", NS_PER_US},
    {"us", NS_PER_US},
    {"ms", NS_PER_MS},
    {"sec", NS_PER_S},
    {"s", NS_PER_S},
    {"min", 60 * NS_PER_S},
    {"m", 60 * NS_PER_S},
    {"h", 3600 * NS_PER_S},
    {"d", NS_PER_DAY},
};

#define KIB UINT64_C(1024)
static const struct unit sizes[] = {
    {"", 1},           {"b", 1},           {"k", KIB},         {"kb", KIB},
    {"kib", KIB},      {"m", KIB << 10},   {"mb", KIB << 10},  {"mib", KIB << 10},
    {"g", KIB << 20},  {"gb", KIB << 20},  {"gib", KIB << 20}, {"t", KIB << 30},
    {"tb", KIB << 30}, {"tib", KIB << 30},
};

/* Decimal arithmetic in integers: 0.1s must be exactly 100ms. */
static int parse_scaled(const char *text, const struct unit *units, size_t n, uint64_t *result)
{
    unsigned __int128 digits = 0;
    uint64_t divisor = 1;
    size_t n_digits = 0;
    for (bool fraction = false;; text++) {
        if (*text == '.' && !fraction) {
            fraction = true;
            continue;
        }
        if (!isdigit((unsigned char)*text))
            break;
        if (++n_digits > 19)
            return -ERANGE;
        digits = digits * 10 + (unsigned)(*text - '0');
        divisor *= fraction ? 10 : 1;
    }
    text += strspn(text, " \t");
    for (size_t i = 0; n_digits > 0 && i < n; i++) {
        if (strcasecmp(text, units[i].name) != 0)
            continue;
        unsigned __int128 value = digits * units[i].factor / divisor;
        if (value > INT64_MAX || (value == 0 && digits > 0))
            return -ERANGE;
        *result = (uint64_t)value;
        return 0;
    }
    return -EINVAL;
}

int parse_count(const char *text, uint64_t *count)
{
    return strchr(text, '.') ? -EINVAL : parse_scaled(text, sizes, 1, count);
}

int parse_duration(const char *text, uint64_t *ns)
{
    return parse_scaled(streq(text, "0") ? "0s" : text, durations, ARRAY_SIZE(durations), ns);
}

int parse_size(const char *text, uint64_t *bytes)
{
    return parse_scaled(text, sizes, ARRAY_SIZE(sizes), bytes);
}

struct label label_printf(const char *format, ...)
{
    struct label label;
    va_list args;
    va_start(args, format);
    vsnprintf(label.text, sizeof(label.text), format, args);
    va_end(args);
    return label;
}

struct label label_fixed(double value, int decimals, const char *ending)
{
    if (signbit(value) || !(value < 1e15))
        return label_printf("%.*f%s", decimals, value, ending);
    /* A long double holds the product exactly, so a tie is seen, and goes to the even digit. */
    unsigned scale = decimals == 2 ? 100 : decimals == 1 ? 10 : 1;
    long double scaled = (long double)value * scale;
    uint64_t whole = (uint64_t)scaled;
    long double rest = scaled - whole;
    whole += rest > 0.5L || (rest == 0.5L && whole % 2 == 1);
    struct label label;
    char *point = put_u64(label.text, whole / scale), *end = point;
    if (decimals > 0) {
        end =
            put_u64(point, scale + whole % scale); /* its leading 1 keeps the place of the point */
        *point = '.';
    }
    memcpy(end, ending, strlen(ending) + 1);
    return label;
}

struct label label_interval(uint64_t ns)
{
    size_t i = ARRAY_SIZE(durations) - 1;
    while (ns % durations[i].factor)
        i--;
    return label_printf("%" PRIu64 "%s", ns / durations[i].factor, ns > 0 ? durations[i].name : "");
}

static struct label three_digits(double value, double step, const char *const *names)
{
    bool whole = value == (double)whole_part(value, UINT64_MAX);
    for (; value >= 999.5 && names[1]; names++) {
        value /= step;
        whole = false;
    }
    int decimals = whole || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
    return label_fixed(value, decimals, *names);
}

struct label label_duration(uint64_t ns)
{
    uint64_t s = ns / NS_PER_S;
    if (s < 100)
        return three_digits((double)ns, 1000, (const char *[]){" ns", " us", " ms", " s", NULL});
    if (s < 3600)
        return label_printf("%" PRIu64 "m %02" PRIu64 "s", s / 60, s % 60);
    return label_printf("%" PRIu64 "h %02" PRIu64 "m", s / 3600, s / 60 % 60);
}

struct label label_size(uint64_t bytes)
{
    return three_digits((double)bytes, 1024,
                        (const char *[]){" B", " KiB", " MiB", " GiB", " TiB", NULL});
}

struct label label_rounded(double value)
{
    return three_digits(value, 1000, (const char *[]){"", " k", " M", " G", " T", " P", NULL});
}

struct label label_exact(uint64_t value)
{
    char digits[U64_DIGITS_MAX];
    size_t n = (size_t)(put_u64(digits, value) - digits), length = 0;
    struct label label = {0};
    for (size_t i = 0; i < n; i++) {
        if (i > 0 && (n - i) % 3 == 0)
            label.text[length++] = ',';
        label.text[length++] = digits[i];
    }
    return label;
}

struct label label_significant(double value, bool prefixes)
{
    double size = value < 0 ? -value : value;
    if (size >= 999.5 && size < 1e18 && prefixes)
        return label_printf("%s%s", value < 0 ? "-" : "", label_rounded(size).text);
    if (size >= 999999.5 || (size > 0 && size < 0.0001))
        return label_printf("%.1e", value);
    int decimals = size >= 99.95    ? 0
                   : size >= 9.995  ? 1
                   : size >= 0.9995 ? 2
                   : size >= 0.0995 ? 3
                   : size >= 0.001  ? 4
                                    : 5;
    return size > 0 ? label_printf("%.*f", decimals, value) : (struct label){"0"};
}

struct label label_many(uint64_t n, const char *noun)
{
    return label_printf("%s %.19s%s", label_exact(n).text, noun, n == 1 ? "" : "s");
}

static const struct label unknown = {"?"};

struct label label_percent(double share)
{
    if (share > 0 && share < 0.005)
        return (struct label){"<1%"};
    return isfinite(share) ? label_printf("%.0f%%", MIN(100 * share, 1e9)) : unknown;
}

struct label label_time(double ns)
{
    double hours = ns / 3600 / (double)NS_PER_S;
    if (hours >= 0 && hours < 1000)
        return ns < 1 ? (struct label){"0 s"} : label_duration((uint64_t)ns);
    return hours >= 0 && hours < 1e18
               ? label_printf("%s h", label_exact((uint64_t)(hours + 0.5)).text)
               : unknown;
}

struct label label_figure(double value)
{
    if (value >= 999.5 && value < 1e18)
        return label_rounded(value);
    return isfinite(value) ? label_printf("%.3g", value) : unknown;
}

struct label label_busy(double cpus)
{
    if (cpus >= 99.95 && cpus < 1e18)
        return label_exact((uint64_t)(cpus + 0.5));
    return cpus >= 0 && cpus < 99.95 ? label_printf("%.*f", cpus < 9.995 ? 2 : 1, cpus) : unknown;
}
