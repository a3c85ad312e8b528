#include "daemon/state/checkpoint.h"

#include "daemon/base/numbers.h"
#include "daemon/jobs/job.h"
#include "daemon/regions/totals.h"
#include "daemon/source/bpf/bpf_source.h"
#include "daemon/stacks/stacks.h"
#include "daemon/watch/audit.h"
#include "daemon/watch/cost.h"
#include "daemon/watch/quick_tick.h"

/* Format 1 had no holes. */
static bool read_tallies(const json_t *array, size_t *index, struct tally *tallies, size_t n,
                         bool with_holes)
{
    size_t size = with_holes ? sizeof(*tallies) : offsetof(struct tally, holes);
    bool whole = true;
    for (size_t e = 0; e < n; e++)
        whole &= numbers_read(array, index, &tallies[e], size);
    return whole;
}

/* The format is these structs' fields, in order. */
_Static_assert(sizeof(struct tally) == 5 * sizeof(uint64_t) &&
                   sizeof(struct pending) == 4 * sizeof(uint64_t) &&
                   sizeof(struct reading) == 3 * sizeof(uint64_t),
               "a change here needs a new STATE_FORMAT");

static void write_accumulator(const struct accumulator *accumulator, struct buffer *out)
{
    quick_tick_close(accumulator);
    size_t n = accumulator->plan->list.n;
    buffer_printf(out, ",\"totals\":[%zu", n);
    numbers_add(out, accumulator->totals, n * sizeof(struct tally));
    buffer_add_text(out, "],\"slots\":[");
    for (const struct slot *slot = accumulator->slots;
         slot < accumulator->slots + accumulator->n_slots; slot++) {
        buffer_printf(out, "%s[%d,%d", slot > accumulator->slots ? "," : "", slot->key,
                      slot->collected);
        numbers_add(out, slot->pending, n * sizeof(struct pending));
        numbers_add(out, slot->totals, n * sizeof(struct tally));
        buffer_add_text(out, "]");
    }
    buffer_add_text(out, "],\"taps\":[");
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &accumulator->cursors, link) {
        buffer_printf(out, "%s[\"%s\",%td", cursor == LIST_FIRST(&accumulator->cursors) ? "" : ",",
                      cursor->source->name.text, cursor->part - accumulator->plan->parts);
        /* A BPF source is made again from its cgroup, and its rows are known by their cells. */
        if (cursor->source->counter_set) {
            json_auto_t *bpf_source =
                json_pack("{s:o, s:o}", "scope", scope_save(cursor->source->scope), "since_ns",
                          json_u64(bpf_source_of(cursor->source)->since_ns));
            buffer_add_text(out, ",");
            json_add(out, bpf_source);
        }
        for (size_t row = 0; row < cursor->n_rows; row++) {
            if (cursor->slots[row] < 0)
                continue;
            buffer_add_text(out, ",[");
            buffer_add_u64(out, cursor->source->counter_set ? cursor->source->rows[row].cell : row);
            numbers_add(out, &cursor->positions[row * n], n * sizeof(struct reading));
            buffer_add_text(out, "]");
        }
        buffer_add_text(out, "]");
    }
    buffer_add_text(out, "]");
}

