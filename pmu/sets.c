#include "pmu/sets.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <strings.h>

#include "util/file.h"

void metric_clear(struct metric *metric)
{
    free(TAKE(metric->name));
    free(TAKE(metric->unit));
    free(TAKE(metric->text));
    formula_free(&metric->formula);
}

void event_set_clear(struct event_set *set)
{
    for (size_t i = 0; i < set->n_events; i++) {
        free(set->events[i].name);
        free(set->events[i].spelling);
    }
    for (size_t i = 0; i < set->n_metrics; i++)
        metric_clear(&set->metrics[i]);
    free(set->events);
    free(set->metrics);
    free(set->name);
    free(set->description);
    free(set->origin);
    *set = (struct event_set){0};
}

struct sets *sets_ref(struct sets *sets)
{
    if (sets)
        sets->references++;
    return sets;
}

void sets_unref(struct sets *sets)
{
    if (!sets || --sets->references > 0)
        return;
    for (size_t i = 0; i < sets->n; i++)
        event_set_clear(&sets->items[i]);
    free(sets->items);
    free(sets);
}

struct event_set *sets_find(const struct sets *sets, const char *name, bool is_name)
{
    for (size_t i = 0; sets && i < sets->n; i++)
        if (sets->items[i].is_name == is_name && strcasecmp(sets->items[i].name, name) == 0)
            return &sets->items[i];
    return NULL;
}

void event_set_write(const struct event_set *set, struct buffer *out)
{
    buffer_printf(out, "[%s]\n", set->is_name ? "names" : set->name);
    if (set->rank == 0)
        buffer_printf(out, "cpus = none\nevent %s = none\n", set->is_name ? set->name : "none");
    for (const struct set_event *event = set->events; event < set->events + set->n_events; event++)
        if (streq(event->name, event->spelling))
            buffer_printf(out, "event %s\n", event->name);
        else
            buffer_printf(out, "event %s = %s\n", event->name, event->spelling);
    for (const struct metric *m = set->metrics; m < set->metrics + set->n_metrics; m++)
        buffer_printf(out, "metric %s [%s] = %s\n", m->name, m->unit, m->text);
}

static struct sets *sets_new(void)
{
    struct sets *sets = malloc(sizeof(*sets));
    if (sets)
        *sets = (struct sets){.cpu = sysfs_cpu_id(), .references = 1};
    return sets;
}

static int add_text(struct sets *sets, const char *text, const char *origin, struct error *error)
{
    AUTO_FREE char *copy = sets ? strdup(text) : NULL;
    return copy ? set_file_parse(sets, copy, strlen(copy), origin, false, error)
                : error_memory(error);
}

static int add_file(struct sets *sets, const char *directory, const char *name, struct error *error)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", directory, name);
    AUTO_BUFFER struct buffer text = {0};
    int r = file_read(AT_FDCWD, path, SETS_FILE_MAX, &text);
    if (r == -EFBIG)
        return error_set(error, ERROR_TOO_LARGE, "%s is over 1 MiB; is it the right file?", path);
    if (r < 0)
        return error_system(error, r, "cannot read %s", path);
    return set_file_parse(sets, (char *)buffer_text(&text), text.size, path, true, error);
}

static int is_set_file(const struct dirent *entry)
{
    return fnmatch("*.sets", entry->d_name, FNM_PERIOD | FNM_CASEFOLD) == 0;
}

static int add_directory(struct sets *sets, const char *directory, struct error *error)
{
    struct dirent **entries = NULL;
    int n = scandir(directory, &entries, is_set_file, alphasort);
    int r = n < 0 && errno != ENOENT ? error_errno(error, "cannot read %s", directory) : 0;
    for (int i = 0; i < n; i++) {
        r = r ?: add_file(sets, directory, entries[i]->d_name, error);
        free(entries[i]);
    }
    free(entries);
    return r;
}

int sets_load(const char *directory, struct sets **result, struct error *error)
{
    AUTO_SETS struct sets *sets = sets_new();
    int r = sets ? 0 : error_memory(error);
    for (const struct shipped_file *file = shipped_sets; r == 0 && file->name; file++)
        r = add_text(sets, file->text, file->name, error);
    if (r == 0 && directory)
        r = add_directory(sets, directory, error);
    if (r == 0)
        *result = TAKE(sets);
    return r;
}

int sets_restore(const char *text, struct sets **result, struct error *error)
{
    AUTO_SETS struct sets *sets = sets_new();
    int r = add_text(sets, text, "saved sets", error);
    if (r == 0)
        *result = TAKE(sets);
    return r;
}
