#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <ftw.h>
#include <locale.h>
#include <stdarg.h>

#include "util/file.h"
#include "util/text.h"

static char scratch[80]; /* short, since a socket goes into it */
static struct buffer messages;

void fuzz_fail(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    dprintf(STDERR_FILENO, "A property does not hold: ");
    vdprintf(STDERR_FILENO, format, args);
    dprintf(STDERR_FILENO, "\n");
    va_end(args);
    abort();
}

void fuzz_trace(const char *text, size_t size)
{
    if (getenv("FUZZ_VERBOSE"))
        fd_write(STDERR_FILENO, text, size, NULL);
}

struct buffer *fuzz_messages(void)
{
    return &messages;
}

static ssize_t take_message(UNUSED void *cookie, const char *text, size_t size)
{
    bool is_products = size > 3 && memcmp(text, "hpc", 3) == 0;
    if (is_products)
        fuzz_trace(text, size);
    else
        fd_write(STDERR_FILENO, text, size, NULL);
    buffer_add(&messages, text, size);
    return (ssize_t)size;
}

static void clean_up(void)
{
    scratch_remove("");
    buffer_free(&messages);
}

const struct target *fuzz_begin(const char *name)
{
    const struct target *const *target = targets;
    while (*target && !streq((*target)->name, name))
        target++;
    if (!*target) {
        fprintf(stderr, "This program has no target '%s'; it has:\n", name);
        for (target = targets; *target; target++)
            fprintf(stderr, "  %s\n", (*target)->name);
        exit(2);
    }
    snprintf(scratch, sizeof(scratch), "%s/hpcd-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    expect(mkdtemp(scratch));
    atexit(clean_up);
    static const char *const unwanted[] = {"NOTIFY_SOCKET",      "JOURNAL_STREAM", "LISTEN_FDS",
                                           "WATCHDOG_USEC",      "COLUMNS",        "SLURM_CLUSTERS",
                                           "SLURM_CLUSTER_NAME", "SLURM_JOB_ID"};
    for (size_t i = 0; i < ARRAY_SIZE(unwanted); i++)
        unsetenv(unwanted[i]);
    setenv("TMPDIR", scratch, true);
    setenv("TZ", "UTC0", true);
    setlocale(LC_CTYPE, "C.UTF-8");
    stderr = fopencookie(NULL, "w", (cookie_io_functions_t){.write = take_message});
    expect(stderr && setvbuf(stderr, NULL, _IOLBF, 0) == 0);
    return *target;
}

void fuzz_run(const struct target *target, const void *data, size_t size)
{
    AUTO_FREE char *text = calloc(size + 1, 1);
    expect(text);
    if (size > 0)
        memcpy(text, data, size);
    buffer_clear(&messages);
    target->run(text, size);
    expect_printable(buffer_text(&messages), messages.size);
}

bool accepted(int r, const struct error *error)
{
    if (r < 0)
        expect(*error->text && memchr(error->text, 0, sizeof(error->text)) &&
               error->kind < ERROR_KINDS);
    return r >= 0;
}

void expect_printable(const char *text, size_t size)
{
    bool printable = true;
    for (size_t at = 0, n; at < size; at += n) {
        n = text[at] && text[at] != '\n' ? text_next(text + at, &printable) : 1;
        if (!printable || !text[at])
            fuzz_fail("byte %#x is not printable, after: %.*s", (unsigned char)text[at],
                      (int)MIN(at, 200), text + at - MIN(at, 200));
    }
}

static json_t *parse(const char *text, size_t size, size_t flags)
{
    json_error_t error;
    json_t *value = json_loadb(text, size, flags | JSON_ALLOW_NUL, &error);
    if (!json_is_object(value))
        fuzz_fail("no JSON object (%s): %.*s", value ? "" : error.text, (int)size, text);
    return value;
}

json_t *expect_json(const char *text, size_t size)
{
    return parse(text, size, JSON_REJECT_DUPLICATES);
}

void expect_json_lines(const char *text, size_t size)
{
    for (const char *end = text + size, *newline; text < end; text = newline + 1) {
        newline = memchr(text, '\n', (size_t)(end - text));
        expect(newline);
        json_decref(parse(text, (size_t)(newline - text), 0));
    }
}

char *next_line(char **rest, const char *end, size_t *size)
{
    char *line = *rest;
    if (line >= end)
        return NULL;
    char *newline = memchr(line, '\n', (size_t)(end - line));
    *size = (size_t)((newline ?: end) - line);
    line[*size] = '\0';
    *rest = line + *size + 1;
    return line;
}

struct scratch_path scratch_path(const char *name)
{
    struct scratch_path path;
    snprintf(path.text, sizeof(path.text), "%s/%s", scratch, name);
    return path;
}

void scratch_write(const char *name, const char *data, size_t size)
{
    struct scratch_path path = scratch_path(name), folder = path;
    *strrchr(folder.text, '/') = '\0';
    expect(directory_make(folder.text, 0700) == 0);
    /* Truncating a file would have ext4 write it to the disk. */
    unlink(path.text);
    AUTO_CLOSE int fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    expect(fd >= 0 && fd_write(fd, data, size, NULL) == 0);
}

void scratch_read(const char *name, struct buffer *out)
{
    buffer_clear(out);
    int r = file_read(AT_FDCWD, scratch_path(name).text, (size_t)256 << 20, out);
    expect(r == 0 || r == -ENOENT);
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                        UNUSED struct FTW *place)
{
    return remove(path);
}

void scratch_remove(const char *name)
{
    nftw(scratch_path(name).text, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
