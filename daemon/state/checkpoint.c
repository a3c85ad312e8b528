#include "daemon/state/checkpoint.h"

#include "daemon/base/numbers.h"
#include "daemon/jobs/job.h"
#include "daemon/watch/cost.h"
#include "util/json_write.h"

static bool is_held(const struct watch *watch)
{
    const struct feed *feed;
    LIST_FOREACH(feed, &watch->stream.feeds, stream_link)
        if (feed->holds)
            return true;
    return watch_is_awaited(watch);
}

static json_t *save_unavailable(const struct event_list *list)
{
    json_t *indexes = json_array();
    for (size_t e = 0; e < list->n; e++)
        if (list->events[e].unavailable)
            json_array_append_new(indexes, json_u64(e));
    return indexes;
}

/* One that counts only from now on, as when its driver has been loaded, lacks what came before. */
static void read_unavailable(struct accumulator *accumulator, const json_t *indexes)
{
    for (size_t i = 0; accumulator->n_slots > 0 && i < json_array_size(indexes); i++) {
        size_t e = (size_t)json_at(indexes, i);
        if (e >= accumulator->plan->list.n || accumulator->plan->list.events[e].unavailable)
            continue;
        accumulator->totals[e].holes++;
        accumulator->flaws |= FLAW_RESTART;
    }
}

void checkpoint_write(const struct watch *watch, struct buffer *out)
{
    const struct watch_options *options = &watch->options;
    const struct record_place *place = &watch->stream.place;
    struct cost cost = {0};
    cost_add_watch(&cost, watch);
    json_write_open(out, NULL, '{');
    json_write_text(out, "type", "watch");
    json_write_text(out, "watch", watch->stream.identity.watch);
    json_write_u64(out, "seq", place->seq);
    json_write_u64(out, "time_us", place->time_us);
    json_write_u64(out, "elapsed_ns", place->span_ns);
    json_write_u64(out, "read_ns", watch->read_ns);
    json_write_u64(out, "start_us", watch->start_us);
    json_write_u64(out, "ticks", watch->ticks);
    json_write_u64(out, "cost_ns", cost.cpu_ns);
    json_write_u64(out, "missed_cpu_ns", watch->missed_cpu_ns);
    json_write_u64(out, "interval_ns", options->interval_ns);
    json_write_u64(out, "samples", options->samples);
    json_write_u64(out, "late_ticks", cost.late_ticks);
    json_write_u64(out, "bytes", cost.bytes);
    if (watch->doublings > 0)
        json_write_u64(out, "doublings", watch->doublings);
    if (options->interval_given)
        json_write_bool(out, "interval_given", true);
    buffer_printf(out, ",\"target\":{%s}", watch->stream.identity.target + 1);
    const struct binding *binding = watch->outlives_scopes ? NULL : LIST_FIRST(&watch->bindings);
    if (binding)
        json_write_value(out, "scope", scope_save(binding->spec.scope));
    json_write_text(out, "events", watch->cached_plan->key.text);
    json_write_text(out, "mode", event_mode_name(watch->cached_plan->key.mode));
    if (*cached_plan_definitions(watch->cached_plan))
        json_write_text(out, "sets", cached_plan_definitions(watch->cached_plan));
    json_write_value(out, "unavailable", save_unavailable(&watch->cached_plan->plan.list));
    json_write_value(out, "user", user_save(&watch->user));
    if (options->cpus)
        json_write_cpuset(out, "cpus", options->cpus);
    json_write_text(out, "continues", watch->continues);
    json_write_value(out, "flaws", flaws_describe(watch->accumulator.flaws));
    json_write_bool(out, "logged", watch->log);
    json_write_bool(out, "held", is_held(watch));
    json_write_bool(out, "dormant", watch_is_dormant(watch));
    json_write_bool(out, "per_cpu", options->per_cpu);
    if (options->per_socket)
        json_write_bool(out, "per_socket", true);
    if (options->steps)
        json_write_bool(out, "per_step", true);
    if (options->per_thread)
        json_write_bool(out, "per_thread", true);
    json_auto_t *state = json_object();
    if (watch->hooks && watch->hooks->save)
        watch->hooks->save(watch, state);
    json_add_members(out, state);
    accumulator_save(&watch->accumulator, &watch->engine_ref, out);
    ATTACHMENTS_CALL(watch, save, out);
    buffer_add_text(out, "}\n");
}

bool checkpoint_is_id(const char *text)
{
    size_t n = strspn(text, "0123456789abcdefghijklmnopqrstuvwxyz");
    return n == WATCH_ID_LENGTH && !text[n];
}

static bool is_target(const json_t *target, bool of_job)
{
    if (json_object_size(target) != 1)
        return false;
    return of_job ? json_get_string(target, "job") != NULL
                  : json_get_u64(target, "pid") > 0 || json_get_string(target, "cgroup") ||
                        json_get_bool(target, "system");
}

