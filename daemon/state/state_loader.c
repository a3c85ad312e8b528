#include "daemon/state/state_loader.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/base/journal.h"
#include "daemon/regions/programs.h"
#include "util/clock.h"
#include "util/file.h"

/* Descriptors that resuming needs, beyond one for each watch. */
#define ELBOW_ROOM 32
/* The widest line is that of a process with 100,000 threads, with a position for each event of
 * each.
 */
#define STATE_LINE_MAX ((size_t)256 << 20)

struct source **state_loader_sources(const struct state_loader *state_loader, size_t *n)
{
    *n = state_loader->sources.size / sizeof(struct source *);
    return (struct source **)state_loader->sources.data;
}

static int compare_name(const void *name, const void *item)
{
    return strcmp(name, (*(struct source *const *)item)->name.text);
}

static int compare_sources(const void *a, const void *b)
{
    return compare_name((*(struct source *const *)a)->name.text, b);
}

struct leftover *state_loader_leftovers(const struct state_loader *state_loader, size_t *n)
{
    *n = state_loader->leftovers.size / sizeof(struct leftover);
    return (struct leftover *)state_loader->leftovers.data;
}

struct source *state_loader_source(const char *name, void *context)
{
    struct state_loader *state_loader = context;
    size_t n;
    struct source **sources = state_loader_sources(state_loader, &n);
    struct source **found =
        n ? bsearch(name, sources, n, sizeof(struct source *), compare_name) : NULL;
    const char *slash = found ? strrchr((*found)->scope->name ?: "", '/') : NULL;
    if (slash)
        json_object_set_new_nocheck(state_loader->counted, slash + 1,
                                    json_u64((*found)->scope->id));
    return found ? *found : NULL;
}

static bool take_entry(const struct fdstore_name *name, const char *text, int *fds, size_t n,
                       void *context)
{
    struct state_loader *state_loader = context;
    if (state_loader->damaged)
        return false;
    json_auto_t *note = json_loads(text, 0, NULL);
    json_t *doubts = json_object_get(note, "doubts");
    if (doubts || (json_object_get(note, "notifier") && n == 1)) {
        json_object_update(state_loader->doubts, doubts);
        struct leftover leftover = {*name, doubts ? -1 : fd_take(&fds[0])};
        buffer_add(&state_loader->leftovers, &leftover, sizeof(leftover));
        return true;
    }
    if (json_object_get(note, "programs"))
        return programs_adopt(state_loader->programs, name, note, fds, n);
    if (json_object_get(note, "bank") || json_object_get(note, "births"))
        return engine_adopt(&state_loader->scheduler->engine, name, note, fds, n);
    if (!buffer_reserve(&state_loader->sources, sizeof(struct source *)))
        return false;
    struct source *source = scheduler_adopt(state_loader->scheduler, name, note, fds, n);
    if (source)
        buffer_add(&state_loader->sources, &source, sizeof(struct source *));
    return source != NULL;
}

/* Returns false for a damaged line. */
static bool take_line(struct state_loader *state_loader, struct state_writer *state_writer,
                      json_t *line, const char *text, size_t size)
{
    const char *type = json_get_string(line, "type"), *id = json_get_text(line, "watch");
    if (!type)
        return false;
    if (streq(type, "state"))
        state_loader->same_boot = streq(json_get_text(line, "boot"), state_writer->boot);
    if (streq(type, "watch"))
        json_object_set(state_loader->watches, id, line);
    if (streq(type, "ended") || streq(type, "summary"))
        json_object_del(state_loader->watches, id);
    if (streq(type, "dismissed")) {
        state_loader->dismissed = state_loader->dismissed ?: json_array();
        json_array_extend(state_loader->dismissed, json_object_get(line, "cgroups"));
    }
    if (streq(type, "log-use"))
        quota_table_restore_log_use(state_writer->jobs->quota_table, line);
    if (streq(type, "census") || streq(type, "pauses") || streq(type, "discovery") ||
        streq(type, "uncounted") || streq(type, "unlogged"))
        json_object_set(state_loader->lines, type, line);
    return !streq(type, "summary") ||
           history_restore(&state_writer->jobs->history, text, size) == 0;
}

static bool has_lines(FILE *file, uint64_t n)
{
    off_t start = ftello(file);
    for (int c; n > 0 && (c = getc_unlocked(file)) != EOF;)
        n -= c == '\n';
    return fseeko(file, start, SEEK_SET) == 0 && n == 0;
}

/* Returns false at the end. A line that is too long comes out empty, and so counts as damaged. */
static bool next_line(FILE *file, struct buffer *text, bool *ended)
{
    buffer_clear(text);
    size_t size = 0;
    int c;
    while ((c = getc_unlocked(file)) != EOF && c != '\n')
        if (++size <= STATE_LINE_MAX)
            buffer_add(text, &(char){(char)c}, 1);
    if (size > STATE_LINE_MAX)
        buffer_free(text);
    *ended = c == '\n';
    return *ended || size > 0;
}

