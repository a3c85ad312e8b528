#include "daemon/config_file.h"

#include "daemon/base/group_lookup.h"
#include "daemon/config_value.h"
#include "daemon/prometheus/http.h"
#include "daemon/source/bpf/accounting_shared.h"
#include "pmu/list.h"
#include "record/limits.h"
#include "util/site_config.h"
#include "util/text.h"
#include "util/units.h"

#define AT(field) offsetof(struct config, field)
#define WORDS(...)                 \
    .words = (const char *const[]) \
    {                              \
        __VA_ARGS__, NULL          \
    }
#define KIB UINT64_C(1024)
#define SIZE_LIMIT (KIB << 40)
#define UNMET_MAX 256
#define AGE_LIMIT (36500 * NS_PER_DAY)

static const struct config_key keys[] = {
    {"socket", read_path, AT(socket), DEFAULT_SOCKET, .max = 107},
    {"state_dir", read_path, AT(state_dir), "/var/lib/hpcd", .max = 3800},
    {"log_dir", read_path, AT(log_dir), DEFAULT_LOG_DIR, .max = 3800},
    {"engine", read_choice, AT(engine), "auto", WORDS("auto", "perf", "bpf")},
    {"bpf_cells", read_count, AT(bpf_cells), "0", .max = ACCOUNTING_CELLS_MAX},
    {"sets_dir", read_path, AT(sets_dir), SYSCONFDIR "/hpcd/sets", .max = 3800},
    {"counter_budget", read_budget, AT(budget), .preset = "50%"},
    {"give_way", read_bool, AT(give_way), .preset = "yes"},
    {"read_quiet_cpus", read_bool, AT(read_quiet_cpus), .preset = "no"},
    {"max_overhead", read_share, AT(max_overhead), .preset = "none"},

    {"node_watch", read_bool, AT(node_watch), .preset = "no"},
    {"node_events", read_text, AT(node_events), .preset = DEFAULT_SYSTEM_EVENTS},
    {"node_interval", read_duration, AT(node_interval_ns), "10s", .min = INTERVAL_MIN_NS,
     .max = INTERVAL_MAX_NS},
    {"node_per_cpu", read_bool, AT(node_per_cpu), .preset = "no"},

    {"job_discovery", read_bool, AT(jobs.discovery), .preset = "no"},
    {"job_cgroups", read_patterns, AT(jobs.cgroups), .preset = SLURM_CGROUPS},
    {"job_events", read_text, AT(jobs.events), .preset = DEFAULT_EVENTS},
    {"job_interval", read_duration, AT(jobs.interval_ns), "10s", .min = INTERVAL_MIN_NS,
     .max = INTERVAL_MAX_NS},
    {"job_linger", read_duration, AT(jobs.linger_ns), "1m", .max = AGE_LIMIT},
    {"job_max_idle", read_duration, AT(jobs.max_idle_ns), "1d", .min = NS_PER_S, .max = AGE_LIMIT},
    {"measure_interval", read_duration, AT(measure_interval_ns), "10s", .min = 10 * NS_PER_MS,
     .max = 3600 * NS_PER_S},
    {"mpi_libraries", read_text, AT(libraries.mpi), .preset = ""},
    {"openmp_libraries", read_text, AT(libraries.openmp), .preset = ""},
    {"gpu_libraries", read_text, AT(libraries.gpu), .preset = ""},
    {"computing_libraries", read_text, AT(libraries.computing), .preset = ""},
    {"sample_tickless", read_bool, AT(sample_tickless), .preset = "no"},
    {"job_keep_size", read_size, AT(jobs.keep_size), "16M", .min = 4 * KIB, .max = KIB << 20},
    {"job_keep_age", read_duration, AT(jobs.keep_age_ns), "30d", .min = NS_PER_S, .max = AGE_LIMIT},

    {"log_delay", read_duration, AT(log.delay_ns), "1s", .max = 10 * NS_PER_S},
    {"log_rotate_size", read_size, AT(log.rotate_size), "64M", .min = 4 * KIB, .max = SIZE_LIMIT},
    {"log_rotate_age", read_duration, AT(log.rotate_age_ns), "1d", .min = NS_PER_S,
     .max = AGE_LIMIT},
    {"log_compress", read_bool, AT(log.compress), .preset = "yes"},
    {"log_keep_size", read_size, AT(log.keep_size), "1G", .min = 4 * KIB, .max = SIZE_LIMIT},
    {"log_keep_age", read_duration, AT(log.keep_age_ns), "30d", .min = NS_PER_S, .max = AGE_LIMIT},
    {"subscriber_queue", read_size, AT(subscriber_queue), "256K", .min = 4 * KIB, .max = KIB << 20},

    {"archive_dir", read_shared_path, AT(archive_dir), "", .max = 3000},
    {"archive_keep_age", read_lifetime, AT(archive_keep_age_ns), "400d", .min = NS_PER_S,
     .max = AGE_LIMIT},

    {"metrics", read_bool, AT(metrics.on), .preset = "no"},
    {"metrics_listen", read_address, AT(metrics.listen), .preset = "127.0.0.1:14723"},
    {"metrics_timeout", read_duration, AT(metrics.timeout_ns), "30s", .min = 100 * NS_PER_MS,
     .max = 600 * NS_PER_S},
    {"metrics_jobs", read_bool, AT(metrics.jobs), .preset = "no"},
    {"metrics_job_labels", read_label_keys, AT(metrics.labels), .preset = "user, partition"},
    {"metrics_job_keep", read_duration, AT(metrics.keep_ns), "5m", .max = NS_PER_DAY},
    {"metrics_job_lead_in", read_duration, AT(metrics.lead_in_ns), "0s", .max = 600 * NS_PER_S},

    {"admin_group", read_text, AT(admin_group_name), .preset = ""},
    {"user_targets", read_set, AT(user_targets), "pid, cgroup, job",
     WORDS("pid", "cgroup", "system", "job")},
    {"user_events", read_set, AT(user_events), "software, hardware",
     WORDS("software", "hardware", "tracepoint", "breakpoint", "uncore", "other", "kernel")},
    {"user_counters", read_bool, AT(user_counters), .preset = "no"},
    {"user_max_watches", read_count, AT(quotas.watches), "16", .max = 100000},
    {"user_max_thread_watches", read_count, AT(quotas.thread_watches), "1", .max = 100000},
    {"user_max_jobs", read_count, AT(quotas.jobs), "256", .max = 16384},
    {"user_max_descriptors", read_count, AT(quotas.descriptors), "8192", .max = 10000000},
    {"user_max_connections", read_count, AT(quotas.connections), "64", .max = 100000},
    {"user_max_request_rate", read_count, AT(quotas.request_rate), "1000", .min = 1,
     .max = 1000000},
    {"user_min_interval", read_duration, AT(quotas.min_interval_ns), "10ms",
     .min = FAST_INTERVAL_MIN_NS, .max = INTERVAL_MAX_NS},
    {"user_max_log_reading", read_size, AT(quotas.log_reading), "16G", .max = SIZE_LIMIT},
    {"user_max_log_size", read_size, AT(quotas.log_bytes), "16M", .max = SIZE_LIMIT},
    {"user_max_stack_rate", read_count, AT(quotas.stack_rate), "1000", .max = STACK_RATE_MAX},
    {"user_max_stack_memory", read_size, AT(quotas.stack_memory), "32M", .max = SIZE_LIMIT},
    {"user_max_region_memory", read_size, AT(quotas.region_memory), "64M", .max = SIZE_LIMIT},
    {"user_max_pause", read_duration, AT(user_max_pause_ns), "1h", .max = AGE_LIMIT},
};

