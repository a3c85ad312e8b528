#include "client/render/pcm_columns.h"

#include <ctype.h>
#include <stdio.h>

/* In pcm-raw's order, which is alphabetical by its own names for them. */
static const struct pmu {
    const char *family; /* in sysfs; "" stands for all that is counted by CPU */
    const char *box;    /* before a box's number; NULL if a socket has just one */
    const char *event;  /* before an unnamed event's number */
} pmus[] = {
    {"uncore_cbox", "C", "CBOEvent"},
    {"uncore_cha", "C", "CBOEvent"},
    {"", "CORE", "COREEvent"},
    {"uncore_ha", "HA", "HAEvent"},
    {"uncore_iio", "IIO", "IIOEvent"},
    {"uncore_imc", "CHAN", "IMCEvent"},
    {"uncore_irp", "IRP", "IRPEvent"},
    {"uncore_m2m", "MC", "M2MEvent"},
    {"uncore_m3upi", "LINK", "M3UPIEvent"},
    {"uncore_mdf", "MDF", "MDFEvent"},
    {"uncore_pcu", NULL, "PCUEvent"},
    {"uncore_qpi", "LINK", "XPIEvent"},
    {"uncore_ubox", NULL, "UBOXEvent"},
    {"uncore_upi", "LINK", "XPIEvent"},
};

/* A CPU or a box. */
struct pcm_place {
    size_t row;
    const char *box;       /* "" for a CPU */
    size_t family_length;  /* of `box`, without its number */
    const struct pmu *pmu; /* NULL if pcm-raw has no such PMU */
    long socket;
    long number; /* of the CPU or the box, or -1 */
};

static size_t family_length(const char *box)
{
    const char *last = strrchr(box, '_');
    bool numbered = last && last[1] && !last[1 + strspn(last + 1, "0123456789")];
    return numbered ? (size_t)(last - box) : strlen(box);
}

static bool is_family(const struct pcm_place *place, const char *name)
{
    return strlen(name) == place->family_length && !strncmp(name, place->box, place->family_length);
}

static struct pcm_place place_of(const json_t *rows, size_t index)
{
    const json_t *row = json_array_get(rows, index);
    struct pcm_place place = {
        .row = index,
        .box = json_get_text(row, "box"),
        .socket = (long)json_get_u64(row, "socket"),
    };
    place.family_length = family_length(place.box);
    const char *suffix = place.box + place.family_length;
    place.number = !*place.box ? (long)json_get_u64(row, "cpu")
                   : *suffix   ? strtol(suffix + 1, NULL, 10)
                               : -1;
    for (const struct pmu *pmu = pmus; pmu < pmus + ARRAY_SIZE(pmus); pmu++)
        place.pmu = is_family(&place, pmu->family) ? pmu : place.pmu;
    return place;
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* The PMUs that pcm-raw lacks come last, so that its own columns stay where it has them. */
static int compare_places(const void *left, const void *right)
{
    const struct pcm_place *a = left, *b = right;
    const struct pmu *end = pmus + ARRAY_SIZE(pmus);
    int order = COMPARE(a->pmu ?: end, b->pmu ?: end);
    order = order ?: strncmp(a->box, b->box, MIN(a->family_length, b->family_length));
    order = order ?: COMPARE(a->family_length, b->family_length);
    order = order ?: *a->box ? COMPARE(a->socket, b->socket) : 0;
    return order ?: COMPARE(a->number, b->number);
}

static struct label location_of(const struct pcm_place *place)
{
    struct label label;
    char kind[24] = "";
    if (place->pmu && place->pmu->box) {
        snprintf(kind, sizeof(kind), "%s", place->pmu->box);
    } else if (place->number >= (place->pmu ? 1 : 0)) {
        const char *name = skip_prefix(place->box, "uncore_") ?: place->box;
        for (size_t i = 0; name + i < place->box + place->family_length && i + 1 < sizeof(kind);
             i++)
            kind[i] = (char)toupper((unsigned char)name[i]);
    }
    snprintf(label.text, sizeof(label.text), *kind ? "SKT%d%s%d" : "SKT%d", (int)place->socket,
             kind, (int)MAX(place->number, 0));
    return label;
}

static bool is_in_box(const json_t *event, const struct pcm_place *place)
{
    const char *pmu = json_get_string(event, "pmu");
    return pmu && *place->box && (is_family(place, pmu) || streq(pmu, place->box));
}

static bool is_of_core(const json_t *event)
{
    return skip_prefix(json_get_string(event, "pmu") ?: "cpu", "cpu");
}

/* Another PMU's event that is unavailable has no boxes, and so no place at all. */
static bool is_by_cpu(const json_t *event, const struct pcm_place *places, size_t n)
{
    if (is_of_core(event))
        return true;
    for (size_t i = n; i-- > 0;)
        if (is_in_box(event, &places[i]))
            return false;
    return !json_get_string(event, "unavailable");
}

/* A breakpoint, mem:ADDRESS/LENGTH, has a slash too. */
static bool is_unnamed(const char *key)
{
    return key[strcspn(key, ":/")] == '/';
}

/* Software events and tracepoints are in no group. */
static bool takes_number(const json_t *event, const struct pcm_place *place)
{
    bool hardware = json_object_get(event, "group") || json_object_get(event, "unavailable") ||
                    is_unnamed(json_get_text(event, "name"));
    return place->pmu && (*place->box || (hardware && is_of_core(event)));
}

static void add_place(const json_t *events, const bool *by_cpu, const struct pcm_place *place,
                      struct buffer *columns)
{
    unsigned number = 0;
    for (int fixed = 1; fixed >= 0; fixed--) {
        size_t i;
        const json_t *event;
        json_array_foreach(events, i, event) {
            const char *label = json_get_string(event, "fixed"),
                       *key = json_get_text(event, "name");
            if ((label != NULL) != fixed || !(*place->box ? is_in_box(event, place) : by_cpu[i]))
                continue;
            struct pcm_column column = {.row = place->row,
                                        .key = key,
                                        .location = location_of(place),
                                        .title = label ?: key};
            bool native = !fixed && takes_number(event, place);
            if (native && is_unnamed(key)) {
                column.title = NULL;
                snprintf(column.number.text, sizeof(column.number.text), "%s%u", place->pmu->event,
                         number);
            }
            number += native;
            buffer_add(columns, &column, sizeof(column));
        }
    }
}

void pcm_columns_make(const json_t *header, struct pcm_columns *columns)
{
    const json_t *rows = json_object_get(header, "rows"),
                 *events = json_object_get(header, "events");
    size_t n = json_array_size(rows);
    AUTO_FREE struct pcm_place *places = calloc(n + 1, sizeof(*places));
    AUTO_FREE bool *by_cpu = calloc(json_array_size(events) + 1, sizeof(*by_cpu));
    for (size_t i = 0; i < n; i++)
        places[i] = place_of(rows, i);
    qsort(places, n, sizeof(*places), compare_places);
    for (size_t i = 0; i < json_array_size(events); i++)
        by_cpu[i] = is_by_cpu(json_array_get(events, i), places, n);

    AUTO_BUFFER struct buffer made = {0};
    for (size_t i = 0; i < n; i++)
        add_place(events, by_cpu, &places[i], &made);
    columns->n = made.size / sizeof(*columns->items);
    columns->items = (void *)TAKE(made.data);
}

void pcm_columns_free(struct pcm_columns *columns)
{
    free(TAKE(columns->items));
    columns->n = 0;
}
