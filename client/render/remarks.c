/* What qualifies a stream's numbers, in words: its gaps, its pauses, and why it is incomplete. */
#include "client/render/render.h"
#include "client/render/usage.h"
#include "record/record.h"
#include "record/sums.h"
#include "util/clock.h"
#include "util/text.h"
#include "util/units.h"

static const struct {
    const char *name;
    const char *text;
} flaws[] = {
    {"attach-race", "tasks were starting faster than counters could be attached, so some may be "
                    "missing; use 'hpcctl run', or watch the cgroup"},
    {"not-permitted",
     "some descendants are privileged, unreadable or another user's, and were left out"},
    {"lost-program",
     "a set-uid or unreadable program was run, and the kernel stopped its counters"},
    {"missed-work", "the kernel accounts for more CPU time than was counted"},
    {"disturbed", "a hardware counter gave an impossible reading, as when another tool resets it, "
                  "and that stretch was left out"},
    {"failed-selftest", "an event failed the node's self-test meanwhile, so its count and metrics "
                        "cannot be trusted; see 'hpcctl doctor'"},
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
    {"paused", "hardware events were not counted while another tool had the counters: a job's "
               "own program, or one under 'hpcctl pause'"},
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
    {"mixed-slices", "the kernel did not report some context switches, so the time slices after "
                     "them were left out; count without --per-thread"},
    {"withdrawn",
     "the cgroup passed to another owner, so the last stretch before that was left out"},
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

/* What a pid watch knows of the work that it lost. */
static void add_losses(const json_t *summary, struct buffer *out)
{
    AUTO_BUFFER struct buffer text = {0};
    const json_t *programs = json_object_get(summary, "lost_programs"), *program;
    uint64_t missed_ns =
        json_object_get(summary, "pid") ? json_get_u64(summary, "missed_cpu_ns") : 0;
    if (missed_ns > 0)
        buffer_printf(&text, "not counted: at least %s of CPU time",
                      label_duration(missed_ns).text);
    size_t i;
    json_array_foreach(programs, i, program)
        buffer_printf(&text, "%s%s",
                      i > 0           ? ", "
                      : missed_ns > 0 ? ", in "
                                      : "not counted: some of ",
                      json_string_value(program) ?: "");
    if (text.size > 0)
        add_line(out, &text);

    const json_t *accounting = json_object_get(summary, "accounting");
    if (!accounting)
        return;
    bool has_switches = json_is_integer(json_object_get(accounting, "context_switches"));
    buffer_printf(&text,
                  "by the kernel's accounting, all its processes took at least %s of CPU time%s %s "
                  "page faults",
                  label_duration(json_get_u64(accounting, "cpu_ns")).text,
                  has_switches ? "," : " and",
                  label_exact(json_get_u64(accounting, "minor_faults") +
                              json_get_u64(accounting, "major_faults"))
                      .text);
    if (has_switches)
        buffer_printf(&text, " and %s context switches",
                      label_exact(json_get_u64(accounting, "context_switches")).text);
    add_line(out, &text);
}

void render_flaws(const json_t *summary, struct buffer *out)
{
    AUTO_BUFFER struct buffer text = {0};
    uint64_t missed_ns =
        json_object_get(summary, "pid") ? 0 : json_get_u64(summary, "missed_cpu_ns");
    bool late = usage_has_reason(summary, "late-attach"),
         missed = usage_has_reason(summary, "missed-work");
    size_t i;
    const json_t *flaw;
    json_array_foreach(json_object_get(summary, "incomplete"), i, flaw) {
        const char *name = json_string_value(flaw) ?: "", *phrase = name;
        for (size_t f = 0; f < ARRAY_SIZE(flaws); f++)
            phrase = streq(flaws[f].name, name) ? flaws[f].text : phrase;
        buffer_printf(&text, "incomplete: %s", phrase);
        if (missed_ns > 0 && streq(name, missed ? "missed-work" : "late-attach"))
            buffer_printf(&text,
                          !missed ? ", for %s of CPU time"
                          : late  ? "; %s were missed in all"
                                  : ", by %s",
                          label_duration(missed_ns).text);
        add_line(out, &text);
    }
    add_losses(summary, out);
    if (json_get_u64(summary, "unchecked_ns") > 0)
        buffer_printf(out,
                      "not checked: a set-uid or unreadable program that started in the last %s "
                      "would be missing\n",
                      label_duration(json_get_u64(summary, "unchecked_ns")).text);
    /* Older daemons kept such slices, and called the summary complete. */
    if (json_get_u64(summary, "mixed_slices") > 0 && !usage_has_reason(summary, "mixed-slices"))
        buffer_add_text(out, "counts may be too high: some of the threads' time slices hold "
                             "another task's counts\n");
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
        buffer_printf(&text, "the regions are incomplete: %s; their figures are lower bounds",
                      reason);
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
    if (json_get_bool(gap, "automatic"))
        buffer_add_text(&who, " for a job's own counters");
    else if (json_is_integer(json_object_get(gap, "uid")))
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
    bool has_counts = false;
    const char *name;
    json_t *count;
    json_object_foreach(json_object_get(gap, "counts"), name, count)
        has_counts |= json_is_integer(count);
    if (json_get_u64(gap, "dt_ns") > 0 && has_counts &&
        gap_is_short(json_get_text(gap, "reason"), true))
        buffer_add_text(&text, "; its counts are lower bounds");
    add_line(out, &text);
}

bool render_advance(struct renderer *renderer, const json_t *record, struct buffer *out)
{
    bool overlaps = json_object_get(record, "cpus");
    bool is_row = json_object_get(record, "cpu") || json_object_get(record, "socket") ||
                  json_object_get(record, "tid");
    bool advances =
        !overlaps && starts_tick(is_row, json_get_u64(record, "time_us"), renderer->time_us);
    if (advances) {
        end_pauses(renderer, out);
        renderer->elapsed_ns += json_get_u64(record, "dt_ns");
    }
    renderer->time_us = json_get_u64(record, "time_us");
    if (!streq(json_get_text(record, "type"), "gap"))
        return advances;
    if (overlaps && streq(json_get_text(record, "reason"), "paused"))
        note_pause(renderer, record, out);
    else if (overlaps || advances)
        note_gap(record, out);
    return advances;
}

void render_suspension(const json_t *record, struct buffer *out)
{
    if (streq(json_get_text(record, "type"), "suspended"))
        buffer_printf(out, "the job was suspended for %s\n",
                      label_duration(json_get_u64(record, "dt_ns")).text);
}

/* The share is of the time in which the job could run, so what it used before that is left out. */
static void add_share(const json_t *summary, struct cpu_time time, struct buffer *out)
{
    struct cpuset cpus;
    uint64_t active_ns = usage_active_ns(summary);
    if (active_ns == 0 || cpuset_parse(json_get_text(summary, "cpus"), &cpus) < 0)
        return;
    uint64_t used_ns = time.ns - MIN(json_get_u64(summary, "missed_cpu_ns"), time.ns);
    size_t given = usage_cpus_given(summary);
    buffer_printf(out, ", %s%.0f%% of ", time.at_least || used_ns < time.ns ? "at least " : "",
                  100 * (double)used_ns / (double)active_ns /
                      (double)MAX(given ?: cpuset_count(&cpus), 1));
    if (json_get_u64(json_object_get(summary, "allocated"), "cpus") > 0) {
        buffer_printf(out, "the %zu CPU%s allocated", given, given == 1 ? "" : "s");
        return;
    }
    render_cpus(json_get_text(summary, "cpus"), out);
    buffer_add_text(out, given > 0 ? "" : " (the whole node: it has no allocation or cpuset)");
}

static void add_use(const json_t *summary, struct buffer *out)
{
    AUTO_BUFFER struct buffer text = {0};
    struct cpu_time time = usage_cpu_time(summary);
    buffer_printf(&text, "CPU time %s%s", time.known && time.at_least ? "at least " : "",
                  time.known ? label_duration(time.ns).text
                             : "unknown: its cgroup went before it could be read");
    if (time.known)
        add_share(summary, time, &text);
    add_line(out, &text);
    uint64_t missed_ns = json_get_u64(summary, "missed_cpu_ns");
    if (time.known && time.from_usage)
        buffer_add_text(out, "that CPU time is its cgroup's own accounting\n");
    else if (time.known && missed_ns > 0)
        buffer_printf(out, "that CPU time includes the %s that the counters missed\n",
                      label_duration(missed_ns).text);
}

void render_usage(const json_t *summary, struct buffer *out)
{
    AUTO_BUFFER struct buffer text = {0};
    const json_t *usage = json_object_get(summary, "usage");
    if (usage)
        add_use(summary, out);
    const json_t *missed = json_object_get(summary, "max_missed_cpu_ns");
    if (missed)
        buffer_printf(out, "CPU time that no job was charged for: %s%s\n",
                      json_is_integer(missed) ? "at most " : "unknown",
                      json_is_integer(missed)
                          ? label_duration(json_get_u64(summary, "max_missed_cpu_ns")).text
                          : "");
    uint64_t waiting_ns = json_get_u64(summary, "waiting_ns");
    uint64_t suspended_ns = json_get_u64(summary, "suspended_ns");
    /* Every job waits a moment for its cgroup. */
    bool waited = waiting_ns > json_get_u64(summary, "elapsed_ns") / 100;
    if (usage && (waited || suspended_ns > 0)) {
        buffer_add_text(&text, "its use of CPUs leaves out ");
        if (suspended_ns > 0)
            buffer_printf(&text, "%s suspended%s", label_duration(suspended_ns).text,
                          waited ? " and " : "");
        if (waited)
            buffer_printf(&text, "%s with no cgroup", label_duration(waiting_ns).text);
        add_line(out, &text);
    }
    uint64_t nodes = json_get_u64(json_object_get(summary, "allocated"), "nodes");
    if (nodes > 1)
        buffer_printf(out, "these figures are of one of its %ju nodes\n", (uintmax_t)nodes);
}
