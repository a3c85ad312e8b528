#include "daemon/sink/logsearch.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "daemon/sink/logdir.h"
#include "daemon/sink/logindex.h"
#include "record/scan.h"

#define BEGAN_EARLIER 2
/* To open a file and its index, and read ahead, costs about as much as to read this. */
#define FILE_BYTES ((uint64_t)128 << 10)

struct walk {
    struct log_search *search;
    int directory;
    bool skipped; /* some older files */
    bool found;
    int stopped; /* by one of the caller's functions */
};

static int poll_caller(void *context)
{
    struct walk *walk = context;
    return walk->stopped = walk->search->poll(walk->search->context);
}

static bool is_header_of(const char *line, const char *watch)
{
    return span_equal(scan_text(line, SPAN("type")), SPAN("header")) &&
           span_equal(scan_text(line, SPAN("watch")), span_of_text(watch));
}

static int read_lines(struct walk *walk, struct lines *lines)
{
    const struct log_search *search = walk->search;
    bool headed = false;
    struct line_view line;
    int r;
    while ((r = lines_next(lines, &line)) > 0) {
        if (line.unended || line.too_long || !(headed || is_header_of(line.text, search->watch)))
            continue;
        if (!walk->found && walk->skipped && scan_member(line.text, SPAN("totals")).text)
            return BEGAN_EARLIER;
        walk->found = headed = true;
        if ((walk->stopped = search->take(search->context, line.text, line.size)) != 0)
            break;
    }
    return MIN(r, 0);
}

static int open_log(const struct walk *walk, const char *name)
{
    int fd = openat(walk->directory, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? negative_errno() : fd;
}

/* Takes the descriptor, or the error in its place. */
static int read_file(struct walk *walk, const char *name, int opened)
{
    AUTO_CLOSE int fd = MAX(opened, -1);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return is_shortage(opened) ? opened : 0;
    CLEANUP(lines_free)
    struct lines lines = {.fd = fd, .before_read = poll_caller, .context = walk};
    uint64_t offset;
    int r = logindex_find(walk->directory, name, &lines, walk->search->watch, &offset);
    if (r > 0)
        r = lines_seek(&lines, offset) ?: read_lines(walk, &lines);
    walk->search->bytes += FILE_BYTES + lines.bytes;
    return walk->stopped ?: r == BEGAN_EARLIER ? r : 0;
}

/* The compressed copy has its name before the original goes. */
static int read_rotated(struct walk *walk, const char *name)
{
    char packed[NAME_MAX + sizeof(ZSTD_SUFFIX)];
    snprintf(packed, sizeof(packed), "%s" ZSTD_SUFFIX, name);
    int fd = open_log(walk, name);
    return read_file(walk, name, fd == -ENOENT ? open_log(walk, packed) : fd);
}

/* The current file is opened before each listing, so that it is the next if that shows no other. */
static int read_files(struct walk *walk, uint64_t since_us)
{
    char last[NAME_MAX + 1] = "";
    for (;;) {
        AUTO_BUFFER struct buffer names = {0};
        int opened = open_log(walk, LOG_CURRENT);
        AUTO_CLOSE int current = MAX(opened, -1);
        int r = logdir_list_after(walk->directory, last, &names);
        if (r == 0 && names.size == 0)
            return read_file(walk, LOG_CURRENT, current < 0 ? opened : fd_take(&current));
        for (size_t at = 0; r == 0 && at < names.size; at += strlen(last) + 1) {
            snprintf(last, sizeof(last), "%s", names.data + at);
            if (logdir_time_of(last) < since_us)
                walk->skipped = true;
            else
                r = read_rotated(walk, last);
        }
        if (r != 0)
            return r;
    }
}

int log_search_run(struct log_search *search)
{
    AUTO_CLOSE int directory = open(search->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return errno == ENOENT ? 0 : negative_errno();
    struct walk walk = {.search = search, .directory = directory};
    int r = read_files(&walk, search->start_us);
    if (r < 0 || walk.found || !walk.skipped)
        return r;
    walk.skipped = false;
    return read_files(&walk, 0);
}
