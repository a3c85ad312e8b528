#include "client/report/charts.h"

#include <stdio.h>

#include "client/report/figures.h"
#include "client/report/html.h"
#include "util/clock.h"

#define HEIGHT 1000
/* Columns that share one tool-tip. */
#define TIP_COLUMNS 6
#define TICKS_MAX 7
#define LIMIT_DRAWN 10
#define HEAT_LEVELS 10
#define HEAT_LABELS_MAX 32

static struct label time_at(const struct timeline *timeline, size_t column)
{
    return label_time(timeline->span_us * NS_PER_US * (double)column / TIMELINE_COLUMNS);
}

void charts_draw_axis(double span_us, struct buffer *out)
{
    static const struct {
        double us;
        const char *name;
        unsigned steps[10];
    } units[] = {
        {1, "µs", {1, 2, 5, 10, 20, 50, 100, 200, 500}},
        {1e3, "ms", {1, 2, 5, 10, 20, 50, 100, 200, 500}},
        {1e6, "s", {1, 2, 5, 10, 15, 30}},
        {6e7, "min", {1, 2, 5, 10, 15, 30}},
        {36e8, "h", {1, 2, 4, 6, 12}},
        {864e8, "d", {1, 2, 7, 14, 30, 100, 365, 36500, 36500000}},
    };
    buffer_add_text(out, "<div class=\"axis\">");
    for (size_t u = 0; u < ARRAY_SIZE(units); u++)
        for (const unsigned *step = units[u].steps; *step; step++) {
            double share = *step * units[u].us / span_us;
            if (share * TICKS_MAX < 1)
                continue;
            for (unsigned i = 0; i * share < 0.97; i++)
                buffer_printf(out, "<span style=\"left:%.2f%%\">%u %s</span>", 100 * i * share,
                              i * *step, i > 0 ? units[u].name : "");
            buffer_add_text(out, "</div>");
            return;
        }
    buffer_add_text(out, "</div>");
}

double charts_round_up(double value)
{
    static const double steps[] = {1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10};
    double power = 1e-12;
    while (power * 10 < value)
        power *= 10;
    size_t i = 0;
    while (i + 1 < ARRAY_SIZE(steps) && steps[i] * power < value * (1 - 1e-9))
        i++;
    return value > 0 ? steps[i] * power : 0;
}

static double round_up_in(const struct curve *curve, double value)
{
    double unit = 1;
    while (curve->in_bytes && value >= 1000 * unit)
        unit *= 1024;
    return charts_round_up(value / unit) * unit;
}

struct scale {
    double low, high;
};

static int y_of(const struct scale *scale, double value)
{
    return (int)whole_part(HEIGHT * (scale->high - value) / (scale->high - scale->low) + 0.5,
                           HEIGHT);
}

/* Each column is level, so a line is a staircase. It breaks where nothing is known. */
static void draw_curve(const struct cell *cells, const struct scale *scale, struct buffer *out)
{
    AUTO_BUFFER struct buffer line = {0};
    buffer_add_text(out, "<path class=\"band\" d=\"");
    for (size_t first = 0, end; first < TIMELINE_COLUMNS; first = end + 1) {
        for (end = first; end < TIMELINE_COLUMNS && cells[end].weight > 0;)
            end++;
        for (size_t c = first; c < end; c++) {
            buffer_printf(&line, c == first ? "M%zu %dh1" : "%.0zuV%dh1", c == first ? c : 0,
                          y_of(scale, cell_mean(&cells[c])));
            buffer_printf(out, c == first ? "M%zu %dh1" : "%.0zuV%dh1", c == first ? c : 0,
                          y_of(scale, cells[c].high));
        }
        for (size_t c = end; c-- > first;)
            buffer_printf(out, "V%dh-1%s", y_of(scale, cells[c].low), c == first ? "z" : "");
    }
    buffer_printf(out, "\"/><path class=\"line\" d=\"%s\"/>", buffer_text(&line));
}

static struct label label_signed(double value)
{
    struct label label;
    snprintf(label.text, sizeof(label.text), "%s%.40s", value < 0 ? "-" : "",
             label_figure(value < 0 ? -value : value).text);
    return label;
}

static struct label label_value(const struct curve *curve, double value)
{
    return curve->in_bytes ? label_size(whole_part(value + 0.5, UINT64_MAX)) : label_signed(value);
}

