#include "client/filter/selection.h"

#include "util/text.h"
#include "util/units.h"

static void add_word(struct word_list *list, struct buffer *text)
{
    list->words = reallocarray(list->words, list->n + 1, sizeof(*list->words));
    char *copy = strdup(buffer_text(text));
    char *trimmed = list->substrings ? copy : text_trim(copy);
    memmove(copy, trimmed, strlen(trimmed) + 1);
    list->words[list->n++] = (struct word){.text = copy, .size = strlen(copy)};
    buffer_clear(text);
}

/* Commas divide the items, unless they follow a backslash or are within an event's slashes. */
static int parse_words(const json_t *options, const char *name, struct word_list *list,
                       struct error *error)
{
    AUTO_BUFFER struct buffer word = {0};
    size_t i;
    const json_t *value;
    json_array_foreach(json_object_get(options, name), i, value) {
        bool in_terms = false;
        for (const char *c = json_string_value(value);; c++) {
            in_terms ^= *c == '/' && streq(name, "events");
            if (*c && (*c != ',' || in_terms)) {
                c += c[0] == '\\' && c[1] == ',';
                buffer_add(&word, c, 1);
                continue;
            }
            add_word(list, &word);
            if (list->words[list->n - 1].size == 0)
                return error_set(error, ERROR_PARAMS, "--%s has an empty item in '%s'; remove it",
                                 name, json_string_value(value));
            if (!*c)
                break;
        }
    }
    return 0;
}

static void word_list_free(struct word_list *list)
{
    for (size_t i = 0; i < list->n; i++)
        free(list->words[i].text);
    free(list->words);
}

static int compare_ids(const void *a, const void *b)
{
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

static int parse_ids(const json_t *options, const char *name, const char *by_name,
                     struct id_list *list, struct error *error)
{
    CLEANUP(word_list_free) struct word_list items = {0};
    int r = parse_words(options, name, &items, error);
    if (r < 0)
        return r;
    list->ids = array_new(items.n, sizeof(*list->ids));
    for (; list->n < items.n; list->n++)
        if (parse_count(items.words[list->n].text, &list->ids[list->n]) < 0)
            return error_set(error, ERROR_PARAMS,
                             "--%s takes numbers, as in 12,34, not '%s'; %s takes names", name,
                             items.words[list->n].text, by_name);
    qsort(list->ids, list->n, sizeof(*list->ids), compare_ids);
    return 0;
}

static int parse_cpus(const json_t *options, struct selection *selection, struct error *error)
{
    struct cpuset all = {0}, some;
    size_t i;
    const json_t *value;
    json_array_foreach(json_object_get(options, "cpus"), i, value) {
        if (cpuset_parse(json_string_value(value), &some) < 0 || cpuset_count(&some) == 0)
            return error_set(error, ERROR_PARAMS,
                             "'%s' is not a list of CPUs below %d; write it as in 0-3,8",
                             json_string_value(value), CPUS_MAX);
        cpuset_unite(&all, &some);
    }
    if (i > 0)
        cpuset_assign(&selection->cpus, &all);
    return 0;
}

static int parse_times(const json_t *options, struct selection *selection, struct error *error)
{
    const char *since = json_get_string(options, "since");
    const char *until = json_get_string(options, "until");
    selection->timed = since || until;
    selection->until.us = LOG_ABSENT;
    int r = (since ? time_arg_parse(since, &selection->since, error) : 0)
                ?: (until ? time_arg_parse(until, &selection->until, error) : 0);
    bool fixed = selection->since.kind == TIME_ARG_FIXED && selection->until.kind == TIME_ARG_FIXED;
    return r == 0 && fixed ? selection_anchor(selection, 0, error) : r;
}

int selection_parse(const json_t *options, struct selection *selection, struct error *error)
{
    *selection = (struct selection){
        .processes.substrings = true,
        .threads.substrings = true,
        .invert = json_get_bool(options, "invert"),
    };
    if (selection->invert && json_object_size(options) == 1)
        return error_set(error, ERROR_PARAMS,
                         "-x alone would keep nothing; say what to drop, as in -x -p 42");
    int r = parse_ids(options, "pid", "-P", &selection->pids, error);
    r = r ?: parse_ids(options, "tid", "-T", &selection->tids, error);
    r = r ?: parse_words(options, "process", &selection->processes, error);
    r = r ?: parse_words(options, "thread", &selection->threads, error);
    r = r ?: parse_words(options, "events", &selection->events, error);
    r = r ?: parse_words(options, "job", &selection->jobs, error);
    r = r ?: parse_words(options, "id", &selection->watches, error);
    r = r ?: parse_cpus(options, selection, error);
    return r ?: parse_times(options, selection, error);
}

void selection_free(struct selection *selection)
{
    free(selection->pids.ids);
    free(selection->tids.ids);
    word_list_free(&selection->processes);
    word_list_free(&selection->threads);
    word_list_free(&selection->events);
    word_list_free(&selection->jobs);
    word_list_free(&selection->watches);
    free(selection->cpus);
}

int selection_anchor(struct selection *selection, uint64_t start_us, struct error *error)
{
    selection->since_us = time_arg_resolve(&selection->since, start_us);
    selection->until_us = time_arg_resolve(&selection->until, start_us);
    selection->anchored = true;
    return selection->since_us < selection->until_us
               ? 0
               : error_set(error, ERROR_PARAMS,
                           "--until is not after --since; swap them, or give the dates");
}

bool id_list_holds(const struct id_list *list, uint64_t id)
{
    return list->n == 0 || bsearch(&id, list->ids, list->n, sizeof(id), compare_ids);
}

bool word_list_holds(struct word_list *list, struct span text)
{
    if (list->n == 0 || !text.text)
        return list->n == 0;
    json_auto_t *decoded = NULL;
    if (memchr(text.text, '\\', text.size)) {
        decoded = json_loadb(text.text - 1, text.size + 2, JSON_DECODE_ANY, NULL);
        text = (struct span){json_string_value(decoded) ?: "", json_string_length(decoded)};
    }
    bool holds = false;
    for (struct word *word = list->words; word < list->words + list->n; word++) {
        if (holds && word->found)
            continue;
        if (list->substrings ? memmem(text.text, text.size, word->text, word->size) != NULL
                             : span_equal(text, (struct span){word->text, word->size}))
            holds = word->found = true;
    }
    return holds;
}

enum verdict selection_time(const struct selection *selection, uint64_t from_us, uint64_t to_us)
{
    if (!selection->timed)
        return VERDICT_YES;
    if (to_us == LOG_ABSENT || to_us < selection->since_us || from_us >= selection->until_us)
        return VERDICT_NO;
    return from_us >= selection->since_us && to_us < selection->until_us ? VERDICT_YES
                                                                         : VERDICT_PARTLY;
}

enum verdict selection_cpus(const struct selection *selection, struct span list)
{
    AUTO_FREE char *text = strndup(list.text, list.size);
    struct cpuset cpus;
    if (cpuset_parse(text, &cpus) < 0)
        return VERDICT_PARTLY;
    size_t all = cpuset_count(&cpus);
    cpuset_intersect(&cpus, selection->cpus);
    size_t chosen = cpuset_count(&cpus);
    return chosen == 0 ? VERDICT_NO : chosen == all ? VERDICT_YES : VERDICT_PARTLY;
}
