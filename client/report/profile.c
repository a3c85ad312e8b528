#include "client/report/profile.h"

#include "record/sums.h"
#include "util/text.h"
#include "util/units.h"

/* The key is a folded stack; or an event, a rank, a function and a file, of which the texts end in
 * a NUL; or the first two alone, for the sum of their stacks. */
struct item {
    size_t size;
    uint64_t samples;
    uint64_t self;
    uint64_t total;
    uint64_t broken; /* of such a sum */
    uint64_t rank;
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

static void add_file(struct buffer *out, const struct frame *frame,
                     void (*add)(struct buffer *, const char *))
{
    if (!frame->file || *frame->file)
        add(out, frame->file ? basename(frame->file) : "[unknown]");
    else
        add(out, streq(frame->function ?: "", VDSO) ? VDSO : "[anonymous]");
}

static void add_label(struct buffer *out, const struct frame *frame, bool offsets,
                      void (*add)(struct buffer *, const char *))
{
    if (frame->function || !frame->file) {
        add(out, frame->function ?: "[unknown]");
        return;
    }
    buffer_add_text(out, offsets ? "" : "[");
    add_file(out, frame, add);
    if (offsets)
        buffer_printf(out, "+0x%jx", (uintmax_t)frame->offset);
    else
        buffer_add_text(out, "]");
}

void frame_add_label(struct buffer *out, const struct frame *frame)
{
    add_label(out, frame, false, buffer_add_text);
}

bool frames_are_alike(const struct frame *a, const struct frame *b)
{
    return !a->function && !b->function && streq(a->file ?: "", b->file ?: "");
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

void profile_add_folded(struct profile *profile, const struct named_stack *stack)
{
    const struct frame *frames = stack->frames;
    struct buffer *key = &profile->key;
    buffer_clear(key);
    if (profile->per_rank && stack->rank != LOG_ABSENT)
        buffer_printf(key, "[rank %ju];", (uintmax_t)stack->rank);
    if (stack->thread && *stack->thread)
        add_folded_text(key, stack->thread);
    else
        buffer_printf(key, "[pid %ju]", (uintmax_t)stack->pid);
    buffer_add_text(key, stack->cut ? ";[broken]" : "");
    for (size_t i = stack->n; i-- > 0;) {
        /* Frames that cannot be told apart are one. */
        bool nameless = frames[i].kernel && streq(frames[i].function, frames[i].file);
        if (i > 0 && (nameless || (frames_are_alike(&frames[i], &frames[i - 1]) &&
                                   !(profile->offsets && frames[i].file))))
            continue;
        buffer_add_text(key, ";");
        add_label(key, &frames[i], profile->offsets, add_folded_text);
        buffer_add_text(key, frames[i].kernel && !nameless ? "_[k]" : "");
    }
    buffer_add(key, "", 1);
    add_up(&find(profile)->self, stack->weight);
}

void profile_add_functions(struct profile *profile, const char *event,
                           const struct named_stack *stack)
{
    struct buffer *key = &profile->key;
    uint64_t rank = profile->per_rank ? stack->rank : LOG_ABSENT, weight = stack->weight;
    buffer_clear(key);
    buffer_add(key, event, strlen(event) + 1);
    buffer_add(key, OBJECT_KEY(rank));
    struct item *whole = find(profile);
    whole->rank = rank;
    add_up(&whole->total, weight);
    add_up(&whole->broken, stack->broken ? weight : 0);
    profile->n_stacks++;
    for (size_t i = 0; i < MAX(stack->n, 1); i++) {
        const struct frame *frame = stack->n > 0 ? &stack->frames[i] : &(struct frame){0};
        key->size = whole->size;
        if (profile->libraries)
            add_file(key, frame, buffer_add_text);
        else
            add_label(key, frame, profile->offsets, buffer_add_text);
        buffer_add(key, "", 1);
        buffer_add(key, frame->file ?: "", strlen(frame->file ?: "") + 1);
        struct item *item = find(profile);
        item->whole = whole;
        item->rank = rank;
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
    return strcmp(a->key, b->key) ?: (a->rank > b->rank) - (a->rank < b->rank) ?: (a->self < b->self) - (a->self > b->self)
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
        json_t *row = json_pack(
            "{s:o, s:o, s:o?, s:f, s:f, s:o, s:o, s:o}", "event", json_text(item->key),
            profile->libraries ? "library" : "function", json_text(function), "file",
            *file ? json_text(file) : NULL, "self", share(item->self, item->whole->total), "total",
            share(item->total, item->whole->total), "samples", json_u64(item->samples),
            "self_count", json_u64(item->self), "total_count", json_u64(item->total));
        json_object_set_new(row, "broken",
                            json_real(share(item->whole->broken, item->whole->total)));
        if (profile->per_rank)
            json_object_set_new(row, "rank",
                                item->rank == LOG_ABSENT ? json_null() : json_u64(item->rank));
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
