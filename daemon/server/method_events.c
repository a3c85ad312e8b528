/* events.list: the names that the caller may use, and whether each counts on this machine. */
#include <fnmatch.h>
#include <stdio.h>

#include "daemon/server/methods.h"
#include "pmu/family.h"
#include "pmu/table_metrics.h"
#include "util/json_write.h"

#define PATTERN_MAX 255
#define CODES_MAX 1000 /* that one listing looks up */

/* The worker owns all of it but the request. */
struct event_listing {
    struct task task;
    struct request *request;
    const struct machine *machine;
    struct sets *sets; /* whose references are the loop's */
    enum event_mode mode;
    unsigned kinds; /* a bit for each that the caller may count */
    char pattern[PATTERN_MAX + 1];
    struct tables tables;
    const char *obstacle;        /* of the metric or group that is being added */
    size_t n_codes, n_unchecked; /* for find_failed() */
    struct buffer result;
};

static bool matches(const char *pattern, const struct catalog_entry *entry, const char *kind)
{
    if (*pattern == '@' && *entry->name != '@')
        return false;
    if (strpbrk(pattern, "*?["))
        return fnmatch(pattern, entry->name, FNM_CASEFOLD) == 0 ||
               fnmatch(pattern, skip_prefix(entry->name, METRIC_PREFIX) ?: entry->name,
                       FNM_CASEFOLD) == 0;
    return strcasestr(entry->name, pattern) || strcasestr(entry->alias ?: "", pattern) ||
           strcasestr(entry->description, pattern) || streq(kind, pattern);
}

/* A set is unavailable if it has nothing but software left of what it is for. */
static const char *try_out(const struct event_listing *listing, const char *name)
{
    CLEANUP(event_list_free) struct event_list list = {0};
    struct error error;
    const char *why = NULL;
    int r = event_list_parse(name, listing->mode, listing->sets, &list, &error);
    for (struct event *event = list.events; r == 0 && event < list.events + list.n; event++) {
        r = probe_event(listing->machine, event, &error);
        if (r == 0 && !event->unavailable && event->kind != EVENT_SOFTWARE)
            return NULL;
        why = why ?: event->unavailable;
    }
    return r < 0 ? "hpcd could not try it just now" : why;
}

/* Finding a code can take milliseconds, so a long listing leaves the later names unchecked. */
static const char *find_failed(struct event_listing *listing, const struct catalog_entry *entry)
{
    const struct failed_events *failed = listing->machine->failed;
    if (!failed || !(failed->kinds & (entry->generic ? ~0U : 1U << entry->kind)))
        return NULL;
    if (entry->kind == EVENT_TRACEPOINT) {
        struct event event = {.name = (char *)entry->name, .kind = EVENT_TRACEPOINT};
        return failed_events_has(failed, &event) ? FAILED_SELFTEST : NULL;
    }
    if (!entry->generic && listing->n_codes >= CODES_MAX) {
        listing->n_unchecked++;
        return NULL;
    }
    CLEANUP(event_list_free) struct event_list list = {0};
    struct error error;
    event_list_parse_with(&listing->tables, entry->name, listing->mode, listing->sets, &list,
                          &error);
    listing->n_codes += !entry->generic;
    for (size_t e = 0; e < list.n; e++)
        if (failed_events_has(failed, &list.events[e]))
            return list.n == 1 ? FAILED_SELFTEST : "an event in it failed this node's self-test";
    return NULL;
}

/* Only the generic names are tried: the others are listed because this machine has them. */
static const char *why_unavailable(struct event_listing *listing, const struct catalog_entry *entry)
{
    if (!listing->machine->counts)
        return "the kernel does not let hpcd count";
    if (skip_prefix(entry->name, METRIC_PREFIX))
        return listing->obstacle;
    if (entry->kind == EVENT_HARDWARE && !listing->machine->has_pmu)
        return NO_PMU;
    return find_failed(listing, entry) ?: entry->generic ? try_out(listing, entry->name) : NULL;
}

static void add_entry(struct event_listing *listing, const struct catalog_entry *entry,
                      const char *kind)
{
    if (!(listing->kinds & 1U << entry->kind) || !matches(listing->pattern, entry, kind))
        return;
    json_t *item =
        json_pack("{s:o, s:s*, s:s, s:o, s:s*}", "name", json_text(entry->name), "alias",
                  entry->alias, "kind", kind, "description", json_text(entry->description),
                  "unavailable", why_unavailable(listing, entry));
    json_write_value(&listing->result, NULL, item);
}

static void add_event(const struct catalog_entry *entry, void *context)
{
    add_entry(context, entry, event_kind_name(entry->kind));
}

static void add_metric(struct event_listing *listing, const char *name, const char *description,
                       const char *kind)
{
    AUTO_BUFFER struct buffer spelling = {0};
    buffer_printf(&spelling, METRIC_PREFIX "%s", name);
    add_entry(listing,
              &(struct catalog_entry){.name = buffer_text(&spelling),
                                      .description = description,
                                      .kind = EVENT_HARDWARE},
              kind);
}

