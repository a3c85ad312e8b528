/* hpcctl's verbs, one to a file. */
#pragma once

#include "client/cmd/args.h"

/* As a shell has them, for a command that cannot be run. */
#define EXIT_NOT_EXECUTABLE 126
#define EXIT_NOT_FOUND 127

struct verb {
    const char *name; /* one word, or a family and a word: "job start" */
    const char *synopsis;
    const char *purpose;
    unsigned takes;
    size_t min_operands;
    size_t max_operands;
    /* Returns the exit status, or a negative errno with the error filled in. */
    int (*run)(const struct args *args, struct error *error);
};

extern const struct verb verb_watch;
extern const struct verb verb_run;
extern const struct verb verb_list;
extern const struct verb verb_stop;
extern const struct verb verb_job_start;
extern const struct verb verb_job_stop;
extern const struct verb verb_job_show;
extern const struct verb verb_job_list;
extern const struct verb verb_job_history;
extern const struct verb verb_job_records;
extern const struct verb verb_archive;
extern const struct verb verb_compare;
extern const struct verb verb_doctor;
extern const struct verb verb_events;
extern const struct verb verb_filter;
extern const struct verb verb_pause;
extern const struct verb verb_report;
extern const struct verb verb_selftest;
extern const struct verb verb_status;
extern const struct verb verb_threads;
extern const struct verb verb_top;
extern const struct verb verb_usage;
