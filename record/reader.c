#include "record/reader.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "client/render/output.h"
#include "util/lines.h"

#define COMPLAINTS_MAX 1000
/* The places in a bad line that are tried as the start of a record. */
#define SALVAGE_TRIES_MAX 64
#define BOM "\xef\xbb\xbf"

struct log_reader {
    const char *name;
    int own_fd;
    uid_t author;
    struct lines lines;
    struct line_view line;
    const char *rest; /* of the line, or NULL */
    unsigned tries;
    struct scan scan;
    struct buffer respelled;
    struct log_record record;
    uint64_t n_lines;
    uint64_t n_records;
    uint64_t n_bad;
    uint64_t n_complaints;
    struct { /* bad lines in a row get one message */
        uint64_t first;
        uint64_t last;
        char why[96];
    } bad;
    char why[96];
    int (*before_read)(void *context, struct error *error);
    void *context;
    struct error *error;
    bool hook_failed;
    bool hushed;
};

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

int log_reader_open(const char *path, struct log_reader **result, struct error *error)
{
    bool standard = !path || streq(path, "-");
    AUTO_CLOSE int fd = standard ? -1 : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (!standard && fd < 0)
        return error_set(error, ERROR_FAILED, "cannot read %s: %s%s", path, strerror(errno),
                         errno == EACCES ? "; the daemon's logs are for admins" : "");
    if (standard && isatty(STDIN_FILENO))
        return error_usage(error, "name a log, or pipe one in");
    int r = log_reader_borrow(standard ? STDIN_FILENO : fd, standard ? "standard input" : path,
                              result, error);
    if (r == 0)
        (*result)->own_fd = fd_take(&fd);
    return r;
}

int log_reader_borrow(int fd, const char *name, struct log_reader **result, struct error *error)
{
    struct log_reader *reader = calloc(1, sizeof(*reader));
    if (!reader)
        return error_memory(error);
    reader->name = name;
    reader->lines.fd = fd;
    reader->own_fd = -1;
    struct stat status;
    reader->author = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? status.st_uid : 0;
    *result = reader;
    return 0;
}

void log_reader_hush(struct log_reader *reader)
{
    reader->hushed = true;
}

void log_reader_free(struct log_reader *reader)
{
    if (!reader)
        return;
    lines_free(&reader->lines);
    scan_free(&reader->scan);
    buffer_free(&reader->respelled);
    fd_close(&reader->own_fd);
    free(reader);
}

static void complain(struct log_reader *reader)
{
    uintmax_t first = reader->bad.first, last = reader->bad.last;
    reader->bad.first = 0;
    if (first == 0 || reader->hushed || reader->n_complaints++ >= COMPLAINTS_MAX)
        return;
    if (first == last)
        say("%s, line %ju: %s; skipped", reader->name, first, reader->bad.why);
    else if (first + 1 == last)
        say("%s, line %ju and line %ju: %s; skipped", reader->name, first, last, reader->bad.why);
    else
        say("%s, lines %ju to %ju: %s; skipped", reader->name, first, last, reader->bad.why);
}

static void note_bad_line(struct log_reader *reader, const char *why)
{
    if (reader->bad.last == reader->n_lines)
        return;
    if (reader->bad.last + 1 != reader->n_lines || !streq(why, reader->bad.why))
        complain(reader);
    reader->bad.first = reader->bad.first ?: reader->n_lines;
    reader->bad.last = reader->n_lines;
    snprintf(reader->bad.why, sizeof(reader->bad.why), "%s", why);
    reader->n_bad++;
}

static bool take_text(const struct member *member, struct span *text)
{
    *text = span_unquote(member->value);
    return text->text;
}

