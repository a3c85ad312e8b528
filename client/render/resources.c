/* Each topic takes the measurements that it knows by name. Whatever is left gets a line from its
 * descriptor, so that no measurement goes unseen. */
#include "client/render/resources.h"

#include <math.h>

#include "client/render/usage.h"
#include "util/units.h"

/* A smaller share of the time is not worth a mention. */
#define SHARE_SHOWN 0.01
/* Nor, in brief, is traffic of fewer bytes in all, or a second. */
#define TRAFFIC_SHOWN 1e6
#define PROGRAMS_NAMED 3

struct amount {
    double value; /* NaN if it is unknown */
    bool at_least, estimate;
    const char *why; /* it is unknown; or NULL */
};

struct writer {
    const json_t *summary;
    bool full;
    double time_ns;
    json_t *taken; /* names */
    json_t *lines;
    struct buffer text;
};

static double number_at(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) && json_number_value(value) >= 0 ? json_number_value(value) : NAN;
}

static struct amount take(struct writer *writer, const char *name)
{
    const json_t *summary = writer->summary, *reasons = json_object_get(summary, "unmeasured");
    json_object_set(writer->taken, name, json_true());
    struct label group = label_printf("%.*s", (int)strcspn(name, "."), name);
    return (struct amount){number_at(json_object_get(summary, "measured"), name),
                           json_has_text(json_object_get(summary, "measured_at_least"), name),
                           json_has_text(json_object_get(summary, "measured_estimates"), name),
                           json_get_string(reasons, name) ?: json_get_string(reasons, group.text)};
}

static struct label marked(struct amount amount, struct label label)
{
    return label_printf("%s%s%.36s", amount.at_least ? "at least " : "", amount.estimate ? "~" : "",
                        label.text);
}

static struct label size_of(struct amount bytes)
{
    return marked(bytes, label_size(whole_part(bytes.value, UINT64_MAX)));
}

static struct label time_of(struct amount ns)
{
    return marked(ns, label_time(ns.value));
}

static struct label count_of(struct amount count, const char *noun)
{
    return marked(count, label_many(whole_part(count.value, UINT64_MAX), noun));
}

static struct label energy_of(struct amount uj)
{
    double joules = uj.value / 1e6;
    struct label number = label_figure(joules);
    return marked(uj,
                  joules >= 3.6e6
                      ? label_printf("%.20s kWh", label_significant(joules / 3.6e6, false).text)
                      : label_printf("%.20s%sJ", number.text, strchr(number.text, ' ') ? "" : " "));
}

static struct label share_of(struct amount part, double whole)
{
    return marked(part, label_percent(MIN(part.value / whole, 1)));
}

/* Begins the line's next clause. */
static struct buffer *clause(struct writer *writer)
{
    buffer_add_text(&writer->text, writer->text.size > 0 ? "; " : "");
    return &writer->text;
}

/* `why` is for a line that has stayed empty, and may be NULL. */
static void end_line(struct writer *writer, const char *label, const char *why)
{
    bool empty = writer->text.size == 0;
    if (!empty || (why && writer->full))
        json_array_append_new(writer->lines,
                              json_pack("{s:o, s:o}", "label", json_text(label),
                                        empty ? "missing" : "text",
                                        json_text(empty ? why : buffer_text(&writer->text))));
    buffer_clear(&writer->text);
}

/* A job's CPU time has a line of its own, against the CPUs that it was given. */
static void describe_cpu(struct writer *writer)
{
    struct amount user = take(writer, "cpu.user_ns"), system = take(writer, "cpu.system_ns");
    if (!isnan(user.value + system.value) && !json_object_get(writer->summary, "usage"))
        buffer_printf(clause(writer), "%s user, %s system", time_of(user).text,
                      time_of(system).text);
    end_line(writer, "CPU time", NULL);
}

/* A report has the whole division. */
static void describe_libraries(struct writer *writer)
{
    static const char *const parts[][2] = {
        {"time.mpi_ns", "in MPI"},
        {"time.openmp_ns", "waiting in OpenMP"},
        {"time.gpu_ns", "waiting for a GPU"},
    };
    static const char *const others[] = {
        "time.computing_ns",  "time.kernel_ns", "time.unknown_ns", "time.queued_ns",
        "time.gpu_asleep_ns", "time.samples",   "time.stalled_ns", "time.files_ns"};
    double cpu_ns = take(writer, "cpu.user_ns").value + take(writer, "cpu.system_ns").value;
    for (size_t i = 0, n = 0; i < ARRAY_SIZE(parts); i++) {
        struct amount ns = take(writer, parts[i][0]);
        if (ns.value > SHARE_SHOWN * cpu_ns)
            buffer_printf(clause(writer), "%s%s %s", share_of(ns, cpu_ns).text,
                          n++ > 0 ? "" : " of the CPU time", parts[i][1]);
    }
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        take(writer, others[i]);
    end_line(writer, "Libraries", NULL);
}