_Static_assert(ARRAY_SIZE(keys) <= CONFIG_KEYS_MAX, "raise CONFIG_KEYS_MAX");

static void *field_of(struct config *config, const struct config_key *key)
{
    return (char *)config + key->offset;
}

static int set(struct config *config, const struct config_key *key, const char *value,
               struct error *error)
{
    int r = key->read(key, value, field_of(config, key), error);
    if (r < 0)
        error_prefix(error, "%s", key->name);
    return r;
}

static int find_key(const char *name, struct error *error)
{
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        if (streq(keys[i].name, name))
            return (int)i;
    struct suggestions nearest = {.typed = name};
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        suggestions_offer(&nearest, keys[i].name);
    return error_set(error, ERROR_PARAMS, "unknown key '%.80s'%s", name,
                     suggestions_advice(&nearest, "; hpcd.conf(5) lists the keys"));
}

int config_set(struct config *config, const char *key, const char *value, struct error *error)
{
    int index = find_key(key, error);
    return index < 0 ? index : set(config, &keys[index], value, error);
}

static int take_setting(const struct setting *setting, void *context, struct error *error)
{
    struct config *config = context;
    int index = find_key(setting->key, error);
    if (index < 0)
        return index;
    struct config_place *place = &config->places[index];
    if (place->path && streq(place->path, setting->path))
        return error_set(error, ERROR_PARAMS, "%s was already set on line %u; remove one of them",
                         setting->key, place->line);
    free(place->path);
    *place = (struct config_place){strdup(setting->path), setting->line};
    return set(config, &keys[index], setting->value, error);
}

static struct config_place place_of(const struct config *config, const char *key)
{
    return config->places[find_key(key, &(struct error){0})];
}

bool config_has(const struct config *config, const char *key)
{
    return place_of(config, key).path;
}