static const char *obstacle_of(const struct event *event, void *context)
{
    const struct machine *machine = ((const struct event_listing *)context)->machine;
    if (failed_events_has(machine->failed, event))
        return "an event in it failed this node's self-test";
    if (machine->has_pmu || event->time)
        return NULL;
    return event->kind == EVENT_HARDWARE ? NO_PMU : event->unavailable;
}

/* Their events are looked up only where many may be lacking, and are never opened. A group is
 * unavailable if none of its metrics counts. Tables that cannot be read have none. */
static void add_metrics(struct event_listing *listing)
{
    const struct machine *machine = listing->machine;
    struct tables *tables = &listing->tables;
    json_auto_t *entries = NULL, *obstacles = NULL;
    struct error ignored;
    if (table_metrics_read(tables, &entries, &ignored) < 0)
        return;
    if (!machine->has_pmu || (machine->failed && machine->failed->n > 0))
        obstacles = table_metrics_obstacles(tables, entries, listing->mode, listing->sets,
                                            obstacle_of, listing);
    json_auto_t *groups = table_metric_groups(entries), *about = tables_metric_groups(tables);
    const char *name;
    json_t *members, *entry;
    size_t i;
    json_object_foreach(groups, name, members) {
        AUTO_BUFFER struct buffer text = {0};
        const char *obstacle = NULL;
        bool counts = false;
        json_array_foreach(members, i, entry) {
            struct metric_key key = table_metric_key(entry);
            buffer_printf(&text, "%s%s", i > 0 ? ", " : "", key.text);
            obstacle = obstacle ?: json_get_string(obstacles, key.text);
            counts |= !json_object_get(obstacles, key.text);
        }
        listing->obstacle = counts ? NULL : obstacle;
        if (*json_get_text(about, name))
            buffer_printf(&text, " (%s)", json_get_text(about, name));
        add_metric(listing, name, buffer_text(&text), "group");
    }
    json_object_foreach(entries, name, entry) {
        struct metric_key key = table_metric_key(entry);
        listing->obstacle = json_get_string(obstacles, key.text);
        add_metric(listing, key.text, json_get_text(entry, "BriefDescription"), "metric");
    }
}

/* What a set or an extra name counts is found by trying it, as with a generic name. */
static void add_sets(struct event_listing *listing, bool names)
{
    for (size_t i = 0; i < listing->sets->n; i++) {
        const struct event_set *set = &listing->sets->items[i];
        char name[SET_LABEL_MAX + 2];
        snprintf(name, sizeof(name), "%s%s", names ? "" : "@", set->name);
        if (set->is_name == names)
            add_entry(listing,
                      &(struct catalog_entry){name, NULL, set->description ?: "",
                                              names ? EVENT_HARDWARE : EVENT_SOFTWARE, true},
                      names ? event_kind_name(EVENT_HARDWARE) : "set");
    }
}

static void listing_run(struct task *task)
{
    struct event_listing *listing = CONTAINER_OF(task, struct event_listing, task);
    json_write_open(&listing->result, NULL, '{');
    json_write_open(&listing->result, "events", '[');
    add_sets(listing, false);
    catalog_walk(add_event, listing);
    add_sets(listing, true);
    add_metrics(listing);
    json_write_close(&listing->result, ']');
    if (listing->n_unchecked > 0)
        json_write_u64(&listing->result, "unchecked", listing->n_unchecked);
    json_write_close(&listing->result, '}');
}

static void listing_done(struct task *task)
{
    struct event_listing *listing = CONTAINER_OF(task, struct event_listing, task);
    request_reply_encoded(listing->request, &listing->result);
    buffer_free(&listing->result);
    tables_free(&listing->tables);
    sets_unref(listing->sets);
    free(listing);
}

int method_events_list(struct request *request, const json_t *params, struct error *error)
{
    struct daemon *daemon = request->daemon;
    const char *pattern = json_get_text(params, "pattern");
    if (strlen(pattern) > PATTERN_MAX)
        return error_set(error, ERROR_PARAMS, "a pattern may be %d bytes long", PATTERN_MAX);
    struct event_listing *listing = malloc(sizeof(*listing));
    *listing = (struct event_listing){
        .task = {.run = listing_run, .done = listing_done},
        .request = request,
        .machine = &daemon->scheduler.plan_cache.machine,
        .sets = sets_ref(daemon->config->sets),
        .mode = request->user.admin ? daemon_mode(daemon) : MODE_USER,
        .kinds = request->user.admin ? ~0U : daemon->config->user_events,
    };
    memcpy(listing->pattern, pattern, strlen(pattern) + 1);
    /* Nothing waits for a listing as a job's start waits for the admins' worker. */
    worker_submit_for(daemon->scheduler.user_worker, &listing->task, request->user.uid);
    return 0;
}
