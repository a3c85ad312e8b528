#include "client/report/catalog.h"

#include "record/measurement.h"

#define PARSED_MAX 64
#define PARSED_SIZE_MAX 16384

static json_t *parse(struct catalog *catalog, const char *text)
{
    json_t *value = json_incref(json_object_get(catalog->parsed, text));
    if (value)
        return value;
    value = json_loads(text, 0, NULL);
    if (json_object_size(catalog->parsed) == PARSED_MAX)
        json_object_clear(catalog->parsed);
    if (catalog->parsed && strlen(text) <= PARSED_SIZE_MAX)
        json_object_set_nocheck(catalog->parsed, text, value);
    return value;
}

static void list_free(void *item)
{
    struct event_list *list = item;
    if (list->metrics)
        metrics_free(list->metrics);
    free(list->metrics);
    free(list->numbers);
    free(list->scales);
    json_decref(list->about);
    free(list->text);
    free(list);
}

static void add_array(struct buffer *out, const char *before, struct span value)
{
    value = value.text && *value.text == '[' ? value : SPAN("[]");
    buffer_add_text(out, before);
    buffer_add(out, value.text, value.size);
}

struct event_list *catalog_list(struct catalog *catalog, const struct log_record *record)
{
    struct buffer *key = &catalog->key;
    buffer_clear(key);
    add_array(key, "{\"events\":", record_member(record, SPAN("events")));
    add_array(key, ",\"formulas\":", record_member(record, SPAN("formulas")));
    buffer_add(key, "}", 2);
    struct event_list *list = map_get(&catalog->lists, TEXT_KEY(key->data));
    if (list)
        return list;
    list = calloc(1, sizeof(*list));
    list->text = strdup(key->data);
    list->about = parse(catalog, key->data);
    map_put(&catalog->lists, TEXT_KEY(list->text), list);
    return list;
}

/* Nearly every stream has the same. Only a header's have titles. */
void catalog_take_descriptors(struct catalog *catalog, const struct log_record *record)
{
    struct span text = record_member(record, SPAN("measurements"));
    struct buffer *last = &catalog->described[record->type == LOG_SUMMARY];
    if (!text.text || span_equal(text, (struct span){last->data, last->size}))
        return;
    buffer_clear(last);
    buffer_add(last, text.text, text.size);
    catalog->descriptors = catalog->descriptors ?: json_object();
    json_auto_t *all = parse(catalog, buffer_text(last));
    size_t i;
    json_t *descriptor;
    json_array_foreach(all, i, descriptor) {
        const char *name = json_get_string(descriptor, "name");
        const json_t *known = name ? json_object_get(catalog->descriptors, name) : NULL;
        bool wanted = known ? !json_object_get(known, "title")
                            : name && json_object_size(catalog->descriptors) < MEASUREMENTS_MAX;
        if (wanted)
            json_object_set(catalog->descriptors, name, descriptor);
    }
}

void event_list_prepare(struct event_list *list, const struct catalog *catalog)
{
    if (list->metrics)
        return;
    const json_t *events = json_object_get(list->about, "events");
    size_t n = MIN(json_array_size(events), EVENTS_MAX);
    list->metrics = calloc(1, sizeof(*list->metrics));
    list->numbers = array_new(n, sizeof(*list->numbers));
    list->scales = array_new(n, sizeof(*list->scales));
    const char *names[EVENTS_MAX];
    for (list->n = 0; list->n < n; list->n++) {
        const json_t *event = json_array_get(events, list->n);
        names[list->n] = json_get_text(event, "name");
        list->numbers[list->n] = event_table_find(&catalog->table, names[list->n]);
        list->scales[list->n] = json_number_value(json_object_get(event, "scale")) ?: 1;
    }
    metrics_compile(list->about, names, n, list->metrics);
}

json_t *event_list_find(const struct event_list *list, const char *kind, const char *name)
{
    return json_find(json_object_get(list ? list->about : NULL, kind), "name", name);
}

const struct formula *event_list_formula(const struct event_list *list, const json_t *description)
{
    const char *name = json_get_text(description, "name");
    const json_t *own = event_list_find(list, "formulas", name);
    if (!own || !streq(json_get_text(own, "formula"), json_get_text(description, "formula")) ||
        !json_equal(json_object_get(own, "inputs"), json_object_get(description, "inputs")))
        return NULL;
    for (size_t i = 0; i < list->metrics->n; i++)
        if (streq(list->metrics->names[i], name))
            return &list->metrics->formulas[i];
    return NULL;
}

void catalog_free(struct catalog *catalog)
{
    event_table_free(&catalog->table);
    map_free(&catalog->lists, list_free);
    buffer_free(&catalog->key);
    event_table_free(&catalog->measurements);
    json_decref(catalog->descriptors);
    buffer_free(&catalog->described[0]);
    buffer_free(&catalog->described[1]);
}
