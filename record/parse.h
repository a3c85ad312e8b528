/* One record's text, checked, and with its common members picked out. They may be in any order.
 *
 * For the rest, log_record_json() builds a tree, which is some twenty times slower. */
#pragma once

#include "record/scan.h"
#include "util/json.h"

/* In place of a number that the record does not have. */
#define LOG_ABSENT NOT_WHOLE

enum log_type {
    LOG_OTHER, /* one that few readers care for, or of a later release */
    LOG_HEADER,
    LOG_SAMPLE,
    LOG_GAP,
    LOG_SUMMARY,
    LOG_STEP,
    LOG_STACK,
    LOG_FORK,
    LOG_EXEC,
    LOG_RENAME,
    LOG_EXIT,
    LOG_TASK,
    LOG_MAP,
};

/* It borrows from the text and the parser, until the next record is asked for. */
struct log_record {
    enum log_type type;
    uint64_t line;    /* this and the next are set by the log reader */
    uid_t author;     /* who owns the log, if that is a file; or else 0 */
    struct span text; /* one JSON object */
    const struct scan *scan;
    /* Strings, without quotes and escaped as jansson would. The first six types have a watch. */
    struct span watch, job, comm, event, cpus, reason;
    uint64_t seq, time_us, dt_ns, pid, tid, ptid, cpu, socket, lost;
    uint64_t elapsed_ns; /* 0 if it has none */
    bool lacks_stacks;   /* a gap that tells of missing stack samples */
    bool only_stacks;    /* and of nothing else */
    /* Objects, or NULL. In the first three each value is a whole number or null. */
    const struct member *counts, *totals, *measured, *coverage, *metrics;
};

/* All zeros to begin with. */
struct log_parser {
    struct log_record record;
    const char *end; /* of the JSON object, or NULL if the text starts with none */
    const char *why; /* that object is no record; or NULL */
    struct scan scan;
    struct buffer respelled;
    char wrong[96];
};

/* The record that starts there, or NULL. The text must end as scan_object() requires. */
const struct log_record *log_parse(struct log_parser *parser, const char *start);
void log_parser_free(struct log_parser *parser);

/* A new reference to a value, or NULL if it is absent. */
json_t *span_json(struct span value);
/* A new reference, or NULL for want of memory. */
json_t *log_record_json(const struct log_record *record);
/* The value of a member, or an absent span. */
struct span record_member(const struct log_record *record, struct span key);

static inline bool record_has_type(const struct log_record *record, struct span type)
{
    return span_equal(span_unquote(record_member(record, SPAN("type"))), type);
}

static inline uint64_t or_zero(uint64_t number)
{
    return number == LOG_ABSENT ? 0 : number;
}
