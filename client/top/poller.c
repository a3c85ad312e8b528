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

static size_t n_gathered(const struct poller *poller)
{
    return poller->gathered.size / sizeof(struct top_job);
}

/* Drops all but the first n. */
static void keep_gathered(struct poller *poller, size_t n)
{
    for (size_t i = n; i < n_gathered(poller); i++)
        top_job_free((struct top_job *)poller->gathered.data + i);
    poller->gathered.size = n * sizeof(struct top_job);
}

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
    return connect_again(poller, error);
}

void poller_free(struct poller *poller)
{
    client_close(&poller->client);
    poller_choose(poller, NULL);
    top_rows_free(&poller->jobs);
    top_cpus_free(&poller->cpus);
    json_decref(poller->status);
    keep_gathered(poller, 0);
    buffer_free(&poller->gathered);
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
    const struct top_job *jobs = (struct top_job *)poller->gathered.data;
    size_t n = n_gathered(poller);
    ask(poller, ASKED_COUNTS, "job.counts",
        json_pack("{s:s*}", "after", n > 0 ? jobs[n - 1].name : NULL));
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

/* Sees each line before the client parses it, and takes an answer to job.counts. */
static bool read_piece(const char *line, UNUSED size_t size, void *context)
{
    struct poller *poller = context;
    CLEANUP(scan_free) struct scan reply = {0};
    CLEANUP(scan_free) struct scan job = {0};
    if (poller->asked != ASKED_COUNTS || !scan_object(&reply, line))
        return false;
    const struct member *result = NULL;
    MEMBER_FOREACH(member, &reply)
        result = span_equal(member->key, SPAN("result")) ? member : result;
    if (!result)
        return false;
    size_t before = n_gathered(poller);
    bool more = false;
    INNER_FOREACH(member, result) {
        more |= span_equal(member->key, SPAN("more")) && *member->value.text == 't';
        if (span_equal(member->key, SPAN("cost_ns")) && member->number != NOT_WHOLE)
            poller->cost_ns += member->number;
        if (!span_equal(member->key, SPAN("jobs")) || *member->value.text != '[')
            continue;
        for (const char *at = scan_blanks(member->value.text + 1); (at = scan_object(&job, at));) {
            struct top_job item;
            top_job_read(&job, &item);
            buffer_add(&poller->gathered, &item, sizeof(item));
            at = scan_blanks(at);
            at = scan_blanks(at + (*at == ','));
        }
    }
    poller->more = more && n_gathered(poller) > before;
    poller->has_piece = true;
    return true;
}

static void end_counts(struct poller *poller, const struct error *error)
{
    poller->no_jobs = *error;
    top_rows_update(&poller->jobs, (struct top_job *)poller->gathered.data, n_gathered(poller));
    buffer_clear(&poller->gathered);
    if (poller->chosen)
        ask_for_summary(poller);
    else
        end_round(poller);
}

static void take_piece(struct poller *poller)
{
    poller->has_piece = false;
    poller->asked = ASKED_NOTHING;
    *poller->outage.text = '\0';
    if (poller->more)
        ask_for_counts(poller);
    else
        end_counts(poller, &(struct error){0});
}

static void take_refusal_of_counts(struct poller *poller, const struct error *error)
{
    if (error->kind != ERROR_NO_JOB || n_gathered(poller) == 0) {
        end_counts(poller, error);
        return;
    }
    /* The job that the last reply ended with has just finished. */
    keep_gathered(poller, n_gathered(poller) - 1);
    ask_for_counts(poller);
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
        take_refusal_of_counts(poller, &error);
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
    poller->client.intercept = read_piece;
    poller->client.context = poller;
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
    if (poller->has_piece) {
        take_piece(poller);
        news |= !poller->in_round;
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
        keep_gathered(poller, 0);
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