static bool is_held(const struct watch *watch)
{
    const struct feed *feed;
    LIST_FOREACH(feed, &watch->stream.feeds, stream_link)
        if (feed->holds)
            return true;
    return watch->awaited;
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
    buffer_printf(out,
                  "{\"type\":\"watch\",\"watch\":\"%s\",\"seq\":%ju,\"time_us\":%ju,"
                  "\"elapsed_ns\":%ju,\"read_ns\":%ju,\"start_us\":%ju,\"ticks\":%ju,"
                  "\"cost_ns\":%ju,\"missed_cpu_ns\":%ju,\"interval_ns\":%ju,\"samples\":%ju",
                  watch->stream.identity.watch, (uintmax_t)place->seq, (uintmax_t)place->time_us,
                  (uintmax_t)place->span_ns, (uintmax_t)watch->read_ns, (uintmax_t)watch->start_us,
                  (uintmax_t)watch->ticks, (uintmax_t)cost.cpu_ns, (uintmax_t)watch->missed_cpu_ns,
                  (uintmax_t)options->interval_ns, (uintmax_t)options->samples);
    numbers_add_member(out, "late_ticks", cost.late_ticks);
    numbers_add_member(out, "bytes", cost.bytes);
    if (watch->doublings > 0)
        numbers_add_member(out, "doublings", watch->doublings);
    if (options->interval_given)
        buffer_add_text(out, ",\"interval_given\":true");
    buffer_printf(out, ",\"target\":{%s}", watch->stream.identity.target + 1);
    const struct binding *binding = watch->outlives_scopes ? NULL : LIST_FIRST(&watch->bindings);
    json_auto_t *state = json_pack(
        "{s:o*, s:o, s:s, s:o, s:b, s:o*, s:s, s:o, s:b, s:b, s:b}", "scope",
        binding ? scope_save(binding->spec.scope) : NULL, "events",
        json_text(watch->cached_plan->key.text), "mode",
        event_mode_name(watch->cached_plan->key.mode), "user", user_save(&watch->user), "per_cpu",
        options->per_cpu, "cpus", options->cpus ? json_cpuset(options->cpus) : NULL, "continues",
        watch->continues, "flaws", flaws_describe(watch->accumulator.flaws), "logged",
        watch->log != NULL, "held", is_held(watch), "dormant", watch->dormant);
    if (*cached_plan_definitions(watch->cached_plan))
        json_object_set_new(state, "sets", json_text(cached_plan_definitions(watch->cached_plan)));
    json_object_set_new(state, "unavailable", save_unavailable(&watch->cached_plan->plan.list));
    if (options->per_socket)
        json_object_set(state, "per_socket", json_true());
    if (options->steps)
        json_object_set(state, "per_step", json_true());
    if (watch->engine_ref.taken)
        json_object_update_new(state, json_pack("{s:o*, s:o}", "banks",
                                                engine_ref_save(&watch->engine_ref), "since_ns",
                                                json_u64(watch->accumulator.since_ns)));
    if (watch->stacks)
        json_object_set_new(state, "stacks", stacks_save(watch->stacks));
    if (watch->audit)
        json_object_set_new(state, "audit", audit_save(watch->audit));
    if (options->per_thread)
        json_object_set(state, "per_thread", json_true());
    if (state && watch->hooks && watch->hooks->save)
        watch->hooks->save(watch, state);
    json_add_members(out, state);
    write_accumulator(&watch->accumulator, out);
    steps_save(&watch->steps, watch->accumulator.plan->list.n, out);
    region_totals_save(watch->region_totals, out);
    buffer_add_text(out, "}\n");
}

static bool read_slots(struct accumulator *accumulator, const json_t *saved)
{
    const json_t *totals = json_object_get(saved, "totals"), *item;
    size_t n = accumulator->plan->list.n, index = 1, i;
    bool with_holes = json_array_size(totals) > 1 + 4 * n;
    if ((size_t)json_at(totals, 0) != n ||
        !read_tallies(totals, &index, accumulator->totals, n, with_holes))
        return false;
    json_array_foreach(json_object_get(saved, "slots"), i, item) {
        int64_t key = json_at(item, 0);
        int at = key == (int)key ? accumulator_slot(accumulator, (int)key) : -1;
        if (at < 0)
            return false;
        struct slot *slot = &accumulator->slots[at];
        slot->collected = json_at(item, 1);
        index = 2;
        if (!numbers_read(item, &index, slot->pending, n * sizeof(struct pending)) ||
            !read_tallies(item, &index, slot->totals, n, with_holes))
            return false;
    }
    return true;
}

static bool read_cursor(struct accumulator *accumulator, const json_t *saved, struct source *source)
{
    size_t index = (size_t)json_at(saved, 1);
    const struct part *part =
        index < accumulator->plan->n_parts ? &accumulator->plan->parts[index] : NULL;
    if (!source || !part || !part_covers(source->part, part))
        return false;
    size_t n = accumulator->plan->list.n;
    struct cpuset cpus = {0};
    for (size_t i = 2; i < json_array_size(saved); i++) {
        size_t row = (size_t)json_at(json_array_get(saved, i), 0);
        if (row >= source->n_rows || source->rows[row].closed ||
            json_array_size(json_array_get(saved, i)) != 1 + n * 3)
            return false;
        if (!source->follows_tasks)
            cpuset_add(&cpus, source->rows[row].cpu);
    }
    struct cursor *cursor;
    source->references++;
    if (accumulator_attach(accumulator, part, source, source->follows_tasks ? NULL : &cpus,
                           &cursor) < 0)
        return false;
    for (size_t i = 2; i < json_array_size(saved); i++) {
        const json_t *row = json_array_get(saved, i);
        numbers_read(row, &(size_t){1}, &cursor->positions[(size_t)json_at(row, 0) * n],
                     n * sizeof(struct reading));
    }
    accumulator_recall(accumulator, cursor);
    return true;
}

static int row_of_cell(const struct source *bpf_source, const json_t *saved, size_t n_events)
{
    for (size_t row = 0; json_array_size(saved) == 1 + n_events * 3 && row < bpf_source->n_rows;
         row++)
        if (bpf_source->rows[row].cell == json_at(saved, 0))
            return (int)row;
    return -1;
}

