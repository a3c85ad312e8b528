#include "client/report/nodes.h"

#include "client/report/measured.h"
#include "client/report/ranks.h"
#include "client/report/spent.h"
#include "util/clock.h"

/* One stream's end and the next one's start are read off the wall clock apart. */
#define SEAM_US 1000
/* After a crash the rows by CPU can lag behind the totals. */
#define ROWS_SHARE_MIN 0.99
/* A cgroup's files cover its whole life. With more of that before the watch, they do not fit it. */
#define EARLIER_SHARE_MAX 0.1
/* A reading of those files that has this share of the CPU time lacks only a scheduler's clean-up.
 */
#define READ_SHARE_MIN 0.98
/* The two clocks differ by a little at each switch, which is most of an idle job's time. */
#define READ_SLACK_NS 1e6
/* No cpuset lets a job use this much of its CPUs, whatever the clocks' errors. */
#define USE_MAX 1.1

static const char *host_of(const struct stream_totals *stream)
{
    return json_get_string(stream->about, "host") ?: "?";
}

static bool is_own(const struct stream_totals *stream)
{
    return json_object_get(stream->about, "labels");
}

/* A job's own streams by start, and then the others, the longest first. */
static int by_host(const void *left, const void *right)
{
    const struct stream_totals *a = *(struct stream_totals *const *)left,
                               *b = *(struct stream_totals *const *)right;
    uint64_t x = is_own(a) ? a->start_us : b->totals.elapsed_ns;
    uint64_t y = is_own(a) ? b->start_us : a->totals.elapsed_ns;
    return strverscmp(host_of(a), host_of(b)) ?: is_own(b) - is_own(a) ?: (x > y) - (x < y)
               ?: strcmp(a->watch, b->watch);
}

static bool overlaps(const struct node *node, const struct stream_totals *stream)
{
    return stream->start_us + SEAM_US < node->end_us && node->start_us < stream->end_us;
}

static void place(struct nodes *nodes, size_t first_of_host, struct stream_totals *stream)
{
    struct node *node = nodes->items + first_of_host, *end = nodes->items + nodes->n;
    while (node < end && is_own(stream) && overlaps(node, stream))
        node++;
    bool counts = node == end || !overlaps(node, stream);
    if (node == end) {
        *node = (struct node){.host = host_of(stream),
                              .twin = nodes->n - first_of_host,
                              .start_us = stream->start_us};
        nodes->n++;
    }
    struct stream_totals **streams =
        reallocarray(node->streams, node->n + 1, sizeof(struct stream_totals *));
    node->streams = streams;
    streams[node->n++] = stream;
    if (!counts)
        return;
    streams[node->n - 1] = streams[node->n_counted];
    streams[node->n_counted++] = stream;
    node->start_us = MIN(node->start_us, stream->start_us);
    node->end_us = MAX(node->end_us, stream->end_us);
}

static double number_at(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) && json_number_value(value) >= 0 ? json_number_value(value) : NAN;
}

static void add_cpu_time(struct node *node, const struct stream_totals *stream,
                         const struct catalog *catalog, struct cpu_time *time)
{
    *time = stream_totals_cpu_time(stream, catalog);
    uint64_t missed_ns = stream_totals_detail(stream, "missed_cpu_ns")
                             ? json_get_u64(stream->about, "missed_cpu_ns")
                             : 0;
    /* Only a cgroup that was found late can have run before the start. */
    bool within =
        json_object_get(stream->about, "pid") || (stream_totals_has_flaw(stream, "missed-work") &&
                                                  !stream_totals_has_flaw(stream, "late-attach"));
    double early_ns = within ? 0 : (double)MIN(missed_ns, time->ns);
    node->cpu_ns += time->known ? (double)time->ns - early_ns : NAN;
    node->early_ns += early_ns;
    node->time_is_low |=
        time->at_least || !stream->summary_stands || stream_totals_is_cut_short(stream);
    /* A clock that lacks a stretch, and yet has as much as the cgroups' last word, lacks nothing.
     */
    const json_t *usage =
        stream_totals_is_partial(stream) ? NULL : stream_totals_detail(stream, "usage");
    node->cpu_is_low |= time->at_least && !(json_get_bool(usage, "exact") &&
                                            json_is_integer(json_object_get(usage, "cpu_ns")));
}

/* A lower bound of 0 says nothing. Older logs have one for what was never read. */
static double unless_unread(double value, bool stale)
{
    return stale && value == 0 ? NAN : value;
}

