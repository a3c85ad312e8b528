/* What qualifies a stream's numbers, in words: its gaps, its pauses, and why it is incomplete. */
#include "client/render/render.h"
#include "proto/record.h"
#include "util/clock.h"
#include "util/text.h"
#include "util/units.h"

static const struct {
    const char *name;
    const char *text;
} flaws[] = {
    {"attach-race", "tasks were starting faster than counters could be attached, so some may be "
                    "missing; use 'hpcctl run', or watch the cgroup"},
    {"not-permitted", "some descendants are privileged or another user's, and were left out"},
    {"privileged-exec", "the process ran a set-uid or privileged program, and the kernel stopped "
                        "its counters; an admin can watch its cgroup instead"},
    {"not-scheduled", "at times an event got no hardware counter; count fewer events, or use a "
                      "longer interval"},
    {"unreadable", "some counters could not be read"},
    {"cpu-added", "a CPU came online and ran for a moment before it was counted"},
    {"late-attach", "a cgroup ran before its counters were on"},
    {"not-attached", "a cgroup or process could not be counted; see 'journalctl -u hpcd'"},
    {"no-cgroup", "no cgroup of the job has been seen; 'hpcctl doctor' may say why"},
    {"restart", "hpcd was restarted, and something may have run that it did not count"},
    {"paused", "hardware events were not counted while 'hpcctl pause' had lent the counters to "
               "another tool"},
    {"shared-socket", "a socket's events, such as memory traffic and energy, are a job's only "
                      "while it has its sockets to itself; at times it had not"},
    {"map-full",
     "the BPF engine had no room for a cgroup, whose counts may be missing; an admin can "
     "raise bpf_cells"},
    {"undivided", "the filter left out counts that the log does not divide by CPU, task or time"},
    {"missing-records", "the log lacks some of the records; these are the sums of the rest"},
    {"lost-switches",
     "threads switched or were born faster than hpcd could follow, so some of their "
     "counts are missing; count without --per-thread"},
    {"disconnected", "the connection to hpcd was lost; these are the counts up to then"},
    {"unsubscribed", "the watch goes on; these are its counts so far"},
};

/* Moves the text to `out` as one line. */
static void add_line(struct buffer *out, struct buffer *raw)
{
    text_add_printable(out, buffer_text(raw));
    buffer_add_text(out, "\n");
    buffer_clear(raw);
}

void render_flaws(const json_t *summary, struct buffer *out)
{
    AUTO_BUFFER struct buffer text = {0};
    size_t i;
    const json_t *flaw;
    json_array_foreach(json_object_get(summary, "incomplete"), i, flaw) {
        const char *name = json_string_value(flaw) ?: "", *phrase = name;
        for (size_t f = 0; f < ARRAY_SIZE(flaws); f++)
            phrase = streq(flaws[f].name, name) ? flaws[f].text : phrase;
        buffer_printf(&text, "incomplete: %s", phrase);
        if (streq(name, "late-attach") && json_get_u64(summary, "missed_cpu_ns"))
            buffer_printf(&text, ", for %s of CPU time",
                          label_duration(json_get_u64(summary, "missed_cpu_ns")).text);
        add_line(out, &text);
    }
    uint64_t mixed = json_get_u64(summary, "mixed_slices");
    if (mixed > 0)
        buffer_printf(out,
                      "counts may be too high: the kernel left out the context switch before %s "
                      "of the threads' time slices; count without --per-thread\n",
                      label_exact(mixed).text);
}

static bool is_unknown_in_a_region(const json_t *summary, const char *event)
{
    size_t i;
    const json_t *region;
    json_array_foreach(json_object_get(summary, "regions"), i, region)
        if (json_is_null(json_object_get(json_object_get(region, "totals"), event)))
            return true;
    return false;
}

void render_region_notes(const json_t *summary, struct buffer *out)
{
    static const char *const reasons[][2] = {
        {"damaged", "a program overwrote the memory that holds its regions"},
        {"not-shared", "hpcd answered a program too late to get its regions"},
        {"too-many", "there were more regions, threads or events than hpcd keeps"},
        {"quota", "they took more memory than user_max_region_memory allows"},
        {"restart", "hpcd was restarted, and lost track of a program"},
    };
    AUTO_BUFFER struct buffer text = {0};
    size_t i;
    const json_t *item;
    bool unexplained = false;
    json_array_foreach(json_object_get(summary, "region_events"), i, item) {
        if (!json_get_string(item, "unavailable")) {
            unexplained |= is_unknown_in_a_region(summary, json_get_text(item, "name"));
            continue;
        }
        buffer_printf(&text, "unavailable in regions: %s (%s)", json_get_text(item, "name"),
                      json_get_text(item, "unavailable"));
        add_line(out, &text);
    }
    if (unexplained) {
        buffer_add_text(&text, "a region's count is unknown where it never had a counter, or one "
                               "of its threads did not count that event, as when ulimit -n is too "
                               "low for them all");
        add_line(out, &text);
    }
    json_array_foreach(json_object_get(summary, "regions_incomplete"), i, item) {
        const char *reason = json_string_value(item) ?: "";
        for (size_t known = 0; known < ARRAY_SIZE(reasons); known++)
            reason = streq(reason, reasons[known][0]) ? reasons[known][1] : reason;
        buffer_printf(&text, "the regions are incomplete: %s", reason);
        add_line(out, &text);
    }
}

