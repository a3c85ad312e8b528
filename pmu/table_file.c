/* Finds the entries in one file of the tables, which is a JSON array of objects.
 *
 * A server has 2.5 MB of these and a list needs a few entries, so parsing them all would waste a
 * tenth of a second and 20 MB. This only follows the structure; jansson parses an entry in full
 * when it is used. */
#include "pmu/tables.h"

struct scanner {
    const char *at;
    const char *end;
};

static bool take(struct scanner *scanner, char wanted)
{
    scanner->at += strspn(scanner->at, " \t\r\n");
    if (*scanner->at != wanted)
        return false;
    scanner->at++;
    return true;
}

/* What follows an opening quote. */
static bool take_rest_of_string(struct scanner *scanner, struct table_span *span)
{
    const char *end = scanner->at;
    while (*(end += strcspn(end, "\"\\\n")) == '\\' && end[1])
        end += 2;
    if (*end != '"')
        return false;
    *span = (struct table_span){scanner->at, (size_t)(end - scanner->at)};
    scanner->at = end + 1;
    return true;
}

/* Any value but a string gives an empty span. */
static bool take_value(struct scanner *scanner, struct table_span *span)
{
    if (take(scanner, '"'))
        return take_rest_of_string(scanner, span);
    json_error_t parsed;
    json_auto_t *value = json_loadb(scanner->at, (size_t)(scanner->end - scanner->at),
                                    JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &parsed);
    scanner->at += value ? parsed.position : 0;
    *span = (struct table_span){0};
    return value;
}

static bool is(struct table_span key, const char *text)
{
    return key.n == strlen(text) && memcmp(key.text, text, key.n) == 0;
}

static void note_field(struct table_entry *entry, struct table_span *metric, struct table_span key,
                       struct table_span value)
{
    if (is(key, "EventName")) {
        entry->name = value;
    } else if (is(key, "MetricName")) {
        *metric = value;
    } else if (is(key, "Unit")) {
        entry->unit = value;
    } else if (is(key, "Compat")) {
        entry->compat = value;
    } else if (is(key, "ArchStdEvent")) {
        entry->standard = value;
    } else if (is(key, "BriefDescription") ||
               (is(key, "PublicDescription") && entry->description.n == 0)) {
        entry->description = value;
    }
}

/* These two return what they expected and did not find, or NULL. */

static const char *scan_entry(struct scanner *scanner, struct table_entry *entry,
                              struct table_span *metric)
{
    if (!take(scanner, '{'))
        return "an entry in braces";
    entry->whole.text = scanner->at - 1;
    for (bool first = true; !take(scanner, '}'); first = false) {
        struct table_span key, value;
        if (!first && !take(scanner, ','))
            return "a comma or }";
        if (!take(scanner, '"') || !take_rest_of_string(scanner, &key) || !take(scanner, ':'))
            return "a field's name in quotes, and a colon";
        if (!take_value(scanner, &value))
            return "a value, such as a string that ends on its line";
        note_field(entry, metric, key, value);
    }
    entry->whole.n = (size_t)(scanner->at - entry->whole.text);
    return entry->whole.n > TABLE_ENTRY_MAX ? "an entry of at most 64 KiB" : NULL;
}

static const char *scan_array(struct scanner *scanner, const struct table_file *file,
                              struct buffer *entries)
{
    if (!take(scanner, '['))
        return "a JSON array";
    for (bool first = true; !take(scanner, ']'); first = false) {
        struct table_entry entry = {.file = file, .role = TABLE_EVENT};
        struct table_span metric = {0};
        const char *expected =
            first || take(scanner, ',') ? scan_entry(scanner, &entry, &metric) : "a comma or ]";
        if (expected)
            return expected;
        if (entries->size >= TABLES_ENTRIES_MAX * sizeof(entry))
            return "at most 65,536 entries for one CPU";
        if (entry.name.n > 0 || (entry.standard.n > 0 && metric.n == 0))
            buffer_add(entries, &entry, sizeof(entry));
        entry.name = metric;
        entry.role = TABLE_METRIC;
        if (metric.n > 0)
            buffer_add(entries, &entry, sizeof(entry));
    }
    scanner->at += strspn(scanner->at, " \t\r\n");
    return scanner->at < scanner->end ? "nothing after the array" : NULL;
}

void table_entry_blame(const struct table_entry *entry, struct error *error)
{
    unsigned line = 1;
    for (const char *c = entry->file->text.data; c < entry->whole.text; c++)
        line += *c == '\n';
    error_prefix(error, "%s:%u", entry->file->path, line);
}

int table_file_scan(const struct table_file *file, struct buffer *entries, struct error *error)
{
    struct scanner scanner = {file->text.data, file->text.data + file->text.size};
    const char *expected = scan_array(&scanner, file, entries);
    if (!expected)
        return entries->failed ? error_memory(error) : 0;
    int r = error_set(error, ERROR_EVENT, "expected %s; mend the file, or remove it", expected);
    table_entry_blame(&(struct table_entry){.file = file, .whole.text = scanner.at}, error);
    return r;
}
