/* status: the daemon's health and cost for admins, and their own quotas for anyone else. */
#include "daemon/base/bpf/object.h"
#include "daemon/base/proc.h"
#include "daemon/collect/collector.h"
#include "daemon/server/methods.h"
#include "daemon/watch/cost.h"
#include "util/clock.h"

static json_t *describe_log(const struct daemon *daemon)
{
    const struct logfile *log = &daemon->log;
    if (!log->writer)
        return json_pack("{s:o}", "error", json_text(log->absence.text));
    int failure = logwriter_failure(log->writer);
    return json_pack("{s:o, s:b, s:o, s:o, s:o, s:o*}", "dir", json_text(daemon->config->log_dir),
                     "in_memory", daemon->config->log_in_memory, "keep_bytes",
                     json_u64(log->limits.keep_size), "bytes", json_u64(log->total_bytes), "queued",
                     json_u64(logwriter_backlog(log->writer)), "error",
                     failure ? json_text(strerror(-failure)) : NULL);
}

static json_t *describe_state(const struct daemon *daemon)
{
    const struct state_writer *writer = &daemon->state_writer;
    const char *fault = !writer->worker   ? "the state directory cannot be used"
                        : writer->failure ? strerror(-writer->failure)
                                          : NULL;
    return json_pack("{s:o, s:b, s:s*}", "dir", json_text(daemon->config->state_dir),
                     "descriptor_store", fdstore_available(), "error", fault);
}

static json_t *describe_patterns(const struct daemon *daemon)
{
    json_t *patterns = json_array();
    for (char **pattern = daemon->config->jobs.cgroups; *pattern; pattern++)
        json_array_append_new(patterns, json_text(*pattern));
    return patterns;
}

/* Nothing says which CPUs those were given, so they are taken to have all that they can run on. */
static size_t count_unsized_jobs(const struct jobs *jobs)
{
    size_t n = 0;
    const struct job *job;
    TAILQ_FOREACH(job, &jobs->list, link)
        n += !LIST_EMPTY(&job->cgroups) && !job->confined && job->allocated.cpus == 0;
    return n;
}

static bool is_on_some_cpu(const struct source *source)
{
    for (size_t row = 0; source_is_on_cpus(source) && !source->opening && row < source->n_rows;
         row++)
        if (!source->rows[row].ended && !source->rows[row].paused)
            return true;
    return false;
}

/* What the groups within the budget take of which there is only one. An ordinary user is not told
 * of other users' watches. */
static json_t *describe_held(const struct multiplexer *mux, const struct core *core,
                             const struct user *user)
{
    struct demand demand = {0};
    const struct source *source;
    LIST_FOREACH(source, &mux->sources, multiplexer_link) {
        const struct part *part = source->part;
        if (&mux->machine->cores[part->core] != core || !is_on_some_cpu(source) ||
            !(user->admin || source->user.admin || source->user.uid == user->uid))
            continue;
        for (size_t g = 0; g < part->n_groups; g++) {
            const struct part_group *group = &part->groups[g];
            if (group->kind == GROUP_CORE && source->takers[g] > 0)
                demand =
                    demand_max(demand, demand_of(core, &part->counters[group->first], group->n));
        }
    }
    const struct sampling_group *group;
    LIST_FOREACH(group, &mux->sampling_groups, link)
        if (group->core == core && !group->on_tasks)
            demand = demand_max(demand, group->demand);
    json_t *names = json_array();
    for (const char *name; (name = demand_sole(demand, json_array_size(names)));)
        json_array_append_new(names, json_string(name));
    return names;
}

static json_t *describe_counters(struct scheduler *scheduler, const struct user *user)
{
    const struct multiplexer *mux = &scheduler->multiplexer;
    const struct machine *machine = mux->machine;
    plan_cache_follow_watchdog(scheduler);
    json_t *list = json_array();
    for (const struct core *core = machine->cores; core < machine->cores + machine->n_cores; core++)
        json_array_append_new(list, json_pack("{s:s, s:o, s:o, s:o}", "pmu", core->pmu.name,
                                              "general", json_u64(core->general), "budget",
                                              json_u64(core_budget(core, mux->budget)), "holds",
                                              describe_held(mux, core, user)));
    return list;
}

static json_t *describe_collectors(const struct scheduler *scheduler)
{
    json_t *list = json_array();
    for (size_t c = 0; c < collectors.n; c++) {
        const struct collector *collector = collectors.rows[c];
        const char *remedy = NULL;
        const char *limitation =
            collector->limitation ? collector->limitation(scheduler->scopes.fs.fd, &remedy) : NULL;
        const char *first = collector->measurements->name;
        const char *absent = collector->absent ? collector->absent() : NULL;
        json_t *item = json_pack("{s:s, s:s%, s:s*, s:o*, s:s*}", "name", collector->name, "group",
                                 first, strcspn(first, "."), "absent", absent, "limitation",
                                 limitation ? json_text(limitation) : NULL, "remedy",
                                 limitation ? remedy : NULL);
        json_array_append_new(list, item);
    }
    return list;
}

static json_t *describe_setup(const struct daemon *daemon)
{
    return json_pack("{s:o, s:o, s:b, s:o, s:o, s:o, s:o}", "jobs", json_u64(daemon->jobs.n),
                     "job_cgroups", describe_patterns(daemon), "job_discovery",
                     daemon->config->jobs.discovery, "descriptor_limit",
                     json_u64(daemon->descriptor_limit), "state", describe_state(daemon), "slicing",
                     json_cpuset(&daemon->scheduler.multiplexer.sliced), "pauses",
                     pauses_describe(&daemon->jobs.pauses));
}