static void describe_waits(struct writer *writer)
{
    struct amount some = take(writer, "pressure.cpu_some_ns"),
                  others = take(writer, "pressure.cpu_full_ns");
    some.value -= isnan(others.value) ? 0 : others.value;
    const struct {
        struct amount ns;
        const char *text;
    } waits[] = {
        {some, "for CPUs that its own tasks had"},
        {others, "for CPUs that other work had"},
        {take(writer, "pressure.memory_some_ns"), "for memory"},
        {take(writer, "pressure.io_some_ns"), "for local storage"},
    };
    for (size_t i = 0, n = 0; i < ARRAY_SIZE(waits) && writer->time_ns > 0; i++)
        if (waits[i].ns.value >= SHARE_SHOWN * writer->time_ns)
            buffer_printf(clause(writer), "%s%s %s", share_of(waits[i].ns, writer->time_ns).text,
                          n++ > 0 ? "" : " of the time", waits[i].text);
    end_line(writer, "Waiting", NULL);
}

static void add_need(struct writer *writer)
{
    struct amount needed = take(writer, "memory.needed_bytes"),
                  limit = take(writer, "memory.limit_bytes");
    const json_t *facts = json_object_get(writer->summary, "memory");
    if (!isnan(needed.value))
        buffer_printf(clause(writer), "%s needed", size_of(needed).text);
    else if (needed.why)
        buffer_printf(clause(writer), "need not measured: %s", needed.why);
    if (!isnan(needed.value) && json_get_string(facts, "needed_node"))
        buffer_printf(&writer->text, " on %s", json_get_text(facts, "needed_node"));
    if (!(limit.value > 0))
        return;
    limit.at_least = false;
    if (isnan(needed.value))
        clause(writer);
    else
        buffer_printf(&writer->text, ", %s of ", label_percent(needed.value / limit.value).text);
    bool shared = streq(json_get_text(facts, "limit_from"), "above");
    buffer_printf(&writer->text, "%s limit of %s%s", shared ? "a" : "its", size_of(limit).text,
                  shared ? " that others may share" : "");
}

static void describe_memory(struct writer *writer)
{
    struct amount peak = take(writer, "memory.peak_bytes"),
                  swap = take(writer, "memory.swap_bytes"),
                  kills = take(writer, "memory.oom_kills"),
                  ooms = take(writer, "memory.limit_ooms"),
                  faults = take(writer, "memory.major_faults"),
                  refaults = take(writer, "memory.refaults");
    const json_t *usage = json_object_get(writer->summary, "usage");
    const char *fullest = json_get_string(json_object_get(writer->summary, "memory"), "peak_node");
    if (isnan(peak.value) && json_get_u64(usage, "memory_peak_bytes"))
        peak = (struct amount){number_at(usage, "memory_peak_bytes"),
                               .at_least = !json_get_bool(usage, "exact")};
    add_need(writer);
    uint64_t resident = json_get_u64(writer->summary, "max_resident_bytes");
    if (resident > 0)
        buffer_printf(clause(writer), "its largest process had %s resident",
                      label_size(resident).text);
    if (peak.value > 0)
        buffer_printf(clause(writer), "with cache, %s at its peak%s%s", size_of(peak).text,
                      fullest ? " on " : "", fullest ?: "");
    if (swap.value > 0)
        buffer_printf(clause(writer), "%s in swap", size_of(swap).text);
    if (kills.value > 0)
        buffer_printf(clause(writer), "%s%s", count_of(kills, "OOM kill").text,
                      ooms.value > 0    ? ", at the limit"
                      : ooms.value == 0 ? ", not at its own limit"
                                        : "");
    if (writer->full && !isnan(faults.value))
        buffer_printf(clause(writer), "%s", count_of(faults, "major page fault").text);
    if (writer->full && refaults.value > 0)
        buffer_printf(clause(writer), "%s read again after eviction",
                      count_of(refaults, "page").text);
    bool any = !isnan(take(writer, "memory.needed_bytes").value);
    end_line(writer, "Memory", "the data do not have it");
    /* A process tree never has the first. */
    if (any && isnan(peak.value) && !json_object_get(writer->summary, "pid"))
        end_line(writer, "Memory with cache", peak.why);
    if (any && isnan(kills.value))
        end_line(writer, "OOM kills", kills.why);
}

static void add_transfer(struct writer *writer, const char *verb, struct amount bytes,
                         struct amount calls)
{
    buffer_printf(clause(writer), "%s %s", verb,
                  isnan(bytes.value)                  ? "an unknown amount"
                  : bytes.value > 0 || bytes.at_least ? size_of(bytes).text
                                                      : "nothing");
    if (calls.value > 0)
        buffer_printf(&writer->text, " in %s", count_of(calls, "call").text);
}

