#include "client/report/catalog.h"

#include <search.h>

bool event_is(const char *name, const char *plain)
{
    const char *rest = skip_prefix(name, plain);
    return rest && (!*rest || *rest == ':');
}

json_t *span_json(struct span value)
{
    return value.text ? json_loadb(value.text, value.size, JSON_DECODE_ANY, NULL) : NULL;
}

size_t catalog_search(struct catalog *catalog, struct span key)
{
    struct catalog_event *events = catalog->events;
    size_t e = 0;
    while (e < catalog->n && !span_equal((struct span){events[e].key, events[e].size}, key))
        e++;
    if (e == CATALOG_EVENTS_MAX) {
        catalog->full = true;
        return NO_EVENT;
    }
    if (e == catalog->n) {
        /* A key stands between its quotes. */
        json_auto_t *name = span_json((struct span){key.text - 1, key.size + 2});
        char *copy = name ? strndup(key.text, key.size) : NULL;
        if (!copy) {
            catalog->failed = true;
            return NO_EVENT;
        }
        const char *text = json_string_value(name);
        events[catalog->n++] = (struct catalog_event){
            .name = json_incref(name),
            .key = copy,
            .size = key.size,
            .is_clock = event_is(text, "task-clock") || event_is(text, "cpu-clock"),
        };
    }
    events[catalog->last].next = e;
    return catalog->last = e;
}

static int compare_lists(const void *a, const void *b)
{
    return strcmp(((const struct event_list *)a)->text, ((const struct event_list *)b)->text);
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
    if (key->failed)
        return NULL;
    struct event_list **found =
        tfind(&(struct event_list){.text = key->data}, &catalog->lists, compare_lists);
    struct event_list *list = found ? NULL : calloc(1, sizeof(*list));
    if (!list)
        return found ? *found : NULL;
    list->text = strdup(key->data);
    list->about = json_loads(key->data, 0, NULL);
    if (list->text && list->about && tsearch(list, &catalog->lists, compare_lists))
        return list;
    list_free(list);
    return NULL;
}

int event_list_prepare(struct event_list *list, const struct catalog *catalog)
{
    if (list->metrics)
        return 0;
    const json_t *events = json_object_get(list->about, "events");
    size_t n = MIN(json_array_size(events), EVENTS_MAX);
    list->metrics = calloc(1, sizeof(*list->metrics));
    list->numbers = array_new(n, sizeof(*list->numbers));
    list->scales = array_new(n, sizeof(*list->scales));
    if (!list->metrics || !list->numbers || !list->scales)
        return -ENOMEM;
    const char *names[EVENTS_MAX];
    for (list->n = 0; list->n < n; list->n++) {
        const json_t *event = json_array_get(events, list->n);
        names[list->n] = json_get_text(event, "name");
        size_t e = 0;
        while (e < catalog->n && !streq(json_string_value(catalog->events[e].name), names[list->n]))
            e++;
        list->numbers[list->n] = e < catalog->n ? e : NO_EVENT;
        list->scales[list->n] = json_number_value(json_object_get(event, "scale")) ?: 1;
    }
    return metrics_compile(list->about, names, n, list->metrics);
}

json_t *event_list_find(const struct event_list *list, const char *kind, const char *name)
{
    size_t i;
    json_t *item;
    json_array_foreach(json_object_get(list ? list->about : NULL, kind), i, item)
        if (streq(json_get_text(item, "name"), name))
            return item;
    return NULL;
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
    for (size_t e = 0; e < catalog->n; e++) {
        json_decref(catalog->events[e].name);
        free(catalog->events[e].key);
    }
    tdestroy(catalog->lists, list_free);
    buffer_free(&catalog->key);
}
