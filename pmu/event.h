/* An event's name, in one of the spellings that people know, turned into what the kernel wants.
 *
 * Parsing reads sysfs, tracefs and libpfm4's tables but opens no counter. It is safe on any
 * thread. */
#pragma once

#include "pmu/sysfs.h"
#include "record/limits.h"
#include "util/error.h"

#define EVENT_NAME_MAX 255
/* The type of an unavailable event whose encoding is not known. */
#define NO_TYPE UINT32_MAX
#define PRECISE_MOST 4
#define NO_PMU "this machine exposes no hardware PMU"

enum event_kind {
    EVENT_SOFTWARE,
    EVENT_HARDWARE,
    EVENT_TRACEPOINT,
    EVENT_BREAKPOINT,
    EVENT_UNCORE, /* counts a socket, or a part of one, whatever runs there */
    EVENT_OTHER,  /* on some other PMU that follows tasks and CPUs, such as msr */
    EVENT_KINDS,
};

/* Bits, so that MODE_USER | MODE_KERNEL is MODE_ALL. */
enum event_mode {
    MODE_USER = 1,
    MODE_KERNEL = 2,
    MODE_ALL = 3,
};

/* On a machine that runs virtual machines, whose work a hardware event counts. */
enum event_side {
    SIDE_BOTH,
    SIDE_HOST,
    SIDE_GUEST,
};

/* Two events with equal codes count the same thing. */
struct event_code {
    uint32_t type;
    uint32_t breakpoint_type;
    uint64_t config;
    uint64_t config1; /* a breakpoint's address */
    uint64_t config2; /* and its length */
    enum event_mode mode;
    enum event_side side;
    /* Not 0 for the cycles that a set counts beside the event before them. Those share a counter
     * only within one group. */
    unsigned copy;
    /* What core_measure_code() has found, which is no part of what it counts. */
    uint8_t width; /* how many general counters can take it, or 0 for all */
    bool in_slots; /* it is one of the topdown events, which divide up their leader's count */
};

enum mode_rule {
    MODE_OBEYED,
    /* The kernel counts both modes whatever it is asked: the clocks. */
    MODE_IGNORED,
    /* It happens in the kernel alone, so any other mode would read a false 0. */
    MODE_FORCED,
};

/* perf's duration_time, user_time and system_time. */
enum event_time {
    TIME_NONE,
    TIME_DURATION,
    TIME_USER,
    TIME_SYSTEM,
};

struct event {
    char *name; /* as the user spelled it, or its name= */
    enum event_kind kind;
    struct event_code code;
    enum mode_rule mode_rule;
    unsigned precise;        /* for stacks: perf's precise_ip, or PRECISE_MOST */
    bool beyond_core;        /* counts more than the target's own hardware thread */
    const char *unavailable; /* a static text, or NULL if it counts here */
    bool failed;             /* the self-test, while it was being counted */
    double scale;            /* from counts to the unit */
    char unit[32];           /* "" for a plain count */
    /* No counter has a time, so it is also `unavailable`; but a watch can work it out. */
    enum event_time time;
    /* For a hardware event, the one type of core that has it, or "" for any. For an uncore event,
     * its family of boxes. */
    char pmu[PMU_NAME_MAX + 1];
    char *fixed;     /* pcm-raw's title for it, if it is one of that program's fixed events */
    unsigned bundle; /* the same for the events within one pair of braces, and otherwise 0 */
    unsigned cores;  /* once probed: a bit for each of the machine's core PMUs that has it */
};

/* `mode` applies if the text carries none. -ENOENT says that the spelling is sound, and that sysfs
 * lacks the PMU or its alias; -ENOMSG, that no family knows the name; -ENOTUNIQ, that it stands for
 * several events. Clear the event even on failure. */
int event_parse(const char *text, enum event_mode mode, struct event *event, struct error *error);
void event_clear(struct event *event);
/* Cuts ":u", ":k", ":uk" or ":u:k" off the end. Returns 0 if there is none. */
enum event_mode event_cut_mode(char *name);

#define MODIFIER_LETTERS "ukhGHpPWbDeISR"

struct modifiers {
    enum event_mode mode; /* or 0 */
    enum event_side side;
    unsigned precise;
};

/* The same for all of perf's modifiers. It is an error if one asks for what hpcd does not do. */
int event_cut_modifiers(char *name, struct modifiers *modifiers, struct error *error);

bool event_code_equal(const struct event_code *a, const struct event_code *b);
const char *event_kind_name(enum event_kind kind);
const char *event_mode_name(enum event_mode mode);
int event_mode_parse(const char *text, enum event_mode *mode);
