/* The logs that a command line names: files, directories and standard input, read one after another
 * and, if need be, twice. A reading that takes long shows its progress where stderr is a terminal.
 */
#pragma once

#include <stdio.h>

#include "record/reader.h"

#define INPUTS_DEPTH_MAX 16

struct log_input {
    char *path; /* "-" is standard input */
    uint64_t size;
    bool regular;
    bool skipped; /* the caller may set it between readings */
    FILE *copy;   /* of a pipe's records; or the file itself, if it has no path */
};

/* All zeros to begin with, but for the first three. */
struct log_inputs {
    log_warner *warn;
    bool twice;   /* what comes from a pipe is kept in a temporary file */
    bool lenient; /* among several, one that cannot be read to its end is named and counted */
    struct log_input *items;
    size_t n;
    size_t capacity;
    unsigned readings;
    /* Of the first reading. */
    size_t n_failed;
    uint64_t bad_lines;
};

/* `input` is an index into the items. */
typedef int log_visitor(void *context, const struct log_record *record, size_t input,
                        struct error *error);

/* No operand is standard input. A directory stands for the logs in and below it, in the order of
 * their names, which for the daemon's is oldest first. */
int log_inputs_find(struct log_inputs *inputs, char *const *operands, size_t n,
                    struct error *error);
/* Adds a file that has no path, and takes its descriptor. */
int log_inputs_adopt(struct log_inputs *inputs, const char *name, int fd, struct error *error);
int log_inputs_read(struct log_inputs *inputs, log_visitor *visit, void *context,
                    struct error *error);
void log_inputs_free(struct log_inputs *inputs);
#define AUTO_LOG_INPUTS CLEANUP(log_inputs_free)

/* A file with no name in $TMPDIR, or /var/tmp. -1 with errno set on failure. */
int temporary_open(void);
/* Describes a failure to keep such a file. `otherwise` is a remedy besides another directory. */
int temporary_fail(int r, const char *otherwise, struct error *error);