static void draw_tips(const struct timeline *timeline, const struct curve *curve,
                      struct buffer *out)
{
    for (size_t first = 0; first < TIMELINE_COLUMNS; first += TIP_COLUMNS) {
        struct cell all = {0};
        for (size_t c = first; c < first + TIP_COLUMNS; c++)
            cell_merge(&all, &curve->cells[c]);
        buffer_printf(out, "<rect x=\"%zu\" width=\"%d\" height=\"%d\"><title>%s to %s: ", first,
                      TIP_COLUMNS, HEIGHT, time_at(timeline, first).text,
                      time_at(timeline, first + TIP_COLUMNS).text);
        if (all.weight > 0)
            buffer_printf(out, "mean %s, from %s to %s", label_value(curve, cell_mean(&all)).text,
                          label_value(curve, all.low).text, label_value(curve, all.high).text);
        buffer_printf(out, "%s</title></rect>", all.weight > 0 ? "" : "not known");
    }
}

static void draw_marks(const bool *columns, struct buffer *out)
{
    buffer_add_text(out, "<path class=\"gap\" d=\"");
    for (size_t first = 0, end; first < TIMELINE_COLUMNS; first = end + 1) {
        for (end = first; end < TIMELINE_COLUMNS && columns[end];)
            end++;
        if (end > first)
            buffer_printf(out, "M%zu 0H%zuV%dH%zuz", first, end, HEIGHT, first);
    }
    buffer_add_text(out, "\"/>");
}

static void open_plot(const char *label, struct buffer *out)
{
    buffer_printf(out, "<svg viewBox=\"0 0 %d %d\" preserveAspectRatio=\"none\" role=\"img\"",
                  TIMELINE_COLUMNS, HEIGHT);
    html_add_between(out, " aria-label=\"", label, HTML_NAME_MAX, "\">");
}

static bool is_clock(const struct timeline *timeline, const struct curve *curve)
{
    return curve->event != NO_EVENT &&
           timeline->nodes->catalog->table.events[curve->event].is_clock;
}

static void draw_caption(const struct timeline *timeline, const struct curve *curve, bool dashed,
                         struct buffer *out)
{
    const struct series *series = curve->series;
    struct label unit = series_rate_unit(series);
    struct label limit =
        dashed ? label_printf("(dashed: limit)")
               : label_printf("(limit: %.20s)", label_value(curve, curve->limit).text);
    bool ipc = series->kind == SERIES_METRIC && streq(series->name, "ipc");
    html_add_between(out, "<figcaption><b>",
                     is_clock(timeline, curve) ? "CPUs busy"
                     : ipc                     ? "Instructions per cycle"
                                               : series->name,
                     HTML_NAME_MAX, "</b>");
    html_add_between(out, " ",
                     curve->limit > 0            ? limit.text
                     : dashed                    ? "(dashed: given)"
                     : is_clock(timeline, curve) ? ""
                     : streq(unit.text, "/s")    ? "a second"
                                                 : unit.text,
                     HTML_NAME_MAX, curve->estimated ? " (estimated)" : "");
    uint64_t after_us = curve->peak_us - MIN(timeline->start_us, curve->peak_us);
    buffer_printf(out, "<span>peak %s at %s", label_value(curve, curve->peak).text,
                  label_time((double)after_us * NS_PER_US).text);
    json_auto_t *name = node_name(curve->peak_node);
    if (timeline->nodes->n > 1)
        html_add_between(out, " on ", json_string_value(name) ?: "", HTML_NAME_MAX, "");
    buffer_add_text(out, "</span></figcaption>");
}

