/* What the user asked filter to keep.
 *
 * The items of a list are alternatives, and all lists must hold. A list that was not given holds
 * for everything; one that was does not hold for a record that lacks what it asks about. */
#pragma once

#include "client/filter/time_arg.h"
#include "record/reader.h"

/* In this order, so that "and" is the lower of two. */
enum verdict {
    VERDICT_NO,
    VERDICT_PARTLY, /* it stands for many things, and some of them may match */
    VERDICT_YES,
};

static inline enum verdict verdict_of(bool holds)
{
    return holds ? VERDICT_YES : VERDICT_NO;
}

static inline enum verdict verdict_and(enum verdict a, enum verdict b)
{
    return MIN(a, b);
}

struct id_list {
    uint64_t *ids; /* sorted */
    size_t n;
};

struct word_list {
    struct word {
        char *text;
        size_t size;
        bool found; /* in the log, so far */
    } * words;
    size_t n;
    bool substrings;
};

struct selection {
    struct id_list pids, tids;
    struct word_list processes, threads, events, jobs, watches;
    struct cpuset *cpus; /* or NULL */
    bool timed;
    bool anchored; /* since_us and until_us are known */
    struct time_arg since, until;
    uint64_t since_us, until_us;
    bool invert;
};

/* From the options of the command line. Free it even on failure. */
int selection_parse(const json_t *options, struct selection *selection, struct error *error);
void selection_free(struct selection *selection);
/* Gives the time of the log's first record. */
int selection_anchor(struct selection *selection, uint64_t start_us, struct error *error);

static inline bool selection_is_empty(const struct selection *s)
{
    return !(s->pids.n || s->tids.n || s->processes.n || s->threads.n || s->events.n || s->jobs.n ||
             s->watches.n || s->cpus || s->timed);
}

bool id_list_holds(const struct id_list *list, uint64_t id);
/* `text` is escaped, as in a log. */
bool word_list_holds(struct word_list *list, struct span text);
/* For records from `from_us` to `to_us`. */
enum verdict selection_time(const struct selection *selection, uint64_t from_us, uint64_t to_us);
/* For a list in the kernel's notation. */
enum verdict selection_cpus(const struct selection *selection, struct span list);

/* Whether something is kept, given whether it matches. */
static inline enum verdict selection_keeps(const struct selection *selection, enum verdict match)
{
    return selection->invert ? VERDICT_YES - match : match;
}