static void describe_io(struct writer *writer)
{
    struct amount read = take(writer, "io.read_bytes"), read_calls = take(writer, "io.read_calls");
    struct amount written = take(writer, "io.write_bytes");
    struct amount write_calls = take(writer, "io.write_calls");
    if (!isnan(read.value) || !isnan(written.value)) {
        add_transfer(writer, "read", read, read_calls);
        add_transfer(writer, "wrote", written, write_calls);
    } else if (read.why) {
        buffer_printf(clause(writer), "not measured: %s", read.why);
    }
    end_line(writer, "I/O", NULL);

    struct amount fetched = take(writer, "io.storage_read_bytes");
    struct amount stored = take(writer, "io.storage_write_bytes");
    struct amount blocked = take(writer, "io.blocked_ns"), no_calls = {.value = NAN};
    if (fetched.value > 0 || stored.value > 0 ||
        (writer->full && fetched.value + stored.value == 0)) {
        add_transfer(writer, "read", fetched, no_calls);
        add_transfer(writer, "wrote", stored, no_calls);
    }
    if (blocked.value > SHARE_SHOWN * writer->time_ns)
        buffer_printf(clause(writer), "threads were blocked for %s in all", time_of(blocked).text);
    end_line(writer, "Storage", NULL);
}

/* A report has a table of them. One program alone needs no line. */
static void describe_programs(struct writer *writer)
{
    const json_t *programs = json_object_get(writer->summary, "programs"), *program;
    bool sampled = json_get_bool(writer->summary, "programs_sampled");
    double all_ns = 0, rest = 1;
    size_t i, n = 0;
    json_array_foreach(programs, i, program)
        all_ns += (double)json_get_u64(program, "cpu_ns");
    json_array_foreach(programs, i, program) {
        double share = (double)json_get_u64(program, "cpu_ns") / all_ns;
        if (!json_get_string(program, "name") || !(share >= SHARE_SHOWN) || n == PROGRAMS_NAMED)
            continue;
        buffer_printf(&writer->text, "%s%s %s%s%s", n > 0 ? ", " : "",
                      json_get_text(program, "name"), sampled ? "~" : "", label_percent(share).text,
                      n > 0 ? "" : " of the CPU time");
        rest -= share;
        n++;
    }
    if (n > 0 && rest >= SHARE_SHOWN)
        buffer_printf(&writer->text, ", %s %s", sampled ? "brief or other ones" : "others",
                      label_percent(rest).text);
    if (n == 1 && rest < SHARE_SHOWN)
        buffer_clear(&writer->text);
    end_line(writer, "Programs", NULL);
}

static void describe_gpus(struct writer *writer)
{
    struct amount busy = take(writer, "gpu.busy_ns"), given = take(writer, "gpu.given_ns"),
                  memory = take(writer, "gpu.memory_bytes"),
                  throttled = take(writer, "gpu.throttled_ns");
    /* These are told for each device. */
    take(writer, "gpu.sm_ns");
    take(writer, "gpu.tensor_ns");
    take(writer, "gpu.dram_ns");
    const json_t *gpus = json_object_get(writer->summary, "gpus"), *gpu;
    size_t i, unused = 0, shared = 0;
    json_array_foreach(gpus, i, gpu) {
        unused += json_is_false(json_object_get(gpu, "used"));
        shared += json_get_bool(gpu, "shared");
    }
    if (!gpus && !*json_get_text(json_object_get(writer->summary, "allocated"), "gpus"))
        return;
    if (i > 0)
        buffer_printf(clause(writer), "%s", label_exact(i).text);
    if (unused > 0)
        buffer_printf(&writer->text, ", of which %zu never used", unused);
    if (shared > 0)
        buffer_printf(&writer->text, ", %zu shared with other work", shared);
    /* Both lack the same stretches, so their ratio is an estimate and no bound. */
    struct amount use = {busy.value, .estimate = busy.estimate || busy.at_least};
    if (given.value > 0 && !isnan(busy.value))
        buffer_printf(clause(writer), "busy %s of the time", share_of(use, given.value).text);
    else
        buffer_printf(clause(writer), "use not measured: %s",
                      busy.why ?: "the data do not have it");
    if (throttled.value > SHARE_SHOWN * given.value)
        buffer_printf(clause(writer), "throttled for %s", share_of(throttled, given.value).text);
    if (memory.value > 0)
        buffer_printf(clause(writer), "%s of memory", size_of(memory).text);
    end_line(writer, "GPUs", NULL);
}

