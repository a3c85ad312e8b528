#include "record/reader.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "record/lines.h"
#include "record/record.h"

#define COMPLAINTS_MAX 1000
/* The places in a bad line that are tried as the start of a record. */
#define SALVAGE_TRIES_MAX 64

struct log_reader {
    const char *name;
    int own_fd;
    uid_t author;
    struct lines lines;
    struct line_view line;
    const char *rest; /* of the line, or NULL */
    unsigned tries;
    struct log_parser parser;
    uint64_t n_lines;
    uint64_t n_records;
    uint64_t n_bad;
    uint64_t n_complaints;
    struct { /* bad lines in a row get one message */
        uint64_t first;
        uint64_t last;
        char why[96];
    } bad;
    log_warner *warn;
    int (*before_read)(void *context, struct error *error);
    void *context;
    struct error *error;
    bool hook_failed;
};

int log_reader_open(const char *path, log_warner *warn, struct log_reader **result,
                    struct error *error)
{
    bool standard = !path || streq(path, "-");
    AUTO_CLOSE int fd = standard ? -1 : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (!standard && fd < 0)
        return error_set(error, ERROR_FAILED, "cannot read %s: %s%s", path, strerror(errno),
                         errno == EACCES ? "; the daemon's logs are for admins" : "");
    if (standard && isatty(STDIN_FILENO))
        return error_set(error, ERROR_PARAMS, "name a log, or pipe one in");
    int r = log_reader_borrow(standard ? STDIN_FILENO : fd, standard ? "standard input" : path,
                              warn, result, error);
    if (r == 0)
        (*result)->own_fd = fd_take(&fd);
    return r;
}

int log_reader_borrow(int fd, const char *name, log_warner *warn, struct log_reader **result,
                      struct error *error)
{
    struct log_reader *reader = calloc(1, sizeof(*reader));
    if (!reader)
        return error_memory(error);
    reader->name = name;
    reader->warn = warn;
    reader->lines.fd = fd;
    reader->own_fd = -1;
    struct stat status;
    reader->author = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? status.st_uid : 0;
    *result = reader;
    return 0;
}

void log_reader_free(struct log_reader *reader)
{
    if (!reader)
        return;
    lines_free(&reader->lines);
    log_parser_free(&reader->parser);
    fd_close(&reader->own_fd);
    free(reader);
}

static void complain(struct log_reader *reader)
{
    uintmax_t first = reader->bad.first, last = reader->bad.last;
    reader->bad.first = 0;
    if (first == 0 || !reader->warn || reader->n_complaints++ >= COMPLAINTS_MAX)
        return;
    if (first == last)
        reader->warn("%s, line %ju: %s; skipped", reader->name, first, reader->bad.why);
    else if (first + 1 == last)
        reader->warn("%s, line %ju and line %ju: %s; skipped", reader->name, first, last,
                     reader->bad.why);
    else
        reader->warn("%s, lines %ju to %ju: %s; skipped", reader->name, first, last,
                     reader->bad.why);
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

/* Even a header that makes no sense to this release says which format it has. */
static int check_format(struct log_reader *reader, struct error *error)
{
    struct span format = record_member(&reader->parser.record, SPAN("format"));
    if (!format.text || strtod(format.text + (*format.text == '"'), NULL) == RECORD_FORMAT)
        return 0;
    return error_set(error, ERROR_FAILED,
                     "%s, line %ju: this log has format %.*s, and hpcctl " PACKAGE_VERSION
                     " reads only format %d; use a newer hpcctl",
                     reader->name, (uintmax_t)reader->n_lines, (int)MIN(format.size, 20),
                     format.text, RECORD_FORMAT);
}

/* Takes what comes next in the line. Returns 1 if that is a record. */
static int take_next(struct log_reader *reader, struct error *error)
{
    struct log_parser *parser = &reader->parser;
    const char *line_end = reader->line.text + reader->line.size;
    const char *start = scan_blanks(TAKE(reader->rest));
    if (start == line_end)
        return 0;
    const struct log_record *record = log_parse(parser, start);
    const char *end = parser->end;
    int r = parser->record.type == LOG_HEADER ? check_format(reader, error) : 0;
    if (r < 0)
        return r;
    /* Amid damage, an object with no watch is more likely a part of a record than one. */
    if (record && (reader->tries == 0 || record->watch.text)) {
        parser->record.line = reader->n_lines;
        parser->record.author = reader->author;
        reader->rest = end < line_end ? end : NULL;
        return 1;
    }
    if (parser->scan.failed)
        return error_memory(error);
    note_bad_line(reader, parser->why
                              ?: reader->line.unended ? "cut short by the end of the log"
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
        {"\x1f\x8b", "gzip", "zcat"},
        {"\xfd\x37zXZ", "xz", "xzcat"},
        {"BZh", "bzip2", "bzcat"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        if (skip_prefix(reader->line.text, others[i].magic))
            return error_set(error, ERROR_FAILED, "%s is compressed with %s; pipe it through '%s'",
                             reader->name, others[i].what, others[i].command);
    return 0;
}

static int finish(struct log_reader *reader, int r, struct error *error)
{
    complain(reader);
    if (reader->n_complaints > COMPLAINTS_MAX)
        reader->warn("%s has %ju bad lines in all; the rest are not named", reader->name,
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
            *record = &reader->parser.record;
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
