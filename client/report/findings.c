#include "client/report/findings.h"

#include "client/report/check.h"

/* A finding explains another if it accounts for this share of what that cost. */
#define EXPLAINED_SHARE 0.5

extern const struct check oom_checks[], node_checks[], cpu_checks[], wait_checks[], memory_checks[],
    phase_checks[], rank_checks[], io_checks[], ipc_checks[], gpu_checks[], time_checks[];

/* A check can go by what an earlier one has left in `checking`. */
static const struct check *const families[] = {
    oom_checks,  node_checks, cpu_checks, wait_checks, memory_checks, phase_checks,
    rank_checks, io_checks,   ipc_checks, gpu_checks,  time_checks};

const char *findings_name(size_t index)
{
    for (size_t i = 0; i < ARRAY_SIZE(families); i++)
        for (const struct check *check = families[i]; check->name; check++)
            if (index-- == 0)
                return check->name;
    return NULL;
}

static bool is_off(const struct thresholds *thresholds, size_t offset)
{
    return isnan(*(const double *)((const char *)thresholds + offset));
}

static size_t min_nodes(const struct check *check)
{
    return check->compares_nodes ? 2 : 1;
}

static bool applies(const struct checking *checking, const struct check *check, bool system)
{
    bool off = is_off(checking->thresholds, check->threshold) &&
               is_off(checking->thresholds, check->other_threshold ?: check->threshold);
    return !off && MAX(checking->nodes->n, checking->nodes->expected) >= min_nodes(check) &&
           (!system || check->for_system) && (!check->applies || check->applies(checking));
}

static const char *why_left_out(const struct checking *checking, const struct check *check,
                                const struct node *node)
{
    double ns = node->no_cgroup ? node->elapsed_ns : node->active_ns;
    if (stream_totals_detail(*node->streams, "max_missed_cpu_ns"))
        return "this is no job, but CPU time that no job was charged for";
    if (node->elapsed_ns <= 0)
        return "it was not counted";
    if (!check->any_length && (ns <= 0 || ns < checking->thresholds->min_elapsed))
        return TOO_BRIEF;
    if (check->of_idleness && checking->killed)
        return OUT_OF_MEMORY;
    return check->lacks(checking, node);
}

/* Returns why some node is left out, or NULL. */
static const char *choose_nodes(struct checking *checking, const struct check *check)
{
    const char *why = NULL;
    checking->n = 0;
    checking->spent = (struct spent){0};
    for (const struct node *node = checking->nodes->items; node < nodes_end(checking->nodes);
         node++) {
        const char *lack = why_left_out(checking, check, node);
        why = lack && (!why || streq(why, TOO_LITTLE)) ? lack : why;
        if (lack)
            continue;
        checking->checked[checking->n++] = node;
        spent_add(&checking->spent, node->spent, 1);
    }
    return why ?: nodes_are_missing(checking->nodes) ? "some nodes are not in the data" : NULL;
}

enum outcome {
    OUTCOME_FOUND,
    OUTCOME_PASSED,
    OUTCOME_UNCHECKED,
    OUTCOMES
};

/* Leaves the evidence of a finding, or why there could be no check. */
static enum outcome try_check(struct checking *checking, const struct check *check)
{
    const struct nodes *nodes = checking->nodes;
    const char *left_out = choose_nodes(checking, check);
    buffer_clear(&checking->evidence);
    buffer_clear(&checking->advice);
    buffer_clear(&checking->command);
    asks_clear(checking->ask);
    checking->doubt = checking->explains = NULL;
    checking->cost_ns = checking->start_ns = checking->length_ns = NAN;
    if (checking->n < min_nodes(check) ||
        (double)checking->n < checking->thresholds->min_coverage * (double)nodes->n) {
        buffer_add_text(&checking->evidence, left_out ?: "");
        return OUTCOME_UNCHECKED;
    }
    /* Such a node has no IPC to speak of, and so hides nothing. */
    if (left_out && streq(left_out, TOO_LITTLE) && !nodes_are_missing(nodes))
        left_out = NULL;
    if (check->find(checking)) {
        if (checking->n < MAX(nodes->n, nodes->expected))
            buffer_printf(&checking->evidence, " This is from the %s with sound data.",
                          label_many(checking->n, "node").text);
        return OUTCOME_FOUND;
    }
    for (size_t i = 0; !checking->doubt && check->doubts && i < checking->n; i++)
        checking->doubt = check->doubts(checking, checking->checked[i]);
    if (checking->doubt) {
        checking->crowded |= streq(checking->doubt, CROWDED);
        buffer_add_text(&checking->evidence, checking->doubt);
    } else if (left_out) {
        buffer_printf(&checking->evidence, "nothing was found on %s of %s, but %s%s",
                      label_exact(checking->n).text,
                      label_many(MAX(nodes->n, nodes->expected), "node").text,
                      checking->n < nodes->n ? "elsewhere " : "", left_out);
    }
    return checking->doubt || left_out ? OUTCOME_UNCHECKED : OUTCOME_PASSED;
}

