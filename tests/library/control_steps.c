/* The steps that call libhpcd's control functions. All threads share the one connection. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/hpcd.h"
#include "tests/library/caller.h"

static struct hpcd_client *client;

/* Takes the text. */
static void say_json(const char *key, char *text)
{
    say(json_pack("{s:o}", key, json_loads(text, 0, NULL)));
    free(text);
}

static void connect_client(char **arguments)
{
    succeeded(hpcd_connect(NULL, (int)number(arguments[0]), &client));
}

static void disconnect(char **arguments)
{
    (void)arguments;
    hpcd_disconnect(client);
    client = NULL;
}

static void call(char **arguments)
{
    char *result;
    if (succeeded(hpcd_call(client, arguments[0], *arguments[1] ? arguments[1] : NULL, &result)))
        say_json("result", result);
}

static __thread char watch[HPCD_WATCH_ID_SIZE];

static void register_target(char **arguments)
{
    const char *kind = arguments[0], *name = arguments[1], *options = arguments[2];
    char *result = NULL;
    int r = strcmp(kind, "pid") == 0
                ? hpcd_register_pid(client, (pid_t)number(name), options, &result)
            : strcmp(kind, "job") == 0 ? hpcd_register_job(client, name, options, &result)
                                       : hpcd_register_cgroup(client, name, options, &result);
    if (succeeded(r) && succeeded(hpcd_watch_id(result, watch)))
        say_json("result", result);
}

/* "-" is the watch that it registered last. */
static void subscribe(char **arguments)
{
    succeeded(hpcd_subscribe(client, strcmp(arguments[0], "-") == 0 ? watch : arguments[0], NULL));
}

/* Returns whether more may come. */
static bool next_record(int timeout_ms)
{
    char *record;
    int r = hpcd_next_record(client, timeout_ms, &record);
    if (r == 0)
        say(json_pack("{s:n}", "record"));
    if (!succeeded(r) || r == 0)
        return false;
    bool last = strstr(record, "\"type\":\"summary\"");
    say_json("record", record);
    return !last;
}

static void next(char **arguments)
{
    next_record((int)number(arguments[0]));
}

static void drain(char **arguments)
{
    while (next_record((int)number(arguments[0])))
        continue;
}

static void poll_client(char **arguments)
{
    struct pollfd readable = {.fd = hpcd_fd(client), .events = POLLIN};
    if (succeeded(readable.fd))
        say(json_pack("{s:b}", "readable", poll(&readable, 1, (int)number(arguments[0])) > 0));
}

const struct step control_steps[] = {
    {"connect", 1, connect_client},
    {"disconnect", 0, disconnect},
    {"call", 2, call},
    {"register", 3, register_target},
    {"subscribe", 1, subscribe},
    {"next", 1, next},
    {"drain", 1, drain},
    {"poll", 1, poll_client},
    {0},
};