static void add_usage(struct node *node, const struct stream_totals *stream,
                      const struct catalog *catalog, const struct cpu_time *time)
{
    const json_t *usage = stream_totals_detail(stream, "usage");
    double user_ns = number_at(usage, "user_ns"), system_ns = number_at(usage, "system_ns");
    bool low = !json_get_bool(usage, "exact");
    /* Those two come from the same reading as the rest, which its cpu_ns need not. */
    bool stale = low && !(time->known && !time->at_least && user_ns + system_ns > 0 &&
                          user_ns + system_ns + READ_SLACK_NS >= READ_SHARE_MIN * (double)time->ns);
    /* The counters can be ahead by a hypervisor's time, or by a delay in reading them. */
    struct measured_figure read = node_measured(node, catalog, "cpu.user_ns");
    stale &= isnan(read.value) || read.at_least;
    node->usage_is_low |= low;
    node->usage_is_stale |= stale;
    node->user_ns += stale ? NAN : user_ns;
    node->system_ns += stale ? NAN : system_ns;
    double peak = number_at(usage, "memory_peak_bytes");
    node->memory_peak =
        isnan(node->memory_peak) || peak > node->memory_peak ? peak : node->memory_peak;

    double missed = (double)json_get_u64(stream->about, "missed_cpu_ns");
    double span = MAX((double)stream->totals.elapsed_ns, (double)time->ns);
    usage = missed > EARLIER_SHARE_MAX * span ? NULL : usage;
    const json_t *pressure = json_object_get(usage, "pressure");
    double full = number_at(pressure, "cpu_full_ns"), some = number_at(pressure, "cpu_some_ns");
    node->wait_own += unless_unread(some < full ? 0 : some - full, stale);
    node->wait_others += unless_unread(full, stale);
    node->wait_memory += unless_unread(number_at(pressure, "memory_some_ns"), stale);

    const struct sum *counted = stream_totals_named(stream, catalog, "major-faults");
    double faults = number_at(usage, "major_faults");
    bool lacks = counted && stream_totals_lacks_counts(stream, catalog,
                                                       (size_t)(counted - stream->totals.events));
    if (counted && (!lacks || isnan(faults) || stale)) {
        faults = (double)counted->count;
        low = lacks;
        stale = time->known ? time->at_least : lacks;
    }
    node->major_faults += unless_unread(faults, stale);
    node->faults_are_low |= low;
    node->faults_are_stale |= stale;
}

/* With no summary yet, a job's samples have its stall times and faults so far. Where ticks were
 * skipped, the measurements cover more time than the counts do. */
static void add_sampled_usage(struct node *node, const struct catalog *catalog)
{
    double measured_ns = 0;
    for (struct stream_totals **at = node->streams; at < counted_end(node); at++)
        measured_ns += (double)(*at)->measured.elapsed_ns;
    double share = measured_ns > node->elapsed_ns ? node->elapsed_ns / measured_ns : 1;
    double some = share * node_measured(node, catalog, "pressure.cpu_some_ns").value;
    double full = share * node_measured(node, catalog, "pressure.cpu_full_ns").value;
    node->wait_own = some < full ? 0 : some - full;
    node->wait_others = full;
    node->wait_memory = share * node_measured(node, catalog, "pressure.memory_some_ns").value;
    if (isnan(node->major_faults))
        node->major_faults = node_measured(node, catalog, "memory.major_faults").value;
}

/* `given` is NULL if it is not known which CPUs those were. */
static void divide_by_cpu(struct node *node, const struct cpuset *given)
{
    size_t n = 0;
    double sum = 0;
    for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++) {
        n = MAX(n, (*stream)->n_cpus);
        for (size_t cpu = 0; cpu < (*stream)->n_cpus; cpu++)
            sum += (*stream)->cpu_ns[cpu];
    }
    if (n == 0 || !(sum >= ROWS_SHARE_MIN * node->cpu_ns) || node->active_ns <= 0)
        return;
    if (given)
        CPUSET_FOREACH(cpu, given)
            n = MAX(n, (size_t)cpu + 1);
    node->cpu_use = array_new(n, sizeof(double));
    node->n_cpus = n;
    for (size_t cpu = 0; cpu < n; cpu++) {
        double ns = 0;
        for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++)
            ns += cpu < (*stream)->n_cpus ? (*stream)->cpu_ns[cpu] : 0;
        /* A scheduler's own helper runs anywhere until the cpuset is set. */
        bool shown = given ? cpuset_has(given, (int)cpu) : ns > 0;
        node->cpu_use[cpu] = shown ? ns / node->active_ns : NAN;
        if (!shown)
            continue;
        if (node->n_in_use++ == 0)
            node->least = node->most = cpu;
        node->least = node->cpu_use[cpu] < node->cpu_use[node->least] ? cpu : node->least;
        node->most = node->cpu_use[cpu] > node->cpu_use[node->most] ? cpu : node->most;
    }
    if (node->n_in_use == 0)
        free(TAKE(node->cpu_use));
}

static double share_of_time(const struct node *node, double ns)
{
    return node->active_ns <= 0 ? NAN : ns > node->active_ns ? 1 : ns / node->active_ns;
}

/* The user's word, or else the allocation, the cpuset or the node's. `all` gets the CPUs that it
 * could use. */
