#include "record/parse.h"

#include <stdio.h>

static const struct span type_names[] = {
#define NAME(literal)                \
    {                                \
        literal, sizeof(literal) - 1 \
    }
    [LOG_HEADER] = NAME("header"),   [LOG_SAMPLE] = NAME("sample"), [LOG_GAP] = NAME("gap"),
    [LOG_SUMMARY] = NAME("summary"), [LOG_STACK] = NAME("stack"),   [LOG_FORK] = NAME("fork"),
    [LOG_EXEC] = NAME("exec"),       [LOG_RENAME] = NAME("rename"), [LOG_EXIT] = NAME("exit"),
    [LOG_TASK] = NAME("task"),       [LOG_MAP] = NAME("map"),       [LOG_STEP] = NAME("step"),
#undef NAME
};

static bool take_text(const struct member *member, struct span *text)
{
    *text = span_unquote(member->value);
    return text->text;
}

static inline bool take_number(const struct member *member, uint64_t *number)
{
    *number = member->number;
    return *number != LOG_ABSENT || *member->value.text == 'n';
}

static bool take_object(const struct member *member, const struct member **object)
{
    *object = *member->value.text == '{' ? member : NULL;
    return *object;
}

static bool take_counts(const struct member *member, const struct member **counts)
{
    INNER_FOREACH(count, member)
        if (!take_number(count, &(uint64_t){0}))
            return false;
    return take_object(member, counts);
}

/* False if the member is a known one, with the wrong kind of value. */
static bool take_member(const struct member *m, struct log_record *record, struct span *type)
{
#define IS(name) span_equal(m->key, SPAN(name))
    switch (*m->key.text) {
    case 'c':
        return IS("counts")     ? take_counts(m, &record->counts)
               : IS("cpu")      ? take_number(m, &record->cpu)
               : IS("comm")     ? take_text(m, &record->comm) || *m->value.text == 'n'
               : IS("coverage") ? take_object(m, &record->coverage)
                                : !IS("cpus") || take_text(m, &record->cpus);
    case 'd':
        return !IS("dt_ns") || take_number(m, &record->dt_ns);
    case 'e':
        if (IS("elapsed_ns"))
            record->elapsed_ns = or_zero(m->number);
        return !IS("event") || take_text(m, &record->event);
    case 'j':
        return !IS("job") || take_text(m, &record->job);
    case 'l':
        return !IS("lost") || take_number(m, &record->lost);
    case 'm':
        return IS("measured") ? take_counts(m, &record->measured)
                              : !IS("metrics") || take_object(m, &record->metrics);
    case 'p':
        return IS("pid") ? take_number(m, &record->pid)
                         : !IS("ptid") || take_number(m, &record->ptid);
    case 'r':
        if (IS("reason"))
            record->reason = span_unquote(m->value);
        return true;
    case 's':
        record->only_stacks |= IS("stacks") && *m->value.text == 't';
        return IS("seq") ? take_number(m, &record->seq)
                         : !IS("socket") || take_number(m, &record->socket);
    case 't':
        return IS("type")      ? take_text(m, type)
               : IS("time_us") ? take_number(m, &record->time_us)
               : IS("tid")     ? take_number(m, &record->tid)
                               : !IS("totals") || take_counts(m, &record->totals);
    case 'w':
        return !IS("watch") || take_text(m, &record->watch);
    default:
        return true;
    }
#undef IS
}

/* Fills in the record from the scan. Returns why it is none, or NULL. */
static const char *pick_members(struct log_parser *parser, struct span text)
{
    static const struct log_record blank = {
        .seq = LOG_ABSENT,
        .time_us = LOG_ABSENT,
        .dt_ns = LOG_ABSENT,
        .pid = LOG_ABSENT,
        .tid = LOG_ABSENT,
        .ptid = LOG_ABSENT,
        .cpu = LOG_ABSENT,
        .socket = LOG_ABSENT,
        .lost = LOG_ABSENT,
    };
    struct log_record *record = &parser->record;
    *record = blank;
    record->text = text;
    record->scan = &parser->scan;
    struct span type = {0};
    const struct member *wrong = NULL;
    MEMBER_FOREACH(member, &parser->scan)
        if (!take_member(member, record, &type))
            wrong = member;
    if (!type.text)
        return "not a record, as it has no \"type\"";
    for (size_t t = LOG_HEADER; t < ARRAY_SIZE(type_names) && !record->type; t++)
        if (span_equal(type, type_names[t]))
            record->type = (enum log_type)t;
    record->lacks_stacks =
        record->type == LOG_GAP && (record->only_stacks || record->lost != LOG_ABSENT);
    if (record->type == LOG_OTHER)
        return NULL;
    if (wrong) {
        snprintf(parser->wrong, sizeof(parser->wrong), "its \"%.*s\" has the wrong kind of value",
                 (int)wrong->key.size, wrong->key.text);
        return parser->wrong;
    }
    if (record->type <= LOG_STACK && !record->watch.text)
        return "it has no \"watch\"";
    if (record->type == LOG_SUMMARY && !record->totals)
        return "it has no \"totals\"";
    return record->type == LOG_SAMPLE && !record->counts ? "it has no \"counts\"" : NULL;
}

/* Lets jansson check what is unusual, and spell it in the usual way. */
static bool respell(struct log_parser *parser, struct span *text)
{
    json_auto_t *object = json_loadb(text->text, text->size, 0, NULL);
    if (!object)
        return false;
    buffer_clear(&parser->respelled);
    json_add(&parser->respelled, object);
    buffer_add_text(&parser->respelled, "\n");
    parser->scan.failed |= parser->respelled.failed;
    *text = (struct span){parser->respelled.data, parser->respelled.size - 1};
    if (parser->scan.failed || !scan_object(&parser->scan, text->text))
        return false;
    /* With fewer digits, the largest numbers round to one that is out of range. */
    json_auto_t *again = parser->scan.unusual ? span_json(*text) : json_null();
    return again;
}

const struct log_record *log_parse(struct log_parser *parser, const char *start)
{
    parser->record.type = LOG_OTHER;
    parser->why = NULL;
    parser->end = scan_object(&parser->scan, start);
    if (!parser->end)
        return NULL;
    struct span text = {start, (size_t)(parser->end - start)};
    if (parser->scan.unusual && !respell(parser, &text))
        return NULL;
    parser->why = pick_members(parser, text);
    return parser->why ? NULL : &parser->record;
}

void log_parser_free(struct log_parser *parser)
{
    scan_free(&parser->scan);
    buffer_free(&parser->respelled);
}

json_t *log_record_json(const struct log_record *record)
{
    return span_json(record->text);
}

struct span record_member(const struct log_record *record, struct span key)
{
    MEMBER_FOREACH(member, record->scan)
        if (span_equal(member->key, key))
            return member->value;
    return (struct span){0};
}

json_t *span_json(struct span value)
{
    return value.text ? json_loadb(value.text, value.size, JSON_DECODE_ANY, NULL) : NULL;
}
