#include "client/report/nodes.h"

#include "util/clock.h"

/* One stream's end and the next one's start are read off the wall clock apart. */
#define SEAM_US 1000
/* After a crash the rows by CPU can lag behind the totals. */
#define ROWS_SHARE_MIN 0.99
/* A cgroup's files cover its whole life. With more of that before the watch, they do not fit it. */
#define EARLIER_SHARE_MAX 0.1

static const char *host_of(const struct track *track)
{
    return json_get_string(track->about, "host") ?: "?";
}

static bool is_own(const struct track *track)
{
    return json_object_get(track->about, "labels");
}

/* A job's own streams by start, and then the others, the longest first. */
static int by_host(const void *left, const void *right)
{
    const struct track *a = *(struct track *const *)left, *b = *(struct track *const *)right;
    uint64_t x = is_own(a) ? a->start_us : b->totals.elapsed_ns;
    uint64_t y = is_own(a) ? b->start_us : a->totals.elapsed_ns;
    return strverscmp(host_of(a), host_of(b)) ?: is_own(b) - is_own(a) ?: (x > y) - (x < y)
               ?: strcmp(a->watch, b->watch);
}

static bool overlaps(const struct node *node, const struct track *track)
{
    return track->start_us + SEAM_US < node->end_us && node->start_us < track->end_us;
}

static int place(struct nodes *nodes, size_t first_of_host, struct track *track)
{
    struct node *node = nodes->items + first_of_host, *end = nodes->items + nodes->n;
    while (node < end && is_own(track) && overlaps(node, track))
        node++;
    bool counts = node == end || !overlaps(node, track);
    if (node == end) {
        *node = (struct node){
            .host = host_of(track), .twin = nodes->n - first_of_host, .start_us = track->start_us};
        nodes->n++;
    }
    struct track **tracks = reallocarray(node->tracks, node->n + 1, sizeof(struct track *));
    if (!tracks)
        return -ENOMEM;
    node->tracks = tracks;
    tracks[node->n++] = track;
    if (!counts)
        return 0;
    tracks[node->n - 1] = tracks[node->n_counted];
    tracks[node->n_counted++] = track;
    node->start_us = MIN(node->start_us, track->start_us);
    node->end_us = MAX(node->end_us, track->end_us);
    return 0;
}

static double number_at(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) && json_number_value(value) >= 0 ? json_number_value(value) : NAN;
}

/* Whether its software events may lack more than its summary's missed_cpu_ns. */
static bool lacks_counts(const struct track *track)
{
    static const char *const harmless[] = {"paused",    "not-scheduled", "shared-socket",
                                           "cpu-added", "disconnected",  "unsubscribed"};
    json_auto_t *flaws = track_flaws(track);
    size_t i;
    const json_t *flaw;
    json_array_foreach(flaws, i, flaw) {
        const char *name = json_string_value(flaw) ?: "";
        bool known = streq(name, "late-attach") && track_detail(track, "missed_cpu_ns");
        for (size_t h = 0; h < ARRAY_SIZE(harmless); h++)
            known |= streq(name, harmless[h]);
        if (!known)
            return true;
    }
    return !flaws;
}

static bool is_partial(const struct track *track)
{
    return track->confined_to_some_cpus || json_get_bool(track->about, "filtered");
}

/* Returns the clock's count, which is what the rows by CPU add up to. */
static double add_cpu_time(struct node *node, const struct track *track,
                           const struct catalog *catalog)
{
    /* For the system a clock runs on idle CPUs too. */
    const struct sum *clock = json_get_bool(track->about, "system")
                                  ? NULL
                                  : track_named(track, catalog, "task-clock")
                                        ?: track_named(track, catalog, "cpu-clock");
    const json_t *usage = track_detail(track, "usage");
    double missed = (double)json_get_u64(track->about, "missed_cpu_ns");
    double counted = clock ? (double)clock->count : NAN, used = number_at(usage, "cpu_ns") - missed;
    bool sound = clock && !clock->holes && sum_coverage(clock) == 1 && !lacks_counts(track);
    bool from_usage = !sound && used >= 0 && !(counted > used) && !is_partial(track);
    /* A running job's files are read when it is asked for. */
    bool usage_is_whole = json_get_bool(usage, "exact") ||
                          (json_get_bool(track->about, "running") && !lacks_counts(track));
    node->cpu_ns += from_usage ? used : counted;
    node->cpu_is_low |= is_partial(track) || !(sound || (usage_is_whole && used >= 0));
    node->missed_cpu_ns += missed;
    return counted;
}

static void add_usage(struct node *node, const struct track *track, const struct catalog *catalog)
{
    const json_t *usage = track_detail(track, "usage");
    node->user_ns += number_at(usage, "user_ns");
    node->system_ns += number_at(usage, "system_ns");
    double peak = number_at(usage, "memory_peak_bytes");
    node->memory_peak =
        isnan(node->memory_peak) || peak > node->memory_peak ? peak : node->memory_peak;

    double missed = (double)json_get_u64(track->about, "missed_cpu_ns");
    double span = MAX(number_at(usage, "cpu_ns"), (double)track->totals.elapsed_ns);
    usage = missed > EARLIER_SHARE_MAX * span ? NULL : usage;
    const struct sum *faults = track_named(track, catalog, "major-faults");
    node->major_faults += faults ? (double)faults->count : number_at(usage, "major_faults");
    const json_t *pressure = json_object_get(usage, "pressure");
    double full = number_at(pressure, "cpu_full_ns"), some = number_at(pressure, "cpu_some_ns");
    node->wait_own += some < full ? 0 : some - full;
    node->wait_others += full;
    node->wait_memory += number_at(pressure, "memory_some_ns");
}

