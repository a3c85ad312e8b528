/* hpcctl doctor */
#include "client/archive/layout.h"
#include "client/cmd/session.h"
#include "client/cmd/verbs.h"
#include "client/doctor/checks.h"
#include "client/render/output.h"
#include "record/limits.h"
#include "util/clock.h"
#include "util/text.h"

#define DAEMON_PATIENCE_NS (5 * NS_PER_S)
#define FILES_PATIENCE_NS (10 * NS_PER_S)
#define RECENT_JOBS 20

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

static void ask_daemon(const struct args *args, struct node_facts *node)
{
    struct args brief = *args;
    brief.timeout_ns = args->timeout_given ? args->timeout_ns : DAEMON_PATIENCE_NS;
    brief.params = NULL;
    node->hung =
        session_call(&brief, FALLBACK_NONE, "status", &node->status, &node->absence) == -ETIMEDOUT;
    AUTO_SESSION struct session session = {0};
    if (!json_get_bool(node->status, "admin") ||
        session_open(&session, &brief, FALLBACK_NONE, &node->no_backlog) < 0)
        return;
    json_auto_t *recent = json_pack("{s:i}", "limit", RECENT_JOBS);
    session_request(&session, "job.history", recent, &node->history, &(struct error){0});
    struct error error;
    if (archive_backlog(&session.client->link, &node->backlog, &error) < 0)
        node->no_backlog = error;
    /* It may have been started with another file. */
    if (!node->archive && *node->backlog.dir)
        node->archive = strdup(node->backlog.dir);
}

static int run(const struct args *args, struct error *error)
{
    static const struct column columns[] = {
        {.name = "check"}, {.name = "verdict"}, {.name = "finding"}, {.name = "remedy"}, {0}};
    char program[PATH_MAX];
    CLEANUP(node_facts_free)
    struct node_facts node = {
        .patience_ns = args->timeout_given ? args->timeout_ns : FILES_PATIENCE_NS,
        .socket = args->socket ?: DEFAULT_SOCKET,
        .installed = find_daemon(program),
    };
    cgroupfs_open(&node.cgroups);
    probe_machine(&node.machine);
    archive_find(json_get_string(args->params, "archive"), &node.archive, &node.no_archive);
    ask_daemon(args, &node);

    json_auto_t *findings = checks_run(&node);
    bool failed = false;
    size_t i;
    const json_t *finding;
    json_array_foreach(findings, i, finding)
        failed |= streq(json_get_text(finding, "verdict"), "failure");
    int r = args->format == &format_table
                ? show_table(args, findings, error)
                : output_list(args->format, args->output, columns, findings, error);
    return r ?: failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct verb verb_doctor = {
    .name = "doctor",
    .synopsis = "[OPTION]...",
    .purpose = "check this node's set-up, daemon or not, and say what to mend",
    .takes = TAKES_OUTPUT | TAKES_DOCTOR,
    .run = run,
};
