/* A list of events on the first line, a row of mapfile.csv on the second, and then a file of perf's
 * tables. */
#include "pmu/family.h"
#include "pmu/list.h"
#include "tests/fuzz/model.h"
#include "tests/fuzz/targets.h"

#define ROOT MODEL_TABLES "/x86/"

static void check_listed(const struct catalog_entry *entry, UNUSED void *context)
{
    expect(entry->name && entry->description);
}

/* The scan must take all that jansson does, and find as many entries as have a name. */
static void check_scan(const char *file, size_t size)
{
    json_auto_t *all = json_loadb(file, size, JSON_REJECT_DUPLICATES, NULL);
    size_t named = 0, i;
    const json_t *item;
    json_array_foreach(all, i, item) {
        if (!json_is_object(item))
            return;
        size_t names = !!*json_get_text(item, "EventName") + !!*json_get_text(item, "MetricName");
        named += names ?: !!*json_get_text(item, "ArchStdEvent");
    }
    /* A key with an escape in it is not recognised. */
    if (!json_is_array(all) || size > TABLE_ENTRY_MAX || strstr(file, "\\u"))
        return;
    struct table_file whole = {.path = "fuzz.json", .text = {.data = (char *)file, .size = size}};
    AUTO_BUFFER struct buffer entries = {0};
    struct error error;
    expect(table_file_scan(&whole, &entries, &error) == 0);
    expect(entries.size == named * sizeof(struct table_entry));
}

static void check_tables(const char *events)
{
    CLEANUP(tables_free) struct tables tables = {0};
    json_auto_t *metrics = NULL;
    struct error error = {0};
    accepted(tables_metrics(&tables, &metrics, &error), &error);
    table_family.list(check_listed, NULL);

    CLEANUP(event_list_free) struct event_list list = {0};
    error = (struct error){0};
    bool parsed = accepted(event_list_parse(events, MODE_ALL, NULL, &list, &error), &error);
    scratch_remove(MODEL_TABLES);
    if (parsed)
        expect_restorable(events, MODE_ALL, &list);
}

static void run(char *text, size_t size)
{
    model_begin();
    char *file = text;
    const char *end = text + size, *events = next_line(&file, end, &(size_t){0});
    const char *row = next_line(&file, end, &(size_t){0});
    if (!row || file >= end)
        return;
    check_scan(file, (size_t)(end - file));
    script_file(ROOT "mapfile.csv", row);
    script_file(ROOT "cpu/events.json", "");
    scratch_write(ROOT "cpu/events.json", file, (size_t)(end - file));
    check_tables(events);
}

const struct target target_tables = {"tables", run, false};