/* `given` is NULL if it is not known which CPUs those were. */
static int divide_by_cpu(struct node *node, const struct cpuset *given, double counted_ns)
{
    size_t n = 0;
    double sum = 0;
    for (struct track **track = node->tracks; track < counted_end(node); track++) {
        n = MAX(n, (*track)->n_cpus);
        for (size_t cpu = 0; cpu < (*track)->n_cpus; cpu++)
            sum += (*track)->cpu_ns[cpu];
    }
    if (n == 0 || !(sum >= ROWS_SHARE_MIN * counted_ns) || node->elapsed_ns <= 0)
        return 0;
    if (given)
        CPUSET_FOREACH(cpu, given)
            n = MAX(n, (size_t)cpu + 1);
    node->cpu_use = array_new(n, sizeof(double));
    if (!node->cpu_use)
        return -ENOMEM;
    node->n_cpus = n;
    for (size_t cpu = 0; cpu < n; cpu++) {
        double ns = 0;
        for (struct track **track = node->tracks; track < counted_end(node); track++)
            ns += cpu < (*track)->n_cpus ? (*track)->cpu_ns[cpu] : 0;
        /* A scheduler's own helper runs anywhere until the cpuset is set. */
        bool shown = given ? cpuset_has(given, (int)cpu) : ns > 0;
        node->cpu_use[cpu] = shown ? ns / node->elapsed_ns : NAN;
        if (!shown)
            continue;
        if (node->n_in_use++ == 0)
            node->least = node->most = cpu;
        node->least = node->cpu_use[cpu] < node->cpu_use[node->least] ? cpu : node->least;
        node->most = node->cpu_use[cpu] > node->cpu_use[node->most] ? cpu : node->most;
    }
    if (node->n_in_use == 0)
        free(TAKE(node->cpu_use));
    return 0;
}

static double share_of_time(const struct node *node, double ns)
{
    return node->elapsed_ns <= 0 ? NAN : ns > node->elapsed_ns ? 1 : ns / node->elapsed_ns;
}

static int measure(struct node *node, const struct catalog *catalog, uint64_t told)
{
    struct cpuset all = {0}, cpus;
    double given_ns = 0, cores_ns = 0, counted_ns = 0;
    node->memory_peak = NAN;
    for (struct track **at = node->tracks; at < counted_end(node); at++) {
        struct track *track = *at;
        if (track->list && event_list_prepare(track->list, catalog) < 0)
            return -ENOMEM;
        node->elapsed_ns += (double)track->totals.elapsed_ns;
        node->overran |= track->overran;
        node->no_cgroup |= track_has_flaw(track, "no-cgroup");
        counted_ns += add_cpu_time(node, track, catalog);
        add_usage(node, track, catalog);
        cores_ns += number_at(track->about, "cores") * (double)track->totals.elapsed_ns;
        const char *list = json_get_text(track->about, "cpus");
        if (!*list || cpuset_parse(list, &cpus) < 0) {
            given_ns = NAN;
            continue;
        }
        node->cpus = list;
        node->assumed |= json_is_false(json_object_get(track->about, "confined"));
        given_ns += (double)cpuset_count(&cpus) * (double)track->totals.elapsed_ns;
        cpuset_unite(&all, &cpus);
    }
    node->given = node->elapsed_ns > 0 ? given_ns / node->elapsed_ns : NAN;
    node->cores = cores_ns > 0 && cores_ns <= given_ns ? cores_ns / node->elapsed_ns : NAN;
    if (told > 0) {
        node->cpus = cpuset_count(&all) == told ? node->cpus : NULL;
        node->cores = node->cpus ? node->cores : NAN;
        node->given = (double)told;
        node->assumed = false;
    }
    node->wait_own = share_of_time(node, node->wait_own);
    node->wait_others = share_of_time(node, node->wait_others);
    node->wait_memory = share_of_time(node, node->wait_memory);
    return divide_by_cpu(node, node->cpus ? &all : NULL, counted_ns);
}

int nodes_make(struct nodes *nodes, const struct run *run, const struct catalog *catalog,
               uint64_t given)
{
    *nodes = (struct nodes){run, catalog, array_new(run->n, sizeof(struct node)), 0, 0};
    AUTO_FREE struct track **tracks = array_new(run->n, sizeof(struct track *));
    if (!tracks || !nodes->items)
        return -ENOMEM;
    memcpy(tracks, run->tracks, run->n * sizeof(struct track *));
    qsort(tracks, run->n, sizeof(struct track *), by_host);
    int r = 0;
    for (size_t i = 0, first = 0; r == 0 && i < run->n; i++) {
        first = i > 0 && streq(host_of(tracks[i]), host_of(tracks[i - 1])) ? first : nodes->n;
        r = place(nodes, first, tracks[i]);
    }
    for (struct node *node = nodes->items; node < nodes_end(nodes); node++)
        r = r ?: measure(node, catalog, given);
    /* Only the wall clock relates one stream to another. */
    nodes->elapsed_ns = nodes->n == 1 && nodes->items->n_counted == 1
                            ? nodes->items->elapsed_ns
                            : (double)(run->end_us - run->start_us) * NS_PER_US;
    return r;
}

void nodes_free(struct nodes *nodes)
{
    for (size_t i = 0; i < nodes->n; i++) {
        free(nodes->items[i].tracks);
        free(nodes->items[i].cpu_use);
    }
    free(nodes->items);
}

json_t *node_name(const struct node *node)
{
    return node->twin > 0 ? json_sprintf("%s (%zu)", node->host, node->twin + 1)
                          : json_string(node->host);
}