/* `where` is NULL for the key's own line. */
static void add_unmet(struct config *config, const char *key, const char *where, const char *reason)
{
    AUTO_BUFFER struct buffer place = {0};
    struct config_place own = place_of(config, key);
    buffer_add_text(&place, where ?: own.path ?: config->origin ?: "");
    if (!where && own.path)
        buffer_printf(&place, ":%u", own.line);
    json_auto_t *item = json_pack("{s:s, s:o, s:o}", "key", key, "where",
                                  json_text(buffer_text(&place)), "reason", json_text(reason));
    size_t i;
    const json_t *other;
    json_array_foreach(config->unmet, i, other)
        if (streq(json_get_text(other, "where"), json_get_text(item, "where")) &&
            streq(json_get_text(other, "reason"), json_get_text(item, "reason")))
            return;
    if (json_array_size(config->unmet) < UNMET_MAX)
        json_array_append(config->unmet, item);
}

void config_add_unmet(struct config *config, const char *key, const char *reason)
{
    add_unmet(config, key, NULL, reason);
}

static void add_faults(struct config *config, const char *key, const json_t *faults)
{
    size_t i;
    const json_t *fault;
    json_array_foreach(faults, i, fault)
        add_unmet(config, key, json_get_string(fault, "where"), json_get_text(fault, "reason"));
}

void config_extend_events(char **events, const char *before, const char *after)
{
    struct buffer longer = {0};
    buffer_printf(&longer, "%s%s%s", before, *events, after);
    free(*events);
    *events = (char *)buffer_text(&longer);
}

/* A list with a name that is unknown here stays marked, so that jobs and saved state take it too.
 */
static int check_events(struct config *config, const char *key, char **events, struct error *error)
{
    struct config_place place = place_of(config, key);
    if (!place.path)
        return 0;
    if (!**events)
        return error_set(error, ERROR_PARAMS,
                         "%s:%u: %s: the list is empty; name some events, or remove the line for "
                         "the default ones",
                         place.path, place.line, key);
    bool marked = skip_prefix(*events, LIST_FOR_ANY_MACHINE);
    CLEANUP(event_list_free) struct event_list list = {0};
    config_extend_events(events, marked ? "" : LIST_FOR_ANY_MACHINE, "");
    int r = event_list_parse(*events, MODE_ALL, config->sets, &list, error)
                ?: event_list_check_logged(&list, error);
    if (r < 0)
        error_prefix(error, "%s:%u: %s", place.path, place.line, key);
    else if (!marked && list.faults)
        add_faults(config, key, list.faults);
    else if (!marked)
        memmove(*events, *events + 1, strlen(*events));
    return r;
}

static int load_sets(struct config *config, struct error *error)
{
    sets_unref(TAKE(config->sets));
    int r = sets_load(config->origin ? config->sets_dir : NULL, &config->sets, error);
    if (r < 0 && error->kind == ERROR_FAILED) {
        config_add_unmet(config, "sets_dir", error->text);
        r = sets_load(NULL, &config->sets, error);
    }
    json_auto_t *faults = json_array();
    r = r ?: event_sets_check(config->sets, faults, error);
    add_faults(config, "sets_dir", faults);
    return r;
}

static int find_admin_group(struct config *config, struct error *error)
{
    const char *name = config->admin_group_name;
    uint64_t number = NO_GROUP;
    bool known = !*name || (parse_count(name, &number) == 0 && number < NO_GROUP);
    group_lookup_free(TAKE(config->admin_lookup));
    config->admin_group = known ? (gid_t)number : NO_GROUP;
    int r =
        known ? 0 : group_lookup_start(name, &config->admin_group, &config->admin_lookup, error);
    if (r < 0 && config->admin_lookup)
        config_add_unmet(config, "admin_group", error->text);
    return config->admin_lookup ? 0 : r;
}

int config_load(const char *path, struct config **result, struct error *error)
{
    AUTO_CONFIG struct config *config = calloc(1, sizeof(*config));
    config->unmet = json_array();
    int r = 0;
    for (size_t i = 0; r == 0 && i < ARRAY_SIZE(keys); i++)
        r = set(config, &keys[i], keys[i].preset, error);
    if (r == 0 && path) {
        config->origin = strdup(path);
        r = site_config_walk(path, take_setting, config, error);
    }
    /* The lists come last, because they may name sets, and any line may say where those are. */
    r = r ?: load_sets(config, error)
          ?: check_events(config, "node_events", &config->node_events, error)
          ?: check_events(config, "job_events", &config->jobs.events, error)
          ?: find_admin_group(config, error);
    if (r == 0 && config->metrics.on && http_library_open(&config->metrics.library, error) < 0) {
        config_add_unmet(config, "metrics", error->text);
        config->metrics.on = config->metrics.jobs = false;
    }
    if (r == 0)
        *result = TAKE(config);
    return r;
}

void config_free(struct config *config)
{
    if (!config)
        return;
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        free(config->places[i].path);
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        if (keys[i].read == read_path || keys[i].read == read_shared_path ||
            keys[i].read == read_text || keys[i].read == read_patterns)
            free(*(void **)field_of(config, &keys[i]));
    group_lookup_free(config->admin_lookup);
    json_decref(config->unmet);
    free(config->origin);
    sets_unref(config->sets);
    http_library_close(config->metrics.library);
    free(config);
}
