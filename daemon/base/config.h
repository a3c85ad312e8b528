/* The values of hpcd.conf. The top of daemon/ loads them, and swaps them whole at a reload. */
#pragma once

#include <netinet/in.h>

#include "util/budget.h"
#include "util/json.h"

#define CONFIG_KEYS_MAX 64
#define NO_GROUP ((gid_t)-1)

/* An idle CPU runs a task too, so for the system task-clock would only repeat the wall clock. */
#define SYSTEM_SOFTWARE_EVENTS "context-switches,cpu-migrations,page-faults"
#define SOFTWARE_EVENTS "task-clock," SYSTEM_SOFTWARE_EVENTS
#define DEFAULT_SYSTEM_EVENTS SYSTEM_SOFTWARE_EVENTS ",cycles,instructions"
#define DEFAULT_EVENTS SOFTWARE_EVENTS ",cycles,instructions"

/* Bits of user_targets. */
enum {
    ALLOW_PID = 1 << 0,
    ALLOW_CGROUP = 1 << 1,
    ALLOW_SYSTEM = 1 << 2,
    ALLOW_JOB = 1 << 3,
};

struct quotas {
    uint64_t watches;
    uint64_t thread_watches;
    uint64_t jobs; /* that are discovered in their cgroups */
    uint64_t descriptors;
    uint64_t connections;
    uint64_t request_rate; /* a second */
    uint64_t min_interval_ns;
    uint64_t log_bytes;   /* a day */
    uint64_t log_reading; /* bytes an hour */
    uint64_t stack_rate;
    uint64_t stack_memory;
    uint64_t region_memory;
};

struct log_limits {
    bool compress;
    uint64_t delay_ns;
    uint64_t rotate_size;
    uint64_t rotate_age_ns;
    uint64_t keep_size;
    uint64_t keep_age_ns;
};

struct job_settings {
    bool discovery;
    char **cgroups; /* patterns; ends with NULL */
    char *events;
    uint64_t interval_ns;
    uint64_t linger_ns;
    uint64_t max_idle_ns;
    uint64_t keep_size;
    uint64_t keep_age_ns;
};

#define EXPORTED_LABELS_MAX 8
#define EXPORTED_LABEL_SIZE 65

union address {
    struct sockaddr_in6 v6;
    struct sockaddr_in v4;
    struct sockaddr any;
};

struct label_keys {
    size_t n;
    char keys[EXPORTED_LABELS_MAX][EXPORTED_LABEL_SIZE];
};

struct metrics_options {
    bool on;
    union address listen;
    uint64_t timeout_ns;
    bool jobs;
    struct label_keys labels;
    uint64_t keep_ns;
    uint64_t lead_in_ns;
    struct http_library *library; /* loaded if `on` */
};

/* Where a key was last set. */
struct config_place {
    char *path; /* NULL if it has its default */
    unsigned line;
};

struct config {
    char *socket;
    char *state_dir;
    char *log_dir;
    bool log_in_memory;
    unsigned engine; /* an engine_choice */
    uint64_t bpf_cells;
    char *sets_dir;
    struct sets *sets;
    struct budget budget;
    bool give_way;
    double max_overhead; /* a share of one CPU, or 0 for no limit */

    bool node_watch;
    bool node_per_cpu;
    char *node_events;
    uint64_t node_interval_ns;

    struct job_settings jobs;
    uint64_t measure_interval_ns;
    struct {
        char *computing, *mpi, *openmp, *gpu;
    } libraries;
    bool sample_tickless;
    bool read_quiet_cpus;
    struct log_limits log;
    uint64_t subscriber_queue;
    struct metrics_options metrics;
    char *archive_dir;            /* empty for none */
    uint64_t archive_keep_age_ns; /* 0 for ever */

    char *admin_group_name;
    struct group_lookup *admin_lookup; /* if that is no number */
    _Atomic gid_t admin_group;         /* NO_GROUP until it is found */
    unsigned user_targets;
    unsigned user_events;
    bool user_counters;
    struct quotas quotas;
    uint64_t user_max_pause_ns;

    char *origin;
    struct config_place places[CONFIG_KEYS_MAX];
    json_t *unmet; /* what is well formed, and this node cannot do: see config_unmet() */
};

/* A new array of the settings that are still unmet, each with its "key", "where" and "reason". */
json_t *config_unmet(const struct config *config);
