#include "record/inputs.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <fts.h>
#include <sys/stat.h>

#include "util/clock.h"
#include "util/units.h"

#define PROGRESS_AFTER_NS (500 * NS_PER_MS)
#define PROGRESS_EVERY_NS (100 * NS_PER_MS)

DEFINE_CLEANUP(FTS *, fts_close)

struct pass {
    struct log_inputs *inputs;
    log_visitor *visit;
    void *context;
    bool fatal; /* the failure is not the input's own */
    /* For the progress. */
    bool on_terminal;
    bool sized;
    int fd;
    int shown; /* columns */
    size_t n, n_done;
    uint64_t size, size_done, records;
    uint64_t due_ns;
};

static int add(struct log_inputs *inputs, const char *path, const struct stat *status,
               struct error *error)
{
    if (inputs->n == inputs->capacity) {
        size_t capacity = MAX(2 * inputs->capacity, 16);
        struct log_input *items = reallocarray(inputs->items, capacity, sizeof(*items));
        if (!items)
            return error_memory(error);
        inputs->items = items;
        inputs->capacity = capacity;
    }
    char *copy = strdup(path);
    if (!copy)
        return error_memory(error);
    inputs->items[inputs->n++] = (struct log_input){
        .path = copy, .size = (uint64_t)status->st_size, .regular = S_ISREG(status->st_mode)};
    return 0;
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static bool is_log_name(const char *name)
{
    return fnmatch("*.json?(l)?(.zst)", name, FNM_EXTMATCH | FNM_PERIOD) == 0;
}

static int add_directory(struct log_inputs *inputs, char *path, struct error *error)
{
    CLEANUP(fts_close_indirect) FTS *tree = fts_open((char *[]){path, NULL}, FTS_LOGICAL, by_name);
    if (!tree)
        return error_errno(error, "cannot read %s", path);
    size_t before = inputs->n;
    int r = 0;
    for (FTSENT *entry; r == 0 && (entry = fts_read(tree));) {
        bool hidden = entry->fts_level > 0 && entry->fts_name[0] == '.';
        if (entry->fts_info == FTS_D && hidden)
            fts_set(tree, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_D && entry->fts_level > INPUTS_DEPTH_MAX)
            r = error_set(error, ERROR_FAILED,
                          "%s has more than %d levels of directories; name those with the logs",
                          path, INPUTS_DEPTH_MAX);
        else if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR)
            r = error_set(error, ERROR_FAILED, "cannot read %s: %s%s", entry->fts_path,
                          strerror(entry->fts_errno),
                          entry->fts_errno == EACCES ? "; the daemon's logs are for admins" : "");
        else if (entry->fts_info == FTS_F && is_log_name(entry->fts_name))
            r = add(inputs, entry->fts_path, entry->fts_statp, error);
        else if ((entry->fts_info == FTS_NS || entry->fts_info == FTS_SLNONE) &&
                 is_log_name(entry->fts_name))
            r = add(inputs, entry->fts_path, &(struct stat){0}, error); /* reading says why not */
    }
    if (r == 0 && inputs->n == before)
        return error_set(error, ERROR_FAILED,
                         "%s holds no log: none is named *.jsonl or *.json, with or without .zst; "
                         "name the files themselves",
                         path);
    return r;
}

int log_inputs_find(struct log_inputs *inputs, char *const *operands, size_t n, struct error *error)
{
    int r = n == 0 ? add(inputs, "-", &(struct stat){0}, error) : 0;
    for (size_t i = 0; r == 0 && i < n; i++) {
        struct stat status = {0};
        if (!streq(operands[i], "-") && stat(operands[i], &status) < 0)
            return error_set(error, ERROR_FAILED, "cannot read %s: %s%s", operands[i],
                             strerror(errno),
                             errno == EACCES ? "; the daemon's logs are for admins" : "");
        r = S_ISDIR(status.st_mode) ? add_directory(inputs, operands[i], error)
                                    : add(inputs, operands[i], &status, error);
    }
    return r;
}

int log_inputs_adopt(struct log_inputs *inputs, const char *name, int fd, struct error *error)
{
    AUTO_CLOSE int taken = fd;
    struct stat status;
    if (fstat(fd, &status) < 0)
        return error_errno(error, "cannot read %s", name);
    int r = add(inputs, name, &status, error);
    if (r == 0 && !(inputs->items[inputs->n - 1].copy = fdopen(fd, "r+")))
        return error_memory(error);
    if (r == 0)
        fd_take(&taken);
    return r;
}

