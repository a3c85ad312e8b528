#include "client/filter/time_arg.h"

#include <ctype.h>
#include <time.h>

#include "util/clock.h"
#include "util/units.h"

#define US_PER_S UINT64_C(1000000)
/* A bare number below this, which is in 1973, was hardly meant as microseconds. */
#define TIME_US_MIN UINT64_C(100000000000000)

static const char *take_fraction(const char *text, uint64_t *us)
{
    if (!text || *text != '.' || !isdigit((unsigned char)text[1]))
        return text;
    uint64_t place = US_PER_S;
    while (isdigit((unsigned char)*++text))
        *us += (uint64_t)(*text - '0') * (place /= 10);
    return text;
}

static const char *take_clock(const char *text, struct tm *time, uint64_t *us)
{
    text = strptime(text, "%H:%M", time);
    return text && *text == ':' ? take_fraction(strptime(text, ":%S", time), us) : text;
}

static bool parse_date(const char *text, uint64_t *us)
{
    struct tm time = {.tm_isdst = -1};
    text = strptime(text, "%Y-%m-%d", &time);
    if (text && (*text == 'T' || *text == ' '))
        text = take_clock(text + 1, &time, us);
    bool zoned = text && *text;
    if (zoned)
        text = streq(text, " UTC") ? "" : strptime(text, " %z", &time);
    if (!text || *text)
        return false;
    int day = time.tm_mday;
    long offset = time.tm_gmtoff;
    time_t seconds = zoned ? timegm(&time) - offset : mktime(&time);
    *us += (uint64_t)seconds * US_PER_S;
    return seconds >= 0 && time.tm_mday == day;
}

static bool parse_seconds(const char *text, uint64_t *us)
{
    char *end;
    uint64_t seconds = strtoull(text, &end, 10);
    *us = seconds * US_PER_S;
    return isdigit((unsigned char)*text) && seconds < TIME_US_MIN / 100 && !*take_fraction(end, us);
}

static bool parse(const char *text, struct time_arg *time_arg)
{
    *time_arg = (struct time_arg){TIME_ARG_FIXED, 0};
    if (*text == '@')
        return parse_seconds(text + 1, &time_arg->us);
    if (*text == '+') {
        uint64_t ns = 0;
        int r = parse_duration(text + 1, &ns);
        *time_arg = (struct time_arg){TIME_ARG_OFFSET, ns / NS_PER_US};
        return r == 0;
    }
    if (strchr(text, '-'))
        return parse_date(text, &time_arg->us);
    if (!strchr(text, ':'))
        return parse_count(text, &time_arg->us) == 0 && time_arg->us >= TIME_US_MIN;
    struct tm time = {0};
    text = take_clock(text, &time, &time_arg->us);
    time_arg->kind = TIME_ARG_OF_DAY;
    time_arg->us += (uint64_t)(time.tm_hour * 3600 + time.tm_min * 60 + time.tm_sec) * US_PER_S;
    return text && !*text;
}

int time_arg_parse(const char *text, struct time_arg *time_arg, struct error *error)
{
    if (parse(text, time_arg))
        return 0;
    return error_set(error, ERROR_PARAMS,
                     "'%s' is not a time; write it as '2026-12-25 12:00:05', 12:00, +90s from "
                     "the log's start, @SECONDS since 1970, or a record's time_us",
                     text);
}

uint64_t time_arg_resolve(const struct time_arg *time_arg, uint64_t start_us)
{
    if (time_arg->kind != TIME_ARG_OF_DAY)
        return time_arg->us + (time_arg->kind == TIME_ARG_OFFSET ? start_us : 0);
    struct tm time = {0};
    localtime_r(&(time_t){(time_t)(start_us / US_PER_S)}, &time);
    int seconds = (int)(time_arg->us / US_PER_S);
    time.tm_hour = seconds / 3600;
    time.tm_min = seconds / 60 % 60;
    time.tm_sec = seconds % 60;
    time.tm_isdst = -1;
    time_t resolved = mktime(&time);
    return (uint64_t)MAX(resolved, 0) * US_PER_S + time_arg->us % US_PER_S;
}
