/* hpcctl selftest */
#include <signal.h>

#include "client/cmd/session.h"
#include "client/cmd/verbs.h"
#include "client/render/output.h"
#include "client/selftest/judge.h"
#include "client/selftest/peaks.h"
#include "client/selftest/record.h"
#include "pmu/failed.h"
#include "record/ceilings.h"
#include "util/clock.h"
#include "util/text.h"

#define EXIT_NOTHING_PROVED 3
#define ROW "%-13s%-26s%15s%15s\n"

struct peer {
    struct session session;
    json_t *status;      /* NULL until it has answered */
    struct error absent; /* has a text if it cannot be had */
};

struct selftest {
    const struct args *args;
    struct node node;
    struct checks checks;
    struct peer main;  /* the service, or else a private daemon */
    struct peer other; /* a private one, for the engine that the first does not use */
    struct output output;
    bool table;
};

static void selftest_free(struct selftest *test)
{
    output_close(&test->output);
    session_close(&test->other.session);
    session_close(&test->main.session);
    json_decref(test->other.status);
    json_decref(test->main.status);
    checks_free(&test->checks);
    node_free(&test->node);
}

static bool uses_engine(const struct peer *peer, const char *engine)
{
    return streq(json_get_text(peer->status, "engine"), engine);
}

static int ask_status(struct peer *peer, struct error *error)
{
    return session_request(&peer->session, "status", NULL, &peer->status, error);
}

static json_t *run_check(struct selftest *test, const struct check *check)
{
    const char *engine = target_engine(check->target);
    struct peer *peer = engine && !uses_engine(&test->main, engine) ? &test->other : &test->main;
    if (peer == &test->other && geteuid() != 0)
        return judge_skip(check, "only root can start a daemon for the other engine; use sudo");
    if (!peer->status && !*peer->absent.text &&
        session_open_private(&peer->session, test->args, check->target == TARGET_BPF,
                             &peer->absent) == 0)
        ask_status(peer, &peer->absent);
    if (!peer->status)
        return judge_skip(check, peer->absent.text);
    if (engine && !uses_engine(peer, engine))
        return judge_skip(check, json_get_text(peer->status, "engine_reason"));
    return judge_check(check, &test->node, &peer->session.client->link,
                       json_get_bool(peer->status, "admin"));
}

static struct label figure(const json_t *result, const char *key)
{
    const json_t *member = json_object_get(result, key);
    double value = json_number_value(member);
    if (!json_is_number(member))
        return label_printf("-");
    return value >= 1000 || value == (double)whole_part(value, 1000)
               ? label_exact(whole_part(value + 0.5, INT64_MAX))
               : label_significant(value, false);
}

static void show_result(struct renderer *renderer, const json_t *result)
{
    AUTO_BUFFER struct buffer line = {0};
    bool bounded = json_is_number(json_object_get(result, "high"));
    bool open = !bounded && json_object_get(result, "high");
    buffer_printf(&renderer->out, ROW,
                  verdict_is(result, FAIL) ? "FAIL" : json_get_text(result, "verdict"),
                  json_get_text(result, "check"),
                  label_printf("%s%s", open ? ">= " : "", figure(result, "expected").text).text,
                  figure(result, "measured").text);
    buffer_printf(&line, "%15s", "");
    size_t empty = line.size;
    if (!verdict_is(result, PASS) && bounded)
        buffer_printf(&line, "%s should be from %s to %s. ", json_get_text(result, "subject"),
                      figure(result, "low").text, figure(result, "high").text);
    double coverage = json_number_value(json_object_get(result, "coverage"));
    if (coverage > 0 && coverage < 1)
        buffer_printf(&line, "Estimated from %s of the time. ", label_percent(coverage).text);
    if (verdict_is(result, PASS) && json_get_u64(result, "attempts") > 1)
        buffer_printf(&line, "It took %ju attempts. ", (uintmax_t)json_get_u64(result, "attempts"));
    if (json_get_string(result, "reason")) {
        buffer_add_text(&line, "Reason: ");
        text_add_printable(&line, json_get_text(result, "reason"));
    }
    if (line.size == empty)
        return;
    line.size -= line.data[line.size - 1] == ' ';
    table_add_hanging(renderer, buffer_text(&line), empty);
}

/* Its topic stands for a check if all of that topic were skipped for the same reason. */
static struct label skipped_name(const json_t *results, const json_t *result)
{
    const char *name = json_get_text(result, "check");
    int length = (int)strcspn(name, "/");
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *other = json_array_get(results, i);
        if (strncmp(json_get_text(other, "check"), name, (size_t)length + 1) == 0 &&
            !streq(json_get_text(other, "reason"), json_get_text(result, "reason")))
            return label_printf("%s", name);
    }
    return label_printf("%.*s", length, name);
}

