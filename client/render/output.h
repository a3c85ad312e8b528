/* Where a verb's results go, and hpcctl's own messages. */
#pragma once

#include "client/render/render.h"
#include "util/error.h"

struct output {
    const struct format *format;
    struct renderer renderer;
    char *path; /* NULL for a standard stream */
    int fd;
    bool terminal;
    /* A file keeps what it held until there is something to replace that with. */
    bool written;
    bool created;
    bool guarded; /* against other runs that name the same file */
};

/* A `path` of NULL or "-" is stdout. Close it even on failure. */
int output_open(struct output *output, const struct format *format, const char *path,
                struct error *error);
/* The same for watch and run, of which many may start at once. In `pattern` %r, %h and %p
 * stand for the rank, the host and `pid`; NULL is `standard_fd`. If another run has that file, this
 * one takes a name of its own and says so. */
int output_open_stream(struct output *output, const struct format *format, const char *pattern,
                       int standard_fd, pid_t pid, struct error *error);
void output_close(struct output *output);
#define AUTO_OUTPUT CLEANUP(output_close)

void output_record(struct output *output, const json_t *record);
int output_flush(struct output *output, struct error *error);

/* Each of these is all of a verb's output. */
int output_list(const struct format *format, const char *path, const struct column *columns,
                const json_t *items, struct error *error);
int output_item(const struct format *format, const char *path, const struct column *columns,
                const json_t *item, struct error *error);

/* Those in which launchers give a rank, the most telling first, and then NULL. */
extern const char *const rank_variables[];
/* This process's rank, or NULL outside a launcher. */
const char *output_rank(void);

/* A line on stderr. */
void say(const char *format, ...) PRINTF(1, 2);
