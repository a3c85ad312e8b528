#include "client/selftest/judge.h"

#include <math.h>

#include "pmu/failed.h"
#include "util/clock.h"

/* A failure takes an event out of use, so it must happen this many times running. */
#define ATTEMPTS 3
/* An estimate gets a wider range, and from its second attempt enough time for many slices. */
#define ESTIMATE_SLACK 0.15
#define ESTIMATE_NS (500 * NS_PER_MS)
#define COVERAGE_MIN 0.1
#define ROUGH_FACTOR 10

struct subject {
    struct label name;
    enum {
        SUBJECT_EVENT,
        SUBJECT_RATE,
        SUBJECT_RATIO,
    } kind;
    json_t *inputs; /* its events, as the daemon would encode them */
    bool failed_before;
};

static void subject_free(struct subject *subject)
{
    json_decref(subject->inputs);
}

static json_t *result_new(const struct check *check, const char *verdict, const char *reason)
{
    return json_pack("{s:s, s:s, s:o*, s:s, s:s}", "check", check->name.text, "verdict", verdict,
                     "reason", reason ? json_text(reason) : NULL, "kernel", check->kernel->name,
                     "events", check->events);
}

json_t *judge_skip(const struct check *check, const char *reason)
{
    return result_new(check, SKIPPED, reason);
}

static int add_input(struct subject *subject, const json_t *event, bool admin, struct error *error)
{
    const char *why = json_get_string(event, "denied")
                          ? "hpcd lets only admins count that; use sudo"
                          : json_get_string(event, "unavailable");
    bool failed = why && streq(why, FAILED_SELFTEST);
    if (why && !(failed && admin))
        return error_set(error, ERROR_UNAVAILABLE, "%s", why);
    subject->failed_before |= failed;
    json_t *input = json_pack("{s:s, s:s}", "event", json_get_text(event, "name"), "kind",
                              json_get_text(event, "kind"));
    json_object_update(input, json_array_get(json_object_get(event, "encodings"), 0));
    json_object_del(input, "cpus");
    json_array_append_new(subject->inputs, input);
    return 0;
}

static int find_subject(const struct check *check, struct client *daemon, bool admin,
                        struct subject *subject, struct error *error)
{
    json_auto_t *params = json_pack("{s:s, s:s, s:s}", "events", check->events, "mode", "user",
                                    "target", target_kind(check->target));
    json_auto_t *plan = NULL;
    int r = client_call(daemon, "events.explain", params, &plan, error);
    if (r < 0)
        return r;
    const json_t *events = json_object_get(plan, "events");
    for (const char *names = check->subject ?: check->events; *names; names += *names == '|') {
        subject->name = label_printf("%.*s", (int)strcspn(names, "|"), names);
        names += strlen(subject->name.text);
        const json_t *event = json_find(events, "name", subject->name.text), *input;
        if (event)
            return add_input(subject, event, admin, error);
        const json_t *metric =
            json_find(json_object_get(plan, "formulas"), "name", subject->name.text);
        if (!metric)
            continue;
        subject->kind = strstr(json_get_text(metric, "unit"), "/s") ? SUBJECT_RATE : SUBJECT_RATIO;
        size_t i;
        json_array_foreach(json_object_get(metric, "inputs"), i, input)
            r = r
                    ?: add_input(subject, json_find(events, "name", json_string_value(input) ?: ""),
                                 admin, error);
        return r;
    }
    /* A set that this CPU lacks is one unavailable event. */
    const char *why = json_get_string(json_array_get(events, 0), "unavailable");
    return error_set(error, ERROR_UNAVAILABLE, "%s",
                     why ?: "this CPU's set has no such event or metric");
}

/* Notes each input's count, and returns the least coverage; or -1 if a count is unknown. */
static double note_counts(struct subject *subject, const json_t *summary)
{
    double least = 1;
    size_t i;
    json_t *input;
    json_array_foreach(subject->inputs, i, input) {
        const char *name = json_get_text(input, "event");
        json_t *count = json_object_get(json_object_get(summary, "totals"), name);
        const json_t *coverage = json_object_get(json_object_get(summary, "coverage"), name);
        json_object_set(input, "count", count ?: json_null());
        double own = !json_is_integer(count) ? -1 : coverage ? json_number_value(coverage) : 1;
        least = MIN(least, own);
    }
    return least;
}

/* NAN for a metric that is null. */
static double value_of(const struct subject *subject, const json_t *summary)
{
    const char *name = subject->name.text;
    if (subject->kind == SUBJECT_EVENT) {
        const json_t *event = json_find(json_object_get(summary, "events"), "name", name);
        return (double)json_get_u64(json_object_get(summary, "totals"), name) *
               json_number_value(json_object_get(event, "scale"));
    }
    const json_t *metric = json_object_get(json_object_get(summary, "metrics"), name);
    double seconds = (double)json_get_u64(summary, "elapsed_ns") / 1e9;
    return !json_is_number(metric)         ? NAN
           : subject->kind == SUBJECT_RATE ? json_number_value(metric) * seconds
                                           : json_number_value(metric);
}