static int read_lines(struct state_loader *state_loader, struct state_writer *state_writer,
                      FILE *file, const char *path, struct error *error)
{
    struct stat status;
    if (fstat(fileno(file), &status) < 0)
        return error_errno(error, "cannot read %s", path);
    state_loader->found = true;
    state_loader->saved_ns = timespec_ns(status.st_mtim);
    AUTO_BUFFER struct buffer text = {0};
    size_t number = 0, damaged = 0, first_damaged = 0;
    for (bool ended; next_line(file, &text, &ended);) {
        json_auto_t *line = text.size > 0 && statefile_unseal(text.data, &text.size)
                                ? json_loadb(text.data, text.size, 0, NULL)
                                : NULL;
        number++;
        if (streq(json_get_text(line, "type"), "state") &&
            json_get_u64(line, "format") > STATE_FORMAT)
            return error_set(error, ERROR_FAILED,
                             "%s was written by a later release of hpcd; run that release, or move "
                             "the file away to start without its jobs",
                             path);
        bool cut_short = streq(json_get_text(line, "type"), "batch") &&
                         !has_lines(file, json_get_u64(line, "lines"));
        if (!cut_short && take_line(state_loader, state_writer, line, text.data, text.size))
            continue;
        first_damaged = damaged++ == 0 ? number : first_damaged;
        if (cut_short || !ended)
            break;
        state_loader->damaged = true;
    }
    if (ferror(file))
        return error_errno(error, "cannot read %s", path);
    if (damaged > 0)
        journal_warning("%s:%zu: passed over %zu damaged line%s%s", path, first_damaged, damaged,
                        damaged == 1 ? "" : "s",
                        state_loader->damaged ? "; what was running goes on, marked as incomplete"
                                              : "");
    return 0;
}

/* The line that gives a batch's length comes first. */
static bool starts_with_snapshot(FILE *file)
{
    AUTO_BUFFER struct buffer text = {0};
    bool ended, found = false;
    rewind(file);
    for (int n = 0; !found && n < 2 && next_line(file, &text, &ended); n++)
        found = skip_prefix(buffer_text(&text), "{\"type\":\"state\"");
    rewind(file);
    return found;
}

/* The file may have some of the spill's lines too. Read again in order, they change nothing. */
static int read_state(struct state_loader *state_loader, struct state_writer *state_writer,
                      struct error *error)
{
    const char *path = state_writer->file.path, *stored = "the state in the descriptor store";
    int fd = state_writer->spill.fd < 0 ? -1 : fcntl(state_writer->spill.fd, F_DUPFD_CLOEXEC, 0);
    AUTO_FILE FILE *spill = fd < 0 ? NULL : fdopen(fd, "r");
    if (state_writer->spill.fd >= 0 && !spill) {
        int r = error_errno(error, "cannot read %s", stored);
        fd_close(&fd);
        return r;
    }
    int r = 0;
    if (!spill || !starts_with_snapshot(spill)) {
        AUTO_FILE FILE *file = fopen(path, "re");
        if (!file && errno != ENOENT)
            return error_errno(error, "cannot read %s", path);
        r = file ? read_lines(state_loader, state_writer, file, path, error) : 0;
    }
    return r == 0 && spill ? read_lines(state_loader, state_writer, spill, stored, error) : r;
}

/* Counters that find no room are lost, and their watches say so. But a log that could not be opened
 * would be counted again, and a cgroup would pass for gone, so room for those is kept back. */
static int open_entries(struct state_loader *state_loader, struct error *error)
{
    size_t wanted = ELBOW_ROOM + json_object_size(state_loader->watches), n = 0;
    AUTO_FREE int *spares = array_new(wanted, sizeof(int));
    if (!spares)
        return error_memory(error);
    while (n < wanted && (spares[n] = open("/", O_PATH | O_CLOEXEC)) >= 0)
        n++;
    int r = n < ELBOW_ROOM ? error_errno(error, "cannot start") : 0;
    if (r == 0)
        fdstore_open_all(take_entry, state_loader);
    while (n > 0)
        fd_close(&spares[--n]);
    return r;
}

int state_loader_load(struct state_loader *state_loader, struct state_writer *state_writer,
                      struct error *error)
{
    *state_loader = (struct state_loader){
        /* If the first line is lost, the scopes' own identities still tell old from new. */
        .same_boot = true,
        .watches = json_object(),
        .scheduler = state_writer->jobs->watches->scheduler,
        .programs = state_writer->jobs->watches->programs,
        .lines = json_object(),
        .doubts = json_object(),
        .counted = json_object(),
    };
    int r = !state_loader->watches ? error_memory(error)
            : state_writer->worker ? read_state(state_loader, state_writer, error)
                                   : 0;
    r = r ?: open_entries(state_loader, error);
    if (r < 0)
        return r;
    engine_reconnect(&state_loader->scheduler->engine,
                     json_object_get(state_loader->lines, "census"));
    size_t n;
    struct source **sources = state_loader_sources(state_loader, &n);
    if (n > 0)
        qsort(sources, n, sizeof(struct source *), compare_sources);
    return 0;
}

void state_loader_free(struct state_loader *state_loader)
{
    size_t n;
    struct source **sources = state_loader_sources(state_loader, &n);
    for (size_t i = 0; i < n; i++) {
        sources[i]->pinned = false;
        source_unref(sources[i]);
    }
    buffer_free(&state_loader->sources);
    struct leftover *leftovers = state_loader_leftovers(state_loader, &n);
    for (size_t i = 0; i < n; i++) {
        fdstore_remove(&leftovers[i].name);
        fd_close(&leftovers[i].notifier_fd);
    }
    buffer_free(&state_loader->leftovers);
    json_decref(state_loader->doubts);
    json_decref(state_loader->counted);
    json_decref(state_loader->watches);
    json_decref(state_loader->lines);
    json_decref(state_loader->dismissed);
}
