#include "client/report/programs.h"

#include "client/report/figures.h"
#include "client/report/measured.h"

/* Names that are added up, and names that are listed. The rest go under a null name. */
#define PROGRAMS_MAX 1024
#define PROGRAMS_LISTED 32

static json_t *describe_io(const struct nodes *nodes)
{
    static const char *const keys[] = {"read_bytes",  "write_bytes",        "read_calls",
                                       "write_calls", "storage_read_bytes", "storage_write_bytes",
                                       "blocked_ns"};
    json_t *io = json_object(), *unknown = json_object();
    bool low = false;
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
        struct measured_figure figure = nodes_measured(nodes, label_printf("io.%s", keys[i]).text);
        json_object_set_new(io, keys[i], json_count(figure.value));
        low |= figure.at_least && !streq(keys[i], "blocked_ns");
        if (isnan(figure.value))
            json_object_set_new(unknown, keys[i], json_text(figure.why ?: "it is not in the data"));
    }
    json_object_update_new(io, json_pack("{s:b, s:o}", "at_least", low, "unknown", unknown));
    return io;
}

/* Memory is that of the fullest node, as the job's own is. */
static void merge(json_t *sums, const json_t *program)
{
    static const char *const keys[] = {"cpu_ns", "read_bytes", "write_bytes", "processes",
                                       "threads"};
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
        const json_t *before = json_object_get(sums, keys[i]);
        long double sum = (long double)(before ? json_get_figure(sums, keys[i]) : 0) +
                          json_get_figure(program, keys[i]);
        json_object_set_new(sums, keys[i], json_count(sum));
    }
    uint64_t most = MAX(json_get_u64(sums, "memory_bytes"), json_get_u64(program, "memory_bytes"));
    json_object_set_new(sums, "memory_bytes", most > 0 ? json_u64(most) : json_null());
}

static json_t *sums_for(json_t *all, const char *name)
{
    if (name && !json_object_get(all, name) && json_object_size(all) < PROGRAMS_MAX)
        json_object_set_new(all, name, json_pack("{s:s}", "name", name));
    return name ? json_object_get(all, name) : NULL;
}

static int by_cpu_time(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    double x = known_or_zero(json_get_figure(a, "cpu_ns"));
    double y = known_or_zero(json_get_figure(b, "cpu_ns"));
    return (x < y) - (x > y) ?: strcmp(json_get_text(a, "name"), json_get_text(b, "name"));
}

void programs_add(json_t *report, const struct nodes *nodes)
{
    json_auto_t *all = json_object(), *others = json_pack("{s:n}", "name"), *listed = json_array();
    bool any = false, sampled = nodes_are_missing(nodes);
    json_t *program;
    size_t i, n = 0;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        for (struct stream_totals **at = node->streams; at < counted_end(node); at++) {
            const struct stream_totals *stream = *at;
            json_auto_t *items =
                stream->programs && stream->summary_stands && stream->measured_is_summarys
                    ? json_loads(stream->programs, 0, NULL)
                    : NULL;
            any |= items != NULL;
            sampled |= !items || json_get_bool(stream->about, "programs_sampled");
            json_array_foreach(items, i, program)
                merge(sums_for(all, json_get_string(program, "name")) ?: others, program);
        }
    AUTO_FREE json_t **order = array_new(json_object_size(all), sizeof(json_t *));
    const char *name;
    json_object_foreach(all, name, program)
        order[n++] = program;
    qsort(order, n, sizeof(json_t *), by_cpu_time);
    for (i = 0; i < n; i++) {
        if (i < PROGRAMS_LISTED)
            json_array_append(listed, order[i]);
        else
            merge(others, order[i]);
    }
    if (json_object_size(others) > 1)
        json_array_append(listed, others);
    json_object_update_new(report,
                           json_pack("{s:o, s:O?, s:b}", "io", describe_io(nodes), "programs",
                                     any ? listed : NULL, "programs_sampled", any && sampled));
}
