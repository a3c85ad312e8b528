#include "client/report/brief.h"

#include "client/render/table.h"
#include "client/render/time_bar.h"
#include "client/report/figures.h"
#include "util/text.h"

#define WIDTH 100

static void add_use(const json_t *report, struct buffer *text)
{
    const json_t *cpu = json_object_get(report, "cpu"), *memory = json_object_get(report, "memory");
    double use = json_get_figure(cpu, "use"), time_ns = json_get_figure(cpu, "time_ns");
    if (!isnan(use) && !json_get_bool(cpu, "assumed"))
        buffer_printf(text, ", and used %s%s of %s", at_least(json_get_bool(cpu, "use_at_least")),
                      label_percent(use).text, label_many(json_get_u64(cpu, "given"), "CPU").text);
    else if (!isnan(time_ns))
        buffer_printf(text, ", and used %s%s of CPU time", at_least(json_get_bool(cpu, "at_least")),
                      label_time(time_ns).text);
    buffer_add_text(text, ".");
    uint64_t needed = json_get_u64(memory, "needed_bytes");
    uint64_t limit = json_get_u64(memory, "limit_bytes");
    if (needed == 0)
        return;
    buffer_printf(text, " It needed %s%s of memory",
                  json_get_bool(memory, "needed_at_least")   ? "at least "
                  : json_get_bool(memory, "needed_estimate") ? "about "
                                                             : "",
                  label_size(needed).text);
    if (limit > 0)
        buffer_printf(text, ", with a limit of %s", label_size(limit).text);
    buffer_add_text(text, ".");
}

static void add_line(struct renderer *renderer, struct buffer *raw)
{
    AUTO_BUFFER struct buffer printable = {0};
    text_add_printable(&printable, buffer_text(raw));
    table_add_hanging(renderer, buffer_text(&printable), 2);
    buffer_clear(raw);
}

void brief_draw(struct renderer *renderer, const json_t *report)
{
    renderer->width = renderer->width ? MIN(renderer->width, WIDTH) : WIDTH;
    const json_t *nodes = json_object_get(report, "nodes"), *finding;
    const char *job = json_get_text(report, "job");
    uint64_t expected = json_get_u64(report, "nodes_expected");
    bool is_part = json_array_size(nodes) < expected;
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "hpcd: job %s ran for %s", job,
                  label_time(json_get_figure(report, "elapsed_ns")).text);
    if (is_part)
        buffer_printf(&text, " on %s", json_get_text(json_array_get(nodes, 0), "node"));
    add_use(report, &text);
    add_line(renderer, &text);
    if (is_part) {
        buffer_printf(&text, "It has %s. These figures, and any findings, are of that one alone.",
                      label_many(expected, "node").text);
        add_line(renderer, &text);
    }
    if (json_get_bool(json_object_get(report, "time_basis"), "sampled"))
        time_bar_draw(renderer, report);
    size_t i;
    json_array_foreach(json_object_get(report, "findings"), i, finding)
        table_finding(renderer, finding);
    if (!is_part)
        table_suggestion(renderer, json_object_get(report, "suggest"));
    buffer_printf(&text, "For the full report%s: hpcctl report --job %s",
                  is_part ? ", of all its nodes" : "", job);
    add_line(renderer, &text);
}
