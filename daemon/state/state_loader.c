#include "daemon/state/state_loader.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/base/journal.h"
#include "pmu/group.h"
#include "util/clock.h"
#include "util/file.h"

/* Descriptors that resuming needs, beyond one for each watch. */
#define SPARE_DESCRIPTORS 32
/* The widest line is a process's, with a position for each event of 100,000 threads. */
#define STATE_LINE_MAX ((size_t)256 << 20)

struct source *state_loader_source(const char *name, void *context)
{
    struct state_loader *loader = context;
    struct source *source = map_get(&loader->sources, TEXT_KEY(name));
    const char *slash = source ? strrchr(source->scope->name ?: "", '/') : NULL;
    if (slash)
        json_object_set_new_nocheck(loader->counted, slash + 1, json_u64(source->scope->id));
    return source;
}

static bool take_entry(const struct fdstore_name *name, const char *text, int *fds, size_t n,
                       void *context)
{
    struct state_loader *loader = context;
    if (loader->damaged)
        return false;
    json_auto_t *note = json_loads(text, 0, NULL);
    json_t *doubts = json_object_get(note, "doubts");
    if (doubts || (json_object_get(note, "notifier") && n == 1)) {
        json_object_update(loader->doubts, doubts);
        buffer_add(&loader->leftovers, name, sizeof(*name));
        if (!doubts)
            buffer_add(&loader->notifiers, &(int){fd_take(&fds[0])}, sizeof(int));
        return true;
    }
    if (json_object_get(note, "programs"))
        return loader->daemon->adopt_programs(loader->daemon, name, note, fds, n);
    struct engine *engine = &loader->scheduler->engine;
    if (json_object_get(note, "bank") || json_object_get(note, "births"))
        return engine->ops->adopt(engine, name, note, fds, n);
    if (map_get(&loader->sources, TEXT_KEY(name->text)))
        return true;
    struct source *source = scheduler_adopt(loader->scheduler, name, note, fds, n);
    if (source)
        map_put(&loader->sources, TEXT_KEY(source->name.text), source);
    return source != NULL;
}

