/* The kinds of value that a configuration key can have. Each reads a text into its field. */
#pragma once

#include "util/error.h"

struct config_key;
typedef int config_reader(const struct config_key *key, const char *text, void *field,
                          struct error *error);

struct config_key {
    const char *name;
    config_reader *read;
    size_t offset;
    const char *preset;
    uint64_t min, max;        /* for numbers */
    const char *const *words; /* for choices and sets; ends with NULL */
};

config_reader read_bool;        /* bool */
config_reader read_count;       /* uint64_t */
config_reader read_size;        /* uint64_t */
config_reader read_duration;    /* uint64_t */
config_reader read_lifetime;    /* uint64_t: a duration, or 0 for "forever" */
config_reader read_choice;      /* unsigned: the word's index */
config_reader read_set;         /* unsigned: a bit for each word */
config_reader read_path;        /* char *, at most `max` bytes; %H is the host's name */
config_reader read_shared_path; /* char *, at most `max` bytes: absolute, or empty */
config_reader read_text;        /* char *, which is checked once the whole file is read */
config_reader read_budget;      /* struct budget */
config_reader read_share;       /* double, 0 for "none" */
config_reader read_patterns;    /* char **, ending with NULL, in one allocation */
config_reader read_address;     /* union address */
config_reader read_label_keys;  /* struct label_keys */
