#include "daemon/jobs/checkpoint.h"

/* Arrays of numbers are written by hand: a job on a large node has thousands. */
static void add_numbers(struct buffer *out, const void *words, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, (const char *)words + at, sizeof(word));
        buffer_add_text(out, ",");
        buffer_add_u64(out, word & INT64_MAX);
    }
}

static bool read_numbers(const json_t *array, size_t *index, void *words, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof(uint64_t))
        memcpy((char *)words + at, &(uint64_t){(uint64_t)json_at(array, (*index)++)},
               sizeof(uint64_t));
    return *index <= json_array_size(array);
}

/* Format 1 had no holes. */
static bool read_tallies(const json_t *array, size_t *index, struct tally *tallies, size_t n,
                         bool with_holes)
{
    size_t size = with_holes ? sizeof(*tallies) : offsetof(struct tally, holes);
    bool whole = true;
    for (size_t e = 0; e < n; e++)
        whole = read_numbers(array, index, &tallies[e], size);
    return whole;
}

/* The format is these structs' fields, in order. */
_Static_assert(sizeof(struct tally) == 5 * sizeof(uint64_t) &&
                   sizeof(struct pending) == 4 * sizeof(uint64_t) &&
                   sizeof(struct reading) == 3 * sizeof(uint64_t),
               "a change here needs a new STATE_FORMAT");