static void describe_network(struct writer *writer)
{
    static const struct {
        const char *name, *title, *in, *out;
    } kinds[] = {
        {"ethernet", "Ethernet", "received", "sent"},
        {"infiniband", "InfiniBand", "received", "sent"},
        {"nfs", "NFS", "read", "write"},
        {"lustre", "Lustre", "read", "write"},
    };
    struct amount alone = take(writer, "network.alone_ns");
    double least = writer->full ? 0 : TRAFFIC_SHOWN * MAX(writer->time_ns / 1e9, 1);
    const char *why = NULL;
    bool known = false;
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        const char *name = kinds[i].name;
        struct amount in =
                          take(writer, label_printf("network.%s_%s_bytes", name, kinds[i].in).text),
                      out = take(writer,
                                 label_printf("network.%s_%s_bytes", name, kinds[i].out).text),
                      calls = take(writer, label_printf("network.%s_calls", name).text);
        why = why ?: in.why;
        known |= !isnan(in.value + out.value);
        if (!(in.value + out.value > least) && !(writer->full && calls.value > 0))
            continue;
        buffer_printf(clause(writer), "%s %s in, %s out", kinds[i].title, size_of(in).text,
                      size_of(out).text);
        if (calls.value > 0)
            buffer_printf(&writer->text, ", %s", count_of(calls, "call").text);
    }
    if (known && writer->full && writer->text.size == 0)
        buffer_add_text(&writer->text, "no traffic");
    if (writer->text.size > 0 && isnan(alone.value) && !json_object_get(writer->summary, "job"))
        buffer_add_text(&writer->text, " (the whole node's, whoever caused it)");
    else if (writer->text.size > 0 && alone.value < (1 - SHARE_SHOWN) * writer->time_ns)
        buffer_printf(&writer->text, " (the node's, in the %s of the time that the job was alone)",
                      label_percent(alone.value / writer->time_ns).text);
    else if (writer->text.size > 0)
        buffer_add_text(&writer->text, " (the node's, while the job was alone on it)");
    end_line(writer, "Network", why);
}

static void describe_energy(struct writer *writer)
{
    const struct {
        struct amount uj;
        const char *title, *estimate;
    } parts[] = {
        {take(writer, "energy.cpu_uj"), "CPUs", "apportioned"},
        {take(writer, "energy.memory_uj"), "memory", "apportioned"},
        {take(writer, "gpu.energy_uj"), "GPUs", "estimated"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        if (parts[i].uj.value > 0)
            buffer_printf(clause(writer), "%s %s, %s", parts[i].title, energy_of(parts[i].uj).text,
                          parts[i].uj.estimate ? parts[i].estimate : "measured");
    bool any = writer->text.size > 0;
    end_line(writer, "Energy", isnan(parts[0].uj.value) ? parts[0].uj.why : NULL);
    if (any && isnan(parts[0].uj.value))
        end_line(writer, "Energy of the CPUs", parts[0].uj.why);
}

static void describe_rest(struct writer *writer)
{
    size_t i;
    const json_t *descriptor;
    json_array_foreach(json_object_get(writer->summary, "measurements"), i, descriptor) {
        const char *name = json_get_string(descriptor, "name");
        if (!name || json_object_get(writer->taken, name))
            continue;
        struct amount amount = take(writer, name);
        const char *unit = json_get_text(descriptor, "unit"), *of = json_get_text(descriptor, "of");
        const char *title = json_get_string(descriptor, "title") ?: name;
        struct label exact = label_exact(whole_part(amount.value, UINT64_MAX));
        struct label label = streq(unit, "bytes") ? size_of(amount)
                             : streq(unit, "ns")  ? time_of(amount)
                             : streq(unit, "uJ")  ? energy_of(amount)
                                                  : marked(amount, exact);
        if (!isnan(amount.value))
            buffer_printf(clause(writer), "%s: %s%s%s", title, label.text,
                          streq(json_get_text(descriptor, "kind"), "level") ? " at its highest"
                                                                            : "",
                          streq(of, "node")     ? " (the node's)"
                          : streq(of, "device") ? " (a device's)"
                                                : "");
        end_line(writer, isnan(amount.value) ? title : "Other", amount.why);
    }
}

json_t *resources_describe(const json_t *summary, bool full)
{
    static void (*const topics[])(struct writer *) = {
        describe_cpu,      describe_libraries, describe_waits,   describe_memory, describe_io,
        describe_programs, describe_gpus,      describe_network, describe_energy, describe_rest};
    json_auto_t *taken = json_object();
    struct writer writer = {summary, full, (double)usage_active_ns(summary), taken,
                            .lines = json_array()};
    for (size_t i = 0; i < ARRAY_SIZE(topics); i++)
        topics[i](&writer);
    buffer_free(&writer.text);
    return writer.lines;
}
