#include "client/report/flame.h"

#include "client/report/catalog.h"
#include "client/report/html.h"

#define SIZE_MAX_BYTES 400000
#define DEPTH_MAX 96
#define NARROWEST_SHARE 0.001
/* A narrower frame has room for a letter or two. */
#define NAMED_SHARE 0.025
#define HUES 6
/* In place of a semicolon, so that a stack sorts next to those that go on from it. */
#define JOINT "\1"

void flame_take(struct flame *flame, const struct log_record *record)
{
    if (record->type == LOG_HEADER && !flame->event) {
        json_auto_t *stacks = span_json(record_member(record, SPAN("stacks")));
        flame->event = json_incref(json_array_get(json_object_get(stacks, "events"), 0));
    }
    if (record->type != LOG_STACK) {
        address_space_take(&flame->space, record);
        return;
    }
    json_auto_t *event = span_json(record_member(record, SPAN("event")));
    flame->event = flame->event ?: json_incref(event);
    if (!json_is_string(event) || !json_equal(event, flame->event)) {
        flame->n_others++;
        return;
    }
    struct named_stack stack = address_space_resolve(&flame->space, record);
    flame->n_stacks++;
    flame->libraries.libraries = flame->ranks.libraries = flame->ranks.per_rank = true;
    profile_add_folded(&flame->stacks, &stack);
    profile_add_functions(&flame->functions, "", &stack);
    profile_add_functions(&flame->libraries, "", &stack);
    if (stack.rank != LOG_ABSENT)
        profile_add_functions(&flame->ranks, "", &stack);
}

struct stack {
    const char *text;
    double weight;
};

struct drawing {
    struct buffer *out;
    size_t limit;
    double total;
    double narrowest;
    struct buffer name;
};

static int by_text(const void *a, const void *b)
{
    return strcmp(((const struct stack *)a)->text, ((const struct stack *)b)->text);
}

static void open_frame(struct drawing *drawing, const char *text, size_t size, double weight,
                       double parent, unsigned depth)
{
    buffer_clear(&drawing->name);
    buffer_add(&drawing->name, text, size);
    const char *name = buffer_text(&drawing->name);
    unsigned hash = 0;
    for (const char *c = name; *c; c++)
        hash = hash * 31 + (unsigned char)*c;
    bool kernel = strstr(name, "_[k]") || streq(name, "[kernel]");
    buffer_printf(drawing->out, "<div style=\"width:%.3f%%\"><b class=\"f%c\" title=\"",
                  100 * weight / parent,
                  depth == 0 ? 't'
                  : kernel   ? 'k'
                             : (char)('0' + hash % HUES));
    html_add_text(drawing->out, name, HTML_NAME_MAX);
    buffer_printf(drawing->out, ": %.1f%%\">", 100 * weight / drawing->total);
    html_add_between(drawing->out, "", weight < NAMED_SHARE * drawing->total ? "" : name,
                     HTML_NAME_MAX, "</b>");
}

/* All these stacks share their first `at` bytes. */
/* NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX bounds it */
static void draw_level(struct drawing *drawing, const struct stack *stacks, size_t n, size_t at,
                       double parent, unsigned depth)
{
    for (size_t first = 0, end; first < n && drawing->out->size < drawing->limit; first = end) {
        const char *text = stacks[first].text + at;
        size_t size = strcspn(text, JOINT), leaves = 0;
        double weight = 0;
        for (end = first; end < n && strncmp(stacks[end].text + at, text, size) == 0 &&
                          (unsigned char)stacks[end].text[at + size] <= *JOINT;
             end++) {
            weight += stacks[end].weight;
            leaves += !stacks[end].text[at + size];
        }
        if (weight < drawing->narrowest * drawing->total)
            continue;
        open_frame(drawing, text, size, weight, parent, depth);
        if (first + leaves < end && depth + 1 < DEPTH_MAX) {
            buffer_add_text(drawing->out, "<div>");
            draw_level(drawing, stacks + first + leaves, end - first - leaves, at + size + 1,
                       weight, depth + 1);
            buffer_add_text(drawing->out, "</div>");
        }
        buffer_add_text(drawing->out, "</div>");
    }
}

void flame_draw(struct flame *flame, struct buffer *out)
{
    AUTO_BUFFER struct buffer folded = {0}, items = {0};
    profile_fold(&flame->stacks, &folded);
    struct drawing drawing = {.out = out, .narrowest = NARROWEST_SHARE};
    char *rest = folded.size > 0 ? (char *)buffer_text(&folded) : NULL;
    for (char *line; (line = strsep(&rest, "\n")) && *line;) {
        char *space = strrchr(line, ' ');
        *space = '\0';
        struct stack stack = {line, strtod(space + 1, NULL)};
        for (char *c = line; (c = strchr(c, ';'));)
            *c = *JOINT;
        buffer_add(&items, &stack, sizeof(stack));
        drawing.total += stack.weight;
    }
    size_t n = items.size / sizeof(struct stack);
    if (n == 0 || drawing.total <= 0)
        return;
    qsort(items.data, n, sizeof(struct stack), by_text);
    buffer_add_text(out, "<div class=\"flame\">");
    size_t start = out->size;
    drawing.limit = start + SIZE_MAX_BYTES;
    for (;;) {
        out->size = start;
        draw_level(&drawing, (struct stack *)items.data, n, 0, drawing.total, 0);
        if (out->size < drawing.limit)
            break;
        drawing.narrowest *= 2;
    }
    buffer_printf(
        out,
        "</div><p class=\"note\">Callers are below what they call, and width is the share "
        "of the whole; the order means nothing. Blue is the kernel. Point at a frame for its name "
        "and share. "
        "Frames under %g%% or over %d deep are left out.</p>\n",
        100 * drawing.narrowest, DEPTH_MAX);
    buffer_free(&drawing.name);
}

void flame_free(struct flame *flame)
{
    json_decref(flame->event);
    address_space_free(&flame->space);
    profile_free(&flame->stacks);
    profile_free(&flame->functions);
    profile_free(&flame->libraries);
    profile_free(&flame->ranks);
}