/* Returns false for a damaged line. */
static bool take_line(struct state_loader *loader, json_t *line, const char *text, size_t size)
{
    struct daemon *daemon = loader->daemon;
    const char *type = json_get_string(line, "type"), *id = json_get_text(line, "watch");
    if (!type)
        return false;
    if (streq(type, "state"))
        loader->same_boot = streq(json_get_text(line, "boot"), daemon->state_writer.boot);
    if (streq(type, "watch"))
        json_object_set(loader->watches, id, line);
    if (streq(type, "ended") || streq(type, "summary"))
        json_object_del(loader->watches, id);
    if (streq(type, "dismissed")) {
        loader->dismissed = loader->dismissed ?: json_array();
        json_array_extend(loader->dismissed, json_object_get(line, "cgroups"));
    }
    if (streq(type, "log-use"))
        quota_table_restore_log_use(&daemon->quota_table, line);
    if (streq(type, "census") || streq(type, "pauses") || streq(type, "discovery") ||
        streq(type, "uncounted") || streq(type, "unlogged"))
        json_object_set(loader->lines, type, line);
    return !streq(type, "summary") || history_restore(&daemon->jobs.history, text, size) == 0;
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

static int check_format(const json_t *line, const char *path, struct error *error)
{
    uint64_t format = json_get_u64(line, "format");
    if (!streq(json_get_text(line, "type"), "state") || format == 0 || format == STATE_FORMAT)
        return 0;
    return error_set(error, ERROR_FAILED,
                     "%s was written by %s of hpcd, in format %ju, and this one reads format %d; "
                     "run that hpcd, or move the file away to start without its jobs",
                     path, format > STATE_FORMAT ? "a later release" : "an earlier version",
                     (uintmax_t)format, STATE_FORMAT);
}

static int read_lines(struct state_loader *loader, FILE *file, const char *path,
                      struct error *error)
{
    struct stat status;
    if (fstat(fileno(file), &status) < 0)
        return error_errno(error, "cannot read %s", path);
    loader->found = true;
    loader->saved_ns = timespec_ns(status.st_mtim);
    AUTO_BUFFER struct buffer text = {0};
    size_t number = 0, damaged = 0, first_damaged = 0;
    for (bool ended; next_line(file, &text, &ended);) {
        bool sealed = statefile_unseal(text.data, &text.size);
        json_auto_t *line = json_loadb(buffer_text(&text), text.size, 0, NULL);
        number++;
        /* Another format need not have checksums. A wrong one means damage. */
        int r = sealed || !json_object_get(line, "sum") ? check_format(line, path, error) : 0;
        if (r < 0)
            return r;
        bool cut_short = sealed && streq(json_get_text(line, "type"), "batch") &&
                         !has_lines(file, json_get_u64(line, "lines"));
        if (sealed && !cut_short && take_line(loader, line, text.data, text.size))
            continue;
        first_damaged = damaged++ == 0 ? number : first_damaged;
        if (cut_short || !ended)
            break;
        loader->damaged = true;
    }
    if (ferror(file))
        return error_errno(error, "cannot read %s", path);
    if (damaged > 0)
        journal_warning("%s:%zu: passed over %zu damaged line%s%s", path, first_damaged, damaged,
                        damaged == 1 ? "" : "s",
                        loader->damaged ? "; what was running goes on, marked as incomplete" : "");
    return 0;
}

/* The line that gives a batch's length comes first. */
static bool starts_with_snapshot(FILE *file)
{
    AUTO_BUFFER struct buffer text = {0};
    bool ended, found = false;
    rewind(file);
    for (int n = 0; !found && n < 2 && next_line(file, &text, &ended); n++) {
        json_auto_t *line = json_loads(buffer_text(&text), 0, NULL);
        found = streq(json_get_text(line, "type"), "state");
    }
    rewind(file);
    return found;
}

/* The file may have some of the spill's lines too. Read again in order, they change nothing. */
static int read_state(struct state_loader *loader, struct error *error)
{
    const struct state_writer *writer = &loader->daemon->state_writer;
    const char *path = writer->file.path, *stored = "the state in the descriptor store";
    int fd = writer->spill.fd < 0 ? -1 : fcntl(writer->spill.fd, F_DUPFD_CLOEXEC, 0);
    AUTO_FILE FILE *spill = fd < 0 ? NULL : fdopen(fd, "r");
    if (writer->spill.fd >= 0 && !spill) {
        int r = error_errno(error, "cannot read %s", stored);
        fd_close(&fd);
        return r;
    }
    int r = 0;
    if (!spill || !starts_with_snapshot(spill)) {
        AUTO_FILE FILE *file = fopen(path, "re");
        if (!file && errno != ENOENT)
            return error_errno(error, "cannot read %s", path);
        r = file ? read_lines(loader, file, path, error) : 0;
    }
    return r == 0 && spill ? read_lines(loader, spill, stored, error) : r;
}

/* Counters that find no room are lost, and their watches say so. But a log that could not be opened
 * would be counted again, and a cgroup would pass for gone, so room for those is kept back. */
static int open_entries(struct state_loader *loader, struct error *error)
{
    size_t wanted = SPARE_DESCRIPTORS + json_object_size(loader->watches), n = 0;
    AUTO_FREE int *spares = array_new(wanted, sizeof(int));
    while (n < wanted && (spares[n] = open("/", O_PATH | O_CLOEXEC)) >= 0)
        n++;
    int r = n < SPARE_DESCRIPTORS ? error_errno(error, "cannot start") : 0;
    if (r == 0)
        fdstore_open_all(take_entry, loader);
    while (n > 0)
        fd_close(&spares[--n]);
    return r;
}

int state_loader_open(struct state_loader *loader, struct daemon *daemon, struct error *error)
{
    *loader = (struct state_loader){
        /* If the first line is lost, the scopes' own identities still tell old from new. */
        .same_boot = true,        .watches = json_object(),
        .daemon = daemon,         .scheduler = &daemon->scheduler,
        .lines = json_object(),   .doubts = json_object(),
        .counted = json_object(),
    };
    int r = daemon->state_writer.worker ? read_state(loader, error) : 0;
    r = r ?: open_entries(loader, error);
    if (r < 0)
        return r;
    struct engine *engine = &loader->scheduler->engine;
    engine->ops->reconnect(engine, json_object_get(loader->lines, "census"));
    return 0;
}

void state_loader_free(struct state_loader *loader)
{
    struct source *source;
    MAP_FOREACH(source, &loader->sources) {
        source->pinned = false;
        source_unref(source);
    }
    map_free(&loader->sources, NULL);
    fdstore_remove_all(&loader->leftovers);
    group_close((int *)loader->notifiers.data, loader->notifiers.size / sizeof(int));
    buffer_free(&loader->notifiers);
    json_decref(loader->doubts);
    json_decref(loader->counted);
    json_decref(loader->watches);
    json_decref(loader->lines);
    json_decref(loader->dismissed);
}