/* Each reason once, since a machine with no PMU skips dozens of checks for the same one. */
static void show_skipped(struct renderer *renderer, const json_t *results)
{
    json_auto_t *by_reason = json_object();
    const char *reason;
    json_t *result, *names;
    size_t i;
    json_array_foreach(results, i, result) {
        reason = json_get_text(result, "reason");
        if (!verdict_is(result, SKIPPED))
            continue;
        if (!json_object_get(by_reason, reason))
            json_object_set_new(by_reason, reason, json_array());
        json_append_once(json_object_get(by_reason, reason), skipped_name(results, result).text,
                         SIZE_MAX);
    }
    json_object_foreach(by_reason, reason, names) {
        AUTO_BUFFER struct buffer line = {0};
        buffer_printf(&line, "%-13s", SKIPPED);
        text_add_printable(&line, reason);
        table_add_hanging(renderer, buffer_text(&line), 13);
        buffer_clear(&line);
        buffer_printf(&line, "%15s", "");
        render_words(names, &line);
        table_add_hanging(renderer, buffer_text(&line), 15);
    }
}

static void show_ceilings(struct renderer *renderer, const json_t *report)
{
    struct ceilings ceilings;
    AUTO_BUFFER struct buffer line = {0};
    if (ceilings_read(report, &ceilings))
        buffer_printf(&line,
                      "Ceilings of %s: %sFLOP/s in double precision, %sFLOP/s in single, and %sB/s "
                      "from memory.%s",
                      label_many(ceilings.cores, "core").text,
                      label_rounded(ceilings.flops_dp).text, label_rounded(ceilings.flops_sp).text,
                      label_rounded(ceilings.memory_bandwidth).text,
                      ceilings.at_least ? " The node was busy, so these are lower bounds." : "");
    else if (json_get_string(report, "no_ceilings"))
        buffer_printf(&line, "No ceilings: %s.", json_get_text(report, "no_ceilings"));
    if (line.size > 0)
        table_add_wrapped(renderer, buffer_text(&line));
}

static size_t count(const json_t *results, const char *verdict)
{
    size_t n = 0;
    for (size_t i = 0; i < json_array_size(results); i++)
        n += verdict_is(json_array_get(results, i), verdict);
    return n;
}

static void show_end(struct renderer *renderer, const json_t *report)
{
    const json_t *results = json_object_get(report, "checks");
    show_skipped(renderer, results);
    if (json_array_size(results) > 0)
        buffer_printf(&renderer->out, "\n%zu passed, %zu failed, %zu inconclusive, %zu skipped.\n",
                      count(results, PASS), count(results, FAIL), count(results, INCONCLUSIVE),
                      count(results, SKIPPED));
    if (json_array_size(results) > 0 && !json_get_bool(json_object_get(report, "node"), "pmu"))
        table_add_wrapped(renderer, "No hardware counter was checked: " NO_PMU ".");
    show_ceilings(renderer, report);
}

static int run_all(struct selftest *test, json_t *report, struct error *error)
{
    struct renderer *renderer = &test->output.renderer;
    json_t *results = json_object_get(report, "checks");
    if (test->table && test->checks.n > 0)
        buffer_printf(&renderer->out, ROW, "VERDICT", "CHECK", "EXPECTED", "MEASURED");
    for (size_t i = 0; i < test->checks.n; i++) {
        json_t *result = run_check(test, &test->checks.items[i]);
        json_array_append_new(results, result);
        if (!test->table || verdict_is(result, SKIPPED))
            continue;
        show_result(renderer, result);
        int r = output_flush(&test->output, error);
        if (r < 0)
            return r;
    }
    json_object_set_new(report, "failed", record_blamed(results));
    json_t *ceilings = NULL;
    struct error why;
    if (test->checks.ceilings && peaks_measure(&test->node, &ceilings, &why) < 0)
        json_object_set_new(report, "no_ceilings", json_text(why.text));
    json_object_set_new(report, "ceilings", ceilings);
    return 0;
}

