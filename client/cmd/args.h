/* The command line of a verb. Options that the daemon acts on go straight into request parameters.
 */
#pragma once

#include "client/render/render.h"
#include "util/error.h"

/* The groups of options that a verb takes. */
enum {
    TAKES_OUTPUT = 1 << 0,
    TAKES_COUNTING = 1 << 1,
    TAKES_SYSTEM = 1 << 2,
    TAKES_WATCH = 1 << 3, /* the other targets, -n and --detach */
    TAKES_JOB = 1 << 4,   /* what a job is started with */
    TAKES_LIMIT = 1 << 5,
    TAKES_PAUSE = 1 << 6,
    TAKES_EXPLAIN = 1 << 7,
    /* Options end at the first operand, which starts a command with options of its own. */
    TAKES_COMMAND = 1 << 8,
    TAKES_STREAM = 1 << 9, /* in place of TAKES_OUTPUT: it has more formats */
    TAKES_TOP = 1 << 10,
    TAKES_RUN = 1 << 11,
    TAKES_FILTER = 1 << 12,
    TAKES_EXIT = 1 << 13, /* what a job is stopped with */
    TAKES_DOCTOR = 1 << 14,
    TAKES_THREADS = 1 << 15,
    TAKES_STACKS = 1 << 16,
    TAKES_REPORT = 1 << 17,
    TAKES_REPEAT = 1 << 19,
    TAKES_USAGE = 1 << 20,
    TAKES_COMPARE = 1 << 21,
};

struct args {
    const char *socket; /* NULL if none was named */
    uint64_t timeout_ns;
    bool timeout_given;
    const struct format *format;
    bool format_given;
    const char *output; /* or NULL */
    bool help;
    bool explain;
    json_t *params;
    char **operands; /* ends with NULL */
    size_t n_operands;
};

/* Adds to `args`, so that it can be called for the options before the verb and those after it. */
int args_parse(int argc, char **argv, unsigned takes, struct args *args, struct error *error);
/* Once all are read: refuses options that do not go together, and adds what the format needs. */
int args_finish(unsigned takes, struct args *args, struct error *error);
void args_free(struct args *args);
/* Flux prints a job's id as ƒ2Ab, and its hook registers that as f2Ab. Ids have commas between. */
void args_respell_flux_ids(char *list);
/* Appends a line of help for each option in these groups. */
void args_help(unsigned takes, struct buffer *out);

struct flag {
    const char *name;
    char letter;         /* or 0 */
    const char *operand; /* its name in the help, or NULL if it takes none */
    unsigned group;
    int (*read)(const struct flag *flag, const char *text, struct args *args, struct error *error);
    const char *param;
    const char *help;
};

/* Goes through the options in these groups, starting from NULL. NULL after the last. */
const struct flag *args_next_flag(unsigned takes, const struct flag *after);

/* Wrong usage is this kind of error, and exits with 2. */
#define error_usage(error, ...) error_set(error, ERROR_PARAMS, __VA_ARGS__)
