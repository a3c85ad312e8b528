#include "client/render/output.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>

#include "util/file.h"
#include "util/memory.h"
#include "util/text.h"
#include "util/units.h"

#define RANK_ATTRIBUTE "user.hpcd.rank"
/* For so long after a rank has written a file, the others leave it alone. */
#define RANK_CLAIM_S 600

struct memory_policy memory_policy = {
    .waiting = "hpcctl: out of memory; waiting for some\n",
    .ending = "hpcctl: out of memory, so its output ends here; see 'ulimit -v' and the node's "
              "vm.overcommit_memory\n",
};

void say(const char *format, ...)
{
    char raw[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof(raw), format, args);
    va_end(args);
    AUTO_BUFFER struct buffer text = {0};
    text_add_printable(&text, raw);
    fprintf(stderr, "hpcctl: %s\n", buffer_text(&text));
}

/* Asked again after each write, so that a table follows a window that is resized. */
static void measure_terminal(struct output *output)
{
    struct winsize size = {0};
    uint64_t columns;
    if (ioctl(output->fd, TIOCGWINSZ, &size) < 0 && !output->path &&
        parse_count(getenv("COLUMNS") ?: "", &columns) == 0)
        size.ws_col = (unsigned short)MIN(columns, 10000);
    if (output->written && output->renderer.width != size.ws_col)
        output->renderer.lines = 0;
    output->renderer.width = size.ws_col;
    output->renderer.height = size.ws_row;
}

static int open_file(struct output *output, const char *path, struct error *error)
{
    int flags = O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY;
    if (output->path)
        fd_close(&output->fd);
    free(output->path);
    output->path = strdup(path);
    output->fd = open(path, flags | O_EXCL, 0666);
    output->created = output->fd >= 0;
    if (output->fd < 0 && errno == EEXIST)
        output->fd = open(path, flags, 0666);
    if (output->fd < 0)
        return error_set(error, ERROR_FAILED, "cannot write %s: %s; name another file", path,
                         strerror(errno));
    return 0;
}

/* Opened afresh, a file behind such a name would be emptied, and written from its start. */
static int named_descriptor(const char *name)
{
    uint64_t fd;
    const char *number = skip_prefix(name, "/dev/fd/") ?: skip_prefix(name, "/proc/self/fd/");
    if (streq(name, "-") || streq(name, "/dev/stdout"))
        return STDOUT_FILENO;
    if (streq(name, "/dev/stderr"))
        return STDERR_FILENO;
    return number && parse_count(number, &fd) == 0 && fd <= INT_MAX && fcntl((int)fd, F_GETFD) == 0
               ? (int)fd
               : -1;
}

static int open_named(struct output *output, const struct format *format, const char *name,
                      int standard_fd, struct error *error)
{
    *output = (struct output){.format = format, .fd = standard_fd};
    if (name)
        output->fd = named_descriptor(name);
    int r = name && output->fd < 0 ? open_file(output, name, error) : 0;
    if (r < 0)
        return r;
    output->terminal = isatty(output->fd);
    output->renderer.colored = output->terminal && !*(getenv("NO_COLOR") ?: "") &&
                               !streq(getenv("TERM") ?: "dumb", "dumb");
    if (output->format == &format_table)
        measure_terminal(output);
    return 0;
}

int output_open(struct output *output, const struct format *format, const char *path,
                struct error *error)
{
    return open_named(output, format, path, STDOUT_FILENO, error);
}

/* Those that srun sets come last, since mpirun inside a job passes them on to all ranks. */
const char *const rank_variables[] = {
    "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PALS_RANKID", "FLUX_TASK_RANK", "PMIX_RANK",
    "SLURM_PROCID",         NULL};

const char *output_rank(void)
{
    uint64_t rank;
    for (const char *const *name = rank_variables; *name; name++)
        if (parse_count(getenv(*name) ?: "", &rank) == 0)
            return getenv(*name);
    return NULL;
}

/* Any other percent sign stays as it is. */
static void expand_name(const char *pattern, pid_t pid, struct buffer *name)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof(host) - 1);
    for (const char *c = pattern; *c; c++) {
        bool known = c[0] == '%' && c[1] && strchr("rhp%", c[1]);
        c += known;
        if (!known || *c == '%')
            buffer_add(name, c, 1);
        else if (*c == 'p')
            buffer_printf(name, "%d", pid);
        else
            buffer_add_text(name, *c == 'h' ? host : output_rank() ?: "0");
    }
}

/* A run holds a lock while it lasts. Ranks need not overlap, so each also leaves its number on the
 * file. A file system may have neither, which output_close() then notices if it can. */
