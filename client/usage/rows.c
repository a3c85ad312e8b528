/* An answer for programs: JSON and CSV, whose rows have the same fields. */
#include "client/render/output.h"
#include "client/report/figures.h"
#include "client/report/findings.h"
#include "client/usage/answer.h"

static void put(json_t *row, const char *name, struct figure figure, struct buffer *inexact)
{
    json_object_set_new(row, name, json_figure(figure.value));
    if (*figure_mark(figure))
        buffer_printf(inexact, "%s%s%s", inexact->size > 0 ? " " : "", figure_mark(figure), name);
}

static void put_figures(json_t *row, const struct subtotal *subtotal)
{
    static const enum amount order[] = {AMOUNT_GIVEN, AMOUNT_USED, AMOUNT_WASTED, AMOUNT_JUDGED};
    AUTO_BUFFER struct buffer inexact = {0};
    for (enum resource resource = 0; resource < RESOURCE_ENERGY; resource++) {
        for (size_t i = 0; i < ARRAY_SIZE(order); i++)
            put(row, figure_names[FIGURE(resource, order[i])],
                subtotal_figure(subtotal, resource, order[i]), &inexact);
        put(row, label_printf("%s_use", resource_names[resource]).text,
            subtotal_use(subtotal, resource), &inexact);
    }
    put(row, figure_names[FIGURE(RESOURCE_ENERGY, AMOUNT_USED)],
        subtotal_figure(subtotal, RESOURCE_ENERGY, AMOUNT_USED), &inexact);
    json_object_set_new(row, "inexact", json_string(buffer_text(&inexact)));
}

static void put_doubts(json_t *row, const struct subtotal *subtotal)
{
    static const char *const names[DOUBTS] = {"used_unknown", "given_unknown", "used_at_least",
                                              "used_estimate"};
    json_object_set_new(row, "jobs_incomplete", json_count(subtotal->incomplete));
    for (enum resource resource = 0; resource < RESOURCES; resource++)
        for (enum doubt doubt = 0; doubt < DOUBTS; doubt++)
            if (resource != RESOURCE_ENERGY || doubt != DOUBT_GIVEN_UNKNOWN)
                json_object_set_new(
                    row, label_printf("jobs_%s_%s", resource_names[resource], names[doubt]).text,
                    json_count(subtotal->doubts[resource][doubt]));
}

static void put_straggling(json_t *row, const struct subtotal *subtotal, uint64_t n_nodes)
{
    struct straggling found = {.runs = NAN, .seen = NAN, .expected = NAN};
    bool is = evidence_judge(&subtotal->evidence, n_nodes, &found);
    const char *side = found.side == SIDE_LEAST ? "least-busy" : "busiest";
    json_object_update_new(row, json_pack("{s:s?, s:o, s:o, s:o}", "straggler", is ? side : NULL,
                                          "straggler_jobs", json_count(found.seen),
                                          "straggler_of_jobs", json_count(found.runs),
                                          "straggler_by_chance", json_figure(found.expected)));
}

/* With no `about`, it is the total. */
static json_t *describe(const struct answer *answer, json_t *about, const struct subtotal *subtotal)
{
    json_t *row = about ? json_copy(about) : json_object(), *findings = json_object();
    json_object_set_new(row, "jobs", json_count(subtotal->jobs));
    put_figures(row, subtotal);
    size_t order[FINDINGS_MAX];
    for (size_t i = 0, n = subtotal_rank_findings(subtotal, order); i < n; i++)
        json_object_set_new(findings, findings_name(order[i]),
                            json_count(subtotal->findings[order[i]]));
    json_object_set_new(row, "findings", findings);
    put_doubts(row, subtotal);
    if (about && answer->request->by == PER_NODE)
        put_straggling(row, subtotal, answer->n_all);
    return row;
}

void answer_as_json(const struct answer *answer, struct buffer *out)
{
    const struct usage_request *request = answer->request;
    json_auto_t *head = json_pack(
        "{s:s, s:I, s:I, s:o, s:o, s:o, s:b, s:o}", "by", grouping_names[request->by], "since_us",
        (json_int_t)request->since_us, "until_us", (json_int_t)request->until_us, "total",
        describe(answer, NULL, &answer->total), "rows_left_out",
        json_u64(answer->n_all - answer->n), "passed_over", json_u64(answer->n_problems),
        "complete", answer->n_problems == 0 && answer->total.incomplete == 0, "notes",
        answer_notes(answer));
    buffer_add_text(out, "{\"type\":\"usage\"");
    json_add_members(out, head);
    buffer_add_text(out, ",\"rows\":[");
    for (size_t i = 0; i < answer->n; i++) {
        json_auto_t *row = describe(answer, answer->rows[i].about, &answer->rows[i].subtotal);
        buffer_add_text(out, i > 0 ? "," : "");
        json_add(out, row);
    }
    buffer_add_text(out, "]}\n");
}

static void add_cell(struct buffer *out, json_t *value)
{
    AUTO_BUFFER struct buffer counts = {0};
    const char *name;
    json_t *count;
    json_object_foreach(value, name, count)
        buffer_printf(&counts, "%s%s=%.0f", counts.size > 0 ? " " : "", name,
                      json_number_value(count));
    if (json_is_number(value))
        csv_add_number(out, value);
    else
        csv_add_text(out, json_string_value(value) ?: buffer_text(&counts));
}

void answer_as_csv(const struct answer *answer, struct renderer *renderer)
{
    const char *name;
    json_t *value;
    json_auto_t *titles = describe(answer, answer->blank, &answer->total);
    json_object_foreach(titles, name, value)
        csv_add_text(&renderer->out, name);
    csv_end_row(&renderer->out);
    for (size_t i = 0; i < answer->n; i++) {
        json_auto_t *row = describe(answer, answer->rows[i].about, &answer->rows[i].subtotal);
        json_object_foreach(row, name, value)
            add_cell(&renderer->out, value);
        csv_end_row(&renderer->out);
    }
    json_auto_t *notes = answer_notes(answer);
    for (size_t i = 0; i < json_array_size(notes); i++)
        say("%s", json_string_value(json_array_get(notes, i)));
}