/* A new list of the checks, and after them the ceilings in the same form. */
static json_t *list_rows(const json_t *report)
{
    static const char *const names[] = {"flops_dp", "flops_sp", "memory_bandwidth"};
    json_t *rows = json_copy(json_object_get(report, "checks"));
    const json_t *ceilings = json_object_get(report, "ceilings");
    for (size_t i = 0; ceilings && i < ARRAY_SIZE(names); i++)
        json_array_append_new(
            rows, json_pack("{s:s+, s:s, s:O}", "check", "ceilings/", names[i], "verdict",
                            json_get_bool(ceilings, "at_least") ? "at-least" : "measured",
                            "measured", json_object_get(ceilings, names[i])));
    if (json_object_get(report, "no_ceilings"))
        json_array_append_new(rows,
                              json_pack("{s:s, s:s, s:O}", "check", "ceilings", "verdict", SKIPPED,
                                        "reason", json_object_get(report, "no_ceilings")));
    return rows;
}

static int show(struct selftest *test, const json_t *report, struct error *error)
{
    static const struct column columns[] = {
        {.name = "check"}, {.name = "verdict"},  {.name = "expected"}, {.name = "low"},
        {.name = "high"},  {.name = "measured"}, {.name = "reason"},   {0}};
    struct output *output = &test->output;
    json_auto_t *rows = list_rows(report);
    if (test->table)
        show_end(&output->renderer, report);
    else if (output->format == &format_json)
        output->format->item(&output->renderer, NULL, report);
    else
        output->format->list(&output->renderer, columns, rows);
    return output_flush(output, error);
}

static void tell_failures(const json_t *record)
{
    json_auto_t *names = json_array();
    const json_t *entry;
    size_t i;
    json_array_foreach(json_object_get(record, "failed"), i, entry)
        json_append_once(names, json_get_text(entry, "event"), FAILED_EVENTS_MAX);
    AUTO_BUFFER struct buffer text = {0};
    render_words(names, &text);
    if (text.size > 0)
        say("these events are unavailable on this node until they pass: %s", buffer_text(&text));
}

/* The service is told even if the file cannot be written. */
static int keep(struct selftest *test, const json_t *report, struct error *error)
{
    if (geteuid() != 0) {
        say("the node keeps only root's results; use sudo for that");
        return 0;
    }
    json_auto_t *earlier = NULL;
    struct error why;
    if (selftest_load(&earlier, &why) < 0)
        say("replacing %s", why.text);
    json_auto_t *record = record_merge(report, earlier, &test->node);
    if (json_object_get(report, "ceilings") && !test->node.whole)
        say("the ceilings are not kept, since this process may use only some of the CPUs");
    int r = record_write(record, error);
    if (r == 0)
        say("kept the results in %s", selftest_path());
    tell_failures(record);
    json_object_del(record, "checks");
    json_auto_t *params = json_pack("{s:O}", "results", record);
    if (test->main.session.private_pid > 0 ||
        session_request(&test->main.session, "selftest.apply", params, NULL, &why) == 0)
        return r;
    return r
               ?: error_set(error, ERROR_FAILED,
                            "hpcd has not taken the results (%.400s); restart it", why.text);
}

static int run(const struct args *args, struct error *error)
{
    CLEANUP(selftest_free)
    struct selftest test = {.args = args, .output.fd = -1, .table = args->format == &format_table};
    /* The time of a child that is reaped unasked would seem to be somebody else's. */
    signal(SIGCHLD, SIG_DFL);
    int r = node_learn(&test.node, error)
                ?: checks_choose(&test.node, args->operands, &test.checks, error)
                ?: output_open(&test.output, args->format, args->output, error)
                ?: session_open(&test.main.session, args, FALLBACK_PRIVATE, error)
                ?: ask_status(&test.main, error);
    if (r < 0)
        return r;
    json_auto_t *report = json_pack("{s:s, s:o, s:o, s:[]}", "type", "selftest", "time_us",
                                    json_u64(wall_ns() / NS_PER_US), "node",
                                    node_describe(&test.node, test.main.status), "checks");
    if ((r = run_all(&test, report, error)) < 0)
        return r;
    struct error unshown;
    int shown = show(&test, report, &unshown);
    if ((r = keep(&test, report, error)) < 0)
        return r;
    if (shown < 0) {
        *error = unshown;
        return shown;
    }
    const json_t *results = json_object_get(report, "checks");
    bool proved =
        test.checks.n > 0 ? count(results, PASS) > 0 : !!json_object_get(report, "ceilings");
    return count(results, FAIL) > 0 ? EXIT_FAILURE : proved ? EXIT_SUCCESS : EXIT_NOTHING_PROVED;
}

const struct verb verb_selftest = {
    .name = "selftest",
    .synopsis = "[CHECK]... [OPTION]...",
    .purpose = "prove this node's counters on known answers, and measure its ceilings",
    .takes = TAKES_OUTPUT,
    .max_operands = SIZE_MAX,
    .run = run,
};
