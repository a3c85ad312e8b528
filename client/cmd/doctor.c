/* hpcctl doctor */
#include "client/cmd/session.h"
#include "client/cmd/verbs.h"
#include "client/doctor/checks.h"
#include "client/render/output.h"
#include "util/clock.h"
#include "util/text.h"

#define PATIENCE_NS (5 * NS_PER_S)

static const char *const verdicts[] = {
    [VERDICT_OK] = "ok",
    [VERDICT_UNKNOWN] = "unknown",
    [VERDICT_WARNING] = "warning",
    [VERDICT_FAILURE] = "failure",
};

static void node_facts_free(struct node_facts *node)
{
    cgroupfs_close(&node->cgroups);
    json_decref(node->status);
}

/* Sentences, which the columns of a listing would cut short. */
static int show_table(const struct args *args, const json_t *findings, struct error *error)
{
    AUTO_OUTPUT struct output output;
    int r = output_open(&output, args->format, args->output, error);
    size_t i;
    const json_t *finding;
    json_array_foreach(findings, i, finding) {
        AUTO_BUFFER struct buffer text = {0};
        buffer_printf(&text, "%-8s%-14s", json_get_text(finding, "verdict"),
                      json_get_text(finding, "check"));
        text_add_printable(&text, json_get_text(finding, "finding"));
        if (json_get_string(finding, "remedy"))
            buffer_printf(&text, "\n%8s%-14s", "", "  remedy");
        text_add_printable(&text, json_get_text(finding, "remedy"));
        table_add_hanging(&output.renderer, buffer_text(&text), 22);
    }
    return r ?: output_flush(&output, error);
}

static int run(const struct args *args, struct error *error)
{
    static const struct column columns[] = {
        {.name = "check"}, {.name = "verdict"}, {.name = "finding"}, {.name = "remedy"}, {0}};
    CLEANUP(node_facts_free) struct node_facts node = {0};
    cgroupfs_open(&node.cgroups);
    probe_machine(&node.machine);
    struct args brief = *args;
    brief.timeout_ns = MIN(args->timeout_ns, PATIENCE_NS);
    node.hung =
        session_call(&brief, FALLBACK_NONE, "status", &node.status, &node.absence) == -ETIMEDOUT;

    json_auto_t *findings = json_array();
    bool failed = false;
    for (const struct check *check = checks; check->name; check++) {
        struct finding finding = {.check = check->name};
        enum verdict verdict = VERDICT_UNKNOWN;
        if (check->audience == FOR_ADMINS && node.status && !json_get_bool(node.status, "admin")) {
            buffer_add_text(&finding.text, "not checked: hpcd tells only admins");
            finding.remedy = "run 'hpcctl doctor' with sudo";
        } else {
            verdict = check->run(&node, &finding);
        }
        failed |= verdict == VERDICT_FAILURE;
        json_array_append_new(findings, json_pack("{s:s, s:s, s:o, s:s*}", "check", check->name,
                                                  "verdict", verdicts[verdict], "finding",
                                                  json_text(buffer_text(&finding.text)), "remedy",
                                                  finding.remedy));
        buffer_free(&finding.text);
    }
    int r = args->format == &format_table
                ? show_table(args, findings, error)
                : output_list(args->format, args->output, columns, findings, error);
    return r ?: failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct verb verb_doctor = {
    .name = "doctor",
    .synopsis = "[OPTION]...",
    .purpose = "check this node's set-up, daemon or not, and say what to mend",
    .takes = TAKES_OUTPUT,
    .run = run,
};
