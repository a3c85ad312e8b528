#include "client/archive/reading.h"

#include "client/archive/layout.h"
#include "record/lines.h"
#include "record/record.h"
#include "util/units.h"

#define UNPACK_STEP ((size_t)256 << 10)
/* Of one part. They bound the parsers' memory. */
#define RECORDS_MAX 16384
#define MEMBERS_MAX 1000000
#define MEMBERS_KEPT 1024
/* A part's weight is about the most memory that a visitor can need for it. */
#define PART_WEIGHT_MAX ((uint64_t)128 << 20)
#define JOB_WEIGHT_MAX ((uint64_t)2 << 30)
#define VALUE_WEIGHT 64
#define SMALL_RECORD 16384

struct part {
    const char *folder, *name;
    uid_t owner;
    uid_t author;
    size_t n_records, n_members;
    uint64_t weight;
    uint64_t *job_weight; /* of the parts that have been taken */
    struct error why;
    int unread; /* the errno, if the fault may not be the part's own */
};

#define refuse(part, ...) error_set(&(part)->why, ERROR_FAILED, __VA_ARGS__)

static int unpack(struct archive_reader *reader, struct part *part)
{
    struct buffer *text = &reader->text;
    if (!reader->unpacker && unpacker_new(&reader->unpacker) < 0)
        return refuse(part, "it is compressed, and hpcctl was built without libzstd");
    struct unpacking step = {.in = reader->packed.data, .in_size = reader->packed.size};
    int r;
    do {
        step.out = buffer_reserve(text, UNPACK_STEP);
        step.out_size = UNPACK_STEP;
        r = unpacker_run(reader->unpacker, &step);
        text->size += r == 0 ? step.out_size : 0;
    } while (r == 0 && text->size <= PART_TEXT_MAX && (step.in_size > 0 || step.out_size > 0));
    if (r == 0 && text->size <= PART_TEXT_MAX && !step.mid_frame)
        return 0;
    unpacker_free(TAKE(reader->unpacker));
    return r < 0 ? refuse(part, "it is damaged (%s)", step.fault)
           : text->size > PART_TEXT_MAX
               ? refuse(part, "it unpacks to over %s", label_size(PART_TEXT_MAX).text)
               : refuse(part, "it is cut short");
}

/* Leaves its lines in the reader's text. */
static int load(struct archive_reader *reader, struct part *part)
{
    struct stat status;
    bool packed = streq(strrchr(part->name, '.'), ZSTD_SUFFIX);
    buffer_clear(&reader->text);
    int r = archive_files_load(reader->files, part->name, PART_SIZE_MAX,
                               packed ? &reader->packed : &reader->text, &status);
    if (r == -ETIMEDOUT || r == -ENOENT)
        return r;
    if (r < 0)
        return r == -EINVAL ? refuse(part, "it is not a plain file")
               : r == -EFBIG
                   ? refuse(part, "it is over %s", label_size(PART_SIZE_MAX).text)
                   : refuse(part, "it cannot be read (%s)", strerror(-(part->unread = r)));
    part->author = status.st_uid;
    if (!archive_files_trust(reader->files, status.st_uid, part->owner))
        return refuse(part, "the file is uid %u's, who does not own the job", status.st_uid);
    return packed ? unpack(reader, part) : 0;
}

const char *archive_job_path(uid_t owner, const char *job, struct buffer *out)
{
    buffer_clear(out);
    buffer_printf(out, "%s/%s/%s", archive_owner_name(owner).text, archive_group_name(job).text,
                  archive_job_name(job).text);
    return buffer_text(out);
}

static bool is_in_place(const struct log_record *record, const struct part *part)
{
    json_auto_t *job = span_json(record_member(record, SPAN("job")));
    AUTO_BUFFER struct buffer folder = {0};
    return json_is_string(job) &&
           streq(archive_job_path(part->owner, json_string_value(job), &folder), part->folder);
}

static int check_record(const struct log_record *record, const struct log_record *first,
                        struct part *part)
{
    bool describes = record->type == LOG_HEADER || record->type == LOG_SUMMARY;
    if (record == first && !describes)
        return refuse(part, "it does not begin with a header");
    if (record == first && !is_in_place(record, part))
        return refuse(part, "it is not of the job that its path names");
    if (!span_equal(record->watch, first->watch) ||
        ((describes || record->job.text) && !span_equal(record->job, first->job)))
        return refuse(part, "it holds more than one stream");
    if (!describes)
        return 0;
    uint64_t number = 0;
    struct span owner = record_member(record, SPAN("owner"));
    struct span format = record_member(record, SPAN("format"));
    if ((owner.text && *owner.text != 'n' && !span_u64(owner, &number)) || number != part->owner)
        return refuse(part, "it is not of the owner that its path names");
    if (format.text && (!span_u64(format, &number) || number != RECORD_FORMAT))
        return refuse(part, "its format is not %d, so it needs a newer hpcctl", RECORD_FORMAT);
    return 0;
}

/* Most records are only added up, and so are a summary's rows by CPU. */
static uint64_t weight_of(const struct log_record *record)
{
    bool kept = record->type == LOG_HEADER || record->type == LOG_SUMMARY ||
                record->type == LOG_GAP ||
                (record->type == LOG_OTHER && record_has_type(record, SPAN("region")));
    if (!kept && record->text.size <= SMALL_RECORD)
        return 0;
    uint64_t values = 0;
    MEMBER_FOREACH(member, record->scan) {
        struct span value = span_equal(member->key, SPAN("cpu_totals")) ? SPAN("") : member->value;
        for (const char *c = value.text; c < value.text + value.size; c++)
            values += *c == ',' || *c == '[' || *c == '{';
    }
    return record->text.size + VALUE_WEIGHT * values;
}