static json_t *describe_cost(const struct listener *listener)
{
    const struct daemon *daemon = listener->daemon;
    struct cost cost = cost_of_daemon(&daemon->watches);
    programs_add_cost(listener->programs, &cost.region_calls, &cost.region_ns);
    json_t *fields = cost_describe(&cost);
    double budget = daemon->governor.budget;
    uint64_t resident = proc_status_number(getpid(), "VmRSS:") * 1024;
    json_object_update_new(fields,
                           json_pack("{s:o, s:o, s:o*, s:o}", "resident_bytes",
                                     resident ? json_u64(resident) : json_null(), "missed_ticks",
                                     json_u64(daemon->watches.ticker.missed), "max_overhead",
                                     budget > 0 ? json_real(budget) : NULL, "lengthened",
                                     json_u64(daemon->watches.n_lengthened)));
    return fields;
}

static json_t *describe_load(const struct listener *listener)
{
    const struct daemon *daemon = listener->daemon;
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "watches", json_u64(daemon->watches.n),
                     "sources", json_u64(daemon->scheduler.n_sources), "descriptors",
                     json_u64(daemon->scheduler.n_descriptors), "connections",
                     json_u64(daemon->n_connections), "programs", json_u64(listener->programs->n),
                     "log", describe_log(daemon), "cost", describe_cost(listener));
}

static json_t *describe_own_cost(const struct daemon *daemon, const struct quota *quota)
{
    struct cost cost = {0};
    const struct watch *watch;
    TAILQ_FOREACH(watch, &daemon->watches.list, link)
        if (watch->quota == quota)
            cost_add_watch(&cost, watch);
    return cost_describe(&cost);
}

static json_t *describe_quota(const struct quota *quota)
{
    const struct quotas *quotas = &quota->quota_table->quotas;
    return json_pack(
        "{s:o, s:o, s:o, s:{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}}",
        "watches", json_u64(quota->watches), "descriptors", json_u64(quota->descriptors),
        "connections", json_u64(quota->connections), "quota", "watches", json_u64(quotas->watches),
        "descriptors", json_u64(quotas->descriptors), "connections", json_u64(quotas->connections),
        "request_rate", json_u64(quotas->request_rate), "min_interval_ns",
        json_u64(quotas->min_interval_ns), "log_bytes", json_u64(quotas->log_bytes),
        "log_bytes_used", json_u64(quota->log_bytes), "stack_rate", json_u64(quotas->stack_rate),
        "stack_memory_bytes", json_u64(quotas->stack_memory), "stack_memory_bytes_used",
        json_u64(quota->memory[STACK_MEMORY]), "region_memory_bytes",
        json_u64(quotas->region_memory), "region_memory_bytes_used",
        json_u64(quota->memory[REGION_MEMORY]));
}

int method_status(struct request *request, UNUSED const json_t *params, UNUSED struct error *error)
{
    struct daemon *daemon = request->daemon;
    const struct listener *listener = request->connection->listener;
    const struct quota *quota = request_quota(request);
    json_auto_t *status =
        json_pack("{s:s, s:o, s:i, s:o, s:o, s:b, s:o, s:b}", "version", PACKAGE_VERSION, "host",
                  json_text(daemon->watches.host), "pid", (int)getpid(), "uptime_ns",
                  json_u64(monotonic_ns() - daemon->started_ns), "cpus",
                  json_cpuset(scheduler_online(&daemon->scheduler)), "pmu",
                  daemon->scheduler.plan_cache.machine.has_pmu, "uid", json_u64(request->user.uid),
                  "admin", request->user.admin);
    json_object_update_new(status, quota ? describe_quota(quota) : describe_load(listener));
    json_object_set_new(status, "privileged",
                        json_boolean(daemon->scheduler.plan_cache.machine.counts_cpus));
    const struct engine *engine = &daemon->scheduler.engine;
    json_object_update_new(status, engine->ops->describe(engine, !quota));
    json_object_set_new(status, "counters", describe_counters(&daemon->scheduler, &request->user));
    json_object_set_new(status, "give_way", give_way_describe(&daemon->jobs.give_way));
    json_object_set_new(status, "collectors", describe_collectors(&daemon->scheduler));
    if (!quota) {
        uint64_t map_bytes =
            object_counted_bytes() + json_get_u64(json_object_get(status, "bpf"), "bytes");
        json_object_set_new(json_object_get(status, "cost"), "map_bytes", json_u64(map_bytes));
        json_object_update_new(status, describe_setup(daemon));
        json_object_set_new(status, "jobs_unsized", json_u64(count_unsized_jobs(&daemon->jobs)));
        json_object_set_new(status, "affinity", affinity_describe(&daemon->jobs.affinity));
        json_object_set_new(status, "unmet", config_unmet(daemon->config));
        json_object_set_new(status, "metrics", listener->describe_metrics(listener));
    } else {
        json_object_set_new(status, "programs", json_u64(quota->programs));
        json_object_set_new(status, "watches_cost", describe_own_cost(daemon, quota));
    }
    request_reply(request, TAKE(status));
    return 0;
}