/* Whether a request could have asked for it. Its ids and numbers go into records as they are. */
static bool is_possible(const json_t *saved, const struct watch_options *options)
{
    const json_t *target = json_object_get(saved, "target"), *value;
    const char *continues = json_get_text(saved, "continues"), *key;
    json_object_foreach((json_t *)saved, key, value)
        if (json_integer_value(value) > (json_int_t)NUMBER_MAX && !streq(key, "samples"))
            return false;
    uint64_t interval = options->interval_ns;
    return checkpoint_is_id(json_get_text(saved, "watch")) &&
           (!*continues || checkpoint_is_id(continues)) &&
           is_target(target, json_object_get(saved, "job") || json_object_get(saved, "follows")) &&
           (interval == 0 || (interval >= FAST_INTERVAL_MIN_NS && interval <= INTERVAL_MAX_NS)) &&
           options->per_cpu + options->per_socket + options->per_thread <= 1 &&
           (!options->per_thread || json_object_get(target, "pid"));
}

static int create(struct watches *watches, const json_t *saved, struct watch **watch,
                  struct error *error)
{
    struct cpuset cpus;
    struct watch_options options = {
        .interval_ns = json_get_u64(saved, "interval_ns"),
        .samples = json_get_u64(saved, "samples"),
        .interval_given = json_get_bool(saved, "interval_given"),
        .per_cpu = json_get_bool(saved, "per_cpu"),
        .per_socket = json_get_bool(saved, "per_socket"),
        .steps = json_get_bool(saved, "per_step"),
        .per_thread = json_get_bool(saved, "per_thread"),
        .cpus = json_get_string(saved, "cpus") ? &cpus : NULL,
    };
    enum event_mode mode;
    json_t *target = json_object_get(saved, "target");
    if (!is_possible(saved, &options) ||
        event_mode_parse(json_get_text(saved, "mode"), &mode) < 0 ||
        cpuset_parse(json_get_text(saved, "cpus"), &cpus) < 0)
        return error_set(error, ERROR_FAILED, "its saved state is damaged");

    struct cached_plan *cached_plan;
    struct plan_key key = {json_get_text(saved, "events"), mode, watch_plan_reach(target, &options),
                           false};
    int r = plan_cache_build(&watches->scheduler->plan_cache, &key, json_get_text(saved, "sets"),
                             &cached_plan, error);
    if (r < 0)
        return r;
    struct user user = user_restore(json_object_get(saved, "user"));
    *watch = watch_new(watches, target, cached_plan, &options, &user);
    cached_plan_unref(cached_plan);
    return 0;
}

static bool has_changed_hands(const struct watch *watch, const json_t *saved)
{
    struct scopes *scopes = &watch->watches->scheduler->scopes;
    if (watch->outlives_scopes)
        return job_saved_cgroup_passed(scopes, json_object_get(saved, "job"));
    AUTO_SCOPE struct scope *scope =
        watch->user.admin ? NULL : scope_restore(scopes, json_object_get(saved, "scope"), true);
    return scope && scope->kind == SCOPE_CGROUP && !scope->gone && scope->owner != watch->user.uid;
}

int checkpoint_read(struct watches *watches, const json_t *saved, source_finder *find,
                    void *context, struct watch **result, struct error *error)
{
    struct watch *watch;
    int r = create(watches, saved, &watch, error);
    if (r < 0)
        return r;
    if (!accumulator_restore_totals(&watch->accumulator, saved)) {
        watch_free(watch);
        return error_set(error, ERROR_FAILED, "its saved totals are damaged");
    }
    watch->interrupted = !accumulator_restore_sources(
        &watch->accumulator, &watches->scheduler->engine, &watch->engine_ref, saved, find, context);
    watch->interrupted |= watch->options.per_thread; /* its counters are never kept */

    memcpy(watch->stream.identity.watch, json_get_text(saved, "watch"), WATCH_ID_LENGTH);
    memccpy(watch->continues, json_get_text(saved, "continues"), '\0', WATCH_ID_LENGTH);
    watch->stream.begun = true;
    watch->stream.place =
        (struct record_place){json_get_u64(saved, "seq"), json_get_u64(saved, "time_us"),
                              json_get_u64(saved, "elapsed_ns"), NULL};
    watch->read_ns = json_get_u64(saved, "read_ns");
    watch->start_us = json_get_u64(saved, "start_us");
    watch->ticks = json_get_u64(saved, "ticks");
    watch->tick_timer.cost_ns = json_get_u64(saved, "cost_ns");
    watch->late_ticks = json_get_u64(saved, "late_ticks");
    watch->stream.bytes = json_get_u64(saved, "bytes");
    uint64_t doublings = json_get_u64(saved, "doublings");
    if (doublings < 32 && watch->options.interval_ns <= INTERVAL_MAX_NS >> doublings)
        watch->doublings = (unsigned)doublings;
    watch->missed_cpu_ns = json_get_u64(saved, "missed_cpu_ns");
    watch->accumulator.flaws = flaws_restore(json_object_get(saved, "flaws"));
    read_unavailable(&watch->accumulator, json_object_get(saved, "unavailable"));
    watch->state = json_get_bool(saved, "held") ? WATCH_AWAITED : WATCH_RUNNING;
    watch_set_dormant(watch, json_get_bool(saved, "dormant"));
    if (has_changed_hands(watch, saved)) {
        watch_withdraw(watch);
        watch->interrupted = true;
    }
    r = attachments_restore(watch, saved, error);
    if (r < 0) {
        watch_free(watch);
        return r;
    }
    *result = watch;
    return 0;
}