static int weigh(struct part *part)
{
    if (part->weight > PART_WEIGHT_MAX)
        return refuse(part, "it would take over %s of memory", label_size(PART_WEIGHT_MAX).text);
    if (*part->job_weight + part->weight > JOB_WEIGHT_MAX)
        return refuse(part, "with it the job would take over %s of memory",
                      label_size(JOB_WEIGHT_MAX).text);
    *part->job_weight += part->weight;
    return 0;
}

static struct log_parser *next_parser(struct archive_reader *reader, struct part *part)
{
    if (!reader->parsers)
        reader->parsers = array_new(RECORDS_MAX, sizeof(*reader->parsers));
    reader->n_parsers = MAX(reader->n_parsers, part->n_records + 1);
    return &reader->parsers[part->n_records++];
}

static int parse(struct archive_reader *reader, struct part *part)
{
    struct buffer *text = &reader->text;
    if (text->size > 0 && text->data[text->size - 1] != '\n')
        buffer_add_text(text, "\n");
    const struct log_record *record = NULL;
    for (size_t at = 0, line = 1; at < text->size; line++) {
        const char *start = scan_blanks(text->data + at);
        const char *end = rawmemchr(start, '\n');
        at = (size_t)(end + 1 - text->data);
        if (start == end)
            continue;
        if (part->n_records == RECORDS_MAX || part->n_members > MEMBERS_MAX ||
            (size_t)(end - start) > LINE_SIZE_MAX)
            return refuse(part, "it has too many records, or too large a one");
        struct log_parser *parser = next_parser(reader, part);
        if (!(record = log_parse(parser, start)) || scan_blanks(parser->end) != end)
            return refuse(part, "its line %zu is damaged", line);
        parser->record.line = line;
        parser->record.author = part->author;
        part->n_members += parser->scan.n;
        part->weight += weight_of(record);
        int r = check_record(record, &reader->parsers->record, part);
        if (r < 0)
            return r;
    }
    return record && record->type == LOG_SUMMARY ? 0 : refuse(part, "it ends before its summary");
}

static void shrink_parsers(struct archive_reader *reader, size_t n)
{
    for (struct log_parser *parser = reader->parsers; n > 0; n--, parser++)
        if (parser->scan.capacity > MEMBERS_KEPT || parser->respelled.capacity > 0) {
            log_parser_free(parser);
            *parser = (struct log_parser){0};
        }
}

static void pass_over(const struct archive_reader *reader, const struct part *part)
{
    AUTO_BUFFER struct buffer path = {0};
    buffer_printf(&path, "%s/%s%s%s", archive_files_directory(reader->files), part->folder,
                  part->name ? "/" : "", part->name ?: "");
    if (reader->pass_over)
        reader->pass_over(reader->context, buffer_text(&path), part->why.text, part->unread);
}

static int read_part(struct archive_reader *reader, struct part *part, struct error *error)
{
    int checked = load(reader, part) ?: parse(reader, part) ?: weigh(part), r = 0;
    /* One that has gone since the listing has expired. */
    if (checked == -ETIMEDOUT || checked == -ENOENT)
        return checked == -ENOENT ? 0 : archive_fail(reader->files, checked, error);
    if (checked < 0)
        pass_over(reader, part);
    for (size_t i = 0; checked == 0 && r >= 0 && i < part->n_records; i++)
        r = reader->visit(reader->context, &reader->parsers[i].record, reader->n_parts, error);
    reader->n_parts += checked == 0;
    shrink_parsers(reader, part->n_records);
    return MIN(r, 0);
}

int archive_read_directory(struct archive_reader *reader, uid_t owner, const char *path,
                           struct error *error)
{
    AUTO_ARCHIVE_LISTING struct archive_listing listing = {0};
    int r = archive_files_list(reader->files, path, &listing);
    if (r == -ENOTDIR || r == -E2BIG) {
        struct part all = {.folder = path};
        error_format(&all.why, ERROR_FAILED, "%s",
                     r == -E2BIG ? "it holds too many files"
                                 : "it is no directory, or is reached through a link");
        pass_over(reader, &all);
        return 0;
    }
    if (r < 0)
        return archive_fail(reader->files, r, error);
    uint64_t weight = 0;
    for (size_t i = 0; r == 0 && i < listing.n; i++) {
        struct part part = {path, listing.names[i], .owner = owner, .job_weight = &weight};
        r = archive_names_part(part.name) ? read_part(reader, &part, error) : 0;
    }
    return r;
}

int archive_read_job(struct archive_reader *reader, uid_t owner, const char *job,
                     struct error *error)
{
    AUTO_BUFFER struct buffer path = {0};
    return archive_read_directory(reader, owner, archive_job_path(owner, job, &path), error);
}

void archive_reader_free(struct archive_reader *reader)
{
    for (size_t i = 0; i < reader->n_parsers; i++)
        log_parser_free(&reader->parsers[i]);
    free(reader->parsers);
    unpacker_free(reader->unpacker);
    buffer_free(&reader->packed);
    buffer_free(&reader->text);
}

int archive_fail(const struct archive_files *files, int r, struct error *error)
{
    const char *directory = archive_files_directory(files);
    if (r == -ETIMEDOUT)
        error_format(error, ERROR_FAILED,
                     "the archive %s does not answer; try again once its file system is back, or "
                     "wait longer with --timeout",
                     directory);
    else if (r == -ENODEV)
        error_format(error, ERROR_FAILED,
                     "there is no archive at %s; see that its file system is mounted, or name "
                     "another with --archive",
                     directory);
    else
        error_format(error, ERROR_FAILED, "cannot read the archive %s: %s", directory,
                     strerror(-r));
    return error_code(r);
}