static void draw_chart(const struct timeline *timeline, const struct curve *curve, const bool *gaps,
                       struct buffer *out)
{
    struct cell all = {0};
    for (size_t c = 0; c < TIMELINE_COLUMNS; c++)
        cell_merge(&all, &curve->cells[c]);
    /* A limit that is far above would flatten the curve. */
    double given = curve->limit <= LIMIT_DRAWN * all.high ? curve->limit : 0;
    for (const struct node *node = timeline->nodes->items; node < nodes_end(timeline->nodes);
         node++)
        given = is_clock(timeline, curve) && !node->assumed && node->given > given ? node->given
                                                                                   : given;
    /* A sample is read a moment off its time, and can so pass what was given. */
    struct scale scale = {
        -charts_round_up(-all.low),
        given > 0 && all.high <= 1.02 * given ? given : round_up_in(curve, MAX(all.high, given))};
    scale.high += scale.high == scale.low;
    buffer_printf(out, "<figure class=\"chart%s\">", curve == timeline->curves ? " wide" : "");
    draw_caption(timeline, curve, given > 0, out);
    buffer_printf(out, "<div class=\"scale\"><span>%s</span><span>%s</span><span>%s</span></div>",
                  label_value(curve, scale.high).text,
                  label_value(curve, (scale.high + scale.low) / 2).text,
                  label_signed(scale.low + 0.0).text);
    open_plot(curve->series->name, out);
    buffer_printf(out, "<path class=\"grid\" d=\"M0 0h%dM0 %dh%d\"/>", TIMELINE_COLUMNS, HEIGHT / 2,
                  TIMELINE_COLUMNS);
    draw_marks(gaps, out);
    if (given > 0)
        buffer_printf(out, "<path class=\"given\" d=\"M0 %dh%d\"/>", y_of(&scale, given),
                      TIMELINE_COLUMNS);
    draw_curve(curve->cells, &scale, out);
    draw_tips(timeline, curve, out);
    buffer_add_text(out, "</svg>");
    charts_draw_axis(timeline->span_us, out);
    buffer_add_text(out, "</figure>\n");
}

static void draw_gaps(const struct timeline *timeline, struct buffer *out)
{
    for (size_t i = 0; i < timeline->n_reasons; i++) {
        const char *name = json_string_value(timeline->reasons[i].name) ?: "";
        html_add_between(out, "<figure class=\"gaps wide\"><figcaption>Gap: <b>", name,
                         HTML_NAME_MAX, "</b></figcaption>");
        open_plot(name, out);
        draw_marks(timeline->reasons[i].columns, out);
        buffer_add_text(out, "</svg></figure>\n");
    }
}

void charts_draw_curves(const struct timeline *timeline, struct buffer *out)
{
    bool gaps[TIMELINE_COLUMNS] = {0};
    for (size_t i = 0; i < timeline->n_reasons; i++)
        for (size_t c = 0; c < TIMELINE_COLUMNS; c++)
            gaps[c] |= timeline->reasons[i].columns[c];
    buffer_printf(out,
                  "<p class=\"note\">%s, and the band reaches from the lowest sample to the "
                  "highest.%s Point at a chart for its values.</p><div class=\"charts\">",
                  timeline->nodes->n > 1 ? "Values are per node. The line is the mean of the nodes"
                                         : "The line is the mean",
                  timeline->n_reasons > 0 ? " Shaded stretches are gaps." : "");
    /* The first, then the measurements, and then the other events and metrics. */
    for (int rank = 0; rank < 3; rank++) {
        for (size_t i = 0; i < timeline->n_curves; i++) {
            const struct curve *curve = &timeline->curves[i];
            if (curve->peak_node && rank == (i == 0 ? 0 : curve->is_measurement ? 1 : 2))
                draw_chart(timeline, curve, gaps, out);
        }
        if (rank == 0)
            draw_gaps(timeline, out);
    }
    buffer_add_text(out, "</div>");
    if (timeline->n_left_out > 0)
        buffer_printf(out,
                      "<p class=\"note\">%zu more have no chart; 'hpcctl filter -e' chooses "
                      "events.</p>",
                      timeline->n_left_out);
}

enum view {
    VIEW_MEAN,
    VIEW_HIGH,
    VIEW_LOW,
    VIEWS
};

static int level_of(const struct cell *cell, enum view view, double top)
{
    if (cell->weight <= 0)
        return -1;
    double value = view == VIEW_MEAN ? cell_mean(cell) : view == VIEW_HIGH ? cell->high : cell->low;
    double level = value / top * HEAT_LEVELS;
    return level >= HEAT_LEVELS - 1 ? HEAT_LEVELS - 1 : level > 0 ? (int)level : 0;
}