static bool claim_file(int fd)
{
    const char *rank = output_rank();
    char owner[32] = "";
    struct stat status;
    if (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return false;
    if (fstat(fd, &status) < 0 || status.st_nlink == 0)
        return false;
    if (rank && status.st_size > 0 && time(NULL) - status.st_mtime < RANK_CLAIM_S &&
        fgetxattr(fd, RANK_ATTRIBUTE, owner, sizeof(owner) - 1) > 0 && !streq(owner, rank))
        return false;
    if (rank)
        fsetxattr(fd, RANK_ATTRIBUTE, rank, strlen(rank), 0);
    else
        fremovexattr(fd, RANK_ATTRIBUTE);
    return true;
}

int output_open_stream(struct output *output, const struct format *format, const char *pattern,
                       int standard_fd, pid_t pid, struct error *error)
{
    AUTO_BUFFER struct buffer name = {0}, own = {0};
    expand_name(pattern ?: "", pid, &name);
    const char *path = buffer_text(&name);
    int r = open_named(output, format, pattern ? path : NULL, standard_fd, error);
    struct stat status;
    /* /dev/stdout and its like can be regular files, which the caller has chosen to share. */
    output->guarded = r == 0 && output->path && fstat(output->fd, &status) == 0 &&
                      S_ISREG(status.st_mode) && !skip_prefix(path, "/dev/std") &&
                      !skip_prefix(path, "/dev/fd/") && !skip_prefix(path, "/proc/");
    if (!output->guarded || claim_file(output->fd))
        return r;
    buffer_add_text(&own, path);
    expand_name(".%h.%p", getpid(), &own);
    say("another run has %s, so this one writes %s; put %%r, %%h or %%p in the name", path,
        buffer_text(&own));
    return open_file(output, buffer_text(&own), error);
}

void output_close(struct output *output)
{
    struct stat status;
    if (output->guarded && output->written && fstat(output->fd, &status) == 0 &&
        status.st_size != lseek(output->fd, 0, SEEK_CUR))
        say("something else has written to %s meanwhile, so it is damaged; put %%r, %%h or %%p in "
            "the name",
            output->path);
    if (output->path && output->created && !output->written)
        unlink(output->path);
    if (output->path)
        fd_close(&output->fd);
    free(output->path);
    if (output->format && output->format->release)
        output->format->release(&output->renderer);
    json_decref(output->renderer.pauses);
    json_decref(output->renderer.report);
    buffer_free(&output->renderer.out);
    buffer_free(&output->renderer.notes);
    json_decref(output->renderer.header);
}

void output_record(struct output *output, const json_t *record)
{
    if (streq(json_get_text(record, "type"), "header")) {
        json_decref(output->renderer.header);
        output->renderer.header = json_deep_copy(record);
    }
    /* Only JSON has stacks, so to the other formats no stack is missing. */
    if (output->format == &format_json || !json_is_true(json_object_get(record, "stacks")))
        output->format->record(&output->renderer, record);
}

/* JSON needs no escape for much that a terminal would obey. */
static void guard_terminal(struct output *output)
{
    struct buffer *out = &output->renderer.out, safe = {0};
    text_add_printable_json(&safe, buffer_text(out));
    buffer_free(out);
    *out = safe;
}

int output_flush(struct output *output, struct error *error)
{
    struct renderer *renderer = &output->renderer;
    char *notes = renderer->notes.size > 0 ? (char *)buffer_text(&renderer->notes) : NULL;
    for (const char *line; (line = strsep(&notes, "\n")) && *line;)
        say("%s", line);
    buffer_clear(&renderer->notes);
    if (output->format == &format_json && output->terminal)
        guard_terminal(output);

    struct stat status;
    int r = 0;
    if (output->path && !output->written && fstat(output->fd, &status) == 0 &&
        S_ISREG(status.st_mode) && ftruncate(output->fd, 0) < 0)
        r = negative_errno();
    r = r ?: fd_write(output->fd, renderer->out.data, renderer->out.size, NULL);
    buffer_clear(&renderer->out);
    output->written = true;
    if (output->format == &format_table)
        measure_terminal(output);
    return r < 0 ? error_system(error, r, "cannot write %s", output->path ?: "the output") : 0;
}

static int output_whole(const struct format *format, const char *path, const struct column *columns,
                        const json_t *data, bool is_list, struct error *error)
{
    AUTO_OUTPUT struct output output;
    int r = output_open(&output, format, path, error);
    if (r < 0)
        return r;
    (is_list ? output.format->list : output.format->item)(&output.renderer, columns, data);
    return output_flush(&output, error);
}

int output_list(const struct format *format, const char *path, const struct column *columns,
                const json_t *items, struct error *error)
{
    return output_whole(format, path, columns, items, true, error);
}

int output_item(const struct format *format, const char *path, const struct column *columns,
                const json_t *item, struct error *error)
{
    return output_whole(format, path, columns, item, false, error);
}
