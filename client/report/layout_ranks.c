/* A report's launches, their ranks and the map of those, for people. */
#include "client/report/figures.h"
#include "client/report/layout.h"

#define RANKS_SHOWN_MIN 8
/* A launch with less than this share of the first one's CPU time is not shown. */
#define LAUNCH_SHOWN 0.05

static void say_launch(const json_t *launch, bool several_nodes, struct buffer *text)
{
    buffer_printf(text, "%s of %s", label_many(json_get_u64(launch, "ranks"), "rank").text,
                  json_get_text(launch, "program"));
    if (several_nodes)
        buffer_printf(text, " on %s", label_many(json_get_u64(launch, "nodes"), "node").text);
    if (json_get_u64(launch, "runs") > 1)
        buffer_printf(text, ", launched %s times", label_exact(json_get_u64(launch, "runs")).text);
    if (json_get_figure(launch, "most_waiting") >= 0.005)
        buffer_printf(text, ", in MPI for %s of their time (from %s to %s)",
                      label_percent(json_get_figure(launch, "waiting")).text,
                      label_percent(json_get_figure(launch, "least_waiting")).text,
                      label_percent(json_get_figure(launch, "most_waiting")).text);
    if (json_get_string(launch, "slowest_node"))
        buffer_printf(text, "; the others wait for rank %ju%s%s",
                      (uintmax_t)json_get_u64(launch, "slowest_rank"), several_nodes ? " on " : "",
                      several_nodes ? json_get_text(launch, "slowest_node") : "");
}

static struct label label_bytes(const json_t *rank, const char *key)
{
    return json_get_u64(rank, key) > 0 ? label_size(json_get_u64(rank, key)) : (struct label){""};
}

static json_t *rank_row(const json_t *rank, bool several_nodes)
{
    const char *cpus = json_get_string(rank, "cpus") ?: "?";
    bool sampled = !isnan(json_get_figure(rank, "waiting"));
    return json_pack(
        "[o, s, s, s, s, s, s, s, s, s]",
        json_sprintf("%ju%s%s", (uintmax_t)json_get_u64(rank, "rank"), several_nodes ? " on " : "",
                     several_nodes ? json_get_text(rank, "node") : ""),
        strlen(cpus) > 14 && strspn(cpus, "0123456789,-") > 11 ? label_printf("%.11s...", cpus).text
                                                               : cpus,
        label_figure(json_get_figure(rank, "threads")).text,
        label_time(json_get_figure(rank, "cpu_ns")).text,
        sampled ? label_printf("~%.30s", label_time(json_get_figure(rank, "useful_ns")).text).text
                : "?",
        sampled ? label_printf("~%.30s", label_time(json_get_figure(rank, "mpi_ns")).text).text
                : "?",
        label_percent(json_get_figure(rank, "waiting")).text,
        label_bytes(rank, "memory_bytes").text, label_bytes(rank, "read_bytes").text,
        label_bytes(rank, "write_bytes").text);
}

static int by_waiting(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    double x = known_or_zero(json_get_figure(a, "waiting")),
           y = known_or_zero(json_get_figure(b, "waiting"));
    return (x > y) - (x < y) ?: json_get_u64(a, "rank") > json_get_u64(b, "rank") ? 1 : -1;
}

static void show_launch(struct layout *layout, const json_t *report, const json_t *launch)
{
    const json_t *ranks = json_object_get(report, "ranks");
    bool several_nodes = json_array_size(json_object_get(report, "nodes")) > 1;
    AUTO_BUFFER struct buffer text = {0};
    say_launch(launch, several_nodes, &text);
    layout->type->section(layout, "Ranks", true);
    layout->type->fact(layout, "Launch", buffer_text(&text));

    AUTO_FREE json_t **own = array_new(json_array_size(ranks), sizeof(json_t *));
    size_t i, n = 0, n_shown = MAX(layout->max_rows, RANKS_SHOWN_MIN);
    json_t *rank;
    json_array_foreach(ranks, i, rank)
        if (json_get_u64(rank, "launch") == json_get_u64(launch, "launch"))
            own[n++] = rank;
    bool all = json_get_u64(launch, "ranks") <= MIN(n_shown, n);
    if (!all)
        qsort(own, n, sizeof(json_t *), by_waiting);
    json_auto_t *rows =
        json_pack("[[s, s, s, s, s, s, s, s, s, s]]", "Rank", "CPUs", "Threads", "CPU time",
                  "Useful", "In MPI", "Waiting", "Memory", "Read", "Written");
    for (i = 0; i < n; i++)
        if (all || i < n_shown / 2 || i + n_shown / 2 >= n)
            json_array_append_new(rows, rank_row(own[i], several_nodes));
    layout->type->table(layout, rows);
    if (!all)
        layout->type->note(layout,
                           "Those are the ranks that waited least and most; -f json has more.");
}

static void say_cpus(const json_t *map, const char *key, const char *before, const char *after,
                     struct buffer *text)
{
    const char *cpus = json_get_text(map, key);
    if (*cpus)
        buffer_printf(text, " %s CPU%s %s%s.", before, strpbrk(cpus, ",-") ? "s" : "", cpus, after);
}

static void show_map(struct layout *layout, const json_t *map)
{
    if (!json_is_object(map))
        return;
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "Where ranks could run on %s, with a column for each of %s.",
                  json_get_text(map, "node"),
                  label_many(strlen(json_get_text(map, "cells")), "core").text);
    say_cpus(map, "shared_cpus", "More than one thread has", "", &text);
    say_cpus(map, "shared_cores", "Ranks share the cores of", "", &text);
    say_cpus(map, "unused", "No rank used", "", &text);
    layout->type->section(layout, "Ranks and CPUs", false);
    layout->type->fact(layout, "Map", buffer_text(&text));
    json_auto_t *rows = json_array();
    const json_t *row;
    size_t i;
    json_array_foreach(json_object_get(map, "rows"), i, row) {
        const char *ranks = json_get_text(row, "ranks");
        uint64_t launch = json_get_u64(row, "launch");
        json_array_append_new(
            rows, json_pack("[o, s]",
                            json_sprintf("rank%s %s%s", strpbrk(ranks, ",-") ? "s" : "", ranks,
                                         launch > 1 ? label_printf(" (%ju)", (uintmax_t)launch).text
                                                    : ""),
                            json_get_text(row, "cells")));
    }
    layout->type->grid(layout, rows, json_get_text(map, "cells"));
}

void layout_ranks(struct layout *layout, const json_t *report)
{
    const json_t *launches = json_object_get(report, "launches"), *launch;
    double least_ns = LAUNCH_SHOWN * json_get_figure(json_array_get(launches, 0), "cpu_ns");
    size_t i, n_shown = 0;
    json_array_foreach(launches, i, launch) {
        if (json_get_u64(launch, "ranks") < 2 || json_get_figure(launch, "cpu_ns") < least_ns ||
            n_shown > layout->max_rows / 5)
            continue;
        show_launch(layout, report, launch);
        n_shown++;
    }
    if (n_shown > 0 && n_shown < json_array_size(launches))
        layout->type->note(layout, "There were more launches, which -f json lists.");
    if (n_shown > 0)
        show_map(layout, json_object_get(report, "rank_map"));
}
