#include "client/threads/groups.h"

#include "util/text.h"
#include "util/units.h"

#define RANGES_SHOWN 12
#define THREADS_SHOWN 3

void groups_add(json_t *groups, json_t *group)
{
    json_auto_t *place = json_copy(group);
    json_object_del(place, "threads");
    AUTO_BUFFER struct buffer key = {0};
    json_add(&key, place);
    json_t *like = json_object_get(groups, buffer_text(&key));
    if (like)
        json_array_extend(json_object_get(like, "threads"), json_object_get(group, "threads"));
    else
        json_object_set(groups, buffer_text(&key), group);
}

static unsigned precedence(const json_t *group)
{
    const json_t *first = json_array_get(json_object_get(group, "threads"), 0);
    bool leader = json_get_u64(first, "pid") == json_get_u64(first, "tid");
    bool ranked = json_is_integer(json_object_get(first, "rank"));
    return !streq(json_get_text(group, "state"), "sleeping") ? 0
           : leader && ranked                                ? 1
                                                             : 3U - leader;
}

static int compare_groups(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    size_t n_a = json_array_size(json_object_get(a, "threads"));
    size_t n_b = json_array_size(json_object_get(b, "threads"));
    return (int)precedence(a) - (int)precedence(b) ?: (n_a > n_b) - (n_a < n_b);
}

json_t *groups_sorted(json_t *groups)
{
    size_t n = 0;
    AUTO_FREE json_t **items = array_new(json_object_size(groups) + 1, sizeof(json_t *));
    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at))
        items[n++] = json_object_iter_value(at);
    qsort(items, n, sizeof(json_t *), compare_groups);
    json_t *sorted = json_array();
    for (size_t i = 0; i < n; i++)
        json_array_append(sorted, items[i]);
    return sorted;
}

static int compare_numbers(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* ", ranks 0-3,8" */
static void add_ranks(const json_t *threads, struct buffer *out)
{
    size_t n = 0, i;
    const json_t *thread;
    AUTO_FREE uint64_t *ranks = array_new(json_array_size(threads) + 1, sizeof(*ranks));
    json_array_foreach(threads, i, thread)
        if (json_is_integer(json_object_get(thread, "rank")))
            ranks[n++] = json_get_u64(thread, "rank");
    qsort(ranks, n, sizeof(*ranks), compare_numbers);
    for (size_t first = 0, last, shown = 0; first < n; first = last + 1) {
        for (last = first; last + 1 < n && ranks[last + 1] <= ranks[last] + 1;)
            last++;
        if (shown++ == RANGES_SHOWN) {
            buffer_add_text(out, ",...");
            break;
        }
        buffer_add_text(out, first > 0 ? "," : ranks[0] == ranks[n - 1] ? ", rank " : ", ranks ");
        buffer_add_u64(out, ranks[first]);
        if (ranks[last] > ranks[first])
            buffer_printf(out, "-%ju", (uintmax_t)ranks[last]);
    }
}

static void add_line(struct buffer *out, const char *before, const char *text)
{
    buffer_add_text(out, before);
    text_add_printable(out, text);
    buffer_add_text(out, "\n");
}

static void draw_group(const json_t *group, struct buffer *out)
{
    const json_t *threads = json_object_get(group, "threads");
    const json_t *frames = json_object_get(group, "frames");
    const char *state = json_get_text(group, "state");
    size_t n = json_array_size(threads);
    AUTO_BUFFER struct buffer title = {0};
    buffer_printf(&title, "%s of %s", label_many(n, "thread").text,
                  json_get_text(group, "program"));
    add_ranks(threads, &title);
    buffer_printf(&title, ": %s (", streq(state, "blocked") ? "blocked in state D" : state);
    for (size_t i = 0; i < MIN(n, THREADS_SHOWN); i++) {
        const json_t *thread = json_array_get(threads, i);
        buffer_printf(&title, "%s%s:%ju", i > 0 ? " " : "", json_get_text(thread, "node"),
                      (uintmax_t)json_get_u64(thread, "tid"));
    }
    buffer_add_text(&title, n > THREADS_SHOWN ? " ...)" : ")");
    add_line(out, "", buffer_text(&title));
    if (json_get_string(group, "kernel_wait"))
        add_line(out, "    in the kernel: ", json_get_text(group, "kernel_wait"));
    for (size_t i = json_array_size(frames); i-- > 0;)
        add_line(out, "    ", json_string_value(json_array_get(frames, i)) ?: "");
    if (json_get_bool(group, "broken"))
        add_line(out, "    ",
                 streq(state, "blocked")
                     ? "[broken]: a thread in state D cannot be stopped to read its registers"
                     : "[broken]: its other callers could not be found");
    if (json_get_string(group, "unread"))
        add_line(out, "    no stack: ", json_get_text(group, "unread"));
}

void groups_draw(const json_t *sorted, struct buffer *out)
{
    for (size_t i = 0; i < json_array_size(sorted); i++) {
        buffer_add_text(out, i > 0 ? "\n" : "");
        draw_group(json_array_get(sorted, i), out);
    }
}