/* A path for each colour, with a stroke for each stretch of a row. */
static void draw_view(const struct heat *heat, enum view view, double top, struct buffer *out)
{
    buffer_printf(out, "<g class=\"view%d\">", view);
    for (int level = 0; level < HEAT_LEVELS; level++) {
        buffer_printf(out, "<path class=\"h%d\" d=\"", level);
        for (size_t row = 0; row < heat->n_rows; row++)
            for (size_t first = 0, end, pen = 0; first < HEAT_COLUMNS; first = end + 1) {
                for (end = first;
                     end < HEAT_COLUMNS && level_of(&heat->cells[row][end], view, top) == level;)
                    end++;
                if (end == first)
                    continue;
                if (pen == 0)
                    buffer_printf(out, "M%zu %zuh%zu", first, row, end - first);
                else
                    buffer_printf(out, "m%zu 0h%zu", first - pen, end - first);
                pen = end;
            }
        buffer_add_text(out, "\"/>");
    }
    buffer_add_text(out, "</g>");
}

static void draw_legend(const struct heat *heat, double top, struct buffer *out)
{
    buffer_add_text(out, "<div class=\"legend\">0<span>");
    for (int level = 0; level < HEAT_LEVELS; level++)
        buffer_printf(out, "<i class=\"h%d\"></i>", level);
    buffer_printf(out, "</span>%s ", heat->is_share ? "100% busy" : label_figure(top).text);
    if (!heat->is_share) {
        html_add_text(out, heat->curve->series->name, HTML_NAME_MAX);
        html_add_between(out, " ", series_rate_unit(heat->curve->series).text, HTML_NAME_MAX, "");
    }
    buffer_add_text(out, "<span><i class=\"none\"></i>not known</span></div>");
}

void charts_draw_heat(const struct timeline *timeline, struct buffer *out)
{
    static const char *const views[] = {"Mean", "Highest", "Lowest"};
    const struct heat *heat = &timeline->heat;
    struct cell all = {0};
    for (size_t row = 0; row < heat->n_rows; row++)
        for (size_t c = 0; c < HEAT_COLUMNS; c++)
            cell_merge(&all, &heat->cells[row][c]);
    double top = heat->is_share || all.high <= 0 ? 1 : all.high;
    buffer_add_text(out, "<div class=\"heat\">");
    for (enum view view = 0; view < VIEWS; view++)
        buffer_printf(
            out,
            "<input type=\"radio\" name=\"view\" id=\"view%d\"%s><label for=\"view%d\">%s</label>",
            view, view == VIEW_MEAN ? " checked" : "", view, views[view]);
    size_t height = MIN(MAX(heat->n_rows * 14, MIN(heat->n_rows * 28, 224)), 512);
    buffer_printf(out, "<figure><div class=\"rows\" style=\"height:%zupx\">", height);
    size_t every = (heat->n_rows + HEAT_LABELS_MAX - 1) / HEAT_LABELS_MAX;
    for (size_t row = 0; row < heat->n_rows; row += every) {
        buffer_printf(out, "<span style=\"top:%.2f%%\">",
                      100 * ((double)row + 0.5) / (double)heat->n_rows);
        html_add_between(out, "", json_string_value(json_array_get(heat->labels, row)) ?: "",
                         HTML_NAME_MAX, "</span>");
    }
    buffer_printf(out,
                  "</div><svg viewBox=\"0 -.5 %d %zu\" style=\"height:%zupx\" "
                  "preserveAspectRatio=\"none\" role=\"img\" aria-label=\"heat map\">",
                  HEAT_COLUMNS, heat->n_rows, height);
    for (enum view view = 0; view < VIEWS; view++)
        draw_view(heat, view, top, out);
    for (size_t row = 0; row < heat->n_rows; row++) {
        buffer_printf(out, "<rect y=\"%.1f\" width=\"%d\" height=\"1\"><title>", (double)row - 0.5,
                      HEAT_COLUMNS);
        html_add_between(out, "", json_string_value(json_array_get(heat->labels, row)) ?: "",
                         HTML_NAME_MAX,
                         heat->grouping > 1 ? " and on</title></rect>" : "</title></rect>");
    }
    buffer_add_text(out, "</svg>");
    charts_draw_axis(timeline->span_us, out);
    buffer_add_text(out, "</figure>");
    draw_legend(heat, top, out);
    buffer_add_text(out, "</div>\n");
    if (heat->grouping > 1)
        buffer_printf(out,
                      "<p class=\"note\">Each row stands for %s. One that differs from the rest "
                      "shows in the highest or the lowest sample.</p>",
                      label_many(heat->grouping, heat->by_cpu ? "CPU" : "node").text);
}
