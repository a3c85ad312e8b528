/* -f regions: CSV with a row for each region record, and one for each region of a summary. */
#include "client/render/render.h"

static const char *const numbers[] = {"calls",   "open",        "threads",
                                      "wall_ns", "max_wall_ns", "cpu_ns"};

/* Programs choose their own events, so those cannot have columns. */
static void add_pairs(struct buffer *out, const json_t *object)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)object, name, value) {
        buffer_printf(&text, "%s%s=", text.size > 0 ? " " : "", name);
        if (json_is_number(value))
            json_add(&text, value);
    }
    csv_add_text(out, buffer_text(&text));
}

static void add_row(struct buffer *out, const json_t *record, const json_t *region)
{
    AUTO_BUFFER struct buffer text = {0};
    render_target(record, false, &text);
    csv_add_text(out, json_get_text(record, "type"));
    csv_add_text(out, json_get_text(record, "watch"));
    csv_add_number(out, json_object_get(record, "seq"));
    csv_add_text(out, buffer_text(&text));
    csv_add_number(out, json_object_get(record, "time_us"));
    csv_add_text(out, json_get_text(region, "region"));
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        csv_add_number(out, json_object_get(region, numbers[i]));
    add_pairs(out, json_object_get(region, "totals"));
    add_pairs(out, json_object_get(region, "coverage"));

    buffer_clear(&text);
    render_words(json_object_get(record, "regions_incomplete"), &text);
    csv_add_text(out, buffer_text(&text));
    csv_end_row(out);
}

static void record(struct renderer *renderer, const json_t *record)
{
    struct buffer *out = &renderer->out;
    if (renderer->lines++ == 0) {
        buffer_add_text(out, "type,watch,seq,target,time_us,region,");
        for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
            csv_add_text(out, numbers[i]);
        buffer_add_text(out, "totals,coverage,incomplete\n");
    }
    if (streq(json_get_text(record, "type"), "region"))
        add_row(out, record, record);
    size_t i;
    const json_t *region;
    json_array_foreach(json_object_get(record, "regions"), i, region)
        add_row(out, record, region);
    render_region_notes(record, &renderer->notes);
}

static void list(struct renderer *renderer, const struct column *columns, const json_t *items)
{
    format_csv.list(renderer, columns, items);
}

static void item(struct renderer *renderer, const struct column *columns, const json_t *one)
{
    format_csv.item(renderer, columns, one);
}

const struct format format_regions = {
    .name = "regions", .record = record, .list = list, .item = item, .mixes = true};
