#include "client/usage/plots.h"

#include <time.h>

#include "client/report/charts.h"
#include "client/report/findings.h"
#include "client/report/html.h"
#include "client/usage/wording.h"

#define HEIGHT 1000
#define DATES_MAX 4
#define ROWS_DRAWN 15
#define LEGEND                                                                         \
    "<div class=\"legend\"><i class=\"used\"></i>used <i class=\"wasted\"></i>wasted " \
    "<i class=\"unjudged\"></i>given, use unknown</div>"

/* The parts of a bar, from its foot. */
enum {
    PIECES = 3
};
static const char *const piece_names[PIECES] = {"used", "wasted", "unjudged"};

/* Returns their sum. */
static double find_pieces(const struct subtotal *subtotal, enum resource resource,
                          double pieces[PIECES])
{
    const double *amounts = &subtotal->figures[FIGURE(resource, 0)];
    bool given = resource != RESOURCE_ENERGY;
    pieces[0] = amounts[AMOUNT_USED];
    pieces[1] = given ? amounts[AMOUNT_WASTED] : 0;
    pieces[2] = given ? MAX(amounts[AMOUNT_GIVEN] - amounts[AMOUNT_JUDGED], 0) : 0;
    return pieces[0] + pieces[1] + pieces[2];
}

static void add_amounts(const struct subtotal *subtotal, enum resource resource, struct buffer *out)
{
    struct label used = label_marked(subtotal_figure(subtotal, resource, AMOUNT_USED));
    html_add_between(out, "", used.text, HTML_NAME_MAX, " used");
    if (resource != RESOURCE_ENERGY)
        html_add_between(out, ", ",
                         label_marked(subtotal_figure(subtotal, resource, AMOUNT_WASTED)).text,
                         HTML_NAME_MAX, " wasted");
}

static struct label label_day(const struct answer *answer, size_t bar)
{
    struct label label = {0};
    struct tm time;
    time_t start = (answer->first_day + (int64_t)bar * answer->days_each) * 86400;
    if (gmtime_r(&start, &time))
        strftime(label.text, sizeof(label.text), "%F", &time);
    return label;
}

static void draw_days(const struct answer *answer, enum resource resource, struct buffer *out)
{
    size_t n = answer->n_bars;
    double pieces[PIECES], top = 0;
    for (size_t i = 0; i < n; i++)
        top = fmax(top, find_pieces(&answer->bars[i], resource, pieces));
    top = charts_round_up(top) ?: 1;
    buffer_printf(out,
                  "<figure class=\"chart%s\"><figcaption><b>%s</b> %s</figcaption>"
                  "<div class=\"scale\"><span>%s</span><span>%s</span><span>0</span></div>"
                  "<svg viewBox=\"0 0 %zu %d\" preserveAspectRatio=\"none\" role=\"img\" "
                  "aria-label=\"%s\"><path class=\"grid\" d=\"M0 0h%zuM0 %dh%zu\"/>",
                  resource == RESOURCE_CPU ? " wide" : "", resource_titles[resource],
                  resource_units[resource], label_figure(top).text, label_figure(top / 2).text, n,
                  HEIGHT, resource_titles[resource], n, HEIGHT / 2, n);
    for (size_t i = 0; i < n; i++) {
        const struct subtotal *subtotal = &answer->bars[i];
        double foot = HEIGHT;
        find_pieces(subtotal, resource, pieces);
        for (size_t k = 0; k < PIECES; k++) {
            double height = HEIGHT * pieces[k] / top;
            buffer_printf(out, "<path class=\"%s\" d=\"M%zu.1 %.0fh.8V%.0fh-.8z\"/>",
                          piece_names[k], i, foot, foot - height);
            foot -= height;
        }
        buffer_printf(out, "<rect x=\"%zu\" width=\"1\" height=\"%d\"><title>%s: %s; ", i, HEIGHT,
                      label_day(answer, i).text, label_jobs(subtotal->jobs).text);
        add_amounts(subtotal, resource, out);
        buffer_add_text(out, "</title></rect>");
    }
    buffer_add_text(out, "</svg><div class=\"axis\">");
    size_t every = (n + DATES_MAX - 1) / DATES_MAX;
    for (size_t i = every / 2; i < n; i += every)
        buffer_printf(out, "<span style=\"left:%.2f%%\">%s</span>",
                      100 * ((double)i + 0.5) / (double)n, label_day(answer, i).text);
    buffer_add_text(out, "</div></figure>\n");
}

void plots_draw_days(const struct answer *answer, struct buffer *out)
{
    buffer_printf(out,
                  "<p class=\"note\">Each bar has the whole of the jobs that ended in %s, by UTC. "
                  "Point at one for its values.</p><div class=\"charts\">",
                  label_many((uint64_t)answer->days_each, "day").text);
    for (enum resource resource = 0; resource < RESOURCES; resource++)
        if (answer_has(answer, resource))
            draw_days(answer, resource, out);
    buffer_add_text(out, "</div>" LEGEND);
}

static void add_piece(const char *name, double share, struct buffer *out)
{
    buffer_printf(out, "<i class=\"%s\" style=\"width:%.2f%%\"></i>", name,
                  share > 0 ? 100 * share : 0);
}

void plots_draw_rows(const struct answer *answer, struct buffer *out)
{
    enum resource resource = answer->request->sort;
    const struct row *end = answer->rows + MIN(answer->n, ROWS_DRAWN);
    double pieces[PIECES], top = 0;
    for (const struct row *row = answer->rows; row < end; row++)
        top = fmax(top, find_pieces(&row->subtotal, resource, pieces));
    buffer_printf(out, "<p class=\"note\">%s, in %s.</p><div class=\"ranked\">",
                  resource_titles[resource], resource_units[resource]);
    for (const struct row *row = answer->rows; row < end; row++) {
        AUTO_BUFFER struct buffer name = {0};
        row_name(answer, row, &name);
        html_add_between(out, "<span>", buffer_text(&name), HTML_NAME_MAX, "</span><div>");
        find_pieces(&row->subtotal, resource, pieces);
        for (size_t k = 0; top > 0 && k < PIECES; k++)
            add_piece(piece_names[k], pieces[k] / top, out);
        buffer_add_text(out, "</div><small>");
        add_amounts(&row->subtotal, resource, out);
        buffer_add_text(out, "</small>\n");
    }
    buffer_add_text(out, "</div>");
}

void plots_draw_findings(const struct answer *answer, struct buffer *out)
{
    const struct subtotal *total = &answer->total;
    size_t order[FINDINGS_MAX], n = subtotal_rank_findings(total, order);
    buffer_add_text(out, n > 0 ? "<div class=\"ranked\">" : "<div>None were made.");
    for (size_t i = 0; i < n; i++) {
        double jobs = total->findings[order[i]];
        buffer_printf(out, "<span>%s</span><div>", findings_name(order[i]));
        add_piece("wasted", jobs / total->findings[order[0]], out);
        buffer_printf(out, "</div><small>%s", label_jobs(jobs).text);
        html_add_between(out, ", ", label_percent(jobs / total->jobs).text, HTML_NAME_MAX,
                         "</small>\n");
    }
    buffer_add_text(out, "</div>");
}