/* The cursor is left at the start of the line, so that a message takes its place. */
static int show_progress(void *context, UNUSED struct error *error)
{
    struct pass *pass = context;
    uint64_t now = monotonic_ns();
    if (now < pass->due_ns)
        return 0;
    pass->due_ns = now + PROGRESS_EVERY_NS;
    char share[16] = "", line[128];
    uint64_t done = pass->size_done + (uint64_t)MAX(lseek(pass->fd, 0, SEEK_CUR), 0);
    if (pass->sized && pass->size > 0)
        snprintf(share, sizeof(share), ", %.0f%%",
                 MIN(100, 100 * (double)done / (double)pass->size));
    int width = snprintf(line, sizeof(line), "%s log %zu of %zu: %s records%s",
                         pass->inputs->readings > 0 ? "charting" : "reading", pass->n_done + 1,
                         pass->n, label_exact(pass->records).text, share);
    pass->shown = MAX(pass->shown, width);
    fprintf(stderr, "%-*s\r", pass->shown, line);
    return 0;
}

static void hide_progress(struct pass *pass)
{
    if (pass->shown > 0)
        fprintf(stderr, "%*s\r", pass->shown, "");
    pass->shown = 0;
}

static const char *temporary_directory(void)
{
    const char *named = getenv("TMPDIR");
    return named && *named ? named : "/var/tmp"; /* since /tmp is often memory */
}

int temporary_open(void)
{
    AUTO_BUFFER struct buffer path = {0};
    buffer_printf(&path, "%s/hpcctl-XXXXXX", temporary_directory());
    AUTO_CLOSE int fd = *buffer_text(&path) ? mkostemp(path.data, O_CLOEXEC) : -1;
    return fd >= 0 && unlink(path.data) == 0 ? fd_take(&fd) : -1;
}

int temporary_fail(int r, const char *otherwise, struct error *error)
{
    return error_set(error, ERROR_FAILED,
                     "cannot keep a temporary file in %s: %s; name another directory in $TMPDIR, "
                     "or %s",
                     temporary_directory(), strerror(-r), otherwise);
}

static int fail_to_copy(struct pass *pass, struct error *error)
{
    pass->fatal = true;
    return temporary_fail(negative_errno(), "give the logs as files", error);
}

static FILE *open_copy(void)
{
    AUTO_CLOSE int fd = temporary_open();
    FILE *file = fd >= 0 ? fdopen(fd, "w+") : NULL;
    if (file)
        fd_take(&fd);
    return file;
}

static int read_one(struct pass *pass, size_t index, struct error *error)
{
    struct log_inputs *inputs = pass->inputs;
    struct log_input *input = &inputs->items[index];
    bool first = inputs->readings == 0;
    if (input->copy && (fflush(input->copy) != 0 || lseek(fileno(input->copy), 0, SEEK_SET) < 0))
        return fail_to_copy(pass, error);
    log_warner *warn = first ? inputs->warn : NULL;
    AUTO_LOG_READER struct log_reader *reader = NULL;
    int r = input->copy ? log_reader_borrow(fileno(input->copy), input->path, warn, &reader, error)
                        : log_reader_open(input->path, warn, &reader, error);
    if (r < 0)
        return r;
    bool copying = first && inputs->twice && !input->regular;
    if (copying && !(input->copy = open_copy()))
        return fail_to_copy(pass, error);
    pass->fd = log_reader_fd(reader);
    if (pass->on_terminal)
        log_reader_before_read(reader, show_progress, pass);

    const struct log_record *record;
    while ((r = log_reader_next(reader, &record, error)) > 0) {
        pass->records++;
        if (copying && (fwrite(record->text.text, record->text.size, 1, input->copy) != 1 ||
                        putc('\n', input->copy) < 0))
            return fail_to_copy(pass, error);
        if ((r = pass->visit(pass->context, record, index, error)) < 0) {
            pass->fatal = true;
            break;
        }
    }
    inputs->bad_lines += first ? log_reader_bad_lines(reader) : 0;
    return r;
}

int log_inputs_read(struct log_inputs *inputs, log_visitor *visit, void *context,
                    struct error *error)
{
    CLEANUP(hide_progress)
    struct pass pass = {
        .inputs = inputs,
        .visit = visit,
        .context = context,
        .on_terminal = isatty(STDERR_FILENO),
        .sized = true,
        .due_ns = monotonic_ns() + PROGRESS_AFTER_NS,
    };
    for (size_t i = 0; i < inputs->n; i++) {
        const struct log_input *input = &inputs->items[i];
        pass.n += !input->skipped;
        pass.size += input->skipped ? 0 : input->size;
        pass.sized &= input->skipped || input->regular;
    }
    for (size_t i = 0; i < inputs->n; i++) {
        if (inputs->items[i].skipped)
            continue;
        int r = read_one(&pass, i, error);
        if (r < 0 && (pass.fatal || !inputs->lenient || inputs->n == 1))
            return r;
        if (r < 0 && inputs->readings == 0) {
            hide_progress(&pass);
            inputs->warn("%s", error->text);
            inputs->n_failed++;
        }
        pass.n_done++;
        pass.size_done += inputs->items[i].size;
    }
    inputs->readings++;
    return 0;
}

void log_inputs_free(struct log_inputs *inputs)
{
    for (size_t i = 0; i < inputs->n; i++) {
        free(inputs->items[i].path);
        if (inputs->items[i].copy)
            fclose(inputs->items[i].copy);
    }
    free(inputs->items);
}
