/* Whether the CPUs got much done in the cycles that they ran. */
#include "client/report/check.h"

/* With fewer CPUs than this at work on a node, its IPC is that of waking up. */
#define IPC_CPUS_MIN 0.25
#define IPC_CYCLES_MIN 1e9

static double named_total(const struct checking *checking, const struct node *node,
                          const char *event)
{
    double total = 0;
    for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++) {
        const struct sum *sum = stream_totals_named(*stream, checking->nodes->catalog, event);
        total += sum ? (double)sum->count : NAN;
    }
    return total;
}

/* Whether the two were counted alike, and throughout. */
static bool has_sound_ipc(const struct checking *checking, const struct stream_totals *stream)
{
    const struct catalog *catalog = checking->nodes->catalog;
    const struct sum *pair[] = {stream_totals_named(stream, catalog, "cycles"),
                                stream_totals_named(stream, catalog, "instructions")};
    const char *modes[2];
    for (size_t i = 0; i < 2; i++) {
        if (pair[i]->partial || sum_coverage(pair[i]) < checking->thresholds->min_coverage)
            return false;
        const json_t *name = catalog->table.events[pair[i] - stream->totals.events].name;
        modes[i] =
            json_get_text(event_list_find(stream->list, "events", json_string_value(name)), "mode");
    }
    json_auto_t *flaws = stream_totals_flaws(stream);
    size_t i;
    const json_t *flaw;
    json_array_foreach(flaws, i, flaw) {
        const char *name = json_string_value(flaw) ?: "";
        if (!streq(name, "late-attach") && !streq(name, "cpu-added") &&
            !streq(name, "shared-socket"))
            return false;
    }
    return streq(modes[0], modes[1]);
}

static const char *lacks_ipc(const struct checking *checking, const struct node *node)
{
    double cycles = named_total(checking, node, "cycles");
    if (isnan(cycles + named_total(checking, node, "instructions")))
        return "cycles and instructions were not counted";
    for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++)
        if (!has_sound_ipc(checking, *stream))
            return "cycles and instructions were not counted alike for enough of the time";
    if (started_late(checking, node))
        return TOO_LATE;
    return cycles < IPC_CYCLES_MIN || node->cpu_ns < IPC_CPUS_MIN * node->active_ns ? TOO_LITTLE
                                                                                    : NULL;
}

static bool find_low_ipc(struct checking *checking)
{
    double cycles = 0, instructions = 0;
    for (size_t i = 0; i < checking->n; i++) {
        cycles += named_total(checking, checking->checked[i], "cycles");
        instructions += named_total(checking, checking->checked[i], "instructions");
    }
    if (!(instructions < checking->thresholds->low_ipc * cycles))
        return false;
    buffer_printf(&checking->evidence,
                  "It ran %.2f instructions a cycle; below %s, a CPU mostly waits.",
                  instructions / cycles, label_figure(checking->thresholds->low_ipc).text);
    checking->next =
        "That is often for memory, and normal for some codes. To see, count a short run "
        "with 'hpcctl run -e @cache', and find the place with --stacks.";
    return true;
}

const struct check ipc_checks[] = {
    {"low-ipc", "Low IPC", THRESHOLD(low_ipc), lacks_ipc, find_low_ipc, .for_system = true},
    {0},
};