static void find_given(struct node *node, uint64_t told, struct cpuset *all)
{
    double weights = 0, usable = 0, cores = 0;
    for (struct stream_totals **at = node->streams; at < counted_end(node); at++) {
        const json_t *about = (*at)->about;
        double weight = (double)MAX((*at)->active_ns, 1);
        uint64_t allocated = json_get_u64(json_object_get(about, "allocated"), "cpus");
        struct cpuset cpus;
        bool listed =
            *json_get_text(about, "cpus") && cpuset_parse(json_get_text(about, "cpus"), &cpus) == 0;
        double n = listed ? (double)cpuset_count(&cpus) : NAN;
        if (listed) {
            node->cpus = json_get_text(about, "cpus");
            cpuset_unite(all, &cpus);
        }
        node->given += weight * (told ? (double)told : allocated ? (double)allocated : n);
        node->declared |= told || allocated;
        node->assumed |= !told && !allocated && json_is_false(json_object_get(about, "confined"));
        usable += weight * n;
        cores += weight * number_at(about, "cores");
        weights += weight;
    }
    node->given /= weights;
    node->outgrew = !node->declared && node->active_ns > 0 && node_use(node) > USE_MAX;
    if (node->outgrew || isnan(node->given) ||
        (node->declared && fabs((double)cpuset_count(all) - node->given) > 0.5))
        node->cpus = NULL;
    node->given = node->outgrew ? NAN : node->given;
    bool has_cores = cores > 0 && cores <= usable;
    node->cores = has_cores && node->cpus ? cores / weights : NAN;
    node->core_share = has_cores && (node->cpus || !told) ? cores / usable : 1;
}

static void measure(struct node *node, const struct catalog *catalog, uint64_t told)
{
    node->memory_peak = NAN;
    node->time_is_told = true;
    for (struct stream_totals **at = node->streams; at < counted_end(node); at++) {
        struct stream_totals *stream = *at;
        struct cpu_time time;
        if (stream->list)
            event_list_prepare(stream->list, catalog);
        add_cpu_time(node, stream, catalog, &time);
        add_usage(node, stream, catalog, &time);
        node->elapsed_ns += (double)stream->totals.elapsed_ns;
        node->waiting_ns += (double)stream->waiting_ns;
        node->suspended_ns += (double)stream->suspended_ns;
        node->active_ns += (double)stream->active_ns;
        node->unsure_ns += (double)stream->unsure_ns;
        bool told_time = stream_totals_detail(stream, "waiting_ns");
        node->time_is_told &= told_time;
        node->overran |= stream->overran && !told_time;
        node->no_cgroup |= stream_totals_has_flaw(stream, "no-cgroup");
        node->affinity = json_string_value(stream_totals_detail(stream, "affinity"));
        node->idle_ns +=
            stream->summary_stands && !told ? number_at(stream->about, "idle_cpu_ns") : NAN;
    }
    if (!stream_totals_detail(*node->streams, "usage")) {
        struct measured_figure user = node_measured(node, catalog, "cpu.user_ns");
        node->user_ns = user.at_least ? NAN : user.value;
        node->system_ns = node_measured(node, catalog, "cpu.system_ns").value;
    }
    const struct stream_totals *last = counted_end(node)[-1];
    if (is_own(last) && !last->summary_stands && !stream_totals_has_flaw(last, "late-attach"))
        add_sampled_usage(node, catalog);
    struct cpuset all = {0};
    find_given(node, told, &all);
    node->wait_own = share_of_time(node, node->wait_own);
    node->wait_others = share_of_time(node, node->wait_others);
    node->wait_memory = share_of_time(node, node->wait_memory);
    divide_by_cpu(node, node->cpus ? &all : NULL);
    node_divide_time(node, catalog);
}

void nodes_make(struct nodes *nodes, const struct run *run, const struct catalog *catalog,
                uint64_t given)
{
    *nodes = (struct nodes){
        .run = run, .catalog = catalog, .items = array_new(run->n, sizeof(struct node))};
    AUTO_FREE struct stream_totals **streams = array_new(run->n, sizeof(struct stream_totals *));
    memcpy(streams, run->streams, run->n * sizeof(struct stream_totals *));
    qsort(streams, run->n, sizeof(struct stream_totals *), by_host);
    for (size_t i = 0, first = 0; i < run->n; i++) {
        first = i > 0 && streq(host_of(streams[i]), host_of(streams[i - 1])) ? first : nodes->n;
        place(nodes, first, streams[i]);
        uint64_t allocated = json_get_u64(json_object_get(streams[i]->about, "allocated"), "nodes");
        nodes->expected = MAX(nodes->expected, allocated);
    }
    for (struct node *node = nodes->items; node < nodes_end(nodes); node++)
        measure(node, catalog, given);
    /* Only the wall clock relates one stream to another. */
    nodes->elapsed_ns = nodes->n == 1 && nodes->items->n_counted == 1
                            ? nodes->items->elapsed_ns
                            : (double)(run->end_us - run->start_us) * NS_PER_US;
    nodes->ranks = ranks_make(nodes);
}

void nodes_free(struct nodes *nodes)
{
    for (size_t i = 0; i < nodes->n; i++) {
        free(nodes->items[i].streams);
        free(nodes->items[i].cpu_use);
        free(nodes->items[i].spent);
        free(nodes->items[i].phases);
    }
    free(nodes->items);
    ranks_free(nodes->ranks);
}

json_t *node_name(const struct node *node)
{
    return node->twin > 0 ? json_sprintf("%s (%zu)", node->host, node->twin + 1)
                          : json_string(node->host);
}
