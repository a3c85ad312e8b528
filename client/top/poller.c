#include "client/top/poller.h"

#include <stdio.h>

#include "proto/rpc.h"
#include "util/clock.h"

/* Rounds are spaced so that they take at most one part in this many of the daemon's time. */
#define SPACING 50
/* About what it takes the daemon to read one from /proc. */
#define PROCESS_COST_NS (50 * NS_PER_US)
#define RETRY_NS (250 * NS_PER_MS)
#define FIRST_RATES_NS (300 * NS_PER_MS)
#define SILENCE_NS (3 * NS_PER_S)
#define CPU_EVENTS "context-switches,cpu-migrations,page-faults"

static void mark_stale(struct poller *poller)
{
    top_rows_mark_stale(&poller->jobs);
    top_rows_mark_stale(&poller->cpus.rows);
    json_decref(TAKE(poller->last_summary));
    json_decref(TAKE(poller->processes));
    poller->summary_stale = true;
}

static void lose(struct poller *poller, const struct error *error)
{
    poller->outage = *error;
    mark_stale(poller);
    client_close(&poller->client);
    poller->asked = ASKED_NOTHING;
    poller->in_round = false;
    poller->due_ns = monotonic_ns() + RETRY_NS;
    if (poller->cpu_watch) {
        free(poller->orphan);
        poller->orphan = TAKE(poller->cpu_watch);
    }
}

/* Takes the parameters. */
static void ask(struct poller *poller, int what, const char *method, json_t *params)
{
    json_auto_t *taken = params;
    struct error error;
    poller->asked = what;
    poller->asked_ns = monotonic_ns();
    /* A daemon that turns a connection away says why before it closes it. */
    int r = client_send(&poller->client, method, taken, &error);
    if (r < 0 && r != -ECONNRESET)
        lose(poller, &error);
}

static int connect_again(struct poller *poller, struct error *error)
{
    int r = client_connect(&poller->client, poller->path, error);
    if (r == 0)
        ask(poller, ASKED_STATUS, "status", json_object());
    return r;
}

int poller_start(struct poller *poller, uint64_t timeout_ns, struct error *error)
{
    /* This bounds only connecting and sending, which wait if the daemon stands still. */
    client_init(&poller->client, MIN(timeout_ns, RETRY_NS));
    poller->period_ns = poller->interval_ns;
    poller->gathered = json_array();
    return connect_again(poller, error);
}

void poller_free(struct poller *poller)
{
    client_close(&poller->client);
    poller_choose(poller, NULL);
    top_rows_free(&poller->jobs);
    top_cpus_free(&poller->cpus);
    json_decref(poller->status);
    json_decref(poller->gathered);
    free(poller->cpu_watch);
    free(poller->orphan);
}

void poller_choose(struct poller *poller, const char *job)
{
    free(poller->chosen);
    poller->chosen = job ? strdup(job) : NULL;
    poller->choice_is_new = poller->chosen;
    json_decref(TAKE(poller->summary));
    json_decref(TAKE(poller->last_summary));
    json_decref(TAKE(poller->processes));
    *poller->no_summary.text = '\0';
}

static void ask_for_counts(struct poller *poller)
{
    const json_t *last = json_array_get(poller->gathered, json_array_size(poller->gathered) - 1);
    ask(poller, ASKED_COUNTS, "job.counts",
        json_pack("{s:s*}", "after", json_get_string(last, "job")));
}

static void ask_for_summary(struct poller *poller)
{
    poller->choice_is_new = false;
    ask(poller, ASKED_SHOW, "job.show", json_pack("{s:s}", "job", poller->chosen));
}

static void ask_for_cpus(struct poller *poller)
{
    json_t *events = json_pack("[s]", CPU_EVENTS);
    json_array_extend(events, (json_t *)poller->cpu_events);
    ask(poller, ASKED_CPUS, "watch.start",
        json_pack("{s:b, s:b, s:o, s:o}", "system", true, "per_cpu", true, "interval_ns",
                  json_u64(poller->interval_ns), "events", events));
}

/* A little after the daemon's ticks, which are aligned, so that each round finds one of the CPUs'.
 */
static void end_round(struct poller *poller)
{
    uint64_t interval = poller->interval_ns;
    uint64_t intervals = MAX((poller->cost_ns * SPACING + interval - 1) / interval, 1);
    uint64_t wait = interval - (wall_ns() - MIN(interval / 10, 50 * NS_PER_MS)) % interval;
    wait += (intervals - 1) * interval + (wait < interval / 2 ? interval : 0);
    if (poller->rounds++ == 0 && poller->hurries)
        wait = MIN(wait, MAX(FIRST_RATES_NS, poller->cost_ns * SPACING));
    poller->period_ns = intervals * interval;
    poller->due_ns = monotonic_ns() + wait;
    poller->in_round = false;
    top_cpus_update(&poller->cpus);
}

static void take_counts(struct poller *poller, const json_t *result, const struct error *error)
{
    size_t n = json_array_size(poller->gathered);
    if (!result && error->kind == ERROR_NO_JOB && n > 0) {
        /* The job that the last reply ended with has just finished. */
        json_array_remove(poller->gathered, n - 1);
        ask_for_counts(poller);
        return;
    }
    json_array_extend(poller->gathered, json_object_get(result, "jobs"));
    poller->cost_ns += json_get_u64(result, "cost_ns");
    if (json_get_bool(result, "more") && json_array_size(poller->gathered) > n) {
        ask_for_counts(poller);
        return;
    }
    poller->no_jobs = *error;
    top_rows_update(&poller->jobs, poller->gathered);
    if (poller->chosen)
        ask_for_summary(poller);
    else
        end_round(poller);
}

