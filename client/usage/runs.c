#include "client/usage/runs.h"

#include "client/report/figures.h"
#include "client/report/report.h"

#define NAME_SIZE_MAX 255

struct entry {
    struct index *index;
    int64_t id; /* of the run */
    int64_t n_programs;
};

/* Names are their owners' to choose, and must not make the index large. */
struct name {
    char text[NAME_SIZE_MAX + 1];
};

static const char *shorten(const char *text, struct name *name)
{
    if (!text || !*text)
        return NULL;
    *(char *)mempcpy(name->text, text, strnlen(text, NAME_SIZE_MAX)) = '\0';
    return name->text;
}

#define SHORT(text) shorten(text, &(struct name){0})

static void add_program(void *context, const char *name, const struct charge *charge)
{
    struct entry *entry = context;
    index_run(entry->index, "INSERT INTO programs VALUES (?, ?, ?, " CHARGE_PARAMETERS ")", "iitc",
              entry->id, entry->n_programs++, SHORT(name), charge);
}

static void add_nodes(const struct entry *entry, const struct nodes *nodes,
                      const struct charge *charges, const struct thresholds *thresholds)
{
    AUTO_FREE struct standing *standings = array_new(nodes->n, sizeof(*standings));
    standings_find(nodes, thresholds->min_elapsed, standings);
    for (size_t i = 0; i < nodes->n; i++)
        index_run(entry->index,
                  "INSERT INTO nodes VALUES (?, ?, ?, ?, ?, ?, ?, " CHARGE_PARAMETERS ")",
                  "iitiiddc", entry->id, (int64_t)i, SHORT(nodes->items[i].host),
                  (int64_t)standings[i].place, (int64_t)standings[i].side,
                  standings[i].chances[SIDE_LEAST], standings[i].chances[SIDE_MOST], &charges[i]);
}

static bool add_run(struct index *index, int64_t folder, const struct nodes *nodes,
                    const struct thresholds *thresholds, bool incomplete)
{
    const struct run *run = nodes->run;
    AUTO_FREE struct charge *charges = array_new(nodes->n, sizeof(*charges));
    json_auto_t *report = report_make_brief(nodes, thresholds);
    if (!charge_nodes(nodes, report, charges) || run->end_us > TIME_US_MAX)
        return false;
    incomplete = nodes->expected > 0 ? nodes_are_missing(nodes) : incomplete;
    struct charge whole = charge_of_run(charges, nodes->n, incomplete);

    AUTO_BUFFER struct buffer findings = {0};
    size_t i;
    const json_t *finding;
    json_array_foreach(json_object_get(report, "findings"), i, finding)
        buffer_printf(&findings, "%s%s", i > 0 ? " " : "", json_get_text(finding, "finding"));

    index_run(index,
              "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, nullif(?, 0), "
              "?, " CHARGE_PARAMETERS ")",
              "itittdtttiiiitc", folder, SHORT(json_get_string(report, "job")),
              (int64_t)run->number, SHORT(json_get_string(report, "cluster")),
              SHORT(json_get_string(report, "name")), json_get_figure(report, "owner"),
              SHORT(json_get_string(json_object_get(report, "labels"), "user")),
              SHORT(json_get_string(report, "account")),
              SHORT(json_get_string(report, "partition")), (int64_t)run->start_us,
              (int64_t)run->end_us, (int64_t)nodes->n, (int64_t)nodes->expected,
              buffer_text(&findings), &whole);
    struct entry entry = {index, .id = sqlite3_last_insert_rowid(index->db)};
    add_nodes(&entry, nodes, charges, thresholds);
    charge_divide(&whole, report, add_program, &entry);
    return true;
}

bool index_add_runs(struct index *index, int64_t folder, const struct runs *runs,
                    const struct thresholds *thresholds, bool incomplete)
{
    bool all = true;
    for (const struct run *run = runs->items; run < runs->items + runs->n; run++) {
        /* hpcd's note of CPU time that no job was charged for is no job. */
        if (stream_totals_detail(run->streams[0], "max_missed_cpu_ns"))
            continue;
        CLEANUP(nodes_free) struct nodes nodes = {0};
        nodes_make(&nodes, run, &runs->catalog, 0);
        all &= add_run(index, folder, &nodes, thresholds, incomplete);
    }
    return all;
}
