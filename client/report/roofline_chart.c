/* The roofline of a run's mean node. Both axes are logarithmic, and all positions here are
 * exponents of 10. */
#include "client/report/figures.h"
#include "client/report/html.h"
#include "client/report/roofline.h"

#define WIDTH 640
#define HEIGHT 330
#define LEFT 92
#define RIGHT 16
#define TOP 10
#define BOTTOM 44
#define POINTS_MAX 512
#define DECADES_MAX 8
#define EXPONENT_MAX 24

struct range {
    double low, high;
};

struct chart {
    struct range x, y;
    struct buffer *out;
};

/* NaN for what has no place on such an axis. */
static double exponent(double value)
{
    return value > 0 && fabs(log10(value)) < EXPONENT_MAX ? log10(value) : NAN;
}

/* Whole decades, with room around `value`. A NaN changes nothing. */
static void widen(struct range *range, double value, double room)
{
    range->low = fmin(range->low, floor(value - room));
    range->high = fmax(range->high, ceil(value + room));
}

static double share_of(struct range range, double value)
{
    return (value - range.low) / (range.high - range.low);
}

static double x_of(const struct chart *chart, double x)
{
    return LEFT + (WIDTH - LEFT - RIGHT) * share_of(chart->x, x);
}

static double y_of(const struct chart *chart, double y)
{
    return HEIGHT - BOTTOM - (HEIGHT - BOTTOM - TOP) * share_of(chart->y, y);
}

static void draw_text(const struct chart *chart, double x, double y, const char *anchor,
                      const char *text)
{
    buffer_printf(chart->out, "<text x=\"%.0f\" y=\"%.0f\" text-anchor=\"%s\">", x, y, anchor);
    html_add_between(chart->out, "", text, HTML_NAME_MAX, "</text>");
}

static int step_of(struct range range)
{
    return 1 + (int)(range.high - range.low) / (DECADES_MAX + 1);
}

static void draw_axes(const struct chart *chart, bool has_intensity)
{
    for (int x = (int)chart->x.low; x <= (int)chart->x.high; x += step_of(chart->x)) {
        buffer_printf(chart->out, "<path class=\"grid\" d=\"M%.0f %dV%d\"/>", x_of(chart, x), TOP,
                      HEIGHT - BOTTOM);
        draw_text(chart, x_of(chart, x), HEIGHT - BOTTOM + 17, "middle",
                  label_figure(pow(10, x)).text);
    }
    for (int y = (int)chart->y.low; y <= (int)chart->y.high; y += step_of(chart->y)) {
        buffer_printf(chart->out, "<path class=\"grid\" d=\"M%d %.0fH%d\"/>", LEFT, y_of(chart, y),
                      WIDTH - RIGHT);
        draw_text(chart, LEFT - 6, y_of(chart, y) + 4, "end",
                  label_per_second(pow(10, y), "FLOP").text);
    }
    draw_text(chart, (LEFT + WIDTH - RIGHT) / 2.0, HEIGHT - 6, "middle",
              has_intensity
                  ? "FLOP for each byte of DRAM traffic"
                  : "FLOP for each byte of DRAM traffic, which is not known for this run");
}

static void draw_roofs(const struct chart *chart, double memory, const double *peaks)
{
    static const char *const names[] = {"double", "single"};
    double from = fmax(chart->x.low, chart->y.low - memory);
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        buffer_printf(chart->out, "<path class=\"roof %s\" d=\"M%.1f %.1fL%.1f %.1fH%d\"/>",
                      names[i], x_of(chart, from), y_of(chart, from + memory),
                      x_of(chart, peaks[i] - memory), y_of(chart, peaks[i]), WIDTH - RIGHT);
        draw_text(
            chart, WIDTH - RIGHT - 4, y_of(chart, peaks[i]) + (i == 0 ? 15 : -6), "end",
            label_printf("%s %.30s", names[i], label_per_second(pow(10, peaks[i]), "FLOP").text)
                .text);
    }
    double x = (from + 3 * (peaks[0] - memory)) / 4;
    draw_text(chart, x_of(chart, x) - 8, y_of(chart, x + memory) - 6, "end",
              label_printf("DRAM %.30s", label_per_second(pow(10, memory), "B").text).text);
}

static void draw_point(const struct chart *chart, const json_t *point, double n, const char *name)
{
    double flops = json_get_figure(point, "flops");
    double intensity = flops / json_get_figure(point, "memory_bandwidth");
    double x = exponent(intensity), y = exponent(flops / n);
    if (!(x >= chart->x.low && x <= chart->x.high && y >= chart->y.low && y <= chart->y.high))
        return;
    bool is_node = json_get_string(point, "node");
    buffer_printf(chart->out, "<circle class=\"%s\" cx=\"%.1f\" cy=\"%.1f\" r=\"%d\">",
                  is_node ? "node" : "run", x_of(chart, x), y_of(chart, y), is_node ? 3 : 6);
    html_add_between(chart->out, "<title>", name, HTML_NAME_MAX, "");
    buffer_printf(chart->out, ": %s at %s FLOP a byte</title></circle>",
                  label_per_second(flops / n, "FLOP").text, label_figure(intensity).text);
}

void roofline_draw(const json_t *report, struct buffer *out)
{
    const json_t *roofline = json_object_get(report, "roofline");
    const json_t *ceilings = json_object_get(roofline, "ceilings");
    const json_t *points = json_object_get(roofline, "by_node");
    size_t n = json_array_size(points), stride = 1 + n / (POINTS_MAX + 1);
    double x = exponent(json_get_figure(roofline, "arithmetic_intensity"));
    double y = exponent(json_get_figure(roofline, "flops") / (double)n);
    double memory = exponent(json_get_figure(ceilings, "memory_bandwidth") / (double)n);
    double peaks[] = {exponent(json_get_figure(ceilings, "flops_dp") / (double)n),
                      exponent(json_get_figure(ceilings, "flops_sp") / (double)n)};
    bool has_roofs = !isnan(memory + peaks[0] + peaks[1]);
    if (isnan(y) || (isnan(x) && !has_roofs))
        return;

    struct chart chart = {{NAN, NAN}, {NAN, NAN}, out};
    widen(&chart.x, x, 0.3);
    widen(&chart.y, y, 0.3);
    for (size_t i = 0; has_roofs && i < ARRAY_SIZE(peaks); i++) {
        widen(&chart.x, peaks[i] - memory, 1);
        widen(&chart.y, peaks[i], 0.3);
    }
    const char *whose = n > 1 ? "the mean node" : "this run";
    buffer_printf(out,
                  "<svg class=\"roofline\" viewBox=\"0 0 %d %d\" role=\"img\" "
                  "aria-label=\"the roofline of %s\">",
                  WIDTH, HEIGHT, whose);
    draw_axes(&chart, !isnan(x));
    if (has_roofs)
        draw_roofs(&chart, memory, peaks);
    for (size_t i = 0; n > 1 && i < n; i += stride)
        draw_point(&chart, json_array_get(points, i), 1,
                   json_get_text(json_array_get(points, i), "node"));
    draw_point(&chart, roofline, (double)n, whose);
    if (isnan(x))
        buffer_printf(out, "<path class=\"level\" d=\"M%d %.1fH%d\"/>", LEFT, y_of(&chart, y),
                      WIDTH - RIGHT);
    draw_text(&chart, isnan(x) ? WIDTH - RIGHT - 4 : x_of(&chart, x) + 10, y_of(&chart, y) + 16,
              isnan(x) ? "end" : "start", whose);
    buffer_add_text(out, "</svg>\n");
}