static bool take_number(const struct member *member, uint64_t *number)
{
    return span_u64(member->value, number) || *member->value.text == 'n';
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
        return !IS("event") || take_text(m, &record->event);
    case 'j':
        return !IS("job") || take_text(m, &record->job);
    case 'l':
        return !IS("lost") || take_number(m, &record->lost);
    case 'm':
        return !IS("metrics") || take_object(m, &record->metrics);
    case 'p':
        return IS("pid") ? take_number(m, &record->pid)
                         : !IS("ptid") || take_number(m, &record->ptid);
    case 's':
        record->lacks_stacks |= IS("stacks") && *m->value.text == 't';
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
static const char *pick_members(struct log_reader *reader, struct span text)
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
    struct log_record *record = &reader->record;
    *record = blank;
    record->line = reader->n_lines;
    record->author = reader->author;
    record->text = text;
    record->scan = &reader->scan;
    struct span type = {0};
    const struct member *wrong = NULL;
    MEMBER_FOREACH(member, &reader->scan)
        if (!take_member(member, record, &type))
            wrong = member;
    if (!type.text)
        return "not a record, as it has no \"type\"";
    for (size_t t = LOG_HEADER; t < ARRAY_SIZE(type_names) && !record->type; t++)
        if (span_equal(type, type_names[t]))
            record->type = (enum log_type)t;
    record->lacks_stacks =
        record->type == LOG_GAP && (record->lacks_stacks || record->lost != LOG_ABSENT);
    if (record->type == LOG_OTHER)
        return NULL;
    if (wrong) {
        snprintf(reader->why, sizeof(reader->why), "its \"%.*s\" has the wrong kind of value",
                 (int)wrong->key.size, wrong->key.text);
        return reader->why;
    }
    if (record->type <= LOG_STACK && !record->watch.text)
        return "it has no \"watch\"";
    if (record->type == LOG_SUMMARY && !record->totals)
        return "it has no \"totals\"";
    return record->type == LOG_SAMPLE && !record->counts ? "it has no \"counts\"" : NULL;
}

/* Lets jansson judge what is unusual, and spell it in the usual way. */
static bool respell(struct log_reader *reader, struct span *text)
{
    json_auto_t *object = json_loadb(text->text, text->size, 0, NULL);
    if (!object)
        return false;
    buffer_clear(&reader->respelled);
    json_add(&reader->respelled, object);
    buffer_add_text(&reader->respelled, "\n");
    reader->scan.failed |= reader->respelled.failed;
    *text = (struct span){reader->respelled.data, reader->respelled.size - 1};
    return !reader->scan.failed && scan_object(&reader->scan, text->text);
}

/* Even a header that makes no sense to this release says which format it has. */
static int check_format(struct log_reader *reader, struct error *error)
{
    MEMBER_FOREACH(member, &reader->scan) {
        struct span format = member->value;
        const char *number = format.text + (*format.text == '"');
        if (span_equal(member->key, SPAN("format")) && strtod(number, NULL) != LOG_FORMAT)
            return error_set(error, ERROR_FAILED,
                             "%s, line %ju: this log has format %.*s, and hpcctl " PACKAGE_VERSION
                             " reads only format %d; use a newer hpcctl",
                             reader->name, (uintmax_t)reader->n_lines, (int)MIN(format.size, 20),
                             format.text, LOG_FORMAT);
    }
    return 0;
}

/* Takes what comes next in the line. Returns 1 if that is a record. */
static int take_next(struct log_reader *reader, struct error *error)
{
    const char *line_end = reader->line.text + reader->line.size;
    const char *start = scan_blanks(TAKE(reader->rest));
    if (*start != '{')
        start = scan_blanks(skip_prefix(start, BOM) ?: start);
    if (start == line_end)
        return 0;
    const char *end = scan_object(&reader->scan, start);
    struct span text = {start, end ? (size_t)(end - start) : 0};
    const char *why = NULL;
    if (end && (!reader->scan.unusual || respell(reader, &text))) {
        why = pick_members(reader, text);
        int r = reader->record.type == LOG_HEADER ? check_format(reader, error) : 0;
        if (r < 0)
            return r;
        /* Amid damage, an object with no watch is more likely a part of a record than one. */
        if (!why && (reader->tries == 0 || reader->record.watch.text)) {
            reader->rest = end < line_end ? end : NULL;
            return 1;
        }
    }
    if (reader->scan.failed)
        return error_memory(error);
    note_bad_line(reader, why                    ? why
                          : reader->line.unended ? "cut short by the end of the log"
                                                 : "damaged, or not a JSON object");
    /* A torn line runs into the next, as when files are joined. */
    const char *from = end ?: start + 1;
    if (reader->tries++ < SALVAGE_TRIES_MAX)
        reader->rest = memchr(from, '{', (size_t)(line_end - from));
    return 0;
}