static const char *const lists[OUTCOMES] = {"findings", "passed", "unchecked"};

static json_t *split_words(const char *text)
{
    json_t *words = json_array();
    for (size_t n; (n = strcspn(text, " ")) > 0; text += n + (text[n] == ' '))
        json_array_append_new(words, json_stringn(text, n));
    return words;
}

static void describe_finding(json_t *item, struct checking *checking, const struct check *check)
{
    const char *link = thresholds_link(checking->thresholds, check->threshold)
                           ?: thresholds_link(checking->thresholds, check->other_threshold);
    json_object_update_new(
        item,
        json_pack("{s:o?, s:s?, s:o, s:o, s:s*, s:s*}", "evidence",
                  json_text(buffer_text(&checking->evidence)), "next", checking->next, "cost_ns",
                  json_count(checking->cost_ns), "explains", split_words(checking->explains ?: ""),
                  "command", checking->command.size > 0 ? buffer_text(&checking->command) : NULL,
                  "link", link));
    json_object_set_new(item, "suggests", asks_describe(checking->ask));
    if (!isnan(checking->start_ns))
        json_object_update_new(item,
                               json_pack("{s:o, s:o}", "start_ns", json_count(checking->start_ns),
                                         "length_ns", json_count(checking->length_ns)));
}

static void add_check(json_t *report, struct checking *checking, const struct check *check)
{
    enum outcome outcome = try_check(checking, check);
    json_t *item = json_pack("{s:s, s:s}", "finding", check->name, "title", check->title);
    if (outcome == OUTCOME_FOUND)
        describe_finding(item, checking, check);
    else if (outcome == OUTCOME_UNCHECKED)
        json_object_set_new(item, "why", json_text(buffer_text(&checking->evidence)));
    json_array_append_new(json_object_get(report, lists[outcome]), item);
}

static double cost_of(const json_t *finding)
{
    return json_get_figure(finding, "cost_ns");
}

/* Afterwards `explains` has only those that were dropped. */
static void drop_explained(json_t *found)
{
    for (size_t i = 0; i < json_array_size(found); i++) {
        json_t *cause = json_array_get(found, i), *dropped = json_array();
        for (size_t k = 0; k < json_array_size(found); k++) {
            json_t *effect = json_array_get(found, k);
            if (k == i || cost_of(cause) < EXPLAINED_SHARE * cost_of(effect) ||
                !json_has_text(json_object_get(cause, "explains"),
                               json_get_text(effect, "finding")))
                continue;
            json_array_append(dropped, json_object_get(effect, "finding"));
            if (k < i) {
                json_array_extend(dropped, json_object_get(effect, "explains"));
                i--;
            }
            json_array_remove(found, k--);
        }
        json_object_set_new(cause, "explains", dropped);
    }
}

/* Those with no cost in CPU time come last, in the order of their checks. */
static void rank_by_cost(json_t *found, size_t n_fixed)
{
    for (size_t i = n_fixed; i < json_array_size(found); i++) {
        json_t *finding = json_array_get(found, i);
        size_t place = n_fixed;
        while (place < i && cost_of(json_array_get(found, place)) >= cost_of(finding))
            place++;
        if (place == i || isnan(cost_of(finding)))
            continue;
        json_array_insert(found, place, finding);
        json_array_remove(found, i + 1);
    }
}

void findings_add(json_t *report, const struct nodes *nodes, const struct thresholds *thresholds)
{
    AUTO_FREE const struct node **checked = array_new(nodes->n, sizeof(struct node *));
    struct thresholds own = *thresholds;
    if (json_get_string(report, "job"))
        own.min_elapsed = own.min_job_elapsed;
    struct checking checking = {
        .report = report, .nodes = nodes, .thresholds = &own, .checked = checked};
    nodes_phases(nodes, &checking.phases);
    json_object_update_new(report, json_pack("{s:[], s:[], s:[]}", lists[0], lists[1], lists[2]));
    for (size_t i = 0; i < ARRAY_SIZE(families); i++)
        for (const struct check *check = families[i]; check->name; check++)
            if (applies(&checking, check, json_get_bool(report, "system")))
                add_check(report, &checking, check);
    drop_explained(json_object_get(report, lists[OUTCOME_FOUND]));
    /* A kill comes first, whatever the rest cost. */
    rank_by_cost(json_object_get(report, lists[OUTCOME_FOUND]), checking.killed);
    suggest_add(report, nodes, checking.nodes);
    free(checking.used.items);
    buffer_free(&checking.evidence);
    buffer_free(&checking.advice);
    buffer_free(&checking.command);
}
