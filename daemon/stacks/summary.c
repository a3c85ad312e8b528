/* Stacks as an attachment: what headers, summaries and the saved state say of them. */
#include <fcntl.h>

#include "daemon/base/numbers.h"
#include "daemon/stacks/stacks_private.h"
#include "record/stack_copy.h"
#include "util/file.h"
#include "util/json_write.h"
#include "util/text.h"

/* Kernel addresses mean something only until the next boot. */
static json_t *boot_id(void)
{
    AUTO_BUFFER struct buffer id = {0};
    if (file_read(AT_FDCWD, BOOT_ID_PATH, 64, &id) < 0)
        return NULL;
    return json_text(text_trim((char *)buffer_text(&id)));
}

static json_t *describe_copy(const struct sampling *sampling)
{
    return sampling->copy_size > 0 ? json_u64(sampling->copy_size) : NULL;
}

static void describe(const struct watch *watch, struct buffer *out)
{
    const struct sampling *sampling = &stacks_of(watch)->sampling;
    const struct event_list *list = sampling_events(sampling);
    json_t *events = json_array(), *modes = json_array();
    bool kernel = false;
    for (size_t e = 0; e < list->n; e++) {
        enum event_mode mode = sampling_mode(sampling, &list->events[e]);
        json_array_append_new(events, json_text(list->events[e].name));
        json_array_append_new(modes, json_string(event_mode_name(mode)));
        kernel |= sampling->user.admin && mode & MODE_KERNEL;
    }
    json_write_value(out, "stacks",
                     json_pack("{s:o, s:o, s:o, s:o*, s:o*}", "events", events,
                               sampling->rate ? "rate" : "period",
                               json_u64(sampling->rate ?: sampling->period), "modes", modes, "boot",
                               kernel ? boot_id() : NULL, "copy_bytes", describe_copy(sampling)));
}

static json_t *describe_totals(const struct stacks *stacks)
{
    json_t *gaps = stacks->lapses ? bits_describe(lapse_names, stacks->lapses) : NULL;
    return json_pack("{s:o, s:o, s:o*}", "samples", json_u64(stacks->samples), "lost",
                     json_u64(stacks->lost), "gaps", gaps);
}

static void conclude(const struct watch *watch, struct buffer *out)
{
    json_write_value(out, "stacks", describe_totals(stacks_of(watch)));
}

static void save(const struct watch *watch, struct buffer *out)
{
    const struct stacks *stacks = stacks_of(watch);
    const struct sampling *sampling = &stacks->sampling;
    json_t *saved = json_pack("{s:o, s:s, s:o, s:o, s:o, s:o, s:o, s:o*}", "events",
                              json_text(sampling->cached_plan->key.text), "mode",
                              event_mode_name(sampling->cached_plan->key.mode), "sets",
                              json_text(cached_plan_definitions(sampling->cached_plan)), "rate",
                              json_u64(sampling->rate), "period", json_u64(sampling->period),
                              "told_ns", json_u64(stacks->told_ns), "totals",
                              describe_totals(stacks), "copy_bytes", describe_copy(sampling));
    json_write_value(out, "stacks", saved);
}

/* Blocks. Sampling starts again once the watch has its target and its reader back. */
static int restore(struct watch *watch, const json_t *saved, struct error *error)
{
    struct sampling sampling = {
        .rate = json_get_u64(saved, "rate"),
        .period = json_get_u64(saved, "period"),
        .user = watch->user,
        .copy_size = json_get_u64(saved, "copy_bytes") > 0 ? STACK_COPY_MAX : 0,
    };
    json_auto_t *target = watch_get_target(watch);
    struct plan_key key = {json_get_text(saved, "events"), MODE_USER, watch_reach(target), false};
    if (event_mode_parse(json_get_text(saved, "mode"), &key.mode) < 0 ||
        !sampling.rate == !sampling.period)
        return error_set(error, ERROR_FAILED, "its saved stacks are damaged");
    int r = plan_cache_build(&watch->watches->scheduler->plan_cache, &key,
                             json_get_text(saved, "sets"), &sampling.cached_plan, error);
    if (r < 0)
        return r;
    struct stacks *stacks = NULL;
    r = sampling_events(&sampling)->n > STACK_EVENTS_MAX
            ? error_set(error, ERROR_FAILED, "its saved stacks are damaged")
            : stacks_new(watch->watches, &sampling, watch->options.cpus, &stacks, error);
    cached_plan_unref(sampling.cached_plan);
    if (r < 0)
        return r;
    stacks_attach(stacks, watch);
    const json_t *totals = json_object_get(saved, "totals");
    stacks->samples = json_get_u64(totals, "samples");
    stacks->lost = json_get_u64(totals, "lost");
    stacks->lapses =
        bits_restore(lapse_names, json_object_get(totals, "gaps"), 0) | 1U << LAPSE_RESTART;
    stacks->absence = LAPSE_RESTART;
    stacks->absent_ns = stacks->told_ns = json_get_u64(saved, "told_ns") ?: watch->read_ns;
    return 0;
}

static bool replay(struct watch *watch, const json_t *record)
{
    struct stacks *stacks = stacks_of(watch);
    const char *type = json_get_text(record, "type");
    bool ours = streq(type, "gap") && json_get_bool(record, "stacks");
    if (!ours && !json_object_get(record, "tid") && !streq(type, "map"))
        return false;
    if (!stacks || streq(type, "sample") || (streq(type, "gap") && !ours))
        return false;
    stacks->samples += streq(type, "stack");
    stacks->lost += json_get_u64(record, "lost");
    for (enum lapse lapse = 0; lapse < LAPSES; lapse++)
        if (streq(json_get_text(record, "reason"), lapse_names[lapse]))
            stacks->lapses |= 1U << lapse;
    uint64_t age_ns = wall_ns() - MIN(json_get_u64(record, "time_us") * NS_PER_US, wall_ns());
    uint64_t now = monotonic_ns();
    stacks->absent_ns = MAX(stacks->absent_ns, now - MIN(age_ns, now));
    return true;
}

static void renew(struct watch *watch)
{
    struct stacks *stacks = stacks_of(watch);
    stacks->samples = stacks->lost = stacks->lapses = 0;
}

static void release(struct watch *watch)
{
    stacks_free(stacks_of(watch));
}

const struct attachment_type attachment_stacks = {
    .key = "stacks",
    .restore = restore,
    .replay = replay,
    .renew = renew,
    .describe = describe,
    .conclude = conclude,
    .save = save,
    .finish = stacks_finish,
    .suspend = stacks_finish,
    .free = release,
    .record_ns = 100,
};
