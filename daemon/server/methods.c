#include "daemon/server/methods.h"

#include "util/text.h"

/* The parameters that say how to count. */
#define COUNTING_PARAMS                                                     \
    {"events", PARAM_STRINGS, false}, {"interval_ns", PARAM_COUNT, false},  \
        {"mode", PARAM_STRING, false}, {"per_cpu", PARAM_BOOL, false},      \
        {"per_socket", PARAM_BOOL, false}, {"per_step", PARAM_BOOL, false}, \
    {                                                                       \
        "cpus", PARAM_STRING, false                                         \
    }

static const struct param none[] = {{0}};
static const struct param by_watch[] = {{"watch", PARAM_STRING, true}, {0}};
static const struct param by_job[] = {{"job", PARAM_STRING, true}, {0}};
static const struct param events_list[] = {{"pattern", PARAM_STRING, false}, {0}};
static const struct param pause_start[] = {{"job", PARAM_STRING, false}, {0}};
static const struct param selftest_apply[] = {{"results", PARAM_OBJECT, true}, {0}};
static const struct param job_counts[] = {{"after", PARAM_STRING, false}, {0}};

static const struct param job_history[] = {
    {"job", PARAM_STRING, false}, {"limit", PARAM_COUNT, false}, {"skip", PARAM_COUNT, false}, {0}};

static const struct param job_records[] = {
    {"job", PARAM_STRING, true},
    {"run", PARAM_COUNT, false},
    {"watch", PARAM_STRING, false},
    {"watches", PARAM_BOOL, false},
    {0},
};

static const struct param job_start[] = {
    {"job", PARAM_STRING, true},
    {"cgroup", PARAM_STRING, false},
    {"alias", PARAM_STRING, false},
    {"uid", PARAM_COUNT, false},
    {"labels", PARAM_OBJECT, false},
    {"allocated_cpus", PARAM_COUNT, false},
    {"allocated_nodes", PARAM_COUNT, false},
    {"allocated_memory_bytes", PARAM_COUNT, false},
    {"allocated_gpus", PARAM_STRING, false},
    {"allocated_time_limit_ns", PARAM_COUNT, false},
    COUNTING_PARAMS,
    {0},
};

static const struct param job_stop[] = {
    {"job", PARAM_STRING, true},
    {"uid", PARAM_COUNT, false},
    {"exit_code", PARAM_COUNT, false},
    {"exit_signal", PARAM_COUNT, false},
    {0},
};

static const struct param watch_start[] = {
    {"pid", PARAM_COUNT, false},
    {"cgroup", PARAM_STRING, false},
    {"job", PARAM_STRING, false},
    {"system", PARAM_BOOL, false},
    COUNTING_PARAMS,
    {"stacks", PARAM_STRING, false},
    {"stack_rate", PARAM_COUNT, false},
    {"stack_period", PARAM_COUNT, false},
    {"stack_copies", PARAM_BOOL, false},
    {"samples", PARAM_COUNT, false},
    {"detach", PARAM_BOOL, false},
    {"from_exec", PARAM_BOOL, false},
    {"per_thread", PARAM_BOOL, false},
    {"retest", PARAM_BOOL, false},
    {0},
};

static const struct param watch_subscribe[] = {
    {"watch", PARAM_STRING, true},
    {"seq", PARAM_COUNT, false},
    {"totals", PARAM_OBJECT, false},
    {"elapsed_ns", PARAM_COUNT, false},
    {"hold", PARAM_BOOL, false},
    {"measured", PARAM_OBJECT, false},
    {"measured_ns", PARAM_COUNT, false},
    {"samples", PARAM_COUNT, false},
    {0},
};

static const struct param events_explain[] = {
    {"events", PARAM_STRINGS, true},
    {"mode", PARAM_STRING, false},
    {"target", PARAM_STRING, false},
    {0},
};

static const struct param counters_open[] = {
    {"events", PARAM_STRINGS, true},
    {"tid", PARAM_COUNT, true},
    {"children", PARAM_BOOL, false},
    {"grouping", PARAM_STRING, false},
    {0},
};

static const struct method {
    const char *name;
    method_function *call;
    const struct param *params;
    /* A method that is not for admins alone must itself keep users to what is theirs. */
    enum {
        FOR_ADMINS,
        FOR_JOB_WATCHERS, /* whom user_targets lets watch jobs */
        FOR_ANYONE,
    } callers;
} methods[] = {
    {"status", method_status, none, FOR_ANYONE},
    {"events.list", method_events_list, events_list, FOR_ANYONE},
    {"watch.start", method_watch_start, watch_start, FOR_ANYONE},
    {"watch.stop", method_watch_stop, by_watch, FOR_ANYONE},
    {"watch.list", method_watch_list, none, FOR_ANYONE},
    {"watch.subscribe", method_watch_subscribe, watch_subscribe, FOR_ANYONE},
    {"watch.unsubscribe", method_watch_unsubscribe, by_watch, FOR_ANYONE},
    {"job.start", method_job_start, job_start, FOR_ADMINS},
    {"job.stop", method_job_stop, job_stop, FOR_ADMINS},
    {"job.show", method_job_show, by_job, FOR_JOB_WATCHERS},
    {"job.list", method_job_list, none, FOR_JOB_WATCHERS},
    {"job.history", method_job_history, job_history, FOR_JOB_WATCHERS},
    {"archive.jobs", method_archive_jobs, none, FOR_ADMINS},
    {"selftest.apply", method_selftest_apply, selftest_apply, FOR_ADMINS},
    {"events.explain", method_events_explain, events_explain, FOR_ANYONE},
    {"pause.start", method_pause_start, pause_start, FOR_ANYONE},
    {"pause.stop", method_pause_stop, none, FOR_ANYONE},
    {"job.counts", method_job_counts, job_counts, FOR_JOB_WATCHERS},
    {"job.processes", method_job_processes, by_job, FOR_JOB_WATCHERS},
    {"job.records", method_job_records, job_records, FOR_JOB_WATCHERS},
    {"regions.register", method_regions_register, none, FOR_ANYONE},
    {"counters.open", method_counters_open, counters_open, FOR_ANYONE},
};

static int unknown_method(const char *name, struct error *error)
{
    struct suggestions nearest = {.typed = name};
    for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
        suggestions_offer(&nearest, methods[i].name);
    return error_set(
        error, ERROR_METHOD, "unknown method \"%.80s\"%s", name,
        suggestions_advice(&nearest, "; the manual's protocol page lists the methods"));
}

int methods_call(struct request *request, struct error *error)
{
    cgroup_removal_catch_up(&request->daemon->cgroup_removal);
    for (const struct method *method = methods; method < methods + ARRAY_SIZE(methods); method++) {
        if (!streq(method->name, request->rpc.method))
            continue;
        if (method->callers == FOR_ADMINS && !request->user.admin)
            return error_set(error, ERROR_DENIED,
                             "only admins may call %s; use sudo, or ask an administrator",
                             method->name);
        int r = params_check(request->rpc.params, method->params, error);
        if (r == 0 && method->callers == FOR_JOB_WATCHERS)
            r = policy_check_target(request->daemon->config, &request->user, ALLOW_JOB, error);
        return r ?: method->call(request, request->rpc.params, error);
    }
    return unknown_method(request->rpc.method, error);
}