static void take_processes(struct poller *poller, json_t *result)
{
    json_decref(poller->processes);
    poller->processes = poller->choice_is_new ? NULL : json_incref(result);
    poller->cost_ns += json_array_size(json_object_get(result, "processes")) * PROCESS_COST_NS;
    if (poller->in_round)
        end_round(poller);
}

static void take_summary(struct poller *poller, json_t *result, const struct error *error)
{
    /* If the choice has changed meanwhile, this is not the job's. */
    if (poller->chosen && !poller->choice_is_new) {
        bool adjoins = !poller->summary_stale && streq(json_get_text(poller->summary, "watch"),
                                                       json_get_text(result, "watch"));
        json_decref(poller->last_summary);
        poller->last_summary = adjoins ? json_incref(poller->summary) : NULL;
        json_decref(poller->summary);
        poller->summary = json_incref(result);
        poller->summary_stale = false;
        poller->no_summary = *error;
    }
    if (poller->chosen && json_get_bool(result, "running"))
        ask(poller, ASKED_PROCESSES, "job.processes", json_pack("{s:s}", "job", poller->chosen));
    else
        take_processes(poller, NULL);
}

static void take_reply(struct poller *poller, const struct message *message)
{
    struct error error = {0};
    json_t *result = message->kind == MESSAGE_RESULT ? message->body : NULL;
    if (!result)
        rpc_error_parse(message->body, &error);
    int asked = poller->asked;
    poller->asked = ASKED_NOTHING;
    *poller->outage.text = '\0';
    if (asked == ASKED_STATUS && !result) {
        lose(poller, &error);
    } else if (asked == ASKED_STATUS) {
        json_decref(poller->status);
        poller->status = json_incref(result);
        *poller->no_cpus.text = '\0';
    } else if (asked == ASKED_CPUS) {
        poller->no_cpus = error;
        poller->cpu_watch = result ? strdup(json_get_text(result, "watch")) : NULL;
    } else if (asked == ASKED_COUNTS) {
        take_counts(poller, result, &error);
    } else if (asked == ASKED_SHOW) {
        take_summary(poller, result, &error);
    } else if (asked == ASKED_PROCESSES) {
        take_processes(poller, result);
    }
}

static void take_record(struct poller *poller, const json_t *record)
{
    top_cpus_take(&poller->cpus, record);
    const char *type = json_get_text(record, "type");
    if (streq(type, "header")) {
        free(poller->cpu_watch);
        poller->cpu_watch = strdup(json_get_text(record, "watch"));
    } else if (streq(type, "summary") && streq(json_get_text(record, "end"), "stopped")) {
        error_set(&poller->no_cpus, ERROR_FAILED,
                  "somebody has stopped the watch on the CPUs; start top again");
        top_rows_mark_stale(&poller->cpus.rows);
    }
}

static bool receive(struct poller *poller)
{
    struct error error;
    struct message message;
    bool news = false;
    int r = client_fill(&poller->client, &error);
    while (r >= 0 && poller->client.fd >= 0 &&
           (r = client_next(&poller->client, &message, &error)) > 0) {
        json_auto_t *body = message.body;
        if (message.kind == MESSAGE_RECORD)
            take_record(poller, body);
        else
            take_reply(poller, &message);
        news |= message.kind != MESSAGE_RECORD && !poller->in_round;
    }
    if (r < 0)
        lose(poller, &error);
    return news || r < 0;
}

static void ask_what_is_due(struct poller *poller)
{
    if (poller->orphan) {
        AUTO_FREE char *orphan = TAKE(poller->orphan);
        ask(poller, ASKED_STOP, "watch.stop", json_pack("{s:s}", "watch", orphan));
    } else if (poller->wants_cpus && !poller->cpu_watch && !*poller->no_cpus.text) {
        ask_for_cpus(poller);
    } else if (monotonic_ns() >= poller->due_ns) {
        json_array_clear(poller->gathered);
        poller->cost_ns = 0;
        poller->in_round = true;
        ask_for_counts(poller);
    } else if (poller->choice_is_new) {
        ask_for_summary(poller);
    }
}

bool poller_step(struct poller *poller, bool readable)
{
    bool news = readable && receive(poller);
    struct error error;
    if (poller->client.fd < 0) {
        if (monotonic_ns() >= poller->due_ns && connect_again(poller, &error) < 0) {
            news |= !streq(error.text, poller->outage.text);
            lose(poller, &error);
        }
    } else if (poller->asked == ASKED_NOTHING) {
        ask_what_is_due(poller);
    } else if (monotonic_ns() >= poller->asked_ns + SILENCE_NS && !*poller->outage.text) {
        error_set(&poller->outage, ERROR_FAILED,
                  "hpcd does not answer; see 'systemctl status hpcd'");
        mark_stale(poller);
        news = true;
    }
    return news;
}

uint64_t poller_deadline(const struct poller *poller)
{
    if (poller->asked == ASKED_NOTHING)
        return poller->due_ns;
    return *poller->outage.text ? monotonic_ns() + NS_PER_S : poller->asked_ns + SILENCE_NS;
}
