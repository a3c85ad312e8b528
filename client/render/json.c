/* -f json: what the daemon sent, one object a line. */
#include "client/render/render.h"

static void record(struct renderer *renderer, const json_t *object)
{
    json_add(&renderer->out, object);
    buffer_add_text(&renderer->out, "\n");
}

static bool scanned(struct renderer *renderer, const struct log_record *record)
{
    buffer_add(&renderer->out, record->text.text, record->text.size);
    buffer_add_text(&renderer->out, "\n");
    return true;
}

static void item(struct renderer *renderer, UNUSED const struct column *columns,
                 const json_t *object)
{
    record(renderer, object);
}

static void list(struct renderer *renderer, UNUSED const struct column *columns,
                 const json_t *items)
{
    for (size_t i = 0; i < json_array_size(items); i++)
        record(renderer, json_array_get(items, i));
}

const struct format format_json = {
    .name = "json", .record = record, .list = list, .item = item, .scanned = scanned};
