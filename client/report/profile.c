#include "client/report/profile.h"

#include "record/sums.h"
#include "util/text.h"
#include "util/units.h"

/* The key is a folded stack; or an event, a function and a file, each ending in a NUL; or the event
 * alone, for the sum of its stacks. */
struct item {
    size_t size;
    uint64_t samples;
    uint64_t self;
    uint64_t total;
    uint64_t last_stack; /* that added to its total, which a recursive function does once */
    const struct item *whole;
    char key[];
};

static int by_key(const void *left, const void *right)
{
    const struct item *a = *(struct item *const *)left, *b = *(struct item *const *)right;
    return memcmp(a->key, b->key, MIN(a->size, b->size))
               ?: (a->size > b->size) - (a->size < b->size);
}

static struct item *find(struct profile *profile)
{
    const struct buffer *key = &profile->key;
    struct item *item = map_get(&profile->by_key, key->data, key->size);
    if (item)
        return item;
    item = malloc(sizeof(*item) + key->size);
    *item = (struct item){.size = key->size};
    memcpy(item->key, key->data, key->size);
    map_put(&profile->by_key, item->key, item->size, item);
    buffer_add(&profile->items, &item, sizeof(struct item *));
    return item;
}

static void add_label(struct buffer *out, const struct frame *frame,
                      void (*add)(struct buffer *, const char *))
{
    if (frame->function || !frame->file) {
        add(out, frame->function ?: "[unknown]");
        return;
    }
    add(out, strrchr(frame->file, '/') + 1);
    buffer_printf(out, "+0x%jx", (uintmax_t)frame->offset);
}

/* The format has no escapes, so a name's own semicolon is spelled as a control character is. */
static void add_folded_text(struct buffer *out, const char *text)
{
    if (!strchr(text, ';')) {
        text_add_printable(out, text);
        return;
    }
    AUTO_FREE char *copy = strdup(text);
    for (char *rest = copy, *piece; (piece = strsep(&rest, ";"));) {
        text_add_printable(out, piece);
        buffer_add_text(out, rest ? "\\x3b" : "");
    }
}

void profile_add_folded(struct profile *profile, const char *name, uint64_t pid,
                        const struct frame *frames, size_t n, uint64_t weight)
{
    struct buffer *key = &profile->key;
    buffer_clear(key);
    if (name && *name)
        add_folded_text(key, name);
    else
        buffer_printf(key, "[pid %ju]", (uintmax_t)pid);
    for (size_t i = n; i-- > 0;) {
        /* Frames that cannot be told apart are one. */
        bool nameless = frames[i].kernel && streq(frames[i].function, frames[i].file);
        if (i > 0 && (nameless || (!frames[i].file && !frames[i - 1].file)))
            continue;
        buffer_add_text(key, ";");
        add_label(key, &frames[i], add_folded_text);
        buffer_add_text(key, frames[i].kernel && !nameless ? "_[k]" : "");
    }
    buffer_add(key, "", 1);
    add_up(&find(profile)->self, weight);
}

void profile_add_functions(struct profile *profile, const char *event, const struct frame *frames,
                           size_t n, uint64_t weight)
{
    struct buffer *key = &profile->key;
    buffer_clear(key);
    buffer_add(key, event, strlen(event) + 1);
    struct item *whole = find(profile);
    add_up(&whole->total, weight);
    profile->n_stacks++;
    for (size_t i = 0; i < MAX(n, 1); i++) {
        const struct frame *frame = n > 0 ? &frames[i] : &(struct frame){0};
        key->size = whole->size;
        add_label(key, frame, buffer_add_text);
        buffer_add(key, "", 1);
        buffer_add(key, frame->file ?: "", strlen(frame->file ?: "") + 1);
        struct item *item = find(profile);
        item->whole = whole;
        item->samples += i == 0;
        add_up(&item->self, i == 0 ? weight : 0);
        add_up(&item->total, item->last_stack != profile->n_stacks ? weight : 0);
        item->last_stack = profile->n_stacks;
    }
}

static struct item **sorted(struct profile *profile, int (*compare)(const void *, const void *),
                            size_t *n)
{
    *n = profile->items.size / sizeof(struct item *);
    if (*n > 0)
        qsort(profile->items.data, *n, sizeof(struct item *), compare);
    return (struct item **)profile->items.data;
}

static int by_share(const void *left, const void *right)
{
    const struct item *a = *(struct item *const *)left, *b = *(struct item *const *)right;
    return strcmp(a->key, b->key) ?: (a->self < b->self) - (a->self > b->self)
               ?: (a->total < b->total) - (a->total > b->total) ?: by_key(left, right);
}

void profile_fold(struct profile *profile, struct buffer *out)
{
    size_t n;
    struct item **items = sorted(profile, by_key, &n);
    for (size_t i = 0; i < n; i++)
        buffer_printf(out, "%s %ju\n", items[i]->key, (uintmax_t)items[i]->self);
}

static double share(uint64_t part, uint64_t whole)
{
    return whole > 0 ? (double)whole_part(1e6 * (double)part / (double)whole + 0.5, 1000000) / 1e6
                     : 0;
}

json_t *profile_functions(struct profile *profile)
{
    size_t n;
    struct item **items = sorted(profile, by_share, &n);
    json_t *rows = json_array();
    for (size_t i = 0; i < n; i++) {
        const struct item *item = items[i];
        if (!item->whole)
            continue;
        const char *function = item->key + item->whole->size;
        const char *file = function + strlen(function) + 1;
        json_t *row =
            json_pack("{s:o, s:o, s:o?, s:f, s:f, s:o, s:o, s:o}", "event", json_text(item->key),
                      "function", json_text(function), "file", *file ? json_text(file) : NULL,
                      "self", share(item->self, item->whole->total), "total",
                      share(item->total, item->whole->total), "samples", json_u64(item->samples),
                      "self_count", json_u64(item->self), "total_count", json_u64(item->total));
        json_array_append_new(rows, row);
    }
    return rows;
}

void profile_free(struct profile *profile)
{
    map_free(&profile->by_key, free);
    buffer_free(&profile->items);
    buffer_free(&profile->key);
}
