#include "client/report/findings.h"

#include "client/report/check.h"

extern const struct check oom_checks[], node_checks[], cpu_checks[], wait_checks[], memory_checks[],
    ipc_checks[], gpu_checks[], time_checks[];

/* In the order of the report. A check can go by what an earlier one has left in `checking`. */
static const struct check *const families[] = {oom_checks,    node_checks, cpu_checks, wait_checks,
                                               memory_checks, ipc_checks,  gpu_checks, time_checks};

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
    for (const struct node *node = checking->nodes->items; node < nodes_end(checking->nodes);
         node++) {
        const char *lack = why_left_out(checking, check, node);
        why = lack && (!why || streq(why, TOO_LITTLE)) ? lack : why;
        if (!lack)
            checking->checked[checking->n++] = node;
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
    checking->doubt = NULL;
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

static void add_check(json_t *report, struct checking *checking, const struct check *check)
{
    enum outcome outcome = try_check(checking, check);
    json_auto_t *text = json_text(buffer_text(&checking->evidence));
    json_t *item = json_pack("{s:s, s:s, s:O*, s:s*, s:O*}", "finding", check->name, "title",
                             check->title, "evidence", outcome == OUTCOME_FOUND ? text : NULL,
                             "next", outcome == OUTCOME_FOUND ? checking->next : NULL, "why",
                             outcome == OUTCOME_UNCHECKED ? text : NULL);
    json_array_append_new(json_object_get(report, lists[outcome]), item);
}

void findings_add(json_t *report, const struct nodes *nodes, const struct thresholds *thresholds)
{
    AUTO_FREE const struct node **checked = array_new(nodes->n, sizeof(struct node *));
    struct checking checking = {
        .report = report, .nodes = nodes, .thresholds = thresholds, .checked = checked};
    json_object_update_new(report, json_pack("{s:[], s:[], s:[]}", lists[0], lists[1], lists[2]));
    for (size_t i = 0; i < ARRAY_SIZE(families); i++)
        for (const struct check *check = families[i]; check->name; check++)
            if (applies(&checking, check, json_get_bool(report, "system")))
                add_check(report, &checking, check);
    free(checking.used.items);
    buffer_free(&checking.evidence);
    buffer_free(&checking.advice);
}
