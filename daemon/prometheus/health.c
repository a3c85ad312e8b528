#include "daemon/prometheus/health.h"

#include <fcntl.h>

#include "daemon/prometheus/exposition.h"
#include "daemon/watch/paused.h"
#include "util/clock.h"
#include "util/file.h"

static struct buffer *lone(struct buffer *out, const char *name, const char *help)
{
    exposition_add_family(out, name, help);
    buffer_add_text(out, name);
    return out;
}

static void add_count(struct buffer *out, const char *name, uint64_t value, const char *help)
{
    exposition_end_count(lone(out, name, help), value);
}

static void add_seconds(struct buffer *out, const char *name, uint64_t ns, const char *help)
{
    exposition_end_decimal(lone(out, name, help), ns, NS_PLACES);
}

/* Under the names that Prometheus's client libraries give them. */
static void add_process(const struct endpoint *endpoint, struct buffer *out)
{
    add_seconds(out, "process_start_time_seconds", endpoint->started_us * NS_PER_US,
                "When hpcd started.");
    add_seconds(out, "process_cpu_seconds_total", clock_ns(CLOCK_PROCESS_CPUTIME_ID),
                "The CPU time that hpcd has used.");
    add_count(out, "process_max_fds", endpoint->daemon->descriptor_limit,
              "Its limit on open files.");
    AUTO_BUFFER struct buffer status = {0};
    const char *kib = file_read(AT_FDCWD, "/proc/self/status", 1 << 20, &status) < 0
                          ? NULL
                          : file_field(buffer_text(&status), "VmRSS:");
    if (kib)
        add_count(out, "process_resident_memory_bytes", strtoull(kib, NULL, 10) * 1024,
                  "Its resident size.");
}

static void add_engine(const struct engine *engine, struct buffer *out)
{
    buffer_printf(lone(out, "hpcd_build_info", "The release, and the engine that counts cgroups."),
                  "{version=\"" PACKAGE_VERSION "\",engine=\"%s\"} 1\n",
                  engine->bpf ? "bpf" : "perf");
    add_count(out, "hpcd_engine_fallback", engine->fell_back,
              "1 if the BPF engine was wanted and cannot run.");
    json_auto_t *description = engine->ops->describe(engine, true);
    const json_t *bpf = json_object_get(description, "bpf");
    if (json_get_u64(bpf, "cells") == 0)
        return;
    add_count(out, "hpcd_bpf_cells", json_get_u64(bpf, "cells"), "The cells of a BPF map.");
    add_count(out, "hpcd_bpf_cells_used", json_get_u64(bpf, "cells_used"),
              "Those in use, in the fullest map.");
}

static size_t count_paused(const struct watches *watches)
{
    struct cpuset cpus = {0};
    const struct paused *paused;
    LIST_FOREACH(paused, &watches->pauses, link)
        cpuset_unite(&cpus, &paused->cpus);
    cpuset_intersect(&cpus, scheduler_online(watches->scheduler));
    return cpuset_count(&cpus);
}

static void add_load(const struct daemon *daemon, struct buffer *out)
{
    const struct watches *watches = &daemon->watches;
    add_count(out, "hpcd_node_cpus", cpuset_count(scheduler_online(watches->scheduler)),
              "The CPUs that are online.");
    add_count(out, "hpcd_paused_cpus", count_paused(watches),
              "CPUs whose hardware counters are lent to another tool.");
    add_count(out, "hpcd_jobs", daemon->jobs.n, "Running jobs.");
    add_count(out, "hpcd_watches", watches->n, "Running watches, with the node's and the jobs'.");
    add_count(out, "hpcd_connections", daemon->n_connections, "Clients of the socket.");
    add_count(out, "hpcd_perf_event_fds", daemon->scheduler.n_descriptors, "Open counters.");
    add_count(out, "hpcd_ticks_total", watches->ticker.ticks, "Ticks that were made.");
    add_count(out, "hpcd_missed_ticks_total", watches->ticker.missed,
              "Ticks that were not. The next sample has their counts.");
}

static void add_files(const struct daemon *daemon, struct buffer *out)
{
    const struct logfile *log = &daemon->log;
    add_count(out, "hpcd_state_failing",
              !daemon->state_writer.worker || daemon->state_writer.failure,
              "1 if the state cannot be saved.");
    add_count(out, "hpcd_log_failing", !log->writer || logwriter_failure(log->writer),
              "1 if the log cannot be written.");
    if (!log->writer)
        return;
    add_count(out, "hpcd_log_bytes_total", log->total_bytes, "Bytes given to the log.");
    add_count(out, "hpcd_log_queued_bytes", logwriter_backlog(log->writer),
              "Those that wait for the disk.");
}

void health_add(const struct endpoint *endpoint, struct buffer *out)
{
    const struct daemon *daemon = endpoint->daemon;
    add_engine(&daemon->scheduler.engine, out);
    add_process(endpoint, out);
    add_load(daemon, out);
    add_files(daemon, out);
    add_count(out, "hpcd_metrics_dropped_connections_total", endpoint->site.dropped,
              "Scrapers that were cut off in a request, for time or for room.");
    add_count(out, "hpcd_metrics_dropped_jobs_total", endpoint->finished.crowded_out,
              "Finished runs whose series went early, for room.");
}
