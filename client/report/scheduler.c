#include "client/report/scheduler.h"

#include "client/render/outcome.h"
#include "client/report/figures.h"

/* Between the controller's clock and a node's. */
#define SKEW_US UINT64_C(10000000)

/* It takes two words to disagree. Labels are text, and facts may be numbers. */
static bool disagree(const json_t *fact, const json_t *own)
{
    if (json_is_integer(fact) && json_is_string(own))
        return strtoll(json_string_value(own), NULL, 10) != json_integer_value(fact);
    return fact && own && !json_equal(fact, own);
}

/* A run belongs to the job that had started, and not ended, when its first node began to count. */
const json_t *scheduler_match(const json_t *facts, const struct run *run)
{
    static const char *const keys[IDENTITIES] = {[IDENTITY_CLUSTER] = "cluster",
                                                 [IDENTITY_OWNER] = "owner",
                                                 [IDENTITY_RESTARTS] = "restarts"};
    const json_t *best = NULL, *job;
    uint64_t nearest_us = SKEW_US;
    size_t i;
    json_array_foreach(json_object_get(facts, json_get_text(run->streams[0]->about, "job")), i,
                       job) {
        uint64_t start_us = json_get_u64(job, "start_us");
        uint64_t end_us = json_get_u64(job, "end_us") ?: UINT64_MAX;
        uint64_t off_us = run->start_us < start_us ? start_us - run->start_us
                          : run->start_us > end_us ? run->start_us - end_us
                                                   : 0;
        bool other = start_us == 0 || off_us > nearest_us;
        for (size_t s = 0; s < run->n; s++)
            for (size_t k = 0; k < IDENTITIES; k++)
                other =
                    other || disagree(json_object_get(job, keys[k]), run->streams[s]->identity[k]);
        if (!other) {
            best = job;
            nearest_us = off_us;
        }
    }
    return best;
}

/* What the hooks said on any node, in the form of one summary. */
static json_t *merge_summaries(const json_t *report, const struct nodes *nodes)
{
    static const char *const exits[] = {"exit_code", "exit_signal"};
    json_t *all = json_object();
    uint64_t limit_ns = 0;
    bool stopped = false;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        const struct stream_totals *last = counted_end(node)[-1];
        for (size_t i = 0; i < ARRAY_SIZE(exits); i++)
            if (json_is_integer(stream_totals_detail(last, exits[i])) &&
                json_get_u64(last->about, exits[i]) >= json_get_u64(all, exits[i]))
                json_object_set_new(all, exits[i], json_u64(json_get_u64(last->about, exits[i])));
        limit_ns =
            MAX(limit_ns, json_get_u64(json_object_get(last->about, "allocated"), "time_limit_ns"));
        stopped |= streq(json_string_value(stream_totals_detail(last, "end")) ?: "", "stopped");
    }
    json_object_update_new(
        all, json_pack("{s:s*, s:O, s:O, s:{s:o*}, s:{s:O}}", "end", stopped ? "stopped" : NULL,
                       "elapsed_ns", json_object_get(report, "elapsed_ns"), "suspended_ns",
                       json_object_get(json_object_get(report, "cpu"), "suspended_ns"), "allocated",
                       "time_limit_ns", limit_ns > 0 ? json_u64(limit_ns) : NULL, "measured",
                       "memory.oom_kills",
                       json_object_get(json_object_get(report, "memory"), "oom_kills")));
    return all;
}

/* The nodes are told 0 for a job that is being killed, and sacct takes 128 off a high code. */
static void add_exit(json_t *report, const json_t *fact, const json_t *told)
{
    bool nodes_know = json_get_u64(told, "exit_code") + json_get_u64(told, "exit_signal") > 0;
    const json_t *from = nodes_know || !json_object_get(fact, "end_us") ? told : fact;
    uint64_t signal = json_get_u64(from, "exit_signal");
    json_object_update_new(report,
                           json_pack("{s:O?, s:o?}", "exit_code",
                                     json_object_get(from, "exit_code"), "exit_signal",
                                     signal > 0 && signal <= SIGNAL_MAX ? json_u64(signal) : NULL));
}

static json_t *describe_array(const json_t *fact, const json_t *labels)
{
    uint64_t task;
    if (json_object_get(fact, "array"))
        return json_deep_copy(json_object_get(fact, "array"));
    return parse_count(json_get_text(labels, "array_task"), &task) == 0
               ? json_pack("{s:s, s:o}", "job", json_get_string(labels, "array_job"), "task",
                           json_u64(task))
               : NULL;
}

void scheduler_add(json_t *report, const struct nodes *nodes)
{
    static const char *const texts[] = {"name", "account", "partition", "nodelist"};
    const json_t *fact = nodes->scheduler, *labels = json_object_get(report, "labels");
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        const char *text = json_get_string(fact, texts[i]) ?: json_get_string(labels, texts[i]);
        json_object_set_new(report, texts[i], text ? json_string(text) : json_null());
    }
    json_auto_t *told = merge_summaries(report, nodes);
    const char *said = json_get_string(fact, "state");
    bool running = said && streq(said, "running");
    if (running && streq(json_get_text(report, "state"), "unknown"))
        json_object_set_new(report, "state", json_string("running"));
    /* The database may not have heard of the end yet. A job whose nodes boot is pending. */
    bool is_final = said && !running && !streq(said, "pending");
    const char *outcome = is_final ? said : outcome_of(told);
    /* An administrator may have changed the limit since the prolog. */
    const json_t *limits = fact ?: json_object_get(told, "allocated");
    json_object_update_new(report, json_pack("{s:o?, s:O?, s:s?, s:s?}", "array",
                                             describe_array(fact, labels), "time_limit_ns",
                                             json_object_get(limits, "time_limit_ns"), "outcome",
                                             outcome, "outcome_from",
                                             is_final  ? "scheduler"
                                             : outcome ? "nodes"
                                                       : NULL));
    add_exit(report, fact, told);
}