static struct range range_of(const struct check *check, const struct subject *subject,
                             const struct trial *trial, bool estimate)
{
    double work = subject->kind == SUBJECT_RATIO ? 1 : (double)trial->turns * check->kernel->work;
    double least = check->gauge ? trial->inner : work, most = check->gauge ? trial->outer : work;
    double slack = estimate ? ESTIMATE_SLACK : 0;
    return (struct range){check->range.expected * least, check->range.low * least * (1 - slack),
                          check->range.high * most * (1 + slack)};
}

/* Why the summary can prove nothing, or NULL. */
static const char *find_flaw(const struct check *check, const struct trial *trial, double coverage,
                             struct buffer *text)
{
    const json_t *flaws = json_object_get(trial->summary, "incomplete");
    if (coverage < 0 || (flaws && !(check->flags & OF_SLICING))) {
        buffer_printf(text, "hpcd says that the count is incomplete: %s",
                      json_string_value(json_array_get(flaws, 0)) ?: "unknown");
        return buffer_text(text);
    }
    if (check->gauge && !(trial->inner > 0 && trial->outer >= trial->inner))
        return "the figure to compare with stood still or wrapped round";
    return coverage < COVERAGE_MIN ? "the event hardly got a counter" : NULL;
}

static json_t *number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *judge_trial(const struct check *check, struct subject *subject,
                           const struct trial *trial, bool busy)
{
    const char *engine = target_engine(check->target);
    if (engine && !streq(json_get_text(trial->summary, "engine"), engine))
        return judge_skip(check, "hpcd counted it on its other engine");
    double coverage = note_counts(subject, trial->summary);
    bool estimate = coverage < 1;
    if (check->flags & OF_SLICING && !estimate)
        return judge_skip(check, "all its events fit the budget at once");
    AUTO_BUFFER struct buffer text = {0};
    const char *why = find_flaw(check, trial, coverage, &text);
    if (why)
        return result_new(check, INCONCLUSIVE, why);

    double value = value_of(subject, trial->summary);
    struct range range = range_of(check, subject, trial, estimate);
    bool dead = isnan(value) || (value == 0 && subject->kind != SUBJECT_RATIO);
    bool may_be_load =
        estimate || check->flags & LOAD_SKEWS || (check->flags & LOAD_ADDS && value > range.high);
    bool may_be_sound = check->flags & ROUGH && value >= range.low / ROUGH_FACTOR &&
                        value <= range.high * ROUGH_FACTOR;
    json_t *result = value >= range.low && value <= range.high ? result_new(check, PASS, NULL)
                     : dead                ? result_new(check, FAIL, "an event counted nothing")
                     : busy && may_be_load ? result_new(check, INCONCLUSIVE, "the node is busy")
                     : may_be_sound        ? result_new(check, INCONCLUSIVE, "CPUs differ in this")
                                           : result_new(check, FAIL, NULL);
    json_object_update_new(
        result,
        json_pack("{s:s, s:o, s:o, s:o, s:o, s:o, s:f, s:o}", "subject", subject->name.text,
                  "turns", json_u64(trial->turns), "expected", number(range.expected), "low",
                  number(range.low), "high", number(range.high), "measured", number(value),
                  "coverage", coverage, "inputs",
                  check->flags & OF_SLICING ? json_array() : json_deep_copy(subject->inputs)));
    return result;
}

static int check_kernel(const struct kernel *kernel, const struct node *node, struct error *error)
{
    if (!kernel->portable && !loops.plain)
        return error_set(error, ERROR_UNAVAILABLE, "its kernel is for x86-64 and aarch64 only");
    if (kernel->moves && cpuset_count(&node->cpus) < 2)
        return error_set(error, ERROR_UNAVAILABLE, "it takes two CPUs");
    return 0;
}

json_t *judge_check(const struct check *check, const struct node *node, struct client *daemon,
                    bool admin)
{
    struct error error;
    CLEANUP(subject_free) struct subject subject = {.inputs = json_array()};
    if (find_subject(check, daemon, admin, &subject, &error) < 0 ||
        check_kernel(check->kernel, node, &error) < 0)
        return judge_skip(check, error.text);

    json_auto_t *result = NULL;
    uint64_t turns = check->kernel->turns ?: cpuset_count(&node->cpus);
    bool doubted = false;
    for (int attempt = 1; attempt <= ATTEMPTS; attempt++) {
        CLEANUP(trial_free) struct trial trial = {turns, .retest = subject.failed_before};
        struct load load = load_now();
        if (trial_run(&trial, check, node, daemon, &error) < 0)
            return result_new(check, attempt == 1 ? SKIPPED : INCONCLUSIVE, error.text);
        json_auto_t *latest = judge_trial(check, &subject, &trial, load_was_busy(load));
        /* An attempt that proved nothing is not outweighed by later ones that fail. */
        if (!doubted || !verdict_is(latest, FAIL)) {
            json_decref(result);
            result = TAKE(latest);
        }
        json_object_set_new(result, "attempts", json_integer(attempt));
        if (verdict_is(result, PASS) || verdict_is(result, SKIPPED))
            break;
        doubted = verdict_is(result, INCONCLUSIVE);
        if (json_object_get(trial.summary, "coverage"))
            turns *= 1 + ESTIMATE_NS / MAX(json_get_u64(trial.summary, "elapsed_ns"), NS_PER_MS);
    }
    return TAKE(result);
}