static int check_signature(const struct log_reader *reader, struct error *error)
{
    static const struct {
        const char *magic, *what, *command;
    } others[] = {
        {"\x1f\x8b", "compressed with gzip", "zcat"},
        {"\xfd\x37zXZ", "compressed with xz", "xzcat"},
        {"BZh", "compressed with bzip2", "bzcat"},
        {"\xff\xfe", "in UTF-16", "iconv -f UTF-16 -t UTF-8"},
        {"\xfe\xff", "in UTF-16", "iconv -f UTF-16 -t UTF-8"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        if (skip_prefix(reader->line.text, others[i].magic))
            return error_set(error, ERROR_FAILED, "%s is %s; pipe it through '%s'", reader->name,
                             others[i].what, others[i].command);
    return 0;
}

static int finish(struct log_reader *reader, int r, struct error *error)
{
    complain(reader);
    if (reader->n_complaints > COMPLAINTS_MAX)
        say("%s has %ju bad lines in all; the rest are not named", reader->name,
            (uintmax_t)reader->n_bad);
    if (r == -ENOTSUP)
        return error_set(error, ERROR_FAILED,
                         "%s is compressed, and hpcctl was built without libzstd; pipe it through "
                         "'zstd -dc'",
                         reader->name);
    if (r == -EBADMSG)
        return error_set(error, ERROR_FAILED,
                         "cannot decompress %s past line %ju: %s; the rest needs a whole copy",
                         reader->name, (uintmax_t)reader->n_lines, reader->lines.fault);
    if (r == -EISDIR)
        return error_set(error, ERROR_FAILED,
                         "%s is a directory; name one log, or pipe several in with 'zstdcat -f'",
                         reader->name);
    if (r < 0)
        return error_system(error, r, "cannot read %s", reader->name);
    if (reader->n_bad > 0 && reader->n_records == 0)
        return error_set(error, ERROR_FAILED,
                         "%s has no records; a log has one JSON object a line, as from '-f json' "
                         "or 'jq -c'",
                         reader->name);
    return 0;
}

int log_reader_next(struct log_reader *reader, const struct log_record **record,
                    struct error *error)
{
    reader->error = error;
    for (;;) {
        int r = reader->rest ? take_next(reader, error) : 0;
        if (r != 0) {
            if (reader->bad.first)
                complain(reader);
            reader->n_records += r > 0;
            *record = &reader->record;
            return r;
        }
        if (reader->rest)
            continue;
        r = lines_next(&reader->lines, &reader->line);
        if (reader->hook_failed)
            return error_code(reader->lines.failure);
        if (r <= 0)
            return finish(reader, r, error);
        if (reader->n_lines++ == 0 && (r = check_signature(reader, error)) < 0)
            return r;
        reader->tries = 0;
        if (reader->line.too_long)
            note_bad_line(reader, "longer than 16 MiB");
        else
            reader->rest = reader->line.text;
    }
}

json_t *log_record_json(const struct log_record *record)
{
    return json_loadb(record->text.text, record->text.size, 0, NULL);
}

struct span record_member(const struct log_record *record, struct span key)
{
    MEMBER_FOREACH(member, record->scan)
        if (span_equal(member->key, key))
            return member->value;
    return (struct span){0};
}

const char *log_reader_name(const struct log_reader *reader)
{
    return reader->name;
}

int log_reader_fd(const struct log_reader *reader)
{
    return reader->lines.fd;
}

uint64_t log_reader_bad_lines(const struct log_reader *reader)
{
    return reader->n_bad;
}

static int call_hook(void *context)
{
    struct log_reader *reader = context;
    int r = reader->before_read(reader->context, reader->error);
    reader->hook_failed = r < 0;
    return r;
}

void log_reader_before_read(struct log_reader *reader,
                            int (*function)(void *context, struct error *error), void *context)
{
    reader->before_read = function;
    reader->context = context;
    reader->lines.before_read = call_hook;
    reader->lines.context = reader;
}