void render_interval_change(const struct renderer *renderer, const json_t *record,
                            struct buffer *out)
{
    bool header = streq(json_get_text(record, "type"), "header");
    uint64_t interval = json_get_u64(record, header ? "lengthened_ns" : "interval_ns");
    if (interval > 0 && interval == json_get_u64(renderer->header, "interval_ns"))
        buffer_printf(out, "the interval is %s again\n", label_interval(interval).text);
    else if (interval > 0)
        buffer_printf(out, "the interval is %s for now, to keep hpcd within its max_overhead\n",
                      label_interval(interval).text);
}

void render_cost(const json_t *cost, struct buffer *out)
{
    uint64_t ticks = json_get_u64(cost, "ticks"), late = json_get_u64(cost, "late_ticks");
    if (ticks > 0)
        buffer_printf(out, ", %s tick%s", label_exact(ticks).text, ticks == 1 ? "" : "s");
    if (late > 0)
        buffer_printf(out, " (%s more came too late)", label_exact(late).text);
    if (ticks > 0 && json_get_u64(cost, "bytes") > 0)
        buffer_printf(out, ", %s of records", label_size(json_get_u64(cost, "bytes")).text);
    uint64_t calls = json_get_u64(cost, "region_calls");
    if (calls > 0)
        buffer_printf(out, "; %s region call%s took about %s in the programs",
                      label_exact(calls).text, calls == 1 ? "" : "s",
                      label_duration(json_get_u64(cost, "region_estimate_ns")).text);
}

static double seconds(uint64_t ns)
{
    return (double)ns / (double)NS_PER_S;
}

/* A pause has a gap after every tick, so it is over once a tick has had none. */
static void end_pauses(struct renderer *renderer, struct buffer *out)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *who;
    json_t *until;
    void *next;
    json_object_foreach_safe(renderer->pauses, next, who, until)
    {
        uint64_t until_ns = (uint64_t)json_integer_value(until);
        if (until_ns >= renderer->elapsed_ns)
            continue;
        buffer_printf(&text, "the pause %s ended at %.3f s", who, seconds(until_ns));
        add_line(out, &text);
        json_object_del(renderer->pauses, who);
    }
}

static void note_pause(struct renderer *renderer, const json_t *gap, struct buffer *out)
{
    AUTO_BUFFER struct buffer who = {0}, text = {0};
    buffer_add_text(&who, "on ");
    render_cpus(json_get_text(gap, "cpus"), &who);
    if (json_is_integer(json_object_get(gap, "uid")))
        buffer_printf(&who, " by uid %ju", (uintmax_t)json_get_u64(gap, "uid"));
    renderer->pauses = renderer->pauses ?: json_object();
    bool known = json_object_get(renderer->pauses, buffer_text(&who));
    json_object_set_new(renderer->pauses, buffer_text(&who), json_u64(renderer->elapsed_ns));
    if (known)
        return;
    uint64_t length = MIN(json_get_u64(gap, "dt_ns"), renderer->elapsed_ns);
    buffer_printf(&text, "hardware counters are paused %s, from %.3f s", buffer_text(&who),
                  seconds(renderer->elapsed_ns - length));
    add_line(out, &text);
}

static void note_gap(const json_t *gap, struct buffer *out)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_add_text(&text, "gap");
    if (json_get_u64(gap, "dt_ns") > 0)
        buffer_printf(&text, " of %s", label_duration(json_get_u64(gap, "dt_ns")).text);
    if (json_get_string(gap, "cpus")) {
        buffer_add_text(&text, " on ");
        render_cpus(json_get_text(gap, "cpus"), &text);
    }
    buffer_printf(&text, " (%s)", json_get_text(gap, "reason"));
    add_line(out, &text);
}

bool render_advance(struct renderer *renderer, const json_t *record, struct buffer *out)
{
    bool advances = record_advances(record, renderer->time_us);
    if (advances) {
        end_pauses(renderer, out);
        renderer->elapsed_ns += json_get_u64(record, "dt_ns");
    }
    renderer->time_us = json_get_u64(record, "time_us");
    if (!streq(json_get_text(record, "type"), "gap"))
        return advances;
    bool overlaps = json_object_get(record, "cpus");
    if (overlaps && streq(json_get_text(record, "reason"), "paused"))
        note_pause(renderer, record, out);
    else if (overlaps || advances)
        note_gap(record, out);
    return advances;
}

bool render_usage(const json_t *summary, struct buffer *out)
{
    const json_t *usage = json_object_get(summary, "usage");
    struct cpuset cpus;
    if (!usage || cpuset_parse(json_get_text(summary, "cpus"), &cpus) < 0)
        return false;
    const char *bound = json_get_bool(usage, "exact") ? "" : "at least ";
    /* The cgroup's account also has what came before the time that has elapsed. */
    uint64_t used_ns = json_get_u64(usage, "cpu_ns");
    used_ns -= MIN(json_get_u64(summary, "missed_cpu_ns"), used_ns);
    double given_ns = (double)cpuset_count(&cpus) * (double)json_get_u64(summary, "elapsed_ns");
    buffer_printf(out, "CPU time %s%s, %.0f%% of ", bound, label_duration(used_ns).text,
                  100 * (double)used_ns / MAX(given_ns, 1));
    render_cpus(json_get_text(summary, "cpus"), out);
    if (json_get_u64(usage, "memory_peak_bytes"))
        buffer_printf(out, "; peak memory %s%s", bound,
                      label_size(json_get_u64(usage, "memory_peak_bytes")).text);
    return true;
}