static void write_ledger(const struct ledger *ledger, struct buffer *out)
{
    size_t n = ledger->plan->list.n;
    buffer_printf(out, ",\"totals\":[%zu", n);
    add_numbers(out, ledger->totals, n * sizeof(struct tally));
    buffer_add_text(out, "],\"slots\":[");
    for (const struct slot *slot = ledger->slots; slot < ledger->slots + ledger->n_slots; slot++) {
        buffer_printf(out, "%s[%d,%d", slot > ledger->slots ? "," : "", slot->key, slot->collected);
        add_numbers(out, slot->pending, n * sizeof(struct pending));
        add_numbers(out, slot->totals, n * sizeof(struct tally));
        buffer_add_text(out, "]");
    }
    buffer_add_text(out, "],\"taps\":[");
    const struct tap *tap;
    LIST_FOREACH(tap, &ledger->taps, link) {
        buffer_printf(out, "%s[\"%s\",%td", tap == LIST_FIRST(&ledger->taps) ? "" : ",",
                      tap->source->name.text, tap->part - ledger->plan->parts);
        for (size_t row = 0; row < tap->source->n_rows; row++) {
            if (tap->slots[row] < 0)
                continue;
            buffer_add_text(out, ",[");
            buffer_add_u64(out, row);
            add_numbers(out, &tap->cursors[row * n], n * sizeof(struct reading));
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

void checkpoint_write(const struct watch *watch, struct buffer *out)
{
    const struct watch_options *options = &watch->options;
    const struct record_place *place = &watch->stream.place;
    buffer_printf(out,
                  "{\"type\":\"watch\",\"watch\":\"%s\",\"seq\":%ju,\"time_us\":%ju,"
                  "\"elapsed_ns\":%ju,\"read_ns\":%ju,\"start_us\":%ju,\"ticks\":%ju,"
                  "\"cost_ns\":%ju,\"missed_cpu_ns\":%ju,\"interval_ns\":%ju,\"samples\":%ju",
                  watch->stream.identity.watch, (uintmax_t)place->seq, (uintmax_t)place->time_us,
                  (uintmax_t)place->span_ns, (uintmax_t)watch->read_ns, (uintmax_t)watch->start_us,
                  (uintmax_t)watch->ticks, (uintmax_t)watch->ticket.cost_ns,
                  (uintmax_t)watch->missed_cpu_ns, (uintmax_t)options->interval_ns,
                  (uintmax_t)options->samples);
    const struct binding *binding = watch->outlives_scopes ? NULL : LIST_FIRST(&watch->bindings);
    json_auto_t *state = json_pack(
        "{s:O, s:o*, s:o, s:s, s:o, s:b, s:o*, s:s, s:o, s:b, s:b, s:b}", "target", watch->target,
        "scope", binding ? scope_save(binding->spec.scope) : NULL, "events",
        json_text(watch->recipe->key.text), "mode", event_mode_name(watch->recipe->key.mode),
        "user", user_save(&watch->user), "per_cpu", options->per_cpu, "cpus",
        options->cpus ? json_cpuset(options->cpus) : NULL, "continues", watch->continues, "flaws",
        flaws_describe(watch->ledger.flaws), "logged", watch->log != NULL, "held", is_held(watch),
        "dormant", watch->dormant);
    if (*recipe_definitions(watch->recipe))
        json_object_set_new(state, "sets", json_text(recipe_definitions(watch->recipe)));
    if (options->per_socket)
        json_object_set(state, "per_socket", json_true());
    if (state && watch->hooks && watch->hooks->save)
        watch->hooks->save(watch, state);
    json_add_members(out, state);
    write_ledger(&watch->ledger, out);
    buffer_add_text(out, "}\n");
}

static bool read_slots(struct ledger *ledger, const json_t *saved)
{
    const json_t *totals = json_object_get(saved, "totals"), *item;
    size_t n = ledger->plan->list.n, index = 1, i;
    bool with_holes = json_array_size(totals) > 1 + 4 * n;
    if ((size_t)json_at(totals, 0) != n ||
        !read_tallies(totals, &index, ledger->totals, n, with_holes))
        return false;
    json_array_foreach(json_object_get(saved, "slots"), i, item) {
        int64_t key = json_at(item, 0);
        int at = key == (int)key ? ledger_slot(ledger, (int)key) : -1;
        if (at < 0)
            return false;
        struct slot *slot = &ledger->slots[at];
        slot->collected = json_at(item, 1);
        index = 2;
        if (!read_numbers(item, &index, slot->pending, n * sizeof(struct pending)) ||
            !read_tallies(item, &index, slot->totals, n, with_holes))
            return false;
    }
    return true;
}

static bool read_tap(struct ledger *ledger, const json_t *saved, struct source *source)
{
    size_t index = (size_t)json_at(saved, 1);
    const struct part *part = index < ledger->plan->n_parts ? &ledger->plan->parts[index] : NULL;
    if (!source || !part || !part_covers(source->part, part))
        return false;
    size_t n = ledger->plan->list.n;
    struct cpuset cpus = {0};
    for (size_t i = 2; i < json_array_size(saved); i++) {
        size_t row = (size_t)json_at(json_array_get(saved, i), 0);
        if (row >= source->n_rows || source->rows[row].closed ||
            json_array_size(json_array_get(saved, i)) != 1 + n * 3)
            return false;
        if (!source->follows_tasks)
            cpuset_add(&cpus, source->rows[row].cpu);
    }
    struct tap *tap;
    source->references++;
    if (ledger_attach(ledger, part, source, source->follows_tasks ? NULL : &cpus, &tap) < 0)
        return false;
    for (size_t i = 2; i < json_array_size(saved); i++) {
        const json_t *row = json_array_get(saved, i);
        read_numbers(row, &(size_t){1}, &tap->cursors[(size_t)json_at(row, 0) * n],
                     n * sizeof(struct reading));
    }
    ledger_recall(ledger, tap);
    return true;
}

static int create(struct watches *watches, const json_t *saved, struct watch **watch,
                  struct error *error)
{
    struct cpuset cpus;
    struct watch_options options = {
        .interval_ns = json_get_u64(saved, "interval_ns"),
        .samples = json_get_u64(saved, "samples"),
        .per_cpu = json_get_bool(saved, "per_cpu"),
        .per_socket = json_get_bool(saved, "per_socket"),
        .cpus = json_get_string(saved, "cpus") ? &cpus : NULL,
    };
    enum event_mode mode;
    json_t *target = json_object_get(saved, "target");
    bool of_job = json_object_get(saved, "job") || json_object_get(saved, "follows");
    if (strlen(json_get_text(saved, "watch")) != WATCH_ID_LENGTH || json_object_size(target) == 0 ||
        of_job != (json_get_string(target, "job") != NULL) ||
        event_mode_parse(json_get_text(saved, "mode"), &mode) < 0 ||
        cpuset_parse(json_get_text(saved, "cpus"), &cpus) < 0)
        return error_set(error, ERROR_FAILED, "its saved state is damaged");

    struct recipe *recipe;
    struct recipe_key key = {json_get_text(saved, "events"), mode, watch_reach(target)};
    int r = recipes_build(&watches->scheduler->recipes, &key, json_get_text(saved, "sets"), &recipe,
                          error);
    if (r < 0)
        return r;
    struct user user = user_restore(json_object_get(saved, "user"));
    r = watch_new(watches, target, recipe, &options, &user, watch, error);
    recipe_unref(recipe);
    return r;
}

int checkpoint_read(struct watches *watches, const json_t *saved, source_finder *find,
                    void *context, struct watch **result, struct error *error)
{
    struct watch *watch;
    int r = create(watches, saved, &watch, error);
    if (r < 0)
        return r;
    if (!read_slots(&watch->ledger, saved)) {
        watch_free(watch);
        return error_set(error, ERROR_FAILED, "its saved totals are damaged");
    }
    size_t i;
    const json_t *tap;
    json_array_foreach(json_object_get(saved, "taps"), i, tap) {
        struct source *source = find(json_string_value(json_array_get(tap, 0)) ?: "", context);
        watch->interrupted |= !read_tap(&watch->ledger, tap, source);
    }

    memcpy(watch->stream.identity.watch, json_get_text(saved, "watch"), WATCH_ID_LENGTH);
    memccpy(watch->continues, json_get_text(saved, "continues"), '\0', WATCH_ID_LENGTH);
    watch->stream.begun = true;
    watch->stream.place =
        (struct record_place){json_get_u64(saved, "seq"), json_get_u64(saved, "time_us"),
                              json_get_u64(saved, "elapsed_ns"), NULL};
    watch->read_ns = json_get_u64(saved, "read_ns");
    watch->start_us = json_get_u64(saved, "start_us");
    watch->ticks = json_get_u64(saved, "ticks");
    watch->ticket.cost_ns = json_get_u64(saved, "cost_ns");
    watch->missed_cpu_ns = json_get_u64(saved, "missed_cpu_ns");
    watch->ledger.flaws = flaws_restore(json_object_get(saved, "flaws"));
    watch->awaited = json_get_bool(saved, "held");
    watch->dormant = json_get_bool(saved, "dormant");
    *result = watch;
    return 0;
}