static bool read_bpf_source(struct watch *watch, const json_t *saved)
{
    struct accumulator *accumulator = &watch->accumulator;
    size_t part = (size_t)json_at(saved, 1), n = accumulator->plan->list.n;
    const json_t *about = json_array_get(saved, 2);
    struct counter_set *counter_set =
        part < CORE_PMUS_MAX ? watch->engine_ref.counter_sets[part] : NULL;
    AUTO_SCOPE struct scope *scope =
        counter_set
            ? scope_restore(&counter_set->scheduler->scopes, json_object_get(about, "scope"), true)
            : NULL;
    bool whole;
    struct source *bpf_source =
        scope && scope->kind == SCOPE_CGROUP ? bpf_source_new(counter_set, scope, 0, &whole) : NULL;
    for (size_t i = 3; bpf_source && i < json_array_size(saved); i++)
        if (row_of_cell(bpf_source, json_array_get(saved, i), n) < 0)
            source_unref(TAKE(bpf_source));
    struct cursor *cursor;
    if (!bpf_source || accumulator_attach(accumulator, &accumulator->plan->parts[part], bpf_source,
                                          &(struct cpuset){0}, &cursor) < 0)
        return false;
    bpf_source_of(bpf_source)->since_ns = json_get_u64(about, "since_ns");
    for (size_t i = 3; i < json_array_size(saved); i++) {
        const json_t *row = json_array_get(saved, i);
        numbers_read(row, &(size_t){1},
                     &cursor->positions[(size_t)row_of_cell(bpf_source, row, n) * n],
                     n * sizeof(struct reading));
    }
    return true;
}

/* A watch keeps its engine for as long as its counters last, whichever the daemon has now. */
static void read_sources(struct watch *watch, const json_t *saved, source_finder *find,
                         void *context)
{
    const json_t *counter_sets = json_object_get(saved, "banks"), *cursor;
    if (counter_sets && !engine_ref_restore(&watch->watches->scheduler->engine, &watch->engine_ref,
                                            watch->accumulator.plan, counter_sets))
        watch->interrupted = json_array_size(json_object_get(saved, "taps")) > 0;
    size_t i;
    json_array_foreach(json_object_get(saved, "taps"), i, cursor) {
        const char *name = json_string_value(json_array_get(cursor, 0)) ?: "";
        watch->interrupted |= json_is_object(json_array_get(cursor, 2))
                                  ? !read_bpf_source(watch, cursor)
                                  : !read_cursor(&watch->accumulator, cursor, find(name, context));
    }
    const struct cursor *kept;
    LIST_FOREACH(kept, &watch->accumulator.cursors, link)
        watch->engine_ref.taken |= kept->source->scope->kind == SCOPE_CGROUP;
    if (!watch->interrupted && engine_ref_is_live(&watch->engine_ref))
        watch->accumulator.since_ns = json_get_u64(saved, "since_ns");
    steps_restore(&watch->steps, watch->accumulator.plan->list.n, json_object_get(saved, "steps"));
    if (watch->interrupted)
        steps_forget_children(&watch->steps);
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
    struct plan_key key = {json_get_text(saved, "events"), mode,
                           watch_plan_reach(target, &options)};
    int r = plan_cache_build(&watches->scheduler->plan_cache, &key, json_get_text(saved, "sets"),
                             &cached_plan, error);
    if (r < 0)
        return r;
    struct user user = user_restore(json_object_get(saved, "user"));
    r = watch_new(watches, target, cached_plan, &options, &user, watch, error);
    cached_plan_unref(cached_plan);
    return r;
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
    if (!read_slots(&watch->accumulator, saved)) {
        watch_free(watch);
        return error_set(error, ERROR_FAILED, "its saved totals are damaged");
    }
    read_sources(watch, saved, find, context);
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
    audit_restore(watch, json_object_get(saved, "audit"));
    region_totals_restore(watch, json_object_get(saved, "regions"));
    watch->missed_cpu_ns = json_get_u64(saved, "missed_cpu_ns");
    watch->accumulator.flaws = flaws_restore(json_object_get(saved, "flaws"));
    read_unavailable(&watch->accumulator, json_object_get(saved, "unavailable"));
    watch->awaited = json_get_bool(saved, "held");
    watch->dormant = json_get_bool(saved, "dormant");
    if (has_changed_hands(watch, saved)) {
        watch_withdraw(watch);
        watch->interrupted = true;
    }
    const json_t *stacks = json_object_get(saved, "stacks");
    r = stacks ? stacks_restore(watch, stacks, error) : 0;
    if (r < 0) {
        watch_free(watch);
        return r;
    }
    *result = watch;
    return 0;
}
