/* The steps that call libhpcd's counters and regions. */
#include <stdlib.h>

#include "client/lib/hpcd.h"
#include "tests/library/caller.h"

#define VALUES_MAX 256

__thread struct hpcd_counters *counters;
static __thread struct hpcd_value readings[2][VALUES_MAX];

static json_t *describe(const struct hpcd_value *value, const char *unavailable)
{
    return json_pack("{s:I, s:I, s:I, s:I, s:f, s:s*}", "raw", (json_int_t)value->raw, "scaled",
                     (json_int_t)value->scaled, "enabled_ns", (json_int_t)value->enabled_ns,
                     "running_ns", (json_int_t)value->running_ns, "coverage", value->coverage,
                     "unavailable", unavailable);
}

static void say_values(const struct hpcd_value *values)
{
    json_t *events = json_object();
    for (size_t i = 0; i < hpcd_counters_size(counters); i++)
        json_object_set_new(events, hpcd_counters_name(counters, i),
                            describe(&values[i], hpcd_counters_unavailable(counters, i)));
    unsigned access = hpcd_counters_access(counters);
    say(json_pack("{s:o, s:b, s:b}", "events", events, "daemon", access & HPCD_BY_DAEMON, "rdpmc",
                  access & HPCD_BY_RDPMC));
}

static void open_counters(char **arguments)
{
    counters = NULL;
    succeeded(hpcd_counters_open(arguments[0], (unsigned)number(arguments[1]), &counters));
}

/* Silent whatever comes of it. */
static void try_counters(char **arguments)
{
    struct hpcd_counters *tried = NULL;
    hpcd_counters_open(arguments[0], 0, &tried);
    hpcd_counters_close(tried);
}

static void close_counters(char **arguments)
{
    (void)arguments;
    hpcd_counters_close(counters);
    counters = NULL;
}

static void turn(char **arguments)
{
    succeeded(number(arguments[0]) ? hpcd_counters_enable(counters)
                                   : hpcd_counters_disable(counters));
}

static void read_into(char **arguments)
{
    /* So that a value which is left unwritten shows. */
    for (size_t i = 0; i < VALUES_MAX; i++)
        readings[1][i] = (struct hpcd_value){7, 7, 7, 7, 7};
    if (succeeded(hpcd_counters_read(counters, readings[1], (size_t)number(arguments[0]))))
        say_values(readings[1]);
}

static void read_all(char **arguments)
{
    (void)arguments;
    read_into((char *[]){"256"});
}

static void mark(char **arguments)
{
    (void)arguments;
    succeeded(hpcd_counters_read(counters, readings[0], VALUES_MAX));
}

static void since_mark(char **arguments)
{
    (void)arguments;
    if (!succeeded(hpcd_counters_read(counters, readings[1], VALUES_MAX)))
        return;
    for (size_t i = 0; i < hpcd_counters_size(counters); i++)
        readings[1][i] = hpcd_value_between(&readings[0][i], &readings[1][i]);
    say_values(readings[1]);
}

static void choose_events(char **arguments)
{
    succeeded(hpcd_region_events(arguments[0]));
}

static void begin(char **arguments)
{
    succeeded(hpcd_region_begin(arguments[0]));
}

static void end(char **arguments)
{
    succeeded(hpcd_region_end(arguments[0]));
}

static void read_region(char **arguments)
{
    struct hpcd_region_totals totals;
    if (!succeeded(hpcd_region_read(arguments[0], HPCD_ALL_THREADS, &totals)))
        return;
    json_t *events = json_object();
    for (size_t i = 0; i < totals.n_events; i++)
        json_object_set_new(events, hpcd_region_event_name(i), describe(&totals.counts[i], NULL));
    say(json_pack("{s:s, s:I, s:o}", "region", arguments[0], "calls", (json_int_t)totals.calls,
                  "events", events));
}

const struct step counter_steps[] = {
    {"open", 2, open_counters},
    {"try", 1, try_counters},
    {"close", 0, close_counters},
    {"enable", 1, turn},
    {"read", 0, read_all},
    {"read-into", 1, read_into},
    {"mark", 0, mark},
    {"since", 0, since_mark},
    {"events", 1, choose_events},
    {"begin", 1, begin},
    {"end", 1, end},
    {"region", 1, read_region},
    {0},
};
