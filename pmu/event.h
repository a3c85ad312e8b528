/* Event names, in the spellings that people know, turned into what the kernel wants.
 *
 * Parsing reads tracefs and libpfm4's tables but opens no counter. It is safe on any thread. */
#pragma once

#include "util/error.h"

#define EVENTS_MAX 256
#define EVENT_NAME_MAX 255
#define EVENT_LIST_MAX 16384

enum event_kind {
    EVENT_SOFTWARE,
    EVENT_HARDWARE,
    EVENT_TRACEPOINT,
    EVENT_BREAKPOINT,
    EVENT_KINDS,
};

/* Bits, so that MODE_USER | MODE_KERNEL is MODE_ALL. */
enum event_mode {
    MODE_USER = 1,
    MODE_KERNEL = 2,
    MODE_ALL = 3,
};

/* Two events with equal codes count the same thing. */
struct event_code {
    uint32_t type;
    uint32_t breakpoint_type;
    uint64_t config;
    uint64_t config1; /* a breakpoint's address */
    uint64_t config2; /* and its length */
    enum event_mode mode;
};

enum mode_rule {
    MODE_OBEYED,
    /* The kernel counts both modes whatever it is asked: the clocks. */
    MODE_IGNORED,
    /* It happens in the kernel alone, so any other mode would read a false 0. */
    MODE_FORCED,
};

struct event {
    char *name; /* as the user spelled it */
    enum event_kind kind;
    struct event_code code;
    enum mode_rule mode_rule;
    bool beyond_core;        /* counts more than the target's own hardware thread */
    const char *unit;        /* or NULL for a plain count */
    const char *unavailable; /* a static text, or NULL if it counts here */
};

struct event_list {
    struct event *events;
    size_t n;
};

/* `text` is a comma-separated list, and `mode` applies to the names that carry none. A name given
 * twice is kept once. */
int event_list_parse(const char *text, enum event_mode mode, struct event_list *list,
                     struct error *error);
void event_list_free(struct event_list *list);

bool event_code_equal(const struct event_code *a, const struct event_code *b);
const char *event_kind_name(enum event_kind kind);
const char *event_mode_name(enum event_mode mode);
int event_mode_parse(const char *text, enum event_mode *mode);
