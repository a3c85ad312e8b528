#include "client/report/time_chart.h"

#include "client/report/charts.h"
#include "client/report/figures.h"
#include "client/report/html.h"
#include "client/report/spent.h"
#include "util/clock.h"

#define SIZE 1000

static void draw_bar(const json_t *report, struct buffer *out)
{
    const json_t *time = json_object_get(report, "time");
    unsigned percents[SPENT_KINDS];
    time_bar_round(time, 100, percents);
    buffer_add_text(out, "<div class=\"shares\">");
    for (size_t i = 0; i < SPENT_KINDS; i++)
        if (percents[i] > 0)
            buffer_printf(out, "<i class=\"%s\" style=\"flex:%u\" title=\"%s\"></i>",
                          spent_kinds[i].key, percents[i], spent_kinds[i].title);
    buffer_add_text(out, "</div><div class=\"kinds\">");
    for (size_t i = 0; i < SPENT_KINDS; i++)
        if (percents[i] > 0)
            buffer_printf(out, "<span><i class=\"%s\"></i>%s <b>%u%%</b></span> ",
                          spent_kinds[i].key, spent_kinds[i].title, percents[i]);
    AUTO_BUFFER struct buffer text = {0};
    time_bar_describe(report, &text);
    html_add_between(out, "</div><p class=\"note\">", buffer_text(&text), HTML_TEXT_MAX, "</p>\n");
}

/* Its height leaves out the time held, and nodes that had not started or had ended. */
static void draw_stretch(const struct phases *phases, size_t i, size_t n_nodes, struct buffer *out)
{
    const struct spent *spent = &phases->stretches[i];
    double from_ns = (double)i * phases->stretch_ns;
    double to_ns = MIN(from_ns + phases->stretch_ns, phases->span_ns);
    double x = SIZE * from_ns / phases->span_ns, width = SIZE * to_ns / phases->span_ns - x;
    double total_ns = spent_total(spent), y = SIZE;
    double full = SIZE * MIN(spent->length_ns / ((to_ns - from_ns) * (double)n_nodes), 1);
    AUTO_BUFFER struct buffer tip = {0};
    for (size_t k = 0; total_ns > 0 && k < SPENT_KINDS; k++) {
        double share = spent->ns[k] / total_ns;
        if (share >= 0.005)
            buffer_printf(&tip, "\n%s %s", spent_kinds[k].title, label_percent(share).text);
        if (share * full >= 0.5)
            buffer_printf(out, "<path class=\"%s\" d=\"M%.1f %.1fh%.1fv-%.1fh-%.1fz\"/>",
                          spent_kinds[k].key, x, y, width + 0.1, share * full, width + 0.1);
        y -= share * full;
    }
    buffer_printf(out,
                  "<rect x=\"%.1f\" width=\"%.1f\" height=\"%d\"><title>%s to %s%s</title></rect>",
                  x, width, SIZE, label_time(from_ns).text, label_time(to_ns).text,
                  tip.size > 0 ? buffer_text(&tip) : "\nheld");
}

void time_chart_draw(const json_t *report, const struct nodes *nodes, struct buffer *out)
{
    draw_bar(report, out);
    struct phases phases;
    nodes_phases(nodes, &phases);
    if (phases.n < 2)
        return;
    buffer_printf(out,
                  "<figure class=\"chart wide course\"><div class=\"scale\"><span>100%%</span>"
                  "<span>50%%</span><span>0</span></div><svg viewBox=\"0 0 %d %d\" "
                  "preserveAspectRatio=\"none\" role=\"img\" aria-label=\"the shares over time\">",
                  SIZE, SIZE);
    for (size_t i = 0; i < phases.n; i++)
        draw_stretch(&phases, i, nodes->n, out);
    buffer_add_text(out, "</svg>");
    charts_draw_axis(phases.span_ns / NS_PER_US, out);
    buffer_add_text(out, "</figure>\n");
}
